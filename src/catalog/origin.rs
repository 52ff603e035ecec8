//! The text in [`Summary::origin`](crate::index::Summary::origin), which says what a stored table
//! was made from and how.

use std::fmt;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::address::CANONICAL_VERSION;
use crate::index::{FORMAT_VERSION, Layered};
use crate::list::READER_VERSION;

// These two suffixes are stored in indexes and published in feeds, so they must not change.
const DIFFED_SUFFIX: &str = " diffed";
const SERIAL_SUFFIX: &str = " serial=";

/// A table's origin, parsed. It prints as the stored text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TableOrigin<'a> {
    /// Identifies what the table holds. Each kind of source chooses its own text.
    pub content: &'a str,
    pub derivation: Derivation,
}

/// How a table was made from its content.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Derivation {
    /// Every entry was compiled from the line that it cites.
    Compiled,
    /// The difference from the version before was applied to that version.
    Diffed,
    /// The table is this state of a delta feed.
    DeltaFeed(Serial),
}

impl<'a> TableOrigin<'a> {
    pub fn of(table: &'a Layered) -> Self {
        Self::parse(&table.summary().origin)
    }

    fn parse(text: &'a str) -> Self {
        if let Some(content) = text.strip_suffix(DIFFED_SUFFIX) {
            Self { content, derivation: Derivation::Diffed }
        } else if let Some((content, serial)) = text.rsplit_once(SERIAL_SUFFIX)
            && let Ok(serial) = serial.parse()
        {
            Self { content, derivation: Derivation::DeltaFeed(Serial(serial)) }
        } else {
            Self { content: text, derivation: Derivation::Compiled }
        }
    }
}

impl Derivation {
    /// The origin text of a table that was made from `content` in this way.
    pub fn origin(self, content: &str) -> String {
        TableOrigin { content, derivation: self }.to_string()
    }
}

impl fmt::Display for TableOrigin<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let content = self.content;
        match self.derivation {
            Derivation::Compiled => f.write_str(content),
            Derivation::Diffed => write!(f, "{content}{DIFFED_SUFFIX}"),
            Derivation::DeltaFeed(Serial(serial)) => write!(f, "{content}{SERIAL_SUFFIX}{serial}"),
        }
    }
}

/// Whether the table's line numbers are those of its source. A diff, as for a command or a delta
/// feed, leaves an entry that has only moved with its old number.
pub fn has_true_lines(table: &Layered) -> bool {
    TableOrigin::of(table).derivation == Derivation::Compiled
}

/// Adds the versions of the index format and the list reader to a content hash, so that an upgrade
/// compiles the list again.
pub fn with_versions(content_hash: &str) -> String {
    format!("{content_hash} {FORMAT_VERSION}.{CANONICAL_VERSION}.{READER_VERSION}")
}

/// Names a state of a delta feed by when it was published, in microseconds since 1970. Unlike a
/// counter, it is not given out twice when the publisher's folder is lost or restored from a backup.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Serial(pub u64);

impl Serial {
    /// The serial of a delta feed's table. `None` for any other table.
    pub fn of(table: &Layered) -> Option<Self> {
        match TableOrigin::of(table).derivation {
            Derivation::DeltaFeed(serial) => Some(serial),
            Derivation::Compiled | Derivation::Diffed => None,
        }
    }

    pub fn at(time: SystemTime) -> Self {
        Self(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_micros() as u64)
    }

    /// A serial for the present time that is later than `last`, even if the clock has gone back.
    pub fn after(last: Option<Self>) -> Self {
        let now = Self::at(SystemTime::now());
        match last {
            Some(last) if last >= now => Self(last.0.saturating_add(fastrand::u64(1..1_000_000))),
            _ => now,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_origins_are_read_and_printed_back_unchanged() {
        let local = r#"{"files":[{"name":"a serial=1"}]}"#;
        for (text, content, derivation) in [
            ("9f 2.1.7", "9f 2.1.7", Derivation::Compiled),
            ("9f 2.1.7 diffed", "9f 2.1.7", Derivation::Diffed),
            ("9f 2.1.7 serial=42", "9f 2.1.7", Derivation::DeltaFeed(Serial(42))),
            (local, local, Derivation::Compiled),
        ] {
            assert_eq!(TableOrigin::parse(text), TableOrigin { content, derivation });
            assert_eq!(derivation.origin(content), text);
        }
    }
}
