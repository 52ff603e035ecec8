//! Why live entries could not be changed or read.

use std::io;

use crate::list::Problem;

pub(super) const MEND_STORE: &str = "put live.store and live.snapshot back from a backup, or move \
    the live.* files away and then run `bloomgate add --restore` or let the fleet fill new ones";

/// A failure to read or change the live entries. Nothing was changed, unless the variant says
/// otherwise.
#[derive(Debug, thiserror::Error)]
pub enum LiveError {
    #[error("{0}")]
    BadEntry(Problem),
    /// Names the entries, and whom each would hit.
    #[error("nothing was changed: {0}; write a narrower entry, or add --force if that is meant")]
    Dangerous(String),
    #[error("that makes {wanted} entries for one recipient, and the quota is {quota}")]
    Quota { wanted: usize, quota: usize },
    #[error("one change takes at most {limit} entries; put so many in a list file")]
    TooMany { limit: usize },
    #[error("there would be too many live patterns: {0}")]
    Patterns(String),
    #[error("the disk of the state directory is full; make room and try again")]
    DiskFull,
    #[error("another process is changing the live entries; try again")]
    Busy,
    #[error("the fleet's server cannot be used, so nothing was changed: {0}")]
    FleetUnreachable(String),
    /// The change was sent to the fleet. If it arrived, it will take effect here too.
    #[error("the change may have reached the fleet but is not in force here yet; repeat it: {0}")]
    Unconfirmed(String),
    #[error(
        "the live entries are stored in format {0}, which this version cannot read; upgrade bloomgate"
    )]
    Format(u64),
    #[error("the live entries cannot be read: {0}; {MEND_STORE}")]
    Unreadable(String),
    #[error("nothing was undone: {0}; `bloomgate entries --history` shows the changes")]
    CannotUndo(String),
    /// The address has left the live entries, but not yet the stored hits.
    #[error(
        "stored hits still hold a forgotten address; remove the cause, and forget it again: {0}"
    )]
    PartlyForgotten(String),
    #[error("the store of live entries failed: {0}")]
    Store(String),
}

impl LiveError {
    /// The message, without the words that say that nothing was changed.
    pub fn cause(&self) -> String {
        match self {
            Self::FleetUnreachable(cause) | Self::Unreadable(cause) => cause.clone(),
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
            _ => Self::Store(error.to_string()),
        }
    }
}
