//! A layer, as the sum of its frames. A frame holds the whole new content of each slot that a
//! change has touched, so a look-up reads either the layer or the index, and never both.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::log::Log;
use super::places::{Place, Places};
use crate::index::block::{Seal, for_each_record, put_records};
use crate::index::record::{Input, put_bytes, put_number};
use crate::index::{Index, IndexError, Record, Summary, Table};
use crate::wait::Wait;

type Patterns = Arc<Vec<Record<'static>>>;

/// What each frame holds in full.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct State {
    pub summary: Summary,
    /// The number that each stored source number stands for now. Empty while they are the same.
    pub numbers: Vec<u32>,
    /// Where [`Table::names_recipient`] may differ from the index, by fingerprint.
    pub recipients: BTreeMap<u64, bool>,
    /// Whether the index's attribute filters may lack something.
    pub has_conditions: bool,
}

#[derive(Clone)]
pub struct Layer {
    pub log: Log,
    pub places: Places,
    /// Nothing while they are those of the index.
    pub patterns: Option<Patterns>,
    pub state: Arc<State>,
}

/// The slots of a frame that is being made.
pub struct Blocks {
    build_id: u64,
    bytes: Vec<u8>,
}

impl Blocks {
    pub fn new(base: &Index) -> Self {
        Self { build_id: base.build_id(), bytes: Vec::new() }
    }

    /// Leaves `rows` empty.
    pub fn push(&mut self, slot: u64, rows: &mut Vec<u8>) {
        if !rows.is_empty() {
            Seal::of_layer(self.build_id, slot).close(rows, 0);
        }
        self.bytes.extend(slot.to_le_bytes());
        put_bytes(&mut self.bytes, rows);
        rows.clear();
    }
}

/// What has been read of some frames.
struct Replay<'a> {
    base: &'a Index,
    places: Vec<Place>,
    patterns: Option<Patterns>,
    /// Only the last is unpacked.
    packed_state: Vec<u8>,
}

const UNREADABLE: IndexError = IndexError::Damaged("its layer cannot be read");

impl<'a> Replay<'a> {
    fn new(base: &'a Index, patterns: Option<Patterns>) -> Self {
        Self { base, places: Vec::new(), patterns, packed_state: Vec::new() }
    }

    fn read(&mut self, offset: u32, frame: &[u8]) -> Option<()> {
        let mut input = Input(frame);
        input.bytes()?.clone_into(&mut self.packed_state);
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
            self.places.push(Place { slot, offset, length: length as u32 });
        }
        input.0.is_empty().then_some(())
    }
}

impl Layer {
    pub fn empty(base: &Index) -> Self {
        let state = State { summary: base.summary().clone(), ..State::default() }.into();
        Self { log: Log::new(base.build_id()), places: Places::new(), patterns: None, state }
    }

    /// Nothing if the file belongs to another index, or has no whole frame.
    pub fn open(file: File, base: &Index) -> Result<Option<Self>, IndexError> {
        let mut replay = Replay::new(base, None);
        let read = |offset, frame: &[u8]| replay.read(offset, frame).ok_or(UNREADABLE);
        let log = Log::open(file, base.build_id(), read)?;
        let Some(log) = log.filter(|_| !replay.packed_state.is_empty()) else { return Ok(None) };
        let json = zstd::decode_all(&replay.packed_state[..])?;
        let state = Arc::new(serde_json::from_slice(&json).map_err(|_| UNREADABLE)?);
        let mut places = Places::new();
        places.extend(replay.places);
        Ok(Some(Self { log, places, patterns: replay.patterns, state }))
    }

    pub fn patterns<'a>(&'a self, base: &'a Index) -> &'a [Record<'static>] {
        self.patterns.as_ref().map_or(base.patterns(), |own| own)
    }

    /// Adds a frame. `patterns` are all of them, unless they stay as they are.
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
        self.places.extend(replay.places);
        (self.patterns, self.state) = (replay.patterns, state.into());
        Ok(())
    }

    /// Shows the rows of a slot. False if that would have to wait.
    pub fn read(
        &self,
        base: &Index,
        Place { slot, offset, length }: Place,
        wait: Wait,
        visit: impl FnOnce(&[u8]) -> Result<(), IndexError>,
    ) -> Result<bool, IndexError> {
        let block = (offset.into(), length as usize, Seal::of_layer(base.build_id(), slot));
        if length == 0 { Ok(true) } else { self.log.read(block, wait, visit) }
    }
}

/// Where the two begin to differ, how many of the old go, and the rows that take their place.
fn put_splice(out: &mut Vec<u8>, old: &[Record], new: &[Record]) {
    let start = old.iter().zip(new).take_while(|(old, new)| old == new).count();
    let (old, new) = (&old[start..], &new[start..]);
    let end = old.iter().rev().zip(new.iter().rev()).take_while(|(old, new)| old == new).count();
    put_number(out, start as u64);
    put_number(out, (old.len() - end) as u64);
    put_bytes(out, &put_records(&new[..new.len() - end]));
}
