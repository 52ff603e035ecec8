//! What a search finds for one fact, and which of two entries is the more specific.

use std::cmp::Reverse;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::list::List;
use super::route::RecipientRank;
use super::trace::{Reason, Role};
use crate::address::Address;
use crate::entry::{Conditions, Entry, Network, Verified};
use crate::index::{EntryId, Record};
use crate::mail::{Fact, Value};
use crate::verdict::EntryKey;

/// Every order here is the derived one: earlier fields weigh more, and later variants are higher.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub tier: Tier,
    pub specificity: Specificity,
    /// How many of `client=`, `helo=` and `verified=` it has.
    conditions: u8,
    /// The prefix length in its `client=`.
    pub client_prefix: Option<u8>,
}

/// The part of a rank that can be compared between facts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tier {
    pub is_final: bool,
    pub recipient: RecipientRank,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Specificity {
    Anyone,
    BlockPattern,
    LocalPart {
        length: usize,
    },
    Domain {
        length: usize,
    },
    Network {
        span: Reverse<u128>,
    },
    AllowPattern,
    /// A mailbox, one IP address, a client's whole host name, or a whole display name.
    Exact {
        tags: usize,
    },
}

impl Specificity {
    pub const EXACT: Self = Self::Exact { tags: 0 };

    pub const SMALLEST_NETWORK: Self = Self::Network { span: Reverse(1) };

    pub fn of_network(network: Network) -> Self {
        match network.span() {
            0 => Self::EXACT,
            span => Self::Network { span: Reverse(span) },
        }
    }

    pub fn is_exact(self) -> bool {
        self >= Self::EXACT
    }
}

impl Rank {
    pub fn new(tier: Tier, specificity: Specificity, conditions: &Conditions) -> Self {
        let Conditions { client, helo, verified, .. } = conditions;
        Self {
            tier,
            specificity,
            conditions: u8::from(client.is_some())
                + u8::from(helo.is_some())
                + u8::from(verified.is_some()),
            client_prefix: client.map(|network| network.prefix_len()),
        }
    }

    pub fn with(self, specificity: Specificity) -> Self {
        Self { specificity, ..self }
    }

    /// Counts a `verified=`, which is not part of the scope that an entry is filed under.
    pub fn with_verified(self, has_it: bool) -> Self {
        Self { conditions: self.conditions + u8::from(has_it), ..self }
    }
}

/// An entry that matches a fact.
#[derive(Clone)]
pub struct Candidate<'a> {
    pub list: &'a List,
    pub rank: Rank,
    pub role: Role,
    pub record: Record<'static>,
    /// The part of the value that a pattern matched.
    pub matched: Option<String>,
    /// Why it does not count after all.
    pub set_aside: Option<Reason>,
    /// How many steps the trace had when it was found.
    pub step: usize,
    /// Whether it counts shows only at the end of the message.
    pub is_pending: bool,
}

/// It is stored, so it must be the same in every release.
pub fn entry_key(list: &str, entry: &Entry) -> EntryKey {
    EntryKey(xxh3_64_with_seed(&EntryId::of(entry).0.to_le_bytes(), xxh3_64(list.as_bytes())))
}

impl Candidate<'_> {
    pub fn key(&self) -> EntryKey {
        entry_key(&self.list.rules.name, &self.record.entry)
    }

    /// Its own `verified=`, or else the one that its list gives it.
    pub fn verified(&self) -> Option<Verified> {
        self.list.verified(&self.record.entry)
    }
}

/// A failed read, with the highest rank of what it might have found.
#[derive(Clone)]
pub struct FailedRead<'a> {
    pub list: &'a List,
    pub rank: Rank,
    pub cause: String,
}

/// All that the lists have for one fact.
#[derive(Clone)]
pub struct Matches<'a> {
    pub fact: Fact<'a>,
    /// The address that was looked up in its place: one inside its SRS wrapper, or behind its hash.
    pub inner: Option<Address<'static>>,
    pub candidates: Vec<Candidate<'a>>,
    pub failed_reads: Vec<FailedRead<'a>>,
}

impl Matches<'_> {
    /// Of the sender that was looked up.
    pub fn domain(&self) -> Option<&str> {
        match (&self.inner, &self.fact.value) {
            (Some(address), _) | (_, Value::Address(address)) => Some(address.domain()),
            (_, Value::Domain(name)) => Some(name),
            _ => None,
        }
    }
}
