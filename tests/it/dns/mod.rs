//! The DNS list, over UDP and TCP.

pub mod client;
mod postfix;
mod rbldnsd;
mod zones;

use std::fs::{self, File};
use std::process::Command;

use bloomgate::address::HashKind::{Sha1, Sha256};
use hickory_proto::rr::RecordType;

use crate::support::{Daemon, Site, run};
use client::{Udp, ZONE, hashed, over_tcp, query, summary};

const LISTED: &str = "127.0.0.2";
const NO_DATA: &str = "NoError";

fn site(lines: &str, settings: &str) -> Site {
    Site::blocking(lines, &format!("dns.zone = '{ZONE}'\n{settings}"))
}

fn serve(lines: &str, settings: &str) -> Daemon {
    site(lines, settings).serve(&["dns"])
}

#[test]
fn a_domain_is_listed_only_if_all_its_senders_are() {
    let lines = "spam.example\ngood.spam.example OK\n@exact.example\n*@glob*.example\n\
                 /@regex[0-9]/\nbücher.example\none@mixed.example\noffer*@*\n/^[^a-z]/\n\
                 later.example DEFER\ninvalid REJECT\nsome.example recipient=a@rcpt.test";
    let daemon = serve(lines, "");
    let udp = Udp::to(&daemon);
    let cases = [
        ("spam.example", LISTED),
        ("MX.Spam.Example", LISTED),
        ("good.spam.example", NO_DATA),
        ("example", NO_DATA),
        ("exact.example", LISTED),
        ("mx.exact.example", NO_DATA),
        ("glob7.example", LISTED),
        ("regex7.example", LISTED),
        ("xn--bcher-kva.example", LISTED),
        ("mixed.example", NO_DATA),
        ("some.example", NO_DATA),
        ("later.example", "127.0.0.4"),
        ("TEST", LISTED),
        ("2.0.0.127", LISTED),
        ("invalid", NO_DATA),
        ("1.0.0.127", "NXDomain"),
        ("_email", NO_DATA),
    ];
    assert_eq!(cases.map(|(name, _)| udp.address_of(name)), cases.map(|(_, answer)| answer));
    assert_eq!(over_tcp(&daemon, &cases.map(|(name, _)| name)), cases.map(|(_, answer)| answer));
    assert_eq!(summary(&udp.ask("spam.example", RecordType::MX)), NO_DATA);
}

#[test]
fn a_hash_is_listed_only_for_its_own_entry_and_allows_apply() {
    let lines = "a@x.test\nspam.example\nb@x.test\nb@x.test OK\nJ.Doe@googlemail.com";
    let daemon = serve(lines, "dns.sha1 = true");
    let udp = Udp::to(&daemon);
    for kind in [Sha1, Sha256] {
        let answers = ["a@x.test", "jdoe@gmail.com", "b@x.test", "c@x.test", "a@spam.example"]
            .map(|address| udp.address_of(&hashed(address, kind)));
        assert_eq!(answers, [LISTED, LISTED, "NXDomain", "NXDomain", "NXDomain"]);
    }
}

#[test]
fn sha1_questions_fail_loudly_until_they_are_switched_on() {
    let daemon = serve("a@x.test", "");
    let udp = Udp::to(&daemon);
    assert_eq!(udp.address_of(&hashed("a@x.test", Sha256)), LISTED);
    assert_eq!(udp.address_of(&hashed("a@x.test", Sha1)), "ServFail");
    daemon.log_line("set sha1 = true");

    daemon.write("bloomgate.toml", format!("dns.sha1 = true\n{}", daemon.read("bloomgate.toml")));
    daemon.run(&["reload"]).ok();
    assert_eq!(udp.address_of(&hashed("a@x.test", Sha1)), LISTED);
}

#[test]
fn txt_gives_the_reply_text_and_nothing_private() {
    let daemon = serve("a@x.test # a note\nx.test REJECT See https://x.test/why", "");
    let text = |name: &str| summary(&Udp::to(&daemon).ask(name, RecordType::TXT));
    assert_eq!(text(&hashed("a@x.test", Sha256)), "Listed (reject)");
    assert_eq!(text("x.test"), "See https://x.test/why");
}

#[test]
fn the_apex_and_misses_carry_the_settings() {
    let settings = "dns.ttl = '5m'\ndns.name_servers = ['ns1.x.test.', 'NS2.x.test']\n\
                    dns.contact = 'j.doe@x.test'";
    let daemon = serve("", settings);
    let udp = Udp::to(&daemon);
    assert_eq!(summary(&udp.ask("", RecordType::NS)), "ns1.x.test., ns2.x.test.");
    let apex = udp.ask("", RecordType::SOA);
    assert_eq!(summary(&apex), r"ns1.x.test. j\.doe.x.test. 1 3600 600 86400 300");
    let miss = udp.ask("clean.example", RecordType::A);
    assert!(miss.authoritative && miss.authorities == apex.answers);
    assert_eq!(miss.authorities[0].ttl, 300);
}

#[test]
fn wrong_settings_are_named() {
    for (settings, message) in [
        ("", "a DNS socket needs a zone"),
        ("dns.zone = 'bl..test'", "zone: \"bl..test\""),
        ("dns = { zone = 'bl.test', name_servers = ['ns.bl.test'] }", "a name outside bl.test"),
        ("dns = { zone = 'bl.test', name_servers = [] }", "name_servers is empty"),
        ("dns = { zone = 'bl.test', contact = 'admin' }", "contact: \"admin\""),
        ("dns = { zone = 'bl.test', ttl = '1y' }", "ttl must be"),
    ] {
        Site::blocking("", settings).run(&["serve", "--dns=inet:127.0.0.1:0"]).fails(&[message]);
    }
}

#[test]
fn strangers_and_scraps_get_no_reply() {
    let listen = "listen.dns = { socket = 'inet:127.0.0.1:0', allow_from = ['127.0.0.1'] }";
    let daemon = site("", listen).serve(&[]);
    let (stranger, known) = (Udp::between("127.0.0.2", "127.0.0.1", &daemon), Udp::to(&daemon));
    for _ in 0..20 {
        stranger.0.send(&query("test", RecordType::A)).unwrap();
        for scrap in [&b""[..], b"scrap", &[0xff; 2000]] {
            known.0.send(scrap).unwrap();
        }
        assert_eq!(known.address_of("test"), LISTED);
    }
    stranger.0.set_nonblocking(true).unwrap();
    assert!(stranger.0.recv(&mut [0; 512]).is_err());
}

#[test]
fn a_reply_leaves_from_the_address_that_was_asked() {
    let listen = "listen = { dns = 'inet:0.0.0.0:0', allow_from = ['127.0.0.0/8'] }";
    let daemon = site("", listen).serve(&[]);
    let clients = ["127.0.0.1", "127.0.0.5", "127.0.0.6"]
        .map(|server| Udp::between("127.0.0.1", server, &daemon));
    let burst = || clients.iter().cycle().take(90);
    burst().for_each(|udp| _ = udp.0.send(&query("test", RecordType::A)).unwrap());
    burst().for_each(|udp| assert_eq!(summary(&udp.receive()), LISTED));
}

#[test]
fn a_flood_of_hits_is_answered_but_not_all_logged() {
    let mut daemon = serve("spam.example", "");
    let (udp, started) = (Udp::to(&daemon), std::time::Instant::now());
    (0..1000).for_each(|_| assert_eq!(udp.address_of("spam.example"), LISTED));
    let seconds = started.elapsed().as_secs() as usize + 2;
    daemon.stop();
    let lines = daemon.log().matches("protocol=dns").count();
    assert!((20..=20 * seconds).contains(&lines), "{lines} lines");
}

/// Large enough for its table to stay on disk.
fn serve_from_disk() -> (Daemon, File) {
    let lines: String = (0..100_000).map(|number| format!("d{number}.example\n")).collect();
    let site = Site::new(&format!("dns.zone = '{ZONE}'\n[[list]]\nsource = 'big.idx'"), &[]);
    site.write("big.txt", lines);
    site.run(&["compile", "big.txt", "-o", "big.idx"]).ok();
    let index = fs::OpenOptions::new().write(true).open(site.path("big.idx")).unwrap();
    (site.serve(&["dns"]), index)
}

#[test]
fn hits_that_wait_for_the_disk_are_answered() {
    let (daemon, index) = serve_from_disk();
    let udp = Udp::to(&daemon);
    rustix::fs::fadvise(&index, 0, None, rustix::fs::Advice::DontNeed).unwrap();
    for number in 0..50 {
        udp.0.send(&query(&format!("d{number}.example"), RecordType::A)).unwrap();
    }
    (0..50).for_each(|_| assert_eq!(summary(&udp.receive()), LISTED));
}

#[test]
fn a_failed_read_is_no_miss() {
    let (daemon, index) = serve_from_disk();
    index.set_len(0).unwrap();
    assert_eq!(Udp::to(&daemon).address_of("d7.example"), "ServFail");
    assert_eq!(over_tcp(&daemon, &["d7.example"]), ["ServFail"]);
}

#[test]
#[ignore = "needs dig"]
fn dig_is_content() {
    let daemon = serve("spam.example", "");
    let dig = |flags: &str, name: &str| {
        let mut command = Command::new("dig");
        command.args(["@127.0.0.1", "-p", &daemon.port("dns").to_string(), "+timeout=60", name]);
        run(command.args(flags.split(' ')), "").ok()
    };
    for flags in ["+notcp", "+tcp", "+noedns", "+dnssec", "+edns=1", "+ednsopt=65001", "ANY"] {
        let answer = dig(&format!("+short {flags}"), "spam.example.bl.test");
        assert_eq!(answer.lines().last(), Some(LISTED), "{flags}");
    }
    assert!(dig("+edns=1 +noednsnegotiation", "bl.test").contains("status: BADVERS"));
    assert!(dig("+notcp", "other.test").contains("status: REFUSED"));
    assert!(dig("AXFR", "bl.test").contains("Transfer failed"));
}
