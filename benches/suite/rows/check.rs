//! Bulk `check` beside `postmap -q` and `grep`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};

use anyhow::{Result, ensure};

use crate::bench::{Bench, MILLION};
use crate::command::{Timed, Usage, median_run};
use crate::figures::count;
use crate::lists::{Queries, Query};
use crate::peers::{AccessTable, LARGE_MAP};
use crate::report::Report;
use crate::row::Row;

pub const CHECK: Row = Row {
    name: "check",
    title: "Bulk check",
    about: "10M addresses from a pipe. `postmap -q` asks a finished table, so it is compared with \
        `check` on a compiled index. `grep -Fxf` reads the text, so it is compared with a \
        `check` that compiles the text first.",
    measure: beside_peers,
};

fn beside_peers(bench: &Bench, report: &mut Report) -> Result<()> {
    let lines = bench.scaled(10 * MILLION);
    report.table(&["Entries", "Listed", "Program"], &Usage::COLUMNS);
    for (entries, percent) in
        [(MILLION, 10), (10 * MILLION, 0), (10 * MILLION, 10), (10 * MILLION, 100)]
    {
        let list = bench.mailboxes(entries);
        let (queries, text, index) =
            (list.queries_with(percent), bench.text(list)?, bench.index(list)?);
        let ours = median_run(|| bench.check(bench.check_command(&index), queries, lines))?;
        let (size, share) = (count(list.entries), format!("{percent}%"));
        report.line(&[&size, &share, "bloomgate, index"], ours.cells());
        // Only the usual share of listed senders has a target.
        if percent != 10 {
            continue;
        }
        let from_text = median_run(|| {
            _ = fs::remove_dir_all(bench.scratch.join("state"));
            bench.check(bench.check_command(&text), queries, lines)
        })?;
        let table = AccessTable::of(bench, list)?.built()?;
        let postmap = table.postmap(LARGE_MAP)?.args(["-q", "-", &table.name()]);
        let postmap = run_peer(bench, postmap.cap(ours.cap_to_prove(10.0)), queries, lines)?;
        let grep = bench.program("grep").flag("-Fxf", &text).cap(from_text.cap_to_prove(2.0));
        let grep = run_peer(bench, grep, queries, lines)?;
        for (name, usage) in
            [("postmap -q", postmap), ("bloomgate, text", from_text), ("grep -Fxf", grep)]
        {
            report.line(&[&size, &share, name], usage.cells());
        }
        report.faster(&format!("check, list of {size}, against postmap -q"), ours, postmap, 10.0);
        report.faster(&format!("check, text list of {size}, against grep"), from_text, grep, 2.0);
    }
    Ok(())
}

/// Runs a peer, and checks that it has printed the listed senders, in order.
fn run_peer(bench: &Bench, peer: Timed, queries: Queries, lines: u64) -> Result<Usage> {
    let usage = peer.search().piped_from(&bench.questions(queries, lines)?).run()?;
    if !usage.was_stopped() {
        let mut printed = BufReader::new(File::open(bench.output())?).lines();
        let mut query = Query::default();
        for n in 0..lines {
            queries.fill(n, &mut query);
            if query.is_listed {
                let line = printed.next().transpose()?.unwrap_or_default();
                ensure!(line.starts_with(&query.value), "a peer missed {}", query.value);
            }
        }
        ensure!(printed.next().is_none(), "a peer found senders that are not listed");
    }
    Ok(usage)
}
