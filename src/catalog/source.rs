//! The interface between the scheduler and the places that lists come from, and the state that a
//! list keeps between its jobs.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};

use super::cache::{Cache, Fold, Purpose};
use super::hold::{AcceptedShrink, HeldBack, HoldStore, RecentGrowth, SizeChange, SizeRecord};
use super::origin::has_true_lines;
use super::watch::{Activity, Stamps, Watcher};
use super::workers::{LockGuard, LongJobGuard, Pool, STALLED_AFTER, StallAwareLock};
use crate::config::ListSettings;
use crate::engine::List;
use crate::index::{IndexError, Layered};
use crate::parallel::lock;

/// Where a list comes from: files, a feed or a command. One object serves a list while its name,
/// source and compile options stay the same. Only `maintain` may run beside another job of the same
/// list.
pub trait Source: Send + Sync {
    /// Opens the last good copy in the state directory. It is called once, first, and must not
    /// touch the source.
    fn stored(&self, job: &SourceJob) -> Result<Option<Version>>;

    /// Reads the source. A new version goes through [`SourceJob::admit`] before it replaces anything on
    /// disk, and then to [`SourceJob::serve`].
    fn read(&self, job: &SourceJob) -> Result<ReadOutcome>;

    /// How fresh the stored copy is, for a source that is read at intervals. It is called after
    /// `stored`.
    fn freshness(&self, _job: &SourceJob) -> Option<Freshness> {
        None
    }

    /// When `maintain` should run next. `is_watched` is the setting `watch`. This is called several
    /// times a second, so it must not wait.
    fn maintenance_due(&self, _is_watched: bool) -> Option<Instant> {
        None
    }

    /// Does long work that reads need not wait for, such as a fold. It calls
    /// [`SourceJob::lock_reads`] before it serves the result.
    fn maintain(&self, _job: &SourceJob) -> Result<()> {
        Ok(())
    }

    /// Hides secrets in an error or a skipped line, which may quote a server or a program.
    fn hide_secrets(&self, text: &str) -> String {
        text.into()
    }

    /// What a command wrote to standard error on its last run.
    fn stderr(&self) -> Option<String> {
        None
    }
}

/// How a read that did not fail has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadOutcome {
    /// The list's last version is what the source holds.
    Done,
    /// A file is being written, and is to be read again in a moment.
    Unsettled,
}

/// The age of the stored copy of a feed or command.
pub struct Freshness {
    /// When the source last confirmed the copy.
    pub at: SystemTime,
    /// Whether the next read may wait until the copy is `refresh` old.
    pub may_wait: bool,
}

/// The context of an error from a server that has sent `Retry-After`.
#[derive(Debug, thiserror::Error)]
#[error("asked to wait for {}", humantime::format_duration(*.0))]
pub struct RetryAfter(pub Duration);

#[derive(Debug, thiserror::Error)]
#[error(
    "its source has not answered for {} seconds, as if it were a pipe or on a hung mount",
    STALLED_AFTER.as_secs()
)]
/// The error of a read that hangs.
pub struct Stalled;

/// Why a job runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// A start, a reload or a CLI command. Every byte is checked, and no writer is waited for.
    Load,
    /// A file event, a poll, a timer or damage.
    Update,
}

/// What the jobs of one list share.
#[derive(Default)]
pub struct ListContext {
    pub state: Mutex<LoadState>,
    /// The inotify events for the list's files.
    pub activity: Arc<Mutex<Activity>>,
    /// Held during a read.
    pub read_lock: StallAwareLock,
}

/// What the jobs of all lists share.
#[derive(Default)]
pub struct SharedContext {
    pub watcher: Watcher,
    /// See [`SourceJob::lock_cores`].
    pub cores_lock: StallAwareLock,
}

/// One read or one maintenance run of a list, with all that a [`Source`] needs for it.
pub struct SourceJob<'a> {
    pub list: &'a ListSettings,
    pub cache: &'a Cache,
    pub trigger: Trigger,
    pub(super) accepted: AcceptedShrink,
    pub(super) context: &'a ListContext,
    pub(super) shared: &'a SharedContext,
}

impl SourceJob<'_> {
    pub fn state(&self) -> MutexGuard<'_, LoadState> {
        lock(&self.context.state)
    }

    /// The source's latest version, from `stored` or from [`Self::serve`].
    pub fn last(&self) -> Option<Version> {
        self.state().last.as_ref().map(|last| last.version.clone())
    }

    /// The number of entries in [`Self::last`].
    pub fn entries(&self) -> u64 {
        self.last().map_or(0, |last| last.summary().entries)
    }

    /// Logs that the stored copy cannot serve, unless there simply is none.
    pub fn log_unusable_copy(&self, error: &IndexError) {
        if !matches!(error, IndexError::Io(cause) if cause.kind() == ErrorKind::NotFound) {
            let name = &self.list.rules.name;
            tracing::warn!("the cached index of list {name} is unusable; compiling it again");
        }
    }

    /// Fails if a version of this size must be held back.
    pub fn admit(&self, size: SizeChange) -> Result<(), HeldBack> {
        let growth = RecentGrowth::of(self.list, self.cache);
        let admitted = self.accepted.admit(self.list, size.clone());
        admitted.or_else(|held| if growth.is_rollback(&size) { Ok(()) } else { Err(held) })?;
        growth.note(&size);
        Ok(())
    }

    /// Opens the version at `index_path`, or else the copy that was kept for a hold.
    pub fn open_stored(&self, index_path: &Path) -> Result<Version, IndexError> {
        let holds = HoldStore::of(self.list, self.cache);
        self.state().size_record = holds.size_record();
        let copy = || if index_path.exists() { None } else { holds.copy() };
        Layered::open(index_path).or_else(|error| copy().ok_or(error)).map(Arc::new)
    }

    /// [`Self::admit`] for files and commands. If the new version is held back, this keeps a copy
    /// of the last one, so that the hold outlasts the loss of the cache.
    pub fn admit_or_keep_last(
        &self,
        new: &SizeRecord,
        emptied: Option<String>,
    ) -> Result<(), HeldBack> {
        let (name, last) = (&self.list.rules.name, self.last());
        let record = self.state().size_record.clone();
        let record = record.filter(|record| last.is_none() && record.has_lost_bytes(new.bytes));
        let before = record.as_ref().map_or(self.entries(), |record| record.entries);
        let Err(held) = self.admit(SizeChange { before, after: new.entries, emptied }) else {
            return Ok(());
        };
        if let Some(record) = record.as_ref().filter(|_| !new.index_path.exists())
            && let Ok(table) = Layered::open(&record.index_path)
        {
            _ = self.serve(Arc::new(table), None);
        }
        if let Some(last) = self.last() {
            let index_path = &record.as_ref().unwrap_or(new).index_path;
            self.state().has_no_copy = false;
            if let Err(error) = HoldStore::of(self.list, self.cache).keep(&last, index_path) {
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

    /// Records the size of a version from files or a command, once it is served.
    pub fn record_size(&self, new: SizeRecord) {
        let is_recorded = self.state().size_record.as_ref().is_some_and(|old| old.is_near(&new));
        if !is_recorded && self.cache.purpose == Purpose::Daemon {
            HoldStore::of(self.list, self.cache).write_size_record(&new);
            self.state().size_record = Some(new);
        }
    }

    /// Drops the copy that was kept for a hold, after a read has succeeded.
    pub(super) fn end_hold(&self) {
        let has_no_copy = std::mem::replace(&mut self.state().has_no_copy, true);
        if !has_no_copy && self.cache.purpose == Purpose::Daemon {
            HoldStore::of(self.list, self.cache).drop_copy();
        }
    }

    /// Makes `version` the list's latest. `message` is logged once it is published.
    pub fn serve(&self, version: Version, message: impl Into<Option<String>>) -> Result<()> {
        if self.cache.purpose == Purpose::Daemon {
            // From now on a miss must not touch the disk.
            let folder = self.cache.state_dir.display();
            version.load().with_context(|| format!("cannot load its index in {folder}"))?;
        }
        let previous = self.state().last.clone();
        let serving = LoadedList::new(self.list, version, previous.as_ref())?;
        let mut state = self.state();
        if self.trigger == Trigger::Update {
            state.queued = Some(serving.clone());
        }
        state.last = Some(serving);
        state.messages.extend(message.into());
        Ok(())
    }

    /// Whether the read must wait because the file may be half written. After a time limit this is
    /// false.
    pub fn must_wait_for(&self, file: &Path) -> bool {
        if self.trigger == Trigger::Load {
            return false;
        }
        self.shared.watcher.deliver();
        let since = self.state().files.unsettled_since;
        lock(&self.context.activity)
            .must_wait_for(file, since.map_or(Duration::ZERO, |it| it.elapsed()))
    }

    /// Asks for a read soon, although the source does not seem changed.
    pub fn read_again(&self) {
        // Waits for a running read, which would overwrite `due_at` as it ends.
        let _guard = self.lock_reads();
        self.state().due_at = Some(Instant::now());
    }

    /// Takes the lock for a large compile or fold. Each uses every core, so they run one at a time.
    pub fn lock_cores(&self) -> LongJobGuard<'_> {
        self.shared.cores_lock.take_for_long_job()
    }

    /// Folds the last version, which is stored at `path`, if its layer is large.
    pub fn fold(&self, path: &Path) -> Result<()> {
        let cores = self.lock_cores();
        let Some(from) = self.last().filter(|last| last.wants_fold()) else { return Ok(()) };
        let fold = Fold::run(self.list, from, path)?;
        drop(cores);
        let _guard = self.lock_reads()?;
        match self.last().map(|now| fold.commit(&now)).transpose()?.flatten() {
            Some(folded) => self.serve(folded, "folded its changes into a new index".to_owned()),
            None => Ok(()),
        }
    }

    /// Takes the lock that keeps other reads of the list out. [`Source::read`] is called with it
    /// held. `maintain` must first release [`Self::lock_cores`], for which a read may be waiting.
    pub fn lock_reads(&self) -> Result<LockGuard<'_>, Stalled> {
        self.context.read_lock.take().ok_or(Stalled)
    }
}

/// A list's entries as its source held them at one time.
pub type Version = Arc<Layered>;

/// A version, prepared for look-ups under a list's rules.
#[derive(Clone)]
pub struct LoadedList {
    pub version: Version,
    pub list: List,
    pub since: SystemTime,
}

impl LoadedList {
    /// Prepares the version. It reuses the compiled patterns of `previous` if they are the same.
    pub fn new(settings: &ListSettings, version: Version, previous: Option<&Self>) -> Result<Self> {
        let list = List::new(settings.rules.clone(), version.clone(), previous.map(|it| &it.list))?;
        let list = list.with_true_lines(has_true_lines(&version));
        let same = previous.filter(|previous| Arc::ptr_eq(&previous.version, &version));
        Ok(Self { since: same.map_or(SystemTime::now(), |it| it.since), version, list })
    }

    /// Prepares this version again if the list's rules have changed.
    pub fn with_rules_of(self, settings: &ListSettings) -> Result<Self> {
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
pub struct ReadFailure {
    /// The message, with secrets hidden.
    pub cause: String,
    /// The size of the version that is held back, if a hold is the cause.
    pub held: Option<SizeChange>,
}

/// What is known about one list between the jobs that read it.
#[derive(Default)]
pub struct LoadState {
    /// The source's latest version. It serves unless the reload that read it has failed.
    pub last: Option<LoadedList>,
    /// The version that the next generation will serve.
    pub queued: Option<LoadedList>,
    /// Log messages that wait until `queued` is published.
    pub messages: Vec<String>,
    pub failure: Option<ReadFailure>,
    /// Set when a CLI command has read a version that a daemon would not serve.
    pub held_by_daemon: Option<HeldBack>,
    /// Whether the stored copy has been looked for.
    pub is_opened: bool,
    /// Whether a start or a reload has handled this list before.
    pub was_loaded: bool,
    /// Whether this process has ever read the source itself.
    pub was_read: bool,
    /// The size record, as it is stored in the state directory.
    pub size_record: Option<SizeRecord>,
    /// Whether it is known that no copy is kept for a hold.
    pub has_no_copy: bool,

    /// The number of reads that are queued or running.
    pub reads: usize,
    /// The pool of the latest read.
    pub pool: Option<Arc<Pool>>,
    pub is_in_maintenance: bool,
    /// Whether the stall of the running read has been logged.
    pub is_known_stalled: bool,
    /// When the source is to be read, whether or not it seems changed.
    pub due_at: Option<Instant>,
    /// No read starts before this time, so that a file that grows all the time is read in batches.
    pub paused_until: Option<Instant>,
    pub maintenance_paused_until: Option<Instant>,
    /// The number of failed reads in a row.
    pub failures: u32,
    /// Whether the last read left the index damaged. If so, the damage starts no further read.
    pub stayed_damaged: bool,
    /// When a server or a command last confirmed or replaced the version.
    pub fresh_at: Option<SystemTime>,
    pub files: FileState,
}

/// The state of a local source's files. The stamps are `None` while the source is missing.
#[derive(Default)]
pub struct FileState {
    /// The source's path without links.
    pub real_path: Option<PathBuf>,
    /// The stamps when the files were last looked at.
    pub seen: Option<Stamps>,
    /// The stamps from just before the last finished read.
    pub read: Option<Stamps>,
    /// When the source first had to be waited for.
    pub unsettled_since: Option<Instant>,
}

impl LoadState {
    /// Whether no read is under way, and the pause after the last one is over.
    pub fn may_read(&self, now: Instant) -> bool {
        self.reads == 0 && self.paused_until.is_none_or(|until| until <= now)
    }

    /// Has the next generation serve the latest version.
    pub fn queue_last(&mut self) {
        self.queued = self.last.clone();
    }

    /// The size of the version that is held back, if one is.
    pub fn held(&self) -> Option<&SizeChange> {
        self.failure.as_ref()?.held.as_ref()
    }
}
