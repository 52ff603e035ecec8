//! Routes that tell how the daemon is, and why it decides as it does.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::State;
use axum::http::{StatusCode, Uri};
use axum::response::IntoResponse;
use serde::{Deserialize, Serialize};

use super::answer::{Answer, Refusal, aside, json, typed};
use super::body::JsonBody;
use super::{history, parameters};
use crate::catalog::ListState;
use crate::daemon::Shared;
use crate::daemon::metrics::{self, Span};
use crate::explain::{Input, Question};
use crate::live::{LiveState, LiveStatus};
use crate::mail::Excerpt;

pub async fn health() -> &'static str {
    "ok\n"
}

/// No request is answered before the local lists are loaded, so only damage and missing live
/// entries can make it fail.
pub async fn readiness(State(shared): State<Arc<Shared>>) -> Answer {
    aside(move || {
        let live = shared.live.status();
        if live.state != LiveState::Current {
            let cause = format!("the live entries are {}", live.state.name());
            return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, cause));
        }
        match shared.catalog.status().lists.iter().find(|list| list.state == ListState::Damaged) {
            None => Ok(["ready\n".into(), warnings(&live)].concat().into_response()),
            Some(list) => Err(Refusal::new(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("the index of list {} is damaged", list.name),
            )),
        }
    })
    .await
}

/// A line for each thing that is amiss, but no reason to send this node no mail. Anybody may read them.
fn warnings(live: &LiveStatus) -> String {
    let fleet = live.fleet.as_ref();
    let all = [
        (live.repair.is_some(), "the live store was restored\n"),
        (live.write_error().is_some(), "the live store cannot be written\n"),
        (fleet.is_some_and(|it| !it.is_in_step()), "this node is out of step with its fleet\n"),
        (fleet.is_some_and(|it| it.may_evict), "the fleet's server may evict keys\n"),
    ];
    all.into_iter().filter_map(|(holds, line)| holds.then_some(line)).collect()
}

pub async fn metrics(State(shared): State<Arc<Shared>>) -> Answer {
    aside(move || Ok(typed(metrics::CONTENT_TYPE, metrics::expose(shared)))).await
}

pub async fn status(State(shared): State<Arc<Shared>>) -> Answer {
    aside(move || Ok(json(&shared.status()))).await
}

/// A [`Question`] in which a misspelt field is not passed over.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Asked {
    address: Option<String>,
    message: Option<String>,
    #[serde(rename = "ref")]
    reference: Option<String>,
    recipient: Option<String>,
    client: Option<IpAddr>,
    client_name: Option<String>,
    helo: Option<String>,
}

#[derive(Serialize)]
pub struct Explained<T> {
    pub headline: String,
    /// What `bloomgate explain` prints.
    pub text: String,
    #[serde(flatten)]
    pub explanation: T,
}

/// A whole message may come with its attachments.
pub async fn explain(State(shared): State<Arc<Shared>>, body: JsonBody<64>) -> Answer {
    aside(move || {
        let Asked { address, message, reference, recipient, client, client_name, helo } =
            body.parse()?;
        let input = match (address, message, reference) {
            (None, None, Some(text)) if !text.trim().is_empty() => {
                return history::explain(&shared, &text);
            }
            (Some(address), None, None) => Input::Address(address),
            (None, Some(message), None) => Input::Message(
                Excerpt::read(message.as_bytes(), true).map_err(Refusal::bad_request)?,
            ),
            _ => {
                return Err(Refusal::bad_request(
                    "give either `address` or `message`, or else `ref`",
                ));
            }
        };
        let question = Question { input, recipient, client, client_name, helo };
        let explanation = shared.explain(&question).map_err(Refusal::bad_request)?;
        let (headline, text) = (explanation.headline(), explanation.to_string());
        Ok(json(&Explained { headline, text, explanation }))
    })
    .await
}

pub async fn timeline(State(shared): State<Arc<Shared>>, uri: Uri) -> Answer {
    let [span] = parameters::read(&uri, ["span"])?;
    let named = Span::named(span.text()?.as_deref().unwrap_or("1h"));
    let span = named.ok_or_else(|| span.refuse("write 10m, 1h or 24h"))?;
    Ok(json(&shared.metrics.timeline.chart(span)))
}
