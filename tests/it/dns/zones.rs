//! Several zones, IP addresses, codes and texts, and what must not leak.

use bloomgate::address::HashKind::{Sha1, Sha256};
use hickory_proto::rr::RecordType::{A, NS, SOA, TXT};

use super::client::{Udp, hashed, over_tcp, summary};
use super::{LISTED, NO_DATA};
use crate::support::manual::snippet;
use crate::support::{Daemon, Site, assert_says, free_port, wait_until};

const NO_NAME: &str = "NXDomain";
const PUBLIC_SOCKET: &str = "listen = { dns = 'inet:0.0.0.0:0', allow_from = ['127.0.0.0/8'] }\n";

/// Each list is a file, its further settings and its lines.
fn site(settings: &str, lists: &[(&str, &str, &str)]) -> Site {
    let section =
        |(file, more, _): &(&str, &str, &str)| format!("[[list]]\nsource = '{file}'\n{more}\n");
    let files: Vec<_> = lists.iter().map(|&(file, _, lines)| (file, lines)).collect();
    Site::new(&format!("{settings}\n{}", lists.iter().map(section).collect::<String>()), &files)
}

/// With one list, in the zone `bl.test`.
fn serve_one(more: &str, lines: &str) -> Daemon {
    site("zone = [{ name = 'bl.test', lists = ['data'] }]", &[("data", more, lines)])
        .serve(&["dns"])
}

#[track_caller]
fn assert_answers(daemon: &Daemon, cases: &[(&str, &str)]) {
    let udp = Udp::to(daemon);
    let answers: Vec<_> = cases.iter().map(|(name, _)| (*name, udp.address_of(name))).collect();
    assert_eq!(answers, Vec::from_iter(cases.iter().map(|&(name, it)| (name, it.to_owned()))));
}

pub fn nibbles(address: &str) -> String {
    let digits = format!("{:032x}", address.parse::<std::net::Ipv6Addr>().unwrap().to_bits());
    digits.chars().rev().map(String::from).collect::<Vec<_>>().join(".")
}

#[test]
fn a_zone_lists_what_its_own_lists_block_and_every_allow_applies() {
    let zones = "zone = [{ name = 'bl.test', lists = ['ips', 'names'] }, \
                 { name = 'a.inner.bl.test', lists = ['private', 'live'] }]";
    let lists = [
        ("ips", "", "192.0.2.0/24\n* client=203.0.113.0/24"),
        ("names", "action = 'tag'", "spam.example\nlink:shop.example\n192.0.2.99"),
        ("private", "", "secret.example\nboss@x.test\n198.51.100.1\n192.0.2.5 OK\n192.0.2.6 DUNNO"),
        ("allow", "kind = 'allow'", "192.0.2.4\ngood.spam.example"),
    ];
    let daemon = site(zones, &lists).serve(&["dns"]);
    daemon.run(&["add", "live.example"]).ok();
    daemon.run(&["add", "192.0.2.3 OK"]).ok();
    let boss = hashed("boss@x.test", Sha256);
    assert_answers(
        &daemon,
        &[
            ("7.2.0.192", LISTED),
            ("7.113.0.203", LISTED),
            ("99.2.0.192", "127.0.0.2, 127.0.0.6"),
            ("spam.example", "127.0.0.6"),
            ("www.shop.example", "127.0.0.6"),
            ("3.2.0.192", NO_NAME),
            ("4.2.0.192", NO_NAME),
            ("5.2.0.192", NO_NAME),
            ("6.2.0.192", LISTED),
            ("good.spam.example", NO_DATA),
            ("secret.example", NO_DATA),
            ("live.example", NO_DATA),
            ("1.100.51.198", NO_NAME),
            (&boss, NO_NAME),
            ("secret.example.a.inner", LISTED),
            ("live.example.a.inner", LISTED),
            (&format!("{boss}.a.inner"), LISTED),
            ("7.2.0.192.a.inner", NO_NAME),
        ],
    );
    let explain = |what: &str| daemon.run(&["explain", what]).stdout;
    let listed = "In DNS, 7.2.0.192.bl.test gets 127.0.0.2 \"Listed (reject)\", by `192.0.2.0/24`";
    assert_says(&explain("192.0.2.7"), &[listed]);
    assert_says(&explain("7.2.0.192.bl.test."), &["block (reject): client 192.0.2.7", listed]);
    assert_says(
        &explain("secret.example"),
        &["Zone bl.test does not list it: list private is not"],
    );
    assert_says(&daemon.run(&["status"]).ok(), &["Zone bl.test publishes lists ips, names."]);
    assert_says(&daemon.run(&["doctor"]).stdout, &["zone a.inner.bl.test publishes lists"]);
}

#[test]
fn a_hit_reads_the_zones_own_list_once() {
    let zones = "zone = [{ name = 'bl.test', lists = ['ips'] }]";
    let lists = [("ips", "", "192.0.2.7\n192.0.2.8"), ("allow", "kind = 'allow'", "192.0.2.8")];
    let daemon = site(zones, &lists).serve(&["dns", "http"]);
    assert_answers(&daemon, &[("7.2.0.192", LISTED), ("8.2.0.192", NO_NAME)]);
    assert_says(&crate::sources::metrics(&daemon), &["bloomgate_filter_hits_total 3\n"]);
}

#[test]
fn no_name_above_an_address_is_denied() {
    let daemon = serve_one("", "192.0.2.7\n2001:db8::/32\n127.0.0.0/8");
    let names = ["2001:db8::1", "::ffff:192.0.2.7", "::ffff:7f00:2"].map(nibbles);
    for name in names.iter().map(String::as_str).chain(["7.2.0.192", "2.0.0.127"]) {
        let above = name.match_indices('.').map(|(at, _)| (&name[at + 1..], NO_DATA));
        assert_answers(&daemon, &Vec::from_iter(above.chain([(name, LISTED)])));
    }
    let misses = ["2001:db9::1", "::ffff:7f00:1"].map(nibbles);
    let misses = [&misses[0], &misses[1], "1.0.0.127", "8.2.0.192", "x.example", "300"];
    assert_answers(&daemon, &misses.map(|name| (name, NO_NAME)));
    // Without IPv6 entries, nothing lies below this name.
    assert_answers(&serve_one("", "192.0.2.7"), &[("1.0.0.2", NO_NAME), ("0.0.0.0", NO_DATA)]);
}

#[test]
fn lists_and_entries_have_their_own_codes_and_texts() {
    let lines = "192.0.2.1 # a note\n192.0.2.2 REJECT $ costs $$5\n192.0.2.3 TAG\n\
                 2001:db8::/32\nspam.example a remark\nann@x.test";
    let daemon = serve_one("dns_code = '127.0.1.9'\ndns_text = 'See https://x.test/?$'", lines);
    let udp = Udp::to(&daemon);
    let both = |name: &str| [A, TXT].map(|it| summary(&udp.ask(name, it))).join(" ");
    assert_eq!(both("1.2.0.192"), "127.0.1.9 See https://x.test/?192.0.2.1");
    assert_eq!(both("2.2.0.192"), "127.0.1.9 192.0.2.2 costs $5");
    assert_eq!(both("3.2.0.192"), "127.0.0.6 See https://x.test/?192.0.2.3");
    assert_eq!(both(&nibbles("2001:db8::1")), "127.0.1.9 See https://x.test/?2001:db8::1");
    assert_eq!(both("mx.spam.example"), "127.0.1.9 See https://x.test/?spam.example");
    let hash = both(&hashed("ann@x.test", Sha256));
    assert!(hash.starts_with("127.0.1.9 See") && !hash.contains("ann"), "{hash}");
}

#[test]
fn the_settings_outrank_a_zone_file_and_an_untrusted_one_sets_nothing() {
    let lines = "$SOA 1h ns.file.test admin@file.test 7 1 2 3 4\n$NS 0 ns.file.test\n$TTL 5m\n\
                 :9:From the file\n192.0.2.7";
    let answers = |zone: &str, list: &str| {
        let settings = format!("zone = [{{ name = 'bl.test', lists = ['data']{zone} }}]");
        let daemon = site(&settings, &[("data", list, lines)]).serve(&["dns"]);
        let asked = [("", SOA), ("", NS), ("7.2.0.192", A), ("7.2.0.192", TXT)];
        asked.map(|(name, it)| summary(&Udp::to(&daemon).ask(name, it))).join("|")
    };
    let own = "ns.file.test. admin.file.test. 7 1 2 3 4|ns.file.test.|127.0.0.9|From the file";
    assert_eq!(answers("", ""), own);
    let named = answers(", name_servers = ['ns.x.test']", "");
    assert_eq!(named, own.replace("ns.file", "ns.x"));
    let plain =
        "localhost. hostmaster.bl.test. 1 3600 600 86400 60|localhost.|127.0.0.2|Listed (reject)";
    assert_eq!(answers("", "trusted = false"), plain);
}

#[test]
fn a_zone_fails_while_its_data_is_missing_or_expired() {
    let lists = [("good", "", "192.0.2.7"), ("data", "", "<html>")];
    let zone = "zone = [{ name = 'bl.test', lists = ['good', 'data'] }]";
    let daemon = site(zone, &lists).serve(&["dns"]);
    assert_answers(&daemon, &[("7.2.0.192", LISTED), ("8.2.0.192", "ServFail")]);
    assert_says(&daemon.run(&["status"]).ok(), &["SERVFAIL: list data has never loaded"]);
    wait_until("the log", || daemon.log().contains("query answered with SERVFAIL: list data"));

    daemon.write("data", "$TIMESTAMP 2020:01:01 +1d\n192.0.2.8");
    daemon.run(&["reload"]).ok();
    assert_answers(&daemon, &[("8.2.0.192", "ServFail")]);
    assert_says(&daemon.run(&["doctor"]).stdout, &["ran out at 2020-01-02T00:00:00Z"]);
    assert_says(&daemon.run(&["lint"]).stdout, &["data:1", "this time has passed"]);

    daemon.write("data", "$TIMESTAMP 2020:01:01 2999:01:01\n192.0.2.8");
    daemon.run(&["reload"]).ok();
    assert_answers(&daemon, &[("8.2.0.192", LISTED), ("9.2.0.192", NO_NAME)]);
    daemon.write("data", "$TIMESTAMP 2999:01:01\n192.0.2.9");
    daemon.run(&["reload"]).fails(&["lies in the future"]);
}

#[test]
fn the_single_zone_tells_other_hosts_of_one_list_alone() {
    let lists =
        [("one", "", "one.example"), ("allow", "kind = 'allow'", ""), ("two", "", "two.example")];
    let settings = format!("dns.zone = 'bl.test'\n{PUBLIC_SOCKET}");
    let choose = ["say which lists bl.test publishes", "\"one\", \"two\", \"live\""];
    let several = site(&settings, &lists);
    several.run(&["serve"]).fails(&choose);
    several.run(&["lint"]).fails(&choose);
    let local = several.serve(&["dns"]);
    local.run(&["add", "live.example"]).ok();
    assert_answers(&local, &[("two.example", LISTED), ("live.example", LISTED)]);

    let daemon = site(&settings, &lists[..2]).serve(&[]);
    daemon.run(&["add", "live.example"]).ok();
    daemon.write("two", "two.example");
    daemon.write("bloomgate.toml", several.read("bloomgate.toml"));
    daemon.run(&["reload"]).fails(&choose);
    let cases = [("one.example", LISTED), ("two.example", NO_DATA), ("live.example", NO_DATA)];
    assert_answers(&daemon, &cases);
}

#[test]
#[ignore = "needs systemd"]
fn a_socket_from_systemd_falls_under_the_same_rule() {
    let settings = "dns.zone = 'bl.test'\nlisten.allow_from = ['127.0.0.0/8']";
    let site = site(settings, &[("one", "", "one.example"), ("two", "", "two.example")]);
    for (host, outcome) in [("127.0.0.1", "ready"), ("0.0.0.0", "say which lists")] {
        let port = free_port();
        let flags = ["--datagram", "--listen", &format!("{host}:{port}"), "--fdname", "dns"];
        let daemon = site.spawn(site.command_under("systemd-socket-activate", &flags, &["serve"]));
        wait_until("the socket", || daemon.log().contains("Listening on"));
        std::net::UdpSocket::bind("127.0.0.1:0")
            .unwrap()
            .send_to(b"", ("127.0.0.1", port))
            .unwrap();
        wait_until(outcome, || daemon.log().contains(outcome));
    }
}

#[test]
fn the_recipe_for_rbldnsd_serves_its_files() {
    let settings = snippet("dns", "/var/lib/rbldns/spam6").replace("/var/lib/rbldns/", "");
    let local = |settings: &str| settings.replace("192.0.2.53:53", "127.0.0.1:0");
    // Several files are one data set: the second uses the first's variable, and excludes from it.
    let files = [
        ("spam/a", "$1 Why\n:3\n192.0.2"),
        ("spam/b", "!192.0.2.1\n198.51.100.1 $1 $"),
        ("spam6", "2001:db8/32"),
        ("domains", ".spam.example :4\n2.0.0.127 :5\n*.2.0.192 $\n*.8.b.d.0.1.0.0.2 $"),
    ];
    let daemon = Site::new(&settings.replace("example.org", "bl.test"), &files).serve(&["dns"]);
    let ipv6 = nibbles("2001:db8::1") + ".bl";
    let cases = [
        ("7.2.0.192.bl", "127.0.0.3"),
        ("1.2.0.192.bl", NO_NAME),
        ("1.100.51.198.bl", LISTED),
        (&ipv6, LISTED),
        (&ipv6.replace(".bl", ".dbl"), LISTED),
        ("mx.spam.example.dbl", "127.0.0.4"),
        ("2.0.0.127.dbl", "127.0.0.5"),
        ("spam.example.bl", NO_NAME),
        ("spam.example", "Refused"),
    ];
    assert_answers(&daemon, &cases);
    let text = |name| summary(&Udp::to(&daemon).ask(name, TXT));
    assert_eq!([text("1.100.51.198.bl"), text("7.2.0.192.dbl")], ["Why 198.51.100.1", "2.0.192"]);
    assert_eq!(
        summary(&Udp::to(&daemon).ask(&ipv6.replace(".bl", ".dbl"), TXT)),
        "8.b.d.0.1.0.0.2"
    );
    // As with rbldnsd, no mail is judged and no other socket is opened to the world.
    assert_says(&daemon.run(&["check", "192.0.2.7"]).stdout, &["pass"]);
    daemon
        .write("bloomgate.toml", format!("listen.policy = 'inet:0.0.0.0:0'\n{}", local(&settings)));
    daemon.run(&["lint"]).fails(&["other hosts can reach inet:0.0.0.0:0"]);
}

#[test]
fn default_values_and_data_sets_hold_across_a_large_file() {
    let group = |n: u32| {
        let lines =
            (0..60).map(move |last| format!("10.{}.{}.{last} # filler\n", n / 256, n % 256));
        format!(":{}:Group {n}\n", 2 + n % 200) + &lines.collect::<String>()
    };
    let groups: String = (0..1200).map(group).collect();
    let daemon = serve_one("", &format!("$DATASET dnset x\n$DATASET ip4set sub\n{groups}"));
    for n in [0, 700, 999, 1000, 1199] {
        let name = format!("59.{}.{}.10.sub", n % 256, n / 256);
        let answers = [A, TXT].map(|it| summary(&Udp::to(&daemon).ask(&name, it)));
        assert_eq!(answers, [format!("127.0.0.{}", 2 + n % 200), format!("Group {n}")]);
    }
    assert_answers(&daemon, &[("sub", NO_DATA), ("59.0.0.10", NO_NAME)]);
}

#[test]
fn a_dnset_of_hashes_lists_mailboxes_without_a_sha1_setting() {
    let [ann, bob, cat] = [("ann", Sha1), ("bob", Sha256), ("cat", Sha1)]
        .map(|(user, kind)| hashed(&format!("{user}@x.test"), kind));
    let daemon = serve_one("format = 'dnset'", &format!("{ann} :3\n{bob}"));
    assert_answers(&daemon, &[(&ann, "127.0.0.3"), (&bob, LISTED), (&cat, NO_NAME)]);
    assert_says(&daemon.run(&["explain", "bob@x.test"]).stdout, &["block (reject)"]);
    assert_says(&daemon.run(&["export", "--as=dnset"]).ok(), &[&ann, &bob.to_lowercase()]);
}

#[test]
fn a_plain_export_keeps_a_late_exclusion_in_force() {
    let site = site("", &[("data.ip4set", "", "192.0.2.1\n!192.0.2.1")]);
    assert_eq!(site.run(&["export"]).ok(), "192.0.2.1 DUNNO\n192.0.2.1\n");
}

#[test]
fn faulty_lines_of_a_zone_file_are_reported() {
    let lines = "192.0.2.1\n$DATASET ip4set @\n$TTL soon\n$WHAT 1\n#$Id$\n192.0.2.2 :x:y\n\
                 $MAXRANGE4 256\n10.1\n7\n$DATASET generic @\nwww A 192.0.2.80";
    let site =
        site("", &[("data", "", &format!("{lines}\n$DATASET ip4set @\n192.0.2.3\n192.0.2.4"))]);
    let causes =
        ["no readable $DATASET", "$TTL 35m", "no such setting", "the code is", "$MAXRANGE4"];
    let report = site.run(&["lint"]).stdout;
    assert_says(&report, &causes);
    assert_says(&report, &["data:9", "generic and acl"]);
    assert!(!report.contains("data:5"), "{report}");
    assert_says(&site.run(&["explain", "192.0.2.2"]).stdout, &["block (reject)"]);
}

#[test]
fn wrong_zones_are_named() {
    for (zone, list, message) in [
        ("{ lists = ['data'] }", "", "[[zone]] number 1 has no name"),
        ("{ name = 'a.test' }", "", "zone a.test: it has no lists"),
        ("{ name = 'a.test', list = 'data' }", "", "[[zone]] number 1"),
        ("{ name = 'a.test', lists = ['dat'] }", "", "choose from \"data\", \"live\""),
        ("{ name = 'a.test', lists = 'data' }, { name = 'A.test.', lists = 'data' }", "", "twice"),
        (
            "{ name = 'a.test', lists = ['data'], field = 'subject' }",
            "",
            "cannot ask about subject",
        ),
        ("{ name = 'a.test', lists = ['data'] }", "kind = 'allow'", "these only allow"),
        ("{ name = 'a.test', lists = ['data'] }", "recipients = ['x.test']", "DNS knows none"),
        ("", "dns_code = '192.0.2.1'", "is no return code"),
        ("", "dns_code = 1", "is no return code"),
        ("", "dns_only = true", "is in no zone"),
        ("{ name = 'a.test', lists = ['data'], allow_from = [] }", "", "allow_from is empty"),
    ] {
        site(&format!("zone = [{zone}]"), &[("data", list, "")]).run(&["lint"]).fails(&[message]);
    }
}

#[test]
fn an_exclusion_holds_for_mail_in_its_own_data_set_alone() {
    let lines = "$DATASET ip4set a\n192.0.2.0/24\n192.0.2.1\n!192.0.2.1\n!192.0.2.2\n\
                 $DATASET ip4trie b\n192.0.2.2/31";
    let site = site("", &[("data", "", lines)]);
    let explain = |address| site.run(&["explain", address]).stdout;
    assert_says(&explain("192.0.2.1"), &["pass: ", "search ended at `192.0.2.1 DUNNO`"]);
    assert_says(&explain("192.0.2.2"), &["block (reject)", "its own data set alone"]);
}

#[test]
fn export_refuses_what_a_type_would_answer_otherwise() {
    for (lines, form, message) in [
        ("192.0.2.0/24", "ip4tset", "single addresses alone"),
        ("192.0.2.1\n192.0.2.2 TAG", "ip4tset", "one code and text"),
        ("2001:db8::/48", "ip6tset", "lists /64s"),
        ("192.0.2.0/25 OK\n192.0.2.7", "ip4set", "within the exception"),
        ("$DATASET dnset @\n!x.example", "plain", "other data sets"),
        ("$DATASET dnset sub\nx.example", "dnset", "use --as combined"),
    ] {
        let ran = site("", &[("data", "", lines)]).run(&["export", "--as", form]);
        assert_eq!(ran.stdout, "");
        ran.fails(&["data:", message]);
    }
}

#[test]
fn export_writes_a_zone_without_the_other_lists() {
    let lists = [
        ("data", "dns_text = 'See $ for $$1'", "192.0.2.0/24\nspam.example\nann@x.test # note"),
        ("private", "", "secret.example\n192.0.2.7 OK"),
    ];
    let site = site("zone = [{ name = 'bl.test', lists = ['data'] }]", &lists);
    let ran = site.run(&["export", "--zone=bl.test", "--as=combined"]);
    assert_says(&ran.stderr, &["left out: 1"]);
    let zone = "$DATASET dnset @\n$TTL 60\n:127.0.0.2:See $ for $$1\n.spam.example\n\
                $DATASET ip4trie @\n$TTL 60\n!192.0.2.7\n:127.0.0.2:See $ for $$1\n192.0.2.0/24\n";
    assert_eq!(ran.ok(), zone);
}

#[test]
fn a_private_zone_answers_its_own_networks_alone() {
    let zones = "zone = [{ name = 'bl.test', lists = ['open'] }, \
                 { name = 'own.bl.test', lists = ['own'], allow_from = ['127.0.0.2'] }]";
    let lists = [("open", "", "spam.example"), ("own", "", "secret.example")];
    let daemon = site(zones, &lists).serve(&["dns"]);
    let names = ["spam.example", "secret.example.own", "other.example.own", "own"];
    let from = |own| names.map(|name| Udp::between(own, "127.0.0.1", &daemon).address_of(name));
    assert_eq!(from("127.0.0.2"), [LISTED, LISTED, NO_DATA, NO_DATA]);
    assert_eq!(from("127.0.0.1"), [LISTED, "Refused", "Refused", "Refused"]);
    assert_eq!(over_tcp(&daemon, &names), from("127.0.0.1"));
    assert_says(&daemon.run(&["status"]).ok(), &["Zone own.bl.test answers only 127.0.0.2/32."]);
}

#[test]
fn a_list_for_dns_alone_judges_no_mail() {
    let lists = [("good", "dns_only = true", "192.0.2.7\ngmail.com"), ("own", "", "spam.example")];
    let daemon = site("zone = [{ name = 'bl.test', lists = ['good'] }]", &lists).serve(&["dns"]);
    daemon.run(&["add", "live.example"]).ok();
    assert_answers(&daemon, &[("7.2.0.192", LISTED), ("gmail.com", LISTED)]);
    assert_says(
        &daemon.run(&["explain", "ann@gmail.com"]).stdout,
        &["pass: ", "In DNS, gmail.com"],
    );
    assert_says(&daemon.run(&["status"]).ok(), &["dns only"]);
    daemon.run(&["lint"]).ok();
    assert_eq!(daemon.run(&["export"]).ok(), "spam.example\n");
    assert_says(&daemon.run(&["export", "--zone=bl.test", "--as=dnset"]).ok(), &[".gmail.com"]);
}

#[test]
fn an_exported_zone_heeds_every_allow_and_names_only_those_that_it_needs() {
    let blocks = "192.0.2.0/24\n198.51.100.1\nspam.example\n@one.example\nmx.kept.example";
    let allows = "192.0.2.4\n192.0.0.0/16\n203.0.113.9\npartner.example\nok.spam.example\n\
                  a.one.example\n2001:db8::1";
    let lists = [("data", "", blocks), ("allow", "kind = 'allow'", allows)];
    let daemon = site("zone = [{ name = 'bl.test', lists = ['data'] }]", &lists).serve(&["dns"]);
    daemon.run(&["add", "secret.example", "192.0.2.5 OK", "friend.example OK"]).ok();
    daemon.run(&["add", "--final", "198.51.100.0/24 OK", "kept.example OK"]).ok();
    assert_answers(&daemon, &[("1.100.51.198", NO_NAME), ("mx.kept.example", NO_DATA)]);
    let zone = daemon.run(&["export", "--zone=bl.test", "--as=combined"]).ok();
    let mut entries: Vec<_> = zone.lines().filter(|it| !it.starts_with(['$', ':'])).collect();
    entries.sort_unstable();
    let expected = "!.ok.spam.example !192.0.2.4 !192.0.2.5 .spam.example 192.0.2.0/24 one.example";
    assert_eq!(entries.join(" "), expected);
}

#[test]
fn a_plain_export_of_an_ip4set_gives_its_verdicts() {
    let lines = "10.0.0.0/24\n!10.0.0.0/25\n10.0.0.8/29\n10.0.0.5\n\
                 !10.1.0.0/23\n10.1.1.0/24\n10.1.0.9\n!10.2.0\n10.2.0.250-10.2.2.5";
    let site = site("", &[("data", "format = 'ip4set'", lines)]);
    let addresses = "10.0.0.5 10.0.0.9 10.0.0.200 10.1.1.1 10.1.0.9 10.2.0.1 10.2.0.251 10.2.1.1";
    let verdicts = |site: &Site| {
        let ran = site.run(&Vec::from_iter(["check"].into_iter().chain(addresses.split(' '))));
        Vec::from_iter(ran.stdout.lines().map(|line| line.starts_with("block")))
    };
    let plain = self::site("", &[("data", "", &site.run(&["export"]).ok())]);
    assert_eq!(verdicts(&site), [false, false, true, false, true, false, true, true]);
    assert_eq!(verdicts(&plain), verdicts(&site));
}

#[test]
fn lint_keeps_a_line_that_has_an_answer_of_its_own() {
    let lines = ":2:Network\n192.0.2.0/24\n192.0.2.7 :3:Host\n192.0.2.7 :4:Proxy";
    site("", &[("data", "format = 'ip4set'", lines)]).run(&["lint"]).ok();
}
