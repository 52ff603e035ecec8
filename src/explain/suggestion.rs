//! The live entries that would turn a verdict round.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Explanation;
use crate::action::Action;
use crate::address::{Address, Key, KeyKind};
use crate::engine::{List, ListKind, ListRules, ListSet};
use crate::entry::{Effect, Entry, Field, Pattern, Reach, Syntax, Target};
use crate::learn::{self, Candidate, Context, Objection};
use crate::list::parse_entry;
use crate::live::MemTable;
use crate::mail::{Excerpt, Fact, Mail, UNKNOWN_HOST, Value};
use crate::text::lossy;
use crate::verdict::{Decision, Hit, Origin, Outcome, Verdict};

const MAX_SUGGESTIONS: usize = 20;

/// An entry that would turn a verdict round.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Suggestion {
    pub kind: ListKind,
    pub field: Field,
    pub entry: String,
    pub origin: Origin,
    /// Which mail it would match, such as "all mail through this mailing list".
    #[serde(default)]
    pub reach: String,
    /// A sentence on why `learn` would never make this block.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

/// Quotes an entry as a command's last argument. A sender chooses its text, and it is pasted into a
/// shell.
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
        let warning = self.warning.as_ref().map(|it| format!("  # {it}")).unwrap_or_default();
        write!(f, "To {verb} {}: {}{warning}", self.reach, Self::command(self.kind, &self.entry))
    }
}

impl Explanation {
    /// Warns of each suggested block for which `applies` holds, and puts it behind the others.
    pub fn warn_of(&mut self, objection: Objection, applies: impl Fn(&Entry) -> bool) {
        let blocks = self.suggestions.iter_mut().filter(|it| it.kind == ListKind::Block);
        for one in blocks.filter(|it| it.warning.is_none()) {
            let is_meant = parse_entry(&one.entry).is_ok_and(|entry| applies(&entry));
            one.warning = is_meant.then(|| warning(objection));
        }
        self.suggestions.sort_by_key(|it| it.warning.is_some());
    }
}

fn warning(objection: Objection) -> String {
    let when = if objection == Objection::ReportedOnce { "not" } else { "never" };
    format!("Careful: this is {when} learned, because {objection}.")
}

/// The entries that would turn the verdict round, the best first. `saved` is the mail's text, if
/// there is one. Each entry is tried out in a list with the rules `live`, since an exemption or a
/// higher-ranking entry can leave it without effect.
pub fn suggestions(
    lists: &ListSet,
    (mail, saved): (&Mail, Option<&Excerpt>),
    recipient: Option<&Address>,
    decision: &Decision,
    live: ListRules,
) -> Vec<Suggestion> {
    let trial = Trial { lists, mail, recipient, live };
    let allows = || trial.effective(ListKind::Allow, &to_allow(mail, decision));
    let blocks = || {
        // `mail` has only the facts that some list could match, so the text is parsed again.
        let whole = saved.and_then(|excerpt| learn::parse(excerpt, lists.site()));
        let whole =
            Mail { facts: whole.as_ref().map_or(mail.facts, |it| &it.message.facts), ..*mail };
        trial.effective(ListKind::Block, &to_block(&whole, saved, recipient))
    };
    match decision.verdict() {
        Verdict::Unknown(_) => Vec::new(),
        Verdict::Block(hit) if hit.action == Action::Tag => [allows(), blocks()].concat(),
        Verdict::Block(_) => allows(),
        Verdict::Pass => blocks(),
    }
}

/// Tries entries out on a mail.
struct Trial<'a> {
    lists: &'a ListSet,
    mail: &'a Mail<'a>,
    recipient: Option<&'a Address<'a>>,
    live: ListRules,
}

impl Trial<'_> {
    /// Keeps the entries that, as allows, would let the mail pass or, as blocks, would keep it out.
    fn effective(&self, kind: ListKind, tried: &[Candidate]) -> Vec<Suggestion> {
        let Self { lists, mail, recipient, live } = self;
        let effect = if kind == ListKind::Allow { Effect::Allow } else { Effect::Listed };
        let mut seen = HashSet::new();
        let has_effect = |one: &Candidate| {
            // Each blocked fact of a mail may need an allow of its own.
            let is_needed =
                |other: &&Candidate| kind == ListKind::Allow || other.entry == one.entry;
            let entries = tried.iter().filter(is_needed);
            let entries = entries.map(|it| Entry { effect: effect.clone(), ..it.entry.clone() });
            List::new(live.clone(), Arc::new(MemTable::of(entries)), None).is_ok_and(|trial| {
                let decision =
                    lists.with([trial]).decide_waiting(&mail.with_only(&one.fact), *recipient);
                match decision.verdict() {
                    Verdict::Pass => kind == ListKind::Allow,
                    Verdict::Block(hit) if hit.action == Action::Tag => false,
                    _ => kind == ListKind::Block,
                }
            })
        };
        let distinct = tried.iter().filter(|one| seen.insert(&one.entry)).take(MAX_SUGGESTIONS);
        let suggestion = |one: &Candidate| Suggestion {
            kind,
            field: one.entry.field,
            entry: one.entry.to_string(),
            origin: one.fact.origin.clone(),
            reach: reach(one),
            warning: one.objection.map(warning),
        };
        distinct.filter(|one| has_effect(one)).map(suggestion).collect()
    }
}

/// Which mail an entry would match, in words.
fn reach(one: &Candidate) -> String {
    let is_sender = one.entry.field == Field::Sender;
    let words = match (one.entry.field, &one.entry.target, one.objection) {
        (Field::Link, Target::Network(_), _) => "all mail that links to this host",
        (Field::Link, ..) if one.is_mailbox() => "all mail that links to this address",
        (Field::Link, ..) => "all mail that links to this domain",
        (.., Some(Objection::MailingList)) => "all mail through this mailing list",
        (.., Some(Objection::Relay)) => "all mail through this relay or forwarder",
        (.., Some(Objection::BulkMailer)) => "mail of other customers of this bulk mailer too",
        _ if is_sender && one.is_mailbox() => return format!("the {} address", one.fact.origin),
        (Field::Sender, ..) => "all senders at this domain",
        (Field::Client, Target::Network(_), _) => "all mail from this client",
        (Field::Client, ..) => "all mail from clients in this domain",
        (Field::Helo, ..) => "all mail from clients with this HELO name",
        (Field::Name, ..) => "all mail with this display name",
        (Field::Subject | Field::Header, ..) => "all mail with this text in its subject",
    };
    words.into()
}

/// For each fact that is blocked, an entry for the value in it that is listed.
fn to_allow<'a>(mail: &Mail<'a>, decision: &'a Decision) -> Vec<Candidate<'a>> {
    let findings = decision.findings.iter();
    let standing =
        findings.filter(|one| matches!(one.outcome, Outcome::Applied | Outcome::Outweighed));
    let pairs = standing.filter_map(|finding| {
        let Hit { field, value, origin, unwrapped, .. } = &finding.hit;
        // A hit has only the start of a long text.
        let is_same = |fact: &&Fact| fact.field == *field && fact.value.received() == **value;
        let whole = (field.syntax() == Syntax::Text).then(|| mail.facts.iter().find(is_same));
        let fact = (whole.flatten().cloned())
            .unwrap_or_else(|| Fact { origin: origin.clone(), ..Fact::asked_as(*field, value) });
        // An unconfirmed or unknown host name cannot be allowed, so the address is offered.
        let is_nameless =
            *field == Field::Client && (*origin == Origin::ReverseDns || value == UNKNOWN_HOST);
        let listed = match (unwrapped, mail.client.address) {
            (Some(inner), _) => Value::Address(Address::parse(inner)),
            (_, Some(address)) if is_nameless => Value::Ip(address),
            _ => fact.value.clone(),
        };
        Some(Candidate::new(entry_for(*field, &listed)?, fact, None))
    });
    pairs.collect()
}

/// The blocks to offer: what `learn` would learn from the mail, and the sender addresses that it
/// would spare. A question about one value of another field gets an entry for just that value.
fn to_block<'a>(
    mail: &Mail<'a>,
    saved: Option<&Excerpt>,
    recipient: Option<&Address>,
) -> Vec<Candidate<'a>> {
    let mut context = Context::of(mail, saved);
    recipient.into_iter().for_each(|address| context.spare(address, Objection::Own));
    let mut ranked = learn::candidates(mail, &context);
    let is_address =
        |fact: &Fact| fact.field == Field::Sender && !matches!(fact.value, Value::Domain(_));
    if saved.is_some() || mail.facts.iter().any(is_address) {
        ranked.retain(|it| {
            it.objection.is_none_or(|objection| objection == Objection::ReportedOnce)
                || it.entry.field == Field::Sender && it.is_mailbox()
        });
        return ranked;
    }
    let facts =
        if mail.facts.is_empty() { mail.client.facts().collect() } else { mail.facts.to_vec() };
    let exact = |fact: Fact<'a>| {
        let objection = match &fact.value {
            Value::Host(host) | Value::Domain(host) if fact.value.ip().is_none() => {
                learn::objection_to_host(&host.to_lowercase())
            }
            _ => ranked.iter().find(|it| it.fact.field == fact.field).and_then(|it| it.objection),
        };
        Some(Candidate::new(entry_for(fact.field, &fact.value)?, fact, objection))
    };
    facts.into_iter().filter_map(exact).collect()
}

/// An entry for exactly this value, or `None` for `<>`, a header line, or a value too broken to be
/// an entry.
fn entry_for(field: Field, value: &Value) -> Option<Entry<'static>> {
    let target = match (value, value.ip()) {
        (_, Some(address)) => Target::Network(address.into()),
        (Value::Address(address), _) if !address.local().is_empty() => Target::Key(
            (Key::parse(address.mailboxes().pop()?.as_str()).ok())
                .filter(|key| key.kind() == KeyKind::Mailbox)?
                .into_owned(),
            Reach::Both,
        ),
        (Value::Host(name) | Value::Domain(name), _) if name != UNKNOWN_HOST => {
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
    Some(Entry::new(field, target)).filter(learn::reads_back)
}
