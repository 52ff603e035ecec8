//! Finds the reported mails in a saved message: those that it encloses, or else itself.

use serde::{Deserialize, Serialize};

use super::Class;
use super::context::{delivered_to, is_report};
use crate::engine::SiteRules;
use crate::extract;
use crate::mail::{EnclosedMail, Enclosure, Excerpt, enclosed_mails, is_forward_subject};

/// One reported mail, small enough to send to the daemon.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    /// The file, and the message's number in an mbox.
    pub place: String,
    pub(super) mail: Excerpt,
    pub(super) form: Form,
    /// The senders and recipients of the message that enclosed it, whose domains are spared. For a
    /// forward from outside, the senders of the enclosed mails are among them.
    pub(super) reporters: Vec<String>,
}

/// How a reported mail has reached us, which decides what can be learned from it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Form {
    /// The mail is complete, with its own header.
    Whole,
    /// An inline forward quotes the mail. Only its sender's address is learned.
    Quoted,
    /// The mail is an inline forward that quotes no header. Only its links are learned.
    Headerless,
    /// The mail is a forward from outside the site. Its sender may be a reporter, or a spammer who
    /// encloses an innocent mail, so only its links are learned.
    OutsideForward,
    /// The mail is a bounce, which returns the site's own mail or a forgery. Nothing is learned.
    Bounce,
    /// The mail attaches another in a file that cannot be read. Nothing is learned.
    Unreadable,
    /// The mail is good and encloses another, to which its links may belong.
    Enclosing,
}

impl Form {
    /// A note for the reporter, which continues a sentence that begins with the report's name.
    pub fn remark(self) -> Option<&'static str> {
        Some(match self {
            Self::Whole | Self::Enclosing => return None,
            Self::Quoted => "was read as an inline forward; one as an attachment tells more.",
            Self::Headerless => {
                "seems to be a forward, and quotes no sender; ask for the spam as an attachment."
            }
            Self::OutsideForward => {
                "came from outside the site and encloses a mail, so either sender may be innocent; save the spam by itself and learn that."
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
    /// The message is one of many in a folder or an mbox.
    Bulk,
}

impl Report {
    /// The error for an input that has no reports. It follows the input's name.
    pub const NO_MAIL: &str = "is no mail: it has no From or Received header; save the message with its headers, as an .eml file or an mbox";

    /// The reports in one message: the mails that it encloses, or else itself. There are none if
    /// it is no mail.
    pub fn read(
        message: &[u8],
        place: &str,
        class: Class,
        choice: Choice,
        site: &SiteRules,
    ) -> Vec<Self> {
        let Ok(outer) = Excerpt::read(message, true) else { return Vec::new() };
        let headers = outer.headers();
        let is_mail =
            headers.has(&["received", "return-path"]) || !headers.addresses(&["from"]).is_empty();
        if outer.is_binary() || !is_mail {
            return Vec::new();
        }
        let subject = headers.first("subject").map(extract::subject).unwrap_or_default();
        let mut enclosed = enclosed_mails(message);
        let has = |kind| enclosed.iter().any(|mail| mail.enclosure == kind);
        let has_attached = has(Enclosure::Attached) || has(Enclosure::Reported);
        let is_forward = is_forward_subject(&subject);
        let is_trusted = !enclosed.is_empty() && is_report(&headers, site);
        let form = match class {
            Class::Ham if enclosed.is_empty() => Form::Whole,
            Class::Ham => Form::Enclosing,
            _ if has(Enclosure::Returned) || headers.is_bounce() => Form::Bounce,
            _ if has(Enclosure::Unreadable) => Form::Unreadable,
            _ if !is_trusted && (has_attached || is_forward && has(Enclosure::Quoted)) => {
                Form::OutsideForward
            }
            _ if is_forward => Form::Headerless,
            _ => Form::Whole,
        };
        let mut people =
            headers.addresses(&["from", "sender", "reply-to", "return-path", "to", "cc"]);
        if form == Form::OutsideForward {
            // An innocent mail links to its sender's own site.
            let mails = enclosed.iter().filter_map(|mail| Excerpt::read(&mail.raw[..], false).ok());
            people.extend(mails.flat_map(|mail| mail.headers().addresses(&["from"])));
        }
        enclosed.retain(|mail| match (mail.enclosure, class) {
            (Enclosure::Returned | Enclosure::Unreadable, _) => false,
            // An inbox also holds the spam that colleagues have asked about.
            (_, Class::Ham) => choice == Choice::Single,
            (_, Class::Spam) => is_trusted,
        });
        let people = people.into_iter().chain(delivered_to(&headers));
        let reporters: Vec<_> = people.map(|address| address.parsed().to_owned()).collect();
        let report = |mail, form, reporters| Self { place: place.into(), mail, form, reporters };
        let inner = |mail: &EnclosedMail| {
            let form = if mail.enclosure == Enclosure::Quoted { Form::Quoted } else { Form::Whole };
            Some(report(Excerpt::read(&mail.raw[..], true).ok()?, form, reporters.clone()))
        };
        let mut reports: Vec<_> = enclosed.iter().filter_map(inner).collect();
        if class == Class::Ham || reports.is_empty() {
            let is_forward = matches!(form, Form::Headerless | Form::OutsideForward);
            reports.push(report(outer, form, if is_forward { reporters } else { Vec::new() }));
        }
        reports
    }

    /// The report's approximate size in a request to the daemon.
    pub fn bytes(&self) -> usize {
        self.mail.bytes() * 3 / 2 + self.place.len() + self.reporters.concat().len()
    }
}
