//! What the daemon has done, for Prometheus and the admin page.

mod answers;
mod exposition;
mod hits;
mod timeline;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::request::LoggedHit;
use crate::config::Protocol;
use crate::verdict::Verdict;
use answers::Answers;
use hits::Hits;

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

pub struct Metrics {
    splits: [AtomicU64; SplitStep::ALL.len()],
    answers: Arc<Answers>,
    hits: Hits,
    pub timeline: Arc<Timeline>,
}

impl Metrics {
    /// Needs a tokio runtime, on which the timeline is kept up.
    pub fn start() -> Self {
        let answers = Arc::<Answers>::default();
        let timeline = Arc::new(Timeline::new(answers.clone()));
        tokio::spawn(timeline.clone().keep_up());
        Self { splits: Default::default(), answers, hits: Hits::default(), timeline }
    }

    #[inline]
    pub fn record_answer(&self, protocol: Protocol, verdict: Verdict, latency: Duration) {
        self.answers.add_one(protocol, verdict, latency);
    }

    /// For verdicts that were given together, and so have no latency of their own.
    pub fn record_batch(&self, protocol: Protocol, tally: Tally) {
        self.answers.add_many(protocol, tally);
    }

    pub fn count_split(&self, step: SplitStep) {
        self.splits[step as usize].fetch_add(1, Relaxed);
    }

    pub fn count_finding(&self, logged: &LoggedHit) {
        self.hits.count(logged);
    }
}
