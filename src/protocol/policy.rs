//! Postfix's policy delegation: `name=value` lines, then an empty line.
//!
#![doc = include_str!("policy.md")]

use std::io::Write;

use super::access::Access;
use super::{Decoded, Malformed, split_at_byte, without_return};
use crate::scan::ByteSet;

/// Holds the largest header block that Exim accepts, 1 MiB, in base64.
pub const MAX_REQUEST_BYTES: usize = 2 << 20;
/// Postfix sends about 35.
pub const MAX_ATTRIBUTES: usize = 256;
/// Completes a request that a client ended by closing its side instead.
pub const TERMINATOR: &[u8] = b"\n\n";

const SEPARATORS: ByteSet = ByteSet::of(&[b'\n'..=b'\n', b'='..=b'=']);

/// The attributes that matter here. One that is absent is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Request<'a> {
    /// The mail server asks outside a message, where an empty `sender` does not mean `<>`.
    pub is_outside_message: bool,
    /// The mail server asks about the whole message, and not for one more recipient.
    pub is_after_recipients: bool,
    pub sender: &'a [u8],
    pub recipient: &'a [u8],
    pub client_address: &'a [u8],
    pub client_port: &'a [u8],
    pub client_name: &'a [u8],
    pub reverse_client_name: &'a [u8],
    pub helo_name: &'a [u8],
    pub sasl_username: &'a [u8],
    pub queue_id: &'a [u8],
    /// The same for all requests about one message.
    pub instance: &'a [u8],
    /// The same from a mail server that is not Postfix. It changes no answer.
    pub transaction: &'a [u8],
    /// The mail server asks at RCPT and again for the whole message, and keeps `turns`.
    pub headers_follow: bool,
    pub turns: &'a [u8],
    /// The transaction has taken a recipient already. Postfix says so only after RCPT.
    pub has_recipients: bool,
    /// Addresses with commas between them.
    pub recipients: &'a [u8],
    /// Header lines in base64, one item for each `headers` attribute.
    pub headers: Vec<&'a [u8]>,
    /// The body in base64, one item for each `body` attribute. Each is decoded alone.
    pub body: Vec<&'a [u8]>,
    /// `body` holds only the start, which can show links and cannot prove a signature.
    pub is_body_cut: bool,
}

impl<'a> Request<'a> {
    pub fn is_for_whole_message(&self) -> bool {
        !self.headers.is_empty() || !self.recipients.is_empty()
    }

    /// What all requests about one message share. Empty if there is nothing.
    #[inline]
    pub fn message_name(&self) -> &'a [u8] {
        [self.instance, self.transaction]
            .into_iter()
            .find(|it| !it.is_empty())
            .unwrap_or(self.queue_id)
    }

    /// The parts of `recipients`. A comma in a quoted local part divides nothing.
    pub fn each_recipient(&self) -> impl Iterator<Item = &'a [u8]> {
        let (mut is_quoted, mut is_escaped) = (false, false);
        let divides = move |&byte: &u8| {
            is_quoted ^= byte == b'"' && !is_escaped;
            is_escaped = byte == b'\\' && !is_escaped;
            byte == b',' && !is_quoted
        };
        self.recipients.split(divides).map(<[u8]>::trim_ascii).filter(|one| !one.is_empty())
    }

    #[inline]
    fn set(&mut self, name: &[u8], value: &'a [u8]) {
        match name {
            b"protocol_state" => {
                self.is_after_recipients = matches!(value, b"DATA" | b"BDAT" | b"END-OF-MESSAGE");
                self.is_outside_message = matches!(
                    value,
                    b"CONNECT" | b"EHLO" | b"HELO" | b"XCLIENT" | b"VRFY" | b"ETRN"
                );
            }
            b"sender" => self.sender = value,
            b"recipient" => self.recipient = value,
            b"client_address" => self.client_address = value,
            b"client_port" => self.client_port = value,
            b"turns" => self.turns = value,
            b"recipient_count" => self.has_recipients = !matches!(value, b"" | b"0"),
            b"client_name" => self.client_name = value,
            b"reverse_client_name" => self.reverse_client_name = value,
            b"headers_follow" => self.headers_follow = value == b"yes",
            b"helo_name" => self.helo_name = value,
            b"sasl_username" => self.sasl_username = value,
            b"queue_id" => self.queue_id = value,
            b"transaction" => self.transaction = value,
            b"instance" => self.instance = value,
            b"recipients" => self.recipients = value,
            b"body" => self.body.push(value),
            b"body_is_cut" => self.is_body_cut = value == b"yes",
            b"headers" => self.headers.push(value),
            _ => {}
        }
    }
}

/// [`decode`], for input whose first `seen` bytes were not enough. A long line that arrives in
/// many pieces is not read again for each.
#[inline]
pub fn decode_after(seen: usize, input: &[u8]) -> Decoded<Option<Request<'_>>> {
    let is_same_line =
        input.len() < MAX_REQUEST_BYTES && memchr::memchr(b'\n', &input[seen..]).is_none();
    if is_same_line { Ok(None) } else { decode(input) }
}

/// An empty line between requests gives `None`, and wants no answer.
pub fn decode(input: &[u8]) -> Decoded<Option<Request<'_>>> {
    let window = &input[..input.len().min(MAX_REQUEST_BYTES)];
    let mut request = Request::default();
    let (mut start, mut sign, mut count) = (0, None, 0);
    for at in SEPARATORS.positions(window) {
        if window[at] == b'=' {
            sign = sign.or(Some(at));
            continue;
        }
        if without_return(&window[start..at]).is_empty() {
            return Ok(Some(((count > 0).then_some(request), at + 1)));
        }
        if count == MAX_ATTRIBUTES {
            return Err(Malformed::Expected("an empty line after the attributes"));
        }
        let sign = sign.take().ok_or(Malformed::Expected("a line like name=value"))?;
        request.set(&window[start..sign], without_return(&window[sign + 1..at]));
        (start, count) = (at + 1, count + 1);
    }
    if window.len() == MAX_REQUEST_BYTES {
        return Err(Malformed::TooLong(MAX_REQUEST_BYTES));
    }
    Ok(None)
}

/// The name and the raw value of each field in a block of header lines.
pub fn header_fields(block: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let is_folded = |&end: &usize| matches!(block.get(end + 1), Some(b' ' | b'\t'));
    let ends = memchr::memchr_iter(b'\n', block).filter(move |end| !is_folded(end));
    let mut start = 0;
    ends.chain([block.len()]).filter_map(move |end| {
        split_at_byte(block.get(std::mem::replace(&mut start, end + 1)..end)?, b':')
    })
}

/// The default is `DUNNO`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Answer {
    pub action: Option<Access>,
    pub turns: Option<String>,
    /// The request for the whole message should have `body`.
    pub wants_body: bool,
}

impl From<Access> for Answer {
    fn from(action: Access) -> Self {
        Self { action: Some(action), ..Self::default() }
    }
}

impl Answer {
    pub fn encode(&self, output: &mut Vec<u8>) {
        match &self.action {
            None => output.extend_from_slice(b"action=DUNNO\n"),
            Some(action) => _ = writeln!(output, "action={action}"),
        }
        if let Some(turns) = &self.turns {
            _ = writeln!(output, "turns={turns}");
        }
        if self.wants_body {
            output.extend_from_slice(b"wants=body\n");
        }
        output.push(b'\n');
    }
}
