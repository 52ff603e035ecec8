//! Sources and settings that lose their content, and reloads that fail.

use super::*;
use crate::support::{Signal, assert_says, wait_until};

const LAST: &str = "a1999@spam.test";
const FILE: &str = "[[list]]\nname = 'block'\nsource = 'lists/block.txt'";
const DIRECTORY: &str = "[[list]]\nname = 'block'\nsource = 'lists'";
const COMMAND: &str =
    "[[list]]\nname = 'block'\ncommand = ['cat', 'lists/block.txt']\nrefresh = '1s'";

#[test]
fn a_list_that_halves_is_held_back_across_restarts_until_it_is_accepted() {
    let lifts: [&[&str]; 2] = [&["reload"], &["accept-shrink", "block"]];
    for (settings, lift) in [(FILE, 0), (DIRECTORY, 1), (COMMAND, 0), (COMMAND, 1)] {
        let site = Site::new(settings, &[("lists/block.txt", &senders(0..2000))]);
        let mut daemon = site.serve(&["policy", "http"]);
        replace(&site, "lists/block.txt", senders(0..20));
        wait_for_state(&site, "block", ListState::HeldBack);
        for command in [&["status"][..], &["doctor"], &["explain", LAST]] {
            let wanted = ["held back", "from 2000 to 20", "accept-shrink block"];
            assert_says(&site.run(command).stdout, &wanted);
        }
        assert_says(&metrics(&daemon), &[r#"list_state{list="block",state="held_back"} 1"#]);
        daemon.stop();

        let mut daemon = site.serve(&["policy"]);
        wait_for_state(&site, "block", ListState::HeldBack);
        assert!(daemon.policy().blocks(LAST), "{settings}");
        site.run(lifts[lift]).ok();
        assert!(!daemon.policy().blocks(LAST), "{settings}");
        assert_eq!(status(&site, "block").state, ListState::Current);
        daemon.stop();
        assert!(!site.serve(&["policy"]).policy().blocks(LAST), "{settings}");
    }
}

/// Writes `lists/block.txt` as text or as an index.
fn put(site: &Site, entries: u32, is_compiled: bool) {
    site.write("next.txt", senders(0..entries));
    match is_compiled {
        true => {
            site.run(&["compile", "next.txt", "-o", "next.index"]).ok();
            fs::rename(site.path("next.index"), site.path("lists/block.txt")).unwrap();
        }
        false => replace(site, "lists/block.txt", site.read("next.txt")),
    }
}

#[test]
fn a_compiled_index_that_shrinks_or_goes_while_the_daemon_is_stopped_serves_as_it_was() {
    let site = Site::new(&format!("watch = false\n{FILE}"), &[("lists/block.txt", "old.test\n")]);
    site.serve(&["policy"]).stop();
    put(&site, 2000, true);
    let mut daemon = site.serve(&["policy"]);
    wait_until("the copy", || {
        let cached = fs::read_dir(site.path("state/cache")).unwrap().flatten();
        let mut indexes = cached.filter(|it| it.path().extension() == Some("index".as_ref()));
        indexes.any(|it| fs::read(it.path()).ok() == fs::read(site.path("lists/block.txt")).ok())
    });
    daemon.stop();
    let restarts_as = |state| {
        let mut daemon = site.serve(&["policy"]);
        assert_eq!(status(&site, "block").state, state);
        assert!(daemon.policy().blocks(LAST) && !daemon.policy().blocks("a@old.test"));
        daemon.stop();
    };
    restarts_as(ListState::Current);
    let mut bytes = fs::read(site.path("lists/block.txt")).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    site.write("lists/block.txt", bytes);
    restarts_as(ListState::LastGood);
    put(&site, 20, true);
    restarts_as(ListState::HeldBack);
    fs::remove_file(site.path("lists/block.txt")).unwrap();
    restarts_as(ListState::LastGood);
}

#[test]
fn a_hold_outlasts_the_cache_and_a_change_of_options() {
    for (settings, is_compiled) in [(FILE, false), (FILE, true), (COMMAND, false)] {
        let site = Site::new(settings, &[("lists/block.txt", "")]);
        put(&site, 2000, is_compiled);
        let mut daemon = site.serve(&["policy"]);
        put(&site, 20, is_compiled);
        wait_for_state(&site, "block", ListState::HeldBack);
        for options in ["", "filter = 'bloom'", "field = ['sender', 'link']"] {
            daemon.stop();
            _ = fs::remove_dir_all(site.path("state/cache"));
            site.configure(&format!("{settings}\n{options}"));
            daemon = site.serve(&["policy"]);
            wait_for_state(&site, "block", ListState::HeldBack);
            assert!(daemon.policy().blocks(LAST), "{settings} {options}");
        }
        site.run(&["accept-shrink", "block"]).ok();
        daemon.stop();
        assert_eq!(fs::read_dir(site.path("state/served")).unwrap().count(), 1);
        _ = fs::remove_dir_all(site.path("state/cache"));
        assert!(!site.serve(&["policy"]).policy().blocks(LAST), "{settings}");
    }
}

#[test]
fn a_start_with_new_options_holds_back_a_cut_source_but_not_what_the_options_drop() {
    for (settings, left) in [(FILE, 20), (COMMAND, 20), (FILE, 2000), (COMMAND, 2000)] {
        let both = format!("{settings}\nfield = ['sender', 'link']");
        let site = Site::new(&both, &[("lists/block.txt", &senders(0..2000))]);
        site.serve(&["policy"]).stop();
        put(&site, left, false);
        site.configure(settings);
        for _ in 0..2 {
            let mut daemon = site.serve(&["policy"]);
            let state = if left == 20 { ListState::HeldBack } else { ListState::Current };
            wait_for_state(&site, "block", state);
            assert!(daemon.policy().blocks(LAST), "{settings}");
            daemon.stop();
        }
    }
}

#[test]
fn with_no_copy_left_a_cut_block_list_loads_and_an_emptied_allow_list_defers() {
    let settings = format!("{FILE}\n[[list]]\nsource = 'friends.txt'\nkind = 'allow'");
    let files = [("lists/block.txt", &*senders(0..2000)), ("friends.txt", "a1@spam.test\n")];
    let site = Site::new(&settings, &files);
    site.serve(&["policy"]).stop();
    fs::remove_dir_all(site.path("state/cache")).unwrap();
    put(&site, 20, false);
    site.write("friends.txt", "");
    let daemon = site.serve(&["policy"]);
    assert_eq!(status(&site, "block").entries, 20);
    assert_says(&status(&site, "friends").error.unwrap(), &["accept-shrink friends"]);
    assert_says(&site.run(&["explain", "a1@spam.test"]).stdout, &["defer"]);
    site.run(&["accept-shrink", "friends"]).ok();
    assert!(daemon.policy().blocks("a1@spam.test"));
}

#[test]
fn a_pipe_in_a_directory_is_left_out() {
    let site = Site::new(DIRECTORY, &[("lists/block.txt", LAST)]);
    let made = std::process::Command::new("mkfifo").arg(site.path("lists/pipe")).status();
    assert!(made.unwrap().success());
    assert!(site.serve(&["policy"]).policy().blocks(LAST));
}

#[test]
fn an_emptied_source_is_held_back_however_small_it_was_and_loads_once_it_is_back() {
    let ways: [(_, fn(&Site)); 4] = [
        (FILE, |site| site.write("lists/block.txt", "")),
        (FILE, |site| site.write("lists/block.txt", "\n")),
        (DIRECTORY, |site| fs::remove_file(site.path("lists/block.txt")).unwrap()),
        (DIRECTORY, |site| site.write("lists/block.txt", "")),
    ];
    for (settings, empty) in ways {
        let site = Site::new(settings, &[("lists/block.txt", LAST)]);
        let mut daemon = site.serve(&["policy"]);
        empty(&site);
        wait_for_state(&site, "block", ListState::HeldBack);
        daemon.stop();
        let daemon = site.serve(&["policy"]);
        assert_eq!(status(&site, "block").state, ListState::HeldBack);
        assert!(daemon.policy().blocks(LAST));
        site.write("lists/block.txt", "other@spam.test\n");
        wait_until("the list", || daemon.policy().blocks("other@spam.test"));
        wait_for_state(&site, "block", ListState::Current);
    }
}

#[test]
fn a_small_list_may_lose_its_last_entry_to_an_edit_or_a_command() {
    for (settings, rest) in [(FILE, "# nobody\n"), (COMMAND, "")] {
        let daemon = Site::new(settings, &[("lists/block.txt", LAST)]).serve(&["policy"]);
        assert!(daemon.policy().blocks(LAST));
        replace(&daemon, "lists/block.txt", rest);
        wait_until("the empty list", || !daemon.policy().blocks(LAST));
    }
}

#[test]
fn no_other_command_lifts_a_hold() {
    // Commands store the index of a list only if it is large.
    let padded = |entries| format!("{}#{}\n", senders(0..entries), "x".repeat(1 << 20));
    let site = Site::new(FILE, &[("lists/block.txt", &padded(2000))]);
    site.serve(&["policy"]).stop();
    site.write("lists/block.txt", padded(20));
    site.run(&["compile"]).ok();
    site.run(&["check", LAST]).ok();
    assert!(site.serve(&["policy"]).policy().blocks(LAST));
}

#[test]
fn a_command_that_reads_a_held_list_says_that_the_daemon_answers_otherwise() {
    let site = Site::new(FILE, &[("lists/block.txt", &senders(0..2000))]);
    let mut daemon = site.serve(&["policy"]);
    assert_eq!(site.run(&["check", LAST]).stderr, "");
    replace(&site, "lists/block.txt", senders(0..20));
    let warning = ["The daemon holds that version back", "from 2000 to 20", "accept-shrink block"];
    let checked = site.run(&["check", LAST]);
    assert_says(&checked.stderr, &warning);
    assert!(checked.stdout.starts_with("pass") && daemon.policy().blocks(LAST));
    daemon.stop();
    assert_says(&site.run(&["explain", LAST]).stdout, &warning);
}

#[test]
fn a_failed_reload_takes_no_shrink_and_no_token() {
    let site = Site::new(FILE, &[("lists/block.txt", &senders(0..2000))]);
    let mut daemon = site.serve(&["policy", "http"]);
    let (old, new) = (site.read("state/admin.token"), "n".repeat(40));
    site.write("state/admin.token", &new);
    replace(&site, "lists/block.txt", senders(0..20));
    site.configure(&format!("{FILE}\n[[list]]\nsource = 'missing.txt'"));
    site.run(&["reload"]).fails(&["missing.txt"]);
    assert_says(&get(&daemon, "/v1/status", &old), &["200 OK"]);
    assert_says(&get(&daemon, "/v1/status", &new), &["401 "]);
    assert_eq!(status(&site, "block").state, ListState::HeldBack);
    daemon.stop();
    site.configure(FILE);
    assert!(site.serve(&["policy"]).policy().blocks(LAST));
}

#[test]
fn empty_settings_are_neither_reloaded_nor_started_with() {
    let site = Site::blocking(LAST, "");
    let serve = ["serve", "--state=state", "--policy=inet:127.0.0.1:0"];
    let mut daemon = site.spawn(site.command(&serve)).ready();
    site.write("bloomgate.toml", "");
    site.run(&["reload", "--state=state"]).fails(&["bloomgate.toml is empty"]);
    assert!(daemon.policy().blocks(LAST));
    daemon.signal(Signal::TERM);
    daemon.wait();
    site.run(&serve).fails(&["bloomgate.toml is empty"]);
}
