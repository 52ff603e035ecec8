//! Lists and alias tables that a program prints. `docs/sql.md` describes them.
//!
//! The last good copy is an index with its layer, under `commands/` in the state directory. The
//! time of the index file is that of the last good run.

mod process;
mod secrets;

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Instant, SystemTime};

use anyhow::{Context, Result, anyhow};
use xxhash_rust::xxh3::xxh3_128;

use super::cache::{self, Cache, Purpose};
use super::served::Note;
use super::source::{Freshness, Job, Outcome, Source};
use super::state::Version;
use crate::compile::SourceFile;
use crate::config::{CommandSettings, ListSettings, Settings};
use crate::parallel::lock;
use process::Stdout;
use secrets::Secrets;

pub use process::kill_commands;

/// Less is compared in a moment, so it need not wait for its turn.
const LARGE_OUTPUT_BYTES: u64 = 64 << 20;

pub struct Command {
    secrets: Secrets,
    /// Of the last run, without secrets.
    stderr: Mutex<Option<String>>,
    wants_fold: AtomicBool,
}

/// What a command has printed, for as long as this is kept.
pub struct CommandOutput {
    pub source: SourceFile,
    stdout: Stdout,
}

impl CommandOutput {
    /// For a person at a terminal: the error quotes the program.
    pub fn of(settings: &CommandSettings) -> Result<Self> {
        let command = Command::new(settings);
        command.run(settings).map_err(|error| command.with_stderr(error))
    }
}

impl Command {
    pub fn new(settings: &CommandSettings) -> Self {
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        let variables = std::env::vars_os().map(|(name, value)| (text(name), text(value)));
        let secrets = Secrets::of(&settings.arguments, variables);
        Self { secrets, stderr: Mutex::default(), wants_fold: AtomicBool::new(false) }
    }

    fn run(&self, settings: &CommandSettings) -> Result<CommandOutput> {
        let mut said = Vec::new();
        let stdout = process::run(settings, &mut said);
        let mut said = String::from_utf8_lossy(&said).into_owned();
        if said.len() as u64 >= process::MAX_STDERR_BYTES {
            // The word at which it was cut may be the start of a secret.
            said.truncate(said.trim_end_matches(|c: char| !c.is_whitespace()).len());
            said += "...";
        }
        let said = self.secrets.hide(&said).split_whitespace().collect::<Vec<_>>().join(" ");
        let said = said.replace(char::is_control, " ");
        *lock(&self.stderr) = (!said.is_empty()).then_some(said);
        let stdout = stdout?;
        let path = format!("/proc/self/fd/{}", stdout.file.as_raw_fd()).into();
        Ok(CommandOutput { source: SourceFile { path, name: settings.to_string().into() }, stdout })
    }

    fn with_stderr(&self, error: anyhow::Error) -> anyhow::Error {
        match self.stderr() {
            Some(said) => anyhow!("{error:#}: {said}"),
            None => error,
        }
    }

    /// Serves the output, and stores its difference from the last version.
    fn take(&self, job: &Job, CommandOutput { source, stdout }: CommandOutput) -> Result<()> {
        let (path, origin) = (path_of(job.list, job.cache), format!("{:032x}", stdout.hash));
        let (last, origin) = (job.last(), Cache::origin(&origin));
        let is_current = |last: &Version| last.summary().origin == origin && !last.has_failed();
        // A daemon may be writing to the same layer.
        let cache = match job.cache.purpose {
            Purpose::Serving => job.cache,
            Purpose::OneCommand => &job.cache.read_only(),
        };
        if !(last.as_ref().is_some_and(is_current) && path.exists()) {
            let _turn = (stdout.bytes >= LARGE_OUTPUT_BYTES).then(|| job.long_turn());
            let pending = cache.update(job.list, &[source], origin, &path, last.as_ref())?;
            let summary = pending.table.summary();
            let note =
                Note { entries: summary.entries, bytes: stdout.bytes, index_path: path.clone() };
            job.admit_own(&note, None)?;
            // The lines themselves are shown by `status`, since they may be anything at all.
            let news = match summary.problems.count() {
                0 => format!("read {} entries from {}", summary.entries, job.list.source),
                skipped => format!(
                    "read {} entries from {}, and skipped {skipped} lines; see `bloomgate lint`",
                    summary.entries, job.list.source
                ),
            };
            let version = pending.commit()?;
            self.wants_fold.store(version.wants_fold(), Relaxed);
            job.serve(version, news)?;
            job.note_served(note);
        }
        if cache.is_ours_to_write() {
            // Otherwise the copy merely looks older than it is.
            _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        }
        Ok(())
    }
}

impl Source for Command {
    /// A copy that cannot be opened counts as none.
    fn stored(&self, job: &Job) -> Result<Option<Version>> {
        Ok(job.open_stored(&path_of(job.list, job.cache)).ok())
    }

    fn read(&self, job: &Job) -> Result<Outcome> {
        let settings = job.list.source.command().context("the list has no command")?;
        let output = self.run(settings).map_err(|error| match job.cache.purpose {
            Purpose::OneCommand => self.with_stderr(error),
            Purpose::Serving if self.stderr().is_none() => error,
            // This is logged, and no search for secrets finds them all.
            Purpose::Serving => {
                anyhow!("{error:#}; `bloomgate status` or `bloomgate lint` shows its message")
            }
        })?;
        self.take(job, output)?;
        Ok(Outcome::Done)
    }

    fn freshness(&self, job: &Job) -> Option<Freshness> {
        let at = path_of(job.list, job.cache).metadata().ok()?.modified().ok()?;
        Some(Freshness { at, may_wait: false })
    }

    fn upkeep_due(&self) -> Option<Instant> {
        self.wants_fold.load(Relaxed).then(Instant::now)
    }

    fn upkeep(&self, job: &Job) -> Result<()> {
        self.wants_fold.store(false, Relaxed);
        job.fold(&path_of(job.list, job.cache))
    }

    fn hide_secrets(&self, text: &str) -> String {
        self.secrets.hide(text)
    }

    fn stderr(&self) -> Option<String> {
        lock(&self.stderr).clone()
    }
}

fn folder(cache: &Cache) -> PathBuf {
    cache.state_dir.join("commands")
}

fn stem_of(list: &ListSettings) -> String {
    let line = list.source.command().map(|command| (&command.program, &command.arguments));
    let mut identity = serde_json::to_vec(&(&list.rules.name, line)).unwrap_or_default();
    identity.extend(cache::identity_of(&list.compile));
    format!("{:032x}", xxh3_128(&identity))
}

fn path_of(list: &ListSettings, cache: &Cache) -> PathBuf {
    folder(cache).join(stem_of(list)).with_extension("index")
}

/// Removes the copies of commands that have left the settings.
pub fn remove_abandoned(settings: &Settings, cache: &Cache) {
    let commands = settings.lists_and_aliases().filter(|list| list.source.command().is_some());
    cache::remove_all_but(&folder(cache), &commands.map(stem_of).collect());
}
