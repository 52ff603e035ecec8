//! What can be answered about a sender, and the reasons behind it.

mod reply;

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::action::{Action, Reply};

pub use reply::{Reference, SmtpReply, one_line, printable};

/// Where in a message an address was found.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    Envelope,
    /// The header's name, in any case.
    Header(Arc<str>),
}

/// An entry and where it stands.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Citation {
    pub list: Arc<str>,
    /// In canonical form, with its conditions and action.
    pub entry: String,
    pub source: Arc<str>,
    /// Zero for an entry that stands in no file.
    pub line: u64,
}

/// A block entry that matched an address.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Hit {
    /// As received.
    pub address: String,
    pub origin: Origin,
    /// The address that matched, if it was inside an SRS wrapper.
    pub unwrapped: Option<String>,
    pub citation: Citation,
    pub action: Action,
    pub reply: Reply<'static>,
    /// Whether the entry, or its whole list, applies to this recipient in particular.
    pub is_for_recipient: bool,
}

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
    /// It decides the verdict. At most one finding of a decision has this outcome.
    Applied,
    /// Another hit has an action at least as strong.
    Outweighed,
    Allowed(Citation),
    /// A `DUNNO` line ended the search in its list first.
    Stopped(Citation),
    Exempt(Exemption),
    /// Its list or line only logs, or `dry_run` is set.
    DryRun,
    /// A read failed that could have cancelled it.
    Uncertain,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Finding {
    pub hit: Hit,
    pub outcome: Outcome,
}

/// Everything found about a message. Clean mail gives the default, which allocates nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision {
    /// Each is worth a log line.
    pub findings: Vec<Finding>,
    /// Set when a read failed that could have changed the verdict.
    pub failure: Option<Failure>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    /// For the log only: it may name files.
    pub cause: String,
    /// Whether `on_error` or `dry_run` lets the mail through all the same.
    pub is_accepted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict<'a> {
    /// No opinion. Never tell the mail server "OK".
    Pass,
    /// The hit's action is never [`Action::Log`].
    Block(&'a Hit),
    /// To be answered with a temporary failure.
    Unknown(&'a str),
}

impl Decision {
    pub fn verdict(&self) -> Verdict<'_> {
        match &self.failure {
            Some(failure) if !failure.is_accepted => Verdict::Unknown(&failure.cause),
            _ => self
                .findings
                .iter()
                .find(|finding| finding.outcome == Outcome::Applied)
                .map_or(Verdict::Pass, |finding| Verdict::Block(&finding.hit)),
        }
    }
}

impl Verdict<'_> {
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
        match self {
            Self::Envelope => f.write_str("envelope"),
            Self::Header(name) => f.write_str(name),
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
            Self::Uncertain => f.write_str("uncertain: a list could not be read"),
        }
    }
}
