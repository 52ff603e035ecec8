//! Sharing live entries through Valkey or Redis. Each node keeps all of them, so the server is
//! only a meeting place, and any node can fill it again.

mod connect;
mod server;
mod sync;
mod url;

use std::convert::Infallible;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use super::batch::{Batch, Outbox};
use super::list::{LiveList, Writer};
use super::{FleetStatus, LiveError, Moment};
use crate::parallel::lock;
use server::Server;
use sync::{Exchange, Observations};

pub use connect::FleetOptions;
pub use url::FleetUrl;

const RETRY_MILLIS: std::ops::Range<u64> = 250..750;
const SENTINEL_PERIOD: Duration = Duration::from_secs(5);
/// How often a replacement starts over because another node wrote first.
const ATTEMPTS: usize = 100;
/// Within this time the other nodes notice that the server is empty, and fill it.
const TIME_TO_REFILL: Duration = Duration::from_secs(2);

/// What a change has to know of the other nodes' changes.
#[derive(Clone, Copy, PartialEq)]
pub enum Needs {
    /// Those that came before it.
    CaughtUp,
    /// Its result is right only if no other node has changed anything meanwhile.
    Latest,
}

type Work<'a, T> = &'a dyn Fn(&mut Batch) -> Result<T, LiveError>;

pub(super) struct Fleet {
    options: FleetOptions,
    /// For the writer. A connection that has failed is not put back.
    idle: Mutex<Option<Server>>,
    observations: Mutex<Observations>,
    status: Mutex<FleetStatus>,
}

impl Fleet {
    pub fn new(options: FleetOptions) -> Self {
        let server = options.url.to_string();
        let status = FleetStatus { server, in_step_at: None, error: None, may_evict: false };
        let (idle, observations) = Default::default();
        Self { options, idle, observations, status: Mutex::new(status) }
    }

    pub fn status(&self) -> FleetStatus {
        lock(&self.status).clone()
    }

    fn exchange<T>(
        &self,
        writer: &mut Writer,
        server: &mut Server,
        work: impl FnOnce(&mut Exchange) -> T,
    ) -> T {
        work(&mut Exchange { writer, server, observations: &mut lock(&self.observations) })
    }

    /// A connection, and the id of the last event, up to which this node has caught up.
    fn caught_up(&self, writer: &mut Writer) -> Result<(Server, String), LiveError> {
        let mut catch_up = |mut server| {
            let cursor = self.exchange(writer, &mut server, |exchange| exchange.catch_up())?;
            Ok((server, cursor))
        };
        let idle = lock(&self.idle).take();
        match idle.map(&mut catch_up) {
            // It may have broken long ago.
            None | Some(Err(LiveError::FleetUnreachable(_))) => {
                catch_up(Server::connect(&self.options)?)
            }
            Some(result) => result,
        }
    }

    pub fn carry_out<T>(
        &self,
        list: &LiveList,
        needs: Needs,
        work: Work<T>,
    ) -> Result<T, LiveError> {
        if self.status().error.is_some() {
            // Before taking the writer, so that changes do not queue up for their refusals.
            let server = Server::connect(&self.options)?;
            *lock(&self.idle) = Some(server);
        }
        let mut writer = list.writer()?;
        for _ in 0..ATTEMPTS {
            match self.attempt(&mut writer, needs, work) {
                Err(LiveError::Busy) => {}
                result => return result,
            }
        }
        Err(LiveError::Busy)
    }

    /// [`LiveError::Busy`] if the change needs the latest entries and another node wrote first.
    fn attempt<T>(&self, writer: &mut Writer, needs: Needs, work: Work<T>) -> Result<T, LiveError> {
        let (mut server, cursor) = self.caught_up(writer)?;
        let (mut may_be_shared, mut has_crossed) = (false, false);
        let work = |batch: &mut Batch| {
            batch.outbox = Some(Outbox::default());
            batch.meta.has_synced |= !lock(&self.observations).has_refilled_within(TIME_TO_REFILL);
            work(batch)
        };
        let result = writer.write_confirmed(work, |batch| {
            let Some(outbox) = batch.outbox.take().filter(|it| !it.new.is_empty()) else {
                return Ok(());
            };
            let outbox = Outbox { origin: batch.origin.clone(), ..outbox };
            let appended = server.append(&outbox, (needs == Needs::Latest).then_some(&cursor));
            // A reply of the server means that it has refused; silence can mean anything.
            may_be_shared = appended.as_ref().map_or_else(|e| e.code().is_none(), Option::is_some);
            let appended = appended?.ok_or(LiveError::Busy)?;
            // If other nodes' events lie between, no cursor is true until they are read: a
            // server that fell back to the old one would seem to hold this change.
            has_crossed = appended.after != cursor;
            batch.set_cursor(if has_crossed { "" } else { &appended.head });
            Ok(())
        });
        let is_usable = match &result {
            Ok(_) if has_crossed => {
                self.exchange(writer, &mut server, |it| it.catch_up_from(cursor)).is_ok()
            }
            result => !matches!(result, Err(LiveError::FleetUnreachable(_))),
        };
        if is_usable {
            *lock(&self.idle) = Some(server);
        }
        result.map_err(|error| {
            if may_be_shared { LiveError::Unconfirmed(error.into_cause()) } else { error }
        })
    }

    /// Takes every row off the server that a later one or an erasure has replaced.
    pub fn drop_obsolete(&self, list: &LiveList) -> Result<(), LiveError> {
        let mut writer = list.writer()?;
        let (mut server, _) = self.caught_up(&mut writer)?;
        self.exchange(&mut writer, &mut server, |exchange| exchange.reconcile()).map(drop)
    }

    /// Drops rows that nobody needs any more. Any that stay do no harm.
    pub fn delete(&self, rows: &[String]) {
        let idle = lock(&self.idle).take();
        *lock(&self.idle) = idle.and_then(|mut server| server.delete(rows).ok().map(|()| server));
    }

    /// Keeps this node in step until something fails, and then waits a little.
    pub fn follow(&self, list: &LiveList) {
        let Err(error) = self.follow_until_failure(list);
        lock(&self.idle).take();
        let cause = error.into_cause();
        if lock(&self.status).error.replace(cause.clone()).is_none() {
            tracing::warn!(
                "cannot follow the fleet at {}: {cause}. Verdicts go on; changes are refused",
                self.options.url
            );
        }
        // Apart, so that a server that comes back does not meet all nodes at once.
        thread::sleep(Duration::from_millis(fastrand::u64(RETRY_MILLIS)));
    }

    fn follow_until_failure(&self, list: &LiveList) -> Result<Infallible, LiveError> {
        // A connection of its own, so that waiting on it holds up no change.
        let (mut listener, mut located_at) = (Server::connect(&self.options)?, Instant::now());
        self.note_eviction_policy(&mut listener);
        loop {
            // A store that cannot be read is tried again at its own pace.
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
                    return Err(LiveError::FleetUnreachable("Sentinel names a new master".into()));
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

    fn note_in_step(&self, writer: &mut Writer) -> Result<(), LiveError> {
        if !writer.view().has_synced() {
            // A server that has just come back empty holds none of the fleet's entries yet.
            if lock(&self.observations).has_refilled_within(TIME_TO_REFILL) {
                lock(&self.status).error = None;
                return Ok(());
            }
            writer.write(|batch| batch.meta.has_synced = true)?;
        }
        let mut status = lock(&self.status);
        if !status.is_in_step() {
            tracing::info!("in step with the fleet at {}", self.options.url);
        }
        (status.in_step_at, status.error) = (Some(Moment::now()), None);
        Ok(())
    }
}
