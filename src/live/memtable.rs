//! The live entries in memory, where look-ups find them whatever happens to disk or network.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Range;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::error::{LiveError, PatternLimit};
use super::row::{Listing, MAX_ENTRY_BYTES, Row};
use super::slot_map::{self, Bucket, Delta, Item, SlotMap};
use super::timestamp::Timestamp;
use crate::action::Action;
use crate::address::{Fingerprint, Key};
use crate::entry::{Effect, Entry, Field, FieldSet};
use crate::filter::GrowingBloom;
use crate::index::{Contents, EntryKind, FetchError, Lookup, MAX_RECORDS_PER_SLOT, Record, Table};
use crate::list::parse_entry;
use crate::pattern::PatternSet;
use crate::wait::Wait;

const MIN_CAPACITY: usize = 4096;
const MINUTE_MILLIS: u64 = 60_000;
/// The bits of a record's `source`: its [`pattern_order`], two flags, and the minute in which it
/// was added.
const ORDER_SHIFT: u32 = 28;
const IS_FINAL: u32 = 1 << 27;
/// Marks a control panel's record, to keep it apart from an equal one of staff.
const IS_FROM_PANEL: u32 = 1 << 26;
const LAST_MINUTE: u32 = IS_FROM_PANEL - 1;
/// Ends the source in the citation of a final entry.
pub const FINAL_SOURCE: &str = ", final";

/// An immutable [`Table`] of live entries. Look-ups check expiry themselves, so entries expire, and
/// covered ones return, on time. Only patterns without a recipient need a new table for that, from
/// [`Self::with_patterns_at`].
#[derive(Clone)]
pub struct MemTable {
    records: SlotMap,
    /// For [`Table::names_recipient`]: under each recipient, the expiry and a hash of its records.
    recipients: SlotMap,
    /// The filter over `records`. It is shared with older memtables, where keys that are added
    /// later only cause false hits.
    filter: Arc<GrowingBloom>,
    /// How many more keys the filter takes.
    filter_room: usize,
    /// The patterns without a recipient, which no key leads to, including those that are not in
    /// force.
    slotless: Bucket,
    /// The patterns of `slotless` that are in force.
    patterns: Arc<[Record<'static>]>,
    /// The period in which `patterns` stays right.
    pub(super) patterns_valid_during: Range<Timestamp>,
    /// How many entries there are of each kind, so that `contents` shrinks when the last one goes.
    kinds: BTreeMap<EntryKind, isize>,
    contents: Contents,
    /// The number of entries in `records`, without covered ones and SHA-1 copies.
    with_slot: usize,
    pub(super) sha1_keys: bool,
    /// Whether entries are missing, so that mail that would be blocked has to be deferred.
    pub(super) is_awaited: bool,
    /// The time at which expired entries were last taken out.
    pub(super) as_of: Timestamp,
    /// The learned entries, if there are any. They are never patterns.
    learned: Option<Arc<MemTable>>,
}

/// The difference between two memtables.
pub struct Edits {
    sha1_keys: bool,
    now: Timestamp,
    with_slot: Delta,
    sha1_copies: Delta,
    recipients: Delta,
    slotless: Delta,
    /// The slots of recipients who have gained patterns, and whose limits must be checked.
    pattern_slots: BTreeSet<u64>,
    encoded: Vec<u8>,
    /// The edits for [`MemTable::learned`].
    learned: Option<Box<Edits>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    In,
    Out,
}

impl Edits {
    pub fn new(sha1_keys: bool, now: Timestamp) -> Self {
        let (with_slot, sha1_copies, recipients, slotless, pattern_slots, encoded) =
            Default::default();
        Self {
            sha1_keys,
            now,
            with_slot,
            sha1_copies,
            recipients,
            slotless,
            pattern_slots,
            encoded,
            learned: None,
        }
    }

    pub fn put(&mut self, row: &Row) {
        self.add_row(row, self.now, Direction::In);
    }

    pub fn take(&mut self, row: &Row) {
        self.take_as_of(row, self.now);
    }

    /// Takes out the records that `put` added for this row at `then`.
    pub fn take_as_of(&mut self, row: &Row, then: Timestamp) {
        self.add_row(row, then, Direction::Out);
    }

    fn add_row(&mut self, row: &Row, now: Timestamp, direction: Direction) {
        let (mut start, own_now) = (None, self.now);
        let edits = match row.is_learned() {
            true => self.learned.get_or_insert_with(|| Self::new(false, own_now).into()),
            false => self,
        };
        for (_, listing) in row.layers().filter(|(_, listing)| now < listing.end()) {
            edits.add_listing(row, listing, start.replace(listing.end()), direction);
        }
    }

    fn add_listing(
        &mut self,
        row: &Row,
        listing: &Listing,
        start: Option<Timestamp>,
        direction: Direction,
    ) {
        let line = listing.line(row.subject());
        let Some(entry) = parse_entry(&line).ok().filter(|_| line.len() <= MAX_ENTRY_BYTES) else {
            tracing::warn!("this version cannot read the live entry {line:?}, and leaves it out");
            return;
        };
        let minute = u32::try_from(listing.added.millis() / MINUTE_MILLIS).unwrap_or(0);
        let source = pattern_order(&entry.effect) << ORDER_SHIFT
            | if listing.is_final() { IS_FINAL } else { 0 }
            | if row.has_panel_key() { IS_FROM_PANEL } else { 0 }
            | minute.min(LAST_MINUTE);
        // Live entries stand on no line, which leaves that field free for the expiry.
        let record = Record { entry, source, line: listing.expires.map_or(0, Timestamp::millis) };
        self.add_record(&record, start, direction);
    }

    /// Encodes a record and adds it to each delta that it belongs in. `start` is when a covered
    /// entry comes back in force.
    fn add_record(&mut self, record: &Record, start: Option<Timestamp>, direction: Direction) {
        self.encoded.clear();
        self.encoded.push(start.is_some().into());
        self.encoded.extend(start.into_iter().flat_map(|start| start.millis().to_be_bytes()));
        record.encode(&mut self.encoded);
        let push_bytes = |delta: &mut Delta, slot, bytes: &[u8]| match direction {
            Direction::In => delta.put.push(slot, bytes),
            Direction::Out => delta.taken.push(slot, bytes),
        };
        let push = |delta: &mut Delta, slot| push_bytes(delta, slot, &self.encoded);
        let (entry, lookup) = (&record.entry, Lookup::of(&record.entry));
        match lookup {
            Some(lookup) => push(&mut self.with_slot, lookup.slot.0),
            None => push(&mut self.slotless, 0),
        }
        if self.sha1_keys
            && let Some(copy) = Lookup::of_sha1_copy(entry)
        {
            push(&mut self.sha1_copies, copy.slot.0);
        }
        if let Some(key) = entry.conditions.recipient.as_ref().filter(|it| it.has_other_delimiter())
        {
            let words = [record.line, xxh3_64(&self.encoded)].map(u64::to_be_bytes);
            push_bytes(&mut self.recipients, key.fingerprint().0, words.as_flattened());
        }
        if direction == Direction::In && entry.pattern().is_some() {
            self.pattern_slots.extend(lookup.map(|lookup| lookup.slot.0));
        }
    }
}

/// The rank of a live pattern; of two that match, the lower wins. Live entries have no order, so
/// allows come first, and then the stronger action.
fn pattern_order(effect: &Effect) -> u32 {
    match effect {
        Effect::Allow => 0,
        Effect::Stop => 1,
        Effect::Listed | Effect::Block => 2,
        Effect::Access(action, _) => 3 + Action::Reject as u32 - *action as u32,
    }
}

/// Decodes an item into its record and the period in which that is in force.
fn unpack(item: Item<'_>) -> (Record<'_>, Range<Timestamp>) {
    let (start, encoded) = item.bytes()[1..].split_at(8 * usize::from(item.bytes()[0]));
    let start = Timestamp::from_millis(start.try_into().map_or(0, u64::from_be_bytes));
    let record = Record::decode(encoded).expect("it was encoded here");
    let end = if record.line == 0 { Timestamp::LAST } else { Timestamp::from_millis(record.line) };
    (Record { line: 0, ..record }, start..end)
}

impl MemTable {
    pub(super) fn empty(sha1_keys: bool, as_of: Timestamp) -> Self {
        Self {
            records: SlotMap::new(),
            recipients: SlotMap::new(),
            filter: Arc::new(GrowingBloom::with_capacity(MIN_CAPACITY)),
            filter_room: MIN_CAPACITY,
            slotless: Bucket::default(),
            patterns: Arc::default(),
            patterns_valid_during: Timestamp::FIRST..Timestamp::LAST,
            kinds: BTreeMap::new(),
            contents: Contents::default(),
            with_slot: 0,
            sha1_keys,
            is_awaited: false,
            as_of,
            learned: None,
        }
    }

    /// Builds a table from entries that are not in the store.
    pub fn of<'a>(entries: impl IntoIterator<Item = Entry<'a>>) -> Self {
        let mut edits = Edits::new(false, Timestamp::now());
        for entry in entries.into_iter().filter(|entry| entry.to_string().len() <= MAX_ENTRY_BYTES)
        {
            edits.add_record(&Record { entry, source: 0, line: 0 }, None, Direction::In);
        }
        Self::empty(false, edits.now).with(&edits)
    }

    /// Marks the table as incomplete, as on a node that has never had its fleet's entries.
    pub fn awaited(self, is_awaited: bool) -> Self {
        Self { is_awaited, ..self }
    }

    pub fn learned(&self) -> Option<&Arc<Self>> {
        self.learned.as_ref()
    }

    pub fn entries(&self) -> usize {
        self.with_slot + self.patterns.len()
    }

    pub(super) fn fields(&self) -> FieldSet {
        Field::ALL.into_iter().filter(|&field| !self.contents[field].is_empty()).collect()
    }

    /// Returns a copy with the edits applied. It shares all that they do not touch.
    pub(super) fn with(&self, edits: &Edits) -> Self {
        let mut next = Self { as_of: edits.now, ..self.clone() };
        let mut count = |item: Item, change| {
            *next.kinds.entry(EntryKind::of(&unpack(item).0.entry)).or_default() += change;
        };
        next.records.apply(&edits.with_slot, &mut |item, change| {
            let is_covered = item.bytes()[0] != 0;
            next.with_slot =
                next.with_slot.saturating_add_signed(if is_covered { 0 } else { change });
            count(item, change);
        });
        next.records.apply(&edits.sha1_copies, &mut |_, _| {});
        next.recipients.apply(&edits.recipients, &mut |_, _| {});
        if !edits.slotless.is_empty() {
            next.slotless = edits.slotless.applied_to(&self.slotless, &mut count);
        }
        next.kinds.retain(|_, count| *count > 0);
        next.contents = Contents::default();
        next.kinds.keys().for_each(|&kind| next.contents.add(kind));
        let new = || edits.with_slot.put.iter().chain(edits.sha1_copies.put.iter());
        match self.filter_room.checked_sub(new().count()) {
            Some(filter_room) => {
                new().for_each(|item| next.filter.insert(item.slot()));
                next.filter_room = filter_room;
            }
            None => next.rebuild_filter(),
        }
        if !edits.slotless.is_empty() {
            next = next.with_patterns_at(edits.now);
        }
        let is_empty = next.kinds.is_empty();
        let learned = match &edits.learned {
            Some(edits) => {
                let empty = || Self::empty(false, edits.now).into();
                let learned = self.learned.clone().unwrap_or_else(empty).with(edits);
                (!learned.kinds.is_empty()).then(|| learned.into())
            }
            None => self.learned.clone(),
        };
        Self { learned, ..if is_empty { Self::empty(self.sha1_keys, edits.now) } else { next } }
    }

    /// Builds a filter with room to grow by half, so that each key is inserted only a few times in
    /// all.
    fn rebuild_filter(&mut self) {
        let keys = self.records.iter().count();
        self.filter_room = (keys / 2).max(MIN_CAPACITY);
        self.filter = Arc::new(GrowingBloom::with_capacity(keys + self.filter_room));
        self.records.iter().for_each(|item| self.filter.insert(item.slot()));
    }

    /// Returns a copy whose patterns are those in force at `now`.
    pub(super) fn with_patterns_at(&self, now: Timestamp) -> Self {
        let (mut patterns, mut hold) = (Vec::new(), Timestamp::FIRST..Timestamp::LAST);
        for (record, time) in slot_map::items(&self.slotless).map(unpack) {
            patterns.extend(time.contains(&now).then(|| record.into_owned()));
            for edge in [time.start, time.end] {
                match now < edge {
                    true => hold.end = hold.end.min(edge),
                    false => hold.start = hold.start.max(edge),
                }
            }
        }
        Self { patterns: patterns.into(), patterns_valid_during: hold, ..self.clone() }
    }

    /// Checks that the patterns, including those that the edits added, stay within their limits.
    pub(super) fn check_patterns(&self, edits: &Edits) -> Result<(), LiveError> {
        let check = |records: &[Record]| {
            Field::ALL.into_iter().try_for_each(|field| {
                let entries = records.iter().map(|record| &record.entry);
                let patterns =
                    entries.filter(|entry| entry.field == field).filter_map(Entry::pattern);
                PatternSet::new(field, patterns)
                    .map(drop)
                    .map_err(|error| LiveError::Patterns(PatternLimit::Set(error)))
            })
        };
        if edits.slotless.put.iter().next().is_some() {
            check(&self.patterns)?;
        }
        for &slot in &edits.pattern_slots {
            let records: Vec<_> = self.records(slot).collect();
            if records.len() > MAX_RECORDS_PER_SLOT {
                return Err(LiveError::Patterns(PatternLimit::PerRecipient));
            }
            check(&records)?;
        }
        Ok(())
    }

    fn records(&self, slot: u64) -> impl Iterator<Item = Record<'_>> {
        let in_force = |(record, time): (_, Range<Timestamp>)| {
            (time == (Timestamp::FIRST..Timestamp::LAST) || time.contains(&Timestamp::now()))
                .then_some(record)
        };
        self.records.get(slot).map(unpack).filter_map(in_force)
    }
}

impl Table for MemTable {
    fn contents(&self) -> &Contents {
        &self.contents
    }

    fn is_awaited(&self) -> bool {
        self.is_awaited
    }

    fn may_hold(&self, lookup: &Lookup) -> bool {
        self.filter.may_contain(lookup.slot.0)
    }

    fn names_recipient(&self, mailbox: &Key, _: Wait) -> Result<bool, FetchError> {
        let items = self.recipients.get(mailbox.fingerprint().0);
        let mut ends = items.filter_map(|it| Some(u64::from_be_bytes(*it.bytes().first_chunk()?)));
        Ok(ends.any(|end| end == 0 || Timestamp::now().millis() < end))
    }

    fn fetch(
        &self,
        slot: Fingerprint,
        _: Wait,
        visit: &mut dyn FnMut(Record),
    ) -> Result<(), FetchError> {
        self.records(slot.0).for_each(visit);
        Ok(())
    }

    fn patterns(&self) -> &[Record<'static>] {
        &self.patterns
    }

    fn source_name(&self, source: u32) -> Arc<str> {
        let added =
            Timestamp::from_millis(u64::from(source & LAST_MINUTE) * MINUTE_MILLIS).to_string();
        let mark = if self.is_final(source) { FINAL_SOURCE } else { "" };
        format!("added {} UTC{mark}", added.trim_end_matches(":00Z").replace('T', " ")).into()
    }

    fn is_final(&self, source: u32) -> bool {
        source & IS_FINAL != 0
    }

    fn entries_with_conditions(
        &self,
        values: &HashSet<Fingerprint>,
    ) -> Option<Vec<(Fingerprint, Record<'static>)>> {
        if Field::ALL.into_iter().all(|field| self.contents[field].scopes.is_empty()) {
            return Some(Vec::new());
        }
        let now = Timestamp::now();
        let in_force = self.records.iter().map(unpack).filter(|(_, time)| time.contains(&now));
        let found = in_force.filter_map(|(record, _)| {
            let value = Lookup::value_with_conditions(&record.entry)?;
            values.contains(&value).then(|| (value, record.into_owned()))
        });
        Some(found.collect())
    }
}
