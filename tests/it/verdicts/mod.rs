//! The rules of `docs/verdicts.md`, asked of the library and of a naive model.

mod case;
mod daemon;
mod generated;
mod judge;
mod model;

use std::fs;
use std::path::Path;

use bloomgate::address::{HashKind, Key};
use serde::Deserialize;

use case::{Case, Mail};
use judge::Judge;
use model::Model;

fn fixtures() -> Vec<Case> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct File {
        case: Vec<Case>,
    }
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/verdicts");
    let mut cases = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let file: Result<File, _> = toml::from_str(&fs::read_to_string(&path).unwrap());
        cases.extend(file.unwrap_or_else(|error| panic!("{}: {error}", path.display())).case);
    }
    assert!(!cases.is_empty() && cases.iter().all(|case| !case.mails.is_empty()));
    cases
}

#[test]
fn every_fixture_gets_its_verdict() {
    let mut wrong = Vec::new();
    for case in fixtures() {
        let judge = Judge::new(&case);
        for (mail, number) in case.mails.iter().zip(1..) {
            let delivery = judge.delivery(mail);
            let mut answers = vec![delivery.words.join(" ")];
            if let [recipient] = mail.each_recipient()[..] {
                answers.push(judge.verdict(mail, recipient).into());
            }
            if answers.iter().any(|answer| *answer != mail.expect)
                || mail.checks.is_some_and(|checks| checks != delivery.checks)
                || mail.fallback.as_deref() != delivery.fallback
            {
                wrong.push(format!("{}, mail {number}: {answers:?} {delivery:?}", case.name));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

/// The model is an oracle only as far as it agrees with the worked examples.
#[test]
fn the_model_admits_what_every_fixture_expects() {
    let mut wrong = Vec::new();
    for case in fixtures() {
        let model = Model::new(&case);
        for (mail, number) in case.mails.iter().zip(1..) {
            if !model.admits_delivery(mail, &mail.expect.split(' ').collect::<Vec<_>>()) {
                wrong.push(format!("{}, mail {number}: {:?}", case.name, model.delivery(mail)));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

fn from(sender: String) -> Mail {
    Mail { sender: Some(sender), ..Mail::default() }
}

#[test]
fn false_hits_reach_the_disk_and_block_nobody() {
    let listed = |number| format!("listed{number}@example.com");
    let mut case: Case = toml::from_str("lists = [{ false_positive_rate = 0.5 }]").unwrap();
    case.lists[0].lines = (0..2000).map(listed).collect();
    let judge = Judge::new(&case);
    let mut false_hits = 0;
    for number in 0..2000 {
        let clean = from(format!("clean{number}@example.com"));
        assert_eq!(judge.verdict(&clean, None), "pass");
        assert_eq!(judge.verdict(&from(listed(number)), None), "reject");
        false_hits += judge.false_hits(&clean);
    }
    assert!((800..1200).contains(&false_hits), "{false_hits}");
}

#[test]
fn a_hashed_question_finds_mailboxes_only_with_allows_applied() {
    let case = "settings.dns.sha1 = true
        lists = [{ lines = ['a@x.test', 'b@x.test', 'y.test'] }, { kind = 'allow', lines = ['b@x.test'] }]";
    let judge = Judge::new(&toml::from_str(case).unwrap());
    for kind in [HashKind::Sha1, HashKind::Sha256] {
        let verdict = |key| judge.verdict_for_hash(&Key::parse(key).unwrap().digest(kind));
        assert_eq!(
            ["a@x.test", "b@x.test", "y.test", "a@y.test"].map(verdict),
            ["reject", "pass", "pass", "pass"]
        );
    }
}
