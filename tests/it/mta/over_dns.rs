//! Spam filters and a resolver that ask the DNS list.

use super::sandbox::{execute, execute_with, isolated, server_log, start, write};
use super::*;

/// An envelope sender, a header, and the rule that they must set off.
const CASES: [(&str, &str, Option<&str>); 8] = [
    (CLEAN, "From: friend@example.net", None),
    (CLEAN, "From: suspect@example.net", None),
    (LISTED, "From: friend@example.net", Some("MAILBOX")),
    (CLEAN, "From: Mr Smith <Spammer+x@example.net>", Some("MAILBOX")),
    (CLEAN, "From: friend@example.net\nReply-To: info@example.net", Some("MAILBOX")),
    ("a@mx.spam.example.com", "From: friend@example.net", Some("DOMAIN")),
    (CLEAN, "From: a@spam.example.com", Some("DOMAIN")),
    (CLEAN, "From: John.Doe+x@gmail.com", Some("MAILBOX")),
];

/// It minimises names strictly, varies their case, and believes NXDOMAIN for all below.
pub fn start_unbound() {
    write("/run/unbound.conf", &configuration("unbound.conf", &[&snippet("dns", "stub-zone")]));
    start("/usr/sbin/unbound -d -c /run/unbound.conf", 53);
}

/// `scan` returns a report that names the rules that were set off.
fn check_cases(scan: impl Fn(&str, &str) -> String) {
    for (sender, header, rule) in CASES {
        let report = scan(sender, &format!("Return-Path: <{sender}>\n{header}\n\ntext\n"));
        for known in ["MAILBOX", "DOMAIN"] {
            let is_set_off = report.contains(&format!("BLOOMGATE_{known}"));
            assert_eq!(is_set_off, rule == Some(known), "{sender}, {header}:\n{report}");
        }
    }
}

#[test]
#[ignore = "needs root and .ci/mail-servers"]
fn a_resolver_remembers_misses_and_still_finds_what_is_below_them() {
    isolated(&["unbound"], || {
        let mut daemon = serve("dns", "dns");
        start_unbound();
        let dig = |name: &str| execute(&format!("dig +timeout=60 {name}.bl.example.org"));
        for parent in ["com", "example.com"] {
            assert!(dig(parent).contains("ANSWER: 0"));
        }
        assert!(dig("spam.example.com").contains("127.0.0.2"));
        daemon.stop();
        assert!(dig("example.com").contains("status: NOERROR"));
    });
}

#[test]
#[ignore = "needs root and .ci/mail-servers"]
fn spamassassin_finds_listed_senders() {
    isolated(&["spamassassin"], || {
        let _daemon = serve("dns", "dns");
        execute("mkdir /run/rules /run/site");
        write("/run/rules/rules.cf", &snippet("dns", "check_hashbl_emails"));
        write("/run/site/site.pre", &configuration("spamassassin.pre", &[]));
        check_cases(|_, message| {
            execute_with("spamassassin -x -C /run/rules --siteconfigpath /run/site", message)
        });
    });
}

#[test]
#[ignore = "needs root and .ci/mail-servers"]
fn rspamd_finds_listed_senders() {
    isolated(&["rspamd"], || {
        let _daemon = serve("dns", "dns");
        let snippets = [&*snippet("dns", "rbls {"), &snippet("dns", "weight")];
        write("/run/rspamd.conf", &configuration("rspamd.conf", &snippets));
        start("rspamd --no-fork --insecure -c /run/rspamd.conf", 11333);
        check_cases(|sender, message| {
            execute_with(&format!("rspamc -t 60 -h 127.0.0.1:11333 --from {sender}"), message)
        });
        assert!(!server_log().contains("disable object"));
    });
}
