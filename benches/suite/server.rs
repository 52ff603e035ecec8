//! Servers as child processes, and what they use.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::command::{End, MEMORY_CAP, Usage};
use crate::figures::number_after;
use crate::protocol::{Protocol, Socket};

const CPU_CAP_SECONDS: u64 = 900;
/// The unit of CPU time in /proc, the same on every architecture in use.
const TICKS_PER_SECOND: f64 = 100.0;

/// A server in a child process, which is stopped when this is dropped.
pub struct Server {
    pub name: &'static str,
    /// A floor is expected to pass every query.
    pub is_floor: bool,
    sockets: Vec<(Protocol, Socket)>,
    child: Child,
    pub started: Instant,
    home: TempDir,
}

impl Server {
    /// A command with limits on memory and CPU time. They are set before the program starts,
    /// since a peer may change its user at once.
    pub fn capped(program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("prlimit");
        command.args([format!("--as={MEMORY_CAP}"), format!("--cpu={CPU_CAP_SECONDS}")]);
        command.arg(program);
        command
    }

    pub fn spawn(
        name: &'static str,
        command: &mut Command,
        sockets: Vec<(Protocol, Socket)>,
        home: TempDir,
    ) -> Result<Self> {
        let log = File::create(home.path().join("log"))?;
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let started = Instant::now();
        let child =
            command.spawn().with_context(|| format!("cannot run {name}; see benches/run"))?;
        Ok(Self { name, is_floor: false, sockets, child, started, home })
    }

    pub fn socket(&self, protocol: Protocol) -> &Socket {
        let found = self.sockets.iter().find(|(served, _)| served.flag() == protocol.flag());
        &found.expect("a row asks only for what it has started").1
    }

    pub fn port(&self, protocol: Protocol) -> u16 {
        match self.socket(protocol) {
            Socket::Inet(address) => address.port(),
            Socket::Unix(_) => unreachable!("a row asks only for what it has started"),
        }
    }

    /// What the server has used since it started.
    pub fn usage(&self, end: End) -> Usage {
        let seconds = self.started.elapsed().as_secs_f64();
        Usage { seconds, cpu_seconds: self.cpu_seconds(), peak_bytes: self.peak_bytes(), end }
    }

    /// Fails with the server's log if it has ended.
    pub fn ensure_running(&mut self) -> Result<()> {
        let Some(status) = self.child.try_wait()? else { return Ok(()) };
        let log = fs::read_to_string(self.home.path().join("log"))?;
        bail!("{} ended ({status}): {log}", self.name)
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// User and system time, with that of its workers.
    pub fn cpu_seconds(&self) -> f64 {
        let ticks = |stat: String| {
            let fields = stat.rsplit_once(") ")?.1.split(' ');
            Some(fields.skip(11).take(2).flat_map(str::parse::<f64>).sum::<f64>())
        };
        self.of_each_process("stat").filter_map(ticks).sum::<f64>() / TICKS_PER_SECOND
    }

    /// The bytes that the server has written to disk.
    pub fn written_bytes(&self) -> Result<f64> {
        self.of_each_process("io").map(|io| number_after(&io, "\nwrite_bytes:")).sum()
    }

    pub fn resident_bytes(&self) -> f64 {
        self.largest("VmRSS:")
    }

    pub fn peak_bytes(&self) -> f64 {
        self.largest("VmHWM:")
    }

    /// The largest value of a memory field among the server's processes. Workers share most of
    /// their pages, so a sum would be unfair to a peer that has some.
    fn largest(&self, field: &str) -> f64 {
        let kib = |status: String| number_after(&status, field).ok();
        self.of_each_process("status").filter_map(kib).fold(0.0, f64::max) * 1024.0
    }

    fn of_each_process(&self, file: &str) -> impl Iterator<Item = String> {
        let id = self.child.id();
        let workers = fs::read_to_string(format!("/proc/{id}/task/{id}/children"));
        let mut ids = vec![id];
        ids.extend(workers.unwrap_or_default().split_whitespace().flat_map(str::parse::<u32>));
        ids.into_iter().flat_map(move |id| fs::read_to_string(format!("/proc/{id}/{file}")))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if !matches!(self.child.try_wait(), Ok(None)) {
            return;
        }
        _ = kill_process(Pid::from_child(&self.child), Signal::TERM);
        let deadline = Instant::now() + Duration::from_secs(5);
        while matches!(self.child.try_wait(), Ok(None)) && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(5));
        }
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
