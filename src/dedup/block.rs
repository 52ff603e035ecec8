//! A block of input: split into lines and their keys, and printed.

use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use super::fields::{Layout, push_canonical};
use super::job::Output;
use crate::spill::pages;

/// How one input is split and compared.
#[derive(Clone, Default)]
pub enum Format {
    #[default]
    Bytes,
    Addresses,
    Table(Arc<Layout>),
}

impl Format {
    /// The length of the whole lines at the start of `bytes`.
    pub fn whole_lines(&self, bytes: &[u8]) -> usize {
        let mut last = memchr::memrchr(b'\n', bytes);
        if last.is_none() && !matches!(self, Self::Bytes) {
            // A final CR may be half of a CRLF.
            last = memchr::memrchr(b'\r', &bytes[..bytes.len().saturating_sub(1)]);
        }
        let end = last.map_or(0, |last| last + 1);
        match self {
            Self::Table(layout) => layout.whole_rows(&bytes[..end]),
            _ => end,
        }
    }
}

/// A range of bytes within a block, in half the size of a `Range<usize>`.
#[derive(Clone, Copy)]
pub struct Span {
    start: u32,
    end: u32,
}

impl Span {
    #[inline]
    fn new(range: Range<usize>) -> Self {
        Self { start: range.start as u32, end: range.end as u32 }
    }

    #[inline]
    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

/// One line of a block.
#[derive(Clone, Copy)]
pub struct Line {
    pub hash: u64,
    /// The range of the line's key in [`Text::keys`].
    pub key: Span,
    /// The range of the line in [`Text::bytes`], with its line end.
    pub text: Span,
}

/// The bytes of a block's lines and of their keys.
#[derive(Default)]
pub struct Text {
    /// The read buffer, whose first `len` bytes are whole lines. It is never shortened, so that it
    /// need not be zeroed again.
    pub bytes: Vec<u8>,
    pub len: usize,
    pub format: Format,
    /// The keys, unless they are the lines themselves.
    made_keys: Vec<u8>,
}

impl Text {
    #[inline]
    pub fn keys(&self) -> &[u8] {
        if matches!(self.format, Format::Bytes) { &self.bytes } else { &self.made_keys }
    }

    /// Moves the given lines together at the start of the buffer, and returns them. Their keys are
    /// invalid afterwards.
    fn gather(&mut self, lines: &[Line]) -> &[u8] {
        let mut len = 0;
        for run in lines.chunk_by(|line, next| line.text.end == next.text.start) {
            let run = run[0].text.range().start..run[run.len() - 1].text.range().end;
            if run.start != len {
                self.bytes.copy_within(run.clone(), len);
            }
            len += run.len();
        }
        &self.bytes[..len]
    }
}

/// The unit of work of one thread. Blocks are numbered in input order.
#[derive(Default)]
pub struct Block {
    pub number: u64,
    /// The rows of a table down to its header: printed, but neither compared nor counted.
    pub heading: Vec<u8>,
    pub text: Text,
    pub lines: Vec<Line>,
}

impl Block {
    /// Fills `lines` from the text, and hashes their keys.
    pub fn split(&mut self, hash: impl Fn(&[u8]) -> u64) {
        let Self { text: Text { bytes, len, format, made_keys }, lines, .. } = self;
        let bytes = &bytes[..*len];
        lines.clear();
        made_keys.clear();
        let mut add = |text: Range<usize>, keys: &[u8], key: Range<usize>| {
            let hash = hash(&keys[key.clone()]);
            lines.push(Line { hash, key: Span::new(key), text: Span::new(text) });
        };
        let mut start = 0;
        match format {
            Format::Bytes => {
                for end in memchr::memchr_iter(b'\n', bytes) {
                    add(start..end + 1, bytes, start..end);
                    start = end + 1;
                }
            }
            Format::Addresses => {
                let ends = memchr::memchr2_iter(b'\n', b'\r', bytes);
                for end in ends.filter(|&end| !bytes[end..].starts_with(b"\r\n")) {
                    let key_start = made_keys.len();
                    push_canonical(made_keys, bytes[start..end].trim_ascii());
                    if made_keys.len() > key_start {
                        add(start..end + 1, made_keys, key_start..made_keys.len());
                    }
                    start = end + 1;
                }
            }
            Format::Table(layout) => layout.for_each_row(bytes, |row, cells| {
                let key_start = made_keys.len();
                layout.push_key(made_keys, cells);
                add(row, made_keys, key_start..made_keys.len());
            }),
        }
    }

    /// Prints the heading and the first `count` lines.
    pub fn print(&mut self, count: usize, printer: &mut Option<Printer>) -> io::Result<()> {
        let Some(printer) = printer else { return Ok(()) };
        printer.print(&self.heading)?;
        printer.print(self.text.gather(&self.lines[..count]))
    }
}

/// Writes the distinct lines to the output.
pub struct Printer<'a> {
    output: &'a mut (dyn Write + Send),
    written: u64,
}

impl<'a> Printer<'a> {
    pub fn of(output: Output<'a>) -> Option<Self> {
        output.map(|output| Self { output, written: 0 })
    }

    /// Writes and flushes, so that a reader sees these bytes at once.
    pub fn print(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.written += bytes.len() as u64;
        self.output.write_all(bytes)?;
        self.output.flush()
    }

    /// Prints in aligned pages, which suits the page cache.
    pub fn print_pages(&mut self, bytes: &[u8]) -> io::Result<()> {
        pages(self.written, bytes).try_for_each(|page| self.print(page))
    }
}
