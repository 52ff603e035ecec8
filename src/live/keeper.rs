//! The owner of the live entries: it takes changes, and keeps up with the clock and the fleet.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use super::batch::Outbox;
use super::fleet::Fleet;
use super::ledger::Ledger;
use super::plan::Plan;
use super::store::Store;
use super::{Change, FleetOptions, LiveError, LiveStatus, MemTable, Moment, Tally, View};
use crate::address::Key;

/// This only frees memory and corrects the count; a look-up checks the expiry itself.
const EXPIRY_PERIOD: Duration = Duration::from_secs(1);
const SWEEP_PERIOD: Duration = Duration::from_hours(1);

pub struct Options {
    pub state_dir: PathBuf,
    /// Whether mailboxes must be found by their SHA-1 too.
    pub sha1_keys: bool,
    pub fleet: Option<FleetOptions>,
}

/// Its methods wait for the disk and the fleet's server.
pub struct Live {
    pub(super) ledger: Ledger,
    fleet: Option<Fleet>,
}

impl Live {
    /// `publish` gets the stored entries before this returns, and then each new version.
    pub fn open(
        options: Options,
        publish: impl Fn(Arc<MemTable>) + Send + Sync + 'static,
    ) -> Result<Self, LiveError> {
        let store = Store::open(&options.state_dir)?;
        let memtable = View::of(&store)?.memtable(options.sha1_keys)?;
        let ledger = Ledger::new(store, memtable, Box::new(publish));
        Ok(Self { ledger, fleet: options.fleet.map(Fleet::new) })
    }

    /// Opens the store for one change. It loads nothing unless the change brings patterns, which
    /// must fit together with the stored ones.
    pub fn apply_once(options: Options, change: Change) -> Result<Tally, LiveError> {
        let (plan, store) = (Plan::of(change)?, Store::open(&options.state_dir)?);
        let memtable = match plan.adds_patterns {
            true => View::of(&store)?.memtable_for([])?,
            false => MemTable::empty(false, View::of(&store)?.generation()?, Moment::now()),
        };
        let ledger = Ledger::new(store, memtable, Box::new(drop));
        Self { ledger, fleet: options.fleet.map(Fleet::new) }.carry_out(&plan)
    }

    /// Expires entries and follows the fleet, on threads of their own, until the process ends.
    pub fn spawn_upkeep(self: &Arc<Self>) -> io::Result<()> {
        let repeat = |name: &str, step: fn(&Self)| {
            let live = self.clone();
            let work = move || loop {
                step(&live);
            };
            thread::Builder::new().name(name.into()).spawn(work).map(drop)
        };
        repeat("live-patterns", |live| live.ledger.expire_patterns())?;
        // After a failure of these two, the next round does their work.
        repeat("live-expiry", |live| {
            thread::sleep(EXPIRY_PERIOD);
            let turn = live.ledger.turn();
            _ = turn.view().and_then(|view| turn.catch_up(view));
        })?;
        repeat("live-sweep", |live| {
            thread::sleep(SWEEP_PERIOD);
            _ = live.sweep(Moment::now());
        })?;
        if self.fleet.is_some() {
            repeat("live-fleet", |live| live.fleet.iter().for_each(|it| it.follow(&live.ledger)))?;
        }
        Ok(())
    }

    /// When this returns, the change is on disk and in force.
    pub fn apply(&self, change: Change) -> Result<Tally, LiveError> {
        self.carry_out(&Plan::of(change)?)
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
            _ => self.carry_out(&Plan::replacing(recipient, change)?),
        }
    }

    fn carry_out(&self, plan: &Plan) -> Result<Tally, LiveError> {
        match &self.fleet {
            Some(fleet) => fleet.carry_out(&self.ledger, plan),
            None => self.ledger.turn().write(|batch| {
                batch.leave_fleet()?;
                plan.carry_out(batch)
            }),
        }
    }

    /// Publishes the entries again, for settings that have changed.
    pub fn refresh(&self, sha1_keys: bool) -> Result<(), LiveError> {
        self.ledger.turn().refresh(sha1_keys)
    }

    pub fn view(&self) -> Result<View, LiveError> {
        self.ledger.view()
    }

    /// Never waits for long.
    pub fn status(&self) -> LiveStatus {
        let memtable = self.ledger.memtable();
        LiveStatus {
            entries: memtable.entries(),
            fields: memtable.fields(),
            error: self.ledger.last_error(),
            fleet: self.fleet.as_ref().map(Fleet::status),
        }
    }

    /// To be called once for each hour that the daemon has run. A row is deleted only when days
    /// of such calls have all found it expired, so a clock that is wrong for a while loses none.
    pub fn sweep(&self, now: Moment) -> Result<(), LiveError> {
        let proven = self.ledger.turn().write(|batch| batch.note_clock(now))?;
        let Some(proven) = proven else { return Ok(()) };
        while self.view()?.has_rows_due_by(proven)? {
            let turn = self.ledger.turn();
            let outbox = turn.write(|batch| {
                batch.outbox = self.fleet.as_ref().map(|_| Outbox::default());
                batch.sweep(proven).map(|()| batch.outbox.take())
            })?;
            if let Some((fleet, outbox)) = self.fleet.as_ref().zip(outbox) {
                fleet.forget(&outbox.obsolete);
            }
        }
        Ok(())
    }
}
