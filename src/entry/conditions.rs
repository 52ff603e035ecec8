//! What else must match, beside the target.

use std::fmt;

use ipnet::IpNet;

use super::{EntryError, Network};
use crate::address::{Key, KeyKind};

pub const CONDITION_NAMES: [&str; 3] = ["recipient", "client", "helo"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Conditions<'a> {
    /// A mailbox, which covers its tags, or a domain.
    pub recipient: Option<Key<'a>>,
    /// Has no bits set beyond its prefix.
    pub client: Option<IpNet>,
    pub helo: Option<Key<'a>>,
}

impl<'a> Conditions<'a> {
    pub fn parse_recipient(text: &'a str) -> Result<Key<'a>, EntryError> {
        // `ann` would be taken for a top-level domain, and match nobody.
        let is_whole = |key: &Key| key.as_str().contains(['.', '@']) || key.as_str() == "localhost";
        Self::parse_printed_recipient(text).ok().filter(is_whole).ok_or(EntryError::Recipient)
    }

    /// Also takes a name without a dot, which stored entries may hold.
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

    pub fn is_empty(&self) -> bool {
        self.recipient.is_none() && self.client.is_none() && self.helo.is_none()
    }

    pub fn into_owned(self) -> Conditions<'static> {
        Conditions {
            recipient: self.recipient.map(Key::into_owned),
            client: self.client,
            helo: self.helo.map(Key::into_owned),
        }
    }
}

/// Each condition with a blank before it.
impl fmt::Display for Conditions<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.recipient.iter().try_for_each(|key| write!(f, " recipient={key}"))?;
        self.client.iter().try_for_each(|net| write!(f, " client={net}"))?;
        self.helo.iter().try_for_each(|key| write!(f, " helo={key}"))
    }
}
