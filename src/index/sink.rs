//! Collecting the records of a new index from many threads at once.

use std::collections::HashSet;
use std::io;
use std::ops::Range;
use std::sync::{Mutex, OnceLock};

use super::part::put_spilled;
use super::record::mark_as_sha1_copy;
use super::{Contents, EntryKind, Lookup, Record, ScopeKey};
use crate::address::{Fingerprint, Key, Sha256Batch};
use crate::entry::{Conditions, Field, Target, ZoneSetting};
use crate::filter::{Filter, FilterSpec, GrowingBloom};
use crate::parallel::lock;
use crate::spill::{Spill, SpillWriter};

const KEYS_HASHED_AT_ONCE: usize = 64;

/// The records of an index that is being built, shared by all its [`RecordSink`]s.
pub struct Staging {
    pub spill: Spill,
    pub attribute_filters: AttributeFilters,
    pub totals: Mutex<Totals>,
}

/// What sinks have counted and collected beside the spilled records.
#[derive(Default)]
pub struct Totals {
    pub entries: u64,
    /// The number of spilled records: the entries that have a slot, and their SHA-1 copies.
    pub records: u64,
    pub contents: Contents,
    pub patterns: Vec<Record<'static>>,
    /// The fingerprints of the recipients for which [`super::Table::names_recipient`] holds.
    pub recipients: HashSet<u64>,
}

impl Staging {
    pub fn new(spill: Spill) -> Self {
        Self { spill, attribute_filters: AttributeFilters::default(), totals: Mutex::default() }
    }
}

/// One thread's input to a [`super::Builder`]. It hashes keys in batches, which is quicker.
pub struct RecordSink<'a> {
    has_sha1_keys: bool,
    writer: BucketWriter<'a>,
    /// The records whose keys are still to be hashed: field, scope and range in `encoded`.
    waiting: Vec<(Field, ScopeKey, Range<usize>)>,
    hashes: Sha256Batch,
    encoded: Vec<u8>,
    /// The conditions of the previous record, and their key. They are cached, because one
    /// recipient's lines mostly stand together.
    last_scope: (Conditions<'static>, ScopeKey),
}

/// Puts records whose slots are known into the spill's buckets.
struct BucketWriter<'a> {
    staging: &'a Staging,
    spill: SpillWriter<'a>,
    attributes: AttributeBatch,
    totals: Totals,
}

impl<'a> RecordSink<'a> {
    pub(super) fn new(staging: &'a Staging, has_sha1_keys: bool) -> Self {
        let (attributes, totals, waiting, hashes, encoded, last_scope) = Default::default();
        let writer = BucketWriter { staging, spill: staging.spill.writer(), attributes, totals };
        Self { has_sha1_keys, writer, waiting, hashes, encoded, last_scope }
    }

    #[inline]
    pub fn add(&mut self, record: &Record) -> io::Result<()> {
        let (entry, start) = (&record.entry, self.encoded.len());
        self.writer.totals.entries += 1;
        self.writer.totals.contents.add(EntryKind::of(entry));
        record.encode(&mut self.encoded);
        if entry.conditions != self.last_scope.0 {
            let scope = ScopeKey::of(&entry.conditions);
            self.last_scope = (entry.conditions.clone().into_owned(), scope);
            if entry.conditions.recipient.as_ref().is_some_and(Key::has_other_delimiter) {
                self.writer.totals.recipients.extend(scope.0[0].map(|fingerprint| fingerprint.0));
            }
        }
        let Target::Key(key, _) = &entry.target else {
            match Lookup::of(entry) {
                Some(lookup) => self.writer.write(&lookup, &self.encoded[start..])?,
                None => self.writer.totals.patterns.push(record.clone().into_owned()),
            }
            self.encoded.truncate(start);
            return Ok(());
        };
        let end = self.encoded.len();
        self.hashes.push(key);
        self.waiting.push((entry.field, self.last_scope.1, start..end));
        if self.has_sha1_keys
            && let Some(lookup) = Lookup::of_sha1_copy(entry)
        {
            self.encoded.extend_from_within(start..);
            mark_as_sha1_copy(&mut self.encoded[end..]);
            self.writer.write(&lookup, &self.encoded[end..])?;
        }
        if self.waiting.len() == KEYS_HASHED_AT_ONCE { self.write_waiting() } else { Ok(()) }
    }

    pub fn add_setting(&mut self, source: u32, line: u64, setting: ZoneSetting) {
        self.writer.totals.contents.zone_settings.insert((source, line), setting);
    }

    /// Hashes the waiting keys and writes their records.
    fn write_waiting(&mut self) -> io::Result<()> {
        for (hash, (field, scope, place)) in self.hashes.drain().zip(&self.waiting) {
            let lookup = Lookup::new(*field, hash.fingerprint(), *scope);
            self.writer.write(&lookup, &self.encoded[place.clone()])?;
        }
        self.waiting.clear();
        self.encoded.clear();
        Ok(())
    }

    /// Passes the buffered records to the builder. Without this call they are lost.
    pub fn finish(mut self) -> io::Result<()> {
        self.write_waiting()?;
        let BucketWriter { staging, spill, attributes, totals } = self.writer;
        spill.finish()?;
        staging.attribute_filters.add_leftover(attributes);
        let mut all = lock(&staging.totals);
        all.entries += totals.entries;
        all.records += totals.records;
        all.contents.merge(&totals.contents);
        all.patterns.extend(totals.patterns);
        all.recipients.extend(totals.recipients);
        Ok(())
    }
}

impl BucketWriter<'_> {
    #[inline]
    fn write(&mut self, lookup: &Lookup, encoded: &[u8]) -> io::Result<()> {
        self.totals.records += 1;
        if let Some(attributes) = lookup.attributes() {
            self.staging.attribute_filters.add(&mut self.attributes, attributes);
        }
        let slot = lookup.slot.0;
        self.spill.push(slot.to_be_bytes()[0], |out| put_spilled(out, slot, encoded))
    }
}

/// The starting sizes of the filters for value, recipient, client and HELO name: under 40 MB
/// together. Each shrinks at the end to what it needs.
const FILTER_BYTES: [usize; Lookup::ATTRIBUTES] = [16 << 20, 16 << 20, 4 << 20, 2 << 20];
/// A thread inserts its values into the shared filter once it has this many. So a small list never
/// allocates a filter of [`FILTER_BYTES`].
const BATCH_VALUES: usize = 1 << 16;

/// The values of each attribute that one thread has seen and not yet inserted.
#[derive(Default)]
pub struct AttributeBatch([Vec<u64>; Lookup::ATTRIBUTES]);

/// Filters over the values, recipients, clients and HELO names of the entries that have conditions.
/// A look-up skips a combination as soon as one of its attributes is absent.
#[derive(Default)]
pub struct AttributeFilters {
    growing: [OnceLock<GrowingBloom>; Lookup::ATTRIBUTES],
    leftover: Mutex<AttributeBatch>,
}

impl AttributeFilters {
    #[inline]
    pub fn add(
        &self,
        batch: &mut AttributeBatch,
        values: [Option<Fingerprint>; Lookup::ATTRIBUTES],
    ) {
        for (attribute, (waiting, value)) in batch.0.iter_mut().zip(values).enumerate() {
            if let Some(Fingerprint(value)) = value
                && waiting.last() != Some(&value)
            {
                waiting.push(value);
            }
            if waiting.len() >= BATCH_VALUES {
                let filter = self.growing[attribute]
                    .get_or_init(|| GrowingBloom::with_bytes(FILTER_BYTES[attribute]));
                for group in waiting.chunks(32) {
                    group.iter().for_each(|&value| filter.prefetch(value));
                    group.iter().for_each(|&value| filter.insert(value));
                }
                waiting.clear();
            }
        }
    }

    /// Takes the values that a thread has left when it finishes.
    pub fn add_leftover(&self, batch: AttributeBatch) {
        let mut leftover = lock(&self.leftover);
        leftover.0.iter_mut().zip(batch.0).for_each(|(all, own)| all.extend(own));
    }

    /// Yields the filter of each attribute, or `None` if no entry names the attribute or its filter
    /// is too full to help.
    pub fn finish(self) -> impl Iterator<Item = io::Result<Option<Filter>>> {
        let leftover = std::mem::take(&mut *lock(&self.leftover));
        self.growing.into_iter().zip(leftover.0).map(|(growing, mut values)| {
            match growing.into_inner() {
                Some(filter) => {
                    values.into_iter().for_each(|value| filter.insert(value));
                    filter.into_filter()
                }
                None if values.is_empty() => Ok(None),
                None => {
                    values.sort_unstable();
                    values.dedup();
                    Filter::build(FilterSpec::default(), &values).map(Some)
                }
            }
        })
    }
}
