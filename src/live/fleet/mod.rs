//! Sharing live entries through Valkey or Redis. Each node keeps all of them, so the server is
//! only a meeting place, and any node can fill it again.

mod connect;
mod server;
mod sync;

use std::convert::Infallible;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use super::batch::{FleetWrite, WriteBatch};
use super::error::{LiveError, ServerError};
use super::list::{LiveList, Writer};
use super::status::FleetStatus;
use super::timestamp::Timestamp;
use crate::parallel::lock;
use server::Server;
use sync::{ServerHealth, Syncer};

pub use connect::{FleetOptions, FleetUrl};

const RETRY_MILLIS: std::ops::Range<u64> = 250..750;
const SENTINEL_PERIOD: Duration = Duration::from_secs(5);
/// How often a replacement starts over because another node wrote first.
const ATTEMPTS: usize = 100;
/// The time within which the other nodes notice that the server is empty, and fill it.
const TIME_TO_REFILL: Duration = Duration::from_secs(2);

/// How much of the other nodes' changes a change must have seen.
#[derive(Clone, Copy, PartialEq)]
pub enum Consistency {
    /// The change sees all that were made before it began.
    CaughtUp,
    /// The change sees all others, and starts over if another node writes meanwhile.
    Latest,
}

type Work<'a, T> = &'a dyn Fn(&mut WriteBatch) -> Result<T, LiveError>;

/// This node's link to the fleet.
pub(super) struct Fleet {
    options: FleetOptions,
    /// The connection for the next writer. One that has failed is not put back.
    idle: Mutex<Option<Server>>,
    health: Mutex<ServerHealth>,
    status: Mutex<FleetStatus>,
}

impl Fleet {
    pub fn new(options: FleetOptions) -> Self {
        let server = options.url.to_string();
        let status = FleetStatus { server, in_step_at: None, error: None, may_evict: false };
        let (idle, health) = Default::default();
        Self { options, idle, health, status: Mutex::new(status) }
    }

    pub fn status(&self) -> FleetStatus {
        lock(&self.status).clone()
    }

    fn sync<T>(
        &self,
        writer: &mut Writer,
        server: &mut Server,
        work: impl FnOnce(&mut Syncer) -> T,
    ) -> T {
        work(&mut Syncer { writer, server, health: &mut lock(&self.health) })
    }

    /// Catches up with the server. Returns the connection and the id of the last event merged.
    fn caught_up(&self, writer: &mut Writer) -> Result<(Server, String), LiveError> {
        let mut catch_up = |mut server| {
            let cursor = self.sync(writer, &mut server, |sync| sync.catch_up())?;
            Ok((server, cursor))
        };
        let idle = lock(&self.idle).take();
        match idle.map(&mut catch_up) {
            // An idle connection may have broken long ago, so try a new one.
            None | Some(Err(LiveError::FleetUnreachable(_))) => {
                catch_up(Server::connect(&self.options)?)
            }
            Some(result) => result,
        }
    }

    /// Runs `work` as one transaction, which the server must accept before it is committed here.
    pub fn execute<T>(
        &self,
        list: &LiveList,
        consistency: Consistency,
        work: Work<T>,
    ) -> Result<T, LiveError> {
        if self.status().error.is_some() {
            // Connect before taking the writer, so that changes do not queue up only to be refused.
            let server = Server::connect(&self.options)?;
            *lock(&self.idle) = Some(server);
        }
        let mut writer = list.writer()?;
        for _ in 0..ATTEMPTS {
            match self.attempt(&mut writer, consistency, work) {
                Err(LiveError::Busy) => {}
                result => return result,
            }
        }
        Err(LiveError::Busy)
    }

    /// Tries the change once. Fails with [`LiveError::Busy`] if it needs the latest entries and
    /// another node wrote first.
    fn attempt<T>(
        &self,
        writer: &mut Writer,
        consistency: Consistency,
        work: Work<T>,
    ) -> Result<T, LiveError> {
        let (mut server, cursor) = self.caught_up(writer)?;
        let (mut may_have_arrived, mut has_missed_events) = (false, false);
        let work = |batch: &mut WriteBatch| {
            batch.outbox = Some(FleetWrite::default());
            batch.meta.has_synced |= !lock(&self.health).has_refilled_within(TIME_TO_REFILL);
            work(batch)
        };
        let result = writer.write_confirmed(work, |batch| {
            let Some(outbox) = batch.outbox.take().filter(|it| !it.new.is_empty()) else {
                return Ok(());
            };
            let outbox = FleetWrite { origin: batch.origin.clone(), ..outbox };
            let appended =
                server.append(&outbox, (consistency == Consistency::Latest).then_some(&cursor));
            // An error reply means that the server refused. Without a reply it may have written.
            may_have_arrived =
                appended.as_ref().map_or_else(|e| e.code().is_none(), Option::is_some);
            let appended = appended?.ok_or(LiveError::Busy)?;
            // If other nodes' events came before this one, the cursor is cleared until they are
            // read. With the old cursor, a server that fell back to it would seem to hold this
            // change.
            has_missed_events = appended.after != cursor;
            batch.set_cursor(if has_missed_events { "" } else { &appended.head });
            Ok(())
        });
        let is_usable = match &result {
            Ok(_) if has_missed_events => {
                self.sync(writer, &mut server, |it| it.catch_up_from(cursor)).is_ok()
            }
            result => !matches!(result, Err(LiveError::FleetUnreachable(_))),
        };
        if is_usable {
            *lock(&self.idle) = Some(server);
        }
        match result {
            Err(error) if may_have_arrived => Err(LiveError::Unconfirmed(error.into())),
            result => result,
        }
    }

    /// Takes every row off the server that a later one or an erasure has replaced.
    pub fn drop_obsolete(&self, list: &LiveList) -> Result<(), LiveError> {
        let mut writer = list.writer()?;
        let (mut server, _) = self.caught_up(&mut writer)?;
        self.sync(&mut writer, &mut server, |sync| sync.reconcile()).map(drop)
    }

    /// Deletes rows that are no longer needed from the server. A failure is ignored, since such
    /// rows do no harm.
    pub fn delete(&self, rows: &[String]) {
        let idle = lock(&self.idle).take();
        *lock(&self.idle) = idle.and_then(|mut server| server.delete(rows).ok().map(|()| server));
    }

    /// Keeps this node in step until something fails, and then waits a little.
    pub fn follow(&self, list: &LiveList) {
        let Err(error) = self.follow_until_failure(list);
        lock(&self.idle).take();
        let cause = error.cause();
        if lock(&self.status).error.replace(cause.clone()).is_none() {
            tracing::warn!(
                "cannot follow the fleet at {}: {cause}. Verdicts go on; changes are refused",
                self.options.url
            );
        }
        // The wait is random, so that a server that comes back does not meet all nodes at once.
        thread::sleep(Duration::from_millis(fastrand::u64(RETRY_MILLIS)));
    }

    fn follow_until_failure(&self, list: &LiveList) -> Result<Infallible, LiveError> {
        // A connection of its own, so that waiting on it holds up no change.
        let (mut listener, mut located_at) = (Server::connect(&self.options)?, Instant::now());
        self.note_eviction_policy(&mut listener);
        loop {
            // Do not reopen an unreadable store here: the maintenance thread does that, less often.
            list.view()?;
            let cursor = {
                let mut writer = list.writer()?;
                let (server, cursor) = self.caught_up(&mut writer)?;
                *lock(&self.idle) = Some(server);
                self.note_in_step(&mut writer)?;
                cursor
            };
            listener.wait(&cursor)?;
            if located_at.elapsed() >= SENTINEL_PERIOD {
                // A master that is cut off from its Sentinels never learns that it was replaced.
                if self.options.locate().is_ok_and(|address| address != listener.address) {
                    return Err(ServerError::NewMaster.into());
                }
                located_at = Instant::now();
                // Asking a server that refuses would fill its log of refusals.
                if self.status().may_evict {
                    self.note_eviction_policy(&mut listener);
                }
            }
        }
    }

    fn note_eviction_policy(&self, server: &mut Server) {
        let may_evict = server.may_evict();
        if !std::mem::replace(&mut lock(&self.status).may_evict, may_evict) && may_evict {
            tracing::warn!(
                "the fleet's server may evict keys; set its maxmemory-policy to noeviction"
            );
        }
    }

    /// Records that this node has caught up, which ends the deferrals of a new node.
    fn note_in_step(&self, writer: &mut Writer) -> Result<(), LiveError> {
        if !writer.view().has_synced() {
            // A server that has just come back empty holds none of the fleet's entries yet.
            if lock(&self.health).has_refilled_within(TIME_TO_REFILL) {
                lock(&self.status).error = None;
                return Ok(());
            }
            writer.write(|batch| batch.meta.has_synced = true)?;
        }
        let mut status = lock(&self.status);
        if !status.is_in_step() {
            tracing::info!("in step with the fleet at {}", self.options.url);
        }
        (status.in_step_at, status.error) = (Some(Timestamp::now()), None);
        Ok(())
    }
}
