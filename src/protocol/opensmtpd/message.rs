//! A message on its way through the filter, line by line.

use super::event::Ticket;
use super::policy::Reply;
use crate::protocol::split_at_byte;

/// In base64 and with the recipients it fits into a policy request.
pub const MAX_HEADER_BYTES: usize = 1 << 20;

/// What smtpd's own `junk` adds, and what its `maildir junk` looks for.
const JUNK_HEADER: &str = "X-Spam: Yes";

pub enum Message {
    /// Lines are passed on at once, but for forged tags, and a copy is kept for the daemon.
    InHeader { header: Vec<u8>, is_in_forged_tag: bool },
    /// The header stays open for a tag, so all after it is held back until the daemon replies.
    Waiting { ticket: Ticket, held: Vec<u8> },
    /// smtpd takes a refusal only after the last line.
    Judged { refusal: Option<String> },
}

impl Default for Message {
    fn default() -> Self {
        Self::InHeader { header: Vec::new(), is_in_forged_tag: false }
    }
}

impl Message {
    /// Returns the header if this line ends it.
    pub fn take_line(
        &mut self,
        ticket: Ticket,
        line: &[u8],
        tag_header: &str,
        output: &mut Vec<u8>,
    ) -> Option<Vec<u8>> {
        match self {
            Self::InHeader { header, .. } if matches!(line, b"" | b".") => {
                let (header, mut held) = (std::mem::take(header), Vec::new());
                ticket.put_line(line, &mut held);
                *self = Self::Waiting { ticket, held };
                return Some(header);
            }
            Self::InHeader { header, is_in_forged_tag } => {
                let unstuffed = line.strip_prefix(b".").unwrap_or(line);
                if !matches!(unstuffed, [b' ' | b'\t', ..]) {
                    *is_in_forged_tag = split_at_byte(unstuffed, b':').is_some_and(|(name, _)| {
                        name.trim_ascii().eq_ignore_ascii_case(tag_header.as_bytes())
                    });
                }
                if !*is_in_forged_tag {
                    ticket.put_line(line, output);
                }
                header.extend_from_slice(unstuffed);
                header.push(b'\n');
                if header.len() > MAX_HEADER_BYTES {
                    let refusal = "552 5.3.4 The message header is too large to be checked";
                    *self = Self::Judged { refusal: Some(refusal.into()) };
                }
            }
            Self::Waiting { held, .. } => ticket.put_line(line, held),
            Self::Judged { .. } => ticket.put_line(line, output),
        }
        None
    }

    pub fn resume(&mut self, reply: &Reply, tag_header: &str, output: &mut Vec<u8>) {
        let Self::Waiting { ticket, held } = self else { return };
        let mut add = |line: &str| ticket.put_line(line.as_bytes(), output);
        reply.tag.iter().for_each(|tag| add(tag));
        if reply.is_quarantined {
            add(&format!("{tag_header}: quarantined"));
            add(JUNK_HEADER);
        }
        output.append(held);
        *self = Self::Judged { refusal: reply.refusal.clone() };
    }

    pub fn into_refusal(self) -> Option<String> {
        match self {
            Self::Judged { refusal } => refusal,
            _ => None,
        }
    }
}
