//! The bodies of the fuzz targets in `fuzz/`, run here on seeded mutations of their seed inputs.

mod addresses;
mod changes;
mod dns_and_smtpd;
mod feed;
mod history;
mod lists;
mod mail;
mod postfix;
mod reports;
mod settings;
mod stored;
mod zones;

use std::fs;
use std::path::Path;

use fastrand::Rng;

/// Inputs that once found a fault stay among the seeds, each of which is also run as it is.
fn seeds(target: &str) -> Vec<Vec<u8>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/seeds").join(target);
    let files = fs::read_dir(folder).unwrap();
    let mut seeds: Vec<_> = files.map(|file| fs::read(file.unwrap().path()).unwrap()).collect();
    seeds.sort();
    seeds
}

fn mutated(seeds: &[Vec<u8>], random: &mut Rng) -> Vec<u8> {
    let mut input = random.choice(seeds).unwrap().clone();
    for _ in 0..random.usize(1..=4) {
        let other = random.choice(seeds).unwrap();
        let (inserted, removed) = match random.u8(..4) {
            0 => (vec![random.u8(..)], 1),
            1 => (vec![*random.choice(b"\0\t\n\r \"#%()*,.:<>@[\\").unwrap()], 0),
            2 => (other.iter().skip(random.usize(..other.len())).take(8).copied().collect(), 0),
            _ => (Vec::new(), random.usize(1..8)),
        };
        let start = random.usize(..=input.len());
        input.splice(start..input.len().min(start + removed), inserted);
    }
    input
}

fn survives(target: &str, mutations: usize, check: fn(&[u8])) {
    let (seeds, mut random) = (seeds(target), Rng::with_seed(1));
    let mutants = (0..mutations).map(|_| mutated(&seeds, &mut random));
    for input in seeds.iter().cloned().chain(mutants) {
        let outcome = std::panic::catch_unwind(|| check(&input));
        assert!(outcome.is_ok(), "the input was {}", input.escape_ascii());
    }
}

#[test]
fn lists_survive_mutation() {
    survives("lists", 500, lists::check);
}

#[test]
fn zone_files_survive_mutation() {
    survives("zones", 1000, zones::check);
}

#[test]
fn addresses_survive_mutation() {
    survives("addresses", 2000, addresses::check);
}

#[test]
fn mail_survives_mutation() {
    survives("mail", 1000, mail::check);
}

#[test]
fn postfix_requests_survive_mutation() {
    survives("postfix", 3000, postfix::check);
}

#[test]
fn dns_queries_and_smtpd_events_survive_mutation() {
    survives("dns_and_smtpd", 2000, dns_and_smtpd::check);
}

#[test]
fn stored_bytes_survive_mutation() {
    survives("stored", 500, stored::check);
}

#[test]
fn changes_survive_mutation() {
    survives("changes", 2000, changes::check);
}

#[test]
fn history_blocks_survive_mutation() {
    survives("history", 300, history::check);
}

#[test]
fn settings_and_tables_survive_mutation() {
    survives("settings", 500, settings::check);
}

#[test]
fn feed_manifests_survive_mutation() {
    survives("feed", 3000, feed::check);
}

#[test]
fn reported_mail_and_pasted_text_survive_mutations() {
    survives("reports", 2000, reports::check);
}
