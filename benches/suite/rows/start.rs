//! From text to the first answer, restarts, and memory, beside the peers.

use std::fs;

use anyhow::{Result, ensure};

use crate::bench::{Bench, MILLION, THOUSAND};
use crate::command::{Usage, median_run};
use crate::figures::{Unit, count};
use crate::lists::{List, Shape};
use crate::load::Load;
use crate::peers::{self, AccessTable, LARGE_MAP};
use crate::protocol::{Protocol, Transport};
use crate::report::Report;
use crate::row::Row;
use crate::server::Server;

const PEER_CAP_SECONDS: f64 = 40.0;

/// What a start has cost.
pub struct Start {
    pub usage: Usage,
    /// The memory after a round of requests.
    pub resident_bytes: f64,
}

pub const START: Row = Row {
    name: "start",
    title: "Starting, and memory beside the peers",
    about: "The time from starting the program to its first right answer, or to the end of \
        `postmap`, on one list of domains. rspamd and rbldnsd read their text again at each \
        start, so their figure is also their restart.",
    measure: beside_peers,
};

fn beside_peers(bench: &Bench, report: &mut Report) -> Result<()> {
    report.table(&["Entries", "Program"], &[&Usage::COLUMNS[..], &["Resident memory"]].concat());
    let small = Load::new(Protocol::Milter, bench.list(Shape::Domains, THOUSAND).queries());
    let daemon = bench.daemon(&[bench.text(small.queries.list)?], &[small.protocol]);
    let small = start(bench, small, || daemon.start())?;
    small.add_to(report, "1k", "bloomgate");
    report.at_most("Resident memory with 1k entries", Unit::Bytes, small.resident_bytes, 15e6);
    at_size(bench, report, bench.list(Shape::Domains, MILLION), false)?;
    at_size(bench, report, bench.list(Shape::Domains, 10 * MILLION), true)
}

fn at_size(bench: &Bench, report: &mut Report, list: List, is_largest: bool) -> Result<()> {
    let [milter, dns] = [Protocol::Milter, Protocol::Dns].map(|it| Load::new(it, list.queries()));
    let state = bench.scratch.join("state");
    let daemon = bench.daemon(&[bench.text(list)?], &[milter.protocol]).state(&state);
    let fresh = start(bench, milter, || {
        _ = fs::remove_dir_all(&state);
        daemon.start()
    })?;
    let again = start(bench, milter, || daemon.start())?;
    let rbldnsd = start(bench, dns, || peers::rbldnsd(bench, list, "dnset"))?;
    let rspamd = start(bench, milter, || peers::rspamd(bench, list, Transport::Inet))?;
    let table = AccessTable::of(bench, list)?;
    let postmap = median_run(|| table.build(LARGE_MAP, fresh.usage.cap_to_prove(2.0)))?;
    ensure!(!fresh.usage.was_stopped() && !again.usage.was_stopped(), "bloomgate did not start");

    let size = count(list.entries);
    fresh.add_to(report, &size, "bloomgate, from text");
    again.add_to(report, &size, "bloomgate, restart");
    rbldnsd.add_to(report, &size, "rbldnsd");
    rspamd.add_to(report, &size, "rspamd");
    report.line(&[&size, "postmap"], postmap.cells().into_iter().chain(["".into()]));

    let quicker = |a: Usage, b: Usage| if a.seconds < b.seconds { a } else { b };
    let in_memory = quicker(rbldnsd.usage, rspamd.usage);
    let measure = format!("From text to serving, {size}, against the fastest peer");
    report.faster(&measure, fresh.usage, quicker(in_memory, postmap), 2.0);
    if is_largest {
        let measure = format!("Restart, {size}, against the fastest peer");
        report.faster(&measure, again.usage, in_memory, 20.0);
        let smallest = rbldnsd.resident_bytes.min(rspamd.resident_bytes);
        let times = smallest / fresh.resident_bytes.max(again.resident_bytes);
        report.ahead(&format!("Memory, {size}, against the smallest peer"), times, 10.0);
        report.headline();
    }
    Ok(())
}

/// Times the start of a server until it answers.
pub fn start(bench: &Bench, load: Load, spawn: impl Fn() -> Result<Server>) -> Result<Start> {
    let mut last = None;
    let usage = median_run(|| {
        last = None;
        load.time_start(last.insert(spawn()?), PEER_CAP_SECONDS)
    })?;
    let server = last.expect("it has run at least once");
    if !usage.was_stopped() {
        load.run_for(&server, bench.round_time())?;
    }
    Ok(Start { usage, resident_bytes: server.resident_bytes() })
}

impl Start {
    pub fn add_to(&self, report: &mut Report, size: &str, name: &str) {
        let resident = Unit::Bytes.show(self.resident_bytes);
        report.line(&[size, name], self.usage.cells().into_iter().chain([resident]));
    }
}
