//! What the filter sends.

use super::Options;
use crate::verdict::SmtpReply;

/// A packet for the mail server. Edits are allowed only at the end of a message, and a verdict must
/// follow them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Response<'a> {
    Negotiate(Options),
    Continue,
    /// No objection, and no more events for this message.
    Accept,
    /// No more of the body.
    Skip,
    Refuse(&'a SmtpReply),
    /// A refusal for a mail server that does not read the reply as a format string.
    RefuseVerbatim(&'a SmtpReply),
    Discard,
    AddHeader {
        name: &'a str,
        value: &'a str,
    },
    /// `index` counts the headers of that name, from 1.
    RemoveHeader {
        name: &'a str,
        index: u32,
    },
    Quarantine(&'a str),
}

impl Response<'_> {
    pub fn encode(self, output: &mut Vec<u8>) {
        let start = output.len();
        output.extend_from_slice(&[0, 0, 0, 0, self.letter()]);
        match self {
            Self::Continue | Self::Accept | Self::Skip | Self::Discard => {}
            Self::Negotiate(options) => options.write(output),
            // The mail server reads the reply as a format string.
            Self::Refuse(reply) => put_string(reply.to_string().replace('%', "%%"), output),
            Self::RefuseVerbatim(reply) => put_string(reply.to_string(), output),
            Self::AddHeader { name, value } => {
                put_string(name, output);
                put_string(value, output);
            }
            Self::RemoveHeader { name, index } => {
                output.extend_from_slice(&index.to_be_bytes());
                put_string(name, output);
                put_string("", output);
            }
            Self::Quarantine(reason) => put_string(reason, output),
        }
        let length = (output.len() - start - 4) as u32;
        output[start..start + 4].copy_from_slice(&length.to_be_bytes());
    }

    fn letter(self) -> u8 {
        match self {
            Self::Negotiate(_) => b'O',
            Self::Continue => b'c',
            Self::Accept => b'a',
            Self::Skip => b's',
            Self::Refuse(_) | Self::RefuseVerbatim(_) => b'y',
            Self::Discard => b'd',
            Self::AddHeader { .. } => b'h',
            Self::RemoveHeader { .. } => b'm',
            Self::Quarantine(_) => b'q',
        }
    }
}

fn put_string(text: impl AsRef<[u8]>, output: &mut Vec<u8>) {
    output.extend_from_slice(text.as_ref());
    output.push(0);
}
