//! How the time of each command grows with the list.

use std::fs;

use anyhow::{Result, ensure};

use crate::bench::{Bench, MILLION, THOUSAND};
use crate::command::{Timed, Usage, median_run};
use crate::figures::Unit;
use crate::lists::{List, Query};
use crate::load::Load;
use crate::protocol::Protocol;
use crate::report::Report;
use crate::row::Row;

const LIVE_ENTRY: &str = "someone@live.test";
const ADD: &[&str] = &["add", LIVE_ENTRY];
const REMOVE: &[&str] = &["remove", LIVE_ENTRY];

/// Commands to a daemon: the title, a command that prepares each run, and the one that is timed.
const TO_DAEMON: [(&str, &[&str], &[&str]); 6] = [
    ("status", ADD, &["status"]),
    ("doctor", ADD, &["doctor"]),
    ("reload, nothing changed", ADD, &["reload"]),
    ("remove", ADD, REMOVE),
    ("add", REMOVE, ADD),
    ("undo", REMOVE, &["undo"]),
];

type Measure = fn(&Bench, List) -> Result<Usage>;

/// Commands whose time may grow in proportion to the list.
const LINEAR: [(&str, Measure); 6] = [
    ("check, 1M addresses", check_many),
    ("export", export),
    ("forget", forget),
    ("lint", lint),
    ("dedup", dedup),
    ("count", count_lines),
];

pub const COMMANDS: Row = Row {
    name: "commands",
    title: "Commands by size",
    about: "`lint`, `dedup` and `count` read the text. `check`, `explain` and `export` open a \
        compiled index. The others talk to a daemon that serves the list. `export` and `dedup` \
        print into a pipe.",
    measure: growth,
};

fn growth(bench: &Bench, report: &mut Report) -> Result<()> {
    let lists = [THOUSAND, MILLION, 10 * MILLION, 100 * MILLION].map(|size| bench.mailboxes(size));
    report.table_by_size(&["Time, and peak memory"], &lists.map(|list| list.entries), &[]);
    let quick =
        lists.iter().map(|list| quick_commands(bench, *list)).collect::<Result<Vec<_>>>()?;
    for (place, (name, largest)) in quick[3].iter().enumerate() {
        report.line(&[name], quick.iter().map(|usages| usages[place].1.time_and_memory()));
        report.at_most(&format!("{name}: time at 100M"), Unit::Seconds, largest.seconds, 0.1);
    }
    for (name, command) in LINEAR {
        let usages = lists.iter().map(|list| command(bench, *list)).collect::<Result<Vec<_>>>()?;
        report.line(&[name], usages.iter().map(|usage| usage.time_and_memory()));
        let steps = usages[1..].windows(2).map(|pair| pair[1].seconds / pair[0].seconds);
        let measure = format!("{name}: most that ten times the entries cost");
        report.at_most(&measure, Unit::Times, steps.fold(0.0, f64::max), 12.0);
    }
    Ok(())
}

/// Times the commands that should take no longer with a larger list.
fn quick_commands(bench: &Bench, list: List) -> Result<Vec<(&'static str, Usage)>> {
    let mut usages = vec![
        ("check, one address", ask_once(bench, list, "check")?),
        ("explain", ask_once(bench, list, "explain")?),
    ];
    let (state, load) = (bench.folder()?, Load::new(Protocol::Policy, list.queries()));
    let daemon = bench.daemon(&[bench.index(list)?], &[load.protocol]).state(state.path());
    let _daemon = daemon.serve(load)?;
    let run = |words: &[&str]| {
        let command = bench.bloomgate(words[0]).args(&words[1..]).flag("--state", state.path());
        command.search().run()?.finished()
    };
    for (name, before, timed) in TO_DAEMON {
        usages.push((
            name,
            median_run(|| run(ADD).and_then(|_| run(before)).and_then(|_| run(timed)))?,
        ));
    }
    Ok(usages)
}

fn ask_once(bench: &Bench, list: List, command: &str) -> Result<Usage> {
    let mut query = Query::default();
    list.queries_with(100).fill(0, &mut query);
    let command = bench.bloomgate(command).flag("--state", bench.scratch.join("state"));
    let command =
        command.flag("--list", bench.index(list)?).args(["--json", &query.value]).search();
    ensure!(command.json()?["verdict"] == "block", "wrong verdict: {} passed", query.value);
    median_run(|| command.run())
}

fn check_many(bench: &Bench, list: List) -> Result<Usage> {
    let index = bench.index(list)?;
    median_run(|| bench.check(bench.check_command(&index), list.queries(), bench.scaled(MILLION)))
}

fn export(bench: &Bench, list: List) -> Result<Usage> {
    let export = bench.bloomgate("export").flag("--state", bench.scratch.join("state"));
    let export = export.arg(bench.index(list)?);
    prints_number_of_entries(bench, &export.counted(), list)
}

/// `forget` searches the list for an address that it does not hold.
fn forget(bench: &Bench, list: List) -> Result<Usage> {
    let forget = bench.bloomgate("forget").arg(LIVE_ENTRY);
    let (state, load) = (bench.folder()?, Load::new(Protocol::Policy, list.queries()));
    let daemon = bench.daemon(&[bench.index(list)?], &[load.protocol]).state(state.path());
    let (_daemon, forget) = (daemon.serve(load)?, forget.flag("--state", state.path()));
    median_run(|| forget.run()?.finished())
}

/// `dedup` must print every line, since no entry of a generated list repeats.
fn dedup(bench: &Bench, list: List) -> Result<Usage> {
    prints_number_of_entries(
        bench,
        &bench.bloomgate("dedup").arg(bench.text(list)?).counted(),
        list,
    )
}

fn count_lines(bench: &Bench, list: List) -> Result<Usage> {
    prints_number_of_entries(bench, &bench.bloomgate("count").arg(bench.text(list)?), list)
}

fn prints_number_of_entries(bench: &Bench, command: &Timed, list: List) -> Result<Usage> {
    let usage = median_run(|| command.run()?.finished())?;
    let printed = fs::read_to_string(bench.output())?;
    ensure!(printed.trim().parse() == Ok(list.entries), "{printed} of {} entries", list.entries);
    Ok(usage)
}

/// The lists are faultless, so any finding fails the row.
fn lint(bench: &Bench, list: List) -> Result<Usage> {
    let lint = bench.bloomgate("lint").flag("--state", bench.scratch.join("state"));
    let lint = lint.arg(bench.text(list)?);
    median_run(|| lint.run()?.finished())
}
