//! Counts of what the daemon does. `log::dropped_lines` and `net::COUNTERS` hold further ones.

use std::time::Duration;

use super::report::Sighting;
use crate::config::Protocol;
use crate::verdict::Verdict;

#[derive(Default)]
pub struct Metrics {}

impl Metrics {
    /// Called for every answer, so it must be cheap.
    pub fn record_answer(&self, _protocol: Protocol, _verdict: Verdict, _latency: Duration) {}

    /// Called for every finding that is logged.
    pub fn record_finding(&self, _sighting: &Sighting) {}
}
