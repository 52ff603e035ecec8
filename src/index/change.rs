//! Entries to take out of a table and to put into it, and their encoding.

use std::sync::Arc;

use bytes::{Buf, BufMut};
use xxhash_rust::xxh3::xxh3_64;

use super::error::{Damage, Unsupported};
use super::record::{Decoder, put_bytes};
use super::{Contents, IndexError, NextExpiry, Record, Skips, Summary};
use crate::address::CANONICAL_VERSION;

const MAGIC: [u8; 8] = *b"\x89BLMCH\r\n";
const VERSION: u32 = 1;

/// Records to remove from a table, then records to add. A change names no index, so it applies to
/// any table with the same entries.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Change {
    /// Replaces [`Summary::origin`].
    pub origin: String,
    /// Replaces [`Summary::sources`].
    pub sources: Vec<Arc<str>>,
    /// Replaces [`Summary::problems`].
    pub problems: Skips,
    /// Is merged into [`Summary::next_expiry`]. Not encoded.
    pub next_expiry: NextExpiry,
    pub(super) removed: Records,
    pub(super) added: Records,
    /// The contents of the whole table after the change, if known. Not encoded.
    pub(super) contents: Option<Contents>,
    /// The new number of each old source; empty if none differs. Not encoded.
    pub(super) renumbered: Vec<u32>,
}

/// Encoded records, each after its length. All are known to be decodable.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Records {
    bytes: Vec<u8>,
    count: usize,
}

impl Records {
    fn push(&mut self, record: &Record) {
        let mut encoded = Vec::with_capacity(64);
        record.encode(&mut encoded);
        put_bytes(&mut self.bytes, &encoded);
        self.count += 1;
    }

    fn append(&mut self, other: &Self) {
        self.bytes.extend(&other.bytes);
        self.count += other.count;
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (mut input, mut count) = (Decoder(bytes), 0);
        while !input.0.is_empty() {
            Record::decode(input.bytes()?)?;
            count += 1;
        }
        Some(Self { bytes: bytes.into(), count })
    }

    pub fn encoded(&self) -> impl Iterator<Item = &[u8]> {
        let mut input = Decoder(&self.bytes);
        std::iter::from_fn(move || input.bytes())
    }

    fn iter(&self) -> impl Iterator<Item = Record<'_>> {
        self.encoded().filter_map(Record::decode)
    }
}

impl Change {
    /// Makes an empty change to the table that has this summary.
    pub fn to(summary: &Summary) -> Self {
        let Summary { origin, sources, problems, next_expiry, .. } = summary.clone();
        Self { origin, sources, problems, next_expiry, ..Self::default() }
    }

    /// Adds a record. As in a compile, it is dropped if its source has the same entry on an earlier
    /// line.
    pub fn add(&mut self, record: &Record) {
        self.added.push(record);
    }

    /// Removes the entry from its source, on whatever line it stands.
    pub fn remove(&mut self, record: &Record) {
        self.remove_line(&Record { line: 0, ..record.clone() });
    }

    /// Removes the entry from its source, only if it stands on the record's line.
    pub fn remove_line(&mut self, record: &Record) {
        self.removed.push(record);
    }

    pub fn added(&self) -> impl Iterator<Item = Record<'_>> {
        self.added.iter()
    }

    pub fn removed(&self) -> impl Iterator<Item = Record<'_>> {
        self.removed.iter()
    }

    /// The number of removals and additions.
    pub fn len(&self) -> usize {
        self.removed.count + self.added.count
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Adds the other change's removals and additions to this one.
    pub fn append(&mut self, other: &Self) {
        self.removed.append(&other.removed);
        self.added.append(&other.added);
        self.next_expiry.merge(other.next_expiry);
    }

    pub fn encode(&self) -> Vec<u8> {
        let head = serde_json::to_vec(&(&self.origin, &self.sources, &self.problems));
        let mut out = MAGIC.to_vec();
        out.put_u32_le(VERSION);
        out.put_u32_le(CANONICAL_VERSION);
        for section in [&head.expect("it is plain data"), &self.removed.bytes, &self.added.bytes] {
            put_bytes(&mut out, section);
        }
        out.put_u64_le(xxh3_64(&out));
        out
    }

    /// Decodes and checks bytes that may come from an untrusted feed.
    pub fn decode(bytes: &[u8]) -> Result<Self, IndexError> {
        let damaged = || IndexError::Damaged(Damage::ChangeChecksum);
        let (covered, checksum) = bytes.split_last_chunk().ok_or_else(damaged)?;
        if xxh3_64(covered).to_le_bytes() != *checksum {
            return Err(damaged());
        }
        let rest = covered.strip_prefix(&MAGIC).and_then(|rest| rest.split_at_checked(8));
        let (mut versions, sections) = rest.ok_or_else(damaged)?;
        let (format, canonical) = (versions.get_u32_le(), versions.get_u32_le());
        if (format, canonical) != (VERSION, CANONICAL_VERSION) {
            return Err(IndexError::Unsupported(Unsupported::Change { format, canonical }));
        }
        Self::decode_sections(Decoder(sections)).ok_or(IndexError::Damaged(Damage::Change))
    }

    fn decode_sections(mut input: Decoder) -> Option<Self> {
        let (origin, sources, problems) = serde_json::from_slice(input.bytes()?).ok()?;
        let (removed, added) = (Records::decode(input.bytes()?)?, Records::decode(input.bytes()?)?);
        let change = Self { origin, sources, problems, removed, added, ..Self::default() };
        input.0.is_empty().then_some(change)
    }
}
