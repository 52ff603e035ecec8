//! One list's source together with its state, and the jobs that are run on it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{Arc, MutexGuard};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, anyhow};

use super::cache::{Cache, Purpose};
use super::command::CommandSource;
use super::feed::FeedSource;
use super::hold::{AcceptedShrink, HeldBack};
use super::local::LocalSource;
use super::source::{
    ListContext, LoadState, LoadedList, ReadFailure, ReadOutcome, RetryAfter, SharedContext,
    Source, SourceJob, Stalled, Trigger,
};
use super::watch::Stamps;
use super::workers::{STALLED_AFTER, Worker};
use crate::config::{self, ListSettings};
use crate::parallel::lock;

/// The least time between two reads of a list.
const MIN_PAUSE: Duration = Duration::from_millis(200);
/// When files that failed to load are tried again although they have not changed. A full disk, for
/// one, may have room by then.
const RETRY_FILES_AFTER: Duration = Duration::from_secs(60);
/// The first retry of a feed or command. It doubles with each failure in a row, up to `refresh`.
const FIRST_RETRY: Duration = Duration::from_secs(10);
/// How long a command's read may sleep beyond its timeout, to kill the program or store its output.
const AFTER_COMMAND: Duration = Duration::from_secs(60);
/// The disk speed from which the stall limit of a large source is worked out. Syncing its index is
/// one long sleep.
const SLOWEST_SYNC_BYTES_PER_SECOND: u64 = 4 << 20;

/// Reads one list's source, and records how each read went and when the next is due.
pub struct ListLoader {
    /// The list's settings when this loader was made. Their rules may have been reloaded since.
    initial_settings: ListSettings,
    pub source: Box<dyn Source>,
    pub context: ListContext,
}

impl ListLoader {
    pub fn new(list: &ListSettings) -> Self {
        let source: Box<dyn Source> = match &list.source {
            config::Source::Local(path) => Box::new(LocalSource::new(path)),
            config::Source::Feed(feed) => Box::new(FeedSource::new(feed)),
            config::Source::Command(command) => Box::new(CommandSource::new(command)),
        };
        Self { initial_settings: list.clone(), source, context: ListContext::default() }
    }

    pub fn name(&self) -> &Arc<str> {
        &self.initial_settings.rules.name
    }

    /// Whether this loader can serve `list`: the name, source and compile options are the same.
    pub fn is_for(&self, list: &ListSettings) -> bool {
        let own = &self.initial_settings;
        let is_same_source = match own.source.command().zip(list.source.command()) {
            Some((own, other)) => own.invocation() == other.invocation(),
            None => own.source == list.source,
        };
        is_same_source && (&own.rules.name, &own.compile) == (&list.rules.name, &list.compile)
    }

    pub fn state(&self) -> MutexGuard<'_, LoadState> {
        lock(&self.context.state)
    }

    /// Makes a job for this list that accepts no shrink.
    pub fn job<'a>(
        &'a self,
        list: &'a ListSettings,
        cache: &'a Cache,
        shared: &'a SharedContext,
        trigger: Trigger,
    ) -> SourceJob<'a> {
        SourceJob {
            list,
            cache,
            trigger,
            accepted: AcceptedShrink::Nothing,
            context: &self.context,
            shared,
        }
    }

    /// Whether a read of this list hangs, or is queued in a pool whose threads all hang.
    pub fn is_stalled(&self) -> bool {
        let pool = Some(self.state()).filter(|it| it.reads > 0).and_then(|it| it.pool.clone());
        pool.is_some_and(|pool| self.context.read_lock.is_stalled() || pool.is_stalled())
    }

    /// The last version, prepared for the rules of `list`.
    pub fn serving(&self, list: &ListSettings) -> Result<Option<LoadedList>> {
        let last = self.state().last.clone();
        last.map(|last| last.with_rules_of(list)).transpose()
    }

    /// Whether a start, a reload or a CLI command must read the source after [`Self::open`].
    pub fn is_read_on_load(&self, list: &ListSettings, purpose: Purpose) -> bool {
        let mut state = self.state();
        let is_reload = std::mem::replace(&mut state.was_loaded, true);
        match &list.source {
            config::Source::Local(_) => true,
            config::Source::Feed(_) => false,
            // A database that is down must not delay a start, nor be asked by every `check`.
            config::Source::Command(command) => {
                let age = state.fresh_at.map(|at| at.elapsed().unwrap_or_default());
                let may_wait = |age| purpose == Purpose::Daemon || age <= command.refresh;
                is_reload || !age.is_some_and(may_wait)
            }
        }
    }

    /// Reads the source whether or not it is due.
    pub fn read_now(&self, job: &SourceJob) -> Result<()> {
        let started = Instant::now();
        let outcome = self.supervised(job, || {
            let _guard = job.lock_reads()?;
            self.state().due_at = None;
            if let Some(path) = job.list.source.path() {
                self.subscribe(job, path);
                self.restamp(job, path);
            }
            self.source.read(job)
        });
        self.record_outcome(job, outcome.as_ref().copied(), started);
        outcome.map(drop)
    }

    /// Reads the source if it may have changed. Without `may_read`, files are only stamped, so that
    /// `status` can call the list outdated.
    pub fn update(&self, job: SourceJob, may_read: bool) {
        let started = Instant::now();
        let is_due = self.state().due_at.take_if(|due_at| *due_at <= started).is_some();
        let read = self.supervised(&job, || {
            let _guard = job.lock_reads()?;
            if let Some(path) = job.list.source.path() {
                let has_changed = self.restamp(&job, path);
                if has_changed || is_due {
                    self.subscribe(&job, path);
                }
                let is_damaged = job.last().is_some_and(|last| last.has_failed());
                let is_newly_damaged = is_damaged && !self.state().stayed_damaged;
                let has_expired_rows = job.last().is_some_and(|last| last.has_expired_rows())
                    && self.state().failure.is_none();
                if !may_read || !(has_changed || is_due || is_newly_damaged || has_expired_rows) {
                    return Ok(None);
                }
            }
            self.source.read(&job).map(Some)
        });
        if let Some(outcome) = read.transpose() {
            self.record_outcome(&job, outcome.as_ref().copied(), started);
            crate::memory::return_freed_memory();
        }
    }

    /// Runs [`Source::maintain`]. A failure is logged, and pauses maintenance for a while.
    pub fn maintain(&self, job: &SourceJob) {
        let result = self.supervised(job, || {
            Worker::set_stall_limit(job.list.source.path().map(|_| self.stall_limit()));
            self.source.maintain(job)
        });
        crate::memory::return_freed_memory();
        if let Err(error) = result {
            let cause = self.failure_of(&error).cause;
            tracing::warn!("list {}: its maintenance failed: {cause}", job.list.rules.name);
            self.state().maintenance_paused_until = Some(Instant::now() + RETRY_FILES_AFTER);
        }
    }

    /// Runs `work` under the source's stall limit, and turns a panic into an error.
    fn supervised<T>(&self, job: &SourceJob, work: impl FnOnce() -> Result<T>) -> Result<T> {
        Worker::set_stall_limit(match &job.list.source {
            config::Source::Local(_) => Some(STALLED_AFTER),
            config::Source::Command(command) => Some(command.timeout + AFTER_COMMAND),
            config::Source::Feed(_) => None,
        });
        let result = catch_unwind(AssertUnwindSafe(work));
        Worker::set_stall_limit(None);
        result
            .unwrap_or_else(|_| Err(anyhow!("bloomgate has a bug; please report it with the log")))
    }

    /// How long a read of local files may sleep, which grows with their size.
    fn stall_limit(&self) -> Duration {
        let bytes = self.state().files.seen.as_ref().map_or(0, Stamps::total_bytes);
        STALLED_AFTER + Duration::from_secs(bytes / SLOWEST_SYNC_BYTES_PER_SECOND)
    }

    /// Opens the stored copy, on the first call only. It does not touch the source, so it cannot
    /// hang.
    pub fn open(&self, job: &SourceJob) -> Result<()> {
        let is_opened = std::mem::replace(&mut self.state().is_opened, true);
        if is_opened { Ok(()) } else { self.supervised(job, || self.serve_stored(job)) }
    }

    /// Serves the stored copy if there is one, and sets when a feed or command is first read.
    fn serve_stored(&self, job: &SourceJob) -> Result<()> {
        if let Some(refresh) = job.list.source.refresh() {
            self.state().due_at = Some(Instant::now());
            let Some(version) = self.source.stored(job)? else { return Ok(()) };
            job.serve(version, None)?;
            let Some(freshness) = self.source.freshness(job) else { return Ok(()) };
            let mut state = self.state();
            state.fresh_at = Some(freshness.at);
            // A fresh copy is not asked for again, so that a restart loop floods no publisher.
            if let Some(age) = freshness.at.elapsed().ok().filter(|_| freshness.may_wait) {
                state.due_at = Some(Instant::now() + jittered(refresh).saturating_sub(age));
            }
        } else if let Some(version) = self.source.stored(job)?
            && let Err(error) = job.serve(version, None)
            && let Some(error) = error.downcast_ref()
        {
            // No error is returned: the files are read next, and may serve where the copy cannot.
            job.log_unusable_copy(error);
        }
        Ok(())
    }

    /// Asks for inotify events about the source.
    fn subscribe(&self, job: &SourceJob, path: &Path) {
        let real_path = job.shared.watcher.subscribe(path, &self.context.activity);
        self.state().files.real_path = real_path;
    }

    /// Takes new stamps of the files, and tells whether they differ from those of the last read.
    fn restamp(&self, job: &SourceJob, path: &Path) -> bool {
        job.shared.watcher.deliver();
        let had_events = std::mem::take(&mut lock(&self.context.activity).is_new);
        let stamps = Stamps::of(path);
        let before = std::mem::replace(&mut self.state().files.seen, stamps.clone());
        job.shared.watcher.deliver();
        let is_unexplained = job.trigger == Trigger::Update && before != stamps && !had_events;
        lock(&self.context.activity).catch_up(is_unexplained);
        // A stall makes a CLI command fail, so it allows a busy machine more time.
        let factor = if job.cache.purpose == Purpose::Cli { 6 } else { 1 };
        Worker::set_stall_limit(Some(factor * self.stall_limit()));
        self.state().files.read != stamps
    }

    /// Turns an error into a message without secrets.
    pub fn failure_of(&self, error: &anyhow::Error) -> ReadFailure {
        match error.downcast_ref::<HeldBack>() {
            // No secrets are hidden here: the list's name may be part of one, and the suggested
            // command must stay whole.
            Some(held) => ReadFailure { cause: held.to_string(), held: Some(held.size.clone()) },
            None => {
                ReadFailure { cause: self.source.hide_secrets(&format!("{error:#}")), held: None }
            }
        }
    }

    /// Records how a read that began at `started` has ended, and when the next is due.
    fn record_outcome(
        &self,
        job: &SourceJob,
        outcome: Result<ReadOutcome, &anyhow::Error>,
        started: Instant,
    ) {
        let (list, now, error) = (job.list, Instant::now(), outcome.err());
        let failure = error.map(|error| self.failure_of(error));
        if matches!(outcome, Ok(ReadOutcome::Done)) {
            job.end_hold();
        }
        let mut state = self.state();
        state.paused_until = Some(now + MIN_PAUSE);
        if matches!(outcome, Ok(ReadOutcome::Unsettled)) {
            state.files.unsettled_since.get_or_insert(started);
            // A compile that was thrown away is not begun again at once.
            state.paused_until = Some(now + MIN_PAUSE.max(now - started));
            state.due_at = Some(now);
            return;
        }
        state.files.unsettled_since = None;
        if error.is_none_or(|error| !error.is::<Stalled>()) {
            state.files.read = state.files.seen.clone();
        }
        state.stayed_damaged = state.last.as_ref().is_some_and(|last| last.version.has_failed());
        state.was_read |= error.is_none();
        state.failures = if error.is_some() { state.failures + 1 } else { 0 };
        let is_held = failure.as_ref().is_some_and(|failure| failure.held.is_some());
        let before = std::mem::replace(&mut state.failure, failure.clone());

        let Some(refresh) = list.source.refresh() else {
            let must_retry = error.is_some() && !is_held || state.stayed_damaged;
            // A reload may have failed only because of its new rules, so the files are retried at
            // once under the old ones.
            let is_retried_now = job.trigger == Trigger::Load && state.was_read;
            let wait = if is_retried_now { Duration::ZERO } else { RETRY_FILES_AFTER };
            state.due_at = must_retry.then_some(now + wait);
            if let Some(ReadFailure { cause, .. }) = failure
                && before.is_none_or(|before| before.cause != cause)
                && job.trigger == Trigger::Update
            {
                log_refusal(list, &cause, state.last.is_some());
            }
            return;
        };
        match failure {
            None => state.fresh_at = Some(SystemTime::now()),
            // A start or reload reports its own failures.
            Some(_) if job.trigger == Trigger::Load => {}
            Some(ReadFailure { cause, .. }) => {
                let (name, source) = (&list.rules.name, &list.source);
                tracing::warn!("list {name}: not updated from {source}: {cause}");
            }
        }
        let wait = next_wait(refresh, state.failures);
        let asked = error.and_then(|error| error.downcast_ref::<RetryAfter>());
        let least_pause = asked.map_or(wait / 4, |asked| asked.0);
        // A reload during the read has asked for another.
        let wanted = state.due_at.filter(|due_at| (started..=now).contains(due_at));
        state.due_at = wanted.or(Some((started + wait).max(now + least_pause)));
    }
}

/// Logs why a list was not loaded, and what that means for mail.
pub fn log_refusal(list: &ListSettings, cause: &str, has_version: bool) {
    let outcome = match has_version {
        true => "its last good index serves",
        false if list.is_needed_to_block() => {
            "until it loads, mail that would be blocked is deferred"
        }
        false => "until it loads, the other lists serve without it",
    };
    tracing::error!("list {}: {cause}; {outcome}", list.rules.name);
}

/// The time until a feed or command is read again, after this many failures in a row.
fn next_wait(refresh: Duration, failures: u32) -> Duration {
    jittered(match failures {
        0 => refresh,
        _ => FIRST_RETRY.saturating_mul(2u32.saturating_pow(failures - 1)).min(refresh),
    })
}

/// Shortens a wait by up to a fifth, so that the nodes of a fleet do not all ask at once.
fn jittered(wait: Duration) -> Duration {
    wait.mul_f64(1.0 - fastrand::f64() / 5.0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::source::Version;
    use crate::config::SettingsLoader;
    use crate::engine::ListKind;

    struct Buggy;

    impl Source for Buggy {
        fn stored(&self, _: &SourceJob) -> Result<Option<Version>> {
            Ok(None)
        }

        fn read(&self, _: &SourceJob) -> Result<ReadOutcome> {
            panic!("on purpose")
        }
    }

    #[test]
    fn a_panic_fails_one_read_which_is_reported_and_tried_again() {
        let folder = tempfile::tempdir().unwrap();
        let lists = vec![(ListKind::Block, folder.path().into())];
        let settings = SettingsLoader {
            lists,
            state_dir: Some(folder.path().into()),
            ..SettingsLoader::default()
        };
        let (settings, shared) = (settings.load().unwrap(), SharedContext::default());
        let (list, cache) = (&settings.lists[0], Cache::for_daemon(&settings));
        let loader = ListLoader { source: Box::new(Buggy), ..ListLoader::new(list) };
        loader.update(loader.job(list, &cache, &shared, Trigger::Update), true);
        assert!(loader.state().failure.as_ref().unwrap().cause.contains("bug"));
        assert!(loader.state().due_at.is_some());
    }

    #[test]
    fn retries_back_off_up_to_the_refresh_time_with_jitter() {
        let hour = Duration::from_secs(3600);
        for (failures, seconds) in [(0, 3600.0), (1, 10.0), (2, 20.0), (5, 160.0), (900, 3600.0)] {
            let waits = [(); 20].map(|()| next_wait(hour, failures).as_secs_f64());
            assert!(waits.iter().all(|wait| (seconds * 0.8..=seconds).contains(wait)), "{waits:?}");
            assert!(waits.iter().any(|wait| *wait != waits[0]));
        }
    }
}
