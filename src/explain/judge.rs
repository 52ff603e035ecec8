//! Answering a question: judging its mail, and gathering the causes and notes.

use std::collections::HashSet;
use std::net::Ipv6Addr;

use super::cause::JudgedMail;
use super::explanation::Explanation;
use super::question::{Details, Input, MailExcerpt, Question, QuestionError, typed_fact};
use super::recorded::RecordedMail;
use super::suggestion::suggestions;
use crate::address::{Address, are_aligned};
use crate::engine::{ListKind, ListRules, ListSet, Reason, Role, SiteRules, Step};
use crate::entry::{Field, Stage};
use crate::index::{Lookup, ScopeKey};
use crate::learn::is_report;
use crate::mail::{
    Check, Client, Enclosure, Excerpt, Fact, Mail, Proof, SavedMail, Selection, Signature,
    Signatures, Value, is_forward_subject,
};
use crate::verdict::{Decision, Origin, Verdict};
use crate::verify::{Prover, Verifier};
use crate::wait::Wait;

/// The most entries with unmet conditions that are shown for each list. Many mailboxes may have
/// listed one sender.
const MAX_WITH_OTHER_CONDITIONS: usize = 10;

/// Judges the mail of a question. It may wait. Suggested entries are tried out in a list with the
/// rules `live`.
pub fn explain(
    lists: &ListSet,
    question: &Question,
    live: ListRules,
    verifier: &Verifier,
) -> Result<Explanation, QuestionError> {
    let Details { recipient, client, client_name, helo, mail } = &question.details;
    let (name, helo) = (client_name.as_deref(), helo.as_deref());
    let explainer = Explainer {
        lists,
        live,
        verifier,
        client: Client { address: *client, name, helo, ..Client::default() },
        recipient: recipient.as_deref().map(Address::parse),
    };
    match &question.input {
        Input::Address(text) => explainer.value(text.trim()),
        Input::Message(mails) => explainer.message(mails, *mail),
        Input::Recorded(recorded) => Ok(explainer.recorded(recorded)),
    }
}

struct Explainer<'a> {
    lists: &'a ListSet,
    live: ListRules,
    verifier: &'a Verifier,
    /// The client and the recipient that the asker has given.
    client: Client<'a>,
    recipient: Option<Address<'a>>,
}

impl Explainer<'_> {
    fn value(&self, text: &str) -> Result<Explanation, QuestionError> {
        let (lists, fact, recipient) = (self.lists, typed_fact(text)?, self.recipient.as_ref());
        let mail = Mail { client: self.client, ..Mail::default() }.with_only(&fact);
        let mut explanation = self.judge(&mail, None, recipient);
        let difference = difference_in_header(lists, &mail, recipient, &explanation.decision);
        explanation.notes.extend(difference);
        if fact.field != Field::Sender
            && !lists.requirements().selection.fields.contains(fact.field)
        {
            explanation.notes.push(format!("No list has {} entries.", fact.field));
        }
        Ok(explanation)
    }

    fn recorded(&self, recorded: &RecordedMail) -> Explanation {
        let facts = recorded.facts();
        let mail = Mail { client: recorded.client(self.client), ..Mail::of(&facts) };
        let recipient =
            self.recipient.clone().or(recorded.recipient.as_deref().map(Address::parse));
        let mut explanation = self.judge(&mail, None, recipient.as_ref());
        explanation.notes.extend(recorded.notes());
        Explanation { past: Some(recorded.hit.clone()), ..explanation }
    }

    /// Judges the `chosen` mail, or else the one that the message is about.
    fn message(
        &self,
        mails: &[MailExcerpt],
        chosen: Option<usize>,
    ) -> Result<Explanation, QuestionError> {
        let is_report =
            |outer: &MailExcerpt| is_report(&outer.excerpt.headers(), self.lists.site());
        let position = chosen.unwrap_or_else(|| match mails {
            // A spam can quote an innocent mail.
            [outer, inner, ..]
                if inner.title.enclosure == Some(Enclosure::Quoted)
                    && !is_report(outer)
                    && !is_forward_subject(&outer.title.subject) =>
            {
                0
            }
            [outer, _, ..] if !self.has_blocked_origin(outer) => 1,
            _ => 0,
        });
        let judged = mails.get(position).ok_or(QuestionError::NoSuchMail(position))?;
        let mut explanation = self.saved(judged)?;
        if position > 0 && !is_report(&mails[0]) {
            let warning = "Careful: the outer message came from outside the site, and a spam can enclose an innocent mail.";
            let blocks = explanation.suggestions.iter_mut().filter(|it| it.kind == ListKind::Block);
            blocks.for_each(|it| _ = it.warning.get_or_insert(warning.into()));
        }
        if mails.len() == 1 {
            return Ok(explanation);
        }
        let mails = mails.iter().map(|mail| mail.title.clone()).collect();
        Ok(Explanation { mails, mail: Some(position), ..explanation })
    }

    /// Whether the mail's sender or client is blocked. Links and the subject are left out, since
    /// they may be those of a quoted spam.
    fn has_blocked_origin(&self, mail: &MailExcerpt) -> bool {
        self.parse(mail).is_some_and(|saved| {
            let mut facts = saved.message.facts.to_vec();
            facts.retain(|fact| fact.field.stage() == Stage::Envelope);
            let mail = Mail { client: saved.client(Client::default()), ..Mail::of(&facts) };
            let recipient = self.recipient.as_ref().or(saved.recipient.as_ref());
            self.lists.decide_waiting(&mail, recipient).verdict().hit().is_some()
        })
    }

    fn parse(&self, mail: &MailExcerpt) -> Option<SavedMail> {
        let is_relay = |address| self.lists.site().is_relay(address);
        SavedMail::parse(&mail.excerpt, &selection(self.lists), is_relay)
    }

    fn saved(
        &self,
        mail @ MailExcerpt { title, excerpt }: &MailExcerpt,
    ) -> Result<Explanation, QuestionError> {
        if title.enclosure == Some(Enclosure::Unreadable) {
            return Err(QuestionError::OutlookFile);
        }
        let is_quoted = title.enclosure == Some(Enclosure::Quoted);
        if is_quoted && !title.from.contains('@') && !title.from.ends_with('…') {
            return Err(QuestionError::NoQuotedSender);
        }
        let saved = self.parse(mail).ok_or(QuestionError::NoSender)?;
        let (message, recipient) =
            (&saved.message, self.recipient.as_ref().or(saved.recipient.as_ref()));
        if let Some(overrun) = message.overrun.or(message.field_overruns().map(|it| it.1).next()) {
            return Err(QuestionError::TooLarge(overrun.to_string()));
        }
        let mail = Mail { client: saved.client(self.client), ..Mail::of(&message.facts) };
        let mut explanation = self.judge(&mail, Some(excerpt), recipient);
        let needs = self.lists.requirements();
        let lacks_links = needs.selection.fields.contains(Field::Link) && !excerpt.has_body();
        explanation.needs_body |= lacks_links;
        let has_envelope =
            message.facts.first().is_some_and(|fact| fact.origin == Origin::Envelope);
        let seeks_client = (needs.client_address || needs.helo) && self.client.address.is_none();
        let notes = [
            (!has_envelope).then(|| match is_quoted {
                true => "A quoted mail has lost its envelope sender and its client; a forward as an attachment keeps them.".into(),
                false => "The message has no Return-Path, so its envelope sender was not checked.".into(),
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

    /// Decides on the mail, and explains the decision. `saved` is the mail's text, if there is one.
    fn judge(
        &self,
        mail: &Mail,
        saved: Option<&Excerpt>,
        recipient: Option<&Address>,
    ) -> Explanation {
        let (lists, mut prover) = (self.lists, saved.map(Prover::of_saved).unwrap_or_default());
        prover.settle(mail, self.verifier, |mail| lists.decide_waiting(mail, recipient));
        let (mail, signatures) = (&prover.with_proof(mail), prover.proof().signatures.seen());
        let (decision, mut steps) = lists.trace(mail, recipient);
        if decision.findings.is_empty() {
            add_entries_with_other_conditions(lists, &mut steps);
        }
        let mut notes = missing_details(lists, mail, recipient);
        if lists.site().is_relayed(&mail.client) {
            let note = "The client is one of the site's `relays`, so its address, host name and HELO are not judged, and an allowed sender counts as proven.";
            notes.push(note.into());
        } else if mail.client.address.is_some() {
            notes.extend(checks_made(lists, mail, recipient, prover.proof()));
        }
        // A stored hit has no signatures, and without a client none is checked.
        let skips_dkim = saved.is_none() || mail.client.address.is_none() && !signatures.is_empty();
        let depends_on_dkim = skips_dkim
            && decision.verdict().hit().is_some()
            && passes_if_signed(lists, mail, recipient);
        if depends_on_dkim {
            notes.insert(0, match saved {
                None => "The history keeps no signatures; to have them checked, give the message itself.".into(),
                Some(_) => "Signatures are checked only for mail with a client; give its address.".into(),
            });
        }
        if let Verdict::Block(hit) = decision.verdict() {
            notes.extend(
                (hit.field != Field::Sender)
                    .then(|| allow_without_effect(&steps, hit.field))
                    .flatten(),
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
            causes: JudgedMail { lists, mail, recipient, live: &self.live }
                .causes(&decision, &steps),
            recipient: recipient.map(|address| address.received().into()),
            client: mail.client.address,
            helo: mail.client.helo.map(Into::into),
            is_message: saved.is_some(),
            mails: Vec::new(),
            mail: None,
            past: None,
            suggestions: suggestions(lists, (mail, saved), recipient, &decision, self.live.clone()),
            decision,
            steps,
            notes,
            needs_body: signatures.iter().any(|one| one.check == Check::Unavailable),
            depends_on_dkim,
        }
    }
}

/// What to read of a saved mail: also the usual sender headers that no list checks, so that a trace
/// can say so.
fn selection(lists: &ListSet) -> Selection {
    let mut selection = lists.requirements().selection.clone();
    SiteRules::default().headers.iter().for_each(|name| selection.add_sender_header(name));
    selection
}

/// Whether a mail with a `From` would pass if its senders had signed it.
fn passes_if_signed(lists: &ListSet, mail: &Mail, recipient: Option<&Address>) -> bool {
    if !lists.requirements().signatures || !mail.facts.iter().any(|it| it.origin.is_from()) {
        return false;
    }
    let domains = lists.domains_to_prove(mail, recipient.into_iter(), Wait::Allowed);
    let valid = |domain| Signature { domain, check: Check::Pass };
    let signatures =
        Signatures::Seen(domains.expect("it may wait").into_iter().map(valid).collect());
    let proof = Proof { signatures, ..mail.proof.cloned().unwrap_or_default() };
    let address = mail.client.address.or(Some(Ipv6Addr::UNSPECIFIED.into()));
    let signed = Mail { proof: Some(&proof), client: Client { address, ..mail.client }, ..*mail };
    let decision = lists.decide_waiting(&signed, recipient);
    decision.verdict() == Verdict::Pass && decision.wanted.is_empty()
}

/// A note on the result of SPF and of each signature, if some entry depends on proof.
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

/// Adds to the trace the entries for its values whose conditions the mail does not meet. The index
/// files an entry under its conditions too, so the look-up itself never sees them.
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

/// A note for each detail that some entry depends on, and that the question lacks.
fn missing_details(lists: &ListSet, mail: &Mail, recipient: Option<&Address>) -> Vec<String> {
    let needs = lists.requirements();
    let missing = [
        (!needs.by_recipient.is_empty() && recipient.is_none(), "recipient"),
        (needs.client_address && mail.client.address.is_none(), "client"),
        (needs.helo && mail.client.helo.is_none(), "HELO name"),
    ];
    let note = |what| format!("The verdict can depend on the {what}, and none was given.");
    missing.into_iter().filter(|(is_missing, _)| *is_missing).map(|(_, what)| note(what)).collect()
}

/// A note on why an allowed sender is blocked by another field all the same.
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

/// A note if an address that is blocked in the envelope would pass in `From`. People list what their
/// mail reader shows, which may be in `From` alone.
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
