//! Sorting one part's records and laying them out in blocks.

use std::collections::hash_map::{Entry as Seen, HashMap};

use super::IndexError;
use super::block::{Position, Seal, put_row};
use super::id::Meaning;
use super::record::{Input, Record, is_repeat, is_sha1_copy, mark_as_repeat, put_bytes};
use crate::memory::prefetch;

/// A recipient's patterns share a slot, and so do overlapping ranges. All of them are read together.
pub const MAX_RECORDS_PER_SLOT: usize = 1000;

/// Is shown a record that stays and a repeat of it that is dropped.
pub type DuplicateObserver<'a> = &'a (dyn Fn(&Record, &Record) + Sync);

/// What becomes of a record that says the same as an earlier one.
#[derive(Clone, Copy)]
pub struct Duplicates<'a> {
    pub observer: Option<DuplicateObserver<'a>>,
    /// The first from each further source stays, marked as a repeat.
    pub keeps_repeats: bool,
}

const SLOT_BYTES: usize = 8;
/// A part this large holds the same lines many times over, so they are dropped as it is read.
const FIRST_SQUEEZE_BYTES: usize = 192 << 20;

/// Frames a record for the spill.
#[inline]
pub fn put_spilled(out: &mut Vec<u8>, slot: u64, encoded: &[u8]) {
    out.extend_from_slice(&slot.to_le_bytes());
    put_bytes(out, encoded);
}

#[derive(Clone, Copy)]
struct Row {
    slot: u64,
    start: u32,
    length: u32,
}

impl Row {
    fn encoded(self, spilled: &[u8]) -> &[u8] {
        &spilled[self.start as usize..][..self.length as usize]
    }
}

fn end_after(spilled: &[u8], more: &[u8]) -> std::io::Result<u32> {
    u32::try_from(spilled.len() + more.len())
        .map_err(|_| std::io::Error::other("the list is too large for one index; split it"))
}

/// One thread's buffers, kept from part to part.
#[derive(Default)]
pub struct PartBuilder {
    spilled: Vec<u8>,
    rows: Vec<Row>,
    bytes_after_squeeze: usize,
    /// How many entries were dropped as repeats.
    pub duplicates: u64,
    pub has_repeats: bool,
    pub blocks: Vec<u8>,
    /// The offset of each block, and of the end of the last.
    pub directory: Vec<u8>,
    /// Sorted and distinct.
    pub slots_within_part: Vec<u64>,
}

impl PartBuilder {
    pub fn clear(&mut self) {
        self.spilled.clear();
        self.rows.clear();
        (self.bytes_after_squeeze, self.duplicates, self.has_repeats) = (0, 0, false);
    }

    pub fn add(&mut self, chunk: &[u8], duplicates: Duplicates) -> Result<(), IndexError> {
        self.push(chunk)?;
        if self.spilled.len() > FIRST_SQUEEZE_BYTES.max(2 * self.bytes_after_squeeze) {
            self.squeeze(duplicates)?;
        }
        Ok(())
    }

    /// Takes records that have no duplicates, and sorts them. Those of one slot keep their order.
    pub fn add_distinct(&mut self, chunk: &[u8]) -> Result<(), IndexError> {
        self.push(chunk)?;
        self.rows.sort_by_key(|row| row.slot);
        Ok(())
    }

    /// Each record's slot and encoding.
    pub fn rows(&self) -> impl Iterator<Item = (u64, &[u8])> {
        self.rows.iter().map(|row| (row.slot, row.encoded(&self.spilled)))
    }

    fn push(&mut self, chunk: &[u8]) -> Result<(), IndexError> {
        let end = end_after(&self.spilled, chunk)?;
        self.spilled.extend_from_slice(chunk);
        let mut rest = chunk;
        while let Some((slot, framed)) = rest.split_first_chunk::<SLOT_BYTES>() {
            let mut input = Input(framed);
            let length =
                input.bytes().ok_or(IndexError::Damaged("its temporary file changed"))?.len()
                    as u32;
            rest = input.0;
            self.rows.push(Row {
                slot: u64::from_le_bytes(*slot),
                start: end - rest.len() as u32 - length,
                length,
            });
        }
        Ok(())
    }

    fn squeeze(&mut self, duplicates: Duplicates) -> Result<(), IndexError> {
        self.sort(duplicates)?;
        let mut kept = Vec::new();
        for row in &mut self.rows {
            let encoded = row.encoded(&self.spilled);
            row.start = kept.len() as u32;
            kept.extend_from_slice(encoded);
        }
        self.bytes_after_squeeze = kept.len();
        self.spilled = kept;
        Ok(())
    }

    /// Sorts by slot and drops repeats.
    pub fn sort(&mut self, duplicates: Duplicates) -> Result<(), IndexError> {
        self.rows.sort_unstable_by_key(|row| row.slot);
        let (mut kept, mut next) = (0, 0);
        while let Some(first) = self.rows.get(next) {
            let run = self.rows[next..].iter().take_while(|row| row.slot == first.slot).count();
            let distinct =
                if run == 1 { 1 } else { self.keep_first_of_each(next..next + run, duplicates)? };
            if kept != next {
                self.rows.copy_within(next..next + distinct, kept);
            }
            (kept, next) = (kept + distinct, next + run);
        }
        self.rows.truncate(kept);
        Ok(())
    }

    /// Moves to the front of the run the first of all records that differ only in their place or
    /// reply, and says how many those are.
    fn keep_first_of_each(
        &mut self,
        run: std::ops::Range<usize>,
        Duplicates { observer, keeps_repeats }: Duplicates,
    ) -> Result<usize, IndexError> {
        let (rows, spilled) = (&mut self.rows[run], &self.spilled);
        let decode = |row: Row| Record::decode(row.encoded(spilled));
        rows.sort_by_cached_key(|&row| decode(row).map(|record| (record.source, record.line)));
        let (mut firsts, mut kept, mut repeats) = (HashMap::new(), 0, Vec::new());
        for position in 0..rows.len() {
            let (row, distinct) = (rows[position], firsts.len());
            let record = decode(row).ok_or(IndexError::Damaged("its temporary file changed"))?;
            let is_copy = is_sha1_copy(row.encoded(spilled));
            match firsts.entry((Meaning::of(&record.entry), is_copy)) {
                Seen::Vacant(_) if distinct == MAX_RECORDS_PER_SLOT => {
                    return Err(IndexError::Crowded(record.entry.to_string()));
                }
                Seen::Vacant(place) => _ = place.insert((record.source, record)),
                Seen::Occupied(mut seen) => {
                    let (last_source, first) = seen.get_mut();
                    // A squeeze may have marked and counted it already.
                    let is_new = !is_repeat(row.encoded(spilled));
                    if is_new && !is_copy {
                        self.duplicates += 1;
                        observer.inspect(|observe| observe(first, &record));
                    }
                    if !keeps_repeats
                        || std::mem::replace(last_source, record.source) == record.source
                    {
                        continue;
                    }
                    repeats.extend(is_new.then_some(kept));
                }
            }
            rows[kept] = row;
            kept += 1;
        }
        drop(firsts);
        for position in repeats {
            let mut encoded = rows[position].encoded(&self.spilled).to_vec();
            mark_as_repeat(&mut encoded);
            let length = encoded.len() as u32;
            let start = end_after(&self.spilled, &encoded)? - length;
            rows[position] = Row { start, length, ..rows[position] };
            self.spilled.extend(encoded);
            self.has_repeats = true;
        }
        Ok(kept)
    }

    /// Fills the public buffers from the sorted records.
    pub fn lay_out(
        &mut self,
        build_id: u64,
        part: usize,
        part_bits: u32,
        records_per_block: usize,
    ) {
        self.blocks.clear();
        self.directory.clear();
        self.slots_within_part.clear();
        let count = self.rows.len().div_ceil(records_per_block).max(1);
        let mut rows =
            self.rows.iter().map(|row| (row, Position::of(row.slot, part_bits))).peekable();
        // Sorted rows lie all over the buffer.
        let mut ahead = self.rows.iter().skip(16).map(|row| row.encoded(&self.spilled));
        for block in 0..count {
            let start = self.blocks.len();
            self.directory.extend_from_slice(&(start as u32).to_le_bytes());
            while let Some((row, position)) =
                rows.next_if(|(_, position)| position.block(count) == block)
            {
                if let Some([first, .., last]) = ahead.next() {
                    [first, last].into_iter().for_each(prefetch);
                }
                put_row(&mut self.blocks, row.slot, row.encoded(&self.spilled));
                self.slots_within_part.push(position.within_part);
            }
            Seal::new(build_id, part, block).close(&mut self.blocks, start);
        }
        self.directory.extend_from_slice(&(self.blocks.len() as u32).to_le_bytes());
        self.slots_within_part.dedup();
    }
}
