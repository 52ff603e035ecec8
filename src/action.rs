//! What is done to mail that a block matches, and the reply that the sender gets.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};

/// What a block does. The variants are ordered from weakest to strongest.
#[derive(
    Clone,
    Copy,
    Debug,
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
pub enum Action {
    Log,
    Tag,
    Quarantine,
    Defer,
    Discard,
    Reject,
}

impl Action {
    pub const NOT_FOR_ONE_RECIPIENT: &str = "defer, discard and quarantine hit a whole message; for one recipient use reject, tag or log";

    /// Whether the action can be taken for one recipient without affecting the others.
    pub fn suits_one_recipient(self) -> bool {
        matches!(self, Self::Reject | Self::Tag | Self::Log)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Log => "log",
            Self::Tag => "tag",
            Self::Quarantine => "quarantine",
            Self::Defer => "defer",
            Self::Discard => "discard",
            Self::Reject => "reject",
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// The administrator's own words for a refusal. The default leaves both parts to bloomgate.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Reply<'a> {
    /// An SMTP code from 400 to 599.
    pub code: Option<u16>,
    /// The text, which may start with an enhanced status code such as `5.7.1`.
    pub text: Cow<'a, str>,
}

impl Reply<'_> {
    pub fn into_owned(self) -> Reply<'static> {
        Reply { code: self.code, text: Cow::Owned(self.text.into_owned()) }
    }
}
