//! The verdicts of the last day, sampled from the counters so that answering pays nothing for it.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::Serialize;

use super::answers::{Answers, Tally};
use crate::parallel::lock;

const SLOT_SECONDS: u64 = 10;
const KEPT_SLOTS: usize = (24 * 3600 / SLOT_SECONDS) as usize;

/// How much of the past a chart shows.
#[derive(Clone, Copy)]
pub struct Span {
    step_seconds: u64,
    bars: u64,
}

impl Span {
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "10m" => Some(Self { step_seconds: SLOT_SECONDS, bars: 60 }),
            "1h" => Some(Self { step_seconds: 60, bars: 60 }),
            "24h" => Some(Self { step_seconds: 1800, bars: 48 }),
            _ => None,
        }
    }
}

#[derive(Serialize)]
pub struct Chart {
    step_seconds: u64,
    /// The bars, oldest first. The last is still growing.
    bars: Vec<Bar>,
}

#[derive(Serialize)]
struct Bar {
    #[serde(with = "humantime_serde")]
    at: SystemTime,
    pass: u64,
    block: u64,
    /// How many of the blocks only tag.
    tag: u64,
    unknown: u64,
}

pub struct Timeline {
    answers: Arc<Answers>,
    slots: Mutex<Slots>,
}

#[derive(Default)]
struct Slots {
    /// Each slot in which something happened, by the Unix time of its start.
    closed: VecDeque<(u64, Tally)>,
    open_since: u64,
    total_at_open: Tally,
}

fn now() -> Duration {
    UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl Timeline {
    pub(super) fn new(answers: Arc<Answers>) -> Self {
        let slots = Slots { open_since: now().as_secs(), ..Slots::default() };
        Self { answers, slots: Mutex::new(slots) }
    }

    pub(super) async fn sample_forever(self: Arc<Self>) {
        loop {
            let present = now();
            let next = Duration::from_secs((present.as_secs() + 1).next_multiple_of(SLOT_SECONDS));
            tokio::time::sleep(next - present).await;
            lock(&self.slots).close(now().as_secs(), self.answers.total());
        }
    }

    pub fn chart(&self, span: Span) -> Chart {
        lock(&self.slots).chart(span, now().as_secs(), self.answers.total())
    }
}

impl Slots {
    fn close(&mut self, now: u64, total: Tally) {
        if total != self.total_at_open {
            if self.closed.len() == KEPT_SLOTS {
                self.closed.pop_front();
            }
            self.closed.push_back((self.open_since, total.minus(self.total_at_open)));
        }
        (self.open_since, self.total_at_open) = (now, total);
    }

    fn chart(&self, Span { step_seconds, bars }: Span, now: u64, total: Tally) -> Chart {
        let first = (now / step_seconds + 1).saturating_sub(bars);
        let mut tallies = vec![Tally::default(); bars as usize];
        let open = (self.open_since, total.minus(self.total_at_open));
        for &(start, tally) in self.closed.iter().chain([&open]) {
            let position = (start / step_seconds).checked_sub(first);
            if let Some(sum) = position.and_then(|at| tallies.get_mut(at as usize)) {
                *sum = sum.plus(tally);
            }
        }
        let bar = |(number, Tally([pass, block, unknown, tag]))| Bar {
            at: UNIX_EPOCH + Duration::from_secs(number * step_seconds),
            pass,
            block,
            tag,
            unknown,
        };
        Chart { step_seconds, bars: (first..).zip(tallies).map(bar).collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn verdicts_fall_into_the_bar_of_their_time_and_old_ones_drop_out() {
        let mut slots = Slots::default();
        slots.close(3600, Tally([100, 0, 0, 0]));
        slots.close(3610, Tally([101, 1, 0, 0]));
        slots.close(3660, Tally([103, 1, 0, 0]));
        slots.close(7190, Tally([103, 1, 0, 0]));
        let chart = slots.chart(Span::named("1h").unwrap(), 7195, Tally([103, 1, 5, 0]));
        let counts: Vec<_> =
            chart.bars.iter().map(|bar| [bar.pass, bar.block, bar.unknown]).collect();
        assert_eq!((counts[0], counts[59]), ([3, 1, 0], [0, 0, 5]));
        assert_eq!(counts[1..59], [[0; 3]; 58]);
        assert_eq!(chart.bars[0].at, UNIX_EPOCH + Duration::from_secs(3600));
    }
}
