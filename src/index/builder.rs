//! Building an index on all cores, in bounded memory.
//!
//! Records are split by the first byte of their slot, on disk once they outgrow memory. Each part
//! is then sorted alone and gets its own filter, directory and blocks.

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, mpsc};

use super::attributes::{AttributeFilters, Batch};
use super::block::put_row;
use super::layout::{Kind, LayoutWriter, MAX_PART_BITS};
use super::part::{PartBuilder, put_spilled};
use super::record::mark_as_sha1_copy;
use super::{Contents, Draft, Index, IndexError, Lookup, Record, Summary};
use crate::address::{HashKind, KeyKind};
use crate::entry::Target;
use crate::filter::{Filter, FilterKind, FilterSpec};
use crate::parallel;
use crate::spill::{Spill, SpillWriter};

/// Only a recipient's patterns share a slot, and all of them are read for each of its messages.
pub const MAX_RECORDS_PER_SLOT: usize = 1000;
const SPILL_MEMORY_BYTES: usize = 448 << 20;
const SORT_MEMORY_BYTES: u64 = 400 << 20;
/// Larger lists gain little from a shared filter, and would make rebuilding it slow.
const MAX_RECORDS_BEHIND_FRONT: u64 = 250_000;

/// Is shown a record that stays and a repeat of it that is dropped.
pub type DuplicateObserver<'a> = &'a (dyn Fn(&Record, &Record) + Sync);

#[derive(Clone, Copy, Default)]
pub struct BuildOptions<'a> {
    pub filter: FilterSpec,
    /// Files each mailbox under its SHA-1 as well, for hashed DNS queries.
    pub sha1_keys: bool,
    pub on_duplicate: Option<DuplicateObserver<'a>>,
}

pub struct Builder<'a> {
    draft: &'a Draft,
    options: BuildOptions<'a>,
    spill: Spill,
    attribute_filters: AttributeFilters,
    fed: Mutex<Fed>,
}

#[derive(Default)]
struct Fed {
    entries: u64,
    records: u64,
    contents: Contents,
    patterns: Vec<Record<'static>>,
}

/// One thread's way into a [`Builder`].
pub struct Feeder<'a> {
    builder: &'a Builder<'a>,
    spill: SpillWriter<'a>,
    encoded: Vec<u8>,
    attributes: Batch,
    fed: Fed,
}

impl Feeder<'_> {
    #[inline]
    pub fn add(&mut self, record: Record) -> io::Result<()> {
        self.fed.entries += 1;
        self.fed.contents.note(&record.entry);
        let Some(lookup) = Lookup::of(&record.entry) else {
            self.fed.patterns.push(record.into_owned());
            return Ok(());
        };
        self.encoded.clear();
        record.encode(&mut self.encoded);
        self.file_under(lookup.slot.0)?;
        if let Some(attributes) = lookup.attributes() {
            self.builder.attribute_filters.add(&mut self.attributes, attributes);
        } else if self.builder.options.sha1_keys
            && let Target::Key(key, _) = &record.entry.target
            && key.kind() == KeyKind::Mailbox
        {
            mark_as_sha1_copy(&mut self.encoded);
            self.file_under(key.digest(HashKind::Sha1).fingerprint().0)?;
        }
        Ok(())
    }

    #[inline]
    fn file_under(&mut self, slot: u64) -> io::Result<()> {
        self.fed.records += 1;
        self.spill.push(slot.to_be_bytes()[0], |out| put_spilled(out, slot, &self.encoded))
    }

    pub fn finish(self) -> io::Result<()> {
        self.spill.finish()?;
        self.builder.attribute_filters.hand_in(self.attributes);
        let mut all = self.builder.fed();
        all.entries += self.fed.entries;
        all.records += self.fed.records;
        all.contents.merge(&self.fed.contents);
        all.patterns.extend(self.fed.patterns);
        Ok(())
    }
}

impl<'a> Builder<'a> {
    pub fn new(draft: &'a Draft, options: BuildOptions<'a>) -> Self {
        let spill = Spill::new(draft.folder(), SPILL_MEMORY_BYTES);
        Self { draft, options, spill, attribute_filters: Default::default(), fed: Mutex::default() }
    }

    fn fed(&self) -> MutexGuard<'_, Fed> {
        self.fed.lock().expect("nothing panics under this lock")
    }

    pub fn feeder(&self) -> Feeder<'_> {
        Feeder {
            builder: self,
            spill: self.spill.writer(),
            encoded: Vec::new(),
            attributes: Batch::default(),
            fed: Fed::default(),
        }
    }

    /// Writes the draft and opens it; a durable one is synced and verified as well. The caller
    /// fills in the summary's sources, problems and origin. `on_part` is told the number of parts
    /// each time one is done.
    pub fn finish(
        self,
        mut summary: Summary,
        on_part: impl Fn(usize) + Sync,
    ) -> Result<Index, IndexError> {
        let mut fed = std::mem::take(&mut *self.fed());
        let layout = LayoutWriter::new(self.draft.file());
        let part_bits = part_bits(fed.records, self.options.filter.kind);
        summary.duplicates = self.write_parts(&layout, fed.records, part_bits, on_part)?;
        summary.entries = fed.entries - summary.duplicates;
        summary.contents = fed.contents;
        summary.has_sha1_keys = self.options.sha1_keys;
        layout.add(Kind::Summary, 0, &serde_json::to_vec(&summary).map_err(io::Error::other)?)?;
        layout.add(Kind::Patterns, 0, &pattern_rows(&mut fed.patterns))?;
        for (attribute, filter) in self.attribute_filters.finish().enumerate() {
            if let Some(filter) = filter? {
                layout.add(Kind::AttributeFilter, attribute, filter.as_bytes())?;
            }
        }
        layout.finish(part_bits)?;
        drop(self.spill);
        let index = Index::open(self.draft.file().try_clone()?)?;
        if self.draft.is_durable() {
            self.draft.file().sync_all()?;
            index.verify()?;
        }
        Ok(index)
    }

    /// Returns the number of duplicates.
    fn write_parts(
        &self,
        layout: &LayoutWriter,
        records: u64,
        part_bits: u32,
        on_part: impl Fn(usize) + Sync,
    ) -> Result<u64, IndexError> {
        let parts = 1 << part_bits;
        // Small blocks make hits cheap, but each costs four bytes of memory.
        let records_per_block = (records / 2_500_000).clamp(16, 40) as usize;
        let spilled_bytes: u64 = (0..=u8::MAX).map(|bucket| self.spill.bucket_bytes(bucket)).sum();
        let bytes_per_thread = (2 * spilled_bytes + 32 * records) / parts as u64 + 1;
        let threads = parallel::cores().min((SORT_MEMORY_BYTES / bytes_per_thread) as usize).max(1);
        let duplicates = AtomicU64::new(0);
        let file = (self.draft.is_durable() && parts > 1).then(|| self.draft.file());
        syncing_behind(file, |written| {
            parallel::for_each(threads, parts, |part: &mut PartBuilder, number| {
                self.sort_part(part, number, part_bits)?;
                duplicates.fetch_add(part.duplicates, Relaxed);
                part.lay_out(layout.build_id, number, part_bits, records_per_block);
                let filter = Filter::build(self.options.filter, &part.slots_within_part)?;
                layout.add(Kind::Filter, number, filter.as_bytes())?;
                layout.add(Kind::Directory, number, &part.directory)?;
                layout.add(Kind::Blocks, number, &part.blocks)?;
                if records <= MAX_RECORDS_BEHIND_FRONT {
                    let slots: Vec<_> =
                        part.slots_within_part.iter().map(|slot| slot.to_le_bytes()).collect();
                    layout.add(Kind::Slots, 0, slots.as_flattened())?;
                }
                written();
                on_part(parts);
                Ok(())
            })
        })?;
        Ok(duplicates.into_inner())
    }

    fn sort_part(
        &self,
        part: &mut PartBuilder,
        number: usize,
        part_bits: u32,
    ) -> Result<(), IndexError> {
        let (buckets, observer) = (1 << (MAX_PART_BITS - part_bits), self.options.on_duplicate);
        part.clear();
        for bucket in number * buckets..(number + 1) * buckets {
            self.spill
                .drain(bucket as u8, |chunk| part.add(chunk, observer).map_err(io::Error::other))?;
        }
        part.sort(observer)
    }
}

fn part_bits(records: u64, filter: FilterKind) -> u32 {
    if records <= MAX_RECORDS_BEHIND_FRONT {
        return 0;
    }
    // A part should sort within the processor's cache, but a compact filter needs a million keys
    // to reach its size.
    let least_records = match filter {
        FilterKind::Bloom => 1 << 14,
        FilterKind::Compact => 1 << 20,
    };
    (records / least_records).max(1).ilog2().min(MAX_PART_BITS)
}

fn pattern_rows(patterns: &mut [Record]) -> Vec<u8> {
    patterns.sort_by_key(|record| (record.source, record.line));
    let (mut rows, mut encoded) = (Vec::new(), Vec::new());
    for record in patterns {
        encoded.clear();
        record.encode(&mut encoded);
        put_row(&mut rows, 0, &encoded);
    }
    rows
}

/// Keeps the disk busy while `write` computes, so that little is left for the final sync.
fn syncing_behind(
    file: Option<&File>,
    write: impl FnOnce(&(dyn Fn() + Sync)) -> Result<(), IndexError>,
) -> Result<(), IndexError> {
    let Some(file) = file else { return write(&|| ()) };
    std::thread::scope(|scope| {
        let (sender, requests) = mpsc::sync_channel(1);
        let syncer = scope.spawn(move || requests.iter().try_for_each(|()| file.sync_data()));
        let written = write(&|| _ = sender.try_send(()));
        drop(sender);
        // The kernel reports a failed write-back once, so this result must not be dropped.
        let synced = syncer.join().expect("syncing does not panic");
        written.and(synced.map_err(Into::into))
    })
}
