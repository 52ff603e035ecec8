//! A file or a directory on this machine as a source.

mod content;
mod reading;
mod state;

use std::fs;

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};

use super::source::{ReadOutcome, Source, SourceJob, Trigger, Version};
use super::watch::Stamps;

use crate::parallel::lock;
use content::HashCache;
use reading::LocalRead;
use state::{LocalList, LocalState};

pub use content::{FileExtent, PrefixHash};

/// How often a start, a reload or a CLI command tries to read files that keep changing.
const ATTEMPTS: usize = 3;

pub struct LocalSource {
    path: PathBuf,
    state: Mutex<LocalState>,
}

impl Source for LocalSource {
    fn stored(&self, job: &SourceJob) -> Result<Option<Version>> {
        let local = self.local_list(job);
        let hashes = HashCache::read(&local.hashes_path());
        lock(&self.state).hashes = hashes;
        let stored = job.open_stored(&local.index_path);
        Ok(stored.inspect_err(|error| job.log_unusable_copy(error)).ok())
    }

    fn read(&self, job: &SourceJob) -> Result<ReadOutcome> {
        if job.trigger == Trigger::Update {
            return self.attempt(job, true);
        }
        for _ in 0..ATTEMPTS {
            if self.attempt(job, false)? == ReadOutcome::Done {
                // If the file grew during the read, the part that was read may end in half a line.
                if lock(&self.state).has_grown_meanwhile {
                    _ = self.attempt(job, true);
                }
                return Ok(ReadOutcome::Done);
            }
        }
        bail!(
            "{} keeps changing while it is read; write to another file and rename that",
            self.path.display()
        )
    }

    fn maintenance_due(&self, is_watched: bool) -> Option<Instant> {
        lock(&self.state).maintenance_due(is_watched)
    }

    fn maintain(&self, job: &SourceJob) -> Result<()> {
        self.local_list(job).maintain(job)
    }
}

impl LocalSource {
    pub fn new(path: &Path) -> Self {
        Self { path: path.into(), state: Mutex::default() }
    }

    fn local_list(&self, job: &SourceJob) -> LocalList<'_> {
        let index_path = job.cache.path_for(&self.path, &job.list.compile);
        LocalList { source: &self.path, index_path, state: &self.state }
    }

    /// Tries one read. For `is_following`, see [`LocalRead::is_following`].
    fn attempt(&self, job: &SourceJob, is_following: bool) -> Result<ReadOutcome> {
        let (source, name) = (&*self.path, self.path.display());
        let (files, stamps) = match Stamps::take(source) {
            // An editor may have moved the file away to save it.
            Err(_) if job.must_wait_for(source) => return Ok(ReadOutcome::Unsettled),
            taken => taken?,
        };
        let kind = fs::metadata(source).with_context(|| format!("cannot read {name}"))?;
        let is_pipe = !kind.is_file() && !kind.is_dir();
        let was_pipe = *lock(&self.state).is_pipe.get_or_insert(is_pipe);
        ensure!(was_pipe || !is_pipe, "{name} is no longer a file; put the list back in its place");
        let reading = LocalRead::new(job, self.local_list(job), &files, &stamps, is_following);
        match reading.run(is_pipe) {
            // The files changed during the read, so the error may come from a half-saved file.
            Err(_) if !is_pipe && !Stamps::of(source).is_some_and(|it| it.may_extend(&stamps)) => {
                Ok(ReadOutcome::Unsettled)
            }
            outcome => outcome,
        }
    }
}
