//! The conditions of an entry: `recipient=`, `client=`, `helo=` and `verified=`.

use std::fmt;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{EntryError, Network};
use crate::address::{Key, KeyKind};

pub const CONDITION_NAMES: [&str; 4] = ["recipient", "client", "helo", "verified"];

/// The conditions of an entry. All that are set must hold.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Conditions<'a> {
    /// A mailbox, which covers its tags, or a domain.
    pub recipient: Option<Key<'a>>,
    /// A network, with no bits set beyond its prefix.
    pub client: Option<IpNet>,
    pub helo: Option<Key<'a>>,
    /// The proof that a sender needs. Unlike the other conditions, it does not change where the
    /// entry is stored in an index.
    pub verified: Option<Verified>,
}

/// What must be proven about a sender.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verified {
    Yes,
    Spf,
    Dkim,
    /// The address stands in `From`, and neither SPF nor DKIM vouches for it.
    No,
}

impl Verified {
    /// All variants, in the order of the numbers that indexes store.
    pub const ALL: [Self; 4] = [Self::Yes, Self::Spf, Self::Dkim, Self::No];

    pub fn name(self) -> &'static str {
        match self {
            Self::Yes => "yes",
            Self::Spf => "spf",
            Self::Dkim => "dkim",
            Self::No => "no",
        }
    }
}

impl<'a> Conditions<'a> {
    /// Reads the value of `recipient=`: a mailbox or a domain.
    pub fn parse_recipient(text: &'a str) -> Result<Key<'a>, EntryError> {
        // `ann` would be taken for a top-level domain, and match nobody.
        let is_whole = |key: &Key| key.as_str().contains(['.', '@']) || key.as_str() == "localhost";
        Self::parse_printed_recipient(text).ok().filter(is_whole).ok_or(EntryError::Recipient)
    }

    /// Like [`Self::parse_recipient`], but it also takes a name without a dot, which stored entries
    /// may hold.
    pub fn parse_printed_recipient(text: &'a str) -> Result<Key<'a>, EntryError> {
        let text = text.strip_prefix("*@").or(text.strip_prefix('@')).unwrap_or(text);
        Key::parse(text)
            .ok()
            .filter(|key| matches!(key.kind(), KeyKind::Mailbox | KeyKind::Domain))
            .ok_or(EntryError::Recipient)
    }

    pub fn parse_client(text: &str) -> Result<IpNet, EntryError> {
        text.parse::<Network>().ok().and_then(|network| network.as_cidr()).ok_or(EntryError::Client)
    }

    pub fn parse_helo(text: &'a str) -> Result<Key<'a>, EntryError> {
        Key::domain(text).map_err(|_| EntryError::Helo)
    }

    pub fn parse_verified(text: &str) -> Result<Verified, EntryError> {
        let is_meant = |one: &Verified| one.name().eq_ignore_ascii_case(text);
        Verified::ALL.into_iter().find(is_meant).ok_or(EntryError::Verified)
    }

    pub fn is_empty(&self) -> bool {
        self.has_scope_of(&Conditions::default()) && self.verified.is_none()
    }

    /// Whether both sets of conditions name the same recipient, client and HELO name.
    #[inline]
    pub fn has_scope_of(&self, other: &Conditions) -> bool {
        self.recipient == other.recipient && self.client == other.client && self.helo == other.helo
    }

    pub fn into_owned(self) -> Conditions<'static> {
        Conditions {
            recipient: self.recipient.map(Key::into_owned),
            client: self.client,
            helo: self.helo.map(Key::into_owned),
            verified: self.verified,
        }
    }
}

/// Prints each condition with a blank before it.
impl fmt::Display for Conditions<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.recipient.iter().try_for_each(|key| write!(f, " recipient={key}"))?;
        self.client.iter().try_for_each(|net| write!(f, " client={net}"))?;
        self.helo.iter().try_for_each(|key| write!(f, " helo={key}"))?;
        self.verified.iter().try_for_each(|how| write!(f, " verified={}", how.name()))
    }
}
