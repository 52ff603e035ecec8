//! Length-prefixed byte strings, as the set and the temporary files hold them.

use std::io::{self, BufRead};

/// A first byte that says that the length follows in four bytes.
const LONG: u8 = u8::MAX;

/// The length prefix for a string, and how many of its five bytes are used.
#[inline]
pub fn prefix(len: usize) -> ([u8; 5], usize) {
    let [a, b, c, d] = (len as u32).to_le_bytes();
    if len < usize::from(LONG) { ([a, 0, 0, 0, 0], 1) } else { ([LONG, a, b, c, d], 5) }
}

#[inline]
pub fn push(out: &mut Vec<u8>, string: &[u8]) {
    match prefix(string.len()) {
        ([len, ..], 1) => out.push(len),
        (long, _) => out.extend_from_slice(&long),
    }
    out.extend_from_slice(string);
}

/// Iterates over the whole records at the start of some bytes.
pub struct Strings<'a>(pub &'a [u8]);

impl<'a> Iterator for Strings<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        let record = self.0.split_off(..first_size(self.0)?)?;
        Some(&record[if record[0] == LONG { 5 } else { 1 }..])
    }
}

/// The size of the first record, if enough of it is there to tell.
#[inline]
fn first_size(bytes: &[u8]) -> Option<usize> {
    match *bytes {
        [LONG, a, b, c, d, ..] => Some(5 + u32::from_le_bytes([a, b, c, d]) as usize),
        [] | [LONG, ..] => None,
        [len, ..] => Some(1 + usize::from(len)),
    }
}

/// Puts records together from chunks that may be cut anywhere.
#[derive(Default)]
pub struct Reassembler {
    unfinished: Vec<u8>,
}

impl Reassembler {
    /// Passes the records that this chunk completes to `each`, and keeps an unfinished last one.
    pub fn feed(
        &mut self,
        mut chunk: &[u8],
        mut each: impl FnMut(&mut Strings) -> io::Result<()>,
    ) -> io::Result<()> {
        while !self.unfinished.is_empty() && !chunk.is_empty() {
            let missing =
                first_size(&self.unfinished).map_or(1, |size| size - self.unfinished.len());
            let start;
            (start, chunk) = chunk.split_at(missing.min(chunk.len()));
            self.unfinished.extend_from_slice(start);
            if first_size(&self.unfinished) == Some(self.unfinished.len()) {
                each(&mut Strings(&self.unfinished))?;
                self.unfinished.clear();
            }
        }
        let mut strings = Strings(chunk);
        each(&mut strings)?;
        strings.by_ref().for_each(drop);
        self.unfinished.extend_from_slice(strings.0);
        Ok(())
    }
}

/// Reads the next record, and passes its string to `each` in one or more pieces.
#[inline]
pub fn read(reader: &mut impl BufRead, mut each: impl FnMut(&[u8])) -> io::Result<()> {
    let mut left = match read_array(reader)? {
        [LONG] => u32::from_le_bytes(read_array(reader)?) as usize,
        [len] => usize::from(len),
    };
    while left > 0 {
        let buffered = reader.fill_buf()?;
        let len = left.min(buffered.len());
        if len == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        each(&buffered[..len]);
        reader.consume(len);
        left -= len;
    }
    Ok(())
}

#[inline]
pub fn read_array<const N: usize>(reader: &mut impl BufRead) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    reader.read_exact(&mut bytes).map(|()| bytes)
}
