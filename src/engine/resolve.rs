//! The rules that turn matching entries into a decision: which blocks an allow or a `DUNNO`
//! cancels, and which of the rest decides. Nothing here reads a list.

use std::borrow::Cow;
use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::HashSet;

use smallvec::SmallVec;

use super::candidate::{Candidate, FailedRead, Matches, Rank, Specificity, can_block_there};
use super::evidence::{Evidence, MissingChecks, Truth};
use super::list::List;
use super::list_set::ListSet;
use super::route::ListReadError;
use super::rules::{OnError, SiteRules};
use super::trace::Role;
use crate::action::Action;
use crate::entry::{Field, Verified};
use crate::live::LEARNED_LIST;
use crate::mail::{CheckError, Mail};
use crate::verdict::{
    Checks, Decision, EntryKey, Exemption, Finding, Hit, Origin, Outcome, Unknown,
};

/// The hits of a mail, before exemptions and before one of them is chosen.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Resolution {
    /// Each hit, with the outcome that cancelled it, or `None` if it stands.
    hits: Vec<(Hit, Option<Outcome>)>,
    uncertainty: Option<Uncertainty>,
    /// See [`Decision::wanted`].
    wanted: Checks,
    /// See [`Decision::matched`].
    matched: SmallVec<[EntryKey; 2]>,
}

/// What may have hidden a block or an allow.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
enum Uncertainty {
    #[error(transparent)]
    Read(ListReadError),
    #[error("{method} could not be checked: {error}")]
    Check { method: &'static str, error: CheckError },
    #[error("the sender has not been checked yet")]
    Unchecked,
}

/// An allow or a `DUNNO` that may lift the blocks of other facts, or a failed read that may hide one.
struct Exception<'r, 'e> {
    matches: &'r Matches<'r>,
    list: &'r List,
    rank: Rank,
    is_dunno: bool,
    /// The entry, or the read that failed.
    found: Result<&'r Candidate<'r>, &'r FailedRead<'r>>,
    /// Whether the sender is proven in any way.
    is_proven: Truth<'e>,
    /// Whether the sender is proven in a way that is known at RCPT.
    is_proven_early: Truth<'e>,
}

/// A block, or a failed read that may hide one.
#[derive(Clone, Copy)]
struct Block<'r> {
    matches: &'r Matches<'r>,
    list: &'r List,
    rank: Rank,
    is_catch_all: bool,
}

/// What to assume where a proof is not known yet.
#[derive(Clone, Copy, PartialEq)]
enum Guess {
    /// No entry that depends on such a proof holds.
    Nothing,
    /// The allows hold, and the blocks do not.
    Allows,
    /// The blocks hold, and the allows do not.
    Blocks,
}

/// A guess, and the missing checks for which it has been used so far.
#[derive(Clone, Copy)]
struct Guessing<'g, 'e> {
    guess: Guess,
    missing: &'g Cell<MissingChecks<'e>>,
}

impl<'e> Guessing<'_, 'e> {
    /// Whether an entry with this role holds, given what is known of its proof.
    fn holds(self, truth: Truth<'e>, role: Role) -> bool {
        let Truth::Open(missing) = truth else { return truth != Truth::No };
        self.missing.set(self.missing.get().with(missing));
        self.guess == if role == Role::Block { Guess::Blocks } else { Guess::Allows }
    }
}

/// Resolves one mail under one guess.
struct Resolver<'r, 'e> {
    evidence: &'r Evidence<'e>,
    guessing: Guessing<'r, 'e>,
    exceptions: Vec<Exception<'r, 'e>>,
}

/// Applies the rules to the matches of a mail, which must have been through [`Matches::set_aside`].
///
/// If a proof is missing, the mail is resolved under each [`Guess`]. The check is wanted only if
/// the results differ.
pub fn resolve(mut found: Vec<Matches>, mail: &Mail, site: &SiteRules) -> Resolution {
    for matches in &mut found {
        matches.candidates.retain(|candidate| candidate.set_aside.is_none());
        // Within one list the earlier line wins a tie, as in an access table.
        matches.candidates.sort_by_key(|candidate| {
            (Reverse(candidate.rank), candidate.record.source, candidate.record.line)
        });
    }
    let (evidence, missing) = (Evidence::new(mail, site), Cell::default());
    let under = |guess| resolve_under(&found, &evidence, Guessing { guess, missing: &missing });
    let mut plain = under(Guess::Nothing);
    plain.matched = matched(&found, &evidence);
    if missing.get() == MissingChecks::default() {
        return plain;
    }
    let (mildest, strictest) = (under(Guess::Allows), under(Guess::Blocks));
    plain.combine(&mildest, &strictest, missing.get())
}

/// The keys of the entries whose conditions hold or may hold, for the hit counts.
fn matched(found: &[Matches], evidence: &Evidence) -> SmallVec<[EntryKey; 2]> {
    let all = found
        .iter()
        .flat_map(|matches| matches.candidates.iter().map(move |candidate| (matches, candidate)));
    let holding =
        all.filter(|(matches, candidate)| evidence.holds(matches, candidate) != Truth::No);
    let mut keys: SmallVec<_> = holding.map(|(_, candidate)| candidate.key()).collect();
    keys.sort_unstable();
    keys.dedup();
    keys
}

/// Resolves the mail under one guess about its missing proofs.
fn resolve_under<'e>(
    found: &[Matches],
    evidence: &Evidence<'e>,
    guessing: Guessing<'_, 'e>,
) -> Resolution {
    let mut found = Cow::Borrowed(found);
    if found
        .iter()
        .flat_map(|matches| &matches.candidates)
        .any(|candidate| candidate.verified().is_some())
    {
        for matches in found.to_mut() {
            let mut candidates = std::mem::take(&mut matches.candidates);
            candidates.retain_mut(|candidate| {
                let truth = evidence.holds(matches, candidate);
                candidate.is_pending = truth == Truth::Later;
                guessing.holds(truth, candidate.role)
            });
            matches.candidates = candidates;
        }
    }
    let exceptions = match found.len() {
        ..=1 => Vec::new(),
        _ => found.iter().flat_map(|matches| exceptions(matches, evidence)).collect(),
    };
    let (resolver, mut resolution) =
        (Resolver { evidence, guessing, exceptions }, Resolution::default());
    found.iter().for_each(|matches| resolver.add(matches, &mut resolution));
    // A person's block decides, even if it is milder than a learned one.
    let is_learned = |hit: &Hit| &*hit.citation.list == LEARNED_LIST;
    if resolution.standing().any(|hit| !is_learned(hit)) {
        for (_, outcome) in resolution.hits.iter_mut().filter(|(hit, _)| is_learned(hit)) {
            outcome.get_or_insert(Outcome::Outweighed);
        }
    }
    resolution
}

/// The allows and `DUNNO`s of one fact that no block of that fact outranks. An address inside an
/// SRS wrapper has none, since anyone can forge the wrapper.
fn exceptions<'r, 'e>(matches: &'r Matches<'r>, evidence: &Evidence<'e>) -> Vec<Exception<'r, 'e>> {
    if !matches!(matches.fact.field, Field::Sender | Field::Client) || matches.inner.is_some() {
        return Vec::new();
    }
    let blocks = || {
        matches.reached().filter(|candidate| {
            candidate.role == Role::Block && !candidate.only_logs() && !candidate.is_pending
        })
    };
    let candidates = matches.reached().filter(|candidate| candidate.role != Role::Block);
    let candidates = candidates.map(|candidate| {
        (candidate.list, candidate.rank, candidate.role == Role::Stop, Ok(candidate))
    });
    let failed_reads = (matches.failed_reads.iter())
        .flat_map(|read| [false, true].map(|is_dunno| (read.list, read.rank, is_dunno, Err(read))));
    let exception = |(list, rank, is_dunno, found): (_, Rank, _, Result<&'r Candidate, _>)| {
        let own = found.ok().and_then(|candidate| candidate.record.entry.conditions.verified);
        let by = |method| match own {
            // `*` names no sender that could be proven.
            None if rank.specificity == Specificity::Anyone => Truth::No,
            _ if rank.client_prefix.is_some() || evidence.is_relayed => Truth::Yes,
            _ => evidence.is_verified(matches, method),
        };
        let is_proven_early =
            if own == Some(Verified::Dkim) { Truth::No } else { by(Verified::Spf) };
        Exception {
            matches,
            list,
            rank,
            is_dunno,
            found,
            is_proven: by(Verified::Yes),
            is_proven_early,
        }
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
    fn add(&self, matches: &'r Matches<'r>, resolution: &mut Resolution) {
        let mut failed_reads = matches.failed_reads.iter().filter(|read| {
            let block = Block { matches, list: read.list, rank: read.rank, is_catch_all: false };
            // An allow wins a tie, unless a `DUNNO` of its own list comes first.
            let is_outranked = matches.reached().any(|candidate| match candidate.role {
                Role::Allow | Role::Stop if candidate.list.is(read.list) => {
                    candidate.rank > read.rank
                }
                Role::Allow => !candidate.only_logs() && candidate.rank >= read.rank,
                _ => false,
            });
            !read.list.rules.only_logs()
                && !is_outranked
                && !self.lifting(block).any(|exception| exception.found.is_ok())
        });
        let (mut finished_lists, mut failed_read) = (Vec::<&List>::new(), None);
        for (position, candidate) in matches.candidates.iter().enumerate() {
            if candidate.role != Role::Block
                || finished_lists.iter().any(|list| list.is(candidate.list))
            {
                continue;
            }
            let (hit, is_catch_all) =
                (matches.hit(candidate), candidate.record.entry.is_catch_all());
            let block = Block { matches, list: candidate.list, rank: candidate.rank, is_catch_all };
            let own_allow =
                matches.allow_against(candidate.list).filter(|allow| allow.rank >= candidate.rank);
            // A person's `DUNNO` in any list stops a learned entry.
            let written_stop = matches.reached().find(|other| {
                !candidate.rank.tier.is_written
                    && other.rank.tier.is_written
                    && other.role == Role::Stop
                    && !other.only_logs()
            });
            let exception = matches.stop_before(position).or(own_allow).or(written_stop);
            let lifted_by = self.lifting(block).find_map(|exception| exception.found.ok());
            let may_hide_allow = (failed_reads.clone().find(|read| read.rank >= candidate.rank))
                .or_else(|| self.lifting(block).find_map(|exception| exception.found.err()));
            let outcome = match exception.or(lifted_by) {
                Some(by) if by.is_pending && !candidate.only_logs() => Some(Outcome::Pending),
                Some(by) if by.role == Role::Stop => Some(Outcome::Stopped(by.citation())),
                Some(by) => Some(Outcome::Allowed(by.citation())),
                None if candidate.only_logs() => Some(Outcome::DryRun),
                None if candidate.is_pending
                    || is_catch_all && self.evidence.mail.awaits_headers =>
                {
                    Some(Outcome::Pending)
                }
                None if may_hide_allow.is_some() => {
                    failed_read = may_hide_allow;
                    Some(Outcome::Uncertain)
                }
                None => None,
            };
            // The list's next block counts too if this one only logs, is a catch-all that spares
            // the mail, or is a rejection that waits for the message.
            let is_transparent = hit.action == Action::Log && !candidate.list.rules.only_logs()
                || is_catch_all && lifted_by.is_some()
                || outcome == Some(Outcome::Pending) && hit.action == Action::Reject;
            if exception.is_some() || !is_transparent {
                finished_lists.push(candidate.list);
            }
            resolution.hits.push((hit, outcome));
        }
        let may_hide_block = |read: &&FailedRead| {
            let finds_forgeries = matches.fact.origin.is_from()
                && read.list.contents(matches.fact.field).verified.contains(&Verified::No);
            read.list.actions(matches.fact.field).next().is_some()
                && (finds_forgeries
                    || can_block_there(read.list, &matches.fact, self.evidence.site))
        };
        if let Some(read) = failed_read.or_else(|| failed_reads.find(may_hide_block)) {
            resolution.uncertainty = Some(Uncertainty::Read(read.list.read_error(&read.cause)));
        }
    }

    /// The exceptions of other facts that cancel the block.
    fn lifting(&self, block: Block<'r>) -> impl Iterator<Item = &Exception<'r, 'e>> {
        self.exceptions.iter().filter(move |exception| self.lifts(exception, block))
    }

    /// Whether an exception for one fact cancels a block of another.
    fn lifts(&self, exception: &Exception<'r, 'e>, block: Block) -> bool {
        let &Exception { matches, list, rank, is_dunno, is_proven, is_proven_early, .. } =
            exception;
        if rank.tier.is_written && !block.rank.tier.is_written {
            // A person's allow of the sender or the client needs no proof against a learned entry.
            let origin = &matches.fact.origin;
            let is_client = *origin == Origin::Connection;
            return !list.rules.only_logs()
                && match is_dunno {
                    true => is_client && block.matches.fact.field == Field::Client,
                    false => is_client || *origin == Origin::Envelope || origin.is_from(),
                };
        }
        if std::ptr::eq(matches, block.matches)
            || rank.tier < block.rank.tier
            || (is_dunno || list.rules.only_logs()) && !list.is(block.list)
        {
            return false;
        }
        let (origin, specificity) = (&matches.fact.origin, rank.specificity);
        let holds = |truth| self.guessing.holds(truth, Role::Allow);
        let is_author = || origin.is_from() && self.evidence.has_one_author && holds(is_proven);
        match (matches.fact.field, block.matches.fact.field) {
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
                *origin == Origin::Envelope && holds(is_proven_early)
            }
            (_, Field::Name) => specificity.is_exact() && is_author(),
            (_, Field::Subject | Field::Header | Field::Link) => is_author(),
        }
    }
}

impl Resolution {
    /// Makes the result uncertain, because the recipient's mailbox could not be read. That mailbox
    /// might block the mail, allow it or be exempt.
    pub fn without_mailbox(mut self, error: &ListReadError) -> Self {
        for (_, outcome) in &mut self.hits {
            outcome.get_or_insert(Outcome::Uncertain);
        }
        Self { uncertainty: Some(Uncertainty::Read(error.clone())), wanted: Checks::NONE, ..self }
    }

    /// The hits that nothing has cancelled.
    fn standing(&self) -> impl Iterator<Item = &Hit> {
        self.hits.iter().filter_map(|(hit, cancelled)| cancelled.is_none().then_some(hit))
    }

    /// The strongest action, and whether a failed read or check leaves it in doubt.
    fn effect(&self) -> (Option<Action>, bool) {
        let strongest = self.standing().map(|hit| hit.action).max();
        (strongest, self.uncertainty.is_some() && strongest != Some(Action::Reject))
    }

    /// The hits of entries that only log.
    fn logged(&self) -> impl Iterator<Item = &Hit> {
        self.hits.iter().filter_map(|(hit, it)| (*it == Some(Outcome::DryRun)).then_some(hit))
    }

    /// Combines the results of the three guesses. It keeps what is certain, and notes the checks
    /// that would settle the rest.
    fn combine(mut self, mildest: &Self, strictest: &Self, missing: MissingChecks) -> Self {
        let differs = self.effect() != mildest.effect() || self.effect() != strictest.effect();
        // An entry that only logs is being tried out, so its log line must show what it would do.
        let is_on_trial =
            self.effect().0 != Some(Action::Reject) && !mildest.logged().eq(strictest.logged());
        if differs || is_on_trial {
            self.wanted = missing.unchecked;
        }
        let error = missing.error.filter(|_| differs && missing.unchecked.is_empty());
        let outcome = match error {
            Some(_) => Outcome::Uncertain,
            None if differs => Outcome::Pending,
            None => Outcome::Outweighed,
        };
        let [in_mildest, in_strictest] =
            [mildest, strictest].map(|it| it.standing().collect::<HashSet<_>>());
        let strongest = self.effect().0;
        let is_certain = |hit: &Hit| Some(hit.action) == strongest && in_mildest.contains(hit);
        // If the guesses reach one action by different hits, cancelling the uncertain hits would
        // leave none to apply.
        if !differs && !self.standing().any(is_certain) {
            return self;
        }
        for (hit, cancelled) in self.hits.iter_mut().filter(|(_, cancelled)| cancelled.is_none()) {
            if !in_mildest.contains(hit) || differs && !in_strictest.contains(hit) {
                *cancelled = Some(outcome.clone());
            }
        }
        if let Some((method, error)) = error {
            let known: HashSet<_> = self.hits.iter().map(|(hit, _)| hit.clone()).collect();
            let more = strictest.standing().filter(|hit| !known.contains(hit));
            self.hits.extend(more.map(|hit| (hit.clone(), Some(Outcome::Uncertain))));
            self.uncertainty = Some(Uncertainty::Check { method, error: error.clone() });
        } else if differs {
            self.uncertainty = Some(Uncertainty::Unchecked);
        }
        self
    }

    /// Applies the exemption, `on_error` and `dry_run`, and chooses the strongest hit that stands.
    pub fn settle(self, exemption: Option<Exemption>, lists: &ListSet) -> Decision {
        let (site, standing) =
            (&lists.site, self.hits.iter().enumerate().filter(|(_, it)| it.1.is_none()));
        // Of hits with equal actions the first decides: the client, then the envelope sender.
        let strongest = standing.map(|(position, (hit, _))| (hit.action, Reverse(position))).max();
        // An exemption or a rejection is final, even if a failed read has hidden entries.
        let is_certain =
            exemption.is_some() || strongest.is_some_and(|(it, _)| it == Action::Reject);
        let is_accepted = site.on_error == OnError::Accept || site.dry_run;
        let uncertainty = self.uncertainty.filter(|_| !is_certain);
        let unknown = uncertainty.map(|cause| Unknown { cause: cause.to_string(), is_accepted });
        let wanted = if is_certain { Checks::NONE } else { self.wanted };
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
