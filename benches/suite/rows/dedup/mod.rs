//! Exact `dedup` and `count` beside other tools, from a file to a file.

pub mod approximate;
mod data;
mod tools;

use std::fs;

use anyhow::{Result, ensure};

use crate::bench::{Bench, MILLION};
use crate::command::{End, Usage, median_run};
use crate::figures::count;
use crate::report::Report;
use crate::row::Row;
use data::{Data, Digest};
use tools::{Job, Peer, Task};

/// The fastest peer, with any memory, should take this many times as long as bloomgate.
const GOAL: f64 = 2.0;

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
    report.table(&["Job"], &["bloomgate", "sort", "awk", "DuckDB"]);
    for lines in [10 * MILLION, 100 * MILLION].map(|lines| bench.scaled(lines)) {
        for repeats in [0, 50, 99] {
            let data = Data::generate(bench, lines, repeats)?;
            for task in [Task::Dedup, Task::Count] {
                let label = format!("{}, {} lines, {repeats}% repeats", task.name(), count(lines));
                Comparison { bench, data: &data, task }.run(&label, report)?;
            }
        }
    }
    Ok(())
}

/// One task on one input, for bloomgate and each peer.
struct Comparison<'a> {
    bench: &'a Bench,
    data: &'a Data,
    task: Task,
}

impl Comparison<'_> {
    fn run(&self, label: &str, report: &mut Report) -> Result<()> {
        let ours = self.time(None, 300.0)?.finished()?;
        let peers = [Peer::Sort, Peer::Awk, Peer::Duckdb]
            .map(|peer| self.time(Some(peer), ours.seconds * GOAL * 1.1));
        let peers = peers.into_iter().collect::<Result<Vec<_>>>()?;
        report.line(&[label], [&ours].into_iter().chain(&peers).map(|run| run.time_and_memory()));
        let fitting = peers.iter().filter(|run| run.end != End::OutOfMemory);
        if let Some(&fastest) = fitting.min_by(|a, b| a.seconds.total_cmp(&b.seconds)) {
            report.faster(&format!("{label}, against the fastest peer"), ours, fastest, GOAL);
        }
        Ok(())
    }

    /// Runs a peer, or else bloomgate, and checks its result.
    fn time(&self, peer: Option<Peer>, cap_seconds: f64) -> Result<Usage> {
        median_run(|| {
            let folder = self.bench.folder()?;
            let (input, temporary_dir) = (self.data.path.as_path(), folder.path());
            let job = Job { bench: self.bench, task: self.task, input, temporary_dir };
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
