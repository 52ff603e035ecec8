//! Holding back a source that has lost so much that it was probably cut short or unmounted.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{fmt, fs};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::cache::{self, Cache};
use crate::config::ListSettings;
use crate::explain::shell_word;

/// A list up to this size may lose any share of its entries in an ordinary edit.
const MOST_ENTRIES_OF_SMALL_LIST: u64 = 1000;
/// How long a list that has doubled may go back to its size without being held back.
const ROLLBACK_TIME: Duration = Duration::from_secs(7 * 24 * 3600);

/// A new version of a list, compared with the one that serves.
#[derive(Clone, Debug)]
pub struct Size {
    pub before: u64,
    pub after: u64,
    /// The name of a file or directory that had content and now has none.
    pub emptied: Option<String>,
}

/// What the administrator has agreed to.
#[derive(Clone, Debug, Default)]
pub enum Accepted {
    #[default]
    Nothing,
    /// A version about as large as the one that was held back.
    Like(Size),
    Anything,
}

#[derive(Clone, Debug)]
pub struct HeldBack {
    list: Arc<str>,
    pub size: Size,
}

impl Accepted {
    pub fn admit(&self, list: &ListSettings, size: Size) -> Result<(), HeldBack> {
        let is_under_half_of = |entries: u64| size.after < entries.div_ceil(2);
        let is_emptied = size.emptied.is_some() && size.before > 0;
        let has_halved = match size.before > MOST_ENTRIES_OF_SMALL_LIST {
            true => size.after <= size.before / 2,
            // Nobody here has edited a feed, however small it is.
            false => list.source.feed().is_some() && is_under_half_of(size.before),
        };
        let is_accepted = match self {
            Self::Nothing => false,
            Self::Like(held) => {
                !is_under_half_of(held.after) && (!is_emptied || held.emptied.is_some())
            }
            Self::Anything => true,
        };
        match (is_emptied || has_halved) && !is_accepted {
            true => Err(HeldBack { list: list.rules.name.clone(), size }),
            false => Ok(()),
        }
    }
}

/// The sizes from which a list has lately doubled at once. That may have been the mistake, and then
/// the shrink that mends it must go through, also after a restart.
pub struct Jumps<'a> {
    list: &'a ListSettings,
    cache: &'a Cache,
}

#[derive(Serialize, Deserialize)]
struct Jump {
    from: u64,
    #[serde(with = "humantime_serde")]
    at: SystemTime,
}

impl<'a> Jumps<'a> {
    pub fn of(list: &'a ListSettings, cache: &'a Cache) -> Self {
        Self { list, cache }
    }

    /// Whether the list is back at about one of those sizes.
    pub fn is_rollback(&self, size: &Size) -> bool {
        let is_near =
            |&Jump { from, .. }: &Jump| (from - from / 5..=from + from / 2).contains(&size.after);
        size.emptied.is_none() && self.recent().iter().any(is_near)
    }

    /// Is told of each version that is admitted.
    pub fn note(&self, &Size { before, after, .. }: &Size) {
        let could_be_held = after > MOST_ENTRIES_OF_SMALL_LIST || self.list.source.feed().is_some();
        if (1..=after / 2).contains(&before) && could_be_held && self.cache.is_ours_to_write() {
            let mut jumps = self.recent();
            jumps.retain(|jump| jump.from < before);
            jumps.push(Jump { from: before, at: SystemTime::now() });
            // Without the note, a rollback merely needs `accept-shrink`.
            _ = cache::write_json(&self.path(), &jumps);
        }
    }

    fn recent(&self) -> Vec<Jump> {
        let read = || serde_json::from_slice(&fs::read(self.path()).ok()?).ok();
        let mut jumps: Vec<Jump> = read().unwrap_or_default();
        jumps.retain(|jump| jump.at.elapsed().is_ok_and(|age| age < ROLLBACK_TIME));
        jumps
    }

    fn path(&self) -> PathBuf {
        let name = xxh3_128(self.list.rules.name.as_bytes());
        self.cache.state_dir.join(format!("sizes/{name:032x}.json"))
    }
}

impl fmt::Display for HeldBack {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Size { before, after, emptied } = &self.size;
        match emptied {
            Some(name) => write!(f, "{name} is now empty, as if half saved or not mounted")?,
            None => write!(f, "the list shrank from {before} to {after} entries")?,
        }
        let is_plain = self.list.chars().all(|c| c.is_alphanumeric() || "-_.:".contains(c));
        let name = if is_plain { self.list.to_string() } else { shell_word(&self.list) };
        write!(f, "; if that is meant, run `bloomgate accept-shrink {name}`")
    }
}

impl std::error::Error for HeldBack {}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Source;
    use crate::engine::{ListKind, ListRules};

    fn list() -> ListSettings {
        let (rules, source) = (ListRules::new("list", ListKind::Block), Source::Local("f".into()));
        ListSettings { rules, source, compile: Default::default() }
    }

    fn size(before: u64, after: u64, is_emptied: bool) -> Size {
        Size { before, after, emptied: is_emptied.then(|| "file".into()) }
    }

    #[test]
    fn only_an_emptied_source_or_a_large_one_that_halves_is_held_back() {
        let passes = |size| Accepted::Nothing.admit(&list(), size).is_ok();
        assert!(passes(size(1000, 0, false)) && passes(size(1001, 501, false)));
        assert!(passes(size(0, 0, true)));
        assert!(!passes(size(1001, 500, false)) && !passes(size(2000, 1000, false)));
        assert!(!passes(size(1, 0, true)));
    }

    #[test]
    fn agreeing_to_one_shrink_is_no_licence_for_a_worse_one() {
        let passes = |now| Accepted::Like(size(9000, 800, false)).admit(&list(), now).is_ok();
        assert!(passes(size(9000, 800, false)) && passes(size(9000, 790, false)));
        assert!(!passes(size(9000, 3, false)) && !passes(size(9000, 800, true)));
    }
}
