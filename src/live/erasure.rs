//! Forgetting an address. An erasure is a row like a removal, whose key holds only hashes of the
//! address. As a row, it reaches nodes that were away, and keeps old copies of the address out for
//! good.

use std::collections::HashMap;
use std::ops::Range;

use data_encoding::BASE64URL_NOPAD;

use super::Timestamp;
use super::row::{ERASURE_PREFIX, Row};
use crate::address::{Fingerprint, HashKind, Key, mentions};

/// Takes the place of the address in the note, reply or author of an entry that stays.
const PLACEHOLDER: &str = "(forgotten)";

/// The forgotten addresses, by their hashes.
#[derive(Clone, Debug, Default)]
pub struct Erasures {
    /// When each address was last forgotten.
    times: HashMap<Fingerprint, Timestamp>,
    /// The time of the last erasure. Text that was written later need not be searched.
    latest: Option<Timestamp>,
}

impl FromIterator<Row> for Erasures {
    fn from_iter<I: IntoIterator<Item = Row>>(rows: I) -> Self {
        let mut all = Self::default();
        rows.into_iter().for_each(|row| _ = all.add(&row));
        all
    }
}

impl Erasures {
    /// A set that holds only this mailbox, and matches text of any age.
    pub fn of(mailbox: &Key) -> Self {
        Self::from_iter([erasure(mailbox, &[], Timestamp::LAST, "")])
    }

    pub fn latest(&self) -> Option<Timestamp> {
        self.latest
    }

    /// A checksum of the set. It changes with every erasure, and is 0 if there is none.
    pub(super) fn version(&self) -> u64 {
        self.times.iter().fold(0, |sum, (hash, at)| sum.wrapping_add(hash.0 ^ at.millis()))
    }

    /// Adds the erasure in this row. Returns whether it is new.
    pub(super) fn add(&mut self, row: &Row) -> bool {
        let hashes = row.key.strip_prefix(ERASURE_PREFIX).unwrap_or_default();
        let hashes = BASE64URL_NOPAD.decode(hashes.as_bytes()).unwrap_or_default();
        let mut is_new = false;
        for hash in hashes.as_chunks().0 {
            let at = self.times.entry(Fingerprint(u64::from_be_bytes(*hash))).or_default();
            is_new |= *at < row.stamp;
            *at = row.stamp.max(*at);
        }
        self.latest = self.latest.max(Some(row.stamp));
        is_new
    }

    /// Finds the addresses in `text` that were forgotten after it was written, each with the time
    /// of its erasure.
    fn find(
        &self,
        text: &str,
        written: Timestamp,
    ) -> impl Iterator<Item = (Range<usize>, Timestamp)> {
        let found = if self.latest < Some(written) { Vec::new() } else { mentions(text) };
        let erased =
            found.into_iter().filter_map(|(place, hash)| Some((place, *self.times.get(&hash)?)));
        erased.filter(move |(_, erased)| written <= *erased)
    }

    /// When an address in `text` was last forgotten, if that was after it was written.
    pub fn erased_since(&self, text: &str, written: Timestamp) -> Option<Timestamp> {
        self.find(text, written).map(|(_, erased)| erased).max()
    }

    /// Whether `hash` was given as `related` to an erasure at or after `written`.
    pub fn has_erased_related(&self, hash: u64, written: Timestamp) -> bool {
        self.times.get(&Fingerprint(hash)).is_some_and(|erased| written <= *erased)
    }

    /// Whether the text names a forgotten address at all.
    pub fn are_named_in(&self, text: &str) -> bool {
        self.erased_since(text, Timestamp::FIRST).is_some()
    }

    /// Replaces the addresses that were forgotten after `text` was written with a placeholder.
    pub(super) fn redact(&self, text: &mut String, written: Timestamp) {
        loop {
            let Some((place, _)) = self.find(text, written).next() else { return };
            text.replace_range(place, PLACEHOLDER);
        }
    }

    /// Redacts a row. Returns `None` if its entry is about a forgotten address.
    pub(super) fn censor(&self, mut row: Row) -> Option<Row> {
        let written = row.written();
        if self.erased_since(&row.key, written).is_some() {
            return None;
        }
        row.texts_mut().for_each(|text| self.redact(text, written));
        Some(row)
    }
}

/// The row that erases this mailbox.
pub(super) fn erasure(mailbox: &Key, related: &[u64], stamp: Timestamp, by: &str) -> Row {
    // An entry may name the address by either hash.
    let hashes = [HashKind::Sha256, HashKind::Sha1].map(|kind| mailbox.digest(kind).fingerprint());
    let hashes = hashes.iter().map(|hash| &hash.0).chain(related);
    let hashes = BASE64URL_NOPAD.encode(&Vec::from_iter(hashes.flat_map(|it| it.to_be_bytes())));
    Row {
        needed_until: Timestamp::LAST,
        ..Row::removal(ERASURE_PREFIX.to_owned() + &hashes, by, stamp)
    }
}
