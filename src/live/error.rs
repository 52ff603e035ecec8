//! Why live entries could not be changed or read.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use redis::RedisError;

use crate::index::MAX_RECORDS_PER_SLOT;
use crate::list::Problem;
use crate::pattern::PatternError;

pub(super) const MEND_STORE: &str = "put live.store and live.snapshot back from a backup, or move \
    the live.* files away and then run `bloomgate add --restore` or let the fleet fill new ones";

/// A failure to read or change the live entries. Nothing was changed, unless the variant says
/// otherwise.
#[derive(Debug, thiserror::Error)]
pub enum LiveError {
    #[error("{0}")]
    BadEntry(Problem),
    /// The text names the entries, and whom each would hit.
    #[error("nothing was changed: {0}; write a narrower entry, or add --force if that is meant")]
    Dangerous(String),
    #[error("that makes {wanted} entries for one recipient, and the quota is {quota}")]
    Quota { wanted: usize, quota: usize },
    #[error("one change takes at most {limit} entries; put so many in a list file")]
    TooMany { limit: usize },
    #[error("there would be too many live patterns: {0}")]
    Patterns(PatternLimit),
    #[error("the disk of the state directory is full; make room and try again")]
    DiskFull,
    #[error("another process is changing the live entries; try again")]
    Busy,
    #[error("the fleet's server cannot be used, so nothing was changed: {0}")]
    FleetUnreachable(ServerError),
    /// The change was sent to the fleet. If it arrived, it will take effect here too.
    #[error("the change may have reached the fleet but is not in force here yet; repeat it: {}", .0.cause())]
    Unconfirmed(Box<LiveError>),
    #[error(
        "the live entries are stored in format {0}, which this version cannot read; upgrade bloomgate"
    )]
    Format(u64),
    #[error("the live entries cannot be read: {0}; {MEND_STORE}")]
    Unreadable(Arc<OpenError>),
    #[error("nothing was undone: {0}; `bloomgate entries --history` shows the changes")]
    CannotUndo(String),
    /// The address has left the live entries, but not yet the stored hits.
    #[error(
        "stored hits still hold a forgotten address; remove the cause, and forget it again: {0}"
    )]
    PartlyForgotten(io::Error),
    #[error("the store of live entries failed: {0}")]
    Store(io::Error),
}

/// The limit that a change's patterns would exceed.
#[derive(Debug, thiserror::Error)]
pub enum PatternLimit {
    #[error(transparent)]
    Set(PatternError),
    #[error("one recipient can have {MAX_RECORDS_PER_SLOT}")]
    PerRecipient,
}

/// Why the store cannot be opened.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// `faults` says what is wrong with each of the two files.
    #[error("in {}, {faults}", folder.display())]
    Damaged { folder: PathBuf, faults: String },
    #[error("{}: {cause:#}", path.display())]
    Format1 { path: PathBuf, cause: anyhow::Error },
    #[error(
        "in {}, the store was unreadable and is now gone (a restart begins an empty one)",
        .0.display()
    )]
    Gone(PathBuf),
    /// The message of any other [`LiveError`], kept for later readers.
    #[error("{0}")]
    Other(String),
}

/// Why the fleet's server cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum ServerError {
    #[error("it does not answer")]
    Timeout,
    #[error("{}", .0.to_string().trim_end_matches('.'))]
    Redis(RedisError),
    /// A file with a password or a certificate cannot be read.
    #[error("cannot read {}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    /// No Sentinel named a master. Each is listed by host and port, with its failure.
    #[error("{}", describe_sentinels(.0))]
    Sentinels(Vec<(String, u16, ServerError)>),
    #[error("it knows no master named {0}")]
    UnknownMaster(String),
    #[error("a failover is under way")]
    Failover,
    #[error("Sentinel names a new master")]
    NewMaster,
    #[error(
        "it keeps losing the fleet's keys, so it is probably short of memory; give it more, and \
         set maxmemory-policy to noeviction"
    )]
    LosesKeys,
}

fn describe_sentinels(failures: &[(String, u16, ServerError)]) -> String {
    let each =
        failures.iter().map(|(host, port, cause)| format!("Sentinel {host}:{port}: {cause}"));
    each.collect::<Vec<_>>().join("; ")
}

impl LiveError {
    /// The message without its opening words, where those only say that the store or the fleet's
    /// server cannot be used.
    pub fn cause(&self) -> String {
        match self {
            Self::FleetUnreachable(cause) => cause.to_string(),
            Self::Unreadable(cause) => cause.to_string(),
            other => other.to_string(),
        }
    }

    pub fn bad_entry(text: &str, cause: impl ToString) -> Self {
        Self::BadEntry(Problem::unreadable(text, cause.to_string()))
    }
}

impl From<io::Error> for LiveError {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        match error.kind() {
            StorageFull | QuotaExceeded | FileTooLarge => Self::DiskFull,
            _ => Self::Store(error),
        }
    }
}

impl From<OpenError> for LiveError {
    fn from(cause: OpenError) -> Self {
        Self::Unreadable(Arc::new(cause))
    }
}

impl From<ServerError> for LiveError {
    fn from(cause: ServerError) -> Self {
        Self::FleetUnreachable(cause)
    }
}

impl From<RedisError> for LiveError {
    fn from(error: RedisError) -> Self {
        Self::FleetUnreachable(error.into())
    }
}

impl From<RedisError> for ServerError {
    fn from(error: RedisError) -> Self {
        if error.is_timeout() { Self::Timeout } else { Self::Redis(error) }
    }
}
