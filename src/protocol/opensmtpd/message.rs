//! A message on its way through the filter, line by line.
//!
//! The daemon is first asked about the header alone. If it wants the body, it is asked again at the
//! end of the message. Until its verdict the body is held back, since a tag goes into the header.

use super::event::{DATA_LINE_PREFIX_BYTES, Ticket};
use super::policy::Reply;
use crate::protocol::split_at_byte;

/// The largest header. In base64 and with the recipients, it fits into a policy request.
pub const MAX_HEADER_BYTES: usize = 1 << 20;

/// What smtpd's own `junk` adds, and what its `maildir junk` looks for.
const JUNK_HEADER: &str = "X-Spam: Yes";

#[derive(Default)]
pub struct Message {
    /// A copy of the header for the daemon.
    header: Vec<u8>,
    /// Where the first line of `header` begins that is no header field. Some mail readers show the
    /// rest as text, so the daemon also gets it at the end of the body.
    text_start: Option<usize>,
    held: HeldLines,
    state: State,
}

/// What the daemon is to see of a message.
pub struct Content {
    pub header: Vec<u8>,
    pub body: Option<Vec<u8>>,
}

enum State {
    /// Lines are passed on at once, but for forged tags.
    InHeader { is_in_forged_tag: bool },
    /// The daemon has been asked about the header.
    HeaderSent(Ticket),
    /// The daemon wants the body, which has not ended yet.
    InBody(Ticket),
    /// The daemon has been asked about the whole message.
    BodySent(Ticket),
    /// A refusal waits here, since smtpd takes one only after the last line.
    Judged { refusal: Option<String> },
}

impl Default for State {
    fn default() -> Self {
        Self::InHeader { is_in_forged_tag: false }
    }
}

/// The line that ends the header and all lines after it, dot-stuffed as smtpd sent them.
#[derive(Default)]
struct HeldLines {
    /// Each line ends in LF.
    text: Vec<u8>,
    count: usize,
    /// The lone dot that ends the message has come.
    is_complete: bool,
}

impl HeldLines {
    fn push(&mut self, line: &[u8]) {
        self.text.extend_from_slice(line);
        self.text.push(b'\n');
        self.count += 1;
        self.is_complete = line == b".";
    }

    fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.text.split(|&byte| byte == b'\n').take(self.count)
    }

    /// The body as its sender wrote it.
    fn body(&self) -> Vec<u8> {
        let mut body = Vec::with_capacity(self.text.len() + self.count);
        for line in self.iter().skip(1).take_while(|line| *line != b".") {
            body.extend_from_slice(unstuffed(line));
            body.extend_from_slice(b"\r\n");
        }
        body
    }
}

fn unstuffed(line: &[u8]) -> &[u8] {
    line.strip_prefix(b".").unwrap_or(line)
}

/// Whether the line begins with a field's name. A link's scheme is none.
fn is_header_field(line: &[u8]) -> bool {
    split_at_byte(line, b':').is_some_and(|(name, value)| {
        name.trim_ascii_end().iter().all(u8::is_ascii_graphic) && !value.starts_with(b"//")
    })
}

impl Message {
    /// Takes the next line. Returns the content to ask about, if this line completes it.
    pub fn take_line(
        &mut self,
        ticket: Ticket,
        line: &[u8],
        tag_header: &str,
        output: &mut Vec<u8>,
    ) -> Option<Content> {
        match &mut self.state {
            State::InHeader { .. } if matches!(line, b"" | b".") => {
                self.held.push(line);
                self.state = State::HeaderSent(ticket);
                return Some(Content { header: self.header.clone(), body: None });
            }
            State::InHeader { is_in_forged_tag } => {
                let text = unstuffed(line);
                if !matches!(text, [b' ' | b'\t', ..]) {
                    let name = split_at_byte(text, b':').map(|(name, _)| name.trim_ascii());
                    *is_in_forged_tag =
                        name.is_some_and(|name| name.eq_ignore_ascii_case(tag_header.as_bytes()));
                    if !is_header_field(text) {
                        self.text_start.get_or_insert(self.header.len());
                    }
                }
                if !*is_in_forged_tag {
                    ticket.put_line(line, output);
                }
                self.header.extend_from_slice(text);
                self.header.push(b'\n');
                if self.header.len() > MAX_HEADER_BYTES {
                    let refusal = "552 5.3.4 The message header is too large to be checked";
                    self.set_verdict(Some(refusal.into()));
                }
            }
            State::HeaderSent(_) | State::InBody(_) | State::BodySent(_) => self.held.push(line),
            State::Judged { .. } => ticket.put_line(line, output),
        }
        self.whole_content()
    }

    /// Takes the daemon's reply. Returns the content to ask about next, if it wants a body that has
    /// already ended.
    pub fn resume(
        &mut self,
        reply: &Reply,
        tag_header: &str,
        output: &mut Vec<u8>,
    ) -> Option<Content> {
        match self.state {
            State::HeaderSent(ticket) if reply.wants_body => self.state = State::InBody(ticket),
            State::HeaderSent(ticket) | State::BodySent(ticket) => {
                let mut add = |line: &str| ticket.put_line(line.as_bytes(), output);
                reply.tag.iter().for_each(|tag| add(tag));
                if reply.is_quarantined {
                    add(&format!("{tag_header}: quarantined"));
                    add(JUNK_HEADER);
                }
                self.held.iter().for_each(|line| ticket.put_line(line, output));
                self.set_verdict(reply.refusal.clone());
            }
            _ => {}
        }
        self.whole_content()
    }

    /// Returns the whole message once, as soon as the daemon wants its body and that has ended.
    fn whole_content(&mut self) -> Option<Content> {
        match self.state {
            State::InBody(ticket) if self.held.is_complete => {
                self.state = State::BodySent(ticket);
                let header = std::mem::take(&mut self.header);
                let mut body = self.held.body();
                body.extend_from_slice(&header[self.text_start.unwrap_or(header.len())..]);
                Some(Content { header, body: Some(body) })
            }
            _ => None,
        }
    }

    fn set_verdict(&mut self, refusal: Option<String>) {
        *self = Self { state: State::Judged { refusal }, ..Self::default() };
    }

    /// The memory that the held lines take when they are passed on.
    pub fn held_bytes(&self) -> usize {
        self.held.text.len() + self.held.count * DATA_LINE_PREFIX_BYTES
    }

    /// Drops a body that is still arriving, and defers the message.
    pub fn defer_for_memory(&mut self, output: &mut Vec<u8>) {
        if let State::InBody(ticket) = self.state {
            // Without the line that ends the header, smtpd would refuse the message for good.
            ticket.put_line(b"", output);
            self.set_verdict(Some("451 4.3.1 Too many large messages are under way".into()));
        }
    }

    pub fn into_refusal(self) -> Option<String> {
        match self.state {
            State::Judged { refusal } => refusal,
            _ => None,
        }
    }
}
