//! The connections of one socket, and which must go when there are too many.
//!
//! Connections only note what they do in a few atomics. Timers and cancellation stay out of the
//! path of a request: one task looks at all of them once a second.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use tokio::task::AbortHandle;

use super::{COUNTERS, count_and_warn};
use crate::config::Socket;
use crate::parallel::lock;

/// The most memory that all connections of a socket may hold for large requests and answers.
const MAX_HELD_BYTES: usize = 64 << 20;

pub struct ConnectionTable {
    pub socket: Socket,
    capacity: usize,
    /// Seconds since the socket was opened.
    clock: AtomicU64,
    held_bytes: AtomicUsize,
    next_number: AtomicU64,
    /// The open connections, in the order of their arrival.
    connections: Mutex<BTreeMap<u64, Arc<Activity>>>,
}

#[derive(Default)]
pub struct Activity {
    /// The table's clock at the arrival or the last answer. Incoming bytes do not advance it.
    time: AtomicU64,
    was_answered: AtomicBool,
    is_busy: AtomicBool,
    held_bytes: AtomicUsize,
    task: OnceLock<AbortHandle>,
}

/// A connection's entry in the table, which is removed when this is dropped.
pub struct ConnectionGuard {
    pub table: Arc<ConnectionTable>,
    number: u64,
    activity: Arc<Activity>,
}

impl ConnectionTable {
    pub fn new(socket: Socket, capacity: usize) -> Self {
        let (clock, held_bytes, next_number, connections) = Default::default();
        Self { socket, capacity, clock, held_bytes, next_number, connections }
    }

    fn connections(&self) -> MutexGuard<'_, BTreeMap<u64, Arc<Activity>>> {
        lock(&self.connections)
    }

    /// Runs a connection as a task of its own. Returns whether there are now too many.
    pub fn admit<F>(self: &Arc<Self>, serve: impl FnOnce(ConnectionGuard) -> F) -> bool
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let time = self.clock.load(Relaxed).into();
        let activity = Arc::new(Activity { time, ..Activity::default() });
        let number = self.next_number.fetch_add(1, Relaxed);
        let is_overfull = {
            let mut connections = self.connections();
            connections.insert(number, activity.clone());
            connections.len() > self.capacity
        };
        let task = tokio::spawn(serve(ConnectionGuard {
            table: self.clone(),
            number,
            activity: activity.clone(),
        }));
        _ = activity.task.set(task.abort_handle());
        is_overfull
    }

    /// Closes one connection: the oldest unanswered one in a flood, and otherwise the longest idle.
    pub fn evict_one(&self) {
        self.evict("too many connections", |connections| {
            let unanswered = || connections.iter().filter(|(_, it)| !it.was_answered.load(Relaxed));
            // A few without an answer are just new; many are a flood.
            match unanswered().nth(connections.len() / 8) {
                Some(_) => unanswered().next(),
                None => connections.iter().min_by_key(|(_, it)| it.time.load(Relaxed)),
            }
            .map(|(&number, _)| number)
        });
    }

    fn evict(&self, why: &str, choose: impl FnOnce(&BTreeMap<u64, Arc<Activity>>) -> Option<u64>) {
        let mut connections = self.connections();
        let evicted = choose(&connections).and_then(|number| connections.remove(&number));
        drop(connections);
        if let Some(evicted) = evicted {
            self.held_bytes.fetch_sub(evicted.held_bytes.swap(0, Relaxed), Relaxed);
            evicted.close();
            let warning = format_args!("{}: {why}; closed one that was idle or slow", self.socket);
            count_and_warn(&COUNTERS.evicted, warning);
        }
    }

    /// Closes connections that have waited too long for their first answer, or since their last.
    pub async fn close_overdue(self: Arc<Self>, for_first: Duration, since_last: Duration) {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let now = self.clock.fetch_add(1, Relaxed) + 1;
            let is_overdue = |it: &&Arc<Activity>| {
                let limit = if it.was_answered.load(Relaxed) { since_last } else { for_first };
                now.saturating_sub(it.time.load(Relaxed)) > limit.as_secs()
            };
            let overdue: Vec<_> = self.connections().values().filter(is_overdue).cloned().collect();
            overdue.iter().for_each(|it| it.close());
        }
    }

    /// Whether a request or a message is under way.
    pub fn is_busy(&self) -> bool {
        self.connections().values().any(|it| it.is_busy.load(Relaxed))
    }
}

impl Activity {
    fn close(&self) {
        self.task.get().into_iter().for_each(AbortHandle::abort);
    }
}

impl ConnectionGuard {
    #[inline]
    pub fn set_busy(&self, is_busy: bool) {
        self.activity.is_busy.store(is_busy, Relaxed);
    }

    #[inline]
    pub fn note_answer(&self) {
        self.activity.time.store(self.table.clock.load(Relaxed), Relaxed);
        self.activity.was_answered.store(true, Relaxed);
        self.set_busy(false);
    }

    /// States how much memory the connection holds beyond the usual.
    #[inline]
    pub fn hold(&self, bytes: usize) {
        if bytes == 0 && self.activity.held_bytes.load(Relaxed) == 0 {
            return;
        }
        let total = &self.table.held_bytes;
        total.fetch_add(bytes, Relaxed);
        let before = self.activity.held_bytes.swap(bytes, Relaxed);
        if total.fetch_sub(before, Relaxed) - before > MAX_HELD_BYTES && bytes > before {
            self.table.evict("too many large requests", |connections| {
                let largest =
                    connections.iter().rev().max_by_key(|(_, it)| it.held_bytes.load(Relaxed));
                largest.map(|(&number, _)| number)
            });
        }
    }
}

impl Drop for ConnectionGuard {
    fn drop(&mut self) {
        self.hold(0);
        self.table.connections().remove(&self.number);
    }
}
