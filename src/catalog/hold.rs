//! Holding back a version that has lost so much that its source was probably cut short or
//! unmounted.
//!
//! A hold must outlast the stored index, which goes with the cache or a change of options. So under
//! `served/` in the state directory, each list from files or a command has a record of its size
//! and, while it is held back, a copy of the version that serves.

use std::fmt;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::cache::{self, Cache, Fold, Purpose};
use crate::config::{ListSettings, Settings};
use crate::explain::shell_word;
use crate::index::{Index, Layered};

/// A list up to this size may lose any share of its entries in an ordinary edit.
const MOST_ENTRIES_OF_SMALL_LIST: u64 = 1000;
/// How long a list that has doubled may go back to its size without being held back.
const ROLLBACK_TIME: Duration = Duration::from_secs(7 * 24 * 3600);
const FOLDER: &str = "served";

/// A new version of a list, compared with the one that serves.
#[derive(Clone, Debug)]
pub struct SizeChange {
    pub before: u64,
    pub after: u64,
    /// The name of a file or directory that had content and now has none.
    pub emptied: Option<String>,
}

/// Which shrink the administrator has accepted.
#[derive(Clone, Debug, Default)]
pub enum AcceptedShrink {
    #[default]
    Nothing,
    /// A version about as large as the one that was held back.
    Like(SizeChange),
    Anything,
}

/// The error of a read whose version is held back.
#[derive(Clone, Debug)]
pub struct HeldBack {
    list: Arc<str>,
    pub size: SizeChange,
}

impl AcceptedShrink {
    /// Fails if the list has emptied or halved, unless that was agreed to.
    pub fn admit(&self, list: &ListSettings, size: SizeChange) -> Result<(), HeldBack> {
        let is_under_half_of = |entries: u64| size.after < entries.div_ceil(2);
        let is_emptied = size.emptied.is_some() && size.before > 0;
        let has_halved = match size.before > MOST_ENTRIES_OF_SMALL_LIST {
            true => size.after <= size.before / 2,
            // A feed gets no local edits, so even a small one is held back.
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

/// The sizes that a list had before each time that it lately doubled in one step. The growth may
/// have been the mistake, so a shrink back to such a size is not held back, even after a restart.
pub struct RecentGrowth<'a> {
    list: &'a ListSettings,
    cache: &'a Cache,
}

#[derive(Serialize, Deserialize)]
struct Doubling {
    from: u64,
    #[serde(with = "humantime_serde")]
    at: SystemTime,
}

impl<'a> RecentGrowth<'a> {
    pub fn of(list: &'a ListSettings, cache: &'a Cache) -> Self {
        Self { list, cache }
    }

    /// Whether the new size is close to one from before a recent doubling.
    pub fn is_rollback(&self, size: &SizeChange) -> bool {
        let is_near = |&Doubling { from, .. }: &Doubling| {
            (from - from / 5..=from + from / 2).contains(&size.after)
        };
        size.emptied.is_none() && self.recent().iter().any(is_near)
    }

    /// Records the old size if an admitted version has doubled the list.
    pub fn note(&self, &SizeChange { before, after, .. }: &SizeChange) {
        let could_be_held = after > MOST_ENTRIES_OF_SMALL_LIST || self.list.source.feed().is_some();
        if (1..=after / 2).contains(&before) && could_be_held && self.cache.is_ours_to_write() {
            let mut doublings = self.recent();
            doublings.retain(|doubling| doubling.from < before);
            doublings.push(Doubling { from: before, at: SystemTime::now() });
            // If the write fails, a rollback only needs `accept-shrink`.
            _ = cache::write_json(&self.path(), &doublings);
        }
    }

    fn recent(&self) -> Vec<Doubling> {
        let read = || serde_json::from_slice(&fs::read(self.path()).ok()?).ok();
        let mut doublings: Vec<Doubling> = read().unwrap_or_default();
        doublings.retain(|doubling| doubling.at.elapsed().is_ok_and(|age| age < ROLLBACK_TIME));
        doublings
    }

    fn path(&self) -> PathBuf {
        let name = xxh3_128(self.list.rules.name.as_bytes());
        self.cache.state_dir.join(format!("sizes/{name:032x}.json"))
    }
}

impl fmt::Display for HeldBack {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let SizeChange { before, after, emptied } = &self.size;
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

/// The size of the version that a list last served.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SizeRecord {
    pub entries: u64,
    /// The size of the source.
    pub bytes: u64,
    /// Where the version is stored, if anywhere.
    pub index_path: PathBuf,
}

impl SizeRecord {
    /// Whether `newer` differs so little from this record that it need not be stored, as after one
    /// appended line.
    pub fn is_near(&self, newer: &Self) -> bool {
        let is_near = |old: u64, new: u64| old.abs_diff(new) <= old / 16;
        is_near(self.entries, newer.entries)
            && is_near(self.bytes, newer.bytes)
            && self.index_path == newer.index_path
    }

    /// Whether the source has lost a quarter of its bytes. Fewer entries alone may come from other
    /// options, which is no shrink.
    pub fn has_lost_bytes(&self, bytes_now: u64) -> bool {
        bytes_now < self.bytes - self.bytes / 4
    }
}

/// One list's files under `served/`.
pub struct HoldStore<'a> {
    list: &'a ListSettings,
    cache: &'a Cache,
}

impl<'a> HoldStore<'a> {
    pub fn of(list: &'a ListSettings, cache: &'a Cache) -> Self {
        Self { list, cache }
    }

    /// Reads the stored record. `None` if there is none, or it is unreadable.
    pub fn size_record(&self) -> Option<SizeRecord> {
        serde_json::from_slice(&fs::read(self.path("json")).ok()?).ok()
    }

    /// Stores the record. If that fails, a hold depends on the stored index alone.
    pub fn write_size_record(&self, record: &SizeRecord) {
        _ = cache::write_json(&self.path("json"), record);
    }

    /// Opens the copy that [`Self::keep`] has made, if there is one.
    pub fn copy(&self) -> Option<Layered> {
        Layered::open(&self.path("index")).ok()
    }

    /// Keeps a copy of the version: hard links if its files are at `index_path`, or else a new
    /// index.
    pub fn keep(&self, version: &Arc<Layered>, index_path: &Path) -> Result<()> {
        if self.cache.purpose != Purpose::Daemon {
            return Ok(());
        }
        let path = self.path("index");
        cache::create_private(&self.cache.state_dir.join(FOLDER))?;
        let stored = File::open(index_path).ok().and_then(|file| Index::open(file).ok());
        if stored.is_some_and(|stored| stored.build_id() == version.base().build_id()) {
            self.drop_copy();
            let (layer, own_layer) = (Layered::layer_path(index_path), Layered::layer_path(&path));
            let has_layer = !layer.exists() || fs::hard_link(layer, own_layer).is_ok();
            if has_layer && fs::hard_link(index_path, &path).is_ok() {
                return Ok(());
            }
        }
        if !path.exists() {
            self.drop_copy();
            Fold::run(self.list, version.clone(), &path)?.commit(version)?;
        }
        Ok(())
    }

    pub fn drop_copy(&self) {
        let path = self.path("index");
        _ = fs::remove_file(&path);
        _ = fs::remove_file(Layered::layer_path(&path));
    }

    fn path(&self, extension: &str) -> PathBuf {
        self.cache.state_dir.join(FOLDER).join(stem_of(self.list)).with_extension(extension)
    }
}

/// Names a list's files after its name and source. Its options are left out, so that a hold
/// outlasts a change to them.
fn stem_of(list: &ListSettings) -> String {
    let line = list.source.command().map(|command| (&command.program, &command.arguments));
    let path = list.source.path().map(|path| path.to_string_lossy());
    let identity = serde_json::to_vec(&(&list.rules.name, path, line)).unwrap_or_default();
    format!("{:032x}", xxh3_128(&identity))
}

/// Removes what is kept of lists that have left the settings.
pub fn remove_abandoned(settings: &Settings, cache: &Cache) {
    let in_use = settings.lists_and_aliases().map(stem_of).collect();
    cache::remove_all_but(&cache.state_dir.join(FOLDER), &in_use);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Source;
    use crate::engine::{ListKind, ListRules};

    fn list() -> ListSettings {
        let (rules, source) = (ListRules::new("list", ListKind::Block), Source::Local("f".into()));
        ListSettings { rules, source, compile: Default::default() }
    }

    fn size(before: u64, after: u64, is_emptied: bool) -> SizeChange {
        SizeChange { before, after, emptied: is_emptied.then(|| "file".into()) }
    }

    #[test]
    fn only_an_emptied_source_or_a_large_one_that_halves_is_held_back() {
        let passes = |size| AcceptedShrink::Nothing.admit(&list(), size).is_ok();
        assert!(passes(size(1000, 0, false)) && passes(size(1001, 501, false)));
        assert!(passes(size(0, 0, true)));
        assert!(!passes(size(1001, 500, false)) && !passes(size(2000, 1000, false)));
        assert!(!passes(size(1, 0, true)));
    }

    #[test]
    fn agreeing_to_one_shrink_is_no_licence_for_a_worse_one() {
        let passes = |now| AcceptedShrink::Like(size(9000, 800, false)).admit(&list(), now).is_ok();
        assert!(passes(size(9000, 800, false)) && passes(size(9000, 790, false)));
        assert!(!passes(size(9000, 3, false)) && !passes(size(9000, 800, true)));
    }
}
