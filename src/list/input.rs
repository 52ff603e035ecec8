//! From a stream of bytes to a window of UTF-8 whose lines all end in `\n`.

use std::borrow::Cow;
use std::io::{self, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::Fault;

/// The longest line, CSV row or JSON element.
pub const MAX_LINE_BYTES: usize = 16 << 20;
const BATCH_BYTES: usize = 1 << 20;
/// How much of a file decides its format.
const HEAD_BYTES: usize = 64 << 10;

type Input = Box<dyn Read + Send>;

/// The part of the input that has been read and not yet taken.
pub struct Window {
    input: Input,
    bytes: Vec<u8>,
    is_text: bool,
    at_end: bool,
}

impl Window {
    pub fn binary(input: Input) -> io::Result<Self> {
        Ok(Self { input: decompressed(input)?, bytes: Vec::new(), is_text: false, at_end: false })
    }

    pub fn text(input: Input) -> io::Result<Self> {
        let mut decoder = DecodeReaderBytesBuilder::new();
        let input = decoder.utf8_passthru(true).strip_bom(true).build(decompressed(input)?);
        let mut window =
            Self { input: Box::new(input), bytes: Vec::new(), is_text: true, at_end: false };
        window.read(HEAD_BYTES)?;
        Ok(window)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn head(&self) -> Cow<'_, str> {
        to_text(&self.bytes)
    }

    /// Whether nothing is left to read beyond the window.
    pub fn at_end(&self) -> bool {
        self.at_end
    }

    pub fn fill(&mut self) -> io::Result<()> {
        self.read(BATCH_BYTES)
    }

    /// Reads on because the window holds no whole line, of which `line` is the number.
    pub fn extend(&mut self, line: u64) -> Result<(), Fault> {
        if self.bytes.len() > MAX_LINE_BYTES {
            return Err(Fault::LongLine(line));
        }
        Ok(self.fill()?)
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

    pub fn take(&mut self, count: usize) -> Vec<u8> {
        let rest = self.bytes.split_off(count);
        std::mem::replace(&mut self.bytes, rest)
    }
}

fn decompressed(mut input: Input) -> io::Result<Input> {
    let mut magic = Vec::new();
    input.by_ref().take(4).read_to_end(&mut magic)?;
    let whole = Cursor::new(magic.clone()).chain(input);
    Ok(match magic[..] {
        [0x1f, 0x8b, 8, 0..0x20] => Box::new(flate2::read::MultiGzDecoder::new(whole)),
        // The second is a skippable frame, with which pzstd starts its files.
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50, 0x2a, 0x4d, 0x18] => Box::new(zstd::Decoder::new(whole)?),
        _ => Box::new(whole),
    })
}

/// A `\r` in the last place is left until the byte after it is known.
fn replace_lone_returns(bytes: &mut [u8]) {
    let Some(first) = memchr::memchr(b'\r', bytes) else { return };
    for at in first..bytes.len() - 1 {
        let is_lone = (bytes[at] == b'\r') & (bytes[at + 1] != b'\n');
        bytes[at] = if is_lone { b'\n' } else { bytes[at] };
    }
}

/// Invalid bytes become U+FFFD, which no entry may hold.
pub fn to_text(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode_without_bom_handling(bytes).0
}

pub fn count_lines(bytes: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', bytes).count() as u64
}
