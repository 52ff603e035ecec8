//! The identity of an entry.

use xxhash_rust::xxh3::xxh3_128;

use super::Record;
use crate::entry::{Effect, Entry};

/// A hash of what an entry matches: its field, target and conditions. The action, the spelling and
/// the line are no part of it. It is stored, so it must be the same in every release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EntryId(pub u128);

impl EntryId {
    pub fn of(entry: &Entry) -> Self {
        Self(hash(Entry { effect: Effect::Listed, zone_value: None, ..entry.clone() }))
    }
}

/// Tells apart the entries of one [`EntryId`]. Two with the same meaning differ only in their
/// reply, and a table keeps the first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Meaning(u128);

impl Meaning {
    pub fn of(entry: &Entry) -> Self {
        let mut entry = entry.clone();
        if let Effect::Access(_, reply) = &mut entry.effect {
            *reply = Default::default();
        }
        Self(hash(entry))
    }
}

fn hash(entry: Entry) -> u128 {
    let mut bytes = Vec::with_capacity(64);
    Record { entry, source: 0, line: 0 }.encode(&mut bytes);
    xxh3_128(&bytes)
}
