//! Blocks: one node's hits of a moment. A block is the unit that is written, checksummed and
//! shared.

use std::collections::HashMap;
use std::ops::AddAssign;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::event::{Event, IsErased, MessageOutcome, Prefilter, StoredItem};
use super::frame;
use super::time::Time;
use crate::entry::Field;
use crate::verdict::{EntryKey, Reference};

const REFERENCE_BYTES: usize = 5;
/// Limits the decompressed events of a block. The queue stays well below it.
const MAX_EVENTS_BYTES: usize = 16 << 20;
/// No block has a larger number or count, so that sums of them cannot overflow.
const MAX_NUMBER: u64 = 1 << 40;
/// The zstd level. Hits repeat themselves so much that higher levels gain little.
const COMPRESSION_LEVEL: i32 = 1;

/// Identifies one run of one daemon. It is random, so a copied state directory does not share it.
pub type RunId = u64;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Block<'a> {
    pub run: RunId,
    /// Counts the run's blocks from 1.
    pub number: u64,
    pub from: Time,
    pub until: Time,
    /// The host's name.
    pub node: &'a str,
    /// An encoded [`BlockCounts`].
    pub summary: &'a [u8],
    /// The events' references, stored apart so that they can be indexed without decompressing.
    pub references: &'a [u8],
    /// The events, encoded and compressed.
    pub events: &'a [u8],
}

/// The counts of a block, which do not depend on its events being kept.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BlockCounts {
    /// For each entry, how many messages or look-ups it has matched, and how many it has decided.
    pub entries: HashMap<EntryKey, (u64, Counts)>,
    pub totals: HashMap<OutcomeClass, u64>,
    /// The number of events that were counted but not stored.
    pub shed: u64,
    /// Whether the counts of some entries were dropped too.
    pub is_partial: bool,
}

/// One row of a report's totals: an outcome and its cause.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct OutcomeClass {
    pub outcome: MessageOutcome,
    /// The list and field of the entry that has decided, if one has.
    pub cause: Option<(Arc<str>, Field)>,
}

/// Decisions by their outcome. The order of the fields is the order in which reports rank them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Counts {
    pub blocked: u64,
    pub tagged: u64,
    pub dry_run: u64,
    pub lookups: u64,
}

impl Counts {
    pub fn of(outcome: MessageOutcome, count: u64) -> Self {
        let none = Self::default();
        match outcome {
            _ if outcome.is_blocked() => Self { blocked: count, ..none },
            MessageOutcome::Tagged => Self { tagged: count, ..none },
            MessageOutcome::DryRun => Self { dry_run: count, ..none },
            MessageOutcome::Lookup => Self { lookups: count, ..none },
            _ => none,
        }
    }

    /// The counts in the order of [`Self::TITLES`].
    pub fn columns(self) -> [u64; 4] {
        [self.blocked, self.tagged, self.dry_run, self.lookups]
    }

    pub const TITLES: [&str; 4] = ["Blocked", "Tagged", "Logged only", "Look-ups"];
}

impl AddAssign for Counts {
    fn add_assign(&mut self, more: Self) {
        self.blocked += more.blocked;
        self.tagged += more.tagged;
        self.dry_run += more.dry_run;
        self.lookups += more.lookups;
    }
}

impl BlockCounts {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.totals.is_empty() && self.shed == 0
    }

    fn is_possible(&self) -> bool {
        let of_entries =
            self.entries.values().flat_map(|(count, it)| it.columns().into_iter().chain([*count]));
        of_entries
            .chain(self.totals.values().copied())
            .chain([self.shed])
            .all(|it| it <= MAX_NUMBER)
    }

    /// Adds the other's totals, and leaves out its entries.
    pub fn add_totals(&mut self, other: &Self) {
        for (class, count) in &other.totals {
            *self.totals.entry(class.clone()).or_default() += count;
        }
    }
}

/// A phrase for notes, on the number of events that were counted but not stored.
pub fn describe_shed(events: u64) -> String {
    format!(
        "the details of {events} hits were shed, for a slow disk or `max_size`, but they are counted"
    )
}

pub fn put_reference(reference: Reference, out: &mut Vec<u8>) {
    out.extend_from_slice(&reference.0.to_le_bytes()[..REFERENCE_BYTES]);
}

pub fn count_references(references: &[u8]) -> u64 {
    (references.len() / REFERENCE_BYTES) as u64
}

pub fn compress(events: &[u8]) -> Vec<u8> {
    zstd::bulk::compress(events, COMPRESSION_LEVEL).expect("it works in memory")
}

/// The events in the bytes of [`Block::decompressed`].
pub fn events(mut bytes: &[u8]) -> impl Iterator<Item = Event<'static>> {
    std::iter::from_fn(move || {
        let (event, rest) = postcard::take_from_bytes(bytes).ok()?;
        bytes = rest;
        Some(event)
    })
}

/// The sound blocks of one run, each with its offset. After damage, the scan could find a forged
/// block in a sender's text, but a sender cannot know the run.
pub fn blocks(bytes: &[u8], run: RunId) -> impl Iterator<Item = (usize, Block<'_>)> {
    let all = frame::frames(bytes).filter_map(|(at, payload)| Some((at, Block::decode(payload)?)));
    all.filter(move |(_, block)| block.run == run)
}

impl<'a> Block<'a> {
    pub fn decode(payload: &'a [u8]) -> Option<Self> {
        postcard::from_bytes(payload).ok().filter(|it: &Self| it.number <= MAX_NUMBER)
    }

    pub fn put_frame(&self, out: &mut Vec<u8>) {
        let mut payload = Vec::with_capacity(self.events.len() * 2);
        frame::encode(self, &mut payload);
        frame::put(&payload, out);
    }

    pub fn summary(&self) -> BlockCounts {
        postcard::from_bytes(self.summary).ok().filter(BlockCounts::is_possible).unwrap_or_default()
    }

    pub fn references(&self) -> impl Iterator<Item = Reference> + use<'a> {
        let (all, _) = self.references.as_chunks::<REFERENCE_BYTES>();
        all.iter().map(|&[a, b, c, d, e]| Reference(u64::from_le_bytes([a, b, c, d, e, 0, 0, 0])))
    }

    pub fn decompressed(&self) -> Vec<u8> {
        let size = zstd::zstd_safe::get_frame_content_size(self.events).ok().flatten();
        let size = size.map_or(0, |size| MAX_EVENTS_BYTES.min(size as usize));
        zstd::bulk::decompress(self.events, size).unwrap_or_default()
    }

    /// Appends the block without the events and counts that are erased, and tells what those were.
    pub fn put_without(
        &self,
        is_erased: &IsErased,
        prefilter: &Prefilter,
        out: &mut Vec<u8>,
    ) -> Dropped {
        let (mut block, mut dropped) = (*self, Dropped::default());
        let (mut references, mut kept, bytes) = (Vec::new(), Vec::new(), self.decompressed());
        if prefilter(&bytes) && events(&bytes).any(|event| event.names(is_erased)) {
            for event in events(&bytes) {
                if event.names(is_erased) {
                    dropped.events += 1;
                } else {
                    put_reference(event.reference, &mut references);
                    frame::encode(&event, &mut kept);
                }
            }
            kept = compress(&kept);
            (block.references, block.events) = (&references, &kept);
        }
        let (mut counts, mut summary) = (self.summary(), Vec::new());
        let is_erased = |&key: &_, _: &mut _| is_erased(StoredItem::Count(key, self.from.into()));
        dropped.counts = counts.entries.extract_if(is_erased).count();
        if dropped.counts > 0 {
            frame::encode(&counts, &mut summary);
            block.summary = &summary;
        }
        block.put_frame(out);
        dropped
    }
}

/// What an erasure took out of a block.
#[derive(Default, PartialEq, Eq)]
pub struct Dropped {
    pub events: u64,
    pub counts: usize,
}
