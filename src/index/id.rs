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
        let entry = Entry { effect: Effect::Listed, ..entry.clone() };
        let mut bytes = Vec::new();
        Record { entry, source: 0, line: 0 }.encode(&mut bytes);
        Self(xxh3_128(&bytes))
    }
}
