//! What the history costs mail, and how fast it answers.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use bloomgate::engine::entry_key;
use bloomgate::history::{CountUpdate, Event, History, Limits, Time};
use bloomgate::list::parse_entry;
use bloomgate::verdict::Reference;

use crate::bench::{Bench, MILLION};
use crate::command::{Timed, Usage, median_run};
use crate::figures::{Unit, count};
use crate::load::{Load, Sample};
use crate::protocol::{Protocol, Transport};
use crate::report::Report;
use crate::row::Row;
use crate::support::hits::{event, record};

const LIMITS: Limits = Limits { keep: Duration::from_hours(30 * 24), max_bytes: 4 << 30 };
/// Few enough that the queue sheds none.
const HITS_PER_WRITE: u64 = 10_000;

pub const HISTORY: Row = Row {
    name: "history",
    title: "What the history costs",
    about: "Policy requests on 1M entries, one in ten a hit, with the history on and off.",
    measure: cost,
};

fn cost(bench: &Bench, report: &mut Report) -> Result<()> {
    let list = bench.mailboxes(MILLION);
    let load = Load::new(Protocol::Policy, list.queries());
    report.table(&["Socket", "History"], &Sample::COLUMNS);
    for (transport, socket) in [(Transport::Unix, "Unix"), (Transport::Inet, "TCP")] {
        let state = bench.folder()?;
        let daemon =
            || anyhow::Ok(bench.daemon(&[bench.index(list)?], &[load.protocol]).over(transport));
        let on = daemon()?.state(state.path()).serve(load)?;
        let off = daemon()?.without_history().serve(load)?;
        let [with, without] = bench.compare([(&on, load), (&off, load)])?;
        let status =
            bench.bloomgate("status").flag("--state", state.path()).arg("--json").json()?;
        let history = &status["history"];
        ensure!(
            history["shed"] == 0 && history["oldest"].is_string(),
            "hits were not kept: {history}"
        );
        report.line(&[socket, "on"], with.cells());
        report.line(&[socket, "off"], without.cells());
        let measure = format!("With history, {socket}: share of the policy rate without");
        report.at_least(&measure, Unit::Percent, with.rate / without.rate, 0.95);
    }
    Ok(())
}

fn command(bench: &Bench, name: &str, state: &Path) -> Timed {
    bench.bloomgate(name).flag("--config", state.join("bloomgate.toml"))
}

pub const HITS: Row = Row {
    name: "hits",
    title: "Searching the history",
    about: "The commands that read the history. Its default `max_size` holds about 10M hits.",
    measure: search,
};

fn search(bench: &Bench, report: &mut Report) -> Result<()> {
    let (hits, state) = (bench.scaled(10 * MILLION), bench.folder()?);
    fs::write(state.path().join("bloomgate.toml"), "state_dir = '.'")?;
    let history = History::new(state.path(), LIMITS, None);
    let reference = |number| Reference(fastrand::Rng::with_seed(number).u64(..1 << 40));
    for number in 0..hits {
        let event = event(number, fastrand::u64(..MILLION), Time::now());
        record(&history, &Event { reference: reference(number), ..event });
        if number % HITS_PER_WRITE == 0 {
            history.maintain();
        }
    }
    history.maintain();
    let status = history.status();
    ensure!(status.shed == 0 && status.error.is_none(), "hits were not kept: {status:?}");

    let ask =
        |name, args: &[&str]| command(bench, name, state.path()).args(args).arg("--json").search();
    let (of, mut slowest) = (count(hits), 0f64);
    report.table(&[&format!("Command, on {of} hits")], &Usage::COLUMNS);
    for (which, number) in [("oldest", 0), ("middle", hits / 2), ("newest", hits - 1)] {
        let explain = ask("explain", &["--ref", &reference(number).to_string()]);
        let found = explain.json()?["decisions"].to_string();
        ensure!(found.contains(&format!("\"u{number}@")), "hit {number} was not found");
        let usage = median_run(|| explain.run())?;
        slowest = slowest.max(usage.seconds);
        report.line(&[&format!("explain --ref, the {which}")], usage.cells());
    }
    let (text, totals) = (ask("hits", &["u0@"]), ask("report", &[]));
    ensure!(text.json()?["hits"][0]["reference"] == reference(0).to_string(), "u0@ was not found");
    ensure!(totals.json()?["blocked"] == hits, "the report is wrong");
    report.line(&["hits, a text that only the oldest has"], text.run()?.cells());
    report.line(&["report"], totals.run()?.cells());
    report.at_most(&format!("A ref among {of} hits, whole command"), Unit::Seconds, slowest, 0.05);
    report.table(&["History"], &["On disk", "For each hit"]);
    let sizes = [Unit::Bytes.show(status.bytes as f64), format!("{} bytes", status.bytes / hits)];
    report.line(&[&format!("{of} hits")], sizes);
    Ok(())
}

pub const UNUSED: Row = Row {
    name: "unused",
    title: "Unused entries",
    about: "`unused` prints into a pipe. One entry in twenty has matched.",
    measure: unused,
};

fn unused(bench: &Bench, report: &mut Report) -> Result<()> {
    let (list, state) = (bench.mailboxes(100 * MILLION), bench.folder()?);
    let settings =
        format!("state_dir = '.'\n[[list]]\nname = 'block'\nsource = {:?}", bench.index(list)?);
    fs::write(state.path().join("bloomgate.toml"), settings)?;
    let (history, used) = (History::new(state.path(), LIMITS, None), list.entries / 20);
    for number in 0..used {
        let mut line = String::new();
        list.shape.push_entry(number * 20, &mut line);
        let entry = parse_entry(&line).map_err(|problem| anyhow::anyhow!("{problem}"))?;
        let matched = &[entry_key("block", &entry)];
        history.record(CountUpdate { transaction: None, matched, outcome: None }, None);
        if number % HITS_PER_WRITE == 0 {
            history.maintain();
        }
    }
    history.maintain();

    let usage = command(bench, "unused", state.path()).counted().cap(600.0).run()?.finished()?;
    // One line tells the period, and one sums up.
    let printed = fs::read_to_string(bench.output())?.trim().parse::<u64>()? - 2;
    ensure!(printed == list.entries - used, "{printed} entries were called unused");
    let name =
        format!("unused, {} entries of which {} have matched", count(list.entries), count(used));
    report.table(&["Command"], &Usage::COLUMNS);
    report.line(&[&name], usage.cells());
    report.at_most(&format!("{name}: time"), Unit::Seconds, usage.seconds, 60.0);
    report.at_most(&format!("{name}: memory"), Unit::Bytes, usage.peak_bytes, (1u64 << 30) as f64);
    Ok(())
}
