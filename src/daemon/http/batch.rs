//! The verdicts for many addresses. They are counted, but their hits are not logged: one batch
//! would push the hits of real mail out of the log's queue.

use std::borrow::Cow;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{Extension, State};
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::Client;
use super::answer::{Answer, JSON, off_thread, typed};
use super::body::JsonBody;
use super::check::{Attributes, Checked};
use super::token::Caller;
use crate::config::Protocol;
use crate::daemon::Shared;
use crate::daemon::metrics::Tally;
use crate::daemon::request::RequestInfo;
use crate::entry::Field;
use crate::mail::{self, Fact};
use crate::verify::Prover;

/// After this time, the senders of a batch that still need SPF stay unknown.
const PROOF_TIME: Duration = Duration::from_secs(10);
const MAX_ADDRESSES: usize = 100_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Batch<'a> {
    #[serde(borrow, deserialize_with = "bounded_addresses")]
    addresses: Vec<Text<'a>>,
    #[serde(default)]
    field: Field,
    recipient: Option<String>,
    client: Option<IpAddr>,
    client_name: Option<String>,
    helo: Option<String>,
}

/// A JSON string, borrowed from the body unless it has escapes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

fn bounded_addresses<'de: 'a, 'a, D: Deserializer<'de>>(
    input: D,
) -> Result<Vec<Text<'a>>, D::Error> {
    struct Bounded;

    impl<'de> Visitor<'de> for Bounded {
        type Value = Vec<Text<'de>>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("an array of addresses")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<Self::Value, A::Error> {
            let mut all = Vec::new();
            while let Some(text) = array.next_element()? {
                if all.len() == MAX_ADDRESSES {
                    let message = format!("send at most {MAX_ADDRESSES} addresses at a time");
                    return Err(A::Error::custom(message));
                }
                all.push(text);
            }
            Ok(all)
        }
    }

    input.deserialize_seq(Bounded)
}

pub async fn many(
    State(shared): State<Arc<Shared>>,
    Extension(Client { caller, .. }): Extension<Client>,
    body: JsonBody,
) -> Answer {
    let turn = shared.http.batches.clone().acquire_owned().await;
    off_thread(move || {
        let _turn = turn;
        answer(&shared, caller, &body)
    })
    .await
}

fn answer(shared: &Shared, caller: Caller, body: &JsonBody) -> Answer {
    let Batch { addresses, field, recipient, client, client_name, helo } = body.parse()?;
    let (name, helo) = (client_name.as_deref(), helo.as_deref());
    let client = mail::Client { address: client, name, helo, ..Default::default() };
    let attributes = Attributes::new(caller, recipient.as_deref(), client)?;
    let generation = shared.catalog.current();
    let (mut tally, mut failure) = (Tally::default(), None);
    let mut out = Vec::with_capacity(addresses.len() * 64);
    out.extend(b"{\"results\":[");
    let facts: Vec<_> =
        addresses.iter().map(|Text(text)| Fact::asked_as(field, text.trim())).collect();
    let (mail, recipient) = (attributes.mail(&facts), attributes.recipient.as_ref());
    let (unchecked, started) = (Prover::default(), Instant::now());
    let info = RequestInfo::new(Protocol::Http);
    generation.lists.decide_each(
        &unchecked.with_proof(&mail),
        recipient,
        |position, mut decision| {
            if !decision.wanted.is_empty() && started.elapsed() < PROOF_TIME {
                let mail = mail.with_only(&facts[position]);
                decision = Prover::default().settle(&mail, &generation.settings.verifier, |mail| {
                    generation.lists.decide_waiting(mail, recipient)
                });
            }
            let Text(address) = &addresses[position];
            shared.count_entries(&info, &decision);
            tally.count(decision.verdict());
            out.extend((position > 0).then_some(b','));
            serde_json::to_writer(&mut out, &Checked::new(address, decision.verdict()))
                .expect("a vector takes any bytes");
            failure = failure.take().or(decision.unknown);
        },
    );
    out.extend(b"]}\n");
    if let Some(failure) = failure {
        tracing::warn!("some addresses of a batch could not be checked: {}", failure.cause);
    }
    shared.metrics.record_batch(Protocol::Http, tally);
    Ok(typed(JSON, out))
}
