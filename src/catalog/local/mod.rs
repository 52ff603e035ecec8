//! A file or a directory on this machine as a source.

mod content;
mod reading;
mod upkeep;

use std::fs;
use std::io::ErrorKind::NotFound;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};

use super::source::{Job, Occasion, Outcome, Source};
use super::stamp::Stamps;
use super::state::Version;
use crate::index::IndexError;
use crate::parallel::lock;
use content::Memo;
pub use content::{Content, Extent};
use reading::Reading;
use upkeep::{Known, Place};

const ATTEMPTS: usize = 3;

pub struct Local {
    path: PathBuf,
    known: Mutex<Known>,
}

impl Source for Local {
    fn stored(&self, job: &Job) -> Result<Option<Version>> {
        let place = self.place(job);
        let memo = Memo::read(&place.memo_path());
        lock(&self.known).memo = memo;
        let warn = |error: &IndexError| {
            if !matches!(error, IndexError::Io(cause) if cause.kind() == NotFound) {
                let name = &job.list.rules.name;
                tracing::warn!("the cached index of list {name} is unusable; compiling it again");
            }
        };
        Ok(job.open_stored(&place.index_path).inspect_err(warn).ok())
    }

    fn read(&self, job: &Job) -> Result<Outcome> {
        if job.occasion == Occasion::Update {
            return self.attempt(job, true);
        }
        for _ in 0..ATTEMPTS {
            if self.attempt(job, false)? == Outcome::Done {
                // What was read of a file that has grown since may end in half a line.
                if lock(&self.known).has_grown_meanwhile {
                    _ = self.attempt(job, true);
                }
                return Ok(Outcome::Done);
            }
        }
        bail!(
            "{} keeps changing while it is read; write to another file and rename that",
            self.path.display()
        )
    }

    fn upkeep_due(&self) -> Option<Instant> {
        lock(&self.known).upkeep_due()
    }

    fn upkeep(&self, job: &Job) -> Result<()> {
        self.place(job).keep_up(job)
    }
}

impl Local {
    pub fn new(path: &Path) -> Self {
        Self { path: path.into(), known: Mutex::default() }
    }

    fn place(&self, job: &Job) -> Place<'_> {
        let index_path = job.cache.path_for(&self.path, &job.list.compile);
        Place { source: &self.path, index_path, known: &self.known }
    }

    /// See [`Reading::is_following`].
    fn attempt(&self, job: &Job, is_following: bool) -> Result<Outcome> {
        let (source, name) = (&*self.path, self.path.display());
        let (files, stamps) = match Stamps::take(source) {
            // An editor may have moved it away to save it.
            Err(_) if job.must_wait_for(source) => return Ok(Outcome::Unsettled),
            taken => taken?,
        };
        let kind = fs::metadata(source).with_context(|| format!("cannot read {name}"))?;
        let is_pipe = !kind.is_file() && !kind.is_dir();
        let was_pipe = *lock(&self.known).is_pipe.get_or_insert(is_pipe);
        ensure!(was_pipe || !is_pipe, "{name} is no longer a file; put the list back in its place");
        let reading = Reading::new(job, self.place(job), &files, &stamps, is_following);
        match reading.run(is_pipe) {
            // What was read may have been half saved.
            Err(_) if !is_pipe && !Stamps::of(source).is_some_and(|it| it.may_extend(&stamps)) => {
                Ok(Outcome::Unsettled)
            }
            outcome => outcome,
        }
    }
}
