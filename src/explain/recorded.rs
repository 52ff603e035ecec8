//! The mail of a stored hit, put together again so that the present lists can judge it.

use std::io;

use serde::{Deserialize, Serialize};

use crate::address::{Address, Digest};
use crate::entry::Field;
use crate::history::{Archive, Event, StoredFact, Time, references_in};
use crate::mail::{Client, Fact, Value};
use crate::verdict::Origin;

/// Opens the history. It is called only for a text that may name a stored hit.
pub type OpenHistory<'a> = &'a dyn Fn() -> io::Result<Archive>;

#[derive(Debug, thiserror::Error)]
pub enum RecallError {
    /// The text is the history's note on why it found nothing.
    #[error("no such hit is found. {0}")]
    NoHit(String),
    #[error("the history cannot be searched: {0}")]
    History(#[from] io::Error),
}

/// What the history knows of a mail.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecordedMail {
    pub hit: PastHit,
    pub recipient: Option<String>,
    values: Vec<(Field, Origin, String)>,
    is_authenticated: bool,
}

/// What happened to the mail at the time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PastHit {
    pub at: Time,
    pub reference: String,
    pub headline: String,
    /// Whether the ref came from a whole message, which can itself be judged as mail number 0.
    pub is_from_message: bool,
}

impl RecordedMail {
    /// The latest hit with a ref that the text holds or, if it holds none, with its addresses.
    pub(super) fn find(history: OpenHistory, text: &str) -> Result<Self, RecallError> {
        let found = history()?.explain(text)?;
        let references = references_in(text);
        let events = found.decisions.iter().map(|it| &it.event);
        let events =
            events.filter(|it| references.is_empty() || references.contains(&it.reference));
        // One mail has an event for each group of recipients that fared alike.
        let text = text.to_lowercase();
        let named_recipient = |event: &Event| {
            recipients(event).into_iter().find(|one| text.contains(&one.to_lowercase()))
        };
        let has_decided = |event: &Event| event.findings.iter().any(|it| it.has_decided());
        let event = events.min_by_key(|it| (named_recipient(it).is_none(), !has_decided(it)));
        let event = event.ok_or_else(|| RecallError::NoHit(found.notes.join(" ")))?;
        Ok(Self {
            hit: PastHit {
                at: event.at,
                reference: event.reference.to_string(),
                headline: event.headline(),
                is_from_message: false,
            },
            recipient: named_recipient(event).or(recipients(event).into_iter().next()),
            values: values(event),
            is_authenticated: event.findings.iter().any(|it| it.outcome == "exempt-authenticated"),
        })
    }

    /// The recorded client, with what the asker has `given` in its place.
    pub(super) fn client<'a>(&'a self, given: Client<'a>) -> Client<'a> {
        let all = |field: Field, origin: Origin| {
            let own = self.values.iter().filter(move |it| it.0 == field && it.1 == origin);
            own.map(|it| it.2.as_str())
        };
        let helo = given.helo.or(all(Field::Helo, Origin::Connection).next());
        let address = all(Field::Client, Origin::Connection).find_map(|it| it.parse().ok());
        if given.address.is_some() && given.address != address {
            return Client { helo, ..given };
        }
        let is_name = |it: &&str| it.parse::<std::net::IpAddr>().is_err();
        Client {
            address,
            name: given.name.or(all(Field::Client, Origin::Connection).find(is_name)),
            reverse_name: all(Field::Client, Origin::ReverseDns).next(),
            helo,
            is_authenticated: self.is_authenticated,
        }
    }

    /// The recorded facts, other than those of the client.
    pub(super) fn facts(&self) -> Vec<Fact<'_>> {
        let mut facts = Vec::new();
        for (field, origin, text) in &self.values {
            let value = match (field, Digest::from_hex(text), text.strip_prefix('@')) {
                (Field::Client | Field::Helo, ..) => continue,
                (Field::Sender, Some(digest), _) => Value::Hash(digest),
                (Field::Sender, _, Some(name)) if !name.contains('@') => Value::Domain(name.into()),
                (Field::Sender, ..) => Value::Address(Address::parse(text)),
                (Field::Link, ..) => Fact::asked_as(Field::Link, text).value,
                _ => Value::Text(text.as_bytes().into()),
            };
            facts.push(Fact { field: *field, value, origin: origin.clone() });
        }
        facts
    }

    /// Why the verdict may differ from that of the real mail.
    pub(super) fn notes(&self) -> impl Iterator<Item = String> {
        let has_headers = self.values.iter().any(|it| matches!(it.1, Origin::Header(_)));
        let is_cut = self.values.iter().any(|it| it.2.contains('…'));
        let notes = [
            (
                !has_headers,
                "Only the envelope of this mail was seen, so its headers and links are not judged.",
            ),
            (
                is_cut,
                "The history keeps only part of a long value, so the real mail may fare otherwise.",
            ),
        ];
        notes.into_iter().filter(|(holds, _)| *holds).map(|(_, note)| note.into())
    }
}

/// Splits an event's recipients. The history joins them with commas, and ends a long row with "and
/// 5 more".
fn recipients(event: &Event) -> Vec<String> {
    let all = event.recipient.iter().flat_map(|text| text.split(','));
    all.map(|one| one.split(" and ").next().unwrap_or(one).to_owned()).collect()
}

/// The stored facts, and what the findings add to them: the history keeps a limited number of
/// facts, and of a long text only the start and the part that matched.
fn values(event: &Event) -> Vec<(Field, Origin, String)> {
    let read = |StoredFact { field, found_in, .. }: &StoredFact, text: &str| {
        let named = [Origin::Connection, Origin::ReverseDns, Origin::Envelope, Origin::Body];
        let origin = named.into_iter().find(|origin| origin.name() == found_in);
        (*field, origin.unwrap_or_else(|| Origin::Header((**found_in).into())), text.to_owned())
    };
    let mut values: Vec<_> = event.facts.iter().map(|fact| read(fact, &fact.value)).collect();
    for finding in &event.findings {
        let part = finding.matched.as_ref().filter(|_| finding.fact.value.ends_with('…'));
        let value = read(&finding.fact, part.unwrap_or(&finding.fact.value));
        if !values.contains(&value) {
            values.push(value);
        }
    }
    values
}
