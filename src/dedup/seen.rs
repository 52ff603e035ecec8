//! The lines that are held in memory, shared by all threads.

use std::io;
use std::sync::{OnceLock, PoisonError, RwLock, RwLockReadGuard};

use memmap2::MmapMut;

use super::block::{Block, Line};
use super::set::{BATCH, Insertion, Set};
use crate::filter::scale;
use crate::memory::{prefetch, table_memory};

/// How many lines ahead the prefilter is prefetched.
const LOOKAHEAD: usize = 32;

/// The distinct lines in memory, shared by all threads.
pub struct Seen {
    set: RwLock<Set>,
    /// A filter over the set, made once the set is full.
    prefilter: OnceLock<Prefilter>,
    prefilter_bytes: usize,
}

impl Seen {
    pub fn new(budget: usize) -> io::Result<Self> {
        let prefilter_bytes = budget / 32;
        let set = RwLock::new(Set::new(budget - prefilter_bytes, 0)?);
        Ok(Self { set, prefilter: OnceLock::new(), prefilter_bytes })
    }

    /// Whether no line is admitted any more.
    pub fn is_full(&self) -> bool {
        self.prefilter.get().is_some()
    }

    pub fn into_count(self) -> u64 {
        self.set().len() as u64
    }

    fn set(&self) -> RwLockReadGuard<'_, Set> {
        self.set.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Removes from a block the lines that the set holds already. All threads may do so at once.
    pub fn drop_known(&self, block: &mut Block) {
        let (keys, lines) = (block.text.keys(), &mut block.lines);
        let mut is_known = vec![false; lines.len()];
        // Release the lock now and then, for the thread whose turn it is to insert.
        for candidates in self.candidates(lines).chunks(8 * BATCH) {
            let set = self.set();
            for batch in candidates.chunks(BATCH) {
                let starts = set.prefetch_batch(batch.iter().map(|&n| lines[n].hash));
                for (&n, start) in batch.iter().zip(starts) {
                    is_known[n] = set.contains(start, lines[n].hash, &keys[lines[n].key.range()]);
                }
            }
        }
        let mut kept = 0;
        for (n, is_known) in is_known.into_iter().enumerate() {
            lines[kept] = lines[n];
            kept += usize::from(!is_known);
        }
        lines.truncate(kept);
    }

    /// The positions of the lines that may be in the set.
    fn candidates(&self, lines: &[Line]) -> Vec<usize> {
        let mut candidates = Vec::from_iter(0..lines.len());
        let Some(prefilter) = self.prefilter.get() else { return candidates };
        let mut kept = 0;
        for (n, line) in lines.iter().enumerate() {
            lines.get(n + LOOKAHEAD).inspect(|ahead| prefilter.prefetch(ahead.hash));
            candidates[kept] = n;
            kept += usize::from(prefilter.may_contain(line.hash));
        }
        candidates.truncate(kept);
        candidates
    }

    /// Inserts a block's lines and removes the repeats from it. Returns how many of the remaining
    /// lines are new; those after them found no room. `None` if the set was full before this block.
    pub fn admit(&self, block: &mut Block) -> io::Result<Option<usize>> {
        let mut set = self.set.write().unwrap_or_else(PoisonError::into_inner);
        let (was_full, len_before) = (set.is_full(), set.len());
        let (keys, lines) = (block.text.keys(), &mut block.lines);
        let mut kept = 0;
        for first in (0..lines.len()).step_by(BATCH) {
            set.reserve_batch()?;
            let batch = first..lines.len().min(first + BATCH);
            let starts = set.prefetch_batch(lines[batch.clone()].iter().map(|line| line.hash));
            for (n, start) in batch.zip(starts) {
                let line = lines[n];
                lines[kept] = line;
                let insertion = set.insert(start, line.hash, &keys[line.key.range()]);
                kept += usize::from(insertion != Insertion::Known);
            }
        }
        lines.truncate(kept);
        if set.is_full() && !was_full {
            _ = self.prefilter.set(Prefilter::of(&set, self.prefilter_bytes)?);
        }
        Ok((!was_full).then(|| set.len() - len_before))
    }
}

/// The load of the prefilter, which gives about three false hits in a hundred.
const KEYS_PER_WORD: usize = 6;

/// A small Bloom filter over a full set, which recognises most new lines without a search.
///
/// All bits of a key lie in one word. That gives more false hits than the filters of lists, but is
/// several times quicker to fill, and all threads wait while it is filled.
struct Prefilter {
    words: MmapMut,
    /// The bits of a hash that the set remembers.
    hash_mask: u64,
}

impl Prefilter {
    fn of(set: &Set, max_bytes: usize) -> io::Result<Self> {
        let words = (set.len() / KEYS_PER_WORD).min(max_bytes / 8).max(1);
        let mut prefilter = Self { words: table_memory(words * 8)?, hash_mask: set.hash_mask() };
        for hash in set.hashes() {
            let (word, bits) = prefilter.place_of(hash);
            bytemuck::cast_slice_mut::<u8, u64>(&mut prefilter.words)[word] |= bits;
        }
        Ok(prefilter)
    }

    #[inline]
    fn prefetch(&self, hash: u64) {
        prefetch(&self.words()[self.place_of(hash).0]);
    }

    #[inline]
    fn may_contain(&self, hash: u64) -> bool {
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
