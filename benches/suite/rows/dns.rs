//! DNS beside rbldnsd and a floor.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::bench::{Bench, MILLION, generate};
use crate::lists::{Query, Shape};
use crate::load::{self, Load, Protocol, Sample, ZONE};
use crate::report::{Report, Unit};
use crate::server::{Server, number_after};
use crate::{floor, peers};

pub fn beside_rbldnsd(bench: &Bench, report: &mut Report) -> Result<()> {
    let list = bench.list(Shape::Domains, 10 * MILLION);
    let load = Load::new(Protocol::Dns, list.queries());
    let mut query = Query::default();
    let questions = generate(bench.scratch.join("names"), 0..bench.scaled(MILLION), |n, line| {
        load.queries.fill(n, &mut query);
        line.extend([query.sender.rsplit('@').next().unwrap_or_default(), ".", ZONE, " A"]);
    })?;
    let (daemon, rbldnsd) =
        (bench.serve(load)?, peers::rbldnsd(bench, list, "dnset")?.ready(load)?);
    let floor = floor::start(bench, &daemon, load)?;
    let servers = [&daemon, &rbldnsd, &floor];

    // dnsperf cannot tell a hit from a miss, so our own client checks the verdicts.
    let checked = bench.compare(servers.map(|server| (server, load)))?;
    let timed = load::alternate(&servers, load::ROUNDS, |it| dnsperf(bench, it, &questions))?;
    let timed = timed.map(load::middle);
    report.table(&["Client", "Server"], &["Rate", "CPU a request", "Resident memory"]);
    for (client, samples) in [("dnsperf, 100 in flight", timed), ("The suite's, 16", checked)] {
        for (server, Sample { rate, cpu_seconds, .. }) in servers.iter().zip(samples) {
            let memory = Unit::Bytes.show(server.resident_bytes());
            let figures = [Unit::PerSecond.show(rate), Unit::Seconds.show(cpu_seconds), memory];
            report.line(&[client, server.name], figures);
        }
    }
    let [ours, peer, floor] = timed.map(|sample| sample.rate);
    report.ahead("DNS under dnsperf: rate, against rbldnsd", ours / peer, 1.0);
    // Either of these two is enough, so the nearer one is the target.
    if 0.9 * floor < 2.0 * peer {
        report.at_least("DNS: share of the floor's rate", Unit::Percent, ours / floor, 0.9);
    } else {
        report.at_least("DNS: rate over rbldnsd's", Unit::Times, ours / peer, 2.0);
    }
    let memory = rbldnsd.resident_bytes() / daemon.resident_bytes();
    report.ahead("DNS on 10M names: memory, against rbldnsd", memory, 5.0);
    Ok(())
}

fn dnsperf(bench: &Bench, server: &Server, questions: &Path) -> Result<Sample> {
    let (port, seconds) = (server.port(Protocol::Dns), bench.round_time().as_secs_f64());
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
