//! What an administrator asks `explain`, and how it is answered.

use std::collections::HashSet;
use std::convert::Infallible;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::explanation::Explanation;
use super::keys::for_each_key;
use super::rules::{ListRules, SiteRules};
use super::situation::Situation;
use super::trace::{Reason, Step};
use super::{Query, Rulebook, SavedMessage, Sender};
use crate::address::Address;
use crate::index::{Form, Record};
use crate::verdict::{Decision, Origin, Verdict};

/// As many as a mail server may name for one message.
const MAX_ADDRESSES: usize = 1000;
/// For each list. Many mailboxes may have listed one sender.
const MAX_WITH_OTHER_CONDITIONS: usize = 10;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Subject {
    /// Judged as the envelope sender.
    Address(String),
    /// A saved mail, or its headers.
    Message(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Question {
    #[serde(flatten)]
    pub subject: Subject,
    pub recipient: Option<String>,
    pub client: Option<IpAddr>,
    pub helo: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum QuestionError {
    #[error("{0:?} is neither an address nor a domain; write user@example.com, example.com or <>")]
    NoAddress(String),
    #[error(
        "the message names no sender; give it with its headers, as \"show source\" or \"save as\" does"
    )]
    NoSender,
    #[error("the message names more than {MAX_ADDRESSES} senders; ask about single addresses")]
    TooManySenders,
}

impl Rulebook {
    /// Also reads the usual sender headers that no list checks, so that a trace can say so.
    pub fn read_message(&self, raw: &[u8]) -> SavedMessage {
        let usual = SiteRules::default().headers;
        SavedMessage::parse(raw, |name| {
            self.needs().header(name.as_bytes()).is_some()
                || usual.iter().any(|header| header.eq_ignore_ascii_case(name))
        })
    }

    /// Waits for the disk. `live` holds for the entries that it suggests.
    pub fn explain(
        &self,
        question: &Question,
        live: ListRules,
    ) -> Result<Explanation, QuestionError> {
        let SavedMessage { senders, recipient } = self.read_subject(&question.subject)?;
        let recipient = question.recipient.as_deref().map(Address::parse).or(recipient);
        let query = Query {
            senders: &senders,
            recipient: recipient.as_ref(),
            client: question.client,
            helo: question.helo.as_deref(),
            is_authenticated: false,
        };
        let (decision, mut steps) = self.trace(&query);
        if decision.findings.is_empty() {
            self.add_entries_with_other_conditions(&query, &mut steps);
        }
        let mut notes = self.unknown_attributes(&query);
        match &question.subject {
            Subject::Address(_) => notes.extend(self.difference_in_header(&query, &decision)),
            Subject::Message(_) if senders[0].origin != Origin::Envelope => {
                notes.push(
                    "The message has no Return-Path, so its envelope sender was not checked."
                        .into(),
                );
            }
            Subject::Message(_) => {}
        }
        if matches!(decision.verdict(), Verdict::Block(_)) {
            notes.extend(
                self.site.exempt.describe().map(|spared| format!("Exempt from this: {spared}.")),
            );
        }
        if self.awaits_allow_feed {
            notes.push(
                "An allow feed has not loaded yet; until it has, blocked mail is deferred.".into(),
            );
        }
        Ok(Explanation {
            verdict: decision.verdict().name().into(),
            recipient: recipient.as_ref().map(|address| address.received().into()),
            suggestions: self.suggestions(&query, &decision, live),
            decision,
            steps,
            notes,
        })
    }

    fn read_subject(&self, subject: &Subject) -> Result<SavedMessage, QuestionError> {
        match subject {
            Subject::Address(text) => {
                let address = Sender::typed(text.trim()).address.into_owned();
                if address.domain().is_empty() && !text.contains('@') && text.trim() != "<>" {
                    return Err(QuestionError::NoAddress(text.chars().take(80).collect()));
                }
                Ok(SavedMessage { senders: vec![Sender::envelope(address)], recipient: None })
            }
            Subject::Message(text) => match self.read_message(text.as_bytes()) {
                message if message.senders.is_empty() => Err(QuestionError::NoSender),
                message if message.senders.len() > MAX_ADDRESSES => {
                    Err(QuestionError::TooManySenders)
                }
                message => Ok(message),
            },
        }
    }

    /// An entry is filed under its conditions too, so no look-up comes across these.
    fn add_entries_with_other_conditions(&self, query: &Query, steps: &mut Vec<Step>) {
        let mut keys = HashSet::new();
        for Sender { address, .. } in query.senders {
            let Ok(()) = for_each_key::<Infallible>(address, Form::KEYS, |ranked| {
                keys.insert(ranked.key.fingerprint());
                Ok(())
            });
        }
        let situation = Situation::new(query, &self.contents.shapes);
        let fails = |(_, record): &(_, Record)| {
            situation.circumstances().all(|one| one.conditions != record.entry.conditions)
        };
        for list in &self.lists {
            let found = list.table.entries_with_conditions(&keys);
            for (key, record) in found.into_iter().filter(fails).take(MAX_WITH_OTHER_CONDITIONS) {
                let is_its_key = |step: &Step| matches!(step, Step::Key { fingerprint, .. } if *fingerprint == key.to_string());
                let step = Step::SetAside {
                    citation: list.cite(&record),
                    reason: Reason::OtherConditions,
                };
                steps.insert(
                    steps.iter().position(is_its_key).map_or(steps.len(), |at| at + 1),
                    step,
                );
            }
        }
    }

    fn unknown_attributes(&self, query: &Query) -> Vec<String> {
        let needs = self.needs();
        let missing = [
            (needs.recipients && query.recipient.is_none(), "recipient"),
            (needs.client && query.client.is_none(), "client"),
            (needs.helo && query.helo.is_none(), "HELO name"),
        ];
        let note = |what| format!("The verdict can depend on the {what}, and none was given.");
        missing
            .into_iter()
            .filter(|(is_missing, _)| *is_missing)
            .map(|(_, what)| note(what))
            .collect()
    }

    /// People list what their mail reader shows, which may be in `From` alone.
    fn difference_in_header(&self, query: &Query, in_envelope: &Decision) -> Option<String> {
        let Verdict::Block(hit) = in_envelope.verdict() else { return None };
        let address =
            query.senders.first().filter(|sender| !sender.address.is_null())?.address.clone();
        let senders = &[Sender { address, origin: Origin::Header("From".into()) }];
        let (in_header, steps) = self.trace(&Query { senders, ..*query });
        let reason = steps.iter().find_map(|step| match step {
            Step::SetAside { citation, reason } if *citation == hit.citation => Some(reason),
            _ => None,
        })?;
        (in_header.verdict() == Verdict::Pass)
            .then(|| format!("With this address in From alone, mail passes: the entry {reason}."))
    }
}
