//! The owner of the live entries: it changes the store, and then what look-ups see.

use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;
use std::{fmt, io};

use serde::{Deserialize, Serialize};

use super::batch::{Batch, Outbox};
use super::fleet::Fleet;
use super::plan::Plan;
use super::store::{self, GENERATION, NUMBERS, Store};
use super::{Change, FleetOptions, FleetStatus, LiveError, Moment, Snapshot, Tally, View};
use crate::address::Key;

/// Sweeping only frees room; entries stop counting without it.
const SWEEP_PERIOD: Duration = Duration::from_secs(1);
/// Bounds the harm of a clock that jumps forward during a wait.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

pub struct Options {
    pub state_dir: PathBuf,
    /// Whether mailboxes must be found by their SHA-1 too.
    pub sha1_keys: bool,
    pub fleet: Option<FleetOptions>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LiveStatus {
    pub entries: usize,
    /// Why the last write to the store failed.
    pub error: Option<String>,
    pub fleet: Option<FleetStatus>,
}

impl fmt::Display for LiveStatus {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "live entries: {}", self.entries)?;
        self.error.iter().try_for_each(|error| write!(f, "; the last change failed: {error}"))?;
        self.fleet.iter().try_for_each(|fleet| write!(f, "\n{fleet}"))
    }
}

type Publish = Box<dyn Fn(Arc<Snapshot>) + Send + Sync>;

/// Its methods wait for the disk and the fleet's server.
pub struct Live {
    store: Store,
    fleet: Option<Fleet>,
    /// Held from the start of a change to its end.
    turn: Mutex<()>,
    current: Mutex<Arc<Snapshot>>,
    published: Condvar,
    publish: Publish,
    error: Mutex<Option<String>>,
}

/// The right to write.
pub(super) struct Turn<'a> {
    live: &'a Live,
    _held: MutexGuard<'a, ()>,
}

/// What these locks guard is whole at all times, so a panic elsewhere does not spoil it.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Live {
    /// `publish` gets the stored entries before this returns, and then each new version.
    pub fn open(
        options: Options,
        publish: impl Fn(Arc<Snapshot>) + Send + Sync + 'static,
    ) -> Result<Self, LiveError> {
        let store = Store::open(&options.state_dir)?;
        let snapshot = Arc::new(store.view()?.snapshot(options.sha1_keys)?);
        publish(snapshot.clone());
        Ok(Self::new(store, snapshot, options, Box::new(publish)))
    }

    /// Opens the store for one change. It loads the entries only if the change brings patterns,
    /// which must fit together with the stored ones.
    pub fn apply_once(options: Options, change: Change) -> Result<Tally, LiveError> {
        let (plan, store) = (Plan::of(change)?, Store::open(&options.state_dir)?);
        let snapshot = match plan.adds_patterns {
            true => store.view()?.snapshot(false)?,
            false => Snapshot::empty(false, store.view()?.generation()?),
        };
        Self::new(store, Arc::new(snapshot), options, Box::new(drop)).carry_out(&plan)
    }

    fn new(store: Store, snapshot: Arc<Snapshot>, options: Options, publish: Publish) -> Self {
        Self {
            store,
            fleet: options.fleet.map(Fleet::new),
            turn: Mutex::default(),
            current: Mutex::new(snapshot),
            published: Condvar::new(),
            publish,
            error: Mutex::default(),
        }
    }

    /// Expires entries and follows the fleet, on threads of their own, until the process ends.
    pub fn spawn_upkeep(self: &Arc<Self>) -> io::Result<()> {
        let spawn = |name: &str, step: fn(&Self)| {
            let live = self.clone();
            let work = move || loop {
                step(&live);
            };
            thread::Builder::new().name(name.into()).spawn(work).map(drop)
        };
        spawn("live-expiry", Self::expire_next_pattern)?;
        spawn("live-sweep", |live| {
            thread::sleep(SWEEP_PERIOD);
            // A failure shows in the status, and the next round tries again.
            _ = live.sweep();
        })?;
        if self.fleet.is_some() {
            spawn("live-fleet", |live| live.fleet.iter().for_each(|fleet| fleet.follow(live)))?;
        }
        Ok(())
    }

    /// When this returns, the change is on disk and in force.
    pub fn apply(&self, change: Change) -> Result<Tally, LiveError> {
        self.carry_out(&Plan::of(change)?)
    }

    /// Makes the additions of the change the only entries of this recipient.
    pub fn replace(
        &self,
        recipient: &Key,
        change: Change,
        quota: usize,
    ) -> Result<Tally, LiveError> {
        match change.add.len() {
            wanted if wanted > quota => Err(LiveError::Quota { wanted, quota }),
            _ => self.carry_out(&Plan::replacing(recipient, change)?),
        }
    }

    fn carry_out(&self, plan: &Plan) -> Result<Tally, LiveError> {
        match &self.fleet {
            Some(fleet) => fleet.carry_out(self, plan),
            None => self.turn().write(|batch| plan.carry_out(batch), |batch| batch.leave_fleet()),
        }
    }

    /// Publishes the entries again, for settings that have changed.
    pub fn refresh(&self, sha1_keys: bool) -> Result<(), LiveError> {
        let _turn = self.turn();
        let current = lock(&self.current).clone();
        let next = match current.sha1_keys == sha1_keys {
            true => Snapshot::clone(&current),
            false => self.view()?.snapshot(sha1_keys)?,
        };
        self.put_in_force(&mut lock(&self.current), next);
        Ok(())
    }

    pub fn view(&self) -> Result<View, LiveError> {
        self.store.view()
    }

    /// Never waits for long.
    pub fn status(&self) -> LiveStatus {
        let entries = lock(&self.current).entries();
        let error = lock(&self.error).clone();
        LiveStatus { entries, error, fleet: self.fleet.as_ref().map(Fleet::status) }
    }

    pub(super) fn turn(&self) -> Turn<'_> {
        Turn { live: self, _held: lock(&self.turn) }
    }

    fn put_in_force(&self, current: &mut Arc<Snapshot>, next: Snapshot) {
        *current = Arc::new(next);
        (self.publish)(current.clone());
        self.published.notify_all();
    }

    fn expire_next_pattern(&self) {
        let mut current = lock(&self.current);
        let left = current.next_pattern_expiry.map(|end| end.since(Moment::now()));
        if left == Some(Duration::ZERO) {
            let next = current.without_expired_patterns();
            self.put_in_force(&mut current, next);
        } else {
            drop(
                self.published
                    .wait_timeout(current, left.unwrap_or(LONGEST_WAIT).min(LONGEST_WAIT)),
            );
        }
    }

    pub(super) fn sweep(&self) -> Result<(), LiveError> {
        while self.view()?.has_due_rows()? {
            let turn = self.turn();
            let sweep = |batch: &mut Batch| {
                batch.outbox = self.fleet.as_ref().map(|_| Outbox::default());
                batch.sweep().map(|()| batch.outbox.take())
            };
            if let Some((outbox, fleet)) = turn.write(sweep, |_| Ok(()))?.zip(self.fleet.as_ref()) {
                fleet.forget(&outbox.obsolete);
            }
        }
        Ok(())
    }
}

impl Turn<'_> {
    pub fn view(&self) -> Result<View, LiveError> {
        self.live.view()
    }

    /// One transaction. `confirm` runs when `work` has proved acceptable, just before the commit.
    pub fn write<T>(
        &self,
        work: impl FnOnce(&mut Batch) -> Result<T, LiveError>,
        confirm: impl FnOnce(&mut Batch) -> Result<(), LiveError>,
    ) -> Result<T, LiveError> {
        let live = self.live;
        let result = self.commit(work, confirm);
        if let Err(error @ (LiveError::DiskFull | LiveError::Store(_))) = &result {
            if lock(&live.error).replace(error.to_string()).is_none() {
                tracing::error!("cannot change the live entries: {error}");
            }
            live.store.reopen();
        }
        result
    }

    fn commit<T>(
        &self,
        work: impl FnOnce(&mut Batch) -> Result<T, LiveError>,
        confirm: impl FnOnce(&mut Batch) -> Result<(), LiveError>,
    ) -> Result<T, LiveError> {
        let live = self.live;
        let transaction = live.store.begin()?;
        let generation = store::number(&transaction.open_table(NUMBERS)?, GENERATION)?;
        let mut before = lock(&live.current).clone();
        if before.generation != generation {
            // A commit that reported a failure has reached the disk after all.
            let stored = self.view()?.snapshot(before.sha1_keys)?;
            live.put_in_force(&mut lock(&live.current), stored);
            before = lock(&live.current).clone();
        }
        let mut batch = Batch::new(&transaction, before.sha1_keys)?;
        let done = work(&mut batch)?;
        let next = before.with(&batch.edits, generation + 1);
        next.check_patterns(&batch.edits)?;
        confirm(&mut batch)?;
        if batch.finish()? {
            transaction.open_table(NUMBERS)?.insert(GENERATION, generation + 1)?;
            transaction.commit()?;
            live.put_in_force(&mut lock(&live.current), next);
            *lock(&live.error) = None;
        }
        Ok(done)
    }
}
