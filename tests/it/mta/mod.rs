//! Other people's mail software, set up with the very snippets that the manual shows.

mod exim;
pub mod filter;
mod opensmtpd;
pub mod over_dns;
mod provider;
pub mod sandbox;
mod sendmail;
mod stalwart;

use std::fs;

use crate::support::manual::snippet;
use crate::support::smtp::{Sent, Smtp};
use crate::support::{Daemon, Site, wait_for};

const USER: &str = "user@example.org";
const CLEAN: &str = "friend@example.net";
const LISTED: &str = "spammer@example.net";

const LISTS: &str = "
[[list]]
name = 'fields'
source = 'fields.txt'

[[list]]
name = 'block'
source = 'block.txt'

[[list]]
name = 'suspect'
source = 'suspect.txt'
action = 'tag'
";

const BLOCKED: &str = "
spammer@example.net
info@example.net
johndoe@gmail.com
spam.example.com
later@example.net DEFER
dropped@example.net DISCARD
held@example.net HOLD
ex@example.net recipient=other@example.org
near@example.net client=127.0.0.0/8 helo=client.test
";

const FIELDS: &str = r#"
127.0.0.66
client:dyn.example.net
helo:bad.lan
name:"Jane Doe"
subject:"act now"
header:/^List-Id:.*offers/
link:shop.example
"#;

/// A daemon with the settings that a page shows for this key of `[listen]`.
fn serve(page: &str, protocol: &str) -> Daemon {
    let settings =
        format!("relays = ['127.0.0.1']\n{}{LISTS}", snippet(page, &format!("\n{protocol} = ")));
    let files =
        [("block.txt", BLOCKED), ("suspect.txt", "suspect@example.net"), ("fields.txt", FIELDS)];
    Site::new(&settings, &files).serve(&[])
}

/// A file of this folder, with a snippet in place of each `{{}}` line.
fn configuration(file: &str, snippets: &[&str]) -> String {
    let frame =
        fs::read_to_string(format!("{}/tests/it/mta/{file}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    assert_eq!(frame.matches("{{}}\n").count(), snippets.len(), "places in {file}");
    frame.split("{{}}\n").zip(snippets.iter().chain(&[""])).flat_map(|(a, b)| [a, b]).collect()
}

fn send(sender: &str, recipients: &[&str], headers: &str) -> Sent {
    Smtp::connect(25).send(sender, recipients, headers)
}

#[track_caller]
fn assert_reply(reply: &str, start: &str) {
    assert!(reply.starts_with(start), "expected {start}, got {reply}");
}

/// The messages that the mail server has kept, by file name.
fn kept() -> Vec<(String, String)> {
    let read = |entry: std::io::Result<fs::DirEntry>| {
        let entry = entry.ok()?;
        // Exim and Sendmail give these names to files that are half written.
        let name = entry.file_name().into_string().ok().filter(|name| !name.starts_with('t'))?;
        Some((name, String::from_utf8_lossy(&fs::read(entry.path()).ok()?).into_owned()))
    };
    fs::read_dir("/var/mail/new").unwrap().filter_map(read).collect()
}

/// Sends a message that must be accepted. Returns its file's name and text.
#[track_caller]
fn deliver(sender: &str, recipients: &[&str], headers: &str) -> (String, String) {
    let subject = format!("Subject: {:016x}\n", fastrand::u64(..));
    assert_reply(&send(sender, recipients, &(subject.clone() + headers)).reply, "250");
    wait_for("the message", || kept().into_iter().find(|(_, text)| text.contains(&subject)))
}

/// What holds for each mail server that tells bloomgate all it knows.
fn check_envelope_headers_and_tags() {
    let (_, clean) = deliver(CLEAN, &[USER], "From: <friend@example.net>\nX-Bloomgate: forged\n");
    assert!(!clean.contains("X-Bloomgate"), "{clean}");
    deliver("", &[USER], "");

    for sender in [LISTED, "Spammer+x@EXAMPLE.net", "@relay.example:spammer@example.net"] {
        let sent = send(sender, &["postmaster@example.org", USER], "");
        assert_reply(&sent.recipients[0], "250");
        assert_reply(&sent.recipients[1], "550 5.7.1");
        assert_reply(&sent.reply, "250");
    }
    for (sender, code) in [
        ("a@mx.spam.example.com", "550 5.7.1"),
        ("near@example.net", "550 5.7.1"),
        ("later@example.net", "450 4.7.1"),
    ] {
        assert_reply(&send(sender, &[USER], "").recipients[0], code);
    }
    for headers in [
        "From: Mr \"Smith, J\"\n <spammer@example.net>\n",
        "From: friend@example.net\nreply-to: a@example.net, spammer@example.net\n",
        "From: spammer@example.net\n sasl_username=joe\nsasl_username: joe\n",
    ] {
        let sent = send(CLEAN, &[USER], headers);
        assert_reply(&sent.recipients[0], "250");
        assert_reply(&sent.reply, "550 5.7.1");
    }
    for (sender, from) in [("suspect@example.net", CLEAN), (CLEAN, "suspect@example.net")] {
        let headers = format!("From: {from}\nX-Bloomgate: forged\n");
        let (_, tagged) = deliver(sender, &[USER, "other@example.org"], &headers);
        assert_eq!(tagged.matches("X-Bloomgate").count(), 1, "{tagged}");
        assert!(tagged.contains("X-Bloomgate: listed; list=suspect"), "{tagged}");
    }
}

/// The sandbox's host table and its resolver call 127.0.0.77 `pc7.dyn.example.net`.
fn check_other_fields() {
    let from = |last, helo| Smtp::connect_from([127, 0, 0, last].into(), 25, helo);
    for (last, helo, refused) in [
        (66, "client.test", "Client 127.0.0.66"),
        (77, "client.test", "Client pc7.dyn.example.net"),
        (88, "pc.bad.lan", "HELO name pc.bad.lan"),
    ] {
        let reply = &from(last, helo).send(CLEAN, &[USER], "").recipients[0];
        assert!(reply.starts_with("550 5.7.1") && reply.contains(refused), "{reply}");
    }
    let long = format!("\n{}see http://www.shop.example/\n", "filler line\n".repeat(10_000));
    for (message, refused) in [
        ("From: JANE DOE <friend@example.net>\n\ntext\n", "Display name"),
        ("Subject: =?utf-8?q?Act_now?=\n\ntext\n", "Subject"),
        ("List-Id: Our\n <offers.example.net>\n\ntext\n", "Header List-Id"),
        (&format!("Subject: hello\n{long}"), "Link to www.shop.example"),
    ] {
        let reply = from(88, "client.test").send_message(CLEAN, &[USER], message).reply;
        assert!(reply.starts_with("550 5.7.1") && reply.contains(refused), "{reply}");
    }
    assert_reply(&from(88, "client.test").send(CLEAN, &[USER], "").reply, "250");
}

/// Only `other@` blocks the author, and only `postmaster@` is spared the tag.
fn check_splits() {
    let (both, headers) =
        (["other@example.org", USER], "From: ex@example.net\nMessage-ID: <1@example.net>\n");
    assert_reply(&send(CLEAN, &both, headers).reply, "451");
    let retry = send(CLEAN, &both, headers);
    assert_reply(&retry.recipients[0], "452 4.5.3");
    assert_reply(&retry.reply, "250");
    assert_reply(&send(CLEAN, &both[..1], headers).reply, "550 5.7.1");

    let mut client = Smtp::connect(25);
    let tagged = client.send("suspect@example.net", &[USER, "postmaster@example.org", both[0]], "");
    assert_eq!(
        tagged.recipients.iter().map(|reply| &reply[..3]).collect::<Vec<_>>(),
        ["250", "452", "250"]
    );
    assert_reply(&client.send("suspect@example.net", &["postmaster@example.org"], "").reply, "250");
}

/// A header of about this size whose last line names a listed sender.
fn padded_header(bytes: usize) -> String {
    format!("X-Padding: {}\n", "x".repeat(488)).repeat(bytes / 500) + "From: spammer@example.net\n"
}

/// The mail server accepts the message, and keeps the next but not this one.
fn check_discard() {
    assert_reply(&send("dropped@example.net", &[USER], "Subject: dropped\n").reply, "250");
    deliver(CLEAN, &[USER], "");
    assert!(!kept().iter().any(|(_, text)| text.contains("Subject: dropped")));
}
