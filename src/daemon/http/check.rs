//! The verdict for one address, or for a value of another field.

use std::sync::Arc;

use axum::extract::{Extension, Request, State};
use axum::http::{Method, StatusCode, Uri};
use axum::response::IntoResponse;
use bytesize::ByteSize;
use serde::Serialize;

use super::answer::{Answer, Refusal, json};
use super::body::read_body;
use super::token::Caller;
use super::{Client, parameters};
use crate::action::Action;
use crate::address::{Address, header_addresses};
use crate::config::Protocol;
use crate::daemon::Shared;
use crate::daemon::request::RequestInfo;
use crate::entry::Field;
use crate::mail::{self, Fact, Mail, Value};
use crate::verdict::{Decision, Verdict};
use crate::verify::Prover;

/// The longest key of `/v1/map`. It fits any header, since rspamd takes a refusal for a pass.
const MAX_KEY: ByteSize = ByteSize::mib(1);

/// The answer for one value. It names no entry, file or note, since it needs no token.
#[derive(Serialize)]
pub struct Checked<'a> {
    verdict: &'static str,
    address: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    action: Option<Action>,
    /// The field of what is listed, which may be the client or HELO name that came with the
    /// question.
    #[serde(skip_serializing_if = "Option::is_none")]
    field: Option<Field>,
    #[serde(skip_serializing_if = "Option::is_none")]
    list: Option<&'a str>,
}

impl<'a> Checked<'a> {
    pub fn new(address: &'a str, verdict: Verdict<'a>) -> Self {
        let hit = verdict.hit();
        let (action, list) = hit.map(|hit| (hit.action, &*hit.citation.list)).unzip();
        Self { verdict: verdict.name(), address, action, field: hit.map(|hit| hit.field), list }
    }
}

/// What a caller knows of the mail besides the value in question.
#[derive(Default)]
pub struct Attributes<'a> {
    pub recipient: Option<Address<'a>>,
    client: mail::Client<'a>,
}

impl<'a> Attributes<'a> {
    pub fn new(
        caller: Caller,
        recipient: Option<&'a str>,
        client: mail::Client<'a>,
    ) -> Result<Self, Refusal> {
        if recipient.is_some() && caller != Caller::Reader {
            // The verdicts would tell anyone whom that mailbox has blocked or allowed.
            caller.require(Caller::Panel, "asking for a recipient")?;
        }
        Ok(Self { recipient: recipient.map(read_recipient).transpose()?, client })
    }

    pub fn mail<'m>(&'m self, facts: &'m [Fact<'m>]) -> Mail<'m> {
        Mail { client: self.client, ..Mail::of(facts) }
    }
}

fn read_recipient(text: &str) -> Result<Address<'_>, Refusal> {
    match Fact::asked(text.trim()).value {
        Value::Address(address) if !address.domain().is_empty() => Ok(address),
        Value::Domain(name) => Ok(Address::parse(&format!("@{name}")).into_owned()),
        _ => Err(Refusal::bad_request("recipient: write a mailbox such as user@example.org")),
    }
}

async fn decide(shared: &Shared, facts: &[Fact<'_>], attributes: &Attributes<'_>) -> Decision {
    let mail = match facts {
        [fact] => attributes.mail(&[]).with_only(fact),
        _ => attributes.mail(facts),
    };
    let (recipients, generation) = (attributes.recipient.as_slice(), shared.catalog.peek());
    let info =
        RequestInfo { client: mail.client.address, recipients, ..RequestInfo::new(Protocol::Http) };
    let decision =
        shared.decide(&generation, &mail, recipients.first(), &mut Prover::default()).await;
    shared.report(&RequestInfo { mail: Some(&mail), ..info }, &decision);
    decision
}

pub async fn one(
    State(shared): State<Arc<Shared>>,
    Extension(Client { caller, .. }): Extension<Client>,
    uri: Uri,
) -> Answer {
    let [address, field, recipient, client, name, helo] =
        parameters::read(&uri, ["address", "field", "recipient", "client", "client_name", "helo"])?;
    let missing = || address.refuse("give an address, a domain, or %3C%3E for the empty sender");
    let (address, recipient) = (address.text()?.ok_or_else(missing)?, recipient.text()?);
    let (name, helo) = (name.text()?, helo.text()?);
    let (name, helo) = (name.as_deref(), helo.as_deref());
    let client = mail::Client { address: client.parse()?, name, helo, ..Default::default() };
    let attributes = Attributes::new(caller, recipient.as_deref(), client)?;
    let fact = Fact::asked_as(field.parse()?.unwrap_or_default(), address.trim());
    let decision = decide(&shared, &[fact], &attributes).await;
    let verdict = decision.verdict();
    let mut response = json(&Checked::new(&address, verdict));
    if let Verdict::Unknown(_) = verdict {
        *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
    }
    Ok(response)
}

/// Answers rspamd's external maps, to which status 200 means "listed" and the body names a symbol.
pub async fn map(State(shared): State<Arc<Shared>>, request: Request) -> Answer {
    let uri = request.uri().clone();
    let [key, field, symbol] = parameters::read(&uri, ["key", "field", "symbol"])?;
    let prefix = symbol.text()?;
    let is_symbol = |text: &str| text.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
    if !prefix.as_deref().is_none_or(is_symbol) {
        return Err(symbol.refuse("write letters, digits and _ only"));
    }
    let key = if request.method() == Method::POST {
        String::from_utf8_lossy(&read_body(request.into_body(), MAX_KEY).await?).into()
    } else {
        key.form_text().ok_or_else(|| key.refuse("give an address"))?
    };
    let field = field.parse()?.unwrap_or_default();
    // The key may be a whole header, in which one address must not hide another.
    let addresses =
        if field == Field::Sender { header_addresses(key.as_bytes()) } else { Vec::new() };
    let asked = Fact::asked_as(field, key.trim());
    let others = addresses.iter().map(|text| Fact::asked(text));
    let mut facts: Vec<_> =
        others.filter(|it| it.value.canonical() != asked.value.canonical()).collect();
    facts.push(asked);
    match decide(&shared, &facts, &Attributes::default()).await.verdict() {
        Verdict::Block(hit) => Ok(match prefix {
            Some(prefix) => {
                format!("{prefix}_{}", hit.action.name().to_uppercase()).into_response()
            }
            None => hit.action.name().into_response(),
        }),
        Verdict::Pass => Err(Refusal::new(StatusCode::NOT_FOUND, "not listed")),
        Verdict::Unknown(_) => {
            Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "a list could not be read"))
        }
    }
}
