//! One filter for each attribute of the entries that have conditions.

use std::io;
use std::sync::{Mutex, OnceLock};

use super::Lookup;
use crate::address::Fingerprint;
use crate::filter::{Filter, FilterSpec, GrowingBloom};
use crate::parallel::lock;

/// Sender, recipient, client, HELO name: under 40 MB together. Each shrinks to what it needs.
const FILTER_BYTES: [usize; Lookup::ATTRIBUTES] = [16 << 20, 16 << 20, 4 << 20, 2 << 20];
/// A list with fewer values is spared the making and shrinking of a full-sized filter.
const BATCH_VALUES: usize = 1 << 16;

/// What one thread has seen and not yet handed in.
#[derive(Default)]
pub struct Batch([Vec<u64>; Lookup::ATTRIBUTES]);

#[derive(Default)]
pub struct AttributeFilters {
    growing: [OnceLock<GrowingBloom>; Lookup::ATTRIBUTES],
    leftover: Mutex<Batch>,
}

impl AttributeFilters {
    #[inline]
    pub fn add(&self, batch: &mut Batch, values: [Option<Fingerprint>; Lookup::ATTRIBUTES]) {
        for (attribute, (waiting, value)) in batch.0.iter_mut().zip(values).enumerate() {
            waiting
                .extend(value.map(|value| value.0).filter(|value| waiting.last() != Some(value)));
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

    pub fn hand_in(&self, batch: Batch) {
        let mut leftover = lock(&self.leftover);
        leftover.0.iter_mut().zip(batch.0).for_each(|(all, own)| all.extend(own));
    }

    /// Nothing for an attribute that no entry names, or whose filter is too full to help.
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
