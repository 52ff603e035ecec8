//! How the time of each command grows with the list.

use std::fs::File;
use std::io::{BufRead, BufReader};

use anyhow::{Result, ensure};

use crate::bench::{Bench, MILLION, THOUSAND};
use crate::command::{Usage, typical};
use crate::lists::{List, Query};
use crate::report::{Report, Unit, count};

type Command = fn(&Bench, List) -> Result<Usage>;

enum Expected {
    Instant,
    Linear,
}

/// Each with the number of sizes at which it is run. `lint` would take minutes at the last.
const COMMANDS: [(&str, Command, Expected, usize); 5] = [
    ("check, one address", |bench, list| ask_once(bench, list, "check"), Expected::Instant, 4),
    ("explain", |bench, list| ask_once(bench, list, "explain"), Expected::Instant, 4),
    ("check, 1M addresses", check_many, Expected::Linear, 4),
    ("export", export, Expected::Linear, 4),
    ("lint", lint, Expected::Linear, 3),
];

pub fn growth(bench: &Bench, report: &mut Report) -> Result<()> {
    let lists = [THOUSAND, MILLION, 10 * MILLION, 100 * MILLION].map(|size| bench.mailboxes(size));
    let titles = lists.map(|list| format!("{} entries", count(list.entries)));
    report.table(&["Time, and peak memory"], &titles.each_ref().map(String::as_str));
    for (name, command, expected, sizes) in COMMANDS {
        let usages = lists[..sizes].iter().map(|list| command(bench, *list));
        let usages = usages.collect::<Result<Vec<_>>>()?;
        let cells = usages.iter().map(|usage| usage.cells());
        let cells = cells.map(|[time, _, memory]| format!("{time}, {memory}"));
        report.line(&[name], cells.chain(lists[sizes..].iter().map(|_| "not run".into())));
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
    typical(|| command.run())
}

fn check_many(bench: &Bench, list: List) -> Result<Usage> {
    let index = bench.index(list)?;
    typical(|| bench.check(bench.check_command(&index), list.queries(), bench.scaled(MILLION)))
}

fn export(bench: &Bench, list: List) -> Result<Usage> {
    let export = bench.bloomgate("export").flag("--state", bench.scratch.join("state"));
    let export = export.arg(bench.index(list)?);
    let usage = typical(|| export.run()?.finished())?;
    let (mut output, mut lines) = (BufReader::new(File::open(bench.output())?), 0);
    while output.skip_until(b'\n')? > 0 {
        lines += 1;
    }
    ensure!(lines == list.entries, "export printed {lines} of {} entries", list.entries);
    Ok(usage)
}

/// The lists are faultless, so any finding fails the row.
fn lint(bench: &Bench, list: List) -> Result<Usage> {
    let lint = bench.bloomgate("lint").flag("--state", bench.scratch.join("state"));
    let lint = lint.arg(bench.text(list)?);
    typical(|| lint.run()?.finished())
}
