//! `hits`, `explain --ref`, `report` and `unused`, against a daemon.

mod fleet;
pub mod storage;

use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::support::milter::Mail;
use crate::support::{Site, assert_says, run, wait_until};

#[track_caller]
fn json_of(site: &Site, args: &[&str]) -> Value {
    serde_json::from_str(&site.run(&[args, &["--json"]].concat()).ok()).unwrap()
}

/// One value of each row in an array of the command's answer.
#[track_caller]
fn column(site: &Site, args: &[&str], array: &str, name: &str) -> Vec<Value> {
    json_of(site, args)[array].as_array().unwrap().iter().map(|row| row[name].clone()).collect()
}

fn unused(site: &Site, since: &str) -> Vec<Value> {
    column(site, &["unused", "--since", since], "entries", "entry")
}

/// Waits until the daemon has dated the entries, and returns the time as a value for `--since`.
pub fn start_of_watching(site: &Site) -> String {
    wait_until("the entries to be noted", || site.path("state/history/first-seen").exists());
    humantime::format_rfc3339_micros(SystemTime::now()).to_string()
}

fn reference_in(reply: &str) -> &str {
    &reply.split_once("(ref ").unwrap().1[..10]
}

#[test]
fn a_refusal_is_explained_as_it_was_after_an_edit_and_a_restart() {
    let site = Site::blocking("other.test\nspam.test\nsubject:\"act now\" WARN\n", "");
    let mut daemon = site.serve(&["milter", "policy"]);
    let headers = [("From", "Joe <J.oe@spam.test>"), ("Subject", "Act now")];
    assert!(
        daemon
            .milter()
            .send(Mail { headers: &headers, ..Mail::from("<env@clean.test>") })
            .is_rejected()
    );
    let reply = daemon.policy().ask(&[("sender", "b@spam.test"), ("queue_id", "ABCDEF0123")]);
    daemon.stop();
    site.write("block.txt", "other.test\n");

    let reference = reference_in(&reply);
    let wrapped = format!("host mx said: {}", reply.replace("(ref ", "(ref\n>     "));
    let logged = format!("queue_id=0000000000 ref={reference}");
    for is_running in [false, true] {
        let _daemon = is_running.then(|| site.serve(&["policy"]));
        let lower = reference.to_lowercase();
        for text in [reference, &lower, &reply, &wrapped, &logged, "<B@spam.test>", "ABCDEF0123"] {
            let explained = site.run(&["explain", "--ref", text]);
            assert_eq!(explained.status, 1, "{text}: {explained:?}");
            assert_says(
                &explained.stdout,
                &["rejected: sender b@spam.test", "block.txt:2", reference],
            );
            assert_eq!(column(&site, &["hits", text], "hits", "reference"), [reference]);
        }
    }
    let facts =
        ["<env@clean.test> (envelope)", "J.oe@spam.test (From)", "Act now (Subject)", "192.0.2."];
    let explained = site.run(&["explain", "--ref", "env@clean.test"]).stdout;
    assert_says(&explained, &facts);
    assert_says(&explained, &["helo", "recipient", "logged-only"]);
    assert_says(
        &site.run(&["hits", "SPAM.test."]).ok(),
        &["`spam.test` in list block has matched 2 times"],
    );
    assert_says(&site.run(&["hits", "--since", "1ms"]).ok(), &["No hit"]);
    site.run(&["explain", "--ref", "0123456789"]).fails(&["no such hit", "goes back to"]);

    for file in walkdir::WalkDir::new(site.path("state/history")) {
        assert_eq!(
            std::fs::metadata(file.unwrap().path()).unwrap().permissions().mode() & 0o077,
            0
        );
    }
}

#[test]
fn a_bounce_is_found_however_it_was_pasted_and_no_other_mail_is() {
    let daemon = Site::blocking("spam.test", "").serve(&["policy"]);
    let mails = [("ann", "a"), ("ann", "b"), ("joann", "a")].map(|(from, to)| {
        let (from, to) = (format!("{from}@spam.test"), format!("{to}@rcpt.test"));
        daemon.policy().ask(&[("sender", &from), ("recipient", &to), ("client_name", "unknown")])
    });
    let [a, b, other] = mails.each_ref().map(|reply| reference_in(reply));
    let bounce = format!("{}\nDiagnostic-Code: smtp; {}\n{}", mails[0], mails[0], mails[1]);
    for (text, wanted) in [
        (bounce.clone(), &[b, a][..]),
        (format!("blocked (ref=20{a})"), &[a]),
        (format!("blocked (ref {}=\r\n{})", &a[..4], &a[4..]), &[a]),
        (format!("blocked (ref<br>&nbsp;{a})"), &[a]),
        (format!("\"{a}\"."), &[a]),
        ("550 5.7.1 Sender <ann@spam.test> is blo".into(), &[b, a]),
        ("Ann <ann@spam.test>".into(), &[b, a]),
        ("ann@spam.test".into(), &[b, a]),
        ("ann@spam".into(), &[other, b, a]),
        ("ann@spam.test b@rcpt.test".into(), &[b]),
        ("ann@spam.test c@rcpt.test".into(), &[]),
        (mails[0].replace(a, "0123456789"), &[]),
    ] {
        assert_eq!(column(&daemon, &["hits", &text], "hits", "reference"), wanted, "{text}");
    }
    let explained = run(&mut daemon.command(&["explain", "--ref", "-"]), bounce).stdout;
    assert_says(&explained, &[a, b, "unknown (no confirmed host name)"]);
    run(&mut daemon.command(&["explain", "--ref", "-"]), "\n").fails(&["empty"]);
    assert_says(&daemon.run(&["hits", "ref 0123456789"]).ok(), &["mistyped", "goes back to"]);

    assert_eq!(json_of(&daemon, &["report", "--since", "2020-12-29"])["blocked"], 3);
    daemon.run(&["hits", "--since", "9000-01-01"]).fails(&["in the future"]);
    daemon.run(&["unused", "--since", "tuesday"]).fails(&["7d", "a day such as"]);
}

#[test]
fn a_large_list_leaves_room_for_the_ages_of_a_small_one() {
    // This much holds the ages of 8,192 entries.
    let settings =
        "history.max_size = '1 MiB'\n[[list]]\nsource = 'big.txt'\n[[list]]\nsource = 'own.txt'";
    let big: String = (0..8192).map(|number| format!("d{number}.test\n")).collect();
    let site = Site::new(settings, &[("big.txt", &big), ("own.txt", "old.test\n")]);
    let _daemon = site.serve(&["policy"]);
    wait_until("the entries to be noted", || site.path("state/history/first-seen").exists());
    assert_eq!(column(&site, &["unused", "own"], "lists", "knows_ages"), [true]);
}

#[test]
fn a_reply_with_a_ref_and_no_hit_is_explained_too() {
    let daemon = Site::blocking("spam.test", "").serve(&["policy"]);
    let reply = daemon.policy().ask(&[("sender", "a@b.test"), ("headers", "not base64!")]);
    assert_says(
        &daemon.run(&["explain", "--ref", &reply]).stdout,
        &["could not be checked", "a@b.test"],
    );
}

#[test]
fn counts_follow_an_entry_whose_line_moves_and_cover_allows() {
    let lines =
        "spam.test\nboss@spam.test OK\nlone@friend.test OK\nidle.test\n/^idle[0-9]@/\nfar.test\n";
    let site = Site::blocking(lines, "");
    let daemon = site.serve(&["policy", "milter"]);
    site.run(&["add", "live-idle.test", "live-used.test"]).ok();
    let since = start_of_watching(&site);
    let mut policy = daemon.policy();
    for sender in ["a@spam.test", "boss@spam.test", "a@live-used.test"] {
        policy.sender(sender);
    }
    let recipients = ["<a@rcpt.test>", "<b@rcpt.test>"];
    daemon.milter().send(Mail { recipients: &recipients, ..Mail::from("<lone@friend.test>") });
    site.write(
        "block.txt",
        format!("# a new first line\n{}", lines.replace("spam.test\nb", "SPAM.test REJECT\nb")),
    );
    site.run(&["reload"]).ok();
    policy.sender("b@spam.test");

    assert_eq!(column(&site, &["hits", "spam.test"], "entries", "count"), [3]);
    assert_eq!(column(&site, &["hits", "lone@friend.test"], "entries", "count"), [1]);
    assert_eq!(unused(&site, &since), ["idle.test", "/^idle[0-9]@/", "far.test", "live-idle.test"]);
    let text = site.run(&["unused", "--since", &since]).ok();
    assert_says(&text, &["block.txt:5: idle.test", "# block: 3 unused, 3 used"]);
    assert_eq!(unused(&site, "180d"), unused(&site, &since));
    assert_says(&site.run(&["unused"]).ok(), &["not for the 180 days", "may still be needed"]);
    site.run(&["unused", "blok"]).fails(&["there are: block, live"]);
}

#[test]
fn an_entry_that_is_younger_than_the_period_is_not_called_unused() {
    let site = Site::blocking("old.test\n", "");
    let mut daemon = site.serve(&["policy"]);
    let since = start_of_watching(&site);
    site.write("block.txt", "new.test\nold.test\n");
    site.run(&["add", "new-live.test"]).ok();
    daemon.stop();
    assert_eq!(unused(&site, &since), ["old.test"]);
    assert_eq!(unused(&site, "1ms"), ["old.test", "new-live.test"]);
}

#[test]
fn a_new_entry_of_a_list_too_large_to_date_each_is_not_called_unused() {
    // So small a history has room for the ages of 7,812 entries.
    let lines: String = (0..8000).map(|number| format!("d{number}.test\n")).collect();
    let site = Site::blocking(&lines, "history.max_size = '1 MB'");
    let serve_until_noted = || {
        let read = || std::fs::read(site.path("state/history/first-seen")).ok();
        let (before, mut daemon) = (read(), site.serve(&["policy"]));
        wait_until("the list to be noted", || read() != before);
        daemon.stop();
    };
    let counts =
        |since: &str| json_of(&site, &["unused", "block", "--since", since])["lists"][0].clone();
    serve_until_noted();
    assert!(counts("1ms")["unused"] == 8000 && counts("1ms")["knows_ages"] == false);

    let before_edit = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
    site.write("block.txt", lines + "new.test\n");
    assert_eq!(counts(&before_edit)["too_new"], 8001);
    serve_until_noted();
    assert_eq!(counts(&before_edit)["too_new"], 8001);
    assert_eq!(counts("1ms")["unused"], 8001);
}

#[test]
fn a_report_counts_messages_and_calls_only_blocked_mail_blocked() {
    let lines = "spam.test\nboss@spam.test OK\ntag.test TAG\nwarn.test WARN\nhold.test HOLD\n\
                 subject:\"<script>\"\n";
    let daemon = Site::blocking(lines, "").serve(&["policy", "milter", "http"]);
    let (mut policy, mut milter) = (daemon.policy(), daemon.milter());
    let senders = [
        "a@spam.test",
        "a@spam.test",
        "boss@spam.test",
        "a@tag.test",
        "a@warn.test",
        "a@hold.test",
    ];
    let recipients = ["<a@rcpt.test>", "<b@rcpt.test>", "<c@rcpt.test>"];
    for (number, sender) in senders.into_iter().enumerate() {
        milter.send(Mail { recipients: &recipients, ..Mail::from(sender) });
        for (name, recipient) in
            ["instance", "transaction"].into_iter().flat_map(|it| recipients.map(|r| (it, r)))
        {
            policy.ask(&[
                ("sender", sender),
                ("recipient", recipient),
                (name, &format!("{name}{number}")),
            ]);
        }
    }
    milter.send(Mail { headers: &[("Subject", "<script>")], ..Mail::from("a@clean.test") });
    // Exim asks at RCPT, and then refuses the whole message for another sender.
    let exim = [("sender", "a@tag.test"), ("transaction", "exim"), ("headers_follow", "yes")];
    policy.ask(&[&exim[..], &[("recipient", "a@rcpt.test")]].concat());
    let headers = data_encoding::BASE64.encode(b"From: a@spam.test\n");
    policy.ask(&[&exim[..], &[("recipients", "a@rcpt.test"), ("headers", &headers)]].concat());
    crate::http::Api::anyone(&daemon).verdict("a@spam.test");

    let report = json_of(&daemon, &["report"]);
    let outcomes = json!({"rejected": 8, "quarantined": 3, "tagged": 3, "dry_run": 3, "allowed": 3, "lookup": 1});
    assert_eq!((&report["outcomes"], &report["blocked"]), (&outcomes, &json!(11)));
    assert_eq!(column(&daemon, &["report"], "fields", "blocked"), [10, 1]);
    assert_eq!(column(&daemon, &["report"], "top_entries", "blocked"), [7, 3, 1, 0, 0]);
    assert_eq!(report["top_entries"][0]["entry"], "spam.test");
    assert_says(&daemon.run(&["report"]).ok(), &["11 messages blocked", "Counting began"]);
    let page = daemon.run(&["report", "--html", "--since", "1h"]).ok();
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script") && !page.contains("http"));
}

#[test]
fn a_dry_run_blocks_nothing_in_the_report() {
    let daemon = Site::blocking("spam.test", "dry_run = true").serve(&["policy"]);
    daemon.policy().sender("a@spam.test");
    let report = json_of(&daemon, &["report"]);
    assert_eq!([&report["blocked"], &report["dry_run"]], [0, 1]);
}

#[test]
fn keeping_none_deletes_what_was_kept() {
    let site = Site::blocking("spam.test", "");
    let daemon = site.serve(&["policy"]);
    daemon.policy().sender("a@spam.test");
    assert_eq!(column(&site, &["hits"], "hits", "entry"), ["spam.test"]);
    let with =
        |section: &str| site.configure(&format!("{section}\n[[list]]\nsource = 'block.txt'"));
    with("history.keep = 'a month'");
    site.run(&["reload"]).fails(&["[history]", "\"30d\""]);
    with("history.keep = '0s'");
    site.run(&["reload"]).ok();
    wait_until("the files to go", || !site.path("state/history").exists());
    assert!(daemon.policy().blocks("a@spam.test"));
    assert_says(&site.run(&["hits"]).ok(), &["No hit", "No history is kept"]);
    assert!(!site.path("state/history").exists());
}

#[test]
fn a_history_that_cannot_be_written_stops_no_mail_and_keeps_its_counts() {
    let site = Site::blocking("spam.test", "");
    site.write("state/history", "a file in the folder's place");
    let daemon = site.serve(&["policy"]);
    (0..3).for_each(|_| assert!(daemon.policy().blocks("a@spam.test")));
    daemon.log_line("cannot write the history");
    site.run(&["hits"]).fails(&["cannot read the history"]);
    assert_says(&site.run(&["status"]).ok(), &["The history cannot be written"]);
    std::fs::remove_file(site.path("state/history")).unwrap();
    assert_says(
        &site.run(&["report"]).ok(),
        &["3 messages blocked", "details of 3 hits were shed"],
    );
}

#[test]
fn a_kill_loses_nothing_that_was_written() {
    let site = Site::blocking("spam.test", "");
    for round in 1..=3 {
        let daemon = site.serve(&["policy"]);
        daemon.policy().sender("a@spam.test");
        // Nobody asks for it: the daemon writes in its own time.
        wait_until("the hit to be written", || {
            storage::archive(&site.path("state")).report(Duration::MAX).unwrap().total.blocked
                == round
        });
    }
    assert_eq!(column(&site, &["hits", "spam.test"], "entries", "count"), [3]);
}
