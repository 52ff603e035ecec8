//! Where and when the figures were taken.

use std::fs;
use std::time::SystemTime;

use anyhow::Result;

use crate::bench::Bench;
use crate::report::Report;
use crate::server::number_after;

const PACKAGES: [&str; 8] =
    ["coreutils", "dnsperf", "grep", "mawk", "postfix", "rbldnsd", "redis-server", "rspamd"];

pub fn describe(bench: &Bench, report: &mut Report) -> Result<()> {
    let processors = fs::read_to_string("/proc/cpuinfo")?;
    let model = processors.lines().find_map(|line| line.strip_prefix("model name\t: "));
    let cores = std::thread::available_parallelism()?;
    let gib = number_after(&fs::read_to_string("/proc/meminfo")?, "MemTotal:")? / 1024.0 / 1024.0;
    let machine = format!("{cores} cores ({}), {gib:.0} GiB", model.unwrap_or("unknown model"));
    let query = bench.program("dpkg-query").arg("-Wf=${Package} ${source:Upstream-Version}, ");
    let now = humantime::format_rfc3339(SystemTime::now()).to_string();

    report.table(&["Measured on", &now[..10]], &[]);
    report.line(&["Machine", &machine], []);
    report.line(&["Program", bench.bloomgate("--version").text()?.trim()], []);
    let duckdb = bench.program("duckdb").arg("--version").text()?;
    let duckdb = duckdb.split(' ').next().unwrap_or_default().trim_start_matches('v');
    report.line(
        &["Peers and tools", &format!("{}DuckDB {duckdb}", query.args(PACKAGES).text()?)],
        [],
    );
    Ok(())
}
