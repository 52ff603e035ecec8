//! From a saved mail or an mbox to the reports that are learned.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::LazyLock;

use regex::bytes::Regex;
use serde::{Deserialize, Serialize};

use super::Class;
use super::context::{Headers, is_report};
use crate::extract;
use crate::mail::{EnclosedMail, Enclosure, Excerpt, enclosed_mails, is_forward_subject};
use crate::text::{decoded, lossy};

/// The rest of a larger message is passed over. Its header and its text come first.
const MAX_MESSAGE_BYTES: usize = 64 << 20;
/// The bit of `X-Mozilla-Status` for a message that is deleted or moved, and not yet compacted away.
const MOZILLA_EXPUNGED: u32 = 0x0008;

/// The line before each message of an mbox. Thunderbird may leave out the sender and the time.
static SEPARATOR: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)^From (-?\s*$|[^:]*\s\d?\d:\d\d|\S+\s*$)").expect("the pattern is valid")
});

/// One reported mail, small enough to send to the daemon.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    /// The file, and the message's number in an mbox.
    pub place: String,
    pub(super) mail: Excerpt,
    pub(super) form: Form,
    /// The senders and recipients of the message that enclosed it.
    pub(super) reporters: Vec<String>,
}

/// How much of a reported mail is its sender's own.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Form {
    Whole,
    /// An inline forward has kept the sender that a mail reader shows.
    Quoted,
    /// An inline forward has kept no header, so only its links can be the spam's.
    Headerless,
    /// The mail that it returns is the site's own, or a forgery of that.
    Bounce,
    /// It passes on a mail in a file that cannot be read.
    Unreadable,
    /// Good mail whose links may be those of a mail that it encloses.
    Enclosing,
}

impl Form {
    /// What the reporter should know, after the report's name.
    pub fn remark(self) -> Option<&'static str> {
        Some(match self {
            Self::Whole | Self::Enclosing => return None,
            Self::Quoted => "was read as an inline forward; one as an attachment tells more.",
            Self::Headerless => {
                "seems to be a forward, and quotes no sender; ask for the spam as an attachment."
            }
            Self::Bounce => "is a bounce, which tells nothing sure about a spammer.",
            Self::Unreadable => {
                "attaches an Outlook .msg file, which cannot be read; ask for the spam as an .eml file."
            }
        })
    }
}

/// How a message came to be learned.
#[derive(Clone, Copy, PartialEq)]
pub enum Choice {
    /// Somebody has picked this very message.
    Single,
    /// It is one of a folder or an mbox.
    Bulk,
}

impl Report {
    /// Follows the name of an input that has no reports.
    pub const NO_MAIL: &str = "is no mail: it has no From or Received header; save the message with its headers, as an .eml file or an mbox";

    /// The reports in one message: the mails that it encloses, or else itself. There are none if
    /// it is no mail.
    pub fn read(message: &[u8], place: &str, class: Class, choice: Choice) -> Vec<Self> {
        let Ok(outer) = Excerpt::read(message, true) else { return Vec::new() };
        let headers = Headers::of(Some(&outer));
        let is_binary = message.iter().take_while(|&&byte| byte != b':').any(|&byte| byte == 0);
        if is_binary
            || headers.addresses(&["from"]).is_empty() && !headers.has(&["received", "return-path"])
        {
            return Vec::new();
        }
        let subject = headers.raw(&["subject"]).next().map(extract::subject).unwrap_or_default();
        let mut enclosed = enclosed_mails(message);
        let has = |kind| enclosed.iter().any(|mail| mail.enclosure == kind);
        let form = match class {
            Class::Ham if enclosed.is_empty() => Form::Whole,
            Class::Ham => Form::Enclosing,
            _ if has(Enclosure::Returned) || headers.show_a_bounce() => Form::Bounce,
            _ if has(Enclosure::Unreadable) => Form::Unreadable,
            _ if is_forward_subject(&subject) => Form::Headerless,
            _ => Form::Whole,
        };
        enclosed.retain(|mail| match (mail.enclosure, class) {
            (Enclosure::Returned | Enclosure::Unreadable, _) => false,
            // An inbox also holds the spam that colleagues have asked about.
            (_, Class::Ham) => choice == Choice::Single,
            // Any spam can quote the header of an innocent mail.
            (Enclosure::Quoted, _) => form == Form::Headerless || is_report(&outer),
            _ => true,
        });
        let people = headers.addresses(&["from", "sender", "reply-to", "return-path", "to", "cc"]);
        let people = people.into_iter().chain(headers.delivered_to());
        let reporters: Vec<_> = people.map(|address| address.parsed().to_owned()).collect();
        let report = |mail, form, reporters| Self { place: place.into(), mail, form, reporters };
        let inner = |mail: &EnclosedMail| {
            let form = if mail.enclosure == Enclosure::Quoted { Form::Quoted } else { Form::Whole };
            Some(report(Excerpt::read(&mail.raw[..], true).ok()?, form, reporters.clone()))
        };
        let mut reports: Vec<_> = enclosed.iter().filter_map(inner).collect();
        if class == Class::Ham || reports.is_empty() {
            reports.push(report(
                outer,
                form,
                if form == Form::Headerless { reporters } else { Vec::new() },
            ));
        }
        reports
    }

    /// About how much it takes on the way to the daemon.
    pub fn bytes(&self) -> usize {
        self.mail.bytes() * 3 / 2 + self.place.len() + self.reporters.concat().len()
    }
}

/// Hands over the one message of a file, or each of an mbox with its number.
pub fn for_each_message<E: From<io::Error>>(
    input: impl Read,
    mut visit: impl FnMut(Option<u64>, Vec<u8>) -> Result<(), E>,
) -> Result<(), E> {
    let mut input = BufReader::new(decoded(input));
    let mut read_line = |line: &mut Vec<u8>| {
        line.clear();
        input.by_ref().take(MAX_MESSAGE_BYTES as u64).read_until(b'\n', line).map(|it| it > 0)
    };
    let (mut message, mut line) = (Vec::new(), Vec::new());
    while read_line(&mut message)? && message.trim_ascii().is_empty() {}
    if !SEPARATOR.is_match(&message) {
        input.take(MAX_MESSAGE_BYTES as u64).read_to_end(&mut message)?;
        return visit(None, message);
    }
    let (mut number, mut is_in_header, mut is_deleted) = (1, true, false);
    while read_line(&mut line)? {
        // Some programs do not escape a line of the text that begins with "From ".
        if !is_in_header && line.starts_with(b"From ") && SEPARATOR.is_match(&line) {
            let last = std::mem::take(&mut message);
            (!is_deleted).then(|| visit(Some(number), last)).transpose()?;
            (number, is_in_header, is_deleted) = (number + 1, true, false);
        } else if is_in_header {
            is_in_header = !line.trim_ascii().is_empty();
            let status = line.strip_prefix(b"X-Mozilla-Status:");
            let flags = status.and_then(|hex| u32::from_str_radix(lossy(hex).trim(), 16).ok());
            is_deleted |= flags.is_some_and(|flags| flags & MOZILLA_EXPUNGED != 0);
        }
        if message.len() < MAX_MESSAGE_BYTES {
            message.extend(&line);
        }
    }
    if is_deleted { Ok(()) } else { visit((number > 1).then_some(number), message) }
}
