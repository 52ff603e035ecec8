//! The one place that tells the log and the metrics about a decision.

use tracing::field::display;

use super::Shared;
use super::metrics::SplitStep;
use super::request::{LoggedHit, RequestInfo};
use crate::text::lossy;
use crate::verdict::{Decision, Verdict};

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
