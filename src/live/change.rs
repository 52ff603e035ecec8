//! A requested change of the live entries, and the counts of what it did.

use std::fmt;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use super::error::LiveError;
use super::timestamp::Timestamp;
use crate::entry::Entry;
use crate::list::parse_entry;

/// The most additions and removals that one change can hold.
pub const MAX_CHANGE_ENTRIES: usize = 1_000_000;

/// An entry with all that is stored about it. Adding one from a listing or backup restores it
/// whole.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LiveEntry {
    /// A line as in a block list, such as `example.com` or `boss@example.com OK`.
    pub entry: String,
    /// Whether the entry outranks others, as those of a final list do.
    #[serde(rename = "final", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_final: bool,
    /// Whether the entry is in the list `learned`, which ranks below all that a person wrote.
    #[serde(rename = "learned", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_learned: bool,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub note: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<Timestamp>,
    /// The author. If empty, it is the author of the change.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub by: String,
    /// When it was added. If unset, it is the time of the change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub added: Option<Timestamp>,
    /// Entries for the same value that come back in force, one after the other, when this one
    /// expires.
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

/// Additions and removals that are applied together or not at all.
///
/// An entry is identified by its value and conditions. So adding it again replaces its action
/// and expiry, and removing it needs no action. An entry that expires sooner than the one that it
/// replaces only covers that one until then.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    /// The author, for the history.
    pub by: String,
    pub add: Vec<LiveEntry>,
    pub remove: Vec<String>,
}

/// How many entries a change has affected, and in what way.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub added: usize,
    /// Entries that existed with another action, note or expiry.
    pub updated: usize,
    pub unchanged: usize,
    /// Entries from an export that have expired since.
    pub expired: usize,
    pub removed: usize,
    /// Entries that were to be removed, but do not exist.
    pub absent: usize,
    /// Entries that come back in force when an added one expires.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub covered: usize,
    /// Entries that are back in force, since the one that covered them was removed.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub uncovered: usize,
    /// Entries from an export whose address was forgotten since.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub forgotten: usize,
    /// Entries that were not undone, because a later change has touched them.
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

/// Parses text that only names an entry, as in `remove`. A lone word or `*` needs no action there.
pub fn parse_entry_name(text: &str) -> Result<Entry<'static>, LiveError> {
    parse_entry(text).or_else(|problem| {
        parse_entry(&format!("{text} BLOCK")).map_err(|_| LiveError::BadEntry(problem))
    })
}
