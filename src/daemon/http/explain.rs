//! `POST /v1/explain`: why a value or a mail gets its verdict, or got it.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};

use super::answer::{Answer, Refusal, json, off_thread};
use super::body::JsonBody;
use crate::daemon::Shared;
use crate::explain::{Details, Question, QuestionError, RecallError};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ExplainRequest {
    /// Anything that somebody has typed or pasted. `address` is its older name.
    #[serde(alias = "address")]
    text: Option<String>,
    message: Option<String>,
    #[serde(rename = "ref")]
    reference: Option<String>,
    recipient: Option<String>,
    client: Option<String>,
    client_name: Option<String>,
    helo: Option<String>,
    mail: Option<usize>,
    #[serde(default)]
    fingerprints: bool,
}

#[derive(Serialize)]
struct WithText<T> {
    headline: String,
    /// What `bloomgate explain` prints.
    text: String,
    #[serde(flatten)]
    explanation: T,
}

impl From<QuestionError> for Refusal {
    fn from(error: QuestionError) -> Self {
        match error {
            QuestionError::Recall(RecallError::NoHit(_)) => Self::new(StatusCode::NOT_FOUND, error),
            QuestionError::Recall(RecallError::History(cause)) => cause.into(),
            _ => Self::bad_request(error),
        }
    }
}

/// Explains a verdict. The body may be large, since a whole message comes with its attachments.
pub async fn explain(State(shared): State<Arc<Shared>>, body: JsonBody<64>) -> Answer {
    off_thread(move || {
        let request: ExplainRequest = body.parse()?;
        let details = Details {
            recipient: request.recipient,
            client: request.client.as_deref().map(parse_client).transpose()?,
            client_name: request.client_name,
            helo: request.helo,
            mail: request.mail,
        };
        let history = || shared.history.archive();
        let question = match (request.text, request.message, request.reference) {
            (Some(text), None, None) => Question::of_text(&text, details, &history)?,
            (None, Some(text), None) => Question::of_message(text.as_bytes(), details, &history)?,
            (None, None, Some(text)) if !text.trim().is_empty() => return past(&shared, &text),
            _ => {
                let message = "give either `address` or `message`, or else `text` or `ref`";
                return Err(Refusal::bad_request(message));
            }
        };
        let explanation = shared.explain(&question)?;
        let (headline, text) = (explanation.headline(), explanation.text(request.fingerprints));
        Ok(json(&WithText { headline, text, explanation }))
    })
    .await
}

fn parse_client(text: &str) -> Result<IpAddr, Refusal> {
    text.parse().map_err(|_| {
        Refusal::bad_request(format!("the client {text:?} is no IP address, such as 192.0.2.7"))
    })
}

/// Answers with the stored decisions that the text names, as they were made.
fn past(shared: &Shared, text: &str) -> Answer {
    let past = shared.history.archive()?.explain(text)?;
    let Some(latest) = past.decisions.first() else {
        return Err(Refusal::new(StatusCode::NOT_FOUND, past.to_string().trim()));
    };
    let (headline, text) = (latest.event.headline(), past.to_string());
    Ok(json(&WithText { headline, text, explanation: past }))
}
