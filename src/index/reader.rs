//! Reading an index. The file is read with `pread` and never mapped, since another program may
//! truncate it.

use std::collections::HashSet;
use std::fs::File;
use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use bytes::Bytes;
use rustix::fs::{Advice, fadvise};

use super::block::{
    BlockHandle, BlockRead, Checksum, Position, for_each_record, read_block, visit_slot,
};
use super::error::Damage;
use super::layout::{Layout, Section, SectionKind};
use super::record::{is_repeat, is_sha1_copy};
use super::{Contents, FetchError, IndexError, Lookup, Record, ScopeKey, Summary, Table};
use crate::address::{Fingerprint, Key};
use crate::entry::Field;
use crate::filter::{self, Filter};
use crate::memory::table_memory;
use crate::parallel::{self, lock};
use crate::wait::{Wait, WouldBlock};

/// The most entries that [`Table::entries_with_conditions`] reads one by one.
pub const MAX_SEARCHED_ENTRIES: u64 = 250_000;

/// An open index file. Opening costs the same at any size: each part's filter is read when it is
/// first needed, or by [`Index::load`].
pub struct Index {
    file: File,
    layout: Layout,
    summary: Summary,
    patterns: Vec<Record<'static>>,
    attribute_filters: [Option<Filter>; Lookup::ATTRIBUTES],
    parts: Box<[OnceLock<Part>]>,
    /// The sorted fingerprints behind [`Table::names_recipient`]. They are read when first needed,
    /// which is never while the only delimiter is `+`.
    recipients: OnceLock<Vec<u8>>,
    has_failed: AtomicBool,
}

/// What is held in memory of one part.
#[derive(Clone)]
struct Part {
    filter: Filter,
    /// Ascending offsets into `blocks`, of four bytes each: of each block, and of the end.
    directory: Bytes,
    blocks: Section,
}

impl Part {
    fn new(filter: Bytes, directory: Bytes, blocks: Section) -> Result<Self, IndexError> {
        let part = Self { filter: Filter::from_bytes(filter)?, directory, blocks };
        let ends_with_blocks =
            matches!(*part.offsets(), [_, .., end] if offset(end) == blocks.length);
        match ends_with_blocks && part.offsets().iter().copied().map(offset).is_sorted() {
            true => Ok(part),
            false => Err(IndexError::Damaged(Damage::Directory)),
        }
    }

    fn offsets(&self) -> &[[u8; 4]] {
        self.directory.as_chunks().0
    }

    fn block_count(&self) -> usize {
        self.offsets().len() - 1
    }

    fn range_of(&self, block: usize) -> Range<usize> {
        offset(self.offsets()[block])..offset(self.offsets()[block + 1])
    }
}

fn offset(stored: [u8; 4]) -> usize {
    u32::from_le_bytes(stored) as usize
}

/// Reads sections into one map, each on a cache line's boundary. A map for each would be too small
/// for huge pages, and nearly every look-up in a large index would then miss the TLB.
fn read_sections(file: &File, sections: &[Section]) -> Result<Vec<Bytes>, IndexError> {
    let room = |section: &Section| section.length.next_multiple_of(filter::ALIGNMENT);
    let mut memory = table_memory(sections.iter().map(room).sum())?;
    let mut rest = &mut memory[..];
    let places: Vec<_> = (sections.iter())
        .map(|section| Mutex::new(rest.split_off_mut(..room(section)).expect("it has room")))
        .collect();
    // Threads pay only where there is more than one part.
    let threads = if sections.len() > 2 { parallel::cores() } else { 1 };
    parallel::for_each(threads, sections.len(), |(), number| {
        sections[number].read_into(file, &mut lock(&places[number])[..sections[number].length])
    })?;
    let mut memory = Bytes::from_owner(memory);
    Ok(sections.iter().map(|it| memory.split_to(room(it)).slice(..it.length)).collect())
}

fn read_filter(file: &File, section: Section) -> Result<Filter, IndexError> {
    Ok(Filter::from_bytes(read_sections(file, &[section])?.remove(0))?)
}

impl Index {
    pub fn open(file: File) -> Result<Self, IndexError> {
        let layout = Layout::read(&file)?;
        // Read-ahead would only push useful pages out of the cache. The advice may be refused.
        _ = fadvise(&file, 0, None, Advice::Random);
        let summary =
            serde_json::from_slice(&layout.required(SectionKind::Summary, 0)?.read(&file)?)
                .map_err(|_| IndexError::Damaged(Damage::Summary))?;
        let mut patterns = Vec::new();
        for_each_record(
            &layout.required(SectionKind::Patterns, 0)?.read(&file)?,
            |_, _| true,
            |record| {
                patterns.push(record.into_owned());
                Ok::<_, IndexError>(())
            },
        )?;
        let mut attribute_filters: [_; Lookup::ATTRIBUTES] = Default::default();
        for (attribute, filter) in attribute_filters.iter_mut().enumerate() {
            let section = layout.optional(SectionKind::AttributeFilter, attribute);
            *filter = section.map(|section| read_filter(&file, section)).transpose()?;
        }
        let parts = (0..1 << layout.part_bits).map(|_| OnceLock::new()).collect();
        Ok(Self {
            file,
            layout,
            summary,
            patterns,
            attribute_filters,
            parts,
            recipients: OnceLock::new(),
            has_failed: false.into(),
        })
    }

    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// A random number that differs between any two builds.
    pub fn build_id(&self) -> u64 {
        self.layout.build_id
    }

    pub fn file_bytes(&self) -> u64 {
        self.layout.file_bytes
    }

    /// The size of the filters and directories, once loaded.
    pub fn memory_bytes(&self) -> u64 {
        let of_parts = (0..self.parts.len())
            .flat_map(|part| [(SectionKind::Filter, part), (SectionKind::Directory, part)]);
        let all = of_parts.chain(
            (0..Lookup::ATTRIBUTES).map(|attribute| (SectionKind::AttributeFilter, attribute)),
        );
        all.filter_map(|(kind, number)| Some(self.layout.optional(kind, number)?.length as u64))
            .sum()
    }

    /// Whether a look-up has met damage or a failed read.
    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Relaxed)
    }

    pub(super) fn note_failure(&self) {
        self.has_failed.store(true, Relaxed);
    }

    fn failed(&self, error: IndexError) -> FetchError {
        self.note_failure();
        FetchError::Failed(error.to_string())
    }

    /// Reads and verifies every filter and directory, after which no miss touches the disk.
    pub fn load(&self) -> Result<(), IndexError> {
        if self.parts.iter().any(|part| part.get().is_none()) {
            for (place, part) in self.parts.iter().zip(self.read_parts(0..self.parts.len())?) {
                place.get_or_init(|| part);
            }
        }
        Ok(())
    }

    /// Checks every filter, directory and block. It loads nothing for good, so the memory that it
    /// takes is that of a few parts.
    pub fn verify(&self) -> Result<(), IndexError> {
        parallel::for_each(parallel::cores(), self.parts.len(), |bytes, number| {
            self.read_blocks(number, bytes).map(drop)
        })
    }

    /// Visits every entry: first the patterns without a recipient, in their order, then the rest by
    /// slot.
    pub fn for_each<E: From<IndexError>>(
        &self,
        mut visit: impl FnMut(Record) -> Result<(), E>,
    ) -> Result<(), E> {
        self.patterns.iter().cloned().try_for_each(&mut visit)?;
        let mut bytes = Vec::new();
        (0..self.part_count())
            .try_for_each(|part| self.for_each_in_part(part, &mut bytes, &mut visit))
    }

    pub fn part_count(&self) -> usize {
        self.parts.len()
    }

    /// Visits the entries of one part, by slot. `bytes` is the read buffer.
    pub fn for_each_in_part<'a, E: From<IndexError>>(
        &self,
        number: usize,
        bytes: &'a mut Vec<u8>,
        mut visit: impl FnMut(Record<'a>) -> Result<(), E>,
    ) -> Result<(), E> {
        let is_entry = |_, encoded: &[u8]| !is_sha1_copy(encoded) && !is_repeat(encoded);
        self.for_each_block(number, bytes, |_, _, rows| for_each_record(rows, is_entry, &mut visit))
    }

    /// Calls `visit` for each block of a part, with its number, the number of blocks, and its rows.
    pub(super) fn for_each_block<'a, E: From<IndexError>>(
        &self,
        number: usize,
        bytes: &'a mut Vec<u8>,
        mut visit: impl FnMut(usize, usize, &'a [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let part = self.read_blocks(number, bytes)?;
        for block in 0..part.block_count() {
            let rows = Checksum::new(self.layout.build_id, number, block)
                .verify(&bytes[part.range_of(block)])?;
            visit(block, part.block_count(), rows)?;
        }
        Ok(())
    }

    /// Reads a part's blocks into `bytes`. A part that was not loaded does not stay in memory.
    fn read_blocks(&self, number: usize, bytes: &mut Vec<u8>) -> Result<Part, IndexError> {
        let part = self.parts[number].get().cloned().map_or_else(|| self.read_part(number), Ok)?;
        bytes.resize(part.blocks.length, 0);
        part.blocks.read_into(&self.file, bytes)?;
        Ok(part)
    }

    #[inline]
    fn part(&self, number: usize) -> Result<&Part, IndexError> {
        match self.parts[number].get() {
            Some(part) => Ok(part),
            None => self.read_part(number).map(|part| self.parts[number].get_or_init(|| part)),
        }
    }

    #[cold]
    fn read_part(&self, number: usize) -> Result<Part, IndexError> {
        Ok(self.read_parts(number..number + 1)?.remove(0))
    }

    fn read_parts(&self, numbers: Range<usize>) -> Result<Vec<Part>, IndexError> {
        let kinds = [SectionKind::Filter, SectionKind::Directory];
        let sections = (numbers.clone())
            .flat_map(|number| kinds.map(|kind| self.layout.required(kind, number)))
            .collect::<Result<Vec<_>, _>>()?;
        let read = read_sections(&self.file, &sections)?;
        let part = |(number, [filter, directory]): (usize, &[Bytes; 2])| {
            let blocks = self.layout.required(SectionKind::Blocks, number)?;
            Part::new(filter.clone(), directory.clone(), blocks)
        };
        numbers.zip(read.as_chunks().0).map(part).collect()
    }

    /// Finds the block that holds a slot.
    #[inline]
    fn block_of(&self, slot: u64) -> Result<BlockHandle, IndexError> {
        let position = Position::of(slot, self.layout.part_bits);
        let part = self.part(position.part)?;
        let block = position.block(part.block_count());
        let range = part.range_of(block);
        Ok(BlockHandle {
            offset: part.blocks.offset + range.start as u64,
            length: range.len(),
            checksum: Checksum::new(self.layout.build_id, position.part, block),
        })
    }

    /// Visits the rows of the slot's block.
    #[inline]
    pub(super) fn read_slot(
        &self,
        slot: u64,
        wait: Wait,
        visit: impl FnOnce(&[u8]) -> Result<(), IndexError>,
    ) -> BlockRead {
        read_block(&self.file, self.block_of(slot)?, wait, visit)
    }

    /// Turns the result of [`Self::read_slot`] into that of a fetch, and notes a failure.
    pub(super) fn fetched(&self, read: BlockRead) -> Result<(), FetchError> {
        read.map_err(|error| self.failed(error))?.map_err(FetchError::WouldBlock)
    }

    #[inline]
    pub(super) fn may_hold_slot(&self, slot: u64) -> bool {
        let position = Position::of(slot, self.layout.part_bits);
        // A filter that cannot be read says "maybe", and the fetch reports why.
        self.part(position.part).map_or(true, |part| part.filter.may_contain(position.within_part))
    }
}

/// Whether an attribute has both a value and a filter, and the filter lacks the value.
#[inline]
fn rules_out((value, filter): (Option<Fingerprint>, &Option<Filter>)) -> bool {
    value.zip(filter.as_ref()).is_some_and(|(value, filter)| !filter.may_contain(value.0))
}

impl Table for Index {
    fn contents(&self) -> &Contents {
        &self.summary.contents
    }

    fn may_hold(&self, lookup: &Lookup) -> bool {
        // Test the value last: the other attributes are the same for every key of a mail, so their
        // filter lines are in the cache.
        if lookup
            .attributes()
            .is_some_and(|all| all.into_iter().zip(&self.attribute_filters).rev().any(rules_out))
        {
            return false;
        }
        self.may_hold_slot(lookup.slot.0)
    }

    fn may_hold_scope(&self, scope: &ScopeKey) -> bool {
        !scope.0.into_iter().zip(&self.attribute_filters[1..]).any(rules_out)
    }

    fn names_recipient(&self, mailbox: &Key, wait: Wait) -> Result<bool, FetchError> {
        let Some(section) = self.layout.optional(SectionKind::Recipients, 0) else {
            return Ok(false);
        };
        let sorted = match (self.recipients.get(), wait) {
            (Some(sorted), _) => sorted,
            (None, Wait::Never) => return Err(FetchError::WouldBlock(WouldBlock::Read)),
            (None, Wait::Allowed) => {
                let bytes = section.read(&self.file).map_err(|error| self.failed(error))?;
                self.recipients.get_or_init(|| bytes)
            }
        };
        Ok(sorted.as_chunks().0.binary_search(&mailbox.fingerprint().0.to_be_bytes()).is_ok())
    }

    fn prefetch(&self, lookup: &Lookup) {
        let position = Position::of(lookup.slot.0, self.layout.part_bits);
        self.parts[position.part].get().inspect(|part| part.filter.prefetch(position.within_part));
    }

    fn read_ahead(&self, slot: Fingerprint) {
        if let Ok(BlockHandle { offset, length, .. }) = self.block_of(slot.0) {
            _ = fadvise(&self.file, offset, NonZeroU64::new(length as u64), Advice::WillNeed);
        }
    }

    fn fetch(
        &self,
        slot: Fingerprint,
        wait: Wait,
        visit: &mut dyn FnMut(Record),
    ) -> Result<(), FetchError> {
        self.fetched(self.read_slot(slot.0, wait, |rows| visit_slot(rows, slot, visit)))
    }

    fn patterns(&self) -> &[Record<'static>] {
        &self.patterns
    }

    fn source_name(&self, source: u32) -> Arc<str> {
        self.summary.source_name(source)
    }

    fn entries_with_conditions(
        &self,
        values: &HashSet<Fingerprint>,
    ) -> Option<Vec<(Fingerprint, Record<'static>)>> {
        let (mut found, [value_filter, ..]) = (Vec::new(), &self.attribute_filters);
        let may_be_named = |filter: &Filter| values.iter().any(|one| filter.may_contain(one.0));
        if Field::ALL.into_iter().all(|field| self.contents()[field].scopes.is_empty())
            || !value_filter.as_ref().is_none_or(may_be_named)
        {
            return Some(found);
        } else if self.summary.entries > MAX_SEARCHED_ENTRIES {
            return None;
        }
        // A damaged block is skipped here; a look-up that needs it reports it.
        _ = self.for_each(|record| {
            let value = Lookup::value_with_conditions(&record.entry);
            found
                .extend(value.filter(|it| values.contains(it)).map(|it| (it, record.into_owned())));
            Ok::<_, IndexError>(())
        });
        Some(found)
    }

    fn slots(&self) -> Option<Vec<u64>> {
        let bytes = self.layout.optional(SectionKind::Slots, 0)?.read(&self.file);
        let bytes = bytes.inspect_err(|_| self.note_failure()).ok()?;
        Some(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
    }
}
