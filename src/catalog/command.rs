//! Lists and alias tables that a program prints. `docs/feeds.md` describes them.
//!
//! The last good copy is an index with its layer, under `commands/` in the state directory. The
//! time of the index file is that of the last good run.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use super::cache::{self, Cache, Purpose};
use super::hold::SizeRecord;
use super::origin::{TableOrigin, with_versions};
use super::secrets::Secrets;
use super::source::{Freshness, ReadOutcome, Source, SourceJob, Version};
use crate::compile::SourceFile;
use crate::config::{CommandSettings, ListSettings, Settings};
use crate::parallel::lock;

/// Output of this size takes [`SourceJob::lock_cores`]. Less is compiled in a moment.
const LARGE_OUTPUT_BYTES: u64 = 64 << 20;
const MAX_STDERR_BYTES: u64 = 4096;
const EXIT_POLL: Duration = Duration::from_millis(2);

/// A program whose output is a list.
pub struct CommandSource {
    secrets: Arc<Secrets>,
    /// What the last run wrote to standard error, with secrets hidden.
    stderr: Mutex<Option<String>>,
    wants_fold: AtomicBool,
}

/// A command's output as a source file, which exists until this is dropped.
pub struct CommandOutput {
    pub source: SourceFile,
    pub secrets: Arc<Secrets>,
    stdout: Stdout,
}

impl CommandOutput {
    /// Runs the command for a CLI user, so an error quotes the program's standard error.
    pub fn of(settings: &CommandSettings) -> Result<Self> {
        let command = CommandSource::new(settings);
        command.run(settings).map_err(|error| command.with_stderr(error))
    }
}

impl CommandSource {
    pub fn new(settings: &CommandSettings) -> Self {
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        let variables = std::env::vars_os().map(|(name, value)| (text(name), text(value)));
        let secrets = Secrets::of_command(&settings.arguments, variables).into();
        Self { secrets, stderr: Mutex::default(), wants_fold: AtomicBool::new(false) }
    }

    /// Runs the program, and keeps its standard error for `status`.
    fn run(&self, settings: &CommandSettings) -> Result<CommandOutput> {
        let mut stderr = Vec::new();
        let stdout = run_program(settings, &mut stderr);
        let mut stderr = String::from_utf8_lossy(&stderr).into_owned();
        if stderr.len() as u64 >= MAX_STDERR_BYTES {
            // The word at which it was cut may be the start of a secret.
            stderr.truncate(stderr.trim_end_matches(|c: char| !c.is_whitespace()).len());
            stderr += "...";
        }
        let stderr = self
            .secrets
            .hide_with_labelled(&stderr)
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        let stderr = stderr.replace(char::is_control, " ");
        *lock(&self.stderr) = (!stderr.is_empty()).then_some(stderr);
        let stdout = stdout?;
        let path = format!("/proc/self/fd/{}", stdout.file.as_raw_fd()).into();
        let source = SourceFile { path, name: settings.to_string().into() };
        Ok(CommandOutput { source, secrets: self.secrets.clone(), stdout })
    }

    /// Appends the last run's standard error to the message.
    fn with_stderr(&self, error: anyhow::Error) -> anyhow::Error {
        match self.stderr() {
            Some(stderr) => anyhow!("{error:#}: {stderr}"),
            None => error,
        }
    }

    /// Compiles the output, stores its difference from the last version, and serves it.
    fn serve_output(
        &self,
        job: &SourceJob,
        CommandOutput { source, stdout, .. }: CommandOutput,
    ) -> Result<()> {
        let (path, last) = (path_of(job.list, job.cache), job.last());
        let origin = with_versions(&format!("{:032x}", stdout.hash));
        let is_current =
            |last: &Version| TableOrigin::of(last).content == origin && last.is_reusable();
        let cache = job.cache.for_layers();
        if !(last.as_ref().is_some_and(is_current) && path.exists()) {
            let _guard = (stdout.bytes >= LARGE_OUTPUT_BYTES).then(|| job.lock_cores());
            let pending = cache.update(job.list, &[source], origin, &path, last.as_ref())?;
            let summary = pending.table.summary();
            let size = SizeRecord {
                entries: summary.entries,
                bytes: stdout.bytes,
                index_path: path.clone(),
            };
            job.admit_or_keep_last(&size, None)?;
            // Skipped lines are counted but not logged, since they may hold anything.
            let message = match summary.problems.count() {
                0 => format!("read {} entries from {}", summary.entries, job.list.source),
                skipped => format!(
                    "read {} entries from {}, and skipped {skipped} lines; see `bloomgate lint`",
                    summary.entries, job.list.source
                ),
            };
            let version = pending.commit()?;
            self.wants_fold.store(version.wants_fold(), Relaxed);
            job.serve(version, message)?;
            job.record_size(size);
        }
        if cache.is_ours_to_write() {
            // The index's time records this run. If setting it fails, the copy only looks older.
            _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        }
        Ok(())
    }
}

impl Source for CommandSource {
    /// A copy that cannot be opened counts as none.
    fn stored(&self, job: &SourceJob) -> Result<Option<Version>> {
        Ok(job.open_stored(&path_of(job.list, job.cache)).ok())
    }

    fn read(&self, job: &SourceJob) -> Result<ReadOutcome> {
        let settings = job.list.source.command().context("the list has no command")?;
        let output = self.run(settings).map_err(|error| match job.cache.purpose {
            Purpose::Cli => self.with_stderr(error),
            Purpose::Daemon if self.stderr().is_none() => error,
            // This error is logged, so it leaves out standard error, in which a secret may have
            // been missed.
            Purpose::Daemon => {
                anyhow!("{error:#}; `bloomgate status` or `bloomgate lint` shows its message")
            }
        })?;
        self.serve_output(job, output)?;
        Ok(ReadOutcome::Done)
    }

    fn freshness(&self, job: &SourceJob) -> Option<Freshness> {
        let at = path_of(job.list, job.cache).metadata().ok()?.modified().ok()?;
        Some(Freshness { at, may_wait: false })
    }

    fn maintenance_due(&self, _is_watched: bool) -> Option<Instant> {
        self.wants_fold.load(Relaxed).then(Instant::now)
    }

    fn maintain(&self, job: &SourceJob) -> Result<()> {
        self.wants_fold.store(false, Relaxed);
        job.fold(&path_of(job.list, job.cache))
    }

    fn hide_secrets(&self, text: &str) -> String {
        self.secrets.hide_with_labelled(text)
    }

    fn stderr(&self) -> Option<String> {
        lock(&self.stderr).clone()
    }
}

fn folder(cache: &Cache) -> PathBuf {
    cache.state_dir.join("commands")
}

/// The name of a list's files, which changes with its command and compile options.
fn stem_of(list: &ListSettings) -> String {
    let line = list.source.command().map(|command| (&command.program, &command.arguments));
    let mut identity = serde_json::to_vec(&(&list.rules.name, line)).unwrap_or_default();
    identity.extend(cache::identity_of(&list.compile));
    format!("{:032x}", xxh3_128(&identity))
}

/// The path of a list's stored index.
fn path_of(list: &ListSettings, cache: &Cache) -> PathBuf {
    folder(cache).join(stem_of(list)).with_extension("index")
}

/// Removes the copies of commands that have left the settings.
pub fn remove_abandoned(settings: &Settings, cache: &Cache) {
    let commands = settings.lists_and_aliases().filter(|list| list.source.command().is_some());
    cache::remove_all_but(&folder(cache), &commands.map(stem_of).collect());
}

/// The variables, by prefix, that a program does not inherit. They are meant for the daemon, and
/// the fleet's URL may hold a password.
const OWN_VARIABLES: [&str; 4] = ["BLOOMGATE_", "NOTIFY_SOCKET", "WATCHDOG_", "LISTEN_"];

/// The process groups that run now.
static GROUPS: Mutex<BTreeSet<i32>> = Mutex::new(BTreeSet::new());

/// Kills all running commands. The daemon calls this as it exits, since their timeouts end with it.
pub fn kill_commands() {
    let groups = lock(&GROUPS);
    for group in groups.iter().copied().filter_map(Pid::from_raw) {
        _ = kill_process_group(group, Signal::KILL);
    }
}

/// A program's output. It is kept in memory, so that an unchanged list writes nothing to disk.
struct Stdout {
    file: File,
    bytes: u64,
    hash: u128,
}

/// Runs the program within its limits of time and size, and leaves none of its processes behind.
/// The start of its standard error is appended to `stderr`, also if it fails.
fn run_program(command: &CommandSettings, stderr: &mut Vec<u8>) -> Result<Stdout> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (name, mut group) = (command.program_name(), ProcessGroup::spawn(command)?);
    let pipes = group.leader.stdout.take().zip(group.leader.stderr.take());
    let (out, errors) = pipes.expect("both are piped");
    let work = async {
        let mut errors = Receiver::from_owned_fd(OwnedFd::from(errors))?;
        let read_stderr = async {
            (&mut errors).take(MAX_STDERR_BYTES).read_to_end(stderr).await?;
            tokio::io::copy(&mut errors, &mut tokio::io::sink()).await?;
            // A helper such as a shared ssh connection may keep standard error open, so its end is
            // not waited for.
            std::future::pending().await
        };
        let read_stdout = async {
            let stdout = collect(Receiver::from_owned_fd(OwnedFd::from(out))?, command).await?;
            // This sleeps at least once, so that the last output on standard error is read.
            loop {
                let has_ended = group.has_ended()?;
                tokio::time::sleep(EXIT_POLL).await;
                if has_ended {
                    return Ok(stdout);
                }
            }
        };
        tokio::select! { biased; failed = read_stderr => failed, stdout = read_stdout => stdout }
    };
    let limited = runtime.block_on(async { tokio::time::timeout(command.timeout, work).await });
    let status = group.end()?;
    let timeout = humantime::format_duration(command.timeout);
    let stdout: Result<_> = limited.map_err(|_| {
        anyhow!("{name} was stopped after {timeout}; raise `timeout` if it needs longer")
    })?;
    let stdout = stdout?;
    match (status.code(), status.signal()) {
        (Some(0), _) => Ok(stdout),
        (Some(code), _) => bail!("{name} ended with status {code}"),
        (_, signal) => bail!("{name} was ended by signal {}", signal.unwrap_or_default()),
    }
}

/// Reads standard output to its end, and fails past `max_size`.
async fn collect(mut pipe: Receiver, command: &CommandSettings) -> Result<Stdout> {
    let mut file = File::from(memfd_create("command", MemfdFlags::CLOEXEC)?);
    let (mut hasher, mut bytes, mut buffer) = (Xxh3::new(), 0, vec![0; 64 << 10]);
    while let length @ 1.. = pipe.read(&mut buffer).await? {
        bytes += length as u64;
        ensure!(
            bytes <= command.max_size.0,
            "{} was stopped after printing {}; raise `max_size` if that is right",
            command.program_name(),
            command.max_size.display().si()
        );
        hasher.update(&buffer[..length]);
        file.write_all(&buffer[..length]).context("cannot keep its output in memory")?;
    }
    Ok(Stdout { file, bytes, hash: hasher.digest128() })
}

/// A program and its process group. The leader is reaped last, so that the group's number cannot
/// belong to another process when the group is killed.
struct ProcessGroup {
    leader: Child,
}

impl ProcessGroup {
    fn spawn(settings: &CommandSettings) -> Result<Self> {
        let mut command = Command::new(&settings.program);
        command.args(&settings.arguments).current_dir(&settings.folder).process_group(0);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        for (name, _) in std::env::vars_os() {
            if OWN_VARIABLES.iter().any(|own| name.as_encoded_bytes().starts_with(own.as_bytes())) {
                command.env_remove(name);
            }
        }
        let leader = (command.spawn())
            .with_context(|| format!("cannot run {}", settings.program.display()))?;
        lock(&GROUPS).insert(leader.id() as i32);
        Ok(Self { leader })
    }

    /// Whether the leader has exited. This does not reap it.
    fn has_ended(&self) -> io::Result<bool> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        Ok(waitid(WaitId::Pid(Pid::from_child(&self.leader)), options)?.is_some())
    }

    /// Kills the whole group, and reaps the leader.
    fn end(&mut self) -> io::Result<ExitStatus> {
        if lock(&GROUPS).remove(&(self.leader.id() as i32)) {
            _ = kill_process_group(Pid::from_child(&self.leader), Signal::KILL);
            // The leader may have left its group.
            _ = self.leader.kill();
        }
        self.leader.wait()
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        _ = self.end();
    }
}
