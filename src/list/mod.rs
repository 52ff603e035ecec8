//! Reading list files: every format ends in the same [`Entry`].
//!
//! A [`Reader`] cuts its input into batches, which is cheap and sequential. Each [`Batch`] can
//! then be parsed on any thread.

mod cell;
mod columns;
mod csv;
mod detect;
mod error;
mod expiry;
mod files;
mod input;
mod json;
mod layout;
mod network;
mod notice;
mod out;
mod reader;
mod regex;
mod row;
mod sender;
mod tail;
mod text;
mod verb;
mod words;

use serde::{Deserialize, Serialize};

use crate::entry::{DatasetKind, Entry, FieldSet, ZoneSetting};
use error::{Cause, FileError};
use out::{Out, Sink};

pub use columns::Columns;
pub use error::{ListError, Problem, ProblemKind};
pub use files::{files, files_left_out};
pub use input::{MAX_LINE_BYTES, decompressed};
pub use notice::{Acknowledged, Concern, Notice};
pub use out::TITLES;
pub use reader::{Batch, Reader};
pub use sender::without_typeset_quotes;
pub use text::parse_code;

/// Raise this whenever some line gets another meaning, so that cached indexes are built again.
pub const READER_VERSION: u32 = 9;

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// Told from the name and the first lines
    #[default]
    Auto,
    /// Lines: plain entries, access tables, SpamAssassin, Exim, hosts, dnsmasq
    Plain,
    /// A Postfix or Sendmail access table, in which an unknown word is a restriction class
    Access,
    /// A Postfix cidr: table, in which the first match wins
    Cidr,
    /// A Postfix regexp: table, in POSIX syntax
    Regexp,
    /// A Postfix pcre: table
    Pcre,
    /// An rspamd map, whose values are ignored
    Rspamd,
    /// An rbldnsd zone of domains
    Dnset,
    /// An rbldnsd zone of IPv4 addresses, networks and ranges
    Ip4set,
    /// An rbldnsd zone of IPv4 addresses that all have one value
    Ip4tset,
    /// An rbldnsd zone of IPv4 networks
    Ip4trie,
    /// An rbldnsd zone of IPv6 /64 networks that all have one value
    Ip6tset,
    /// An rbldnsd zone of IPv6 networks
    Ip6trie,
    /// An rbldnsd zone with $DATASET lines
    Combined,
    /// Adblock rules, of which those for whole domains count
    Adblock,
    /// A response policy zone
    Rpz,
    /// Columns between commas, semicolons, tabs or bars
    Csv,
    /// A JSON array, or JSON Lines
    Json,
    /// Raw 8-byte fingerprints, big-endian
    Fingerprints,
}

impl Format {
    pub fn is_rbldnsd(self) -> bool {
        self == Self::Combined || self.dataset_kind().is_some()
    }

    /// The kind of rbldnsd data set that the format is, if it is one.
    fn dataset_kind(self) -> Option<DatasetKind> {
        Some(match self {
            Self::Dnset => DatasetKind::Names,
            Self::Ip4set => DatasetKind::Octets,
            Self::Ip4tset | Self::Ip6tset => DatasetKind::Trivial,
            Self::Ip4trie | Self::Ip6trie => DatasetKind::Prefixes,
            _ => return None,
        })
    }
}

/// How a list is read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ReadOptions {
    pub format: Format,
    /// The CSV column (its title, or its number from 1) or the JSON field that holds the senders.
    pub column: Option<String>,
    #[serde(skip_serializing_if = "Columns::is_empty")]
    pub columns: Columns,
    /// The fields of lines that name none. If empty, the file's name and the line decide.
    #[serde(skip_serializing_if = "FieldSet::is_empty")]
    pub fields: FieldSet,
    /// Set for an allow list. There, a remark that might narrow an entry makes its line unreadable.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_allow_list: bool,
    /// Set if every allow will need proof. SpamAssassin's `def_` allows count only then.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub needs_proof: bool,
}

impl ReadOptions {
    /// The `columns` setting, with `column` as the sender's column if it names none.
    fn all_columns(&self) -> Columns {
        Columns {
            sender: self.columns.sender.clone().or(self.column.clone()),
            ..self.columns.clone()
        }
    }
}

/// What reading a line gives. One line may give several.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Item<'a> {
    Entry(Entry<'a>),
    Problem(Problem),
    /// A line of a zone file that bears on its DNS answers.
    Setting(ZoneSetting),
    /// A known directive, title or header that is no entry, with the reason.
    Skipped(&'static str),
    /// A warning that comes with the entries of a line. Only `lint` shows it.
    Notice(Notice<'a>),
    /// The Unix time at which the entries of this row expire. From then on, the list has to be read
    /// again.
    Expiry(u64),
}

impl Item<'_> {
    pub fn into_owned(self) -> Item<'static> {
        match self {
            Self::Entry(entry) => Item::Entry(entry.into_owned()),
            Self::Problem(problem) => Item::Problem(problem),
            Self::Setting(setting) => Item::Setting(setting),
            Self::Skipped(reason) => Item::Skipped(reason),
            Self::Expiry(time) => Item::Expiry(time),
            Self::Notice(Notice { line, concern }) => {
                Item::Notice(Notice { line: line.into_owned().into(), concern })
            }
        }
    }
}

/// Reads a line that somebody typed or pasted. Returns at least one entry, or the first problem.
pub fn parse_entries(line: &str) -> Result<Vec<Entry<'static>>, Problem> {
    parse_entries_as(line, FieldSet::NONE)
}

/// Like [`parse_entries`], with the fields for a line that names none.
pub fn parse_entries_as(line: &str, fields: FieldSet) -> Result<Vec<Entry<'static>>, Problem> {
    let mut items = Vec::new();
    let keep: Sink = &mut |_, item| {
        items.push(match item {
            Item::Entry(entry) => Ok(entry.into_owned()),
            Item::Problem(problem) => Err(problem),
            Item::Skipped(reason) => Err(Problem::new(line, &Cause::NoEntry(reason))),
            Item::Notice(_) | Item::Setting(_) | Item::Expiry(_) => return,
        });
    };
    // Read it as strictly as in an allow list, since it may yet be added as an allow.
    text::read_alone(&mut Out { is_allow_list: true, ..Out::new(1, line, fields, keep) });
    if items.is_empty() {
        return Err(Problem::new(line, &Cause::NoEntry("empty or a comment")));
    }
    items.into_iter().collect()
}

/// Reads a line that holds exactly one entry. What an [`Entry`] printed, in this or an earlier
/// version, reads back as the same entry.
pub fn parse_entry(line: &str) -> Result<Entry<'static>, Problem> {
    if let Some(entry) = text::parse_printed(line) {
        return Ok(entry.into_owned());
    }
    let one = <[_; 1]>::try_from(parse_entries(line)?);
    let [entry] = one.map_err(|_| Problem::new(line, &Cause::NotOneEntry))?;
    Ok(match text::regex_reply(line) {
        Some(effect) => Entry { effect, ..entry }.into_owned(),
        None => entry,
    })
}
