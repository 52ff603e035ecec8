//! Where in a layer's file each changed slot is. A changed copy shares nearly all with the original.

use std::cmp::Reverse;
use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::filter::GrowingBloom;

const LEAST_ROOM: usize = 1024;

#[derive(Clone, Copy)]
pub struct Place {
    pub slot: u64,
    pub offset: u32,
    /// Of the slot's block. Zero if the slot is now empty.
    pub length: u32,
}

#[derive(Clone)]
pub struct Places {
    /// Each is sorted by slot, and less than half as long as the older one before it.
    runs: Vec<Arc<Vec<Place>>>,
    /// Shared with older copies, to which more slots are only more false hits.
    filter: Arc<GrowingBloom>,
    /// How many more slots the filter takes.
    room: usize,
}

/// By slot, and of each slot only the latest.
fn sort(places: &mut Vec<Place>) {
    places.sort_by_key(|place| (place.slot, Reverse(place.offset)));
    places.dedup_by_key(|place| place.slot);
    places.shrink_to_fit();
}

impl Places {
    pub fn new() -> Self {
        let filter = GrowingBloom::with_capacity(LEAST_ROOM).into();
        Self { runs: Vec::new(), filter, room: LEAST_ROOM }
    }

    /// Each place is merged a logarithmic number of times in all.
    pub fn extend(&mut self, mut new: Vec<Place>) {
        match self.room.checked_sub(new.len()) {
            Some(room) => self.room = room,
            None => {
                let slots = self.len() + new.len();
                self.room = (slots / 4).max(LEAST_ROOM);
                self.filter = GrowingBloom::with_capacity(slots + self.room).into();
                self.slots().for_each(|slot| self.filter.insert(slot));
            }
        }
        new.iter().for_each(|place| self.filter.insert(place.slot));
        while let Some(older) = self.runs.pop_if(|older| older.len() <= 2 * new.len()) {
            new.extend_from_slice(&older);
        }
        sort(&mut new);
        self.runs.extend((!new.is_empty()).then(|| new.into()));
    }

    /// A slot that has changed several times may count more than once.
    pub fn len(&self) -> usize {
        self.runs.iter().map(|run| run.len()).sum()
    }

    pub fn slots(&self) -> impl Iterator<Item = u64> {
        self.runs.iter().flat_map(|run| run.iter()).map(|place| place.slot)
    }

    pub fn memory_bytes(&self) -> u64 {
        (self.len() * size_of::<Place>() + self.filter.bytes()) as u64
    }

    #[inline]
    pub fn prefetch(&self, slot: u64) {
        self.filter.prefetch(slot);
    }

    #[inline]
    pub fn get(&self, slot: u64) -> Option<Place> {
        if self.filter.may_contain(slot) { self.search(slot) } else { None }
    }

    #[inline(never)]
    fn search(&self, slot: u64) -> Option<Place> {
        let mut newest_first = self.runs.iter().rev();
        newest_first.find_map(|run| Some(run[run.binary_search_by_key(&slot, |it| it.slot).ok()?]))
    }

    /// Sorted by slot.
    pub fn within(&self, slots: RangeInclusive<u64>) -> Vec<Place> {
        let mut found = Vec::new();
        for run in &self.runs {
            let start = run.partition_point(|place| place.slot < *slots.start());
            found.extend(run[start..].iter().take_while(|place| place.slot <= *slots.end()));
        }
        sort(&mut found);
        found
    }
}
