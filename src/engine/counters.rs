//! How the process's look-ups have fared. Nothing is counted for a filter miss, which must stay cheap.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::parallel::PerThread;

#[derive(Default)]
pub struct Counters<Count = u64> {
    /// Times a filter said "maybe" and the table was read.
    pub reads: Count,
    /// Reads that found no record of the key.
    pub false_hits: Count,
    /// Look-ups that were put off because they had to wait for the disk.
    pub slow_reads: Count,
    pub failed_reads: Count,
}

pub(super) static COUNTERS: LazyLock<PerThread<Counters<AtomicU64>>> =
    LazyLock::new(PerThread::default);

impl Counters {
    /// Counts a look-up that had to wait for the disk, once however often it is tried.
    pub fn count_slow_read() {
        COUNTERS.own().slow_reads.fetch_add(1, Relaxed);
    }

    pub fn totals() -> Self {
        Self {
            reads: COUNTERS.sum(|one| &one.reads),
            false_hits: COUNTERS.sum(|one| &one.false_hits),
            slow_reads: COUNTERS.sum(|one| &one.slow_reads),
            failed_reads: COUNTERS.sum(|one| &one.failed_reads),
        }
    }
}
