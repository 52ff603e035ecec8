//! Real SMTP through a real Postfix, set up with the lines of the manual.

mod differential;
mod fields;

use crate::support::manual::blocks_in;
use crate::support::postfix::{Postfix, queue_id};
use crate::support::smtp::{Sent, Smtp};
use crate::support::{Daemon, Signal, Site, wait_until};

const USER: &[&str] = &["user@rcpt.test"];
const LISTED: &str = "bad@spam.test";
const CLEAN: &str = "good@ham.test";

/// The first block of the manual that holds this text.
fn manual(text: &str) -> String {
    blocks_in("postfix").into_iter().find(|block| block.contains(text)).unwrap()
}

/// With the block of the manual that names this port, pointed at the daemon.
fn postfix(daemon: &Daemon, protocol: &str, port: &str, more: &str) -> Postfix {
    let lines = manual(port).replace(port, &daemon.port(protocol).to_string());
    Postfix::start(&format!("{lines}{more}"))
}

fn from(address: &str) -> String {
    format!("From: Some One <{address}>\nMessage-ID: <1@client.test>\n")
}

#[track_caller]
fn assert_rejected(sent: &Sent) {
    assert!(sent.reply.starts_with("550 5.7.1 "), "{sent:?}");
}

fn refuses_only_listed_senders(daemon: &Daemon, postfix: &Postfix) {
    let mut client = postfix.client("");
    for sender in [LISTED, "Bad+tag@Spam.Test", "\"bad\"@spam.test", "a%b@sub.junk.test"] {
        let sent = client.send(sender, USER, &from(CLEAN));
        assert_rejected(&sent);
        let reference = sent.reply.split_once("(ref ").unwrap().1.trim_end_matches(')');
        assert!(daemon.log_line(reference).contains("source="));
    }
    let reply = client.send("a%b@junk.test", USER, "").reply.replace(['<', '>'], "");
    assert!(reply.contains("a%b@junk.test is blocked"), "{reply}");
    for sender in [CLEAN, ""] {
        assert_eq!(postfix.delivered(&client.send(sender, USER, &from(CLEAN))), USER);
    }
    let mixed = client.send(LISTED, &["user@rcpt.test", "postmaster@rcpt.test"], &from(LISTED));
    assert_eq!(postfix.delivered(&mixed), ["postmaster@rcpt.test"]);
    assert!(client.send(CLEAN, &["user@elsewhere.test"], "").reply.contains("Relay access denied"));
}

fn spares_users_who_log_in(postfix: &Postfix) {
    let logged_in = postfix.client("LOGIN=joe").send(LISTED, USER, &from(LISTED));
    assert_eq!(postfix.delivered(&logged_in), USER);
}

fn follows_reloads_and_fails_open(mut daemon: Daemon, postfix: &Postfix) {
    let mut client = postfix.client("");
    assert_eq!(postfix.delivered(&client.send("new@ham.test", USER, "")), USER);
    daemon.write("block.txt", "new@ham.test\n");
    daemon.signal(Signal::HUP);
    daemon.log_line("reloaded: ");
    assert_rejected(&client.send("new@ham.test", USER, ""));

    daemon.write("block.txt", "<html>\n");
    daemon.signal(Signal::HUP);
    daemon.log_line("reload failed");
    assert_rejected(&client.send("new@ham.test", USER, ""));

    daemon.stop();
    assert_eq!(postfix.delivered(&postfix.client("").send("new@ham.test", USER, "")), USER);
}

fn usual_site() -> Site {
    Site::blocking("bad@spam.test\njunk.test\n", "watch = false")
}

#[test]
#[ignore = "needs postfix and root"]
fn by_milter() {
    let daemon = usual_site().serve(&["milter"]);
    let postfix = postfix(&daemon, "milter", "8891", "");
    refuses_only_listed_senders(&daemon, &postfix);

    let mut client = postfix.client("");
    let sent = client.send(CLEAN, USER, &from("x@junk.test"));
    assert!(sent.recipients[0].starts_with("250"));
    assert_rejected(&sent);
    let line = daemon.log_line("address=x@junk.test found_in=From");
    for field in ["client=192.0.2.7", "<user@rcpt.test>", "queue_id=", "message_id=<1@client.test>"]
    {
        assert!(line.contains(field), "{line}");
    }
    for odd in ["junk.test!user", "@relay.test:bad(x)@spam.test."] {
        assert_rejected(&client.send(odd, USER, &from(CLEAN)));
    }
    let with_postmaster =
        client.send("pest@ham.test", &["postmaster@rcpt.test", USER[0]], &from(LISTED));
    assert!(with_postmaster.reply.starts_with("451 "), "{with_postmaster:?}");
    // Postfix cuts this header short of the listed address.
    let padded = format!("From: {CLEAN},\n{} {LISTED}\n", " (padding padding)\n".repeat(4000));
    assert!(client.send(CLEAN, USER, &padded).reply.starts_with("550 5.6.0"));
    assert!(!postfix.log().contains("warning: milter"), "{}", postfix.log());
    spares_users_who_log_in(&postfix);
    follows_reloads_and_fails_open(daemon, &postfix);
}

#[test]
#[ignore = "needs postfix and root"]
fn by_policy() {
    let daemon = usual_site().serve(&["policy"]);
    let postfix = postfix(&daemon, "policy", "10040", "");
    refuses_only_listed_senders(&daemon, &postfix);
    spares_users_who_log_in(&postfix);
    follows_reloads_and_fails_open(daemon, &postfix);
}

#[test]
#[ignore = "needs postfix and root"]
fn by_socketmap_and_tcp_table() {
    let daemon = usual_site().serve(&["socketmap", "tcp-table"]);
    let socketmap = format!("socketmap:inet:127.0.0.1:{}:bloomgate", daemon.port("socketmap"));
    for table in [socketmap, format!("tcp:127.0.0.1:{}", daemon.port("tcp_table"))] {
        let lines = manual("10041").replace("socketmap:inet:127.0.0.1:10041:bloomgate", &table);
        let postfix = Postfix::start(&lines);
        let found = postfix.tool("postmap", &["-q", LISTED, &table], "").ok();
        assert!(found.starts_with("550 5.7.1 Sender bad@spam.test is blocked"), "{found}");
        let missed = postfix.tool("postmap", &["-q", CLEAN, &table], "");
        assert_eq!((missed.status, &*missed.stdout, &*missed.stderr), (1, "", ""));
        refuses_only_listed_senders(&daemon, &postfix);
    }
}

#[test]
#[ignore = "needs postfix and root"]
fn by_every_milter_version_on_a_unix_socket() {
    let site = Site::blocking("junk.test", "[listen]\nmilter = 'unix:m.sock'\ngroup = 'postfix'");
    let daemon = site.serve(&[]);
    for version in [2, 3, 4, 6] {
        let socket = daemon.socket("milter");
        let postfix = Postfix::start(&format!("smtpd_milters={socket}\nmilter_protocol={version}"));
        let mut client = postfix.client("");
        assert_rejected(&client.send("a@junk.test", USER, &from(CLEAN)));
        assert_rejected(&client.send(CLEAN, USER, &from("a@junk.test")));
        assert_eq!(postfix.delivered(&client.send(CLEAN, USER, &from(CLEAN))), USER);
    }
    daemon.log_line("found_in=From");
    assert!(
        daemon
            .log()
            .lines()
            .filter(|line| line.contains(" hit "))
            .all(|line| line.contains("192.0.2.7"))
    );
}

#[test]
#[ignore = "needs postfix and root"]
fn each_recipient_gets_its_own_verdict() {
    let lines =
        "news.test recipient=ann@rcpt.test\nspam.test\nspam.test recipient=bob@rcpt.test OK";
    let daemon = Site::blocking(lines, "").serve(&["milter", "policy"]);
    let both = &["Ann+x@rcpt.test", "bob@rcpt.test"];
    let by_milter = postfix(&daemon, "milter", "8891", "");
    for postfix in [&by_milter, &postfix(&daemon, "policy", "10040", "")] {
        for sender in ["a@news.test", LISTED] {
            let sent = postfix.client("").send(sender, both, &from(sender));
            assert!(sent.recipients[0].starts_with("550 "), "{sent:?}");
            assert_eq!(postfix.delivered(&sent), ["bob@rcpt.test"]);
        }
    }
    let attempt = || by_milter.client("").send(CLEAN, both, &from("b@news.test"));
    assert!(attempt().reply.starts_with("451 "));
    let retry = attempt();
    assert!(retry.recipients[0].starts_with("452 4.5.3"), "{retry:?}");
    assert_eq!(by_milter.delivered(&retry), ["bob@rcpt.test"]);
    assert_rejected(&by_milter.client("").send(CLEAN, &both[..1], &from("b@news.test")));
}

fn one_list_per_action() -> Site {
    let site = Site::new("", &[]);
    let list = |action| {
        site.write(action, format!("{action}.test"));
        format!("[[list]]\nname = '{action}'\nsource = '{action}'\naction = '{action}'\n")
    };
    site.configure(&["defer", "discard", "quarantine", "tag", "log"].map(list).concat());
    site
}

/// Returns the tags of a message from a tagged sender.
fn carries_out_actions(postfix: &Postfix, client: &mut Smtp, headers: &str) -> Vec<String> {
    assert!(client.send("a@defer.test", USER, "").reply.starts_with("450 4.7.1"));
    assert_eq!(postfix.delivered(&client.send("a@log.test", USER, "")), USER);
    let discarded = client.send("a@discard.test", USER, "");
    assert!(discarded.reply.starts_with("250"));
    // The policy service has it sent to the discard transport, with this reason.
    let signs = ["milter-discard: ", "status=sent (blocked)"];
    wait_until("the discard", || signs.iter().any(|sign| postfix.log().contains(sign)));
    assert!(
        postfix.held_headers(&client.send("a@quarantine.test", USER, &from(CLEAN))).contains(CLEAN)
    );
    let delivery = format!("{}: to=", queue_id(&discarded));
    assert!(postfix.log().lines().all(|it| !it.contains(&delivery) || it.ends_with(signs[1])));

    let tagged = client.send("a@tag.test", &["user@rcpt.test", "hold@rcpt.test"], headers);
    let headers = postfix.held_headers(&tagged);
    headers
        .lines()
        .filter(|line| line.to_lowercase().contains("bloomgate"))
        .map(Into::into)
        .collect()
}

#[test]
#[ignore = "needs postfix and root"]
fn every_action_is_carried_out() {
    let daemon = one_list_per_action().serve(&["milter", "policy"]);
    let hold = "smtpd_recipient_restrictions = check_recipient_access inline:{hold@rcpt.test=HOLD}";
    let forged = "X-Bloomgate: one\nSubject: x\nx-bloomgate: two\n folded\nX-Bloomgate: three\n";
    for (protocol, port, headers) in [("milter", "8891", forged), ("policy", "10040", "")] {
        let postfix = postfix(&daemon, protocol, port, hold);
        let tags = carries_out_actions(&postfix, &mut postfix.client(""), headers);
        assert_eq!(tags, ["X-Bloomgate: listed; list=tag; sender=<a@tag.test>"]);
    }
}

#[test]
#[ignore = "needs postfix and root"]
fn mail_from_sendmail_bounces_and_does_not_jam_the_queue() {
    let daemon = usual_site().serve(&["milter"]);
    for version in [2, 6] {
        let more = format!("{}milter_protocol={version}", manual("non_smtpd_milters"));
        let postfix = postfix(&daemon, "milter", "8891", &more);
        for sender in [LISTED, CLEAN] {
            postfix.tool("sendmail", &["-f", sender, USER[0]], &from(sender)).ok();
        }
        let has =
            |status| postfix.log().lines().any(|it| it.contains(USER[0]) && it.contains(status));
        wait_until("a bounce and a delivery", || has("status=bounced") && has("status=sent"));
        assert!(!postfix.log().contains("configuration error"));
    }
}

#[test]
#[ignore = "needs postfix and root"]
fn routing_hides_no_sender_and_no_recipient() {
    let lines = "bad@spam.test\nnews.test recipient=ann@rcpt.test";
    let daemon = Site::blocking(lines, "").serve(&["milter", "policy"]);
    let here = "mydestination=mx.test";
    let by_milter = postfix(&daemon, "milter", "8891", here);
    let ann = [
        "@relay.test:ann@rcpt.test",
        "<@relay.test:ann@rcpt.test>",
        "group:ann@rcpt.test;",
        "Ann <ann@rcpt.test>",
        "ann%rcpt.test@mx.test",
        "ann%rcpt.test%mx.test@mx.test",
        "rcpt.test!ann@mx.test",
        r"ann@rcpt.te\\st",
        "\"ann@rcpt.test\"@mx.test",
    ];
    for postfix in [&by_milter, &postfix(&daemon, "policy", "10040", here)] {
        assert_rejected(&postfix.client("").send(LISTED, &["postmaster+:user@rcpt.test;"], ""));
        for sender in [
            "\"@relay.test:bad\"@spam.test",
            "bad@spam.test@",
            r"bad@spam.te\\st",
            "bad@\"spam .test\"",
        ] {
            assert_rejected(&postfix.client("").send(sender, USER, ""));
        }
        for recipient in ann {
            assert_rejected(&postfix.client("").send("a@news.test", &[recipient], ""));
        }
    }
    for recipient in ann {
        assert_rejected(&by_milter.client("").send(CLEAN, &[recipient], &from("a@news.test")));
    }
}
