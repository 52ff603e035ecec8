//! The bounded, in-memory queue in which the threads that answer mail leave their hits.

use std::mem;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::block::{BlockCounts, Counts, OutcomeClass, count_references, put_reference};
use super::event::Event;
use super::frame;
use super::time::Time;
use crate::parallel::{PerThread, lock};
use crate::verdict::EntryKey;

/// A pending block is full at this many bytes of events, or this many entries.
const BATCH_BYTES: usize = 64 << 10;
const BATCH_ENTRIES: usize = 4096;
/// The most full blocks that a thread may queue. Past that, events are dropped and only counted.
const MAX_BATCHES: usize = 128;
/// The most entries in the open block, which then takes all further counts.
const MAX_ENTRIES: usize = 200_000;
const SEEN_SLOTS: usize = 1 << 16;

/// What became of a message, and the entry that has decided it.
pub type MessageResult = (OutcomeClass, Option<EntryKey>);

/// What one decision adds to the counts.
pub struct CountUpdate<'a> {
    /// Identifies the message, so that several decisions about it count once.
    pub transaction: Option<u64>,
    pub matched: &'a [EntryKey],
    pub outcome: Option<MessageResult>,
}

/// The counts and events that will become one block.
#[derive(Default)]
pub struct PendingBlock {
    pub summary: BlockCounts,
    pub references: Vec<u8>,
    pub events: Vec<u8>,
    /// The times of the earliest and the latest event.
    pub span: Option<(Time, Time)>,
    /// When the first count was added. Counts may have no event, and an erasure needs their age.
    pub first_count_at: Option<Time>,
}

#[derive(Default)]
struct PendingBlocks {
    open: PendingBlock,
    full: Vec<PendingBlock>,
}

pub struct Queue {
    threads: PerThread<Mutex<PendingBlocks>>,
    /// A hash for each entry and outcome that a recent message was counted for. A new hash
    /// overwrites the one in its slot.
    seen: Box<[AtomicU64]>,
}

impl Default for Queue {
    fn default() -> Self {
        let seen = (0..SEEN_SLOTS).map(|_| AtomicU64::new(0)).collect();
        Self { threads: PerThread::default(), seen }
    }
}

impl PendingBlock {
    fn is_full(&self) -> bool {
        self.events.len() >= BATCH_BYTES || self.summary.entries.len() >= BATCH_ENTRIES
    }

    fn count(&mut self, key: EntryKey, matches: u64, decided: Counts) {
        self.first_count_at.get_or_insert_with(Time::now);
        let BlockCounts { entries, is_partial, .. } = &mut self.summary;
        if entries.len() < MAX_ENTRIES || entries.contains_key(&key) {
            let own = entries.entry(key).or_default();
            own.0 += matches;
            own.1 += decided;
        } else {
            *is_partial = true;
        }
    }
}

impl Queue {
    /// Whether `subject` has not been counted for this transaction yet.
    fn is_first(&self, transaction: Option<u64>, subject: u64) -> bool {
        transaction.is_none_or(|transaction| {
            let mark = transaction ^ subject.wrapping_mul(0x9e37_79b9_7f4a_7c15);
            self.seen[mark as usize % SEEN_SLOTS].swap(mark, Relaxed) != mark
        })
    }

    pub fn push(
        &self,
        CountUpdate { transaction, matched, outcome }: CountUpdate,
        event: Option<&Event>,
    ) {
        let PendingBlocks { open, full } = &mut *lock(self.threads.own());
        if open.is_full() && full.len() < MAX_BATCHES {
            full.push(mem::take(open));
        }
        for &key in matched.iter().filter(|key| self.is_first(transaction, key.0)) {
            open.count(key, 1, Counts::default());
        }
        // A message counts as blocked once, even if its recipients block it with different actions.
        let kind = |class: &OutcomeClass| {
            if class.outcome.is_blocked() { 0 } else { class.outcome as u64 }
        };
        if let Some((class, key)) = outcome.filter(|it| self.is_first(transaction, kind(&it.0))) {
            key.into_iter().for_each(|key| open.count(key, 0, Counts::of(class.outcome, 1)));
            *open.summary.totals.entry(class).or_default() += 1;
        }
        match event {
            Some(_) if open.is_full() && full.len() == MAX_BATCHES => open.summary.shed += 1,
            Some(event) => {
                put_reference(event.reference, &mut open.references);
                frame::encode(event, &mut open.events);
                let (from, until) = open.span.unwrap_or((event.at, event.at));
                open.span = Some((from.min(event.at), until.max(event.at)));
            }
            None => {}
        }
    }

    pub fn take(&self) -> Vec<PendingBlock> {
        let all = self.threads.iter().map(|batches| mem::take(&mut *lock(batches)));
        let all = all.flat_map(|PendingBlocks { open, full }| full.into_iter().chain([open]));
        all.filter(|batch| !batch.summary.is_empty() || !batch.events.is_empty()).collect()
    }

    /// Queues again the counts of a block that could not be written, and drops its events.
    pub fn put_back(&self, PendingBlock { summary, references, first_count_at, .. }: PendingBlock) {
        // A thread that answers mail may share this slot, so it is locked for one entry at a time.
        let own = || lock(self.threads.own());
        for (&key, &(matches, decided)) in &summary.entries {
            own().open.count(key, matches, decided);
        }
        let open = &mut own().open;
        open.first_count_at = first_count_at.or(open.first_count_at);
        let kept = &mut open.summary;
        kept.add_totals(&summary);
        kept.shed += summary.shed + count_references(&references);
        kept.is_partial |= summary.is_partial;
    }
}
