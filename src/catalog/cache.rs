//! The folder of compiled indexes. It may be deleted at any time.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use indicatif::ProgressBar;
use walkdir::WalkDir;
use xxhash_rust::xxh3::xxh3_128;

use super::Purpose;
use crate::address::CANONICAL_VERSION;
use crate::compile::CompileOptions;
use crate::config::{ListSettings, Source};
use crate::index::{Draft, FORMAT_VERSION, Index, IndexError};
use crate::list::READER_VERSION;

pub struct Cache {
    pub state_dir: PathBuf,
    pub progress: ProgressBar,
    pub(super) purpose: Purpose,
}

impl Cache {
    pub(super) fn new(state_dir: &Path, purpose: Purpose, progress: &ProgressBar) -> Self {
        Self { state_dir: state_dir.into(), progress: progress.clone(), purpose }
    }

    pub fn folder(&self) -> PathBuf {
        self.state_dir.join("cache")
    }

    /// Where a source's index is kept; its other files differ in their extension. The name holds
    /// no version, so that after an upgrade the last good index is still found.
    pub fn path_for(&self, source: &Path, options: &CompileOptions) -> PathBuf {
        let mut identity = source.as_os_str().as_encoded_bytes().to_vec();
        identity.extend(serde_json::to_vec(options).expect("the options are plain data"));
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
        is_own || self.purpose == Purpose::Serving
    }

    /// Indexes hold addresses, so the folder is private.
    pub fn create(&self) -> io::Result<()> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(self.folder())
    }

    /// For the daemon, with every filter loaded and verified.
    pub fn open(&self, file: File) -> Result<Index, IndexError> {
        let index = Index::open(file)?;
        if self.purpose == Purpose::Serving {
            index.load()?;
        }
        Ok(index)
    }

    /// Has the daemon remove the indexes of lists that are gone, and what a killed compile left.
    pub(super) fn tidy(&self, lists: &[ListSettings]) {
        if self.purpose != Purpose::Serving {
            return;
        }
        let in_use = |list: &ListSettings| match &list.source {
            Source::Local(path) => Some(self.path_for(path, &list.compile).with_extension("")),
            Source::Feed(_) => None,
        };
        let in_use: HashSet<_> = lists.iter().filter_map(in_use).collect();
        let folder = self.folder();
        // As deep as a feed's files lie.
        for file in WalkDir::new(&self.state_dir).max_depth(3).into_iter().flatten() {
            let path = file.into_path();
            let is_finished = path.parent() == Some(&folder)
                && path
                    .extension()
                    .is_some_and(|extension| extension == "index" || extension == "stamps");
            let removed = match is_finished && !in_use.contains(&path.with_extension("")) {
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
