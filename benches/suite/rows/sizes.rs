//! Serving 100 million entries: rates, memory, the compact filter and reloads.

use std::fs;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::bench::{Bench, GIBIBYTE, MILLION, THOUSAND, point};
use crate::command::{Usage, median_run};
use crate::figures::{Unit, number_after};
use crate::load::{Load, Sample};
use crate::protocol::Protocol;
use crate::report::Report;
use crate::row::Row;
use crate::server::Server;

const HUGE: u64 = 100 * MILLION;
const RELOADS: usize = 20;

pub const SIZES: Row = Row {
    name: "sizes",
    title: "Rate and memory by size",
    about: "Senders are looked up through each protocol, in lists of each size. DNS is asked for \
        SHA-256 hashes.",
    measure: sizes,
};

fn sizes(bench: &Bench, report: &mut Report) -> Result<()> {
    use Protocol::{Dns, Http, Milter, Policy, Socketmap, TcpTable};
    let protocols = [Milter, Policy, Socketmap, TcpTable, Http, Dns];
    let lists = [THOUSAND, MILLION, HUGE].map(|entries| bench.mailboxes(entries));
    let mut daemons = Vec::new();
    for list in lists {
        let daemon = bench.daemon(&[bench.index(list)?], &protocols);
        daemons.push(daemon.serve(Load::new(Milter, list.queries()))?);
    }
    report.table_by_size(&["Rate, and CPU a request"], &lists.map(|list| list.entries), &[]);
    for protocol in protocols {
        let run = |n: usize| (&daemons[n], Load::new(protocol, lists[n].queries()));
        let samples: [Sample; 3] = bench.compare(std::array::from_fn(run))?;
        let cells = samples.map(Sample::cells).map(|[rate, _, cpu]| format!("{rate}, {cpu}"));
        report.line(&[protocol.flag()], cells);
        if protocol == Milter {
            let share = samples[2].rate / samples[0].rate;
            report.at_least("Milter at 100M: share of the rate at 1k", Unit::Percent, share, 0.9);
        }
    }
    let resident: Vec<f64> = daemons.iter().map(Server::resident_bytes).collect();
    report.line(&["Resident memory"], resident.iter().map(|bytes| Unit::Bytes.show(*bytes)));
    report.at_most("Resident memory, serving 100M", Unit::Bytes, resident[2], 230e6);
    report.headline();

    let asked = bench.ask_at_least(
        &daemons[2],
        Load::new(Protocol::HttpBatch, lists[2].queries()),
        10 * MILLION,
    )?;
    // The first wrong verdict would have ended the row.
    let measure = format!("Wrong verdicts in {} queries at 100M", Unit::Count.show(asked));
    report.at_most(&measure, Unit::Count, 0.0, 0.0);
    Ok(())
}

pub const COMPACT: Row = Row {
    name: "compact",
    title: "The compact filter",
    about: "Both filters on 100M entries. False hits are the daemon's own count, over 10M clean \
        addresses or more in HTTP batches.",
    measure: compact,
};

fn compact(bench: &Bench, report: &mut Report) -> Result<()> {
    let list = bench.mailboxes(HUGE);
    let usage = bench.compile(list, "compact")?;
    let load = Load::new(Protocol::HttpBatch, list.queries_with(0));
    report
        .table(&["Filter"], &["With directory", "Resident memory", "False hits", "Clean look-ups"]);
    for filter in ["bloom", "compact"] {
        let state = bench.folder()?;
        let daemon = bench.daemon(&[bench.index_with(list, filter)?], &[load.protocol]);
        let daemon = daemon.state(state.path()).serve(load)?;
        let started = Instant::now();
        let asked = bench.ask_at_least(&daemon, load, 10 * MILLION)?;
        let speed = asked / started.elapsed().as_secs_f64();
        let rate = metric(bench, &daemon, "bloomgate_false_hits_total")? / asked;
        let bytes = loaded_bytes(bench, state.path())?;
        let sizes = [bytes, daemon.resident_bytes()].map(|bytes| Unit::Bytes.show(bytes));
        let rates = [Unit::Probability.show(rate), Unit::PerSecond.show(speed)];
        report.line(&[filter], sizes.into_iter().chain(rates));
        if filter == "compact" {
            report.at_most("Compact filter of 100M, with its directory", Unit::Bytes, bytes, 200e6);
            report.at_most("Compact filter: false hits", Unit::Probability, rate, 1e-4);
        }
    }
    let measure = "Compact filter: peak memory of the compile";
    report.at_most(measure, Unit::Bytes, usage.peak_bytes, GIBIBYTE);
    report.table(&["Compile"], &Usage::COLUMNS);
    report.line(&["100M, compact"], usage.cells());
    Ok(())
}

fn metric(bench: &Bench, daemon: &Server, name: &str) -> Result<f64> {
    let url = format!("http://127.0.0.1:{}/metrics", daemon.port(Protocol::Http));
    let text = bench.program("curl").args(["-fsS", "--noproxy", "*", &url]).text()?;
    number_after(&text, &format!("\n{name} "))
}

fn loaded_bytes(bench: &Bench, state: &Path) -> Result<f64> {
    let status = bench.bloomgate("status").flag("--state", state).arg("--json").json()?;
    status["lists"][0]["memory_bytes"].as_f64().with_context(|| format!("no list in {status}"))
}

pub const RELOAD: Row = Row {
    name: "reload",
    title: "Reloads",
    about: "Reloads under milter load, on 100M entries. Nineteen swap two compiled indexes, and the \
        last compiles the text while the old index serves.",
    measure: reload,
};

/// The list is a link, which each reload finds pointing at another file with the same entries.
fn reload(bench: &Bench, report: &mut Report) -> Result<()> {
    let list = bench.mailboxes(HUGE);
    let indexes = [bench.index_with(list, "compact")?, bench.index(list)?];
    let (text, load) = (bench.text(list)?, Load::new(Protocol::Milter, list.queries()));
    let [link, state] = ["list", "state"].map(|name| bench.scratch.join(name));
    point(&link, &indexes[1])?;
    let command = bench.daemon(std::slice::from_ref(&link), &[load.protocol]).state(&state);
    let daemon = command.serve(load)?;
    let swap_to = |file: &Path| -> Result<f64> {
        let before = loaded_bytes(bench, &state)?;
        point(&link, file)?;
        let usage = bench.bloomgate("reload").flag("--state", &state).run()?.finished()?;
        ensure!(loaded_bytes(bench, &state)? != before, "a reload left the old list in place");
        Ok(usage.seconds)
    };

    let calm = load.run_for(&daemon, bench.round_time())?;
    let level = daemon.resident_bytes();
    let swaps =
        || indexes.iter().cycle().take(RELOADS - 1).map(|it| swap_to(it)).sum::<Result<f64>>();
    let (swapping, swap_seconds) = load.during(&daemon, swaps)?;
    let (compiling, compile_seconds) = load.during(&daemon, || swap_to(&text))?;
    load.run_for(&daemon, bench.round_time())?;

    report.table(&["Milter, while"], &[&Sample::COLUMNS[..], &["A reload takes"]].concat());
    for (name, sample, seconds) in [
        ("nothing else happens", calm, None),
        (
            "19 reloads verify and swap an index",
            swapping,
            Some(swap_seconds / (RELOADS - 1) as f64),
        ),
        ("a reload compiles the text", compiling, Some(compile_seconds)),
    ] {
        let time = seconds.map(|seconds| Unit::Seconds.show(seconds)).unwrap_or_default();
        report.line(&[name], sample.cells().into_iter().chain([time]));
    }
    // The first such answer would have ended the row.
    let asked = Unit::Count.show(swapping.answers + compiling.answers);
    report.at_most(
        &format!("20 reloads: failed or wrong answers in {asked}"),
        Unit::Count,
        0.0,
        0.0,
    );
    report.at_most("20 reloads at 100M: peak memory", Unit::Bytes, daemon.peak_bytes(), 1.5e9);
    let after = daemon.resident_bytes() / level;
    report.at_most("20 reloads: memory afterwards, of that before", Unit::Percent, after, 1.1);

    drop(daemon);
    // No later row needs it.
    fs::remove_file(&indexes[0])?;
    let restart = median_run(|| load.time_start(&mut command.start()?, 120.0)?.finished())?;
    report.at_most("Restart on the unchanged 100M text", Unit::Seconds, restart.seconds, 1.0);
    report.headline();
    Ok(())
}
