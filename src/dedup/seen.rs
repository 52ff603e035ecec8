//! The lines that are held in memory, shared by all threads.

use std::io;
use std::sync::{OnceLock, PoisonError, RwLock, RwLockReadGuard};

use super::block::{Block, Line};
use super::set::{BATCH, Insertion, Set};
use super::sketch::Sketch;

/// How many lines ahead the sketch's memory is asked for.
const LOOKAHEAD: usize = 32;

pub struct Seen {
    set: RwLock<Set>,
    /// Made when the set is full.
    sketch: OnceLock<Sketch>,
    sketch_bytes: usize,
}

impl Seen {
    pub fn new(budget: usize) -> io::Result<Self> {
        let sketch_bytes = budget / 32;
        let set = RwLock::new(Set::new(budget - sketch_bytes, 0)?);
        Ok(Self { set, sketch: OnceLock::new(), sketch_bytes })
    }

    /// Whether no line is admitted any more.
    pub fn is_full(&self) -> bool {
        self.sketch.get().is_some()
    }

    pub fn into_count(self) -> u64 {
        self.set().len() as u64
    }

    fn set(&self) -> RwLockReadGuard<'_, Set> {
        self.set.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Removes the lines that earlier blocks have put into the set, on all threads at once.
    pub fn drop_known(&self, block: &mut Block) {
        let (keys, lines) = (block.text.keys(), &mut block.lines);
        let mut is_known = vec![false; lines.len()];
        // The lock is let go now and then, for a thread whose turn it is to insert.
        for suspects in self.suspects(lines).chunks(8 * BATCH) {
            let set = self.set();
            for batch in suspects.chunks(BATCH) {
                let starts = set.scout(batch.iter().map(|&n| lines[n].hash));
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
    fn suspects(&self, lines: &[Line]) -> Vec<usize> {
        let mut suspects = Vec::from_iter(0..lines.len());
        let Some(sketch) = self.sketch.get() else { return suspects };
        let mut kept = 0;
        for (n, line) in lines.iter().enumerate() {
            lines.get(n + LOOKAHEAD).inspect(|ahead| sketch.prefetch(ahead.hash));
            suspects[kept] = n;
            kept += usize::from(sketch.may_contain(line.hash));
        }
        suspects.truncate(kept);
        suspects
    }

    /// Inserts a block's lines and removes the repeats. Of those left, the returned number are new
    /// and the others found no room. `None` if the set was full before this block.
    pub fn admit(&self, block: &mut Block) -> io::Result<Option<usize>> {
        let mut set = self.set.write().unwrap_or_else(PoisonError::into_inner);
        let (was_full, len_before) = (set.is_full(), set.len());
        let (keys, lines) = (block.text.keys(), &mut block.lines);
        let mut kept = 0;
        for first in (0..lines.len()).step_by(BATCH) {
            set.reserve_batch()?;
            let batch = first..lines.len().min(first + BATCH);
            let starts = set.scout(lines[batch.clone()].iter().map(|line| line.hash));
            for (n, start) in batch.zip(starts) {
                let line = lines[n];
                lines[kept] = line;
                let insertion = set.insert(start, line.hash, &keys[line.key.range()]);
                kept += usize::from(insertion != Insertion::Known);
            }
        }
        lines.truncate(kept);
        if set.is_full() && !was_full {
            _ = self.sketch.set(Sketch::of(&set, self.sketch_bytes)?);
        }
        Ok((!was_full).then(|| set.len() - len_before))
    }
}
