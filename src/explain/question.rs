//! What an administrator asks `explain`, and how it is answered.

use std::collections::HashSet;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::explanation::Explanation;
use super::suggestion::suggestions;
use crate::address::{Address, are_aligned};
use crate::engine::{ListRules, ListSet, Reason, Role, SiteRules, Step};
use crate::entry::Field;
use crate::index::{Lookup, ScopeKey};
use crate::mail::{
    Check, Client, Excerpt, Fact, Mail, Proof, SavedMail, Selection, Signatures, Value,
};
use crate::verdict::{Decision, Origin, Verdict};
use crate::verify::{Prover, Verifier};
use crate::wait::Wait;

/// For each list. Many mailboxes may have listed one sender.
const MAX_WITH_OTHER_CONDITIONS: usize = 10;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Input {
    /// An envelope sender, a domain, a client's address, or any value after its field's prefix.
    Address(String),
    /// A saved mail, or its headers.
    Message(Excerpt),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Question {
    #[serde(flatten)]
    pub input: Input,
    pub recipient: Option<String>,
    pub client: Option<IpAddr>,
    /// The client's confirmed host name.
    pub client_name: Option<String>,
    pub helo: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum QuestionError {
    #[error(
        "{0:?} is neither an address nor a domain; write user@example.com, example.com, <>, an IP address, or a field and its value, such as link:example.com"
    )]
    NoAddress(String),
    #[error(
        "the message names no sender; give it with its headers, as \"show source\" or \"save as\" does"
    )]
    NoSender,
    #[error("{0}; ask about single addresses")]
    TooLarge(String),
}

/// What to read of a saved mail: also the usual sender headers that no list checks, so that a trace
/// can say so.
fn selection(lists: &ListSet) -> Selection {
    let mut selection = lists.requirements().selection.clone();
    SiteRules::default().headers.iter().for_each(|name| selection.add_sender_header(name));
    selection
}

/// It may wait. `live` holds for the entries that it suggests.
pub fn explain(
    lists: &ListSet,
    question: &Question,
    live: ListRules,
    verifier: &Verifier,
) -> Result<Explanation, QuestionError> {
    let (name, helo) = (question.client_name.as_deref(), question.helo.as_deref());
    let client = Client { address: question.client, name, helo, ..Client::default() };
    let (mail, recipient) =
        (Mail { client, ..Mail::default() }, question.recipient.as_deref().map(Address::parse));
    match &question.input {
        Input::Address(text) => {
            let fact = typed_fact(text.trim())?;
            let (mail, recipient) = (mail.with_only(&fact), recipient.as_ref());
            let mut explanation =
                explain_mail(lists, (&mail, None), recipient, live, (Prover::default(), verifier));
            explanation.notes.extend(difference_in_header(
                lists,
                &mail,
                recipient,
                &explanation.decision,
            ));
            if fact.field != Field::Sender
                && !lists.requirements().selection.fields.contains(fact.field)
            {
                explanation.notes.push(format!("No list has {} entries.", fact.field));
            }
            Ok(explanation)
        }
        Input::Message(excerpt) => explain_saved(lists, excerpt, client, recipient, live, verifier),
    }
}

fn explain_saved(
    lists: &ListSet,
    excerpt: &Excerpt,
    given: Client,
    recipient: Option<Address>,
    live: ListRules,
    verifier: &Verifier,
) -> Result<Explanation, QuestionError> {
    let is_relay = |address| lists.site().is_relay(address);
    let saved = SavedMail::parse(excerpt, &selection(lists), is_relay);
    let saved = saved.ok_or(QuestionError::NoSender)?;
    let (message, recipient) = (&saved.message, recipient.or(saved.recipient.clone()));
    if let Some(overrun) = message.overrun.or(message.field_overruns().map(|it| it.1).next()) {
        return Err(QuestionError::TooLarge(overrun.to_string()));
    }
    let mail = Mail { client: saved.client(given), ..Mail::of(&message.facts) };
    let mut explanation = explain_mail(
        lists,
        (&mail, Some(excerpt)),
        recipient.as_ref(),
        live,
        (Prover::of_saved(excerpt), verifier),
    );
    let needs = lists.requirements();
    let lacks_links = needs.selection.fields.contains(Field::Link) && !excerpt.has_body();
    explanation.needs_body |= lacks_links;
    let has_envelope = message.facts.first().is_some_and(|fact| fact.origin == Origin::Envelope);
    let seeks_client = (needs.client_address || needs.helo) && given.address.is_none();
    let notes = [
        (!has_envelope).then(|| {
            "The message has no Return-Path, so its envelope sender was not checked.".into()
        }),
        lacks_links.then(|| "The message has no body, so no link was checked.".into()),
        seeks_client.then(|| match &saved.hop {
            Some(hop) => format!(
                "The client {} is taken from a Received line; if that is a server of your own, add it to `relays`.",
                hop.address
            ),
            None => "No Received line shows which client brought the message to this site.".into(),
        }),
    ];
    explanation.notes.extend(notes.into_iter().flatten());
    Ok(explanation)
}

fn typed_fact(text: &str) -> Result<Fact<'_>, QuestionError> {
    match Fact::typed(text) {
        Fact { value: Value::Address(_), field: Field::Sender, .. }
            if !text.contains(['@', '!', '%']) && text != "<>" =>
        {
            Err(QuestionError::NoAddress(text.chars().take(80).collect()))
        }
        fact => Ok(fact),
    }
}

fn explain_mail(
    lists: &ListSet,
    (mail, saved): (&Mail, Option<&Excerpt>),
    recipient: Option<&Address>,
    live: ListRules,
    (mut prover, verifier): (Prover, &Verifier),
) -> Explanation {
    prover.settle(mail, verifier, |mail| lists.decide_waiting(mail, recipient));
    let (mail, signatures) = (&prover.with_proof(mail), prover.proof().signatures.seen());
    let (decision, mut steps) = lists.trace(mail, recipient);
    if decision.findings.is_empty() {
        add_entries_with_other_conditions(lists, &mut steps);
    }
    let mut notes = missing_attributes(lists, mail, recipient);
    if lists.site().is_relayed(&mail.client) {
        let note = "The client is one of the site's `relays`, so its address, host name and HELO are not judged, and an allowed sender counts as proven.";
        notes.push(note.into());
    } else if mail.client.address.is_some() {
        notes.extend(checks_made(lists, mail, recipient, prover.proof()));
    }
    if let Verdict::Block(hit) = decision.verdict() {
        notes.extend(
            (hit.field != Field::Sender).then(|| allow_without_effect(&steps, hit.field)).flatten(),
        );
        notes.extend(
            lists.site().exempt.describe().map(|spared| format!("Exempt from this: {spared}.")),
        );
    }
    if lists.awaits_allow_list() {
        notes.push(
            "An allow list or alias table has not loaded yet; until it has, blocked mail is deferred.".into(),
        );
    }
    Explanation {
        verdict: decision.verdict().name().into(),
        recipient: recipient.map(|address| address.received().into()),
        suggestions: suggestions(lists, (mail, saved), recipient, &decision, live),
        decision,
        steps,
        notes,
        needs_body: signatures.iter().any(|one| one.check == Check::Unavailable),
    }
}

/// What SPF and each signature have shown, if some entry could have a use for that.
fn checks_made(
    lists: &ListSet,
    mail: &Mail,
    recipient: Option<&Address>,
    proof: &Proof,
) -> Vec<String> {
    let domains = lists.domains_to_prove(mail, recipient.into_iter(), Wait::Allowed);
    let domains = domains.expect("it may wait");
    let needs = lists.requirements();
    if domains.is_empty() || !(needs.signatures || needs.client_address || needs.helo) {
        return Vec::new();
    }
    let line = |method: &str, domain: &str, check: &Check| {
        if domain.is_empty() {
            format!("{method}: {check}.")
        } else if domains.iter().any(|sender| are_aligned(sender, domain)) {
            format!("{method} for {domain}: {check}.")
        } else {
            format!(
                "{method} for {domain}: not checked, since it is not aligned with the listed sender."
            )
        }
    };
    let mut lines = Vec::from_iter(mail.spf_domain().map(|name| line("SPF", &name, &proof.spf)));
    match &proof.signatures {
        _ if !needs.signatures => {}
        Signatures::Seen(all) if all.is_empty() => {
            lines.push("DKIM: the mail is not signed.".into())
        }
        Signatures::Seen(all) => {
            lines.extend(all.iter().map(|it| line("DKIM", &it.domain, &it.check)))
        }
        _ => lines.push("DKIM: not checked, for want of the message.".into()),
    }
    lines
}

/// Each step with the field of the fact that it concerns.
fn with_fields(steps: &[Step]) -> impl Iterator<Item = (Field, &Step)> {
    steps.iter().scan(Field::Sender, |current, step| {
        if let Step::Fact { field, .. } = step {
            *current = *field;
        }
        Some((*current, step))
    })
}

/// An entry is filed under its conditions too, so no look-up comes across these.
fn add_entries_with_other_conditions(lists: &ListSet, steps: &mut Vec<Step>) {
    let value_of = |(field, step): (Field, &Step)| match step {
        Step::Key { fingerprint, key } if key != "*" => {
            Some(Lookup::new(field, *fingerprint, ScopeKey::NONE).value)
        }
        _ => None,
    };
    let values: HashSet<_> = with_fields(steps).filter_map(value_of).collect();
    for list in lists.lists() {
        let cited = list
            .table()
            .entries_with_conditions(&values)
            .unwrap_or_default()
            .into_iter()
            .map(|(value, it)| (value, list.cite(&it)));
        let is_met = |citation: &_| {
            steps.iter().any(|step| matches!(step, Step::Match { citation: own, .. } | Step::SetAside { citation: own, .. } if own == citation))
        };
        let unmet: Vec<_> =
            cited.filter(|(_, it)| !is_met(it)).take(MAX_WITH_OTHER_CONDITIONS).collect();
        for (value, citation) in unmet {
            let key_at = with_fields(steps).position(|step| value_of(step) == Some(value));
            let step = Step::SetAside { citation, reason: Reason::OtherConditions };
            steps.insert(key_at.map_or(steps.len(), |at| at + 1), step);
        }
    }
}

fn missing_attributes(lists: &ListSet, mail: &Mail, recipient: Option<&Address>) -> Vec<String> {
    let needs = lists.requirements();
    let missing = [
        (!needs.by_recipient.is_empty() && recipient.is_none(), "recipient"),
        (needs.client_address && mail.client.address.is_none(), "client"),
        (needs.helo && mail.client.helo.is_none(), "HELO name"),
    ];
    let note = |what| format!("The verdict can depend on the {what}, and none was given.");
    missing.into_iter().filter(|(is_missing, _)| *is_missing).map(|(_, what)| note(what)).collect()
}

/// Whoever has allowed a sender expects its mail to arrive.
fn allow_without_effect(steps: &[Step], blocked: Field) -> Option<String> {
    let allow = with_fields(steps).find_map(|step| match step {
        (Field::Sender, Step::Match { citation, role: Role::Allow }) => Some(citation),
        _ => None,
    })?;
    let sender = match blocked {
        Field::Client | Field::Helo => "the envelope sender",
        Field::Name => "the whole address in From",
        _ => "the one address in From",
    };
    let means = match blocked {
        Field::Client | Field::Helo => "SPF or a client= condition",
        _ => "SPF, DKIM or a client= condition",
    };
    Some(format!(
        "The sender is allowed by {allow}, but anyone can write an address. A {blocked} block yields only to an allow of {sender} that is proven by {means}."
    ))
}

/// People list what their mail reader shows, which may be in `From` alone.
fn difference_in_header(
    lists: &ListSet,
    mail: &Mail,
    recipient: Option<&Address>,
    in_envelope: &Decision,
) -> Option<String> {
    let (Verdict::Block(hit), [fact]) = (in_envelope.verdict(), mail.facts) else { return None };
    if hit.field != Field::Sender || matches!(&fact.value, Value::Address(it) if it.is_null()) {
        return None;
    }
    let in_from = Fact { origin: Origin::Header("From".into()), ..fact.clone() };
    let (in_header, steps) = lists.trace(&mail.with_only(&in_from), recipient);
    let reason = steps.iter().find_map(|step| match step {
        Step::SetAside { citation, reason } if *citation == hit.citation => Some(reason),
        _ => None,
    })?;
    (in_header.verdict() == Verdict::Pass)
        .then(|| format!("With this address in From alone, mail passes: the entry {reason}."))
}
