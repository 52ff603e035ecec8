//! A request and its hits, as the log and the metrics see them.

use std::net::IpAddr;
use std::time::Instant;

use crate::address::Address;
use crate::config::Protocol;
use crate::verdict::{Citation, Exemption, Finding, Outcome, Reference};

/// A line names no more recipients than this.
const MAX_LOGGED_RECIPIENTS: usize = 20;

/// What is known about a request besides its facts.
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
    /// The recipients could not be split from others, and got a treatment that is not theirs.
    pub is_unsplit: bool,
}

impl RequestInfo<'_> {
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
            is_unsplit: false,
        }
    }

    /// The recipients as received, with commas between them.
    pub fn recipient(&self) -> Option<String> {
        let names: Vec<_> =
            self.recipients.iter().take(MAX_LOGGED_RECIPIENTS).map(Address::received).collect();
        match self.recipients.len() - names.len() {
            0 => (!names.is_empty()).then(|| names.join(",")),
            more => Some(format!("{} and {more} more", names.join(","))),
        }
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
            Outcome::Applied if self.info.is_unsplit => ("not-split", None),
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
