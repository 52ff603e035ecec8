//! Reading a request's JSON, and answering with JSON or with a refusal.

use std::fmt::Display;
use std::future::poll_fn;
use std::pin::Pin;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::{FromRequest, Request};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use bytesize::ByteSize;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::parameters;

pub const JSON: &str = "application/json";
pub const MAX_BODY: ByteSize = ByteSize::mib(16);
const BODY_TIME: Duration = Duration::from_secs(30);

pub type Answer = Result<Response, Refusal>;

/// Sent as `{"error": message}`.
#[derive(Debug, Serialize)]
pub struct Refusal {
    #[serde(skip)]
    status: StatusCode,
    error: String,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl Display) -> Self {
        Self { status, error: format!("{message:#}") }
    }

    pub fn bad_request(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = (self.status, json(&self)).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            let scheme = HeaderValue::from_static("Bearer");
            response.headers_mut().insert(header::WWW_AUTHENTICATE, scheme);
        }
        response
    }
}

pub fn typed(content_type: &'static str, body: impl Into<Body>) -> Response {
    let mut response = Response::new(body.into());
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub fn json(value: &impl Serialize) -> Response {
    match serde_json::to_vec(value) {
        Ok(mut text) => {
            text.push(b'\n');
            typed(JSON, text)
        }
        Err(error) => Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error).into_response(),
    }
}

/// For work that may wait for the disk or take a while, which must not hold up mail.
pub async fn aside(work: impl FnOnce() -> Answer + Send + 'static) -> Answer {
    let failed = |_| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, "see the daemon's log");
    tokio::task::spawn_blocking(work).await.map_err(failed)?
}

/// The whole body, within bounds of size and time.
pub async fn read_body(mut body: Body, limit: ByteSize) -> Result<Vec<u8>, Refusal> {
    let mut bytes = Vec::new();
    let read = async {
        // What is announced counts too, so that a refusal does not wait for the upload.
        while bytes.len() as u64 + body.size_hint().lower() <= limit.as_u64() {
            let Some(frame) = poll_fn(|task| Pin::new(&mut body).poll_frame(task)).await else {
                return Ok(bytes);
            };
            let frame = frame.map_err(Refusal::bad_request)?;
            bytes.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
        }
        let message = format!("the body is larger than {limit}; send it in parts");
        Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, message))
    };
    let late = |_| Refusal::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly");
    tokio::time::timeout(BODY_TIME, read).await.map_err(late)?
}

/// Whatever `Content-Type` says, since `curl -d` names a form.
pub fn parse_json<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, Refusal> {
    serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body))
        .map_err(|error| Refusal::bad_request(format!("cannot use the JSON body: {error}")))
}

/// A request's body, to be parsed off the async workers.
pub struct JsonBody(Vec<u8>);

impl JsonBody {
    pub fn parse<T: DeserializeOwned>(self) -> Result<T, Refusal> {
        parse_json(&self.0)
    }
}

impl<S: Sync> FromRequest<S> for JsonBody {
    type Rejection = Refusal;

    async fn from_request(request: Request, _: &S) -> Result<Self, Refusal> {
        parameters::read(request.uri(), [])?;
        read_body(request.into_body(), MAX_BODY).await.map(Self)
    }
}
