//! What the store and the merge of rows promise.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tempfile::TempDir;

use super::batch::{READINGS_PER_SWEEP, WriteBatch};
use super::plan::{Plan, Replaces};
use super::row::{Listing, Row};
use super::*;
use crate::address::{HashKind, Key};
use crate::index::{Lookup, Table};
use crate::list::parse_entry;
use crate::wait::Wait;

struct Subject {
    live: Live,
    published: Arc<Mutex<Option<Arc<MemTable>>>>,
    folder: TempDir,
}

fn options(folder: &TempDir, sha1_keys: bool) -> LiveOptions {
    LiveOptions {
        state_dir: folder.path().into(),
        sha1_keys,
        history_keep: Duration::MAX,
        fleet: None,
    }
}

impl Subject {
    fn write<T>(&self, work: impl FnOnce(&mut WriteBatch) -> T) {
        self.live.list.writer().unwrap().write(work).unwrap();
    }

    fn rows(&self) -> Vec<Row> {
        self.live.view().unwrap().state.rows_from("").collect()
    }

    fn new() -> Self {
        let (folder, published) = (TempDir::new().unwrap(), Arc::new(Mutex::new(None)));
        let shared = published.clone();
        let live =
            Live::open(options(&folder, true), move |new| *shared.lock().unwrap() = Some(new))
                .unwrap();
        Self { live, published, folder }
    }

    fn memtable(&self) -> Arc<MemTable> {
        self.published.lock().unwrap().clone().unwrap()
    }

    fn set_clock(&self, now: Timestamp) {
        let mut view = self.live.view().unwrap();
        view.now = now;
        self.live.list.writer().unwrap().catch_up(&view);
    }

    fn run_for_hours(&self, hours: u64, clock: Timestamp) {
        (0..hours).for_each(|_| self.live.sweep(clock).unwrap());
    }

    fn stored_subjects(&self) -> Vec<String> {
        self.rows().iter().map(|row| row.subject().into()).collect()
    }

    fn lines(&self) -> Vec<String> {
        let page = self.live.view().unwrap().page(&Filter::default(), usize::MAX).unwrap();
        page.entries.into_iter().map(|one| one.entry).collect()
    }
}

fn adding(lines: impl IntoIterator<Item = impl ToString>) -> Change {
    let add = lines.into_iter().map(LiveEntry::new).collect();
    Change { by: "tester".into(), add, remove: Vec::new() }
}

fn expiring(lines: &[&str], end: Timestamp) -> Change {
    let mut change = adding(lines);
    change.add.iter_mut().for_each(|one| one.expires = Some(end));
    change
}

fn in_days(days: u64) -> Timestamp {
    Timestamp::now().after(Duration::from_hours(24 * days))
}

/// The lines that a look-up finds for the sender and conditions of this one.
fn found(memtable: &MemTable, line: &str) -> Vec<String> {
    let lookup = Lookup::of(&parse_entry(line).unwrap()).unwrap();
    let mut lines = Vec::new();
    if memtable.may_hold(&lookup) {
        let visit = &mut |record: crate::index::Record| lines.push(record.entry.to_string());
        memtable.fetch(lookup.slot, Wait::Never, visit).unwrap();
    }
    lines
}

fn any_row() -> impl Strategy<Value = Row> {
    let time = || prop_oneof![(1..4u64).prop_map(Timestamp::from_millis), Just(Timestamp::LAST)];
    let listing = (1..3u64, proptest::option::of(1..3u64), "( OK)?", "[aé ]{0,2}").prop_map(
        |(added, expires, action, note)| Listing {
            added: Timestamp::from_millis(added),
            expires: expires.map(Timestamp::from_millis),
            action,
            note,
        },
    );
    (1..3u64, time(), "[ab]?", proptest::option::of(listing)).prop_map(
        |(stamp, needed_until, by, listing)| Row {
            key: "\ta@b.test".into(),
            stamp: Timestamp::from_millis(stamp),
            needed_until,
            covered: Vec::from_iter(
                listing.clone().filter(|it| it.note.len() == 1).map(|it| (by.clone(), it)),
            ),
            by,
            listing,
        },
    )
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Config::default() })]

    #[test]
    fn rows_merge_alike_in_any_order(a in any_row(), b in any_row(), c in any_row()) {
        let all = a.clone().merged(&b).merged(&c);
        prop_assert_eq!(&all, &c.clone().merged(&b.clone().merged(&a)));
        prop_assert_eq!(&all, &b.merged(&c).merged(&a).merged(&all));
        prop_assert_eq!(Row::from_wire(&all.to_wire()), Some(all));
    }
}

#[test]
fn memory_and_disk_follow_a_plain_map_through_random_changes() {
    let (subject, mut model) = (Subject::new(), BTreeMap::new());
    let mut random = fastrand::Rng::with_seed(6);
    let name = |number: u32| format!("user{number}@example.test");
    for _ in 0..30 {
        let mut change = adding([""; 0]);
        for _ in 0..random.usize(..200) {
            let sender = name(random.u32(..2000));
            model.remove(&sender);
            change.remove.push(sender);
        }
        for _ in 0..random.usize(..500) {
            let sender = name(random.u32(..2000));
            let line = format!("{sender}{}", ["", " OK", " REJECT no"][random.usize(..3)]);
            change.add.push(LiveEntry::new(&line));
            model.insert(sender, line);
        }
        subject.live.apply(change).unwrap();
    }
    let loaded = View::open(subject.folder.path()).unwrap().unwrap().memtable(true);
    for memtable in [&*subject.memtable(), &loaded] {
        assert_eq!(memtable.entries(), model.len());
        for sender in (0..2000).map(name) {
            let expected = Vec::from_iter(model.get(&sender).cloned());
            assert_eq!(found(memtable, &sender), expected);
            let sha1 = Key::parse(&sender).unwrap().digest(HashKind::Sha1);
            assert_eq!(found(memtable, &sha1.to_string()), expected);
        }
    }
    assert_eq!(subject.lines(), Vec::from_iter(model.into_values()));
}

#[test]
fn a_lost_store_stays_awaited_until_the_restore_is_in_force() {
    let (folder, published) = (TempDir::new().unwrap(), Arc::new(Mutex::new(Vec::new())));
    let damaged = folder.path().join("live.store");
    std::fs::write(&damaged, "damaged").unwrap();
    let shared = published.clone();
    let publish =
        move |new: Arc<MemTable>| shared.lock().unwrap().push((new.is_awaited, new.entries()));
    let live = Live::open(options(&folder, false), publish).unwrap();
    std::fs::remove_file(damaged).unwrap();
    assert!(matches!(live.undo(&Undo::Last, "root"), Err(LiveError::CannotUndo(_))));
    assert!(matches!(live.maintain(), Err(LiveError::Unreadable(_))));
    live.replace_all(adding(["boss@example.test OK"])).unwrap();
    live.maintain().unwrap();
    assert_eq!(*published.lock().unwrap(), [(true, 0), (false, 1)]);
    assert_eq!(live.status().state, LiveState::Current);
}

#[test]
fn a_memtable_does_not_see_later_changes() {
    let subject = Subject::new();
    subject.live.apply(adding(["old.test"])).unwrap();
    let before = subject.memtable();
    subject.live.apply(Change { remove: vec!["old.test".into()], ..adding(["new.test"]) }).unwrap();
    assert_eq!((found(&before, "old.test").len(), found(&before, "new.test").len()), (1, 0));
}

#[test]
fn one_bad_entry_refuses_the_whole_change() {
    let subject = Subject::new();
    let long = format!("/{}/", "a".repeat(20_000));
    for bad in ["email", "/(/", "a@b.test recipient=c@d.test DEFER", "/a\tb/", &long] {
        let error = subject.live.apply(adding(["good.test", bad])).unwrap_err();
        assert!(matches!(error, LiveError::BadEntry(_)), "{bad}: {error}");
    }
    let mut change = adding(["good.test"]);
    change.add[0].note = "two\nlines".into();
    assert!(matches!(subject.live.apply(change), Err(LiveError::BadEntry(_))));
    let crowd = (0..1001).map(|number| format!("a{number}*@* recipient=c@d.test"));
    assert!(matches!(subject.live.apply(adding(crowd)), Err(LiveError::Patterns(_))));
    assert_eq!((subject.lines(), subject.memtable().entries()), (vec![], 0));
}

#[test]
fn replacing_touches_one_recipient_only() {
    let (subject, ann) = (Subject::new(), Key::parse("ann@site.test").unwrap());
    let others = ["a.test", "a.test recipient=ann@site.test.example"];
    subject.live.apply(adding(others)).unwrap();
    subject.live.replace(&ann, adding(["a.test", "b.test"]), 2).unwrap();
    let tally = subject.live.replace(&ann, adding(["b.test", "c.test OK"]), 2).unwrap();
    assert_eq!(tally, Tally { added: 1, unchanged: 1, removed: 1, ..Tally::default() });

    let over = subject.live.replace(&ann, adding(["x.test", "y.test", "z.test"]), 2);
    assert!(matches!(over, Err(LiveError::Quota { wanted: 3, quota: 2 })));
    let foreign = subject.live.replace(&ann, adding(["x.test recipient=bob@site.test"]), 2);
    assert!(matches!(foreign, Err(LiveError::BadEntry(_))));
    let own = subject.live.view().unwrap().panel_entries(&ann);
    assert_eq!(
        Vec::from_iter(own.iter().map(|one| &one.entry)),
        ["b.test recipient=ann@site.test", "c.test recipient=ann@site.test OK"]
    );

    subject.live.replace(&ann, Change::default(), 2).unwrap();
    assert_eq!(subject.lines(), others);
}

#[test]
fn pages_hold_each_match_once() {
    let subject = Subject::new();
    subject.live.apply(adding((10..40).map(|number| format!("u{number}@example.test")))).unwrap();
    let view = subject.live.view().unwrap();
    let (mut filter, mut sizes) = (Filter { text: "U2".into(), ..Filter::default() }, Vec::new());
    while sizes.is_empty() || filter.after.is_some() {
        let page = view.page(&filter, 5).unwrap();
        sizes.push(page.entries.len());
        filter.after = page.next;
    }
    assert_eq!(sizes, [5, 5]);
}

#[test]
fn in_a_fleet_a_row_stays_only_while_an_older_one_could_count() {
    let subject = Subject::new();
    subject.write(|batch| batch.set_cursor(""));
    subject.live.apply(adding(["once-permanent.test"])).unwrap();
    subject.live.apply(expiring(&["brief.test", "once-permanent.test"], in_days(1))).unwrap();
    subject.run_for_hours(READINGS_PER_SWEEP + 1, in_days(2));
    assert_eq!(subject.stored_subjects(), ["once-permanent.test"]);
}

#[test]
fn a_clock_that_is_far_ahead_for_days_loses_no_entry() {
    let subject = Subject::new();
    subject.live.apply(expiring(&["a.test", "b*@*"], in_days(7))).unwrap();
    for _ in 0..2 {
        subject.set_clock(in_days(1000));
        assert_eq!(subject.memtable().entries(), 0);
        subject.run_for_hours(READINGS_PER_SWEEP, in_days(1000));
        subject.run_for_hours(1, Timestamp::now());
        subject.set_clock(Timestamp::now());
        let memtable = subject.memtable();
        assert_eq!((found(&memtable, "a.test").len(), memtable.patterns().len()), (1, 1));
        assert_eq!(subject.lines(), ["a.test", "b*@*"]);
    }
}

#[test]
fn an_entry_that_was_removed_while_it_seemed_expired_stays_away() {
    let (subject, ann) = (Subject::new(), Key::parse("ann@site.test").unwrap());
    subject.live.apply(expiring(&["a.test"], in_days(7))).unwrap();
    subject.live.replace(&ann, expiring(&["b.test"], in_days(7)), 1).unwrap();
    let removal = Change { remove: vec!["a.test".into()], ..Change::default() };
    for plan in
        [Plan::new(removal, Replaces::Nothing), Plan::new(Change::default(), Replaces::Panel(ann))]
    {
        let with_wrong_clock = |batch: &mut WriteBatch| {
            batch.now = in_days(1000);
            plan.unwrap().execute(batch)
        };
        subject.write(with_wrong_clock);
    }
    assert_eq!((subject.lines(), subject.memtable().entries()), (vec![], 0));
}

#[test]
fn a_change_past_the_limit_is_refused_before_its_entries_are_read() {
    let refusal = |count| {
        let change = Change { remove: vec![String::new(); count], ..adding(["a.test"]) };
        Plan::new(change, Replaces::Nothing).err().unwrap()
    };
    assert!(matches!(refusal(MAX_CHANGE_ENTRIES - 1), LiveError::BadEntry(_)));
    assert!(refusal(MAX_CHANGE_ENTRIES).to_string().contains("at most 1000000 entries"));
}

#[test]
fn a_memtable_for_some_keys_leaves_out_only_plain_entries_of_others() {
    let subject = Subject::new();
    let kept =
        ["a@b.test", "@b.test", ".b.test OK", "a@", "x*@c.test", "/x.y/", "b4c9a289323b21a0"];
    let left_out = ["x@b.test", "c.test", "@c.test REJECT a b", "x@"];
    subject.live.apply(adding(kept.iter().chain(&left_out))).unwrap();
    let memtable =
        subject.live.view().unwrap().memtable_for(["b.test", "a@b.test", "a@"].map(String::from));
    assert_eq!(memtable.entries(), kept.len());
    assert!(left_out.iter().all(|line| found(&memtable, line).is_empty()));
}

#[test]
fn a_fleet_url_never_shows_its_password() {
    for (text, shown, password) in [
        ("redis://:s3cret@db.test", "redis://db.test", "s3cret"),
        ("rediss://joe:s3cret%21@[::1]:7000/2", "rediss://[::1]:7000/2", "s3cret!"),
        ("redis://:s3cret/#@?@db.test", "redis://db.test", "s3cret/#@?"),
        (
            "redis+sentinel://s3cret@a.test,b.test:1/m/3",
            "redis+sentinel://a.test,b.test:1/m/3",
            "s3cret",
        ),
    ] {
        let url: FleetUrl = text.parse().unwrap();
        assert_eq!((&*url.to_string(), url.password.as_deref()), (shown, Some(password)));
        assert!(!format!("{url:?}").contains("s3cret"));
    }
    for bad in [
        "db.test",
        "http://db.test",
        "redis://",
        "redis://a,b",
        "redis+sentinel://a",
        "redis://a?password=x",
        "redis://joe:s3cret",
    ] {
        assert!(bad.parse::<FleetUrl>().is_err(), "{bad}");
    }
}

#[test]
fn a_time_may_have_any_offset_but_needs_one() {
    let read =
        |text: &str| serde_json::from_value::<Timestamp>(text.into()).ok().map(|at| at.to_string());
    for text in ["2030-01-31T12:00:00.5Z", "2030-01-31T17:30:00+05:30", "2030-01-31T04:00:00-08:00"]
    {
        assert_eq!(read(text).as_deref(), Some("2030-01-31T12:00:00Z"), "{text}");
    }
    assert_eq!([read("2030-01-31T12:00:00"), read("2030-01-31"), read("é")], [None, None, None]);
}

#[test]
fn sha1_keys_follow_the_settings() {
    let subject = Subject::new();
    subject.live.refresh(&options(&subject.folder, false));
    subject.live.apply(adding(["user@example.com"])).unwrap();
    let sha1 = "63a710569261a24b3766275b7000ce8d7b32e2f7";
    assert_eq!(found(&subject.memtable(), sha1), [""; 0]);
    subject.live.refresh(&options(&subject.folder, true));
    assert_eq!(found(&subject.memtable(), sha1), ["user@example.com"]);
}

#[test]
fn entries_that_panels_made_in_version_0_2_stay_theirs() {
    let (subject, ann) = (Subject::new(), Key::parse("ann@site.test").unwrap());
    let line = |sender| format!("{sender} recipient=ann@site.test");
    let by_panel = "panel token from 127.0.0.1";
    let stored = ["a.test", "b.test", "c.test", "d.test"].map(|sender| (sender, by_panel));
    for (sender, by) in stored.into_iter().chain([("staff.test", "root")]) {
        let wire = format!("ann@site.test\t{}\t1\t\t{by}\t1\t\t\t", line(sender));
        let row = Row::from_wire(&wire).unwrap();
        subject.write(|batch| batch.merge_all(vec![(None, vec![row])]));
    }
    let panel_entries = || {
        let all = subject.live.view().unwrap().panel_entries(&ann);
        all.into_iter().map(|one| one.entry).collect::<Vec<_>>()
    };
    assert_eq!(subject.live.apply(adding([line("a.test")])).unwrap().added, 1);
    assert_eq!(panel_entries().len(), 4);
    let tally = subject.live.replace(&ann, adding(["b.test", "c.test OK"]), 9).unwrap();
    assert_eq!(tally, Tally { unchanged: 1, updated: 1, removed: 2, ..Tally::default() });
    assert_eq!(panel_entries(), [line("b.test"), line("c.test") + " OK"]);
    subject.live.replace(&ann, Change::default(), 9).unwrap();
    assert_eq!(subject.lines(), [line("a.test"), line("staff.test")]);
    assert_eq!(subject.memtable().entries(), 2);
}

/// They read a row's subject and action as one line, and know no such condition.
#[test]
fn a_final_entry_is_stored_so_that_older_nodes_leave_it_out() {
    let (subject, mut change) = (Subject::new(), adding(["a.test REJECT no"]));
    change.add[0].is_final = true;
    subject.live.apply(change).unwrap();
    let row = subject.rows().remove(0);
    assert_eq!(row.listing.unwrap().action, " final=yes REJECT no");
    assert_eq!(subject.lines(), ["a.test REJECT no"]);
}

#[test]
fn a_glob_is_removed_by_its_stored_text_or_else_as_it_was_typed() {
    let subject = Subject::new();
    subject.live.apply(adding(["shop*.test", "*@shop*.test"])).unwrap();
    for left in [&["*@shop*.test"][..], &[]] {
        let removal = Change { remove: vec!["shop*.test".into()], ..adding([""; 0]) };
        assert_eq!(subject.live.apply(removal).unwrap().removed, 1);
        assert_eq!(subject.lines(), left);
    }
}

#[test]
fn a_sorted_map_follows_a_plain_one_across_many_blocks() {
    use super::sorted_map::{Editor, SortedMap, Updates};
    let (mut map, mut model) = (SortedMap::default(), BTreeMap::new());
    let mut random = fastrand::Rng::with_seed(7);
    for (round, size) in [3000, 1, 40, 2000, 5, 9000, 1].into_iter().enumerate() {
        let mut update = |_| {
            let value = (round != 5 && random.u8(..4) > 0).then(|| "é".repeat(random.usize(..90)));
            (format!("k{}", random.u32(..3000)), value)
        };
        let updates: Updates = (0..size).map(&mut update).collect();
        map = map.with(&updates);
        for (key, value) in updates {
            _ = match value {
                Some(value) => model.insert(key, value),
                None => model.remove(&key),
            };
        }
        let from_k2: Vec<_> =
            map.scan("k2", |key, value| Some((key.into(), value.into()))).collect();
        assert_eq!(from_k2, Vec::from_iter(model.clone().split_off("k2")));
        let mut editor = Editor::default();
        for key in (0..3000).map(|number| format!("k{number}")) {
            assert_eq!(editor.get(&map, &key), model.get(&key).map(String::as_str));
        }
        assert!(round > 0 || map.blocks.len() > 3);
    }
}

#[test]
fn covered_entries_are_back_one_after_the_other() {
    let subject = Subject::new();
    subject.live.apply(adding(["a.test", "b*@*"])).unwrap();
    subject.live.apply(expiring(&["a.test TAG", "b*@* TAG"], in_days(5))).unwrap();
    for days in [1, 2] {
        subject.live.apply(expiring(&["a.test OK", "b*@* OK"], in_days(days))).unwrap();
    }
    assert_eq!(found(&subject.memtable(), "a.test"), ["a.test OK"]);
    for (days, action) in [(1, " OK"), (3, " TAG"), (6, ""), (0, " OK")] {
        // This is all that a node does while its writer waits for the fleet's server.
        let patterns = subject.memtable().with_patterns_at(in_days(days));
        let lines: Vec<_> = patterns.patterns().iter().map(|it| it.entry.to_string()).collect();
        assert_eq!(lines, [format!("b*@*{action}")]);
    }
    subject.set_clock(in_days(6));
    assert_eq!(found(&subject.memtable(), "a.test"), ["a.test"]);
    assert_eq!(subject.memtable().entries(), 2);
}

#[test]
fn a_covered_entry_is_back_at_the_instant_without_maintenance() {
    let subject = Subject::new();
    subject.live.apply(adding(["a.test"])).unwrap();
    let end = Timestamp::now().after(Duration::from_millis(1500));
    subject.live.apply(expiring(&["a.test OK"], end)).unwrap();
    std::thread::sleep(end.next().since(Timestamp::now()));
    assert_eq!(found(&subject.memtable(), "a.test"), ["a.test"]);
}

#[test]
fn a_change_stays_whole_in_the_history_until_enough_steps_follow() {
    let subject = Subject::new();
    let steps = || subject.live.view().unwrap().history("", usize::MAX).len();
    subject.live.apply(adding((0..1500).map(|number| format!("u{number}@example.test")))).unwrap();
    subject.live.apply(adding(["a.test", "b.test"])).unwrap();
    subject.write(|batch| batch.meta.next_step += batch::HISTORY_STEPS - 3);
    assert_eq!(steps(), 1502);
    subject.live.apply(adding(["c.test"])).unwrap();
    assert_eq!(steps(), 3);
}

#[test]
fn an_erasure_outranks_a_clock_that_is_ahead_and_a_new_entry_outranks_the_erasure() {
    let (subject, ann) = (Subject::new(), Key::parse("ann@site.test").unwrap());
    let ahead = in_days(30).millis();
    let old =
        Row::from_wire(&format!("\tann@site.test\t{ahead}\t\troot\t{ahead}\t\t\twhy")).unwrap();
    let merge = || subject.write(|batch| batch.merge_all(vec![(None, vec![old.clone()])]));
    merge();
    assert_eq!(subject.live.forget(&ann, &[], "tester").unwrap(), ["ann@site.test"]);
    merge();
    assert_eq!(subject.lines(), [""; 0]);
    subject.live.apply(adding(["ann@site.test OK"])).unwrap();
    merge();
    subject.live.forget(&Key::parse("bob@site.test").unwrap(), &[], "tester").unwrap();
    assert_eq!(subject.lines(), ["ann@site.test OK"]);
}
