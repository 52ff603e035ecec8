//! What can be answered about a mail, and the reasons behind it.

mod reply;

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::action::{Action, Reply};
use crate::entry::{Field, Stage};

pub use reply::{Reference, SmtpReply, one_line, printable};

/// Where in a mail a value was found.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    /// The client's address, its confirmed host name, or its HELO.
    Connection,
    /// A host name that does not lead back to the client's address, so that anyone can claim it.
    #[serde(rename = "reverse-dns")]
    ReverseDns,
    Envelope,
    /// The header's name, in any case.
    Header(Arc<str>),
    Body,
}

impl Origin {
    pub fn is_from(&self) -> bool {
        matches!(self, Self::Header(name) if name.eq_ignore_ascii_case("From"))
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Connection => "connection",
            Self::ReverseDns => "reverse-dns",
            Self::Envelope => "envelope",
            Self::Header(name) => name,
            Self::Body => "body",
        }
    }

    pub fn stage(&self) -> Stage {
        match self {
            Self::Connection | Self::ReverseDns | Self::Envelope => Stage::Envelope,
            Self::Header(_) => Stage::Headers,
            Self::Body => Stage::Body,
        }
    }
}

/// An entry and where it stands.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Citation {
    pub list: Arc<str>,
    /// The entry in canonical form, with its conditions and action. A long regex in a file is cut
    /// short.
    pub entry: String,
    pub source: Arc<str>,
    /// The line number, or zero for an entry that stands in no file.
    pub line: u64,
}

/// A hash of a list's name and an entry's identity, under which its hits are counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
pub struct EntryKey(pub u64);

/// Serializes as a number in a binary format, and as text in JSON, whose readers round large
/// numbers.
impl Serialize for EntryKey {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match out.is_human_readable() {
            true => out.collect_str(&format_args!("{:016x}", self.0)),
            false => out.serialize_u64(self.0),
        }
    }
}

/// A block entry that matched a fact.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Hit {
    pub field: Field,
    /// The value as received, or the start of it for a long subject or header.
    #[serde(rename = "address")]
    pub value: String,
    pub origin: Origin,
    /// The address that matched, if it was inside an SRS wrapper.
    pub unwrapped: Option<String>,
    /// The part of the value that a regex or a text matched, if that is not all of it.
    pub matched: Option<String>,
    pub citation: Citation,
    #[serde(skip)]
    pub key: EntryKey,
    pub action: Action,
    pub reply: Reply<'static>,
    /// Whether the entry, or its whole list, applies to this recipient in particular.
    pub is_for_recipient: bool,
}

/// Why a mail is exempt from all blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Exemption {
    Authenticated,
    Network,
    Recipient,
}

/// What became of a hit.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// The hit decides the verdict. At most one finding of a decision has this outcome.
    Applied,
    /// Another hit has an action at least as strong.
    Outweighed,
    Allowed(Citation),
    /// A `DUNNO` line ended the search in its list first.
    Stopped(Citation),
    Exempt(Exemption),
    /// The hit's list or line only logs, or `dry_run` is set.
    DryRun,
    /// A read or a check of the sender has failed, and could have cancelled the hit.
    Uncertain,
    /// An allow may cancel the hit, once `From` or a proof is known.
    Pending,
}

/// A block that matched, and what became of it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Finding {
    pub hit: Hit,
    pub outcome: Outcome,
}

/// Everything found about a mail, for one recipient. Clean mail gives the default, which allocates
/// nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision {
    /// A finding for each block that matched, applied or not. Each gets a log line.
    pub findings: Vec<Finding>,
    /// Set when a read or a check failed that could have changed the verdict.
    #[serde(rename = "failure")]
    pub unknown: Option<Unknown>,
    /// The checks that could change the verdict. A caller who can make them does so, and asks
    /// again.
    #[serde(skip)]
    pub wanted: Checks,
    /// Every entry that matched, allows and outranked blocks too, each once.
    #[serde(skip)]
    pub matched: SmallVec<[EntryKey; 2]>,
}

/// A set of a mail's checks: SPF, and its signatures by position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Checks(u32);

impl Checks {
    pub const NONE: Self = Self(0);
    pub const SPF: Self = Self(1);
    pub const ALL: Self = Self(u32::MAX);

    pub fn signature(position: usize) -> Self {
        Self(2 << position)
    }

    /// The union of two sets.
    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// The intersection of two sets.
    pub fn among(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    pub fn is_empty(self) -> bool {
        self == Self::NONE
    }
}

/// Why no verdict could be reached.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unknown {
    /// The cause, for the log only: it may name files.
    pub cause: String,
    /// Whether `on_error` or `dry_run` lets the mail through all the same.
    pub is_accepted: bool,
}

/// What a [`Decision`] comes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict<'a> {
    /// No opinion. Never tell the mail server "OK".
    Pass,
    /// This hit decides. Its action is never [`Action::Log`].
    Block(&'a Hit),
    /// No verdict, for this cause. The answer is a temporary failure.
    Unknown(&'a str),
}

impl Decision {
    /// Whether there is nothing to log or to wait for. An allow may have matched.
    #[inline]
    pub fn is_clean(&self) -> bool {
        self.findings.is_empty() && self.unknown.is_none() && self.wanted.is_empty()
    }

    pub fn verdict(&self) -> Verdict<'_> {
        match &self.unknown {
            Some(unknown) if !unknown.is_accepted => Verdict::Unknown(&unknown.cause),
            _ => self
                .findings
                .iter()
                .find(|finding| finding.outcome == Outcome::Applied)
                .map_or(Verdict::Pass, |finding| Verdict::Block(&finding.hit)),
        }
    }
}

impl<'a> Verdict<'a> {
    pub fn hit(self) -> Option<&'a Hit> {
        if let Self::Block(hit) = self { Some(hit) } else { None }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Pass => "pass",
            Self::Block(_) => "block",
            Self::Unknown(_) => "unknown",
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Hit {
    /// The value, with its field unless it is a sender, for the administrator.
    pub fn fact(&self) -> String {
        match self.field {
            Field::Sender => self.value.clone(),
            Field::Name | Field::Subject | Field::Header => {
                format!("{} {:?}", self.field, self.value)
            }
            field => format!("{field} {}", self.value),
        }
    }
}

impl Citation {
    /// `file:line`, or the source alone.
    pub fn place(&self) -> impl fmt::Display {
        fmt::from_fn(|f| match self.line {
            0 => f.write_str(&self.source),
            line => write!(f, "{}:{line}", self.source),
        })
    }
}

impl fmt::Display for Citation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "`{}` in list {} ({})", self.entry, self.list, self.place())
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Applied => f.write_str("applied"),
            Self::Outweighed => f.write_str("another hit decides"),
            Self::Allowed(by) => write!(f, "allowed by {by}"),
            Self::Stopped(by) => write!(f, "search ended at {by}"),
            Self::Exempt(Exemption::Authenticated) => {
                f.write_str("exempt: the client has logged in")
            }
            Self::Exempt(Exemption::Network) => f.write_str("exempt: the client's network"),
            Self::Exempt(Exemption::Recipient) => f.write_str("exempt: the recipient"),
            Self::DryRun => f.write_str("logged only"),
            Self::Uncertain => {
                f.write_str("uncertain: a list could not be read, or DNS gave no answer")
            }
            Self::Pending => f.write_str("waits for the message, whose sender may be allowed"),
        }
    }
}
