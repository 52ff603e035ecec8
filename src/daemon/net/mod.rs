//! Sockets, access, TLS, limits and draining, the same for every protocol.

mod access;
mod activation;
mod connection;
mod converse;
mod listener;
mod server;
mod stream;
mod table;
pub mod tls;
mod unix;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub use access::AccessControl;
pub(super) use activation::Inherited;
pub use connection::{Connection, Peer};
pub use converse::{Progress, Session, converse};
pub(super) use listener::Listener;
pub use server::Acceptor;
pub(super) use server::Server;
pub use stream::Stream;
pub use unix::with_short_path;

/// Totals for the whole process.
pub struct Counters {
    /// Connections from outside `allow_from`, and failed TLS handshakes.
    pub refused: AtomicU64,
    /// Connections closed to make room for others.
    pub evicted: AtomicU64,
    /// Connections closed for input that is not of their protocol, or too long.
    pub malformed: AtomicU64,
    pub failed_accepts: AtomicU64,
}

pub static COUNTERS: Counters = Counters {
    refused: AtomicU64::new(0),
    evicted: AtomicU64::new(0),
    malformed: AtomicU64::new(0),
    failed_accepts: AtomicU64::new(0),
};

/// Counts an event. It logs the first 100 and then every 1000th, so that a flood pushes no hits
/// out of the log.
fn count_and_warn(counter: &AtomicU64, warning: std::fmt::Arguments) {
    let count = counter.fetch_add(1, Relaxed) + 1;
    if count <= 100 || count.is_multiple_of(1000) {
        tracing::warn!(count, "{warning}");
    }
}
