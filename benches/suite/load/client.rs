//! What the clients of all protocols share: the next query, and the check of its answer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::lists::{Field, Queries, Query};
use crate::protocol::{Protocol, Socket};
use crate::server::Server;

/// Numbers the queries of the whole run, so that no cache has seen a query before.
static NEXT_QUERY: AtomicU64 = AtomicU64::new(0);

/// What a mail server knows of a mail before its header.
pub struct Envelope<'a> {
    pub sender: &'a str,
    pub address: &'a str,
    pub host: &'a str,
    pub helo: &'a str,
}

impl<'a> Envelope<'a> {
    /// An envelope with this value in this field, and unlisted values in the others.
    pub fn with(field: Field, value: &'a str) -> Self {
        let or = |own, unlisted| if field == own { value } else { unlisted };
        Self {
            sender: or(Field::Sender, "news@client.test"),
            address: or(Field::ClientAddress, "192.0.2.7"),
            host: or(Field::ClientName, "out.client.test"),
            helo: or(Field::Helo, "out.client.test"),
        }
    }
}

/// One client of a server, with one request under way at a time.
pub struct Client {
    pub protocol: Protocol,
    pub queries: Queries,
    pub socket: Socket,
    pub asks_floor: bool,
    pub answers: u64,
    /// The seconds that each request took.
    pub waits: Vec<f32>,
    stop: Arc<AtomicBool>,
}

impl Client {
    pub fn new(
        server: &Server,
        protocol: Protocol,
        queries: Queries,
        stop: Arc<AtomicBool>,
    ) -> Self {
        let (socket, asks_floor) = (server.socket(protocol).clone(), server.is_floor);
        Self { protocol, queries, socket, asks_floor, answers: 0, waits: Vec::new(), stop }
    }

    pub fn next_query(&self, query: &mut Query) {
        self.queries.fill(NEXT_QUERY.fetch_add(1, Relaxed), query);
    }

    /// Counts an answer, and fails if its verdict is wrong.
    pub fn check(&mut self, query: &Query, is_blocked: bool) -> Result<()> {
        self.answers += 1;
        ensure!(
            is_blocked == (query.is_listed && !self.asks_floor),
            "wrong verdict: {} was {}",
            query.value,
            if is_blocked { "blocked" } else { "passed" }
        );
        Ok(())
    }

    /// Notes how long a request took, and says whether to stop.
    pub fn is_done(&mut self, asked_at: Instant) -> bool {
        self.waits.push(asked_at.elapsed().as_secs_f32());
        self.stop.load(Relaxed)
    }
}

pub fn block_on<T>(task: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(task)
}
