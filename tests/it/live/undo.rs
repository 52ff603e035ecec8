//! Covering, undoing and replacing.

use serde_json::json;

use super::entries;
use crate::http::Api;
use crate::support::{Site, assert_says, run, wait_until};

fn export(site: &Site) -> String {
    site.run(&["entries", "--json"]).ok()
}

fn last_change(site: &Site) -> String {
    site.run(&["entries", "--history"]).ok().lines().last().unwrap()[..12].into()
}

#[test]
fn a_temporary_allow_covers_a_block_which_is_back_when_it_ends() {
    let site = Site::new("", &[]);
    site.run(&["add", "--note", "for good", "a.test"]).ok();
    let (permanent, daemon) = (export(&site), site.serve(&["policy"]));
    let mut policy = daemon.policy();
    let said = site.run(&["add", "--as", "allow", "--for", "1h", "a.test"]).ok();
    assert_eq!(said, "1 added, 1 covered for that time and back afterwards\n");
    assert!(!policy.blocks("x@a.test"));
    assert_says(&site.run(&["entries", "--history"]).ok(), &["changed a.test to a.test OK"]);

    let copy = Site::new("", &[("backup", &export(&site))]);
    copy.run(&["add", "--restore", "backup"]).ok();
    assert_says(&copy.run(&["remove", "a.test"]).ok(), &["1 that it covered back in force"]);
    assert_eq!(export(&copy), permanent);

    site.run(&["remove", "a.test"]).ok();
    site.run(&["add", "--as", "allow", "--for", "1s", "a.test"]).ok();
    wait_until("the block to be back", || policy.blocks("x@a.test"));
    assert_eq!(export(&site), permanent);
}

#[test]
fn undo_puts_entries_back_whole_and_leaves_those_that_changed_since() {
    let site = Site::new("", &[]);
    let bulk: String = (0..1500).map(|number| format!("u{number}@example.test\n")).collect();
    let mut add = site.command(&["add", "--final", "--for", "7d", "--note", "why"]);
    run(add.env("SUDO_USER", "operator"), &bulk).ok();
    site.run(&["undo"]).fails(&["is by operator", &last_change(&site)]);
    let before = export(&site);
    run(&mut site.command(&["remove"]), &bulk).ok();
    assert_says(&site.run(&["undo"]).ok(), &["1500 added"]);
    assert_eq!(export(&site), before);

    let daemon = site.serve(&["policy", "http"]);
    run(&mut site.command(&["remove"]), &bulk).ok();
    let removal = last_change(&site);
    site.run(&["add", "u1@example.test OK"]).ok();
    assert_says(&site.run(&["undo", "U2@example.test"]).ok(), &[": 1 added"]);
    let undone = site.run(&["undo", &removal]);
    assert_eq!(undone.status, 1);
    assert_says(&undone.stdout, &["1498 added, 1 already there, 1 changed since"]);
    let mut policy = daemon.policy();
    assert!(policy.blocks("u3@example.test") && !policy.blocks("u1@example.test"));

    let api = Api::admin(&daemon);
    assert_eq!(api.post("/v1/undo", json!({"change": last_change(&site)})).ok()["removed"], 1498);
    assert_eq!(api.post("/v1/undo", json!({"change": "0123456789ab"})).status, 409);
    assert_eq!(entries(&site), ["u1@example.test OK", "u2@example.test"]);
}

#[test]
fn replace_makes_the_entries_equal_to_a_backup_and_can_be_undone() {
    let site = Site::new("", &[]);
    site.run(&["add", "kept.test", "changed.test", "removed.test", "renewed.test"]).ok();
    site.write("backup", export(&site));
    site.run(&["remove", "removed.test", "renewed.test"]).ok();
    site.run(&["add", "new.test", "changed.test OK", "renewed.test", "x.test recipient=a@b.test"])
        .ok();
    let later = export(&site);
    site.run(&["add", "--replace", "a.test"]).fails(&["--replace"]);
    let replace_and_undo = || {
        let said = site.run(&["add", "--restore", "backup", "--replace"]).ok();
        assert_eq!(said, "1 added, 2 updated, 1 already there, 2 removed\n");
        assert_eq!(export(&site), site.read("backup"));
        site.run(&["undo"]).ok();
        assert_eq!(export(&site), later);
    };
    replace_and_undo();
    let _daemon = site.serve(&["policy"]);
    replace_and_undo();
}

#[test]
fn history_past_its_age_leaves_the_disk() {
    let daemon = Site::new("[live]\nhistory_keep = '1s'", &[]).serve(&["policy"]);
    daemon.run(&["add", "kept.test", "gone.test"]).ok();
    daemon.run(&["remove", "gone.test"]).ok();
    wait_until("the history to go", || daemon.run(&["entries", "--history"]).ok().is_empty());
    wait_until("both files", || !daemon.read("state/live.snapshot").contains("gone.test"));
    assert!(daemon.read("state/live.store").contains("kept.test"));
}
