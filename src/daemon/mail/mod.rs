//! Conversations with mail servers.

pub mod milter;
pub mod policy;
pub mod stalwart;
pub mod table;
mod transaction;

use super::Shared;
use super::metrics::SplitStep;
use super::request::RequestInfo;
use crate::action::Action;
use crate::address::Address;
use crate::engine::Treatment;
use crate::protocol::access::Access;
use crate::split::{Admission, Splitter};
use crate::verdict::{Hit, Reference, SmtpReply, Verdict, printable};

/// A verdict in the words of access(5). Nothing if the mail passes.
#[inline]
fn access(verdict: Verdict, tag_header: &str, reference: Reference) -> Option<Access> {
    match verdict {
        Verdict::Pass => None,
        Verdict::Unknown(_) => Some(Access::Refuse(SmtpReply::unknown(reference))),
        Verdict::Block(hit) => Some(access_for(hit, tag_header, reference)),
    }
}

fn access_for(hit: &Hit, tag_header: &str, reference: Reference) -> Access {
    let reply = || SmtpReply::for_hit(hit, reference);
    match hit.action {
        Action::Reject | Action::Defer => Access::Refuse(reply()),
        Action::Discard => Access::Discard(reply().text),
        Action::Quarantine => Access::Hold(reply().text),
        Action::Tag | Action::Log => {
            // No value may pose as another part of the tag.
            let value = hit.printable_value();
            let value = value.trim_matches(['<', '>']).replace(['<', '>', ';'], "?");
            let value =
                format!("listed; list={}; {}=<{value}>", printable(&hit.citation.list), hit.field);
            Access::Prepend { name: tag_header.into(), value }
        }
    }
}

/// The action for recipients who differ and could not be split. A tag tells them nothing of an entry
/// that is one recipient's own, and a refusal keeps back a discard's text, which is for the log.
fn fallback_access(action: Action, hit: &Hit, tag_header: &str, reference: Reference) -> Access {
    match action {
        Action::Tag if hit.is_for_recipient => {
            Access::Prepend { name: tag_header.into(), value: "listed".into() }
        }
        Action::Reject if hit.action == Action::Discard => {
            let hit = Hit { action, reply: Default::default(), ..hit.clone() };
            access_for(&hit, tag_header, reference)
        }
        _ => access_for(&Hit { action, ..hit.clone() }, tag_header, reference),
    }
}

/// The reply after which a client sends to this recipient in another transaction.
fn postponement(info: &RequestInfo) -> SmtpReply {
    let text = format!("Too many recipients; send to this one separately (ref {})", info.reference);
    SmtpReply { code: 452, status: "4.5.3".into(), text }
}

impl Shared {
    /// Whether the recipient in `info`, whom the envelope gives this treatment, can join those that
    /// the transaction has taken. If the message is judged too, what is remembered of it counts.
    #[inline]
    fn admit(
        &self,
        splitter: &mut Splitter,
        sender: &Address,
        treatment: Treatment,
        awaits_message: bool,
        info: &RequestInfo,
    ) -> Admission {
        let [recipient] = info.recipients else { return Admission::Taken };
        let remembered = self.splits.recall(sender, recipient);
        let treatment = remembered.filter(|_| awaits_message).map_or(treatment, |it| it.treatment);
        let yields = remembered.is_some_and(|it| it.yields);
        let admission = splitter.admit(treatment, yields);
        if admission == Admission::Postponed {
            self.report_split(info, SplitStep::Postponed, None);
            if yields {
                self.splits.note_postponed(sender, recipient);
            }
        }
        admission
    }
}
