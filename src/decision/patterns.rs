//! Matching an address against records that hold patterns.

use std::num::NonZeroUsize;
use std::sync::{Arc, LazyLock, Mutex};

use lru::LruCache;

use crate::address::Address;
use crate::entry::{Pattern, Target};
use crate::index::Record;
use crate::parallel::lock;
use crate::pattern::{PatternError, PatternSet};

const CACHED_RECIPIENTS: NonZeroUsize = NonZeroUsize::new(512).unwrap();

/// Keyed by the patterns themselves, so that no reload can leave a stale entry.
type Cache = LruCache<Vec<Pattern<'static>>, Arc<Patterns>>;
static CACHE: LazyLock<Mutex<Cache>> =
    LazyLock::new(|| Mutex::new(LruCache::new(CACHED_RECIPIENTS)));

pub struct Patterns(PatternSet);

fn patterns_of<'a>(records: &'a [Record<'static>]) -> impl Iterator<Item = &'a Pattern<'static>> {
    records.iter().map(|record| match &record.entry.target {
        Target::Pattern(pattern) => pattern,
        // Only a table that breaks its contract gets here. No address is empty.
        _ => &Pattern::Glob(std::borrow::Cow::Borrowed("")),
    })
}

impl Patterns {
    pub fn new(records: &[Record<'static>]) -> Result<Self, PatternError> {
        let patterns: Vec<&Pattern> = patterns_of(records).collect();
        PatternSet::new(crate::entry::Field::Sender, patterns).map(Self)
    }

    /// For one recipient's patterns, which stay on disk until mail for it arrives.
    pub fn cached(records: &[Record<'static>]) -> Result<Arc<Self>, PatternError> {
        let key: Vec<_> = patterns_of(records).cloned().collect();
        if let Some(patterns) = lock(&CACHE).get(&key) {
            return Ok(patterns.clone());
        }
        let patterns = Arc::new(Self::new(records)?);
        lock(&CACHE).put(key, patterns.clone());
        Ok(patterns)
    }

    /// The positions of the records that match, ascending.
    pub fn matching(&self, address: &Address) -> Vec<usize> {
        let mut found = Vec::new();
        address.spellings().iter().for_each(|text| found.extend(self.0.matching(&**text)));
        found.sort_unstable();
        found.dedup();
        found
    }
}
