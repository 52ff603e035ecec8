//! The contents of the store at one moment, and the commit that leads to the next state.

use serde::{Deserialize, Serialize};

use super::erasure::Erasures;
use super::history::HistoryStep;
use super::row::{self, Row};
use super::sorted_map::{Editor, SortedMap, Updates};
use super::timestamp::Timestamp;

/// The map from [`Row::key`] to [`Row::value`].
pub const ROWS: usize = 0;
/// The index of expiry times. Its keys are each of [`Row::due_times`] and the row's key; it has no
/// values.
const DUE: usize = 1;
/// The map of numbered [`HistoryStep`]s.
pub const HISTORY: usize = 2;
pub const MAPS: usize = 3;
const DUE_DIGITS: usize = 12;
/// A commit with this many history updates packs them on a second thread, beside the rows.
const LEAST_STEPS_FOR_A_THREAD: usize = 10_000;

/// What the store holds besides its maps. Each commit carries all of it, as JSON.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Meta {
    /// The number of commits so far.
    pub generation: u64,
    pub committed_at: Timestamp,
    /// The id of the last event of the fleet's stream that has been merged. It is empty if the rows
    /// have to be compared with the server's, and `None` if the store has never been part of a
    /// fleet.
    pub cursor: Option<String>,
    /// Whether the store has ever held all of a fleet's entries.
    pub has_synced: bool,
    /// How often the clock was read since the last sweep, and the earliest time that it gave.
    pub clock_readings: (u64, Timestamp),
    /// The number of the next history step.
    pub next_step: u64,
    /// The time of the oldest history step, or an earlier one.
    pub oldest_step: Option<Timestamp>,
    /// The last [`Erasures::version`] that was applied to the other files of the state directory.
    pub erasures_passed_on: u64,
}

/// The difference between one state and the next.
#[derive(Default)]
pub struct Commit {
    pub meta: Meta,
    pub updates: [Updates; MAPS],
}

/// An immutable version of the store's contents.
#[derive(Default)]
pub struct State {
    pub meta: Meta,
    pub maps: [SortedMap; MAPS],
    /// The erasures among the rows, for quick look-up.
    pub erasures: Erasures,
}

pub fn due_key(time: Timestamp, key: &str) -> String {
    format!("{:0DUE_DIGITS$x}{key}", time.millis())
}

impl State {
    pub fn new(meta: Meta, maps: [SortedMap; MAPS]) -> Self {
        let mut state = Self { meta, maps, erasures: Erasures::default() };
        let rows = state.rows_from(row::ERASURE_PREFIX).take_while(Row::is_erasure);
        state.erasures = rows.collect();
        state
    }

    /// The state after the commit.
    pub fn with(&self, commit: &Commit) -> Self {
        let next = |map: usize| self.maps[map].with(&commit.updates[map]);
        let maps = match commit.updates[HISTORY].len() < LEAST_STEPS_FOR_A_THREAD {
            true => std::array::from_fn(next),
            false => std::thread::scope(|scope| {
                let history = scope.spawn(|| next(HISTORY));
                [next(ROWS), next(DUE), history.join().expect("packing does not panic")]
            }),
        };
        Self::new(commit.meta.clone(), maps)
    }

    pub fn row(&self, key: &str) -> Option<Row> {
        Row::from_parts(key, &self.maps[ROWS].get(key)?)
    }

    /// Returns a caching [`Self::row`] for many keys. It is fastest if they come in order.
    pub fn row_reader(&self) -> impl FnMut(&str) -> Option<Row> {
        let mut rows = Editor::default();
        move |key| Row::from_parts(key, rows.get(&self.maps[ROWS], key)?)
    }

    /// The rows from this key on, including those of removed and expired entries.
    pub fn rows_from<'a>(&'a self, key: &str) -> impl Iterator<Item = Row> + use<'a> {
        self.maps[ROWS].scan(key, Row::from_parts)
    }

    /// The rows whose keys begin with `prefix`.
    pub fn rows_under<'a>(&'a self, prefix: &str) -> impl Iterator<Item = Row> + use<'a> {
        let prefix = prefix.to_owned();
        self.rows_from(&prefix).take_while(move |row| row.key.starts_with(&prefix))
    }

    /// The staff and panel rows of one recipient.
    pub fn rows_for<'a>(&'a self, recipient: &'a str) -> impl Iterator<Item = Row> {
        self.rows_from(recipient).take_while(|row| row::is_for(&row.key, recipient))
    }

    /// The history, oldest first.
    pub fn steps(&self) -> impl DoubleEndedIterator<Item = HistoryStep> {
        self.maps[HISTORY].scan("", |_, value| HistoryStep::parse(value))
    }

    /// The keys of the rows that are due at this time or later, each with its time.
    pub fn due_from(&self, time: Timestamp) -> impl Iterator<Item = (Timestamp, String)> {
        self.maps[DUE].scan(&due_key(time, ""), |due, _| {
            let (time, key) = due.split_at_checked(DUE_DIGITS)?;
            Some((Timestamp::from_millis(u64::from_str_radix(time, 16).ok()?), key.into()))
        })
    }
}
