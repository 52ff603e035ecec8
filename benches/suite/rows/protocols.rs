//! Each protocol beside its floor.

use anyhow::Result;

use crate::bench::{Bench, MILLION};
use crate::figures::Unit;
use crate::load::{Load, Sample};
use crate::protocol::{Protocol, Transport};
use crate::report::Report;
use crate::row::Row;
use crate::{floor, peers};

const TRANSPORTS: [(Transport, &str); 2] = [(Transport::Unix, "Unix"), (Transport::Inet, "TCP")];

pub const MILTER: Row = Row {
    name: "milter",
    title: "Milter",
    about: "One connection a message, on 1M entries. The client behaves as Postfix does: it obeys \
        the agreed flags, sends macros and ten headers, and waits for each reply that is due. \
        p99 is for the whole message. The floor replays what bloomgate answers to a clean \
        message, in three round trips; rspamd answers only at the end and takes two. rspamd is a \
        self-scanning proxy with a worker for each core. It loads no module but multimap, with \
        one prefilter rule, and logs only errors.",
    measure: milter,
};

fn milter(bench: &Bench, report: &mut Report) -> Result<()> {
    let list = bench.mailboxes(MILLION);
    let load = Load::new(Protocol::Milter, list.queries());
    report.table(&["Socket, connections", "Server"], &Sample::COLUMNS);
    for (transport, socket) in TRANSPORTS {
        let daemon = bench.daemon(&[bench.index(list)?], &[load.protocol]).over(transport);
        let daemon = daemon.serve(load)?;
        let floor = floor::start(bench, &daemon, load)?;
        let rspamd = load.wait_for(peers::rspamd(bench, list, transport)?)?;
        let servers = [&daemon, &floor, &rspamd];
        for connections in [1, 16, 256] {
            let samples = bench.compare(servers.map(|it| (it, Load { connections, ..load })))?;
            let setting = format!("{socket}, {connections}");
            for (server, sample) in servers.iter().zip(samples) {
                report.line(&[&setting, server.name], sample.cells());
            }
            let [ours, floor, rspamd] = samples;
            let name = format!("Milter, {socket} ×{connections}");
            let (rate, p99) = (ours.rate / floor.rate, ours.p99_seconds / floor.p99_seconds);
            report.at_least(
                &format!("{name}: share of the floor's rate"),
                Unit::Percent,
                rate,
                0.9,
            );
            report.at_most(&format!("{name}: p99 over the floor's"), Unit::Times, p99, 2.0);
            if connections == 16 {
                report.ahead(
                    &format!("{name}: rate, against rspamd"),
                    ours.rate / rspamd.rate,
                    4.0,
                );
            }
        }
    }
    Ok(())
}

pub const LOOKUPS: Row = Row {
    name: "lookups",
    title: "Policy, socketmap and tcp_table",
    about: "Look-ups on 1M entries, over connections that stay open. A policy request has the 29 \
        attributes that Postfix sends.",
    measure: lookups,
};

fn lookups(bench: &Bench, report: &mut Report) -> Result<()> {
    let list = bench.mailboxes(MILLION);
    report.table(&["Protocol", "Server"], &Sample::COLUMNS);
    for (protocol, name, transports, goal) in [
        (Protocol::Policy, "Policy", &TRANSPORTS[..], 0.9),
        (Protocol::Socketmap, "socketmap", &TRANSPORTS[..], 0.8),
        (Protocol::TcpTable, "tcp_table", &TRANSPORTS[1..], 0.8),
    ] {
        let load = Load::new(protocol, list.queries());
        for &(transport, socket) in transports {
            let daemon = bench.daemon(&[bench.index(list)?], &[protocol]).over(transport);
            let daemon = daemon.serve(load)?;
            let floor = floor::start(bench, &daemon, load)?;
            let [ours, floor] = bench.compare([(&daemon, load), (&floor, load)])?;
            let name = format!("{name}, {socket}");
            report.line(&[&name, "bloomgate"], ours.cells());
            report.line(&[&name, "floor"], floor.cells());
            let measure = format!("{name}: share of the floor's rate");
            report.at_least(&measure, Unit::Percent, ours.rate / floor.rate, goal);
        }
    }
    Ok(())
}

pub const HTTP: Row = Row {
    name: "http",
    title: "HTTP",
    about: "`/v1/check` on 1M entries, for one address and for batches.",
    measure: http,
};

fn http(bench: &Bench, report: &mut Report) -> Result<()> {
    let list = bench.mailboxes(MILLION);
    let protocols = [Protocol::Policy, Protocol::Http, Protocol::HttpBatch];
    let loads = protocols.map(|protocol| Load::new(protocol, list.queries()));
    let daemon = bench.daemon(&[bench.index(list)?], &protocols[..2]).serve(loads[0])?;
    let [policy, single, batch] = bench.compare(loads.map(|load| (&daemon, load)))?;
    report.table(&["Request"], &["Addresses", "p99 of a request", "CPU an address"]);
    report.line(&["Policy"], policy.cells());
    report.line(&["HTTP, one address"], single.cells());
    report.line(&["HTTP, 10,000 addresses"], batch.cells());
    let share = single.rate / policy.rate;
    report.at_least("HTTP, one address: share of the policy rate", Unit::Percent, share, 0.6);
    report.at_least("HTTP, batches: addresses", Unit::PerSecond, batch.rate, 1e6);
    report.headline();
    Ok(())
}
