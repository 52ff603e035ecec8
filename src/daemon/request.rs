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

/// The most recipients that a log line or a stored hit names.
const MAX_LOGGED_RECIPIENTS: usize = 20;

/// What is known about a request.
#[derive(Clone, Copy, Debug)]
pub struct RequestInfo<'a> {
    pub protocol: Protocol,
    pub started: Instant,
    /// The `ref` that the log and the SMTP reply share.
    pub reference: Reference,
    pub client: Option<IpAddr>,
    pub recipients: &'a [Address<'a>],
    /// Empty if unknown.
    pub queue_id: &'a [u8],
    /// Empty if unknown.
    pub message_id: &'a [u8],
    /// What the recipients got in place of their own treatment, since they could not be split.
    pub unsplit: Option<Action>,
    pub mail: Option<&'a Mail<'a>>,
    /// The mail server's name for the message, which all requests about it share. Empty if unknown.
    pub transaction: &'a [u8],
}

impl<'a> RequestInfo<'a> {
    /// A request that starts now, with a new reference and no details.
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

    /// Like [`Self::recipient`], but passes each address through `show`.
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

    /// A hash that identifies the message. It includes the sender, since two mail servers may give
    /// their messages the same name.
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
