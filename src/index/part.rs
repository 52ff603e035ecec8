//! Sorting one part's records and laying them out in blocks.

use std::collections::hash_map::{Entry as MapEntry, HashMap};

use super::block::{Checksum, Position, put_row};
use super::error::Damage;
use super::record::{
    Decoder, DuplicateKey, Record, is_repeat, is_sha1_copy, mark_as_repeat, put_bytes,
};
use super::{IndexError, MAX_RECORDS_PER_SLOT};
use crate::memory::prefetch;

/// A callback that gets the record that is kept and a duplicate of it.
pub type DuplicateObserver<'a> = &'a (dyn Fn(&Record, &Record) + Sync);

/// What is done with a record that has the same [`DuplicateKey`] as an earlier one.
#[derive(Clone, Copy)]
pub struct Duplicates<'a> {
    pub observer: Option<DuplicateObserver<'a>>,
    /// Keeps the first duplicate from each further source, marked as a repeat.
    pub keeps_repeats: bool,
}

const SLOT_BYTES: usize = 8;
/// Past this size, a part drops its duplicates while it is still being read. Only a list that
/// repeats the same lines many times over has so large a part.
const FIRST_COMPACTION_BYTES: usize = 192 << 20;

/// Appends a record as the spill holds it: slot, length, bytes.
#[inline]
pub fn put_spilled(out: &mut Vec<u8>, slot: u64, encoded: &[u8]) {
    out.extend_from_slice(&slot.to_le_bytes());
    put_bytes(out, encoded);
}

/// A record's slot, and where its bytes are in [`PartBuilder::spilled`].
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

/// The length of `spilled` once `more` is appended. Fails if a [`Row`] could not hold that offset.
fn end_after(spilled: &[u8], more: &[u8]) -> Result<u32, IndexError> {
    u32::try_from(spilled.len() + more.len()).map_err(|_| IndexError::TooLarge)
}

/// Sorts the records of one part and lays them out. A thread reuses it from part to part.
#[derive(Default)]
pub struct PartBuilder {
    spilled: Vec<u8>,
    rows: Vec<Row>,
    bytes_after_compaction: usize,
    /// How many entries were duplicates.
    pub duplicates: u64,
    pub has_repeats: bool,
    pub blocks: Vec<u8>,
    /// The offset of each block, and of the end of the last.
    pub directory: Vec<u8>,
    /// The slots for the part's filter, sorted and distinct.
    /// The distinct slots, as the part's filter takes them.
    pub slots_within_part: Vec<u64>,
}

impl PartBuilder {
    pub fn clear(&mut self) {
        self.spilled.clear();
        self.rows.clear();
        (self.bytes_after_compaction, self.duplicates, self.has_repeats) = (0, 0, false);
    }

    /// Adds a chunk of spilled records.
    pub fn add(&mut self, chunk: &[u8], duplicates: Duplicates) -> Result<(), IndexError> {
        self.push(chunk)?;
        if self.spilled.len() > FIRST_COMPACTION_BYTES.max(2 * self.bytes_after_compaction) {
            self.compact(duplicates)?;
        }
        Ok(())
    }

    /// Adds spilled records that have no duplicates, and sorts them. Those of one slot keep their
    /// order.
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
            let mut input = Decoder(framed);
            let length =
                input.bytes().ok_or(IndexError::Damaged(Damage::TemporaryFile))?.len() as u32;
            rest = input.0;
            self.rows.push(Row {
                slot: u64::from_le_bytes(*slot),
                start: end - rest.len() as u32 - length,
                length,
            });
        }
        Ok(())
    }

    /// Drops the duplicates read so far and frees their bytes.
    fn compact(&mut self, duplicates: Duplicates) -> Result<(), IndexError> {
        self.sort(duplicates)?;
        let mut kept = Vec::new();
        for row in &mut self.rows {
            let encoded = row.encoded(&self.spilled);
            row.start = kept.len() as u32;
            kept.extend_from_slice(encoded);
        }
        self.bytes_after_compaction = kept.len();
        self.spilled = kept;
        Ok(())
    }

    /// Sorts by slot and drops duplicates.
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

    /// Drops the duplicates from a run of rows that share a slot. Moves the rows that stay to the
    /// front of the run, and returns their number.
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
            let record = decode(row).ok_or(IndexError::Damaged(Damage::TemporaryFile))?;
            let is_copy = is_sha1_copy(row.encoded(spilled));
            match firsts.entry((DuplicateKey::of(&record.entry), is_copy)) {
                MapEntry::Vacant(_) if distinct == MAX_RECORDS_PER_SLOT => {
                    return Err(IndexError::Crowded(record.entry.to_string()));
                }
                MapEntry::Vacant(place) => _ = place.insert((record.source, record)),
                MapEntry::Occupied(mut seen) => {
                    let (last_source, first) = seen.get_mut();
                    // An earlier compaction may have marked and counted this duplicate already.
                    let is_new = !is_repeat(row.encoded(spilled));
                    if is_new && !is_copy {
                        self.duplicates += 1;
                        observer.inspect(|observe| observe(first, &record));
                    }
                    if !keeps_repeats || *last_source == record.source {
                        continue;
                    }
                    *last_source = record.source;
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

    /// Fills `blocks`, `directory` and `slots_within_part` from the sorted records.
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
        // Sorted rows are scattered over the buffer, so their bytes are prefetched.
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
            Checksum::new(build_id, part, block).append(&mut self.blocks, start);
        }
        self.directory.extend_from_slice(&(self.blocks.len() as u32).to_le_bytes());
        self.slots_within_part.dedup();
    }
}
