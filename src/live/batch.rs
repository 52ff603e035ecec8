//! One transaction on the store: the rows, expiry times and history that a commit writes.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::erasure::{Erasures, erasure};
use super::history::{ChangeOrigin, HistoryStep};
use super::memtable::Edits;
use super::row::{Row, is_memory};
use super::sorted_map::{Editor, Updates};
use super::state::{Commit, HISTORY, Meta, ROWS, State, due_key};
use super::timestamp::Timestamp;
use crate::address::Key;

/// A change stays whole in the history until this many later steps follow it.
pub const HISTORY_STEPS: u64 = 200_000;
const ROWS_PER_SWEEP: usize = 50_000;
/// How many hourly clock readings must all find a row expired before it is deleted. Three days
/// cover a clock that is wrong over a weekend.
pub const READINGS_PER_SWEEP: u64 = 72;
/// The hex digits of a change's number, which begins the history keys of all its steps.
const STEP_DIGITS: usize = 12;

/// The rows to add to the fleet's server and to delete there, in their wire form.
#[derive(Default)]
pub struct FleetWrite {
    pub new: Vec<String>,
    pub obsolete: Vec<String>,
    pub origin: Option<ChangeOrigin>,
}

/// Writes that are committed together or not at all. Reads through it see its own writes.
pub struct WriteBatch {
    /// The state that the batch started from.
    pub state: Arc<State>,
    pub now: Timestamp,
    pub meta: Meta,
    /// The time and author to record in the history. If unset, each row's own are used.
    pub origin: Option<ChangeOrigin>,
    /// If set, collects the batch's writes as edits to the memtable.
    pub edits: Option<Edits>,
    /// If set, collects the batch's writes for the fleet's server.
    pub outbox: Option<FleetWrite>,
    pub erasures: Erasures,
    /// Whether the files must be rewritten, so that no byte of deleted data stays on disk.
    pub is_purge: bool,
    /// Whether a merged row named a forgotten address.
    pub has_met_erased: bool,
    rows: Editor,
    due: Updates,
    history: Updates,
    /// The new history steps, already encoded, grouped by the change that they belong to.
    steps: BTreeMap<ChangeOrigin, Vec<String>>,
}

impl WriteBatch {
    pub fn new(state: Arc<State>, now: Timestamp) -> Self {
        Self {
            meta: state.meta.clone(),
            erasures: state.erasures.clone(),
            state,
            now,
            origin: None,
            edits: None,
            outbox: None,
            is_purge: false,
            has_met_erased: false,
            rows: Editor::default(),
            due: Updates::new(),
            history: Updates::new(),
            steps: BTreeMap::new(),
        }
    }

    pub fn get(&mut self, key: &str) -> Option<Row> {
        Row::from_parts(key, self.rows.get(&self.state.maps[ROWS], key)?)
    }

    /// Records the last event of the fleet's stream that has been merged.
    pub fn set_cursor(&mut self, cursor: &str) {
        self.meta.cursor = Some(cursor.into());
    }

    /// Forces a full comparison with the fleet's server, after a change that was not sent to it.
    pub fn invalidate_cursor(&mut self) {
        self.meta.cursor.iter_mut().for_each(String::clear);
    }

    /// Merges rows that were written elsewhere, in groups that each have their origin if it is
    /// known. Call it before any other write of the batch, since an erasure rewrites the stored
    /// rows.
    pub fn merge_all(&mut self, changes: Vec<(Option<ChangeOrigin>, Vec<Row>)>) {
        let erasures = changes.iter().flat_map(|(_, rows)| rows).filter(|row| row.is_erasure());
        if erasures.fold(false, |is_new, row| self.erasures.add(row) | is_new) {
            self.erase(&Erasures::default());
        }
        for (origin, rows) in changes {
            self.origin = origin;
            for row in rows {
                let kept = self.erasures.censor(row.clone());
                self.has_met_erased |= kept.as_ref() != Some(&row);
                if let Some(row) = kept {
                    let old = self.get(&row.key);
                    self.merge_over(old, row);
                }
            }
        }
    }

    /// Writes an erasure for the mailbox, and returns the entries in force that this removes.
    pub fn forget(&mut self, mailbox: &Key, related: &[u64], by: &str) -> Vec<String> {
        let (own, state, now) = (Erasures::of(mailbox), self.state.clone(), self.now);
        let (mut stamp, mut lines) = (now, Vec::new());
        let names_it = |row: &Row| own.censor(row.clone()).as_ref() != Some(row);
        for row in own.candidate_rows(&state).filter(names_it) {
            // The row may come from a node whose clock is ahead.
            stamp = stamp.max(row.stamp);
            let is_about_it = |row: &Row| own.are_named_in(&row.key);
            lines.extend(row.at(now).filter(is_about_it).and_then(|row| row.line()));
        }
        let earlier = state.erasures.erased_since(mailbox.as_str(), stamp);
        let stamp = earlier.map_or(stamp, Timestamp::next);
        let row = erasure(mailbox, related, stamp, by);
        self.erasures.add(&row);
        self.erase(&own);
        self.merge_all(vec![(None, vec![row])]);
        lines
    }

    /// Fills an empty store with the rows and history of one in format 1.
    pub fn import(&mut self, rows: Vec<Row>, steps: Vec<HistoryStep>) {
        self.merge_all(vec![(None, rows)]);
        self.steps.clear();
        steps.into_iter().for_each(|step| self.push_step(step));
    }

    /// Takes the forgotten addresses out of every row and step that passes the prefilter of `only`.
    fn erase(&mut self, only: &Erasures) {
        let state = self.state.clone();
        for old in only.candidate_rows(&state) {
            let kept = self.erasures.censor(old.clone());
            if kept.as_ref() != Some(&old) {
                self.remove(&old);
                kept.iter().for_each(|row| self.insert(row));
            }
        }
        self.history.extend(state.maps[HISTORY].scan("", |key, value| {
            if !only.may_be_in(value.as_bytes()) {
                return None;
            }
            let kept = HistoryStep::parse(value)
                .and_then(|step| Some(step.censored(&self.erasures)?.value()));
            (kept.as_deref() != Some(value)).then(|| (key.to_owned(), kept))
        }));
        self.is_purge = true;
    }

    /// Writes a row that this node made, in place of `old`. Its stamp is later than that of `old`
    /// and of any erasure of its address, even if those came from a clock that is ahead.
    pub fn write(&mut self, row: Row, old: Option<Row>) {
        let earlier =
            old.as_ref().map(|old| old.stamp).max(self.erasures.erased_since(&row.key, self.now));
        let stamp = self.now.max(earlier.map_or(self.now, Timestamp::next));
        self.merge_over(old, Row { stamp, ..row });
    }

    /// Stores `new` in place of `old`, or their merge in a fleet, and records the step.
    fn merge_over(&mut self, old: Option<Row>, mut new: Row) {
        // Only a store that has been part of a fleet can meet older rows again.
        let remembers_removals = self.meta.cursor.is_some();
        if let Some(old) = &old {
            if remembers_removals {
                new = new.merged(old);
            }
            if new == *old {
                return;
            }
            self.remove(old);
        }
        if new.listing.is_some() || new.is_erasure() || is_memory(&new.key) || remembers_removals {
            self.insert(&new);
        }
        self.record(old, new);
    }

    fn insert(&mut self, row: &Row) {
        self.rows.updates.insert(row.key.clone(), Some(row.value()));
        self.due.extend(row.due_times().map(|time| (due_key(time, &row.key), Some(String::new()))));
        self.edits.iter_mut().for_each(|edits| edits.put(row));
        self.outbox.iter_mut().for_each(|outbox| outbox.new.push(row.to_wire()));
    }

    fn remove(&mut self, row: &Row) {
        self.rows.updates.insert(row.key.clone(), None);
        self.due.extend(row.due_times().map(|time| (due_key(time, &row.key), None)));
        self.edits.iter_mut().for_each(|edits| edits.take(row));
        self.outbox.iter_mut().for_each(|outbox| outbox.obsolete.push(row.to_wire()));
    }

    /// Adds a step to the history, unless the entries in force are the same as before.
    fn record(&mut self, old: Option<Row>, new: Row) {
        let origin = self
            .origin
            .clone()
            .unwrap_or_else(|| ChangeOrigin { at: new.stamp, by: new.by.clone() });
        let (key, is_erasure) = (new.key.clone(), new.is_erasure());
        let [before, after] = [old, Some(new)].map(|row| row?.at(origin.at));
        if is_erasure || !Row::have_same_listings(&before, &after) {
            self.push_step(HistoryStep { origin, key, before, after, more: None });
        }
    }

    fn push_step(&mut self, step: HistoryStep) {
        if let Some(step) = step.censored(&self.erasures) {
            let value = step.value();
            self.steps.entry(step.origin).or_default().push(value);
        }
    }

    /// Records a clock reading. After [`READINGS_PER_SWEEP`] of them it returns the earliest, a
    /// time that has surely passed, and starts over.
    pub fn note_clock(&mut self, now: Timestamp) -> Option<Timestamp> {
        let (before, earliest) = self.meta.clock_readings;
        let earliest = if before == 0 { now } else { now.min(earliest) };
        let are_enough = before >= READINGS_PER_SWEEP;
        self.meta.clock_readings = (if are_enough { 0 } else { before + 1 }, earliest);
        are_enough.then_some(earliest)
    }

    /// Deletes up to [`ROWS_PER_SWEEP`] rows that were no longer needed at `then`. Returns whether
    /// any was due.
    pub fn sweep(&mut self, then: Timestamp) -> bool {
        let state = self.state.clone();
        let due = state.due_from(Timestamp::FIRST).take_while(|(time, _)| *time <= then);
        for (time, key) in due.take(ROWS_PER_SWEEP) {
            self.due.insert(due_key(time, &key), None);
            if let Some(row) = self.get(&key).filter(|row| row.needed_until <= then) {
                self.remove(&row);
            }
        }
        !self.due.is_empty()
    }

    /// Deletes the history steps from before `since`.
    pub fn trim_history(&mut self, since: Timestamp) {
        let mut oldest = None;
        self.history.extend(self.state.maps[HISTORY].scan("", |key, value| {
            match HistoryStep::parse(value).map(|step| step.origin.at).filter(|&at| at >= since) {
                Some(at) => oldest = Some(at.min(oldest.unwrap_or(at))),
                None => return Some((key.to_owned(), None)),
            }
            None
        }));
        self.meta.oldest_step = oldest;
        self.is_purge |= !self.history.is_empty();
    }

    pub fn has_changed(&self) -> bool {
        self.meta != self.state.meta || !self.rows.updates.is_empty() || !self.due.is_empty()
    }

    /// Numbers the new history steps, drops the oldest changes past the limit, and returns the
    /// commit.
    pub fn finish(mut self) -> Commit {
        let mut updates = Vec::new();
        for (ChangeOrigin { at, .. }, steps) in self.steps {
            let prefix = format!("{:0STEP_DIGITS$x}", self.meta.next_step);
            self.meta.next_step += steps.len() as u64;
            self.meta.oldest_step = Some(at.min(self.meta.oldest_step.unwrap_or(at)));
            let numbered = steps.into_iter().enumerate();
            updates
                .extend(numbered.map(|(number, it)| (format!("{prefix}{number:06x}"), Some(it))));
        }
        let history = &self.state.maps[HISTORY];
        if let Some(first_kept) = self.meta.next_step.checked_sub(HISTORY_STEPS)
            && let Some((key, _)) = history.last_up_to(&format!("{first_kept:0STEP_DIGITS$x}~"))
        {
            let keys = history.scan("", |key, _| Some(key.to_owned()));
            let older = keys.take_while(|other| other.get(..STEP_DIGITS) < key.get(..STEP_DIGITS));
            updates.extend(older.map(|key| (key, None)));
        }
        // Building a map from sorted runs is much quicker than inserting each key.
        self.history.append(&mut Updates::from_iter(updates));
        let meta =
            Meta { generation: self.meta.generation + 1, committed_at: self.now, ..self.meta };
        Commit { meta, updates: [self.rows.updates, self.due, self.history] }
    }
}
