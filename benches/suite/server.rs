//! Servers as child processes, and what they use.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fmt, io, thread};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::command::{End, MEMORY_CAP, Usage};
use crate::load::{Load, Protocol};

const CPU_CAP_SECONDS: u64 = 900;
/// Linux reports CPU time in these on every architecture in use.
const TICKS_PER_SECOND: f64 = 100.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// TCP, or UDP for DNS.
    Inet,
    Unix,
}

#[derive(Clone, Debug)]
pub enum Socket {
    Inet(SocketAddr),
    Unix(PathBuf),
}

impl Socket {
    pub fn free(transport: Transport, home: &Path, protocol: Protocol) -> Self {
        match transport {
            Transport::Inet => Self::Inet(loopback(crate::support::free_port())),
            Transport::Unix => Self::Unix(home.join(protocol.flag())),
        }
    }
}

pub fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

/// As bloomgate and Postfix write it.
impl fmt::Display for Socket {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Inet(address) => write!(f, "inet:{address}"),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

/// Stopped when dropped.
pub struct Server {
    pub name: &'static str,
    /// False for a floor, which passes everybody.
    pub judges: bool,
    sockets: Vec<(Protocol, Socket)>,
    child: Child,
    started: Instant,
    home: TempDir,
}

impl Server {
    /// The caps come before the program starts, since a peer may change its user at once.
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
        Ok(Self { name, judges: true, sockets, child, started, home })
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

    /// Waits for the first right answer about a listed sender, and tells what the start cost.
    pub fn wait_until_serving(&mut self, load: Load, cap_seconds: f64) -> Result<Usage> {
        let cap = Duration::from_secs_f64(cap_seconds);
        let end = loop {
            let Some(left) = cap.checked_sub(self.started.elapsed()) else { break End::OutOfTime };
            match load.ask_about_listed(self, left) {
                Ok(()) => break End::Finished,
                Err(error) if error.is::<io::Error>() => thread::sleep(Duration::from_micros(500)),
                Err(error) => return Err(error),
            }
            if let Some(status) = self.child.try_wait()? {
                let log = fs::read_to_string(self.home.path().join("log"))?;
                bail!("{} ended ({status}): {log}", self.name);
            }
        };
        let seconds = self.started.elapsed().as_secs_f64();
        let (cpu_seconds, peak_bytes) = (self.cpu_seconds(), self.peak_bytes());
        Ok(Usage { seconds, cpu_seconds, peak_bytes, end })
    }

    pub fn ready(mut self, load: Load) -> Result<Self> {
        self.wait_until_serving(load, 300.0)?.finished().context(self.name)?;
        Ok(self)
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

    /// What it has sent to the disk.
    pub fn written_bytes(&self) -> Result<f64> {
        self.of_each_process("io").map(|io| number_after(&io, "\nwrite_bytes:")).sum()
    }

    pub fn resident_bytes(&self) -> f64 {
        self.largest("VmRSS:")
    }

    pub fn peak_bytes(&self) -> f64 {
        self.largest("VmHWM:")
    }

    /// Workers share most of their pages, so a sum would be unfair to a peer that has some.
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

/// The number that follows `label` in a program's report.
pub fn number_after(text: &str, label: &str) -> Result<f64> {
    let number = || text.split_once(label)?.1.split_whitespace().next()?.parse().ok();
    number().with_context(|| format!("no {label:?} in {text:?}"))
}
