//! The live entries that would turn a verdict round.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::address::{Address, Key};
use crate::engine::{List, ListKind, ListRules, ListSet};
use crate::entry::{Effect, Entry, Field, Pattern, Reach, Syntax, Target};
use crate::live::MemTable;
use crate::mail::{Fact, Mail, UNKNOWN_HOST, Value};
use crate::text::lossy;
use crate::verdict::{Decision, Hit, Origin, Outcome, Verdict};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Suggestion {
    pub kind: ListKind,
    pub field: Field,
    pub entry: String,
    pub origin: Origin,
}

/// An entry as a command's last argument. A sender chooses its text, and it is pasted into a shell.
pub fn shell_word(entry: &str) -> String {
    let end_of_flags = if entry.starts_with('-') { "-- " } else { "" };
    format!("{end_of_flags}'{}'", entry.replace('\'', r"'\''"))
}

impl Suggestion {
    pub fn command(kind: ListKind, entry: &str) -> String {
        let flag = if kind == ListKind::Allow { "--as allow " } else { "" };
        format!("bloomgate add {flag}{}", shell_word(entry))
    }
}

impl fmt::Display for Suggestion {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let verb = if self.kind == ListKind::Allow { "allow" } else { "block" };
        let command = Self::command(self.kind, &self.entry);
        match self.field {
            Field::Sender => write!(f, "To {verb} the {} address: {command}", self.origin),
            field => write!(f, "To {verb} the {field}: {command}"),
        }
    }
}

/// The likeliest first. Each is tried out in a list with the rules `live`, since an exemption or a
/// higher-ranking entry can leave it without effect.
pub fn suggestions(
    lists: &ListSet,
    mail: &Mail,
    recipient: Option<&Address>,
    decision: &Decision,
    live: ListRules,
) -> Vec<Suggestion> {
    let (kind, effect, facts) = match decision.verdict() {
        Verdict::Unknown(_) => return Vec::new(),
        Verdict::Block(_) => (ListKind::Allow, Effect::Allow, to_allow(mail, decision)),
        Verdict::Pass => (ListKind::Block, Effect::Listed, to_block(mail)),
    };
    let tried: Vec<_> = facts
        .iter()
        .filter_map(|(fact, listed)| Some((fact, entry_for(fact.field, listed)?)))
        .collect();
    let entries = tried.iter().map(|(_, entry)| Entry { effect: effect.clone(), ..entry.clone() });
    let Ok(trial) = List::new(live, Arc::new(MemTable::of(entries)), None) else {
        return Vec::new();
    };
    let (lists, mut seen) = (lists.with([trial]), HashSet::new());
    let has_effect = |(fact, _): &(&Fact, Entry)| {
        let decision = lists.decide_waiting(&mail.with_only(fact), recipient);
        (decision.verdict() == Verdict::Pass) == (kind == ListKind::Allow)
    };
    let effective =
        tried.into_iter().filter(has_effect).filter(|(_, entry)| seen.insert(entry.clone()));
    let suggestion = |(fact, entry): (&Fact, Entry)| Suggestion {
        kind,
        field: fact.field,
        entry: entry.to_string(),
        origin: fact.origin.clone(),
    };
    effective.map(suggestion).collect()
}

/// Each fact that is blocked, and the value in it that is listed.
fn to_allow<'a>(mail: &Mail<'a>, decision: &'a Decision) -> Vec<(Fact<'a>, Value<'a>)> {
    let findings = decision.findings.iter();
    let standing =
        findings.filter(|one| matches!(one.outcome, Outcome::Applied | Outcome::Outweighed));
    let pairs = standing.map(|finding| {
        let Hit { field, value, origin, unwrapped, .. } = &finding.hit;
        // A hit has only the start of a long text.
        let is_same = |fact: &&Fact| fact.field == *field && fact.value.received() == **value;
        let whole = (field.syntax() == Syntax::Text).then(|| mail.facts.iter().find(is_same));
        let fact = (whole.flatten().cloned())
            .unwrap_or_else(|| Fact { origin: origin.clone(), ..Fact::asked_as(*field, value) });
        // No allow holds for a name that anyone can claim.
        let is_nameless =
            *field == Field::Client && (*origin == Origin::ReverseDns || value == UNKNOWN_HOST);
        let listed = match (unwrapped, mail.client.address) {
            (Some(inner), _) => Value::Address(Address::parse(inner)),
            (_, Some(address)) if is_nameless => Value::Ip(address),
            _ => fact.value.clone(),
        };
        (fact, listed)
    });
    pairs.collect()
}

/// Its senders if it has any, since a client or a link may serve many, and the value to list.
fn to_block<'a>(mail: &Mail<'a>) -> Vec<(Fact<'a>, Value<'a>)> {
    let mut facts =
        if mail.facts.is_empty() { mail.client.facts().collect() } else { mail.facts.to_vec() };
    if facts.iter().any(|fact| fact.field == Field::Sender) {
        facts.retain(|fact| fact.field == Field::Sender);
    }
    // Bulk mailers use a new envelope sender for every message, so From comes first.
    facts.sort_by_key(|fact| !fact.origin.is_from());
    let with_original = |fact: Fact<'a>| {
        let original =
            if let Value::Address(it) = &fact.value { it.wrapped().last() } else { None };
        let listed = original.map_or(fact.value.clone(), Value::Address);
        (fact, listed)
    };
    facts.into_iter().map(with_original).collect()
}

/// Nothing for `<>`, a bare domain, a header line, or a value too broken to be an entry.
fn entry_for(field: Field, value: &Value) -> Option<Entry<'static>> {
    let target = match (value, value.ip()) {
        (_, Some(address)) => Target::Network(address.into()),
        (Value::Address(address), _) if !address.local().is_empty() => Target::Key(
            Key::parse(address.mailboxes().pop()?.as_str()).ok()?.into_owned(),
            Reach::Both,
        ),
        (Value::Host(name), _) if name != UNKNOWN_HOST => {
            Target::Key(Key::domain(name).ok()?.into_owned(), Reach::Both)
        }
        (Value::Text(text), _)
            if field != Field::Header
                && !text.trim_ascii().is_empty()
                && !text.iter().any(u8::is_ascii_control) =>
        {
            Target::Pattern(Pattern::Text(lossy(text).into_owned().into()))
        }
        _ => return None,
    };
    Some(Entry::new(field, target))
}
