//! Encoded changes. The checksum is put right first, as whoever publishes a feed can do.

use std::sync::LazyLock;

use bloomgate::index::{
    BuildOptions, Builder, Change, Draft, IndexError, Layered, Record, Summary,
};
use bloomgate::list::parse_entry;
use xxhash_rust::xxh3::xxh3_64;

static TABLE: LazyLock<Layered> = LazyLock::new(|| {
    let draft = Draft::unnamed().unwrap();
    let builder = Builder::new(&draft, BuildOptions { sha1_keys: true, ..BuildOptions::default() });
    let mut sink = builder.sink();
    let lines = ["gone@example.com", "kept.example", "/^old/", "a@b.test recipient=c-d@e.test"];
    for (line, text) in (1..).zip(lines) {
        sink.add(&Record { entry: parse_entry(text).unwrap(), source: 0, line }).unwrap();
    }
    sink.finish().unwrap();
    builder.finish(Summary::default(), drop).unwrap().into()
});

pub fn check(input: &[u8]) {
    _ = Change::decode(input);
    let covered = &input[..input.len().saturating_sub(8)];
    let Ok(change) = Change::decode(&[covered, &xxh3_64(covered).to_le_bytes()].concat()) else {
        return;
    };
    assert_eq!(Change::decode(&change.encode()).unwrap(), change);
    assert_eq!(change.added().chain(change.removed()).count(), change.len());

    let once = TABLE.apply(&change).unwrap();
    for table in [once.apply(&change).unwrap(), once] {
        let mut entries = 0;
        let count = |record: Record| {
            _ = record.entry.to_string();
            entries += 1;
            Ok::<_, IndexError>(())
        };
        table.for_each(count).unwrap();
        assert_eq!(table.summary().entries, entries);
    }
}
