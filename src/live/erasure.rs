//! Forgetting an address. An erasure is a row like a removal, whose key holds only hashes, so it
//! reaches nodes that were away, and keeps old copies of the address out for good.

use std::collections::HashMap;
use std::ops::Range;

use data_encoding::BASE64URL_NOPAD;

use super::Moment;
use super::row::{ERASURE_PREFIX, Row};
use crate::address::{Fingerprint, HashKind, Key, mentions};

/// Takes the place of the address in the note, reply or author of an entry that stays.
const PLACEHOLDER: &str = "(forgotten)";

#[derive(Clone, Debug, Default)]
pub struct Erasures {
    /// When each address was last forgotten.
    times: HashMap<Fingerprint, Moment>,
    /// No later text has to be searched.
    latest: Option<Moment>,
}

impl FromIterator<Row> for Erasures {
    fn from_iter<I: IntoIterator<Item = Row>>(rows: I) -> Self {
        let mut all = Self::default();
        rows.into_iter().for_each(|row| _ = all.add(&row));
        all
    }
}

impl Erasures {
    /// Just this one, for texts of any time.
    pub fn of(mailbox: &Key) -> Self {
        Self::from_iter([erasure(mailbox, Moment::LAST, "")])
    }

    pub fn latest(&self) -> Option<Moment> {
        self.latest
    }

    /// Changes with every erasure, and is 0 without any.
    pub(super) fn version(&self) -> u64 {
        self.times.iter().fold(0, |sum, (hash, at)| sum.wrapping_add(hash.0 ^ at.millis()))
    }

    /// Tells whether the erasure is new.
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

    /// Where a text of that time names an address that was forgotten since, and when it was.
    fn find(&self, text: &str, written: Moment) -> impl Iterator<Item = (Range<usize>, Moment)> {
        let found = if self.latest < Some(written) { Vec::new() } else { mentions(text) };
        let erased =
            found.into_iter().filter_map(|(place, hash)| Some((place, *self.times.get(&hash)?)));
        erased.filter(move |(_, erased)| written <= *erased)
    }

    /// The latest of those times.
    pub fn erased_since(&self, text: &str, written: Moment) -> Option<Moment> {
        self.find(text, written).map(|(_, erased)| erased).max()
    }

    /// Whether the text names a forgotten address at all.
    pub fn are_named_in(&self, text: &str) -> bool {
        self.erased_since(text, Moment::FIRST).is_some()
    }

    /// Takes those addresses out of a text of that time.
    pub(super) fn redact(&self, text: &mut String, written: Moment) {
        loop {
            let Some((place, _)) = self.find(text, written).next() else { return };
            text.replace_range(place, PLACEHOLDER);
        }
    }

    /// What may be kept of a row: nothing if it is about a forgotten address.
    pub(super) fn censor(&self, mut row: Row) -> Option<Row> {
        let written = row.written();
        if self.erased_since(&row.key, written).is_some() {
            return None;
        }
        row.texts_mut().for_each(|text| self.redact(text, written));
        Some(row)
    }
}

pub(super) fn erasure(mailbox: &Key, stamp: Moment, by: &str) -> Row {
    // An entry may name the address by either hash.
    let hashes = [HashKind::Sha256, HashKind::Sha1].map(|kind| mailbox.digest(kind).fingerprint());
    let hashes = BASE64URL_NOPAD.encode(hashes.map(|hash| hash.0.to_be_bytes()).as_flattened());
    Row {
        needed_until: Moment::LAST,
        ..Row::removal(ERASURE_PREFIX.to_owned() + &hashes, by, stamp)
    }
}
