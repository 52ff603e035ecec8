//! A small Bloom filter before a full set, which tells most new lines without a search.
//!
//! A key's bits share one word. That is less exact than the filters of lists, and several times
//! quicker to fill, which counts here: all threads wait for it.

use std::io;

use memmap2::MmapMut;

use super::set::Set;
use crate::filter::scale;
use crate::memory::{prefetch, table_memory};

/// About three false hits in a hundred.
const KEYS_PER_WORD: usize = 6;

pub struct Sketch {
    words: MmapMut,
    /// The bits of a hash that the set remembers.
    hash_mask: u64,
}

impl Sketch {
    pub fn of(set: &Set, most_bytes: usize) -> io::Result<Self> {
        let words = (set.len() / KEYS_PER_WORD).min(most_bytes / 8).max(1);
        let mut sketch = Self { words: table_memory(words * 8)?, hash_mask: set.hash_mask() };
        for hash in set.hashes() {
            let (word, bits) = sketch.place_of(hash);
            bytemuck::cast_slice_mut::<u8, u64>(&mut sketch.words)[word] |= bits;
        }
        Ok(sketch)
    }

    #[inline]
    pub fn prefetch(&self, hash: u64) {
        prefetch(&self.words()[self.place_of(hash).0]);
    }

    #[inline]
    pub fn may_contain(&self, hash: u64) -> bool {
        let (word, bits) = self.place_of(hash);
        self.words()[word] & bits == bits
    }

    #[inline]
    fn words(&self) -> &[u64] {
        bytemuck::cast_slice(&self.words)
    }

    #[inline]
    fn place_of(&self, hash: u64) -> (usize, u64) {
        let hash = hash & self.hash_mask;
        let mixed = hash.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let bit = |shift: u32| 1 << (mixed >> shift & 63);
        (scale(hash, self.words().len() as u64), bit(58) | bit(52) | bit(46))
    }
}
