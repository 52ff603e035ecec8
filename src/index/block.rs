//! Blocks: the unit that a hit reads and verifies.

use std::fs::File;
use std::io::IoSliceMut;
use std::os::unix::fs::FileExt;

use rustix::io::{Errno, ReadWriteFlags, preadv2};
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::IndexError;
use super::error::Damage;
use super::record::{Decoder, Record, decode_stored, is_repeat, put_bytes};
use crate::address::Fingerprint;
use crate::wait::{Wait, WouldBlock};

pub const CHECKSUM_BYTES: usize = 8;

/// How a read ended: with a failure, with the reason why it would have to wait, or done.
pub type BlockRead = Result<Result<(), WouldBlock>, IndexError>;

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

/// The checksum at the end of a block. Its seed names the build and the block's place, so that an
/// intact block from elsewhere fails too.
#[derive(Clone, Copy)]
pub struct Checksum(u64);

impl Checksum {
    pub fn new(build_id: u64, part: usize, block: usize) -> Self {
        Self(build_id ^ ((part as u64) << 40 | block as u64))
    }

    /// The checksum in a layer, where `place` is a frame's offset or a block's slot.
    pub fn of_layer(build_id: u64, place: u64) -> Self {
        Self(!build_id ^ place)
    }

    /// Appends the checksum of `out[start..]`.
    pub fn append(self, out: &mut Vec<u8>, start: usize) {
        let checksum = xxh3_64_with_seed(&out[start..], self.0);
        out.extend_from_slice(&checksum.to_le_bytes());
    }

    /// Returns the block without its checksum, if that is right.
    pub fn verify(self, block: &[u8]) -> Result<&[u8], IndexError> {
        match block.split_last_chunk::<CHECKSUM_BYTES>() {
            Some((rows, checksum))
                if xxh3_64_with_seed(rows, self.0).to_le_bytes() == *checksum =>
            {
                Ok(rows)
            }
            _ => Err(IndexError::Damaged(Damage::BlockChecksum)),
        }
    }
}

/// Appends a row: the slot's last byte, then the record. Comparing that byte spares a look-up
/// decoding nearly all other rows.
#[inline]
pub fn put_row(out: &mut Vec<u8>, slot: u64, encoded: &[u8]) {
    out.push(slot as u8);
    put_bytes(out, encoded);
}

/// Encodes records that have no slot as rows.
pub fn put_records(records: &[Record]) -> Vec<u8> {
    let (mut rows, mut encoded) = (Vec::new(), Vec::new());
    for record in records {
        encoded.clear();
        record.encode(&mut encoded);
        put_row(&mut rows, 0, &encoded);
    }
    rows
}

/// Calls `visit` with the first byte and the encoded record of each row.
#[inline]
pub fn for_each_row<'a, E: From<IndexError>>(
    rows: &'a [u8],
    mut visit: impl FnMut(u8, &'a [u8]) -> Result<(), E>,
) -> Result<(), E> {
    let mut input = Decoder(rows);
    while let Some(mark) = input.byte() {
        let Some(encoded) = input.bytes() else {
            return Err(IndexError::Damaged(Damage::Row).into());
        };
        visit(mark, encoded)?;
    }
    Ok(())
}

/// Decodes and visits the rows for whose first byte and encoded record `is_wanted` holds.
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

/// Visits the records of a slot, apart from repeats. Records of other slots may be among them.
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

/// Where a block lies in its file, and how it is verified.
#[derive(Clone, Copy)]
pub struct BlockHandle {
    pub offset: u64,
    pub length: usize,
    pub checksum: Checksum,
}

/// Reads and verifies a block, and visits its rows. Gives [`WouldBlock`] if it may not wait and
/// the block is not in the page cache.
#[inline]
pub fn read_block(
    file: &File,
    BlockHandle { offset, length, checksum }: BlockHandle,
    wait: Wait,
    visit: impl FnOnce(&[u8]) -> Result<(), IndexError>,
) -> BlockRead {
    let mut bytes = SmallVec::<[u8; 2048]>::from_elem(0, length);
    match wait {
        Wait::Allowed => file.read_exact_at(&mut bytes, offset)?,
        Wait::Never => {
            let slices = &mut [IoSliceMut::new(&mut bytes)];
            match preadv2(file, slices, offset, ReadWriteFlags::NOWAIT) {
                Ok(read) if read == length => {}
                // Linux starts to read the pages that it lacks.
                Ok(1..) | Err(Errno::AGAIN) => return Ok(Err(WouldBlock::ReadStarted)),
                // If the file is at fault, the read that may wait reports how.
                _ => return Ok(Err(WouldBlock::Read)),
            }
        }
    }
    visit(checksum.verify(&bytes)?).map(Ok)
}
