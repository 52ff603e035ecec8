//! One message from MAIL to its verdict, whatever protocol brings it.

use std::sync::Arc;

use super::tag_value;
use crate::action::Action;
use crate::address::Address;
use crate::catalog::Generation;
use crate::daemon::Shared;
use crate::daemon::report::{RequestInfo, log_unchecked};
use crate::engine::{Disposition, MessageDecision, Needs};
use crate::entry::{Field, Stage};
use crate::mail::{Client, Mail, Message, Overrun};
use crate::verdict::{Decision, Origin, SmtpReply, Verdict};

const MAX_FORGED_TAGS: u32 = 1000;
/// More look-ups than this would hold up other connections.
const MAX_INLINE_LOOKUPS: usize = 256;
/// Senders times recipients, where lists differ between recipients. A mail server that waits too
/// long for the verdict lets the message through.
const MAX_SENDER_LOOKUPS: usize = 10_000;
/// The same for all facts, of which ordinary mail has hundreds.
const MAX_LOOKUPS: usize = 1_000_000;
/// This many senders are looked up for any number of recipients.
const USUAL_SENDERS: usize = 10;

pub struct Transaction {
    /// A message is judged by the same lists from start to end.
    pub generation: Arc<Generation>,
    pub message: Message,
    envelope: Envelope,
    /// Copies of the tag header that came with the message.
    pub forged_tags: u32,
}

/// What RCPT has shown, for the recipients that were accepted.
enum Envelope {
    Unchecked,
    Clean,
    /// The first recipient with findings. They are logged later, when there is a queue id.
    Found(usize, Decision),
}

pub enum RecipientReply {
    Continue,
    /// Nothing that follows can change the verdict.
    AcceptMessage,
    Refuse(SmtpReply),
}

pub enum MessageReply {
    Refuse(SmtpReply),
    Discard(String),
    Deliver {
        /// The positions of recipients who must not get it.
        removed: Vec<usize>,
        /// Values of the tag header.
        tags: Vec<String>,
        /// The reason for holding it.
        quarantine: Option<String>,
    },
}

impl Transaction {
    pub fn new(generation: Arc<Generation>) -> Self {
        let message = Message::default();
        Self { generation, message, envelope: Envelope::Unchecked, forged_tags: 0 }
    }

    pub fn needs(&self) -> &Needs {
        self.generation.lists.needs()
    }

    pub fn add_sender(&mut self, address: Address) {
        self.message.add_sender(address, Origin::Envelope);
    }

    /// Judges the envelope for a recipient, who joins the message unless it is refused.
    pub async fn check_recipient(
        &mut self,
        recipient: Address<'_>,
        client: Client<'_>,
        info: RequestInfo<'_>,
        shared: &Shared,
    ) -> RecipientReply {
        let (lists, needs) = (&self.generation.lists, self.needs());
        let holds_for_all = needs.by_recipient.is_empty();
        if holds_for_all && matches!(self.envelope, Envelope::Clean) {
            return self.admit(recipient);
        }
        let info = RequestInfo { recipients: std::slice::from_ref(&recipient), ..info };
        let awaits_headers = needs.stage() > Stage::Envelope;
        let mail = Mail { client, facts: &self.message.facts, awaits_headers };
        let decision = shared.look_up(|wait| lists.decide(&mail, Some(&recipient), wait)).await;
        let is_clean = decision == Decision::default();
        let last_word = match decision.verdict() {
            Verdict::Unknown(_) => Some(RecipientReply::Refuse(SmtpReply::unknown(info.reference))),
            Verdict::Block(hit) if matches!(hit.action, Action::Reject | Action::Defer) => {
                Some(RecipientReply::Refuse(SmtpReply::for_hit(hit, info.reference)))
            }
            _ => (is_clean && holds_for_all && !awaits_headers && self.message.overrun.is_none())
                .then_some(RecipientReply::AcceptMessage),
        };
        if let Some(reply) = last_word {
            shared.report(&info, &decision);
            return reply;
        }
        let (position, reply) = (self.message.recipients.len(), self.admit(recipient));
        if matches!(reply, RecipientReply::Continue)
            && !matches!(self.envelope, Envelope::Found(..))
        {
            self.envelope =
                if is_clean { Envelope::Clean } else { Envelope::Found(position, decision) };
        }
        reply
    }

    /// Without room for the recipient, the client is told to send to it in another message.
    fn admit(&mut self, recipient: Address) -> RecipientReply {
        match self.message.try_add_recipient(recipient) {
            Ok(()) => RecipientReply::Continue,
            Err(_) => {
                let text = "Too many recipients".into();
                RecipientReply::Refuse(SmtpReply { code: 452, status: "4.5.3".into(), text })
            }
        }
    }

    pub fn add_header(&mut self, name: &[u8], value: &[u8]) {
        let (needs, tag) = (self.generation.lists.needs(), &self.generation.settings.tag_header);
        if needs.tags && name.trim_ascii().eq_ignore_ascii_case(tag.as_bytes()) {
            match self.forged_tags {
                MAX_FORGED_TAGS => self.message.overrun = Some(Overrun::Tags),
                _ => self.forged_tags += 1,
            }
        }
        self.message.add_header(name, value, &needs.selection);
    }

    pub fn add_body(&mut self, chunk: &[u8]) {
        self.message.add_body(chunk, &self.generation.lists.needs().selection);
    }

    /// A hit that an allow or an exemption has cancelled is logged even if no message follows.
    pub fn report_unfinished(&self, info: RequestInfo, shared: &Shared) {
        if let Envelope::Found(position, decision) = &self.envelope
            && decision.verdict() == Verdict::Pass
        {
            let recipients = &self.message.recipients[*position..=*position];
            shared.report(&RequestInfo { recipients, ..info }, decision);
        }
    }

    /// Judges the whole message for all its recipients, and reports.
    pub async fn conclude(
        &mut self,
        client: Client<'_>,
        info: RequestInfo<'_>,
        shared: &Shared,
    ) -> MessageReply {
        self.message.end_body();
        let (lists, message) = (&self.generation.lists, &self.message);
        let info = RequestInfo {
            recipients: &message.recipients,
            message_id: &message.message_id,
            ..info
        };
        let mail = Mail { client, facts: &message.facts, awaits_headers: false };
        let lookups = self.lookups();
        let overrun = message.overrun.or(lookups.err());
        let known_recipients = if message.has_lost_recipients { &[] } else { info.recipients };
        let is_exempt = || lists.exempts(&mail, known_recipients);
        let of_fields =
            message.field_overruns().map(|(field, it)| (self.needs().enforced.contains(field), it));
        for (matters, overrun) in
            overrun.map(|it| (self.needs().can_block, it)).into_iter().chain(of_fields)
        {
            if matters && !is_exempt() {
                return MessageReply::Refuse(refuse_unchecked(overrun, &info, shared));
            }
            log_unchecked(&info, "let through, since no list can block it", &overrun.to_string());
        }
        let decide = |wait| lists.decide_message(&mail, info.recipients, wait);
        let decision = match lookups {
            Ok(..=MAX_INLINE_LOOKUPS) => shared.look_up(decide).await,
            Ok(_) => Box::pin(shared.look_up_aside(decide)).await,
            Err(_) => MessageDecision::default(),
        };
        let disposition = decision.disposition();
        report(&decision, &disposition, &info, shared);
        reply(disposition, &info)
    }

    /// How many look-ups the message takes, unless that is too many.
    fn lookups(&self) -> Result<usize, Overrun> {
        let (message, by_recipient) = (&self.message, self.needs().by_recipient);
        let rounds =
            |field| if by_recipient.contains(field) { message.recipients.len().max(1) } else { 1 };
        let of = |field| message.count_of(field) * rounds(field);
        let all: usize = Field::ALL.into_iter().map(of).sum();
        let has_many_senders = message.count_of(Field::Sender) > USUAL_SENDERS;
        match all > MAX_LOOKUPS || has_many_senders && of(Field::Sender) > MAX_SENDER_LOOKUPS {
            true => Err(Overrun::Addresses),
            false => Ok(all + message.recipients.len()),
        }
    }
}

fn reply(disposition: Disposition, info: &RequestInfo) -> MessageReply {
    let refusal = |hit| SmtpReply::for_hit(hit, info.reference);
    match disposition {
        Disposition::Unknown(_) => MessageReply::Refuse(SmtpReply::unknown(info.reference)),
        Disposition::Refuse(hit) if hit.action == Action::Discard => {
            MessageReply::Discard(refusal(hit).text)
        }
        Disposition::Refuse(hit) => MessageReply::Refuse(refusal(hit)),
        Disposition::Deliver { removed, tags, quarantine } => {
            let named = |position: Option<usize>| position.map(|it| &info.recipients[it]);
            let tags = tags.iter().map(|tag| tag_value(tag.hit, named(tag.recipient))).collect();
            MessageReply::Deliver {
                removed,
                tags,
                quarantine: quarantine.map(|hit| refusal(hit).text),
            }
        }
    }
}

fn refuse_unchecked(overrun: Overrun, info: &RequestInfo, shared: &Shared) -> SmtpReply {
    let cause = overrun.to_string();
    let (result, code, status) = match overrun {
        Overrun::Memory => ("deferred", 451, "4.3.1"),
        _ => ("refused", 550, "5.6.0"),
    };
    log_unchecked(info, result, &cause);
    shared.count_answer(info, Verdict::Unknown(&cause));
    let text = format!("The message cannot be checked: {cause} (ref {})", info.reference);
    SmtpReply { code, status: status.into(), text }
}

fn report(
    decision: &MessageDecision,
    disposition: &Disposition,
    info: &RequestInfo,
    shared: &Shared,
) {
    let mut verdict = Verdict::Pass;
    for group in &decision.groups {
        let recipients: Vec<_> =
            group.recipients.iter().map(|&one| info.recipients[one].clone()).collect();
        let are_removed = matches!(disposition, Disposition::Deliver { .. }) && group.is_refused();
        shared.report_findings(
            &RequestInfo { recipients: &recipients, are_removed, ..*info },
            &group.decision,
        );
        if verdict == Verdict::Pass {
            verdict = group.decision.verdict();
        }
    }
    let verdict = match *disposition {
        Disposition::Unknown(cause) => Verdict::Unknown(cause),
        Disposition::Refuse(hit) => Verdict::Block(hit),
        Disposition::Deliver { .. } => verdict,
    };
    shared.count_answer(info, verdict);
}
