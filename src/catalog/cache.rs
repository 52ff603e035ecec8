//! Storing compiled lists in the state directory. A new version is written aside, and takes the
//! place of the last one only once it is accepted. The folder `cache` may be deleted at any time.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use walkdir::WalkDir;
use xxhash_rust::xxh3::xxh3_128;

use super::origin::Derivation;
use crate::compile::{CompileError, CompileOptions, Job, SourceFile, Update};
use crate::config::{ListSettings, Settings};
use crate::engine::List;
use crate::file::if_found;
use crate::index::{self, Change, Draft, Index, IndexError, Layered, Table};

use crate::pattern::MAX_PATTERNS;

/// The file in the state directory that a daemon locks, and leaves behind.
pub const DAEMON_LOCK: &str = "daemon.lock";
/// An index below this size is rewritten whole, which is as quick as storing a change.
const LEAST_BYTES_TO_COMPARE: u64 = 256 << 10;
/// The most records in one change, which is held in memory.
const MAX_CHANGED_RECORDS: u64 = 2_000_000;

/// Who loads the lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Filters are loaded in full, and each skipped line is logged.
    Daemon,
    /// Only what the look-ups touch is read, and other users' folders are not written to.
    Cli,
}

/// How much of a stored index is read before it counts as sound.
#[derive(Clone, Copy)]
pub enum Verification {
    Header,
    Filters,
    Everything,
}

impl Verification {
    /// Checks this much of the table, and returns it for sharing.
    pub fn check(self, table: Layered) -> Result<Arc<Layered>, IndexError> {
        match self {
            Self::Header => {}
            Self::Filters => table.load()?,
            Self::Everything => table.load().and_then(|()| table.verify())?,
        }
        Ok(Arc::new(table))
    }
}

/// Opens, compiles and stores indexes in one state directory.
#[derive(Clone)]
pub struct Cache {
    pub state_dir: PathBuf,
    pub purpose: Purpose,
    progress: ProgressBar,
    is_read_only: bool,
}

impl Cache {
    pub fn new(settings: &Settings, purpose: Purpose, progress: &ProgressBar) -> Self {
        let (state_dir, progress) = (settings.state_dir.clone(), progress.clone());
        Self { state_dir, purpose, progress, is_read_only: false }
    }

    /// A copy of this cache that compiles into temporary files and stores nothing.
    pub fn read_only(&self) -> Self {
        Self { is_read_only: true, ..self.clone() }
    }

    /// The cache through which to apply a change. Only a daemon writes layers, so that it finds
    /// its own as it left them.
    pub fn for_layers(&self) -> Self {
        Self { is_read_only: self.is_read_only || self.purpose == Purpose::Cli, ..self.clone() }
    }

    /// Whether a daemon has ever run with this state directory.
    pub fn has_had_daemon(&self) -> bool {
        self.state_dir.join(DAEMON_LOCK).exists()
    }

    /// A cache for the running daemon, which shows no progress bar.
    pub fn for_daemon(settings: &Settings) -> Self {
        Self::new(settings, Purpose::Daemon, &ProgressBar::hidden())
    }

    /// How much of an index to check when there is no reason to doubt it.
    pub fn usual_verification(&self) -> Verification {
        match self.purpose {
            Purpose::Daemon => Verification::Filters,
            Purpose::Cli => Verification::Header,
        }
    }

    fn folder(&self) -> PathBuf {
        self.state_dir.join("cache")
    }

    /// The path of a source's index. Its other files differ only in their extension. The name holds
    /// no version, so that the last good index is still found after an upgrade.
    pub fn path_for(&self, source: &Path, options: &CompileOptions) -> PathBuf {
        let mut identity = source.as_os_str().as_encoded_bytes().to_vec();
        identity.extend(identity_of(options));
        self.folder().join(format!("{:032x}.index", xxh3_128(&identity)))
    }

    /// Whether files may be stored. A CLI command must not leave files that the daemon, as another
    /// user, cannot replace.
    pub fn is_ours_to_write(&self) -> bool {
        let mut nearest_first =
            self.state_dir.ancestors().filter_map(|folder| folder.metadata().ok());
        let is_own = nearest_first
            .next()
            .is_some_and(|folder| folder.uid() == rustix::process::geteuid().as_raw());
        !self.is_read_only && (is_own || self.purpose == Purpose::Daemon)
    }

    /// Opens a draft that will replace `path`, or a temporary file if nothing may be stored.
    pub fn draft(&self, path: Option<&Path>) -> Result<Draft> {
        Ok(match path.filter(|_| self.is_ours_to_write()) {
            Some(path) => draft_for(path).map_err(|cause| unwritable(path, cause))?,
            None => Draft::unnamed().context("cannot make a temporary file; set TMPDIR")?,
        })
    }

    /// Makes a compile job that shows this cache's progress bar.
    pub fn job<'a>(
        &self,
        list: &'a ListSettings,
        sources: &'a [SourceFile],
        origin: String,
    ) -> Job<'a> {
        Job { origin, progress: self.progress.clone(), ..Job::new(sources, &list.compile) }
    }

    /// Compiles the sources into a new [`Self::draft`].
    pub fn compile(
        &self,
        list: &ListSettings,
        sources: &[SourceFile],
        origin: String,
        path: Option<&Path>,
    ) -> Result<(Arc<Index>, Draft)> {
        let draft = self.draft(path)?;
        let index = Arc::new(self.job(list, sources, origin).run(&draft)?);
        // An index that cannot serve must not take the place of the last good one, and whether
        // its patterns and conditions suit the list shows only when they are built.
        if draft.is_durable() {
            List::new(list.rules.clone(), index.clone(), None)?;
        }
        Ok((index, draft))
    }

    /// Compiles the sources into the next version. If `last` is stored at `path` and differs
    /// little, only the difference will be written.
    pub fn update(
        &self,
        list: &ListSettings,
        sources: &[SourceFile],
        origin: String,
        path: &Path,
        last: Option<&Arc<Layered>>,
    ) -> Result<PendingVersion> {
        let (draft, job) = (self.draft(Some(path))?, self.job(list, sources, origin));
        let last = last.filter(|_| path.exists());
        let index = match last.and_then(|last| Some((last, max_records_for(last)?))) {
            None => job.run(&draft)?,
            Some((last, max_records)) => match job.update(last, &draft, max_records)? {
                Update::Change(mut change) => {
                    change.origin = Derivation::Diffed.origin(&change.origin);
                    return self.apply(list, last, &change, path);
                }
                Update::Index(index) => *index,
            },
        };
        PendingVersion::of_index(list, index, draft, Some(path))
    }

    /// Applies a change to the table that is stored at `path`, giving the next version.
    pub fn apply(
        &self,
        list: &ListSettings,
        table: &Layered,
        change: &Change,
        path: &Path,
    ) -> Result<PendingVersion> {
        let next = table.apply(change).map_err(|cause| match cause {
            IndexError::Crowded(_) => {
                CompileError::unwritable(path.parent().unwrap_or(path), cause)
            }
            cause => CompileError::Unreadable { name: path.to_string_lossy().into(), cause },
        })?;
        let (next, name) = (Arc::new(next), list.source.to_string().into());
        ensure!(next.patterns().len() <= MAX_PATTERNS, CompileError::TooManyPatterns { name });
        List::check(&list.rules, &*next, table.patterns())?;
        Ok(PendingVersion {
            table: next,
            draft: None,
            path: self.is_ours_to_write().then(|| path.into()),
        })
    }

    /// Removes the indexes of lists that are gone, and what a killed compile left.
    pub fn remove_unused(&self, settings: &Settings) {
        let in_use = |list: &ListSettings| {
            Some(self.path_for(list.source.path()?, &list.compile).with_extension(""))
        };
        let in_use: HashSet<_> = settings.lists_and_aliases().filter_map(in_use).collect();
        let folder = self.folder();
        // A feed's files lie three levels down.
        for file in WalkDir::new(&self.state_dir).max_depth(3).into_iter().flatten() {
            let path = file.into_path();
            let is_finished = path.parent() == Some(&folder)
                && path.extension().is_some_and(|extension| {
                    ["index", "layer", "stamps"].iter().any(|own| extension == *own)
                });
            let stem = folder.join(path.file_prefix().unwrap_or_default());
            let removed = match is_finished && !in_use.contains(&stem) {
                true => fs::remove_file(&path),
                false => Draft::remove_if_abandoned(&path),
            };
            if let Err(error) = if_found(removed) {
                tracing::warn!("cannot remove {}: {error}", path.display());
            }
        }
    }
}

/// Removes the files of a folder whose names, up to the first dot, are not in use.
pub fn remove_all_but(folder: &Path, in_use: &HashSet<String>) {
    for file in fs::read_dir(folder).into_iter().flatten().flatten() {
        // A draft's name begins with a dot. `Cache::remove_unused` deals with those.
        let name = file.file_name().to_string_lossy().into_owned();
        if name.split('.').next().is_some_and(|stem| !stem.is_empty() && !in_use.contains(stem))
            && let Err(error) = fs::remove_file(file.path())
        {
            tracing::warn!("cannot remove {}: {error}", file.path().display());
        }
    }
}

/// The compile options as bytes, for hashing into names and origins.
pub fn identity_of(options: &CompileOptions) -> Vec<u8> {
    serde_json::to_vec(options).expect("the options are plain data")
}

/// Opens the file if it is an index that can serve without being compiled again.
pub fn ready_made(path: &Path, options: &CompileOptions) -> Result<Option<Index>, IndexError> {
    let file = File::open(path)?;
    if !index::is_index(&file)? || options.guard.is_some() || options.recipients.is_some() {
        return Ok(None);
    }
    Ok(Some(Index::open(file)?).filter(|index| !options.sha1_keys || index.summary().has_sha1_keys))
}

/// Creates a folder that only its owner can read, since lists and indexes hold addresses.
pub fn create_private(folder: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

fn draft_for(path: &Path) -> io::Result<Draft> {
    path.parent().map(create_private).transpose()?;
    Draft::replacing(path)
}

/// Opens a draft for maintenance, which a compile for the same `path` does not wait for.
pub fn background_draft(path: &Path) -> io::Result<Draft> {
    path.parent().map(create_private).transpose()?;
    Draft::for_fold(path)
}

/// Replaces the file atomically, and creates its folder if needed.
pub fn write_json(path: &Path, value: &impl serde::Serialize) -> io::Result<()> {
    let draft = draft_for(path)?;
    draft.file().write_all(&serde_json::to_vec(value)?)?;
    draft.commit()
}

fn unwritable(path: &Path, cause: io::Error) -> CompileError {
    CompileError::unwritable(path.parent().unwrap_or(path), cause)
}

/// A new version that has passed its checks, but is not stored yet. Dropping it leaves no file
/// behind.
pub struct PendingVersion {
    pub table: Arc<Layered>,
    /// The draft of its index, if the index is new.
    draft: Option<Draft>,
    /// Where to store it, if anywhere.
    path: Option<PathBuf>,
}

impl PendingVersion {
    /// Wraps a freshly compiled index. One that is to be stored is first checked against the list's
    /// rules, so that an index that cannot serve never replaces the last good one.
    pub fn of_index(
        list: &ListSettings,
        index: Index,
        draft: Draft,
        path: Option<&Path>,
    ) -> Result<Self> {
        let (table, path) = (Arc::new(Layered::from(index)), path.filter(|_| draft.is_durable()));
        if path.is_some() {
            List::check(&list.rules, &*table, &[])?;
        }
        Ok(Self { table, draft: Some(draft), path: path.map(Into::into) })
    }

    /// Stores the version, and returns it.
    pub fn commit(self) -> Result<Arc<Layered>> {
        let Some(path) = &self.path else { return Ok(self.table) };
        // A layer names its index, so the old one means nothing once the new index is in place.
        let saved = self.draft.map(Draft::commit).transpose().and_then(|_| self.table.save(path));
        Ok(Arc::new(saved.map_err(|cause| unwritable(path, cause))?))
    }
}

/// The most records that a change to this table may have before a new index is cheaper. `None` if a
/// new index is always cheaper.
pub fn max_records_for(table: &Layered) -> Option<usize> {
    let is_worthwhile = table.base().file_bytes() >= LEAST_BYTES_TO_COMPARE && table.is_reusable();
    is_worthwhile.then(|| (table.summary().entries / 4).min(MAX_CHANGED_RECORDS) as usize)
}

/// Merges an index and its layer into a new index. Changes and compiles may go on meanwhile.
pub struct Fold {
    from: Arc<Layered>,
    index: Index,
    draft: Draft,
    path: PathBuf,
}

impl Fold {
    /// Writes the new index, which takes as long as a compile.
    pub fn run(list: &ListSettings, from: Arc<Layered>, path: &Path) -> Result<Self> {
        let unwritable = |cause| CompileError::unwritable(path.parent().unwrap_or(path), cause);
        let draft = background_draft(path).map_err(|cause| unwritable(cause.into()))?;
        let index = from.fold(&draft, list.compile.filter).map_err(unwritable)?;
        Ok(Self { from, index, draft, path: path.into() })
    }

    /// Stores the new index, with the changes that `now` has had since the fold began. `None` if
    /// `now` has meanwhile got another index.
    pub fn commit(self, now: &Layered) -> Result<Option<Arc<Layered>>> {
        let Some(table) = now.rebased(&self.from, self.index)? else { return Ok(None) };
        let (table, draft, path) = (Arc::new(table), Some(self.draft), Some(self.path));
        PendingVersion { table, draft, path }.commit().map(Some)
    }
}
