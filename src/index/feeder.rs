//! Filing records under their slots, from many threads at once.

use std::collections::HashSet;
use std::io;
use std::ops::Range;
use std::sync::Mutex;

use super::attributes::{AttributeFilters, Batch};
use super::part::put_spilled;
use super::record::mark_as_sha1_copy;
use super::{Contents, EntryKind, Lookup, Record, ScopeKey};
use crate::address::{Key, Sha256Batch};
use crate::entry::{Conditions, Field, Target, ZoneSetting};
use crate::parallel::lock;
use crate::spill::{Spill, SpillWriter};

const KEYS_HASHED_AT_ONCE: usize = 64;

/// What all feeders of one index fill.
pub struct Hopper {
    pub spill: Spill,
    pub attribute_filters: AttributeFilters,
    pub fed: Mutex<Fed>,
}

#[derive(Default)]
pub struct Fed {
    pub entries: u64,
    pub records: u64,
    pub contents: Contents,
    pub patterns: Vec<Record<'static>>,
    /// The fingerprints of the recipients for which [`super::Table::names_recipient`] holds.
    pub recipients: HashSet<u64>,
}

impl Hopper {
    pub fn new(spill: Spill) -> Self {
        Self { spill, attribute_filters: AttributeFilters::default(), fed: Mutex::default() }
    }
}

/// One thread's way into a [`super::Builder`].
pub struct Feeder<'a> {
    has_sha1_keys: bool,
    filer: Filer<'a>,
    /// Records whose keys are still to be hashed: each one's field, scope and its place in `encoded`.
    waiting: Vec<(Field, ScopeKey, Range<usize>)>,
    hashes: Sha256Batch,
    encoded: Vec<u8>,
    /// The lines of one recipient mostly stand together.
    last_scope: (Conditions<'static>, ScopeKey),
}

struct Filer<'a> {
    hopper: &'a Hopper,
    spill: SpillWriter<'a>,
    attributes: Batch,
    fed: Fed,
}

impl<'a> Feeder<'a> {
    pub(super) fn new(hopper: &'a Hopper, has_sha1_keys: bool) -> Self {
        let (attributes, fed, waiting, hashes, encoded, last_scope) = Default::default();
        let filer = Filer { hopper, spill: hopper.spill.writer(), attributes, fed };
        Self { has_sha1_keys, filer, waiting, hashes, encoded, last_scope }
    }

    #[inline]
    pub fn add(&mut self, record: &Record) -> io::Result<()> {
        let (entry, start) = (&record.entry, self.encoded.len());
        self.filer.fed.entries += 1;
        self.filer.fed.contents.add(EntryKind::of(entry));
        record.encode(&mut self.encoded);
        if entry.conditions != self.last_scope.0 {
            let scope = ScopeKey::of(&entry.conditions);
            self.last_scope = (entry.conditions.clone().into_owned(), scope);
            if entry.conditions.recipient.as_ref().is_some_and(Key::has_other_delimiter) {
                self.filer.fed.recipients.extend(scope.0[0].map(|fingerprint| fingerprint.0));
            }
        }
        let Target::Key(key, _) = &entry.target else {
            match Lookup::of(entry) {
                Some(lookup) => self.filer.file(&lookup, &self.encoded[start..])?,
                None => self.filer.fed.patterns.push(record.clone().into_owned()),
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
            self.filer.file(&lookup, &self.encoded[end..])?;
        }
        if self.waiting.len() == KEYS_HASHED_AT_ONCE { self.file_waiting() } else { Ok(()) }
    }

    pub fn add_setting(&mut self, source: u32, line: u64, setting: ZoneSetting) {
        self.filer.fed.contents.zone_settings.insert((source, line), setting);
    }

    fn file_waiting(&mut self) -> io::Result<()> {
        for (hash, (field, scope, place)) in self.hashes.drain().zip(&self.waiting) {
            let lookup = Lookup::new(*field, hash.fingerprint(), *scope);
            self.filer.file(&lookup, &self.encoded[place.clone()])?;
        }
        self.waiting.clear();
        self.encoded.clear();
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.file_waiting()?;
        let Filer { hopper, spill, attributes, fed } = self.filer;
        spill.finish()?;
        hopper.attribute_filters.hand_in(attributes);
        let mut all = lock(&hopper.fed);
        all.entries += fed.entries;
        all.records += fed.records;
        all.contents.merge(&fed.contents);
        all.patterns.extend(fed.patterns);
        all.recipients.extend(fed.recipients);
        Ok(())
    }
}

impl Filer<'_> {
    #[inline]
    fn file(&mut self, lookup: &Lookup, encoded: &[u8]) -> io::Result<()> {
        self.fed.records += 1;
        if let Some(attributes) = lookup.attributes() {
            self.hopper.attribute_filters.add(&mut self.attributes, attributes);
        }
        let slot = lookup.slot.0;
        self.spill.push(slot.to_be_bytes()[0], |out| put_spilled(out, slot, encoded))
    }
}
