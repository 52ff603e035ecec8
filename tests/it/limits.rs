//! The limits of `docs/limits.md` that no other test tries, each just below and far above.

use std::io::{Read, Write};
use std::process::Command;

use bloomgate::config::Socket;

use crate::support::milter::Mail;
use crate::support::{Daemon, Ran, Site, assert_says, connect, run};

const LISTED: &str = "a@spam.test";
const MIB: usize = 1 << 20;

/// With 1 GiB of memory and a minute of processor time, which other load does not use up.
fn capped(site: &Site, args: &[&str]) -> Command {
    site.command_after("ulimit -d 1048576 && ulimit -t 60", args)
}

fn serve(lines: &str, settings: &str) -> Daemon {
    let site = Site::blocking(lines, settings);
    let args = ["serve", "--milter=inet:127.0.0.1:0", "--policy=inet:127.0.0.1:0"];
    site.spawn(capped(&site, &args)).ready()
}

fn command(lines: &str, args: &[&str], input: &str) -> Ran {
    run(&mut capped(&Site::blocking(lines, ""), args), input)
}

fn check(lines: &str, sender: &str) -> Ran {
    command(lines, &["check", sender], "")
}

#[track_caller]
fn assert_blocks(ran: Ran) {
    assert!(ran.status == 1 && ran.stdout.starts_with("block"), "{} {}", ran.status, ran.stderr);
}

#[test]
fn a_line_row_or_element_of_a_list() {
    let shapes = [
        ("spam.test\nb.test # ", "\n"),
        ("email,note\na@spam.test,\nb@b.test,", "\n"),
        ("[{\"email\": \"spam.test\"}, {\"email\": \"b.test\", \"note\": \"", "\"}]"),
    ];
    for (before, after) in shapes {
        let list = |bytes| [before, &"x".repeat(bytes), after].concat();
        assert_blocks(check(&list(16 * MIB - 100), LISTED));
        check(&list(64 * MIB), LISTED).fails(&["16 MiB"]);
    }
}

#[test]
fn endless_continuations_and_nesting_lose_no_entry_in_silence() {
    let continued =
        |count| format!("b.test REJECT a\n{}spam.test\n", " more words\n".repeat(count));
    assert_blocks(check(&continued(1000), LISTED));
    let endless = check(&continued(20_000), LISTED);
    assert_says(&endless.stderr, &["block.txt:1:", "more than a thousand indented lines"]);
    assert_blocks(endless);
    let nested = format!("[\"spam.test\", {}{}]", "[".repeat(200_000), "]".repeat(200_000));
    assert_blocks(check(&nested, LISTED));
}

#[test]
fn an_entry_past_its_limit_is_reported_and_the_rest_serves() {
    let longest = format!("{}@{}test", "x".repeat(512), format!("{}.", "d".repeat(61)).repeat(4));
    assert_blocks(check(&longest, &longest));
    assert_blocks(check(&format!("/^a@spam|{}/", "9".repeat(500_000)), LISTED));
    for line in [
        format!("{}@b.test", "x".repeat(MIB)),
        format!("{}test", "d.".repeat(MIB)),
        format!("/{}/", "x".repeat(2 * MIB)),
        "/((x{1000}){1000}){1000}/".into(),
        format!("/{}x{}/", "(".repeat(100_000), ")".repeat(100_000)),
        format!("/{}/", r"\w".repeat(250_000)),
    ] {
        let ran = check(&format!("spam.test\n{line}\n"), LISTED);
        assert!(ran.stderr.contains("block.txt:2") && ran.stderr.len() < 1000, "{}", ran.stderr);
        assert_blocks(ran);
    }
}

/// Folding the case of each would take minutes.
#[test]
fn classes_of_nearly_all_characters_are_cheap() {
    let lines: String = (0..1000).map(|n| format!("/^p{n}[\\s\\S][\\W_][A-C.]@/\n")).collect();
    assert_blocks(check(&lines, "p999x_b@a.test"));
    check(&lines, "p999xyb@a.test").ok();
}

#[test]
fn the_patterns_of_one_recipient() {
    let check = |count| {
        let lines: String = (0..count).map(|n| format!("p{n}x*@* recipient=r@r.test\n")).collect();
        command(&lines, &["check", "--recipient=r@r.test", "p999x@a.test"], "")
    };
    assert_blocks(check(1000));
    check(10_000).fails(&["more than 1000 patterns"]);
}

#[test]
fn a_line_for_check() {
    let check = |bytes| command("spam.test", &["check"], &("x".repeat(bytes) + LISTED));
    assert_blocks(check(MIB - 100));
    check(32 * MIB).fails(&["over 1 MiB"]);
}

#[test]
fn a_saved_message() {
    let explain = |headers: String| {
        command("spam.test", &["explain", "--message=-"], &format!("{headers}From: {LISTED}\n\n"))
    };
    assert_blocks(explain("From: b@b.test\n".repeat(999)));
    explain("From: b@b.test\n".repeat(20_000)).fails(&["more than 1000 senders"]);
    let padded = |bytes| format!("Sender: b@b.test\nSubject: {}\n", "x".repeat(bytes));
    assert_blocks(explain(padded(16 * MIB - 100)));
    explain(padded(64 * MIB)).fails(&["16 MiB"]);
}

#[test]
fn wrappers_that_a_sender_adds_hide_nothing() {
    let inner = "SRS0=h=t=b.test=".repeat(30_000);
    let forwarded = format!("SRS0=h=t=spam.test={inner}a@forwarder.test");
    assert!(serve("spam.test", "").policy().blocks(&forwarded));
    let message = format!("From: {forwarded}\n\n");
    command("c.test", &["explain", "--message=-"], &message).fails(&["longer than 32768 bytes"]);
}

#[test]
fn an_envelope_sender() {
    let daemon = serve("spam.test", "");
    let verdict = |bytes, address| {
        daemon.milter().send(Mail::from(&format!("<{}{address}>", "x".repeat(bytes)))).verdict
    };
    assert_eq!(verdict(260_000, "@b.test"), "accept");
    assert!(verdict(260_000, LISTED).starts_with("550 5.7.1"));
    assert!(verdict(1_000_000, LISTED).starts_with("550 "));
    assert!(daemon.policy().blocks(&("x".repeat(2 * MIB - 200) + LISTED)));
}

#[test]
fn forged_tags() {
    let daemon = serve("spam.test TAG", "");
    let send = |count| {
        let headers = &vec![("X-Bloomgate", "forged"); count];
        daemon.milter().send(Mail { headers, ..Mail::from("<b@b.test>") })
    };
    assert_eq!(send(1000).edits.len(), 1000);
    assert!(send(20_000).verdict.starts_with("550 5.6.0"));
}

#[test]
fn recipients_and_their_pairs_with_senders() {
    let daemon = serve("spam.test\nc.test recipient=r@r.test", "");
    let ask = |recipients, senders| {
        let headers = "From: b@b.test\n".repeat(senders) + "From: " + LISTED;
        daemon.policy().ask(&[
            ("sender", "b@b.test"),
            ("recipients", &"r@r.test,".repeat(recipients)),
            ("headers", &data_encoding::BASE64.encode(headers.as_bytes())),
        ])
    };
    assert!(ask(50_000, 0).starts_with("550 5.7.1"));
    assert!(ask(200_000, 0).starts_with("550 5.6.0"));
    assert!(ask(50_000, 900).starts_with("550 5.6.0"));
}

#[test]
fn a_live_entry_and_its_note() {
    let add = |entry, note| {
        let entry = format!("/{}/", "x".repeat(entry));
        command("", &["add", &entry, "--note", &"x".repeat(note)], "")
    };
    add(16_000, 1024).ok();
    add(100_000, 1).fails(&["longer than 16384 bytes"]);
    add(1, 100_000).fails(&["at most 1024 bytes"]);
}

#[test]
fn a_request_on_the_control_socket() {
    let daemon = serve("", "");
    let mut control = connect(&Socket::Unix(daemon.path("state/control.sock")));
    let (blanks, mut answer) = (vec![b' '; MIB], String::new());
    (0..260).for_each(|_| control.write_all(&blanks).unwrap());
    control.write_all(b"\"status\"\n").unwrap();
    control.read_to_string(&mut answer).unwrap();
    assert!(answer.contains("larger than 256 MiB"), "{answer}");
}
