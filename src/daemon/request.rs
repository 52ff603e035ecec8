//! A request and its hits, as the log, the metrics and the history see them.

use std::borrow::Cow;
use std::net::IpAddr;
use std::time::Instant;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::action::Action;
use crate::address::Address;
use crate::config::Protocol;
use crate::mail::Mail;
use crate::verdict::{Citation, Exemption, Finding, Outcome, Reference};

/// A line names no more recipients than this.
const MAX_LOGGED_RECIPIENTS: usize = 20;

/// What is known about a request.
#[derive(Clone, Copy, Debug)]
pub struct RequestInfo<'a> {
    pub protocol: Protocol,
    pub started: Instant,
    /// To be repeated in a refusal.
    pub reference: Reference,
    pub client: Option<IpAddr>,
    pub recipients: &'a [Address<'a>],
    /// Empty if unknown, as is the next.
    pub queue_id: &'a [u8],
    pub message_id: &'a [u8],
    /// What the recipients got in place of their own treatment, since they could not be split.
    pub unsplit: Option<Action>,
    pub mail: Option<&'a Mail<'a>>,
    /// The same for all requests about one message. Empty if unknown.
    pub transaction: &'a [u8],
}

impl<'a> RequestInfo<'a> {
    /// One that starts now.
    #[inline]
    pub fn new(protocol: Protocol) -> Self {
        Self {
            protocol,
            started: Instant::now(),
            reference: Reference::random(),
            client: None,
            recipients: &[],
            queue_id: &[],
            message_id: &[],
            unsplit: None,
            mail: None,
            transaction: &[],
        }
    }

    /// The recipients as received, with commas between them.
    pub fn recipient(&self) -> Option<Cow<'a, str>> {
        self.recipient_text(Cow::Borrowed)
    }

    /// The same, with each as `show` gives it.
    pub fn recipient_text(&self, show: fn(&'a str) -> Cow<'a, str>) -> Option<Cow<'a, str>> {
        let mut names = self.recipients.iter().map(|address| show(address.received()));
        if self.recipients.len() <= 1 {
            return names.next();
        }
        let named = names.take(MAX_LOGGED_RECIPIENTS).collect::<Vec<_>>().join(",");
        Some(match self.recipients.len().saturating_sub(MAX_LOGGED_RECIPIENTS) {
            0 => named.into(),
            more => format!("{named} and {more} more").into(),
        })
    }

    /// A number for its message. Two mail servers may use one name, so the sender is part of it.
    pub fn transaction(&self) -> Option<u64> {
        let sender = self.mail.and_then(Mail::envelope_sender).map_or("", Address::parsed);
        let seed = xxh3_64_with_seed(sender.as_bytes(), 0);
        (!self.transaction.is_empty()).then(|| xxh3_64_with_seed(self.transaction, seed))
    }
}

/// One finding, and the request in which it was made.
pub struct LoggedHit<'a> {
    pub info: &'a RequestInfo<'a>,
    pub finding: &'a Finding,
}

impl<'a> LoggedHit<'a> {
    /// What became of the hit, in the log's word, and the entry that cancelled it.
    pub fn outcome(&self) -> (&'static str, Option<&'a Citation>) {
        match &self.finding.outcome {
            Outcome::Applied if self.info.unsplit.is_some() => ("not-split", None),
            Outcome::Applied => ("applied", None),
            Outcome::Outweighed => ("outweighed", None),
            Outcome::Allowed(by) => ("allowed", Some(by)),
            Outcome::Stopped(by) => ("stopped", Some(by)),
            Outcome::Exempt(Exemption::Authenticated) => ("exempt-authenticated", None),
            Outcome::Exempt(Exemption::Network) => ("exempt-network", None),
            Outcome::Exempt(Exemption::Recipient) => ("exempt-recipient", None),
            Outcome::DryRun => ("logged-only", None),
            Outcome::Uncertain => ("uncertain", None),
            Outcome::Pending => ("awaiting-headers", None),
        }
    }
}
