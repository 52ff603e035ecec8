//! `forget` on one machine.

use std::path::Path;

use bloomgate::address::{HashKind, Key};
use serde_json::json;

use super::entries;
use crate::history::storage::plain_text;
use crate::http::Api;
use crate::support::{Daemon, Site, assert_says, wait_until};

pub const ADDRESS: &str = "zelda@erased.test";
/// What must be gone: a part of each spelling, and the note.
pub const TRACES: [&str; 3] = ["zelda", "erased.test", "private matter"];

/// The files that hold a trace, in any case, compressed or not.
pub fn files_with_traces(folder: &Path) -> Vec<String> {
    let holds_one = |bytes: Vec<u8>| {
        let text = plain_text(&bytes).to_lowercase();
        TRACES.iter().any(|trace| text.contains(trace))
    };
    let files = walkdir::WalkDir::new(folder).into_iter().flatten().map(|it| it.into_path());
    let found = files.filter(|path| std::fs::read(path).is_ok_and(holds_one));
    found.map(|path| path.display().to_string()).collect()
}

/// Afterwards only `other.test` is to be left.
pub fn add_in_every_spelling(node: &Site) {
    let key = Key::parse(ADDRESS).unwrap();
    let [sha1, sha256] = [HashKind::Sha1, HashKind::Sha256].map(|it| key.digest(it).to_string());
    let lines = [
        "Zelda@ERASED.test",
        "zelda+shop@erased.test OK",
        "pest.test recipient=zelda@erased.test",
        "link:zelda@erased.test",
        r"/^zelda@erased\.test$/",
        &sha1,
        &sha256,
    ];
    node.run(&[&["add", "--note", "a private matter"], &lines[..]].concat()).ok();
    node.run(&["remove", "zelda+shop@erased.test"]).ok();
    node.run(&["add", "--as", "allow", "--for", "1h", ADDRESS]).ok();
    node.run(&["add", "--note", "reported by <Zelda@erased.test>", "other.test"]).ok();
}

/// One hit with the address as sender, one with it as recipient, and one that is to stay.
pub fn cause_hits(daemon: &Daemon) {
    let mut policy = daemon.policy();
    wait_until("the entries", || policy.sender("stays@other.test").starts_with("550 "));
    assert!(policy.blocks("SRS0=h=t=erased.test=Zelda@other.test"));
    assert_ne!(
        policy.ask(&[("sender", "a@other.test"), ("recipient", "zelda+x@erased.test")]),
        "DUNNO"
    );
    assert_says(&daemon.run(&["hits", "--json"]).ok(), &["Zelda@other", "zelda+x"]);
}

#[track_caller]
pub fn assert_only_other_hits_stay(node: &Site) {
    let hits = node.run(&["hits", "--json"]).ok().to_lowercase();
    assert!(hits.contains("stays@other.test") && !hits.contains("zelda"), "{hits}");
}

#[test]
fn hits_are_erased_with_and_without_a_daemon() {
    for has_daemon in [false, true] {
        let site = Site::blocking("other.test", "");
        let daemon = Some(site.serve(&["policy"])).inspect(cause_hits).filter(|_| has_daemon);
        site.run(&["forget", ADDRESS]).ok();
        assert_only_other_hits_stay(&site);
        assert_eq!(files_with_traces(&site.path("state")), [""; 0]);
        cause_hits(&daemon.unwrap_or_else(|| site.serve(&["policy"])));
    }
}

#[test]
fn the_counts_of_its_entries_are_erased_wherever_those_stand() {
    let own = format!("pest.test recipient={ADDRESS}");
    for has_daemon in [false, true] {
        let site = Site::blocking(&format!("{ADDRESS} OK\n{own}\nother.test\n"), "");
        let daemon = site.serve(&["policy"]);
        let globs = [format!("*{ADDRESS}*"), format!("*x*{ADDRESS}")];
        site.run(&["add", &globs[0], &globs[1]]).ok();
        let mut policy = daemon.policy();
        for sender in [ADDRESS, "x-zelda@erased.test", "a@other.test"] {
            policy.sender(sender);
        }
        policy.ask(&[("sender", "a@pest.test"), ("recipient", ADDRESS)]);
        let is_counted = |entry: &str| site.run(&["hits", entry]).ok().contains("has matched");
        let erased = [ADDRESS, &own, &globs[0], &globs[1]];
        assert_eq!(erased.map(is_counted), [true; 4]);

        let _daemon = Some(daemon).filter(|_| has_daemon);
        assert_says(&site.run(&["forget", ADDRESS]).stdout, &["2 removed"]);
        assert_eq!(erased.map(is_counted), [false; 4]);
        assert!(is_counted("other.test") && entries(&site).is_empty());
    }
}

#[test]
fn no_byte_of_the_address_stays_and_only_a_new_entry_brings_it_back() {
    for has_daemon in [false, true] {
        let site = Site::new("", &[]);
        let store = include_bytes!("../../fixtures/live-1.redb.zst");
        site.write("state/live.redb", zstd::decode_all(&store[..]).unwrap());
        let before = entries(&site).len();
        let daemon = has_daemon.then(|| site.serve(&["policy"]));
        add_in_every_spelling(&site);
        site.write("backup", site.run(&["entries", "--json"]).ok());
        assert_eq!(files_with_traces(&site.path("state")).len(), 2);

        let said = site.run(&["forget", "<ZELDA@erased.test>"]).ok();
        assert_says(&said, &["6 removed", "pest.test recipient=", "journalctl"]);
        assert!(!site.path("state/live.aside").exists());
        assert_says(&site.run(&["add", "--restore", "backup"]).ok(), &["6 forgotten"]);
        site.run(&["undo", ADDRESS]).fails(&["no such change"]);
        assert_eq!(entries(&site).len(), before + 1);
        assert_says(&site.run(&["entries", "other.test"]).ok(), &["reported by <(forgotten)>"]);
        assert_eq!(files_with_traces(&site.path("state")), [""; 0]);
        // Larger blocks are compressed, so what the files hold is searched too.
        let history = site.run(&["entries", "--history", "--json"]).ok().to_lowercase();
        assert!(TRACES.iter().all(|trace| !history.contains(trace)), "{history}");
        assert!(daemon.iter().all(|daemon| !daemon.log().contains("zelda")));

        assert_eq!(site.run(&["add", ADDRESS]).ok(), "1 added\n");
        drop(daemon);
        assert!(site.serve(&["policy"]).policy().blocks(ADDRESS));
    }
}

#[test]
fn forget_names_the_lines_of_lists_that_still_hold_the_address() {
    let hash = Key::parse(ADDRESS).unwrap().digest(HashKind::Sha256);
    let lines = format!(
        "erased.test\nZELDA@Erased.test\n# asked by zelda@erased.test\n{hash}\n\
         a.test recipient=zelda@erased.test\nnotzelda@erased.test\n"
    );
    let daemon = Site::blocking(&lines, "").serve(&["http"]);
    let report = Api::admin(&daemon).post("/v1/forget", json!({"address": ADDRESS})).ok();
    let places = report["still_listed"].as_array().unwrap();
    assert_eq!(Vec::from_iter(places.iter().map(|it| it["line"].clone())), [2, 3, 4, 5]);
    let said = daemon.run(&["forget", ADDRESS]);
    assert!(said.status == 1 && said.stdout.contains("block.txt:3 (list block)"), "{said:?}");
    daemon.run(&["forget", "erased.test"]).fails(&["whole address"]);
}

#[test]
fn forget_names_the_rows_of_a_command_that_hold_the_address_as_recipient() {
    let rows = format!("a.test\npest.test recipient={ADDRESS}\n");
    let site = Site::new("", &[("rows", &rows)]);
    site.configure(&format!("[[list]]\nname = 'sql'\ncommand = ['cat', {:?}]", site.path("rows")));
    let daemon = site.serve(&["policy"]);
    wait_until("the list", || daemon.policy().blocks("x@a.test"));
    let said = daemon.run(&["forget", ADDRESS]);
    assert!(said.status == 1 && said.stdout.contains(":2 (list sql)"), "{said:?}");
}

#[test]
fn forget_names_the_entries_of_a_compiled_list() {
    let lines = format!("a.test\n{ADDRESS}\npest.test recipient={ADDRESS}\n");
    let site = Site::new("[[list]]\nname = 'built'\nsource = 'built.index'", &[("in.txt", &lines)]);
    site.run(&["compile", "in.txt", "-o", "built.index"]).ok();
    let said = site.run(&["forget", ADDRESS]);
    assert_says(&said.stdout, &["in.txt:2 (list built)", "in.txt:3 (list built)"]);
    assert_eq!(said.stdout.matches("(list built)").count(), 2, "{said:?}");
}

#[test]
fn the_address_goes_from_the_file_names_in_learned_notes() {
    let site = Site::new("", &[]);
    let paths = [format!("from {ADDRESS}.eml"), "vmail/erased.test/zelda/cur/1".into()];
    for (number, path) in paths.iter().enumerate() {
        site.write(
            path,
            format!("From: pest{number}@spammer.test\nSubject: offer {number}\n\nBuy.\n"),
        );
        site.run(&["learn", "--spam", path]).ok();
    }
    let notes = || site.run(&["entries", "--json"]).ok();
    assert_says(&notes(), &[&paths[0], &paths[1]]);
    site.run(&["forget", ADDRESS]).ok();
    assert_says(&notes(), &["from (forgotten).eml", "vmail/(forgotten)/cur/1"]);
    assert_eq!(files_with_traces(&site.path("state")), [""; 0]);
}
