//! Bits flipped in a file of the history, a page zeroed, or its end cut off.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use bloomgate::history::{History, Search, Time};
use fastrand::Rng;
use tempfile::TempDir;

use super::damage::damage;
use super::rounds;
use crate::history::storage::{LIMITS, archive, count, found};
use crate::support::Site;
use crate::support::hits::{event, record};

const RUNS: u64 = 3;
const BLOCKS: u64 = 6;
const BLOCK_HITS: u64 = 4;
const HITS: u64 = RUNS * BLOCKS * BLOCK_HITS;
const DOMAINS: u64 = 4;

#[test]
fn damage_to_the_history_loses_only_the_damaged_part_and_invents_nothing() {
    let (sound, at) = (TempDir::new().unwrap(), Time::now());
    // Two segments that are sealed and folded, and one that is open.
    for run in 0..RUNS {
        let history = History::new(sound.path(), LIMITS, None);
        for number in (0..HITS).filter(|number| number % RUNS == run) {
            record(&history, &event(number, number % DOMAINS, at));
            _ = (number / RUNS % BLOCK_HITS == BLOCK_HITS - 1).then(|| history.maintain());
        }
    }
    let files = sound.path().join("history").read_dir().unwrap().map(|file| file.unwrap());
    let files: BTreeMap<_, _> =
        files.map(|it| (it.file_name(), fs::read(it.path()).unwrap())).collect();

    let (random, mut outcomes) = (&mut Rng::with_seed(6), BTreeMap::<_, u64>::new());
    for round in 0..rounds(100, 10_000) {
        let state = TempDir::new().unwrap();
        let folder = state.path().join("history");
        fs::create_dir(&folder).unwrap();
        files.iter().for_each(|(name, bytes)| fs::write(folder.join(name), bytes).unwrap());
        let (name, bytes) = random.choice(&files).unwrap();
        let file = File::options().read(true).write(true).open(folder.join(name)).unwrap();
        match random.u8(..8) {
            0 => file.write_all_at(&[0; 512], random.u64(..bytes.len() as u64)).unwrap(),
            _ => damage(&file, random),
        }
        let after = fs::read(folder.join(name)).unwrap();
        let changed = (0..bytes.len()).filter(|&at| after.get(at) != Some(&bytes[at])).count();
        let is_segment = name.to_string_lossy().ends_with(".hits");
        let most_lost = if is_segment { BLOCKS.min(changed as u64) * BLOCK_HITS } else { 0 };

        // Half the time a daemon takes the files over, and must go on writing.
        if round % 2 == 0 {
            let history = History::new(state.path(), LIMITS, None);
            record(&history, &event(HITS, DOMAINS, at));
            history.maintain();
            assert_eq!((history.status().error, count(&archive(state.path()), DOMAINS)), (None, 1));
        }
        let archive = archive(state.path());
        let hits = archive.hits(&Search { limit: 1000, ..Search::default() }, &[]).unwrap().hits;
        let kept: Vec<_> = hits.iter().map(|hit| hit.reference.0).filter(|&it| it < HITS).collect();
        let lost = HITS - kept.len() as u64;
        assert!(lost <= most_lost, "{lost} hits are lost in round {round}, by {name:?}");
        for number in [(); 4].map(|()| random.u64(..HITS)) {
            let expected = kept.contains(&number).then(|| event(number, number % DOMAINS, at));
            assert_eq!(found(&archive, number), Vec::from_iter(expected), "round {round}");
        }
        assert_eq!(
            archive.report(Duration::from_hours(24)).unwrap().total.blocked,
            hits.len() as u64
        );
        let counts = (0..DOMAINS).map(|domain| count(&archive, domain));
        assert!(counts.clone().all(|count| count <= HITS / DOMAINS), "round {round}");
        // The cut end of an open segment looks like a block that is still being written.
        let is_short = counts.sum::<u64>() < HITS;
        if is_short && !is_segment {
            let notes = archive.unused(Time::default()).unwrap().window.notes.concat();
            assert!(notes.contains("were lost"), "round {round}, {name:?}: {notes}");
        }
        let outcome = if lost > 0 {
            "hits lost"
        } else if is_short {
            "counts lost"
        } else {
            "unharmed"
        };
        *outcomes.entry(outcome).or_default() += 1;
    }
    println!("damage to the history: {outcomes:?}");
    assert_eq!(outcomes.len(), 3);
}

#[test]
fn a_daemon_with_a_damaged_history_gives_the_same_verdicts() {
    let (site, random) =
        (Site::blocking("spam.test\nboss@spam.test OK", ""), &mut Rng::with_seed(7));
    for _ in 0..rounds(3, 100) {
        let daemon = site.serve(&["policy"]);
        let mut policy = daemon.policy();
        let reply = policy.sender("a@spam.test");
        assert!(reply.starts_with("550 ") && !policy.blocks("boss@spam.test"));
        assert_eq!(site.run(&["explain", "--ref", &reply]).status, 1);
        drop(daemon);
        for file in site.path("state/history").read_dir().unwrap() {
            let file = File::options().read(true).write(true).open(file.unwrap().path()).unwrap();
            _ = (file.metadata().unwrap().len() > 0).then(|| damage(&file, random));
        }
    }
}
