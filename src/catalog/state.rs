//! What is known about one list between the jobs that read it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use anyhow::Result;

use super::hold::Size;
use super::served::Note;
use super::stamp::Stamps;
use super::workers::Lane;
use crate::config::ListSettings;
use crate::engine::List;
use crate::index::Layered;

/// What a source held at one time.
pub type Version = Arc<Layered>;

/// A version, ready to be asked under a list's rules.
#[derive(Clone)]
pub struct Serving {
    pub version: Version,
    pub list: List,
    pub since: SystemTime,
}

impl Serving {
    /// Takes over from `previous` what need not be built again.
    pub fn new(settings: &ListSettings, version: Version, previous: Option<&Self>) -> Result<Self> {
        let list = List::new(settings.rules.clone(), version.clone(), previous.map(|it| &it.list))?;
        let same = previous.filter(|previous| Arc::ptr_eq(&previous.version, &version));
        Ok(Self { since: same.map_or(SystemTime::now(), |it| it.since), version, list })
    }

    /// The same version under these settings' rules.
    pub fn under(self, settings: &ListSettings) -> Result<Self> {
        match *self.list.rules() == settings.rules {
            true => Ok(self),
            false => Self::new(settings, self.version.clone(), Some(&self)),
        }
    }

    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.version, &other.version)
    }
}

/// Why the last read of a source failed.
#[derive(Clone)]
pub struct Trouble {
    /// Without secrets.
    pub cause: String,
    /// Of the version that is held back, if that is why.
    pub held: Option<Size>,
}

#[derive(Default)]
pub struct State {
    /// The source's latest version. It serves unless the reload that read it has failed.
    pub last: Option<Serving>,
    /// For the next generation.
    pub offered: Option<Serving>,
    /// To be logged once that is in force.
    pub news: Vec<String>,
    pub trouble: Option<Trouble>,
    /// Whether the stored copy has been looked for.
    pub is_opened: bool,
    /// Whether a start or a reload has come to it before.
    pub was_loaded: bool,
    /// Whether this process has ever read the source itself.
    pub was_read: bool,
    /// As it stands in the state directory.
    pub note: Option<Note>,
    /// Whether it is known that no copy is kept for a hold.
    pub has_no_copy: bool,

    /// Reads that wait or run, and the lane of the latest.
    pub reads: usize,
    pub lane: Option<Arc<Lane>>,
    pub is_in_upkeep: bool,
    /// Whether its stall has been logged.
    pub is_known_stalled: bool,
    /// When the source is to be read, whether or not it seems changed.
    pub due_at: Option<Instant>,
    /// The list rests until then, so that a file that grows all the time is read in batches.
    pub rests_until: Option<Instant>,
    pub upkeep_rests_until: Option<Instant>,
    /// In a row.
    pub failures: u32,
    /// Damage that outlasted a read is retried only when the next read is due.
    pub stayed_damaged: bool,
    /// When a server or a command last confirmed or replaced the version.
    pub fresh_at: Option<SystemTime>,
    pub files: Files,
}

/// The part that only a local source has. Stamps are missing if the source is.
#[derive(Default)]
pub struct Files {
    /// The source's path without links.
    pub real_path: Option<PathBuf>,
    /// At the last look.
    pub seen: Option<Stamps>,
    /// Before the last read that came to an end.
    pub read: Option<Stamps>,
    /// When the source first had to be waited for.
    pub unsettled_since: Option<Instant>,
}

impl State {
    pub fn may_read(&self, now: Instant) -> bool {
        self.reads == 0 && self.rests_until.is_none_or(|until| until <= now)
    }

    pub fn offer_last(&mut self) {
        self.offered = self.last.clone();
    }

    pub fn held(&self) -> Option<&Size> {
        self.trouble.as_ref()?.held.as_ref()
    }
}
