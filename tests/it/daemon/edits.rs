//! Lists that are edited, or go missing, under the daemon.

use std::fs::{self, File};
use std::io::Write;
use std::process::Command;

use bloomgate::index::Draft;

use super::LISTED;
use crate::support::{Daemon, Signal, Site, assert_says, run, wait_until};

/// A list of one entry that counts as large, and yet compiles quickly.
fn large(entry: &str) -> String {
    format!("{entry} # {}", "x".repeat(9 << 20))
}

fn wait_until_outdated(daemon: &Daemon) {
    wait_until("the daemon to notice the edit", || {
        daemon.run(&["status"]).ok().contains("outdated")
    });
}

/// Starts a reload that reads `block.txt`, and lasts until the pipe is closed.
fn hold_up_a_reload(daemon: &Daemon) -> File {
    run(Command::new("mkfifo").arg(daemon.path("pipe")), "").ok();
    daemon.configure("[[list]]\nname = 'block'\nsource = 'block.txt'\n[[list]]\nsource = 'pipe'");
    daemon.signal(Signal::HUP);
    File::create(daemon.path("pipe")).unwrap()
}

#[test]
fn an_edited_list_is_picked_up_but_never_half_saved() {
    let daemon = Site::blocking("a@example.com\n", "").serve(&["policy"]);
    let mut policy = daemon.policy();
    daemon.write("block.txt", "");
    daemon.log_line("as if half saved");
    assert!(policy.blocks("a@example.com"));
    daemon.write("block.txt", "b@example.com\n");
    wait_until("the edit to be loaded", || policy.blocks("b@example.com"));
    assert!(!policy.blocks("a@example.com"));
}

#[test]
fn an_edit_is_served_while_a_reload_lasts_and_a_pipe_is_read_once() {
    let daemon = Site::blocking("a@example.com\n", "").serve(&["policy"]);
    let (mut pipe, mut policy) = (hold_up_a_reload(&daemon), daemon.policy());
    daemon.write("block.txt", "b@example.com\n");
    wait_until("the edit to be loaded", || policy.blocks("b@example.com"));
    // So that nothing could load the edit again.
    daemon.write("block.txt", "");
    writeln!(pipe, "piped@example.com").unwrap();
    drop(pipe);
    daemon.log_line("reloaded: ");
    assert!(policy.blocks("b@example.com") && !policy.blocks("a@example.com"));
    daemon.run(&["reload"]).ok();
    assert!(policy.blocks("piped@example.com"));
}

#[test]
fn a_list_that_is_emptied_while_its_compile_waits_is_not_loaded() {
    let site = Site::blocking("a@example.com\n", "");
    let daemon = site.serve(&["policy"]);
    let draft = Draft::replacing(&site.cached_index()).unwrap();
    daemon.write("block.txt", large("b@example.com"));
    wait_until_outdated(&daemon);
    daemon.write("block.txt", "");
    drop(draft);
    daemon.log_line("as if half saved");
    assert!(daemon.policy().blocks("a@example.com"));
}

#[test]
fn a_long_compile_delays_no_small_list() {
    let site = Site::new("[[list]]\nsource = 'large.txt'", &[("large.txt", "old.test")]);
    let daemon = site.serve(&["policy"]);
    // The compile of that list lasts for as long as somebody else drafts its index.
    let draft = Draft::replacing(&site.cached_index()).unwrap();
    site.configure("[[list]]\nsource = 'large.txt'\n[[list]]\nsource = 'small.txt'");
    site.write("small.txt", "");
    site.run(&["reload"]).ok();
    site.write("large.txt", large("large.test"));
    wait_until_outdated(&daemon);

    let mut policy = daemon.policy();
    site.write("small.txt", "small.test");
    wait_until("the small list", || policy.blocks("a@small.test"));
    assert!(policy.blocks("a@old.test") && !policy.blocks("a@large.test"));
    drop(draft);
    wait_until("the large list", || policy.blocks("a@large.test"));
    assert!(policy.blocks("a@small.test"));
}

#[test]
fn a_missing_list_is_served_from_its_last_good_index_or_fails_the_start() {
    let site = Site::blocking(LISTED, "");
    site.serve(&["policy"]).stop();
    fs::remove_file(site.path("block.txt")).unwrap();
    let mut daemon = site.serve(&["policy"]);
    assert!(daemon.policy().blocks(LISTED));
    assert_says(&site.run(&["status"]).ok(), &["last good", "block.txt"]);
    daemon.stop();
    fs::remove_dir_all(site.path("state/cache")).unwrap();
    site.run(&["serve", "--policy", "inet:127.0.0.1:0"]).fails(&["block.txt"]);
}

#[test]
fn a_refused_list_is_reported_and_holds_up_neither_the_start_nor_a_reload() {
    let settings = "[[list]]\nsource = 'block.txt'\n[[list]]\nsource = 'page.txt'";
    let site = Site::new(settings, &[("block.txt", LISTED), ("page.txt", "<html>")]);
    let daemon = site.serve(&["policy"]);
    let mut policy = daemon.policy();
    assert!(policy.blocks(LISTED));
    assert_says(&daemon.log(), &["list page: ", "the other lists serve without it"]);
    for command in [&["status"][..], &["doctor"], &["explain", LISTED]] {
        assert_says(&site.run(command).stdout, &["page has never loaded", "HTML"]);
    }
    site.write("block.txt", "b@example.com");
    let reloaded = site.run(&["reload"]);
    assert_says(&reloaded.stderr, &["page has never loaded"]);
    assert_eq!(reloaded.status, 2);
    assert!(policy.blocks("b@example.com"));

    site.write("page.txt", "c@example.com");
    wait_until("the mended list", || policy.blocks("c@example.com"));
    assert!(!site.run(&["status"]).ok().contains("never loaded"));
    site.write("page.txt", "<html>");
    site.run(&["reload"]).fails(&["page.txt"]);
    assert!(policy.blocks("c@example.com"));
}

#[test]
fn blocks_are_deferred_while_an_allow_list_is_missing() {
    let settings = "[[list]]\nsource = 'block.txt'\n[[list]]\nsource = 'ok.txt'\nkind = 'allow'";
    let site = Site::new(settings, &[("block.txt", LISTED)]);
    let daemon = site.serve(&["policy"]);
    let mut policy = daemon.policy();
    assert_says(&policy.sender(LISTED), &["450 "]);
    assert_says(&policy.sender("other@example.org"), &["DUNNO"]);
    site.write("ok.txt", "friend@example.org");
    wait_until("the allow list", || policy.sender(LISTED).starts_with("550"));
}
