//! The addresses and domains that one recipient leads to, and how entries for each of them rank.

use std::cmp::Reverse;
use std::sync::Arc;

use crate::address::{Key, KeyKind};

/// How closely an entry names the recipient. Later variants are higher.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RecipientRank {
    Any,
    Domain,
    /// A mailbox on the route. An earlier one is higher: a tag outranks its user, and an alias its
    /// mailbox.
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

/// A list or an alias table that could not be read.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[error("list {list}: {cause}")]
pub struct ListReadError {
    pub list: Arc<str>,
    pub cause: String,
}

/// The way from a recipient to one mailbox. The default is for no recipient in particular.
#[derive(Clone, Copy, Default)]
pub struct Route<'a> {
    /// The names along the way, starting with the recipient as written.
    pub names: &'a [Name],
    /// Why the rest of the way is not known.
    pub failed_read: Option<&'a ListReadError>,
}

impl Route<'_> {
    /// The mailbox at the end of the route.
    pub fn mailbox(&self) -> Option<&Key<'static>> {
        self.names.iter().map(|name| &name.key).rfind(|key| key.kind() == KeyKind::Mailbox)
    }
}
