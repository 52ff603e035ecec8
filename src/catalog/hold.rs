//! Holding back a source that has lost so much that it was probably cut short or unmounted.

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

/// What the administrator has agreed to.
#[derive(Clone, Debug, Default)]
pub enum AcceptedShrink {
    #[default]
    Nothing,
    /// A version about as large as the one that was held back.
    Like(SizeChange),
    Anything,
}

#[derive(Clone, Debug)]
pub struct HeldBack {
    list: Arc<str>,
    pub size: SizeChange,
}

impl AcceptedShrink {
    pub fn admit(&self, list: &ListSettings, size: SizeChange) -> Result<(), HeldBack> {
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
pub struct RecentGrowth<'a> {
    list: &'a ListSettings,
    cache: &'a Cache,
}

#[derive(Serialize, Deserialize)]
struct Jump {
    from: u64,
    #[serde(with = "humantime_serde")]
    at: SystemTime,
}

impl<'a> RecentGrowth<'a> {
    pub fn of(list: &'a ListSettings, cache: &'a Cache) -> Self {
        Self { list, cache }
    }

    /// Whether the list is back at about one of those sizes.
    pub fn is_rollback(&self, size: &SizeChange) -> bool {
        let is_near =
            |&Jump { from, .. }: &Jump| (from - from / 5..=from + from / 2).contains(&size.after);
        size.emptied.is_none() && self.recent().iter().any(is_near)
    }

    /// Is told of each version that is admitted.
    pub fn note(&self, &SizeChange { before, after, .. }: &SizeChange) {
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SizeRecord {
    pub entries: u64,
    /// Of the source.
    pub bytes: u64,
    /// Where the version is stored, if anywhere.
    pub index_path: PathBuf,
}

impl SizeRecord {
    /// Whether it will do in place of a newer one, so that an appended line writes no note.
    pub fn is_near(&self, newer: &Self) -> bool {
        let is_near = |old: u64, new: u64| old.abs_diff(new) <= old / 16;
        is_near(self.entries, newer.entries)
            && is_near(self.bytes, newer.bytes)
            && self.index_path == newer.index_path
    }

    /// Other options may make fewer entries of the same source, which is no shrink.
    pub fn has_lost_bytes(&self, bytes_now: u64) -> bool {
        bytes_now < self.bytes - self.bytes / 4
    }
}

pub struct HoldStore<'a> {
    list: &'a ListSettings,
    cache: &'a Cache,
}

impl<'a> HoldStore<'a> {
    pub fn of(list: &'a ListSettings, cache: &'a Cache) -> Self {
        Self { list, cache }
    }

    pub fn note(&self) -> Option<SizeRecord> {
        serde_json::from_slice(&fs::read(self.path("json")).ok()?).ok()
    }

    /// Without the note, a hold merely depends on the stored index.
    pub fn write(&self, note: &SizeRecord) {
        _ = cache::write_json(&self.path("json"), note);
    }

    /// The version that served when the list was held back.
    pub fn copy(&self) -> Option<Arc<Layered>> {
        self.cache.open(&self.path("index")).ok()
    }

    /// Links to the version's files if they are at `index_path`, and otherwise writes it once.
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

/// Of the list's name and source, but not of its options.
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
