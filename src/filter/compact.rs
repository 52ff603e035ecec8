//! The compact filter: a binary fuse filter (Graf and Lemire, 2022) with values of any width.
//!
//! A key has one slot in each of four consecutive segments, and the slots' values are chosen so
//! that their exclusive or is the key's check value. Four slots need 7.5% spare room; three would
//! need 12.5%.

use std::io;

use super::hash::{mix, scale};
use crate::memory::prefetch;

pub const SLOTS_PER_KEY: usize = 4;
pub const MAX_VALUE_BITS: u64 = 32;
const DEFAULT_VALUE_BITS: u64 = 14;
/// A slot's place in its segment is taken from 16 bits of the hash.
const MAX_SEGMENT_BITS: u64 = 16;
const MAX_SEGMENTS: u64 = 1 << 32;
/// The most seeds that are tried. The first usually works, and the filter grows after every second
/// failure.
const MAX_ATTEMPTS: u64 = 200;

/// The width of the values that gives this false-positive rate.
pub fn value_bits_for(rate: Option<f64>) -> u64 {
    rate.map_or(DEFAULT_VALUE_BITS, |rate| (-rate.log2().floor() as u64).clamp(1, MAX_VALUE_BITS))
}

/// The parameters of a binary fuse filter. Its values are stored apart, as the body.
#[derive(Clone, Copy, Debug)]
pub struct Fuse {
    /// The segments in which a key's first slot can lie. Three more follow them.
    segments: u64,
    segment_bits: u64,
    value_bits: u64,
    seed: u64,
}

impl Fuse {
    /// The segment length and spare room that the paper found to work for this many keys.
    pub fn sized_for(keys: u64, value_bits: u64) -> Self {
        let log_keys = (keys.max(2) as f64).ln();
        let segment_bits = ((log_keys / 2.91_f64.ln() - 0.5) as u64).min(MAX_SEGMENT_BITS);
        let slots_per_key = (0.77 + 0.305 * 600_000_f64.ln() / log_keys).max(1.075);
        let all_segments = ((keys as f64 * slots_per_key) as u64).div_ceil(1 << segment_bits);
        let segments = all_segments.saturating_sub(SLOTS_PER_KEY as u64 - 1).max(1);
        Self { segments, segment_bits, value_bits, seed: 0 }
    }

    pub fn parameters(self) -> [u64; 4] {
        [self.segments, self.segment_bits, self.value_bits, self.seed]
    }

    pub fn from_parameters([segments, segment_bits, value_bits, seed]: [u64; 4]) -> Option<Self> {
        let is_valid = (1..=MAX_SEGMENTS).contains(&segments)
            && segment_bits <= MAX_SEGMENT_BITS
            && (1..=MAX_VALUE_BITS).contains(&value_bits);
        is_valid.then_some(Self { segments, segment_bits, value_bits, seed })
    }

    /// The size of the body: the packed values, and padding so that the last can be read as a whole
    /// word.
    pub fn bytes(self) -> u64 {
        (self.slot_count() * self.value_bits).div_ceil(8) + 7
    }

    #[inline]
    pub fn may_contain(&self, body: &[u8], hash: u64) -> bool {
        self.mismatch(body, self.key(hash)) == 0
    }

    #[inline]
    pub fn prefetch(&self, body: &[u8], hash: u64) {
        for slot in self.slots(self.key(hash)) {
            prefetch(&body[self.position(slot).0]);
        }
    }

    fn slot_count(self) -> u64 {
        (self.segments + SLOTS_PER_KEY as u64 - 1) << self.segment_bits
    }

    /// Mixes a hash with the seed, because a list can supply fingerprints that lie close together.
    #[inline]
    fn key(&self, hash: u64) -> u64 {
        mix(hash.wrapping_add(self.seed))
    }

    #[inline]
    fn slots(&self, key: u64) -> [usize; SLOTS_PER_KEY] {
        let first = scale(key, self.segments << self.segment_bits);
        let offsets = mix(key) << 16;
        std::array::from_fn(|n| {
            let offset = (offsets >> (16 * n)) as usize & ((1 << self.segment_bits) - 1);
            (first + (n << self.segment_bits)) ^ offset
        })
    }

    /// The byte and the bit at which a slot's value starts.
    #[inline]
    fn position(&self, slot: usize) -> (usize, u64) {
        let bit = slot as u64 * self.value_bits;
        ((bit / 8) as usize, bit % 8)
    }

    /// The bits in which a key's slots differ from its check value.
    #[inline]
    fn mismatch(&self, body: &[u8], key: u64) -> u64 {
        let sum = self.slots(key).into_iter().fold(key, |sum, slot| {
            let (byte, bit) = self.position(slot);
            sum ^ (word_at(body, byte) >> bit)
        });
        sum & ((1 << self.value_bits) - 1)
    }

    /// Peels the keys: repeatedly removes a key that has a slot to itself. Returns the keys in that
    /// order, each with that slot, or `None` if keys remain that share all their slots.
    fn peel(&self, hashes: &[u64]) -> Option<Vec<(u64, usize)>> {
        // Sorted keys walk the slots from left to right, which keeps the work in the cache.
        let mut keys: Vec<u64> = hashes.iter().map(|&hash| self.key(hash)).collect();
        keys.sort_unstable();
        keys.dedup();
        let mut users = vec![0_u32; self.slot_count() as usize];
        let mut key_sums = vec![0_u64; users.len()];
        for &key in &keys {
            for slot in self.slots(key) {
                users[slot] += 1;
                key_sums[slot] ^= key;
            }
        }
        let key_count = keys.len();
        drop(keys);

        let mut peeled = Vec::with_capacity(key_count);
        let mut lone: Vec<usize> = (0..users.len()).filter(|&slot| users[slot] == 1).collect();
        while let Some(own) = lone.pop() {
            if users[own] != 1 {
                continue;
            }
            let key = key_sums[own];
            peeled.push((key, own));
            for slot in self.slots(key) {
                users[slot] -= 1;
                key_sums[slot] ^= key;
                if users[slot] == 1 {
                    lone.push(slot);
                }
            }
        }
        (peeled.len() == key_count).then_some(peeled)
    }
}

#[inline]
fn word_at(body: &[u8], byte: usize) -> u64 {
    u64::from_le_bytes(*body[byte..].first_chunk().expect("the values are padded"))
}

/// A filter's parameters, and an order in which every key can be given its value.
pub struct Solution {
    pub fuse: Fuse,
    peeled: Vec<(u64, usize)>,
}

/// Finds a filter for the hashes, trying seeds until one peels. It takes about 30 bytes a key while
/// it runs.
pub fn solve(hashes: &[u64], value_bits: u64) -> io::Result<Solution> {
    let mut fuse = Fuse::sized_for(hashes.len() as u64, value_bits);
    for attempt in 1..=MAX_ATTEMPTS {
        fuse.seed = mix(attempt);
        if let Some(peeled) = fuse.peel(hashes) {
            return Ok(Solution { fuse, peeled });
        }
        if attempt % 2 == 0 {
            fuse.segments += fuse.segments.div_ceil(200);
        }
    }
    Err(io::Error::other("no compact filter was found for these entries; use the Bloom filter"))
}

impl Solution {
    /// Writes the values into a zeroed body. Keys are taken in the reverse of the peeling order, so
    /// that each key's own slot is still unused.
    pub fn fill(&self, body: &mut [u8]) {
        for &(key, own) in self.peeled.iter().rev() {
            let (byte, bit) = self.fuse.position(own);
            let word = word_at(body, byte) | self.fuse.mismatch(body, key) << bit;
            body[byte..byte + 8].copy_from_slice(&word.to_le_bytes());
        }
    }
}
