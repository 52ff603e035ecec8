use std::io::{BufRead, BufReader};

use super::LISTED;
use crate::support::milter::Mail;
use crate::support::policy::Policy;
use crate::support::{Site, wait_until};

const NASTY: &str = "<\"a\r\n\u{1b}[2J %s ref=0\"@spam.test>";

#[test]
fn a_cancelled_hit_is_logged_once_with_its_cause() {
    let daemon = Site::blocking("spam.test\nbad@spam.test OK", "").serve(&["milter"]);
    let mut milter = daemon.milter();
    milter.send(Mail { recipients: &["<a@rcpt.test>", "<b@rcpt.test>"], ..Mail::from(LISTED) });
    let line = daemon.log_line("outcome=allowed");
    for field in
        ["block.txt:1 ", "block.txt:2 ", "=<a@rcpt.test>,<b@rcpt.test> ", "queue_id=QUEUE1"]
    {
        assert!(line.contains(field), "{line}");
    }
    milter
        .send_envelope(Mail { recipients: &["<abuse@rcpt.test>"], ..Mail::from("<x@spam.test>") });
    drop(milter);
    daemon.log_line("outcome=exempt-recipient");
    assert_eq!(daemon.log().matches(" hit ").count(), 2);
}

#[test]
fn the_level_debug_is_another_word_for_info() {
    let level = |word| Site::blocking("", &format!("log.level = '{word}'")).settings().log.level;
    assert!(level("debug") == level("info") && level("debug") != level("warn"));
}

#[test]
fn addresses_stay_text() {
    let daemon = Site::blocking("spam.test", "").serve(&["milter"]);
    let reply = daemon.milter().send(Mail::from(NASTY)).verdict;
    assert!(reply.starts_with("550 ") && !reply.contains(char::is_control), "{reply:?}");
    assert!(
        daemon.log_line(" hit ").contains(r#"address="<\"a\r\n\u{1b}[2J %s ref=0\"@spam.test>" "#)
    );

    let daemon = Site::blocking("spam.test", "log.format = 'json'").serve(&["milter"]);
    daemon.milter().send(Mail::from(NASTY));
    let hit: serde_json::Value = serde_json::from_str(&daemon.log_line("\"hit\"")).unwrap();
    assert_eq!([&hit["address"], &hit["level"], &hit["list"]], [NASTY, "info", "block"]);
}

#[test]
fn a_log_that_nobody_reads_stalls_no_mail() {
    let site = Site::blocking("spam.test", "listen.policy = 'unix:p.sock'");
    let (log, writer) = std::io::pipe().unwrap();
    let _daemon = site.spawn_logging_to(site.command(&["serve"]), writer);
    wait_until("the socket", || site.path("state/control.sock").exists());
    let mut policy = Policy::at(site.path("p.sock"));
    let long = format!("{}@spam.test", "x".repeat(20_000));
    assert!((0..600).all(|_| policy.blocks(&long)));
    let mut lines = BufReader::new(log).lines();
    assert!(lines.any(|line| line.unwrap().contains("log lines were dropped")));
}
