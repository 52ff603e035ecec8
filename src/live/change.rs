//! What callers ask for, and what they are told.

use std::fmt;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use super::{LiveError, Moment};
use crate::entry::Entry;
use crate::list::parse_entry;

/// Additions and removals in one change.
pub const MAX_CHANGE_ENTRIES: usize = 1_000_000;

/// An entry with all that is kept about it. Adding one that was listed restores it whole.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LiveEntry {
    /// A line as in a block list, such as `example.com` or `boss@example.com OK`.
    pub entry: String,
    /// It outranks as the entries of a final list do.
    #[serde(rename = "final", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_final: bool,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub note: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<Moment>,
    /// Leave it empty for the author of the change.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub by: String,
    /// Leave it empty for the time of the change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub added: Option<Moment>,
    /// The entries for the same value that are back, one after the other, when this one expires.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub covers: Vec<LiveEntry>,
}

impl LiveEntry {
    pub fn new(entry: impl ToString) -> Self {
        Self { entry: entry.to_string(), ..Self::default() }
    }

    pub fn parsed(&self) -> Result<Entry<'static>, LiveError> {
        parse_entry(&self.entry).map_err(LiveError::BadEntry)
    }
}

/// Is applied whole or not at all. An entry is known by its sender and conditions, so adding it
/// again replaces its action, note and expiry, and removing it needs no action. One that expires
/// sooner than the entry before it only covers that.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    /// Who asks, for the history.
    pub by: String,
    pub add: Vec<LiveEntry>,
    pub remove: Vec<String>,
}

/// What a change did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub added: usize,
    /// Were there with another action, note or expiry.
    pub updated: usize,
    pub unchanged: usize,
    /// Came from an export, and have expired since.
    pub expired: usize,
    pub removed: usize,
    /// Were to be removed, but are no live entries.
    pub absent: usize,
    /// Are back when an added one expires.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub covered: usize,
    /// Were covered by a removed one.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub uncovered: usize,
    /// Came from an export, and their address was forgotten since.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub forgotten: usize,
    /// Were not undone, for a later change has touched them.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub changed_since: usize,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.added += other.added;
        self.updated += other.updated;
        self.unchanged += other.unchanged;
        self.expired += other.expired;
        self.removed += other.removed;
        self.absent += other.absent;
        self.covered += other.covered;
        self.uncovered += other.uncovered;
        self.forgotten += other.forgotten;
        self.changed_since += other.changed_since;
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let counts = [
            (self.added, "added"),
            (self.updated, "updated"),
            (self.unchanged, "already there"),
            (self.expired, "expired since the export"),
            (self.removed, "removed"),
            (self.absent, "not among the live entries"),
            (self.covered, "covered for that time and back afterwards"),
            (self.uncovered, "that it covered back in force"),
            (self.forgotten, "forgotten since the export"),
            (self.changed_since, "changed since and left as it is"),
        ];
        let counts = counts.iter().filter(|(count, _)| *count > 0);
        let parts: Vec<_> = counts.map(|(count, what)| format!("{count} {what}")).collect();
        if parts.is_empty() { f.write_str("no entries") } else { f.write_str(&parts.join(", ")) }
    }
}

/// Reads an entry that is only named, so that a lone word or star needs no action after it.
pub fn parse_subject(text: &str) -> Result<Entry<'static>, LiveError> {
    parse_entry(text).or_else(|problem| {
        parse_entry(&format!("{text} BLOCK")).map_err(|_| LiveError::BadEntry(problem))
    })
}
