//! What the history costs mail, and how fast it answers.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use bloomgate::engine::entry_key;
use bloomgate::history::{CountUpdate, Event, History, Limits, Time};
use bloomgate::list::parse_entry;
use bloomgate::verdict::Reference;

use crate::bench::{Bench, GIBIBYTE, MILLION, THOUSAND};
use crate::command::{Timed, Usage, median_run};
use crate::figures::{Unit, count};
use crate::lists::List;
use crate::load::{Load, Sample};
use crate::protocol::{Protocol, Transport};
use crate::report::Report;
use crate::row::Row;
use crate::support::hits::{event, record};

const LIMITS: Limits = Limits { keep: Duration::from_hours(30 * 24), max_bytes: 4 << 30 };
/// The hits between two writes: few enough that the queue drops none.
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
        let off = daemon()?.settings("history.keep = '0s'").serve(load)?;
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
    let sizes = [THOUSAND, MILLION, 10 * MILLION].map(|hits| bench.scaled(hits));
    let titles = sizes.map(|hits| format!("{} hits", count(hits)));
    let runs = sizes.iter().map(|hits| search_among(bench, *hits)).collect::<Result<Vec<_>>>()?;
    report.table(&["Time, and peak memory"], &titles.each_ref().map(String::as_str));
    let names = ["explain --ref", "hits, a text that only the oldest has", "report", "forget"];
    for (place, name) in names.into_iter().enumerate() {
        report.line(&[name], runs.iter().map(|(usages, _)| usages[place].time_and_memory()));
    }
    let for_each_hit = runs.iter().zip(sizes).map(|((_, bytes), hits)| bytes / hits);
    report.line(&["On disk, for each hit"], for_each_hit.map(|bytes| format!("{bytes} bytes")));
    let measure = format!("A ref among {}, whole command", titles[2]);
    report.at_most(&measure, Unit::Seconds, runs[2].0[0].seconds, 0.05);
    Ok(())
}

/// Times the four commands on a history of this many hits, and also returns its bytes on disk.
/// `explain --ref` counts with its slowest of the oldest, the middle and the newest hit.
fn search_among(bench: &Bench, hits: u64) -> Result<([Usage; 4], u64)> {
    let state = bench.folder()?;
    fs::write(state.path().join("bloomgate.toml"), "state_dir = '.'")?;
    let history = History::new(state.path(), LIMITS, None);
    let reference = |number| Reference(fastrand::Rng::with_seed(number).u64(..1 << 40));
    let domain = |number| reference(number).0 % MILLION;
    for number in 0..hits {
        let event = event(number, domain(number), Time::now());
        record(&history, &Event { reference: reference(number), ..event });
        if number % HITS_PER_WRITE == 0 {
            history.maintain();
        }
    }
    history.maintain();
    let status = history.status();
    ensure!(status.shed == 0 && status.error.is_none(), "hits were not kept: {status:?}");
    drop(history);

    // Returns the command's cost and its JSON.
    let run = |name, args: &[&str]| {
        let command = command(bench, name, state.path()).args(args).arg("--json").search();
        let usage = median_run(|| command.run()?.finished())?;
        anyhow::Ok((
            usage,
            serde_json::from_slice::<serde_json::Value>(&fs::read(bench.output())?)?,
        ))
    };
    let mut explains = Vec::new();
    for number in [0, hits / 2, hits - 1] {
        let (usage, found) = run("explain", &["--ref", &reference(number).to_string()])?;
        let found = found["decisions"].to_string();
        ensure!(found.contains(&format!("\"u{number}@")), "hit {number} was not found");
        explains.push(usage);
    }
    explains.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    let (search, found) = run("hits", &["u0@"])?;
    ensure!(found["hits"][0]["reference"] == reference(0).to_string(), "u0@ was not found");
    let (report, totals) = run("report", &[])?;
    ensure!(totals["blocked"] == hits, "the report is wrong");
    let forget = command(bench, "forget", state.path()).arg(format!("u0@d{}.test", domain(0)));
    let forget = forget.run()?.finished()?;
    let (_, left) = run("hits", &[&reference(0).to_string()])?;
    ensure!(left["hits"][0].is_null(), "u0@ was not forgotten");
    Ok(([explains[2], search, report, forget], status.bytes))
}

pub const UNUSED: Row = Row {
    name: "unused",
    title: "Unused entries",
    about: "`unused` prints into a pipe. One entry in twenty has matched.",
    measure: unused,
};

fn unused(bench: &Bench, report: &mut Report) -> Result<()> {
    let lists = [THOUSAND, MILLION, 100 * MILLION].map(|entries| bench.mailboxes(entries));
    let usages = lists.iter().map(|list| unused_in(bench, *list)).collect::<Result<Vec<_>>>()?;
    report.table_by_size(&["Time, and peak memory"], &lists.map(|list| list.entries), &[]);
    report.line(&["unused"], usages.iter().map(|usage| usage.time_and_memory()));
    let name = format!("unused, {} entries", count(lists[2].entries));
    report.at_most(&format!("{name}: time"), Unit::Seconds, usages[2].seconds, 60.0);
    report.at_most(&format!("{name}: memory"), Unit::Bytes, usages[2].peak_bytes, GIBIBYTE);
    Ok(())
}

fn unused_in(bench: &Bench, list: List) -> Result<Usage> {
    let state = bench.folder()?;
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
    Ok(usage)
}
