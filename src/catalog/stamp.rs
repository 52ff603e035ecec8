//! Telling whether a list's files have changed, if possible without reading them.

use std::collections::HashSet;
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_64_with_seed};

use crate::compile::SourceFile;
use crate::parallel;

/// File systems count time in steps of up to two seconds, so a file changed more recently than
/// this could change again and keep its stamp.
const CLOCK_STEP: Duration = Duration::from_secs(2);
const PIECE_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Stamp {
    name: Arc<str>,
    device: u64,
    inode: u64,
    size: u64,
    modified: (i64, i64),
    /// No program can set this one back.
    changed: (i64, i64),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamps(Vec<Stamp>);

impl Stamps {
    /// Lists the source's files and stamps them.
    pub fn take(source: &Path) -> Result<(Vec<SourceFile>, Self)> {
        let files = SourceFile::all_in(source)?;
        let stamp = |file: &SourceFile| {
            let now =
                fs::metadata(&file.path).with_context(|| format!("cannot read {}", file.name))?;
            Ok(Stamp {
                name: file.name.clone(),
                device: now.dev(),
                inode: now.ino(),
                size: now.size(),
                modified: (now.mtime(), now.mtime_nsec()),
                changed: (now.ctime(), now.ctime_nsec()),
            })
        };
        let stamps = files.iter().map(stamp).collect::<Result<_>>()?;
        Ok((files, Self(stamps)))
    }

    /// Nothing if the source cannot be looked at.
    pub fn of(source: &Path) -> Option<Self> {
        Self::take(source).ok().map(|(_, stamps)| stamps)
    }

    pub fn file_count(&self) -> usize {
        self.0.len()
    }

    pub fn total_bytes(&self) -> u64 {
        self.0.iter().map(|stamp| stamp.size).sum()
    }

    /// The name of a file that had content before and now has none.
    pub fn emptied_since(&self, before: &Self) -> Option<&str> {
        let had_content =
            |name: &&str| before.0.iter().any(|old| *old.name == **name && old.size > 0);
        self.0.iter().filter(|stamp| stamp.size == 0).map(|stamp| &*stamp.name).find(had_content)
    }

    /// The files that are not as they were `before`.
    pub fn changed_since<'a>(&'a self, before: Option<&'a Self>) -> impl Iterator<Item = &'a str> {
        let known: HashSet<_> = before.iter().flat_map(|before| &before.0).collect();
        self.0.iter().filter(move |stamp| !known.contains(stamp)).map(|stamp| &*stamp.name)
    }

    /// Whether any later change is sure to give other stamps.
    pub fn are_settled(&self) -> bool {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        self.0.iter().all(|stamp| stamp.changed.0 < now.saturating_sub(CLOCK_STEP).as_secs() as i64)
    }

    /// A hash of the files' names and bytes.
    pub fn hash_content(&self, files: &[SourceFile]) -> Result<String> {
        let mut all = Xxh3::new();
        for (source, stamp) in files.iter().zip(&self.0) {
            let hash = hash_file(&source.path, stamp.size)
                .with_context(|| format!("cannot read {}", source.name))?;
            all.update(source.name.as_bytes());
            all.update(&hash.to_le_bytes());
        }
        Ok(format!("{:032x}", all.digest128()))
    }
}

/// The sum of its pieces' hashes, so that all cores can help.
fn hash_file(path: &Path, size: u64) -> std::io::Result<u64> {
    let (file, sum) = (File::open(path)?, AtomicU64::new(size));
    parallel::for_each(
        parallel::cores(),
        size.div_ceil(PIECE_BYTES) as usize,
        |bytes: &mut Vec<u8>, piece| {
            let offset = piece as u64 * PIECE_BYTES;
            bytes.resize(PIECE_BYTES.min(size - offset) as usize, 0);
            file.read_exact_at(bytes, offset)?;
            sum.fetch_add(xxh3_64_with_seed(bytes, offset), Relaxed);
            Ok::<_, std::io::Error>(())
        },
    )?;
    Ok(sum.into_inner())
}
