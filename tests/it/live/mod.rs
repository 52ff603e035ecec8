//! `add`, `remove` and `entries`, with and without a daemon.

mod dangers;
mod faults;
pub mod fields;
pub mod forget;
pub mod store;
mod undo;

use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::support::milter::Mail;
use crate::support::{BLOOMGATE, Site, run, wait_until};

/// The live entries, without their comments.
pub fn entries(site: &Site) -> Vec<String> {
    let all = site.run(&["entries"]).ok();
    all.lines().map(|line| line.split_once("  # ").unwrap().0.into()).collect()
}

pub const STORE_FILES: [&str; 2] = ["state/live.store", "state/live.snapshot"];

pub fn back_up(site: &Site) -> [Vec<u8>; 2] {
    STORE_FILES.map(|name| std::fs::read(site.path(name)).unwrap())
}

pub fn restore(site: &Site, backup: &[Vec<u8>; 2]) {
    STORE_FILES.iter().zip(backup).for_each(|(name, bytes)| site.write(name, bytes));
}

#[test]
fn every_form_is_in_force_when_add_returns_and_gone_when_remove_does() {
    let daemon = Site::blocking("", "").serve(&["policy"]);
    let mut policy = daemon.policy();
    for (entry, blocked, passed) in [
        ("Joe@Example.test", "joe+tag@example.test", "jo@example.test"),
        ("example.test", "a@sub.example.test", "a@notexample.test"),
        ("@example.test", "a@example.test", "a@sub.example.test"),
        ("*.example.test", "a@sub.example.test", "a@example.test"),
        ("bücher.test", "a@xn--bcher-kva.test", "a@bucher.test"),
        ("sales@", "sales@any.test", "sale@any.test"),
        ("<>", "", "a@any.test"),
        ("offer*@*", "offer1@any.test", "noffer@any.test"),
        (r"/^\d+@/", "123@any.test", "a1@any.test"),
        ("b4c9a289323b21a0", "user@example.com", "other@example.com"),
        ("63a710569261a24b3766275b7000ce8d7b32e2f7", "user@example.com", "other@example.com"),
        ("a@example.test 550 go # away", "a@example.test", "b@example.test"),
        ("xyz REJECT", "a@b.xyz", "a@b.test"),
        ("a@example.test recipient=user@rcpt.test", "a@example.test", "b@example.test"),
        ("a*@* recipient=rcpt.test", "ab@example.test", "ba@example.test"),
        ("a@example.test client=192.0.2.0/24 helo=client.test", "a@example.test", ""),
    ] {
        let mut blocks = |sender| {
            let recipient = ("recipient", "user@rcpt.test");
            let (client, helo) = (("client_address", "192.0.2.7"), ("helo_name", "client.test"));
            policy.ask(&[("sender", sender), recipient, client, helo]) != "DUNNO"
        };
        assert_eq!(daemon.run(&["add", "--force", entry]).ok(), "1 added\n", "{entry}");
        assert!(blocks(blocked) && !blocks(passed), "{entry}");
        assert_eq!(daemon.run(&["remove", entry]).ok(), "1 removed\n", "{entry}");
        assert!(!blocks(blocked), "{entry}");
    }
}

#[test]
fn the_first_entry_counts_in_headers_on_a_connection_that_is_open() {
    let daemon = Site::new("", &[]).serve(&["milter"]);
    let mut milter = daemon.milter();
    daemon.run(&["add", "spam.test"]).ok();
    let mail = Mail { headers: &[("From", "a@spam.test")], ..Mail::from("<a@clean.test>") };
    assert!(milter.send(mail).is_rejected());
}

#[test]
fn an_entry_with_an_action_matches_headers_once_the_settings_say_so() {
    let daemon = Site::new("", &[]).serve(&["milter"]);
    let added = daemon.run(&["add", "spam.test REJECT no"]);
    assert!(added.stderr.contains("envelope sender only"), "{added:?}");
    let mail = Mail { headers: &[("From", "a@spam.test")], ..Mail::from("<a@clean.test>") };
    assert!(!daemon.milter().send(mail).is_rejected());
    daemon.configure("[live]\nheaders = ['From']");
    daemon.run(&["reload"]).ok();
    assert!(daemon.milter().send(mail).is_rejected());
}

#[test]
fn check_sees_live_entries_with_and_without_a_daemon() {
    let site = Site::blocking("listed.test", "");
    site.run(&["add", "before.test"]).ok();
    let daemon = site.serve(&["policy"]);
    assert!(daemon.policy().blocks("a@before.test"));
    site.run(&["add", "--as", "allow", "boss@listed.test"]).ok();
    let check = || site.run(&["check", "a@before.test", "boss@listed.test"]).stdout;
    let expected = "block\ta@before.test\tlive\npass\tboss@listed.test\n";
    assert_eq!(check(), expected);
    drop(daemon);
    assert_eq!(check(), expected, "after a kill");
}

#[test]
fn check_says_when_it_knows_only_live_entries() {
    let site = Site::new("", &[]);
    site.run(&["add", "a.test"]).ok();
    let mut check = Command::new(BLOOMGATE);
    check.args(["check", "x@b.test", "--state"]).arg(site.path("state"));
    assert!(run(&mut check, "").stderr.contains("only live entries count"));
    assert_eq!(site.run(&["check", "x@b.test"]).stderr, "");
}

#[test]
fn a_question_about_one_sender_gets_the_verdict_of_all_live_entries() {
    let site = Site::new("[live]\nheaders = ['X-Origin']", &[]);
    let cases = [
        ("Joe@Example.test", "joe+tag@example.test"),
        ("j.doe@googlemail.com", "JDoe@gmail.com"),
        ("\"a b\"@example.test", "\"a b\"@example.test"),
        ("jürgen@bücher.test", "SRS0=h=t=xn--bcher-kva.test=Jürgen@forwarder.test"),
        ("spam.test", "a@mx.spam.test"),
        ("@alone.test", "alone.test"),
        (".below.test", "a@mx.below.test"),
        ("xyz REJECT", "a@b.xyz"),
        ("sales@", "sales+x@any.test"),
        ("<>", "<>"),
        ("offer*@*", "offer1@any.test"),
        ("b4c9a289323b21a0", "user@example.com"),
        ("near.test client=192.0.2.0/24", "a@near.test"),
    ];
    site.run(&[&["add", "--force"], &cases.map(|(entry, _)| entry)[..]].concat()).ok();
    for (entry, sender) in cases {
        let from_all = run(&mut site.command(&["check", "--client=192.0.2.1"]), sender);
        assert_eq!(from_all.status, 1, "{entry}");
        assert_eq!(site.run(&["check", "--client=192.0.2.1", sender]).stdout, from_all.stdout);
        assert_eq!(site.run(&["explain", "--client=192.0.2.1", sender]).status, 1, "{entry}");
    }
    let mut explain = site.command(&["explain", "--message=-"]);
    assert_eq!(run(&mut explain, "X-Origin: a@spam.test\n\n").status, 1);
}

#[test]
fn a_change_that_does_not_turn_the_verdict_says_why() {
    let site = Site::blocking("# spam\nspam.test\nfriend@other.test OK\n", "");
    let removal = || site.run(&["remove", "joe@spam.test"]).ok();
    site.run(&["add", "joe@spam.test"]).ok();
    let alone = removal();
    let _daemon = site.serve(&["policy"]);
    for (said, start) in [(alone, "1 removed\n"), (removal(), "1 not among the live entries\n")] {
        assert!(said.starts_with(start) && said.contains("still blocked by `spam.test`"), "{said}");
        assert!(said.contains("block.txt:2"), "{said}");
        assert!(said.ends_with("bloomgate add --as allow 'joe@spam.test'\n"), "{said}");
    }
    assert_eq!(site.run(&["add", "--as", "allow", "joe@spam.test"]).ok(), "1 added\n");
    let said = site.run(&["add", "friend@other.test"]).ok();
    assert!(said.contains("still passes") && said.contains("block.txt:3"), "{said}");
}

#[test]
fn entries_expire_without_anybody_asking() {
    let daemon = Site::blocking("", "").serve(&["policy"]);
    daemon.run(&["add", "--for", "1h", "long.test", "long*@*"]).ok();
    daemon.run(&["add", "--for", "1s", "brief.test", "brief*@*"]).ok();
    let mut policy = daemon.policy();
    wait_until("the expiry", || !policy.blocks("a@brief.test") && !policy.blocks("brief@a.test"));
    assert!(policy.blocks("a@long.test") && policy.blocks("long@a.test"));
    assert_eq!(entries(&daemon), ["long*@*", "long.test"]);
}

#[test]
fn standard_input_is_taken_whole_or_not_at_all() {
    let site = Site::new("", &[]);
    run(&mut site.command(&["add"]), "a.test\nb@@c\nd.test\n").fails(&["line 2: "]);
    let saved = "\u{feff}# ours\r\nA.test\r\n\r\nJoe <joe@b.test>, c.test\r\na.test\r\n";
    assert_eq!(run(&mut site.command(&["add"]), saved).ok(), "3 added\n");
    let listing = site.run(&["entries", "joe"]).ok();
    assert_eq!(run(&mut site.command(&["remove"]), listing).ok(), "1 removed\n");
    assert_eq!(entries(&site), ["a.test", "c.test"]);
}

#[test]
fn commands_without_a_daemon_take_turns_and_keep_the_limits() {
    let site = Site::new("", &[]);
    std::thread::scope(|scope| {
        for entry in ["a.test", "b.test", "c.test", "d.test"] {
            let site = &site;
            scope.spawn(move || site.run(&["add", entry]).ok());
        }
    });
    assert_eq!(entries(&site).len(), 4);
    let patterns: String =
        (0..1000).map(|n| format!("a{n}*@* recipient=ann@site.test\n")).collect();
    run(&mut site.command(&["add"]), patterns).ok();
    assert!(site.run(&["add", "b*@* recipient=ann@site.test"]).stderr.contains("too many"));
}

#[test]
fn an_export_taken_while_serving_restores_everything() {
    let daemon = Site::new("", &[]).serve(&["policy"]);
    let mut add = daemon.command(&["add", "--for", "7d", "--note", "\"phish\" #12, é", "a.test"]);
    run(add.env("SUDO_USER", "operator"), "").ok();
    daemon.run(&["add", "--as", "allow", "/^b.*@/ recipient=ann@site.test"]).ok();
    let export = daemon.run(&["entries", "--json"]).ok();
    assert!(["operator", "phish", "expires"].iter().all(|word| export.contains(word)), "{export}");

    let cut = &export[..export.len() - 4];
    let fresh = Site::new("", &[("export.json", &export), ("cut.json", cut)]);
    assert_eq!(fresh.run(&["add", "--restore", "cut.json"]).status, 2);
    assert_eq!(run(&mut fresh.command(&["add"]), &export).status, 2, "it would lose the notes");
    assert_eq!(fresh.run(&["add", "--restore", "export.json"]).ok(), "2 added\n");
    assert_eq!(fresh.run(&["entries", "--json"]).ok(), export);
}

#[test]
fn the_history_tells_who_changed_what() {
    let site = Site::new("", &[]);
    for (user, args) in
        [("first", &["add", "--note=why", "a.test"][..]), ("second", &["remove", "a.test"])]
    {
        run(site.command(args).env("SUDO_USER", user), "").ok();
    }
    let history = site.run(&["entries", "--history"]).ok();
    let deeds: Vec<_> = history.lines().map(|line| line.split_once("Z ").unwrap().1).collect();
    assert_eq!(deeds, ["first added a.test: why", "second removed a.test: why"]);
}

#[test]
fn entries_outlive_the_cache_and_a_reload() {
    let site = Site::blocking("listed.test", "");
    let mut daemon = site.serve(&["policy"]);
    site.run(&["add", "a.test"]).ok();
    site.run(&["reload"]).ok();
    assert!(daemon.policy().blocks("x@a.test"));
    daemon.stop();
    std::fs::remove_dir_all(site.path("state/cache")).unwrap();
    assert!(site.serve(&["policy"]).policy().blocks("x@a.test"));
}

#[test]
fn a_store_of_format_1_still_opens() {
    let site = Site::new("", &[]);
    let store = include_bytes!("../../fixtures/live-1.redb.zst");
    site.write("state/live.redb", zstd::decode_all(&store[..]).unwrap());
    let export = include_str!("../../fixtures/live-1.json");
    assert_eq!(site.run(&["entries", "--json"]).ok(), export);
    assert!(site.run(&["entries", "--history"]).ok().contains("removed gone.example"));
    site.run(&["undo"]).fails(&["0.3 recorded too little"]);
    assert_eq!(site.run(&["entries", "--json"]).ok(), export);
    assert!(!site.path("state/live.redb").exists() && site.path("state/live.aside").exists());
    let daemon = site.serve(&["policy"]);
    assert!(daemon.policy().blocks("a@spam.example"));
    assert_eq!(site.run(&["remove", "spam.example"]).ok(), "1 removed\n");
    assert_eq!(
        run(&mut site.command(&["add", "--restore", "-"]), export).ok(),
        "1 added, 4 already there\n"
    );
}

#[test]
#[ignore = "needs root"]
fn what_root_adds_is_left_to_the_daemons_user() {
    const NOBODY: u32 = 65534;
    let site = Site::new("", &[]);
    std::fs::create_dir(site.path("state")).unwrap();
    chown(site.path("state"), Some(NOBODY), Some(NOBODY)).unwrap();
    site.run(&["add", "a.test", "b.test"]).ok();
    site.run(&["remove", "b.test"]).ok();
    for file in std::fs::read_dir(site.path("state")).unwrap() {
        let metadata = file.unwrap().metadata().unwrap();
        assert_eq!((metadata.uid(), metadata.mode() & 0o077), (NOBODY, 0));
    }
    // The build folder may be closed to other users.
    std::fs::copy(BLOOMGATE, site.path("bloomgate")).unwrap();
    let mut serve = Command::new(site.path("bloomgate"));
    serve.args(site.command(&["serve", "--policy=inet:127.0.0.1:0"]).get_args());
    serve.uid(NOBODY).gid(NOBODY);
    assert!(site.spawn(serve).ready().policy().blocks("x@a.test"));
}

#[test]
fn explain_tells_who_added_an_entry_and_why() {
    let site = Site::blocking("listed.test", "");
    let mut add = site.command(&["add", "--note", "ticket 4711", "spam.test"]);
    run(add.env("SUDO_USER", "operator"), "").ok();
    let alone = site.run(&["explain", "a@spam.test"]).stdout;
    let daemon = site.serve(&["policy"]);
    for said in [alone, site.run(&["explain", "a@spam.test"]).stdout] {
        assert!(said.contains("`spam.test` was added by operator: ticket 4711\n"), "{said}");
    }
    daemon.log_line("ready: 1 list, 1 entry, and 1 live");
}

#[test]
fn a_change_that_no_daemon_took_says_so() {
    let site = Site::new("", &[]);
    assert!(site.run(&["add", "a.test"]).stderr.contains("no daemon is running"));
    assert_eq!(site.serve(&["policy"]).run(&["add", "b.test"]).stderr, "");
}

#[test]
fn a_condition_without_quotes_changes_nothing_for_everybody() {
    let site = Site::new("", &[]);
    site.run(&["add", "a.test"]).ok();
    for (command, entry) in [("add", "b.test"), ("remove", "a.test")] {
        site.run(&[command, entry, "recipient=ann@site.test"]).fails(&["in quotes"]);
    }
    assert_eq!(entries(&site), ["a.test"]);
}

#[test]
fn the_headers_of_live_entries_can_be_set_by_a_variable() {
    let site = Site::new("", &[]);
    let mut add = site.command(&["add", "a.test REJECT"]);
    let added = run(add.env("BLOOMGATE_LIVE__HEADERS", "From,Sender"), "");
    assert!(added.status == 0 && !added.stderr.contains("envelope sender only"), "{added:?}");
}

#[test]
fn no_live_regex_hides_another() {
    let site = Site::new("", &[]);
    site.run(&["add", "/^a/ WARN", "/^ab/ REJECT", "/^a./ TAG", "/^abc/ OK"]).ok();
    let headline =
        |address| site.run(&["explain", address]).stdout.lines().next().unwrap().to_owned();
    assert!(headline("ab@x.test").starts_with("block (reject)"));
    assert!(headline("abc@x.test").starts_with("pass"));
}
