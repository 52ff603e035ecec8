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
