//! rspamd and SpamAssassin, and the resolver through which they ask.

use super::sandbox::{append, execute_with, is_debian_12, server_log};
use super::*;

/// An envelope sender, a header, and the rule that they must set off over DNS.
const CASES: [(&str, &str, Option<&str>); 19] = [
    (CLEAN, "From: friend@example.net", None),
    (CLEAN, "From: suspect@example.net", None),
    ("later@example.net", "From: a@later.example.com", None),
    (LISTED, "From: friend@example.net", Some("MAILBOX")),
    ("Spammer+x@Example.NET", "From: friend@example.net", Some("MAILBOX")),
    ("dropped@example.net", "From: friend@example.net", Some("MAILBOX")),
    (CLEAN, "From: Mr Smith <Spammer+x@example.net>", Some("MAILBOX")),
    (CLEAN, "From: friend@example.net\nReply-To: info@example.net", Some("MAILBOX")),
    (CLEAN, "From: friend@example.net\nReply-To: John <john.doe@gmail.com>", Some("MAILBOX")),
    (CLEAN, "From: John.Doe+x@gmail.com", Some("MAILBOX")),
    (CLEAN, "From: john.doe@googlemail.com", Some("MAILBOX")),
    ("john.doe@googlemail.com", "From: friend@example.net", Some("MAILBOX")),
    ("a@mx.spam.example.com", "From: friend@example.net", Some("DOMAIN")),
    (CLEAN, "From: a@spam.example.com", Some("DOMAIN")),
    (CLEAN, "From: friend@example.net\nReply-To: a@spam.example.com", Some("DOMAIN")),
    (CLEAN, "From: jane.doe@gmail.com", None),
    ("shop+offers@example.net", "From: friend@example.net", Some("MAILBOX")),
    (CLEAN, "From: Shop <shop+offers@example.net>", Some("MAILBOX")),
    ("shop+orders@example.net", "From: shop@example.net", None),
];

/// Ordinary enough that the packaged rules let it pass.
fn message(sender: &str, header: &str) -> String {
    let date = sh("date -R");
    format!(
        "Return-Path: <{sender}>\n{header}\nTo: {USER}\nSubject: Hello\nDate: {date}\
         Message-ID: <{:x}@example.net>\nContent-Type: text/plain\n\ntext\n",
        fastrand::u64(..)
    )
}

#[track_caller]
fn assert_rule(report: &str, (sender, header, rule): (&str, &str, Option<&str>)) {
    for known in ["MAILBOX", "DOMAIN"] {
        let is_set_off = report.contains(&format!("BLOOMGATE_{known}"));
        assert_eq!(is_set_off, rule == Some(known), "{sender}, {header}:\n{report}");
    }
}

#[test]
#[ignore = "needs root and .ci/debian-roots"]
fn a_resolver_remembers_misses_and_still_finds_what_is_below_them() {
    on_debian(None, || {
        let mut daemon = serve("dns", "dns");
        start_unbound();
        for parent in ["com", "example.com"] {
            assert_says(&dig(parent), &["ancount = 0"]);
        }
        assert_says(&dig("spam.example.com"), &["127.0.0.2"]);
        daemon.stop();
        assert_says(&dig("example.com"), &["NOERROR"]);
    });
}

#[test]
#[ignore = "needs root and .ci/debian-roots"]
fn spamassassin_finds_listed_senders() {
    on_debian(None, || {
        let _daemon = serve("dns", "dns");
        start_unbound();
        append("/etc/spamassassin/local.cf", &snippet("mail-servers", "check_hashbl_emails"));
        let entry = |(number, (sender, header, _))| {
            let message = message(sender, &format!("{header}\nX-Case: {number}."));
            format!("From mbox@example.org Sat Jan  1 00:00:00 2000\n{message}\n")
        };
        write("/run/mbox", &CASES.into_iter().enumerate().map(entry).collect::<String>());
        let scanned = sh("spamassassin --mbox /run/mbox");
        for (number, case) in CASES.into_iter().enumerate() {
            let mut reports = scanned.split("\nX-Spam-Status: ");
            let report = reports.find(|it| it.contains(&format!("X-Case: {number}."))).unwrap();
            assert_rule(report.split("autolearn").next().unwrap(), case);
            assert!(case.2.is_none() || report.starts_with("Yes"), "{report}");
        }
    });
}

/// Compiling all rules for Hyperscan takes a minute, and a busy machine must not cause time-outs.
fn start_rspamd(files: [(&str, String); 2]) {
    start_unbound();
    let options = "disable_hyperscan = true; task_timeout = 60s; dns { timeout = 30s; }\n";
    let own = [("options.inc", options.into()), ("logging.inc", "type = console;\n".into())];
    for (name, text) in own.into_iter().chain(files) {
        write(&format!("/etc/rspamd/local.d/{name}"), &text);
    }
    sh("install -d -o _rspamd /run/rspamd");
    start("rspamd --no-fork -u _rspamd -g _rspamd", 11333);
    wait_until("rspamd's workers", || server_log().contains("(normal)"));
}

fn rspamc(sender: &str, header: &str) -> String {
    let client = "--ip 198.51.100.77 --hostname pc7.dyn.example.net --helo pc7.dyn.example.net";
    let line = format!("rspamc -t 60 -h 127.0.0.1:11333 {client} --from {sender} --rcpt {USER}");
    execute_with(&line, &message(sender, header))
}

#[test]
#[ignore = "needs root and .ci/debian-roots"]
fn rspamd_rejects_listed_senders_over_dns() {
    on_debian(None, || {
        let _daemon = serve("dns", "dns");
        start_rspamd([
            ("rbl.conf", snippet("mail-servers", "rbls {")),
            ("rbl_group.conf", snippet("mail-servers", "BLOOMGATE_DOMAIN { weight")),
        ]);
        for case @ (sender, header, rule) in CASES {
            let report = rspamc(sender, header);
            assert_rule(&report, case);
            assert_eq!(report.contains("Action: reject"), rule.is_some(), "{report}");
        }
        assert!(
            !server_log().lines().any(|it| it.contains("disable") && it.contains("bl.example"))
        );
    });
}

#[test]
#[ignore = "needs root and .ci/debian-roots"]
fn rspamd_has_a_symbol_for_each_action_over_http() {
    on_debian(None, || {
        // Its rspamd has no external maps.
        if is_debian_12() {
            return;
        }
        let _daemon = serve("mail-servers", "http");
        start_rspamd([
            ("multimap.conf", snippet("mail-servers", "external = true")),
            ("groups.conf", snippet("mail-servers", "BLOOMGATE_TAG { weight")),
        ]);
        for (sender, header, _) in CASES.into_iter().filter(|case| case.2.is_some()) {
            assert_says(&rspamc(sender, header), &["Action: reject", "Symbol: BLOOMGATE_"]);
        }
        for (header, is_listed) in [
            ("From: friend@example.net", false),
            ("From: =?utf-8?q?spammer=40example.net=2C?= <friend@example.net>", false),
            ("From: friend@example.net, spammer@example.net", true),
            ("From: friend@example.net\nFrom: spammer@example.net", true),
            ("From: friend@example.net\nReply-To: spammer@example.net, a@example.net", true),
            ("From: friend@example.net\nSender: spammer@example.net", true),
        ] {
            assert_eq!(rspamc(CLEAN, header).contains("BLOOMGATE_REJECT"), is_listed, "{header}");
        }
        for (user, symbol) in [
            ("spammer", "REJECT (30.00)"),
            ("dropped", "DISCARD (30.00)"),
            ("later", "DEFER (4.00)"),
            ("held", "QUARANTINE (7.00)"),
            ("suspect", "TAG (7.00)"),
        ] {
            let report =
                rspamc(&format!("{user}@example.net"), &format!("From: {user}@example.net"));
            assert_says(&report, &[&format!("Symbol: BLOOMGATE_{symbol}")]);
            assert_eq!(report.contains("Action: reject"), symbol.contains("30"), "{report}");
        }
    });
}
