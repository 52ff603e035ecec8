//! The state of the store and the fleet, for `status`, `doctor` and the metrics.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::error::MEND_STORE;
use super::timestamp::Timestamp;
use crate::entry::FieldSet;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LiveStatus {
    #[serde(default)]
    pub state: LiveState,
    pub entries: usize,
    /// The entries of the list `learned`, which `entries` does not count.
    #[serde(default)]
    pub learned: usize,
    /// The fields that the entries can match.
    #[serde(default)]
    pub fields: FieldSet,
    /// Why the store cannot be read, or else why the last write to it failed.
    pub error: Option<String>,
    /// The latest repair since the daemon started.
    #[serde(default)]
    pub repair: Option<Repair>,
    pub fleet: Option<FleetStatus>,
}

/// Whether verdicts include all live entries. If not, mail that would be blocked is deferred.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LiveState {
    #[default]
    Current,
    /// This node has never had its fleet's entries.
    Awaited,
    Unreadable,
}

const DEFERRING: &str = "mail that would be blocked is deferred";

impl LiveState {
    pub const ALL: [Self; 3] = [Self::Current, Self::Awaited, Self::Unreadable];

    pub fn name(self) -> &'static str {
        match self {
            Self::Current => "current",
            Self::Awaited => "awaited",
            Self::Unreadable => "unreadable",
        }
    }

    pub(super) fn unreadable(cause: &str) -> String {
        format!(
            "the live entries cannot be read: {cause}. The lists serve, but {DEFERRING}; {MEND_STORE}"
        )
    }
}

impl LiveStatus {
    /// Says why live entries are missing from the verdicts, if any are.
    pub fn trouble(&self) -> Option<String> {
        match self.state {
            LiveState::Current => None,
            LiveState::Awaited => {
                Some(format!("until this node has the fleet's entries, {DEFERRING}"))
            }
            LiveState::Unreadable => self.error.as_deref().map(LiveState::unreadable),
        }
    }

    /// Why the last write to the store failed.
    pub fn write_error(&self) -> Option<&String> {
        self.error.as_ref().filter(|_| self.state != LiveState::Unreadable)
    }
}

/// A recovery of the entries from another copy, because the store's files were missing or damaged.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Repair {
    pub at: Timestamp,
    pub cause: String,
    /// The copy that was used: a file, parts of both files, or `memory`.
    pub source: String,
    /// The time of the last commit in that copy.
    pub as_of: Timestamp,
    /// If false, changes after `as_of` are lost.
    pub is_complete: bool,
}

impl Repair {
    pub(super) fn new(cause: String, source: &str, as_of: Timestamp, is_complete: bool) -> Self {
        Self { at: Timestamp::now(), cause, source: source.into(), as_of, is_complete }
    }
}

impl fmt::Display for Repair {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { cause, source, as_of, .. } = self;
        write!(f, "the live store was restored from {source}, as of {as_of}, because {cause}")?;
        if self.is_complete { Ok(()) } else { f.write_str("; any later changes are lost") }
    }
}

impl fmt::Display for LiveStatus {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "live entries: {}", self.entries)?;
        if !self.fields.is_empty() {
            write!(f, " ({})", self.fields)?;
        }
        self.write_error().iter().try_for_each(|it| write!(f, "; the last change failed: {it}"))?;
        if self.learned > 0 {
            write!(f, "\nlearned entries: {}", self.learned)?;
        }
        self.trouble().iter().try_for_each(|trouble| write!(f, "\nNOT READY: {trouble}"))?;
        self.repair.iter().try_for_each(|repair| write!(f, "\nat {} {repair}", repair.at))?;
        self.fleet.iter().try_for_each(|fleet| write!(f, "\n{fleet}"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FleetStatus {
    /// The server's URL, without its password.
    pub server: String,
    /// When this node last had all of the server's entries.
    pub in_step_at: Option<Timestamp>,
    /// Why this node does not follow the server now.
    pub error: Option<String>,
    /// Whether the server's settings let it evict the fleet's keys.
    #[serde(default)]
    pub may_evict: bool,
}

impl FleetStatus {
    pub fn is_in_step(&self) -> bool {
        self.in_step_at.is_some() && self.error.is_none()
    }
}

impl fmt::Display for FleetStatus {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "fleet at {}: ", self.server)?;
        match (&self.error, self.in_step_at) {
            (None, Some(_)) if self.may_evict => {
                f.write_str("in step, but the server may evict keys")
            }
            (None, Some(_)) => f.write_str("in step"),
            (None, None) => f.write_str("catching up"),
            (Some(error), Some(then)) => write!(f, "out of step since {then}: {error}"),
            (Some(error), None) => write!(f, "not reached yet: {error}"),
        }
    }
}
