//! Verdicts and their latency. Every answer is counted, so each thread has counters of its own.

use std::array::from_fn;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::action::Action;
use crate::config::Protocol;
use crate::parallel::PerThread;
use crate::verdict::Verdict;

/// The upper bounds of the latency buckets, from a filter miss to a disk that is in trouble.
const BUCKET_MICROSECONDS: [u64; 10] =
    [2, 10, 50, 250, 1_000, 5_000, 25_000, 100_000, 1_000_000, 10_000_000];

/// Numbers of verdicts, in the order of [`Tally::VERDICTS`], and then of the blocks that only tag.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally(pub(super) [u64; 4]);

impl Tally {
    pub(super) const VERDICTS: [&str; 3] = ["pass", "block", "unknown"];

    #[inline]
    fn positions(verdict: Verdict) -> &'static [usize] {
        match verdict {
            Verdict::Pass => &[0],
            Verdict::Block(hit) if hit.action == Action::Tag => &[1, 3],
            Verdict::Block(_) => &[1],
            Verdict::Unknown(_) => &[2],
        }
    }

    #[inline]
    pub fn count(&mut self, verdict: Verdict) {
        Self::positions(verdict).iter().for_each(|&at| self.0[at] += 1);
    }

    pub(super) fn plus(self, other: Self) -> Self {
        Self(from_fn(|at| self.0[at] + other.0[at]))
    }

    pub(super) fn minus(self, earlier: Self) -> Self {
        Self(from_fn(|at| self.0[at] - earlier.0[at]))
    }
}

#[derive(Default)]
struct Counters {
    verdicts: [AtomicU64; 4],
    nanoseconds: AtomicU64,
    buckets: [AtomicU64; BUCKET_MICROSECONDS.len() + 1],
}

#[derive(Default)]
pub struct Answers(PerThread<[Counters; Protocol::ALL.len()]>);

pub struct Latency {
    pub seconds: f64,
    /// Each bucket's upper bound in seconds, and the answers in that bucket alone.
    pub buckets: Vec<(f64, u64)>,
}

impl Answers {
    #[inline]
    fn own(&self, protocol: Protocol) -> &Counters {
        &self.0.own()[protocol as usize]
    }

    #[inline]
    pub fn add_one(&self, protocol: Protocol, verdict: Verdict, latency: Duration) {
        let (counters, nanoseconds) = (self.own(protocol), latency.as_nanos() as u64);
        let exceeded = BUCKET_MICROSECONDS.iter().take_while(|&&bound| nanoseconds > bound * 1000);
        for &at in Tally::positions(verdict) {
            counters.verdicts[at].fetch_add(1, Relaxed);
        }
        counters.nanoseconds.fetch_add(nanoseconds, Relaxed);
        counters.buckets[exceeded.count()].fetch_add(1, Relaxed);
    }

    pub fn add_many(&self, protocol: Protocol, tally: Tally) {
        for (counter, more) in self.own(protocol).verdicts.iter().zip(tally.0) {
            counter.fetch_add(more, Relaxed);
        }
    }

    fn sum(&self, protocol: Protocol, counter: impl Fn(&Counters) -> &AtomicU64) -> u64 {
        self.0.sum(|all| counter(&all[protocol as usize]))
    }

    pub fn tally(&self, protocol: Protocol) -> Tally {
        Tally(from_fn(|at| self.sum(protocol, |counters| &counters.verdicts[at])))
    }

    pub fn total(&self) -> Tally {
        Protocol::ALL
            .map(|protocol| self.tally(protocol))
            .into_iter()
            .fold(Tally::default(), Tally::plus)
    }

    pub fn latency(&self, protocol: Protocol) -> Latency {
        let bounds = BUCKET_MICROSECONDS.iter().map(|&bound| bound as f64 / 1e6);
        let counts = (0..).map(|at| self.sum(protocol, |counters| &counters.buckets[at]));
        Latency {
            seconds: self.sum(protocol, |counters| &counters.nanoseconds) as f64 / 1e9,
            buckets: bounds.chain([f64::INFINITY]).zip(counts).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_from_many_threads_add_up_in_the_right_buckets() {
        let answers = Answers::default();
        crate::parallel::on_threads(40, || {
            for microseconds in [2, 3, 11_000_000] {
                answers.add_one(Protocol::Dns, Verdict::Pass, Duration::from_micros(microseconds));
            }
            answers.add_many(Protocol::Http, Tally([0, 2, 1, 0]));
        });
        assert_eq!(answers.tally(Protocol::Dns), Tally([120, 0, 0, 0]));
        assert_eq!(answers.total(), Tally([120, 80, 40, 0]));
        let mut latency = answers.latency(Protocol::Dns);
        latency.buckets.retain(|&(_, count)| count > 0);
        assert_eq!(latency.buckets, [(2e-6, 40), (1e-5, 40), (f64::INFINITY, 40)]);
        assert_eq!(latency.seconds, 440.0002);
    }
}
