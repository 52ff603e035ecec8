//! The frames of a layer, one for each change, and the map from slots to their latest blocks. A
//! frame holds the whole new content of each slot that its change touched, so a look-up reads
//! either the layer or the index, and never both.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::log::Log;
use crate::filter::GrowingBloom;
use crate::index::block::{BlockHandle, BlockRead, Checksum, for_each_record, put_records};
use crate::index::error::Damage;
use crate::index::record::{Decoder, put_bytes, put_number};
use crate::index::{Index, IndexError, Record, Summary, Table};
use crate::wait::Wait;

type Patterns = Arc<Vec<Record<'static>>>;

/// The part of a layer that each frame stores in full, so that only the last frame's copy is read.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct State {
    pub summary: Summary,
    /// Maps the source numbers in stored records to the current ones. Empty while none differs.
    pub numbers: Vec<u32>,
    /// The answers of [`Table::names_recipient`] that may differ from the index's, by fingerprint.
    pub recipients: BTreeMap<u64, bool>,
    /// Whether the layer has entries with conditions, which the index's attribute filters lack.
    pub has_conditions: bool,
}

/// The changes over an index: their log, and what is held in memory to find them.
#[derive(Clone)]
pub struct Layer {
    pub log: Log,
    pub extents: ExtentMap,
    /// All patterns without a recipient. `None` while they are those of the index.
    pub patterns: Option<Patterns>,
    pub state: Arc<State>,
}

/// The encoded slots of a frame that is being built.
pub struct Blocks {
    build_id: u64,
    bytes: Vec<u8>,
}

impl Blocks {
    pub fn new(base: &Index) -> Self {
        Self { build_id: base.build_id(), bytes: Vec::new() }
    }

    /// Appends a slot with its rows, and clears `rows`.
    pub fn push(&mut self, slot: u64, rows: &mut Vec<u8>) {
        if !rows.is_empty() {
            Checksum::of_layer(self.build_id, slot).append(rows, 0);
        }
        self.bytes.extend(slot.to_le_bytes());
        put_bytes(&mut self.bytes, rows);
        rows.clear();
    }
}

/// The state that is built up while frames are read in order.
struct Replay<'a> {
    base: &'a Index,
    extents: Vec<Extent>,
    patterns: Option<Patterns>,
    /// The compressed state of the latest frame. Those of earlier frames are never decompressed.
    compressed_state: Vec<u8>,
}

const UNREADABLE: IndexError = IndexError::Damaged(Damage::Layer);

impl<'a> Replay<'a> {
    fn new(base: &'a Index, patterns: Option<Patterns>) -> Self {
        Self { base, extents: Vec::new(), patterns, compressed_state: Vec::new() }
    }

    /// Reads the frame that stands at `offset` in the log. `None` if it is malformed.
    fn read(&mut self, offset: u32, frame: &[u8]) -> Option<()> {
        let mut input = Decoder(frame);
        input.bytes()?.clone_into(&mut self.compressed_state);
        let (start, gone) = (input.number()? as usize, input.number()? as usize);
        let mut new = Vec::new();
        let keep = |record: Record| {
            new.push(record.into_owned());
            Ok::<_, IndexError>(())
        };
        for_each_record(input.bytes()?, |_, _| true, keep).ok()?;
        if gone > 0 || !new.is_empty() {
            let patterns =
                self.patterns.get_or_insert_with(|| self.base.patterns().to_vec().into());
            let end = start.checked_add(gone).filter(|&end| end <= patterns.len())?;
            Arc::make_mut(patterns).splice(start..end, new);
        }
        while let Some(slot) = input.0.split_off(..8) {
            let (slot, length) = (u64::from_le_bytes(*slot.first_chunk()?), input.bytes()?.len());
            let offset = offset + (frame.len() - input.0.len() - length) as u32;
            self.extents.push(Extent { slot, offset, length: length as u32 });
        }
        input.0.is_empty().then_some(())
    }
}

impl Layer {
    pub fn empty(base: &Index) -> Self {
        let state = State { summary: base.summary().clone(), ..State::default() }.into();
        Self { log: Log::new(base.build_id()), extents: ExtentMap::new(), patterns: None, state }
    }

    /// Reads a layer's file. `None` if it belongs to another index, or has no whole frame.
    pub fn open(file: File, base: &Index) -> Result<Option<Self>, IndexError> {
        let mut replay = Replay::new(base, None);
        let read = |offset, frame: &[u8]| replay.read(offset, frame).ok_or(UNREADABLE);
        let log = Log::open(file, base.build_id(), read)?;
        let Some(log) = log.filter(|_| !replay.compressed_state.is_empty()) else {
            return Ok(None);
        };
        let json = zstd::decode_all(&replay.compressed_state[..])?;
        let state = Arc::new(serde_json::from_slice(&json).map_err(|_| UNREADABLE)?);
        let mut extents = ExtentMap::new();
        extents.extend(replay.extents);
        Ok(Some(Self { log, extents, patterns: replay.patterns, state }))
    }

    pub fn patterns<'a>(&'a self, base: &'a Index) -> &'a [Record<'static>] {
        self.patterns.as_ref().map_or(base.patterns(), |own| own)
    }

    /// Appends a frame. `patterns` is the whole new list of patterns, or `None` if it is unchanged.
    pub fn push(
        &mut self,
        base: &Index,
        state: State,
        patterns: Option<&[Record<'static>]>,
        blocks: &Blocks,
    ) -> Result<(), IndexError> {
        let mut frame = Vec::new();
        let json = serde_json::to_vec(&state).map_err(io::Error::other)?;
        put_bytes(&mut frame, &zstd::bulk::compress(&json, 1)?);
        let (old, new) = patterns.map(|new| (self.patterns(base), new)).unwrap_or_default();
        put_splice(&mut frame, old, new);
        frame.extend(&blocks.bytes);

        let mut replay = Replay::new(base, self.patterns.take());
        replay.read(self.log.push(&frame)?, &frame).ok_or(UNREADABLE)?;
        self.extents.extend(replay.extents);
        (self.patterns, self.state) = (replay.patterns, state.into());
        Ok(())
    }

    /// Visits the rows of a slot.
    pub fn read(
        &self,
        base: &Index,
        Extent { slot, offset, length }: Extent,
        wait: Wait,
        visit: impl FnOnce(&[u8]) -> Result<(), IndexError>,
    ) -> BlockRead {
        let checksum = Checksum::of_layer(base.build_id(), slot);
        let block = BlockHandle { offset: offset.into(), length: length as usize, checksum };
        if length == 0 { Ok(Ok(())) } else { self.log.read(block, wait, visit) }
    }
}

/// Encodes the step from `old` to `new` as one splice: its start, the number of records removed,
/// and the rows inserted.
fn put_splice(out: &mut Vec<u8>, old: &[Record], new: &[Record]) {
    let start = old.iter().zip(new).take_while(|(old, new)| old == new).count();
    let (old, new) = (&old[start..], &new[start..]);
    let end = old.iter().rev().zip(new.iter().rev()).take_while(|(old, new)| old == new).count();
    put_number(out, start as u64);
    put_number(out, (old.len() - end) as u64);
    put_bytes(out, &put_records(&new[..new.len() - end]));
}

const MIN_SPARE_CAPACITY: usize = 1024;

/// Where the block of a changed slot lies in the layer's file.
#[derive(Clone, Copy)]
pub struct Extent {
    pub slot: u64,
    pub offset: u32,
    /// Zero if the slot is now empty.
    pub length: u32,
}

/// The extent of each changed slot. A clone shares nearly all its memory with the original.
#[derive(Clone)]
pub struct ExtentMap {
    /// Sorted runs, the oldest first. Each is less than half as long as the one before it.
    runs: Vec<Arc<Vec<Extent>>>,
    /// A filter over the slots. Older clones share it, and see slots that were added later as false
    /// hits.
    filter: Arc<GrowingBloom>,
    /// How many more slots the filter takes before it is rebuilt larger.
    spare_capacity: usize,
}

/// Sorts by slot, and keeps only the latest extent of each.
fn sort(extents: &mut Vec<Extent>) {
    extents.sort_by_key(|extent| (extent.slot, Reverse(extent.offset)));
    extents.dedup_by_key(|extent| extent.slot);
    extents.shrink_to_fit();
}

impl ExtentMap {
    pub fn new() -> Self {
        let filter = GrowingBloom::with_capacity(MIN_SPARE_CAPACITY).into();
        Self { runs: Vec::new(), filter, spare_capacity: MIN_SPARE_CAPACITY }
    }

    /// Adds a run, and merges it with the runs of similar length. So each extent is merged only a
    /// logarithmic number of times.
    pub fn extend(&mut self, mut new: Vec<Extent>) {
        match self.spare_capacity.checked_sub(new.len()) {
            Some(spare_capacity) => self.spare_capacity = spare_capacity,
            None => {
                let slots = self.len() + new.len();
                self.spare_capacity = (slots / 4).max(MIN_SPARE_CAPACITY);
                self.filter = GrowingBloom::with_capacity(slots + self.spare_capacity).into();
                self.slots().for_each(|slot| self.filter.insert(slot));
            }
        }
        new.iter().for_each(|extent| self.filter.insert(extent.slot));
        while let Some(older) = self.runs.pop_if(|older| older.len() <= 2 * new.len()) {
            new.extend_from_slice(&older);
        }
        sort(&mut new);
        self.runs.extend((!new.is_empty()).then(|| new.into()));
    }

    /// The number of extents. A slot that has changed several times may count more than once.
    pub fn len(&self) -> usize {
        self.runs.iter().map(|run| run.len()).sum()
    }

    pub fn slots(&self) -> impl Iterator<Item = u64> {
        self.runs.iter().flat_map(|run| run.iter()).map(|extent| extent.slot)
    }

    pub fn memory_bytes(&self) -> u64 {
        (self.len() * size_of::<Extent>() + self.filter.bytes()) as u64
    }

    #[inline]
    pub fn prefetch(&self, slot: u64) {
        self.filter.prefetch(slot);
    }

    #[inline]
    pub fn get(&self, slot: u64) -> Option<Extent> {
        if self.filter.may_contain(slot) { self.search(slot) } else { None }
    }

    #[inline(never)]
    fn search(&self, slot: u64) -> Option<Extent> {
        let mut newest_first = self.runs.iter().rev();
        newest_first.find_map(|run| Some(run[run.binary_search_by_key(&slot, |it| it.slot).ok()?]))
    }

    /// The latest extent of each slot in the range, sorted by slot.
    pub fn within(&self, slots: RangeInclusive<u64>) -> Vec<Extent> {
        let mut found = Vec::new();
        for run in &self.runs {
            let start = run.partition_point(|extent| extent.slot < *slots.start());
            found.extend(run[start..].iter().take_while(|extent| extent.slot <= *slots.end()));
        }
        sort(&mut found);
        found
    }
}
