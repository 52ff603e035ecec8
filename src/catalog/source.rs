//! The interface between the scheduler and the places that lists come from.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;

use super::cache::{Cache, Purpose};
use super::hold::{Accepted, HeldBack, Jumps, Size};
use super::pending::Fold;
use super::served::{Note, Served};
use super::state::{Serving, State, Version};
use super::watch::{Activity, Watcher};
use super::workers::{LongTurnGuard, STALLED_AFTER, Turn, TurnGuard};
use crate::config::ListSettings;
use crate::index::IndexError;
use crate::parallel::lock;

/// Files, a feed or a command. One object serves a list for as long as its name, source and
/// compile options stay the same. Only `upkeep` runs beside another job of the same list.
pub trait Source: Send + Sync {
    /// The last good copy in the state directory. Called once, first, and never touches the source.
    fn stored(&self, job: &Job) -> Result<Option<Version>>;

    /// Reads the source. A new version goes through [`Job::admit`] before it replaces anything on
    /// disk, and then to [`Job::serve`].
    fn read(&self, job: &Job) -> Result<Outcome>;

    /// Of the stored copy, for a source that is read at intervals. Asked after `stored`.
    fn freshness(&self, _job: &Job) -> Option<Freshness> {
        None
    }

    /// When `upkeep` is wanted next. Asked several times a second, so it must not wait.
    fn upkeep_due(&self) -> Option<Instant> {
        None
    }

    /// Long work that reads need not wait for, such as a fold. Its last step is
    /// [`Job::exclusively`], and then [`Job::serve`].
    fn upkeep(&self, _job: &Job) -> Result<()> {
        Ok(())
    }

    /// For errors and skipped lines, which may quote what a server or a program has said.
    fn hide_secrets(&self, text: &str) -> String {
        text.into()
    }

    /// What a command said on its last run.
    fn stderr(&self) -> Option<String> {
        None
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The list's last version is what the source holds.
    Done,
    /// A file is being written, and is to be read again in a moment.
    Unsettled,
}

pub struct Freshness {
    /// When the source last confirmed the copy.
    pub at: SystemTime,
    /// Whether the copy is as good as a new one until its `refresh` is over.
    pub may_wait: bool,
}

/// The context of an error after which the source must be left alone for a time.
#[derive(Debug, thiserror::Error)]
#[error("asked to wait for {}", humantime::format_duration(*.0))]
pub struct RetryAfter(pub Duration);

#[derive(Debug, thiserror::Error)]
#[error(
    "its source has not answered for {} seconds, as if it were a pipe or on a hung mount",
    STALLED_AFTER.as_secs()
)]
pub struct Stalled;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    /// A start, a reload or one command. Everything is checked, and no writer is waited for.
    Load,
    /// A file event, a poll, a timer or damage.
    Update,
}

/// What the jobs of one list share.
#[derive(Default)]
pub struct Slot {
    pub state: Mutex<State>,
    pub activity: Arc<Mutex<Activity>>,
    /// Held for a read.
    pub turn: Turn,
}

/// What the jobs of all lists share.
#[derive(Default)]
pub struct Common {
    pub watcher: Watcher,
    pub long_turn: Turn,
}

pub struct Job<'a> {
    pub list: &'a ListSettings,
    pub cache: &'a Cache,
    pub occasion: Occasion,
    pub(super) accepted: Accepted,
    pub(super) slot: &'a Slot,
    pub(super) common: &'a Common,
}

impl Job<'_> {
    /// What this source last gave, from `stored` or through [`Self::serve`].
    pub fn last(&self) -> Option<Version> {
        lock(&self.slot.state).last.as_ref().map(|last| last.version.clone())
    }

    /// Of [`Self::last`].
    pub fn entries(&self) -> u64 {
        self.last().map_or(0, |last| last.summary().entries)
    }

    pub fn admit(&self, size: Size) -> Result<(), HeldBack> {
        let jumps = Jumps::of(self.list, self.cache);
        let admitted = self.accepted.admit(self.list, size.clone());
        admitted.or_else(|held| if jumps.is_rollback(&size) { Ok(()) } else { Err(held) })?;
        jumps.note(&size);
        Ok(())
    }

    /// For `stored`: the version at `index_path`, or else the one that was kept for a hold.
    pub fn open_stored(&self, index_path: &Path) -> Result<Version, IndexError> {
        let served = Served::of(self.list, self.cache);
        lock(&self.slot.state).note = served.note();
        let copy = || (!index_path.exists()).then(|| served.copy()).flatten();
        self.cache.open(index_path).or_else(|error| copy().ok_or(error))
    }

    /// [`Self::admit`] for a version that is not a feed's, and is to be stored at `new.index_path`.
    /// The hold outlasts the loss of the stored version.
    pub fn admit_own(&self, new: &Note, emptied: Option<String>) -> Result<(), HeldBack> {
        let (name, last) = (&self.list.rules.name, self.last());
        let note = lock(&self.slot.state).note.clone();
        let note = note.filter(|note| last.is_none() && note.has_lost_bytes(new.bytes));
        let before = note.as_ref().map_or(self.entries(), |note| note.entries);
        let Err(held) = self.admit(Size { before, after: new.entries, emptied }) else {
            return Ok(());
        };
        if let Some(note) = note.as_ref().filter(|_| !new.index_path.exists())
            && let Ok(version) = self.cache.open(&note.index_path)
        {
            _ = self.serve(version, None);
        }
        if let Some(last) = self.last() {
            let index_path = &note.as_ref().unwrap_or(new).index_path;
            lock(&self.slot.state).has_no_copy = false;
            if let Err(error) = Served::of(self.list, self.cache).keep(&last, index_path) {
                tracing::warn!("list {name}: cannot keep a copy of what serves: {error:#}");
            }
        } else if !self.list.is_needed_to_block() {
            // A part of a block list is better than none of it.
            let after = new.entries;
            tracing::warn!("list {name}: shrank from {before} to {after} entries, and has no copy");
            return Ok(());
        }
        Err(held)
    }

    /// Is told of each version that is served after [`Self::admit_own`], or has only grown.
    pub fn note_served(&self, new: Note) {
        let is_noted = lock(&self.slot.state).note.as_ref().is_some_and(|old| old.is_near(&new));
        if !is_noted && self.cache.purpose == Purpose::Serving {
            Served::of(self.list, self.cache).write(&new);
            lock(&self.slot.state).note = Some(new);
        }
    }

    /// After a read that has succeeded.
    pub(super) fn end_hold(&self) {
        let has_no_copy = std::mem::replace(&mut lock(&self.slot.state).has_no_copy, true);
        if !has_no_copy && self.cache.purpose == Purpose::Serving {
            Served::of(self.list, self.cache).drop_copy();
        }
    }

    /// Hands over a new version. `news` is logged once it is in force.
    pub fn serve(&self, version: Version, news: impl Into<Option<String>>) -> Result<()> {
        let previous = lock(&self.slot.state).last.clone();
        let serving = Serving::new(self.list, version, previous.as_ref())?;
        let mut state = lock(&self.slot.state);
        if self.occasion == Occasion::Update {
            state.offered = Some(serving.clone());
        }
        state.last = Some(serving);
        state.news.extend(news.into());
        Ok(())
    }

    /// Whether the file may be half written. The wait for that is bounded.
    pub fn must_wait_for(&self, file: &Path) -> bool {
        if self.occasion == Occasion::Load {
            return false;
        }
        self.common.watcher.deliver();
        let since = lock(&self.slot.state).files.unsettled_since;
        lock(&self.slot.activity)
            .must_wait_for(file, since.map_or(Duration::ZERO, |it| it.elapsed()))
    }

    /// For `upkeep`: has the source read soon, although it does not seem changed.
    pub fn read_again(&self) {
        // After a read that runs now, which sets this time as it ends.
        let _turn = self.exclusively();
        lock(&self.slot.state).due_at = Some(Instant::now());
    }

    /// To be held for a large compile or fold. Each takes every core, so they take turns.
    pub fn long_turn(&self) -> LongTurnGuard<'_> {
        self.common.long_turn.take_for_long()
    }

    /// For `upkeep`: folds the last version, which is stored at `path`, if its layer is large.
    pub fn fold(&self, path: &Path) -> Result<()> {
        let turn = self.long_turn();
        let Some(from) = self.last().filter(|last| last.wants_fold()) else { return Ok(()) };
        let fold = Fold::run(self.list, from, path)?;
        drop(turn);
        let _turn = self.exclusively()?;
        match self.last().map(|now| fold.commit(&now)).transpose()?.flatten() {
            Some(folded) => self.serve(folded, "folded its changes into a new index".to_owned()),
            None => Ok(()),
        }
    }

    /// Keeps reads of the list out. A read has this already; `upkeep` must first give up its
    /// [`Self::long_turn`], for which a read may be waiting.
    pub fn exclusively(&self) -> Result<TurnGuard<'_>, Stalled> {
        self.slot.turn.take().ok_or(Stalled)
    }
}
