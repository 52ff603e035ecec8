//! Bits flipped in the live store, pages zeroed or its end cut off, at rest and while it serves.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

use bloomgate::live::{Change, Filter, Live, LiveEntry, LiveState, View};
use fastrand::Rng;

use super::damage::damage;
use super::rounds;
use crate::live::{STORE_FILES, back_up, restore};
use crate::support::Site;

fn harm(site: &Site, name: &str, random: &mut Rng) {
    let file = File::options().read(true).write(true).open(site.path(name)).unwrap();
    let length = file.metadata().unwrap().len();
    match random.u8(..6) {
        0 => {
            let start = random.u64(..length) / 4096 * 4096;
            file.write_all_at(&vec![0; 4096.min(length - start) as usize], start).unwrap();
        }
        _ => damage(&file, random),
    }
}

/// Its entries, and how long its history is.
fn contents(view: View) -> (Vec<LiveEntry>, usize) {
    (view.page(&Filter::default(), usize::MAX).unwrap().entries, view.history("", usize::MAX).len())
}

#[test]
fn a_damaged_store_is_restored_or_refused_and_never_misread() {
    let site = Site::new("", &[]);
    let open = || Live::open(site.settings().live_options(), drop).unwrap();
    let (live, mut states) = (open(), Vec::new());
    for (round, count) in [150, 20, 1, 5, 1].into_iter().enumerate() {
        let add = (0..count).map(|n| LiveEntry::new(format!("u{n}@d{round}.test"))).collect();
        let remove = vec![format!("u{round}@d0.test")];
        live.apply(Change { by: "tester".into(), add, remove }).unwrap();
        if round == 0 {
            // This writes the files anew, so they hold blocks as well as commits.
            live.forget(&bloomgate::address::Key::parse("a@b.test").unwrap(), &[], "tester")
                .unwrap();
        }
        states.push(contents(live.view().unwrap()));
    }
    drop(live);
    let (sound, latest) = (back_up(&site), states.last().unwrap());
    let (random, mut outcomes) = (&mut Rng::with_seed(5), BTreeMap::<_, u64>::new());
    for round in 0..rounds(200, 10_000) {
        restore(&site, &sound);
        let serving = (random.u8(..4) == 0).then(open);
        let harmed = random.choice([&STORE_FILES[..1], &STORE_FILES[1..], &STORE_FILES]).unwrap();
        // Only damage to the same place in both files loses anything.
        let same_place = random.bool().then(|| random.u64(..));
        for name in harmed {
            harm(&site, name, &mut Rng::with_seed(same_place.unwrap_or_else(|| random.u64(..))));
        }
        let may_lose = harmed.len() == 2 && serving.is_none();
        if let Some(live) = serving {
            live.verify().unwrap();
        }
        let read = View::open(&site.path("state")).map(|view| contents(view.unwrap())).ok();
        let live = open();
        let (status, found) = (live.status(), live.view().map(contents).ok());
        assert_eq!(read, found, "round {round}");
        let outcome = match found {
            None if may_lose && status.state == LiveState::Unreadable => "refused",
            Some(found) if found == *latest && status.entries == found.0.len() => "whole",
            Some(found) if may_lose && states.contains(&found) => {
                assert!(!status.repair.unwrap().is_complete, "round {round}: a silent loss");
                "went back"
            }
            _ => panic!("round {round}: {status}"),
        };
        *outcomes.entry(outcome).or_default() += 1;
    }
    println!("damage to the live store: {outcomes:?}");
    assert!(outcomes["refused"] > 5 && outcomes["went back"] > 5);
}

#[test]
fn a_damaged_store_of_format_1_is_refused_or_read_right() {
    let site = Site::new("", &[]);
    let sound = zstd::decode_all(&include_bytes!("../../fixtures/live-1.redb.zst")[..]).unwrap();
    let read = || View::open(&site.path("state")).map(|view| contents(view.unwrap()));
    site.write("state/live.redb", &sound);
    let (expected, random, mut refused) = (read().unwrap(), &mut Rng::with_seed(6), 0);
    let used: Vec<_> = (0..sound.len()).filter(|&at| sound[at] != 0).collect();
    for round in 0..rounds(60, 2000) {
        let mut bytes = sound.clone();
        bytes[*random.choice(&used).unwrap()] ^= 1 << random.u8(..8);
        site.write("state/live.redb", bytes);
        if random.bool() {
            harm(&site, "state/live.redb", random);
        }
        match read() {
            Ok(found) => assert_eq!(found, expected, "round {round}"),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 5);
}
