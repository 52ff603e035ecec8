//! Blocks: the unit that a hit reads and verifies.

use std::fs::File;
use std::io::IoSliceMut;
use std::os::unix::fs::FileExt;

use rustix::io::{ReadWriteFlags, preadv2};
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::IndexError;
use super::record::{Input, Record, decode_stored, is_repeat, put_bytes};
use crate::address::Fingerprint;
use crate::wait::Wait;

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

    /// In a layer, a frame is tied to its offset and a block to its slot.
    pub fn of_layer(build_id: u64, place: u64) -> Self {
        Self(!build_id ^ place)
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

/// The rows of records that have no slot.
pub fn put_records(records: &[Record]) -> Vec<u8> {
    let (mut rows, mut encoded) = (Vec::new(), Vec::new());
    for record in records {
        encoded.clear();
        record.encode(&mut encoded);
        put_row(&mut rows, 0, &encoded);
    }
    rows
}

/// Shows the first byte and the encoded record of each row.
#[inline]
pub fn for_each_row<'a, E: From<IndexError>>(
    rows: &'a [u8],
    mut visit: impl FnMut(u8, &'a [u8]) -> Result<(), E>,
) -> Result<(), E> {
    let mut input = Input(rows);
    while let Some(mark) = input.byte() {
        let Some(encoded) = input.bytes() else {
            return Err(IndexError::Damaged("a row cannot be read").into());
        };
        visit(mark, encoded)?;
    }
    Ok(())
}

/// Shows the records of those rows for whose first byte and encoded record `is_wanted` holds.
#[inline]
pub fn for_each_record<'a, E: From<IndexError>>(
    rows: &'a [u8],
    is_wanted: impl Fn(u8, &[u8]) -> bool,
    mut visit: impl FnMut(Record<'a>) -> Result<(), E>,
) -> Result<(), E> {
    for_each_row(rows, |mark, encoded| match is_wanted(mark, encoded) {
        true => visit(decode_stored(encoded)?),
        false => Ok(()),
    })
}

/// Shows the records that a look-up of the slot finds, and perhaps others.
#[inline]
pub fn visit_slot(
    rows: &[u8],
    slot: Fingerprint,
    mut visit: impl FnMut(Record),
) -> Result<(), IndexError> {
    let is_wanted = |mark, encoded: &[u8]| mark == slot.0 as u8 && !is_repeat(encoded);
    for_each_record(rows, is_wanted, |record| {
        visit(record);
        Ok(())
    })
}

/// Shows the rows of the block with this offset, length and seal. False if that would have to wait.
#[inline]
pub fn read_block(
    file: &File,
    (offset, length, seal): (u64, usize, Seal),
    wait: Wait,
    visit: impl FnOnce(&[u8]) -> Result<(), IndexError>,
) -> Result<bool, IndexError> {
    let mut bytes = SmallVec::<[u8; 2048]>::from_elem(0, length);
    match wait {
        Wait::Allowed => file.read_exact_at(&mut bytes, offset)?,
        // Whatever went wrong, the read that may wait will find out.
        Wait::Never => {
            let slices = &mut [IoSliceMut::new(&mut bytes)];
            if preadv2(file, slices, offset, ReadWriteFlags::NOWAIT) != Ok(length) {
                return Ok(false);
            }
        }
    }
    visit(seal.open(&bytes)?).map(|()| true)
}
