//! Exact `dedup` and `count` beside other tools, from a file to a file.

use std::path::Path;
use std::time::Duration;
use std::{cmp, fs};

use anyhow::{Result, ensure};
use bytesize::ByteSize;

use crate::Options;
use crate::data::{Data, Digest};
use crate::process::{End, Run};
use crate::report::{Report, millions};
use crate::tools::{Job, Peer, Task, name};

/// The fastest peer, with any memory, should take this many times as long as bloomgate.
const GOAL: f64 = 2.0;
/// A peer is stopped once it has taken this many times as long.
const PATIENCE: u32 = 3;
/// Anything quicker counts with the best of three runs.
const LONG_RUN: Duration = Duration::from_secs(2);

pub fn measure(options: &Options, dir: &Path, report: &mut Report) -> Result<()> {
    let ours = format!("bloomgate in {}", options.memory);
    let titles = ["Job", &ours, "Peers' memory"].map(String::from).into_iter();
    report.table(&Vec::from_iter(titles.chain(options.peers.iter().copied().map(name))));
    for &lines in &options.lines {
        for &repeats in &options.repeats {
            let data = Data::generate(dir, lines, repeats)?;
            for &task in &options.commands {
                let label =
                    format!("{}, {} lines, {repeats}% repeats", name(task), millions(lines));
                Contest { options, dir, data: &data, task }.hold(&label, report)?;
            }
        }
    }
    Ok(())
}

struct Contest<'a> {
    options: &'a Options,
    dir: &'a Path,
    data: &'a Data,
    task: Task,
}

impl Contest<'_> {
    fn hold(&self, label: &str, report: &mut Report) -> Result<()> {
        let memory = self.options.memory;
        let ours = self.best(None, Some(memory), None)?;
        ensure!(ours.end == End::Finished, "bloomgate ran out of memory");
        let limit = Some(ours.wall * PATIENCE);
        let (mut capped, mut uncapped) = (Vec::new(), Vec::new());
        for &peer in &self.options.peers {
            let free = self.best(Some(peer), None, limit)?;
            uncapped.push(free);
            // awk has no setting for memory: it fits or it does not.
            capped.push(match peer {
                Peer::Awk if free.peak > memory => Run { end: End::OutOfMemory, ..free },
                Peer::Awk => free,
                _ => self.best(Some(peer), Some(memory), limit)?,
            });
        }
        let row = |first: [String; 3], peers: &[Run]| {
            Vec::from_iter(first.into_iter().chain(peers.iter().copied().map(cell)))
        };
        report.row(&row([label.into(), cell(ours), memory.to_string()], &capped));
        report.row(&row([String::new(), String::new(), "any".into()], &uncapped));
        if let Some((times, shown)) = lead(ours, &[capped, uncapped].concat()) {
            let measure = format!("{label}, against the fastest peer");
            report.target(&measure, &shown, &format!("≥ {GOAL}×"), times >= GOAL);
        }
        Ok(())
    }

    fn best(
        &self,
        peer: Option<Peer>,
        memory: Option<ByteSize>,
        limit: Option<Duration>,
    ) -> Result<Run> {
        let mut best = self.run(peer, memory, limit)?;
        for _ in 0..if best.wall < LONG_RUN { 2 } else { 0 } {
            let again = self.run(peer, memory, limit)?;
            best = cmp::min_by_key(best, again, |run| (run.end != End::Finished, run.wall));
        }
        Ok(best)
    }

    fn run(
        &self,
        peer: Option<Peer>,
        memory: Option<ByteSize>,
        limit: Option<Duration>,
    ) -> Result<Run> {
        let dir = tempfile::tempdir_in(self.dir)?;
        let output = dir.path().join("output");
        let (input, temporary_dir) =
            (self.data.path.to_string_lossy(), dir.path().to_string_lossy());
        let job = Job { task: self.task, input: &input, temporary_dir: &temporary_dir, memory };
        let invocation = peer.map_or_else(|| job.ours(), |peer| job.by(peer, &self.options.duckdb));
        let run = invocation.run(&output, limit)?;
        if run.end == End::Finished {
            let expected = self.data.distinct;
            let is_right = match (self.task, peer) {
                (Task::Count, _) => {
                    fs::read_to_string(&output)?.trim().parse() == Ok(expected.lines)
                }
                (Task::Dedup, None) => Digest::of_file(&output)? == expected,
                (Task::Dedup, Some(_)) => Digest::of_file(&output)?.content == expected.content,
            };
            ensure!(is_right, "{} gave a wrong result", invocation.words[0]);
        }
        Ok(run)
    }
}

/// How many times as long the fastest peer takes. Nothing if none fits into memory.
fn lead(ours: Run, peers: &[Run]) -> Option<(f64, String)> {
    let fastest =
        peers.iter().filter(|run| run.end != End::OutOfMemory).min_by_key(|run| run.wall)?;
    let times = fastest.wall.div_duration_f64(ours.wall);
    let over = if fastest.end == End::Stopped { "over " } else { "" };
    Some((times, format!("{over}{:.1}×", (times * 10.0).floor() / 10.0)))
}

fn cell(run: Run) -> String {
    let (wall, cpu) = (run.wall.as_secs_f64(), run.cpu.as_secs_f64());
    match run.end {
        End::Finished => format!("{wall:.2} s ({cpu:.2} s CPU), {:.0} MB", run.peak.as_mb()),
        End::Stopped => format!("stopped at {wall:.1} s"),
        End::OutOfMemory => "does not fit".into(),
    }
}
