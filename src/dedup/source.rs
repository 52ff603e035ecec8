//! Cutting one file or stream into blocks of whole lines.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;

use bytesize::ByteSize;

use super::block::{Block, Format};
use super::{Job, MAX_BLOCK_BYTES};
use crate::text::{decoded, lossy};

pub enum Source {
    /// Opened when its turn comes, so that any number can be given.
    File(PathBuf),
    Stream {
        name: String,
        reader: Box<dyn Read + Send>,
    },
}

impl Source {
    pub(super) fn check(&self) -> io::Result<()> {
        let Self::File(path) = self else { return Ok(()) };
        path.metadata().map(drop).map_err(|error| named(&path.display(), error))
    }
}

pub struct Open {
    name: String,
    stream: Box<dyn Read + Send>,
    /// Not known for a table until its first rows have been seen.
    format: Option<Format>,
    /// The start of a line, left over from the block before.
    rest: Vec<u8>,
    pub has_ended: bool,
}

impl Open {
    pub fn new(job: &Job, source: Source) -> io::Result<Self> {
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

    /// Unless `is_patient`, returns as soon as there is a whole line.
    pub fn fill(&mut self, job: &Job, is_patient: bool, block: &mut Block) -> io::Result<()> {
        self.try_fill(job, is_patient, block).map_err(|error| named(&self.name, error))
    }

    fn try_fill(&mut self, job: &Job, is_patient: bool, block: &mut Block) -> io::Result<()> {
        let Block { heading, text, .. } = block;
        let bytes = &mut text.bytes;
        let mut len = self.rest.len();
        bytes.resize(bytes.len().max(len), 0);
        bytes[..len].copy_from_slice(&self.rest);
        heading.clear();
        // Looking for the end of a long line only each time it has doubled keeps the time linear.
        let mut next_look = if is_patient { job.block_bytes() } else { 0 };
        let whole = loop {
            len += self.read(bytes, len, job.block_bytes())?;
            let is_over_limit = len > job.line_limit();
            if len < next_look && !self.has_ended && !is_over_limit {
                continue;
            }
            next_look = if len > MAX_BLOCK_BYTES { 2 * len } else { 0 };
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
                return Err(long_line(job));
            }
        };
        self.rest = bytes[whole..len].to_vec();
        text.len = whole;
        text.format = self.format.clone().unwrap_or_default();
        Ok(())
    }

    /// One read of at most `count` bytes, placed at `at`.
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

fn long_line(job: &Job) -> io::Error {
    let limit = ByteSize(job.line_limit() as u64);
    io::Error::other(format!(
        "a line is longer than {limit}; check the line ends and quotes, or raise --memory to 8 \
         times the longest line"
    ))
}

fn open_quote(row: &[u8]) -> io::Error {
    let start = lossy(&row[..row.len().min(60)]);
    let start = start.lines().next().unwrap_or_default();
    io::Error::other(format!("a quote is never closed in the row {start:?}; close or remove it"))
}

fn named(name: &dyn std::fmt::Display, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{name}: {error}"))
}
