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
use super::ledger::{Ledger, Turn};
use super::plan::Plan;
use super::{FleetStatus, LiveError, Moment, Tally};
use crate::parallel::lock;
use server::Server;

pub use connect::FleetOptions;
pub use url::FleetUrl;

const RETRY_MILLIS: std::ops::Range<u64> = 250..750;
const SENTINEL_PERIOD: Duration = Duration::from_secs(5);
/// How often a replacement starts over because another node wrote first.
const ATTEMPTS: usize = 100;

pub(super) struct Fleet {
    options: FleetOptions,
    /// For whoever has the turn. A connection that has failed is not put back.
    idle: Mutex<Option<Server>>,
    status: Mutex<FleetStatus>,
}

impl Fleet {
    pub fn new(options: FleetOptions) -> Self {
        let status = FleetStatus { server: options.url.to_string(), in_step_at: None, error: None };
        Self { options, idle: Mutex::default(), status: Mutex::new(status) }
    }

    pub fn status(&self) -> FleetStatus {
        lock(&self.status).clone()
    }

    /// A connection, and the id of the last event, up to which this node has caught up.
    fn caught_up(&self, turn: &Turn) -> Result<(Server, String), LiveError> {
        let idle = lock(&self.idle).take();
        if let Some(mut server) = idle {
            match sync::catch_up(turn, &mut server) {
                // It may have broken long ago.
                Err(LiveError::FleetUnreachable(_)) => {}
                result => return result.map(|cursor| (server, cursor)),
            }
        }
        let mut server = Server::connect(&self.options)?;
        sync::catch_up(turn, &mut server).map(|cursor| (server, cursor))
    }

    pub fn carry_out(&self, ledger: &Ledger, plan: &Plan) -> Result<Tally, LiveError> {
        if self.status().error.is_some() {
            // Before the turn, so that changes do not queue up for their refusals.
            let server = Server::connect(&self.options)?;
            *lock(&self.idle) = Some(server);
        }
        let turn = ledger.turn();
        for _ in 0..ATTEMPTS {
            match self.attempt(&turn, plan) {
                Err(LiveError::Busy) => {}
                result => return result,
            }
        }
        Err(LiveError::Busy)
    }

    /// [`LiveError::Busy`] if the plan needs the latest entries and another node wrote first.
    fn attempt(&self, turn: &Turn, plan: &Plan) -> Result<Tally, LiveError> {
        let (mut server, cursor) = self.caught_up(turn)?;
        let (mut may_be_shared, mut has_crossed) = (false, false);
        let work = |batch: &mut Batch| {
            batch.outbox = Some(Outbox::default());
            plan.carry_out(batch)
        };
        let result = turn.write_confirmed(work, |batch| {
            let Some(outbox) = batch.outbox.take().filter(|it| !it.new.is_empty()) else {
                return Ok(());
            };
            let appended = server.append(&outbox, plan.needs_latest().then_some(&cursor));
            // A reply of the server means that it has refused; silence can mean anything.
            may_be_shared = appended.as_ref().map_or_else(|e| e.code().is_none(), Option::is_some);
            let appended = appended?.ok_or(LiveError::Busy)?;
            // If other nodes' events lie between, no cursor is true until they are read: a
            // server that fell back to the old one would seem to hold this change.
            has_crossed = appended.after != cursor;
            batch.set_cursor(if has_crossed { "" } else { &appended.head })
        });
        let is_usable = match &result {
            Ok(_) if has_crossed => sync::catch_up_from(turn, &mut server, cursor).is_ok(),
            result => !matches!(result, Err(LiveError::FleetUnreachable(_))),
        };
        if is_usable {
            *lock(&self.idle) = Some(server);
        }
        result.map_err(|error| {
            if may_be_shared { LiveError::Unconfirmed(error.into_cause()) } else { error }
        })
    }

    /// Drops rows that nobody needs any more. Any that stay do no harm.
    pub fn forget(&self, rows: &[String]) {
        let idle = lock(&self.idle).take();
        *lock(&self.idle) = idle.and_then(|mut server| server.forget(rows).ok().map(|()| server));
    }

    /// Keeps this node in step until something fails, and then waits a little.
    pub fn follow(&self, ledger: &Ledger) {
        let Err(error) = self.follow_until_failure(ledger);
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

    fn follow_until_failure(&self, ledger: &Ledger) -> Result<Infallible, LiveError> {
        // A connection of its own, so that waiting on it holds up no change.
        let (mut listener, mut located_at) = (Server::connect(&self.options)?, Instant::now());
        loop {
            let cursor = {
                let turn = ledger.turn();
                let (server, cursor) = self.caught_up(&turn)?;
                *lock(&self.idle) = Some(server);
                cursor
            };
            self.note_in_step();
            listener.wait(&cursor)?;
            if located_at.elapsed() >= SENTINEL_PERIOD {
                // A master that is cut off from its Sentinels never learns that it was replaced.
                if self.options.locate().is_ok_and(|address| address != listener.address) {
                    return Err(LiveError::FleetUnreachable("Sentinel names a new master".into()));
                }
                located_at = Instant::now();
            }
        }
    }

    fn note_in_step(&self) {
        let mut status = lock(&self.status);
        if !status.is_in_step() {
            tracing::info!("in step with the fleet at {}", self.options.url);
        }
        (status.in_step_at, status.error) = (Some(Moment::now()), None);
    }
}
