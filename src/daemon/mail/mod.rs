//! The sessions with mail servers, and the replies that their protocols share.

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

/// The access(5) action for a verdict, or `None` if the mail passes.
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
    /// Decides whether the recipient in `info` can join those that the transaction has taken.
    /// `treatment` is what the envelope gives it. If `awaits_message`, the treatment that is
    /// remembered from a deferred attempt counts instead.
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
        let is_first = splitter.taken.is_none();
        let admission = splitter.admit(treatment, yields);
        if admission == Admission::Taken && yields && is_first && !awaits_message {
            // No 452 is left for a recipient who was to go last. Postfix could not take back its
            // HOLD or discard for those who follow, so they all get the mail with a tag.
            splitter.taken = Some(Treatment::DELIVER);
            self.splits.note_postponed(sender, recipient);
            return Admission::TakenThoughDifferent;
        }
        if admission == Admission::Postponed {
            self.report_split(info, SplitStep::Postponed, None);
            if yields {
                self.splits.note_postponed(sender, recipient);
            }
        }
        admission
    }
}
