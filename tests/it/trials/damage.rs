//! Bits flipped in an index, or its end cut off, before it is opened and while it serves.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bloomgate::address::Address;
use bloomgate::engine::{List, ListKind, ListRules, ListSet, SiteRules};
use bloomgate::index::Index;
use bloomgate::mail::{Fact, Mail};
use bloomgate::wait::Wait;
use fastrand::Rng;

use super::{Edition, rounds};
use crate::support::{Site, wait_until};

/// Each line of the list, a sender that it concerns, and that sender's verdict.
fn cases() -> Vec<(String, String, &'static str)> {
    let five = |number| {
        [
            (format!("a{number}@x.test"), format!("a{number}@x.test"), "block"),
            (format!("d{number}.test"), format!("any@d{number}.test"), "block"),
            (format!("ok@d{number}.test OK"), format!("ok@d{number}.test"), "pass"),
            (format!("s{number}@x.test recipient=u@r.test"), format!("s{number}@x.test"), "block"),
            (String::new(), format!("clean{number}@x.test"), "pass"),
        ]
    };
    (0..16).flat_map(five).chain([("offer*@*".into(), "offer1@x.test".into(), "block")]).collect()
}

pub fn damage(file: &File, random: &mut Rng) {
    let length = file.metadata().unwrap().len();
    if random.u8(..5) == 0 {
        return file.set_len(random.u64(..length)).unwrap();
    }
    for _ in 0..random.choice([1, 1, 2, 8]).unwrap() {
        let (at, mut byte) = (random.u64(..length), [0]);
        file.read_exact_at(&mut byte, at).unwrap();
        file.write_all_at(&[byte[0] ^ 1 << random.u8(..8)], at).unwrap();
    }
}

#[test]
fn damage_gives_a_refusal_or_unknown_and_never_a_wrong_verdict() {
    let cases = cases();
    let site = Site::new(
        "",
        &[("list.txt", &cases.iter().map(|case| case.0.clone() + "\n").collect::<String>())],
    );
    let sound = ["bloom", "compact"].map(|filter| {
        site.run(&["compile", "list.txt", "-o", filter, "--filter", filter]).ok();
        fs::read(site.path(filter)).unwrap()
    });
    let (random, mut outcomes) = (&mut Rng::with_seed(3), BTreeMap::<_, u64>::new());
    for round in 0..rounds(400, 10_000) {
        let file = tempfile::tempfile().unwrap();
        file.write_all_at(random.choice(&sound).unwrap(), 0).unwrap();
        let moment = random.choice(["before opening", "before loading", "while serving"]).unwrap();
        let mut at = |now| (moment == now).then(|| damage(&file, random));
        at("before opening");
        let Ok(index) = Index::open(file.try_clone().unwrap()) else {
            *outcomes.entry("refused").or_default() += 1;
            continue;
        };
        at("before loading");
        if moment == "while serving" {
            index.load().unwrap();
        }
        at("while serving");
        // Three lists, so that the shared filter is built from the damaged file too.
        let list =
            List::new(ListRules::new("list", ListKind::Block), Arc::new(index), None).unwrap();
        let lists =
            ListSet::new(SiteRules::default(), vec![list; 1 + 2 * (round as usize % 2)], false);
        let mut outcome = "unharmed";
        for (_, sender, expected) in &cases {
            let (facts, recipient) = (&[Fact::asked(sender)], Address::parse("u@r.test"));
            match lists
                .decide(&Mail::of(facts), Some(&recipient), Wait::Allowed)
                .unwrap()
                .verdict()
                .name()
            {
                "unknown" => outcome = "unknown",
                verdict => assert_eq!(verdict, *expected, "{sender} in round {round}, {moment}"),
            }
        }
        *outcomes.entry(outcome).or_default() += 1;
    }
    println!("damage: {outcomes:?}");
    assert!(outcomes["refused"] > 10 && outcomes["unknown"] > 10);
}

#[test]
fn a_damaged_cached_index_is_rebuilt_without_help() {
    let (edition, random) = (Edition(0), &mut Rng::with_seed(4));
    let site = Site::blocking(&edition.text(), "watch = false");
    let mut daemon = site.serve(&["policy"]);
    for round in 0..rounds(2, 40) {
        damage(&File::options().read(true).write(true).open(site.cached_index()).unwrap(), random);
        if round % 2 == 0 {
            daemon.stop();
            daemon = site.serve(&["policy"]);
        }
        let mut policy = daemon.policy();
        for sender in (0..Edition::ENTRIES).map(|number| edition.sender(number)) {
            wait_until("the index to be rebuilt", || {
                let answer = policy.sender(&sender);
                assert_ne!(answer, "DUNNO");
                answer.starts_with("550 ")
            });
        }
    }
}
