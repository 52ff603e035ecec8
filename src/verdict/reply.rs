//! SMTP replies for verdicts, and making untrusted text safe to print.

use std::borrow::Cow;
use std::fmt::{self, Write};
use std::num::ParseIntError;
use std::str::FromStr;

use serde::{Deserialize, Serialize, Serializer};

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use super::{Hit, Origin};
use crate::action::Action;
use crate::entry::Field;
use crate::scan::ByteSet;

/// The longest text of a reply. With the codes, the reference and what the mail server adds, it
/// stays within SMTP's 512 bytes.
const MAX_TEXT_BYTES: usize = 300;

/// A random number that stands in both the reply and the log line, so that a bounce can be traced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub struct Reference(pub u64);

impl Reference {
    pub fn random() -> Self {
        Self(fastrand::u64(..1 << 40))
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        data_encoding::HEXUPPER.encode_write(&self.0.to_be_bytes()[3..], f)
    }
}

impl FromStr for Reference {
    type Err = ParseIntError;

    fn from_str(hex: &str) -> Result<Self, Self::Err> {
        u64::from_str_radix(hex, 16).map(Self)
    }
}

/// Serializes as the printed text, or as a number in a binary format.
impl Serialize for Reference {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        if out.is_human_readable() { out.collect_str(self) } else { out.serialize_u64(self.0) }
    }
}

/// A refusal. It prints as `550 5.7.1 text`: one printable line, with both codes of one class.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SmtpReply {
    pub code: u16,
    pub status: String,
    pub text: String,
}

impl SmtpReply {
    /// The reply for a hit. The codes matter for reject and defer; other actions use only the text.
    pub fn for_hit(hit: &Hit, reference: Reference) -> Self {
        let usual = if hit.action == Action::Defer { 450 } else { 550 };
        let code = hit.reply.code.filter(|code| code / 100 == usual / 100).unwrap_or(usual);
        let (detail, text) = split_status(&hit.reply.text).unwrap_or(("7.1", &hit.reply.text));
        let mut whole = String::with_capacity(128);
        match text {
            "" => whole.extend([hit.field.title(), " ", &refused_value(hit), " is blocked"]),
            text => whole += &printable(text),
        }
        _ = write!(whole, " (ref {reference})");
        Self { code, status: [if code < 500 { "4." } else { "5." }, detail].concat(), text: whole }
    }

    /// The temporary failure for a mail whose verdict is unknown.
    pub fn unknown(reference: Reference) -> Self {
        let text = format!("The sender could not be checked, try again later (ref {reference})");
        Self { code: 451, status: "4.3.0".into(), text }
    }
}

fn refused_value(hit: &Hit) -> Cow<'_, str> {
    match (hit.field, &hit.origin) {
        (Field::Header, Origin::Header(name)) => printable(name),
        (Field::Name | Field::Subject, _) => format!("\"{}\"", printable(&hit.value)).into(),
        _ => hit.printable_value(),
    }
}

impl Hit {
    /// The value as one short line, fit for a reply or a header. Only a client that has put UTF-8
    /// in the envelope is known to take it, so other values are ASCII.
    pub fn printable_value(&self) -> Cow<'_, str> {
        let value = &*self.value;
        if value.is_ascii() || !matches!(self.field, Field::Sender | Field::Link) {
            printable(value)
        } else if self.origin == Origin::Envelope {
            short_line(value.chars(), |c| c.is_alphanumeric() || is_combining_mark(c)).into()
        } else {
            // Do not strip accents here: the result would be somebody else's address.
            let (local, domain) = value.split_at(value.rfind('@').map_or(0, |at| at + 1));
            let domain = idna::domain_to_ascii(domain).unwrap_or_else(|_| domain.into());
            short_line(local.chars().chain(domain.chars()), |_| false).into()
        }
    }
}

impl fmt::Display for SmtpReply {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {} {}", self.code, self.status, self.text)
    }
}

/// Splits `5.7.1 text` into `7.1` and `text`.
fn split_status(text: &str) -> Option<(&str, &str)> {
    let (status, rest) = text.split_once(' ').unwrap_or((text, ""));
    let detail = status.strip_prefix(['4', '5'])?.strip_prefix('.')?;
    let is_number =
        |part: &str| (1..=3).contains(&part.len()) && part.bytes().all(|b| b.is_ascii_digit());
    let (subject, item) = detail.split_once('.')?;
    (is_number(subject) && is_number(item)).then_some((detail, rest.trim_start()))
}

/// Makes untrusted text one short line of printable ASCII, fit for a reply or a header. Letters
/// lose their accents.
pub fn printable(text: &str) -> Cow<'_, str> {
    if text.len() <= MAX_TEXT_BYTES && is_plain(text) {
        return text.into();
    }
    short_line(text.nfkd().filter(|&c| !is_combining_mark(c)), |_| false).into()
}

/// Cuts the text to length and escapes control characters. Characters beyond ASCII become `?`,
/// unless `is_kept` holds.
fn short_line(text: impl Iterator<Item = char>, is_kept: fn(char) -> bool) -> String {
    let mut line = String::new();
    for c in text {
        if line.len() >= MAX_TEXT_BYTES {
            line.push_str("...");
            break;
        }
        match c {
            _ if c.is_ascii_control() => line.extend(c.escape_default()),
            _ if c.is_ascii() || is_kept(c) => line.push(c),
            _ => line.push('?'),
        }
    }
    line
}

#[inline]
fn is_plain(text: &str) -> bool {
    const UNPRINTABLE: ByteSet = ByteSet::other_than(&[b' '..=b'~']);
    !UNPRINTABLE.occurs_in(text)
}

/// Escapes the tabs, line breaks and control codes in untrusted text, which a terminal would obey.
#[inline]
pub fn one_line(text: &str) -> Cow<'_, str> {
    if is_plain(text) {
        return text.into();
    }
    let is_bidi_control = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        match c.is_control() || is_bidi_control(c) {
            true => line.extend(c.escape_default()),
            false => line.push(c),
        }
    }
    line.into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::action::Reply;
    use crate::verdict::Citation;

    fn hit(action: Action, code: Option<u16>, text: &'static str) -> Hit {
        Hit {
            field: Field::Sender,
            matched: None,
            value: "a\r\n@bü.test".into(),
            origin: Origin::Envelope,
            unwrapped: None,
            citation: Citation { list: "l".into(), entry: "e".into(), source: "s".into(), line: 1 },
            key: Default::default(),
            action,
            reply: Reply { code, text: text.into() },
            is_for_recipient: false,
        }
    }

    fn reply(action: Action, code: Option<u16>, text: &'static str) -> String {
        SmtpReply::for_hit(&hit(action, code, text), Reference(1)).to_string()
    }

    #[test]
    fn only_the_envelope_is_echoed_in_utf8_and_all_else_is_readable_ascii() {
        let from = || Origin::Header("From".into());
        for (field, origin, value, shown) in [
            (Field::Sender, Origin::Envelope, "jörg@bücher.test", "jörg@bücher.test"),
            (Field::Sender, Origin::Envelope, "\u{202e}用户\u{85}@a.test", "?用户?@a.test"),
            (Field::Sender, from(), "jörg@bücher.test", "j?rg@xn--bcher-kva.test"),
            (Field::Link, Origin::Body, "bücher.test", "xn--bcher-kva.test"),
            (Field::Name, from(), "Jörg Ｍ. 李", "\"Jorg M. ?\""),
        ] {
            let hit = Hit { field, origin, value: value.into(), ..hit(Action::Reject, None, "") };
            assert_eq!(refused_value(&hit), shown);
        }
        assert_eq!(reply(Action::Reject, None, "Refusé"), "550 5.7.1 Refuse (ref 0000000001)");
    }

    #[test]
    fn both_codes_follow_the_action() {
        assert_eq!(reply(Action::Reject, Some(554), "5.1.8 no"), "554 5.1.8 no (ref 0000000001)");
        assert_eq!(reply(Action::Defer, Some(554), "5.1.8 no"), "450 4.1.8 no (ref 0000000001)");
        assert_eq!(reply(Action::Reject, None, "5.x no"), "550 5.7.1 5.x no (ref 0000000001)");
    }

    #[test]
    fn an_address_cannot_break_the_line() {
        assert_eq!(
            reply(Action::Reject, None, ""),
            r"550 5.7.1 Sender a\r\n@bü.test is blocked (ref 0000000001)"
        );
        assert!(printable(&"\u{1f600}".repeat(1000)).len() < 320);
    }
}
