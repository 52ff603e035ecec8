//! Computing the change that turns a table into the records of a [`Builder`], part by part.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::table::{Layered, renumber};
use crate::index::error::Damage;
use crate::index::part::{PartBuilder, put_spilled};
use crate::index::record::{DuplicateKey, decode_stored, is_sha1_copy, source_of};
use crate::index::table::slot_of_row;
use crate::index::{Builder, Change, Contents, EntryKind, IndexError, Record, Summary, Table};
use crate::parallel::{self, lock};

/// The most threads for a comparison. Each holds one part of the table and one of the builder in
/// memory.
const MAX_THREADS: usize = 4;

/// Describes a build that holds only some of a table's sources, so that the others are left alone.
/// In such a comparison, a new line number counts as a change.
pub struct Reread {
    /// The new number of each of the table's sources. A source that is gone has a number past the
    /// last.
    pub renumbered: Vec<u32>,
    /// The new number of each source in the builder.
    pub numbers: Vec<u32>,
}

/// Compares a table with the records in a builder.
struct Comparison<'a> {
    table: &'a Layered,
    reread: Option<&'a Reread>,
    /// Whether each source is compared, by its number in the table. Empty if all are.
    is_compared: Vec<bool>,
}

/// Why a comparison ends early.
enum Abort {
    TooLarge,
    Failed(IndexError),
}

impl From<IndexError> for Abort {
    fn from(error: IndexError) -> Self {
        Self::Failed(error)
    }
}

impl Builder<'_> {
    /// Computes the change that gives the table this summary and the builder's records. Without
    /// `reread`, an entry that has only moved to another line is no change.
    ///
    /// Returns `None` if a new index is needed, as for a change of over `max_records`. The builder
    /// can still finish then.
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
            let (mut totals, old) = (lock(&self.staging.totals), table.summary());
            // A table that has doubled needs more parts, and so a new index.
            let has_grown =
                totals.entries > 2 * (old.entries + old.duplicates) + max_records as u64;
            // Entries refer to zone settings by number, and a change cannot carry them.
            let settings = &totals.contents.zone_settings;
            if has_grown
                || *settings != old.contents.zone_settings
                || reread.is_some() && !settings.is_empty()
            {
                return Ok(None);
            }
            totals.patterns.sort_by_key(|record| (record.source, record.line));
            let old = table.patterns().iter().filter_map(|it| comparison.of_table(it.clone()));
            let new = totals.patterns.iter().map(|it| comparison.of_builder(it.clone()));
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
                if all.len() > max_records { Err(Abort::TooLarge) } else { Ok(()) }
            },
        );
        match compared {
            Ok(()) => {}
            Err(Abort::TooLarge) => return Ok(None),
            Err(Abort::Failed(error)) => return Err(error),
        }
        let mut change = std::mem::take(&mut *lock(&change));
        change.contents =
            comparison.contents_after(&change, &lock(&self.staging.totals).contents)?;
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

    /// Gives a record of the table its new source number. `None` if its source is not compared.
    fn of_table<'r>(&self, record: Record<'r>) -> Option<Record<'r>> {
        let source = renumber(self.reread.map_or(&[], |it| &it.renumbered), record.source);
        self.is_compared(record.source).then_some(Record { source, ..record })
    }

    /// Gives a record of the builder its new source number.
    fn of_builder<'r>(&self, record: Record<'r>) -> Record<'r> {
        Record {
            source: renumber(self.reread.map_or(&[], |it| &it.numbers), record.source),
            ..record
        }
    }

    /// Works out the table's contents after the change, from `totals`, the contents of the builder.
    /// Returns `None` if no kind of entry can have gone, which spares reading the sources that are
    /// not compared.
    fn contents_after(
        &self,
        change: &Change,
        totals: &Contents,
    ) -> Result<Option<Contents>, IndexError> {
        let mut contents = totals.clone();
        if self.reread.is_some() {
            let mut before = totals.clone();
            change.removed().for_each(|record| before.add(EntryKind::of(&record.entry)));
            if before == *totals {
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
                    decode_stored(encoded).map(|record| add(&self.table.renumbered(record)))
                })?;
            }
        }
        Ok(Some(contents))
    }

    /// Loads the table's compared records of one part into `sorted`.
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
                let slot = slot.ok_or(IndexError::Damaged(Damage::Record))?;
                put_spilled(&mut framed, slot, encoded);
            }
            Ok::<_, IndexError>(())
        });
        read.inspect_err(|_| self.table.base.note_failure())?;
        sorted.add_distinct(&framed)
    }

    /// Walks both sides of a part slot by slot, and collects the differences.
    fn compare_part(&self, old: &PartBuilder, new: &PartBuilder) -> Result<Change, IndexError> {
        let (mut old, mut new) = (old.rows().peekable(), new.rows().peekable());
        let (mut change, mut before, mut after) = (Change::default(), Vec::new(), Vec::new());
        while let Some(slot) = old.peek().into_iter().chain(new.peek()).map(|row| row.0).min() {
            before.clear();
            after.clear();
            while let Some((_, encoded)) = old.next_if(|row| row.0 == slot) {
                before.extend(self.of_table(self.table.renumbered(decode_stored(encoded)?)));
            }
            while let Some((_, encoded)) = new.next_if(|row| row.0 == slot) {
                if !is_sha1_copy(encoded) {
                    after.push(self.of_builder(decode_stored(encoded)?));
                }
            }
            self.compare(&before, &after, &mut change);
        }
        Ok(change)
    }

    /// Compares the records of one slot, or the patterns that have none.
    ///
    /// Line numbers of different versions cannot be compared, so if any record differs, all are
    /// replaced, which keeps their order right. They are compared one by one where the order does
    /// not matter (patterns with the same effect) or the lines are exact (a reread).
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
                let key = is_unordered.then(|| (DuplicateKey::of(&record.entry), record.source));
                groups.entry(key).or_default()[side].push(record);
            }
        }
        groups.values().for_each(|[old, new]| replace(old, new));
    }
}
