//! Running a program under GNU `time`, which knows its peak memory, and `timeout`.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use bytesize::ByteSize;

/// The exit status of `timeout` when the time is up.
const TIMED_OUT: i32 = 124;

pub struct Invocation {
    pub words: Vec<String>,
    /// Whether its output goes through `wc -l`.
    pub is_counted: bool,
}

#[derive(Clone, Copy)]
pub struct Run {
    pub end: End,
    pub wall: Duration,
    pub cpu: Duration,
    pub peak: ByteSize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    Finished,
    Stopped,
    OutOfMemory,
}

impl Invocation {
    pub fn run(&self, output: &Path, limit: Option<Duration>) -> Result<Run> {
        let (usage, errors) = (output.with_extension("usage"), output.with_extension("errors"));
        let output = File::create(output)?;
        let mut command = Command::new("time");
        command.args(["--quiet", "--format=%U %S %M", "--output"]).arg(&usage);
        let seconds = limit.unwrap_or_default().as_secs_f64().to_string();
        command.args(["timeout", "--foreground", &seconds]).args(&self.words);
        command.env("LC_ALL", "C").stdin(Stdio::null()).stderr(File::create(&errors)?);
        command.stdout(if self.is_counted { Stdio::piped() } else { output.try_clone()?.into() });

        let start = Instant::now();
        let mut child = command.spawn().context("cannot run GNU time")?;
        if let Some(lines) = child.stdout.take() {
            Command::new("wc").arg("-l").stdin(lines).stdout(output).status()?;
        }
        let (status, wall) = (child.wait()?, start.elapsed());

        let errors = fs::read_to_string(errors)?;
        let end = match status.code() {
            Some(0) => End::Finished,
            Some(TIMED_OUT) => End::Stopped,
            _ if errors.to_lowercase().contains("out of memory") => End::OutOfMemory,
            _ => bail!("{} ended with {status}: {errors}", self.words[0]),
        };
        let usage = fs::read_to_string(usage)?;
        let figures = usage.split_whitespace().map(str::parse).collect::<Result<Vec<f64>, _>>()?;
        let [user, system, kib] = figures[..] else { bail!("GNU time printed {usage:?}") };
        let (cpu, peak) = (Duration::from_secs_f64(user + system), ByteSize::kib(kib as u64));
        Ok(Run { end, wall, cpu, peak })
    }
}
