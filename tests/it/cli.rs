//! `check`, `explain`, `compile`, `status` and the settings, as a user runs them.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use crate::support::{BLOOMGATE, Site, assert_says, run};

const LIST: &str =
    "spammer@example.com\nspam.example\n@alone.example\nold@example.com REJECT gone\n";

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

#[test]
fn explain_tells_why_a_listed_sender_gets_through() {
    let site = Site::blocking(&format!("{LIST}friend@spam.example OK\ntypo@@broken.example\n"), "");
    let explain = |address| site.run(&["explain", address]);
    assert_says(
        &explain("friend@spam.example").ok(),
        &["is listed, but allowed by", "block.txt:5"],
    );
    assert_says(
        &explain("a@mail.alone.example").ok(),
        &["block.txt:3", "covers that domain alone"],
    );
    assert_says(&explain("typo@broken.example").ok(), &["block.txt:6 was skipped"]);
    assert_says(
        &site.run(&["explain", "a@spam.example", "--recipient", "abuse@r.test"]).ok(),
        &["exempt"],
    );

    let ran = explain("old@example.com");
    assert_eq!(ran.status, 1);
    assert_says(
        &ran.stdout,
        &["block (reject)", "block.txt:4", "in From alone, mail passes", "No daemon is running"],
    );
    explain("spammer").fails(&["neither an address nor a domain"]);
}

#[test]
fn explain_names_the_address_to_block_in_a_message() {
    let site = Site::blocking(LIST, "");
    let mail =
        "Return-Path: <bounce-1@bulk.example>\nFrom: \"News\"\n <o'neil+x@news.example>\n\nhello";
    let text = run(&mut site.command(&["explain", "--message", "-"]), mail).ok();
    let first = text.lines().find(|line| line.starts_with("To block"));
    assert_eq!(first, Some(r"To block the From address: bloomgate add 'o'\''neil@news.example'"));
}

#[test]
fn explain_and_status_tell_what_the_daemon_has_loaded() {
    let site = Site::blocking(LIST, "watch = false");
    site.run(&["status"]).fails(&["no daemon is running"]);
    let _daemon = site.serve(&["policy"]);
    site.write("block.txt", "new@example.com\n");
    assert_says(&site.run(&["explain", "new@example.com"]).ok(), &["has changed on disk"]);
    assert_says(&site.run(&["status"]).ok(), &["block  reject  4", "outdated"]);
    site.write("bloomgate.toml", site.read("bloomgate.toml") + "\n");
    for args in [&["status"][..], &["explain", "new@example.com"]] {
        assert_says(&site.run(args).ok(), &["The settings have changed"]);
    }
    site.run(&["reload"]).ok();
    assert_eq!(site.run(&["explain", "new@example.com"]).status, 1);
    assert_says(
        &site.run(&["status", "--json"]).ok(),
        &["\"entries\": 1,", "\"state\": \"current\""],
    );
}

#[test]
fn a_compiled_index_stands_wherever_a_list_does_and_replaces_no_other_file() {
    let site = Site::new("", &[("one.txt", LIST), ("two.txt", "other.example\nspam.example\n")]);
    for filter in ["bloom", "compact"] {
        let report = site
            .run(&["compile", "one.txt", "two.txt", "-o", "all.index", "--filter", filter])
            .ok();
        assert_says(&report, &["5 entries (1 duplicates"]);
        assert_says(
            &site.run(&["explain", "--list", "all.index", "a@other.example"]).stdout,
            &["block (", "two.txt:1"],
        );
    }
    site.run(&["compile", "one.txt", "-o", "two.txt"]).fails(&["not an index"]);
    let without_settings = run(Command::new(BLOOMGATE).args(["compile", "--state", "unused"]), "");
    without_settings.fails(&["nothing to compile"]);
    site.run(&["compile", "bloomgate.toml", "-o", "all.index"]).fails(&["no readable entry"]);
    assert_eq!(site.run(&["check", "--list", "all.index", "a@other.example"]).status, 1);
}

#[test]
fn a_misspelt_setting_is_an_error_that_names_it() {
    for (settings, name) in [
        ("dry_rum = true", "dry_rum"),
        ("[exempt]\nnetwork = []", "network"),
        ("[[list]]\nsauce = 'a'", "sauce"),
    ] {
        Site::blocking(LIST, settings)
            .run(&["check", "a@example.com"])
            .fails(&[name, "bloomgate.toml"]);
    }
    let site = Site::blocking(LIST, "");
    run(site.command(&["check", "a@example.com"]).env("BLOOMGATE_WACH", "false"), "")
        .fails(&["BLOOMGATE_* variable", "wach"]);
}

#[test]
fn a_wrong_value_is_told_with_its_place_and_the_choices() {
    let with_second = |lines: &str| {
        let list = "[[list]]\nsource = 'a.txt'\n";
        Site::new(&format!("{list}{list}{lines}"), &[("a.txt", LIST)])
            .run(&["check", "spam.example"])
    };
    with_second("action = 'block'").fails(&["[[list]] number 2 action: ", "`reject`"]);
    assert_eq!(with_second("kind = 'Allow'").status, 0);
    Site::new("[list]\nsource = 'a'", &[]).run(&["status"]).fails(&["[[list]]"]);
}

#[test]
fn variables_override_the_file() {
    let site = Site::blocking(LIST, "[exempt]\nnetworks = ['198.51.100.0/24']");
    let mut check = site.command(&["check", "spammer@example.com", "--client", "192.0.2.1"]);
    assert_eq!(run(&mut check, "").status, 1);
    assert_eq!(
        run(check.env("BLOOMGATE_EXEMPT__NETWORKS", "10.0.0.0/8,192.0.2.0/24"), "").status,
        0
    );
}

#[test]
fn the_readme_command_serves_the_starter_lists() {
    let readme = include_str!("../../README.md");
    let args_after = |start: &str| {
        let line = readme.lines().find_map(|line| {
            line.strip_prefix("cargo run --release -- ").filter(|args| args.starts_with(start))
        });
        line.unwrap().replace(":8891", ":0")
    };
    let site = Site::new("", &[]);
    let command = |start| {
        let mut command = Command::new(BLOOMGATE);
        command.args(args_after(start).split(' ')).current_dir(env!("CARGO_MANIFEST_DIR"));
        command.env("XDG_STATE_HOME", site.path("home"));
        command
    };
    let daemon = site.spawn(command("serve")).ready();
    assert!(
        daemon
            .milter()
            .send(crate::support::milter::Mail::from("<spammer@example.com>"))
            .is_rejected()
    );
    // An installed set-up on this machine would be asked instead.
    let mut explain = command("explain");
    explain.arg("--state").arg(site.path("home/bloomgate"));
    assert_says(&run(&mut explain, "").stdout, &["block (reject)", "lists/block.txt"]);
}

#[test]
fn a_list_for_some_recipients_cannot_hold_or_drop_the_mail_of_all() {
    let settings = "[[list]]\nsource = 'ann.txt'\nrecipients = ['ann@example.org']";
    let site = Site::new(settings, &[("ann.txt", "a.example REJECT\nb.example DISCARD\n")]);
    site.run(&["check", "a@b.example"]).fails(&["list ann", "asks for discard"]);
}
