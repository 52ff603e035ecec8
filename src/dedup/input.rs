//! Cutting files and streams into numbered blocks of whole lines, for all threads.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use bytesize::ByteSize;

use super::block::{Block, Format};
use super::error::InputError;
use super::job::{Job, MAX_BLOCK_BYTES};
use crate::parallel::{ThreadGroup, lock};
use crate::text::{decoded, lossy};

/// Hands out the sources to all threads, as numbered blocks.
pub struct Input<'a> {
    job: &'a Job,
    reader: Mutex<Reader>,
    wants_full_block: AtomicBool,
    lines: AtomicU64,
}

/// The reading position, which one thread at a time holds.
struct Reader {
    waiting: std::vec::IntoIter<Source>,
    current: Option<OpenSource>,
    blocks: u64,
    failure: Option<io::Error>,
}

impl<'a> Input<'a> {
    pub fn new(job: &'a Job, sources: Vec<Source>) -> io::Result<Self> {
        // Check all names first: a mistyped one should not come to light after an hour's work.
        sources.iter().try_for_each(Source::check)?;
        let reader =
            Reader { waiting: sources.into_iter(), current: None, blocks: 0, failure: None };
        Ok(Self {
            job,
            reader: Mutex::new(reader),
            wants_full_block: false.into(),
            lines: 0.into(),
        })
    }

    /// Makes later reads wait for a full block, instead of passing on each line as it arrives.
    pub fn wait_for_full_blocks(&self) {
        self.wants_full_block.store(true, Relaxed);
    }

    /// Reads, splits and works on blocks until none is left. Every thread of the group calls this.
    pub fn for_each_block(
        &self,
        group: &ThreadGroup,
        hash: impl Fn(&[u8]) -> u64,
        mut work: impl FnMut(&mut Block) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut block = Block::default();
        loop {
            let mut reader = lock(&self.reader);
            group.check()?;
            if !reader.next(self.job, self.wants_full_block.load(Relaxed), &mut block) {
                return Ok(());
            }
            // Keep the reader locked while a huge block is worked on, so that no second one is read
            // into memory.
            let only_huge_block = (block.text.len > 4 * MAX_BLOCK_BYTES).then_some(reader);
            block.split(&hash);
            self.lines.fetch_add(block.lines.len() as u64, Relaxed);
            work(&mut block)?;
            if only_huge_block.is_some() {
                block = Block::default();
            }
        }
    }

    /// Returns the number of lines, or the error that stopped the reading.
    pub fn finish(self) -> io::Result<u64> {
        lock(&self.reader).failure.take().map_or(Ok(self.lines.load(Relaxed)), Err)
    }
}

impl Reader {
    /// Fills the block, and returns false at the end. A failure only ends the input, so that the
    /// blocks before it are still printed.
    fn next(&mut self, job: &Job, wants_full_block: bool, block: &mut Block) -> bool {
        self.failure.is_none()
            && self.try_next(job, wants_full_block, block).unwrap_or_else(|error| {
                self.failure = Some(error);
                false
            })
    }

    fn try_next(
        &mut self,
        job: &Job,
        wants_full_block: bool,
        block: &mut Block,
    ) -> io::Result<bool> {
        loop {
            let Some(open) = self.current.as_mut().filter(|open| !open.has_ended) else {
                let Some(source) = self.waiting.next() else { return Ok(false) };
                self.current = Some(OpenSource::new(job, source)?);
                continue;
            };
            open.fill(job, wants_full_block, block)?;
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

/// One input.
pub enum Source {
    /// A file. It is opened only when it is read, so that any number of files can be given.
    File(PathBuf),
    Stream {
        name: String,
        reader: Box<dyn Read + Send>,
    },
}

impl Source {
    fn check(&self) -> io::Result<()> {
        let Self::File(path) = self else { return Ok(()) };
        path.metadata().map(drop).map_err(|error| named(&path.display(), error))
    }
}

/// A source that is being cut into blocks of whole lines.
struct OpenSource {
    name: String,
    stream: Box<dyn Read + Send>,
    /// `None` for a table until its first rows have been seen.
    format: Option<Format>,
    /// The start of a line, left over from the block before.
    rest: Vec<u8>,
    has_ended: bool,
}

impl OpenSource {
    fn new(job: &Job, source: Source) -> io::Result<Self> {
        let (name, mut stream): (_, Box<dyn Read + Send>) = match source {
            Source::File(path) => {
                let file = File::open(&path).map_err(|error| named(&path.display(), error))?;
                (path.display().to_string(), Box::new(file))
            }
            Source::Stream { name, reader } => (name, reader),
        };
        let format = match (&job.comparison.fields, job.comparison.addresses) {
            (None, false) => Some(Format::Bytes),
            (None, true) => Some(Format::Addresses),
            (Some(_), _) => None,
        };
        if !job.comparison.is_bytewise() {
            stream = Box::new(decoded(stream));
        }
        Ok(Self { name, stream, format, rest: Vec::new(), has_ended: false })
    }

    /// Reads the next whole lines into the block. Without `wants_full_block`, it returns as soon as
    /// there is one line.
    fn fill(&mut self, job: &Job, wants_full_block: bool, block: &mut Block) -> io::Result<()> {
        self.try_fill(job, wants_full_block, block).map_err(|error| match error {
            InputError::Io(error) => named(&self.name, error),
            error => named(&self.name, io::Error::other(error)),
        })
    }

    fn try_fill(
        &mut self,
        job: &Job,
        wants_full_block: bool,
        block: &mut Block,
    ) -> Result<(), InputError> {
        let Block { heading, text, .. } = block;
        let bytes = &mut text.bytes;
        let mut len = self.rest.len();
        bytes.resize(bytes.len().max(len), 0);
        bytes[..len].copy_from_slice(&self.rest);
        heading.clear();
        // Looking for the end of a long line only each time it has doubled keeps the time linear.
        let mut next_search = if wants_full_block { job.block_bytes() } else { 0 };
        let whole = loop {
            len += self.read(bytes, len, job.block_bytes())?;
            let is_over_limit = len > job.line_limit();
            if len < next_search && !self.has_ended && !is_over_limit {
                continue;
            }
            next_search = if len > MAX_BLOCK_BYTES { 2 * len } else { 0 };
            if self.has_ended && len > 0 && bytes[len - 1] != b'\n' {
                bytes[len] = b'\n';
                len += 1;
            }
            if let (None, Some(fields)) = (&self.format, &job.comparison.fields) {
                let sample = &bytes[..Format::Addresses.whole_lines(&bytes[..len])];
                let is_all = self.has_ended || is_over_limit;
                if let Some(layout) = fields.layout(sample, is_all, job.comparison.addresses)? {
                    heading.extend(bytes.drain(..layout.heading_bytes));
                    len -= heading.len();
                    self.format = Some(Format::Table(Arc::new(layout)));
                }
            }
            let whole = self.format.as_ref().map_or(0, |format| format.whole_lines(&bytes[..len]));
            if self.has_ended && bytes[whole..len].contains(&b'"') {
                return Err(open_quote(&bytes[whole..len]));
            }
            if whole > 0 || self.has_ended {
                break whole;
            }
            if is_over_limit {
                return Err(InputError::LongLine(ByteSize(job.line_limit() as u64)));
            }
        };
        self.rest = bytes[whole..len].to_vec();
        text.len = whole;
        text.format = self.format.clone().unwrap_or_default();
        Ok(())
    }

    /// Reads once, at most `count` bytes, into `bytes` at `at`.
    fn read(&mut self, bytes: &mut Vec<u8>, at: usize, count: usize) -> io::Result<usize> {
        bytes.resize(bytes.len().max(at + count), 0);
        loop {
            match self.stream.read(&mut bytes[at..at + count]) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => return result.inspect(|&read| self.has_ended = read == 0),
            }
        }
    }
}

fn open_quote(row: &[u8]) -> InputError {
    let start = lossy(&row[..row.len().min(60)]);
    InputError::OpenQuote { row_start: start.lines().next().unwrap_or_default().into() }
}

/// Puts the name of an input before an error's message.
fn named(name: &dyn std::fmt::Display, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{name}: {error}"))
}
