//! The lines that smtpd writes, and those it takes back.

use std::io::Write;
use std::net::IpAddr;

use super::ClientId;
use crate::protocol::{ip_address, split_at_byte};

/// The length of what stands before each line of a message that the filter passes on.
pub const DATA_LINE_PREFIX_BYTES: usize = "filter-dataline|".len() + 2 * "0123456789abcdef|".len();
/// Up to protocol 0.6 smtpd silently cuts what a filter writes at 2,047 bytes, with the prefix.
const MAX_OLD_LINE_BYTES: usize = 2047 - DATA_LINE_PREFIX_BYTES;

pub struct Line<'a> {
    pub client: ClientId,
    pub event: Event<'a>,
}

pub enum Event<'a> {
    Connected {
        address: Option<IpAddr>,
        reverse_name: &'a [u8],
        is_confirmed: bool,
    },
    Identified {
        helo: &'a [u8],
    },
    LoggedIn {
        user: &'a [u8],
    },
    Disconnected,
    Begun {
        queue_id: &'a [u8],
    },
    RecipientAccepted(&'a [u8]),
    /// smtpd waits for a response.
    Request(Ticket, Phase<'a>),
}

pub enum Phase<'a> {
    Sender(&'a [u8]),
    Recipient(&'a [u8]),
    /// Dot-stuffed; a lone dot ends the message.
    DataLine(&'a [u8]),
    Commit,
    Other,
}

/// The session ID and token of a request, which its response must repeat.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    pub client: ClientId,
    token: u64,
    /// Protocol 0.6 or older, which is OpenSMTPD before 7.4.
    is_old: bool,
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn next(&mut self) -> &'a [u8] {
        let field;
        (field, self.0) = split_at_byte(self.0, b'|').unwrap_or((self.0, &[]));
        field
    }

    fn next_number(&mut self) -> Option<u64> {
        u64::from_str_radix(str::from_utf8(self.next()).ok()?, 16).ok()
    }
}

impl<'a> Line<'a> {
    /// Gives `None` for a line that means nothing to this filter.
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let mut fields = Fields(line);
        let [kind, version, _time, _subsystem, name] = std::array::from_fn(|_| fields.next());
        let client = ClientId(fields.next_number()?);
        let is_old = matches!(version, [b'0', b'.', b'0'..=b'6']);
        let event = match kind {
            b"report" => Event::reported(name, fields, is_old)?,
            b"filter" => {
                let ticket = Ticket { client, token: fields.next_number()?, is_old };
                Event::Request(ticket, Phase::named(name, fields.0))
            }
            _ => return None,
        };
        Some(Self { client, event })
    }
}

impl<'a> Event<'a> {
    fn reported(name: &[u8], mut fields: Fields<'a>, is_old: bool) -> Option<Self> {
        Some(match name {
            b"link-connect" => {
                let [name, check, source] = std::array::from_fn(|_| fields.next());
                let reverse_name = if name == b"<unknown>" { &[] } else { name };
                let address = without_port(source).and_then(ip_address);
                Self::Connected { address, reverse_name, is_confirmed: check == b"pass" }
            }
            b"link-identify" => Self::Identified { helo: split_at_byte(fields.0, b'|')?.1 },
            b"link-auth" if is_old => Self::LoggedIn { user: fields.0.strip_suffix(b"|pass")? },
            b"link-auth" => Self::LoggedIn { user: fields.0.strip_prefix(b"pass|")? },
            b"link-disconnect" => Self::Disconnected,
            b"tx-begin" => Self::Begun { queue_id: fields.next() },
            b"tx-rcpt" => {
                let result_and_address = split_at_byte(fields.0, b'|')?.1;
                Self::RecipientAccepted(mailbox(result_and_address.strip_prefix(b"ok|")?))
            }
            _ => return None,
        })
    }
}

impl<'a> Phase<'a> {
    fn named(name: &[u8], text: &'a [u8]) -> Self {
        match name {
            b"mail-from" => Self::Sender(mailbox(text)),
            b"rcpt-to" => Self::Recipient(mailbox(text)),
            b"data-line" => Self::DataLine(text),
            b"commit" => Self::Commit,
            _ => Self::Other,
        }
    }
}

/// Returns the address in `192.0.2.1:25` or `[2001:db8::1]:25`.
fn without_port(source: &[u8]) -> Option<&[u8]> {
    let host = &source[..memchr::memrchr(b':', source)?];
    Some(host.strip_prefix(b"[").and_then(|rest| rest.strip_suffix(b"]")).unwrap_or(host))
}

/// Drops a source route. Filters see an address as it was typed, but smtpd drops all up to a colon.
fn mailbox(typed: &[u8]) -> &[u8] {
    let local = &typed[..memchr::memrchr(b'@', typed).unwrap_or(typed.len())];
    memchr::memchr(b':', local).map_or(typed, |colon| &typed[colon + 1..])
}

impl Ticket {
    /// Lets the command proceed, unless there is a refusal such as `550 5.7.1 text`.
    pub fn put_result(self, refusal: Option<&str>, output: &mut Vec<u8>) {
        match refusal {
            Some(reply) => self.put("filter-result", &[b"reject|", reply.as_bytes()], output),
            None => self.put("filter-result", &[b"proceed"], output),
        }
    }

    /// Passes on a line of the message. A line that smtpd would cut is folded, at a blank if it has
    /// one.
    pub fn put_line(self, mut line: &[u8], output: &mut Vec<u8>) {
        let is_blank = |byte: &u8| matches!(byte, b' ' | b'\t');
        let mut indent: &[u8] = b"";
        while self.is_old && indent.len() + line.len() > MAX_OLD_LINE_BYTES {
            let room = MAX_OLD_LINE_BYTES - indent.len();
            // The first piece must not be empty or a lone dot, which would each end something.
            let end = line[..=room].iter().rposition(is_blank).filter(|&at| at > 1).unwrap_or(room);
            self.put("filter-dataline", &[indent, &line[..end]], output);
            line = &line[end..];
            indent = if is_blank(&line[0]) { b"" } else { b" " };
        }
        self.put("filter-dataline", &[indent, line], output);
    }

    fn put(self, kind: &str, parts: &[&[u8]], output: &mut Vec<u8>) {
        _ = write!(output, "{kind}|{:016x}|{:016x}|", self.client.0, self.token);
        parts.iter().for_each(|part| output.extend_from_slice(part));
        output.push(b'\n');
    }
}
