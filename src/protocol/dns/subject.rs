//! What a name in the zone stands for.

use data_encoding::BASE32_NOPAD_NOCASE;
use hickory_proto::rr::RecordType;

use super::query::MAX_NAME_BYTES;
use super::{Answer, Query, Zone};
use crate::action::Action;
use crate::address::{Digest, HashKind};

const SHA1_HEX_DIGITS: usize = 40;
const SHA256_BASE32_DIGITS: usize = 52;

/// Room for the text of a name.
pub type NameBuffer = [u8; MAX_NAME_BYTES];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject<'a> {
    /// No list needs to be asked.
    Settled(Answer<'static>),
    Domain(&'a str),
    Mailbox(Digest),
}

impl Zone {
    pub fn subject<'a>(&self, query: &Query, buffer: &'a mut NameBuffer) -> Subject<'a> {
        if let Some(fault) = query.fault {
            return Subject::Settled(Answer::Error(fault));
        }
        let asks_for_listing =
            matches!(query.record_type, RecordType::A | RecordType::TXT | RecordType::ANY);
        let text = match self.labels_before(query.name()) {
            None => return Subject::Settled(Answer::REFUSED),
            Some([]) => return Subject::Settled(Answer::Apex),
            Some(labels) => dotted(labels, buffer).filter(|_| asks_for_listing),
        };
        // The test entries of RFC 5782, by which clients tell that a list is alive.
        match text {
            Some("test" | "2.0.0.127") => {
                Subject::Settled(Answer::Listed { action: Action::Reject, text: "Test entry" })
            }
            Some("1.0.0.127") => Subject::Settled(Answer::NoSuchName),
            Some("invalid" | "_email") | None => Subject::Settled(Answer::NoData),
            Some(text) => hash(text.strip_suffix("._email").unwrap_or(text))
                .map_or(Subject::Domain(text), Subject::Mailbox),
        }
    }

    /// The part of a name before the zone's, if it is in the zone.
    pub(super) fn labels_before<'a>(&self, name: &'a [u8]) -> Option<&'a [u8]> {
        let (labels, end) = name.split_at(name.len().checked_sub(self.name.len())?);
        let mut at = 0;
        while let Some(&length) = labels.get(at) {
            at += 1 + usize::from(length);
        }
        (at == labels.len() && end.eq_ignore_ascii_case(&self.name)).then_some(labels)
    }
}

/// In lower case. A label may hold any byte, even a dot; such a name is nobody's domain.
fn dotted<'a>(labels: &[u8], buffer: &'a mut NameBuffer) -> Option<&'a str> {
    let is_usual = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | 0x80..);
    let text = &mut buffer[..labels.len()];
    text.copy_from_slice(labels);
    let mut rest = &mut *text;
    while let [length, after @ ..] = rest {
        let (label, after) = after.split_at_mut(usize::from(*length));
        if !label.iter().all(is_usual) {
            return None;
        }
        (*length, rest) = (b'.', after);
    }
    text.make_ascii_lowercase();
    str::from_utf8(&text[1..]).ok()
}

fn hash(label: &str) -> Option<Digest> {
    match label.len() {
        SHA1_HEX_DIGITS => Digest::from_hex(label),
        SHA256_BASE32_DIGITS => {
            let mut bytes = [0; HashKind::Sha256.bytes()];
            BASE32_NOPAD_NOCASE.decode_mut(label.as_bytes(), &mut bytes).ok()?;
            Digest::from_bytes(&bytes)
        }
        _ => None,
    }
}
