//! Each field through each interface that can carry it, at three sizes.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use crate::bench::{Bench, MILLION, THOUSAND};
use crate::command::Usage;
use crate::figures::Unit;
use crate::lists::{Field, List, every_field};
use crate::load::{self, Load};
use crate::protocol::{Protocol, ZONE};
use crate::report::Report;
use crate::row::Row;
use crate::server::Server;

/// In the order of [`every_field`].
const TITLES: [&str; 9] = [
    "Sender",
    "Client, IPv4",
    "Client, IPv6",
    "Client name",
    "HELO",
    "Name",
    "Subject",
    "Header",
    "Link",
];
const PROTOCOLS: [Protocol; 6] = {
    use Protocol::*;
    [Milter, Policy, Socketmap, TcpTable, Http, Dns]
};
/// Fewer and shorter turns than elsewhere, since there are over a hundred cells.
const ROUNDS: usize = 3;

pub const MATRIX: Row = Row {
    name: "matrix",
    title: "Every field through every interface",
    about: "One list holds all fields in equal parts, except that names, subjects and header lines \
        are patterns, of which a list may have 100,000. IPv4 networks have nine prefix lengths, \
        and IPv6 networks all 128. One value in ten is listed. A milter or policy request also \
        has unlisted values in its other fields. The figures of `check` are for 500,000 \
        questions, and include its start.",
    measure,
};

/// A list of every field, compiled and served.
struct Served {
    parts: [List; 9],
    index: PathBuf,
    daemon: Server,
    compile: Usage,
    start: Usage,
}

fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    let sizes = [THOUSAND, MILLION, 100 * MILLION].map(|entries| bench.scaled(entries));
    let served = [serve(bench, sizes[0])?, serve(bench, sizes[1])?, serve(bench, sizes[2])?];
    report.table_by_size(&["Field", "Rate, and CPU a request"], &sizes, &[]);
    let mut growth = Vec::new();
    for (part, title) in TITLES.into_iter().enumerate() {
        let field = served[0].parts[part].shape.field();
        for protocol in PROTOCOLS.into_iter().filter(|protocol| carries(*protocol, field)) {
            let turn = |it: &Served| {
                Load::new(protocol, it.parts[part].queries())
                    .run_for(&it.daemon, bench.turn_time() / 2)
            };
            let samples = load::alternate(&served, ROUNDS, turn)?.map(load::median);
            let cells = samples.map(|it| it.cells()).map(|[rate, _, cpu]| format!("{rate}, {cpu}"));
            report.line(&[title, protocol.flag()], cells);
            let times = samples[2].cpu_seconds / samples[0].cpu_seconds;
            growth.push((format!("{title}, {}", protocol.flag()), times));
        }
        let check = |it: &Served| {
            let lines = bench.scaled(500 * THOUSAND);
            let usage =
                bench.check(bench.check_command(&it.index), it.parts[part].queries(), lines)?;
            let rate = Unit::PerSecond.show(lines as f64 / usage.seconds);
            Ok(format!("{rate}, {}", Unit::Seconds.show(usage.cpu_seconds / lines as f64)))
        };
        report.line(&[title, "check"], served.iter().map(check).collect::<Result<Vec<_>>>()?);
    }
    report.worst_at_most(
        "CPU a request at the largest size, over the smallest",
        Unit::Times,
        &growth,
        2.0,
    );
    report.table_by_size(&["The list"], &sizes, &[]);
    report.line(&["Compile"], served.iter().map(|it| it.compile.time_and_memory()));
    let ask_once = |it: &Served| {
        let usage = bench.check(bench.check_command(&it.index), it.parts[0].queries(), 1)?;
        Ok(usage.time_and_memory())
    };
    report.line(&["check, one sender"], served.iter().map(ask_once).collect::<Result<Vec<_>>>()?);
    report.line(&["First start"], served.iter().map(|it| it.start.time_and_memory()));
    let resident = served.iter().map(|it| Unit::Bytes.show(it.daemon.resident_bytes()));
    report.line(&["Resident memory"], resident);
    Ok(())
}

fn carries(protocol: Protocol, field: Field) -> bool {
    let is_in_envelope =
        matches!(field, Field::Sender | Field::ClientAddress | Field::ClientName | Field::Helo);
    match protocol {
        Protocol::Policy | Protocol::Socketmap => is_in_envelope,
        Protocol::TcpTable => field == Field::Sender,
        Protocol::Dns => is_in_envelope || field == Field::Link,
        _ => true,
    }
}

fn serve(bench: &Bench, entries: u64) -> Result<Served> {
    let parts = every_field(entries);
    let text = bench.joined(&parts)?;
    let index = text.with_extension("index");
    let compile = bench.bloomgate("compile").arg(&text).flag("-o", &index).run()?.finished()?;
    fs::remove_file(text)?;
    let settings = format!(
        "[[list]]\nname = 'all'\nsource = {index:?}\n[[zone]]\nname = '{ZONE}'\nlists = ['all']"
    );
    let mut daemon = bench.daemon(&[], &PROTOCOLS).settings(settings).start()?;
    let load = Load::new(Protocol::Milter, parts[0].queries());
    let start = load.time_start(&mut daemon, 300.0)?.finished()?;
    Ok(Served { parts, index, daemon, compile, start })
}
