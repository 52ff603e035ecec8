//! Exact `dedup` and `count` beside other tools, from a file to a file.

pub mod approximate;
mod data;
mod tools;

use std::fs;

use anyhow::{Result, ensure};

use crate::bench::{Bench, MILLION};
use crate::command::{End, Usage, median_run};
use crate::figures::{Unit, count};
use crate::report::Report;
use crate::row::Row;
use data::{Data, Digest};
use tools::{Job, Peer, Task};

const MEMORY_BYTES: u64 = 256 << 20;
/// The fastest peer, with any memory, should take this many times as long as bloomgate.
const GOAL: f64 = 2.0;
/// A peer is stopped once it has taken this many times as long.
const TIMEOUT: f64 = 3.0;

pub const DEDUP: Row = Row {
    name: "dedup",
    title: "dedup and count",
    about: "From a file to a file. bloomgate has 256 MiB and keeps the order of the lines; the peers \
        may print in any order, and the fastest counts whatever memory it takes. They are `sort \
        -u` on all cores with up to half the machine's memory, mawk with the lines as keys of an \
        array, and DuckDB's `SELECT DISTINCT` over `read_csv`.",
    measure: beside_peers,
};

fn beside_peers(bench: &Bench, report: &mut Report) -> Result<()> {
    report.table(&["Job", "Memory"], &["bloomgate", "sort", "awk", "DuckDB"]);
    for lines in [10 * MILLION, 100 * MILLION].map(|lines| bench.scaled(lines)) {
        for repeats in [0, 50, 99] {
            let data = Data::generate(bench, lines, repeats)?;
            for task in [Task::Dedup, Task::Count] {
                let label = format!("{}, {} lines, {repeats}% repeats", task.name(), count(lines));
                Contest { bench, data: &data, task }.hold(&label, report)?;
            }
        }
    }
    Ok(())
}

struct Contest<'a> {
    bench: &'a Bench,
    data: &'a Data,
    task: Task,
}

impl Contest<'_> {
    fn hold(&self, label: &str, report: &mut Report) -> Result<()> {
        let ours = self.time(None, Some(MEMORY_BYTES), 300.0)?.finished()?;
        let (mut capped, mut uncapped) = (Vec::new(), Vec::new());
        for peer in [Peer::Sort, Peer::Awk, Peer::Duckdb] {
            let time = |memory| self.time(Some(peer), memory, ours.seconds * TIMEOUT);
            let free = time(None)?;
            uncapped.push(free);
            // awk has no setting for memory: it fits or it does not.
            capped.push(match peer {
                Peer::Awk if free.peak_bytes > MEMORY_BYTES as f64 => {
                    Usage { end: End::OutOfMemory, ..free }
                }
                Peer::Awk => free,
                _ => time(Some(MEMORY_BYTES))?,
            });
        }
        report.line(&[label, "256 MiB"], [&ours].into_iter().chain(&capped).map(cell));
        report.line(&["", "any", ""], uncapped.iter().map(cell));
        let fitting = capped.iter().chain(&uncapped).filter(|run| run.end != End::OutOfMemory);
        if let Some(&fastest) = fitting.min_by(|a, b| a.seconds.total_cmp(&b.seconds)) {
            report.faster(&format!("{label}, against the fastest peer"), ours, fastest, GOAL);
        }
        Ok(())
    }

    fn time(&self, peer: Option<Peer>, memory: Option<u64>, cap_seconds: f64) -> Result<Usage> {
        median_run(|| {
            let folder = self.bench.folder()?;
            let (input, temporary_dir) = (self.data.path.as_path(), folder.path());
            let job = Job { bench: self.bench, task: self.task, input, temporary_dir, memory };
            let command = peer.map_or_else(|| job.ours(), |peer| job.by(peer));
            let usage = command.cap(cap_seconds).run()?;
            ensure!(usage.end != End::Finished || self.is_right(peer)?, "{peer:?}: wrong result");
            Ok(usage)
        })
    }

    fn is_right(&self, peer: Option<Peer>) -> Result<bool> {
        let (output, expected) = (self.bench.output(), self.data.distinct);
        Ok(match (self.task, peer) {
            (Task::Count, _) => fs::read_to_string(&output)?.trim().parse() == Ok(expected.lines),
            (Task::Dedup, None) => Digest::of_file(&output)? == expected,
            (Task::Dedup, Some(_)) => Digest::of_file(&output)?.content == expected.content,
        })
    }
}

fn cell(usage: &Usage) -> String {
    match usage.end {
        End::Finished => format!("{}, {}", usage.time(), Unit::Bytes.show(usage.peak_bytes)),
        _ => usage.time(),
    }
}
