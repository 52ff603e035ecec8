//! Telling whether a list's files have changed, without reading them.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::compile::SourceFile;

/// File systems count time in steps of up to two seconds, so a file changed more recently than
/// this could change again and keep its stamp.
const CLOCK_STEP: Duration = Duration::from_secs(2);
/// A writer that has paused for longer is taken to be done.
const FRESH_FOR: Duration = Duration::from_millis(750);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stamp {
    pub name: Arc<str>,
    pub size: u64,
    /// Device and inode.
    file: (u64, u64),
    modified: (i64, i64),
    /// No program can set this one back.
    changed: Duration,
    /// Whether any change after it was taken is sure to give another stamp.
    #[serde(skip)]
    pub was_settled: bool,
}

impl PartialEq for Stamp {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, self.size, self.file, self.modified, self.changed)
            == (&other.name, other.size, other.file, other.modified, other.changed)
    }
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl Stamp {
    fn take(SourceFile { path, name }: &SourceFile) -> Result<Self> {
        let taken_at = now();
        let file = fs::metadata(path).with_context(|| format!("cannot read {name}"))?;
        let changed = Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32);
        Ok(Self {
            name: name.clone(),
            size: file.size(),
            file: (file.dev(), file.ino()),
            modified: (file.mtime(), file.mtime_nsec()),
            changed,
            was_settled: changed + CLOCK_STEP < taken_at,
        })
    }

    pub fn is_fresh(&self) -> bool {
        self.changed.abs_diff(now()) < FRESH_FOR
    }

    /// Whether the file is as it was, or looks as if something has been appended to it.
    pub fn may_extend(&self, before: &Self) -> bool {
        self == before || self.file == before.file && self.size > before.size
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Stamps(Arc<[Stamp]>);

impl Stamps {
    /// Lists the source's files in the order of their names, and stamps them.
    pub fn take(source: &Path) -> Result<(Vec<SourceFile>, Self)> {
        let mut files = SourceFile::all_in(source)?;
        files.sort_by(|one, other| one.name.cmp(&other.name));
        let stamps = files.iter().map(Stamp::take).collect::<Result<_>>()?;
        Ok((files, Self(stamps)))
    }

    /// Nothing if the source cannot be looked at.
    pub fn of(source: &Path) -> Option<Self> {
        Self::take(source).ok().map(|(_, stamps)| stamps)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Stamp> {
        self.0.iter()
    }

    pub fn of_file(&self, name: &str) -> Option<&Stamp> {
        self.0.binary_search_by(|stamp| (*stamp.name).cmp(name)).ok().map(|at| &self.0[at])
    }

    pub fn file_count(&self) -> usize {
        self.0.len()
    }

    pub fn total_bytes(&self) -> u64 {
        self.iter().map(|stamp| stamp.size).sum()
    }

    /// Whether [`Stamp::may_extend`] holds for all files.
    pub fn may_extend(&self, before: &Self) -> bool {
        self.0.len() == before.0.len()
            && self.iter().zip(before.iter()).all(|(a, b)| a.may_extend(b))
    }
}
