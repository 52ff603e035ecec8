use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use super::LIST;
use crate::support::{Site, assert_says, run};

#[test]
fn check_prints_a_line_for_each_address_and_says_whether_any_is_blocked() {
    let site = Site::blocking(LIST, "");
    let ran = site.run(&["check", "Spammer+x@Example.com", "friend@example.com", "a.spam.example"]);
    assert_eq!(
        ran.stdout,
        "block\tSpammer+x@Example.com\tblock\npass\tfriend@example.com\nblock\ta.spam.example\tblock\n"
    );
    assert_eq!(ran.status, 1);
    assert_eq!(
        site.run(&["check", "a\tb\x1b@example.com"]).ok(),
        "pass\ta\\tb\\u{1b}@example.com\n"
    );
    let json: serde_json::Value =
        serde_json::from_str(&site.run(&["check", "--json", "a@spam.example"]).stdout).unwrap();
    assert_eq!((json["verdict"].as_str(), json["line"].as_u64()), (Some("block"), Some(2)));
}

#[test]
fn check_says_when_an_entry_only_tags() {
    let said = Site::blocking("news.test TAG", "").run(&["check", "a@news.test"]).stdout;
    assert_eq!(said, "block\ta@news.test\tblock\ta@news.test\ttagged only\n");
}

#[test]
fn check_warns_of_lines_that_are_not_one_address() {
    let site = Site::blocking(LIST, "");
    let warnings = |input| run(&mut site.command(&["check"]), input).stderr;
    assert_eq!(warnings("A B <a@example.com>\n\"a b\"@example.com\nexample.com\n<>\n"), "");
    assert_says(
        &warnings("Joe,spammer@example.com\n"),
        &["\"Joe,spammer@example.com\" is not one"],
    );
}

#[test]
fn check_keeps_the_order_of_a_long_input_with_any_line_ends() {
    let addresses = (0..30_000).map(|number| {
        format!("u{number}@{}.example", if number % 7 == 0 { "spam" } else { "fine" })
    });
    let (mut input, mut expected) = ("\u{feff}".to_owned(), String::new());
    for (address, end) in addresses.zip(["\n", "\r\n", "\r", " \n\n"].iter().cycle()) {
        input.extend([&address, *end]);
        expected += &if address.contains("spam") {
            format!("block\t{address}\tblock\n")
        } else {
            format!("pass\t{address}\n")
        };
    }
    let site = Site::blocking(LIST, "");
    assert!(run(&mut site.command(&["check"]), input.trim_end()).stdout == expected);
    run(&mut site.command(&["check"]), "a".repeat(3 << 20)).fails(&["over 1 MiB"]);
}

#[test]
fn check_answers_a_script_that_waits_for_each_verdict() {
    let site = Site::blocking(LIST, "");
    let mut child =
        site.command(&["check"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut answers = BufReader::new(child.stdout.take().unwrap()).lines();
    for (address, verdict) in [("a@spam.example", "block"), ("a@fine.example", "pass")] {
        writeln!(child.stdin.as_ref().unwrap(), "{address}").unwrap();
        assert!(answers.next().unwrap().unwrap().starts_with(verdict));
    }
    assert_eq!(child.wait().unwrap().code(), Some(1));
}

#[test]
fn check_judges_saved_mail() {
    let site = Site::blocking(LIST, "");
    site.write(
        "Maildir/cur/1",
        "Return-Path: <a@fine.example>\nFrom: A <spammer@example.com>\n\nbody\n",
    );
    site.write("Maildir/new/2", "From: a@fine.example\r\n\r\nFrom: spammer@example.com\r\n");
    site.write("Maildir/dovecot-uidlist", "3 V1 N3\n");
    site.write("mbox", "From a@fine.example Sat Jan  2 00:00:00 2027\nFrom: a@fine.example\n\nFrom a@spam.example Sat Jan  2 00:00:00 2027\nFrom: a@fine.example\n\n");
    let ran = site.run(&["check", "--messages", "Maildir", "--messages", "mbox"]);
    assert_eq!(
        ran.stdout,
        "block\tMaildir/cur/1\tblock\tspammer@example.com\npass\tMaildir/new/2\npass\tmbox:1\nblock\tmbox:2\tblock\ta@spam.example\n"
    );
    assert_says(&ran.stderr, &["2 of 4 messages blocked"]);
    site.run(&["check", "--messages", "block.txt"]).fails(&["no message"]);
}
