//! Buffering the input of a list: decompressed, decoded to UTF-8, and with `\n` ending every line.

use std::borrow::Cow;
use std::io::{self, Cursor, Read};

use super::FileError;
use crate::text::{decoded, lossy};

/// The longest line, CSV row or JSON element.
pub const MAX_LINE_BYTES: usize = 16 << 20;
const BATCH_BYTES: usize = 1 << 20;
/// How much of a file decides its format.
const HEAD_BYTES: usize = 64 << 10;

type Input = Box<dyn Read + Send>;

/// The part of the input that has been read and not yet taken.
pub struct InputBuffer {
    input: Input,
    bytes: Vec<u8>,
    is_text: bool,
    at_end: bool,
}

impl InputBuffer {
    /// Opens an input as bytes, decompressed if need be.
    pub fn binary(input: Input) -> io::Result<Self> {
        Self::new(decompressed(input)?.0, false)
    }

    /// Reopens the same input from its start, as decoded text.
    pub fn into_text(self) -> io::Result<Self> {
        let whole = Cursor::new(self.bytes).chain(self.input);
        Self::new(Box::new(decoded(whole)), true)
    }

    /// Opens UTF-8 text that starts at the beginning of a line.
    pub fn of_lines(input: Input) -> io::Result<Self> {
        Self::new(input, true)
    }

    fn new(input: Input, is_text: bool) -> io::Result<Self> {
        let mut buffer = Self { input, bytes: Vec::new(), is_text, at_end: false };
        buffer.read(HEAD_BYTES)?;
        Ok(buffer)
    }

    /// Whether the start of the input is plain text, which random bytes almost never are.
    pub fn is_plain_text(&self) -> bool {
        let is_text = |c: char| c.is_whitespace() || !(c.is_control() || c == '\u{fffd}');
        let text = lossy(&self.bytes);
        // The buffer may end inside a character.
        let whole = text.strip_suffix('\u{fffd}').unwrap_or(&text);
        self.bytes.len() >= 16 && whole.chars().all(is_text)
    }

    /// The start of the input, up to its last whole line or, if it is all one line, its last whole
    /// cell.
    pub fn head(&self) -> Cow<'_, str> {
        let bytes = &self.bytes;
        let last_end = memchr::memrchr(b'\n', bytes).or(memchr::memrchr2(b',', b';', bytes));
        lossy(&bytes[..last_end.filter(|_| !self.at_end).unwrap_or(bytes.len())])
    }

    /// Whether nothing is left to read beyond the buffer.
    pub fn at_end(&self) -> bool {
        self.at_end
    }

    /// Takes the next batch, or returns `None` at the end. `cut` gets the bytes and whether the
    /// input has ended, and returns the length of the whole lines, or `None` if it needs more.
    /// `line` is the number of the batch's first line, for errors.
    pub fn take_whole(
        &mut self,
        line: u64,
        mut cut: impl FnMut(&[u8], bool) -> Result<Option<usize>, FileError>,
    ) -> Result<Option<Vec<u8>>, FileError> {
        loop {
            self.read(BATCH_BYTES)?;
            match cut(&self.bytes, self.at_end)? {
                Some(0) => return Ok(None),
                Some(length) => {
                    let rest = self.bytes.split_off(length);
                    return Ok(Some(std::mem::replace(&mut self.bytes, rest)));
                }
                None if self.bytes.len() > MAX_LINE_BYTES => return Err(FileError::LongLine(line)),
                None => {}
            }
        }
    }

    fn read(&mut self, count: usize) -> io::Result<()> {
        if self.at_end {
            return Ok(());
        }
        let last_old = self.bytes.len().saturating_sub(1);
        self.bytes.reserve(count);
        self.at_end = self.input.by_ref().take(count as u64).read_to_end(&mut self.bytes)? < count;
        if self.is_text {
            replace_lone_returns(&mut self.bytes[last_old..]);
        }
        Ok(())
    }
}

/// Unpacks an input that is gzip or zstd. The flag says whether it was.
pub fn decompressed(mut input: Input) -> io::Result<(Input, bool)> {
    let mut magic = Vec::new();
    input.by_ref().take(4).read_to_end(&mut magic)?;
    let whole = Cursor::new(magic.clone()).chain(input);
    let unpacked: Input = match magic[..] {
        [0x1f, 0x8b, 8, 0..0x20] => Box::new(flate2::read::MultiGzDecoder::new(whole)),
        // The second is a skippable frame, with which pzstd starts its files.
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50, 0x2a, 0x4d, 0x18] => Box::new(zstd::Decoder::new(whole)?),
        _ => return Ok((Box::new(whole), false)),
    };
    Ok((unpacked, true))
}

/// Turns each `\r` without a `\n` into `\n`. A `\r` in the last place is left until the next
/// byte is known.
pub fn replace_lone_returns(bytes: &mut [u8]) {
    let Some(first) = memchr::memchr(b'\r', bytes) else { return };
    for at in first..bytes.len() - 1 {
        let is_lone = (bytes[at] == b'\r') & (bytes[at + 1] != b'\n');
        bytes[at] = if is_lone { b'\n' } else { bytes[at] };
    }
}

pub fn count_lines(bytes: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', bytes).count() as u64
}

/// A `cut` for [`InputBuffer::take_whole`] that ends a batch after any line.
pub fn whole_lines(bytes: &[u8], at_end: bool) -> Result<Option<usize>, FileError> {
    Ok(if at_end { Some(bytes.len()) } else { memchr::memrchr(b'\n', bytes).map(|at| at + 1) })
}
