//! A stretch of input, split into lines and the keys they are compared by.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::fields::Layout;
use super::printer::Printer;
use crate::address::Key;

/// How one input is split and compared.
#[derive(Clone, Default)]
pub enum Format {
    #[default]
    Bytes,
    Addresses,
    Table(Arc<Layout>),
}

impl Format {
    /// How many of these bytes are whole lines.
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

#[derive(Clone, Copy)]
pub struct Line {
    pub hash: u64,
    /// In [`Text::keys`].
    pub key: Span,
    /// In [`Text::bytes`], with its line end.
    pub text: Span,
}

#[derive(Default)]
pub struct Text {
    /// Whole lines up to `len`. The rest is room that need not be zeroed again.
    pub bytes: Vec<u8>,
    pub len: usize,
    pub format: Format,
    made_keys: Vec<u8>,
}

impl Text {
    #[inline]
    pub fn keys(&self) -> &[u8] {
        if matches!(self.format, Format::Bytes) { &self.bytes } else { &self.made_keys }
    }

    /// Moves the given lines together, over the others, each unbroken run in one piece.
    /// Their keys are void afterwards.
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

#[derive(Default)]
pub struct Block {
    pub number: u64,
    /// The rows of a table down to its header: printed, but neither compared nor counted.
    pub heading: Vec<u8>,
    pub text: Text,
    pub lines: Vec<Line>,
}

impl Block {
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

/// Appends the canonical form of an address or a domain. Any other text stays as it is, so that
/// lines which only mention the same address are not taken for one.
pub fn push_canonical(keys: &mut Vec<u8>, text: &[u8]) {
    let Ok(text) = str::from_utf8(text) else { return keys.extend_from_slice(text) };
    let text = text.trim();
    let bracketed = text.strip_suffix('>').and_then(|rest| rest.rsplit_once('<'));
    let bare = match bracketed {
        Some((name, address)) if !name.contains(['@', '#']) => address,
        _ => text,
    };
    let key = Key::parse(bare).ok().filter(|key| key.as_str().contains(['@', '.']));
    keys.extend_from_slice(key.as_ref().map_or(text, Key::as_str).as_bytes());
}
