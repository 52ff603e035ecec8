//! What the daemon has done, for Prometheus and the admin page.

mod answers;
mod exposition;
mod hits;
mod timeline;

use std::sync::Arc;
use std::time::Duration;

use super::report::LoggedHit;
use crate::config::Protocol;
use crate::verdict::Verdict;
use answers::Answers;
use hits::Hits;

pub use answers::Tally;
pub use exposition::{CONTENT_TYPE, expose};
pub use timeline::{Span, Timeline};

pub struct Metrics {
    answers: Arc<Answers>,
    pub hits: Hits,
    pub timeline: Arc<Timeline>,
}

impl Metrics {
    /// Needs a tokio runtime, on which the timeline is kept up.
    pub fn start() -> Self {
        let answers = Arc::<Answers>::default();
        let timeline = Arc::new(Timeline::new(answers.clone()));
        tokio::spawn(timeline.clone().keep_up());
        Self { answers, hits: Hits::default(), timeline }
    }

    #[inline]
    pub fn record_answer(&self, protocol: Protocol, verdict: Verdict, latency: Duration) {
        self.answers.add_one(protocol, verdict, latency);
    }

    /// For verdicts that were given together, and so have no latency of their own.
    pub fn record_batch(&self, protocol: Protocol, tally: Tally) {
        self.answers.add_many(protocol, tally);
    }

    pub fn record_finding(&self, logged: &LoggedHit) {
        self.hits.record(logged);
    }

    /// Leaves it out of the recent hits, which a flood would otherwise have to itself.
    pub fn count_finding(&self, logged: &LoggedHit) {
        self.hits.count(logged);
    }
}
