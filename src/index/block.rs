//! Blocks: the unit that a hit reads and verifies.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::IndexError;
use super::record::{Input, Record, put_bytes};

pub const CHECKSUM_BYTES: usize = 8;

/// Where a slot lies in an index of `2^part_bits` parts.
#[derive(Clone, Copy)]
pub struct Position {
    pub part: usize,
    /// The slot without the bits that its whole part shares at the top.
    pub within_part: u64,
}

impl Position {
    #[inline]
    pub fn of(slot: u64, part_bits: u32) -> Self {
        let within_part = slot.rotate_left(part_bits);
        Self { part: within_part as usize & ((1 << part_bits) - 1), within_part }
    }

    /// Slots are evenly spread, so a block is found by arithmetic and not by search.
    #[inline]
    pub fn block(self, blocks: usize) -> usize {
        ((u128::from(self.within_part) * blocks as u128) >> 64) as usize
    }
}

/// Ties a block to its build and its place, so that a sound block from elsewhere is refused.
#[derive(Clone, Copy)]
pub struct Seal(u64);

impl Seal {
    pub fn new(build_id: u64, part: usize, block: usize) -> Self {
        Self(build_id ^ ((part as u64) << 40 | block as u64))
    }

    /// Ends the block that began at `start`.
    pub fn close(self, out: &mut Vec<u8>, start: usize) {
        let checksum = xxh3_64_with_seed(&out[start..], self.0);
        out.extend_from_slice(&checksum.to_le_bytes());
    }

    /// The rows of a block, if its checksum is right.
    pub fn open(self, block: &[u8]) -> Result<&[u8], IndexError> {
        match block.split_last_chunk::<CHECKSUM_BYTES>() {
            Some((rows, checksum))
                if xxh3_64_with_seed(rows, self.0).to_le_bytes() == *checksum =>
            {
                Ok(rows)
            }
            _ => Err(IndexError::Damaged("a block fails its checksum")),
        }
    }
}

/// A row starts with its slot's last byte, which spares decoding nearly all other rows.
#[inline]
pub fn put_row(out: &mut Vec<u8>, slot: u64, encoded: &[u8]) {
    out.push(slot as u8);
    put_bytes(out, encoded);
}

/// Shows the records of those rows for whose first byte and encoded record `is_wanted` holds.
#[inline]
pub fn for_each_record<'a, E: From<IndexError>>(
    rows: &'a [u8],
    is_wanted: impl Fn(u8, &[u8]) -> bool,
    mut visit: impl FnMut(Record<'a>) -> Result<(), E>,
) -> Result<(), E> {
    let unreadable = || IndexError::Damaged("a record cannot be read");
    let mut input = Input(rows);
    while let Some(mark) = input.byte() {
        let encoded = input.bytes().ok_or_else(unreadable)?;
        if is_wanted(mark, encoded) {
            visit(Record::decode(encoded).ok_or_else(unreadable)?)?;
        }
    }
    Ok(())
}
