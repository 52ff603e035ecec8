//! Other people's mail software, with the settings of its Debian package and the very snippets
//! that the manual shows.

mod exim;
pub mod filter;
mod opensmtpd;
pub mod postfix;
mod provider;
pub mod sandbox;
mod sendmail;
mod spam_filters;
mod stalwart;

use std::fs;

use crate::support::manual::snippet;
use crate::support::smtp::{Sent, Smtp};
use crate::support::{Daemon, Site, assert_says, wait_for, wait_until};
use sandbox::{on_debian, sh, start, write};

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
jörg@example.net
johndoe@gmail.com
shop+offers@example.net
spam.example.com
later@example.net DEFER
dropped@example.net DISCARD for the log
held@example.net HOLD
later.example.com DEFER
ex@example.net recipient=other@example.org
near@example.net client=198.51.100.0/24 helo=client.test
";

const FIELDS: &str = r#"
198.51.100.66
client:dyn.example.net
helo:bad.lan
name:"Jane Doe"
subject:"act now"
subject:"by header" HOLD
header:/^List-Id:.*offers/
link:shop.example
"#;

/// A daemon with the settings that a page shows for this key of `[listen]`.
fn serve(page: &str, protocol: &str) -> Daemon {
    let settings = snippet(page, &format!("\n{protocol} = "));
    serve_with(&format!("{settings}\n[verify]\nresolver = '127.0.0.1:53'"))
}

fn serve_with(settings: &str) -> Daemon {
    let files =
        [("block.txt", BLOCKED), ("suspect.txt", "suspect@example.net"), ("fields.txt", FIELDS)];
    Site::new(&format!("{settings}\n{LISTS}"), &files).serve(&[])
}

/// Stands in for the world's DNS. The manual's stub zone is asked as strictly as Unbound can.
const RESOLVER: &str = r#"
server:
    use-syslog: no
    qname-minimisation-strict: yes
    use-caps-for-id: yes
    local-zone: "." static
    local-zone: "bl.example.org" transparent
    local-zone: "example.net" redirect
    local-data: "example.net A 198.51.100.77"
    local-zone: "example.com" redirect
    local-data: "example.com A 198.51.100.77"
    local-zone: "100.51.198.in-addr.arpa" static
    local-data-ptr: "198.51.100.77 pc7.dyn.example.net"
    local-data: 'ed._domainkey.partner.example TXT "v=DKIM1; k=ed25519; p=I3BhBWD7gkcsPeL7yQLugx8RTVIqmksNoI8aoL1jgXo="'
"#;

pub fn start_unbound() {
    write("/etc/unbound/unbound.conf.d/world.conf", RESOLVER);
    write("/etc/unbound/unbound.conf.d/bloomgate.conf", &snippet("dns", "stub-zone"));
    sh("/usr/libexec/unbound-helper root_trust_anchor_update");
    start("unbound -d -p", 53);
}

/// The resolver's whole answer for a name in the manual's zone.
pub fn dig(name: &str) -> String {
    sh(&format!(
        "perl -MNet::DNS -e 'Net::DNS::Resolver->new->send(shift)->print' {name}.bl.example.org"
    ))
}

/// The resolver and the mailboxes that each mail server needs.
fn prepare_site() {
    start_unbound();
    sh("useradd --create-home user; useradd --create-home other; useradd --create-home admin
        printf 'postmaster: admin\\nabuse: admin\\n' > /etc/aliases");
}

/// `init` finds the mail server and its domain, and `doctor` finds nothing wrong.
fn check_init_and_doctor(daemon: &Daemon, name: &str) {
    assert_says(&daemon.run(&["init"]).ok(), &[name, "\"example.org\""]);
    assert_says(&daemon.run(&["doctor"]).ok(), &[name, "asks the daemon"]);
}

/// A client from outside the site's networks.
fn client(last: u8, helo: &str) -> Smtp {
    Smtp::connect_from([198, 51, 100, last].into(), 25, helo)
}

fn send(sender: &str, recipients: &[&str], headers: &str) -> Sent {
    client(7, "client.test").send(sender, recipients, headers)
}

#[track_caller]
fn assert_reply(reply: &str, start: &str) {
    assert!(reply.starts_with(start), "expected {start}, got {reply}");
}

/// The whole messages in a user's mbox or Maildir.
fn mailbox(user: &str) -> Vec<String> {
    let maildir = fs::read_dir(format!("/home/{user}/Maildir/new")).into_iter().flatten();
    let files = maildir.flatten().map(|it| it.path()).chain([format!("/var/mail/{user}").into()]);
    let split = |text: String| text.split("\nFrom ").map(String::from).collect::<Vec<_>>();
    let messages = files.flat_map(fs::read_to_string).flat_map(split);
    messages.filter(|text| text.trim_end().ends_with("\ntext")).collect()
}

fn received(user: &str, text: &str) -> String {
    wait_for(text, || mailbox(user).into_iter().find(|message| message.contains(text)))
}

/// Sends a message that must reach [`USER`], and returns it as delivered.
#[track_caller]
fn deliver(sender: &str, recipients: &[&str], headers: &str) -> String {
    let subject = format!("Subject: {:016x}\n", fastrand::u64(..));
    assert_reply(&send(sender, recipients, &(subject.clone() + headers)).reply, "250");
    received("user", &subject)
}

/// What holds for each mail server that tells bloomgate all it knows.
fn check_envelope_headers_and_tags() {
    let clean = deliver(CLEAN, &[USER], "From: <friend@example.net>\nX-Bloomgate: forged\n");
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
        let tagged = deliver(sender, &[USER, "other@example.org"], &headers);
        assert_eq!(tagged.matches("X-Bloomgate").count(), 1, "{tagged}");
        assert!(tagged.contains("X-Bloomgate: listed; list=suspect"), "{tagged}");
    }
}

/// The resolver calls 198.51.100.77 `pc7.dyn.example.net`.
fn check_other_fields() {
    for (last, helo, refused) in [
        (66, "client.test", "Client 198.51.100.66"),
        (77, "client.test", "Client pc7.dyn.example.net"),
        (88, "pc.bad.lan", "HELO name pc.bad.lan"),
    ] {
        let reply = &client(last, helo).send(CLEAN, &[USER], "").recipients[0];
        assert!(reply.starts_with("550 5.7.1") && reply.contains(refused), "{reply}");
    }
    let long = format!("\n{}see http://www.shop.example/\n", "filler line\n".repeat(10_000));
    for (message, refused) in [
        ("From: JANE DOE <friend@example.net>\n\ntext\n", "Display name"),
        ("Subject: =?utf-8?q?Act_now?=\n\ntext\n", "Subject"),
        ("List-Id: Our\n <offers.example.net>\n\ntext\n", "Header List-Id"),
        (&format!("Subject: hello\n{long}"), "Link to www.shop.example"),
    ] {
        let reply = client(88, "client.test").send_message(CLEAN, &[USER], message).reply;
        assert!(reply.starts_with("550 5.7.1") && reply.contains(refused), "{reply}");
    }
    assert_reply(&client(88, "client.test").send(CLEAN, &[USER], "").reply, "250");
}

/// The header of a mail whose body is [`long_body`], as dkimpy signed it.
const SIGNED_HEADER: &str = "\
DKIM-Signature: v=1; a=ed25519-sha256; c=relaxed/simple;
 d=partner.example; i=@partner.example; q=dns/txt; s=ed; t=1799025185;
 h=from : subject; bh=4C29dbHtT5Ibnb1P1LbthKomw2fJzyR7PSJ34c3UZGk=;
 b=3AL5WRvBOti+Q8EjJGb6Fq6baNMfkmkk5bWqTSwIbPKshUgyKWXaXzUJc0aRbKXo0/6qh
 bNU6yzrAeoP+jUzAw==
From: ann@partner.example
Subject: act now
";

/// 3 MB of lines that begin with a stuffed dot.
fn long_body() -> String {
    format!("..{}\n", "filler ".repeat(10)).repeat(45_000)
}

/// Links and DKIM see all of a long body.
fn check_long_bodies(daemon: &Daemon) {
    daemon.run(&["add", "--as", "allow", "partner.example"]).ok();
    let body = long_body();
    let send = |message: String| client(88, "client.test").send_message(CLEAN, &[USER], &message);
    let reply = send(format!("Subject: hello\n\n{body}see http://shop.example/\n")).reply;
    assert_says(&reply, &["550 5.7.1", "Link to shop.example"]);
    assert_reply(&send(format!("{SIGNED_HEADER}\n{body}")).reply, "250");
    assert_reply(&send(format!("{SIGNED_HEADER}\n{body}more\n")).reply, "550 5.7.1");
    let tagged = deliver("suspect@example.net", &[USER], &format!("\n{body}"));
    assert!(
        tagged.contains("X-Bloomgate: listed") && tagged.matches("\n.filler").count() == 45_000
    );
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

    let mut client = client(7, "client.test");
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

/// The message is accepted and does not reach the user, but an exempt recipient gets its copy.
fn check_withheld(sender: &str) {
    let subject = format!("Subject: {sender}\n");
    for exempt in ["postmaster@example.org", "abuse@example.org"] {
        for pair in [[USER, exempt], [exempt, USER]] {
            let id = format!("Message-ID: <{:x}@example.net>\n", fastrand::u64(..));
            let headers = format!("{subject}{id}");
            let sent = send(sender, &pair, &headers);
            assert_reply(&sent.reply, "250");
            assert_reply(&sent.recipients[1], "452 4.5.3");
            assert_reply(&send(sender, &pair[1..], &headers).reply, "250");
            received("admin", &id);
        }
    }
    deliver(CLEAN, &[USER], "");
    assert!(!mailbox("user").iter().any(|text| text.contains(&subject)));
}
