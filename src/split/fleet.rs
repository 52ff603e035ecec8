//! Sharing the notes on deferred messages, since the retry may come to another node. Each node
//! follows one stream of changes, so that no RCPT waits for the server.

use std::convert::Infallible;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, UNIX_EPOCH};
use std::{io, thread};

use redis::Connection;
use redis::streams::StreamReadReply;
use tokio::sync::oneshot;

use crate::engine::Treatment;
use crate::live::{FleetOptions, LiveError};

/// How long a note is kept. Every mail server retries sooner.
pub const KEPT_FOR: Duration = Duration::from_secs(24 * 3600);
const STREAM: &str = "bloomgate:v1:splits";
const MAX_CHANGES: usize = 200_000;
const CHANGES_PER_READ: usize = 1000;
const LONGEST_BLOCK_MILLIS: u64 = 1000;
const QUEUED_WRITES: usize = 4096;
/// How long a message waits for its notes to be shared. It is well within the time that a mail
/// server waits for its milter.
const SHARE_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// How one recipient of one message fared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Note {
    /// The hash of the Message-ID.
    pub message: u64,
    pub treatment: Treatment,
    /// Other recipients are to go first on the retry.
    pub yields: bool,
    /// When the note expires, in Unix time.
    pub until: u64,
}

/// A change to the notes. The first number is the hash of a sender and a recipient.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Note(u64, Note),
    /// The recipient has been postponed, and yields no more.
    Postponed(u64),
    /// The message with the second hash has had its reply.
    Done(u64, u64),
}

impl Change {
    fn to_wire(self) -> String {
        match self {
            Self::Note(pair, Note { message, treatment, yields, until }) => {
                format!("note {pair} {message} {} {} {until}", treatment.0, u8::from(yields))
            }
            Self::Postponed(pair) => format!("postponed {pair}"),
            Self::Done(pair, message) => format!("done {pair} {message}"),
        }
    }

    fn from_wire(text: &str) -> Option<Self> {
        let (kind, numbers) = text.split_once(' ')?;
        let numbers: Vec<u64> =
            numbers.split(' ').map(str::parse).collect::<Result<_, _>>().ok()?;
        Some(match (kind, &numbers[..]) {
            ("note", &[pair, message, treatment, yields, until]) => {
                let treatment = Treatment(treatment.try_into().ok()?);
                Self::Note(pair, Note { message, treatment, yields: yields != 0, until })
            }
            ("postponed", &[pair]) => Self::Postponed(pair),
            ("done", &[pair, message]) => Self::Done(pair, message),
            _ => return None,
        })
    }
}

/// Changes to write, and where to report the result if somebody waits for it.
type Write = (Vec<Change>, Option<oneshot::Sender<Result<(), LiveError>>>);

#[derive(Debug, thiserror::Error)]
pub enum FleetError {
    #[error("too many writes wait")]
    Backlog,
    #[error("it does not answer")]
    Timeout,
    #[error("{}", .0.cause())]
    Server(LiveError),
}

/// The queue of changes for the fleet's server.
pub struct Fleet(SyncSender<Write>);

impl Fleet {
    /// Starts the threads that write and read the stream. `apply` gets the changes of other nodes,
    /// and those from before this start.
    pub fn start(
        options: FleetOptions,
        apply: impl Fn(Change) + Send + 'static,
    ) -> io::Result<Self> {
        let (node, (writes, queue)) =
            (fastrand::u64(..).to_string(), mpsc::sync_channel(QUEUED_WRITES));
        let (own_options, own_node) = (options.clone(), node.clone());
        thread::Builder::new()
            .name("split-writer".into())
            .spawn(move || write(&own_options, &own_node, &queue))?;
        thread::Builder::new().name("split-reader".into()).spawn(move || {
            let mut cursor = "0".to_owned();
            loop {
                // An outage is not logged here: the thread that follows the live entries does that.
                let Err(_) = follow(&options, &node, &mut cursor, &apply);
                thread::sleep(RETRY_PAUSE);
            }
        })?;
        Ok(Self(writes))
    }

    /// Sends a change without waiting. If it is lost, a recipient may be postponed once more than
    /// is needed.
    pub fn tell(&self, change: Change) {
        _ = self.0.try_send((vec![change], None));
    }

    /// Sends changes, and waits until the server has them.
    pub async fn share(&self, changes: Vec<Change>) -> Result<(), FleetError> {
        let (done, written) = oneshot::channel();
        self.0.try_send((changes, Some(done))).map_err(|_| FleetError::Backlog)?;
        let written = tokio::time::timeout(SHARE_TIMEOUT, written).await;
        written.ok().and_then(Result::ok).ok_or(FleetError::Timeout)?.map_err(FleetError::Server)
    }
}

/// Appends the queued changes to the stream, until the queue is closed.
fn write(options: &FleetOptions, node: &str, queue: &Receiver<Write>) {
    let mut idle = None;
    for (changes, done) in queue {
        // Skip the write if its message has been answered without a deferral meanwhile.
        if done.as_ref().is_some_and(oneshot::Sender::is_closed) {
            continue;
        }
        let append = |mut connection: Connection| {
            let mut commands = redis::pipe();
            for change in &changes {
                commands.cmd("XADD").arg((
                    STREAM,
                    "MAXLEN",
                    "~",
                    MAX_CHANGES,
                    "*",
                    node,
                    change.to_wire(),
                ));
            }
            commands.exec(&mut connection)?;
            // Redis before 6.2 cannot trim by age.
            let oldest =
                UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(KEPT_FOR).as_millis();
            _ = redis::cmd("XTRIM")
                .arg((STREAM, "MINID", oldest.to_string()))
                .exec(&mut connection);
            Ok::<_, LiveError>(connection)
        };
        // An idle connection may have broken long ago.
        let reused = idle.take().and_then(|connection| append(connection).ok());
        let written = reused.map_or_else(|| options.connect_to_master().and_then(append), Ok);
        let result = written.map(|connection| idle = Some(connection));
        if let Some(done) = done {
            _ = done.send(result);
        }
    }
}

/// Applies the other nodes' changes after `cursor`, until the connection fails.
fn follow(
    options: &FleetOptions,
    node: &str,
    cursor: &mut String,
    apply: &impl Fn(Change),
) -> Result<Infallible, LiveError> {
    let mut connection = options.connect_to_master()?;
    loop {
        let reply: Option<StreamReadReply> = redis::cmd("XREAD")
            .arg((
                "COUNT",
                CHANGES_PER_READ,
                "BLOCK",
                LONGEST_BLOCK_MILLIS,
                "STREAMS",
                STREAM,
                &*cursor,
            ))
            .query(&mut connection)?;
        for event in reply.into_iter().flat_map(|reply| reply.keys).flat_map(|stream| stream.ids) {
            let of_others = event.map.keys().filter(|writer| *writer != node);
            of_others
                .filter_map(|writer| Change::from_wire(&event.get::<String>(writer)?))
                .for_each(apply);
            *cursor = event.id;
        }
    }
}
