//! Clients, HELO names, display names, subjects, headers and links.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use super::{CLEAN, USER, assert_rejected, postfix};
use crate::support::postfix::Postfix;
use crate::support::smtp::Smtp;
use crate::support::{Daemon, Site, assert_says};

const LINES: &str = r#"198.51.100.0/24
2001:db8:bad::/48
198.51.100.25 OK
client:dyn.test
client:good.dyn.test OK
helo:bulk.test
name:"Jane Doe"
subject:"act now"
header:/^List-Id:.*<offers\.test>/
link:shop.test
link:drop@box.test"#;

fn refuses_by_client_and_helo(daemon: &Daemon, postfix: &Postfix) {
    let send = |client: &str, helo, sender, recipients| {
        Smtp::posing(postfix.port, client, helo).send(sender, recipients, "")
    };
    for (client, helo, named) in [
        ("ADDR=198.51.100.7 NAME=mx.ham.test", "mx.ham.test", "198.51.100.7"),
        ("ADDR=IPv6:2001:db8:bad::7 NAME=mx.ham.test", "mx.ham.test", "2001:db8:bad::7"),
        ("ADDR=192.0.2.7 NAME=h7.dyn.test", "mx.ham.test", "h7.dyn.test"),
        (
            "ADDR=192.0.2.7 NAME=[UNAVAILABLE] REVERSE_NAME=h8.dyn.test",
            "mx.ham.test",
            "h8.dyn.test",
        ),
        (
            "ADDR=192.0.2.7 NAME=[UNAVAILABLE] REVERSE_NAME=good.dyn.test",
            "mx.ham.test",
            "good.dyn.test",
        ),
        ("ADDR=192.0.2.7 NAME=mx.ham.test", "out.bulk.test", "out.bulk.test"),
    ] {
        for sender in [CLEAN, ""] {
            let sent = send(client, helo, sender, USER);
            assert_rejected(&sent);
            assert_says(&sent.recipients[0], &[named]);
            daemon.log_line(sent.reply.split_once("(ref ").unwrap().1.trim_end_matches(')'));
        }
        let postmaster = &["postmaster@rcpt.test"];
        assert_eq!(postfix.delivered(&send(client, helo, CLEAN, postmaster)), postmaster);
    }
    for (client, helo) in [
        ("ADDR=198.51.101.7 NAME=notdyn.test", "notbulk.test"),
        ("ADDR=IPv6:2001:db8:bae::7 NAME=[UNAVAILABLE]", "[192.0.2.7]"),
        ("ADDR=198.51.100.25 NAME=h7.dyn.test", "out.bulk.test"),
        ("ADDR=198.51.100.7 NAME=good.dyn.test", "out.bulk.test"),
        ("ADDR=127.0.0.1 NAME=h7.dyn.test", "out.bulk.test"),
    ] {
        assert_eq!(postfix.delivered(&send(client, helo, CLEAN, USER)), USER, "{client}");
    }
}

#[test]
#[ignore = "needs postfix and root"]
fn the_milter_refuses_by_every_field() {
    let daemon = Site::blocking(LINES, "").serve(&["milter"]);
    let postfix = postfix(&daemon, "milter", "8891", "");
    refuses_by_client_and_helo(&daemon, &postfix);

    let html = |host| {
        format!(
            "Content-Type: multipart/alternative; boundary=b\n\n--b\n\n{}--b\n\
             Content-Type: text/html\nContent-Transfer-Encoding: quoted-printable\n\n\
             <a href=3D\"https://ww=\nw.{host}/\">here</a>\n--b--\n",
            "more than fits into one milter packet\n".repeat(4000)
        )
    };
    let mut client = postfix.client("");
    for (listed, named, similar) in [
        (
            "From: =?utf-8?q?JANE_Doe?= <a@ham.test>\n\n",
            "JANE Doe",
            "From: Jane Doerr <a@ham.test>\n\n",
        ),
        ("Subject: Please act\n now\n\n", "ubject", "Subject: Please act\n\nnow\n"),
        (
            "List-Id: Offers\n\t<offers.test>\n\n",
            "List-Id",
            "To: a@ham.test\n\nList-Id: <offers.test>\n",
        ),
        (
            "To: a@ham.test\n\nhttp://shop.test/\n",
            "shop.test",
            "To: a@ham.test\n\nhttp://myshop.test/\n",
        ),
        (
            "To: a@ham.test\n\nmailto:drop@box.test\n",
            "drop@box.test",
            "To: drop@box.test\n\ntext\n",
        ),
        (&html("shop.test"), "www.shop.test", &html("ham.test")),
    ] {
        let sent = client.send_message(CLEAN, USER, listed);
        assert!(sent.recipients[0].starts_with("250 "), "{sent:?}");
        assert_rejected(&sent);
        assert_says(&sent.reply, &[named]);
        assert_eq!(postfix.delivered(&client.send_message(CLEAN, USER, similar)), USER);
    }
    assert!(!postfix.log().contains("warning: milter"), "{}", postfix.log());
}

#[test]
#[ignore = "needs postfix and root"]
fn policy_refuses_by_client_and_helo() {
    let daemon = Site::blocking(LINES, "").serve(&["policy"]);
    refuses_by_client_and_helo(&daemon, &postfix(&daemon, "policy", "10040", ""));
}

/// Passes one connection on to the daemon, and returns the letters of the mail server's events.
fn watch(listener: TcpListener, daemon_port: u16) -> String {
    let (mut postfix, _) = listener.accept().unwrap();
    let mut daemon = TcpStream::connect(("127.0.0.1", daemon_port)).unwrap();
    let mut replies = (daemon.try_clone().unwrap(), postfix.try_clone().unwrap());
    thread::spawn(move || io::copy(&mut replies.0, &mut replies.1));
    let (mut letters, mut length) = (Vec::new(), [0; 4]);
    while postfix.read_exact(&mut length).is_ok() {
        let mut packet = vec![0; u32::from_be_bytes(length) as usize];
        postfix.read_exact(&mut packet).unwrap();
        daemon.write_all(&[&length[..], &packet].concat()).unwrap();
        letters.extend(b"CMRTLB".contains(&packet[0]).then_some(char::from(packet[0])));
    }
    letters.dedup();
    letters.into_iter().collect()
}

/// `C` is the connection, `L` a header and `B` the body. HELO is not counted: it is always sent,
/// for the sake of live entries, and is not answered.
#[test]
#[ignore = "needs postfix and root"]
fn a_field_that_no_list_uses_costs_no_event() {
    let cases = [
        ("spam.test", "MR"),
        ("198.51.100.0/24\nclient:dyn.test\nhelo:bulk.test", "CMR"),
        ("name:\"Jane Doe\"\nsubject:\"act now\"\nheader:/^List-Id:/", "MRL"),
        ("link:shop.test", "MRLB"),
    ];
    let daemons = cases.map(|(lines, _)| Site::blocking(lines, "headers = []").serve(&["milter"]));
    let listeners = cases.map(|_| TcpListener::bind("127.0.0.1:0").unwrap());
    let option = |it: &TcpListener| format!("smtpd_milters=inet:{}", it.local_addr().unwrap());
    let postfix = Postfix::with_listeners("", &listeners.each_ref().map(option), "");
    for (at, listener) in listeners.into_iter().enumerate() {
        let port = daemons[at].port("milter");
        let events = thread::spawn(move || watch(listener, port));
        let mut smtp = Smtp::connect(postfix.further_ports[at]);
        assert_eq!(postfix.delivered(&smtp.send(CLEAN, USER, "Subject: Minutes\n")), USER);
        smtp.expect("QUIT", "221");
        assert_eq!(events.join().unwrap(), cases[at].1, "{}", cases[at].0);
    }
}

#[test]
#[ignore = "needs postfix and root"]
fn header_patterns_see_the_blanks_after_the_colon() {
    let lines = "header:/^Subject:$/\nheader:/^Subject:  two/\nheader:/^Subject: news/ TAG";
    let daemon = Site::blocking(lines, "").serve(&["milter"]);
    let hold = "smtpd_recipient_restrictions = check_recipient_access static:HOLD";
    let postfix = postfix(&daemon, "milter", "8891", hold);
    let mut client = postfix.client("");
    assert_rejected(&client.send(CLEAN, USER, "Subject:\n"));
    assert_rejected(&client.send(CLEAN, USER, "Subject:  two\n"));
    assert!(client.send(CLEAN, USER, "Subject: two\n").reply.starts_with("250 "));
    let tagged = postfix.held_headers(&client.send(CLEAN, USER, "Subject: news\n"));
    assert_says(&tagged, &["\nX-Bloomgate: listed"]);
}
