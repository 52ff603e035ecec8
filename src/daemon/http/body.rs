//! Reading a request's body, and the JSON in it.

use std::future::poll_fn;
use std::pin::Pin;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use bytesize::ByteSize;
use serde::Deserialize;

use super::answer::Refusal;
use super::parameters;

const BODY_TIME: Duration = Duration::from_secs(30);

/// Reads the whole body, within limits of size and time.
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

/// A request's body, to be parsed off the async workers.
pub struct JsonBody<const MAX_MIB: u64 = 16>(Vec<u8>);

impl<const MAX_MIB: u64> JsonBody<MAX_MIB> {
    /// Parses the body as JSON whatever `Content-Type` says, since `curl -d` calls it a form.
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Refusal> {
        serde_json::from_slice(self.0.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.0))
            .map_err(|error| Refusal::bad_request(format!("cannot use the JSON body: {error}")))
    }
}

impl<S: Sync, const MAX_MIB: u64> FromRequest<S> for JsonBody<MAX_MIB> {
    type Rejection = Refusal;

    async fn from_request(request: Request, _: &S) -> Result<Self, Refusal> {
        parameters::read(request.uri(), [])?;
        read_body(request.into_body(), ByteSize::mib(MAX_MIB)).await.map(Self)
    }
}
