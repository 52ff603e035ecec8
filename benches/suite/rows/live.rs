//! Entries added at run time, on one machine and in a fleet.

use std::fs;
use std::net::TcpStream;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::rules::{rate_share, rate_table};
use crate::bench::{Bench, MILLION, THOUSAND};
use crate::command::{Timed, Usage, median_run};
use crate::figures::{Unit, quantile};
use crate::lists::{List, Query};
use crate::load::Load;
use crate::protocol::{Protocol, loopback};
use crate::report::Report;
use crate::row::Row;
use crate::server::Server;
use crate::support::free_port;

/// Live entries are numbered from here, clear of those in files.
const FIRST: u64 = 1 << 32;
const TIMEOUT: Duration = Duration::from_secs(10);

pub const LIVE: Row = Row {
    name: "live",
    title: "Live entries",
    about: "Adding live entries in bulk, and policy requests with them beside a file of 1M entries.",
    measure: entries,
};

fn entries(bench: &Bench, report: &mut Report) -> Result<()> {
    let (list, state) = (bench.mailboxes(MILLION), bench.folder()?);
    let load = Load::new(Protocol::Policy, list.queries());
    let daemon = bench.daemon(&[bench.index(list)?], &[load.protocol]).state(state.path());
    let (without, with) = (bench.serve(load)?, daemon.serve(load)?);

    let entries = bench.scaled(100 * THOUSAND);
    let mut times = Vec::new();
    for n in 0..10 {
        let text = bench.text(List { first: FIRST + n * entries, entries, ..list })?;
        times.push(add(bench, state.path()).piped_from(&text).run()?.finished()?.seconds);
    }
    report.at_most("Bulk add of 100,000, median of ten", Unit::Seconds, quantile(times, 0.5), 1.0);

    let live =
        Load::new(load.protocol, List { first: FIRST, entries: 10 * entries, ..list }.queries());
    rate_table(report);
    let runs =
        [("no live entries", &without, load), ("1M live entries, hits in the file", &with, load)];
    let in_file = rate_share(bench, report, runs)?;
    let runs =
        [("no live entries", &without, load), ("1M live entries, hits among them", &with, live)];
    let least = in_file.min(rate_share(bench, report, runs)?);
    report.at_least("1M live entries: least share of the policy rate", Unit::Percent, least, 0.9);

    let mut query = Query::default();
    live.queries.list.queries_with(100).fill(0, &mut query);
    let check =
        bench.bloomgate("check").flag("--state", state.path()).flag("--list", bench.index(list)?);
    let check = check.args(["--json", &query.value]).search();
    ensure!(check.json()?["list"] == "live", "wrong verdict: {} passed", query.value);
    report.table(&["Command"], &Usage::COLUMNS);
    report.line(&["check, one address, 1M live entries"], median_run(|| check.run())?.cells());
    Ok(())
}

pub const CHANGES: Row = Row {
    name: "changes",
    title: "Large changes of live entries",
    about: "Commands on a daemon whose live entries came in one change, of a thousand entries or of \
        the million that a change may hold. Each is run once, and the memory is that of the \
        command.",
    measure: large_changes,
};

fn large_changes(bench: &Bench, report: &mut Report) -> Result<()> {
    let (sizes, file) = ([THOUSAND, bench.scaled(MILLION)], bench.mailboxes(THOUSAND));
    let mut usages = Vec::new();
    for entries in sizes {
        let (state, list) = (bench.folder()?, List { first: FIRST, entries, ..file });
        let [in_file, live] = [file, list].map(|it| Load::new(Protocol::Policy, it.queries()));
        let daemon = bench.daemon(&[bench.index(file)?], &[live.protocol]).state(state.path());
        let daemon = daemon.serve(in_file)?;
        let command = |name| bench.bloomgate(name).flag("--state", state.path());
        let printed = || fs::read_to_string(bench.output());

        let add = command("add").piped_from(&bench.text(list)?).run()?.finished()?;
        live.run_for(&daemon, bench.turn_time())?;
        let listing = command("entries").counted().run()?.finished()?;
        ensure!(printed()?.trim().parse() == Ok(entries), "{} entries were listed", printed()?);
        let mut entry = String::new();
        list.shape.push_entry(FIRST, &mut entry);
        let history = command("entries").flag("--history", entry).text()?;
        let change = history.split(' ').next().unwrap_or_default();
        let forget = command("forget").arg("nobody@live.test").run()?.finished()?;
        let undo = command("undo").arg(change).run()?.finished()?;
        ensure!(command("entries").text()?.is_empty(), "`undo` has left entries");
        usages.push([add, listing, forget, undo]);
    }
    report.table_by_size(&["Time, and peak memory"], &sizes, &[]);
    for (place, name) in ["add", "entries", "forget", "undo"].into_iter().enumerate() {
        report.line(&[name], usages.iter().map(|usages| usages[place].time_and_memory()));
    }
    Ok(())
}

fn add(bench: &Bench, state: &Path) -> Timed {
    bench.bloomgate("add").flag("--state", state)
}

pub const FLEET: Row = Row {
    name: "fleet",
    title: "Fleet",
    about: "Three daemons share a Redis server on the same machine. The time runs from starting \
        `bloomgate add` until all three refuse the sender.",
    measure: fleet,
};

fn fleet(bench: &Bench, report: &mut Report) -> Result<()> {
    let (address, home) = (loopback(free_port()), bench.folder()?);
    let mut redis = Server::capped("redis-server");
    redis.args(["--bind", "127.0.0.1", "--port", &address.port().to_string()]);
    redis.args(["--appendonly", "yes", "--dir"]).arg(home.path());
    let _redis = Server::spawn("redis-server", &mut redis, Vec::new(), home)?;
    retry(|| Ok(TcpStream::connect(address)?)).context("redis-server does not answer")?;

    let list = bench.mailboxes(THOUSAND);
    let load = Load::new(Protocol::Policy, list.queries());
    let states = [bench.folder()?, bench.folder()?, bench.folder()?];
    let mut nodes = Vec::new();
    for state in &states {
        let daemon = bench.daemon(&[bench.index(list)?], &[load.protocol]).state(state.path());
        let node = daemon.fleet(&format!("redis://{address}")).start()?;
        // A node defers mail and refuses changes until it has joined.
        retry(|| load.ask_about_listed(&node, TIMEOUT))?;
        nodes.push(node);
        retry(|| add(bench, state.path()).arg("joined@fleet.test").run())?;
    }

    let mut times = Vec::new();
    for (n, state) in (0..300).zip(states.iter().cycle()) {
        let (change, mut entry) = (List { first: FIRST + n, entries: 1, ..list }, String::new());
        change.shape.push_entry(change.first, &mut entry);
        let (add, started) = (add(bench, state.path()).arg(entry), Instant::now());
        add.run()?.finished()?;
        for node in &nodes {
            retry(|| Load::new(load.protocol, change.queries()).ask_about_listed(node, TIMEOUT))?;
        }
        times.push(started.elapsed().as_secs_f64());
    }
    let figures = [0.5, 0.99, 1.0].map(|share| quantile(times.iter().copied(), share));
    report.at_most("A change reaches three nodes, p99", Unit::Seconds, figures[1], 0.1);
    report.headline();
    report.table(&["Changes"], &["Median", "p99", "Slowest"]);
    report.line(&[&times.len().to_string()], figures.map(|time| Unit::Seconds.show(time)));
    Ok(())
}

pub fn retry<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return Ok(value),
            Err(error) => ensure!(started.elapsed() < TIMEOUT, error),
        }
        thread::sleep(Duration::from_micros(200));
    }
}
