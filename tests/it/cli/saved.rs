//! Saved mail is judged on every field.

use std::io::Write;

use flate2::write::GzEncoder;
use serde_json::{Value, json};

use crate::http::Api;
use crate::support::{Site, assert_says};

const LIST: &str = "198.51.100.0/24\nclient:dyn.example\nhelo:*.lan\nname:\"René Roe\"\n\
                    subject:\"act now\"\nheader:/^List-Id:.*offers/\nlink:spam.example\n";
const RELAYS: &str = "relays = ['203.0.113.2']";

/// As it arrives through a backup MX, with a line below that the sender has made up.
fn mail(client: &str, headers: &[u8], body: &str) -> Vec<u8> {
    let received = format!(
        "Return-Path: <a@example.org>\r\n\
         Received: from backup (backup [203.0.113.2])\r\n\tby mx (Postfix) with ESMTP id 2\r\n\
         Received: from {client}\r\n\tby backup (Postfix) with ESMTP id 1\r\n\
         Received: from forged (forged [198.51.100.9]) by elsewhere with ESMTP\r\n"
    );
    [received.as_bytes(), headers, b"\r\n\r\n", body.as_bytes()].concat()
}

const CLEAN: &str = "mta.example (mta.example [192.0.2.1])";
const FROM: &[u8] = b"From: a@example.org";

/// Each with the start of the fact that blocks it.
fn listed_mails() -> [(&'static str, Vec<u8>); 7] {
    [
        ("client 198.51.100.7", mail("h (unknown [198.51.100.7])", FROM, "")),
        ("client a.dyn.example", mail("h (a.dyn.example [192.0.2.1])", FROM, "")),
        ("helo pc.lan", mail("pc.lan (unknown [192.0.2.1])", FROM, "")),
        ("name ", mail(CLEAN, b"From: Ren\xe9 Roe <a@example.org>", "")),
        ("subject ", mail(CLEAN, b"Subject: =?utf-8?q?Act_now?=", "")),
        ("header ", mail(CLEAN, b"List-Id: x\r\n <offers.example>", "")),
        ("link www.spam.example", mail(CLEAN, FROM, "See www.spam.example.")),
    ]
}

#[test]
fn check_and_explain_judge_every_field() {
    let site = Site::blocking(LIST, RELAYS);
    let _daemon = site.serve(&["milter"]);
    for (fact, mail) in listed_mails() {
        site.write("mail", mail);
        assert_says(&site.run(&["check", "--messages=mail"]).stdout, &["block\tmail", fact]);
        assert_says(&site.run(&["explain", "--message=mail"]).stdout, &["block (reject)", fact]);
    }
    assert_says(&site.run(&["doctor", "--message=mail"]).stdout, &["link www.spam.example"]);
    site.write("mail", mail(CLEAN, FROM, "www.fine.example"));
    assert_eq!(site.run(&["check", "--messages=mail"]).ok(), "pass\tmail\n");
    assert_says(&site.run(&["explain", "--message=mail"]).ok(), &["client 192.0.2.1 is taken"]);
}

#[test]
fn flags_replace_the_recorded_client_and_a_missing_one_is_named() {
    let site = Site::blocking(LIST, RELAYS);
    site.write("mail", mail("h (a.dyn.example [198.51.100.7])", FROM, "text"));
    site.run(&["check", "--messages=mail", "--client=192.0.2.1"]).ok();
    let ran = site.run(&["check", "--messages=mail", "--client=192.0.2.1", "--helo=pc.lan"]);
    assert_says(&ran.stdout, &["helo pc.lan"]);
    site.write("mail", FROM);
    let ran = site.run(&["check", "--messages=mail"]);
    assert_says(&ran.stderr, &["no Received line shows them: 1"]);
    assert_says(&site.run(&["explain", "--message=mail"]).ok(), &["No Received line", "no body"]);
}

#[test]
fn compressed_files_are_read_and_skipped_ones_counted() {
    let site = Site::blocking(LIST, RELAYS);
    let listed = mail(CLEAN, FROM, "www.spam.example");
    let mut gzip = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&listed).unwrap();
    let gzip = gzip.finish().unwrap();
    site.write("Maildir/cur/1", &gzip[..gzip.len() / 2]);
    site.write("Maildir/cur/2", gzip);
    site.write("Maildir/cur/3", zstd::encode_all(&listed[..], 1).unwrap());
    site.write("Maildir/dovecot-uidlist", "3 V1 N3\n1 :1.M2.host\n");
    site.write("Maildir/dovecot.index.cache", b"\x01\0\0\nFrom: a@example.org\n");
    assert_says(
        &site.run(&["check", "--messages=Maildir"]).stderr,
        &["2 of 2 messages blocked", "skipped Maildir/cur/1", "unreadable: 1", "no mail: 2"],
    );
    assert_says(&site.run(&["explain", "--message=Maildir/cur/3"]).stdout, &["block (reject)"]);
}

#[test]
fn what_a_log_list_would_do_is_shown() {
    let settings = "[[list]]\nsource = 'new.txt'\naction = 'log'";
    let site = Site::new(settings, &[("new.txt", "a@example.org\n")]);
    site.write("mail", FROM);
    let ran = site.run(&["check", "--messages=mail"]);
    assert_says(&ran.stderr, &["0 of 1 messages blocked", "only logs would block: 1"]);
    assert_eq!(ran.ok(), "pass\tmail\tnew\ta@example.org\tlogged only\n");
    let json = site.run(&["check", "--messages=mail", "--json"]).ok();
    assert_eq!(serde_json::from_str::<Value>(&json).unwrap()["logged"]["line"], 1);
}

#[test]
fn a_link_is_found_behind_a_large_attachment() {
    let site = Site::blocking(LIST, RELAYS);
    let daemon = site.serve(&["http"]);
    let attachment = format!("{}\r\n", "A".repeat(76)).repeat(400_000);
    let body = format!("--b\r\nContent-Type: a/b\r\n\r\n{attachment}--b\r\n\r\nwww.spam.example");
    let mail = mail(CLEAN, b"Content-Type: multipart/mixed; boundary=b", &body);
    site.write("mail", &mail);
    assert_says(&site.run(&["explain", "--message=mail"]).stdout, &["link www.spam.example"]);
    let message = String::from_utf8(mail).unwrap();
    let answer = Api::admin(&daemon).post("/v1/explain", json!({ "message": message })).ok();
    assert_eq!(answer["verdict"], "block");
}
