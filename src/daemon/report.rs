//! The one place that tells the log and the metrics about a decision.

use std::net::IpAddr;
use std::time::Instant;

use tracing::field::display;

use super::Shared;
use super::metrics::SplitStep;
use crate::address::Address;
use crate::config::Protocol;
use crate::text::lossy;
use crate::verdict::{Citation, Decision, Exemption, Finding, Outcome, Reference, Verdict};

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

impl Shared {
    /// Logs each finding and counts the answer.
    #[inline]
    pub fn report(&self, info: &RequestInfo, decision: &Decision) {
        self.report_findings(info, decision);
        self.count_answer(info, decision.verdict());
    }

    #[inline]
    pub fn count_answer(&self, info: &RequestInfo, verdict: Verdict) {
        self.metrics.record_answer(info.protocol, verdict, info.started.elapsed());
    }

    pub fn report_split(&self, info: &RequestInfo, step: SplitStep, cause: Option<&str>) {
        log_split(info, step, cause);
        self.metrics.count_split(step);
    }

    /// For an answer that rests on several decisions.
    #[inline]
    pub fn report_findings(&self, info: &RequestInfo, decision: &Decision) {
        for finding in &decision.findings {
            let logged = LoggedHit { info, finding };
            log_hit(&logged);
            self.metrics.record_finding(&logged);
        }
        if let Some(unknown) = &decision.unknown {
            let result = if unknown.is_accepted { "let through" } else { "deferred" };
            log_unchecked(info, result, &unknown.cause);
        }
    }
}

fn known(text: &[u8]) -> Option<impl tracing::Value> {
    (!text.is_empty()).then(|| display(lossy(text)))
}

fn log_hit(logged: &LoggedHit) {
    let (info, hit, (outcome, by)) = (logged.info, &logged.finding.hit, logged.outcome());
    tracing::info!(
        action = hit.action.name(),
        outcome,
        field = hit.field.name(),
        address = hit.value,
        unwrapped = hit.unwrapped,
        found_in = %hit.origin,
        matched = hit.matched,
        entry = hit.citation.entry,
        list = &*hit.citation.list,
        source = %hit.citation.place(),
        by_entry = by.map(|by| &by.entry),
        by_list = by.map(|by| &*by.list),
        by_source = by.map(|by| display(by.place())),
        client = info.client.map(display),
        recipient = info.recipient(),
        queue_id = known(info.queue_id),
        message_id = known(info.message_id),
        protocol = info.protocol.name(),
        "ref" = %info.reference,
        "hit"
    );
}

/// Tells of mail whose facts could not all be looked up.
pub fn log_unchecked(info: &RequestInfo, result: &str, cause: &str) {
    tracing::warn!(
        client = info.client.map(display),
        recipient = info.recipient(),
        queue_id = known(info.queue_id),
        message_id = known(info.message_id),
        protocol = info.protocol.name(),
        "ref" = %info.reference,
        "mail {result}: {cause}"
    );
}

/// Tells of a step in keeping recipients apart.
fn log_split(info: &RequestInfo, step: SplitStep, cause: Option<&str>) {
    tracing::info!(
        step = step.name(),
        cause,
        client = info.client.map(display),
        recipient = info.recipient(),
        queue_id = known(info.queue_id),
        message_id = known(info.message_id),
        protocol = info.protocol.name(),
        "ref" = %info.reference,
        "split"
    );
}
