//! Sources that change: a row in a database, and thousands of lists at once.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tempfile::TempDir;

use crate::bench::{Bench, MILLION, THOUSAND};
use crate::figures::{Unit, count};
use crate::protocol::{Protocol, Socket, Transport};
use crate::report::Report;
use crate::row::Row;
use crate::server::Server;
use crate::support::policy::Policy;
use crate::support::{run, wait_until};

const REFRESH_SECONDS: f64 = 5.0;
const CHANGES: u64 = 3;
const ENTRIES_PER_LIST: u64 = 20;
/// One whole period of the slowest poll.
const IDLE_SECONDS: f64 = 30.0;

/// A daemon on these settings, whose state is in `folder`.
fn serve(bench: &Bench, folder: &Path, settings: &str) -> Result<(Server, Policy)> {
    let (file, socket) = (folder.join("bloomgate.toml"), folder.join("policy"));
    fs::write(&file, format!("state_dir = 'state'\n{settings}"))?;
    let mut command = Server::capped(&bench.binary);
    command.args(["serve", "--config"]).arg(file);
    command.arg(format!("--policy={}", Socket::free(Transport::Unix, folder, Protocol::Policy)));
    let server = Server::spawn("bloomgate", &mut command, Vec::new(), bench.folder()?)?;
    wait_until("the daemon's socket", || socket.exists());
    Ok((server, Policy::at(socket)))
}

fn mariadb(bench: &Bench, folder: &Path) -> Result<Server> {
    let place = ["--no-defaults".into(), format!("--datadir={}/data", folder.display())];
    run(Command::new("mariadb-install-db").args(&place), "").ok();
    let socket = folder.join("mariadb");
    let mut command = Command::new("mariadbd");
    command.args(place).args([
        "--user=root",
        "--skip-networking",
        "--innodb-buffer-pool-size=512M",
    ]);
    command.arg(format!("--socket={}", socket.display()));
    let server = Server::spawn("MariaDB", &mut command, Vec::new(), bench.folder()?)?;
    wait_until("MariaDB", || socket.exists());
    Ok(server)
}

pub const SQL: Row = Row {
    name: "sql",
    title: "A table in SQL",
    about: "One row changes in a table that a `command` reads. Each figure is the worst of several \
        changes.",
    measure: sql,
};

fn sql(bench: &Bench, report: &mut Report) -> Result<()> {
    let (folder, rows) = (bench.folder()?, bench.scaled(MILLION));
    let _database = mariadb(bench, folder.path())?;
    let sql = |text: &str| {
        let mut client = Command::new("mariadb");
        run(client.args(["--no-defaults", "--socket=mariadb"]).current_dir(&folder), text).ok()
    };
    sql(&format!(
        "CREATE DATABASE mail; USE mail;
        CREATE TABLE rules (id integer PRIMARY KEY, recipient varchar(255), sender varchar(255), wb char(1));
        INSERT INTO rules SELECT seq, CONCAT('user', seq DIV 20, '@own.example'),
            CONCAT('sender', seq, '@spam', seq MOD 50000, '.example'), 'B' FROM seq_1_to_{rows}"
    ));
    let settings = format!(
        "[[list]]\nname = 'sql'\nrefresh = '{REFRESH_SECONDS}s'
        command = ['mariadb', '--no-defaults', '--socket=mariadb', '--batch', '--quick', 'mail', '-e',
            'SELECT recipient, sender, wb FROM rules']"
    );
    let (server, mut policy) = serve(bench, folder.path(), &settings)?;
    let mut blocks = |sender: &str| {
        policy.ask(&[("sender", sender), ("recipient", "user0@own.example")]).starts_with("550")
    };
    ensure!(blocks("sender1@spam1.example"), "the table has not loaded");

    // The longest wait is that of a change just after a query: `refresh`, and one whole run.
    // A reload makes such a run at once, so it shows that part alone.
    let config = folder.path().join("bloomgate.toml");
    let (mut longest_wait, mut longest_run, mut most_bytes) = (0.0f64, 0.0f64, 0.0f64);
    for id in 1..=2 * CHANGES {
        let (sender, written) = (format!("new{id}@spam.example"), server.written_bytes()?);
        sql(&format!("UPDATE mail.rules SET sender = '{sender}' WHERE id = {id}"));
        let started = Instant::now();
        if id > CHANGES {
            bench.bloomgate("reload").flag("--config", &config).run()?.finished()?;
        }
        wait_until("the changed row", || blocks(&sender));
        let longest = if id > CHANGES { &mut longest_run } else { &mut longest_wait };
        *longest = longest.max(started.elapsed().as_secs_f64());
        most_bytes = most_bytes.max(server.written_bytes()? - written);
        ensure!(!blocks(&format!("sender{id}@spam{id}.example")), "the old row still blocks");
    }
    let row = format!("One row changes among {} in MariaDB", count(rows));
    let measure = format!("{row}: in force, with a `refresh` of {REFRESH_SECONDS} s");
    report.at_most(&measure, Unit::Seconds, longest_wait, REFRESH_SECONDS + 2.0);
    report.at_most(&format!("{row}: query, comparison and swap"), Unit::Seconds, longest_run, 2.0);
    report.at_most(&format!("{row}: bytes written"), Unit::Bytes, most_bytes, 1e6);
    Ok(())
}

pub const EDITS: Row = Row {
    name: "edits",
    title: "Thousands of lists",
    about: "Each list is a file of 20 lines, and all are rewritten at once.",
    measure: many,
};

fn many(bench: &Bench, report: &mut Report) -> Result<()> {
    report.table(&["Lists"], &["All edits in force", "CPU for them"]);
    let most = bench.scaled(5 * THOUSAND);
    let (few_seconds, ..) = edit_together(bench, report, most / 5)?;
    let (seconds, server, _folder) = edit_together(bench, report, most)?;
    sleep(Duration::from_secs(3));
    let (before, idle_time) = (server.cpu_seconds(), bench.round_time().mul_f64(IDLE_SECONDS));
    sleep(idle_time);
    let idle = (server.cpu_seconds() - before) / idle_time.as_secs_f64();
    let measure =
        format!("CPU for each of {} lists edited together, against a fifth as many", count(most));
    report.at_most(&measure, Unit::Times, seconds / few_seconds / 5.0, 1.5);
    report.at_most(
        &format!("Idle with {} lists, of a core", count(most)),
        Unit::Percent,
        idle,
        0.02,
    );
    Ok(())
}

/// Returns the CPU seconds for the edits, the daemon, and the folder of its lists.
fn edit_together(bench: &Bench, report: &mut Report, lists: u64) -> Result<(f64, Server, TempDir)> {
    let folder = bench.folder()?;
    let sender = |round: u64, list: u64, line: u64| format!("r{round}n{line}@list{list}.example");
    let write_all = |round| {
        (0..lists).try_for_each(|list| {
            let lines = (0..ENTRIES_PER_LIST).map(|line| sender(round, list, line) + "\n");
            fs::write(folder.path().join(format!("{list}.txt")), lines.collect::<String>())
        })
    };
    write_all(0)?;
    let settings: String =
        (0..lists).map(|list| format!("[[list]]\nsource = '{list}.txt'\n")).collect();
    let (server, mut policy) = serve(bench, folder.path(), &settings)?;
    ensure!(policy.blocks(&sender(0, lists - 1, 0)), "the lists have not loaded");

    let (cpu, started) = (server.cpu_seconds(), Instant::now());
    write_all(1)?;
    for list in 0..lists {
        wait_until("an edit", || policy.blocks(&sender(1, list, 0)));
    }
    let (seconds, cpu) = (started.elapsed().as_secs_f64(), server.cpu_seconds() - cpu);
    ensure!((0..lists).all(|list| !policy.blocks(&sender(0, list, 0))), "an old line still blocks");

    report.line(&[&count(lists)], [seconds, cpu].map(|time| Unit::Seconds.show(time)));
    Ok((cpu, server, folder))
}
