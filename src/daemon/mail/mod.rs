//! Conversations with mail servers.

pub mod milter;
pub mod policy;
pub mod table;
mod transaction;

use crate::action::Action;
use crate::address::Address;
use crate::protocol::access::Access;
use crate::verdict::{Hit, Reference, SmtpReply, printable};

/// The value of the header that marks a message, for one recipient or for all.
fn tag_value(hit: &Hit, recipient: Option<&Address>) -> String {
    let mut value = format!("listed; list={}", printable(&hit.citation.list));
    // Without its `+tag`, which the sender chooses and no Sieve script could foresee.
    if let Some(mailbox) = recipient.and_then(|recipient| recipient.mailboxes().pop()) {
        value += &format!("; recipient=<{}>", header_word(mailbox.as_str()));
    }
    value + &format!("; {}=<{}>", hit.field, header_word(hit.value.trim_matches(['<', '>'])))
}

/// A value that cannot pose as another part of the tag.
fn header_word(address: &str) -> String {
    printable(address).replace(['<', '>', ';'], "?")
}

/// A hit in the words of access(5).
fn access(
    hit: &Hit,
    recipient: Option<&Address>,
    tag_header: &str,
    reference: Reference,
) -> Access {
    let reply = || SmtpReply::for_hit(hit, reference);
    match hit.action {
        Action::Reject | Action::Defer => Access::Refuse(reply()),
        Action::Discard => Access::Discard(reply().text),
        Action::Quarantine => Access::Hold(reply().text),
        Action::Tag | Action::Log => {
            Access::Prepend { name: tag_header.into(), value: tag_value(hit, recipient) }
        }
    }
}
