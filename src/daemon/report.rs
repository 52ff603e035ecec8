//! The one place that tells the log, the metrics and the history about a decision.

use std::borrow::Cow;

use smallvec::SmallVec;
use tracing::field::display;

use super::Shared;
use super::metrics::SplitStep;
use super::request::{LoggedHit, RequestInfo};
use crate::config::Protocol;
use crate::history::{self, CountUpdate, Event, MessageOutcome, OutcomeClass, Time, shortened};
use crate::text::lossy;
use crate::verdict::{Decision, Outcome, Verdict};

/// The most facts, and the most findings, that the history keeps of one mail. The deciding finding
/// is always kept.
const MAX_RECORDED: usize = 100;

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
        let note = match step {
            SplitStep::Postponed => "this recipient was told to come in another transaction",
            SplitStep::Deferred => "the message was deferred once, so that its retry can be split",
            SplitStep::Failed => return,
        };
        self.record(info, &Decision::default(), None, Some(format!("recipients differ: {note}")));
    }

    /// Logs and records mail that is deferred or refused because its facts could not all be looked
    /// up.
    pub fn report_unchecked(&self, info: &RequestInfo, result: &str, cause: &str) {
        log_unchecked(info, result, cause);
        let class = OutcomeClass { outcome: MessageOutcome::Unchecked, cause: None };
        self.record(
            info,
            &Decision::default(),
            Some((class, None)),
            Some(format!("{result}: {cause}")),
        );
    }

    /// Logs, counts and records the findings, but does not count an answer. One answer may rest on
    /// several decisions.
    #[inline]
    pub fn report_findings(&self, info: &RequestInfo, decision: &Decision) {
        if decision.is_clean() {
            return self.count_entries(info, decision);
        }
        for finding in &decision.findings {
            let logged = LoggedHit { info, finding };
            log_hit(&logged);
            self.metrics.count_finding(&logged);
        }
        let note = decision.unknown.as_ref().map(|unknown| {
            let result = match info.protocol {
                _ if unknown.is_accepted => "let through",
                Protocol::Dns => "answered with SERVFAIL",
                _ => "deferred",
            };
            log_unchecked(info, result, &unknown.cause);
            format!("{result}: {}", unknown.cause)
        });
        self.record(info, decision, outcome(info, decision), note);
    }

    /// Counts the findings without logging or storing them, so that a flood crowds out no other
    /// hits.
    pub fn count_findings(&self, info: &RequestInfo, decision: &Decision) {
        for finding in &decision.findings {
            self.metrics.count_finding(&LoggedHit { info, finding });
        }
        self.count_entries(info, decision);
    }

    /// Adds the matched entries to the history's counts, and stores no details.
    #[inline]
    pub fn count_entries(&self, info: &RequestInfo, decision: &Decision) {
        if !decision.matched.is_empty() && self.history.is_on() {
            let (transaction, matched) = (info.transaction(), &decision.matched);
            self.history.record(
                CountUpdate { transaction, matched, outcome: outcome(info, decision) },
                None,
            );
        }
    }

    fn record(
        &self,
        info: &RequestInfo,
        decision: &Decision,
        outcome: Option<history::MessageResult>,
        note: Option<String>,
    ) {
        if !self.history.is_on() {
            return;
        }
        let of_client: SmallVec<[_; 4]> =
            info.mail.iter().flat_map(|it| it.client.facts()).collect();
        let facts = of_client.iter().chain(info.mail.iter().flat_map(|mail| mail.facts));
        let findings = decision.findings.iter().enumerate().filter_map(|(position, finding)| {
            let (word, by) = LoggedHit { info, finding }.outcome();
            (position < MAX_RECORDED || finding.outcome == Outcome::Applied)
                .then(|| history::StoredFinding::of(&finding.hit, word, by))
        });
        let event = Event {
            at: Time::now(),
            reference: info.reference,
            protocol: info.protocol.name().into(),
            outcome: outcome.as_ref().map(|(class, _)| class.outcome),
            note: note.map(Cow::Owned),
            client: info.client,
            recipient: info.recipient_text(|name| shortened(name.into())),
            queue_id: text(info.queue_id).map(shortened),
            message_id: text(info.message_id).map(shortened),
            facts: facts.take(MAX_RECORDED).map(history::StoredFact::of).collect(),
            findings: findings.collect(),
        };
        let tally =
            CountUpdate { transaction: info.transaction(), matched: &decision.matched, outcome };
        self.history.record(tally, Some(&event));
    }
}

/// What the decision adds to reports. `None` if it adds nothing, or if a later decision about the
/// whole message will give the outcome.
fn outcome(info: &RequestInfo, decision: &Decision) -> Option<history::MessageResult> {
    let first =
        |is_it: fn(&Outcome) -> bool| decision.findings.iter().find(|it| is_it(&it.outcome));
    let is_lookup = !matches!(info.protocol, Protocol::Milter | Protocol::Policy);
    let (outcome, hit) = match decision.verdict() {
        Verdict::Block(hit) if is_lookup => (MessageOutcome::Lookup, Some(hit)),
        _ if is_lookup => return None,
        Verdict::Block(hit) => (MessageOutcome::of(info.unsplit.unwrap_or(hit.action)), Some(hit)),
        Verdict::Unknown(_) => (MessageOutcome::Unchecked, None),
        // This recipient gets the treatment of the other recipients, and is counted with them.
        Verdict::Pass if info.unsplit.is_some() => return None,
        Verdict::Pass => match first(|it| *it == Outcome::DryRun) {
            Some(finding) => (MessageOutcome::DryRun, Some(&finding.hit)),
            None if first(|it| matches!(it, Outcome::Exempt(_))).is_some() => {
                (MessageOutcome::Exempt, None)
            }
            None => first(|it| matches!(it, Outcome::Allowed(_) | Outcome::Stopped(_)))
                .map(|_| (MessageOutcome::Allowed, None))?,
        },
    };
    let is_refusal = matches!(
        outcome,
        MessageOutcome::Rejected | MessageOutcome::Deferred | MessageOutcome::Unchecked
    );
    let cause = hit.map(|hit| (hit.citation.list.clone(), hit.field));
    (is_refusal || !info.mail.is_some_and(|mail| mail.awaits_headers))
        .then(|| (OutcomeClass { outcome, cause }, hit.map(|hit| hit.key)))
}

fn text(bytes: &[u8]) -> Option<Cow<'_, str>> {
    (!bytes.is_empty()).then(|| lossy(bytes))
}

fn log_value(bytes: &[u8]) -> Option<impl tracing::Value> {
    text(bytes).map(display)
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
        recipient = info.recipient().as_deref(),
        queue_id = log_value(info.queue_id),
        message_id = log_value(info.message_id),
        protocol = info.protocol.name(),
        "ref" = %info.reference,
        "hit"
    );
}

/// Logs mail whose facts could not all be looked up.
pub fn log_unchecked(info: &RequestInfo, result: &str, cause: &str) {
    let what = if info.protocol == Protocol::Dns { "query" } else { "mail" };
    tracing::warn!(
        client = info.client.map(display),
        recipient = info.recipient().as_deref(),
        queue_id = log_value(info.queue_id),
        message_id = log_value(info.message_id),
        protocol = info.protocol.name(),
        "ref" = %info.reference,
        "{what} {result}: {cause}"
    );
}

/// Logs a step in keeping recipients apart.
fn log_split(info: &RequestInfo, step: SplitStep, cause: Option<&str>) {
    tracing::info!(
        step = step.name(),
        cause,
        client = info.client.map(display),
        recipient = info.recipient().as_deref(),
        queue_id = log_value(info.queue_id),
        message_id = log_value(info.message_id),
        protocol = info.protocol.name(),
        "ref" = %info.reference,
        "split"
    );
}
