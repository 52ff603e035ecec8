//! A store that is damaged, copied, replaced or deleted.

use std::fs;

use bloomgate::live::{Change, Filter, Live, LiveEntry, View};

use super::{STORE_FILES, back_up, entries, restore};
use crate::http::Api;
use crate::support::{Daemon, Site, assert_says, wait_until};

fn flip_last_commit(site: &Site, name: &str) {
    let mut bytes = fs::read(site.path(name)).unwrap();
    let at = bytes.len() - 20;
    bytes[at] ^= 1;
    site.write(name, bytes);
}

/// `status` and `doctor` both say these things, and the metrics hold that line.
#[track_caller]
pub fn assert_shown(daemon: &Daemon, words: &[&str], metric: &str, readiness: u16) {
    assert_says(&daemon.run(&["status"]).ok(), words);
    assert_says(&daemon.run(&["doctor"]).stdout, words);
    let api = Api::anyone(daemon);
    assert_says(&api.get("/metrics").text, &[metric]);
    assert_eq!(api.get("/readyz").status, readiness);
}

#[test]
fn a_damaged_store_is_restored_from_its_snapshot_and_says_what_time_it_goes_back_to() {
    let site = Site::new("", &[]);
    ["a.test", "b.test"].iter().for_each(|entry| _ = site.run(&["add", entry]).ok());
    flip_last_commit(&site, STORE_FILES[0]);
    let daemon = site.serve(&["http"]);
    let restored = ["restored from live.snapshot, as of 20", "live.store is damaged"];
    assert_shown(&daemon, &restored, r#"live_restored_timestamp_seconds{lost="none"}"#, 200);
    assert_eq!(entries(&site), ["a.test", "b.test"]);

    site.run(&["add", "c.test"]).ok();
    drop(daemon);
    STORE_FILES.iter().for_each(|name| flip_last_commit(&site, name));
    let daemon = site.serve(&["http"]);
    assert_shown(&daemon, &["later changes are lost"], r#"{lost="some"}"#, 200);
    assert_eq!(entries(&site), ["a.test", "b.test"]);
    assert!(site.read("state/live.aside").contains("c.test"));
}

#[test]
fn without_a_readable_store_the_lists_serve_and_defer_until_it_is_back() {
    let sound = Site::new("", &[]);
    sound.run(&["add", "--as", "allow", "boss@listed.test"]).ok();
    for name in ["state/live.redb", STORE_FILES[0]] {
        let site = Site::blocking("listed.test", "");
        site.write(name, "something else");
        for args in [&["add", "a.test"][..], &["entries"], &["check", "a@b.test"]] {
            site.run(args).fails(&[&name["state/".len()..], "from a backup"]);
        }
        let daemon = site.serve(&["policy", "http"]);
        let mut policy = daemon.policy();
        assert_eq!(policy.sender("a@clean.test"), "DUNNO");
        let answer = policy.sender("boss@listed.test");
        assert!(answer.starts_with('4') || answer.starts_with("DEFER"), "{answer}");
        assert_shown(&daemon, &["cannot be read"], r#"live_state{state="unreadable"} 1"#, 503);
        site.run(&["add", "a.test"]).fails(&["cannot be read"]);
        assert_eq!(site.read(name), "something else");

        restore(&site, &back_up(&sound));
        wait_until("the store to open", || policy.sender("boss@listed.test") == "DUNNO");
        assert!(policy.blocks("other@listed.test"));
    }
}

#[test]
fn two_files_that_are_damaged_in_different_places_lose_nothing() {
    let site = Site::new("", &[]);
    ["a.test", "b.test"].iter().for_each(|entry| _ = site.run(&["add", entry]).ok());
    let mut first = fs::read(site.path(STORE_FILES[0])).unwrap();
    first[..50].fill(0);
    site.write(STORE_FILES[0], first);
    flip_last_commit(&site, STORE_FILES[1]);
    let daemon = site.serve(&["http"]);
    assert_shown(&daemon, &["parts of both files"], r#"{lost="none"}"#, 200);
    assert_eq!(entries(&site), ["a.test", "b.test"]);
}

#[test]
fn an_unreadable_store_that_is_moved_away_defers_until_a_backup_is_restored() {
    let sound = Site::new("", &[]);
    sound.run(&["add", "--as", "allow", "boss@listed.test"]).ok();
    for is_export in [false, true] {
        let site = Site::blocking("listed.test", "");
        site.write("backup", sound.run(&["entries", "--json"]).ok());
        site.write(STORE_FILES[0], "something else");
        let daemon = site.serve(&["policy"]);
        let mut policy = daemon.policy();
        fs::remove_file(site.path(STORE_FILES[0])).unwrap();
        wait_until("the daemon to notice", || site.run(&["status"]).ok().contains("now gone"));
        assert!(policy.sender("boss@listed.test").starts_with('4'));
        match is_export {
            true => _ = site.run(&["add", "--restore", "backup"]).ok(),
            false => restore(&site, &back_up(&sound)),
        }
        wait_until("the allow", || policy.sender("boss@listed.test") == "DUNNO");
        assert!(policy.sender("other@listed.test").starts_with("550 "));
    }
}

#[test]
fn no_acknowledged_change_is_lost_when_files_are_replaced_under_the_daemon() {
    let site = Site::new("", &[]);
    site.run(&["add", "removed.test"]).ok();
    let old = back_up(&site);
    let mut daemon = site.serve(&["policy"]);
    site.run(&["remove", "removed.test"]).ok();
    let accidents: [&dyn Fn(); 6] = [
        &|| fs::remove_file(site.path(STORE_FILES[0])).unwrap(),
        &|| site.write(STORE_FILES[0], &old[0]),
        &|| restore(&site, &old),
        &|| STORE_FILES.iter().for_each(|name| site.write(name, "")),
        &|| fs::remove_dir_all(site.path("state")).unwrap(),
        &|| {
            fs::rename(site.path("state"), site.path("moved")).unwrap();
            restore(&site, &old);
        },
    ];
    let mut added = Vec::new();
    for (number, accident) in accidents.into_iter().enumerate() {
        accident();
        added.push(format!("a{number}.test"));
        site.run(&["add", &added[number]]).ok();
        wait_until("the daemon to have it, and to be found again", || {
            site.run(&["status"]).stdout.contains(&format!("live entries: {}", added.len()))
        });
        assert_eq!(entries(&site), added);
    }
    daemon.log_line("restored from memory");
    fs::remove_dir_all(site.path("state")).unwrap();
    daemon.stop();
    assert_eq!(entries(&site), added);
}

#[test]
fn a_file_backup_taken_during_writes_holds_every_change_from_before_it() {
    let site = Site::new("", &[]);
    let live = Live::open(site.settings().live_options(), drop).unwrap();
    let count = |view: View| view.page(&Filter::default(), usize::MAX).unwrap().entries.len();
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for round in 0..60 {
                let add = (0..50).map(|n| LiveEntry::new(format!("u{n}@d{round}.test"))).collect();
                live.apply(Change { add, ..Change::default() }).unwrap();
            }
        });
        while !writer.is_finished() {
            let (before, copy) = (live.status().entries, Site::new("", &[]));
            restore(&copy, &back_up(&site));
            let held = count(View::open(&copy.path("state")).unwrap().unwrap());
            assert!(held >= before && held.is_multiple_of(50), "{held} of {before}");
        }
    });
}

#[test]
fn a_store_of_format_2_opens() {
    let site = Site::new("", &[]);
    let store = include_bytes!("../../fixtures/live-2.store");
    STORE_FILES.iter().for_each(|name| site.write(name, store));
    let listing = site.run(&["entries"]).ok();
    assert_eq!(listing.lines().count(), 201);
    assert_says(&listing, &["spam.example OK  # by root", "then `spam.example` by root: for now"]);
    assert_says(&site.run(&["entries", "--history"]).ok(), &["forgot an address"]);
    assert_says(&site.run(&["undo", "gone.example"]).ok(), &["1 added"]);
    assert_says(&site.run(&["entries", "gone"]).ok(), &["ticket 7"]);
}
