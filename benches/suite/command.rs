//! Timing programs that run to an end.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, bail};

use crate::figures::Unit;
use crate::support::resolver::keep_on_loopback;

/// The most address space that a peer may take.
pub const MEMORY_CAP: u64 = 16 << 30;
const DEFAULT_CAP_SECONDS: f64 = 300.0;
const STOPPED_BY_TIMEOUT: i32 = 124;

/// A command to be run under GNU time, with its output going to a file.
pub struct Timed {
    words: Vec<std::ffi::OsString>,
    input: Option<PathBuf>,
    output: PathBuf,
    cap_seconds: f64,
    /// A peer has a memory cap, and may end with status 1 after an error too.
    is_peer: bool,
    /// Whether status 1 only means that something was, or was not, found.
    is_search: bool,
    /// Whether its output goes through `wc -l`.
    is_counted: bool,
}

/// What a run has cost.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub peak_bytes: f64,
    pub end: End,
}

/// How a run ended. Unless the program has finished, its time is a lower bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Finished,
    OutOfTime,
    OutOfMemory,
}

impl Timed {
    pub fn new(program: impl AsRef<OsStr>, output: PathBuf) -> Self {
        let words = vec![program.as_ref().into()];
        Self {
            words,
            input: None,
            output,
            cap_seconds: DEFAULT_CAP_SECONDS,
            is_peer: true,
            is_search: false,
            is_counted: false,
        }
    }

    pub fn arg(mut self, word: impl AsRef<OsStr>) -> Self {
        self.words.push(word.as_ref().into());
        self
    }

    pub fn args(self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        words.into_iter().fold(self, Self::arg)
    }

    pub fn flag(self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.arg(name).arg(value)
    }

    pub fn piped_from(self, file: &Path) -> Self {
        Self { input: Some(file.into()), ..self }
    }

    pub fn cap(self, cap_seconds: f64) -> Self {
        Self { cap_seconds, ..self }
    }

    /// Marks the command as bloomgate's.
    pub fn ours(self) -> Self {
        Self { is_peer: false, ..self }
    }

    pub fn search(self) -> Self {
        Self { is_search: true, ..self }
    }

    pub fn counted(self) -> Self {
        Self { is_counted: true, ..self }
    }

    pub fn run(&self) -> Result<Usage> {
        let usage_file = self.output.with_extension("usage");
        let mut command = Command::new("time");
        command.args(["--quiet", "--format=%U %S %M", "--output"]).arg(&usage_file);
        command.args(["timeout", "--foreground", &self.cap_seconds.to_string()]);
        command.arg("prlimit").args(self.is_peer.then(|| format!("--as={MEMORY_CAP}")));
        keep_on_loopback(command.args(&self.words));
        let output = File::create(&self.output)?;
        command.env("LC_ALL", "C").stdout(output.try_clone()?);
        let wc = || Command::new("wc").arg("-l").stdin(Stdio::piped()).stdout(output).spawn();
        let mut counter = self.is_counted.then(wc).transpose()?;
        if let Some(pipe) = counter.as_mut().and_then(|wc| wc.stdin.take()) {
            command.stdout(pipe);
        }
        let pipe = |file| Command::new("cat").arg(file).stdout(Stdio::piped()).spawn();
        let mut cat = self.input.as_ref().map(pipe).transpose()?;
        if let Some(pipe) = cat.as_mut().and_then(|cat| cat.stdout.take()) {
            command.stdin(pipe);
        }
        let started = Instant::now();
        let result = command.output();
        let seconds = started.elapsed().as_secs_f64();
        // Closes our ends of the pipes, so that the programs at their other ends finish too.
        drop(command);
        cat.into_iter().chain(counter).try_for_each(|mut helper| helper.wait().map(drop))?;
        let result = result.context("cannot run GNU time; benches/run installs it")?;

        let errors = String::from_utf8_lossy(&result.stderr);
        let lacks_memory =
            ["memory exhausted", "out of memory"].map(|it| errors.to_lowercase().contains(it));
        let end = match result.status.code() {
            Some(0) => End::Finished,
            Some(1) if self.is_search && (errors.is_empty() || !self.is_peer) => End::Finished,
            Some(STOPPED_BY_TIMEOUT) => End::OutOfTime,
            _ if lacks_memory.contains(&true) => End::OutOfMemory,
            _ => bail!("{:?} failed ({}): {errors}", self.words, result.status),
        };
        let usage = fs::read_to_string(usage_file)?;
        let numbers: Vec<f64> = usage.split_whitespace().flat_map(str::parse).collect();
        let [user, system, kib] = numbers[..] else { bail!("GNU time wrote {usage:?}") };
        Ok(Usage { seconds, cpu_seconds: user + system, peak_bytes: kib * 1024.0, end })
    }

    /// Runs it to its end, for what it prints.
    pub fn text(&self) -> Result<String> {
        self.run()?.finished()?;
        Ok(fs::read_to_string(&self.output)?)
    }

    pub fn json(&self) -> Result<serde_json::Value> {
        Ok(serde_json::from_str(&self.text()?)?)
    }
}

impl Usage {
    pub fn was_stopped(self) -> bool {
        self.end != End::Finished
    }

    pub fn finished(self) -> Result<Self> {
        anyhow::ensure!(!self.was_stopped(), "stopped at a cap after {:.0} s", self.seconds);
        Ok(self)
    }

    /// How long a peer must run to prove that this run was `goal` times faster.
    pub fn cap_to_prove(self, goal: f64) -> f64 {
        (self.seconds * goal * 1.1).max(10.0)
    }

    pub fn time(self) -> String {
        let time = Unit::Seconds.show(self.seconds);
        match self.end {
            End::Finished => time,
            End::OutOfTime => format!("stopped at {time}"),
            End::OutOfMemory => "does not fit".into(),
        }
    }

    pub fn time_and_memory(self) -> String {
        match self.end {
            End::Finished => format!("{}, {}", self.time(), Unit::Bytes.show(self.peak_bytes)),
            _ => self.time(),
        }
    }

    pub const COLUMNS: [&str; 3] = ["Time", "CPU time", "Peak memory"];

    pub fn cells(self) -> [String; 3] {
        [self.time(), Unit::Seconds.show(self.cpu_seconds), Unit::Bytes.show(self.peak_bytes)]
    }
}

/// The median of three runs. A run that is stopped, or takes over two seconds, is not repeated.
pub fn median_run(mut run: impl FnMut() -> Result<Usage>) -> Result<Usage> {
    let mut runs = vec![run()?];
    if runs[0].seconds < 2.0 && !runs[0].was_stopped() {
        runs.extend([run()?, run()?]);
    }
    runs.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    Ok(runs[runs.len() / 2])
}
