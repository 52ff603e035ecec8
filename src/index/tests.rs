use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::Path;

use super::layout::{LayoutWriter, SectionKind};
use super::*;
use crate::address::{Digest, Key};
use crate::entry::{Entry, Reach, Target};
use crate::filter::{FilterKind, FilterSpec};
use crate::wait::Wait;

fn entry(text: &str) -> Entry<'_> {
    Entry::listed(Target::parse(text).unwrap())
}

fn build<'a>(
    path: &Path,
    filter: FilterSpec,
    entries: impl IntoIterator<Item = Entry<'a>>,
) -> Index {
    let draft = Draft::replacing(path).unwrap();
    let builder = Builder::new(&draft, BuildOptions { filter, ..BuildOptions::default() });
    let mut sink = builder.sink();
    for (line, entry) in (1..).zip(entries) {
        sink.add(&Record { entry, source: 0, line }).unwrap();
    }
    sink.finish().unwrap();
    let index = builder.finish(Summary::default(), drop).unwrap();
    draft.commit().unwrap();
    index
}

/// The line of the entry, if the index holds it.
fn find(index: &Index, wanted: &Entry) -> Result<Option<u64>, FetchError> {
    let (lookup, mut line) = (Lookup::of(wanted).unwrap(), None);
    if index.may_hold(&lookup) {
        index.fetch(lookup.slot, Wait::Allowed, &mut |record| {
            line = line.or((record.entry == *wanted).then_some(record.line));
        })?;
    }
    Ok(line)
}

fn mailboxes(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("user{number}@example.com")).collect()
}

#[test]
fn an_index_answers_as_a_plain_set_does() {
    let folder = tempfile::tempdir().unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..40 {
        let kind = [FilterKind::Bloom, FilterKind::Compact][round % 2];
        let filter =
            FilterSpec { kind, false_positive_rate: [None, Some(0.5), Some(1e-6)][round % 3] };
        let universe = mailboxes(round * round + 1);
        let listed: Vec<_> =
            (0..round * round).map(|_| random.choice(&universe).unwrap()).collect();
        let index =
            build(&folder.path().join("index"), filter, listed.iter().map(|text| entry(text)));

        let set: BTreeSet<_> = listed.iter().map(|text| text.to_string()).collect();
        assert_eq!(
            (index.summary().entries, index.summary().duplicates),
            (set.len() as u64, (listed.len() - set.len()) as u64)
        );
        for text in &universe {
            let first_line = listed.iter().position(|one| *one == text).map(|at| at as u64 + 1);
            assert_eq!(find(&index, &entry(text)).unwrap(), first_line, "{text} in round {round}");
        }
        let mut stored = BTreeSet::new();
        index
            .for_each(|record| {
                assert!(stored.insert(record.entry.to_string()));
                Ok::<_, IndexError>(())
            })
            .unwrap();
        assert_eq!(stored, set);
    }
}

#[test]
fn an_index_of_several_parts_holds_every_entry() {
    let folder = tempfile::tempdir().unwrap();
    let hash = |number: u64| {
        let bytes = number.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_be_bytes();
        Entry::listed(Target::Hash(Digest::from_bytes(&bytes).unwrap(), Reach::Both))
    };
    let index = build(&folder.path().join("index"), FilterSpec::default(), (1..=270_000).map(hash));
    assert!(index.slots().is_none());
    for number in (1..300_000).step_by(17) {
        assert_eq!(find(&index, &hash(number)).unwrap(), (number <= 270_000).then_some(number));
    }
}

#[test]
fn two_hashes_with_one_fingerprint_are_told_apart() {
    let folder = tempfile::tempdir().unwrap();
    let key = Key::parse("user@example.com").unwrap();
    let twin = format!("{}{}", key.fingerprint(), "0".repeat(48));
    let index = build(
        &folder.path().join("index"),
        FilterSpec::default(),
        [entry(&twin), entry("other@example.com")],
    );
    assert!(index.may_hold(&Lookup::of(&entry(key.as_str())).unwrap()));
    assert_eq!(find(&index, &entry(key.as_str())).unwrap(), None);
    assert_eq!(find(&index, &entry(&twin)).unwrap(), Some(1));
}

#[test]
fn an_unknown_section_is_refused_only_if_it_is_required() {
    for is_required in [false, true] {
        let file = tempfile::tempfile().unwrap();
        let layout = LayoutWriter::new(&file);
        layout
            .add(SectionKind::Summary, 0, &serde_json::to_vec(&Summary::default()).unwrap())
            .unwrap();
        layout.add(SectionKind::Patterns, 0, &[]).unwrap();
        layout.add_numbered(999, is_required, 0, b"news").unwrap();
        layout.finish(1, 0).unwrap();
        let error = Index::open(file).err().map(|error| error.to_string());
        assert_eq!(error.is_some_and(|error| error.contains("unknown kind 999")), is_required);
    }
}

#[test]
fn a_block_from_another_build_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let (listed, paths) = (mailboxes(100), ["one", "two"].map(|name| folder.path().join(name)));
    let [index, _] = paths
        .each_ref()
        .map(|path| build(path, FilterSpec::default(), listed.iter().map(|text| entry(text))));
    // The same entries at the same offsets, written over the file that is being served.
    fs::write(&paths[0], fs::read(&paths[1]).unwrap()).unwrap();
    assert!(listed.iter().all(|text| find(&index, &entry(text)).is_err()));
    assert!(index.has_failed());
}

#[test]
fn a_draft_that_is_not_committed_leaves_the_old_file_alone() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("index");
    build(&path, FilterSpec::default(), [entry("user@example.com")]);
    drop(Draft::replacing(&path).unwrap());
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    assert_eq!(Index::open(File::open(&path).unwrap()).unwrap().summary().entries, 1);
}
