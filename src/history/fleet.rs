//! Copying blocks between the nodes of a fleet, so that each has the hits of all.
//!
//! The server's stream holds only the latest messages. A node sends its new blocks at once, and
//! regularly announces which blocks it has. A node that lacks some asks any node that has them.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{io, thread};

use redis::streams::StreamReadReply;
use redis::{Connection, RedisError};
use serde::{Deserialize, Serialize};

use super::block::RunId;
use super::frame;
use super::recorder::{History, STREAM, empty_stream};
use crate::live::LiveError;
use crate::parallel::lock;

/// The number and the size of messages together bound the stream at about 10 MB.
const MAX_MESSAGES: usize = 64;
const MESSAGE_BYTES: usize = 128 << 10;
const WAIT_MILLIS: u64 = 250;
const ANNOUNCE_PERIOD: Duration = Duration::from_secs(10);
/// After this time, an unanswered request is sent again, perhaps to another node.
const ANSWER_TIME: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// A message on the stream. Nodes are identified by their current run, and skip messages that they
/// cannot decode.
#[derive(Serialize, Deserialize)]
enum FleetMessage<'a> {
    /// The last block that the sender has of each run. If `has_joined`, the others answer with
    /// theirs.
    Have { heads: HashMap<RunId, u64>, has_joined: bool },
    /// Asks the node `of` for the blocks of `run` after a number.
    Want { of: RunId, run: RunId, after: u64 },
    /// All blocks that the sender has of `run`, after number `after` and up to `last`.
    Blocks { run: RunId, after: u64, last: u64, frames: &'a [u8] },
}

/// One connection to the fleet's server.
struct Exchange<'a> {
    history: &'a History,
    connection: Connection,
    /// What each node is known to have, and when it was last heard.
    peers: HashMap<RunId, (HashMap<RunId, u64>, Instant)>,
    /// The unanswered request: to which node, for which run, and since when.
    asked: Option<(RunId, RunId, Instant)>,
    announced_at: Instant,
    /// The last block of this run that was sent or announced.
    sent: u64,
}

/// Starts a thread that shares the history, if this node is in a fleet.
pub fn share(history: Arc<History>) -> io::Result<()> {
    let Some(options) = history.fleet.clone() else { return Ok(()) };
    lock(&history.status).fleet_error = Some("this node has not reached the server yet".into());
    let keep_sharing = move || {
        loop {
            let connection = options.connect_to_master().map_err(ShareError::Unavailable);
            let Err(error) = connection.and_then(|it| Ok(Exchange::run(&history, it)?));
            let cause = format!("{}: {error}", options.url);
            let before = lock(&history.status).fleet_error.replace(cause.clone());
            // The live entries log an outage. Only a refusal is logged here, since it may concern
            // hits alone.
            if matches!(error, ShareError::Forbidden) && before.as_ref() != Some(&cause) {
                tracing::warn!("hits are not shared with the fleet at {cause}");
            }
            thread::sleep(RETRY_PAUSE);
        }
    };
    thread::Builder::new().name("history-fleet".into()).spawn(keep_sharing).map(drop)
}

#[derive(Debug, thiserror::Error)]
enum ShareError {
    #[error("its ACL must give this user the key {STREAM}, with +xadd, +xread and +xtrim")]
    Forbidden,
    #[error("{}", .0.cause())]
    Unavailable(LiveError),
}

impl From<RedisError> for ShareError {
    fn from(error: RedisError) -> Self {
        if error.code() == Some("NOPERM") {
            Self::Forbidden
        } else {
            Self::Unavailable(error.into())
        }
    }
}

impl<'a> Exchange<'a> {
    /// Exchanges blocks until the connection fails. A disk error shows in the history's status, and
    /// is treated here as having no blocks.
    fn run(history: &'a History, connection: Connection) -> Result<Infallible, RedisError> {
        let mut exchange = Self {
            history,
            connection,
            peers: HashMap::new(),
            asked: None,
            announced_at: Instant::now(),
            sent: 0,
        };
        // The server may have come back from a dump that is older than an erasure.
        if history.erased().is_some() {
            empty_stream(&mut exchange.connection)?;
        }
        exchange.announce(true)?;
        let mut cursor = "0".to_owned();
        loop {
            if history.must_empty_stream.swap(false, Relaxed) {
                empty_stream(&mut exchange.connection)
                    .inspect_err(|_| history.must_empty_stream.store(true, Relaxed))?;
                exchange.announce(false)?;
            }
            exchange.read(&mut cursor)?;
            if history.is_on() {
                exchange.send_and_ask()?;
            }
            let mut status = lock(&history.status);
            (status.fleet_error, status.is_catching_up) = (None, exchange.asked.is_some());
        }
    }

    fn heads(&self) -> HashMap<RunId, u64> {
        self.history.with_writer(|writer| Ok(writer.heads())).unwrap_or_default()
    }

    fn send(&mut self, message: &FleetMessage) -> Result<(), RedisError> {
        let (mut payload, mut bytes) = (Vec::new(), Vec::new());
        frame::encode(&(self.history.run, message), &mut payload);
        frame::put(&payload, &mut bytes);
        let mut command = redis::cmd("XADD");
        command.arg((STREAM, "MAXLEN", MAX_MESSAGES, "*", "frame")).arg(bytes);
        command.exec(&mut self.connection)
    }

    fn announce(&mut self, has_joined: bool) -> Result<(), RedisError> {
        let heads = self.heads();
        self.announced_at = Instant::now();
        self.sent = heads.get(&self.history.run).copied().unwrap_or(0).max(self.sent);
        self.send(&FleetMessage::Have { heads, has_joined })
    }

    /// Sends the next blocks of a run, and returns the number of the last.
    fn send_blocks(&mut self, run: RunId, after: u64) -> Result<u64, RedisError> {
        let read =
            self.history.with_writer(|writer| writer.blocks_after(run, after, MESSAGE_BYTES));
        let (frames, last) = read.unwrap_or_default();
        if last > after {
            self.send(&FleetMessage::Blocks { run, after, last, frames: &frames })?;
        }
        Ok(last.max(after))
    }

    fn read(&mut self, cursor: &mut String) -> Result<(), RedisError> {
        let reply: Option<StreamReadReply> = redis::cmd("XREAD")
            .arg(("BLOCK", WAIT_MILLIS, "STREAMS", STREAM, &*cursor))
            .query(&mut self.connection)?;
        for entry in reply.into_iter().flat_map(|reply| reply.keys).flat_map(|stream| stream.ids) {
            let bytes: Vec<u8> = entry.get("frame").unwrap_or_default();
            for (_, payload) in frame::frames(&bytes) {
                match postcard::from_bytes(payload) {
                    Ok((sender, message)) if sender != self.history.run => {
                        self.take(sender, message)?
                    }
                    _ => {}
                }
            }
            *cursor = entry.id;
        }
        Ok(())
    }

    fn take(&mut self, sender: RunId, message: FleetMessage) -> Result<(), RedisError> {
        let now = Instant::now();
        let (known, heard_at) = self.peers.entry(sender).or_insert((HashMap::new(), now));
        *heard_at = now;
        match message {
            FleetMessage::Have { heads, has_joined } => {
                *known = heads;
                if has_joined {
                    self.announce(false)?;
                }
            }
            FleetMessage::Want { of, run, after } if of == self.history.run => {
                self.send_blocks(run, after)?;
            }
            FleetMessage::Want { .. } => {}
            FleetMessage::Blocks { run, after, last, frames } => {
                known.entry(run).and_modify(|head| *head = last.max(*head)).or_insert(last);
                if self.history.accept(run, after, last, frames).is_ok() {
                    self.asked.take_if(|&mut (of, asked, _)| (of, asked) == (sender, run));
                }
            }
        }
        Ok(())
    }

    /// Sends what is new, and asks for what is missing.
    fn send_and_ask(&mut self) -> Result<(), RedisError> {
        let own = self.history.run;
        self.sent = self.send_blocks(own, self.sent)?;
        if self.announced_at.elapsed() >= ANNOUNCE_PERIOD {
            self.announce(false)?;
        }
        self.peers.retain(|_, (_, heard_at)| heard_at.elapsed() < 3 * ANNOUNCE_PERIOD);
        match self.asked {
            Some((.., since)) if since.elapsed() < ANSWER_TIME => return Ok(()),
            // A silent node is not asked again until its next announcement.
            Some((silent, ..)) => (_, self.asked) = (self.peers.remove(&silent), None),
            None => {}
        }
        let missing = self.history.with_writer(|writer| {
            let offers = self.peers.iter().flat_map(|(&of, (heads, heard_at))| {
                heads.iter().map(move |(&run, &head)| (*heard_at, of, run, head))
            });
            // The node that was heard last is the likeliest to be running.
            let offer =
                offers.filter(|&(.., run, head)| run != own && head > writer.head(run)).max();
            Ok(offer.map(|(_, of, run, _)| (of, run, writer.head(run))))
        });
        let Ok(Some((of, run, after))) = missing else { return Ok(()) };
        self.asked = Some((of, run, Instant::now()));
        self.send(&FleetMessage::Want { of, run, after })
    }
}
