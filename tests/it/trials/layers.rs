//! Kills and damage while changes are appended to a layer, and while it is folded in.

use std::fs::{self, File};
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use bloomgate::index::{Change, Draft, IndexError, Layered};
use fastrand::Rng;

use super::damage::damage;
use super::{Edition, drafts, rounds};
use crate::support::{Signal, Site, wait_until};

#[test]
fn a_kill_during_appends_and_folds_leaves_whole_lines_and_loses_none_that_served() {
    let site = Site::blocking(&(Edition(0).text() + "\n"), "");
    let (random, sender) = (&mut Rng::with_seed(8), |number| format!("n{number}@grown.test"));
    let (mut written, mut folds, mut round) = (0, 0, 0);
    while round < rounds(6, 200) || folds == 0 {
        let mut daemon = site.serve(&["policy"]);
        let mut policy = daemon.policy();
        // Every third batch makes the layer large enough to be folded.
        let count = if round % 3 == 0 && written < 60_000 { 15_000 } else { 20 };
        let lines =
            |range: std::ops::Range<u64>| String::from_iter(range.map(|it| sender(it) + "\n"));
        site.append("block.txt", &lines(written..written + count));
        wait_until("the lines to be in force", || policy.blocks(&sender(written + count - 1)));
        let served = written + count;
        written = served + 20;
        site.append("block.txt", &lines(served..written));
        match (round, folds) {
            (3.., 0) => drop(daemon.log_line("folded")),
            _ => sleep(Duration::from_millis(random.u64(..600))),
        }
        daemon.signal(Signal::KILL);
        daemon.wait();
        (folds, round) = (folds + daemon.log().matches("folded").count(), round + 1);

        // Without its source, the next start must serve what was stored.
        fs::rename(site.path("block.txt"), site.path("away")).unwrap();
        let daemon = site.serve(&["policy"]);
        let (mut policy, stored) = (daemon.policy(), Layered::open(&site.cached_index()).unwrap());
        let kept = stored.summary().entries - Edition::ENTRIES - 1;
        assert!(kept == served || kept == written, "{kept} of {served} or {written}");
        assert!(policy.blocks(&sender(kept - 1)) && !policy.blocks(&sender(kept)));
        assert!(Edition(0).is_served(|sender| policy.blocks(sender)));
        wait_until("leftovers to be cleared", || drafts(&site).is_empty());
        drop(daemon);
        fs::rename(site.path("away"), site.path("block.txt")).unwrap();
    }
    println!("layers: {round} kills, {folds} folds");
}

#[test]
fn a_damaged_layer_is_rebuilt_and_never_lets_a_listed_sender_pass() {
    let (site, random) = (Site::blocking("a.test\n", "watch = false"), &mut Rng::with_seed(9));
    let mut daemon = site.serve(&["policy"]);
    for round in 0..rounds(4, 100) {
        let senders: Vec<_> = (0..40).map(|number| format!("n{number}@r{round}.test")).collect();
        site.append("block.txt", &(senders.join("\n") + "\n"));
        site.run(&["reload"]).ok();
        let layer = Layered::layer_path(&site.cached_index());
        damage(&File::options().read(true).write(true).open(layer).unwrap(), random);
        if round % 2 == 0 {
            daemon.stop();
            daemon = site.serve(&["policy"]);
        }
        let mut policy = daemon.policy();
        for sender in &senders {
            wait_until("the list to be rebuilt", || {
                let answer = policy.sender(sender);
                assert_ne!(answer, "DUNNO");
                answer.starts_with("550 ")
            });
        }
    }
}

#[test]
fn a_fold_of_a_damaged_table_fails_and_writes_nothing() {
    let site = Site::blocking(&(Edition(0).text() + "\n"), "watch = false");
    let _daemon = site.serve(&["policy"]);
    site.append("block.txt", "new.test\n");
    site.run(&["reload"]).ok();
    let index = site.cached_index();
    for path in [Layered::layer_path(&index), index.clone()] {
        let (table, sound) = (Layered::open(&index).unwrap(), fs::read(&path).unwrap());
        fs::write(&path, vec![0; sound.len()]).unwrap();
        assert!(table.fold(&Draft::for_fold(&index).unwrap(), Default::default()).is_err());
        fs::write(&path, sound).unwrap();
    }
    assert_eq!(drafts(&site), [""; 0]);
}

fn entries(table: &Layered) -> Vec<String> {
    let mut all = Vec::new();
    let keep = |record: bloomgate::index::Record| {
        all.push(record.entry.to_string());
        Ok::<_, IndexError>(())
    };
    table.for_each(keep).unwrap();
    all.sort();
    all
}

#[test]
fn a_stored_layer_and_change_of_format_1_open() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    let layered = Layered::open(&fixtures.join("layered-1")).unwrap();
    let change = Change::decode(&fs::read(fixtures.join("change-1")).unwrap()).unwrap();
    let expected = ["/^new/ REJECT no", "192.0.2.0/24", "kept.example", "new@example.com"];
    assert_eq!(entries(&layered), expected);
    let base = Layered::from(layered.base().clone());
    assert_eq!(entries(&base), ["/^old/", "gone@example.com", "kept.example"]);
    assert_eq!(entries(&base.apply(&change).unwrap()), expected);
}
