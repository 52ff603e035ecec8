//! What a file's or a command's list last served, so that a hold does not depend on its stored
//! index. That one is lost with the cache and with a change of options, and a source that is
//! itself an index has none.
//!
//! Under `served/` in the state directory, each list has a note of its size and, while it is held
//! back, a copy of the version that serves.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::cache::{self, Cache, Purpose};
use super::pending::Fold;
use crate::config::{ListSettings, Settings};
use crate::index::{Index, Layered};

const FOLDER: &str = "served";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Note {
    pub entries: u64,
    /// Of the source.
    pub bytes: u64,
    /// Where the version is stored, if anywhere.
    pub index_path: PathBuf,
}

impl Note {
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

pub struct Served<'a> {
    list: &'a ListSettings,
    cache: &'a Cache,
}

impl<'a> Served<'a> {
    pub fn of(list: &'a ListSettings, cache: &'a Cache) -> Self {
        Self { list, cache }
    }

    pub fn note(&self) -> Option<Note> {
        serde_json::from_slice(&fs::read(self.path("json")).ok()?).ok()
    }

    /// Without the note, a hold merely depends on the stored index.
    pub fn write(&self, note: &Note) {
        _ = cache::write_json(&self.path("json"), note);
    }

    /// The version that served when the list was held back.
    pub fn copy(&self) -> Option<Arc<Layered>> {
        self.cache.open(&self.path("index")).ok()
    }

    /// Links to the version's files if they are at `index_path`, and otherwise writes it once.
    pub fn keep(&self, version: &Arc<Layered>, index_path: &Path) -> Result<()> {
        if self.cache.purpose != Purpose::Serving {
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
