//! One transaction on the store.

use redb::{ReadableTable, Table, WriteTransaction};

use super::memtable::Edits;
use super::row::{Listing, Row};
use super::store::{self, CURSOR, DUE, GENERATION, HISTORY, NUMBERS, ROWS};
use super::{Deed, Event, LiveError, Moment, view};

const HISTORY_EVENTS: u64 = 100_000;
/// So that a bulk change does not push all others out of the history.
const EVENTS_PER_BATCH: usize = 1000;
const ROWS_PER_SWEEP: usize = 50_000;
/// Three days of hourly readings: a clock that goes wrong on a Friday is put right on Monday.
pub const READINGS_PER_SWEEP: u64 = 72;
/// Among the store's numbers, so that restarts do not begin the count again.
const READINGS: &str = "clock readings";
const EARLIEST_READING: &str = "earliest clock reading";

/// What the fleet's server has to be told.
#[derive(Default)]
pub struct Outbox {
    pub new: Vec<String>,
    pub obsolete: Vec<String>,
}

pub struct Batch<'t> {
    pub now: Moment,
    /// What the memtable in memory needs, to follow.
    pub edits: Edits,
    /// Is filled if it is there.
    pub outbox: Option<Outbox>,
    rows: Table<'t, &'static str, &'static str>,
    due: Table<'t, (u64, &'static str), ()>,
    history: Table<'t, u64, &'static str>,
    cursor: Table<'t, (), &'static str>,
    numbers: Table<'t, &'static str, u64>,
    /// Only a store that has been part of a fleet can meet older rows again.
    remembers_removals: bool,
    events: Vec<Event>,
    is_dirty: bool,
}

impl<'t> Batch<'t> {
    pub fn new(
        transaction: &'t WriteTransaction,
        sha1_keys: bool,
        now: Moment,
    ) -> Result<Self, LiveError> {
        let cursor = transaction.open_table(CURSOR)?;
        let remembers_removals = cursor.get(())?.is_some();
        Ok(Self {
            now,
            edits: Edits::new(sha1_keys, now),
            outbox: None,
            rows: transaction.open_table(ROWS)?,
            due: transaction.open_table(DUE)?,
            history: transaction.open_table(HISTORY)?,
            cursor,
            numbers: transaction.open_table(NUMBERS)?,
            remembers_removals,
            events: Vec::new(),
            is_dirty: false,
        })
    }

    pub fn get(&self, key: &str) -> Result<Option<Row>, LiveError> {
        view::get(&self.rows, key)
    }

    pub fn rows_for(&self, recipient: &str) -> Result<Vec<Row>, LiveError> {
        view::rows(&self.rows, Some(recipient), None)?.collect()
    }

    pub fn set_cursor(&mut self, cursor: &str) -> Result<(), LiveError> {
        let is_same = self.cursor.insert((), cursor)?.is_some_and(|old| old.value() == cursor);
        self.is_dirty |= !is_same;
        self.remembers_removals = true;
        Ok(())
    }

    /// For a change that the fleet does not hear of now.
    pub fn leave_fleet(&mut self) -> Result<(), LiveError> {
        if self.remembers_removals { self.set_cursor("") } else { Ok(()) }
    }

    pub fn merge(&mut self, row: Row) -> Result<(), LiveError> {
        self.merge_over(self.get(&row.key)?, row)
    }

    /// `old` is what the store holds under the row's key.
    pub fn merge_over(&mut self, old: Option<Row>, mut new: Row) -> Result<(), LiveError> {
        if let Some(old) = &old {
            if self.remembers_removals {
                new = new.merged(old);
            }
            if new == *old {
                return Ok(());
            }
            self.take_out(old)?;
        }
        self.is_dirty = true;
        self.note(old.as_ref(), &new);
        if new.listing.is_none() && !self.remembers_removals {
            self.rows.remove(&*new.key)?;
            return Ok(());
        }
        self.rows.insert(&*new.key, &*new.value())?;
        for time in new.due_times() {
            self.due.insert((time.millis(), &*new.key), ())?;
        }
        self.edits.put(&new);
        if let Some(outbox) = &mut self.outbox {
            outbox.new.push(new.to_wire());
        }
        Ok(())
    }

    /// Everything but the row itself.
    fn take_out(&mut self, row: &Row) -> Result<(), LiveError> {
        for time in row.due_times() {
            self.due.remove((time.millis(), &*row.key))?;
        }
        self.edits.take(row);
        if let Some(outbox) = &mut self.outbox {
            outbox.obsolete.push(row.to_wire());
        }
        Ok(())
    }

    /// After enough readings, gives the earliest: a time that has surely passed.
    pub fn note_clock(&mut self, now: Moment) -> Result<Option<Moment>, LiveError> {
        let before = store::number(&self.numbers, READINGS)?;
        let earliest = match before {
            0 => now,
            _ => now.min(Moment::from_millis(store::number(&self.numbers, EARLIEST_READING)?)),
        };
        let are_enough = before >= READINGS_PER_SWEEP;
        self.numbers.insert(READINGS, if are_enough { 0 } else { before + 1 })?;
        self.numbers.insert(EARLIEST_READING, earliest.millis())?;
        self.is_dirty = true;
        Ok(are_enough.then_some(earliest))
    }

    /// Deletes some of the rows that were no longer needed by then.
    pub fn sweep(&mut self, then: Moment) -> Result<(), LiveError> {
        for _ in 0..ROWS_PER_SWEEP {
            let first = self.due.first()?.map(|(due, _)| (due.value().0, due.value().1.to_owned()));
            let Some((time, key)) = first.filter(|(time, _)| *time <= then.millis()) else {
                break;
            };
            self.due.remove((time, &*key))?;
            self.is_dirty = true;
            let row = self.get(&key)?.ok_or_else(LiveError::damaged)?;
            if row.needed_until <= then {
                self.take_out(&row)?;
                self.rows.remove(&*key)?;
            }
        }
        Ok(())
    }

    fn note(&mut self, old: Option<&Row>, new: &Row) {
        let before = old.and_then(|old| old.listing.as_ref());
        if before == new.listing.as_ref() {
            return;
        }
        if let Some(last) = self.events.get_mut(EVENTS_PER_BATCH - 1) {
            last.more += 1;
            return;
        }
        let listing = new.listing.as_ref();
        self.events.push(Event {
            at: new.stamp,
            by: new.by.clone(),
            deed: if listing.is_some() { Deed::Added } else { Deed::Removed },
            entry: new.line().or_else(|| old?.line()).unwrap_or_default(),
            is_final: listing.or(before).is_some_and(Listing::is_final),
            note: listing.map(|listing| listing.note.clone()).unwrap_or_default(),
            expires: listing.and_then(|listing| listing.expires),
            more: 0,
        });
    }

    /// Writes the history. Tells whether there is anything to commit.
    pub fn finish(mut self, generation: u64) -> Result<bool, LiveError> {
        self.events.sort_by_key(|event| event.at);
        let next = self.history.last()?.map_or(0, |(number, _)| number.value() + 1);
        for (number, event) in (next..).zip(&self.events) {
            let json = serde_json::to_string(event).expect("an event is plain data");
            self.history.insert(number, &*json)?;
            if let Some(oldest) = number.checked_sub(HISTORY_EVENTS) {
                self.history.remove(oldest)?;
            }
        }
        self.numbers.insert(GENERATION, generation)?;
        Ok(self.is_dirty)
    }
}
