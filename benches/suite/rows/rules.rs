//! What many lists, patterns and lists per mailbox cost.

use std::fs;

use anyhow::Result;

use crate::bench::{Bench, MILLION, THOUSAND, generate};
use crate::command::Usage;
use crate::figures::Unit;
use crate::lists::{List, Queries, Shape, push_alias_row};
use crate::load::{Load, Sample};
use crate::protocol::Protocol;
use crate::report::Report;
use crate::row::Row;
use crate::server::Server;

pub const LISTS: Row = Row {
    name: "lists",
    title: "Many lists",
    about: "The same 1M entries, in one list or in a hundred.",
    measure: many_lists,
};

fn many_lists(bench: &Bench, report: &mut Report) -> Result<()> {
    let whole = bench.mailboxes(MILLION);
    let entries = whole.entries / 100;
    let parts = (0..100).map(|n| bench.text(List { first: n * entries, entries, ..whole }));
    let parts = parts.collect::<Result<Vec<_>>>()?;
    rate_table(report);
    for protocol in [Protocol::Milter, Protocol::Policy] {
        let load = Load::new(protocol, List { entries: 100 * entries, ..whole }.queries());
        let (one, many) = (bench.serve(load)?, bench.daemon(&parts, &[protocol]).serve(load)?);
        let share =
            rate_share(bench, report, [("1 list", &one, load), ("100 lists", &many, load)])?;
        let measure = format!("100 lists: share of the {} rate with one", protocol.flag());
        report.at_least(&measure, Unit::Percent, share, 0.8);
    }
    Ok(())
}

pub const PATTERNS: Row = Row {
    name: "patterns",
    title: "Patterns",
    about: "Patterns beside 1M plain entries. Half are globs and half regexes.",
    measure: patterns,
};

fn patterns(bench: &Bench, report: &mut Report) -> Result<()> {
    let (list, patterns) = (bench.mailboxes(MILLION), bench.list(Shape::Patterns, 10 * THOUSAND));
    let [load, matching] = [list, patterns].map(|it| Load::new(Protocol::Milter, it.queries()));
    let both = bench.daemon(&[bench.index(list)?, bench.text(patterns)?], &[load.protocol]);
    let (without, with) = (bench.serve(load)?, both.serve(load)?);
    rate_table(report);
    let runs = [("no patterns", &without, load), ("10,000 patterns, none matching", &with, load)];
    let missing = rate_share(bench, report, runs)?;
    let runs =
        [("no patterns", &without, load), ("10,000 patterns, a tenth matching", &with, matching)];
    let matching = rate_share(bench, report, runs)?;
    let measure = "10,000 patterns: least share of the milter rate with none";
    report.at_least(measure, Unit::Percent, missing.min(matching), 0.7);
    Ok(())
}

pub const SCOPED: Row = Row {
    name: "scoped",
    title: "Lists per mailbox",
    about: "Policy requests on entries with `recipient=`. Half of the clean queries pair a listed \
        sender with a known recipient who has not listed it, which the attribute filters cannot \
        rule out. With aliases, two queries in three name an alias, and each of those costs one \
        read of the alias table.",
    measure: scoped,
};

fn scoped(bench: &Bench, report: &mut Report) -> Result<()> {
    let lists = [Shape::Mailboxes, Shape::Scoped].map(|shape| bench.list(shape, 100 * MILLION));
    let [plain_load, load] = lists.map(|list| Load::new(Protocol::Policy, list.queries()));
    let usage = bench.compile(lists[1], "bloom")?;
    // No other row needs this text or its index, and they take over 10 GB.
    fs::remove_file(bench.text(lists[1])?)?;
    let (plain, scoped) = (bench.serve(plain_load)?, bench.serve(load)?);
    let table = generate(bench.scratch.join("virtual"), lists[1].aliases(), push_alias_row)?;
    let by_alias = Load::new(Protocol::Policy, Queries { has_aliases: true, ..load.queries });
    let with_aliases = bench
        .daemon(&[bench.index(lists[1])?], &[load.protocol])
        .settings(format!("recipients.aliases = {table:?}"));
    let with_aliases = with_aliases.serve(by_alias)?;
    fs::remove_file(bench.index_path(lists[1], "bloom"))?;

    rate_table(report);
    let runs = [("100M plain entries", &plain, plain_load), ("1M mailboxes × 100", &scoped, load)];
    let aliased =
        [runs[0], ("with 2 aliases each, which get 2/3 of the mail", &with_aliases, by_alias)];
    let (share, with_aliases_share) =
        (rate_share(bench, report, runs)?, rate_share(bench, report, aliased)?);
    report.at_most(
        "1M mailboxes × 100: resident memory",
        Unit::Bytes,
        scoped.resident_bytes(),
        300e6,
    );
    report.at_least(
        "1M mailboxes × 100: share of the plain policy rate",
        Unit::Percent,
        share,
        0.7,
    );
    let measure = "The same with 2 aliases each: resident memory";
    report.at_most(measure, Unit::Bytes, with_aliases.resident_bytes(), 300e6);
    let measure = "The same with 2 aliases each: share of the plain policy rate";
    report.at_least(measure, Unit::Percent, with_aliases_share, 0.8);
    report.table(&["Compile"], &Usage::COLUMNS);
    report.line(&["1M mailboxes × 100"], usage.cells());
    Ok(())
}

pub fn rate_table(report: &mut Report) {
    report.table(&["Protocol", "Loaded"], &[&Sample::COLUMNS[..], &["Resident memory"]].concat());
}

/// Adds both runs to a [`rate_table`], and returns the second server's rate as a share of the first's.
pub fn rate_share(
    bench: &Bench,
    report: &mut Report,
    runs: [(&str, &Server, Load); 2],
) -> Result<f64> {
    let samples = bench.compare(runs.map(|(_, server, load)| (server, load)))?;
    for ((name, server, load), sample) in runs.iter().zip(samples) {
        let memory = Unit::Bytes.show(server.resident_bytes());
        report.line(&[load.protocol.flag(), name], sample.cells().into_iter().chain([memory]));
    }
    Ok(samples[1].rate / samples[0].rate)
}
