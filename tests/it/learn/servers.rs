//! Learning with a real Postfix, a real Dovecot and a fleet.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use super::*;
use crate::fleet::server::Redis;
use crate::mta::sandbox::{execute, is_debian_12, on_debian, sh, start, write};
use crate::support::manual::snippet;
use crate::support::postfix::Postfix;
use crate::support::{Daemon, wait_until};

#[test]
#[ignore = "needs root and Postfix"]
fn postfix_tags_by_each_learned_field() {
    let daemon = site("", &[]).serve(&["milter"]);
    let postfix = Postfix::start(&format!(
        "smtpd_milters=inet:127.0.0.1:{}\nsmtpd_data_restrictions=check_client_access static:HOLD",
        daemon.port("milter")
    ));
    let is_tagged = |client: &str, from: &str, text: &str| {
        let message = format!("From: {from}\n\n{text}\n");
        let mut smtp =
            crate::support::smtp::Smtp::posing(postfix.port, &format!("ADDR={client}"), "a.test");
        let sent = smtp.send_message("a@b.test", &["user@rcpt.test"], &message);
        postfix.held_headers(&sent).contains("X-Bloomgate: listed; list=learned")
    };
    assert!(!is_tagged("203.0.113.9", "win@prize.test", "http://claim.test/"));
    learn(&daemon, &["--spam"], &spam());
    assert!(is_tagged("203.0.113.9", "a@b.test", ""));
    assert!(is_tagged("192.0.2.7", "other@prize.test", ""));
    assert!(is_tagged("192.0.2.7", "a@b.test", "http://x.claim.test/"));
    assert!(!is_tagged("192.0.2.7", "a@b.test", "http://news.test/"));
    assert_says(&daemon.run(&["hits", "learned"]).stdout, &["claim.test"]);
}

fn join(site: &Site, server: &Redis) -> Daemon {
    let node =
        site.spawn(site.command(&["serve", "--policy=inet:127.0.0.1:0", "--fleet", &server.url()]));
    node.log_line("in step");
    node.ready()
}

#[test]
#[ignore = "needs redis-server"]
fn what_one_node_learns_counts_on_all() {
    let server = Redis::start("");
    // Each has learned good mail alone, with a secret of its own.
    let sites = [site("", &[]), Site::new("", &[])];
    learn(&sites[1], &["--ham"], &linking("shop.test"));
    let [a, b] = sites.map(|site| join(&site, &server));
    let text = "http://news.test/ http://shop.test/ http://claim.test/";
    learn(&a, &["--spam"], &mail("win@prize.test", "mx.prize.test [203.0.113.9]", "", text));
    wait_until("the entries", || learned(&b) == FROM_SPAM);

    learn(&b, &["--ham"], &linking("claim.test"));
    b.run(&["forget", "win@prize.test"]).ok();
    wait_until("the withdrawal", || learned(&a) == ["203.0.113.9", "prize.test"]);
    assert_says(&learn(&a, &["--spam"], &spam()), &["spared link:claim.test: good mail"]);
}

#[test]
#[ignore = "needs redis-server and the released program"]
fn a_released_node_passes_learned_rows_on_and_ignores_them() {
    let (server, old) = (Redis::start(""), Site::new("", &[]));
    let released = |args: &[&str]| old.command_of_release("0.4.0", args);
    let old_node = old
        .spawn(released(&["serve", "--policy=inet:127.0.0.1:0", "--fleet", &server.url()]))
        .ready();
    let new = join(&site("", &[]), &server);
    learn(&new, &["--spam"], &spam());
    new.run(&["add", "last.test"]).ok();
    wait_until("the last entry", || old_node.policy().blocks("x@last.test"));
    assert_eq!(old_node.policy().sender("win@prize.test"), "DUNNO");
    assert_eq!(run(&mut released(&["entries"]), "").ok().lines().count(), 1);

    drop(new);
    server.ask::<()>("FLUSHALL");
    let later = join(&Site::new("", &[]), &server);
    wait_until("the old node to refill the server", || learned(&later) == FROM_SPAM);
    assert_says(&learn(&later, &["--spam"], &linking("news.test")), &["link:news.test: good mail"]);
}

/// Sends IMAP commands, each of which must succeed.
fn imap(commands: &[&str]) {
    let mut server = BufReader::new(TcpStream::connect("127.0.0.1:143").unwrap());
    for command in ["LOGIN ann secret"].iter().chain(commands) {
        write!(server.get_mut(), "tag {command}\r\n").unwrap();
        let mut lines = (&mut server).lines().map(Result::unwrap);
        let reply = lines.find(|line| line.starts_with("tag ")).unwrap();
        assert!(reply.starts_with("tag OK"), "{command}: {reply}");
    }
}

#[test]
#[ignore = "needs root and .ci/debian-roots"]
fn dovecot_reports_what_a_user_moves_into_and_out_of_junk() {
    on_debian(Some("dovecot"), || {
        let daemon = site("listen.http = 'inet:127.0.0.1:8892'", &[]).serve(&[]);
        execute(&format!("ln -s {} /var/lib/bloomgate", daemon.path("state").display()));
        sh("useradd --create-home ann; echo ann:secret | chpasswd");
        sh(&snippet("learning", "groupadd"));
        let settings = match is_debian_12() {
            true => snippet("learning", "imapsieve_mailbox1_name"),
            false => snippet("learning", "imapsieve_from"),
        };
        write("/etc/dovecot/local.conf", &settings);
        sh(&snippet("learning", "sievec"));
        sh("! su ann -c 'cat /etc/dovecot/learn/token'");
        start("dovecot -F", 143);

        let message = spam().replace('\n', "\r\n");
        let append = format!("APPEND Saved {{{}+}}\r\n{message}", message.len());
        imap(&["CREATE Junk", "CREATE Trash", "CREATE Saved", &append]);
        imap(&["SELECT Saved", "MOVE 1 Junk", "SELECT Junk", "COPY 1 Trash"]);
        let entries = FROM_SPAM.map(|it| format!("{it} recipient=ann@example.org"));
        assert_eq!(learned(&daemon), entries);
        imap(&["SELECT Junk", "MOVE 1 Saved"]);
        assert_eq!(learned(&daemon), [""; 0]);
        imap(&["SELECT Saved", "MOVE 1 Junk"]);
        assert_eq!(learned(&daemon), entries);
    });
}
