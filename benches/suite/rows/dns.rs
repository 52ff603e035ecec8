//! DNS beside rbldnsd and a floor.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::bench::{Bench, MILLION, generate};
use crate::figures::{Unit, count, number_after};
use crate::lists::{Query, Shape};
use crate::load::{self, Load, Sample, dns_name};
use crate::protocol::{Protocol, ZONE};
use crate::report::Report;
use crate::row::Row;
use crate::server::Server;
use crate::{floor, peers};

const DNSPERF_ROUNDS: usize = 7;
/// What is listed, and the quickest of rbldnsd's data sets that can hold it.
const CASES: [(&str, Shape, &str); 3] = [
    ("names", Shape::Domains, "dnset"),
    ("addresses", Shape::Addresses, "ip4tset"),
    ("networks", Shape::Networks, "ip4trie"),
];

pub const DNS: Row = Row {
    name: "dns",
    title: "DNS",
    about: "A queries over UDP. Networks have nine prefix lengths. rbldnsd gives minimal answers and \
        keeps no log. The aim is 1.2 times its rate or 95% of the floor's, whichever is less. \
        `dnsperf` cannot tell a hit from a miss, so the suite's own client checks the verdicts.",
    measure: beside_rbldnsd,
};

fn beside_rbldnsd(bench: &Bench, report: &mut Report) -> Result<()> {
    CASES.into_iter().try_for_each(|case| compare(bench, report, case))
}

fn compare(bench: &Bench, report: &mut Report, case: (&str, Shape, &str)) -> Result<()> {
    let (what, shape, dataset) = case;
    let list = bench.list(shape, 10 * MILLION);
    let what = format!("{} {what}", count(list.entries));
    let load = Load::new(Protocol::Dns, list.queries());
    let mut query = Query::default();
    let path = bench.scratch.join(format!("{dataset}-queries"));
    let questions = generate(path, 0..bench.scaled(MILLION), |n, line| {
        load.queries.fill(n, &mut query);
        line.extend([&dns_name(shape, &query.value), ".", ZONE, " A"]);
    })?;
    let (daemon, rbldnsd) =
        (bench.serve(load)?, load.wait_for(peers::rbldnsd(bench, list, dataset)?)?);
    let floor = floor::start(bench, &daemon, load)?;
    let servers = [&daemon, &rbldnsd, &floor];

    // dnsperf cannot tell a hit from a miss, so our own client checks the verdicts.
    let checked = bench.compare(servers.map(|server| (server, load)))?;
    let timed = load::alternate(&servers, DNSPERF_ROUNDS, |it| dnsperf(bench, it, &questions))?;
    let timed = timed.map(load::median);
    report.table(&["List", "Client", "Server"], &["Rate", "CPU a request", "Resident memory"]);
    for (client, samples) in [("dnsperf, 100 in flight", timed), ("The suite's, 16", checked)] {
        for (server, Sample { rate, cpu_seconds, .. }) in servers.iter().zip(samples) {
            let memory = Unit::Bytes.show(server.resident_bytes());
            let figures = [Unit::PerSecond.show(rate), Unit::Seconds.show(cpu_seconds), memory];
            report.line(&[&what, client, server.name], figures);
        }
    }
    let [ours, peer, floor] = timed.map(|sample| sample.rate);
    // Either of these two is enough, so the nearer one is the target.
    if 0.95 * floor < 1.2 * peer {
        let measure = format!("DNS on {what}: share of the floor's rate");
        report.at_least(&measure, Unit::Percent, ours / floor, 0.95);
    } else {
        report.ahead(&format!("DNS on {what}: rate, against rbldnsd"), ours / peer, 1.2);
    }
    if shape == Shape::Domains {
        let memory = rbldnsd.resident_bytes() / daemon.resident_bytes();
        report.ahead(&format!("DNS on {what}: memory, against rbldnsd"), memory, 5.0);
    }
    Ok(())
}

fn dnsperf(bench: &Bench, server: &Server, questions: &Path) -> Result<Sample> {
    let (port, seconds) = (server.port(Protocol::Dns), bench.round_time().as_secs_f64() / 2.0);
    let dnsperf = bench.program("dnsperf").flag("-d", questions).flag("-s", "127.0.0.1");
    let dnsperf = dnsperf.flag("-p", port.to_string()).flag("-l", seconds.to_string());
    let cpu_before = server.cpu_seconds();
    let text = dnsperf.args(["-a", "127.0.0.1", "-t", "1", "-b", "1024"]).text()?;
    let answers = number_after(&text, "Queries completed:")?;
    let is_sound = number_after(&text, "Queries lost:")? == 0.0 && !text.contains("SERVFAIL");
    ensure!(is_sound, "{} left queries unanswered: {text}", server.name);
    Ok(Sample {
        answers,
        rate: number_after(&text, "Queries per second:")?,
        p99_seconds: f64::NAN,
        cpu_seconds: (server.cpu_seconds() - cpu_before) / answers,
    })
}
