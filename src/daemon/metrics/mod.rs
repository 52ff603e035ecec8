//! What the daemon has done, for Prometheus and the admin page.

mod answers;
mod exposition;
mod timeline;

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::request::LoggedHit;
use crate::action::Action;
use crate::config::Protocol;
use crate::entry::Field;
use crate::parallel::lock;
use crate::verdict::Verdict;
use answers::Answers;

pub use answers::Tally;
pub use exposition::{CONTENT_TYPE, expose};
pub use timeline::{Span, Timeline};

/// A step in keeping apart recipients who fare differently.
#[derive(Clone, Copy)]
pub enum SplitStep {
    /// A recipient got 452.
    Postponed,
    /// A message got 451, so that its retry can be split.
    Deferred,
    /// Recipients who differ got one treatment.
    Failed,
}

impl SplitStep {
    const ALL: [Self; 3] = [Self::Postponed, Self::Deferred, Self::Failed];

    pub fn name(self) -> &'static str {
        ["postponed", "deferred", "failed"][self as usize]
    }
}

/// The labels of `hits_total`. No sender chooses any of them, so there are few combinations.
#[derive(Clone, PartialEq, Eq, Hash)]
struct HitLabels {
    list: Arc<str>,
    field: Field,
    action: Action,
    outcome: &'static str,
    protocol: Protocol,
}

pub struct Metrics {
    splits: [AtomicU64; SplitStep::ALL.len()],
    answers: Arc<Answers>,
    hits: Mutex<HashMap<HitLabels, u64>>,
    pub timeline: Arc<Timeline>,
}

impl Metrics {
    /// Creates the counters, and spawns the task that samples them. It needs a tokio runtime.
    pub fn start() -> Self {
        let answers = Arc::<Answers>::default();
        let timeline = Arc::new(Timeline::new(answers.clone()));
        tokio::spawn(timeline.clone().sample_forever());
        Self { splits: Default::default(), answers, hits: Mutex::default(), timeline }
    }

    #[inline]
    pub fn record_answer(&self, protocol: Protocol, verdict: Verdict, latency: Duration) {
        self.answers.add_one(protocol, verdict, latency);
    }

    /// Counts verdicts that were given together, and so have no latency of their own.
    pub fn record_batch(&self, protocol: Protocol, tally: Tally) {
        self.answers.add_many(protocol, tally);
    }

    pub fn count_split(&self, step: SplitStep) {
        self.splits[step as usize].fetch_add(1, Relaxed);
    }

    pub fn count_finding(&self, logged: &LoggedHit) {
        let (hit, (outcome, _)) = (&logged.finding.hit, logged.outcome());
        let (list, protocol) = (hit.citation.list.clone(), logged.info.protocol);
        let labels = HitLabels { list, field: hit.field, action: hit.action, outcome, protocol };
        *lock(&self.hits).entry(labels).or_default() += 1;
    }
}
