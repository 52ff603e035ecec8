//! Lists of networks: beside rbldnsd, and what they cost the look-ups of senders.

use std::fmt::Write;
use std::fs;

use anyhow::Result;

use super::rules::{rate_share, rate_table};
use super::start::start;
use crate::bench::{Bench, MILLION, generate};
use crate::command::Usage;
use crate::figures::{Unit, count};
use crate::lists::Shape;
use crate::load::Load;
use crate::peers;
use crate::protocol::Protocol;
use crate::report::Report;
use crate::row::Row;

pub const NETWORKS: Row = Row {
    name: "networks",
    title: "Networks",
    about: "The time from the start to the first right answer, on single IPv4 addresses in random \
        order. Then what a list of networks costs policy requests, each of which has its client \
        looked up too.",
    measure: beside_rbldnsd,
};

fn beside_rbldnsd(bench: &Bench, report: &mut Report) -> Result<()> {
    let list = bench.list(Shape::Addresses, 10 * MILLION);
    let [policy, dns] = [Protocol::Policy, Protocol::Dns].map(|it| Load::new(it, list.queries()));
    let state = bench.scratch.join("state");
    let daemon = bench.daemon(&[bench.text(list)?], &[policy.protocol]).state(&state);
    let ours = start(bench, policy, || {
        _ = fs::remove_dir_all(&state);
        daemon.start()
    })?;
    let set = start(bench, dns, || peers::rbldnsd(bench, list, "ip4set"))?;
    let trivial_set = start(bench, dns, || peers::rbldnsd(bench, list, "ip4tset"))?;

    let size = count(list.entries);
    report.table(&["Addresses", "Program"], &[&Usage::COLUMNS[..], &["Resident memory"]].concat());
    ours.add_to(report, &size, "bloomgate, from text");
    set.add_to(report, &size, "rbldnsd, ip4set");
    trivial_set.add_to(report, &size, "rbldnsd, ip4tset");
    let measure = format!("{size} IPv4 addresses, from text to serving, against ip4set");
    report.faster(&measure, ours.usage, set.usage, 2.0);
    let measure = format!("{size} IPv4 addresses: memory, against ip4tset");
    report.ahead(&measure, trivial_set.resident_bytes / ours.resident_bytes, 1.0);
    cost_for_senders(bench, report)
}

/// What networks cost policy requests. No client is listed, so each prefix length is tried.
fn cost_for_senders(bench: &Bench, report: &mut Report) -> Result<()> {
    let senders = bench.mailboxes(100 * MILLION);
    let networks = bench.list(Shape::Networks, MILLION);
    let conditions = generate(bench.data.join("conditions.txt"), 8..33, |length, line| {
        _ = write!(line, "* client=10.0.0.0/{length}");
    })?;
    rate_table(report);
    let mut least = f64::INFINITY;
    let cases =
        [("and 1M networks", bench.text(networks)?), ("and 25 lengths in `client=`", conditions)];
    let load = Load::new(Protocol::Policy, senders.queries());
    let alone = bench.serve(load)?;
    for (name, other) in cases {
        let both = bench.daemon(&[bench.index(senders)?, other], &[load.protocol]).serve(load)?;
        least = least.min(rate_share(
            bench,
            report,
            [("100M senders", &alone, load), (name, &both, load)],
        )?);
    }
    report.at_least(
        "With networks loaded: least share of the policy rate",
        Unit::Percent,
        least,
        0.95,
    );
    Ok(())
}
