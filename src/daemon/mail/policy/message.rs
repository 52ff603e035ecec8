//! A policy request about a whole message, whose body may arrive in many reads.

use std::time::Instant;

use data_encoding::BASE64_MIME;

use super::{SmtpClient, recipient_address, sender_address};
use crate::address::Address;
use crate::config::Protocol;
use crate::daemon::Shared;
use crate::daemon::mail::transaction::{Splitting, Transaction};
use crate::daemon::report::log_unchecked;
use crate::daemon::request::RequestInfo;
use crate::mail::Overrun;
use crate::protocol::policy::{Answer, BODY_PIECE_BYTES, BodyDecoder, Request, header_fields};
use crate::text::lossy;

/// What is kept of the request until it ends. The body is scanned and hashed, but not kept.
pub struct MessageRequest {
    transaction: Transaction,
    client: SmtpClient<'static>,
    queue_id: Vec<u8>,
    transaction_id: Vec<u8>,
    started: Instant,
    splitting: Splitting,
    has_body: bool,
    is_body_on_request: bool,
    pub is_body_cut: bool,
    /// Reads the rest of a request that is too long to be held.
    pub decoder: BodyDecoder,
}

impl MessageRequest {
    /// Takes the envelope, the headers, and as much of the body as `request` has.
    pub async fn begin(request: &Request<'_>, shared: &Shared) -> Box<Self> {
        let splitting =
            if request.headers_follow { Splitting::Possible } else { Splitting::Impossible };
        let mut message = Box::new(Self {
            started: Instant::now(),
            transaction: transaction_of(request, shared),
            client: SmtpClient::of(request).into_owned(),
            queue_id: request.queue_id.into(),
            transaction_id: request.transaction_id().into(),
            splitting,
            has_body: request.is_unfinished || !request.body.is_empty(),
            is_body_on_request: request.is_body_on_request,
            is_body_cut: request.is_body_cut,
            decoder: BodyDecoder::default(),
        });
        if message.has_body || message.is_body_on_request {
            message.transaction.end_headers(message.client.borrowed(), shared).await;
        }
        for value in &request.body {
            for piece in value.trim_ascii().chunks(BODY_PIECE_BYTES) {
                message.add_body(piece).await;
            }
        }
        message
    }

    /// Takes the next piece of the body, and then lets other connections have the thread.
    pub async fn add_body(&mut self, base64: &[u8]) {
        if self.transaction.reads_body() {
            match BASE64_MIME.decode(base64.trim_ascii()) {
                Ok(chunk) => self.transaction.add_body(&chunk).await,
                Err(_) => self.transaction.message.overrun = Some(Overrun::Encoding),
            }
            tokio::task::yield_now().await;
        }
    }

    /// Judges the message, or asks for its body if the verdict needs it and the client offers it.
    pub async fn finish(&mut self, shared: &Shared) -> Answer {
        let info = RequestInfo {
            started: self.started,
            client: self.client.address,
            queue_id: &self.queue_id,
            transaction: &self.transaction_id,
            ..RequestInfo::new(Protocol::Policy)
        };
        let client = self.client.borrowed();
        let lacks_body = self.transaction.reads_body() && (self.is_body_cut || !self.has_body);
        if lacks_body && self.is_body_on_request && !self.has_body {
            if !self.transaction.is_settled(client, shared).await {
                return Answer { wants_body: true, ..Answer::default() };
            }
        } else if lacks_body {
            let cause = "the mail server has not sent all of it; run `bloomgate doctor`";
            log_unchecked(&info, "judged without its whole body", cause);
            self.transaction.discard_body_hash();
            // A client without `body_on_request` may cut every body at 1 MiB, so a refusal would
            // bounce most mail with an attachment.
            self.transaction.may_hide_links = self.is_body_on_request;
        }
        let action = self.transaction.conclude(client, self.splitting, info, shared).await;
        Answer { action, ..Answer::default() }
    }

    /// The memory that the transaction's own budget does not count.
    pub fn held_bytes(&self) -> usize {
        let names: usize = self.client.names.iter().map(|name| name.len()).sum();
        names + self.queue_id.len() + self.transaction_id.len()
    }
}

/// A transaction with the request's sender, recipients and headers.
fn transaction_of(request: &Request, shared: &Shared) -> Transaction {
    let mut transaction = Transaction::new(shared.catalog.current());
    transaction.add_sender(sender_address(&lossy(request.sender)));
    for recipient in request.each_recipient() {
        transaction.message.add_recipient(Address::parse(&lossy(recipient)));
    }
    if transaction.message.recipients.is_empty()
        && let Some(recipient) = recipient_address(&lossy(request.recipient))
    {
        transaction.message.add_recipient(recipient);
    }
    for encoded in &request.headers {
        match BASE64_MIME.decode(encoded.trim_ascii()) {
            Ok(block) => {
                header_fields(&block).for_each(|(name, value)| transaction.add_header(name, value))
            }
            Err(_) => transaction.message.overrun = Some(Overrun::Encoding),
        }
    }
    transaction
}
