//! The rules: which matching entries count, which blocks stand, and which of those decides.
//! Nothing here reads a list.

use std::cmp::Reverse;

use super::candidate::{Candidate, FailedRead, Matches, Rank, RecipientRank, Specificity};
use super::list::List;
use super::list_set::ListSet;
use super::rules::{FORWARDING_HEADERS, OnError, SiteRules};
use super::trace::{Reason, Role};
use crate::action::Action;
use crate::address::Address;
use crate::entry::{Effect, Field, Pattern, Target};
use crate::mail::{Fact, Mail, Value};
use crate::verdict::{Citation, Decision, Exemption, Finding, Hit, Origin, Outcome, Unknown};

/// The hits of a mail, before exemptions and before one of them is chosen.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Resolution {
    /// Each with what has cancelled it, unless it stands.
    hits: Vec<(Hit, Option<Outcome>)>,
    /// The cause of a failed read that may have hidden a block or an allow.
    failed_read: Option<String>,
}

impl Candidate<'_> {
    fn only_logs(&self) -> bool {
        self.list.rules.only_logs()
            || matches!(self.record.entry.effect, Effect::Access(Action::Log, _))
    }

    /// Whether it is a regex with an action, of which the first in a file wins.
    fn is_ordered(&self) -> bool {
        let entry = &self.record.entry;
        matches!(entry.target, Target::Pattern(Pattern::Regex(_))) && entry.effect != Effect::Listed
    }

    fn citation(&self) -> Citation {
        self.list.cite(&self.record)
    }
}

impl Matches<'_> {
    /// Marks the candidates that do not count for this fact. They must be in the order found.
    pub fn set_aside(&mut self, site: &SiteRules) {
        let mut first_regexes: Vec<usize> = Vec::new();
        for position in 0..self.candidates.len() {
            let one = &self.candidates[position];
            let is_rival = |other: &&Candidate| {
                other.list.is(one.list)
                    && other.record.source == one.record.source
                    && other.record.entry.conditions == one.record.entry.conditions
            };
            let reason = if one.set_aside.is_some() {
                continue;
            } else if one.role == Role::Allow && self.fact.origin == Origin::ReverseDns {
                Some(Reason::UnconfirmedName)
            } else if one.is_ordered()
                && let Some(first) =
                    first_regexes.iter().map(|&at| &self.candidates[at]).find(is_rival)
            {
                Some(Reason::EarlierRegex { line: first.record.line })
            } else {
                let only_warns = matches!(one.record.entry.effect, Effect::Access(Action::Log, _));
                first_regexes.extend((one.is_ordered() && !only_warns).then_some(position));
                header_objection(one, &self.fact, site)
                    .or_else(|| self.is_protected_from(one).then_some(Reason::Protected))
            };
            self.candidates[position].set_aside = reason;
        }
        let has_own_headers = |read: &FailedRead| read.list.rules.headers.is_some();
        self.failed_reads
            .retain(|read| !has_own_headers(read) || can_block_there(read.list, &self.fact, site));
    }

    /// The part of the guard on untrusted lists that needs the value.
    fn is_protected_from(&self, one: &Candidate) -> bool {
        let Some(protected) = one.list.rules.protected.as_ref().filter(|_| one.role == Role::Block)
        else {
            return false;
        };
        let hash = if let Target::Hash(digest, _) = &one.record.entry.target {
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
    fn stop_before(&self, position: usize) -> Option<&Candidate<'_>> {
        let list = self.candidates[position].list;
        self.candidates[..position].iter().find(|one| one.role == Role::Stop && one.list.is(list))
    }

    /// The candidates that no `DUNNO` has stopped, highest first.
    fn reached(&self) -> impl Iterator<Item = &Candidate<'_>> {
        let all = self.candidates.iter().enumerate();
        all.filter(|(position, _)| self.stop_before(*position).is_none()).map(|(_, one)| one)
    }

    /// The highest allow that counts against a block of this list.
    fn allow_against(&self, list: &List) -> Option<&Candidate<'_>> {
        self.reached()
            .find(|one| one.role == Role::Allow && (!one.only_logs() || one.list.is(list)))
    }

    fn hit(&self, block: &Candidate) -> Hit {
        let rules = &block.list.rules;
        let (action, reply) = match &block.record.entry.effect {
            Effect::Access(action, reply) if reply.text.is_empty() && reply.code.is_none() => {
                (*action, &rules.reply)
            }
            Effect::Access(action, reply) => (*action, reply),
            _ => (rules.action, &rules.reply),
        };
        // Whoever knows only a hash must not learn the address.
        let unwrapped =
            self.inner.as_ref().filter(|_| matches!(self.fact.value, Value::Address(_)));
        Hit {
            field: self.fact.field,
            value: self.fact.value.received().into(),
            origin: self.fact.origin.clone(),
            unwrapped: unwrapped.map(|inner| inner.received().to_owned()),
            matched: block.matched.clone(),
            citation: block.citation(),
            action,
            reply: reply.clone(),
            is_for_recipient: block.rank.tier.recipient != RecipientRank::Any,
        }
    }
}

/// Whether the list's blocks count where the fact stands, which a sender's header limits.
fn can_block_there(list: &List, fact: &Fact, site: &SiteRules) -> bool {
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
fn header_objection(one: &Candidate, fact: &Fact, site: &SiteRules) -> Option<Reason> {
    let (Field::Sender, Origin::Header(_)) = (fact.field, &fact.origin) else { return None };
    let entry = &one.record.entry;
    match (&one.list.rules.headers, &entry.effect) {
        (None, Effect::Access(action, _))
            if *action != Action::Tag && entry.conditions.recipient.is_none() =>
        {
            Some(Reason::EnvelopeOnly)
        }
        // An allow must also hold in a header that only some other list looks at.
        (None, _) if one.role != Role::Block => None,
        _ => (!can_block_there(one.list, fact, site)).then_some(Reason::HeaderNotChecked),
    }
}

/// An allow or a `DUNNO` that may lift the blocks of other facts, or a failed read that may hide one.
struct Exception<'r> {
    of: &'r Matches<'r>,
    list: &'r List,
    rank: Rank,
    is_dunno: bool,
    found: Result<&'r Candidate<'r>, &'r FailedRead<'r>>,
}

/// A block, or a failed read that may hide one.
#[derive(Clone, Copy)]
struct Block<'r> {
    of: &'r Matches<'r>,
    list: &'r List,
    rank: Rank,
    is_catch_all: bool,
}

struct Resolver<'r> {
    mail: &'r Mail<'r>,
    site: &'r SiteRules,
    /// The mail comes from one of the site's own hosts, behind which nothing can be proven.
    is_relayed: bool,
    has_one_author: bool,
    exceptions: Vec<Exception<'r>>,
}

/// The candidates must have been through [`Matches::set_aside`].
pub fn resolve(mut found: Vec<Matches>, mail: &Mail, site: &SiteRules) -> Resolution {
    for matches in &mut found {
        matches.candidates.retain(|one| one.set_aside.is_none());
        // Within one list the earlier line wins a tie, as in an access table.
        matches
            .candidates
            .sort_by_key(|one| (Reverse(one.rank), one.record.source, one.record.line));
    }
    let authors = mail.facts.iter().filter(|it| it.field == Field::Sender && it.origin.is_from());
    let resolver = Resolver {
        mail,
        site,
        is_relayed: mail.client.address.is_some_and(|address| site.is_relay(address)),
        has_one_author: authors.count() == 1,
        exceptions: if found.len() > 1 {
            found.iter().flat_map(exceptions).collect()
        } else {
            Vec::new()
        },
    };
    let mut resolution = Resolution::default();
    found.iter().for_each(|matches| resolver.add(matches, &mut resolution));
    resolution
}

/// Those that no block of their own fact outranks. Anyone can forge an SRS wrapper.
fn exceptions<'r>(of: &'r Matches<'r>) -> Vec<Exception<'r>> {
    if !matches!(of.fact.field, Field::Sender | Field::Client) || of.inner.is_some() {
        return Vec::new();
    }
    let blocks = || of.reached().filter(|one| one.role == Role::Block && !one.only_logs());
    let candidates = of.reached().filter(|one| one.role != Role::Block);
    let candidates = candidates.map(|one| (one.list, one.rank, one.role == Role::Stop, Ok(one)));
    let failed_reads = (of.failed_reads.iter())
        .flat_map(|read| [false, true].map(|is_dunno| (read.list, read.rank, is_dunno, Err(read))));
    (candidates.chain(failed_reads))
        .map(|(list, rank, is_dunno, found)| Exception { of, list, rank, is_dunno, found })
        .filter(|it| {
            // A `DUNNO` concerns its own list alone.
            let top_block = blocks().find(|block| !it.is_dunno || it.list.is(block.list));
            top_block.is_none_or(|block| it.rank >= block.rank)
        })
        .collect()
}

impl<'r> Resolver<'r> {
    /// Adds the most specific block of each list for one fact.
    fn add(&self, of: &'r Matches<'r>, resolution: &mut Resolution) {
        let mut failed_reads = of.failed_reads.iter().filter(|read| {
            let block = Block { of, list: read.list, rank: read.rank, is_catch_all: false };
            // An allow wins a tie, unless a `DUNNO` of its own list comes first.
            let is_outranked = of.reached().any(|one| match one.role {
                Role::Allow | Role::Stop if one.list.is(read.list) => one.rank > read.rank,
                Role::Allow => !one.only_logs() && one.rank >= read.rank,
                _ => false,
            });
            !read.list.rules.only_logs()
                && !is_outranked
                && !self.lifting(block).any(|exception| exception.found.is_ok())
        });
        let (mut finished, mut failed_read) = (Vec::<&List>::new(), None);
        for (position, one) in of.candidates.iter().enumerate() {
            if one.role != Role::Block || finished.iter().any(|list| list.is(one.list)) {
                continue;
            }
            let (hit, is_catch_all) = (of.hit(one), one.record.entry.is_catch_all());
            let block = Block { of, list: one.list, rank: one.rank, is_catch_all };
            let own_allow = of.allow_against(one.list).filter(|allow| allow.rank >= one.rank);
            let exception = of.stop_before(position).or(own_allow);
            let lifted_by = self.lifting(block).find_map(|exception| exception.found.ok());
            let hidden_in = (failed_reads.clone().find(|read| read.rank >= one.rank))
                .or_else(|| self.lifting(block).find_map(|exception| exception.found.err()));
            let outcome = match exception.or(lifted_by) {
                Some(by) if by.role == Role::Stop => Some(Outcome::Stopped(by.citation())),
                Some(by) => Some(Outcome::Allowed(by.citation())),
                None if one.only_logs() => Some(Outcome::DryRun),
                None if is_catch_all && self.mail.awaits_headers => Some(Outcome::Pending),
                None => hidden_in.map(|read| failed_read = Some(read)).map(|()| Outcome::Uncertain),
            };
            // A line that only logs shadows nothing, and neither does a catch-all that spares the mail.
            let is_transparent = hit.action == Action::Log && !one.list.rules.only_logs()
                || is_catch_all && lifted_by.is_some()
                || outcome == Some(Outcome::Pending) && hit.action == Action::Reject;
            finished.extend((exception.is_some() || !is_transparent).then_some(one.list));
            resolution.hits.push((hit, outcome));
        }
        let may_hide_block = |read: &&FailedRead| {
            read.list.actions(of.fact.field).next().is_some()
                && can_block_there(read.list, &of.fact, self.site)
        };
        if let Some(read) = failed_read.or_else(|| failed_reads.find(may_hide_block)) {
            resolution.failed_read = Some(format!("list {}: {}", read.list.rules.name, read.cause));
        }
    }

    fn lifting(&self, block: Block<'r>) -> impl Iterator<Item = &Exception<'r>> {
        self.exceptions.iter().filter(move |exception| self.lifts(exception, block))
    }

    /// Whether an exception for one fact cancels a block of another.
    fn lifts(&self, &Exception { of, list, rank, is_dunno, .. }: &Exception, block: Block) -> bool {
        if std::ptr::eq(of, block.of)
            || rank.tier < block.rank.tier
            || (is_dunno || list.rules.only_logs()) && !list.is(block.list)
        {
            return false;
        }
        let (origin, specificity) = (&of.fact.origin, rank.specificity);
        let is_proven =
            specificity != Specificity::Anyone && (rank.client_prefix.is_some() || self.is_relayed);
        let is_author = is_proven && origin.is_from() && self.has_one_author;
        match (of.fact.field, block.of.fact.field) {
            (Field::Client, _) if *origin == Origin::ReverseDns => false,
            // A network and a host name cannot be ranked, so the exception wins as on a tie.
            (Field::Client, Field::Client) => {
                (rank.tier, specificity.is_exact())
                    >= (block.rank.tier, block.rank.specificity.is_exact())
            }
            _ if is_dunno => false,
            (Field::Client, field) => field == Field::Helo,
            (_, Field::Sender) => {
                block.is_catch_all && (*origin == Origin::Envelope || origin.is_from())
            }
            (_, Field::Client | Field::Helo) => is_proven && *origin == Origin::Envelope,
            (_, Field::Name) => is_author && specificity.is_exact(),
            (_, Field::Subject | Field::Header | Field::Link) => is_author,
        }
    }
}

impl Resolution {
    /// For a recipient whose mailbox is not known, and may block the mail, allow it or be exempt.
    pub fn without_mailbox(mut self, cause: &str) -> Self {
        for (_, outcome) in &mut self.hits {
            outcome.get_or_insert(Outcome::Uncertain);
        }
        Self { failed_read: Some(cause.into()), ..self }
    }

    /// Applies the exemption, `on_error` and `dry_run`, and chooses the strongest hit that stands.
    pub fn settle(self, exemption: Option<Exemption>, lists: &ListSet) -> Decision {
        let (site, standing) =
            (&lists.site, self.hits.iter().enumerate().filter(|(_, it)| it.1.is_none()));
        // Of equal ones the first is named: the client, then the envelope sender.
        let strongest = standing.map(|(position, (hit, _))| (hit.action, Reverse(position))).max();
        // No hidden entry could be stronger than a rejection that is beyond doubt.
        let is_beyond_doubt =
            exemption.is_some() || strongest.is_some_and(|(it, _)| it == Action::Reject);
        let is_accepted = site.on_error == OnError::Accept || site.dry_run;
        let failed_read = self.failed_read.filter(|_| !is_beyond_doubt);
        let unknown = failed_read.map(|cause| Unknown { cause, is_accepted });
        let finding = |(position, (mut hit, cancelled)): (usize, (Hit, Option<Outcome>))| {
            let outcome = match (cancelled, exemption) {
                (None | Some(Outcome::Pending), Some(exemption)) => Outcome::Exempt(exemption),
                (Some(outcome), _) => outcome,
                _ if site.dry_run => Outcome::DryRun,
                _ if unknown.is_some() && !is_accepted => Outcome::Uncertain,
                _ if strongest != Some((hit.action, Reverse(position))) => Outcome::Outweighed,
                _ => Outcome::Applied,
            };
            if outcome == Outcome::Applied && lists.awaits_allow_list && hit.action > Action::Tag {
                hit.action = Action::Defer;
            }
            Finding { hit, outcome }
        };
        Decision { findings: self.hits.into_iter().enumerate().map(finding).collect(), unknown }
    }
}
