//! Exact `dedup` and `count` beside other tools, from a file to a file.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytesize::ByteSize;

use crate::Options;
use crate::data::{Data, Digest};
use crate::process::{End, Run};
use crate::tools::{Job, Peer, Task, name};

/// A peer is stopped once it has taken this many times as long as bloomgate.
const PATIENCE: u32 = 3;

pub fn print_table(options: &Options, dir: &Path) -> Result<()> {
    let peers: String = options.peers.iter().map(|&peer| format!(" {} |", name(peer))).collect();
    println!("| Command | Lines | Repeats | Peers' memory | bloomgate |{peers} Fastest peer |");
    println!("|{}", "---|".repeat(options.peers.len() + 6));
    for &lines in &options.lines {
        for &repeats in &options.repeats {
            let data = Data::generate(dir, lines, repeats)?;
            for &task in &options.commands {
                let label = format!("{} | {}M | {repeats}%", name(task), f64::from(lines) / 1e6);
                Contest { options, dir, data: &data, task }.print_rows(&label)?;
            }
        }
    }
    println!("\nbloomgate has {} in every row.\n", options.memory);
    Ok(())
}

struct Contest<'a> {
    options: &'a Options,
    dir: &'a Path,
    data: &'a Data,
    task: Task,
}

impl Contest<'_> {
    fn print_rows(&self, label: &str) -> Result<()> {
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
        print_row(&format!("{label} | {memory}"), ours, &capped);
        if !uncapped.is_empty() {
            print_row(&format!("{label} | any"), ours, &uncapped);
        }
        Ok(())
    }

    fn best(
        &self,
        peer: Option<Peer>,
        memory: Option<ByteSize>,
        limit: Option<Duration>,
    ) -> Result<Run> {
        let runs = (0..self.options.runs).map(|_| self.run(peer, memory, limit));
        let runs = runs.collect::<Result<Vec<_>>>()?;
        let best = runs.into_iter().min_by_key(|run| (run.end != End::Finished, run.wall));
        Ok(best.expect("there is at least one run"))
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

fn print_row(label: &str, ours: Run, peers: &[Run]) {
    let finished = peers.iter().filter(|run| run.end == End::Finished);
    let ratio = match finished.map(|run| run.wall).min() {
        Some(wall) => format!("{:.1} times", wall.div_duration_f64(ours.wall)),
        None if peers.iter().any(|run| run.end == End::Stopped) => too_slow(),
        None => "none".into(),
    };
    let cells: String = peers.iter().map(|&run| format!(" {} |", cell(run))).collect();
    println!("| {label} | {} |{cells} {ratio} |", cell(ours));
}

fn cell(run: Run) -> String {
    let (wall, cpu) = (run.wall.as_secs_f64(), run.cpu.as_secs_f64());
    match run.end {
        End::Finished => format!("{wall:.2} s ({cpu:.2} s CPU), {:.0} MB", run.peak.as_mb()),
        End::Stopped => too_slow(),
        End::OutOfMemory => "does not fit".into(),
    }
}

fn too_slow() -> String {
    format!("more than {PATIENCE} times")
}
