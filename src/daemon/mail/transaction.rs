//! One message from MAIL to its verdict, whatever protocol brings it.

use std::sync::Arc;

use super::{access, fallback_access, postponement};
use crate::action::Action;
use crate::address::{Address, are_aligned};
use crate::catalog::Generation;
use crate::daemon::Shared;
use crate::daemon::metrics::SplitStep;
use crate::daemon::report::log_unchecked;
use crate::daemon::request::RequestInfo;
use crate::engine::{Disposition, MessageDecision, Requirements, Treatment};
use crate::entry::{Field, Stage};
use crate::mail::{Client, Mail, MailBuilder, Overrun, Value};
use crate::protocol::access::Access;
use crate::split::{Admission, NotSplit, Splitter};
use crate::verdict::{Checks, Decision, Origin, SmtpReply, Verdict};
use crate::verify::Prover;

const MAX_FORGED_TAGS: u32 = 1000;
/// The most senders times recipients, where lists differ between recipients. It bounds the time of
/// a verdict, since a mail server that waits too long lets the message through.
const MAX_SENDER_LOOKUPS: usize = 10_000;
/// The most facts times recipients. Ordinary mail has hundreds of facts.
const MAX_LOOKUPS: usize = 1_000_000;
/// So many senders are looked up for any number of recipients: ten in headers, and two of the
/// envelope.
const USUAL_SENDERS: usize = 12;

/// One SMTP transaction: what is known of its message so far, and the steps that judge it.
pub struct Transaction {
    /// The lists and settings that judge the message from start to end.
    pub generation: Arc<Generation>,
    pub message: MailBuilder,
    prover: Prover,
    envelope: Envelope,
    /// The recipients who were told to come again, and will be part of a retry.
    postponed: Vec<Address<'static>>,
    /// Copies of the tag header that came with the message.
    pub forged_tags: u32,
    /// The end of the body has not been seen, which counts as passing a limit on links.
    pub may_hide_links: bool,
}

/// What RCPT has shown, for the recipients that were accepted.
enum Envelope {
    Unchecked,
    Clean,
    /// The first recipient with findings. They are logged later, when there is a queue id.
    Found(usize, Decision),
}

/// Whether the mail server passes a 452 on to its client, for that recipient alone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Splitting {
    Possible,
    /// Possible, but earlier messages have used up this connection's 452s.
    OnAnotherConnection,
    Impossible,
}

pub enum RecipientReply {
    Continue,
    /// Nothing that follows can change the verdict.
    AcceptMessage,
    Refuse(SmtpReply),
}

impl Transaction {
    pub fn new(generation: Arc<Generation>) -> Self {
        let message = MailBuilder::default();
        Self {
            prover: Prover::new(generation.lists.requirements().signatures),
            generation,
            message,
            envelope: Envelope::Unchecked,
            postponed: Vec::new(),
            forged_tags: 0,
            may_hide_links: false,
        }
    }

    pub fn requirements(&self) -> &Requirements {
        self.generation.lists.requirements()
    }

    pub fn postponed_count(&self) -> usize {
        self.postponed.len()
    }

    pub fn add_sender(&mut self, address: Address) {
        self.message.add_sender(address, Origin::Envelope);
    }

    /// Judges the envelope for a recipient, who joins the message unless refused or postponed.
    /// `splitter` is `None` if the mail server cannot split a transaction.
    pub async fn check_recipient(
        &mut self,
        recipient: Address<'_>,
        client: Client<'_>,
        splitter: Option<&mut Splitter>,
        info: RequestInfo<'_>,
        shared: &Shared,
    ) -> RecipientReply {
        let requirements = self.generation.lists.requirements();
        let holds_for_all = requirements.by_recipient.is_empty();
        if holds_for_all && matches!(self.envelope, Envelope::Clean) {
            return self.admit(recipient, Treatment::DELIVER, splitter, info, shared);
        }
        let awaits_headers = requirements.stage() > Stage::Envelope;
        let mail = Mail { client, awaits_headers, ..Mail::of(&self.message.facts) };
        let decision =
            shared.decide(&self.generation, &mail, Some(&recipient), &mut self.prover).await;
        let is_clean = decision.is_clean();
        let judged = RequestInfo { mail: Some(&mail), ..info };
        let final_reply = match decision.verdict() {
            Verdict::Unknown(_) => Some(RecipientReply::Refuse(SmtpReply::unknown(info.reference))),
            Verdict::Block(hit) if matches!(hit.action, Action::Reject | Action::Defer) => {
                Some(RecipientReply::Refuse(SmtpReply::for_hit(hit, info.reference)))
            }
            _ => (is_clean && holds_for_all && !awaits_headers && self.message.overrun.is_none())
                .then_some(RecipientReply::AcceptMessage),
        };
        if let Some(reply) = final_reply {
            shared.report(
                &RequestInfo { recipients: std::slice::from_ref(&recipient), ..judged },
                &decision,
            );
            return reply;
        }
        let position = self.message.recipients.len();
        let reply =
            self.admit(recipient, Treatment::of(decision.verdict()), splitter, info, shared);
        if matches!(reply, RecipientReply::Continue)
            && !matches!(self.envelope, Envelope::Found(..))
        {
            self.envelope =
                if is_clean { Envelope::Clean } else { Envelope::Found(position, decision) };
        }
        reply
    }

    fn sender(&self) -> Option<&Address<'static>> {
        self.message.facts.first().and_then(|fact| match &fact.value {
            Value::Address(address) if fact.origin == Origin::Envelope => Some(address),
            _ => None,
        })
    }

    /// Adds the recipient to the message, unless a split or a limit postpones it.
    fn admit(
        &mut self,
        recipient: Address,
        treatment: Treatment,
        splitter: Option<&mut Splitter>,
        info: RequestInfo,
        shared: &Shared,
    ) -> RecipientReply {
        let (mail, recipients) = (Mail::of(&self.message.facts), std::slice::from_ref(&recipient));
        let own = RequestInfo { recipients, mail: Some(&mail), ..info };
        if let Some((splitter, sender)) = splitter.zip(self.sender())
            && shared.admit(splitter, sender, treatment, true, &own) == Admission::Postponed
        {
            self.postponed.push(recipient.into_owned());
            return RecipientReply::Refuse(postponement(&info));
        }
        match self.message.try_add_recipient(recipient) {
            Ok(()) => RecipientReply::Continue,
            Err(_) => RecipientReply::Refuse(postponement(&info)),
        }
    }

    /// Adds a header field, where `value` is all that follows the colon.
    pub fn add_header(&mut self, name: &[u8], value: &[u8]) {
        let (requirements, tag) =
            (self.generation.lists.requirements(), &self.generation.settings.tag_header);
        if requirements.tags && name.trim_ascii().eq_ignore_ascii_case(tag.as_bytes()) {
            match self.forged_tags {
                MAX_FORGED_TAGS => self.message.overrun = Some(Overrun::Tags),
                _ => self.forged_tags += 1,
            }
        }
        self.message.add_header(name, value, &requirements.selection);
        self.prover.add_header(name, value);
    }

    /// Finds out whether a signature could change the verdict, and so whether to hash the body.
    pub async fn end_headers(&mut self, client: Client<'_>, shared: &Shared) {
        self.prover.end_header();
        let (lists, message) = (&self.generation.lists, &self.message);
        let mail = Mail { client, ..Mail::of(&message.facts) };
        let can_be_proven = client.address.is_some() && !lists.site().is_relayed(&client);
        if self.prover.signers().next().is_none() || !can_be_proven || lists.exempts(&mail, &[]) {
            return;
        }
        let Ok(lookups) = self.lookups() else { return };
        let everybody = [&message.recipients[..], &self.postponed];
        let ask = |wait| lists.domains_to_prove(&mail, everybody.into_iter().flatten(), wait);
        let domains = shared.look_up_many(lookups, ask).await;
        if !self.prover.signers().any(|one| domains.iter().any(|other| are_aligned(one, other))) {
            return;
        }
        // With link entries the body is read anyway, and may hold a link that only a proof lifts.
        let mut is_wanted = self.requirements().stage() == Stage::Body;
        let query = MessageQuery { generation: &self.generation, mail, lookups, shared };
        for recipients in everybody {
            is_wanted = is_wanted
                || !recipients.is_empty()
                    && !query
                        .decide(recipients, &mut self.prover, Checks::SPF)
                        .await
                        .wanted()
                        .is_empty();
        }
        if is_wanted || message.recipients.is_empty() {
            self.prover.start_body();
        }
    }

    /// Whether the verdict must wait for the body. It is known once the headers have ended.
    pub fn reads_body(&self) -> bool {
        self.requirements().stage() == Stage::Body || self.prover.reads_body()
    }

    /// Whether no body can change the verdict, since the mail is exempt or all recipients reject it.
    pub async fn is_settled(&mut self, client: Client<'_>, shared: &Shared) -> bool {
        let (generation, recipients) = (&self.generation, &self.message.recipients);
        let mail = Mail { client, ..Mail::of(&self.message.facts) };
        if self.message.has_lost_recipients || self.prover.reads_body() {
            return false;
        } else if generation.lists.exempts(&mail, recipients) {
            return true;
        }
        let Ok(lookups) = self.lookups() else { return false };
        let query = MessageQuery { generation, mail, lookups, shared };
        let decision = query.decide(recipients, &mut self.prover, Checks::SPF).await;
        matches!(decision.disposition(), Disposition::Agreed(Verdict::Block(hit)) if hit.action == Action::Reject)
    }

    pub async fn add_body(&mut self, chunk: &[u8]) {
        self.message.add_body(chunk, &self.generation.lists.requirements().selection);
        self.prover.add_body(chunk).await;
    }

    /// Keeps signatures from being checked against a body of which a part is missing.
    pub fn discard_body_hash(&mut self) {
        self.prover.discard_body();
    }

    /// Logs the hits that an allow or an exemption cancelled at RCPT, for a transaction that ends
    /// without a message.
    pub fn report_unfinished(&self, info: RequestInfo, shared: &Shared) {
        if let Envelope::Found(position, decision) = &self.envelope
            && decision.verdict() == Verdict::Pass
        {
            let recipients = &self.message.recipients[*position..=*position];
            let mail = Mail { awaits_headers: true, ..Mail::of(&self.message.facts) };
            shared.report(&RequestInfo { recipients, mail: Some(&mail), ..info }, decision);
        }
    }

    /// Judges the whole message for all its recipients, and reports the result. Returns `None` if
    /// it passes.
    pub async fn conclude(
        &mut self,
        client: Client<'_>,
        splitting: Splitting,
        info: RequestInfo<'_>,
        shared: &Shared,
    ) -> Option<Access> {
        self.message.end_body();
        self.prover.end_header();
        let mut prover = std::mem::take(&mut self.prover);
        let (lists, message) = (&self.generation.lists, &self.message);
        let mail = Mail { client, ..Mail::of(&message.facts) };
        let info = RequestInfo {
            mail: Some(&mail),
            recipients: &message.recipients,
            message_id: &message.message_id,
            ..info
        };
        let lookups = self.lookups();
        let overrun = message.overrun.or(lookups.err());
        let known_recipients = if message.has_lost_recipients { &[] } else { info.recipients };
        let is_exempt = || lists.exempts(&mail, known_recipients);
        let lacks_links = self.may_hide_links && self.requirements().stage() == Stage::Body;
        let of_fields = message
            .field_overruns()
            .chain(lacks_links.then_some((Field::Link, Overrun::BodyCut)))
            .map(|(field, it)| (self.requirements().enforced.contains(field), it));
        for (matters, overrun) in
            overrun.map(|it| (self.requirements().can_block, it)).into_iter().chain(of_fields)
        {
            if matters && !is_exempt() {
                return Some(Access::Refuse(refuse_unchecked(overrun, &info, shared)));
            }
            log_unchecked(&info, "let through, since no list can block it", &overrun.to_string());
        }
        let decision = match lookups {
            Ok(lookups) => {
                let query = MessageQuery { generation: &self.generation, mail, lookups, shared };
                query.decide(info.recipients, &mut prover, Checks::ALL).await
            }
            Err(_) => MessageDecision::default(),
        };
        let tag_header = &self.generation.settings.tag_header;
        let reply = match decision.disposition() {
            Disposition::Agreed(verdict) => {
                report_findings(&decision, None, &info, shared);
                shared.count_answer(&info, verdict);
                access(verdict, tag_header, info.reference)
            }
            Disposition::Conflict { fallback, hit } => {
                match Box::pin(self.prepare_split(mail, &mut prover, &decision, splitting, shared))
                    .await
                {
                    Ok(()) => {
                        shared.report_split(&info, SplitStep::Deferred, None);
                        let text = format!("Please try again (ref {})", info.reference);
                        return Some(Access::Refuse(SmtpReply {
                            code: 451,
                            status: "4.5.3".into(),
                            text,
                        }));
                    }
                    Err(cause) => {
                        shared.report_split(&info, SplitStep::Failed, Some(&cause.to_string()))
                    }
                }
                report_findings(&decision, Some(fallback), &info, shared);
                shared.count_answer(&info, Verdict::Block(hit));
                Some(fallback_access(fallback, hit, tag_header, info.reference))
            }
        };
        let is_retried = matches!(&reply, Some(Access::Refuse(reply)) if reply.code < 500);
        if let Some(sender) = self.sender().filter(|_| !is_retried) {
            shared.splits.forget(sender, info.message_id, info.recipients);
        }
        reply
    }

    /// Notes how each recipient fares, so that a retry can be split, or says why it cannot be.
    async fn prepare_split(
        &self,
        mail: Mail<'_>,
        prover: &mut Prover,
        decision: &MessageDecision,
        splitting: Splitting,
        shared: &Shared,
    ) -> Result<(), NotSplit> {
        let sender = self.sender().filter(|_| splitting != Splitting::Impossible);
        let sender = sender.ok_or(NotSplit::Unsupported)?;
        let query =
            MessageQuery { generation: &self.generation, mail, lookups: usize::MAX, shared };
        let of_postponed = query.decide(&self.postponed, prover, Checks::ALL).await;
        let mut all = treatments(decision, &self.message.recipients);
        all.extend(treatments(&of_postponed, &self.postponed));
        let (message_id, had_chance) = (&self.message.message_id, splitting == Splitting::Possible);
        shared.splits.remember(sender, message_id, &all, had_chance).await
    }

    /// How many look-ups the message takes, unless that is too many.
    fn lookups(&self) -> Result<usize, Overrun> {
        let (message, by_recipient) = (&self.message, self.requirements().by_recipient);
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

/// A message that is to be decided for several recipients.
struct MessageQuery<'a> {
    generation: &'a Generation,
    mail: Mail<'a>,
    lookups: usize,
    shared: &'a Shared,
}

impl MessageQuery<'_> {
    /// Decides the message for these recipients, and makes the wanted checks that are `possible`.
    async fn decide(
        &self,
        recipients: &[Address<'_>],
        prover: &mut Prover,
        possible: Checks,
    ) -> MessageDecision {
        let Self { generation, mail, lookups, shared } = self;
        let decide = |mail: &Mail, wait| generation.lists.decide_message(mail, recipients, wait);
        let wanted = |decision: &MessageDecision| decision.wanted().among(possible);
        shared.decide_proven(generation, mail, prover, *lookups, decide, wanted).await
    }
}

/// Pairs each recipient with the treatment that the decision gives it.
fn treatments<'a>(
    decision: &MessageDecision,
    recipients: &'a [Address<'static>],
) -> Vec<(&'a Address<'static>, Treatment)> {
    let mut all: Vec<_> = recipients.iter().map(|one| (one, Treatment::DELIVER)).collect();
    for group in &decision.groups {
        let treatment = Treatment::of(group.decision.verdict());
        group.recipients.iter().for_each(|&position| all[position].1 = treatment);
    }
    all
}

/// Reports a message that has passed a limit, and returns its refusal.
fn refuse_unchecked(overrun: Overrun, info: &RequestInfo, shared: &Shared) -> SmtpReply {
    let cause = overrun.to_string();
    let (result, code, status) = match overrun {
        Overrun::Memory => ("deferred", 451, "4.3.1"),
        _ => ("refused", 550, "5.6.0"),
    };
    shared.report_unchecked(info, result, &cause);
    shared.count_answer(info, Verdict::Unknown(&cause));
    let text = format!("The message cannot be checked: {cause} (ref {})", info.reference);
    SmtpReply { code, status: status.into(), text }
}

/// Reports each group's findings. `fallback` is what all recipients get, if they differ and could
/// not be split.
fn report_findings(
    decision: &MessageDecision,
    fallback: Option<Action>,
    info: &RequestInfo,
    shared: &Shared,
) {
    for group in decision.groups.iter().filter(|group| group.decision != Decision::default()) {
        let recipients: Vec<_> =
            group.recipients.iter().map(|&one| info.recipients[one].clone()).collect();
        let own_action = group.decision.verdict().hit().map(|hit| hit.action);
        let unsplit = fallback.filter(|_| own_action != fallback);
        shared.report_findings(
            &RequestInfo { recipients: &recipients, unsplit, ..*info },
            &group.decision,
        );
    }
}
