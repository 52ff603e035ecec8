//! Real mail through the milter, with lists on every field, beside rspamd with the same maps.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use bloomgate::extract::{Link, LinkScanner};
use bloomgate::protocol::policy::header_fields;
use walkdir::WalkDir;

use crate::bench::{Bench, MILLION, THOUSAND, generate};
use crate::figures::{Unit, count, quantile};
use crate::lists::{Query, Shape};
use crate::load::milter::{Content, send_each};
use crate::load::{Load, alternate};
use crate::peers;
use crate::protocol::{Protocol, Transport};
use crate::report::Report;
use crate::row::Row;
use crate::server::Server;

const ROUNDS: usize = 3;

/// One list in two forms: for bloomgate, and as a map with the settings of its multimap rule.
struct Pair {
    ours: PathBuf,
    map: PathBuf,
    rule: &'static str,
}

pub const FIELDS: Row = Row {
    name: "fields",
    title: "Real mail",
    about: "The SpamAssassin public corpus (mail from 2002 and 2003) goes through the milter on a \
        Unix socket. Both servers hold 1M sender domains, 1M networks, 1M link hosts, 5,000 \
        patterns each for names and subjects, and 100 each for HELO names and header lines. \
        rspamd loads only multimap; its memory is that of one worker.",
    measure: beside_rspamd,
};

fn beside_rspamd(bench: &Bench, report: &mut Report) -> Result<()> {
    let Some(folder) = &bench.real_mail else { return Ok(()) };
    let mails = read_mails(folder, bench)?;
    let senders = bench.list(Shape::Domains, MILLION);
    let pairs = lists(bench, &mails)?;
    let load = Load::new(Protocol::Milter, senders.queries());

    let files: Vec<_> = pairs.iter().map(|pair| pair.ours.clone()).collect();
    let ours = bench.daemon(&files, &[load.protocol]).over(Transport::Unix).serve(load)?;
    let maps: Vec<_> = pairs.iter().map(|pair| (pair.rule, &*pair.map)).collect();
    let rspamd = load.wait_for(peers::rspamd_with(bench, &maps, Transport::Unix)?)?;

    let pass = |server: &&Server| {
        let before = server.cpu_seconds();
        let refused = send_each(server, &mails)?;
        Ok((server.cpu_seconds() - before, refused))
    };
    let servers = [&ours, &rspamd];
    // The first pass compiles patterns and fills caches.
    alternate(&servers, 1, pass)?;
    let passes = alternate(&servers, ROUNDS, pass)?;
    report.table(&["Server"], &["CPU a message", "Resident memory", "Messages refused"]);
    let mut cpu = [0.0; 2];
    for ((server, passes), cpu) in servers.iter().zip(&passes).zip(&mut cpu) {
        *cpu = quantile(passes.iter().map(|(seconds, _)| *seconds), 0.5) / mails.len() as f64;
        let refused = &passes[0].1;
        let is_missed = mails.iter().zip(refused).any(|(mail, is)| mail.is_client_listed && !is);
        ensure!(!is_missed, "{} passed a listed client", server.name);
        let refused = format!("{} of {}", refused.iter().filter(|it| **it).count(), mails.len());
        report.line(
            &[server.name],
            [Unit::Seconds.show(*cpu), Unit::Bytes.show(server.resident_bytes()), refused],
        );
    }
    let name = format!("{} real mails, every field", count(mails.len() as u64));
    report.ahead(&format!("{name}: CPU, against rspamd"), cpu[1] / cpu[0], 5.0);
    report.headline();
    report.ahead(
        &format!("{name}: memory, against rspamd"),
        rspamd.resident_bytes() / ours.resident_bytes(),
        10.0,
    );
    Ok(())
}

/// Reads each `.txt` file as a message. One client in fifty is listed.
fn read_mails(folder: &Path, bench: &Bench) -> Result<Vec<Content>> {
    let clients = bench.list(Shape::Networks, MILLION).queries_with(2);
    let (mut mails, mut client) = (Vec::new(), Query::default());
    for file in WalkDir::new(folder).sort_by_file_name() {
        let path = file?.into_path();
        if path.extension().is_none_or(|it| it != "txt") {
            continue;
        }
        let raw = std::fs::read(&path)?;
        let (head, body) =
            raw.split_at(memchr::memmem::find(&raw, b"\n\n").map_or(raw.len(), |at| at + 2));
        let headers =
            header_fields(head.trim_ascii_end()).filter(|(name, _)| !name.contains(&b' '));
        let lines: Vec<_> = body.split(|&byte| byte == b'\n').collect();
        clients.fill(mails.len() as u64, &mut client);
        mails.push(Content {
            client: client.value.clone(),
            is_client_listed: client.is_listed,
            headers: headers
                .map(|(name, value)| (name.into(), value.trim_ascii_start().into()))
                .collect(),
            body: lines.join(&b"\r\n"[..]),
        });
    }
    ensure!(!mails.is_empty(), "{} holds no .txt file", folder.display());
    let step = (1.0 / bench.scale.min(1.0)).sqrt() as usize;
    Ok(mails.into_iter().step_by(step).collect())
}

fn lists(bench: &Bench, mails: &[Content]) -> Result<Vec<Pair>> {
    let domains = bench.list(Shape::Domains, MILLION);
    let pair = |name: &str, rule, lines: u64, line: &dyn Fn(u64) -> [String; 2]| {
        let file = |side: usize, extension| {
            let path = bench.scratch.join(name).with_extension(extension);
            generate(path, 0..lines, |number, out| _ = out.write_str(&line(number)[side]))
        };
        anyhow::Ok(Pair { ours: file(0, "txt")?, map: file(1, "map")?, rule })
    };
    let same =
        |list, rule| bench.text(list).map(|file| Pair { ours: file.clone(), map: file, rule });
    let real_hosts = linked_hosts(mails);
    let link = |number: u64| {
        let mut host = real_hosts.get(number as usize).cloned().unwrap_or_default();
        if host.is_empty() {
            Shape::Domains.push_entry(domains.entries + number, &mut host);
        }
        [format!("link:{host}"), host]
    };
    let regex =
        |field: &str, source: String| [format!("{field}:/{source}/"), format!("/{source}/i")];
    let words = |number: u64| {
        let mut name = String::new();
        Shape::Domains.push_entry(number, &mut name);
        name.trim_end_matches(".test").replace('-', " ")
    };
    // Half are text, and half are regexes.
    let name = |number: u64| match (words(number), number % 2) {
        (words, 0) => [format!("name:\"{words}\""), format!("/^{words}$/i")],
        (words, _) => regex("name", format!(r"^{}( (inc|ltd)\.?)?$", words.replace(' ', r"\s+"))),
    };
    let subject = |number: u64| match (words(number), number % 2) {
        (words, 0) => [format!("subject:\"{words}\""), format!(r"/\b{words}\b/i")],
        (words, _) => {
            regex("subject", format!(r"{} [0-9]{{2,6}}", words.replacen(' ', ".{1,10}", 1)))
        }
    };
    let helo = |number| regex("helo", format!(r"\.{}\.test$", words(number).replace(' ', "-")));
    let header = |number| regex("header", format!("X-Session: .*{}", words(number)));
    let patterns = bench.scaled(5 * THOUSAND);
    Ok(vec![
        same(domains, r#"type = "from"; filter = "email:domain";"#)?,
        same(bench.list(Shape::Networks, MILLION), r#"type = "ip";"#)?,
        pair("links", r#"type = "url";"#, domains.entries, &link)?,
        pair(
            "names",
            r#"type = "header"; header = "From"; filter = "email:name"; regexp = true;"#,
            patterns,
            &name,
        )?,
        pair(
            "subjects",
            r#"type = "header"; header = "Subject"; regexp = true;"#,
            patterns,
            &subject,
        )?,
        pair("helos", r#"type = "helo"; regexp = true;"#, 100, &helo)?,
        pair("headers", r#"type = "content"; filter = "headers"; regexp = true;"#, 100, &header)?,
    ])
}

/// Some hosts that the messages link to, so that real links are among the listed ones.
fn linked_hosts(mails: &[Content]) -> Vec<String> {
    let first_host = |mail: &Content| {
        let mut scanner = LinkScanner::default();
        mail.headers.iter().for_each(|(name, value)| scanner.header(name, value));
        scanner.body(&mail.body);
        scanner.finish().ok()?.into_iter().find_map(|link| match link {
            Link::Host(name) => Some(name),
            _ => None,
        })
    };
    let mut hosts: Vec<_> = mails.iter().filter_map(first_host).collect();
    hosts.sort();
    // A mailing list's own host would refuse a large part of the mail.
    let rare = hosts.chunk_by(|one, other| one == other).filter(|same| same.len() == 1);
    rare.map(|same| same[0].clone()).step_by(5).collect()
}
