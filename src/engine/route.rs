//! The names under which entries hold for one recipient.

use std::cmp::Reverse;

use crate::address::{Key, KeyKind};

/// How closely an entry names the recipient. Later variants are higher.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RecipientRank {
    Any,
    Domain,
    /// Among the names on its route: a tag outranks its user, and an alias its mailbox.
    Mailbox {
        position: Reverse<usize>,
    },
}

/// A mailbox or domain under which entries hold for a recipient.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name {
    pub key: Key<'static>,
    pub rank: RecipientRank,
    /// No alias lies between the recipient and this name.
    pub is_as_written: bool,
}

/// The way from a recipient to one mailbox. The default is for no recipient in particular.
#[derive(Clone, Copy, Default)]
pub struct Route<'a> {
    /// In the order met.
    pub names: &'a [Name],
    /// Why the rest of the way is not known.
    pub failed_read: Option<&'a str>,
}

impl Route<'_> {
    /// The last on the way.
    pub fn mailbox(&self) -> Option<&Key<'static>> {
        self.names.iter().map(|name| &name.key).rfind(|key| key.kind() == KeyKind::Mailbox)
    }
}
