//! The rules: which matching entries count, which blocks stand, and which of those decides.
//! Nothing here reads a list.

use std::borrow::Cow;
use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::HashSet;

use smallvec::SmallVec;

use super::candidate::{Candidate, FailedRead, Matches, Rank, Specificity};
use super::evidence::{Evidence, Gap, Truth};
use super::list::List;
use super::list_set::ListSet;
use super::route::RecipientRank;
use super::rules::{FORWARDING_HEADERS, OnError, SiteRules};
use super::trace::{Reason, Role};
use crate::action::Action;
use crate::address::Address;
use crate::entry::{Effect, Field, Pattern, Target, Verified};
use crate::mail::{Fact, Mail, Value};
use crate::verdict::{
    Checks, Citation, Decision, EntryKey, Exemption, Finding, Hit, Origin, Outcome, Unknown,
};

/// The hits of a mail, before exemptions and before one of them is chosen.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Resolution {
    /// Each with what has cancelled it, unless it stands.
    hits: Vec<(Hit, Option<Outcome>)>,
    /// What may have hidden a block or an allow: a failed read, or a check without an answer.
    doubt: Option<String>,
    wanted: Checks,
    matched: SmallVec<[EntryKey; 2]>,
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
                    && other.verified() == one.verified()
            };
            let reason = if one.set_aside.is_some() {
                continue;
            } else if one.role == Role::Allow && self.fact.origin == Origin::ReverseDns {
                Some(Reason::UnconfirmedName)
            } else if one.verified() == Some(Verified::No) && !self.fact.origin.is_from() {
                Some(Reason::FromOnly)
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
        self.set_aside_within_datasets();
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
            key: block.key(),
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
        _ if entry.conditions.verified == Some(Verified::No) => None,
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
struct Exception<'r, 'e> {
    of: &'r Matches<'r>,
    list: &'r List,
    rank: Rank,
    is_dunno: bool,
    found: Result<&'r Candidate<'r>, &'r FailedRead<'r>>,
    /// In any way.
    is_proven: Truth<'e>,
    /// In a way that is known at RCPT.
    is_proven_early: Truth<'e>,
}

/// A block, or a failed read that may hide one.
#[derive(Clone, Copy)]
struct Block<'r> {
    of: &'r Matches<'r>,
    list: &'r List,
    rank: Rank,
    is_catch_all: bool,
}

/// What to make of open questions of proof.
#[derive(Clone, Copy, PartialEq)]
enum Guess {
    /// No entry holds that depends on one.
    Nothing,
    Allows,
    Blocks,
}

/// A guess, and the questions that it has had to answer.
#[derive(Clone, Copy)]
struct Guessing<'g, 'e> {
    guess: Guess,
    gap: &'g Cell<Gap<'e>>,
}

impl<'e> Guessing<'_, 'e> {
    fn takes(self, truth: Truth<'e>, role: Role) -> bool {
        let Truth::Open(gap) = truth else { return truth != Truth::No };
        self.gap.set(self.gap.get().with(gap));
        self.guess == if role == Role::Block { Guess::Blocks } else { Guess::Allows }
    }
}

struct Resolver<'r, 'e> {
    evidence: &'r Evidence<'e>,
    guessing: Guessing<'r, 'e>,
    exceptions: Vec<Exception<'r, 'e>>,
}

/// The candidates must have been through [`Matches::set_aside`].
///
/// Where a question of proof is open, the mail is resolved under each guess. A check is wanted only
/// if they differ.
pub fn resolve(mut found: Vec<Matches>, mail: &Mail, site: &SiteRules) -> Resolution {
    for matches in &mut found {
        matches.candidates.retain(|one| one.set_aside.is_none());
        // Within one list the earlier line wins a tie, as in an access table.
        matches
            .candidates
            .sort_by_key(|one| (Reverse(one.rank), one.record.source, one.record.line));
    }
    let (evidence, gap) = (Evidence::new(mail, site), Cell::default());
    let under = |guess| resolve_under(&found, &evidence, Guessing { guess, gap: &gap });
    let mut plain = under(Guess::Nothing);
    plain.matched = matched(&found, &evidence);
    if gap.get() == Gap::default() {
        return plain;
    }
    let (mildest, strictest) = (under(Guess::Allows), under(Guess::Blocks));
    plain.between(&mildest, &strictest, gap.get())
}

/// The entries whose conditions hold, as far as that is known.
fn matched(found: &[Matches], evidence: &Evidence) -> SmallVec<[EntryKey; 2]> {
    let all = found.iter().flat_map(|of| of.candidates.iter().map(move |one| (of, one)));
    let holding = all.filter(|(of, one)| evidence.holds(of, one) != Truth::No);
    let mut keys: SmallVec<_> = holding.map(|(_, one)| one.key()).collect();
    keys.sort_unstable();
    keys.dedup();
    keys
}

fn resolve_under<'e>(
    found: &[Matches],
    evidence: &Evidence<'e>,
    guessing: Guessing<'_, 'e>,
) -> Resolution {
    let mut found = Cow::Borrowed(found);
    if found.iter().flat_map(|of| &of.candidates).any(|one| one.verified().is_some()) {
        for of in found.to_mut() {
            let mut candidates = std::mem::take(&mut of.candidates);
            candidates.retain_mut(|one| {
                let truth = evidence.holds(of, one);
                one.is_pending = truth == Truth::Later;
                guessing.takes(truth, one.role)
            });
            of.candidates = candidates;
        }
    }
    let exceptions = match found.len() {
        ..=1 => Vec::new(),
        _ => found.iter().flat_map(|of| exceptions(of, evidence)).collect(),
    };
    let (resolver, mut resolution) =
        (Resolver { evidence, guessing, exceptions }, Resolution::default());
    found.iter().for_each(|matches| resolver.add(matches, &mut resolution));
    resolution
}

/// Those that no block of their own fact outranks. Anyone can forge an SRS wrapper.
fn exceptions<'r, 'e>(of: &'r Matches<'r>, evidence: &Evidence<'e>) -> Vec<Exception<'r, 'e>> {
    if !matches!(of.fact.field, Field::Sender | Field::Client) || of.inner.is_some() {
        return Vec::new();
    }
    let blocks = || {
        of.reached().filter(|one| one.role == Role::Block && !one.only_logs() && !one.is_pending)
    };
    let candidates = of.reached().filter(|one| one.role != Role::Block);
    let candidates = candidates.map(|one| (one.list, one.rank, one.role == Role::Stop, Ok(one)));
    let failed_reads = (of.failed_reads.iter())
        .flat_map(|read| [false, true].map(|is_dunno| (read.list, read.rank, is_dunno, Err(read))));
    let exception = |(list, rank, is_dunno, found): (_, Rank, _, Result<&'r Candidate, _>)| {
        let own = found.ok().and_then(|one| one.record.entry.conditions.verified);
        let by = |method| match own {
            // `*` names no sender that could be proven.
            None if rank.specificity == Specificity::Anyone => Truth::No,
            _ if rank.client_prefix.is_some() || evidence.is_relayed => Truth::Yes,
            _ => evidence.is(of, method),
        };
        let is_proven_early =
            if own == Some(Verified::Dkim) { Truth::No } else { by(Verified::Spf) };
        Exception { of, list, rank, is_dunno, found, is_proven: by(Verified::Yes), is_proven_early }
    };
    (candidates.chain(failed_reads))
        .map(exception)
        .filter(|it| {
            // A `DUNNO` concerns its own list alone.
            let top_block = blocks().find(|block| !it.is_dunno || it.list.is(block.list));
            top_block.is_none_or(|block| it.rank >= block.rank)
        })
        .collect()
}

impl<'r, 'e> Resolver<'r, 'e> {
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
                Some(by) if by.is_pending && !one.only_logs() => Some(Outcome::Pending),
                Some(by) if by.role == Role::Stop => Some(Outcome::Stopped(by.citation())),
                Some(by) => Some(Outcome::Allowed(by.citation())),
                None if one.only_logs() => Some(Outcome::DryRun),
                None if one.is_pending || is_catch_all && self.evidence.mail.awaits_headers => {
                    Some(Outcome::Pending)
                }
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
            let finds_forgeries = of.fact.origin.is_from()
                && read.list.contents(of.fact.field).verified.contains(&Verified::No);
            read.list.actions(of.fact.field).next().is_some()
                && (finds_forgeries || can_block_there(read.list, &of.fact, self.evidence.site))
        };
        if let Some(read) = failed_read.or_else(|| failed_reads.find(may_hide_block)) {
            resolution.doubt = Some(format!("list {}: {}", read.list.rules.name, read.cause));
        }
    }

    fn lifting(&self, block: Block<'r>) -> impl Iterator<Item = &Exception<'r, 'e>> {
        self.exceptions.iter().filter(move |exception| self.lifts(exception, block))
    }

    /// Whether an exception for one fact cancels a block of another.
    fn lifts(&self, exception: &Exception<'r, 'e>, block: Block) -> bool {
        let &Exception { of, list, rank, is_dunno, is_proven, is_proven_early, .. } = exception;
        if std::ptr::eq(of, block.of)
            || rank.tier < block.rank.tier
            || (is_dunno || list.rules.only_logs()) && !list.is(block.list)
        {
            return false;
        }
        let (origin, specificity) = (&of.fact.origin, rank.specificity);
        let takes = |truth| self.guessing.takes(truth, Role::Allow);
        let is_author = || origin.is_from() && self.evidence.has_one_author && takes(is_proven);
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
            (_, Field::Client | Field::Helo) => {
                *origin == Origin::Envelope && takes(is_proven_early)
            }
            (_, Field::Name) => specificity.is_exact() && is_author(),
            (_, Field::Subject | Field::Header | Field::Link) => is_author(),
        }
    }
}

impl Resolution {
    /// For a recipient whose mailbox is not known, and may block the mail, allow it or be exempt.
    pub fn without_mailbox(mut self, cause: &str) -> Self {
        for (_, outcome) in &mut self.hits {
            outcome.get_or_insert(Outcome::Uncertain);
        }
        Self { doubt: Some(cause.into()), wanted: Checks::NONE, ..self }
    }

    fn standing(&self) -> impl Iterator<Item = &Hit> {
        self.hits.iter().filter_map(|(hit, cancelled)| cancelled.is_none().then_some(hit))
    }

    /// The strongest action, and whether a failed read leaves it in doubt.
    fn effect(&self) -> (Option<Action>, bool) {
        let strongest = self.standing().map(|hit| hit.action).max();
        (strongest, self.doubt.is_some() && strongest != Some(Action::Reject))
    }

    fn logged(&self) -> impl Iterator<Item = &Hit> {
        self.hits.iter().filter_map(|(hit, it)| (*it == Some(Outcome::DryRun)).then_some(hit))
    }

    /// Keeps what is certain, given the resolutions under the two other guesses.
    fn between(mut self, mildest: &Self, strictest: &Self, gap: Gap) -> Self {
        let differs = self.effect() != mildest.effect() || self.effect() != strictest.effect();
        // An entry that only logs is on trial, and must show what it would do.
        let is_on_trial =
            self.effect().0 != Some(Action::Reject) && !mildest.logged().eq(strictest.logged());
        if differs || is_on_trial {
            self.wanted = gap.unchecked;
        }
        let error = gap.error.filter(|_| differs && gap.unchecked.is_empty());
        let outcome = match error {
            Some(_) => Outcome::Uncertain,
            None if differs => Outcome::Pending,
            None => Outcome::Outweighed,
        };
        let [in_mildest, in_strictest] =
            [mildest, strictest].map(|it| it.standing().collect::<HashSet<_>>());
        let strongest = self.effect().0;
        let is_certain = |hit: &Hit| Some(hit.action) == strongest && in_mildest.contains(hit);
        // The guesses may come to one action by different hits, and then these must stay.
        if !differs && !self.standing().any(is_certain) {
            return self;
        }
        for (hit, cancelled) in self.hits.iter_mut().filter(|(_, cancelled)| cancelled.is_none()) {
            if !in_mildest.contains(hit) || differs && !in_strictest.contains(hit) {
                *cancelled = Some(outcome.clone());
            }
        }
        if let Some((method, cause)) = error {
            let known: HashSet<_> = self.hits.iter().map(|(hit, _)| hit.clone()).collect();
            let more = strictest.standing().filter(|hit| !known.contains(hit));
            self.hits.extend(more.map(|hit| (hit.clone(), Some(Outcome::Uncertain))));
            self.doubt = Some(format!("{method} could not be checked: {cause}"));
        } else if differs {
            self.doubt = Some("the sender has not been checked yet".into());
        }
        self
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
        let doubt = self.doubt.filter(|_| !is_beyond_doubt);
        let unknown = doubt.map(|cause| Unknown { cause, is_accepted });
        let wanted = if is_beyond_doubt { Checks::NONE } else { self.wanted };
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
        Decision {
            findings: self.hits.into_iter().enumerate().map(finding).collect(),
            unknown,
            wanted,
            matched: self.matched,
        }
    }
}
