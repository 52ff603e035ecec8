//! The change from a table to the records in a [`Builder`], found part by part.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::table::{Layered, renumber};
use crate::index::id::Meaning;
use crate::index::part::{PartBuilder, put_spilled};
use crate::index::record::{decode_stored, is_sha1_copy, source_of};
use crate::index::slot::slot_of_row;
use crate::index::{Builder, Change, Contents, EntryKind, IndexError, Record, Summary, Table};
use crate::parallel::{self, lock};

/// Each holds a part of either side in memory.
const MAX_THREADS: usize = 4;

/// Says that only some of a table's sources were read again. Their lines must then be right too.
pub struct Reread {
    /// The new number of each of the table's sources. One that is gone has a number past the last.
    pub renumbered: Vec<u32>,
    /// The new number of each source in the builder.
    pub numbers: Vec<u32>,
}

struct Comparison<'a> {
    table: &'a Layered,
    reread: Option<&'a Reread>,
    /// By the number that it has in the table, whether a source is compared. Empty for all.
    is_compared: Vec<bool>,
}

enum Stop {
    TooLarge,
    Failed(IndexError),
}

impl From<IndexError> for Stop {
    fn from(error: IndexError) -> Self {
        Self::Failed(error)
    }
}

impl Builder<'_> {
    /// What turns the table into one with this summary and the records that were fed. An entry that
    /// has only moved to another line is no change. Nothing if it takes over `max_records`; the
    /// builder can still finish then.
    pub fn difference(
        &self,
        table: &Layered,
        summary: &Summary,
        reread: Option<&Reread>,
        max_records: usize,
    ) -> Result<Option<Change>, IndexError> {
        let mut change = Change::to(summary);
        let comparison = Comparison::new(table, reread, summary.sources.len());
        {
            let (mut fed, old) = (lock(&self.hopper.fed), table.summary());
            // The table's parts would be too few for so many.
            let has_grown = fed.entries > 2 * (old.entries + old.duplicates) + max_records as u64;
            // Entries name these by number, and a change does not hold them.
            let settings = &fed.contents.zone_settings;
            if has_grown
                || *settings != old.contents.zone_settings
                || reread.is_some() && !settings.is_empty()
            {
                return Ok(None);
            }
            fed.patterns.sort_by_key(|record| (record.source, record.line));
            let old = table.patterns().iter().filter_map(|it| comparison.old(it.clone()));
            let new = fed.patterns.iter().map(|it| comparison.new_one(it.clone()));
            comparison.compare(&old.collect::<Vec<_>>(), &new.collect::<Vec<_>>(), &mut change);
            if let Some(Reread { renumbered, .. }) = reread
                && !(0..).zip(renumbered).all(|(old, new)| old == *new)
            {
                change.renumbered.clone_from(renumbered);
            }
        }
        let (change, parts) = (Mutex::new(change), table.part_count());
        let compared = parallel::for_each(
            parallel::cores().min(MAX_THREADS),
            parts,
            |(old, new, bytes): &mut (PartBuilder, PartBuilder, Vec<u8>), part| {
                self.sort_part(new, part, parts.ilog2(), false)?;
                comparison.read_part(part, old, bytes)?;
                let own = comparison.compare_part(old, new)?;
                let mut all = lock(&change);
                all.append(&own);
                if all.len() > max_records { Err(Stop::TooLarge) } else { Ok(()) }
            },
        );
        match compared {
            Ok(()) => {}
            Err(Stop::TooLarge) => return Ok(None),
            Err(Stop::Failed(error)) => return Err(error),
        }
        let mut change = std::mem::take(&mut *lock(&change));
        change.contents = comparison.contents_after(&change, &lock(&self.hopper.fed).contents)?;
        Ok(Some(change))
    }
}

impl<'a> Comparison<'a> {
    fn new(table: &'a Layered, reread: Option<&'a Reread>, sources: usize) -> Self {
        let is_compared = reread.iter().flat_map(|Reread { renumbered, numbers }| {
            renumbered.iter().map(|new| *new as usize >= sources || numbers.contains(new))
        });
        Self { table, reread, is_compared: is_compared.collect() }
    }

    fn is_compared(&self, source: u32) -> bool {
        self.is_compared.get(source as usize).is_none_or(|&is| is)
    }

    /// A record of the table with its new source number, unless it is not compared.
    fn old<'r>(&self, record: Record<'r>) -> Option<Record<'r>> {
        let source = renumber(self.reread.map_or(&[], |it| &it.renumbered), record.source);
        self.is_compared(record.source).then_some(Record { source, ..record })
    }

    /// The same for a record of the builder.
    fn new_one<'r>(&self, record: Record<'r>) -> Record<'r> {
        Record {
            source: renumber(self.reread.map_or(&[], |it| &it.numbers), record.source),
            ..record
        }
    }

    /// The kinds of entry that the table will hold, given those of the builder. Nothing if it loses
    /// none, which spares reading the sources that are not compared.
    fn contents_after(
        &self,
        change: &Change,
        fed: &Contents,
    ) -> Result<Option<Contents>, IndexError> {
        let mut contents = fed.clone();
        if self.reread.is_some() {
            let mut before = fed.clone();
            change.removed().for_each(|record| before.add(EntryKind::of(&record.entry)));
            if before == *fed {
                return Ok(None);
            }
            let mut add = |record: &Record| {
                if !self.is_compared(record.source) {
                    contents.add(EntryKind::of(&record.entry));
                }
            };
            self.table.patterns().iter().for_each(&mut add);
            let mut bytes = Vec::new();
            for part in 0..self.table.part_count() {
                self.table.for_each_row_in_part(part, &mut bytes, |encoded| {
                    decode_stored(encoded).map(|record| add(&self.table.numbered(record)))
                })?;
            }
        }
        Ok(Some(contents))
    }

    fn read_part(
        &self,
        part: usize,
        sorted: &mut PartBuilder,
        bytes: &mut Vec<u8>,
    ) -> Result<(), IndexError> {
        sorted.clear();
        if self.reread.is_some() && !self.is_compared.contains(&true) {
            return Ok(());
        }
        let mut framed = Vec::new();
        let read = self.table.for_each_row_in_part(part, bytes, |encoded| {
            let source = source_of(encoded).map(|it| renumber(self.table.numbers(), it));
            if source.is_none_or(|source| self.is_compared(source)) {
                let slot = slot_of_row(encoded);
                let slot = slot.ok_or(IndexError::Damaged("a record cannot be read"))?;
                put_spilled(&mut framed, slot, encoded);
            }
            Ok::<_, IndexError>(())
        });
        read.inspect_err(|_| self.table.base.note_failure())?;
        sorted.add_distinct(&framed)
    }

    fn compare_part(&self, old: &PartBuilder, new: &PartBuilder) -> Result<Change, IndexError> {
        let (mut old, mut new) = (old.rows().peekable(), new.rows().peekable());
        let (mut change, mut before, mut after) = (Change::default(), Vec::new(), Vec::new());
        while let Some(slot) = old.peek().into_iter().chain(new.peek()).map(|row| row.0).min() {
            before.clear();
            after.clear();
            while let Some((_, encoded)) = old.next_if(|row| row.0 == slot) {
                before.extend(self.old(self.table.numbered(decode_stored(encoded)?)));
            }
            while let Some((_, encoded)) = new.next_if(|row| row.0 == slot) {
                if !is_sha1_copy(encoded) {
                    after.push(self.new_one(decode_stored(encoded)?));
                }
            }
            self.compare(&before, &after, &mut change);
        }
        Ok(change)
    }

    /// Compares the records of one slot, or the patterns that have none.
    ///
    /// Lines of different versions say nothing about their order, so all records are replaced
    /// together. Only among patterns that all do the same does the order not matter.
    fn compare(&self, old: &[Record], new: &[Record], change: &mut Change) {
        let is_same = |old: &Record, new: &Record| {
            (&old.entry, old.source) == (&new.entry, new.source)
                && (self.reread.is_none() || old.line == new.line)
        };
        let mut replace = |old: &[&Record], new: &[&Record]| {
            if old.len() != new.len() || !old.iter().zip(new).all(|(old, new)| is_same(old, new)) {
                old.iter().for_each(|record| change.remove(record));
                new.iter().for_each(|record| change.add(record));
            }
        };
        if let ([old], [new]) = (old, new) {
            return replace(&[old], &[new]);
        }
        let mut effects =
            old.iter().chain(new).map(|it| it.entry.pattern().map(|_| &it.entry.effect));
        let first = effects.next().flatten();
        let is_unordered =
            self.reread.is_some() || first.is_some() && effects.all(|it| it == first);
        let mut groups = BTreeMap::<_, [Vec<_>; 2]>::new();
        for (side, records) in [old, new].into_iter().enumerate() {
            for record in records {
                let key = is_unordered.then(|| (Meaning::of(&record.entry), record.source));
                groups.entry(key).or_default()[side].push(record);
            }
        }
        groups.values().for_each(|[old, new]| replace(old, new));
    }
}
