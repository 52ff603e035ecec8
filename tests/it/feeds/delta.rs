//! Nodes that follow a delta feed.

use std::collections::BTreeSet;
use std::fs;

use fastrand::Rng;

use super::publisher::Publisher;
use super::server::{file_in, name_in, redirect, response};
use super::*;
use crate::support::wait_until;

const BOTH_KINDS: [&str; 2] = ["", "trusted = true"];

fn takes(daemon: &Daemon, sender: &str) {
    refetch(daemon);
    wait_until(sender, || daemon.policy().blocks(sender));
}

/// As a command finds it in the stored copy.
pub fn stored_entries(site: &Site) -> BTreeSet<String> {
    let text = site.run(&["export"]).ok();
    text.lines().filter(|line| !line.starts_with('#')).map(String::from).collect()
}

#[test]
fn a_node_fetches_only_what_it_lacks_also_after_a_restart() {
    for keys in BOTH_KINDS {
        let publisher = Publisher::of(&domains(0..100));
        let mut daemon = publisher.node(keys);
        publisher.publish(&domains(1..101));
        takes(&daemon, "a@spam100.example");
        daemon.stop();
        let checked = daemon.run(&["check", "a@spam0.example", "a@spam100.example"]).stdout;
        assert_eq!(checked, "pass\ta@spam0.example\nblock\ta@spam100.example\tfeed\n");

        publisher.publish(&domains(2..102));
        publisher.publish(&domains(3..103));
        let daemon = serve(&daemon);
        takes(&daemon, "a@spam102.example");
        assert!(!daemon.policy().blocks("a@spam2.example"));
        assert_eq!([".index", ".change"].map(|it| publisher.fetches(it)), [1, 3], "{keys}");
    }
}

#[test]
fn a_current_node_passes_over_a_new_base_and_one_far_behind_takes_it() {
    let publisher = Publisher::new();
    let first = publisher.publish(&domains(0..3000));
    let [current, mut behind] = BOTH_KINDS.map(|keys| publisher.node(keys));
    behind.stop();
    for round in 1..=4 {
        publisher.publish(&domains(round * 3000..(round + 1) * 3000));
        takes(&current, &format!("a@spam{}.example", round * 3000));
    }
    assert_ne!(publisher.manifest().base, first.base);
    assert_eq!(publisher.fetches(".index"), 2);

    takes(&serve(&behind), "a@spam12000.example");
    assert_eq!(publisher.fetches(".index"), 3);
    assert_eq!(stored_entries(&behind), stored_entries(&current));
}

#[test]
fn a_missing_or_damaged_change_leads_to_the_base_and_never_to_a_mix() {
    for is_missing in [true, false] {
        let publisher = Publisher::of(&domains(0..3000));
        let daemon = publisher.node("");
        publisher.publish(&domains(1..3001));
        let spoil = |manifest: bloomgate::catalog::publish::Manifest| {
            let path = publisher.file(&manifest.changes.last().unwrap().file.name);
            let mut bytes = fs::read(&path).unwrap();
            bytes[20] ^= 1;
            if is_missing { fs::remove_file(path) } else { fs::write(path, bytes) }.unwrap();
        };
        publisher.copy_to("sound");
        spoil(publisher.publish(&domains(2..3002)));
        refetch(&daemon);
        failure(&daemon, if is_missing { "404" } else { "checksum" });
        assert!(daemon.policy().blocks("a@spam0.example"));
        assert!(!daemon.policy().blocks("a@spam3000.example"));
        assert_eq!(publisher.fetches(".index"), 1, "the base lies before the same change");

        fs::remove_dir_all(publisher.file("")).unwrap();
        fs::rename(publisher.site.path("sound"), publisher.site.path("www")).unwrap();
        publisher.publish(&domains(3000..6000));
        spoil(publisher.publish(&domains(6000..9000)));
        takes(&daemon, "a@spam6000.example");
        assert_eq!((publisher.fetches(".index"), status(&daemon).entries), (2, 3000));
    }
}

#[test]
fn a_publisher_that_is_restored_or_starts_again_is_followed() {
    let publisher = Publisher::of(&domains(0..100));
    publisher.copy_to("backup");
    publisher.publish(&(domains(0..100) + "lost.example"));
    let daemon = publisher.node("trusted = true");
    fs::remove_dir_all(publisher.file("")).unwrap();
    fs::rename(publisher.site.path("backup"), publisher.site.path("www")).unwrap();
    publisher.publish(&domains(0..101));
    publisher.publish(&domains(0..102));
    takes(&daemon, "a@spam101.example");
    assert!(!daemon.policy().blocks("a@lost.example"));

    fs::remove_dir_all(publisher.file("")).unwrap();
    publisher.publish(&domains(50..150));
    takes(&daemon, "a@spam149.example");
}

#[test]
fn an_older_manifest_is_taken_for_a_stale_cache_at_first_and_then_for_a_rollback() {
    let publisher = Publisher::of(&domains(0..100));
    publisher.copy_to("old");
    publisher.publish(&domains(1..101));
    let daemon = publisher.node("");
    publisher.serve("old");
    refetch(&daemon);
    failure(&daemon, "feed.json is older than");
    assert!(daemon.policy().blocks("a@spam100.example"));
    assert_eq!(publisher.fetches(".index"), 1);

    daemon.configure(&publisher.section("refresh = '1s'"));
    takes(&daemon, "a@spam0.example");
}

#[test]
fn a_stale_answer_does_not_roll_back_a_feed_that_has_long_been_quiet() {
    let publisher = Publisher::of(&domains(0..100));
    publisher.copy_to("old");
    publisher.publish(&domains(1..101));
    let daemon = publisher.node("refresh = '1s'");
    // Fourteen rounds take over ten times `refresh`.
    wait_until("fourteen rounds", || publisher.fetches("feed.json") > 14);
    publisher.serve("old");
    failure(&daemon, "as from a stale cache");
    assert!(daemon.policy().blocks("a@spam100.example"));
}

#[test]
fn a_file_of_which_the_guard_leaves_nothing_does_not_stop_the_others() {
    let publisher = Publisher::new();
    publisher.site.write("friends.txt", "friend@spam1.example OK\n");
    publisher.publish_with(&domains(0..10), "friends.txt");
    let daemon = publisher.node("");
    publisher.publish_with(&domains(0..11), "friends.txt");
    takes(&daemon, "a@spam10.example");
    assert!(daemon.policy().blocks("friend@spam1.example"));
    assert_eq!(status(&daemon).skipped.count(), 1);

    publisher.run("friends.txt -o www").ok();
    refetch(&daemon);
    failure(&daemon, "may not allow");
}

/// A small list is compiled again at each change, and a large one is not.
#[test]
fn changes_pass_the_guard() {
    for size in [10, 12_000] {
        let publisher = Publisher::new();
        let with = |lines: &str| publisher.publish(&(domains(0..size) + lines));
        with("eu.org\ntwice.example DISCARD\ntwice.example REJECT\nnarrowed.example DISCARD\n");
        let daemon = publisher.node("");
        let mut policy = daemon.policy();
        assert!(policy.blocks("a@eu.org") && policy.blocks("a@narrowed.example"));

        with(
            "twice.example REJECT\ngmail.com\na@spam1.example OK\n192.0.2.7\nnew.example DISCARD\n",
        );
        takes(&daemon, "a@new.example");
        let blocked =
            ["a@eu.org", "a@narrowed.example", "a@gmail.com", "a@twice.example", "a@spam1.example"];
        assert_eq!(blocked.map(|it| policy.blocks(it)), [false, false, false, true, true]);
        assert_eq!(daemon.run(&["check", "192.0.2.7", "a@gmail.com"]).status, 0);
        daemon.log_line("major mailbox provider");
        assert_eq!(stored_entries(&daemon), stored_entries(&publisher.node("")));

        publisher.server.answer(Answer::Broken(Vec::new()));
        daemon.configure(&publisher.section("trusted = true"));
        takes(&daemon, "a@gmail.com");
        daemon.configure(&format!("protect = ['new.example']\n{}", publisher.section("")));
        refetch(&daemon);
        let blocked = ["a@gmail.com", "a@new.example", "a@eu.org", "a@twice.example"];
        assert_eq!(blocked.map(|it| daemon.policy().blocks(it)), [false, false, false, true]);
    }
}

#[test]
fn a_change_that_halves_the_list_is_held_back_also_after_a_restart() {
    for keys in BOTH_KINDS {
        let publisher = Publisher::of(&domains(0..2000));
        let mut daemon = publisher.node(keys);
        publisher.publish(&domains(0..20));
        refetch(&daemon);
        failure(&daemon, "accept-shrink");
        daemon.stop();
        assert_eq!(daemon.run(&["check", "a@spam1999.example"]).status, 1);
        let daemon = serve(&daemon);
        refetch(&daemon);
        failure(&daemon, "accept-shrink");
        assert!(daemon.policy().blocks("a@spam1999.example"));
        daemon.run(&["accept-shrink", "feed"]).ok();
        assert!(!daemon.policy().blocks("a@spam1999.example"));
        assert_eq!(publisher.fetches(".index"), 1);
    }
}

#[test]
fn max_size_holds_for_changes_too() {
    let publisher = Publisher::of(&domains(0..100));
    let daemon = publisher.node("max_size = '50 kB'");
    publisher.publish(&domains(0..5000));
    refetch(&daemon);
    failure(&daemon, "raise max_size");
    assert_eq!(status(&daemon).entries, 100);
}

#[test]
fn the_files_are_found_behind_keys_redirects_and_compression() {
    let publisher = Publisher::of(&domains(0..10));
    publisher.publish(&domains(0..11));
    let folder = publisher.file("");
    publisher.server.answer_with(move |head| match head.split(' ').nth(1).unwrap() {
        "/latest/feed.json" => redirect("/moved/feed.json"),
        path if path.starts_with("/moved/") => file_in(&folder, head),
        path if path.starts_with("/keyed/") && path.ends_with("?key=1") => {
            let packed = gzip(fs::read(folder.join(name_in(head))).unwrap());
            response("200 OK", "Content-Encoding: gzip\r\n", packed)
        }
        _ => response("404 Not Found", "", ""),
    });
    for path in ["/latest/feed.json", "/keyed/feed.json?key=1"] {
        let daemon = serve(&site_with(&feed_section(&publisher.server.url(path), "")));
        daemon.log_line("fetched 11 entries");
    }
}

#[test]
fn any_series_of_changes_and_restarts_gives_the_published_set() {
    let random = &mut Rng::with_seed(15);
    let line = |random: &mut Rng| {
        let (number, action) =
            (random.u32(..40), random.choice(["", " DEFER", " REJECT"]).unwrap());
        match random.u8(..4) {
            0 => format!("u{number}@x.example recipient=r@y.example"),
            1 => format!("offer{number}x*@*"),
            _ => format!("d{number}.example{action}"),
        }
    };
    let (publisher, mut lines) = (Publisher::of(&domains(0..200)), BTreeSet::new());
    let mut nodes = BOTH_KINDS.map(|keys| publisher.node(keys));
    for round in 0..10 {
        lines.retain(|_| random.u8(..4) > 0);
        lines.extend((0..random.u8(..20)).map(|_| line(random) + "\n").collect::<Vec<_>>());
        let marker = format!("round{round}.example\n");
        publisher
            .publish(&(domains(0..200) + &marker + &lines.iter().cloned().collect::<String>()));
        let expected = stored_entries(&Site::blocking(&publisher.site.read("list.txt"), ""));
        for node in &mut nodes {
            match random.u8(..4) {
                0 => continue,
                1 => {
                    node.stop();
                    *node = serve(node);
                }
                _ => {}
            }
            takes(node, &format!("a@round{round}.example"));
            assert_eq!(stored_entries(node), expected, "round {round}");
        }
    }
    assert_eq!(publisher.fetches(".index"), 2);
}
