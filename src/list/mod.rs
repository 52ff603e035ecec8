//! Reading list files: every format ends in the same [`Entry`].
//!
//! A [`Reader`] cuts its input into batches, which is cheap and sequential. Each [`Batch`] can
//! then be parsed on any thread.

mod columns;
mod csv;
mod detect;
mod error;
mod files;
mod input;
mod json;
mod reader;
mod regex;
mod row;
mod sender;
mod tail;
mod text;
mod verb;
mod words;

use serde::{Deserialize, Serialize};

use crate::entry::{Entry, FieldSet};
use error::{Cause, Fault};

pub use error::{ListError, Problem};
pub use files::{files, files_left_out};
pub use input::{MAX_LINE_BYTES, decompressed};
pub use reader::{Batch, Reader};

/// Raised whenever some line gets another meaning, so that cached indexes are built again.
pub const READER_VERSION: u32 = 3;

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// Told from the name and the first lines
    #[default]
    Auto,
    /// Lines: plain entries, Postfix and Sendmail access tables, SpamAssassin, Exim
    Plain,
    /// A Postfix regexp: table, in POSIX syntax
    Regexp,
    /// A Postfix pcre: table
    Pcre,
    /// An rspamd map, whose values are ignored
    Rspamd,
    /// An rbldnsd dnset zone
    Dnset,
    /// Columns between commas, semicolons, tabs or bars
    Csv,
    /// A JSON array, or JSON Lines
    Json,
    /// Raw 8-byte fingerprints, big-endian
    Fingerprints,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ReadOptions {
    pub format: Format,
    /// The CSV column (its title, or its number from 1) or the JSON field that holds the senders.
    pub column: Option<String>,
    /// The fields of lines that name none. Without any, the file's name and the line tell.
    #[serde(skip_serializing_if = "FieldSet::is_empty")]
    pub fields: FieldSet,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Item<'a> {
    Entry(Entry<'a>),
    Problem(Problem),
    /// A known directive, title or header that is no entry, with the reason.
    Skipped(&'static str),
}

/// Reads a line that somebody typed or pasted. It gives at least one entry, or none of them and
/// the first thing that is wrong.
pub fn parse_entries(line: &str) -> Result<Vec<Entry<'static>>, Problem> {
    let mut items = Vec::new();
    text::parse_line(line, 1, &mut |_, item| {
        items.push(match item {
            Item::Entry(entry) => Ok(entry.into_owned()),
            Item::Problem(problem) => Err(problem),
            Item::Skipped(reason) => Err(Problem::new(line, &Cause::NoEntry(reason))),
        });
    });
    if items.is_empty() {
        return Err(Problem::new(line, &Cause::NoEntry("empty or a comment")));
    }
    items.into_iter().collect()
}

/// Reads a line that holds exactly one entry, such as one that an [`Entry`] printed.
pub fn parse_entry(line: &str) -> Result<Entry<'static>, Problem> {
    let one = <[_; 1]>::try_from(parse_entries(line)?);
    one.map(|[entry]| entry).map_err(|_| Problem::new(line, &Cause::NotOneEntry))
}

type Sink<'s> = &'s mut dyn FnMut(u64, Item<'_>);

/// Where the items of one line go.
struct Out<'s> {
    number: u64,
    text: &'s str,
    #[allow(dead_code)]
    /// The fields of entries that name none; empty if neither the options nor the name tell.
    fields: FieldSet,
    sink: Sink<'s>,
}

impl Out<'_> {
    fn entry(&mut self, entry: Entry<'_>) {
        (self.sink)(self.number, Item::Entry(entry));
    }

    fn problem(&mut self, cause: &Cause) {
        (self.sink)(self.number, Item::Problem(Problem::new(self.text, cause)));
    }

    fn skip(&mut self, reason: &'static str) {
        (self.sink)(self.number, Item::Skipped(reason));
    }
}
