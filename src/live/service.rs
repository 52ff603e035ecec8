//! The owner of the live entries: it takes changes, and keeps up with the clock and the fleet.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, thread};

use super::batch::{FleetWrite, WriteBatch};
use super::change::{Change, Tally};
use super::error::LiveError;
use super::fleet::{Consistency, Fleet, FleetOptions};
use super::good_mail;
use super::history::ChangeOrigin;
use super::learned::Learning;
use super::list::{LiveList, Load};
use super::memtable::MemTable;
use super::plan::{Keeps, Plan, Replaces, check_note};
use super::status::LiveStatus;
use super::timestamp::Timestamp;
use super::undo::{Undo, Undone};
use super::view::View;
use crate::address::Key;
use crate::parallel::lock;

/// How often the store's files are checked and expired entries dropped. The latter only frees
/// memory and corrects the count, since look-ups check expiry themselves.
const MAINTENANCE_PERIOD: Duration = Duration::from_secs(1);
/// How often a store that cannot be opened is tried again. Each attempt reads it whole.
const REOPEN_PERIOD: Duration = Duration::from_secs(3);
const SWEEP_PERIOD: Duration = Duration::from_hours(1);

pub struct LiveOptions {
    pub state_dir: PathBuf,
    /// Whether mailboxes must be found by their SHA-1 too.
    pub sha1_keys: bool,
    pub history_keep: Duration,
    pub fleet: Option<FleetOptions>,
}

/// The live entries, open for changes. Its methods block on the disk and the fleet's server.
pub struct Live {
    pub(super) list: LiveList,
    history_keep: Mutex<Duration>,
    /// Held during [`Self::propagate_erasures`].
    erasing: Mutex<()>,
    fleet: Option<Fleet>,
}

impl Live {
    fn new(
        options: LiveOptions,
        load: Load,
        publish: impl Fn(Arc<MemTable>) + Send + Sync + 'static,
    ) -> Self {
        let LiveOptions { state_dir, sha1_keys, history_keep, fleet } = options;
        let list = LiveList::new(state_dir, fleet.is_some(), sha1_keys, load, Box::new(publish));
        Self {
            list,
            erasing: Mutex::default(),
            history_keep: Mutex::new(history_keep),
            fleet: fleet.map(Fleet::new),
        }
    }

    /// Opens the store for a daemon. `publish` gets the stored entries before this returns, and
    /// then each new version.
    ///
    /// It fails only if another process has the store open. A store that cannot be read is tried
    /// again later, and its entries are marked as awaited until then.
    pub fn open(
        options: LiveOptions,
        publish: impl Fn(Arc<MemTable>) + Send + Sync + 'static,
    ) -> Result<Self, LiveError> {
        let live = Self::new(options, View::memtable, publish);
        match live.list.writer().map(drop) {
            Err(LiveError::Busy) => Err(LiveError::Busy),
            _ => Ok(live),
        }
    }

    /// Opens the store for one command. It loads little but the patterns, since new ones must fit
    /// with those.
    pub fn open_once(options: LiveOptions) -> Result<Self, LiveError> {
        let live = Self::new(options, |view, _| view.memtable_for([]), drop);
        live.list.writer()?;
        Ok(live)
    }

    /// Starts the threads that maintain the store and follow the fleet until the process ends.
    pub fn spawn_maintenance(self: &Arc<Self>) -> io::Result<()> {
        let repeat = |name: &str, step: fn(&Self)| {
            let live = self.clone();
            let work = move || loop {
                step(&live);
            };
            thread::Builder::new().name(name.into()).spawn(work).map(drop)
        };
        repeat("live-patterns", |live| live.list.expire_patterns())?;
        // The next two threads ignore failures, since their next round does the same work.
        repeat("live-maintain", |live| {
            thread::sleep(if live.view().is_ok() { MAINTENANCE_PERIOD } else { REOPEN_PERIOD });
            _ = live.maintain();
        })?;
        repeat("live-sweep", |live| {
            thread::sleep(SWEEP_PERIOD);
            _ = live.verify();
            _ = live.sweep(Timestamp::now());
        })?;
        if self.fleet.is_some() {
            repeat("live-fleet", |live| live.fleet.iter().for_each(|it| it.follow(&live.list)))?;
        }
        Ok(())
    }

    /// Drops expired entries and old history, and rewrites the store's files if they are gone.
    pub fn maintain(&self) -> Result<(), LiveError> {
        let (mut writer, keep) = (self.list.writer()?, *lock(&self.history_keep));
        let view = writer.view();
        writer.catch_up(&view);
        // Trimming rewrites the files, so it waits until it can drop many steps at once.
        let is_due =
            |oldest: Timestamp| oldest.after(keep).after(SWEEP_PERIOD.min(keep / 10)) < view.now;
        match view.state.meta.oldest_step.is_some_and(is_due) {
            true => writer.write(|batch| batch.trim_history(view.now.before(keep))),
            false => writer.check_files(),
        }
    }

    /// Reads the store's files whole, and writes them anew if they are damaged.
    pub fn verify(&self) -> Result<(), LiveError> {
        self.list.writer()?.verify_files()
    }

    /// Applies a change. When this returns, it is on disk and in force.
    pub fn apply(&self, change: Change) -> Result<Tally, LiveError> {
        Ok(self.apply_with_id(change, Keeps::Nothing)?.0)
    }

    /// Like [`Self::apply`], and also returns the id under which the change can be undone. The id
    /// is `None` if the change altered nothing.
    pub fn apply_with_id(
        &self,
        change: Change,
        keeps: Keeps,
    ) -> Result<(Tally, Option<String>), LiveError> {
        let mut plan = Plan::new(change, Replaces::Nothing)?;
        plan.keeps = keeps;
        self.change(&plan.by, Consistency::CaughtUp, &|batch| {
            let tally = plan.execute(batch);
            let has_altered = tally.added + tally.updated + tally.removed > 0;
            Ok((tally, batch.origin.as_ref().filter(|_| has_altered).map(|origin| origin.id())))
        })
    }

    /// Makes the additions of the change the only entries that panels have for this recipient.
    pub fn replace(
        &self,
        recipient: &Key,
        change: Change,
        quota: usize,
    ) -> Result<Tally, LiveError> {
        match change.add.len() {
            wanted if wanted > quota => Err(LiveError::Quota { wanted, quota }),
            _ => self.execute(&Plan::new(change, Replaces::Panel(recipient.borrowed()))?),
        }
    }

    /// Makes the additions of the change the only entries.
    pub fn replace_all(&self, change: Change) -> Result<Tally, LiveError> {
        self.execute(&Plan::new(change, Replaces::All)?)
    }

    fn execute(&self, plan: &Plan) -> Result<Tally, LiveError> {
        self.change(&plan.by, Consistency::Latest, &|batch| Ok(plan.execute(batch)))
    }

    /// Changes the learned entries and the memory of good mail. In a fleet, `work` is run again
    /// if another node wrote first.
    pub fn learn<T>(&self, by: &str, work: &dyn Fn(&mut Learning) -> T) -> Result<T, LiveError> {
        self.change(by, Consistency::Latest, &|batch| Ok(Learning::run(batch, by, work)))
    }

    /// Adds those rows from [`View::good_mail_rows`] that the store lacks.
    pub fn restore_good_mail(&self, rows: &[String], by: &str) -> Result<(), LiveError> {
        self.change(by, Consistency::Latest, &|batch| {
            good_mail::restore(batch, rows);
            Ok(())
        })
    }

    pub fn undo(&self, what: &Undo, by: &str) -> Result<Undone, LiveError> {
        self.change(by, Consistency::Latest, &|batch| what.execute(batch, by))
    }

    /// Erases the mailbox from the store and the fleet's server. Returns the entries that this
    /// removed. `related` are the hashes under which other files keep something about it. They
    /// reach every node with the erasure.
    pub fn forget(
        &self,
        mailbox: &Key,
        related: &[u64],
        by: &str,
    ) -> Result<Vec<String>, LiveError> {
        let lines = self.change(by, Consistency::Latest, &|batch| {
            let lines = batch.forget(mailbox, related, by);
            Learning::run(batch, by, |learning| learning.good_mail.forget(mailbox));
            Ok(lines)
        })?;
        if let Some(fleet) = &self.fleet {
            fleet
                .drop_obsolete(&self.list)
                .map_err(|error| LiveError::Unconfirmed(error.into()))?;
        }
        Ok(lines)
    }

    /// Calls `erase` to clear the other files that keep addresses, unless it has succeeded since
    /// the last erasure on any node. So it is called again after a crash or a failure.
    pub fn propagate_erasures(
        &self,
        erase: impl FnOnce(View) -> io::Result<()>,
    ) -> Result<(), LiveError> {
        let _one_at_a_time = lock(&self.erasing);
        let view = self.view()?;
        let version = view.erasures().version();
        if version != view.state.meta.erasures_passed_on {
            erase(view).map_err(LiveError::PartlyForgotten)?;
            self.list.writer()?.write(|batch| batch.meta.erasures_passed_on = version)?;
        }
        Ok(())
    }

    /// Runs `work` as one change by this author, through the fleet's server if there is one.
    fn change<T>(
        &self,
        by: &str,
        consistency: Consistency,
        work: &dyn Fn(&mut WriteBatch) -> Result<T, LiveError>,
    ) -> Result<T, LiveError> {
        check_note(by)?;
        let work = |batch: &mut WriteBatch| {
            batch.origin = Some(ChangeOrigin { at: batch.now, by: by.into() });
            work(batch)
        };
        let without_fleet = |batch: &mut WriteBatch| {
            batch.invalidate_cursor();
            work(batch)
        };
        match &self.fleet {
            Some(fleet) => fleet.execute(&self.list, consistency, &work),
            None => self.list.change(without_fleet),
        }
    }

    /// Takes up the settings that can change while the daemon runs.
    pub fn refresh(&self, options: &LiveOptions) {
        *lock(&self.history_keep) = options.history_keep;
        self.list.refresh(options.sha1_keys);
    }

    pub fn view(&self) -> Result<View, LiveError> {
        self.list.view()
    }

    /// Reports the state of the store and the fleet, without waiting for either.
    pub fn status(&self) -> LiveStatus {
        LiveStatus { fleet: self.fleet.as_ref().map(Fleet::status), ..self.list.status() }
    }

    /// Deletes rows that are no longer needed. Call it once for each hour that the daemon has run.
    /// A row is deleted only when days of such calls have all found it expired, so a clock that is
    /// wrong for a while loses none.
    pub fn sweep(&self, now: Timestamp) -> Result<(), LiveError> {
        let Some(proven) = self.list.writer()?.write(|batch| batch.note_clock(now))? else {
            return Ok(());
        };
        loop {
            let mut writer = self.list.writer()?;
            let swept = writer.write(|batch| {
                batch.outbox = Some(FleetWrite::default());
                batch.sweep(proven).then(|| batch.outbox.take()).flatten()
            })?;
            let Some(outbox) = swept else { return Ok(()) };
            self.fleet.iter().for_each(|fleet| fleet.delete(&outbox.obsolete));
        }
    }
}
