//! Postfix's policy delegation: `name=value` lines, then an empty line.
//!
#![doc = include_str!("policy.md")]

use std::io::Write;

use super::access::Access;
use super::{Decoded, Malformed, decode_line, split_at_byte, without_return};
use crate::scan::ByteSet;

/// The most of a request that is held; only its body may go on past this. It fits the largest
/// header block that Exim accepts, 1 MiB, in base64.
pub const MAX_REQUEST_BYTES: usize = 2 << 20;
/// How much base64 of a body is decoded at a time. It must be a multiple of four.
pub const BODY_PIECE_BYTES: usize = 64 << 10;
/// The most attributes of a request. Postfix sends about 35.
pub const MAX_ATTRIBUTES: usize = 256;
/// Completes a request that a client ended by closing its side instead.
pub const TERMINATOR: &[u8] = b"\n\n";

const BODY_PREFIX: &[u8] = b"body=";
const SEPARATORS: ByteSet = ByteSet::of(&[b'\n'..=b'\n', b'='..=b'=']);

/// The attributes that bloomgate reads. An absent attribute is empty.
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
    /// Postfix's ID for the message, which all its requests about that message share.
    pub instance: &'a [u8],
    /// Another mail server's ID for the message. It is only for the history.
    pub transaction: &'a [u8],
    /// The mail server asks at RCPT and again for the whole message, and keeps `turns`.
    pub headers_follow: bool,
    /// The state of the connection's splits, as the last answer gave it.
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
    /// The mail server will repeat the request with the whole body if the answer wants it.
    pub is_body_on_request: bool,
    /// The body goes on past [`MAX_REQUEST_BYTES`], and a [`BodyDecoder`] must read the rest.
    pub is_unfinished: bool,
}

impl<'a> Request<'a> {
    pub fn is_for_whole_message(&self) -> bool {
        (!self.headers.is_empty() || !self.recipients.is_empty()) && !self.is_outside_message
    }

    /// The ID that all requests about one message share. It is empty if the request has none.
    #[inline]
    pub fn transaction_id(&self) -> &'a [u8] {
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
            b"body_on_request" => self.is_body_on_request = value == b"yes",
            b"headers" => self.headers.push(value),
            _ => {}
        }
    }
}

/// Calls [`decode`] only if a line has ended after the first `seen` bytes, which were not enough.
/// So a long line that arrives in many pieces is not read again for each.
#[inline]
pub fn decode_after(seen: usize, input: &[u8]) -> Decoded<Option<Request<'_>>> {
    let is_same_line =
        input.len() < MAX_REQUEST_BYTES && memchr::memchr(b'\n', &input[seen..]).is_none();
    if is_same_line { Ok(None) } else { decode(input) }
}

/// Decodes the first request. An empty line between requests gives `None`, and wants no answer.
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
    if window.len() < MAX_REQUEST_BYTES {
        return Ok(None);
    }
    let is_in_body = !request.body.is_empty() || window[start..].starts_with(BODY_PREFIX);
    if !is_in_body || !request.is_for_whole_message() {
        return Err(Malformed::TooLong(MAX_REQUEST_BYTES));
    }
    Ok(Some((Some(Request { is_unfinished: true, ..request }), start)))
}

/// Decodes the rest of an [unfinished](Request::is_unfinished) request, piece by piece.
#[derive(Default)]
pub struct BodyDecoder {
    /// The last piece ended within a line.
    is_in_value: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BodyEvent<'a> {
    /// Base64 that can be decoded alone.
    Piece(&'a [u8]),
    /// The value of `body_is_cut`.
    IsCut(bool),
    EndOfRequest,
}

impl BodyDecoder {
    /// Decodes the next event. The first `seen` bytes were not enough for the last call.
    pub fn decode<'a>(&mut self, seen: usize, input: &'a [u8]) -> Decoded<BodyEvent<'a>> {
        let start = match self.is_in_value {
            true => 0,
            false if input.starts_with(BODY_PREFIX) => BODY_PREFIX.len(),
            false => return decode_after_body(input),
        };
        let window = &input[..input.len().min(start + BODY_PIECE_BYTES)];
        let line_end = memchr::memchr(b'\n', &window[seen..]).map(|at| seen + at);
        let (piece, length) = match line_end {
            Some(end) => (without_return(&window[start..end]), end + 1),
            None if window.len() == start + BODY_PIECE_BYTES => (&window[start..], window.len()),
            None => return Ok(None),
        };
        self.is_in_value = line_end.is_none();
        Ok(Some((BodyEvent::Piece(piece), length)))
    }
}

/// Decodes a line that follows a long body. Any other attribute would come too late to count.
fn decode_after_body(input: &[u8]) -> Decoded<BodyEvent<'static>> {
    const MAX_LINE_BYTES: usize = 64;
    const MISPLACED: Malformed = Malformed::Expected("a long body after all other attributes");
    let Some((line, length)) = decode_line(input, MAX_LINE_BYTES).map_err(|_| MISPLACED)? else {
        return Ok(None);
    };
    let event = match line.strip_prefix(b"body_is_cut=") {
        Some(value) => BodyEvent::IsCut(value == b"yes"),
        None if line.is_empty() => BodyEvent::EndOfRequest,
        None => return Err(MISPLACED),
    };
    Ok(Some((event, length)))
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

/// The answer to a request. The default is `DUNNO`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Answer {
    pub action: Option<Access>,
    /// The state of the connection's splits, which the client sends back with its next request.
    pub turns: Option<String>,
    /// The next request for the whole message should have `body`.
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
