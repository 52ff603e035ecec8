//! The insertable filter behind `dedup --approximate`.

use std::io;

use memmap2::MmapMut;
use xxhash_rust::xxh3::xxh3_64;

use super::sizing::{self, MAX_HASHES};
use super::{FilterKind, FilterSpec, RateError};
use crate::memory::{prefetch, table_memory};

/// The largest filter: one tebibyte.
const MAX_BITS: u64 = 1 << 43;
/// How many items ahead [`SeenFilter::retain_new`] fetches memory.
const LOOKAHEAD: usize = 16;

/// Remembers which byte strings it has seen, in a fixed amount of memory.
///
/// The filter never reports a string as new twice, but now and then takes a new string for seen. A
/// string is hashed once, and that number modulo K different primes picks one bit in each of K
/// filters.
///
/// # A crawler that fetches no page twice
///
/// ```
/// use bloomgate::filter::SeenFilter;
///
/// # fn links_on(page: &str) -> Vec<&'static str> {
/// #     vec!["https://example.com/", "https://example.com/news", "https://example.com/shop"]
/// # }
/// // 3.6 MB for a million URLs. When it is full, one new URL in a million is skipped.
/// let mut seen = SeenFilter::for_entries(1_000_000, 1e-6)?;
/// let mut queue = vec!["https://example.com/"];
/// seen.insert(queue[0]);
///
/// let mut fetched = 0;
/// while let Some(page) = queue.pop() {
///     fetched += 1;
///     queue.extend(links_on(page).into_iter().filter(|link| seen.insert(link)));
/// }
/// assert_eq!(fetched, 3);
/// assert!(seen.contains("https://example.com/news"));
/// # Ok::<(), bloomgate::filter::SeenFilterError>(())
/// ```
#[derive(Debug)]
pub struct SeenFilter {
    bits: MmapMut,
    partitions: Vec<Partition>,
    accepted: u64,
    rate: f64,
    expected_dropped: f64,
}

/// One of the K filters: `prime` bits from `first_bit` on.
#[derive(Debug)]
struct Partition {
    first_bit: u64,
    prime: u64,
    /// One bit as a share of the filter.
    bit_share: f64,
    /// The share of its bits that are set.
    share_set: f64,
}

impl Partition {
    /// The byte and the mask of a hash's bit.
    #[inline]
    fn place(&self, hash: u64) -> (usize, u8) {
        let bit = self.first_bit + hash % self.prime;
        ((bit / 8) as usize, 1 << (bit % 8))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SeenFilterError {
    #[error("the number of hashes must be from 1 to {MAX_HASHES}")]
    Hashes,
    #[error("{bits} bits are too few for {hashes} hashes; give more bits or fewer hashes")]
    TooSmall { bits: u64, hashes: u32 },
    #[error("there is not enough memory for a filter of {0} bits; ask for a smaller one")]
    TooLarge(u64, #[source] io::Error),
    #[error(transparent)]
    Rate(#[from] RateError),
}

impl SeenFilter {
    /// Makes `hashes` filters that have at most `bits` bits together.
    pub fn new(bits: u64, hashes: u32) -> Result<Self, SeenFilterError> {
        if !(1..=MAX_HASHES).contains(&hashes) {
            return Err(SeenFilterError::Hashes);
        }
        let too_large = |cause| SeenFilterError::TooLarge(bits, cause);
        let bytes = usize::try_from(bits.div_ceil(8)).ok().filter(|_| bits <= MAX_BITS);
        let bytes = bytes.ok_or_else(|| too_large(io::ErrorKind::OutOfMemory.into()))?;
        let share = bits / u64::from(hashes);
        let primes = (2..=share).rev().filter(|&number| is_prime(number));
        let partitions: Vec<Partition> = (0..u64::from(hashes))
            .zip(primes)
            .map(|(n, prime)| Partition {
                first_bit: n * share,
                prime,
                bit_share: 1.0 / prime as f64,
                share_set: 0.0,
            })
            .collect();
        if partitions.len() < hashes as usize {
            return Err(SeenFilterError::TooSmall { bits, hashes });
        }
        let bits = table_memory(bytes).map_err(too_large)?;
        Ok(Self { bits, partitions, accepted: 0, rate: 0.0, expected_dropped: 0.0 })
    }

    /// The smallest filter whose false-positive rate is about `rate` once it holds `entries`.
    pub fn for_entries(entries: u64, rate: f64) -> Result<Self, SeenFilterError> {
        FilterSpec { kind: FilterKind::Bloom, false_positive_rate: Some(rate) }.validate()?;
        let hashes = sizing::classic_for_rate(entries, rate).hashes;
        Self::new(sizing::seen_bits(entries, rate, hashes), hashes)
    }

    /// Adds an item, and returns whether it is new.
    pub fn insert(&mut self, item: impl AsRef<[u8]>) -> bool {
        self.insert_hash(Self::hash(item.as_ref()))
    }

    /// Whether the item was probably inserted. `false` is certain.
    pub fn contains(&self, item: impl AsRef<[u8]>) -> bool {
        let hash = Self::hash(item.as_ref());
        let mut places = self.partitions.iter().map(|partition| partition.place(hash));
        places.all(|(byte, mask)| self.bits[byte] & mask != 0)
    }

    /// Hashes an item for [`Self::retain_new`], so that other threads can do this part.
    #[inline]
    pub fn hash(item: &[u8]) -> u64 {
        xxh3_64(item)
    }

    /// Inserts items by their [`Self::hash`], in order, and keeps those that are new.
    /// On a large filter this is quicker than one insertion after another.
    pub fn retain_new<T: Copy>(&mut self, items: &mut Vec<T>, hash_of: impl Fn(&T) -> u64) {
        let mut kept = 0;
        for n in 0..items.len() {
            if let Some(hash) = items.get(n + LOOKAHEAD).map(&hash_of) {
                self.partitions
                    .iter()
                    .for_each(|partition| prefetch(&self.bits[partition.place(hash).0]));
            }
            items[kept] = items[n];
            kept += usize::from(self.insert_hash(hash_of(&items[n])));
        }
        items.truncate(kept);
    }

    #[inline]
    fn insert_hash(&mut self, hash: u64) -> bool {
        let (mut is_new, mut rate) = (false, 1.0);
        for partition in &mut self.partitions {
            let (byte, mask) = partition.place(hash);
            let was_clear = self.bits[byte] & mask == 0;
            self.bits[byte] |= mask;
            partition.share_set += f64::from(u8::from(was_clear)) * partition.bit_share;
            rate *= partition.share_set;
            is_new |= was_clear;
        }
        if is_new {
            // At a rate p, p / (1 - p) new items are turned away for each one that gets in.
            self.expected_dropped += self.rate / (1.0 - self.rate);
            self.rate = rate.min(1.0);
            self.accepted += 1;
        }
        is_new
    }

    /// How many items the filter has reported as new.
    pub fn accepted(&self) -> u64 {
        self.accepted
    }

    /// The chance that the next new item is taken for seen.
    pub fn false_positive_rate(&self) -> f64 {
        self.rate
    }

    /// An estimate of how many new items the filter has taken for seen. It is too low once nearly
    /// every bit is set.
    pub fn expected_dropped(&self) -> f64 {
        self.expected_dropped
    }
}

fn is_prime(number: u64) -> bool {
    (2..=number.isqrt()).all(|divisor| !number.is_multiple_of(divisor))
}
