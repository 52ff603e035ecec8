//! A set of byte strings within a fixed amount of memory, made for look-ups in batches.
//!
//! The standard set can neither stop at a budget nor fetch memory ahead, and waiting for memory
//! is most of the work here.

use std::io;

use memmap2::MmapMut;

use super::record;
use crate::filter::scale;
use crate::memory::{prefetch, table_memory};

/// How many look-ups have their memory prefetched together.
pub const BATCH: usize = 64;
const FIRST_SLOTS: usize = 8 * BATCH;
/// The largest budget. A slot's 64 bits hold a record's offset and the top of its hash, and this
/// leaves enough for the hash.
const MAX_BYTES: u64 = 1 << 35;
/// Below this size a table grows fourfold, not twofold: it is still cheap, and growing it less
/// often saves time.
const QUADRUPLED_SLOTS: usize = 1 << 22;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Insertion {
    New,
    Known,
    /// The key is new, but the set is full.
    Refused,
}

/// An open-addressing hash set whose keys are stored one after the other in one buffer.
pub struct Set {
    /// The slots, for linear probing. A slot is zero, or the top of a hash above the offset of a
    /// record.
    table: MmapMut,
    records: MmapMut,
    offset_mask: u64,
    budget: usize,
    len: usize,
    /// The end of the records. Offset 0 is unused, so that no slot in use is zero.
    end: usize,
    /// The largest `end` before the set was emptied. That memory stays resident, so it still counts
    /// against the budget.
    highest_end: usize,
    is_full: bool,
}

impl Set {
    /// Makes a set within `budget` bytes. It takes its first key even past the budget, up to
    /// `longest_key` bytes.
    pub fn new(budget: usize, longest_key: usize) -> io::Result<Self> {
        let budget = (budget as u64).min(MAX_BYTES) as usize;
        let record_bytes = budget.max(longest_key + 32);
        Ok(Self {
            table: table_memory(FIRST_SLOTS * 8)?,
            records: table_memory(record_bytes)?,
            offset_mask: (record_bytes as u64).next_power_of_two() - 1,
            budget,
            len: 0,
            end: 1,
            highest_end: 0,
            is_full: false,
        })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_full(&self) -> bool {
        self.is_full
    }

    /// The bits of each hash that the set remembers.
    pub fn hash_mask(&self) -> u64 {
        !self.offset_mask
    }

    /// The remembered bits of every key's hash, and zero for every free slot.
    pub fn hashes(&self) -> impl Iterator<Item = u64> {
        self.slots().iter().map(|slot| slot & self.hash_mask())
    }

    /// Empties the set, and sizes it for about as many keys again.
    pub fn emptied(mut self) -> io::Result<Self> {
        let fitting = (self.len * 5 / 2).max(FIRST_SLOTS);
        if self.slots().len() > fitting + fitting / 4 {
            self.table = table_memory(fitting * 8)?;
        } else {
            self.table.fill(0);
        }
        let highest_end = self.highest_end.max(self.end);
        Ok(Self { len: 0, end: 1, highest_end, is_full: false, ..self })
    }

    /// Prefetches the memory for up to [`BATCH`] look-ups, and returns the slot at which each
    /// starts.
    #[inline]
    pub fn prefetch_batch(&self, hashes: impl Iterator<Item = u64> + Clone) -> [usize; BATCH] {
        let slots = self.slots();
        let mut starts = [0; BATCH];
        for (start, hash) in starts.iter_mut().zip(hashes.clone()) {
            *start = scale(hash & !self.offset_mask, slots.len() as u64);
            prefetch(&slots[*start]);
            // In a well-filled table, a search often runs on into the next cache line.
            prefetch(&slots[(*start + 7).min(slots.len() - 1)]);
        }
        for (start, hash) in starts.iter_mut().zip(hashes) {
            *start = self.next_candidate(*start, hash);
            let offset = (slots[*start] & self.offset_mask) as usize;
            prefetch(&self.records[offset]);
            // About every second mail address ends in the next cache line.
            self.records.get(offset + 40).inspect(|&end| prefetch(end));
        }
        starts
    }

    #[inline]
    pub fn contains(&self, start: usize, hash: u64, key: &[u8]) -> bool {
        self.free_slot_for(start, hash, key).is_none()
    }

    /// Makes room for a batch of insertions, or marks the set as full. It invalidates the slots
    /// that [`Self::prefetch_batch`] has returned.
    #[inline]
    pub fn reserve_batch(&mut self) -> io::Result<()> {
        let slots = self.slots().len();
        if (self.len + BATCH) * 2 <= slots || self.is_full {
            return Ok(());
        }
        // Estimate the final size from the keys so far, so that the table is three quarters full
        // when the budget runs out.
        let used = self.end.max(self.highest_end) + self.table.len();
        let max_slots = self.budget / (8 + self.end / self.len.max(1) * 3 / 4);
        let addressable = (u64::MAX / (self.offset_mask + 1)).try_into().unwrap_or(usize::MAX);
        let growth = if slots < QUADRUPLED_SLOTS { 4 } else { 2 };
        let wanted = (slots * growth).min(max_slots).min(addressable);
        let affordable = wanted.min(self.budget.saturating_sub(used) / 8);
        if affordable > slots + slots / 4 {
            return self.grow(affordable);
        }
        self.is_full = (self.len + BATCH) * 5 > slots * 4;
        Ok(())
    }

    #[inline]
    pub fn insert(&mut self, start: usize, hash: u64, key: &[u8]) -> Insertion {
        let Some(slot) = self.free_slot_for(start, hash, key) else { return Insertion::Known };
        let (prefix, prefix_bytes) = record::prefix(key.len());
        let end = self.end + prefix_bytes + key.len();
        let room = if self.len == 0 {
            self.records.len()
        } else {
            self.budget.saturating_sub(self.table.len())
        };
        self.is_full |= end + prefix.len() > room;
        if self.is_full {
            return Insertion::Refused;
        }
        let record = &mut self.records[self.end..];
        record[..prefix.len()].copy_from_slice(&prefix);
        record[prefix_bytes..][..key.len()].copy_from_slice(key);
        bytemuck::cast_slice_mut(&mut self.table)[slot] =
            hash & !self.offset_mask | self.end as u64;
        self.end = end;
        self.len += 1;
        Insertion::New
    }

    #[inline]
    fn slots(&self) -> &[u64] {
        bytemuck::cast_slice(&self.table)
    }

    /// The first slot from `slot` on that is free or has the top of this hash.
    #[inline]
    fn next_candidate(&self, mut slot: usize, hash: u64) -> usize {
        let slots = self.slots();
        loop {
            match slots.get(slot) {
                Some(&held) if held == 0 || held ^ hash <= self.offset_mask => return slot,
                Some(_) => slot += 1,
                None => slot = 0,
            }
        }
    }

    /// The free slot for a key, or `None` if the key is there already.
    #[inline]
    fn free_slot_for(&self, mut slot: usize, hash: u64, key: &[u8]) -> Option<usize> {
        loop {
            slot = self.next_candidate(slot, hash);
            let offset = (self.slots()[slot] & self.offset_mask) as usize;
            if offset == 0 {
                return Some(slot);
            }
            if record::Strings(&self.records[offset..]).next() == Some(key) {
                return None;
            }
            slot += 1;
        }
    }

    /// Rehashes into a table of `count` slots. Slots are nearly in hash order, so both tables are
    /// walked from left to right.
    #[cold]
    fn grow(&mut self, count: usize) -> io::Result<()> {
        let mut table = table_memory(count * 8)?;
        let slots: &mut [u64] = bytemuck::cast_slice_mut(&mut table);
        for &held in self.slots().iter().filter(|&&held| held != 0) {
            let mut slot = scale(held & !self.offset_mask, count as u64);
            while slots[slot] != 0 {
                slot = if slot + 1 == count { 0 } else { slot + 1 };
            }
            slots[slot] = held;
        }
        self.table = table;
        Ok(())
    }
}
