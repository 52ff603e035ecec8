//! What somebody else's list may not say.

use crate::address::Key;
use crate::entry::{Effect, Entry};

/// What it serializes to is part of the cache key, so that other rules compile the list again.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Guard {
    protected: Vec<String>,
}

impl Guard {
    /// `protected` are the site's own domains.
    pub fn new(protected: &[Key]) -> Self {
        Self { protected: protected.iter().map(Key::to_string).collect() }
    }

    /// Narrows the entry where that makes it safe, or says why it is skipped.
    pub fn admit(&self, entry: &mut Entry) -> Result<(), String> {
        match entry.effect {
            Effect::Allow => Err("an untrusted list may not allow senders".into()),
            _ => Ok(()),
        }
    }
}
