//! The one writer of the history's files: appending, sealing, folding, and keeping within bounds.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use super::archive::{
    ALIVE_PERIOD, COUNTS, COVERAGE, CountTable, Coverage, FIRST_SEEN, Folded, OFFSET_BITS, PAUSES,
    Pause, ReferenceTable, Segment, TOTALS, Totals, for_each_count, read_value, write_value,
};
use super::block::{Block, RunId, blocks, count_references};
use super::event::{IsErased, Prefilter, StoredItem};
use super::frame::{self, DRAFT_PREFIX, frames, replace_file};
use super::time::Time;
use crate::file::if_found;
use crate::parallel::{self, lock};
use crate::verdict::EntryKey;

const HOUR: Duration = Duration::from_hours(1);
const DAY: Duration = Duration::from_hours(24);
const MAX_SEGMENT_BYTES: u64 = 4 << 20;
/// Limits the table of counts to about ten million entries.
const MAX_COUNTS_BYTES: u64 = 256 << 20;
/// Bounds the memory of a fold, and what a reader of the counts has to add up.
const MAX_UNFOLDED_BYTES: u64 = 32 << 20;
/// After a longer stop, coverage starts afresh.
const MAX_PAUSE: Duration = Duration::from_hours(7 * 24);
/// A run is remembered for this long, so that its blocks are not fetched and counted twice.
const RUN_MEMORY: Duration = Duration::from_hours(800 * 24);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// How long hits are kept. Zero keeps nothing at all, not even counts.
    pub keep: Duration,
    pub max_bytes: u64,
}

pub struct ArchiveWriter {
    pub folder: PathBuf,
    pub limits: Limits,
    /// The segments, each with the size of its files.
    segments: Vec<(Segment, u64)>,
    /// For each run, the number of the last block that this node has had.
    heads: HashMap<RunId, u64>,
    folded: Folded,
    coverage: Coverage,
}

/// The space that a file takes on disk, or zero if it is missing.
fn disk_bytes(path: &Path) -> u64 {
    fs::metadata(path).map_or(0, |file| file.len().max(file.blocks() * 512))
}

impl ArchiveWriter {
    /// Opens the folder, and seals the segments that an earlier writer left open.
    pub fn open(folder: PathBuf, limits: Limits, own: RunId) -> io::Result<Self> {
        match DirBuilder::new().mode(0o700).create(&folder) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            made => made?,
        }
        for file in fs::read_dir(&folder)? {
            let file = file?;
            if file.file_name().to_string_lossy().starts_with(DRAFT_PREFIX) {
                fs::remove_file(file.path())?;
            }
        }
        let now = Time::now();
        let coverage = read_value::<Coverage>(&folder.join(COVERAGE))?;
        let coverage = coverage.filter(|coverage| now.since(coverage.alive_at) <= MAX_PAUSE);
        let mut writer = Self {
            segments: Vec::new(),
            heads: HashMap::new(),
            folded: read_value(&folder.join(COUNTS))?.unwrap_or_default(),
            coverage: coverage.unwrap_or(Coverage { since: now, alive_at: now, lost_at: None }),
            folder,
            limits,
        };
        for segment in Segment::all_in(&writer.folder)? {
            writer.take_over(segment, own)?;
        }
        let of_segments = writer.segments.iter().map(|(it, _)| (it.run, it.last));
        for (run, last) in writer.folded.iter().map(|(&run, it)| (run, it.0)).chain(of_segments) {
            let head = writer.heads.entry(run).or_default();
            *head = last.max(*head);
        }
        writer.save_coverage()?;
        Ok(writer)
    }

    /// Adds a segment that is on disk already, and seals it if it is open. `own` is this run.
    fn take_over(&mut self, mut segment: Segment, own: RunId) -> io::Result<()> {
        if segment.is_sealed {
            self.segments.push((segment, 0));
            self.measure(self.segments.len() - 1);
            return Ok(());
        }
        let bytes = segment.read(&self.folder)?;
        let sound: usize = frames(&bytes).map(|(_, payload)| frame::size(payload)).sum();
        // The counts of a block that this run has failed to write are still in its queue.
        if sound < bytes.len() && segment.run != own {
            self.note_loss(Time::now())?;
        }
        (segment.from, segment.until) = (Time::LAST, Time(0));
        blocks(&bytes, segment.run).for_each(|(_, block)| segment.extend(&block));
        if segment.from > segment.until {
            return fs::remove_file(segment.path(&self.folder));
        }
        self.segments.push((segment, 0));
        self.seal(self.segments.len() - 1)
    }

    /// Stores the coverage up to now, and the pause since it was last stored, if there was one.
    fn save_coverage(&mut self) -> io::Result<()> {
        let now = Time::now();
        if let Some(pause) = self.coverage.pause_until(now) {
            let path = self.folder.join(PAUSES);
            let mut pauses: Vec<Pause> = read_value(&path)?.unwrap_or_default();
            // After a failed write of the coverage, the same pause is found again.
            pauses.retain(|&(start, end)| end > self.coverage.since && start != pause.0);
            pauses.push(pause);
            write_value(&path, &pauses)?;
        }
        self.coverage.alive_at = now;
        write_value(&self.folder.join(COVERAGE), &self.coverage)
    }

    /// Stores that some hits before this time have gone uncounted.
    fn note_loss(&mut self, before: Time) -> io::Result<()> {
        if before <= self.coverage.since {
            return Ok(());
        }
        self.coverage.lost_at = self.coverage.lost_at.max(Some(before));
        self.save_coverage()
    }

    /// The number of the last block that this node has had of a run, or 0.
    pub fn head(&self, run: RunId) -> u64 {
        self.heads.get(&run).copied().unwrap_or(0)
    }

    /// The last block number of each run that still has a segment.
    pub fn heads(&self) -> HashMap<RunId, u64> {
        self.segments.iter().map(|(it, _)| (it.run, self.head(it.run))).collect()
    }

    /// The time of the oldest block.
    pub fn oldest(&self) -> Option<Time> {
        self.segments.iter().map(|(segment, _)| segment.from).min()
    }

    pub fn bytes(&self) -> u64 {
        let tables = [COUNTS, COVERAGE, PAUSES, TOTALS, FIRST_SEEN];
        let tables = tables.map(|name| disk_bytes(&self.folder.join(name)));
        self.segments.iter().map(|(_, bytes)| bytes).chain(&tables).sum()
    }

    fn segment_bytes(&self) -> u64 {
        MAX_SEGMENT_BYTES.min(self.limits.max_bytes / 16)
    }

    /// Appends a block, whose number must be above the head of its run.
    pub fn append(&mut self, block: &Block) -> io::Result<()> {
        let Block { run, number, from, until, .. } = *block;
        if number != self.head(run) + 1 {
            self.note_loss(from)?;
        }
        self.seal_due()?;
        let mut bytes = Vec::new();
        block.put_frame(&mut bytes);
        let open = self.segments.iter().rposition(|(it, _)| it.run == run && !it.is_sealed);
        let position = open.unwrap_or_else(|| {
            let new = Segment { run, first: number, last: number, from, until, is_sealed: false };
            self.segments.push((new, 0));
            self.segments.len() - 1
        });
        let (segment, size) = &mut self.segments[position];
        // The file is opened each time, so that nothing is written to one that was deleted.
        let mut options = File::options();
        options.append(true).create(open.is_none()).mode(0o600);
        options.open(segment.path(&self.folder))?.write_all(&bytes)?;
        segment.extend(block);
        *size += bytes.len() as u64;
        self.heads.insert(run, number);
        Ok(())
    }

    /// Takes another node's blocks of a run, which are all that it has up to number `last`.
    pub fn accept(&mut self, run: RunId, frames: &[u8], last: u64) -> io::Result<()> {
        for (_, block) in blocks(frames, run) {
            if block.number > self.head(run) {
                self.append(&block)?;
            }
        }
        self.heads.insert(run, last.max(self.head(run)));
        Ok(())
    }

    /// Reads about `bytes` of a run's blocks after number `after`. Returns them, and the number of
    /// the last.
    pub fn blocks_after(&self, run: RunId, after: u64, bytes: usize) -> io::Result<(Vec<u8>, u64)> {
        let mut frames = Vec::new();
        for (segment, _) in self.segments.iter().filter(|(it, _)| it.run == run && it.last > after)
        {
            let all = segment.read(&self.folder)?;
            for (_, block) in blocks(&all, run).filter(|(_, block)| block.number > after) {
                block.put_frame(&mut frames);
                if frames.len() >= bytes {
                    return Ok((frames, block.number));
                }
            }
        }
        Ok((frames, self.head(run)))
    }

    /// Reads the size of a segment's files from the disk again.
    fn measure(&mut self, position: usize) {
        let (segment, bytes) = &mut self.segments[position];
        let files = [segment.path(&self.folder), segment.references_path(&self.folder)];
        *bytes = files.iter().map(|path| disk_bytes(path)).sum();
    }

    /// Writes the table of a segment's references, after which nothing is appended to it.
    fn seal(&mut self, position: usize) -> io::Result<()> {
        let (segment, mut rows) = (self.segments[position].0, Vec::new());
        for (offset, block) in blocks(&segment.read(&self.folder)?, segment.run) {
            rows.extend(block.references().map(|it| [it.0 << OFFSET_BITS | offset as u64]));
        }
        rows.sort_unstable();
        rows.dedup();
        if_found(File::open(segment.path(&self.folder)).and_then(|file| file.sync_all()))?;
        ReferenceTable::write(&segment.references_path(&self.folder), &(), rows)?;
        self.segments[position].0 = Segment { is_sealed: true, ..segment };
        self.measure(position);
        Ok(())
    }

    fn seal_each(&mut self, is_due: impl Fn(&Segment, u64) -> bool) -> io::Result<()> {
        for position in 0..self.segments.len() {
            let (segment, bytes) = self.segments[position];
            if !segment.is_sealed && is_due(&segment, bytes) {
                self.seal(position)?;
            }
        }
        Ok(())
    }

    /// Seals the segments that are full or old. Segments are deleted whole, so each may hold only a
    /// sixteenth of either limit.
    fn seal_due(&mut self) -> io::Result<()> {
        let (full, old) = (self.segment_bytes(), Time::now().minus(DAY.min(self.limits.keep / 16)));
        self.seal_each(|segment, bytes| bytes >= full || segment.from < old)
    }

    fn unfolded(&self) -> impl Iterator<Item = &(Segment, u64)> {
        self.segments.iter().filter(|(it, _)| it.is_sealed && it.last > it.folded_in(&self.folded))
    }

    /// Adds the sealed segments to the table of counts.
    fn fold(&mut self) -> io::Result<()> {
        let (mut rows, mut folded, mut is_lossy) = (Vec::new(), self.folded.clone(), false);
        for (segment, _) in self.unfolded() {
            let (done, add) = (segment.folded_in(&folded), |key: EntryKey, count, at: Time| {
                rows.push([key.0, count, at.0]);
            });
            is_lossy |= for_each_count(segment, &self.folder, done, add)?;
            folded.insert(segment.run, (segment.last, segment.until));
        }
        rows.sort_unstable_by_key(|row| row[0]);
        let forgotten = Time::now().minus(RUN_MEMORY);
        folded.retain(|run, (_, at)| {
            *at > forgotten || self.segments.iter().any(|it| it.0.run == *run)
        });

        let path = self.folder.join(COUNTS);
        let table = CountTable::open(&path)?;
        let mut is_damaged = table.is_none() && !self.folded.is_empty();
        let oldest = table.as_ref().map_or(Time(0), |table| self.oldest_count_to_keep(table));
        if oldest > self.coverage.since {
            self.coverage.since = oldest;
            self.save_coverage()?;
        }
        let old = table.as_ref().map(|table| table.rows(&mut is_damaged)).into_iter().flatten();
        CountTable::write(&path, &folded, merged(old.filter(|row| row[2] >= oldest.0), rows))?;
        self.folded = folded;
        if is_lossy || is_damaged { self.note_loss(Time::now()) } else { Ok(()) }
    }

    /// The time before which counts are dropped. A table that has outgrown its share of the bytes
    /// loses the quarter with the oldest hits.
    fn oldest_count_to_keep(&self, table: &CountTable) -> Time {
        if table.bytes <= MAX_COUNTS_BYTES.min(self.limits.max_bytes / 4) {
            return Time(0);
        }
        // The keys are hashes, so the first rows are a fair sample.
        let mut times: Vec<_> = table.rows(&mut false).take(10_000).map(|row| row[2]).collect();
        times.sort_unstable();
        Time(times.get(times.len() / 4).map_or(0, |time| time + 1))
    }

    fn delete(&mut self, position: usize) -> io::Result<()> {
        let (segment, _) = self.segments[position];
        if segment.last > segment.folded_in(&self.folded) {
            self.fold()?;
        }
        if_found(fs::remove_file(segment.path(&self.folder)))?;
        if_found(fs::remove_file(segment.references_path(&self.folder)))?;
        self.segments.remove(position);
        Ok(())
    }

    /// Deletes a segment early, but keeps its totals for reports. Returns the number of its events.
    fn evict(&mut self, position: usize) -> io::Result<u64> {
        let mut events = 0;
        let path = self.folder.join(TOTALS);
        let mut totals: Totals = read_value(&path)?.unwrap_or_default();
        self.segments[position].0.for_each_block(&self.folder, |block| {
            let (hour, summary) =
                (totals.entry(block.until.floor(HOUR)).or_default(), block.summary());
            hour.add_totals(&summary);
            events += count_references(block.references);
            hour.shed += summary.shed + count_references(block.references);
        })?;
        self.delete(position)?;
        let oldest = Time::now().minus(self.limits.keep).floor(HOUR);
        write_value(&path, &totals.split_off(&oldest)).map(|()| events)
    }

    /// Seals, folds and deletes what is due. Returns the number of events that were deleted early.
    pub fn maintain(&mut self) -> io::Result<u64> {
        self.seal_due()?;
        // A fold rewrites the whole table, so it waits until the new segments outweigh the table.
        let worthwhile = disk_bytes(&self.folder.join(COUNTS)).min(MAX_UNFOLDED_BYTES);
        if self.unfolded().map(|(_, bytes)| bytes).sum::<u64>() > worthwhile {
            self.fold()?;
        }
        let (now, mut evicted) = (Time::now(), 0);
        while let Some((position, until)) = self.oldest_sealed() {
            if until < now.minus(self.limits.keep) {
                self.delete(position)?;
            } else if self.bytes() > self.limits.max_bytes {
                evicted += self.evict(position)?;
            } else {
                break;
            }
        }
        if self.oldest_sealed().is_none() && self.bytes() > self.limits.max_bytes {
            self.seal_each(|_, _| true)?;
        }
        if now.since(self.coverage.alive_at) > ALIVE_PERIOD {
            self.save_coverage()?;
        }
        Ok(evicted)
    }

    fn oldest_sealed(&self) -> Option<(usize, Time)> {
        let sealed = self.segments.iter().enumerate().filter(|(_, (it, _))| it.is_sealed);
        sealed.map(|(position, (it, _))| (position, it.until)).min_by_key(|&(_, until)| until)
    }

    /// Drops the events and counts that are erased, and returns the number of events.
    pub fn erase(&mut self, is_erased: &IsErased, prefilter: &Prefilter) -> io::Result<u64> {
        let rewritten = Mutex::new(Vec::new());
        parallel::for_each(
            parallel::cores(),
            self.segments.len(),
            |kept: &mut Vec<u8>, position| {
                let (segment, mut dropped) = (self.segments[position].0, 0);
                let bytes = segment.read(&self.folder)?;
                kept.clear();
                for (_, block) in blocks(&bytes, segment.run) {
                    dropped += block.put_without(is_erased, prefilter, kept).events;
                }
                // Damaged bytes cannot be searched, so they go too.
                if *kept != bytes {
                    replace_file(&segment.path(&self.folder), |out| out.write_all(kept))?;
                    lock(&rewritten).push((position, dropped));
                }
                io::Result::Ok(())
            },
        )?;
        let mut total = 0;
        for &(position, dropped) in lock(&rewritten).iter() {
            self.seal(position)?;
            total += dropped;
        }
        self.erase_folded(is_erased).map(|()| total)
    }

    fn erase_folded(&mut self, is_erased: &IsErased) -> io::Result<()> {
        let (path, mut is_damaged) = (self.folder.join(COUNTS), false);
        let Some(table) = CountTable::open(&path)? else { return Ok(()) };
        let is_kept = |&[key, _, at]: &[u64; 3]| {
            !is_erased(StoredItem::Count(EntryKey(key), Time(at).into()))
        };
        CountTable::write(&path, &self.folded, table.rows(&mut is_damaged).filter(is_kept))?;
        if is_damaged { self.note_loss(Time::now()) } else { Ok(()) }
    }
}

/// Merges two sorted sequences of counts, with one row for each key.
fn merged(
    old: impl Iterator<Item = [u64; 3]>,
    new: Vec<[u64; 3]>,
) -> impl Iterator<Item = [u64; 3]> {
    let (mut old, mut new) = (old.peekable(), new.into_iter().peekable());
    std::iter::from_fn(move || {
        let key = [old.peek(), new.peek()].into_iter().flatten().map(|row| row[0]).min()?;
        let mut sum = [key, 0, 0];
        let has_key = |row: &[u64; 3]| row[0] == key;
        while let Some([_, count, at]) = old.next_if(has_key).or_else(|| new.next_if(has_key)) {
            sum = [key, sum[1] + count, sum[2].max(at)];
        }
        Some(sum)
    })
}
