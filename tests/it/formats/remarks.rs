//! A line is read as its owner meant it, or reported.

use bloomgate::list::{Concern, Format, ReadOptions, parse_entries, parse_entry};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::{Folder, Read, assert_refused, read, read_as, try_read};

#[test]
fn words_after_an_entry_are_a_remark_that_lint_points_out() {
    for remark in [
        "phishing",
        "ok to remove in May",
        "info from Ann",
        "error: bounced",
        "// sent invoices",
        "; see example.org",
        "- OK",
        "2026-01-02",
        "reported by boss@example.org",
        "reported by Boss <boss@example.org>",
        "spam, score=9",
        "REJCT",
        "\" 550",
    ] {
        let read = read("list", format!("x.test\na@x.test {remark}"));
        read.assert_clean(&["x.test", "a@x.test"]);
        assert_eq!(read.notices.len(), 1, "{remark}");
    }
    read("list", "a@x.test; spam\nx.test").assert_clean(&["a@x.test", "x.test"]);
    read("list", "a@x.test boss@y.test asked").assert(&["a@x.test"], &[(1, "only the first")]);
    read("list", "x.test seen by <boss@y.test>").assert(&[], &[(1, "name before an address")]);
}

#[test]
fn an_unknown_word_is_a_class_only_in_a_table() {
    let (class, rules) = ("a@x.test permissive\n", "x.test REJECT\n".repeat(30));
    let entry =
        |read: Read| read.texts().iter().find(|it| it.starts_with("a@")).unwrap().to_string();
    assert_eq!(entry(read("sender_access", class)), "a@x.test DUNNO");
    assert_eq!(entry(read_as(Format::Access, class)), "a@x.test DUNNO");
    assert_eq!(
        entry(read("list", format!("{rules}{class}{}", "y.test\n".repeat(99)))),
        "a@x.test DUNNO"
    );
    assert_eq!(entry(read("list", format!("y.test\n{class}{rules}"))), "a@x.test");
    read("access", "a@x.test reject go away").assert_clean(&["a@x.test REJECT go away"]);
    read("list", "a@x.test IGNORE").assert(&["a@x.test DUNNO"], &[(1, "counts as DUNNO")]);
}

#[test]
fn nothing_that_may_be_a_condition_is_passed_over() {
    for tail in [
        "OK cleint=192.0.2.0/24",
        "OK partner via=vpn",
        "OK client:192.0.2.1",
        "OK subject:\"invoice\"",
        "OK client = 192.0.2.1",
        "via=vpn OK",
        "REJECT recipent=ann@y.test",
        "REJECT go away to=ann@y.test",
        "spam (recipient=ann@y.test)",
        "recipient:ann@y.test",
        "recipient ann@y.test",
        "only for ann@y.test",
        "subject:\"invoice\"",
        "recipient=ann",
    ] {
        for name in ["list", "access"] {
            read(name, format!("a@x.test {tail}")).assert(&[], &[(1, "")]);
        }
    }
    let allows = ReadOptions { is_allow_list: true, ..Default::default() };
    let read_allows = try_read("list", "a@x.test partner via=vpn\n/a/ via=vpn", &allows).unwrap();
    read_allows.assert(&[], &[(1, "condition"), (2, "condition")]);
    let reply = "a@x.test REJECT Bad HELO: see https://y.test/why";
    read("access", reply).assert_clean(&[reply]);
}

#[test]
fn an_allow_is_never_wider_than_the_words_after_it() {
    let allows = ReadOptions { is_allow_list: true, ..Default::default() };
    for words in ["only from 192.0.2.7", "192.0.2.0/24", "partner, for ann@y.test", "(ann@y.test)"]
    {
        for name in ["list", "access"] {
            read(name, format!("a@x.test OK {words}")).assert(&[], &[(1, "narrow")]);
        }
        let listed = try_read("list", format!("a@x.test {words}"), &allows).unwrap();
        listed.assert(&[], &[(1, "narrow")]);
    }
    read("list", "a@x.test ann@y.test OK").assert(&[], &[(1, "narrow")]);
    read("list", "a@x.test, b@y.test OK").assert_clean(&["a@x.test OK", "b@y.test OK"]);
    read("access", "a@x.test OK added by bo@y.test").assert_clean(&["a@x.test OK"]);
    assert_eq!(read("access", "a@x.test OK for ann").notices, [(1, Concern::AllowLikeRemark)]);
}

#[test]
fn an_entry_for_one_recipient_never_applies_to_all() {
    for line in ["a@x.test (for ann@y.test)", "a@x.test -> ann@y.test"] {
        read("list", line).assert(&[], &[(1, "condition")]);
    }
    assert_refused("list", "ann@y.test:\n  - a.test\n", "whose lines");
    assert_refused("list", "senders:\n  - a.test\nrecipients:\n  - ann@y.test\n", "whose lines");
    assert_refused("list", "a@x.test\tann@y.test\nb.test\tann@y.test\n", "columns 1, 2");
}

#[test]
fn no_sender_of_a_line_is_lost_in_silence() {
    read("list", "a@x.test OR b@x OR c@x.test")
        .assert(&["a@x.test", "c@x.test"], &[(1, "no full")]);
    for line in [
        "a@x.test OR b@x.test spam",
        "a@x.test, b@x.test, oops, c@x.test",
        "a@x.test : b@x.test : c@x.test",
        "a@x.test:*@y.test",
    ] {
        read("list", line).assert(&["a@x.test"], &[(1, "only the first")]);
    }
    let rules = read("local.cf", "include more.cf\nblacklist_uri_host x.test\nscore A 1\n");
    assert_eq!(rules.notices, [(1, Concern::Include), (2, Concern::OtherField)]);
}

#[test]
fn a_heading_that_contradicts_the_list_refuses_the_file() {
    for (list, heading) in [
        ("block:\n  - a.test\nexceptions:\n  - b.test\n", "exceptions:"),
        ("[blacklist]\na.test\n[whitelist]\nb.test\n", "[whitelist]"),
        ("a.test\n\nAllowed senders:\nb.test\n", "Allowed senders:"),
        ("Whitelist\nb.test\n", "Whitelist"),
    ] {
        assert_refused("list", list, heading);
    }
    let allows = ReadOptions { is_allow_list: true, ..Default::default() };
    assert!(try_read("list", "blacklist:\n  - a.test\n", &allows).is_err());
    try_read("list", "whitelist:\n  - a.test\n", &allows).unwrap().assert_clean(&["a.test"]);
    read("list", "# whitelist\na.test\n").assert_clean(&["a.test"]);
}

#[test]
fn stored_entries_keep_the_meaning_that_they_were_printed_with() {
    for line in [
        "support*.test",
        "192.0.2.*",
        "192.0.2.7a",
        "a@x.test recipient=ann",
        "/^a/ recipient=ann OK",
        "/^Subject:.*a/ REJECT",
        "/^(a)/ REJECT not $1",
        "/^(?!a)/ REJECT not $1",
        "helo:/^(a)/ REJECT $$ or $1",
        "<||a*.test^>",
        "*[.]test",
        "xyz REJECT",
        "- REJECT",
    ] {
        assert_eq!(parse_entry(line).unwrap().to_string(), line);
    }
    assert!(parse_entry("a@x.test REJECT see client:1").is_ok());
    assert_eq!(parse_entries("support*.test").unwrap()[0].to_string(), "*@support*.test");
    assert!(parse_entries("a@x.test recipient=ann").is_err());
}

#[test]
fn a_doubtful_line_counts_and_is_pointed_out() {
    for (line, entry, concern) in [
        ("@.x.test", "x.test", Concern::AtDotDomain),
        ("support*.test", "*@support*.test", Concern::DomainGlob),
        ("name.*@gmail.com", "name.*@gmail.com", Concern::GlobLikeRegex),
        ("name.+@x.test", "name.+@x.test", Concern::GlobLikeRegex),
        ("https://www.x.test", "www.x.test", Concern::WebHost),
        ("blacklist_from x.test", "x.test BLOCK", Concern::DeadInSpamAssassin),
        (
            "x.test recipient=a@y.test OK to remove",
            "x.test recipient=a@y.test OK",
            Concern::AllowLikeRemark,
        ),
    ] {
        let read = read("list", line);
        read.assert_clean(&[entry]);
        assert_eq!(read.notices, [(1, concern)]);
    }
    read("local.cf", "whitelist_from x.test *@y.test").assert(&["@y.test OK"], &[(1, "nobody")]);
}

#[test]
fn lists_of_domains_load_as_they_are_published() {
    for list in [
        "127.0.0.1 localhost\n::1 ip6-localhost ip6-loopback\nff02::1 ip6-allnodes\n\
         255.255.255.255 broadcasthost\n0.0.0.0 0.0.0.0\n0.0.0.0 a.test # x\n127.0.0.1\tb.test\n",
        ":: a.test b.test",
        "address=/a.test/0.0.0.0\nserver=/.b.test/\n",
        "[Adblock Plus]\n!c.test\n||a.test^\n||b.test^$important\n||c.test/ad.js\n\
         ||c.test^$third-party\nc.test,d.test##.ad\n/ad[0-9]/\n-banner.\nads.gif\nc.com ###ad\n",
        "a[.]test\nhxxps[:]//b(.)test/\n",
        "https://a.test\nhttp://b.test:8080/\n",
        "---\nblocked_domains:\n  - a.test\n  - \"b.test\"\n",
        "# Pests\n\n* `a.test`\n* b.test\n",
        "1. a.test\n2) b.test\n",
        "a.test OR \nb.test\n",
        "a.test OR b.test",
        "a.test\nOR b.test",
    ] {
        read("list", list).assert_clean(&["a.test", "b.test"]);
    }
    assert_eq!(read("list", "address=/a.test/192.0.2.1").notices, [(1, Concern::RealAddress)]);
    read("list", "@a.test OR\n@b.test OR @c.test").assert_clean(&["@a.test", "@b.test", "@c.test"]);
    read("list", "||a.test^\n@@||ok.a.test^\n").assert_clean(&["a.test", "ok.a.test DUNNO"]);
    read("list", "server=/a.test/192.0.2.1").assert(&[], &[(1, "another server")]);
    read("list", "https://a.test/~eve/").assert(&[], &[(1, "one page")]);
    read("list", "0.0.0.0 a.test seen by b.test").assert(&["a.test"], &[(1, "lone word")]);
    let zone = "$TTL 60\n$ORIGIN rpz.local.\n@ IN SOA ns. root. (\n  1 ; serial\n  60 )\n  NS ns.\n\
        a.test CNAME .\n*.a.test.rpz.local. 60 IN CNAME .\nok.a.test CNAME rpz-passthru.\n\
        32.1.2.0.192.rpz-ip CNAME .\n";
    read("zone", zone).assert(&["@a.test", ".a.test", "@ok.a.test DUNNO"], &[(10, "DNS answers")]);
}

#[test]
fn a_filter_script_is_refused_by_its_name() {
    for (script, name) in [
        ("require [\"fileinto\"];\nif address :is \"from\" [\n\"a@x.test\",\n] { keep; }", "Sieve"),
        ("if anyof (header :is \"from\" [\n\"a@x.test\"\n]) { keep; }", "Sieve"),
        ("MAILDIR=mail\n:0:\n* ^From.*a@x.test\nfriends\n", "procmail"),
        ("version=\"9\"\nlogging=\"no\"\nname=\"a@x.test\"\n", "Thunderbird"),
        ("<?xml version='1.0'?><feed><entry><apps:property name='from'/>", "Gmail"),
        ("blacklist:\n  - a.test\nwhitelist:\n  - b.test\n", "whitelist:"),
    ] {
        assert_refused("list", script, name);
    }
}

#[test]
fn a_file_of_ten_lines_is_refused_if_most_are_unreadable() {
    let check = |good: usize, bad: usize| {
        let list = "a@x.test\n".repeat(good) + &"some words\n".repeat(bad);
        Folder::with(&[("list", &list)]).run("check --list list a@x.test")
    };
    assert!(check(1, 8).out.starts_with("block") && check(5, 5).out.starts_with("block"));
    let refused = check(4, 6);
    assert!(
        refused.out.is_empty() && refused.err.contains("only 4 of 10 lines"),
        "{}",
        refused.err
    );
}

#[test]
fn a_comment_acknowledges_the_findings_of_its_line_or_file() {
    let lint = |list: &str| Folder::with(&[("list", list)]).run("lint list");
    let lines = [".com", "a@x.test phishing", "a@x.test", "what?", "b@y.com"];
    assert_eq!(lint(&lines.join("\n")).status, 1);
    assert_eq!(lint(&format!("{}\n# lint: ok file", lines.join("\n"))).status, 0);
    let marked = lines.map(|line| format!("{line} # lint: ok, since May\n")).concat();
    assert_eq!(lint(&marked).status, 0);
    let one_left = lint(&format!("{marked}c@x.test spam\n"));
    assert!(one_left.status == 1 && one_left.out.contains("list:6"), "{}", one_left.out);
}

/// Actions that stand alone, are in capitals or are SMTP codes are no remarks, and neither is a
/// further entry.
fn remark() -> impl Strategy<Value = String> {
    let words = "ok|Ok|info|reject|skip|relay|dunno|hold|filter|phishing|my_class|to|by|Ann|at|2026-01-02|7|\
        boss@y.test|y.test|192.0.2.9|<boss@y.test>|a=b|client|sender|email|domain,|\"|#|;|,|-|//|/|:|(|)|*|é|\
        http://y.test/a|CNAME|##|require|REJECT|OK|550";
    let word = select(words.split('|').collect::<Vec<_>>());
    let mark = select(&[" ", "\t", " - ", " // ", " ; ", "; ", ", "][..]);
    (mark, proptest::collection::vec(word, 1..5))
        .prop_filter("a remark", |(mark, words)| {
            let is_action = |words: &[&str]| {
                let is_among = |all: &str| all.split(' ').any(|word| word == words[0]);
                is_among("REJECT OK 550")
                    || is_among("ok Ok info reject skip relay dunno hold filter")
                        && words.get(1).is_none_or(|next| next.starts_with('#'))
            };
            // Sendmail's replies stand in quotes.
            let follows_entry = |at: usize| match words[..at].iter().rfind(|word| **word != "\"") {
                None => mark.trim().is_empty(),
                Some(word) => word.contains(['.', ':']),
            };
            let is_range = (*mark, words[0]) == (" - ", "192.0.2.9");
            !is_range && !(0..words.len()).any(|at| follows_entry(at) && is_action(&words[at..]))
        })
        .prop_map(|(mark, words)| format!("{mark}{}", words.join(" ")))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: ProptestConfig::default().cases.max(4000),
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_remark_leaves_a_block_a_block_or_reported_and_changes_no_other_line(
        entry in select(&["a@x.test", "x.test", "@x.test", "a*@x.test", "192.0.2.0/24", "192.0.2.7",
            "helo:x.test", "name:\"A B\"", "/^a@/"][..]),
        remark in remark(),
        others in proptest::sample::subsequence(vec!["b.test", "c.test phishing", "d@b.test OK",
            "  e.test", "f.test ok to remove", "/^f@/ REJECT"], 0..5),
        place in 0..5_usize,
    ) {
        let place = place.min(others.len());
        let read_with = |line: &str| {
            let mut lines = others.clone();
            lines.insert(place, line);
            try_read("list", lines.join("\n"), &ReadOptions::default())
        };
        let before = read_with(entry).unwrap();
        // A table's own rules hold in it.
        prop_assume!(others.iter().filter(|line| line.contains(char::is_uppercase)).count() < 2);
        let after = read_with(&format!("{entry}{remark}")).map_err(TestCaseError::fail)?;
        let split = |read: &Read| -> (Vec<_>, Vec<_>) {
            read.entries.iter().cloned().partition(|(line, _)| *line == place as u64 + 1)
        };
        let ((own, others), (own_after, others_after)) = (split(&before), split(&after));
        prop_assert_eq!(others, others_after);
        let is_reported = after.problems.iter().any(|(line, _)| *line == place as u64 + 1);
        prop_assert!(own_after.first() == own.first() || own_after.is_empty() && is_reported, "{after:?}");
        prop_assert!(own_after.iter().all(|(_, entry)| !entry.ends_with(" OK") && !entry.ends_with("DUNNO")));
    }
}
