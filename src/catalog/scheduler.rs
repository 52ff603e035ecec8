//! The scheduler, which decides when each source is read and publishes the results.
//!
//! One thread goes round the lists. It touches no source itself, so nothing can hang it.

use std::cell::LazyCell;
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::time::{ClockId, clock_gettime};

use super::cache::Cache;
use super::generation::{Generations, ListHandle};
use super::loader::log_refusal;
use super::source::{SharedContext, Stalled, Trigger};
use super::watch::{Mounts, Stamps};
use super::workers::Pools;
use crate::config::Source;
use crate::memory::return_freed_memory;
use crate::parallel::lock;

const ROUND_EVERY: Duration = Duration::from_millis(200);
/// The pause after a round, as a multiple of the round's CPU time. A round visits every list, so
/// lists that change together are published in a few large batches.
const PAUSE_PER_ROUND: u32 = 10;
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// What each file adds to the time between two polls. Polls find the changes that inotify misses.
const POLL_TIME_PER_FILE: Duration = Duration::from_millis(10);
/// The shortest and the longest time between two polls.
const POLL_EVERY: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(30)];

/// Limits the hung reads of one list. Each reload that gives up on a read leaves a thread behind.
const MAX_READS_OF_A_LIST: usize = 3;

type LazyMounts = LazyCell<Mounts>;

/// Starts the reads and the maintenance that are due, and publishes their results.
pub struct Scheduler {
    pub generations: Generations,
    pub shared: SharedContext,
    pools: Pools,
    thread: OnceLock<Thread>,
}

impl Scheduler {
    pub fn new(generations: Generations, shared: SharedContext) -> Arc<Self> {
        Arc::new(Self { generations, shared, pools: Pools::default(), thread: OnceLock::new() })
    }

    /// Keeps the lists up to date until the process ends.
    pub fn spawn(self: &Arc<Self>) -> std::io::Result<()> {
        let scheduler = self.clone();
        let run = move || {
            let mut polled_at = Instant::now();
            loop {
                let began = cpu_time();
                scheduler.round(&mut polled_at);
                thread::sleep(((cpu_time() - began) * PAUSE_PER_ROUND).min(LONGEST_PAUSE));
                thread::park_timeout(ROUND_EVERY);
            }
        };
        let thread = thread::Builder::new().name("scheduler".into()).spawn(run)?;
        self.thread.get_or_init(|| thread.thread().clone());
        Ok(())
    }

    /// Starts the next round early.
    pub fn wake(&self) {
        self.thread.get().inspect(|thread| thread.unpark());
    }

    /// Visits every list once.
    fn round(self: &Arc<Self>, polled_at: &mut Instant) {
        self.shared.watcher.deliver();
        let (generation, now) = (self.generations.current.load_full(), Instant::now());
        let (lists, mounts) = (&generation.source_lists.handles, LazyMounts::new(Mounts::read));
        let (mut has_queued, mut files) = (false, 0);
        for list in lists {
            let has_events = lock(&list.loader.context.activity).is_new;
            let mut state = list.loader.state();
            has_queued |= state.queued.is_some();
            files += state.files.seen.as_ref().map_or(0, Stamps::file_count);
            let is_due = |time: Option<Instant>| time.is_some_and(|time| time <= now);
            let is_newly_damaged = !state.stayed_damaged
                && state.last.as_ref().is_some_and(|it| it.version.has_failed());
            let is_reading = state.reads > 0;
            let wants_read =
                state.may_read(now) && (has_events || is_due(state.due_at) || is_newly_damaged);
            let may_maintain = !state.is_in_maintenance
                && state.maintenance_paused_until.is_none_or(|until| until <= now);
            state.is_known_stalled &= is_reading;
            drop(state);

            if wants_read {
                self.update(list, &mounts);
            } else if is_reading {
                log_if_stalled(list);
            }
            let due_at = list.loader.source.maintenance_due(generation.settings.watch);
            if may_maintain && due_at.is_some_and(|at| at <= Instant::now()) {
                self.maintain(list, &mounts);
            }
        }
        if now - *polled_at
            >= (POLL_TIME_PER_FILE * files as u32).clamp(POLL_EVERY[0], POLL_EVERY[1])
        {
            *polled_at = now;
            let local = lists.iter().filter(|list| list.settings.source.path().is_some());
            let idle = local.filter(|list| list.loader.state().may_read(now));
            idle.for_each(|list| self.update(list, &mounts));
        }
        drop(generation);
        if has_queued {
            self.generations.publish_queued();
        }
        self.free_unused();
        if let Err(error) = self.pools.add_threads() {
            tracing::error!("lists are not updated, since no thread can be started: {error}");
        }
    }

    /// Drops replaced lists on a worker thread, once no request uses them.
    fn free_unused(&self) {
        let unused = self.generations.take_unused();
        if !unused.is_empty() {
            self.pools.named("free".into()).run(|| {
                drop(unused);
                return_freed_memory();
            });
        }
    }

    /// Queues `work` as a read of the list, in the pool of its source.
    fn submit(
        self: &Arc<Self>,
        list: &ListHandle,
        mounts: &LazyMounts,
        work: impl FnOnce(&Self, &ListHandle) + Send + 'static,
    ) {
        let pool = self.pools.named(pool_name(list, mounts));
        let mut state = list.loader.state();
        (state.reads, state.pool) = (state.reads + 1, Some(pool.clone()));
        drop(state);
        // The job's handle has no version, which a hung job would keep in memory for good.
        let (scheduler, list) = (self.clone(), ListHandle { serving: None, ..list.clone() });
        pool.run(move || {
            work(&scheduler, &list);
            let mut state = list.loader.state();
            state.reads -= 1;
            if state.queued.is_some() {
                scheduler.wake();
            }
        });
    }

    /// Queues a read that takes place only if the source may have changed.
    fn update(self: &Arc<Self>, list: &ListHandle, mounts: &LazyMounts) {
        let settings = self.generations.current.load().settings.clone();
        let may_read = settings.watch || list.is_damaged() || list.settings.source.path().is_none();
        // Publishes a version that a reload read before it failed.
        let mut state = list.loader.state();
        if may_read && list.is_behind(state.last.as_ref()) && state.reads == 0 {
            state.queue_last();
        }
        drop(state);
        self.submit(list, mounts, move |scheduler, ListHandle { settings: list, loader, .. }| {
            let cache = Cache::for_daemon(&settings);
            loader.update(loader.job(list, &cache, &scheduler.shared, Trigger::Update), may_read);
        });
    }

    /// Queues the list's maintenance, in a pool apart from its reads.
    fn maintain(self: &Arc<Self>, list: &ListHandle, mounts: &LazyMounts) {
        let cache = Cache::for_daemon(&self.generations.current.load().settings);
        let (scheduler, settings, loader) =
            (self.clone(), list.settings.clone(), list.loader.clone());
        loader.state().is_in_maintenance = true;
        self.pools.named(format!("maintenance {}", pool_name(list, mounts))).run(move || {
            loader.maintain(&loader.job(&settings, &cache, &scheduler.shared, Trigger::Update));
            loader.state().is_in_maintenance = false;
        });
    }

    /// Runs `read` for all these lists in parallel, and waits for each until it has ended or
    /// stalled, or `waits_for` turns false for it. An unfinished read gives [`Stalled`].
    pub fn read_all(
        self: &Arc<Self>,
        lists: &[ListHandle],
        waits_for: impl Fn(&ListHandle) -> bool,
        read: impl Fn(&SharedContext, &ListHandle) -> Result<()> + Clone + Send + 'static,
    ) -> Vec<Result<()>> {
        let ((sender, receiver), mounts) = (mpsc::channel(), LazyMounts::new(Mounts::read));
        let mut results: Vec<_> = lists.iter().map(|_| None).collect();
        for (number, list) in lists.iter().enumerate() {
            if list.loader.is_stalled() || list.loader.state().reads >= MAX_READS_OF_A_LIST {
                results[number] = Some(Err(Stalled.into()));
                continue;
            }
            let (sender, read) = (sender.clone(), read.clone());
            self.submit(list, &mounts, move |scheduler, list| {
                if sender.send((number, read(&scheduler.shared, list))).is_err() {
                    // The caller has stopped waiting, so the next round publishes the version.
                    list.loader.state().queue_last();
                }
            });
        }
        drop(sender);
        loop {
            match receiver.recv_timeout(ROUND_EVERY) {
                Ok((number, result)) => results[number] = Some(result),
                Err(mpsc::RecvTimeoutError::Disconnected) => break,
                Err(mpsc::RecvTimeoutError::Timeout) => {
                    _ = self.pools.add_threads();
                    let open = lists.iter().zip(&results).filter(|(_, result)| result.is_none());
                    // `count` polls every list, since a stall is measured only while it is polled.
                    if open.filter(|(list, _)| !list.loader.is_stalled() && waits_for(list)).count()
                        == 0
                    {
                        break;
                    }
                }
            }
        }
        results.into_iter().map(|result| result.unwrap_or_else(|| Err(Stalled.into()))).collect()
    }
}

fn log_if_stalled(list: &ListHandle) {
    if list.loader.is_stalled()
        && !std::mem::replace(&mut list.loader.state().is_known_stalled, true)
    {
        log_refusal(&list.settings, &Stalled.to_string(), list.serving.is_some());
    }
}

/// The name of the pool for a list's reads: its mount, server or program.
fn pool_name(list: &ListHandle, mounts: &LazyMounts) -> String {
    match &list.settings.source {
        Source::Local(path) => {
            let real_path = list.loader.state().files.real_path.clone();
            mounts.holding(real_path.as_ref().unwrap_or(path)).display().to_string()
        }
        other => other.to_string(),
    }
}

/// The CPU time of the calling thread.
fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
