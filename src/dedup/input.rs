//! Handing out the sources to all threads, as numbered blocks.

use std::io;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use super::block::Block;
use super::source::{Open, Source};
use super::{Job, MAX_BLOCK_BYTES};
use crate::parallel::{Crew, lock};

pub struct Input<'a> {
    job: &'a Job,
    reader: Mutex<Reader>,
    is_patient: AtomicBool,
    lines: AtomicU64,
}

struct Reader {
    waiting: std::vec::IntoIter<Source>,
    current: Option<Open>,
    blocks: u64,
    failure: Option<io::Error>,
}

impl<'a> Input<'a> {
    pub fn new(job: &'a Job, sources: Vec<Source>) -> io::Result<Self> {
        // A mistyped name should not come to light after an hour's work.
        sources.iter().try_for_each(Source::check)?;
        let reader =
            Reader { waiting: sources.into_iter(), current: None, blocks: 0, failure: None };
        Ok(Self { job, reader: Mutex::new(reader), is_patient: false.into(), lines: 0.into() })
    }

    /// From now on, waits for a full block instead of passing on each line as it comes.
    pub fn wait_for_full_blocks(&self) {
        self.is_patient.store(true, Relaxed);
    }

    /// Works on blocks until none is left. Every thread of the crew calls this.
    pub fn for_each_block(
        &self,
        crew: &Crew,
        hash: impl Fn(&[u8]) -> u64,
        mut work: impl FnMut(&mut Block) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut block = Block::default();
        loop {
            let mut reader = lock(&self.reader);
            crew.check()?;
            if !reader.next(self.job, self.is_patient.load(Relaxed), &mut block) {
                return Ok(());
            }
            // Holding the reader keeps a second huge line out of memory.
            let only_huge_block = (block.text.len > 4 * MAX_BLOCK_BYTES).then_some(reader);
            block.split(&hash);
            self.lines.fetch_add(block.lines.len() as u64, Relaxed);
            work(&mut block)?;
            if only_huge_block.is_some() {
                block = Block::default();
            }
        }
    }

    /// The number of lines, or what stopped the reading.
    pub fn finish(self) -> io::Result<u64> {
        lock(&self.reader).failure.take().map_or(Ok(self.lines.load(Relaxed)), Err)
    }
}

impl Reader {
    /// A failure only ends the input, so that the blocks before it are still printed.
    fn next(&mut self, job: &Job, is_patient: bool, block: &mut Block) -> bool {
        self.failure.is_none()
            && self.try_next(job, is_patient, block).unwrap_or_else(|error| {
                self.failure = Some(error);
                false
            })
    }

    fn try_next(&mut self, job: &Job, is_patient: bool, block: &mut Block) -> io::Result<bool> {
        loop {
            let Some(open) = self.current.as_mut().filter(|open| !open.has_ended) else {
                let Some(source) = self.waiting.next() else { return Ok(false) };
                self.current = Some(Open::new(job, source)?);
                continue;
            };
            open.fill(job, is_patient, block)?;
            if self.blocks > 0 {
                block.heading.clear();
            }
            if block.text.len > 0 || !block.heading.is_empty() {
                block.number = self.blocks;
                self.blocks += 1;
                return Ok(true);
            }
        }
    }
}
