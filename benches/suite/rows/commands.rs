//! How the time of each command grows with the list.

use std::fs;

use anyhow::{Result, ensure};

use crate::bench::{Bench, MILLION, THOUSAND};
use crate::command::{Timed, Usage, median_run};
use crate::figures::{Unit, count};
use crate::lists::{List, Query};
use crate::load::Load;
use crate::protocol::Protocol;
use crate::report::Report;
use crate::row::Row;

type Command = fn(&Bench, List) -> Result<Usage>;

enum Expected {
    Instant,
    Linear,
}

const CASES: [(&str, Command, Expected); 12] = [
    ("check, one address", |bench, list| ask_once(bench, list, "check"), Expected::Instant),
    ("explain", |bench, list| ask_once(bench, list, "explain"), Expected::Instant),
    ("status", |bench, list| tell_daemon(bench, list, &["status"]), Expected::Instant),
    ("doctor", |bench, list| tell_daemon(bench, list, &["doctor"]), Expected::Instant),
    (
        "reload, nothing changed",
        |bench, list| tell_daemon(bench, list, &["reload"]),
        Expected::Instant,
    ),
    ("add", |bench, list| tell_daemon(bench, list, &["add", LIVE_ENTRY]), Expected::Instant),
    ("remove", |bench, list| tell_daemon(bench, list, &["remove", LIVE_ENTRY]), Expected::Instant),
    ("check, 1M addresses", check_many, Expected::Linear),
    ("export", export, Expected::Linear),
    ("lint", lint, Expected::Linear),
    ("dedup", dedup, Expected::Linear),
    ("count", count_lines, Expected::Linear),
];
const LIVE_ENTRY: &str = "someone@live.test";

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
    let titles = lists.map(|list| format!("{} entries", count(list.entries)));
    report.table(&["Time, and peak memory"], &titles.each_ref().map(String::as_str));
    for (name, command, expected) in CASES {
        let usages = lists.iter().map(|list| command(bench, *list)).collect::<Result<Vec<_>>>()?;
        let cells = usages.iter().map(|usage| usage.cells());
        report.line(&[name], cells.map(|[time, _, memory]| format!("{time}, {memory}")));
        match expected {
            Expected::Instant => {
                report.at_most(
                    &format!("{name}: time at 100M"),
                    Unit::Seconds,
                    usages[3].seconds,
                    0.1,
                );
            }
            Expected::Linear => {
                let steps = usages[1..].windows(2).map(|pair| pair[1].seconds / pair[0].seconds);
                let measure = format!("{name}: most that ten times the entries cost");
                report.at_most(&measure, Unit::Times, steps.fold(0.0, f64::max), 12.0);
            }
        }
    }
    Ok(())
}

fn ask_once(bench: &Bench, list: List, command: &str) -> Result<Usage> {
    let mut query = Query::default();
    list.queries_with(100).fill(0, &mut query);
    let command = bench.bloomgate(command).flag("--state", bench.scratch.join("state"));
    let command =
        command.flag("--list", bench.index(list)?).args(["--json", &query.sender]).search();
    ensure!(command.json()?["verdict"] == "block", "wrong verdict: {} passed", query.sender);
    median_run(|| command.run())
}

/// Each run starts with the live entry there if it is to be removed, and absent if not.
fn tell_daemon(bench: &Bench, list: List, words: &[&str]) -> Result<Usage> {
    let (state, load) = (bench.folder()?, Load::new(Protocol::Policy, list.queries()));
    let daemon = bench.daemon(&[bench.index(list)?], &[load.protocol]).state(state.path());
    let _daemon = daemon.serve(load)?;
    let run = |words: &[&str]| {
        bench
            .program(&bench.binary)
            .args(words)
            .flag("--state", state.path())
            .search()
            .run()?
            .finished()
    };
    median_run(|| {
        run(&["add", LIVE_ENTRY])?;
        if words[0] != "remove" {
            run(&["remove", LIVE_ENTRY])?;
        }
        run(words)
    })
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

/// No entry of a generated list repeats.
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
