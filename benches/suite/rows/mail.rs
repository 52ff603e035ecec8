//! Mail that nothing was tuned for: very large messages, and senders whose DNS is slow.

use std::fmt::Write;
use std::net::{SocketAddr, UdpSocket};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use data_encoding::{BASE64, BASE64_MIME};

use crate::bench::{Bench, MILLION, THOUSAND, generate};
use crate::command::{Usage, median_run};
use crate::figures::{Unit, count};
use crate::lists::{Shape, every_field};
use crate::load::milter::{Content, send_each, send_until};
use crate::load::{self, Load, Sample};
use crate::protocol::{Protocol, Transport, loopback};
use crate::report::Report;
use crate::row::Row;
use crate::server::Server;
use crate::support::resolver::Resolver;

/// Makes a message of the given size, whose last text is the given link.
type Maker = fn(u64, &str) -> Content;

/// What grows, its largest size, which is just within bloomgate's limit, and the message.
const CASES: [(&str, u64, Maker); 10] = [
    ("Bytes of HTML", 60 * MILLION, |size, link| message(&[HTML], html(size) + link)),
    ("Bytes of HTML in base64", 60 * MILLION, html_in_base64),
    ("Links to distinct hosts", 9_900, many_links),
    ("MIME parts inside one another", 99, nested_parts),
    ("MIME parts side by side", 99_000, many_parts),
    ("Header lines", 9_900, many_headers),
    ("Addresses in From", 900, many_senders),
    ("Encoded words in the name", 400, |words, link| {
        let from = encoded_words(words, 1) + " <news@client.test>";
        message(&[("From", &from)], link.into())
    }),
    ("Encoded words in the subject", 7_000, |words, link| {
        message(&[("Subject", &encoded_words(words, 1))], link.into())
    }),
    ("Phrases in one encoded word", 7_000, |phrases, link| {
        message(&[("Subject", &encoded_words(1, phrases))], link.into())
    }),
];
const HTML: (&str, &str) = ("Content-Type", "text/html; charset=utf-8");
const CLEAN_LINK: &str = "https://www.client.test/offer\r\n";

pub const MAIL: Row = Row {
    name: "mail",
    title: "Unusual mail",
    about: "The milter's CPU time for one message at a hundredth, a tenth and the whole of a size \
        just within bloomgate's limits. The list has 10,000 entries of each field. Each message \
        must pass, and must be refused if it ends in a listed link. Below that, `check \
        --messages` reads mboxes of short messages.",
    measure: unusual,
};

fn unusual(bench: &Bench, report: &mut Report) -> Result<()> {
    let parts = every_field(bench.scaled(90 * THOUSAND));
    let (list, load) = (bench.joined(&parts)?, Load::new(Protocol::Milter, parts[0].queries()));
    let daemon = bench
        .daemon(std::slice::from_ref(&list), &[load.protocol])
        .over(Transport::Unix)
        .serve(load)?;
    let mut listed_link = String::from("https://");
    Shape::Links.push_value(0, &mut listed_link);
    listed_link += "/offer\r\n";

    report.table(&["What grows"], &["Largest size", "1×", "10×", "100×"]);
    let mut growth = Vec::new();
    for (name, largest, make) in CASES {
        let sizes = [100, 10, 1].map(|part| bench.scaled(largest).div_ceil(part));
        let mut times = Vec::new();
        for size in sizes {
            let is_refused = send_each(&daemon, &[make(size, &listed_link)])?[0];
            ensure!(is_refused, "wrong verdict: {name}: {size}: the listed link was not found");
            let time = cpu_seconds(bench, &daemon, &make(size, CLEAN_LINK));
            times.push(time.with_context(|| format!("{name}: {size}"))?);
        }
        growth.push((name.to_owned(), (times[1] / times[0]).max(times[2] / times[1])));
        let times = times.into_iter().map(|time| Unit::Seconds.show(time));
        report.line(&[name], [count(sizes[2])].into_iter().chain(times));
    }
    report.worst_at_most("Most that ten times the mail costs", Unit::Times, &growth, 12.0);
    report.table(&["The daemon"], &["Peak memory"]);
    report.line(&["With all of these"], [Unit::Bytes.show(daemon.peak_bytes())]);

    report.table(&["Messages in an mbox"], &Usage::COLUMNS);
    for messages in [THOUSAND, 10 * THOUSAND, 100 * THOUSAND].map(|it| bench.scaled(it)) {
        let mbox = generate(
            bench.scratch.join(format!("{messages}.mbox")),
            0..messages,
            |n, text| {
                let link = if n % 10 == 0 { &listed_link } else { CLEAN_LINK };
                _ = write!(
                    text,
                    "From news@client.test Mon Oct  5 09:14:02 2026\nFrom: Shop {n} <news@client.test>\n\
                 Subject: Order {n}\n\nFollow your parcel at {link}"
                );
            },
        )?;
        let check = bench.check_command(&list).flag("--messages", mbox).search();
        let usage = median_run(|| check.run()?.finished())?;
        let blocked = std::fs::read_to_string(bench.output())?.matches("block\t").count();
        ensure!(blocked as u64 == messages.div_ceil(10), "{blocked} of {messages} were blocked");
        report.line(&[&count(messages)], usage.cells());
    }
    Ok(())
}

/// The daemon's CPU time for a message, over enough repeats for the kernel's coarse count.
fn cpu_seconds(bench: &Bench, daemon: &Server, mail: &Content) -> Result<f64> {
    let (before, enough) = (daemon.cpu_seconds(), 0.4 * bench.round_time().as_secs_f64());
    let sent = send_until(daemon, mail, || daemon.cpu_seconds() - before >= enough)?;
    Ok((daemon.cpu_seconds() - before) / sent as f64)
}

fn message(headers: &[(&str, &str)], body: String) -> Content {
    let usual = [("From", "Shop <news@client.test>"), ("MIME-Version", "1.0")];
    let usual = usual.iter().filter(|(name, _)| headers.iter().all(|own| own.0 != *name));
    let headers = usual.chain(headers).map(|&(name, value)| (name.into(), value.into())).collect();
    Content { client: "192.0.2.7".into(), is_client_listed: false, headers, body: body.into() }
}

fn html(bytes: u64) -> String {
    let row = "<tr><td class=\"item\" style=\"color:#333;background:url(https://img.client.test/a.png)\">\
        Caf&eacute; cr&#232;me, 2.5&nbsp;kg. <a href=\"https://www.client.test/item?id=7&amp;x=1\">\
        Buy now</a><!-- row --></td></tr>\r\n";
    row.repeat(bytes as usize / row.len())
}

fn html_in_base64(bytes: u64, link: &str) -> Content {
    let body = BASE64_MIME.encode((html(bytes) + link).as_bytes());
    message(&[HTML, ("Content-Transfer-Encoding", "base64")], body)
}

fn many_links(links: u64, link: &str) -> Content {
    let anchor = |n| format!("<a href=\"https://www.shop{n}.test/offer\">Offer {n}</a>\r\n");
    message(&[HTML], (0..links).map(anchor).collect::<String>() + link)
}

fn nested_parts(depth: u64, link: &str) -> Content {
    let kind = |level| format!("multipart/mixed; boundary=\"level{level}x\"");
    let open =
        |level: u64| format!("--level{}x\r\nContent-Type: {}\r\n\r\n", level - 1, kind(level));
    let mut body: String = (1..depth).map(open).collect();
    _ = write!(body, "--level{}x\r\nContent-Type: text/plain\r\n\r\n{link}", depth - 1);
    body.extend((0..depth).rev().map(|level| format!("--level{level}x--\r\n")));
    message(&[("Content-Type", &kind(0))], body)
}

fn many_parts(parts: u64, link: &str) -> Content {
    let part = "--next\r\nContent-Type: text/plain; charset=utf-8\r\n\r\nSome more text.\r\n";
    let body = part.repeat(parts as usize) + link + "--next--\r\n";
    message(&[("Content-Type", "multipart/mixed; boundary=next")], body)
}

fn many_headers(lines: u64, link: &str) -> Content {
    let values: Vec<_> = (0..lines).map(|n| format!("id=spring-sale-{n}; batch=7")).collect();
    let headers: Vec<_> = values.iter().map(|value| ("X-Campaign", value.as_str())).collect();
    message(&headers, link.into())
}

fn many_senders(senders: u64, link: &str) -> Content {
    let addresses: Vec<_> = (0..senders).map(|n| format!("m{n}@shop{n}.test")).collect();
    message(&[("From", &addresses.join(",\n "))], link.into())
}

fn encoded_words(words: u64, phrases_in_each: u64) -> String {
    let text = "Größe für Привет 2 ".repeat(phrases_in_each as usize);
    vec![format!("=?UTF-8?B?{}?=", BASE64.encode(text.as_bytes())); words as usize].join("\n ")
}

const DNS_DELAY: Duration = Duration::from_millis(500);
const WAITING_CONNECTIONS: usize = 256;

pub const SLOW_DNS: Row = Row {
    name: "slow-dns",
    title: "Slow DNS",
    about: "The rate of mail that needs no proof, alone and while 256 other connections bring \
        senders whose SPF look-up takes half a second. Those are blocked unless they are proven, \
        and have no SPF record.",
    measure: slow_dns,
};

fn slow_dns(bench: &Bench, report: &mut Report) -> Result<()> {
    let (list, unproven) = (bench.mailboxes(MILLION), bench.list(Shape::Domains, MILLION));
    let allows = bench.text_with(unproven, "proven", " verified=spf OK")?;
    let lists = [bench.index(list)?, bench.index(unproven)?, allows];
    let protocols = [Protocol::Milter, Protocol::Policy];
    let daemon = bench.daemon(&lists, &protocols).resolver(slow_resolver()?);
    let daemon = daemon.serve(Load::new(Protocol::Policy, list.queries()))?;
    report.table(&["Protocol", "Mail"], &Sample::COLUMNS[..2]);
    for protocol in protocols {
        let usual = Load::new(protocol, list.queries());
        let slow = Load {
            connections: WAITING_CONNECTIONS,
            ..Load::new(protocol, unproven.queries_with(100))
        };
        let turn = || usual.run_for(&daemon, 2 * DNS_DELAY);
        let [mut alone, mut beside, mut waiting] = [const { Vec::new() }; 3];
        for _ in 0..3 {
            alone.push(turn()?);
            let (slow, usual) = slow.during(&daemon, turn)?;
            ensure!(slow.p99_seconds >= DNS_DELAY.as_secs_f64(), "no mail has waited for DNS");
            waiting.push(slow);
            beside.push(usual);
        }
        let [alone, beside, waiting] = [alone, beside, waiting].map(load::median);
        for (name, sample) in
            [("Alone", alone), ("Beside slow mail", beside), ("The slow mail", waiting)]
        {
            report.line(&[protocol.flag(), name], sample.cells().into_iter().take(2));
        }
        let measure =
            format!("Beside mail that waits for DNS: share of the {} rate", protocol.flag());
        report.at_least(&measure, Unit::Percent, beside.rate / alone.rate, 0.9);
    }
    Ok(())
}

/// Starts a DNS server on loopback that knows no name, and says so after [`DNS_DELAY`].
fn slow_resolver() -> Result<SocketAddr> {
    let (front, back) = (UdpSocket::bind(loopback(0))?, UdpSocket::bind(loopback(0))?);
    // All waiting connections ask at once, and a lost query would be asked again much later.
    socket2::SockRef::from(&front).set_recv_buffer_size(1 << 20)?;
    back.connect(Resolver::start(&[]).address)?;
    let (address, replies) = (front.local_addr()?, front.try_clone()?);
    let (enqueue, queue) = mpsc::channel();
    thread::spawn(move || -> Result<()> {
        let mut packet = [0; 1500];
        loop {
            let (length, client) = front.recv_from(&mut packet)?;
            enqueue.send((Instant::now() + DNS_DELAY, client, packet[..length].to_vec()))?;
        }
    });
    thread::spawn(move || -> Result<()> {
        let mut packet = [0; 1500];
        for (due, client, query) in queue {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            back.send(&query)?;
            let length = back.recv(&mut packet)?;
            replies.send_to(&packet[..length], client)?;
        }
        Ok(())
    });
    Ok(address)
}
