//! Getting the index of a list on this machine: from memory, from the cache, or by compiling.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};

use super::cache::Cache;
use super::stamp::Stamps;
use super::{Purpose, Shelved};
use crate::compile::{CompileError, Job, SourceFile};
use crate::config::{ListSettings, Source};
use crate::index::{self, Draft, Index};

/// A command compiles a smaller list faster than it could store the result safely.
const LEAST_BYTES_CACHED_BY_COMMANDS: u64 = 1 << 20;
const ATTEMPTS: usize = 3;

pub fn load(
    list: &ListSettings,
    source: &Path,
    cache: &Cache,
    previous: Option<&Shelved>,
) -> Result<Shelved> {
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
    previous: Option<&Shelved>,
    is_wanted: impl Fn(&Stamps) -> bool,
) -> Result<Option<Shelved>> {
    let (files, stamps) = Stamps::take(source)?;
    if !is_wanted(&stamps) {
        return Ok(None);
    }
    let serving = previous
        .filter(|old| old.settings.source == list.source && old.settings.compile == list.compile)
        .and_then(Shelved::index);
    let kind = fs::metadata(source).with_context(|| format!("cannot read {}", source.display()))?;
    let is_pipe = !kind.is_file() && !kind.is_dir();
    let loader = Loader { list, source, is_pipe, cache, files, stamps, serving };
    match loader.index() {
        Ok(Some(index)) => Ok(Some(Shelved {
            stamps: Some(loader.stamps),
            ..Shelved::new(list, Some(index), previous)?
        })),
        Err(error) if loader.is_unchanged() => Err(error),
        _ => Ok(None),
    }
}

/// At start, a list that cannot be loaded is served as it last was.
pub fn last_good(list: &ListSettings, cache: &Cache, error: anyhow::Error) -> Result<Shelved> {
    let Source::Local(source) = &list.source else { return Err(error) };
    let file = File::open(cache.path_for(source, &list.compile));
    let Some(index) = file.ok().and_then(|file| cache.open(file).ok()) else { return Err(error) };
    let Ok(shelved) = Shelved::new(list, Some(Arc::new(index)), None) else { return Err(error) };
    tracing::error!("{error:#}; serving the last good index of this list");
    Ok(Shelved { trouble: Some(format!("{error:#}")), ..shelved })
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
        self.is_pipe || Stamps::take(self.source).is_ok_and(|(_, now)| now == self.stamps)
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
        let is_current = |index: &Index| index.summary().origin == origin;
        match self.serving {
            // Opening checks no blocks, so the cached copy of a damaged index would look sound.
            Some(serving) if serving.has_failed() => {}
            Some(serving) if is_current(serving) && path.exists() => {
                return Ok(Some(serving.clone()));
            }
            _ => match File::open(&path)
                .map(|file| Index::open(file).map(|index| is_current(&index).then_some(index)))
            {
                Ok(Ok(Some(index)))
                    if self.cache.purpose == Purpose::OneCommand || index.load().is_ok() =>
                {
                    return Ok(Some(self.announce(index, "loaded")));
                }
                Ok(Ok(None)) | Err(_) => {}
                Ok(_) => tracing::warn!(
                    "the cached index of list {} is unusable; compiling it again",
                    self.list.rules.name
                ),
            },
        }
        self.compile(origin, self.cache.is_ours_to_write().then_some(&path))
    }

    /// The source itself, if it is an index that can serve as it is.
    fn compiled_source(&self) -> Result<Option<Arc<Index>>> {
        let [SourceFile { path, name }] = &self.files[..] else { return Ok(None) };
        let options = &self.list.compile;
        let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
        if !index::is_index(&file).with_context(|| format!("cannot read {name}"))?
            || options.guard.is_some()
        {
            return Ok(None);
        }
        let index = Index::open(file).with_context(|| format!("cannot read {name}"))?;
        if options.sha1_keys && !index.summary().has_sha1_keys {
            return Ok(None);
        }
        if let Some(serving) = self
            .serving
            .filter(|serving| serving.build_id() == index.build_id() && !serving.has_failed())
        {
            return Ok(Some(serving.clone()));
        }
        if self.cache.purpose == Purpose::Serving {
            // It cannot be rebuilt here, so damage must show before it replaces a sound list.
            let checked = if self.serving.is_some() { index.verify() } else { index.load() };
            checked.with_context(|| format!("cannot read {name}"))?;
        }
        Ok(Some(self.announce(index, "loaded")))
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
            _ = self.cache.create().and_then(|()| Draft::replacing(memo)).and_then(|draft| {
                draft.file().write_all(&serde_json::to_vec(&(&self.stamps, &hash))?)?;
                draft.commit()
            });
        }
        Ok(hash)
    }

    fn compile(&self, origin: String, keep_at: Option<&Path>) -> Result<Option<Arc<Index>>> {
        let unwritable = |cause| CompileError::unwritable(&self.cache.folder(), cause);
        let draft = match keep_at {
            Some(path) => {
                self.cache.create().and_then(|()| Draft::replacing(path)).map_err(unwritable)?
            }
            None => Draft::unnamed().context("cannot make a temporary file; set TMPDIR")?,
        };
        let job = Job {
            origin,
            progress: self.cache.progress.clone(),
            ..Job::new(&self.files, &self.list.compile)
        };
        let index = job.run(&draft)?;
        if !self.is_unchanged() {
            return Ok(None);
        }
        let index = self.announce(index, "compiled");
        // An index that cannot serve must not take the place of the last good one.
        if keep_at.is_some() {
            Shelved::new(self.list, Some(index.clone()), None)?;
        }
        draft.commit().map_err(unwritable)?;
        Ok(Some(index))
    }

    fn announce(&self, index: Index, how: &str) -> Arc<Index> {
        let (name, summary) = (&self.list.rules.name, index.summary());
        summary
            .problems
            .messages()
            .for_each(|message| tracing::warn!("list {name}: skipped {message}"));
        tracing::info!(
            "list {name}: {how} {} entries from {}",
            summary.entries,
            self.source.display()
        );
        Arc::new(index)
    }
}
