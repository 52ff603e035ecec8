//! A blocked Bloom filter that many threads can add to while others ask it.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use memmap2::MmapMut;

use super::bloom::{self, BLOCK_BYTES, WORDS};
use super::hash::scale;
use super::{Filter, Parameters};
use crate::memory::prefetch;

/// [`GrowingBloom::into_filter`] stops halving before the false-positive rate would pass this.
const GOOD_RATE: f64 = 0.01;
/// A filter with a higher false-positive rate is not worth its probe.
const USELESS_RATE: f64 = 0.5;

type Block = [AtomicU64; WORDS];

/// A Bloom filter of fixed size that takes insertions from any thread. Pages that no key has
/// touched take no memory.
///
/// A key is found by every query that happens after its insertion, in the usual sense: on the
/// same thread, or after a lock, a channel or a join.
pub struct GrowingBloom {
    map: memmap2::MmapRaw,
}

impl GrowingBloom {
    /// Makes a filter with 16 bits for each of `keys`.
    pub fn with_capacity(keys: usize) -> Self {
        Self::with_bytes(bloom::blocks_for(keys as u64, None) as usize * BLOCK_BYTES)
    }

    /// Makes a filter of this size. Only a power of two can be halved all the way by
    /// [`Self::into_filter`].
    ///
    /// # Panics
    /// If the system refuses the memory, as a `Vec` would.
    pub fn with_bytes(bytes: usize) -> Self {
        let map = MmapMut::map_anon(bytes.max(1).next_multiple_of(BLOCK_BYTES));
        Self { map: map.expect("memory for a filter").into() }
    }

    pub fn bytes(&self) -> usize {
        self.map.len()
    }

    #[inline]
    pub fn insert(&self, hash: u64) {
        for (word, mask) in self.block(hash).iter().zip(bloom::masks(hash)) {
            // Reading first spares the locked write, and keeps the line shared between cores.
            if word.load(Relaxed) & mask == 0 {
                word.fetch_or(mask, Relaxed);
            }
        }
    }

    #[inline]
    pub fn may_contain(&self, hash: u64) -> bool {
        let block = self.block(hash);
        bloom::covers(|word| block[word].load(Relaxed), hash)
    }

    /// Starts fetching the memory that this hash will need.
    #[inline]
    pub fn prefetch(&self, hash: u64) {
        prefetch(self.block(hash));
    }

    /// Makes an immutable filter, halved as often as its false-positive rate stays within about 1%.
    /// `None` if it is too full to be of use.
    pub fn into_filter(self) -> io::Result<Option<Filter>> {
        if self.rate_when_merging(1) > USELESS_RATE {
            return Ok(None);
        }
        let mut group = 1;
        while self.blocks().len().is_multiple_of(group * 2)
            && self.rate_when_merging(group * 2) <= GOOD_RATE
        {
            group *= 2;
        }
        let blocks = (self.blocks().len() / group) as u64;
        let fill = |body: &mut [u8]| {
            for (block, bits) in body.as_chunks_mut().0.iter_mut().zip(self.merged(group)) {
                bloom::merge(block, bits);
            }
        };
        Filter::filled(Parameters::Bloom { blocks }, fill).map(Some)
    }

    /// The blocks of a filter `group` times smaller.
    fn merged(&self, group: usize) -> impl ExactSizeIterator<Item = [u64; WORDS]> {
        self.blocks().chunks(group).map(|blocks| {
            blocks.iter().fold([0; WORDS], |bits, block| {
                std::array::from_fn(|word| bits[word] | block[word].load(Relaxed))
            })
        })
    }

    /// The false-positive rate after each `group` neighbouring blocks are merged into one.
    fn rate_when_merging(&self, group: usize) -> f64 {
        let blocks = self.merged(group);
        let count = blocks.len() as f64;
        let share_set = |word: u64| f64::from(word.count_ones()) / 64.0;
        let rates = blocks
            .filter(|words| words[0] != 0)
            .map(|words| words.map(share_set).iter().product::<f64>());
        rates.sum::<f64>() / count
    }

    #[inline]
    fn block(&self, hash: u64) -> &Block {
        let blocks = self.blocks();
        &blocks[scale(hash, blocks.len() as u64)]
    }

    /// The map as blocks. A map is used because, unlike an aligned `Vec`, it is zeroed lazily and
    /// always goes back to the system.
    #[inline]
    #[allow(unsafe_code)]
    fn blocks(&self) -> &[Block] {
        // SAFETY: the map is page-aligned, zeroed, writable and private, lives as long as `self`,
        // and is reached only through these atomics.
        unsafe {
            std::slice::from_raw_parts(self.map.as_mut_ptr().cast(), self.map.len() / BLOCK_BYTES)
        }
    }
}
