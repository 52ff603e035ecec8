//! Compiling plain lists, beside `postmap`.

use std::io::Write;
use std::time::Instant;

use anyhow::Result;

use crate::bench::{Bench, GIBIBYTE, MILLION, THOUSAND, write_whole};
use crate::command::{Usage, median_run};
use crate::figures::{Unit, count};
use crate::peers::{AccessTable, LARGE_MAP};
use crate::report::Report;
use crate::row::Row;

pub const COMPILE: Row = Row {
    name: "compile",
    title: "Compiling",
    about: "Compiling a plain list, which includes syncing and verifying the index. With its default \
        map size `postmap` starts again each time its `lmdb:` map is full, so it is shown with a \
        4 GB map too, which the other rows use.",
    measure: growth,
};

fn growth(bench: &Bench, report: &mut Report) -> Result<()> {
    report.table(&["Program", "Entries"], &[&Usage::COLUMNS[..], &["On disk"]].concat());
    let mut compile = |entries| -> Result<Usage> {
        let list = bench.mailboxes(entries);
        let usage = median_run(|| bench.compile(list, "bloom"))?;
        let size = Unit::Bytes.show(bench.index_path(list, "bloom").metadata()?.len() as f64);
        report.line(&["bloomgate", &count(list.entries)], usage.cells().into_iter().chain([size]));
        Ok(usage)
    };
    compile(THOUSAND)?;
    let (one, ten) = (compile(MILLION)?, compile(10 * MILLION)?);
    let hundred = compile(100 * MILLION)?;

    let list = bench.mailboxes(10 * MILLION);
    let table = AccessTable::of(bench, list)?;
    let stock = table.build("", ten.cap_to_prove(20.0))?;
    let tuned = table.build(LARGE_MAP, 300.0)?;
    for (name, usage) in [("postmap, default settings", stock), ("postmap, 4 GB map", tuned)] {
        report.line(&[name, &count(list.entries)], usage.cells().into_iter().chain(["".into()]));
    }
    report.faster("Compile 10M, against postmap with default settings", ten, stock, 20.0);
    report.at_most(
        "Compile 10M: time over that of 1M",
        Unit::Times,
        ten.seconds / one.seconds,
        12.0,
    );
    let growth = hundred.seconds / ten.seconds;
    report.at_most("Compile 100M: time over that of 10M", Unit::Times, growth, 12.0);
    report.at_most("Compile 100M: time", Unit::Seconds, hundred.seconds, 55.0);
    report.headline();
    report.at_most("Compile 100M: peak memory", Unit::Bytes, hundred.peak_bytes, GIBIBYTE);

    let (megabytes, started) = (bench.scaled(2_000_000) / THOUSAND, Instant::now());
    let block = vec![1; MILLION as usize];
    let fill = |out: &mut dyn Write| (0..megabytes).try_for_each(|_| out.write_all(&block));
    write_whole(&bench.scratch.join("filler"), |out| fill(out))?;
    let rate = Unit::Bytes.show((megabytes * MILLION) as f64 / started.elapsed().as_secs_f64());
    report.table(&["The disk"], &["Rate"]);
    report.line(&[&format!("Writing and syncing {megabytes} MB")], [rate + "/s"]);
    Ok(())
}
