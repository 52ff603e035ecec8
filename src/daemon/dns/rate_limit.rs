//! A limit on how often something is done.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use rustix::time::{ClockId, clock_gettime};

/// Threads that meet at the turn of a second may get a little more.
pub struct RateLimit {
    limit: u32,
    second: AtomicU32,
    taken: AtomicU32,
}

impl RateLimit {
    pub const fn per_second(limit: u32) -> Self {
        Self { limit, second: AtomicU32::new(0), taken: AtomicU32::new(0) }
    }

    pub fn take(&self) -> bool {
        self.take_at(clock_gettime(ClockId::Monotonic).tv_sec as u32)
    }

    fn take_at(&self, second: u32) -> bool {
        if self.second.swap(second, Relaxed) != second {
            self.taken.store(0, Relaxed);
        }
        self.taken.fetch_add(1, Relaxed) < self.limit
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_second_starts_afresh() {
        let rate_limit = super::RateLimit::per_second(2);
        let granted = [7, 7, 7, 8, 8, 8].map(|second| rate_limit.take_at(second));
        assert_eq!(granted, [true, true, false, true, true, false]);
    }
}
