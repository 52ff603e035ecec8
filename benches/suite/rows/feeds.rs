//! A thousandth of a feed changes, half of it removals: what it costs a node to follow.

use std::fs;
use std::net::TcpStream;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;

use crate::bench::{Bench, MILLION, THOUSAND, empty_folder, point};
use crate::command::{End, Usage};
use crate::figures::{Unit, count, number_after};
use crate::lists::{List, Shape};
use crate::load::Load;
use crate::peers;
use crate::protocol::{Protocol, loopback};
use crate::report::Report;
use crate::row::Row;
use crate::server::Server;
use crate::support::{free_port, tls, wait_until};

const TIMEOUT: Duration = Duration::from_secs(300);
const COLUMNS: [&str; 3] = ["From the first request until in force", "CPU time", "Fetched"];

/// A change of a list: its oldest entries go, and new ones are appended.
#[derive(Clone, Copy)]
struct Change {
    before: List,
    after: List,
    removed: List,
    added: List,
}

impl Change {
    fn of(before: List) -> Self {
        let half = before.entries.div_ceil(2000);
        Self {
            before,
            after: List { first: half, ..before },
            removed: List { entries: half, ..before },
            added: List { first: before.entries, entries: half, ..before },
        }
    }

    fn text_bytes(self, bench: &Bench) -> Result<f64> {
        let bytes = |list| anyhow::Ok(bench.text(list)?.metadata()?.len() as f64);
        Ok(bytes(self.removed)? + bytes(self.added)?)
    }

    /// Returns the moment from which the server blocks the new entries, in seconds since 1970.
    fn wait_until_in_force(self, server: &Server, protocol: Protocol) -> Result<f64> {
        wait_until_blocked(server, protocol, self.added)?;
        Ok(now())
    }

    fn check_removals(self, server: &Server, protocol: Protocol) -> Result<()> {
        let asked = Load::new(protocol, self.removed.queries()).ask_about_listed(server, TIMEOUT);
        let has_passed = asked.is_err_and(|error| error.to_string().ends_with("was passed"));
        ensure!(has_passed, "{} still blocks a removed entry", server.name);
        Ok(())
    }
}

struct Cost {
    seconds: f64,
    cpu_seconds: f64,
    bytes: f64,
}

impl Cost {
    fn cells(&self) -> [String; 3] {
        let [time, cpu] = [self.seconds, self.cpu_seconds].map(|it| Unit::Seconds.show(it));
        [time, cpu, Unit::Bytes.show(self.bytes)]
    }
}

pub const DELTA: Row = Row {
    name: "delta",
    title: "Delta feeds",
    about: "A thousandth of a feed changes: the oldest entries go and as many new ones are appended. \
        nginx serves the feed over HTTPS. The time until a node next asks is not counted.",
    measure: delta,
};

fn delta(bench: &Bench, report: &mut Report) -> Result<()> {
    let change = Change::of(bench.mailboxes(100 * MILLION));
    let (size, text) = (count(change.before.entries), change.text_bytes(bench)?);
    let web = WebServer::start(bench)?;
    let [base, update] = web.publish(bench, change)?;
    // No other row needs it.
    fs::remove_file(bench.text(change.after)?)?;
    report.table(&["The node"], &COLUMNS);
    for (name, is_trusted) in [("trusted", true), ("guarded", false)] {
        let cost = web.follow_with_bloomgate(bench, change, is_trusted)?;
        report.line(&[name], cost.cells());
        let measure = format!("0.1% of a {name} feed of {size} changes");
        report.at_most(&format!("{measure}: in force"), Unit::Seconds, cost.seconds, 1.0);
        let measure = format!("{measure}: bytes fetched, over the change's text");
        report.at_most(&measure, Unit::Times, cost.bytes / text, 3.0);
    }
    report.table(&["The publisher"], &Usage::COLUMNS);
    report.line(&["writes the base"], base.cells());
    report.line(&["finds and writes the change"], update.cells());
    Ok(())
}

pub const DELTA_PEERS: Row = Row {
    name: "delta-peers",
    title: "Delta feeds beside the peers",
    about: "The same change reaches bloomgate, rbldnsd through rsync, for which it is the best case, \
        and rspamd through an HTTP map.",
    measure: beside_peers,
};

fn beside_peers(bench: &Bench, report: &mut Report) -> Result<()> {
    let change = Change::of(bench.list(Shape::Domains, 10 * MILLION));
    let web = WebServer::start(bench)?;
    web.publish(bench, change)?;
    let ours = web.follow_with_bloomgate(bench, change, false)?;
    let (rbldnsd, rspamd) =
        (follow_with_rsync(bench, change)?, web.follow_with_rspamd(bench, change)?);
    report.table(&["Program"], &COLUMNS);
    report.line(&["bloomgate, guarded delta feed"], ours.cells());
    report.line(&["rbldnsd, rsync and reload"], rbldnsd.cells());
    report.line(&["rspamd, HTTP map"], rspamd.cells());
    let size = count(change.before.entries);
    let measure = format!("0.1% of a feed of {size} changes, against the fastest peer");
    report.ahead(&measure, rbldnsd.seconds.min(rspamd.seconds) / ours.seconds, 10.0);
    report.headline();
    Ok(())
}

pub const SOURCES: Row = Row {
    name: "sources",
    title: "Sources by size",
    about: "The time from the start of a daemon with no state to its first right answer, and its \
        peak memory. The directory holds the text, `cat` prints it for the command, and nginx \
        serves the feeds over HTTPS to a daemon that guards against them.",
    measure: first_load,
};

fn first_load(bench: &Bench, report: &mut Report) -> Result<()> {
    let lists = [THOUSAND, MILLION, 100 * MILLION].map(|entries| bench.mailboxes(entries));
    let (web, directory) = (WebServer::start(bench)?, bench.scratch.join("www/lists"));
    let (text, delta_feed) = (directory.join("list.txt"), bench.scratch.join("www/delta"));
    fs::create_dir_all(&directory)?;
    let command =
        format!("name = 'cat'\ncommand = ['cat', {text:?}]\nmax_size = '10 GB'\ntimeout = '5m'");
    let sources = [
        ("A directory", format!("[[list]]\nsource = {directory:?}")),
        ("A command", format!("[[list]]\n{command}")),
        ("A feed", web.feed("lists/list.txt", false)),
        ("A delta feed", web.feed("delta/feed.json", false)),
    ];
    let mut cells = sources.each_ref().map(|_| Vec::new());
    let mut published = Vec::new();
    for list in lists {
        point(&text, &bench.text(list)?)?;
        empty_folder(&delta_feed)?;
        let publish = bench.bloomgate("publish").arg(&text).flag("-o", &delta_feed);
        published.push(publish.run()?.finished()?.time_and_memory());
        for ((_, settings), cells) in sources.iter().zip(&mut cells) {
            let server = bench.daemon(&[], &[Protocol::Milter]).settings(settings).start()?;
            wait_until_blocked(&server, Protocol::Milter, list)?;
            cells.push(server.usage(End::Finished).time_and_memory());
            Load::new(Protocol::Milter, list.queries()).run_for(&server, bench.turn_time())?;
        }
    }
    report.table_by_size(&["Source"], &lists.map(|list| list.entries), &[]);
    sources.iter().zip(cells).for_each(|((name, _), cells)| report.line(&[name], cells));
    report.line(&["`publish`, for that feed"], published);
    Ok(())
}

/// rsync uses the algorithm that it has between machines. Its CPU time is that of both ends.
fn follow_with_rsync(bench: &Bench, change: Change) -> Result<Cost> {
    let (zone, after) = (bench.scratch.join("zone"), bench.text(change.after)?);
    fs::copy(bench.text(change.before)?, &zone)?;
    let server = peers::rbldnsd_on(bench, &zone, "dnset")?;
    let server = Load::new(Protocol::Dns, change.removed.queries()).wait_for(server)?;
    // rbldnsd tells a new file by a date in whole seconds.
    sleep(Duration::from_secs(2));
    let rsync = bench.program("rsync").args(["--no-whole-file", "--stats", "--no-human-readable"]);
    let (cpu_before, started) = (server.cpu_seconds(), now());
    let rsync = rsync.arg(after).arg(&zone).run()?.finished()?;
    server.signal(Signal::HUP)?;
    let seconds = change.wait_until_in_force(&server, Protocol::Dns)? - started;
    let cpu_seconds = rsync.cpu_seconds + server.cpu_seconds() - cpu_before;
    change.check_removals(&server, Protocol::Dns)?;
    let bytes = number_after(&fs::read_to_string(bench.output())?, "Total bytes sent:")?;
    Ok(Cost { seconds, cpu_seconds, bytes })
}

/// nginx on the folder `www`. Its log tells when a node began to fetch, so that no node is
/// charged for the time until it next asks.
struct WebServer {
    home: PathBuf,
    plain_port: u16,
    tls_port: u16,
    _server: Server,
}

impl WebServer {
    fn start(bench: &Bench) -> Result<Self> {
        let (home, [plain_port, tls_port]) = (bench.scratch.clone(), [(); 2].map(|()| free_port()));
        let authority = tls::authority("feeds");
        let identity = tls::signed_by(&authority);
        fs::write(home.join("ca.pem"), authority.pem())?;
        fs::write(
            home.join("tls.pem"),
            identity.cert.pem() + &identity.signing_key.serialize_pem(),
        )?;
        let settings = format!(
            "daemon off; master_process off; pid pid; events {{}}
            http {{
                log_format timed '$msec $request_time $bytes_sent $status'; access_log requests timed;
                server {{
                    listen 127.0.0.1:{plain_port}; listen 127.0.0.1:{tls_port} ssl; root www;
                    ssl_protocols TLSv1.3; ssl_certificate tls.pem; ssl_certificate_key tls.pem;
                }}
            }}"
        );
        fs::write(home.join("nginx.conf"), settings)?;
        let mut command = Server::capped("nginx");
        command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(&home);
        let server = Server::spawn("nginx", &mut command, Vec::new(), bench.folder()?)?;
        wait_until("nginx", || TcpStream::connect(loopback(tls_port)).is_ok());
        Ok(Self { home, plain_port, tls_port, _server: server })
    }

    /// Leaves the two manifests in `before` and `after`.
    fn publish(&self, bench: &Bench, change: Change) -> Result<[Usage; 2]> {
        let (source, www) = (self.home.join("list.txt"), self.home.join("www"));
        let publish = |list, name| {
            point(&source, &bench.text(list)?)?;
            let usage = bench.bloomgate("publish").arg(&source).flag("-o", &www).run()?;
            fs::copy(www.join("feed.json"), self.home.join(name))?;
            // nginx tells files apart by their dates, in whole seconds.
            sleep(Duration::from_secs(2));
            usage.finished()
        };
        Ok([publish(change.before, "before")?, publish(change.after, "after")?])
    }

    /// The settings of a list that is this file of the server.
    fn feed(&self, file: &str, is_trusted: bool) -> String {
        format!(
            "[[list]]\nname = 'feed'\naction = 'reject'\ntrusted = {is_trusted}\n\
             source = 'https://127.0.0.1:{}/{file}'\nca_file = {:?}\nmax_size = '10 GB'\n",
            self.tls_port,
            self.home.join("ca.pem")
        )
    }

    fn follow_with_bloomgate(
        &self,
        bench: &Bench,
        change: Change,
        is_trusted: bool,
    ) -> Result<Cost> {
        let manifest = self.home.join("www/feed.json");
        point(&manifest, &self.home.join("before"))?;
        let settings = self.feed("feed.json", is_trusted) + "refresh = '1s'";
        let server = bench.daemon(&[], &[Protocol::Milter]).settings(settings).start()?;
        self.follow(&server, change, || point(&manifest, &self.home.join("after")))
    }

    /// rspamd fetches over plain HTTP, which spares it the decryption.
    fn follow_with_rspamd(&self, bench: &Bench, change: Change) -> Result<Cost> {
        let (map, next) = (self.home.join("www/map"), bench.text(change.after)?);
        point(&map, &bench.text(change.before)?)?;
        let server =
            peers::rspamd_on_url(bench, format!("http://127.0.0.1:{}/map", self.plain_port))?;
        self.follow(&server, change, || {
            fs::File::open(&next)?.set_modified(SystemTime::now())?;
            point(&map, &next)
        })
    }

    fn follow(
        &self,
        node: &Server,
        change: Change,
        switch: impl Fn() -> Result<()>,
    ) -> Result<Cost> {
        wait_until_blocked(node, Protocol::Milter, change.removed)?;
        // Waits until the node is idle, so that loading the old list is not counted.
        let mut cpu_before = f64::NEG_INFINITY;
        while node.cpu_seconds() - cpu_before > 0.15 {
            cpu_before = node.cpu_seconds();
            sleep(Duration::from_secs(2));
        }
        let (cpu_before, switched) = (node.cpu_seconds(), now());
        switch()?;
        let in_force = change.wait_until_in_force(node, Protocol::Milter)?;
        let cpu_seconds = node.cpu_seconds() - cpu_before;
        sleep(Duration::from_secs_f64(in_force - switched));
        change.check_removals(node, Protocol::Milter)?;

        let (log, mut fetches) = (fs::read_to_string(self.home.join("requests"))?, Vec::new());
        for line in log.lines() {
            let numbers: Vec<f64> = line.split(' ').flat_map(str::parse).collect();
            if let [end, took, bytes, 200.0] = numbers[..]
                && (switched - 0.001..in_force).contains(&end)
            {
                fetches.push((end - took, bytes));
            }
        }
        let (started, _) = fetches.first().context("nothing was fetched")?;
        Ok(Cost {
            seconds: in_force - started,
            cpu_seconds,
            bytes: fetches.iter().map(|it| it.1).sum(),
        })
    }
}

fn wait_until_blocked(server: &Server, protocol: Protocol, list: List) -> Result<()> {
    let (load, started) = (Load::new(protocol, list.queries()), Instant::now());
    while let Err(error) = load.ask_about_listed(server, Duration::from_secs(1)) {
        ensure!(started.elapsed() < TIMEOUT, "{} has not taken the list: {error:#}", server.name);
        sleep(Duration::from_millis(5));
    }
    Ok(())
}

/// Seconds since 1970, as in nginx's log.
fn now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}
