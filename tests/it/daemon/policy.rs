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

/// A request whose body has this much padding before a link to `host`. It lacks the last line end.
fn with_link_after(bytes: usize, host: &str) -> String {
    let body = format!("{}\n", "x".repeat(99)).repeat(bytes / 100) + &format!("http://{host}/\n");
    format!("sender={CLEAN}\nrecipients=u@rcpt.test\nbody={}", BASE64.encode(body.as_bytes()))
}

#[test]
fn a_link_is_found_at_the_end_of_a_long_body_that_is_not_kept() {
    let daemon = Site::blocking("link:shop.test", "").serve(&["policy"]);
    let ask = |request: &str| half_closed(&daemon, "policy", request);
    let listed = with_link_after(1_700_000, "shop.test");
    for end in ["", "\n", "\r\n\r\n", "\nbody=eA==\nbody_is_cut=\n\n"] {
        assert!(ask(&format!("{listed}{end}")).starts_with("action=550 5.7.1"), "{end:?}");
    }
    assert!(ask(&format!("{listed}\nsasl_username=joe\n\n")).starts_with("action=451 "));
    let short = with_link_after(1_000_000, "shop.test");
    assert_eq!(ask(&format!("{short}\nsasl_username=joe\n\n")), "action=DUNNO\n\n");

    let before = daemon.kilobytes("VmHWM");
    let two = with_link_after(20_000_000, "other.test") + "\n\n" + &listed;
    assert!(ask(&two).starts_with("action=DUNNO\n\naction=550 5.7.1"));
    assert!(daemon.kilobytes("VmHWM") < before + 12_000);
}

#[test]
fn a_body_is_asked_for_only_if_needed_and_a_cut_one_never_passes_silently() {
    let offer = "body_on_request=yes\n";
    let without_body = format!("{offer}sender={CLEAN}\nrecipients=u@rcpt.test\n");
    let cut = |bytes| with_link_after(bytes, "other.test") + "\nbody_is_cut=yes";

    let daemon = Site::blocking("subject:\"offer\"", "").serve(&["policy"]);
    assert_eq!(half_closed(&daemon, "policy", &without_body), "action=DUNNO\n\n");

    let daemon = Site::blocking("link:shop.test\nbad.test\nodd.test TAG", "").serve(&["policy"]);
    let ask = |request: &str| half_closed(&daemon, "policy", request);
    assert_eq!(ask(&without_body), "action=DUNNO\nwants=body\n\n");
    assert_eq!(ask(&without_body.replace(CLEAN, "a@odd.test")), "action=DUNNO\nwants=body\n\n");
    assert!(ask(&without_body.replace(CLEAN, "a@bad.test")).starts_with("action=550 5.7.1"));
    assert_eq!(ask(&format!("sasl_username=ann\n{without_body}")), "action=DUNNO\n\n");
    assert_eq!(ask(&cut(100)), "action=DUNNO\n\n");
    daemon.log_line("judged without its whole body");
    for bytes in [100, 1_700_000] {
        assert!(ask(&format!("{offer}{}", cut(bytes))).starts_with("action=550 5.6.0"));
    }
}

#[test]
fn an_envelope_hit_is_logged_once_if_the_message_follows() {
    let daemon = Site::blocking("bulk.test TAG", "").serve(&["policy"]);
    for (attribute, queue_id) in [("recipient", "first"), ("recipients", "second")] {
        let known = [("sender", "a@bulk.test"), ("headers_follow", "yes"), ("queue_id", queue_id)];
        daemon.policy().ask(&[&known[..], &[(attribute, "u@rcpt.test")]].concat());
    }
    daemon.log_line("queue_id=second");
    assert!(!daemon.log().contains("queue_id=first"));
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
