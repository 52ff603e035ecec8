//! Building an index on all cores, in bounded memory.
//!
//! Records are split by the first byte of their slot, on disk once they outgrow memory. Each part
//! is then sorted alone and gets its own filter, directory and blocks.

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc;

use super::block::put_records;
use super::layout::{LayoutWriter, MAX_PART_BITS, SectionKind};
use super::part::{DuplicateObserver, Duplicates, PartBuilder};
use super::sink::{RecordSink, Staging};
use super::{Draft, Index, IndexError, Summary};
use crate::filter::{Filter, FilterKind, FilterSpec};
use crate::parallel::{self, lock};
use crate::spill::Spill;

/// The memory for records before they move to disk. More would gain nothing, since a temporary file
/// in the page cache is as quick.
const SPILL_MEMORY_BYTES: usize = 64 << 20;
/// The memory for records in a build that is compared first. It is larger, so that a small change
/// to a list of up to about three million entries writes no temporary file.
const COMPARED_MEMORY_BYTES: usize = 256 << 20;
/// The memory that all threads together may use to sort their parts.
const SORT_MEMORY_BYTES: u64 = 700 << 20;
/// An index of up to this many records stores its slots, so that the engine can put it behind the
/// filter that small lists share. Larger lists gain little from that filter, and would make it slow
/// to rebuild.
const MAX_RECORDS_WITH_SLOTS: u64 = 250_000;

/// How a [`Builder`] treats its records.
#[derive(Clone, Copy, Default)]
pub struct BuildOptions<'a> {
    pub filter: FilterSpec,
    /// Stores each mailbox under its SHA-1 as well, for hashed DNS queries.
    pub sha1_keys: bool,
    pub on_duplicate: Option<DuplicateObserver<'a>>,
    /// Keeps an entry once for each source that has it, so that a source can be replaced alone.
    pub keeps_repeats: bool,
    /// Set if [`Builder::difference`] will be called first, which may spare writing the index.
    pub is_compared: bool,
}

/// Takes records through one [`RecordSink`] for each thread, then writes them as an index.
pub struct Builder<'a> {
    draft: &'a Draft,
    options: BuildOptions<'a>,
    pub(super) staging: Staging,
}

impl<'a> Builder<'a> {
    pub fn new(draft: &'a Draft, options: BuildOptions<'a>) -> Self {
        let memory = if options.is_compared { COMPARED_MEMORY_BYTES } else { SPILL_MEMORY_BYTES };
        let spill = Spill::new(draft.folder(), memory);
        Self { draft, options, staging: Staging::new(spill) }
    }

    pub fn sink(&self) -> RecordSink<'_> {
        RecordSink::new(&self.staging, self.options.sha1_keys)
    }

    /// Writes the index into the draft and opens it. A durable draft is synced and verified too.
    ///
    /// The caller fills in the summary's sources, problems and origin. `on_part` is called with the
    /// total number of parts each time one is done.
    pub fn finish(
        self,
        mut summary: Summary,
        on_part: impl Fn(usize) + Sync,
    ) -> Result<Index, IndexError> {
        let mut totals = std::mem::take(&mut *lock(&self.staging.totals));
        let layout = LayoutWriter::new(self.draft.file());
        let part_bits = part_bits(totals.records, self.options.filter.kind);
        summary.duplicates = self.write_parts(&layout, totals.records, part_bits, on_part)?;
        summary.entries = totals.entries - summary.duplicates;
        summary.contents = totals.contents;
        summary.has_sha1_keys = self.options.sha1_keys;
        layout.add(
            SectionKind::Summary,
            0,
            &serde_json::to_vec(&summary).map_err(io::Error::other)?,
        )?;
        totals.patterns.sort_by_key(|record| (record.source, record.line));
        layout.add(SectionKind::Patterns, 0, &put_records(&totals.patterns))?;
        if !totals.recipients.is_empty() {
            let mut sorted: Vec<_> = totals.recipients.drain().map(u64::to_be_bytes).collect();
            sorted.sort_unstable();
            layout.add(SectionKind::Recipients, 0, sorted.as_flattened())?;
        }
        for (attribute, filter) in self.staging.attribute_filters.finish().enumerate() {
            if let Some(filter) = filter? {
                layout.add(SectionKind::AttributeFilter, attribute, filter.as_bytes())?;
            }
        }
        layout.finish(summary.contents.format_version(), part_bits)?;
        drop(self.staging.spill);
        let index = Index::open(self.draft.file().try_clone()?)?;
        if self.draft.is_durable() {
            self.draft.file().sync_all()?;
            index.verify()?;
        }
        Ok(index)
    }

    /// Sorts and writes all parts on several threads. Returns the number of duplicates.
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
        let spilled_bytes: u64 =
            (0..=u8::MAX).map(|bucket| self.staging.spill.bucket_bytes(bucket)).sum();
        let bytes_per_thread = (2 * spilled_bytes + 32 * records) / parts as u64 + 1;
        let threads = parallel::cores().min((SORT_MEMORY_BYTES / bytes_per_thread) as usize).max(1);
        let (duplicates, has_repeats) = (AtomicU64::new(0), AtomicBool::new(false));
        let file = (self.draft.is_durable() && parts > 1).then(|| self.draft.file());
        with_background_sync(file, |written| {
            parallel::for_each(threads, parts, |part: &mut PartBuilder, number| {
                self.sort_part(part, number, part_bits, true)?;
                has_repeats.fetch_or(part.has_repeats, Relaxed);
                duplicates.fetch_add(part.duplicates, Relaxed);
                part.lay_out(layout.build_id, number, part_bits, records_per_block);
                let filter = Filter::build(self.options.filter, &part.slots_within_part)?;
                layout.add(SectionKind::Filter, number, filter.as_bytes())?;
                layout.add(SectionKind::Directory, number, &part.directory)?;
                layout.add(SectionKind::Blocks, number, &part.blocks)?;
                if records <= MAX_RECORDS_WITH_SLOTS {
                    let slots: Vec<_> =
                        part.slots_within_part.iter().map(|slot| slot.to_le_bytes()).collect();
                    layout.add(SectionKind::Slots, 0, slots.as_flattened())?;
                }
                written();
                on_part(parts);
                Ok(())
            })
        })?;
        if has_repeats.into_inner() {
            layout.add(SectionKind::Repeats, 0, &[])?;
        }
        Ok(duplicates.into_inner())
    }

    /// Loads one part's records into `part` and sorts them. With `is_last_use`, they are freed from
    /// the spill and their duplicates are reported.
    pub(super) fn sort_part(
        &self,
        part: &mut PartBuilder,
        number: usize,
        part_bits: u32,
        is_last_use: bool,
    ) -> Result<(), IndexError> {
        let BuildOptions { on_duplicate, keeps_repeats, .. } = self.options;
        let duplicates =
            Duplicates { observer: on_duplicate.filter(|_| is_last_use), keeps_repeats };
        let (buckets, spill) = (1 << (MAX_PART_BITS - part_bits), &self.staging.spill);
        part.clear();
        for bucket in (number * buckets..(number + 1) * buckets).map(|bucket| bucket as u8) {
            let add = |chunk: &[u8]| part.add(chunk, duplicates);
            if is_last_use { spill.drain(bucket, add) } else { spill.scan(bucket, add) }?;
        }
        part.sort(duplicates)
    }
}

/// Chooses the number of parts, as a power of two.
fn part_bits(records: u64, filter: FilterKind) -> u32 {
    if records <= MAX_RECORDS_WITH_SLOTS {
        return 0;
    }
    // A part should sort within the processor's cache, but a compact filter needs a million keys
    // to reach its size.
    let min_records = match filter {
        FilterKind::Bloom => 1 << 14,
        FilterKind::Compact => 1 << 20,
    };
    (records / min_records).max(1).ilog2().min(MAX_PART_BITS)
}

/// Runs `write`, and passes it a callback that starts a background sync of the file. So little is
/// left for the final sync.
fn with_background_sync(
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
