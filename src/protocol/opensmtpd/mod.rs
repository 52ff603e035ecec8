//! OpenSMTPD's filter protocol, smtpd-filters(7), turned into requests to the policy service.
//!
//! One process serves all of smtpd's clients, and one malformed line from it stops smtpd. So each
//! client has a state of its own, nothing here waits, and nothing here fails.

mod client;
mod event;
mod message;
mod policy;

use std::collections::HashMap;

use client::Client;
use event::{Event, Line};

pub use policy::Reply;

/// The longest line that is read from smtpd, which passes on lines of up to 64 KiB.
const MAX_LINE_BYTES: usize = 128 << 10;
/// The memory for all bodies that wait for a verdict. Past it, large messages are deferred.
const MAX_HELD_BYTES: usize = 256 << 20;
/// A body up to this size is held even if [`MAX_HELD_BYTES`] is used up.
const SMALL_BODY_BYTES: usize = 1 << 20;

const REGISTRATION: &str = "\
register|report|smtp-in|link-connect
register|report|smtp-in|link-identify
register|report|smtp-in|link-auth
register|report|smtp-in|link-disconnect
register|report|smtp-in|tx-begin
register|report|smtp-in|tx-rcpt
register|filter|smtp-in|mail-from
register|filter|smtp-in|rcpt-to
register|filter|smtp-in|data-line
register|filter|smtp-in|commit
register|ready
";

/// The number by which smtpd knows an SMTP connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ClientId(u64);

/// A request for the policy service. Its client waits until [`Filter::resume`] is called.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Question {
    pub client: ClientId,
    pub request: Vec<u8>,
}

/// What the caller has to carry out.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Effects {
    /// Whole lines for smtpd.
    pub output: Vec<u8>,
    pub questions: Vec<Question>,
}

pub struct Filter {
    tag_header: String,
    clients: HashMap<ClientId, Client>,
    /// The start of a line whose end has not arrived, cut at the limit.
    partial: Vec<u8>,
    /// The sum of the messages' `held_bytes`.
    held_bytes: usize,
}

impl Filter {
    pub fn new(tag_header: String) -> Self {
        Self { tag_header, clients: HashMap::new(), partial: Vec::new(), held_bytes: 0 }
    }

    /// Takes the next bytes from smtpd. Only LF ends a line: a CR belongs to the message.
    pub fn feed(&mut self, mut input: &[u8], effects: &mut Effects) {
        let mut line = std::mem::take(&mut self.partial);
        loop {
            let end = memchr::memchr(b'\n', input);
            let length = end.unwrap_or(input.len()).min(MAX_LINE_BYTES - line.len());
            line.extend_from_slice(&input[..length]);
            let Some(end) = end else { break };
            self.read(&line, effects);
            line.clear();
            input = &input[end + 1..];
        }
        self.partial = line;
    }

    /// Takes the reply to a question. Its client may have gone meanwhile.
    pub fn resume(&mut self, id: ClientId, reply: Reply, effects: &mut Effects) {
        if let Some(client) = self.clients.get_mut(&id) {
            self.held_bytes -= client.message().held_bytes();
            client.resume(id, reply, &self.tag_header, effects);
            self.held_bytes += client.message().held_bytes();
        }
    }

    fn read(&mut self, line: &[u8], effects: &mut Effects) {
        if line == b"config|ready" {
            return effects.output.extend_from_slice(REGISTRATION.as_bytes());
        }
        let Some(Line { client: id, event }) = Line::parse(line) else { return };
        let client = self.clients.entry(id).or_default();
        self.held_bytes -= client.message().held_bytes();
        if let Event::Disconnected = event {
            self.clients.remove(&id);
            return;
        }
        client.handle(event, &self.tag_header, effects);
        let message = client.message();
        let bytes = message.held_bytes();
        if bytes > SMALL_BODY_BYTES && self.held_bytes + bytes > MAX_HELD_BYTES {
            message.defer_for_memory(&mut effects.output);
        }
        self.held_bytes += message.held_bytes();
    }
}

#[cfg(test)]
mod tests;
