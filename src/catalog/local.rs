//! Getting the index of a list on this machine: from memory, from the cache, or by compiling.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail};

use super::cache::{self, Cache, Check, Purpose};
use super::hold::Size;
use super::source::{Job, Occasion, Outcome, Source};
use super::stamp::Stamps;
use super::state::Version;
use crate::compile::SourceFile;
use crate::config::ListSettings;
use crate::index::Index;
use crate::parallel::lock;

/// A command compiles a smaller list faster than it could store the result safely.
const LEAST_BYTES_CACHED_BY_COMMANDS: u64 = 1 << 20;
/// A smaller source compiles in a moment, so it need not wait for its turn.
const LARGE_SOURCE_BYTES: u64 = 8 << 20;
const ATTEMPTS: usize = 3;

/// A file or a directory.
pub struct Local {
    path: PathBuf,
    /// Of the files that the last version was made from.
    stamps: Mutex<Option<Stamps>>,
}

impl Source for Local {
    fn stored(&self, job: &Job) -> Result<Option<Version>> {
        let file = File::open(job.cache.path_for(&self.path, &job.list.compile)).ok();
        let index = file.and_then(|file| job.cache.usual_check().of(Index::open(file).ok()?).ok());
        Ok(index.map(|index| Arc::new(index.into())))
    }

    fn read(&self, job: &Job) -> Result<Outcome> {
        if job.occasion == Occasion::Update {
            return self.attempt(job);
        }
        for _ in 0..ATTEMPTS {
            if self.attempt(job)? == Outcome::Done {
                return Ok(Outcome::Done);
            }
        }
        bail!(
            "{} keeps changing while it is read; write to another file and rename that",
            self.path.display()
        )
    }
}

impl Local {
    pub fn new(path: &Path) -> Self {
        Self { path: path.into(), stamps: Mutex::default() }
    }

    fn attempt(&self, job: &Job) -> Result<Outcome> {
        let (source, before) = (&*self.path, lock(&self.stamps).clone());
        let (files, stamps) = match Stamps::take(source) {
            // An editor may have moved it away to save it.
            Err(_) if job.must_wait_for(source) => return Ok(Outcome::Unsettled),
            taken => taken?,
        };
        let changed = stamps.changed_since(before.as_ref()).map(Path::new);
        if changed.chain([source]).any(|file| job.must_wait_for(file)) {
            return Ok(Outcome::Unsettled);
        }
        let kind =
            fs::metadata(source).with_context(|| format!("cannot read {}", source.display()))?;
        let (is_pipe, last) = (!kind.is_file() && !kind.is_dir(), job.last());
        let (list, cache, serving) = (job.list, job.cache, last.as_ref().map(|last| last.base()));
        let loader = Loader { job, list, source, is_pipe, cache, files, stamps, before, serving };
        match loader.index() {
            Ok(Some((index, how))) => {
                let is_new =
                    loader.before.is_none() || serving.is_none_or(|it| !Arc::ptr_eq(it, &index));
                if is_new {
                    job.serve(Arc::new(index.clone().into()), loader.announce(&index, how))?;
                }
                *lock(&self.stamps) = Some(loader.stamps);
                Ok(Outcome::Done)
            }
            Err(error) if loader.is_unchanged() => Err(error),
            _ => Ok(Outcome::Unsettled),
        }
    }
}

/// An index, and how it was come by.
type Found = Option<(Arc<Index>, &'static str)>;

struct Loader<'a> {
    job: &'a Job<'a>,
    list: &'a ListSettings,
    source: &'a Path,
    is_pipe: bool,
    cache: &'a Cache,
    files: Vec<SourceFile>,
    stamps: Stamps,
    before: Option<Stamps>,
    serving: Option<&'a Arc<Index>>,
}

impl Loader<'_> {
    fn is_unchanged(&self) -> bool {
        self.is_pipe || Stamps::of(self.source).as_ref() == Some(&self.stamps)
    }

    /// Nothing if the source changed meanwhile.
    fn index(&self) -> Result<Found> {
        if self.is_pipe {
            // A second reading would find it empty, or wait for ever.
            let serving = self.serving.map(|index| Ok(Some((index.clone(), "loaded"))));
            return serving.unwrap_or_else(|| self.compile(String::new(), None));
        }
        if let Some(compiled) = self.compiled_source()? {
            self.admit(&compiled)?;
            return Ok(Some((compiled, "loaded")));
        }
        let is_small = self.stamps.total_bytes() < LEAST_BYTES_CACHED_BY_COMMANDS;
        if is_small && self.cache.purpose == Purpose::OneCommand {
            return self.compile(String::new(), None);
        }
        let path = self.cache.path_for(self.source, &self.list.compile);
        let origin = Cache::origin(&self.content_hash(&path.with_extension("stamps"))?);
        match self.reusable(&path, &origin) {
            Some(index) => self.admit(&index).map(|()| Some((index, "loaded"))),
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
        checked.inspect_err(warn).ok()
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

    fn compile(&self, origin: String, keep_at: Option<&Path>) -> Result<Found> {
        let _turn = (self.stamps.total_bytes() >= LARGE_SOURCE_BYTES).then(|| self.job.long_turn());
        let (index, draft) = self.cache.compile(self.list, &self.files, origin, keep_at)?;
        if !self.is_unchanged() {
            return Ok(None);
        }
        self.admit(&index)?;
        if let Some(path) = keep_at {
            draft.commit().map_err(|cause| cache::unwritable(path, cause))?;
        }
        Ok(Some((index, "compiled")))
    }

    fn admit(&self, index: &Index) -> Result<()> {
        let after = index.summary().entries;
        // Who removes the last entry by hand leaves the comments.
        let has_comment = |file: &SourceFile| {
            let mut start = [0; 4096];
            File::open(&file.path).and_then(|mut it| it.read(&mut start)).is_ok()
                && start.contains(&b'#')
        };
        let emptied = match after == 0 && !self.is_pipe && !self.files.iter().any(has_comment) {
            true => Some(self.source.display().to_string()),
            false => {
                self.before.as_ref().and_then(|it| self.stamps.emptied_since(it)).map(Into::into)
            }
        };
        Ok(self.job.admit(Size { before: self.job.entries(), after, emptied })?)
    }

    fn announce(&self, index: &Index, how: &str) -> String {
        let (name, summary, source) =
            (&self.list.rules.name, index.summary(), self.source.display());
        for message in summary.problems.messages() {
            tracing::warn!("list {name}: skipped {message}");
        }
        for file in crate::list::files_left_out(self.source) {
            tracing::info!("list {name}: {file:?} is left out, as a backup or no list");
        }
        format!("{how} {} entries from {source}", summary.entries)
    }
}
