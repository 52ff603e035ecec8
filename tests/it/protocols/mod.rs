//! One address has one verdict, whichever way it is asked.

use std::io::{BufRead, BufReader, Read, Write};

use bloomgate::address::{Address, HashKind};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::dns::client::{Udp, ZONE, hashed};
use crate::mta::filter::Filter;
use crate::support::milter::Mail;
use crate::support::{Daemon, Site, connect};

const ENTRIES: &str = "
spammer@example.net
tagged+only@example.net
johndoe@gmail.com
\"a b\"@example.net
100%@example.net
jürgen@bücher.example
spam.example
good.spam.example OK
friend@spam.example OK
@exact.example
*.below.example
*@glob*.example
noreply@
offer*@*
/^[0-9]{6}@/
later@example.net DEFER
later.example 450 Come back
<>
";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    Pass,
    Reject,
    Defer,
}

/// DNS carries a domain or the hash of a mailbox, and never a whole address.
#[derive(PartialEq)]
enum Dns {
    Agrees,
    CannotTell,
}

use Dns::{Agrees, CannotTell};
use Verdict::{Defer, Pass, Reject};

const TABLE: &[(&str, Verdict, Dns)] = &[
    ("clean@example.net", Pass, Agrees),
    ("spammer@example.net", Reject, Agrees),
    ("SPAMMER+x@Example.NET", Reject, Agrees),
    ("spammer@example.net.", Reject, Agrees),
    ("\"spammer\"@example.net", Reject, Agrees),
    ("spammer@example.org", Pass, Agrees),
    ("tagged+only@example.net", Reject, CannotTell),
    ("tagged+other@example.net", Pass, Agrees),
    ("John.Doe+x@googlemail.com", Reject, Agrees),
    ("\"a b\"@example.net", Reject, Agrees),
    ("100%@example.net", Reject, Agrees),
    ("JÜRGEN@xn--bcher-kva.example", Reject, Agrees),
    ("jürgen@bücher.example", Reject, Agrees),
    ("a@spam.example", Reject, Agrees),
    ("a@mx.spam.example", Reject, Agrees),
    ("a@notspam.example", Pass, Agrees),
    ("a@good.spam.example", Pass, Agrees),
    ("friend@spam.example", Pass, CannotTell),
    ("a@exact.example", Reject, Agrees),
    ("a@mx.exact.example", Pass, Agrees),
    ("a@below.example", Pass, Agrees),
    ("a@mx.below.example", Reject, Agrees),
    ("a@glob7.example", Reject, Agrees),
    ("noreply@example.net", Reject, CannotTell),
    ("offers@example.net", Reject, CannotTell),
    ("123456@example.net", Reject, CannotTell),
    ("SRS0=hash=tt=example.net=spammer@forwarder.example", Reject, CannotTell),
    ("prvs=0123abcdef=spammer@example.net", Reject, Agrees),
    ("later@example.net", Defer, Agrees),
    ("a@later.example", Defer, Agrees),
    ("", Reject, CannotTell),
];

/// Each protocol's words for a verdict.
#[track_caller]
fn read(answer: &str, [pass, reject, defer]: [&str; 3]) -> Verdict {
    let meanings = [(pass, Pass), (reject, Reject), (defer, Defer)];
    let found = meanings.into_iter().find(|(start, _)| answer.starts_with(start));
    found.unwrap_or_else(|| panic!("{answer:?} is no verdict")).1
}

fn bracketed_if_null(sender: &str) -> &str {
    if sender.is_empty() { "<>" } else { sender }
}

fn milter(daemon: &Daemon, sender: &str) -> Verdict {
    read(
        &daemon.milter().send(Mail::from(&format!("<{sender}>"))).verdict,
        ["accept", "550", "450"],
    )
}

fn policy(daemon: &Daemon, sender: &str) -> Verdict {
    read(&daemon.policy().sender(sender), ["DUNNO", "550", "450"])
}

fn first_answer(daemon: &Daemon, protocol: &str, request: &str, end: u8) -> String {
    let (mut stream, mut answer) = (connect(&daemon.socket(protocol)), Vec::new());
    stream.write_all(request.as_bytes()).unwrap();
    BufReader::new(stream).read_until(end, &mut answer).unwrap();
    String::from_utf8(answer).unwrap()
}

fn socketmap(daemon: &Daemon, sender: &str) -> Verdict {
    let request = format!("senders {}", bracketed_if_null(sender));
    let answer = first_answer(daemon, "socketmap", &format!("{}:{request},", request.len()), b',');
    read(answer.split_once(':').unwrap().1, ["NOTFOUND", "OK 550", "OK 450"])
}

fn escaped(sender: &str) -> String {
    utf8_percent_encode(bracketed_if_null(sender), NON_ALPHANUMERIC).to_string()
}

fn tcp_table(daemon: &Daemon, sender: &str) -> Verdict {
    let answer = first_answer(daemon, "tcp_table", &format!("get {}\n", escaped(sender)), b'\n');
    read(&answer, ["500", "200 550", "200 450"])
}

fn from_json(text: &str) -> Verdict {
    let answer: serde_json::Value = serde_json::from_str(text).unwrap();
    let word = answer["action"].as_str().or(answer["verdict"].as_str()).unwrap();
    read(word, ["pass", "reject", "defer"])
}

fn http(daemon: &Daemon, sender: &str) -> Verdict {
    let (mut stream, mut response) = (connect(&daemon.socket("http")), String::new());
    let target = format!("/v1/check?address={}", escaped(sender));
    write!(stream, "GET {target} HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\n\r\n")
        .unwrap();
    stream.read_to_string(&mut response).unwrap();
    from_json(response.split_once("\r\n\r\n").unwrap().1)
}

fn check(daemon: &Daemon, sender: &str) -> Verdict {
    from_json(&daemon.run(&["check", "--json", bracketed_if_null(sender)]).stdout)
}

fn opensmtpd(daemon: &Daemon, sender: &str) -> Verdict {
    let mut filter = Filter::start(&daemon.socket("policy").to_string(), &["--timeout=60s"]);
    let result = filter.envelope(sender);
    assert_eq!(filter.finish(), "");
    read(&result, ["proceed", "reject|550", "reject|450"])
}

/// Asks for the mailbox and then for its domain, as the manual's clients do.
fn dns(daemon: &Daemon, sender: &str, kind: HashKind) -> Verdict {
    let udp = Udp::to(daemon);
    let answer = match udp.address_of(&hashed(sender, kind)) {
        miss if miss == "NXDomain" => udp.address_of(Address::parse(sender).domain()),
        hit => hit,
    };
    read(&answer, ["NoError", "127.0.0.2", "127.0.0.4"])
}

#[test]
fn every_protocol_gives_the_same_verdict() {
    type Client = fn(&Daemon, &str) -> Verdict;
    let clients: [(&str, Client); 7] = [
        ("milter", milter),
        ("policy", policy),
        ("socketmap", socketmap),
        ("tcp_table", tcp_table),
        ("http", http),
        ("opensmtpd-filter", opensmtpd),
        ("check", check),
    ];
    let site = Site::blocking(ENTRIES, &format!("dns = {{ zone = '{ZONE}', sha1 = true }}"));
    let daemon = site.serve(&["milter", "policy", "socketmap", "tcp-table", "http", "dns"]);
    for (sender, verdict, over_dns) in TABLE {
        for (name, ask) in clients {
            assert_eq!(ask(&daemon, sender), *verdict, "<{sender}> through {name}");
        }
        for kind in [HashKind::Sha1, HashKind::Sha256].into_iter().filter(|_| *over_dns == Agrees) {
            assert_eq!(dns(&daemon, sender, kind), *verdict, "<{sender}> through DNS, {kind:?}");
        }
    }
}
