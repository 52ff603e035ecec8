//! Getting the index of a list on this machine: from memory, from the cache, or by compiling.

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, bail};

use super::cache::{self, Cache, Check, Purpose};
use super::handle::ListHandle;
use super::stamp::Stamps;
use crate::compile::SourceFile;
use crate::config::ListSettings;
use crate::index::Index;

/// A command compiles a smaller list faster than it could store the result safely.
const LEAST_BYTES_CACHED_BY_COMMANDS: u64 = 1 << 20;
const ATTEMPTS: usize = 3;

pub fn load(
    list: &ListSettings,
    source: &Path,
    cache: &Cache,
    previous: Option<&ListHandle>,
) -> Result<ListHandle> {
    for _ in 0..ATTEMPTS {
        if let Some(shelved) = attempt(list, source, cache, previous, |_| true)? {
            return Ok(shelved);
        }
    }
    bail!(
        "{} keeps changing while it is read; write to another file and rename that",
        source.display()
    )
}

/// Nothing if the source is not in a state that `is_wanted`, or changes while it is read.
pub fn attempt(
    list: &ListSettings,
    source: &Path,
    cache: &Cache,
    previous: Option<&ListHandle>,
    is_wanted: impl Fn(&Stamps) -> bool,
) -> Result<Option<ListHandle>> {
    let (read_at, (files, stamps)) = (Instant::now(), Stamps::take(source)?);
    if !is_wanted(&stamps) {
        return Ok(None);
    }
    let serving = previous.filter(|old| old.is_version_of(list)).and_then(ListHandle::index);
    let kind = fs::metadata(source).with_context(|| format!("cannot read {}", source.display()))?;
    let is_pipe = !kind.is_file() && !kind.is_dir();
    let loader = Loader { list, source, is_pipe, cache, files, stamps, serving };
    match loader.index() {
        Ok(Some(index)) => Ok(Some(ListHandle {
            read_at,
            stamps: Some(loader.stamps),
            ..ListHandle::new(list, Some(index), previous)?
        })),
        Err(error) if loader.is_unchanged() => Err(error),
        _ => Ok(None),
    }
}

/// The list as it last was, for a start at which it cannot be loaded.
pub fn last_good(list: &ListSettings, cache: &Cache) -> Option<ListHandle> {
    let file = File::open(cache.path_for(list.source.path()?, &list.compile)).ok()?;
    let index = Check::Filters.of(Index::open(file).ok()?).ok()?;
    ListHandle::new(list, Some(index), None).ok()
}

struct Loader<'a> {
    list: &'a ListSettings,
    source: &'a Path,
    is_pipe: bool,
    cache: &'a Cache,
    files: Vec<SourceFile>,
    stamps: Stamps,
    serving: Option<&'a Arc<Index>>,
}

impl Loader<'_> {
    fn is_unchanged(&self) -> bool {
        self.is_pipe || Stamps::of(self.source).as_ref() == Some(&self.stamps)
    }

    /// Nothing if the source changed meanwhile.
    fn index(&self) -> Result<Option<Arc<Index>>> {
        if self.is_pipe {
            // A second reading would find it empty, or wait for ever.
            let serving = self.serving.map(|index| Ok(Some(index.clone())));
            return serving.unwrap_or_else(|| self.compile(String::new(), None));
        }
        if let Some(compiled) = self.compiled_source()? {
            return Ok(Some(compiled));
        }
        let is_small = self.stamps.total_bytes() < LEAST_BYTES_CACHED_BY_COMMANDS;
        if is_small && self.cache.purpose == Purpose::OneCommand {
            return self.compile(String::new(), None);
        }
        let path = self.cache.path_for(self.source, &self.list.compile);
        let origin = Cache::origin(&self.content_hash(&path.with_extension("stamps"))?);
        match self.reusable(&path, &origin) {
            Some(index) => Ok(Some(index)),
            None => self.compile(origin, Some(&path)),
        }
    }

    /// The index in memory or in the cache, if it is sound and of this origin.
    fn reusable(&self, path: &Path, origin: &str) -> Option<Arc<Index>> {
        let is_current = |index: &Index| index.summary().origin == origin;
        match self.serving {
            // Opening checks no blocks, so the cached copy of a damaged index would look sound.
            Some(serving) if serving.has_failed() => return None,
            Some(serving) if is_current(serving) && path.exists() => return Some(serving.clone()),
            _ => {}
        }
        let checked = match Index::open(File::open(path).ok()?) {
            Ok(index) if !is_current(&index) => return None,
            opened => opened.and_then(|index| self.cache.usual_check().of(index)),
        };
        let name = &self.list.rules.name;
        let warn = |_: &_| {
            tracing::warn!("the cached index of list {name} is unusable; compiling it again")
        };
        checked.inspect_err(warn).ok().inspect(|index| self.announce(index, "loaded"))
    }

    /// The source itself, if it is an index that can serve as it is.
    fn compiled_source(&self) -> Result<Option<Arc<Index>>> {
        let [SourceFile { path, name }] = &self.files[..] else { return Ok(None) };
        let unreadable = || format!("cannot read {name}");
        let index = cache::ready_made(path, &self.list.compile).with_context(unreadable)?;
        let Some(index) = index else { return Ok(None) };
        let check = match self.serving {
            Some(serving) if serving.build_id() == index.build_id() && !serving.has_failed() => {
                return Ok(Some(serving.clone()));
            }
            // It cannot be rebuilt here, so damage must show before it replaces a sound list.
            Some(_) => Check::Everything,
            None => self.cache.usual_check(),
        };
        let index = check.of(index).with_context(unreadable)?;
        self.announce(&index, "loaded");
        Ok(Some(index))
    }

    /// Reads the files only if `memo` does not hold their hash under these very stamps.
    fn content_hash(&self, memo: &Path) -> Result<String> {
        let remembered = fs::read(memo)
            .ok()
            .and_then(|json| serde_json::from_slice::<(Stamps, String)>(&json).ok());
        if let Some((_, hash)) = remembered.filter(|(stamps, _)| *stamps == self.stamps) {
            return Ok(hash);
        }
        let is_settled = self.stamps.are_settled();
        let hash = self.stamps.hash_content(&self.files)?;
        if is_settled && self.cache.is_ours_to_write() && self.is_unchanged() {
            // Without the memo the files are merely read again next time.
            _ = cache::write_json(memo, &(&self.stamps, &hash));
        }
        Ok(hash)
    }

    fn compile(&self, origin: String, keep_at: Option<&Path>) -> Result<Option<Arc<Index>>> {
        let (index, draft) = self.cache.compile(self.list, &self.files, origin, keep_at)?;
        if !self.is_unchanged() {
            return Ok(None);
        }
        if let Some(path) = keep_at {
            draft.commit().map_err(|cause| cache::unwritable(path, cause))?;
        }
        self.announce(&index, "compiled");
        Ok(Some(index))
    }

    fn announce(&self, index: &Index, how: &str) {
        let (name, summary, source) =
            (&self.list.rules.name, index.summary(), self.source.display());
        for message in summary.problems.messages() {
            tracing::warn!("list {name}: skipped {message}");
        }
        for file in crate::list::files_left_out(self.source) {
            tracing::info!("list {name}: {file:?} is left out, as a backup or no list");
        }
        tracing::info!("list {name}: {how} {} entries from {source}", summary.entries);
    }
}
