//! The files of the history, as any process can read them while the daemon writes.
//!
//! Blocks are appended to segments. A full segment is sealed with a table of its references, and
//! later folded into the table of counts, which outlives it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::block::{Block, BlockCounts, RunId, blocks};
use super::frame::{self, Damaged, SortedFile};
use super::time::Time;
use crate::file::if_found;
use crate::verdict::{EntryKey, Reference};

pub const FOLDER: &str = "history";
pub(super) const COUNTS: &str = "counts";
pub(super) const COVERAGE: &str = "watch";
pub(super) const FIRST_SEEN: &str = "first-seen";
pub(super) const PAUSES: &str = "pauses";
pub(super) const TOTALS: &str = "totals";
/// How often a running daemon stores [`Coverage::alive_at`].
pub(super) const ALIVE_PERIOD: Duration = Duration::from_hours(1);
const OFF: &str = "No history is kept, since `keep` under [history] is 0s.";
/// A row of a segment's references holds the offset of the block in these low bits.
pub(super) const OFFSET_BITS: u32 = 24;

/// For each run, the number and time of the last block that is in the table of counts.
pub(super) type Folded = BTreeMap<RunId, (u64, Time)>;
/// A row is an entry's key, its count and the time of its last hit.
pub(super) type CountTable = SortedFile<Folded, 3>;
pub(super) type ReferenceTable = SortedFile<(), 1>;
/// The hourly totals of segments that were deleted early, because of `max_size`.
pub(super) type Totals = BTreeMap<Time, BlockCounts>;
/// The start and the end of a time in which no daemon ran.
pub(super) type Pause = (Time, Time);

/// The time for which hits have been counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Coverage {
    pub since: Time,
    /// When the daemon was last known to run.
    pub alive_at: Time,
    /// The latest time before which some hits have gone uncounted.
    pub lost_at: Option<Time>,
}

/// How often an entry has matched.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Usage {
    pub count: u64,
    pub last_hit: Time,
}

/// A file with consecutive blocks of one run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Segment {
    pub run: RunId,
    pub first: u64,
    /// The last block's number. Until the segment is sealed, a reader knows neither this nor the
    /// two times.
    pub last: u64,
    pub from: Time,
    pub until: Time,
    pub is_sealed: bool,
}

/// A read-only view of the history's files.
pub struct Archive {
    pub(super) folder: PathBuf,
    /// No hit before this time is shown, though its file may stay a little longer.
    pub(super) oldest: Time,
    /// The segments, newest first.
    pub(super) segments: Vec<Segment>,
    counts: Option<CountTable>,
    /// `None` if no daemon has kept a history here.
    pub coverage: Option<Coverage>,
    /// Why any answer may be incomplete, in whole sentences.
    pub notes: Vec<String>,
}

impl Coverage {
    /// The pause that lasts until `now`, if the daemon has not been heard of for too long.
    pub(super) fn pause_until(&self, now: Time) -> Option<Pause> {
        (now.since(self.alive_at) > 2 * ALIVE_PERIOD).then_some((self.alive_at, now))
    }
}

impl Usage {
    pub(super) fn add(&mut self, count: u64, at: Time) {
        *self = Self { count: self.count + count, last_hit: self.last_hit.max(at) };
    }
}

impl Segment {
    pub fn path(&self, folder: &Path) -> PathBuf {
        folder.join(format!("{:016x}-{}.hits", self.run, self.first))
    }

    /// The path of the table of references. Its name carries the segment's blocks and times.
    pub fn references_path(&self, folder: &Path) -> PathBuf {
        let Self { run, first, last, from, until, .. } = self;
        folder.join(format!("{run:016x}-{first}-{last}-{}-{}.refs", from.0, until.0))
    }

    /// Parses the name of a segment's file, or of its table of references.
    pub fn named(name: &str) -> Option<Self> {
        let (stem, extension) = name.rsplit_once('.')?;
        let (run, numbers) = stem.split_once('-')?;
        let run = RunId::from_str_radix(run, 16).ok()?;
        let numbers: Vec<u64> =
            numbers.split('-').map(|it| it.parse().ok()).collect::<Option<_>>()?;
        let (first, last, from, until) = match (extension, &numbers[..]) {
            ("hits", &[first]) => (first, u64::MAX, Time(0), Time::LAST),
            ("refs", &[first, last, from, until]) => (first, last, Time(from), Time(until)),
            _ => return None,
        };
        Some(Self { run, first, last, from, until, is_sealed: extension == "refs" })
    }

    pub fn all_in(folder: &Path) -> io::Result<Vec<Self>> {
        let mut all = Vec::new();
        for file in if_found(fs::read_dir(folder))?.into_iter().flatten() {
            all.extend(file?.file_name().to_str().and_then(Self::named));
        }
        all.sort_by_key(|segment| (segment.run, segment.first, !segment.is_sealed));
        all.dedup_by_key(|segment| (segment.run, segment.first));
        Ok(all)
    }

    pub fn extend(&mut self, block: &Block) {
        self.last = block.number;
        (self.from, self.until) = (self.from.min(block.from), self.until.max(block.until));
    }

    /// Reads the segment's bytes. They are empty if it has been deleted meanwhile.
    pub fn read(&self, folder: &Path) -> io::Result<Vec<u8>> {
        Ok(if_found(fs::read(self.path(folder)))?.unwrap_or_default())
    }

    pub fn for_each_block(&self, folder: &Path, mut visit: impl FnMut(Block)) -> io::Result<()> {
        blocks(&self.read(folder)?, self.run).for_each(|(_, block)| visit(block));
        Ok(())
    }

    pub fn for_each_block_backwards(
        &self,
        folder: &Path,
        visit: impl FnMut(Block),
    ) -> io::Result<()> {
        let bytes = self.read(folder)?;
        let all: Vec<_> = blocks(&bytes, self.run).map(|(_, block)| block).collect();
        all.into_iter().rev().for_each(visit);
        Ok(())
    }

    /// The number of the last block of this segment's run that is in the table of counts.
    pub fn folded_in(&self, folded: &Folded) -> u64 {
        folded.get(&self.run).map_or(0, |&(number, _)| number)
    }

    /// The payloads of the blocks that hold a reference, found through the segment's table. `None`
    /// if the table is missing or damaged.
    fn indexed(&self, folder: &Path, wanted: Reference) -> Option<Vec<Vec<u8>>> {
        let table = ReferenceTable::open(&self.references_path(folder)).ok()??;
        let (start, mask) = (wanted.0 << OFFSET_BITS, (1 << OFFSET_BITS) - 1);
        let read = |[row]: [u64; 1]| {
            let payload = frame::read_at(&File::open(self.path(folder)).ok()?, row & mask)?;
            let holds_it = Block::decode(&payload)?.references().any(|it| it == wanted);
            holds_it.then_some(payload)
        };
        table.find(start..=start | mask).ok()?.into_iter().map(read).collect()
    }

    /// Visits the blocks that hold any of the references. Without a sound table, it reads all
    /// blocks.
    pub fn for_each_with(
        &self,
        folder: &Path,
        wanted: &[Reference],
        mut visit: impl FnMut(Block),
    ) -> io::Result<()> {
        let indexed: Option<Vec<_>> = wanted.iter().map(|&it| self.indexed(folder, it)).collect();
        if let Some(payloads) = indexed {
            let payloads: BTreeSet<_> = payloads.into_iter().flatten().collect();
            payloads.iter().filter_map(|payload| Block::decode(payload)).for_each(visit);
            return Ok(());
        }
        self.for_each_block(folder, |block| {
            if block.references().any(|it| wanted.contains(&it)) {
                visit(block);
            }
        })
    }
}

/// Reads a file that holds one value. `None` if it is missing, or both copies in it are damaged.
pub(super) fn read_value<T: Serialize + for<'a> Deserialize<'a>>(
    path: &Path,
) -> io::Result<Option<T>> {
    Ok(SortedFile::<T, 1>::open(path)?.and_then(|table| table.header))
}

pub(super) fn write_value<T: Serialize + for<'a> Deserialize<'a>>(
    path: &Path,
    value: &T,
) -> io::Result<()> {
    SortedFile::<T, 1>::write(path, value, [])
}

impl Archive {
    pub fn open(state_dir: &Path, keep: Duration) -> io::Result<Self> {
        let folder = state_dir.join(FOLDER);
        let mut segments = Segment::all_in(&folder)?;
        segments.sort_by_key(|segment| std::cmp::Reverse(segment.until));
        Ok(Self {
            oldest: Time::now().minus(keep),
            segments,
            counts: CountTable::open(&folder.join(COUNTS))?,
            coverage: read_value(&folder.join(COVERAGE))?,
            notes: keep.is_zero().then(|| OFF.into()).into_iter().collect(),
            folder,
        })
    }

    pub fn has_files(&self) -> bool {
        self.coverage.is_some() || !self.segments.is_empty()
    }

    /// Adds the daemon's warnings about missing hits.
    pub fn with_notes(mut self, troubles: Vec<String>) -> Self {
        self.notes.extend(troubles);
        self
    }

    /// The segments that may hold a hit from `since` on.
    pub(super) fn segments_since(&self, since: Time) -> impl Iterator<Item = &Segment> {
        let since = since.max(self.oldest);
        self.segments.iter().take_while(move |segment| segment.until >= since)
    }

    /// Visits each count that is not folded into the table yet. Returns whether some are missing.
    fn for_each_unfolded(&self, mut visit: impl FnMut(EntryKey, u64, Time)) -> io::Result<bool> {
        let folded = self.counts.as_ref().and_then(|table| table.header.as_ref());
        let mut has_gaps = false;
        for segment in &self.segments {
            let done = folded.map_or(0, |folded| segment.folded_in(folded));
            has_gaps |= for_each_count(segment, &self.folder, done, &mut visit)?;
        }
        Ok(has_gaps)
    }

    /// The usage of those of the entries that have ever matched.
    pub fn usage_of(&self, keys: &[EntryKey]) -> io::Result<HashMap<EntryKey, Usage>> {
        let mut all: HashMap<_, _> = keys.iter().map(|&key| (key, Usage::default())).collect();
        for (key, usage) in &mut all {
            let rows = self.counts.as_ref().map(|table| table.find(key.0..=key.0));
            for [_, count, at] in rows.unwrap_or(Err(Damaged)).unwrap_or_default() {
                usage.add(count, Time(at));
            }
        }
        if !keys.is_empty() {
            self.for_each_unfolded(|key, count, at| {
                all.entry(key).and_modify(|usage| usage.add(count, at));
            })?;
        }
        all.retain(|_, usage| usage.count > 0);
        Ok(all)
    }

    /// The usage of every entry that has matched, and whether some counts are missing.
    pub(super) fn all_usage(&self) -> io::Result<(HashMap<EntryKey, Usage>, bool)> {
        let (mut all, mut is_damaged) = (HashMap::<_, Usage>::new(), false);
        if let Some(table) = &self.counts {
            all.reserve(table.bytes as usize / size_of::<[u64; 3]>());
            for [key, count, at] in table.rows(&mut is_damaged) {
                all.insert(EntryKey(key), Usage { count, last_hit: Time(at) });
            }
        }
        let add = |key, count, at| all.entry(key).or_default().add(count, at);
        is_damaged |= self.for_each_unfolded(add)?;
        Ok((all, is_damaged))
    }
}

/// Visits the entries' counts in the blocks after number `done`. Returns whether some are missing.
pub(super) fn for_each_count(
    segment: &Segment,
    folder: &Path,
    done: u64,
    mut visit: impl FnMut(EntryKey, u64, Time),
) -> io::Result<bool> {
    if segment.last <= done {
        return Ok(false);
    }
    let (mut next, mut has_gaps) = (segment.first.max(done + 1), false);
    segment.for_each_block(folder, |block| {
        if block.number >= next {
            let summary = block.summary();
            has_gaps |= block.number > next || summary.is_partial;
            summary.entries.iter().for_each(|(&key, &(count, _))| visit(key, count, block.until));
            next = block.number + 1;
        }
    })?;
    Ok(has_gaps || segment.is_sealed && next <= segment.last)
}
