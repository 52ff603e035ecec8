//! The last good copy on disk.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use bloomgate::index::{Index, IndexError};

use super::publisher::Publisher;
use super::server::{ok, response};
use super::*;
use crate::support::wait_until;

const UNREACHABLE: Answer = Answer::Broken(Vec::new());

fn stored(site: &Site, is_it: impl Fn(&str) -> bool) -> PathBuf {
    let files = walkdir::WalkDir::new(site.path("state/feeds")).min_depth(2).into_iter().flatten();
    let mut found = files.filter(|file| is_it(file.file_name().to_str().unwrap()));
    found.next().unwrap().into_path()
}

fn stored_index(site: &Site) -> PathBuf {
    stored(site, |name| name == "index")
}

fn stored_list(site: &Site) -> PathBuf {
    stored(site, |name| name.len() == 32)
}

/// In place, so that the running daemon meets it.
fn wipe(path: PathBuf) {
    let file = fs::File::options().write(true).open(path).unwrap();
    file.write_all_at(&vec![0; file.metadata().unwrap().len() as usize], 0).unwrap();
}

#[test]
fn the_copy_serves_after_a_restart_and_a_fresh_one_is_not_fetched_again() {
    let (server, mut daemon) = subscribed(ok(domains(0..10)), "");
    daemon.stop();
    _ = fs::remove_dir_all(daemon.path("state/cache"));
    assert_eq!(daemon.run(&["check", "a@spam9.example"]).status, 1);

    // Once this second feed has been asked, the first has had its turn.
    let witness = Server::new(ok("witness.example\n"));
    let second = feed_section(&witness.url("/"), "").replace("'feed'", "'witness'");
    daemon.configure(&(feed_section(&server.url("/list.txt"), "") + &second));
    let daemon = serve(&daemon);
    assert!(daemon.policy().blocks("a@spam9.example"));
    daemon.log_line("list witness: fetched");
    assert_eq!(server.requests().len(), 1);
    assert!(status(&daemon).feed.unwrap().fresh_at.is_some());
}

#[test]
fn the_copy_follows_new_settings_with_no_network() {
    let (server, mut daemon) = subscribed(ok("spam.example\ngmail.com\nours.example\n"), "");
    server.answer(UNREACHABLE);
    let blocked = |daemon: &Daemon| {
        ["a@spam.example", "a@gmail.com", "a@ours.example"].map(|it| daemon.policy().blocks(it))
    };
    assert_eq!(blocked(&daemon), [true, false, true]);

    daemon.configure(&feed_section(&server.url("/list.txt"), "trusted = true\nfilter = 'compact'"));
    refetch(&daemon);
    assert_eq!(blocked(&daemon), [true, true, true]);

    daemon.stop();
    let with_new_key = feed_section(&server.url("/list.txt?key=new"), "");
    daemon.configure(&format!("protect = ['ours.example']\n{with_new_key}"));
    assert_eq!(blocked(&serve(&daemon)), [true, false, false]);
}

#[test]
fn an_index_of_another_version_is_compiled_again_from_the_copy() {
    let (server, mut daemon) = subscribed(ok(domains(0..10)), "");
    server.answer(UNREACHABLE);
    daemon.stop();
    let mut index = fs::read(stored_index(&daemon)).unwrap();
    index[8] = bloomgate::index::FORMAT_VERSION as u8 + 1;
    let checksum = xxhash_rust::xxh3::xxh3_64(&index[..48]);
    index[48..56].copy_from_slice(&checksum.to_le_bytes());
    fs::write(stored_index(&daemon), &index).unwrap();
    let opened = Index::open(fs::File::open(stored_index(&daemon)).unwrap());
    assert!(matches!(opened, Err(IndexError::Unsupported(_))));
    assert!(serve(&daemon).policy().blocks("a@spam9.example"));
}

#[test]
fn a_damaged_index_heals_with_no_network() {
    let (server, daemon) = subscribed(ok(domains(0..10)), "");
    server.answer(UNREACHABLE);
    wipe(stored_index(&daemon));
    assert!(daemon.policy().sender("a@spam9.example").starts_with('4'));
    daemon.log_line("loaded again from its last good copy");
    assert!(daemon.policy().blocks("a@spam9.example"));
}

#[test]
fn a_damaged_published_index_is_fetched_again_in_full() {
    let whole = response("200 OK", "ETag: \"v1\"\r\n", compiled(&domains(0..10)));
    let (server, daemon) = subscribed(whole.clone(), "trusted = true");
    server.answer_with(move |head| match head.contains("if-none-match") {
        true => response("304 Not Modified", "", ""),
        false => whole.clone(),
    });
    assert!(daemon.policy().blocks("a@spam9.example"));
    wipe(stored_list(&daemon));
    assert!(daemon.policy().sender("a@spam9.example").starts_with('4'));
    wait_until("the index to heal", || daemon.policy().sender("a@spam9.example").starts_with('5'));
}

#[test]
fn the_index_stands_in_for_a_damaged_copy_and_passes_the_guard() {
    let (server, mut daemon) = subscribed(ok("spam.example\ngmail.com\n"), "trusted = true");
    server.answer(UNREACHABLE);
    daemon.stop();
    wipe(stored_list(&daemon));
    daemon.configure(&feed_section(&server.url("/list.txt"), ""));
    let daemon = serve(&daemon);
    assert!(daemon.policy().blocks("a@spam.example") && !daemon.policy().blocks("a@gmail.com"));
}

#[test]
fn a_ruined_copy_keeps_no_daemon_from_starting() {
    let (_server, mut daemon) = subscribed(ok(domains(0..10)), "");
    daemon.stop();
    wipe(stored(&daemon, |name| name == "record.json"));
    let daemon = serve(&daemon);
    daemon.log_line("its last good copy is unusable");
    daemon.log_line("fetched 10 entries");
}

fn copy_fixture(name: &str, site: &Site, folder: &str) {
    let fixture = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name);
    let all = walkdir::WalkDir::new(&fixture).into_iter().flatten();
    for file in all.filter(|file| file.file_type().is_file()) {
        let name = file.path().strip_prefix(&fixture).unwrap().display();
        site.write(&format!("{folder}/{name}"), fs::read(file.path()).unwrap());
    }
}

/// In that of a delta feed, a change has removed the one sender and added the other.
#[test]
fn a_copy_of_each_format_still_serves() {
    for (fixture, file) in [("feeds-1", "list.txt"), ("feeds-2", "feed.json")] {
        let site = site_with(&feed_section(&format!("https://127.0.0.1:18443/{file}"), ""));
        copy_fixture(fixture, &site, "state/feeds");
        let checked = site.run(&["check", "a@spam.example", "a@clean.example"]);
        assert_eq!(checked.stdout, "block\ta@spam.example\tfeed\npass\ta@clean.example\n");
    }
}

#[test]
fn a_folder_of_format_1_is_still_followed_and_built_on() {
    let publisher = Publisher::new();
    copy_fixture("published-1", &publisher.site, "www");
    let before = publisher.manifest();
    let node = publisher.node("");
    let mut policy = node.policy();
    assert!(policy.blocks("a@spam.example") && !policy.blocks("a@clean.example"));
    assert_eq!(publisher.publish("spam.example\nnew.example\n").base, before.base);
}
