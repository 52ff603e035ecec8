//! The machine, and the versions of the peers.

use std::fs;

use anyhow::Result;

use crate::bench::Bench;
use crate::figures::number_after;
use crate::report::Report;
use crate::row::Row;

const PACKAGES: [&str; 8] =
    ["coreutils", "dnsperf", "grep", "mawk", "postfix", "rbldnsd", "redis-server", "rspamd"];

pub const MACHINE: Row = Row {
    name: "machine",
    title: "Machine and peers",
    about: "Every row runs on this machine. The peers listen on loopback only and get 16 GiB of \
        address space, and commands run in the C locale.",
    measure: describe,
};

fn describe(bench: &Bench, report: &mut Report) -> Result<()> {
    let processors = fs::read_to_string("/proc/cpuinfo")?;
    let model = processors.lines().find_map(|line| line.strip_prefix("model name\t: "));
    let cores = std::thread::available_parallelism()?;
    let gib = number_after(&fs::read_to_string("/proc/meminfo")?, "MemTotal:")? / 1024.0 / 1024.0;
    let machine = format!("{cores} cores ({}), {gib:.0} GiB", model.unwrap_or("unknown model"));

    // Both commands fail for a peer that is not installed, which is then left out.
    let package_version = |name| {
        let query = bench.program("dpkg-query").arg("-Wf=${source:Upstream-Version}");
        let version = query.arg(name).text().ok().filter(|it| !it.is_empty())?;
        Some(format!("{name} {version}"))
    };
    let mut peers: Vec<String> = PACKAGES.into_iter().filter_map(package_version).collect();
    if let Ok(text) = bench.program("duckdb").arg("--version").text() {
        peers.extend(text.split([' ', 'v']).nth(1).map(|version| format!("DuckDB {version}")));
    }
    report.table(&["Machine", "Peers and tools"], &[]);
    report.line(&[&machine, &peers.join(", ")], []);
    Ok(())
}
