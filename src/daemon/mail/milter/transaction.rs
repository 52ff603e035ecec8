//! One message in the milter, from MAIL to its verdict.

use std::borrow::Cow;

use super::{Client, Link, Stage};
use crate::action::Action;
use crate::address::Address;
use crate::catalog::Generation;
use crate::config::Protocol;
use crate::daemon::mail::message::{MAX_FORGED_TAGS, Message, Overrun};
use crate::daemon::mail::tag_value;
use crate::daemon::report::{Inquiry, log_unchecked};
use crate::decision::{Fate, Query};
use crate::protocol::milter::{Edit, Response};
use crate::scan::ByteSet;
use crate::text::lossy;
use crate::verdict::{Decision, Origin, SmtpReply, Verdict};

#[derive(Default)]
pub struct Transaction {
    message: Message,
    /// How many of the senders are readings of the envelope's.
    envelope_senders: usize,
    envelope: Envelope,
    forged_tags: u32,
    /// The positions of recipients that the mail server might not find when told to remove them.
    unremovable: Vec<usize>,
}

/// What RCPT has shown about the envelope sender, for the recipients that were accepted.
#[derive(Default)]
enum Envelope {
    #[default]
    Unchecked,
    Clean,
    /// The first recipient with findings. They are logged later, when there is a queue id.
    Found(usize, Decision),
}

impl Client {
    fn query(&self) -> Query<'_> {
        Query {
            client: self.ip,
            helo: str::from_utf8(&self.helo).ok().filter(|name| !name.is_empty()),
            is_authenticated: self.is_authenticated,
            ..Query::default()
        }
    }

    fn inquiry(&self) -> Inquiry<'_> {
        Inquiry { client: self.ip, queue_id: &self.queue_id, ..Inquiry::new(Protocol::Milter) }
    }
}

/// The recipient who will get the mail, and whether that text is sure to name it in a removal.
///
/// Routes, groups and `%` let a client make one recipient look like another, and then the mail
/// server's reading counts. Otherwise it does not, since Sendmail's has aliases applied.
fn true_recipient<'a>(typed: &'a str, resolved: &'a str) -> (Address<'a>, bool) {
    let address = Address::parse(typed);
    let bare = typed.strip_prefix('<').and_then(|rest| rest.strip_suffix('>')).unwrap_or(typed);
    // The first range holds `!` and `"`, and the third `:`, `;` and `<`.
    const PUNCTUATION: ByteSet = ByteSet::of(&[
        b' '..=b'"',
        b'('..=b')',
        b':'..=b'<',
        b'\t'..=b'\t',
        b'%'..=b'%',
        b','..=b',',
        b'>'..=b'>',
        b'@'..=b'@',
        b'\\'..=b'\\',
    ]);
    if PUNCTUATION.positions(bare.as_bytes()).map(|at| bare.as_bytes()[at]).eq(*b"@") {
        return (address, true);
    }
    match Address::parse(resolved) {
        other if resolved.contains('@') && other.parsed() != address.parsed() => (other, false),
        _ => (address, !bare.contains([':', ';', ',', '<', '>'])),
    }
}

impl Transaction {
    /// The mail server may have made something else of the sender than we do, so both count.
    pub fn new(typed: &[u8], resolved: &[u8]) -> Box<Self> {
        let mut open = Box::<Self>::default();
        let message = &mut open.message;
        message.add_sender(Address::parse(&lossy(typed)), Origin::Envelope);
        let bare = typed.strip_prefix(b"<").and_then(|rest| rest.strip_suffix(b">"));
        if bare != Some(resolved) && resolved.contains(&b'@') {
            let resolved = lossy(resolved);
            let resolved = Address::parse(&resolved);
            if message.senders.iter().all(|typed| typed.address.parsed() != resolved.parsed()) {
                message.add_sender(resolved, Origin::Envelope);
            }
        }
        open.envelope_senders = message.senders.len();
        open
    }

    /// Returns the next stage, if the message needs no further look.
    pub async fn recipient(
        &mut self,
        typed: &[u8],
        resolved: &[u8],
        link: &Link<'_>,
        loaded: &Generation,
        output: &mut Vec<u8>,
    ) -> Option<Stage> {
        let [typed, resolved] = [typed, resolved].map(lossy);
        let (recipient, is_removable) = true_recipient(&typed, &resolved);
        let position = self.message.recipients.len();
        self.unremovable.pop_if(|refused| *refused == position);
        // Bytes that are not UTF-8 have been replaced.
        if !is_removable || matches!(typed, Cow::Owned(_)) {
            self.unremovable.push(position);
        }
        let (shared, rulebook) = (link.shared, &loaded.rulebook);
        let holds_for_all = !rulebook.needs().recipients;
        if link.client.is_local {
            self.message.add_recipient(recipient);
            return None;
        }
        if holds_for_all && matches!(self.envelope, Envelope::Clean) {
            self.admit(recipient, output);
            return None;
        }
        let inquiry =
            Inquiry { recipients: std::slice::from_ref(&recipient), ..link.client.inquiry() };
        let senders = &self.message.senders[..self.envelope_senders];
        let query = Query { senders, recipient: Some(&recipient), ..link.client.query() };
        let decision = shared.look_up(|wait| rulebook.decide(&query, wait)).await;
        let refusal = match decision.verdict() {
            Verdict::Unknown(_) => Some(SmtpReply::unknown(inquiry.reference)),
            Verdict::Block(hit) if matches!(hit.action, Action::Reject | Action::Defer) => {
                Some(SmtpReply::for_hit(hit, inquiry.reference))
            }
            _ => None,
        };
        if let Some(refusal) = refusal {
            shared.report(&inquiry, &decision);
            Response::Refuse(&refusal).encode(output);
            return None;
        }
        let is_clean = decision == Decision::default();
        let is_all_seen = self.message.overrun.is_none() && !loaded.needs_headers();
        if is_clean && holds_for_all && is_all_seen {
            shared.report(&inquiry, &decision);
            Response::Accept.encode(output);
            return Some(Stage::Closed);
        }
        if self.admit(recipient, output) && !matches!(self.envelope, Envelope::Found(..)) {
            self.envelope =
                if is_clean { Envelope::Clean } else { Envelope::Found(position, decision) };
        }
        None
    }

    /// Without room for the recipient, the client is told to send to it in another message.
    fn admit(&mut self, recipient: Address, output: &mut Vec<u8>) -> bool {
        let is_admitted = self.message.try_add_recipient(recipient).is_ok();
        if !is_admitted {
            let text = "Too many recipients".into();
            Response::Refuse(&SmtpReply { code: 452, status: "4.5.3".into(), text }).encode(output);
        }
        is_admitted
    }

    pub fn header(&mut self, name: &[u8], value: &[u8], loaded: &Generation) {
        let (needs, tag) = (loaded.rulebook.needs(), &loaded.settings.tag_header);
        if name.trim_ascii().eq_ignore_ascii_case(tag.as_bytes())
            && needs.actions.contains(&Action::Tag)
        {
            self.forged_tags += 1;
        }
        if self.forged_tags > MAX_FORGED_TAGS {
            self.message.overrun = Some(Overrun::Tags);
        }
        self.message.add_header(name, value, needs);
    }

    /// A hit that an allow or an exemption has cancelled is logged even if no message follows.
    pub fn report_unfinished(&self, link: &Link) {
        if let Envelope::Found(position, decision) = &self.envelope
            && decision.verdict() == Verdict::Pass
        {
            let recipients = &self.message.recipients[*position..=*position];
            link.shared.report(&Inquiry { recipients, ..link.client.inquiry() }, decision);
        }
    }

    /// Writes the verdict, unless edits must come first.
    pub async fn conclude(
        &mut self,
        link: &Link<'_>,
        loaded: &Generation,
        output: &mut Vec<u8>,
    ) -> Stage {
        let inquiry = link.client.inquiry();
        if matches!(self.envelope, Envelope::Clean) {
            self.message.senders.drain(..self.envelope_senders);
        }
        let judged = self.message.judge(link.client.query(), inquiry, loaded, link.shared).await;
        let refusal = match judged.as_ref().map(|ruling| ruling.fate()) {
            Err(refusal) => refusal.clone(),
            Ok(Fate::Unknown(_)) => SmtpReply::unknown(inquiry.reference),
            Ok(Fate::Refuse(hit)) if hit.action == Action::Discard => {
                Response::Discard.encode(output);
                return Stage::Closed;
            }
            Ok(Fate::Refuse(hit)) => SmtpReply::for_hit(hit, inquiry.reference),
            Ok(fate) => match self.edits(&fate, link, &loaded.settings.tag_header, &inquiry) {
                Ok(packets) if packets.is_empty() => {
                    Response::Accept.encode(output);
                    return Stage::Closed;
                }
                Ok(packets) => return Stage::Editing(packets),
                Err(cause) => {
                    log_unchecked(&inquiry, "deferred", &cause);
                    SmtpReply::unknown(inquiry.reference)
                }
            },
        };
        Response::Refuse(&refusal).encode(output);
        Stage::Closed
    }

    /// The packets that change the message, or why it cannot be changed.
    fn edits(
        &self,
        fate: &Fate,
        link: &Link,
        name: &str,
        inquiry: &Inquiry,
    ) -> Result<Vec<u8>, String> {
        let mut packets = Vec::new();
        let Fate::Deliver { removed, tags, quarantine } = fate else { return Ok(packets) };
        let mut add = |edit, response: Response| {
            let added = link.options.allows(edit).then(|| response.encode(&mut packets));
            added.ok_or_else(|| format!("the mail server does not let this milter {edit}"))
        };
        let recipients = &self.message.recipients;
        // Last first, since mail servers differ on whether a removed header still counts.
        for index in (1..=self.forged_tags.min(MAX_FORGED_TAGS)).rev() {
            add(Edit::ChangeHeader, Response::RemoveHeader { name, index })?;
        }
        for tag in tags {
            let value = &tag_value(tag.hit, tag.recipient.map(|position| &recipients[position]));
            add(Edit::AddHeader, Response::AddHeader { name, value })?;
        }
        for &position in removed {
            let recipient = recipients[position].received();
            if self.unremovable.binary_search(&position).is_ok() {
                return Err(format!("{recipient} was given in a form that cannot be removed"));
            }
            add(Edit::RemoveRecipient, Response::RemoveRecipient(recipient.as_bytes()))?;
        }
        if let Some(hit) = quarantine {
            let reason = SmtpReply::for_hit(hit, inquiry.reference).text;
            add(Edit::Quarantine, Response::Quarantine(&reason))?;
        }
        Ok(packets)
    }
}
