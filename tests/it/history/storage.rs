//! The history's files, through the library: many hits, old hits, floods and erasure.

use std::path::Path;
use std::time::Duration;

use bloomgate::catalog::Catalog;
use bloomgate::history::{
    Archive, Event, FirstSeenRecorder, History, Limits, Search, StoredItem, Time,
};
use bloomgate::verdict::Reference;
use indicatif::ProgressBar;
use tempfile::TempDir;

use crate::support::Site;
use crate::support::hits::{event, key, record};

const DAY: Duration = Duration::from_hours(24);
pub const LIMITS: Limits = Limits { keep: Duration::from_hours(30 * 24), max_bytes: 1 << 20 };

pub fn archive(state_dir: &Path) -> Archive {
    Archive::open(state_dir, Duration::MAX).unwrap()
}

pub fn found(archive: &Archive, number: u64) -> Vec<Event<'static>> {
    let decisions = archive.explain(&format!("(ref {})", Reference(number))).unwrap().decisions;
    decisions.into_iter().map(|one| one.event).collect()
}

pub fn count(archive: &Archive, domain: u64) -> u64 {
    archive.usage_of(&[key(domain)]).unwrap().get(&key(domain)).map_or(0, |usage| usage.count)
}

fn bytes_in(folder: &Path) -> u64 {
    folder.read_dir().unwrap().map(|file| file.unwrap().metadata().unwrap().len()).sum()
}

#[test]
fn only_a_list_that_has_changed_is_searched_for_new_entries() {
    let list = |name: &str, lines: &str| {
        let site = Site::new(&format!("[[list]]\nsource = '{name}'"), &[(name, lines)]);
        let catalog = Catalog::start(site.settings(), &ProgressBar::hidden()).unwrap();
        (catalog.tables().remove(0), site)
    };
    let state = TempDir::new().unwrap();
    let history = History::new(state.path(), LIMITS, None);
    let stored = || std::fs::read(state.path().join("history/first-seen")).unwrap();
    let (steady, site) = list("steady", "a.test\nb.test");
    let (mut lists, mut recorder) =
        ([list("busy", "c.test").0, steady], FirstSeenRecorder::default());
    history.record_first_seen(&mut recorder, &lists).unwrap();
    let before = stored();
    assert!(recorder.is_current(&lists));

    std::fs::write(site.cached_index(), "").unwrap();
    lists[0] = list("busy", "d.test\ne.test\nf.test").0;
    assert!(!recorder.is_current(&lists));
    history.record_first_seen(&mut recorder, &lists).unwrap();
    let after = stored();
    assert_ne!(after, before);

    assert!(
        history.record_first_seen(&mut FirstSeenRecorder::default(), &lists).is_err(),
        "a walk would fail"
    );
    lists[1] = list("steady", "a.test\nb.test").0;
    history.record_first_seen(&mut FirstSeenRecorder::default(), &lists).unwrap();
    assert_eq!(stored(), after);
}

#[test]
fn past_the_bound_in_bytes_the_oldest_details_go_and_all_counts_stay() {
    let state = TempDir::new().unwrap();
    let history = History::new(state.path(), LIMITS, None);
    for number in 0..30_000 {
        record(&history, &event(number, number % 1000, Time::now()));
        if number % 500 == 499 {
            history.maintain();
            assert!(bytes_in(&state.path().join("history")) <= LIMITS.max_bytes);
        }
    }
    let archive = history.archive().unwrap();
    assert_eq!([0, 25_000, 29_999].map(|number| found(&archive, number).len()), [0, 1, 1]);
    assert_eq!([0, 500, 999, 1000].map(|domain| count(&archive, domain)), [30, 30, 30, 0]);
    assert!(archive.notes.concat().contains("shed"));
    let report = archive.report(DAY).unwrap();
    assert!(report.total.blocked == 30_000 && report.notes.concat().contains("were shed"));
}

#[test]
fn old_hits_leave_the_disk_and_their_entry_keeps_its_count() {
    let state = TempDir::new().unwrap();
    let history = History::new(state.path(), LIMITS, None);
    for (number, days) in [(1, 31), (2, 29), (3, 0)] {
        record(&history, &event(number, 7, Time::now().minus(days * DAY)));
        history.maintain();
    }
    let archive = archive(state.path());
    assert_eq!([1, 2, 3].map(|number| found(&archive, number).len()), [0, 1, 1]);
    assert_eq!(count(&archive, 7), 3);
    assert_eq!([7, 30].map(|days| archive.report(days * DAY).unwrap().total.blocked), [1, 2]);
}

#[test]
fn an_erased_count_goes_from_the_table_and_from_the_blocks() {
    let state = TempDir::new().unwrap();
    let history = History::new(state.path(), LIMITS, None);
    for (number, days) in [(1, 31), (2, 29), (3, 0)] {
        for domain in [7, 8] {
            record(&history, &event(number, domain, Time::now().minus(days * DAY)));
        }
        history.maintain();
    }
    history
        .erase(&|item| matches!(item, StoredItem::Count(it, _) if it == key(7)), &|_| true)
        .unwrap();
    let archive = archive(state.path());
    assert_eq!([7, 8].map(|domain| count(&archive, domain)), [0, 3]);
    assert_eq!(archive.report(DAY).unwrap().total.blocked, 2);
}

#[test]
fn a_flood_that_outruns_the_disk_is_counted_in_full_and_said_to_be_shed() {
    let state = TempDir::new().unwrap();
    let history = History::new(state.path(), Limits { max_bytes: 1 << 30, ..LIMITS }, None);
    let long = Event { note: Some("x".repeat(2000).into()), ..event(1, 7, Time::now()) };
    (0..5000).for_each(|_| record(&history, &long));
    let archive = history.archive().unwrap();
    let kept =
        archive.hits(&Search { counts_all: true, limit: 1, ..Search::default() }, &[]).unwrap();
    assert_eq!(kept.total.unwrap() + history.status().shed, 5000);
    assert!(kept.notes.concat().contains("shed"));
    assert_eq!((count(&archive, 7), archive.report(DAY).unwrap().total.blocked), (5000, 5000));
}

#[test]
fn pages_hold_every_hit_once_however_short_they_are_cut() {
    let state = TempDir::new().unwrap();
    let (start, random) = (Time::now(), &mut fastrand::Rng::with_seed(5));
    // Several runs, whose hits overlap and share their times.
    for run in 0..5 {
        let history = History::new(state.path(), LIMITS, None);
        for number in run * 40..run * 40 + 40 {
            record(
                &history,
                &event(number, 7, start.minus(Duration::from_secs(run * 5 + random.u64(..9)))),
            );
            _ = (number % 7 == 0).then(|| history.flush());
        }
        history.flush();
    }
    for time_limit in [None, Some(Duration::ZERO)] {
        let mut search =
            Search { text: "D7.test".into(), limit: 17, time_limit, ..Search::default() };
        let mut hits = Vec::new();
        loop {
            let page = archive(state.path()).hits(&search, &[]).unwrap();
            hits.extend(page.hits.iter().map(|hit| (hit.at, hit.reference.0)));
            let Some(next) = page.next else { break };
            assert!(search.after.replace(next).is_none_or(|before| next < before));
        }
        assert!(hits.is_sorted_by_key(|hit| std::cmp::Reverse(hit.0)));
        hits.sort_by_key(|hit| hit.1);
        assert!(hits.iter().map(|hit| hit.1).eq(0..200));
    }
}

/// Every text in the files, whether it is compressed or not.
pub fn plain_text(bytes: &[u8]) -> String {
    let starts = memchr::memmem::find_iter(bytes, b"\x28\xb5\x2f\xfd");
    let unpacked = starts.flat_map(|start| {
        let length = zstd::zstd_safe::find_frame_compressed_size(&bytes[start..]).ok()?;
        zstd::decode_all(&bytes[start..start + length]).ok()
    });
    unpacked.chain([bytes.to_vec()]).map(|it| String::from_utf8_lossy(&it).into_owned()).collect()
}

#[test]
fn an_erased_address_leaves_every_file_and_other_hits_stay() {
    let state = TempDir::new().unwrap();
    let on_disk = || {
        let files = state.path().join("history").read_dir().unwrap();
        files
            .map(|file| plain_text(&std::fs::read(file.unwrap().path()).unwrap()))
            .collect::<String>()
    };
    let history = History::new(state.path(), LIMITS, None);
    for number in 0..3000 {
        let mut event = event(number, 7, Time::now());
        match number % 1000 {
            1 => event.recipient = Some("gone@x.test".into()),
            2 => event.facts[0].value = "Write to gone@x.test".into(),
            3 => event.findings[0].citation.entry = "d7.test recipient=gone@x.test".into(),
            900 => history.maintain(),
            _ => {}
        }
        record(&history, &event);
    }
    assert!(on_disk().contains("gone@x.test"));
    assert_eq!(
        history
            .erase(
                &|item| matches!(item, StoredItem::Text(text, _) if text.contains("gone@x.test")),
                &|_| true
            )
            .unwrap(),
        9
    );
    assert!(!on_disk().contains("gone@x.test"));
    let archive = history.archive().unwrap();
    assert_eq!([0, 1, 4, 2003, 2999].map(|number| found(&archive, number).len()), [1, 0, 1, 0, 1]);
    assert_eq!(count(&archive, 7), 3000);
}

#[test]
fn the_history_of_the_first_format_opens() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/history-1");
    let archive = archive(&fixture);
    let [rejected] = &found(&archive, 1)[..] else { panic!() };
    assert_eq!(*rejected, event(1, 1, rejected.at));
    assert_eq!([0, 1, 2].map(|domain| count(&archive, domain)), [3, 3, 0]);
    assert!(archive.coverage.is_some_and(|coverage| coverage.lost_at.is_none()));
}
