//! Mail through a real Postfix. It needs root.

use anyhow::{Result, ensure};
use walkdir::WalkDir;

use crate::bench::{Bench, MILLION};
use crate::figures::{Unit, quantile};
use crate::floor;
use crate::lists::{List, Query};
use crate::load::{self, Load};
use crate::peers::{self, AccessTable};
use crate::protocol::{Protocol, Transport};
use crate::report::Report;
use crate::row::Row;
use crate::server::Server;
use crate::support::postfix::Postfix;
use crate::support::wait_until;

/// Postfix's own rate wavers by more than the 5% that is to be shown.
const ROUNDS: usize = 9;
const MESSAGES_A_ROUND: u64 = 1_000;
const RECIPIENT: &str = "user@rcpt.test";

pub const POSTFIX: Row = Row {
    name: "postfix",
    title: "Mail through Postfix",
    about: "`smtp-source` sends 2 kB messages from a clean sender over 16 sessions to a private \
        Postfix, which queues them on disk and discards them. A round lasts until the queue is \
        empty. Shares are the median of the rounds, taken round by round. Each set-up must first \
        refuse a listed sender.",
    measure: mail,
};

fn mail(bench: &Bench, report: &mut Report) -> Result<()> {
    let list = bench.mailboxes(MILLION);
    let load = Load::new(Protocol::Milter, list.queries());
    let daemon = bench.daemon(&[bench.index(list)?], &[Protocol::Milter, Protocol::Policy]);
    let daemon = daemon.serve(load)?;
    let floor = floor::start(bench, &daemon, load)?;
    let rspamd = load.wait_for(peers::rspamd(bench, list, Transport::Inet)?)?;
    let table = AccessTable::of(bench, list)?.built()?;

    let milter = |server: &Server| format!("smtpd_milters={}", server.socket(Protocol::Milter));
    let restriction = |check: String| format!("smtpd_sender_restrictions={check}");
    let policy = restriction(format!("check_policy_service {}", daemon.socket(Protocol::Policy)));
    let set_ups = [
        ("No filter", String::new(), false),
        ("bloomgate, policy", policy, true),
        ("LMDB access table", restriction(format!("check_sender_access {}", table.name())), true),
        ("Floor milter", milter(&floor), false),
        ("bloomgate, milter", milter(&daemon), true),
        ("rspamd, milter", milter(&rspamd), true),
    ];
    let instances = set_ups.each_ref().map(|(_, lines, _)| Postfix::start(lines));
    let [clean, listed] = [0, 100].map(|percent| sender(list, percent));
    for ((name, _, refuses), postfix) in set_ups.iter().zip(&instances) {
        let sent = postfix.client("").send(&listed, &[RECIPIENT], "Subject: listed");
        ensure!(sent.reply.starts_with('5') == *refuses, "wrong verdict: {name}: {sent:?}");
        send(bench, postfix, &clean, 100)?;
    }
    let messages = bench.scaled(MESSAGES_A_ROUND * 100) / 100;
    let rounds = load::alternate(&instances, ROUNDS, |it| send(bench, it, &clean, messages))?;

    // Neighbours in one round meet the same machine, so shares are taken round by round.
    let share = |of: usize, to: usize| {
        quantile(rounds[of].iter().zip(&rounds[to]).map(|(a, b)| a / b), 0.5)
    };
    report
        .table(&["Set-up"], &["Messages", "Slowest round", "Fastest round", "Share of no filter"]);
    for (n, (name, ..)) in set_ups.iter().enumerate() {
        let rates = [0.5, 0.0, 1.0].map(|place| quantile(rounds[n].iter().copied(), place));
        let rates = rates.map(|rate| Unit::PerSecond.show(rate));
        report.line(&[name], rates.into_iter().chain([Unit::Percent.show(share(n, 0))]));
    }
    report.at_least("Postfix by policy: share of no filter", Unit::Percent, share(1, 0), 0.95);
    report.headline();
    report.at_least(
        "Postfix by milter: share of the floor milter",
        Unit::Percent,
        share(4, 3),
        0.95,
    );
    Ok(())
}

fn sender(list: List, percent_listed: u64) -> String {
    let mut query = Query::default();
    list.queries_with(percent_listed).fill(0, &mut query);
    query.value
}

/// Messages a second, until the last has left the queue. `smtp-source` fails at any refusal.
fn send(bench: &Bench, postfix: &Postfix, sender: &str, messages: u64) -> Result<f64> {
    let source = bench.program("smtp-source").args(["-s", "16", "-l", "2048", "-M", "client.test"]);
    let source = source.args(["-m", &messages.to_string(), "-f", sender, "-t", RECIPIENT]);
    let started = std::time::Instant::now();
    source.arg(format!("127.0.0.1:{}", postfix.port)).run()?.finished()?;
    let is_empty = |queue| {
        let files = WalkDir::new(postfix.folder.path("queue").join(queue)).into_iter();
        !files.flatten().any(|file| file.file_type().is_file())
    };
    wait_until("an empty queue", || is_empty("incoming") && is_empty("active"));
    Ok(messages as f64 / started.elapsed().as_secs_f64())
}
