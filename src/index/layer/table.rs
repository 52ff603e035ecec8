//! Reading an index through its layer.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::frames::{Extent, Layer};
use crate::address::{Fingerprint, Key};
use crate::file::if_found;
use crate::index::block::{BlockRead, Position, for_each_row, visit_slot};
use crate::index::reader::MAX_SEARCHED_ENTRIES;
use crate::index::record::{decode_stored, is_repeat, is_sha1_copy};
use crate::index::table::slot_of_row;
use crate::index::{
    Contents, FetchError, Index, IndexError, Lookup, Record, ScopeKey, Summary, Table,
};
use crate::wait::Wait;

/// One immutable version of a list: an index, and perhaps a layer of changes over it. In memory,
/// the layer takes under 20 bytes for each change.
#[derive(Clone)]
pub struct Layered {
    pub(super) base: Arc<Index>,
    pub(super) layer: Option<Layer>,
}

impl From<Arc<Index>> for Layered {
    fn from(base: Arc<Index>) -> Self {
        Self { base, layer: None }
    }
}

impl From<Index> for Layered {
    fn from(base: Index) -> Self {
        Arc::new(base).into()
    }
}

impl Layered {
    /// The path of the layer that belongs to an index.
    pub fn layer_path(index_path: &Path) -> PathBuf {
        index_path.with_added_extension("layer")
    }

    /// Opens an index and its layer. It reads the whole layer, but of the index no more than
    /// [`Index::open`] does.
    pub fn open(index_path: &Path) -> Result<Self, IndexError> {
        // Open the layer first: if a fold comes between, the new index holds what the old layer
        // did.
        let layer = if_found(File::open(Self::layer_path(index_path)))?;
        let base = Index::open(File::open(index_path)?)?;
        let layer = layer.map(|file| Layer::open(file, &base)).transpose()?.flatten();
        Ok(Self { base: base.into(), layer })
    }

    /// Writes this version's layer to disk, or removes the file if it has none. Returns the same
    /// version, with its frames no longer in memory.
    pub fn save(&self, index_path: &Path) -> io::Result<Self> {
        let (path, mut saved) = (Self::layer_path(index_path), self.clone());
        match &mut saved.layer {
            Some(layer) => layer.log = layer.log.save(&path)?,
            None => _ = if_found(fs::remove_file(path))?,
        }
        Ok(saved)
    }

    /// The index under the layer.
    pub fn base(&self) -> &Arc<Index> {
        &self.base
    }

    /// The summary of this version. Its `duplicates` count those of the index alone.
    #[inline]
    pub fn summary(&self) -> &Summary {
        self.layer.as_ref().map_or(self.base.summary(), |layer| &layer.state.summary)
    }

    /// Whether both are the same version of the same stored table.
    pub fn is_same(&self, other: &Self) -> bool {
        (self.base.build_id(), self.layer_bytes(), &self.summary().origin)
            == (other.base.build_id(), other.layer_bytes(), &other.summary().origin)
    }

    pub(super) fn layer_bytes(&self) -> u64 {
        self.layer.as_ref().map_or(0, |layer| layer.log.bytes())
    }

    pub fn file_bytes(&self) -> u64 {
        self.base.file_bytes() + self.layer_bytes()
    }

    pub fn memory_bytes(&self) -> u64 {
        self.base.memory_bytes() + self.layer.as_ref().map_or(0, |it| it.extents.memory_bytes())
    }

    /// Whether a look-up or a change has met damage or a failed read.
    pub fn has_failed(&self) -> bool {
        self.base.has_failed()
    }

    /// Whether rows have expired since the table was compiled.
    pub fn has_expired_rows(&self) -> bool {
        self.summary().next_expiry.has_passed()
    }

    /// Whether the table can still serve and take changes. If not, its source has to be compiled
    /// again.
    pub fn is_reusable(&self) -> bool {
        !self.has_failed() && !self.has_expired_rows()
    }

    /// Reads all filters and directories of the index into memory, as [`Index::load`] does.
    pub fn load(&self) -> Result<(), IndexError> {
        self.base.load()
    }

    /// Verifies the whole index, as [`Index::verify`] does. The layer was verified when it was
    /// opened.
    pub fn verify(&self) -> Result<(), IndexError> {
        self.base.verify()
    }

    /// Visits every entry: first the patterns without a recipient, in their order, then the rest.
    /// Entries that share a slot come together.
    pub fn for_each<E: From<IndexError>>(
        &self,
        mut visit: impl FnMut(Record) -> Result<(), E>,
    ) -> Result<(), E> {
        self.patterns().iter().cloned().try_for_each(&mut visit)?;
        let mut bytes = Vec::new();
        (0..self.part_count())
            .try_for_each(|part| self.for_each_in_part(part, &mut bytes, &mut visit))
    }

    pub fn part_count(&self) -> usize {
        self.base.part_count()
    }

    /// Visits the entries of one part. `bytes` is the read buffer.
    pub fn for_each_in_part<E: From<IndexError>>(
        &self,
        part: usize,
        bytes: &mut Vec<u8>,
        mut visit: impl FnMut(Record) -> Result<(), E>,
    ) -> Result<(), E> {
        self.for_each_row_in_part(part, bytes, |encoded| match is_repeat(encoded) {
            true => Ok(()),
            false => visit(self.renumbered(decode_stored(encoded)?)),
        })
    }

    /// Visits the encoded records of one part, with repeats but without SHA-1 copies.
    pub(super) fn for_each_row_in_part<E: From<IndexError>>(
        &self,
        part: usize,
        bytes: &mut Vec<u8>,
        mut visit: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let part_bits = self.part_count().ilog2();
        let first = (part as u64).rotate_right(part_bits);
        let changed = self.extents_within(first, first | u64::MAX >> part_bits);
        let mut waiting = &changed[..];
        self.base.for_each_block(part, bytes, |block, blocks, rows| {
            let is_here = |it: &&Extent| Position::of(it.slot, part_bits).block(blocks) == block;
            let here;
            (here, waiting) = waiting.split_at(waiting.iter().take_while(is_here).count());
            for_each_row(rows, |mark, encoded| {
                // Comparing the slot's last byte first spares hashing nearly all rows.
                let is_replaced =
                    |it: &Extent| it.slot as u8 == mark && slot_of_row(encoded) == Some(it.slot);
                match is_sha1_copy(encoded) || here.iter().any(is_replaced) {
                    true => Ok(()),
                    false => visit(encoded),
                }
            })
        })?;
        changed.iter().try_for_each(|extent| {
            self.read_rows(extent.slot, bytes)?;
            for_each_row(bytes, |_, row| if is_sha1_copy(row) { Ok(()) } else { visit(row) })
        })
    }

    pub(super) fn extents_within(&self, first: u64, last: u64) -> Vec<Extent> {
        self.layer.as_ref().map(|layer| layer.extents.within(first..=last)).unwrap_or_default()
    }

    #[inline]
    pub(super) fn extent_of(&self, slot: u64) -> Option<(&Layer, Extent)> {
        self.layer.as_ref().and_then(|layer| Some((layer, layer.extents.get(slot)?)))
    }

    /// Visits the rows of a slot, from the layer or else from the index's block, which holds other
    /// slots too.
    #[inline]
    fn read_slot(
        &self,
        slot: u64,
        wait: Wait,
        visit: impl FnOnce(&[u8]) -> Result<(), IndexError>,
    ) -> BlockRead {
        match self.extent_of(slot) {
            Some((layer, extent)) => layer.read(&self.base, extent, wait, visit),
            None => self.base.read_slot(slot, wait, visit),
        }
    }

    /// Copies the rows that [`Self::read_slot`] finds into `rows`.
    pub(super) fn read_rows(&self, slot: u64, rows: &mut Vec<u8>) -> Result<(), IndexError> {
        rows.clear();
        let read = self.read_slot(slot, Wait::Allowed, |found| {
            rows.extend_from_slice(found);
            Ok(())
        });
        read.map(drop).inspect_err(|_| self.base.note_failure())
    }

    /// Maps the source numbers in stored records to the current ones. Empty while none differs.
    #[inline]
    pub(super) fn numbers(&self) -> &[u32] {
        self.layer.as_ref().map_or(&[], |layer| &layer.state.numbers)
    }

    /// Gives a stored record the number that its source has now.
    #[inline]
    pub(super) fn renumbered<'a>(&self, stored: Record<'a>) -> Record<'a> {
        Record { source: renumber(self.numbers(), stored.source), ..stored }
    }

    fn has_new_conditions(&self) -> bool {
        self.layer.as_ref().is_some_and(|layer| layer.state.has_conditions)
    }
}

/// Maps a source number through `numbers`. A number past the end of that slice is returned
/// unchanged.
#[inline]
pub(super) fn renumber(numbers: &[u32], source: u32) -> u32 {
    numbers.get(source as usize).copied().unwrap_or(source)
}

impl Table for Layered {
    fn contents(&self) -> &Contents {
        &self.summary().contents
    }

    fn may_hold(&self, lookup: &Lookup) -> bool {
        match self.extent_of(lookup.slot.0) {
            Some((_, extent)) => extent.length > 0,
            None => self.base.may_hold(lookup),
        }
    }

    fn may_hold_scope(&self, scope: &ScopeKey) -> bool {
        self.has_new_conditions() || self.base.may_hold_scope(scope)
    }

    fn names_recipient(&self, mailbox: &Key, wait: Wait) -> Result<bool, FetchError> {
        let changed = self.layer.as_ref().map(|layer| &layer.state.recipients);
        match changed.and_then(|changed| changed.get(&mailbox.fingerprint().0)) {
            Some(&is_named) => Ok(is_named),
            None => self.base.names_recipient(mailbox, wait),
        }
    }

    fn prefetch(&self, lookup: &Lookup) {
        self.layer.iter().for_each(|layer| layer.extents.prefetch(lookup.slot.0));
        self.base.prefetch(lookup);
    }

    fn read_ahead(&self, slot: Fingerprint) {
        if self.extent_of(slot.0).is_none() {
            self.base.read_ahead(slot);
        }
    }

    fn fetch(
        &self,
        slot: Fingerprint,
        wait: Wait,
        visit: &mut dyn FnMut(Record),
    ) -> Result<(), FetchError> {
        let visit = |record: Record| visit(self.renumbered(record));
        self.base.fetched(self.read_slot(slot.0, wait, |rows| visit_slot(rows, slot, visit)))
    }

    fn patterns(&self) -> &[Record<'static>] {
        self.layer.as_ref().map_or(self.base.patterns(), |layer| layer.patterns(&self.base))
    }

    fn source_name(&self, source: u32) -> Arc<str> {
        self.summary().source_name(source)
    }

    fn entries_with_conditions(
        &self,
        values: &HashSet<Fingerprint>,
    ) -> Option<Vec<(Fingerprint, Record<'static>)>> {
        let of_base = self.base.entries_with_conditions(values)?;
        if self.layer.is_none() || of_base.is_empty() && !self.has_new_conditions() {
            return Some(of_base);
        }
        let changed = self.extents_within(0, u64::MAX);
        if changed.len() as u64 > MAX_SEARCHED_ENTRIES {
            return None;
        }
        let slots = of_base.iter().filter_map(|(_, record)| Some(Lookup::of(&record.entry)?.slot));
        let slots: HashSet<_> =
            slots.chain(changed.iter().map(|it| Fingerprint(it.slot))).collect();
        let mut found = Vec::new();
        for slot in slots {
            // A damaged block is skipped here; a look-up that needs it reports it.
            _ = self.fetch(slot, Wait::Allowed, &mut |record| {
                if let Some(value) = Lookup::value_with_conditions(&record.entry)
                    && values.contains(&value)
                    && Lookup::of(&record.entry).is_some_and(|own| own.slot == slot)
                {
                    found.push((value, record.into_owned()));
                }
            });
        }
        Some(found)
    }

    fn slots(&self) -> Option<Vec<u64>> {
        let mut slots = self.base.slots()?;
        slots.extend(self.layer.iter().flat_map(|layer| layer.extents.slots()));
        Some(slots)
    }
}
