use std::io::{Read, Write};
use std::net::Shutdown;

use data_encoding::BASE64;

use super::{CLEAN, LISTED, tcp};
use crate::support::{Daemon, Site};

/// As Exim asks: write, close that side, and read to the end.
fn half_closed(daemon: &Daemon, protocol: &str, request: &str) -> String {
    let (mut stream, mut answer) = (tcp(daemon, protocol), String::new());
    stream.write_all(request.as_bytes()).unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

#[test]
fn a_half_close_ends_the_request() {
    let daemon = Site::blocking(LISTED, "").serve(&["policy"]);
    for end in ["", "\n", "\n\n", "\r\n\r\n", "\n\n\n"] {
        let answer = half_closed(&daemon, "policy", &format!("sender={LISTED}{end}"));
        assert!(answer.starts_with("action=550 ") && answer.lines().count() == 2, "{answer}");
    }
    assert_eq!(
        half_closed(&daemon, "policy", &"sender=a@b.test\n\n".repeat(3)),
        "action=DUNNO\n\n".repeat(3)
    );
}

#[test]
fn the_empty_sender_counts_only_once_there_is_a_sender() {
    let daemon = Site::blocking("<>", "").serve(&["policy"]);
    assert!(daemon.policy().blocks(""));
    assert_eq!(daemon.policy().ask(&[("protocol_state", "EHLO"), ("sender", "")]), "DUNNO");
}

#[test]
fn a_whole_message_can_be_asked_about() {
    let site = Site::blocking("spam.test\nnews.test recipient=ann@rcpt.test", "");
    let daemon = site.serve(&["policy"]);
    let recipients = "ann@rcpt.test, \"b,b\"@rcpt.test,cy@rcpt.test";
    let ask = |headers: &str| {
        daemon.policy().ask(&[("sender", CLEAN), ("recipients", recipients), ("headers", headers)])
    };
    let about = |headers: &str| ask(&BASE64.encode(headers.as_bytes()));
    assert_eq!(about("Subject: x\n From: a@spam.test\nTo: a@spam.test\n"), "DUNNO");
    assert!(about("Subject: x\r\nfrom : Name\r\n\t<a@spam.test>").starts_with("550 5.7.1"));
    // This mail server has not said that it can split a transaction.
    assert_eq!(about("From: a@news.test\n"), "PREPEND X-Bloomgate: listed");
    assert!(ask("From: a@spam.test").starts_with("550 5.6.0"));
}

#[test]
fn a_table_refuses_in_place_of_a_discard_while_any_recipient_is_exempt() {
    for (settings, action, outcome) in
        [("", "550", "not-split"), ("exempt.recipients = []", "DISCARD", "applied")]
    {
        let site = Site::blocking("drop.test DISCARD private\n192.0.2.7 DISCARD", settings);
        let daemon = site.serve(&["socketmap", "tcp-table"]);
        for (protocol, request, found) in [
            ("socketmap", "13:m a@drop.test,", ":OK"),
            ("socketmap", "16:client 192.0.2.7,", ":OK"),
            ("tcp_table", "get a@drop.test\n", "200"),
        ] {
            let answer = half_closed(&daemon, protocol, request);
            assert!(answer.contains(&format!("{found} {action}")), "{answer}");
            assert!(action == "DISCARD" || !answer.contains("private"), "{answer}");
        }
        daemon.log_line(&format!("outcome={outcome}"));
    }
}

#[test]
fn unreadable_requests_are_deferred() {
    let daemon = Site::blocking(LISTED, "").serve(&["policy", "socketmap", "tcp-table"]);
    assert!(half_closed(&daemon, "policy", "hello\n").starts_with("action=451 "));
    assert!(half_closed(&daemon, "socketmap", "999999:m a").contains(":TEMP "));
    assert!(half_closed(&daemon, "tcp_table", "put a b\n").starts_with("400 "));
    daemon.log_line("check that the client speaks this socket's protocol");
}
