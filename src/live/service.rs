//! The owner of the live entries: it takes changes, and keeps up with the clock and the fleet.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, thread};

use super::batch::{Batch, Outbox};
use super::fleet::{Fleet, Needs};
use super::history::Origin;
use super::list::{LiveList, Load};
use super::plan::{Plan, Scope, check_remark};
use super::{
    Change, FleetOptions, LiveError, LiveStatus, MemTable, Moment, Tally, Undo, Undone, View,
};
use crate::address::Key;
use crate::parallel::lock;

/// Of looking at the store's files. Expiry only frees memory and corrects the count, since a
/// look-up checks it itself.
const UPKEEP_PERIOD: Duration = Duration::from_secs(1);
/// A store that cannot be opened is read whole at each attempt.
const REOPEN_PERIOD: Duration = Duration::from_secs(3);
const SWEEP_PERIOD: Duration = Duration::from_hours(1);

pub struct Options {
    pub state_dir: PathBuf,
    /// Whether mailboxes must be found by their SHA-1 too.
    pub sha1_keys: bool,
    pub history_keep: Duration,
    pub fleet: Option<FleetOptions>,
}

/// Its methods wait for the disk and the fleet's server.
pub struct Live {
    pub(super) list: LiveList,
    history_keep: Mutex<Duration>,
    passing_on: Mutex<()>,
    fleet: Option<Fleet>,
}

impl Live {
    fn new(
        options: Options,
        load: Load,
        publish: impl Fn(Arc<MemTable>) + Send + Sync + 'static,
    ) -> Self {
        let Options { state_dir, sha1_keys, history_keep, fleet } = options;
        let list = LiveList::new(state_dir, fleet.is_some(), sha1_keys, load, Box::new(publish));
        Self {
            list,
            passing_on: Mutex::default(),
            history_keep: Mutex::new(history_keep),
            fleet: fleet.map(Fleet::new),
        }
    }

    /// `publish` gets the stored entries before this returns, and then each new version. It fails
    /// only if another process has the store open. One that cannot be read is tried again later,
    /// and the entries are awaited until then.
    pub fn open(
        options: Options,
        publish: impl Fn(Arc<MemTable>) + Send + Sync + 'static,
    ) -> Result<Self, LiveError> {
        let live = Self::new(options, View::memtable, publish);
        match live.list.writer().map(drop) {
            Err(LiveError::Busy) => Err(LiveError::Busy),
            _ => Ok(live),
        }
    }

    /// For one command. Of the entries it loads little but the patterns, with which new ones must fit.
    pub fn open_once(options: Options) -> Result<Self, LiveError> {
        let live = Self::new(options, |view, _| view.memtable_for([]), drop);
        live.list.writer()?;
        Ok(live)
    }

    /// Looks after the store and follows the fleet, on threads of their own, until the process ends.
    pub fn spawn_upkeep(self: &Arc<Self>) -> io::Result<()> {
        let repeat = |name: &str, step: fn(&Self)| {
            let live = self.clone();
            let work = move || loop {
                step(&live);
            };
            thread::Builder::new().name(name.into()).spawn(work).map(drop)
        };
        repeat("live-patterns", |live| live.list.expire_patterns())?;
        // After a failure of these two, the next round does their work.
        repeat("live-upkeep", |live| {
            thread::sleep(if live.view().is_ok() { UPKEEP_PERIOD } else { REOPEN_PERIOD });
            _ = live.keep_up();
        })?;
        repeat("live-sweep", |live| {
            thread::sleep(SWEEP_PERIOD);
            _ = live.verify();
            _ = live.sweep(Moment::now());
        })?;
        if self.fleet.is_some() {
            repeat("live-fleet", |live| live.fleet.iter().for_each(|it| it.follow(&live.list)))?;
        }
        Ok(())
    }

    /// Drops what has expired, and writes the store's files anew if they are gone.
    pub fn keep_up(&self) -> Result<(), LiveError> {
        let (mut writer, keep) = (self.list.writer()?, *lock(&self.history_keep));
        let view = writer.view();
        writer.catch_up(&view);
        // The delay lets steps go in bulk, since the files are written anew for that.
        let is_due =
            |oldest: Moment| oldest.after(keep).after(SWEEP_PERIOD.min(keep / 10)) < view.now;
        match view.state.meta.oldest_step.is_some_and(is_due) {
            true => writer.write(|batch| batch.trim_history(view.now.before(keep))),
            false => writer.check_files(),
        }
    }

    /// Reads the store's files whole, and writes them anew if they are damaged.
    pub fn verify(&self) -> Result<(), LiveError> {
        self.list.writer()?.verify_files()
    }

    /// When this returns, the change is on disk and in force.
    pub fn apply(&self, change: Change) -> Result<Tally, LiveError> {
        self.carry_out(&Plan::new(change, Scope::Named)?)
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
            _ => self.carry_out(&Plan::new(change, Scope::Panel(recipient.borrowed()))?),
        }
    }

    /// Makes the additions of the change the only entries.
    pub fn replace_all(&self, change: Change) -> Result<Tally, LiveError> {
        self.carry_out(&Plan::new(change, Scope::All)?)
    }

    fn carry_out(&self, plan: &Plan) -> Result<Tally, LiveError> {
        let needs = if plan.scope == Scope::Named { Needs::CaughtUp } else { Needs::Latest };
        self.change(&plan.by, needs, &|batch| Ok(plan.carry_out(batch)))
    }

    pub fn undo(&self, what: &Undo, by: &str) -> Result<Undone, LiveError> {
        self.change(by, Needs::Latest, &|batch| what.carry_out(batch, by))
    }

    /// Erases the mailbox from the store and the fleet's server. Gives the entries that went.
    pub fn forget(&self, mailbox: &Key, by: &str) -> Result<Vec<String>, LiveError> {
        let lines = self.change(by, Needs::Latest, &|batch| Ok(batch.forget(mailbox, by)))?;
        if let Some(fleet) = &self.fleet {
            fleet
                .drop_obsolete(&self.list)
                .map_err(|error| LiveError::Unconfirmed(error.cause()))?;
        }
        Ok(lines)
    }

    /// Has `erase` clear whatever else keeps addresses, unless it has done so since the last erasure
    /// on any node. After a crash or a failure it is called again.
    pub fn pass_on_erasures(
        &self,
        erase: impl FnOnce(View) -> io::Result<()>,
    ) -> Result<(), LiveError> {
        let _one_at_a_time = lock(&self.passing_on);
        let view = self.view()?;
        let version = view.erasures().version();
        if version != view.state.meta.erasures_passed_on {
            erase(view).map_err(|error| LiveError::PartlyForgotten(error.to_string()))?;
            self.list.writer()?.write(|batch| batch.meta.erasures_passed_on = version)?;
        }
        Ok(())
    }

    fn change<T>(
        &self,
        by: &str,
        needs: Needs,
        work: &dyn Fn(&mut Batch) -> Result<T, LiveError>,
    ) -> Result<T, LiveError> {
        check_remark(by)?;
        let work = |batch: &mut Batch| {
            batch.origin = Some(Origin { at: batch.now, by: by.into() });
            work(batch)
        };
        let alone = |batch: &mut Batch| {
            batch.leave_fleet();
            work(batch)
        };
        match &self.fleet {
            Some(fleet) => fleet.carry_out(&self.list, needs, &work),
            None => self.list.writer_for_change()?.write_confirmed(alone, |_| Ok(())),
        }
    }

    /// Takes up the settings that can change while the daemon runs.
    pub fn refresh(&self, options: &Options) {
        *lock(&self.history_keep) = options.history_keep;
        self.list.refresh(options.sha1_keys);
    }

    pub fn view(&self) -> Result<View, LiveError> {
        self.list.view()
    }

    /// Never waits for long.
    pub fn status(&self) -> LiveStatus {
        LiveStatus { fleet: self.fleet.as_ref().map(Fleet::status), ..self.list.status() }
    }

    /// To be called once for each hour that the daemon has run. A row is deleted only when days
    /// of such calls have all found it expired, so a clock that is wrong for a while loses none.
    pub fn sweep(&self, now: Moment) -> Result<(), LiveError> {
        let Some(proven) = self.list.writer()?.write(|batch| batch.note_clock(now))? else {
            return Ok(());
        };
        loop {
            let mut writer = self.list.writer()?;
            let swept = writer.write(|batch| {
                batch.outbox = Some(Outbox::default());
                batch.sweep(proven).then(|| batch.outbox.take()).flatten()
            })?;
            let Some(outbox) = swept else { return Ok(()) };
            self.fleet.iter().for_each(|fleet| fleet.delete(&outbox.obsolete));
        }
    }
}
