//! Compiled indexes in the state directory. The folder `cache` may be deleted at any time.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use walkdir::WalkDir;
use xxhash_rust::xxh3::xxh3_128;

use crate::address::CANONICAL_VERSION;
use crate::compile::{CompileError, CompileOptions, Job, SourceFile};
use crate::config::{ListSettings, Settings};
use crate::engine::List;
use crate::index::{self, Draft, FORMAT_VERSION, Index, IndexError};
use crate::list::READER_VERSION;

/// The file in the state directory that a daemon locks, and leaves behind.
pub const DAEMON_LOCK: &str = "daemon.lock";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Filters are loaded in full, and each skipped line is logged.
    Serving,
    /// Only what the questions touch is read, and other users' folders are left alone.
    OneCommand,
}

/// How much of a stored index is read before it counts as sound.
#[derive(Clone, Copy)]
pub enum Check {
    Header,
    Filters,
    Everything,
}

impl Check {
    pub fn of(self, index: Index) -> Result<Arc<Index>, IndexError> {
        match self {
            Self::Header => {}
            Self::Filters => index.load()?,
            Self::Everything => index.verify()?,
        }
        Ok(Arc::new(index))
    }
}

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

    /// The same, but what is compiled through it goes into temporary files.
    pub fn read_only(&self) -> Self {
        Self { is_read_only: true, ..self.clone() }
    }

    pub fn has_had_daemon(&self) -> bool {
        self.state_dir.join(DAEMON_LOCK).exists()
    }

    /// For a daemon that has started.
    pub fn serving(settings: &Settings) -> Self {
        Self::new(settings, Purpose::Serving, &ProgressBar::hidden())
    }

    pub fn usual_check(&self) -> Check {
        match self.purpose {
            Purpose::Serving => Check::Filters,
            Purpose::OneCommand => Check::Header,
        }
    }

    fn folder(&self) -> PathBuf {
        self.state_dir.join("cache")
    }

    /// Where a source's index is kept; its other files differ in their extension. The name holds
    /// no version, so that after an upgrade the last good index is still found.
    pub fn path_for(&self, source: &Path, options: &CompileOptions) -> PathBuf {
        let mut identity = source.as_os_str().as_encoded_bytes().to_vec();
        identity.extend(identity_of(options));
        self.folder().join(format!("{:032x}.index", xxh3_128(&identity)))
    }

    /// Names an index of these bytes as this version of bloomgate would compile it.
    pub fn origin(content_hash: &str) -> String {
        format!("{content_hash} {FORMAT_VERSION}.{CANONICAL_VERSION}.{READER_VERSION}")
    }

    /// A command must not leave files that the daemon, as another user, cannot replace.
    pub fn is_ours_to_write(&self) -> bool {
        let mut nearest_first =
            self.state_dir.ancestors().filter_map(|folder| folder.metadata().ok());
        let is_own = nearest_first
            .next()
            .is_some_and(|folder| folder.uid() == rustix::process::geteuid().as_raw());
        !self.is_read_only && (is_own || self.purpose == Purpose::Serving)
    }

    /// For `path`, or a temporary file if there is none or it is not ours.
    pub fn draft(&self, path: Option<&Path>) -> Result<Draft> {
        Ok(match path.filter(|_| self.is_ours_to_write()) {
            Some(path) => draft_for(path).map_err(|cause| unwritable(path, cause))?,
            None => Draft::unnamed().context("cannot make a temporary file; set TMPDIR")?,
        })
    }

    pub fn job<'a>(
        &self,
        list: &'a ListSettings,
        sources: &'a [SourceFile],
        origin: String,
    ) -> Job<'a> {
        Job { origin, progress: self.progress.clone(), ..Job::new(sources, &list.compile) }
    }

    /// Into a draft for `path`, or into a temporary file if there is none or it is not ours.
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

    /// Removes the indexes of lists that are gone, and what a killed compile left.
    pub fn tidy(&self, settings: &Settings) {
        let in_use = |list: &ListSettings| {
            Some(self.path_for(list.source.path()?, &list.compile).with_extension(""))
        };
        let in_use: HashSet<_> = settings.lists_and_aliases().filter_map(in_use).collect();
        let folder = self.folder();
        // As deep as a feed's files lie.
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
            if let Err(error) = removed.as_ref()
                && error.kind() != io::ErrorKind::NotFound
            {
                tracing::warn!("cannot remove {}: {error}", path.display());
            }
        }
    }
}

/// Removes the files of a folder whose names, up to the first dot, are not in use.
pub fn remove_all_but(folder: &Path, in_use: &HashSet<String>) {
    for file in fs::read_dir(folder).into_iter().flatten().flatten() {
        // A draft has no stem, and is left to `Cache::tidy`.
        let name = file.file_name().to_string_lossy().into_owned();
        if name.split('.').next().is_some_and(|stem| !stem.is_empty() && !in_use.contains(stem))
            && let Err(error) = fs::remove_file(file.path())
        {
            tracing::warn!("cannot remove {}: {error}", file.path().display());
        }
    }
}

pub fn identity_of(options: &CompileOptions) -> Vec<u8> {
    serde_json::to_vec(options).expect("the options are plain data")
}

/// The file itself, if it is an index that needs no guard and no further keys.
pub fn ready_made(path: &Path, options: &CompileOptions) -> Result<Option<Index>, IndexError> {
    let file = File::open(path)?;
    if !index::is_index(&file)? || options.guard.is_some() || options.recipients.is_some() {
        return Ok(None);
    }
    Ok(Some(Index::open(file)?).filter(|index| !options.sha1_keys || index.summary().has_sha1_keys))
}

/// Lists and indexes hold addresses.
pub fn create_private(folder: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

pub fn draft_for(path: &Path) -> io::Result<Draft> {
    path.parent().map(create_private).transpose()?;
    Draft::replacing(path)
}

pub fn write_json(path: &Path, value: &impl serde::Serialize) -> io::Result<()> {
    let draft = draft_for(path)?;
    draft.file().write_all(&serde_json::to_vec(value)?)?;
    draft.commit()
}

pub fn unwritable(path: &Path, cause: io::Error) -> CompileError {
    CompileError::unwritable(path.parent().unwrap_or(path), cause)
}
