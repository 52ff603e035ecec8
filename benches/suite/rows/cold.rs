//! Policy requests on an index that is in the page cache, and on one that is not.

use std::fs::File;

use anyhow::Result;
use rustix::fs::{Advice, fadvise};

use crate::bench::{Bench, MILLION};
use crate::command::{Usage, median_run};
use crate::figures::{Unit, count, quantile};
use crate::floor;
use crate::load::{self, Load, Sample};
use crate::protocol::Protocol;
use crate::report::Report;
use crate::row::Row;

const WARM_RUNS: usize = 5;

pub const COLD: Row = Row {
    name: "cold",
    title: "A cold page cache",
    about: "Policy requests on 100M entries, beside the floor. The warm share is the median of five \
        comparisons. For the cold one, `posix_fadvise` evicts the index before each turn, and no \
        query repeats, so nearly every hit reads the disk. The host of a virtual machine may \
        still have those blocks in its own cache.",
    measure,
};

fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    let list = bench.mailboxes(100 * MILLION);
    let (load, size) = (Load::new(Protocol::Policy, list.queries()), count(list.entries));
    let daemon = bench.serve(load)?;
    let floor = floor::start(bench, &daemon, load)?;
    report.table(&["Page cache", "Server"], &Sample::COLUMNS);
    let mut share = |cache: &str, [ours, theirs]: [Sample; 2]| {
        report.line(&[cache, daemon.name], ours.cells());
        report.line(&[cache, floor.name], theirs.cells());
        ours.rate / theirs.rate
    };

    let mut warm = Vec::new();
    for run in 1..=WARM_RUNS {
        warm.push(share(
            &format!("Warm, run {run}"),
            bench.compare([(&daemon, load), (&floor, load)])?,
        ));
    }
    let index = bench.index_path(list, "bloom");
    let evict = || anyhow::Ok(fadvise(File::open(&index)?, 0, None, Advice::DontNeed)?);
    // The first eviction frees gigabytes, which would disturb the turn after it.
    evict()?;
    let turns = load::alternate(&[&daemon, &floor], load::ROUNDS, |server| {
        evict()?;
        load.run_for(server, bench.turn_time())
    })?;
    let cold = share("Cold", turns.map(load::median));
    for (cache, share, goal) in [("cold", cold, 0.7), ("warm", quantile(warm, 0.5), 0.9)] {
        let measure = format!("Policy at {size}, {cache}: share of the floor's rate");
        report.at_least(&measure, Unit::Percent, share, goal);
        report.headline();
    }

    let lines = bench.scaled(MILLION);
    let check = median_run(|| {
        evict()?;
        bench.check(bench.check_command(&index), load.queries, lines)
    })?;
    report.table(&["Command, cold"], &Usage::COLUMNS);
    report.line(&[&format!("check, {} addresses", count(lines))], check.cells());
    Ok(())
}
