use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use crate::entry::{Effect, Entry};
use crate::filter::FilterSpec;
use crate::index::*;
use crate::list::parse_entry;
use crate::wait::Wait;

/// Few enough that lines often repeat, share a slot, and leave a recipient with none.
const LINES: [&str; 16] = [
    "ann@example.com",
    "ann@example.com OK",
    "ann@example.com REJECT go away",
    "ann@example.com REJECT not here",
    "example.net",
    ".example.net",
    "192.0.2.0/24",
    "192.0.2.10-192.0.2.200",
    "helo:mail.example.org",
    "bob@example.com recipient=a-b@example.org",
    "bob@example.com client=192.0.2.0/24",
    "*@*.spam.example recipient=carl@example.org",
    "/^x.*/ recipient=carl@example.org REJECT",
    "/^spam/ REJECT",
    "/^spam1/ OK",
    "subject:\"act now\"",
];

type Files = BTreeMap<u8, Vec<Entry<'static>>>;

fn any_entry(random: &mut fastrand::Rng) -> Entry<'static> {
    match random.bool() {
        true => parse_entry(random.choice(LINES).unwrap()),
        false => parse_entry(&format!("user{}@example.com", random.u8(..60))),
    }
    .unwrap()
}

fn records<'a>(files: impl IntoIterator<Item = &'a Vec<Entry<'static>>>) -> Vec<Record<'static>> {
    let numbered = (0..).zip(files).flat_map(|(source, entries)| {
        (1..).zip(entries).map(move |(line, entry)| Record { entry: entry.clone(), source, line })
    });
    numbered.collect()
}

fn summary(files: &Files) -> Summary {
    let sources = files.keys().map(|name| name.to_string().into()).collect();
    Summary { sources, origin: format!("{files:?}"), ..Summary::default() }
}

fn totals<'a>(draft: &'a Draft, records: &[Record]) -> Builder<'a> {
    let options = BuildOptions { sha1_keys: true, keeps_repeats: true, ..BuildOptions::default() };
    let builder = Builder::new(draft, options);
    let mut sink = builder.sink();
    records.iter().for_each(|record| sink.add(record).unwrap());
    sink.finish().unwrap();
    builder
}

fn compile(path: &Path, files: &Files) -> Layered {
    let draft = Draft::replacing(path).unwrap();
    let index = totals(&draft, &records(files.values())).finish(summary(files), drop).unwrap();
    draft.commit().unwrap();
    Layered::from(index).save(path).unwrap()
}

/// Each pattern without a recipient, and the first of all other records that say the same.
fn expected(files: &Files) -> Vec<Record<'static>> {
    let mut seen = HashSet::new();
    let mut all = records(files.values());
    all.retain(|Record { entry, .. }| {
        let mut meaning = entry.clone();
        if let Effect::Access(_, reply) = &mut meaning.effect {
            *reply = Default::default();
        }
        Lookup::of(entry).is_none() || seen.insert(meaning)
    });
    all
}

fn assert_holds(table: &Layered, files: &Files, knows_lines: bool) {
    let words = |record: &Record| {
        let line = if knows_lines { record.line } else { 0 };
        format!("{} {}:{line}", record.entry, record.source)
    };
    let sorted = |mut all: Vec<String>| {
        all.sort();
        all
    };
    let (expected, mut walked) = (expected(files), Vec::new());
    let keep = |record: Record| {
        walked.push(words(&record));
        Ok::<_, IndexError>(())
    };
    table.for_each(keep).unwrap();
    assert_eq!(sorted(walked), sorted(expected.iter().map(words).collect()));
    assert_eq!(table.summary().entries, expected.len() as u64);
    assert_eq!(table.summary().origin, summary(files).origin);

    // A change that was encoded does not tell which kinds of entry are gone.
    let mut contents = if knows_lines { Contents::default() } else { table.contents().clone() };
    let slots = table.slots().unwrap();
    expected.iter().for_each(|record| contents.add(EntryKind::of(&record.entry)));
    assert_eq!(contents, *table.contents());

    let universe = (0..60).map(|user| format!("user{user}@example.com"));
    for line in universe.chain(LINES.map(String::from)) {
        let entry = parse_entry(&line).unwrap();
        for of in [Lookup::of, Lookup::of_sha1_copy] {
            let Some(lookup) = of(&entry) else { continue };
            let is_here = |record: &Record| of(&record.entry) == Some(lookup);
            let mut found = Vec::new();
            if table.may_hold(&lookup) && slots.contains(&lookup.slot.0) {
                let mut keep = |it: Record| found.extend(is_here(&it).then(|| it.into_owned()));
                table.fetch(lookup.slot, Wait::Allowed, &mut keep).unwrap();
            }
            // A record and its SHA-1 copy may lie in one block.
            found.sort_by_key(|record| (record.source, record.line));
            found.dedup();
            let here = expected.iter().filter(|record| is_here(record));
            assert_eq!(Vec::from_iter(found.iter().map(words)), Vec::from_iter(here.map(words)));
        }
        if let Some(recipient) = entry.conditions.recipient.as_ref() {
            let is_named = |it: &Record| it.entry.conditions.recipient.as_ref() == Some(recipient);
            let named = recipient.has_other_delimiter() && expected.iter().any(is_named);
            assert_eq!(table.names_recipient(recipient, Wait::Allowed).unwrap(), named);
        }
        if let Some(value) = Lookup::value_with_conditions(&entry) {
            let found = table.entries_with_conditions(&[value].into()).unwrap();
            let all = expected
                .iter()
                .filter(|it| Lookup::value_with_conditions(&it.entry) == Some(value));
            let found = sorted(found.iter().map(|it| words(&it.1)).collect());
            assert_eq!(found, sorted(all.map(words).collect()));
        }
    }
    let regexes = |all: &[Record]| {
        let regexes = all.iter().filter(|it| it.entry.to_string().starts_with("/^spam"));
        Vec::from_iter(regexes.map(|it| it.entry.to_string()))
    };
    assert_eq!(regexes(table.patterns()), regexes(&expected));
}

fn edit(random: &mut fastrand::Rng, lines: &mut Vec<Entry<'static>>) {
    for _ in 0..random.usize(1..4) {
        match random.bool() && !lines.is_empty() {
            true => drop(lines.remove(random.usize(..lines.len()))),
            false => lines.insert(random.usize(..=lines.len()), any_entry(random)),
        }
    }
}

/// Edits, adds or deletes one file, and reads only that.
fn reread_one(random: &mut fastrand::Rng, table: &Layered, files: &mut Files) -> Change {
    let (before, name) = (Vec::from_iter(files.keys().copied()), random.u8(..5));
    match random.u8(..4) {
        0 => drop(files.remove(&name)),
        _ => edit(random, files.entry(name).or_default()),
    }
    let number = |name: &u8| files.keys().position(|it| it == name).map(|at| at as u32);
    let renumbered = before.iter().map(|it| number(it).unwrap_or(files.len() as u32)).collect();
    let reread = Reread { renumbered, numbers: number(&name).into_iter().collect() };
    let draft = Draft::unnamed().unwrap();
    let builder = totals(&draft, &records(files.get(&name)));
    builder.difference(table, &summary(files), Some(&reread), 1000).unwrap().unwrap()
}

/// Edits one file, and gives the difference as another machine would get it.
fn delta(random: &mut fastrand::Rng, table: &Layered, files: &mut Files) -> Change {
    let at = random.usize(..files.len().max(1));
    files.values_mut().nth(at).into_iter().for_each(|lines| edit(random, lines));
    let draft = Draft::unnamed().unwrap();
    let builder = totals(&draft, &records(files.values()));
    let change = builder.difference(table, &summary(files), None, 1000).unwrap().unwrap();
    Change::decode(&change.encode()).unwrap()
}

fn append(random: &mut fastrand::Rng, files: &mut Files) -> Change {
    let at = random.usize(..files.len().max(1));
    let record = files.values_mut().nth(at).map(|lines| {
        lines.push(any_entry(random));
        Record {
            entry: lines[lines.len() - 1].clone(),
            source: at as u32,
            line: lines.len() as u64,
        }
    });
    let mut change = Change::to(&summary(files));
    record.iter().for_each(|record| change.add(record));
    change
}

#[test]
fn any_sequence_of_changes_folds_and_restarts_leaves_what_a_plain_set_holds() {
    let folder = tempfile::tempdir().unwrap();
    let path = &folder.path().join("index");
    for seed in 0..10 {
        let (random, is_feed) = (&mut fastrand::Rng::with_seed(seed), seed % 2 == 0);
        let mut files: Files =
            [1, 3].map(|name| (name, (0..20).map(|_| any_entry(random)).collect())).into();
        let (mut table, mut fold) = (compile(path, &files), None);
        for _ in 0..40 {
            let change = match random.u8(..8) {
                0 => {
                    table = table.save(path).and(Ok(Layered::open(path).unwrap())).unwrap();
                    None
                }
                1 | 2 => {
                    match fold.take() {
                        None => {
                            let draft = Draft::for_fold(path).unwrap();
                            let index = table.fold(&draft, FilterSpec::default()).unwrap();
                            fold = Some((table.clone(), index, draft));
                        }
                        Some((from, index, draft)) => {
                            if let Some(folded) = table.rebased(&from, index).unwrap() {
                                draft.commit().unwrap();
                                table = folded.save(path).unwrap();
                            }
                        }
                    }
                    None
                }
                _ if is_feed => Some(delta(random, &table, &mut files)),
                3 | 4 => Some(reread_one(random, &table, &mut files)),
                _ => Some(append(random, &mut files)),
            };
            if let Some(change) = change {
                table = table.apply(&change).unwrap();
                table = if random.bool() { table.save(path).unwrap() } else { table };
            }
            assert_holds(&table, &files, !is_feed);
        }
    }
}

/// A stored table with three changes, and the files after each.
fn three_changes(folder: &Path) -> (PathBuf, Vec<Files>) {
    let (path, random) = (folder.join("index"), &mut fastrand::Rng::with_seed(1));
    let mut files: Files = [(1, vec![any_entry(random)])].into();
    let (mut table, mut versions) = (compile(&path, &files), vec![files.clone()]);
    for _ in 0..3 {
        table = table.apply(&append(random, &mut files)).unwrap().save(&path).unwrap();
        versions.push(files.clone());
    }
    (path, versions)
}

#[test]
fn a_layer_that_is_cut_off_is_an_earlier_version_and_can_go_on() {
    let folder = tempfile::tempdir().unwrap();
    let (path, versions) = three_changes(folder.path());
    let (layer, mut seen) = (fs::read(Layered::layer_path(&path)).unwrap(), BTreeSet::new());
    for length in (28..=layer.len()).rev().step_by(97) {
        fs::write(Layered::layer_path(&path), &layer[..length]).unwrap();
        let table = Layered::open(&path).unwrap();
        let version = versions.iter().position(|it| summary(it).origin == table.summary().origin);
        let mut files = versions[version.unwrap()].clone();
        seen.insert(version);
        assert_holds(&table, &files, true);
        let change = append(&mut fastrand::Rng::with_seed(2), &mut files);
        table.apply(&change).unwrap().save(&path).unwrap();
        assert_holds(&Layered::open(&path).unwrap(), &files, true);
    }
    assert_eq!(seen.len(), versions.len());
}

#[test]
fn a_flipped_bit_anywhere_in_a_layer_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let (path, _) = three_changes(folder.path());
    let mut layer = fs::read(Layered::layer_path(&path)).unwrap();
    for at in 0..layer.len() {
        layer[at] ^= 1 << (at % 8);
        fs::write(Layered::layer_path(&path), &layer).unwrap();
        assert!(matches!(Layered::open(&path), Err(IndexError::Damaged(_))), "byte {at}");
        layer[at] ^= 1 << (at % 8);
    }
}

#[test]
fn one_new_row_at_the_top_is_a_change_of_one_record_in_a_table_of_many_parts() {
    let folder = tempfile::tempdir().unwrap();
    let user = |number: u32| parse_entry(&format!("user{number}@example.com")).unwrap();
    let mut lines: Vec<_> = (1..130_000).map(user).collect();
    let (draft, path) = (Draft::unnamed().unwrap(), folder.path().join("index"));
    let table =
        Layered::from(totals(&draft, &records([&lines])).finish(Summary::default(), drop).unwrap());
    assert!(table.part_count() > 1);
    lines.insert(0, user(0));
    lines.remove(500);

    let draft = Draft::unnamed().unwrap();
    let builder = totals(&draft, &records([&lines]));
    assert!(builder.difference(&table, table.summary(), None, 1).unwrap().is_none());
    let change = builder.difference(&table, table.summary(), None, 2).unwrap().unwrap();
    assert_eq!(Vec::from_iter(change.added().map(|it| it.entry)), [user(0)]);
    assert_eq!(Vec::from_iter(change.removed().map(|it| it.entry)), [user(500)]);
    let table = table.apply(&change).unwrap().save(&path).unwrap();
    assert!(fs::metadata(Layered::layer_path(&path)).unwrap().len() < 1000);
    assert!(builder.difference(&table, table.summary(), None, 0).unwrap().unwrap().is_empty());
}
