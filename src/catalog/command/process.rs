//! Running a program within a time and a size, and leaving none of its processes behind.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use xxhash_rust::xxh3::Xxh3;

use crate::config::CommandSettings;
use crate::parallel::lock;

pub const MAX_STDERR_BYTES: u64 = 4096;
const EXIT_POLL: Duration = Duration::from_millis(2);
/// These are meant for the daemon alone, and the fleet's URL may hold a password.
const OWN_VARIABLES: [&str; 4] = ["BLOOMGATE_", "NOTIFY_SOCKET", "WATCHDOG_", "LISTEN_"];

/// The process groups that run now.
static GROUPS: Mutex<BTreeSet<i32>> = Mutex::new(BTreeSet::new());

/// For the end of the process, after which nobody would hold them to their timeout.
pub fn kill_commands() {
    let groups = lock(&GROUPS);
    for group in groups.iter().copied().filter_map(Pid::from_raw) {
        _ = kill_process_group(group, Signal::KILL);
    }
}

/// What a program has printed. It is in memory, so that an unchanged list writes nothing.
pub struct Stdout {
    pub file: File,
    pub bytes: u64,
    pub hash: u128,
}

/// Appends the start of the program's standard error to `stderr`, also if it fails.
pub fn run(command: &CommandSettings, stderr: &mut Vec<u8>) -> Result<Stdout> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (name, mut group) = (command.program_name(), Group::spawn(command)?);
    let pipes = group.leader.stdout.take().zip(group.leader.stderr.take());
    let (out, errors) = pipes.expect("both are piped");
    let work = async {
        let mut errors = Receiver::from_owned_fd(OwnedFd::from(errors))?;
        let listen = async {
            (&mut errors).take(MAX_STDERR_BYTES).read_to_end(stderr).await?;
            tokio::io::copy(&mut errors, &mut tokio::io::sink()).await?;
            // A helper such as a shared ssh connection may keep it open, so its end means nothing.
            std::future::pending().await
        };
        let finish = async {
            let stdout = collect(Receiver::from_owned_fd(OwnedFd::from(out))?, command).await?;
            // It sleeps at least once, in which the last words on standard error arrive.
            while {
                let has_ended = group.has_ended()?;
                tokio::time::sleep(EXIT_POLL).await;
                !has_ended
            } {}
            Ok(stdout)
        };
        tokio::select! { biased; failed = listen => failed, stdout = finish => stdout }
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

/// A program and whatever it starts. The leader is reaped last, so that the group's number cannot
/// have gone to another process when it is killed.
struct Group {
    leader: Child,
}

impl Group {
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

    fn has_ended(&self) -> io::Result<bool> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        Ok(waitid(WaitId::Pid(Pid::from_child(&self.leader)), options)?.is_some())
    }

    fn end(&mut self) -> io::Result<ExitStatus> {
        if lock(&GROUPS).remove(&(self.leader.id() as i32)) {
            _ = kill_process_group(Pid::from_child(&self.leader), Signal::KILL);
            // It may have left its group.
            _ = self.leader.kill();
        }
        self.leader.wait()
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        _ = self.end();
    }
}
