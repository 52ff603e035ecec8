//! Making the next version of a table: applying a change to its layer, or folding the layer into a
//! new index.
//!
//! Each slot that a change touches is read, edited to hold what a compile would have put there,
//! and written to the layer.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::frames::{Blocks, Layer, State};
use super::table::{Layered, renumber};
use crate::address::Fingerprint;
use crate::entry::Entry;
use crate::filter::FilterSpec;
use crate::index::block::{for_each_row, put_row};
use crate::index::record::{
    DuplicateKey, decode_stored, is_repeat, is_sha1_copy, mark_as_repeat, mark_as_sha1_copy,
};
use crate::index::table::slot_of_row;
use crate::index::{
    BuildOptions, Builder, Change, Draft, EntryKind, Index, IndexError, Lookup,
    MAX_RECORDS_PER_SLOT, Record, Table,
};
use crate::parallel;

/// A decoded record of a slot.
struct SlotRecord<'a> {
    record: Record<'a>,
    is_sha1_copy: bool,
}

impl SlotRecord<'_> {
    fn duplicate_key(&self) -> (DuplicateKey, bool) {
        (DuplicateKey::of(&self.record.entry), self.is_sha1_copy)
    }
}

/// One record of a change, and a slot in which it belongs.
struct Edit<'a> {
    slot: u64,
    is_addition: bool,
    is_sha1_copy: bool,
    encoded: &'a [u8],
}

/// Applies removals and additions to the rows of one slot, and sorts them by source and line. A
/// removal with line 0 matches any line.
fn apply_edits<'a>(
    rows: &mut Vec<SlotRecord<'a>>,
    removed: &[SlotRecord],
    added: Vec<SlotRecord<'a>>,
) {
    let key = |row: &SlotRecord, line| (row.duplicate_key(), row.record.source, line);
    let removed: HashSet<_> = removed.iter().map(|row| key(row, row.record.line)).collect();
    if !removed.is_empty() {
        rows.retain(|row| {
            !removed.contains(&key(row, 0)) && !removed.contains(&key(row, row.record.line))
        });
    }
    rows.extend(added);
    rows.sort_by_key(|row| (row.record.source, row.record.line));
}

/// Builds the next frame: the changed slots, and the state after them.
struct SlotWriter {
    state: State,
    blocks: Blocks,
    /// The inverse of [`State::numbers`]: the stored number of each source.
    stored_numbers: HashMap<u32, u32>,
    rows: Vec<u8>,
    encoded: Vec<u8>,
}

impl SlotWriter {
    fn new(table: &Layered, state: State) -> Self {
        let stored_numbers = state.numbers.iter().copied().zip(0..).collect();
        let (blocks, (rows, encoded)) = (Blocks::new(&table.base), Default::default());
        Self { state, blocks, stored_numbers, rows, encoded }
    }

    /// Writes the new content of a slot. Of duplicates, it keeps the first from each source, and
    /// marks those of later sources as repeats. Returns the number of entries.
    fn write(&mut self, slot: u64, rows: Vec<SlotRecord>) -> Result<u64, IndexError> {
        let (mut last_sources, mut entries, is_alone) = (HashMap::new(), 0, rows.len() == 1);
        for mut row in rows {
            let source = row.record.source;
            let earlier =
                if is_alone { None } else { last_sources.insert(row.duplicate_key(), source) };
            if last_sources.len() > MAX_RECORDS_PER_SLOT {
                return Err(IndexError::Crowded(row.record.entry.to_string()));
            } else if earlier == Some(source) {
                continue;
            }
            self.state.has_conditions |= !row.record.entry.conditions.is_empty();
            row.record.source = self.stored_numbers.get(&source).copied().unwrap_or(source);
            self.encoded.clear();
            row.record.encode(&mut self.encoded);
            if row.is_sha1_copy {
                mark_as_sha1_copy(&mut self.encoded);
            }
            if earlier.is_some() {
                mark_as_repeat(&mut self.encoded);
            }
            entries += u64::from(earlier.is_none() && !row.is_sha1_copy);
            put_row(&mut self.rows, slot, &self.encoded);
        }
        self.blocks.push(slot, &mut self.rows);
        Ok(entries)
    }
}

/// The fingerprint of the entry's recipient, if [`Table::names_recipient`] has to know it.
fn recipient_with_delimiter(entry: &Entry) -> Option<u64> {
    let recipient = entry.conditions.recipient.as_ref()?;
    recipient.has_other_delimiter().then(|| recipient.fingerprint().0)
}

impl Layered {
    /// Returns the table with the change applied. The new frame is in memory until [`Self::save`].
    /// It costs one read for each entry of the change that the table may hold already.
    pub fn apply(&self, change: &Change) -> Result<Self, IndexError> {
        let mut layer = self.layer.clone().unwrap_or_else(|| Layer::empty(&self.base));
        let mut writer = SlotWriter::new(self, next_state(&layer.state, change));
        let (edits, patterns) = self.edits(change)?;
        let slots = || edits.chunk_by(|one, other| one.slot == other.slot);
        for slot in slots().map(|edits| edits[0].slot).filter(|&slot| self.may_hold_slot(slot)) {
            self.read_ahead(Fingerprint(slot));
        }
        let mut bytes = Vec::new();
        for edits in slots() {
            let slot = edits[0].slot;
            let (mut rows, before) = self.rows_of(slot, &writer.state.numbers, &mut bytes)?;
            let (mut removed, mut added) = (Vec::new(), Vec::new());
            for &Edit { is_addition, is_sha1_copy, encoded, .. } in edits {
                let row = SlotRecord { record: decode_stored(encoded)?, is_sha1_copy };
                if is_addition { added.push(row) } else { removed.push(row) }
            }
            apply_edits(&mut rows, &removed, added);
            let after = writer.write(slot, rows)?;
            let entries = &mut writer.state.summary.entries;
            *entries = (*entries + after).saturating_sub(before);
        }

        let SlotWriter { mut state, blocks, .. } = writer;
        if let Some(patterns) = &patterns {
            let entries = &mut state.summary.entries;
            *entries =
                (*entries + patterns.len() as u64).saturating_sub(self.patterns().len() as u64);
        }
        let mut maybe_gone: BTreeSet<_> =
            change.removed().filter_map(|record| recipient_with_delimiter(&record.entry)).collect();
        for Record { entry, .. } in change.added() {
            state.summary.contents.add(EntryKind::of(&entry));
            if let Some(recipient) = recipient_with_delimiter(&entry) {
                state.recipients.insert(recipient, true);
                maybe_gone.remove(&recipient);
            }
        }
        if !maybe_gone.is_empty() {
            let mut tentative = layer.clone();
            tentative.push(&self.base, state.clone(), None, &blocks)?;
            let gone = self.with_layer(tentative).not_named_among(maybe_gone)?;
            state.recipients.extend(gone.into_iter().map(|recipient| (recipient, false)));
        }
        layer.push(&self.base, state, patterns.as_deref(), &blocks)?;
        Ok(self.with_layer(layer))
    }

    fn with_layer(&self, layer: Layer) -> Self {
        Self { base: self.base.clone(), layer: Some(layer) }
    }

    /// Splits a change into edits sorted by slot, and the new list of patterns without a recipient.
    /// That list is `None` if it does not change.
    fn edits<'a>(
        &self,
        change: &'a Change,
    ) -> Result<(Vec<Edit<'a>>, Option<Vec<Record<'static>>>), IndexError> {
        let (mut edits, mut slotless) =
            (Vec::with_capacity(change.len()), [Vec::new(), Vec::new()]);
        for (is_addition, records) in [(false, &change.removed), (true, &change.added)] {
            for encoded in records.encoded() {
                let record = decode_stored(encoded)?;
                let Some(own) = Lookup::of(&record.entry) else {
                    slotless[usize::from(is_addition)]
                        .push(SlotRecord { record, is_sha1_copy: false });
                    continue;
                };
                edits.push(Edit { slot: own.slot.0, is_addition, is_sha1_copy: false, encoded });
                if self.summary().has_sha1_keys
                    && let Some(copy) = Lookup::of_sha1_copy(&record.entry)
                {
                    edits.push(Edit {
                        slot: copy.slot.0,
                        is_addition,
                        is_sha1_copy: true,
                        encoded,
                    });
                }
            }
        }
        edits.sort_by_key(|edit| edit.slot);
        let [removed, added] = slotless;
        if removed.is_empty() && added.is_empty() && change.renumbered.is_empty() {
            return Ok((edits, None));
        }
        let renumbered = |old: &Record<'static>| {
            let record = Record { source: renumber(&change.renumbered, old.source), ..old.clone() };
            SlotRecord { record, is_sha1_copy: false }
        };
        let mut rows: Vec<SlotRecord> = self.patterns().iter().map(renumbered).collect();
        apply_edits(&mut rows, &removed, added);
        Ok((edits, Some(rows.into_iter().map(|row| row.record.into_owned()).collect())))
    }

    fn may_hold_slot(&self, slot: u64) -> bool {
        self.extent_of(slot).is_some() || self.base.may_hold_slot(slot)
    }

    /// Reads the rows of exactly this slot, and counts the entries among them. `bytes` is the read
    /// buffer.
    fn rows_of<'a>(
        &self,
        slot: u64,
        numbers: &[u32],
        bytes: &'a mut Vec<u8>,
    ) -> Result<(Vec<SlotRecord<'a>>, u64), IndexError> {
        let (mut rows, mut entries) = (Vec::new(), 0);
        if self.may_hold_slot(slot) {
            self.read_rows(slot, bytes)?;
            for_each_row(bytes, |mark, encoded| {
                if mark == slot as u8 && slot_of_row(encoded) == Some(slot) {
                    let (mut record, is_sha1_copy) =
                        (decode_stored(encoded)?, is_sha1_copy(encoded));
                    record.source = renumber(numbers, record.source);
                    entries += u64::from(!is_sha1_copy && !is_repeat(encoded));
                    rows.push(SlotRecord { record, is_sha1_copy });
                }
                Ok::<_, IndexError>(())
            })?;
        }
        Ok((rows, entries))
    }

    /// Returns the recipients of the set that no entry names. This reads the whole table, since no
    /// count is kept for a recipient.
    fn not_named_among(&self, mut recipients: BTreeSet<u64>) -> Result<BTreeSet<u64>, IndexError> {
        self.for_each(|record| {
            recipient_with_delimiter(&record.entry).inspect(|named| _ = recipients.remove(named));
            Ok::<_, IndexError>(())
        })?;
        Ok(recipients)
    }
}

/// The state after the change, apart from what depends on its records.
fn next_state(old: &State, change: &Change) -> State {
    let mut state = old.clone();
    let (summary, numbers) = (&mut state.summary, &mut state.numbers);
    summary.origin.clone_from(&change.origin);
    summary.sources.clone_from(&change.sources);
    summary.problems.clone_from(&change.problems);
    summary.next_expiry.merge(change.next_expiry);
    if let Some(contents) = &change.contents {
        summary.contents.clone_from(contents);
    }
    if !change.renumbered.is_empty() && numbers.is_empty() {
        numbers.extend(0..change.renumbered.len() as u32);
    }
    if !numbers.is_empty() {
        numbers.iter_mut().for_each(|number| *number = renumber(&change.renumbered, *number));
        let known: HashSet<_> = numbers.iter().copied().collect();
        numbers.extend((0..change.sources.len() as u32).filter(|new| !known.contains(new)));
    }
    state
}

/// A layer below these sizes is never folded, however small its index is.
const MIN_MEMORY_BYTES: u64 = 256 << 10;
const MIN_FILE_BYTES: u64 = 1 << 20;
/// A layer above this size is always folded, since each command reads all of it.
const MAX_FILE_BYTES: u64 = 128 << 20;

impl Layered {
    /// Whether the layer should be folded: it has grown to an eighth of the index, in memory or on
    /// disk. With the usual filter, that is when about 1.5% of the entries have changed.
    pub fn wants_fold(&self) -> bool {
        self.layer.as_ref().is_some_and(|layer| {
            layer.extents.memory_bytes() > (self.base.memory_bytes() / 8).max(MIN_MEMORY_BYTES)
                || layer.log.bytes()
                    > (self.base.file_bytes() / 8).clamp(MIN_FILE_BYTES, MAX_FILE_BYTES)
        })
    }

    /// Folds index and layer into a new index in the draft. It needs no source, and takes as long
    /// as a compile.
    pub fn fold(&self, draft: &Draft, filter: FilterSpec) -> Result<Index, IndexError> {
        let sha1_keys = self.summary().has_sha1_keys;
        let options =
            BuildOptions { filter, sha1_keys, keeps_repeats: true, ..BuildOptions::default() };
        let (builder, next_part) = (Builder::new(draft, options), AtomicUsize::new(0));
        let added = parallel::on_threads(parallel::cores().min(self.part_count()), || {
            let (mut sink, mut bytes) = (builder.sink(), Vec::new());
            let parts = std::iter::repeat_with(|| next_part.fetch_add(1, Relaxed));
            for part in parts.take_while(|&part| part < self.part_count()) {
                if part == 0 {
                    self.patterns().iter().try_for_each(|record| sink.add(record))?;
                    for (&(source, line), setting) in &self.contents().zone_settings {
                        sink.add_setting(source, line, setting.clone());
                    }
                }
                self.for_each_row_in_part(part, &mut bytes, |encoded| {
                    Ok::<_, IndexError>(sink.add(&self.renumbered(decode_stored(encoded)?))?)
                })?;
            }
            Ok::<_, IndexError>(sink.finish()?)
        });
        added.into_iter().collect::<Result<(), _>>()?;
        builder.finish(self.summary().clone(), drop)
    }

    /// Carries over the changes that were made during a fold. `index` is the result of folding
    /// `folded_from`, an earlier version of this table. Returns `None` if this version does not
    /// descend from `folded_from`, or has renumbered its sources since.
    pub fn rebased(&self, folded_from: &Self, index: Index) -> Result<Option<Self>, IndexError> {
        let (folded, since) = (Self::from(index), folded_from.layer_bytes());
        if self.is_same(folded_from) {
            return Ok(Some(folded));
        }
        let follows = self.base.build_id() == folded_from.base.build_id()
            && self.layer_bytes() > since
            && self.numbers() == folded_from.numbers();
        let Some(old) = self.layer.as_ref().filter(|_| follows) else { return Ok(None) };

        let then = folded_from.layer.as_ref().map(|layer| &layer.state.recipients);
        let mut recipients = old.state.recipients.clone();
        recipients.retain(|recipient, now| then.and_then(|it| it.get(recipient)) != Some(now));
        let state = State { summary: self.summary().clone(), recipients, ..State::default() };
        let (mut writer, mut bytes) = (SlotWriter::new(&folded, state), Vec::new());
        for extent in self.extents_within(0, u64::MAX) {
            if u64::from(extent.offset) >= since {
                let (rows, _) = self.rows_of(extent.slot, self.numbers(), &mut bytes)?;
                writer.write(extent.slot, rows)?;
            }
        }
        let mut layer = Layer::empty(&folded.base);
        layer.push(&folded.base, writer.state, Some(self.patterns()), &writer.blocks)?;
        Ok(Some(folded.with_layer(layer)))
    }
}
