//! Byte strings behind their lengths, as the set and the temporary files hold them.

use std::io::{self, BufRead};

/// Stands for a length that follows in four bytes.
const LONG: u8 = u8::MAX;

/// The prefix for a string of this length, and how many of its bytes count.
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

/// The string of the first record, and the records behind it.
#[inline]
pub fn split_first(records: &[u8]) -> (&[u8], &[u8]) {
    match records {
        [LONG, a, b, c, d, rest @ ..] => {
            rest.split_at(u32::from_le_bytes([*a, *b, *c, *d]) as usize)
        }
        _ => records[1..].split_at(usize::from(records[0])),
    }
}

#[inline]
pub fn strings(mut records: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        (!records.is_empty()).then(|| {
            let string;
            (string, records) = split_first(records);
            string
        })
    })
}

/// Hands the string of the next record to `each`, in as many pieces as the reader needs.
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
