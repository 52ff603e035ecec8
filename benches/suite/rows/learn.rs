//! Replaying real mail through `learn` and `check`, and through rspamd's Bayes filter.

use std::collections::BTreeMap;
use std::fs;
use std::net::{TcpStream, UdpSocket};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use mail_parser::{DateTime, MessageParser};
use serde_json::Value;
use walkdir::WalkDir;

use super::live::retry;
use crate::bench::Bench;
use crate::command::{Timed, median_run};
use crate::figures::{Unit, count};
use crate::protocol::loopback;
use crate::report::Report;
use crate::row::Row;
use crate::server::Server;
use crate::support::{free_port, wait_until};

const ROUND: usize = 10;

pub const LEARN: Row = Row {
    name: "learn",
    title: "Learning",
    about: "The SpamAssassin public corpus (mail from 2002 and 2003) is sorted by time of arrival. \
        Every tenth good mail is learned first. Each ten of the rest are then checked, and \
        afterwards learned. A stopped spam counts for the first entry that `check` names. The \
        rules were tuned on the folders that end in `-1`. rspamd runs only its Bayes filter, \
        which is silent until it has learned 200 mails of each kind, and stops a mail with \
        `BAYES_SPAM`. The rate is that of `learn` on whole folders, with no daemon.",
    measure: replay_both,
};

struct Mail {
    path: PathBuf,
    is_spam: bool,
}

/// For each kind of entry, the spam and the good mail that it has hit.
type Hits = BTreeMap<String, [usize; 2]>;

/// What the replay asks of a filter.
trait Filter {
    fn learn(&self, mails: &[&Mail], is_spam: bool) -> Result<()>;
    /// For each mail, what has hit it.
    fn check(&self, mails: &[&Mail]) -> Result<Vec<Option<String>>>;
}

fn replay_both(bench: &Bench, report: &mut Report) -> Result<()> {
    let Some(folder) = &bench.real_mail else { return Ok(()) };
    let mails = sorted_mails(folder, bench)?;
    let (mut first, mut rest, mut good) = (Vec::new(), Vec::new(), 0);
    for mail in &mails {
        if !mail.is_spam && good % ROUND == 0 { &mut first } else { &mut rest }.push(mail);
        good += usize::from(!mail.is_spam);
    }
    let totals = [true, false].map(|kind| rest.iter().filter(|it| it.is_spam == kind).count());
    let shares = |hits: [usize; 2]| [0, 1].map(|kind| hits[kind] as f64 / totals[kind] as f64);
    let sum = |hits: &Hits| [0, 1].map(|kind| hits.values().map(|it| it[kind]).sum());
    let ours = replay(&Bloomgate::new(bench)?, &first, &rest)?;
    let bayes = replay(&Bayes::start(bench)?, &first, &rest)?;

    let columns = [("spam", totals[0]), ("good mails", totals[1])];
    let columns = columns.map(|(kind, total)| format!("Of {} {kind}", count(total as u64)));
    report.table(&["Hit by"], &[&columns[0], &columns[1]]);
    let all = [("bloomgate, in all", sum(&ours)), ("rspamd's Bayes filter", sum(&bayes))];
    for (name, hits) in ours.iter().map(|(name, hits)| (&**name, *hits)).chain(all) {
        let cell =
            |kind: usize| format!("{} ({})", Unit::Percent.show(shares(hits)[kind]), hits[kind]);
        report.line(&[name], [0, 1].map(cell));
    }
    let [stopped, hit] = shares(sum(&ours));
    report.at_least("Later spam stopped by learned entries", Unit::Percent, stopped, 0.55);
    report.headline();
    report.at_most("Good mail hit by learned entries", Unit::Percent, hit, 0.002);
    report.at_least("Messages learned", Unit::PerSecond, rate(bench, &mails)?, 2000.0);
    Ok(())
}

fn replay(filter: &impl Filter, first: &[&Mail], rest: &[&Mail]) -> Result<Hits> {
    let mut hits = Hits::new();
    filter.learn(first, false)?;
    for round in rest.chunks(ROUND) {
        let verdicts = filter.check(round)?;
        ensure!(verdicts.len() == round.len(), "a mail near {:?} was not judged", round[0].path);
        for (mail, kind) in round.iter().zip(verdicts) {
            kind.into_iter()
                .for_each(|it| hits.entry(it).or_default()[usize::from(!mail.is_spam)] += 1);
        }
        for is_spam in [false, true] {
            let mails: Vec<_> = round.iter().copied().filter(|it| it.is_spam == is_spam).collect();
            (!mails.is_empty()).then(|| filter.learn(&mails, is_spam)).transpose()?;
        }
    }
    Ok(hits)
}

/// Each `.txt` file is a message, which arrived when its topmost `Received` line says.
fn sorted_mails(folder: &Path, bench: &Bench) -> Result<Vec<Mail>> {
    let mut mails = Vec::new();
    for file in WalkDir::new(folder).follow_links(true).sort_by_file_name() {
        let path = file?.into_path();
        if path.extension().is_some_and(|it| it == "txt") {
            let raw = fs::read(&path)?;
            let time = MessageParser::new().parse_headers(&raw).and_then(|mail| {
                let mut received =
                    mail.headers_raw().filter(|it| it.0.eq_ignore_ascii_case("Received"));
                let arrival =
                    received.find_map(|it| DateTime::parse_rfc822(it.1.rsplit_once(';')?.1));
                Some(arrival.or(mail.date().copied())?.to_timestamp())
            });
            let kind = path.parent().and_then(Path::file_name).unwrap_or_default();
            mails.push((time, Mail { is_spam: kind.to_string_lossy().starts_with("spam"), path }));
        }
    }
    ensure!(!mails.is_empty(), "{} holds no .txt file", folder.display());
    mails.sort_by_key(|(time, _)| *time);
    let step = (1.0 / bench.scale.min(1.0)).sqrt() as usize;
    Ok(mails.into_iter().map(|(_, mail)| mail).step_by(step).collect())
}

/// Messages a second, from two folders into an empty store.
fn rate(bench: &Bench, mails: &[Mail]) -> Result<f64> {
    let folders = [bench.folder()?, bench.folder()?];
    for (number, mail) in mails.iter().enumerate() {
        fs::copy(&mail.path, folders[usize::from(mail.is_spam)].path().join(number.to_string()))?;
    }
    let usage = median_run(|| {
        let ours = Bloomgate::new(bench)?;
        let run = |flag, kind: usize| ours.command("learn").flag(flag, folders[kind].path()).run();
        let (ham, mut spam) = (run("--ham", 0)?.finished()?, run("--spam", 1)?.finished()?);
        spam.seconds += ham.seconds;
        Ok(spam)
    })?;
    Ok(mails.len() as f64 / usage.seconds)
}

struct Bloomgate<'a> {
    bench: &'a Bench,
    home: tempfile::TempDir,
}

impl<'a> Bloomgate<'a> {
    fn new(bench: &'a Bench) -> Result<Self> {
        let home = bench.folder()?;
        fs::write(home.path().join("bloomgate.toml"), "state_dir = 'state'\n")?;
        Ok(Self { bench, home })
    }

    fn command(&self, name: &str) -> Timed {
        self.bench.bloomgate(name).flag("--config", self.home.path().join("bloomgate.toml"))
    }
}

impl Filter for Bloomgate<'_> {
    fn learn(&self, mails: &[&Mail], is_spam: bool) -> Result<()> {
        let learn = self.command("learn").arg(if is_spam { "--spam" } else { "--ham" });
        learn.args(mails.iter().map(|it| &it.path)).text().map(drop)
    }

    fn check(&self, mails: &[&Mail]) -> Result<Vec<Option<String>>> {
        let mut check = std::process::Command::new(&self.bench.binary);
        check.args(["check", "--json", "--config"]).arg(self.home.path().join("bloomgate.toml"));
        mails.iter().for_each(|it| _ = check.arg("--messages").arg(&it.path));
        let kind = |line: &str| {
            let verdict: Value = serde_json::from_str(line)?;
            let (field, entry) = (verdict["field"].as_str(), verdict["entry"].as_str());
            Ok(field.zip(entry).map(|(field, entry)| match (field, entry.contains('@')) {
                ("client", _) => "client".into(),
                (_, true) => format!("{field} address"),
                (_, false) => format!("{field} domain"),
            }))
        };
        String::from_utf8_lossy(&check.output()?.stdout).lines().map(kind).collect()
    }
}

/// rspamd's packaged classifier, with Redis, asked through its controller.
struct Bayes {
    client: reqwest::blocking::Client,
    url: String,
    _servers: (Server, Server, UdpSocket),
}

impl Bayes {
    fn start(bench: &Bench) -> Result<Self> {
        let (store, controller, home) =
            (loopback(free_port()), loopback(free_port()), bench.folder()?);
        let mut redis = Server::capped("redis-server");
        redis.args(["--bind", "127.0.0.1", "--port", &store.port().to_string(), "--save", ""]);
        let redis = Server::spawn("redis-server", &mut redis, Vec::new(), bench.folder()?)?;
        retry(|| Ok(TcpStream::connect(store)?)).context("redis-server does not answer")?;
        // It will not start without a name server. This one is ours and is never asked.
        let name_server = UdpSocket::bind(loopback(0))?;
        let (dns, folder) = (name_server.local_addr()?, home.path().display().to_string());
        fs::write(home.path().join("init.lua"), "require('global_functions')()\n")?;
        let cache = bench.data.display();
        let settings = format!(
            r#"lua = "{folder}/init.lua";
            options {{
                filters = ""; disable_monitoring = true; disable_hyperscan = true;
                pidfile = "{folder}/pid"; tempdir = "{folder}"; hs_cache_dir = "{cache}";
                url_tld = "$SHAREDIR/effective_tld_names.dat";
                classify_headers = ["User-Agent", "X-Mailer", "Content-Type", "X-MimeOLE"];
                dns {{ nameserver = ["{dns}"]; }}
            }}
            logging {{ type = "console"; level = "error"; }}
            lang_detection {{ languages_enable = ["en"]; }}
            actions {{ reject = 15; }}
            redis {{ servers = "{store}"; timeout = 10s; }}
            .include "$CONFDIR/statistic.conf"
            worker "controller" {{ bind_socket = "{controller}"; secure_ip = "127.0.0.1"; count = 1; }}"#
        );
        fs::write(home.path().join("rspamd.conf"), settings)?;
        let mut rspamd = Server::capped("rspamd");
        rspamd.args(["--no-fork", "--insecure", "--config"]).arg(home.path().join("rspamd.conf"));
        rspamd.args(
            ["DBDIR", "RUNDIR", "LOCAL_CONFDIR"].map(|name| format!("--var={name}={folder}")),
        );
        let mut rspamd = Server::spawn("rspamd", &mut rspamd, Vec::new(), home)?;
        _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let client = reqwest::blocking::Client::builder().no_proxy().tls_certs_only([]).build()?;
        let url = format!("http://{controller}");
        wait_until("rspamd's controller", || {
            rspamd.ensure_running().is_err() || client.get(format!("{url}/ping")).send().is_ok()
        });
        rspamd.ensure_running()?;
        Ok(Self { client, url, _servers: (rspamd, redis, name_server) })
    }

    fn post(&self, route: &str, mail: &Mail) -> Result<Value> {
        let request = self.client.post(format!("{}/{route}", self.url)).body(fs::read(&mail.path)?);
        Ok(serde_json::from_slice(&request.send()?.bytes()?).unwrap_or_default())
    }
}

impl Filter for Bayes {
    /// It declines mail that is very short, or that it knows well.
    fn learn(&self, mails: &[&Mail], is_spam: bool) -> Result<()> {
        let route = if is_spam { "learnspam" } else { "learnham" };
        mails.iter().try_for_each(|mail| self.post(route, mail).map(drop))
    }

    fn check(&self, mails: &[&Mail]) -> Result<Vec<Option<String>>> {
        let kind = |mail: &&Mail| {
            let answer = self.post("checkv2", mail)?;
            ensure!(answer["action"].is_string(), "rspamd answered {answer} to {:?}", mail.path);
            Ok(answer["symbols"].get("BAYES_SPAM").map(|_| "Bayes".into()))
        };
        mails.iter().map(kind).collect()
    }
}
