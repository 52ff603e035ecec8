//! Inputs that nothing was tuned for.

use std::fs;

use anyhow::{Context, Result, ensure};

use crate::bench::{Bench, MILLION, generate};
use crate::command::median_run;
use crate::figures::Unit;
use crate::lists::Shape;
use crate::load::{Load, Sample};
use crate::protocol::Protocol;
use crate::report::Report;
use crate::row::Row;

pub const INPUTS: Row = Row {
    name: "inputs",
    title: "Unusual senders",
    about: "Lists and senders of unusual shapes. The rate is the milter's.",
    measure: unusual,
};

fn unusual(bench: &Bench, report: &mut Report) -> Result<()> {
    let lines = bench.scaled(MILLION);
    let columns = [&["Compile 1M", "check 1M"][..], &Sample::COLUMNS].concat();
    report.table(&["Input"], &columns);
    for (name, shape, percent, protocol) in [
        ("The usual", Shape::Mailboxes, 10, Protocol::Milter),
        ("Every sender listed", Shape::Mailboxes, 100, Protocol::Milter),
        ("60 kB of headers, hit in From", Shape::Mailboxes, 10, Protocol::MilterBigHeaders),
        ("Addresses of 200 bytes", Shape::Long, 10, Protocol::Milter),
        ("Unicode on both sides of the @", Shape::Unicode, 10, Protocol::Milter),
        ("Senders 8 labels below the entry", Shape::DeepSubdomains, 10, Protocol::Milter),
        ("One domain holds every entry", Shape::OneDomain, 10, Protocol::Milter),
    ] {
        let list = bench.list(shape, MILLION);
        let load = Load::new(protocol, list.queries_with(percent));
        let (compile, index) = (median_run(|| bench.compile(list, "bloom"))?, bench.index(list)?);
        let check = median_run(|| bench.check(bench.check_command(&index), load.queries, lines))?;
        let [sample] = bench.compare([(&bench.serve(load)?, load)])?;
        report.line(&[name], [compile.time(), check.time()].into_iter().chain(sample.cells()));
    }
    Ok(())
}

pub const REAL: Row = Row {
    name: "real",
    title: "Published lists",
    about: "Lists of disposable and free-mail domains, each named after its project.",
    measure: real,
};

/// Each list must block a sender at every domain that it holds.
fn real(bench: &Bench, report: &mut Report) -> Result<()> {
    if !bench.real_lists.is_empty() {
        report.table(&["List"], &["Entries", "Lines skipped", "Compile", "check, all listed"]);
    }
    let (index, lines) = (bench.scratch.join("real"), bench.scaled(MILLION));
    for path in &bench.real_lists {
        let compile = bench.bloomgate("compile").arg(path).flag("-o", &index).arg("--json");
        let (summary, compiling) = (compile.json()?, median_run(|| compile.run())?);
        let skipped = summary["skipped"].as_object().into_iter().flat_map(|causes| causes.values());
        let skipped: u64 = skipped.filter_map(|cause| cause["count"].as_u64()).sum();

        let export =
            bench.bloomgate("export").flag("--state", &bench.scratch).arg(&index).text()?;
        let is_domain =
            |line: &&str| !line.contains(['@', '*', '/', ' ']) && line.find('.') > Some(0);
        let domains: Vec<&str> = export.lines().filter(is_domain).collect();
        ensure!(!domains.is_empty(), "{} holds no plain domain", path.display());
        let senders = generate(bench.scratch.join("senders"), 0..lines, |n, line| {
            line.extend(["news@", domains[n as usize % domains.len()]]);
        })?;
        let check = bench.check_command(&index).piped_from(&senders).search();
        let blocked = check.text()?.lines().filter(|line| line.starts_with("block\t")).count();
        ensure!(blocked as u64 == lines, "{} blocks {blocked} of {lines}", path.display());
        let rate = Unit::PerSecond.show(lines as f64 / median_run(|| check.run())?.seconds);
        fs::remove_file(senders)?;

        let name = path.strip_prefix(path.ancestors().nth(2).unwrap_or("".as_ref()))?;
        let figures = [summary["entries"].to_string(), skipped.to_string(), compiling.time(), rate];
        report.line(&[name.to_str().context("a list's name is not UTF-8")?], figures);
    }
    Ok(())
}
