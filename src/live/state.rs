//! All that the store holds at one moment, and the commit that leads to the next.

use serde::{Deserialize, Serialize};

use super::Moment;
use super::erasure::Erasures;
use super::row::{self, Row};
use super::sorted_map::{Editor, SortedMap, Updates};

/// [`Row::key`] to [`Row::value`].
pub const ROWS: usize = 0;
/// Each of [`Row::due_times`] with the key of its row, and no value.
pub const DUE: usize = 1;
/// Numbered [`super::history::Step`]s.
pub const HISTORY: usize = 2;
pub const MAPS: usize = 3;
const DUE_DIGITS: usize = 12;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Meta {
    /// Counts commits.
    pub generation: u64,
    pub committed_at: Moment,
    /// The last event of the fleet's stream that is merged here, or an empty text if the rows have
    /// to be compared with the server's. It is there once the store has been part of a fleet.
    pub cursor: Option<String>,
    /// It has had all of a fleet's entries.
    pub has_synced: bool,
    /// How often the clock was read since the last sweep, and the earliest time that it gave.
    pub clock_readings: (u64, Moment),
    pub next_step: u64,
    /// No step of the history is older.
    pub oldest_step: Option<Moment>,
    /// The [`Erasures::version`] that all else in the state directory has been cleared of.
    pub erasures_passed_on: u64,
}

#[derive(Default)]
pub struct Commit {
    pub meta: Meta,
    pub updates: [Updates; MAPS],
}

#[derive(Default)]
pub struct State {
    pub meta: Meta,
    pub maps: [SortedMap; MAPS],
    /// Those among the rows.
    pub erasures: Erasures,
}

pub fn due_key(time: Moment, key: &str) -> String {
    format!("{:0DUE_DIGITS$x}{key}", time.millis())
}

impl State {
    pub fn new(meta: Meta, maps: [SortedMap; MAPS]) -> Self {
        let mut state = Self { meta, maps, erasures: Erasures::default() };
        let rows = state.rows_from(row::ERASURE_PREFIX).take_while(Row::is_erasure);
        state.erasures = rows.collect();
        state
    }

    pub fn with(&self, commit: &Commit) -> Self {
        let maps = std::array::from_fn(|map| self.maps[map].with(&commit.updates[map]));
        Self::new(commit.meta.clone(), maps)
    }

    pub fn row(&self, key: &str) -> Option<Row> {
        Row::from_parts(key, &self.maps[ROWS].get(key)?)
    }

    /// [`Self::row`] for many keys, best in their order.
    pub fn row_reader(&self) -> impl FnMut(&str) -> Option<Row> {
        let mut rows = Editor::default();
        move |key| Row::from_parts(key, rows.get(&self.maps[ROWS], key)?)
    }

    /// Also those of removed and expired entries.
    pub fn rows_from<'a>(&'a self, key: &str) -> impl Iterator<Item = Row> + use<'a> {
        self.maps[ROWS].scan(key, Row::from_parts)
    }

    pub fn rows_for<'a>(&'a self, recipient: &'a str) -> impl Iterator<Item = Row> {
        self.rows_from(recipient).take_while(|row| row::is_for(&row.key, recipient))
    }

    /// The keys of the rows that are due at this time or later, each with its time.
    pub fn due_from(&self, time: Moment) -> impl Iterator<Item = (Moment, String)> {
        self.maps[DUE].scan(&due_key(time, ""), |due, _| {
            let (time, key) = due.split_at_checked(DUE_DIGITS)?;
            Some((Moment::from_millis(u64::from_str_radix(time, 16).ok()?), key.into()))
        })
    }
}
