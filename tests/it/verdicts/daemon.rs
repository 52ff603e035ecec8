//! Rules that only a running daemon shows.

use crate::dns::client::{Udp, ZONE};
use crate::support::Site;
use crate::support::milter::Mail;

#[test]
fn a_limit_refuses_nothing_while_no_list_can_block() {
    let settings = "[[list]]\nsource = 'watched.txt'\naction = 'log'";
    let daemon = Site::new(settings, &[("watched.txt", "spam.test")]).serve(&["milter"]);
    let addresses: Vec<_> = (0..1100).map(|number| format!("a{number}@ham.test")).collect();
    let headers = &[("Reply-To", &*addresses.join(", "))];
    let verdict = || daemon.milter().send(Mail { headers, ..Mail::from("<a@ham.test>") }).verdict;
    assert_eq!(verdict(), "accept");
    daemon.run(&["add", "junk.test"]).ok();
    assert!(verdict().starts_with("550 5.6.0"));
    daemon.run(&["remove", "junk.test"]).ok();
    assert_eq!(verdict(), "accept");
}

#[test]
fn dns_does_not_list_a_domain_that_an_allow_pattern_covers() {
    for block in ["*@*.mixed.test", "mixed.test", "/@.*mixed/"] {
        let lines = format!("{block}\n/^.*@ok\\.mixed\\.test$/ OK");
        let daemon = Site::blocking(&lines, &format!("dns.zone = '{ZONE}'")).serve(&["dns"]);
        let answers = |domain| {
            let status = daemon.run(&["check", &format!("a@{domain}")]).status;
            (status, Udp::to(&daemon).address_of(domain))
        };
        assert_eq!(answers("ok.mixed.test"), (0, "NoError".into()), "{block}");
        assert_eq!(answers("bad.mixed.test"), (1, "127.0.0.2".into()), "{block}");
    }
}

/// Compiling them for the first such sender would show in the daemon's memory.
#[test]
fn patterns_are_ready_for_a_sender_that_is_not_ascii() {
    let globs: String =
        (0..10_000).map(|it| format!("{}*{}*@*.com\n", it / 100, it % 100)).collect();
    let daemon = Site::blocking(&globs, "").serve(&["policy"]);
    let mut policy = daemon.policy();
    assert!(policy.blocks("12x34@example.com") && !policy.blocks("ann@example.com"));
    let before = daemon.kilobytes("VmRSS");
    assert!(policy.blocks("12ü34@example.com") && !policy.blocks("jürgen@example.com"));
    let growth = daemon.kilobytes("VmRSS").saturating_sub(before);
    assert!(growth < 10_000, "{growth} kB");
}

#[test]
fn tag_headers_are_removed_only_while_something_tags() {
    let daemon = Site::blocking("spam.test", "").serve(&["milter"]);
    let mail = Mail { headers: &[("X-Bloomgate", "listed")], ..Mail::from("<a@ham.test>") };
    let edits = || daemon.milter().send(mail).edits.len();
    assert_eq!(edits(), 0);
    daemon.run(&["add", "junk.test", "news.test TAG"]).ok();
    assert_eq!(edits(), 1);
    daemon.run(&["remove", "news.test TAG"]).ok();
    assert_eq!(edits(), 0);
}
