//! A cache of the pattern sets that were built for recipients, bounded by their size.

use std::hash::BuildHasher;
use std::hash::RandomState;
use std::sync::{Arc, LazyLock, Mutex};

use lru::LruCache;

use crate::entry::{Field, Pattern};
use crate::parallel::lock;

/// The most steps of all cached sets together. A step takes some tens of bytes.
const MAX_STEPS: usize = 4_000_000;
/// The fixed cost of a set, in steps.
const STEPS_PER_SET: usize = 500;

/// Keeps the sets that were used last. It is keyed by the patterns themselves, so that no reload
/// can leave a stale entry.
pub struct Cache<T> {
    hasher: LazyLock<RandomState>,
    state: LazyLock<Mutex<State<T>>>,
}

struct State<T> {
    sets: LruCache<u64, Arc<Kept<T>>>,
    steps: usize,
}

struct Kept<T> {
    field: Field,
    patterns: Vec<Pattern<'static>>,
    set: Arc<T>,
    steps: usize,
}

impl<T> Cache<T> {
    pub const fn new() -> Self {
        Self {
            hasher: LazyLock::new(RandomState::new),
            state: LazyLock::new(|| Mutex::new(State { sets: LruCache::unbounded(), steps: 0 })),
        }
    }

    pub fn get(&self, field: Field, patterns: &[&Pattern]) -> Option<Arc<T>> {
        let key = self.hasher.hash_one((field, patterns));
        let kept = lock(&self.state).sets.get(&key)?.clone();
        let is_same = kept.field == field && kept.patterns.iter().eq(patterns.iter().copied());
        is_same.then(|| kept.set.clone())
    }

    pub fn put(&self, field: Field, patterns: &[&Pattern], set: Arc<T>, steps: usize) {
        let key = self.hasher.hash_one((field, patterns));
        let patterns = patterns.iter().map(|&pattern| pattern.clone().into_owned()).collect();
        // Cap a set's weight, so that one huge set does not push out all the others.
        let steps = (steps + STEPS_PER_SET).min(MAX_STEPS / 8);
        let kept = Arc::new(Kept { field, patterns, set, steps });
        // Declared before the lock, so that evicted sets are freed after it is released.
        let mut dropped = Vec::new();
        let mut state = lock(&self.state);
        state.steps += steps;
        let mut old = state.sets.put(key, kept);
        loop {
            state.steps -= old.as_ref().map_or(0, |old| old.steps);
            dropped.extend(old);
            if state.steps <= MAX_STEPS {
                break;
            }
            old = state.sets.pop_lru().map(|(_, old)| old);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sets_that_were_used_last_are_kept() {
        let cache = Cache::new();
        let patterns: Vec<_> = (0..9).map(|n| Pattern::Glob(format!("{n}*").into())).collect();
        let get = |n: usize| cache.get(Field::Sender, &[&patterns[n]]).as_deref().copied();
        for (n, pattern) in patterns.iter().enumerate() {
            cache.put(Field::Sender, &[pattern], Arc::new(n), MAX_STEPS);
            assert_eq!(get(0), Some(0));
        }
        assert_eq!([get(1), get(2), get(8)], [None, Some(2), Some(8)]);
        assert_eq!(cache.get(Field::Helo, &[&patterns[8]]), None);
    }
}
