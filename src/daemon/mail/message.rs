//! A whole message: gathering its addresses within limits, and judging it for all recipients.

use std::sync::Arc;

use smallvec::SmallVec;

use super::allowance::Allowance;
use crate::address::{Address, header_addresses};
use crate::catalog::Generation;
use crate::daemon::report::{Inquiry, log_unchecked};
use crate::daemon::{MAX_INLINE_BYTES, Shared};
use crate::decision::{Fate, Needs, Query, Ruling, Sender};
use crate::verdict::{Origin, SmtpReply, Verdict};

/// Well below the 60,000 bytes at which Postfix silently cuts a header.
const MAX_HEADER_BYTES: usize = 32 << 10;
const MAX_SENDERS: usize = 1000;
const MAX_SENDER_BYTES: usize = 256 << 10;
const MAX_RECIPIENT_BYTES: usize = 4 << 20;
const MAX_RECIPIENTS: usize = 50_000;
pub const MAX_FORGED_TAGS: u32 = 1000;
const MAX_MESSAGE_ID_BYTES: usize = 998;
/// More look-ups than this would hold up other connections.
const MAX_INLINE_LOOKUPS: usize = 256;
/// Senders times recipients, when lists differ between recipients. A mail server that waits too
/// long for the verdict lets the message through.
const MAX_LOOKUPS: usize = 10_000;
/// This many senders are looked up for any number of recipients.
const USUAL_SENDERS: usize = 10;

/// A limit that the message has passed, so that a listed address might go unseen.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Overrun {
    #[error("a header that names senders is longer than {MAX_HEADER_BYTES} bytes")]
    Header,
    #[error("the message names too many senders")]
    Senders,
    #[error("the message has too many addresses")]
    Addresses,
    #[error("the message brings more than {MAX_FORGED_TAGS} copies of the tag header")]
    Tags,
    #[error("the headers are not in base64")]
    Encoding,
    #[error("too many large messages are under way")]
    Memory,
}

#[derive(Default)]
pub struct Message {
    pub senders: SmallVec<[Sender<'static>; 3]>,
    pub recipients: SmallVec<[Address<'static>; 1]>,
    pub message_id: SmallVec<[u8; 96]>,
    pub overrun: Option<Overrun>,
    has_lost_recipients: bool,
    sender_bytes: usize,
    recipient_bytes: usize,
    memory: Allowance,
}

impl Message {
    pub fn add_sender(&mut self, address: Address, origin: Origin) {
        self.sender_bytes += address.received().len();
        if self.senders.len() == MAX_SENDERS || self.sender_bytes > MAX_SENDER_BYTES {
            self.overrun = Some(Overrun::Senders);
        } else if self.memory.take(memory_for(&address)) {
            self.senders.push(Sender { address: address.into_owned(), origin });
        } else {
            self.overrun = Some(Overrun::Memory);
        }
    }

    /// For a recipient who cannot be refused alone.
    pub fn add_recipient(&mut self, address: Address) {
        if let Err(overrun) = self.try_add_recipient(address) {
            (self.overrun, self.has_lost_recipients) = (Some(overrun), true);
        }
    }

    pub fn try_add_recipient(&mut self, address: Address) -> Result<(), Overrun> {
        let bytes = self.recipient_bytes + address.received().len();
        if self.recipients.len() == MAX_RECIPIENTS || bytes > MAX_RECIPIENT_BYTES {
            return Err(Overrun::Addresses);
        }
        self.memory.take(memory_for(&address)).then_some(()).ok_or(Overrun::Memory)?;
        self.recipient_bytes = bytes;
        self.recipients.push(address.into_owned());
        Ok(())
    }

    pub fn add_header(&mut self, name: &[u8], value: &[u8], needs: &Needs) {
        let name = name.trim_ascii();
        if let Some(name) = needs.header(name) {
            self.add_senders_in(name, value);
        } else if name.eq_ignore_ascii_case(b"Message-ID") {
            let id = value.trim_ascii();
            self.message_id = SmallVec::from_slice(&id[..id.len().min(MAX_MESSAGE_ID_BYTES)]);
        }
    }

    fn add_senders_in(&mut self, name: &Arc<str>, value: &[u8]) {
        if value.len() > MAX_HEADER_BYTES {
            self.overrun = Some(Overrun::Header);
        } else if self.overrun.is_none() {
            for address in header_addresses(value) {
                self.add_sender(Address::parse(&address), Origin::Header(name.clone()));
            }
        }
    }

    /// Decides and reports. `query` supplies all but the senders. A message that has overrun a
    /// limit gets the refusal that is returned as the error.
    pub async fn judge(
        &self,
        query: Query<'_>,
        inquiry: Inquiry<'_>,
        loaded: &Generation,
        shared: &Shared,
    ) -> Result<Ruling, SmtpReply> {
        let inquiry =
            Inquiry { recipients: &self.recipients, message_id: &self.message_id, ..inquiry };
        let (rulebook, recipients) = (&loaded.rulebook, &self.recipients[..]);
        let rounds = if rulebook.needs().recipients { recipients.len().max(1) } else { 1 };
        let lookups = self.senders.len() * rounds;
        let is_too_much = lookups > MAX_LOOKUPS && self.senders.len() > USUAL_SENDERS;
        if let Some(overrun) = self.overrun.or(is_too_much.then_some(Overrun::Addresses)) {
            let all_recipients = if self.has_lost_recipients { &[] } else { recipients };
            if rulebook.needs().actions.is_empty() || rulebook.exempts(&query, all_recipients) {
                log_unchecked(
                    &inquiry,
                    "let through, since no list can block it",
                    &overrun.to_string(),
                );
                shared.count_answer(&inquiry, Verdict::Pass);
                return Ok(Ruling::default());
            }
            return Err(refuse_unchecked(overrun, &inquiry, shared));
        }
        let query = Query { senders: &self.senders, ..query };
        let decide = |wait| rulebook.decide_message(&query, recipients, wait);
        let is_long = lookups + recipients.len() > MAX_INLINE_LOOKUPS
            || self.sender_bytes * rounds > MAX_INLINE_BYTES;
        let ruling = match is_long {
            true => Box::pin(shared.look_up_aside(decide)).await,
            false => shared.look_up(decide).await,
        };
        report(&ruling, &inquiry, shared);
        Ok(ruling)
    }
}

/// It is kept as received and as parsed.
fn memory_for(address: &Address) -> usize {
    2 * address.received().len() + size_of::<Sender>()
}

fn refuse_unchecked(overrun: Overrun, inquiry: &Inquiry, shared: &Shared) -> SmtpReply {
    let cause = overrun.to_string();
    let (result, code, status) = match overrun {
        Overrun::Memory => ("deferred", 451, "4.3.1"),
        _ => ("refused", 550, "5.6.0"),
    };
    log_unchecked(inquiry, result, &cause);
    shared.count_answer(inquiry, Verdict::Unknown(&cause));
    let text = format!("The sender cannot be checked: {cause} (ref {})", inquiry.reference);
    SmtpReply { code, status: status.into(), text }
}

fn report(ruling: &Ruling, inquiry: &Inquiry, shared: &Shared) {
    let fate = ruling.fate();
    let mut verdict = Verdict::Pass;
    for group in &ruling.groups {
        let recipients: Vec<_> =
            group.recipients.iter().map(|&one| inquiry.recipients[one].clone()).collect();
        let are_removed = matches!(fate, Fate::Deliver { .. }) && group.is_refused();
        let inquiry = Inquiry { recipients: &recipients, are_removed, ..*inquiry };
        shared.report_findings(&inquiry, &group.decision);
        if verdict == Verdict::Pass {
            verdict = group.decision.verdict();
        }
    }
    let verdict = match fate {
        Fate::Unknown(cause) => Verdict::Unknown(cause),
        Fate::Refuse(hit) => Verdict::Block(hit),
        Fate::Deliver { .. } => verdict,
    };
    shared.count_answer(inquiry, verdict);
}
