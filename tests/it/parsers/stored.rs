//! Indexes with their filters and records, and live entries as they are stored and exported.
//!
//! For an index, the input is a series of edits to a sound one, after which every checksum is put
//! right: whoever publishes an index as a feed can do the same.

use std::io::Write;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use bloomgate::address::Address;
use bloomgate::engine::{List, ListKind, ListRules, ListSet, SiteRules};
use bloomgate::filter::{FilterKind, FilterSpec};
use bloomgate::index::{BuildOptions, Builder, Draft, Index, IndexError, Record, Summary};
use bloomgate::list::parse_entry;
use bloomgate::live::{Filter, LiveEntry, Row, View};
use bloomgate::mail::{Client, Fact, Mail};
use bloomgate::verdict::{Reference, SmtpReply, Verdict};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

const LINES: [&str; 7] = [
    "a@b.test 550 5.7.1 no",
    "c.test",
    "ok.c.test OK",
    "0123456789abcdef",
    "/^d[0-9]@/",
    "e*@* recipient=r@s.test",
    "f@ recipient=s.test client=10.0.0.0/8 helo=h.test",
];
const SENDERS: [&str; 6] = ["a@b.test", "x@ok.c.test", "d1@x.test", "e@x.test", "f@x.test", "<>"];

static SOUND: LazyLock<[Vec<u8>; 2]> =
    LazyLock::new(|| [FilterKind::Bloom, FilterKind::Compact].map(sound_index));

pub fn check(input: &[u8]) {
    if let Some(record) = Record::decode(input) {
        let mut bytes = Vec::new();
        record.encode(&mut bytes);
        assert_eq!(Record::decode(&bytes), Some(record));
    }
    if let Some(row) = str::from_utf8(input).ok().and_then(Row::from_wire) {
        assert_eq!(Row::from_wire(&row.to_wire()).as_ref(), Some(&row));
        assert_eq!(row.clone().merged(&row), row);
    }
    if let Ok(entry) = serde_json::from_slice::<LiveEntry>(input) {
        let exported = serde_json::to_vec(&entry).unwrap();
        assert_eq!(serde_json::from_slice::<LiveEntry>(&exported).unwrap(), entry);
    }

    read_as_live_store(input);

    let mut index = SOUND[input.len() % 2].clone();
    for &[low, high, byte] in input.as_chunks().0.iter().take(16) {
        let at = usize::from(u16::from_le_bytes([low, high])) % index.len();
        index[at] = byte;
    }
    reseal(&mut index);
    let is_unchanged = SOUND.contains(&index);
    assert!(serve(&index).is_some() || !is_unchanged);
}

/// After `src/live/format.md`: the input as a block of each kind, and as the lines of a commit.
fn read_as_live_store(input: &[u8]) {
    const META: &str = r#"{"generation":1,"committed_at":"2027-01-01T00:00:00Z","has_synced":false,"clock_readings":[0,"2027-01-01T00:00:00Z"],"next_step":0,"erasures_passed_on":0}"#;
    let block = [b"\0\0\0\0\n", input].concat();
    let commit = [META.as_bytes(), b"\n0", input].concat();
    let frames = [(0, &*block), (1, &block), (2, &block), (3, META.as_bytes()), (3, &commit)];
    // Without a header, the frames count for as long as they are sound.
    let (mut file, mut checksum) = (vec![0; 40], 0u64);
    for (kind, payload) in frames {
        checksum = xxh3_64_with_seed(payload, checksum.wrapping_add(kind));
        let length = (payload.len() as u32).to_le_bytes();
        file.extend([&length[..], &[kind as u8], payload, &checksum.to_le_bytes()].concat());
    }
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("live.store"), file).unwrap();
    match View::open(folder.path()) {
        Ok(view) => {
            let view = view.unwrap();
            _ = (view.page(&Filter::default(), 10), view.history("", 10), view.memtable(true));
        }
        Err(error) => assert!(input.contains(&b'\n') || str::from_utf8(input).is_err(), "{error}"),
    }
}

fn sound_index(kind: FilterKind) -> Vec<u8> {
    // The same build ID each time, so that a finding can be repeated.
    fastrand::seed(1);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("index");
    let draft = Draft::replacing(&path).unwrap();
    let filter = FilterSpec { kind, false_positive_rate: None };
    let builder = Builder::new(&draft, BuildOptions { filter, ..BuildOptions::default() });
    let mut sink = builder.sink();
    for (line, text) in (1..).zip(LINES) {
        sink.add(&Record { entry: parse_entry(text).unwrap(), source: 0, line }).unwrap();
    }
    sink.finish().unwrap();
    builder.finish(Summary::default(), drop).unwrap();
    draft.commit().unwrap();
    let sound = std::fs::read(path).unwrap();
    let mut resealed = sound.clone();
    reseal(&mut resealed);
    assert!(resealed == sound && serve(&sound).is_some(), "the format has changed");
    sound
}

/// After `src/index/format.md`, for an index of one part and one block.
fn reseal(file: &mut [u8]) {
    const BLOCKS: u8 = 4;
    let number = |file: &[u8], at: usize| u64::from_le_bytes(*file[at..].first_chunk().unwrap());
    let (build_id, end) = (number(file, 16), file.len());
    let seal = |file: &mut [u8], covered: Range<usize>, at: usize| {
        if let Some(bytes) = file.get(covered) {
            let checksum = xxh3_64_with_seed(bytes, build_id);
            file[at..at + 8].copy_from_slice(&checksum.to_le_bytes());
        }
    };
    let table = (number(file, 32) as usize).min(end);
    for row in (table..end - 31).step_by(32) {
        let start = number(file, row + 8) as usize;
        let stop = start.saturating_add(number(file, row + 16) as usize);
        if file[row] == BLOCKS && (8..=end).contains(&stop) {
            seal(file, start..stop - 8, stop - 8);
        }
        seal(file, start..stop, row + 24);
    }
    seal(file, table..end, 40);
    let checksum = xxh3_64(&file[..48]);
    file[48..56].copy_from_slice(&checksum.to_le_bytes());
}

/// Nothing if the index is refused.
fn serve(bytes: &[u8]) -> Option<()> {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    let index = Index::open(file).ok()?;
    _ = index.for_each(|record| {
        _ = record.entry.to_string();
        Ok::<_, IndexError>(())
    });
    let list = List::new(ListRules::new("list", ListKind::Block), Arc::new(index), None).ok()?;
    let lists = ListSet::new(SiteRules::default(), vec![list], false);
    for sender in SENDERS {
        let client = Client {
            address: Some([10, 0, 0, 1].into()),
            helo: Some("h.test"),
            ..Client::default()
        };
        let facts = &[Fact::asked(sender)];
        let (decision, _) =
            lists.trace(&Mail { client, ..Mail::of(facts) }, Some(&Address::parse("r@s.test")));
        if let Verdict::Block(hit) = decision.verdict() {
            let reply = SmtpReply::for_hit(hit, Reference::random()).to_string();
            assert!(
                reply.starts_with(['4', '5']) && !reply.contains(char::is_control),
                "{reply:?}"
            );
        }
    }
    Some(())
}
