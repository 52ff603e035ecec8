//! What senders, lists and administrators write stays text wherever it is shown.

use hickory_proto::rr::{RData, RecordType};
use serde_json::Value;

use crate::dns::client::{Udp, ZONE};
use crate::http::Api;
use crate::support::milter::Mail;
use crate::support::{Daemon, Site, assert_says};

/// Whatever is obeyed in one of these lets `FORGED` start a line, or leaves a control character.
const TEXTS: [&str; 8] = [
    "a\r\nFORGED: 1",
    "a\rFORGED",
    "a\0FORGED",
    "a\u{85}FORGED\u{9b}2J",
    "a\u{1b}[2J\u{7}",
    "%s%n%%0AFORGED",
    "<script>\"}\\",
    "=1+1",
];

#[track_caller]
fn assert_is_text(place: &str, shown: &str) {
    let is_obeyed = |c: char| c.is_control() && !matches!(c, '\n' | '\t');
    assert!(!shown.contains(is_obeyed) && !shown.contains("\nFORGED"), "{place}: {shown:?}");
}

#[track_caller]
fn assert_is_one_line(place: &str, shown: &str) {
    assert!(!shown.is_empty() && !shown.contains(char::is_control), "{place}: {shown:?}");
}

/// The text is a reply in a list, a line that cannot be read, and a part of the list's file name.
fn serve(text: &str) -> Daemon {
    let in_a_line = text.replace(['\r', '\n', '\0'], "");
    let lines = format!(
        "spam.test\ntag.test TAG {in_a_line}\nhold.test HOLD {in_a_line}\n\
         reply.test REJECT {in_a_line}\n@@{in_a_line}\n"
    );
    let settings = format!("dns.zone = '{ZONE}'\n[[list]]\nname = 'block'\nsource = 'lists'");
    let file = format!("lists/{}.txt", text.replace('\0', ""));
    Site::new(&settings, &[(&file, &lines)]).serve(&["milter", "policy", "dns", "http"])
}

fn mail_servers_get_text(daemon: &Daemon, text: &str) {
    for domain in ["spam.test", "tag.test", "hold.test", "reply.test"] {
        let sender = format!("<{}@{domain}>", quoted(text).replace('\0', ""));
        let handled = daemon.milter().send(Mail { helo: text, ..Mail::from(&sender) });
        assert!(handled.is_rejected() || !handled.edits.is_empty(), "{sender:?} has passed");
        assert_is_one_line("milter", &(handled.verdict + &handled.edits.concat()));
        let action = daemon.policy().sender(&format!("{}@{domain}", text.replace('\n', "")));
        assert_ne!(action, "DUNNO");
        assert_is_one_line("policy", &action);
    }
    let reply = Udp::to(daemon).ask("reply.test", RecordType::TXT);
    let RData::TXT(record) = &reply.answers[0].data else { panic!("{reply}") };
    assert_is_one_line("TXT", &record.to_string());
}

fn terminals_get_text(daemon: &Daemon, text: &str) {
    let text = &*text.replace('\0', "");
    let sender = &*format!("{}@reply.test", quoted(text));
    let entry = &*format!("live.test REJECT {text}");
    daemon.write("mail", format!("From: {sender}\nSender: b@spam.test\n\n"));
    let commands: [&[&str]; 13] = [
        &["check", sender],
        &["check", "--messages", "mail"],
        &["explain", sender, "--recipient", sender, "--helo", text],
        &["explain", "--message", "mail"],
        &["doctor", sender],
        &["lint"],
        &["status"],
        &["add", "noted.test", "b@spam.test", "--note", text],
        &["add", entry],
        &["add", sender],
        &["remove", "spam.test"],
        &["entries"],
        &["entries", "--history"],
    ];
    for args in commands {
        let ran = daemon.run(args);
        assert!(!ran.stderr.contains("Usage:"), "{ran:?}");
        assert_is_text(&format!("{args:?}"), &(ran.stdout + &ran.stderr));
    }
    let json = daemon.run(&["check", "--json", sender]).stdout;
    assert_eq!(serde_json::from_str::<Value>(&json).unwrap()["address"], sender);
}

/// Markup, a format string and a formula must arrive as written, or else escaped.
fn markup_stays_text(daemon: &Daemon, text: &str) {
    if !text.contains(char::is_control) {
        assert_says(&daemon.policy().sender("a@reply.test"), &[text]);
        // The client reads a reply as Postfix does, where `%%` stands for `%`.
        let reply = daemon.milter().send(Mail::from("<a@reply.test>")).verdict;
        assert_says(&reply, &[text]);
    }
    let page = daemon.run(&["report", "--html"]).ok();
    assert!(!page.contains("<script"), "{page}");
    assert_eq!(page.contains("&lt;script"), text.contains("<script"), "{page}");
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

#[test]
fn users_text_stays_text() {
    for text in TEXTS {
        let daemon = serve(text);
        mail_servers_get_text(&daemon, text);
        markup_stays_text(&daemon, text);
        terminals_get_text(&daemon, text);
        assert_is_text("metrics", &Api::anyone(&daemon).get("/metrics").text);
        daemon.log_line("protocol=dns");
        assert_is_text("log", &daemon.log());
    }
}
