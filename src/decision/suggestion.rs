//! The live entries that would turn a verdict round.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{List, ListKind, ListRules, Query, Rulebook, Sender};
use crate::address::{Address, Fingerprint, Key};
use crate::entry::{Effect, Entry, Reach, Target};
use crate::index::{Contents, FetchError, Lookup, Record, Table};
use crate::verdict::{Decision, Origin, Outcome, Verdict};
use crate::wait::Wait;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Suggestion {
    pub kind: ListKind,
    pub entry: String,
    pub origin: Origin,
}

impl Suggestion {
    /// A sender chooses its own address, and this is made to be pasted into a shell.
    pub fn command(kind: ListKind, entry: &str) -> String {
        let flag = if kind == ListKind::Allow { "--as allow " } else { "" };
        let end_of_flags = if entry.starts_with('-') { "-- " } else { "" };
        format!("bloomgate add {flag}{end_of_flags}'{}'", entry.replace('\'', r"'\''"))
    }
}

impl fmt::Display for Suggestion {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let verb = if self.kind == ListKind::Allow { "allow" } else { "block" };
        let command = Self::command(self.kind, &self.entry);
        write!(f, "To {verb} the {} address: {command}", self.origin)
    }
}

/// A sender, and the mailbox to list for it.
type Candidate<'a> = (Sender<'a>, Key<'static>);

impl Rulebook {
    /// The likeliest first. Each is tried out in a list with the rules `live`, since an exemption
    /// or a higher-ranking entry can leave it without effect.
    pub(super) fn suggestions(
        &self,
        query: &Query,
        decision: &Decision,
        live: ListRules,
    ) -> Vec<Suggestion> {
        let (kind, effect, candidates) = match decision.verdict() {
            Verdict::Unknown(_) => return Vec::new(),
            Verdict::Block(_) => (ListKind::Allow, Effect::Allow, to_allow(decision)),
            Verdict::Pass => (ListKind::Block, Effect::Listed, to_block(query.senders)),
        };
        let trial = Arc::new(Trial::new(&candidates, &effect));
        let Ok(trial) = List::new(live, trial, None) else { return Vec::new() };
        let (rulebook, mut seen) = (self.with(trial), HashSet::new());
        let has_effect = |(sender, _): &Candidate| {
            let alone = Query { senders: std::slice::from_ref(sender), ..*query };
            let decision = rulebook.decide(&alone, Wait::Allowed).expect("it may wait");
            (decision.verdict() == Verdict::Pass) == (kind == ListKind::Allow)
        };
        let effective = candidates.into_iter().filter(has_effect);
        effective
            .filter(|(_, key)| seen.insert(key.clone()))
            .map(|(sender, key)| Suggestion { kind, entry: key.to_string(), origin: sender.origin })
            .collect()
    }
}

fn to_allow(decision: &Decision) -> Vec<Candidate<'_>> {
    let findings = decision.findings.iter();
    let standing =
        findings.filter(|one| matches!(one.outcome, Outcome::Applied | Outcome::Outweighed));
    let candidates = standing.map(|finding| &finding.hit).filter_map(|hit| {
        let listed = Address::parse(hit.unwrapped.as_ref().unwrap_or(&hit.address));
        let sender = Sender { address: Address::parse(&hit.address), origin: hit.origin.clone() };
        Some((sender, mailbox(&listed)?))
    });
    candidates.collect()
}

fn to_block<'a>(senders: &[Sender<'a>]) -> Vec<Candidate<'a>> {
    let mut senders = senders.to_vec();
    // Bulk mailers use a new envelope sender for every message, so From comes first.
    senders.sort_by_key(|one| !one.origin.to_string().eq_ignore_ascii_case("From"));
    let candidates = senders.into_iter().filter_map(|sender| {
        let original = sender.address.wrapped().last();
        let key = mailbox(original.as_ref().unwrap_or(&sender.address))?;
        Some((sender, key))
    });
    candidates.collect()
}

/// Nothing for `<>`, a bare domain, or an address too broken to be an entry.
fn mailbox(address: &Address) -> Option<Key<'static>> {
    let is_mailbox = !address.is_null() && !address.parsed().starts_with("\"\"@");
    let untagged = address.mailboxes().pop().filter(|_| is_mailbox)?;
    Key::parse(untagged.as_str()).ok().map(Key::into_owned)
}

/// The candidates as a table.
#[derive(Default)]
struct Trial {
    contents: Contents,
    records: Vec<(Fingerprint, Record<'static>)>,
}

impl Trial {
    fn new(candidates: &[Candidate], effect: &Effect<'static>) -> Self {
        let mut trial = Self::default();
        for (_, key) in candidates {
            let listed = Entry::listed(Target::Key(key.clone(), Reach::Both));
            let entry = Entry { effect: effect.clone(), ..listed };
            trial.contents.note(&entry);
            trial.records.push((key.fingerprint(), Record { entry, source: 0, line: 0 }));
        }
        trial
    }
}

impl Table for Trial {
    fn contents(&self) -> &Contents {
        &self.contents
    }

    fn may_hold(&self, lookup: &Lookup) -> bool {
        self.records.iter().any(|(slot, _)| *slot == lookup.slot)
    }

    fn fetch(
        &self,
        slot: Fingerprint,
        _: Wait,
        visit: &mut dyn FnMut(Record),
    ) -> Result<(), FetchError> {
        let found = self.records.iter().find(|(own, _)| *own == slot);
        found.into_iter().for_each(|(_, record)| visit(record.clone()));
        Ok(())
    }

    fn patterns(&self) -> &[Record<'static>] {
        &[]
    }

    fn source_name(&self, _: u32) -> Arc<str> {
        Arc::default()
    }
}
