//! A message on its way through the filter, line by line.

use super::event::Ticket;
use super::policy::Reply;
use crate::protocol::split_at_byte;

/// In base64 and with the recipients it fits into a policy request.
pub const MAX_CONTENT_BYTES: usize = 1 << 20;

/// What smtpd's own `junk` adds, and what its `maildir junk` looks for.
const JUNK_HEADER: &str = "X-Spam: Yes";

#[derive(Default)]
pub struct Message {
    pub wants_body: bool,
    /// A copy for the daemon.
    content: Content,
    state: State,
}

#[derive(Default)]
pub struct Content {
    pub header: Vec<u8>,
    pub body: Vec<u8>,
    pub is_cut: bool,
}

/// The header stays open for a tag, so all after it is held back until the daemon replies.
enum State {
    /// Lines are passed on at once, but for forged tags.
    InHeader {
        is_in_forged_tag: bool,
    },
    InBody {
        held: Vec<u8>,
    },
    Waiting {
        ticket: Ticket,
        held: Vec<u8>,
    },
    /// smtpd takes a refusal only after the last line.
    Judged {
        refusal: Option<String>,
    },
}

impl Default for State {
    fn default() -> Self {
        Self::InHeader { is_in_forged_tag: false }
    }
}

impl Message {
    /// Returns what the daemon is to see, if this line completes it.
    pub fn take_line(
        &mut self,
        ticket: Ticket,
        line: &[u8],
        tag_header: &str,
        output: &mut Vec<u8>,
    ) -> Option<Content> {
        let (content, unstuffed) = (&mut self.content, line.strip_prefix(b".").unwrap_or(line));
        match &mut self.state {
            State::InHeader { .. } if matches!(line, b"" | b".") => {
                let mut held = Vec::new();
                ticket.put_line(line, &mut held);
                if line == b"." || !self.wants_body {
                    return self.ask(ticket, held);
                }
                self.state = State::InBody { held };
            }
            State::InHeader { is_in_forged_tag } => {
                if !matches!(unstuffed, [b' ' | b'\t', ..]) {
                    *is_in_forged_tag = split_at_byte(unstuffed, b':').is_some_and(|(name, _)| {
                        name.trim_ascii().eq_ignore_ascii_case(tag_header.as_bytes())
                    });
                }
                if !*is_in_forged_tag {
                    ticket.put_line(line, output);
                }
                content.header.extend([unstuffed, b"\n"].into_iter().flatten());
                if content.header.len() > MAX_CONTENT_BYTES {
                    let refusal = "552 5.3.4 The message header is too large to be checked";
                    (*content, self.state) =
                        (Content::default(), State::Judged { refusal: Some(refusal.into()) });
                }
            }
            State::InBody { held } => {
                ticket.put_line(line, held);
                content.is_cut =
                    content.header.len() + content.body.len() + unstuffed.len() > MAX_CONTENT_BYTES;
                if line == b"." || content.is_cut {
                    let held = std::mem::take(held);
                    return self.ask(ticket, held);
                }
                content.body.extend([unstuffed, b"\r\n"].into_iter().flatten());
            }
            State::Waiting { held, .. } => ticket.put_line(line, held),
            State::Judged { .. } => ticket.put_line(line, output),
        }
        None
    }

    fn ask(&mut self, ticket: Ticket, held: Vec<u8>) -> Option<Content> {
        self.state = State::Waiting { ticket, held };
        Some(std::mem::take(&mut self.content))
    }

    pub fn resume(&mut self, reply: &Reply, tag_header: &str, output: &mut Vec<u8>) {
        let State::Waiting { ticket, held } = &mut self.state else { return };
        let mut add = |line: &str| ticket.put_line(line.as_bytes(), output);
        reply.tag.iter().for_each(|tag| add(tag));
        if reply.is_quarantined {
            add(&format!("{tag_header}: quarantined"));
            add(JUNK_HEADER);
        }
        output.append(held);
        self.state = State::Judged { refusal: reply.refusal.clone() };
    }

    pub fn into_refusal(self) -> Option<String> {
        match self.state {
            State::Judged { refusal } => refusal,
            _ => None,
        }
    }
}
