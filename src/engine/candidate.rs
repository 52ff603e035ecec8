//! The entries that a search finds for one fact: how they rank, and which of them do not count.

use std::cmp::Reverse;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::list::List;
use super::route::RecipientRank;
use super::rules::{FORWARDING_HEADERS, SiteRules};
use super::trace::{Reason, Role};
use crate::action::Action;
use crate::address::Address;
use crate::entry::{
    Conditions, DatasetId, DatasetKind, Effect, Entry, Field, Network, Pattern, Target, Verified,
};
use crate::index::{EntryId, Record};
use crate::mail::{Fact, Value};
use crate::verdict::{Citation, EntryKey, Hit, Origin};

/// Decides between two entries that match the same fact: the higher rank wins.
///
/// This order and those of its parts are derived, so earlier fields weigh more and later variants
/// are higher.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub tier: Tier,
    pub specificity: Specificity,
    /// How many of `client=`, `helo=` and `verified=` the entry has.
    conditions: u8,
    /// The prefix length in the entry's `client=`.
    pub client_prefix: Option<u8>,
}

/// The part of a rank that can be compared between facts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tier {
    /// A person wrote the entry, as opposed to `learn`.
    pub is_written: bool,
    pub is_final: bool,
    pub recipient: RecipientRank,
}

/// How narrowly an entry names the value, from the widest to the narrowest.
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

    /// Adds a `verified=` to the count of conditions. It is counted apart, since it is not part of
    /// the scope that an entry is filed under.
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
    /// Why the entry does not count, although it matches.
    pub set_aside: Option<Reason>,
    /// The position in the trace at which the entry's step is inserted.
    pub step: usize,
    /// The entry's `verified=` can be decided only at the end of the message.
    pub is_pending: bool,
}

/// The key under which an entry's hits are counted. It is stored, so it must be the same in every
/// release.
pub fn entry_key(list: &str, entry: &Entry) -> EntryKey {
    EntryKey(xxh3_64_with_seed(&EntryId::of(entry).0.to_le_bytes(), xxh3_64(list.as_bytes())))
}

impl Candidate<'_> {
    pub fn key(&self) -> EntryKey {
        entry_key(&self.list.rules.name, &self.record.entry)
    }

    /// The entry's own `verified=`, or else the one that its list gives it.
    pub fn verified(&self) -> Option<Verified> {
        self.list.verified(&self.record.entry)
    }

    pub fn only_logs(&self) -> bool {
        self.list.rules.only_logs()
            || matches!(self.record.entry.effect, Effect::Access(Action::Log, _))
    }

    /// Whether the entry is a regex with an action. Of those, the first in a file wins.
    fn is_first_match_regex(&self) -> bool {
        let entry = &self.record.entry;
        matches!(entry.target, Target::Pattern(Pattern::Regex(_))) && entry.effect != Effect::Listed
    }

    pub fn citation(&self) -> Citation {
        self.list.cite(&self.record)
    }

    /// The data set of a candidate from a zone file, unless it has been set aside.
    fn dataset(&self) -> Option<(DatasetKind, DatasetId)> {
        let value = self.record.entry.zone_value.as_ref().filter(|_| self.set_aside.is_none())?;
        Some((value.kind, value.dataset_in(self.record.source)))
    }
}

/// A failed read, with the highest rank of what it might have found.
#[derive(Clone)]
pub struct FailedRead<'a> {
    pub list: &'a List,
    pub rank: Rank,
    pub cause: String,
}

/// The entries that match one fact, and the reads that failed for it.
#[derive(Clone)]
pub struct Matches<'a> {
    pub fact: Fact<'a>,
    /// The address that was looked up in place of the fact's value: one inside its SRS wrapper, or
    /// the mailbox behind its hash.
    pub inner: Option<Address<'static>>,
    pub candidates: Vec<Candidate<'a>>,
    pub failed_reads: Vec<FailedRead<'a>>,
}

impl Matches<'_> {
    /// The domain of the sender that was looked up.
    pub fn domain(&self) -> Option<&str> {
        match (&self.inner, &self.fact.value) {
            (Some(address), _) | (_, Value::Address(address)) => Some(address.domain()),
            (_, Value::Domain(name)) => Some(name),
            _ => None,
        }
    }

    /// Marks the candidates that do not count for this fact. They must be in the order found.
    pub fn set_aside(&mut self, site: &SiteRules) {
        let mut first_regexes: Vec<usize> = Vec::new();
        for position in 0..self.candidates.len() {
            let candidate = &self.candidates[position];
            let is_rival = |other: &&Candidate| {
                other.list.is(candidate.list)
                    && other.record.source == candidate.record.source
                    && other.record.entry.conditions == candidate.record.entry.conditions
                    && other.verified() == candidate.verified()
            };
            let reason = if candidate.set_aside.is_some() {
                continue;
            } else if candidate.role == Role::Allow && self.fact.origin == Origin::ReverseDns {
                Some(Reason::UnconfirmedName)
            } else if candidate.verified() == Some(Verified::No) && !self.fact.origin.is_from() {
                Some(Reason::FromOnly)
            } else if candidate.is_first_match_regex()
                && let Some(first) =
                    first_regexes.iter().map(|&at| &self.candidates[at]).find(is_rival)
            {
                Some(Reason::EarlierRegex { line: first.list.cited_line(first.record.line) })
            } else {
                let only_warns =
                    matches!(candidate.record.entry.effect, Effect::Access(Action::Log, _));
                first_regexes
                    .extend((candidate.is_first_match_regex() && !only_warns).then_some(position));
                reason_in_header(candidate, &self.fact, site)
                    .or_else(|| self.is_protected_from(candidate).then_some(Reason::Protected))
            };
            self.candidates[position].set_aside = reason;
        }
        self.set_aside_within_datasets();
        let has_own_headers = |read: &FailedRead| read.list.rules.headers.is_some();
        self.failed_reads
            .retain(|read| !has_own_headers(read) || can_block_there(read.list, &self.fact, site));
    }

    /// Whether the candidate is a block of an untrusted list, and the value is one that such lists
    /// may not block. The rest of that guard runs when the list is compiled.
    fn is_protected_from(&self, candidate: &Candidate) -> bool {
        let Some(protected) =
            candidate.list.rules.protected.as_ref().filter(|_| candidate.role == Role::Block)
        else {
            return false;
        };
        let hash = if let Target::Hash(digest, _) = &candidate.record.entry.target {
            Some(digest)
        } else {
            None
        };
        match (&self.inner, &self.fact.value) {
            (Some(address), _) | (_, Value::Address(address)) => protected.spares(address, hash),
            (_, Value::Domain(name) | Value::Host(name)) => {
                protected.spares(&Address::from_unquoted(&format!("x@{name}")), hash)
            }
            _ => false,
        }
    }

    /// The `DUNNO` that ends the search in the list before the candidate at this position.
    pub fn stop_before(&self, position: usize) -> Option<&Candidate<'_>> {
        let list = self.candidates[position].list;
        self.candidates[..position]
            .iter()
            .find(|candidate| candidate.role == Role::Stop && candidate.list.is(list))
    }

    /// The candidates that no `DUNNO` has stopped, highest first.
    pub fn reached(&self) -> impl Iterator<Item = &Candidate<'_>> {
        let all = self.candidates.iter().enumerate();
        all.filter(|(position, _)| self.stop_before(*position).is_none())
            .map(|(_, candidate)| candidate)
    }

    /// The highest allow that counts against a block of this list.
    pub fn allow_against(&self, list: &List) -> Option<&Candidate<'_>> {
        self.reached().find(|candidate| {
            candidate.role == Role::Allow && (!candidate.only_logs() || candidate.list.is(list))
        })
    }

    /// Describes a block that matched this fact.
    pub fn hit(&self, block: &Candidate) -> Hit {
        let rules = &block.list.rules;
        let (action, reply) = match &block.record.entry.effect {
            Effect::Access(action, reply) if reply.text.is_empty() && reply.code.is_none() => {
                (*action, &rules.reply)
            }
            Effect::Access(action, reply) => (*action, reply),
            _ => (rules.action, &rules.reply),
        };
        // Name the inner address only if the question held an address, and not a hash.
        let unwrapped =
            self.inner.as_ref().filter(|_| matches!(self.fact.value, Value::Address(_)));
        Hit {
            field: self.fact.field,
            value: self.fact.value.received().into(),
            origin: self.fact.origin.clone(),
            unwrapped: unwrapped.map(|inner| inner.received().to_owned()),
            matched: block.matched.clone(),
            citation: block.citation(),
            key: block.key(),
            action,
            reply: reply.clone(),
            is_for_recipient: block.rank.tier.recipient != RecipientRank::Any,
        }
    }

    /// Applies rbldnsd's rules to the lines of zone files: each data set answers by itself with its
    /// narrowest lines, and an exclusion among those wins.
    fn set_aside_within_datasets(&mut self) {
        let all = &self.candidates;
        if all.iter().filter(|candidate| candidate.dataset().is_some()).count() < 2 {
            return;
        }
        let order =
            |candidate: &Candidate| (self.narrowness(candidate), candidate.role == Role::Stop);
        let winner = |candidate: &Candidate| {
            let dataset = candidate.dataset()?;
            let rivals =
                all.iter().filter(|it| it.list.is(candidate.list) && it.dataset() == Some(dataset));
            rivals.max_by_key(|it| order(it))
        };
        let winners: Vec<_> = all.iter().map(winner).collect();
        let reason = |(candidate, winner): (&Candidate, &Option<&Candidate>)| {
            let winner = (*winner)?;
            let mut others = winners.iter().flatten().filter(|it| it.list.is(candidate.list));
            let is_listed = others.any(|it| it.role != Role::Stop);
            if order(candidate) == order(winner) {
                (candidate.role == Role::Stop && is_listed).then_some(Reason::OwnDatasetAlone)
            } else {
                // A line that an exclusion outranks stays, so that it is logged as stopped.
                let is_stopped = !is_listed && candidate.rank < winner.rank;
                (!is_stopped).then_some(Reason::YieldsInDataset {
                    line: winner.list.cited_line(winner.record.line),
                })
            }
        };
        let reasons: Vec<_> = all.iter().zip(&winners).map(reason).collect();
        for (candidate, reason) in self.candidates.iter_mut().zip(reasons) {
            candidate.set_aside = candidate.set_aside.take().or(reason);
        }
    }

    /// A line's specificity by rbldnsd's rules. An `ip4set` stores a network as single addresses,
    /// /24s, /16s and /8s, and ranks those.
    fn narrowness(&self, candidate: &Candidate) -> Specificity {
        match (candidate.dataset(), &candidate.record.entry.target, self.fact.value.ip()) {
            (Some((DatasetKind::Octets, _)), Target::Network(network), Some(address))
                if network.is_ipv4() =>
            {
                let blocks = [8, 16, 24].map(|length| Network::from(address).block(length));
                let widest = blocks.into_iter().find(|block| network.covers(block));
                widest.map_or(Specificity::EXACT, Specificity::of_network)
            }
            _ => candidate.rank.specificity,
        }
    }
}

/// Whether the list can block this fact. For a sender in a header, that depends on the `headers`
/// settings.
pub fn can_block_there(list: &List, fact: &Fact, site: &SiteRules) -> bool {
    let (Field::Sender, Origin::Header(name)) = (fact.field, &fact.origin) else { return true };
    let is_name = |header: &str| header.eq_ignore_ascii_case(name);
    match &list.rules.headers {
        Some(own) => own.iter().any(|header| is_name(header)),
        None if list.rules.protected.is_some() && FORWARDING_HEADERS.into_iter().any(is_name) => {
            false
        }
        None => site.headers.iter().any(|header| is_name(header)),
    }
}

/// Why a sender entry does not count in the header where the address stands.
fn reason_in_header(candidate: &Candidate, fact: &Fact, site: &SiteRules) -> Option<Reason> {
    let (Field::Sender, Origin::Header(_)) = (fact.field, &fact.origin) else { return None };
    let entry = &candidate.record.entry;
    match (&candidate.list.rules.headers, &entry.effect) {
        _ if entry.conditions.verified == Some(Verified::No) => None,
        (None, Effect::Access(action, _))
            if *action != Action::Tag && entry.conditions.recipient.is_none() =>
        {
            Some(Reason::EnvelopeOnly)
        }
        // An allow must also hold in a header that only some other list looks at.
        (None, _) if candidate.role != Role::Block => None,
        _ => (!can_block_there(candidate.list, fact, site)).then_some(Reason::HeaderNotChecked),
    }
}
