//! What is known about a local source between reads, and its maintenance.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::content::{HashCache, LocalOrigin, PrefixHash};
use crate::catalog::cache;
use crate::catalog::source::SourceJob;
use crate::catalog::watch::{Stamp, Stamps};
use crate::compile::SourceFile;
use crate::file::if_found;
use crate::index::{Index, Layered};
use crate::parallel::lock;

/// A source below this size is hashed in full at each change. A CLI command does not store its
/// index, since compiling it is quicker than syncing it.
pub const SMALL_BYTES: u64 = 1 << 20;
/// The largest ready-made index that is copied into the cache. Copying more would push the blocks
/// that serve out of the page cache, and could fill the disk that live entries need.
pub const MAX_COPIED_BYTES: u64 = 256_000_000;
/// How long after an append the whole file is checked for edits. This leaves time to compile within
/// the minute in which such an edit must show.
const CHECK_AFTER: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct LocalState {
    /// Whether the source was a pipe when it was first read.
    pub is_pipe: Option<bool>,
    /// The stamps of the files when the last version was read or confirmed.
    pub stamps: Option<Stamps>,
    pub hashes: HashCache,
    /// The files in which the background check has found an edit that their last bytes do not show.
    pub edited: HashSet<Arc<str>>,
    /// Whether a file changed during the last compile.
    pub has_grown_meanwhile: bool,
    /// After a long compile: the files' stamps, and the time until which mere growth starts no
    /// other compile.
    pub compile_pause: Option<(Stamps, Instant)>,
    /// When appended lines were last taken.
    pub grown_at: Option<Instant>,
    /// When to read again, because a file's last line had no line end.
    pub read_due: Option<Instant>,
    pub fold_due: Option<Instant>,
    /// When to hash the files in full, in the background.
    check_due: Option<Instant>,
    /// The ready-made index that serves, while it has no copy in the cache.
    pub index_to_copy: Option<PathBuf>,
}

impl LocalState {
    pub fn maintenance_due(&self, is_watched: bool) -> Option<Instant> {
        if self.index_to_copy.is_some() {
            return Some(Instant::now());
        }
        // The other tasks could publish an edit, which needs a reload while `watch` is off.
        [self.read_due, self.check_due, self.fold_due]
            .into_iter()
            .flatten()
            .min()
            .filter(|_| is_watched)
    }

    /// Plans a check for hidden edits, unless one is planned already.
    pub fn plan_check(&mut self) {
        self.check_due.get_or_insert_with(|| Instant::now() + CHECK_AFTER);
    }
}

/// A local source with its state, and the path of its stored table.
pub struct LocalList<'a> {
    pub source: &'a Path,
    pub index_path: PathBuf,
    pub state: &'a Mutex<LocalState>,
}

impl LocalList<'_> {
    pub fn hashes_path(&self) -> PathBuf {
        self.index_path.with_extension("stamps")
    }

    /// Whether the file begins with `content`. It reads all those bytes, unless the hash cache
    /// knows the answer.
    pub fn begins_with(&self, file: &File, stamp: &Stamp, content: PrefixHash) -> bool {
        if lock(self.state).hashes.knows(stamp, content) {
            return true;
        }
        let is_start = content.is_start_of(file);
        if is_start {
            self.note_hashed(stamp, content);
        }
        is_start
    }

    /// Remembers the hash, if any later change to the file is sure to change its stamp.
    pub fn note_hashed(&self, stamp: &Stamp, content: PrefixHash) {
        if stamp.was_settled {
            lock(self.state).hashes.note(stamp, content);
        }
    }

    /// Writes the hash cache to disk, if it has changed and the source is large.
    pub fn store_hashes(&self, job: &SourceJob, origin: &LocalOrigin) {
        let bytes: u64 = origin.files.iter().map(|file| file.content.length).sum();
        if bytes >= SMALL_BYTES && job.cache.is_ours_to_write() {
            let changed = lock(self.state).hashes.take_changed(origin);
            changed.inspect(|hashes| hashes.write(&self.hashes_path()));
        }
    }

    /// Does what is due: copies a ready-made index, reads an unfinished line again, checks for
    /// edits, or folds.
    pub fn maintain(&self, job: &SourceJob) -> Result<()> {
        let index_to_copy = lock(self.state).index_to_copy.take();
        if let Some(path) = index_to_copy {
            return self.copy_index(job, &path);
        }
        let is_due = |due: fn(&mut LocalState) -> &mut Option<Instant>| {
            due(&mut lock(self.state)).take_if(|due| *due <= Instant::now()).is_some()
        };
        if is_due(|state| &mut state.read_due) {
            job.read_again();
        }
        if is_due(|state| &mut state.check_due) {
            self.check(job);
        }
        if is_due(|state| &mut state.fold_due) && self.index_path.exists() {
            job.fold(&self.index_path)?;
        }
        Ok(())
    }

    /// Copies the ready-made index at `path` into the cache, where it is the last good version at
    /// the next start. If the file has changed since it was read, the next read plans another copy.
    fn copy_index(&self, job: &SourceJob, path: &Path) -> Result<()> {
        let Ok(file) = File::open(path) else { return Ok(()) };
        let draft = cache::background_draft(&self.index_path)?;
        io::copy(&mut file.take(MAX_COPIED_BYTES), &mut draft.file())?;
        let copy = Index::open(draft.file().try_clone()?).ok().filter(|it| it.verify().is_ok());
        let _guard = job.lock_reads()?;
        if let Some((copy, last)) = copy.zip(job.last())
            && copy.build_id() == last.base().build_id()
        {
            draft.commit()?;
        }
        Ok(())
    }

    /// Removes the cached version, which a ready-made index has replaced.
    pub fn remove_cached(&self) -> io::Result<()> {
        if_found(fs::remove_file(&self.index_path))?;
        if_found(fs::remove_file(Layered::layer_path(&self.index_path))).map(drop)
    }

    /// Hashes the files in full, to find edits that came together with appended lines. An
    /// unreadable source is left for the next read to report.
    fn check(&self, job: &SourceJob) {
        let Some((last, (files, stamps))) = job.last().zip(Stamps::take(self.source).ok()) else {
            return;
        };
        let origin = LocalOrigin::of(last.summary());
        for (SourceFile { path, name }, stamp) in files.iter().zip(stamps.iter()) {
            let Some(extent) = origin.file(name) else { continue };
            if !File::open(path).is_ok_and(|file| self.begins_with(&file, stamp, extent.content)) {
                lock(self.state).edited.insert(name.clone());
                job.read_again();
            } else if !stamp.was_settled {
                lock(self.state).plan_check();
            }
        }
        self.store_hashes(job, &origin);
    }
}
