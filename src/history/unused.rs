//! The entries that have not matched for some time, and when each was first loaded, so that a new
//! entry is not called unused.

use std::collections::{BinaryHeap, HashMap};
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::archive::{Archive, FIRST_SEEN, Usage};
use super::event::{IsErased, StoredItem};
use super::frame::SortedFile;
use super::time::{Time, in_words};
use crate::engine::entry_key;
use crate::index::{IndexError, Layered, Record, Table};
use crate::list::parse_entry;
use crate::live::{Filter, View};
use crate::parallel::{self, lock};
use crate::verdict::EntryKey;

pub const UNUSED_PERIOD: Duration = Duration::from_hours(180 * 24);
/// Entries are passed to the sink in groups of this many.
const GROUP: usize = 4096;
/// A larger list gets no time for each entry. All its entries count as added at its last change.
const MAX_LIST_ENTRIES: u64 = 250_000;
const MAX_ENTRIES: u64 = 1_000_000;

/// An entry without a hit in the period. They sort by list, file and line.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct UnusedEntry {
    pub list: Arc<str>,
    pub source: Arc<str>,
    /// Zero if its line is not known, or it stands in no file.
    pub line: u64,
    pub entry: String,
    /// Its hits before the period.
    pub count: u64,
    pub last_hit: Option<Time>,
    /// The latest of its last hit, its addition and the start of counting.
    pub unused_since: Time,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListCounts {
    pub list: String,
    pub used: u64,
    pub unused: u64,
    /// Added within the period, so it is too early to tell.
    pub too_new: u64,
    /// False for a list so large that all its entries count as added at its last change.
    pub knows_ages: bool,
}

/// The period in question, and how much of it was watched.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UnusedPeriod {
    pub since: Time,
    pub watching_since: Time,
    /// The first note tells for how long hits have been counted.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UnusedQuery {
    pub period: Duration,
    /// The names of the lists to go through. Empty for all.
    pub lists: Vec<String>,
    /// How many entries to pass over.
    pub offset: usize,
    pub limit: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UnusedPage {
    #[serde(flatten)]
    pub window: UnusedPeriod,
    pub entries: Vec<UnusedEntry>,
    /// The offset of the next page. Nothing on the last.
    pub next: Option<usize>,
    pub total: u64,
    pub lists: Vec<ListCounts>,
}

/// Tells used entries from unused ones, with all counts in memory.
pub struct UnusedFinder {
    pub window: UnusedPeriod,
    now: Time,
    usage: HashMap<EntryKey, Usage>,
    first_seen: FirstSeen,
}

/// Takes a group of entries. Several threads call it.
pub type UnusedSink<'a> = &'a (dyn Fn(Vec<UnusedEntry>) -> io::Result<()> + Sync);

impl Archive {
    pub fn unused(&self, period: Duration) -> io::Result<UnusedFinder> {
        let (now, coverage) = (Time::now(), self.coverage);
        let coverage = coverage.ok_or_else(|| {
            io::Error::other(
                "no history has been kept here; give the same --config or --state as the daemon \
                 has, and see `keep` under [history]",
            )
        })?;
        let (since, (usage, is_damaged)) = (now.minus(period), self.all_usage()?);
        let (watched, asked) = (in_words(now.since(coverage.since)), in_words(period));
        let mut notes = vec![match coverage.since > since {
            true => format!(
                "Watching for only {watched}, since {}, and not for the {asked} asked about.",
                coverage.since
            ),
            false => format!(
                "Watching for {watched}, since {}. These entries have not matched in {asked}.",
                coverage.since
            ),
        }];
        let lost_at =
            if is_damaged { Some(now) } else { coverage.lost_at.filter(|at| *at > since) };
        notes.extend(lost_at.map(|at| {
            format!("Some hits before {at} were lost, so an entry here may have matched after all.")
        }));
        notes.extend(self.notes.iter().cloned());
        let window = UnusedPeriod { since, watching_since: coverage.since, notes };
        Ok(UnusedFinder { window, now, usage, first_seen: FirstSeen::read(&self.folder)? })
    }
}

impl UnusedFinder {
    /// Adds an entry to `counts`. If it is unused, returns its earlier hits, and since when it has
    /// had none.
    fn judge(
        &self,
        key: EntryKey,
        added: Option<Time>,
        counts: &mut ListCounts,
    ) -> Option<(Option<Usage>, Time)> {
        let (UnusedPeriod { since, watching_since, .. }, added) =
            (&self.window, added.unwrap_or(self.now));
        let usage = self.usage.get(&key).copied();
        let last_hit = usage.map(|usage| usage.last_hit).unwrap_or_default();
        if usage.is_some() && last_hit >= *since {
            counts.used += 1;
        } else if added > *since && watching_since <= since {
            counts.too_new += 1;
        } else {
            counts.unused += 1;
            return Some((usage, added.max(*watching_since).max(last_hit)));
        }
        None
    }

    /// Passes a list's unused entries to `sink`, in no order.
    pub fn in_table(
        &self,
        list @ ListTable { name, table, has_true_lines }: &ListTable,
        sink: UnusedSink,
    ) -> io::Result<ListCounts> {
        let (knows_ages, changed_at) =
            (self.first_seen.knows_entries_of(name), self.first_seen.time_of(list.version_key()));
        let total =
            Mutex::new(ListCounts { list: name.to_string(), knows_ages, ..Default::default() });
        // The patterns, which stand in no part, come last.
        parallel::for_each(
            parallel::cores(),
            table.part_count() + 1,
            |bytes: &mut Vec<u8>, part| {
                let (mut counts, mut group) = (ListCounts::default(), Vec::new());
                // Each thread copies the names, since sharing one reference count would make them
                // wait for each other.
                let (list, mut sources) =
                    (Arc::<str>::from(&**name), HashMap::<_, Arc<str>>::new());
                let mut visit = |Record { entry, source, line }: Record| {
                    let key = entry_key(name, &entry);
                    let added = if knows_ages { self.first_seen.time_of(key) } else { changed_at };
                    if let Some(found) = self.judge(key, added, &mut counts) {
                        let source =
                            sources.entry(source).or_insert_with(|| table.source_name(source));
                        let line = if *has_true_lines { line } else { 0 };
                        group.push(UnusedEntry::new(&list, source, line, entry.to_string(), found));
                    }
                    if group.len() == GROUP {
                        sink(std::mem::take(&mut group))?;
                    }
                    Ok::<_, IndexError>(())
                };
                let walked = match part < table.part_count() {
                    true => table.for_each_in_part(part, bytes, &mut visit),
                    false => table.patterns().iter().cloned().try_for_each(&mut visit),
                };
                walked.map_err(|error| match error {
                    IndexError::Io(error) => error,
                    error => io::Error::other(format!("list {name}: {error}")),
                })?;
                let mut total = lock(&total);
                total.used += counts.used;
                total.unused += counts.unused;
                total.too_new += counts.too_new;
                drop(total);
                sink(group)
            },
        )?;
        Ok(lock(&total).clone())
    }

    /// Like [`Self::in_table`], for the live entries.
    pub fn in_live(&self, name: &str, view: &View, sink: UnusedSink) -> io::Result<ListCounts> {
        let mut counts = ListCounts { list: name.into(), knows_ages: true, ..Default::default() };
        let (list, mut filter) = (Arc::from(name), Filter::default());
        loop {
            let page = view.page(&filter, GROUP).map_err(io::Error::other)?;
            let group = page.entries.into_iter().filter_map(|one| {
                let key = entry_key(name, &parse_entry(&one.entry).ok()?);
                let added = one.added.map(|added| SystemTime::from(added).into());
                let found = self.judge(key, added, &mut counts)?;
                Some(UnusedEntry::new(&list, &list, 0, one.entry, found))
            });
            sink(group.collect())?;
            let Some(next) = page.next else { return Ok(counts) };
            filter.after = Some(next);
        }
    }

    /// Collects one sorted page. `walk` passes the unused entries of all lists to the sink, and
    /// returns the lists' counts.
    pub fn page(
        &self,
        &UnusedQuery { offset, limit, .. }: &UnusedQuery,
        walk: impl FnOnce(UnusedSink) -> io::Result<Vec<ListCounts>>,
    ) -> io::Result<UnusedPage> {
        let (first, end) = (Mutex::new(BinaryHeap::new()), offset.saturating_add(limit));
        let lists = walk(&|group| {
            let mut first = lock(&first);
            for entry in group {
                if first.len() < end {
                    first.push(entry);
                } else if let Some(mut last) = first.peek_mut().filter(|last| entry < **last) {
                    *last = entry;
                }
            }
            Ok(())
        })?;
        let total = lists.iter().map(|list| list.unused).sum();
        let first = std::mem::take(&mut *lock(&first)).into_sorted_vec();
        Ok(UnusedPage {
            window: self.window.clone(),
            entries: first.into_iter().skip(offset).collect(),
            next: (total > end as u64).then_some(end),
            total,
            lists,
        })
    }
}

impl UnusedEntry {
    fn new(
        list: &Arc<str>,
        source: &Arc<str>,
        line: u64,
        entry: String,
        (usage, unused_since): (Option<Usage>, Time),
    ) -> Self {
        let (count, last_hit) = (usage.map_or(0, |it| it.count), usage.map(|it| it.last_hit));
        let (list, source) = (list.clone(), source.clone());
        Self { list, source, line, entry, count, last_hit, unused_since }
    }
}

/// A list that is kept in an index.
pub struct ListTable {
    pub name: Arc<str>,
    pub table: Arc<Layered>,
    /// False if its entries may have moved since their line numbers were stored.
    pub has_true_lines: bool,
}

/// The header names the lists whose entries all have a row. A row is the key of an entry, or of a
/// large list's version, and when it was first seen.
type FirstSeenFile = SortedFile<Vec<String>, 2>;

#[derive(Default)]
pub(super) struct FirstSeen {
    itemised: Vec<String>,
    times: HashMap<EntryKey, Time>,
}

impl ListTable {
    /// Identifies the list with its present content, so that any change gives another key.
    fn version_key(&self) -> EntryKey {
        let version = match &*self.table.summary().origin {
            "" => format!("{} {:?}", self.name, self.table.base().build_id()),
            origin => format!("{} {origin}", self.name),
        };
        EntryKey(xxh3_64(version.as_bytes()))
    }
}

impl FirstSeen {
    /// Reads the times. An entry whose row is damaged counts as new, so damage makes nothing look
    /// unused.
    pub fn read(folder: &Path) -> io::Result<Self> {
        let Some(table) = FirstSeenFile::open(&folder.join(FIRST_SEEN))? else {
            return Ok(Self::default());
        };
        let times = table.rows(&mut false).map(|[key, at]| (EntryKey(key), Time(at))).collect();
        Ok(Self { itemised: table.header.unwrap_or_default(), times })
    }

    pub fn knows_entries_of(&self, list: &str) -> bool {
        self.itemised.iter().any(|name| name == list)
    }

    pub fn time_of(&self, key: EntryKey) -> Option<Time> {
        self.times.get(&key).copied()
    }
}

/// Keeps [`FirstSeen`] up to date, and walks only the lists that have changed since its last pass.
#[derive(Default)]
pub struct FirstSeenRecorder {
    lists: HashMap<Arc<str>, RecordedList>,
    /// The keys of the last pass, list by list. A nameless file keeps them out of memory.
    keys: Option<File>,
}

struct RecordedList {
    /// Weak, so that a replaced table is freed.
    version: Weak<Layered>,
    /// Where its entries stand among the keys, unless it is too large for them to be kept.
    entries: Option<Range<usize>>,
}

impl FirstSeenRecorder {
    /// Whether the last pass saw exactly these versions of the lists.
    pub fn is_current(&self, lists: &[ListTable]) -> bool {
        lists.len() == self.lists.len() && lists.iter().all(|list| self.unchanged(list).is_some())
    }

    fn unchanged(&self, list: &ListTable) -> Option<&RecordedList> {
        self.lists.get(&list.name).filter(|it| it.version.as_ptr() == Arc::as_ptr(&list.table))
    }

    /// The keys of a list's entries, from the last pass if it has not changed since.
    fn keys_of(&self, list: &ListTable) -> io::Result<Vec<u64>> {
        let mut keys = Vec::new();
        match (self.unchanged(list).and_then(|it| it.entries.as_ref()), &self.keys) {
            (Some(entries), Some(file)) => {
                keys.resize(entries.len(), 0);
                let offset = (entries.start * size_of::<u64>()) as u64;
                file.read_exact_at(bytemuck::cast_slice_mut(&mut keys), offset)?;
            }
            _ => {
                let walked = list.table.for_each(|record| {
                    keys.push(entry_key(&list.name, &record.entry).0);
                    Ok::<_, IndexError>(())
                });
                walked.map_err(io::Error::other)?;
            }
        }
        Ok(keys)
    }

    /// Collects the keys to be dated, within an eighth of the history's `max_bytes`.
    pub(super) fn collect(self, lists: &[ListTable], max_bytes: u64) -> io::Result<LoadedKeys> {
        let mut room = MAX_ENTRIES.min(max_bytes / 8 / size_of::<[u64; 2]>() as u64);
        let mut loaded = LoadedKeys::default();
        // The smallest come first, so that feeds leave room for the lists that people prune.
        let mut lists: Vec<_> = lists.iter().collect();
        lists.sort_by_key(|list| list.table.summary().entries);
        for list @ ListTable { name, table, .. } in lists {
            let (start, mut entries) = (loaded.keys.len(), None);
            if table.summary().entries <= room.min(MAX_LIST_ENTRIES) {
                room -= table.summary().entries;
                loaded.keys.extend(self.keys_of(list)?);
                loaded.itemised.push(name.to_string());
                entries = Some(start..loaded.keys.len());
            } else {
                loaded.keys.push(list.version_key().0);
            }
            loaded
                .lists
                .insert(name.clone(), RecordedList { version: Arc::downgrade(table), entries });
        }
        Ok(loaded)
    }
}

/// The keys of what is loaded now, list by list.
#[derive(Default)]
pub(super) struct LoadedKeys {
    keys: Vec<u64>,
    /// The lists whose entries all have a key here.
    itemised: Vec<String>,
    lists: HashMap<Arc<str>, RecordedList>,
}

impl LoadedKeys {
    /// Stores the present time for the keys that are new, and forgets those that have gone.
    pub fn store(self, folder: &Path) -> io::Result<FirstSeenRecorder> {
        let Self { mut keys, itemised, lists } = self;
        let mut file = tempfile::tempfile_in(folder)?;
        file.write_all(bytemuck::cast_slice(&keys))?;
        keys.sort_unstable();
        keys.dedup();
        let (old, now) = (FirstSeen::read(folder)?, Time::now());
        let first_seen = |key| old.time_of(EntryKey(key));
        if old.itemised != itemised
            || old.times.len() != keys.len()
            || keys.iter().any(|&key| first_seen(key).is_none())
        {
            let rows = keys.iter().map(|&key| [key, first_seen(key).unwrap_or(now).0]);
            FirstSeenFile::write(&folder.join(FIRST_SEEN), &itemised, rows)?;
        }
        Ok(FirstSeenRecorder { lists, keys: Some(file) })
    }
}

/// Makes the entries whose counts are erased new again, so that they do not look long unused.
pub(super) fn restart_ages(folder: &Path, is_erased: &IsErased) -> io::Result<()> {
    let (path, now) = (folder.join(FIRST_SEEN), Time::now());
    let Some(table) = FirstSeenFile::open(&path)? else { return Ok(()) };
    let restarted =
        |[key, at]: [u64; 2]| match is_erased(StoredItem::Count(EntryKey(key), Time(at).into())) {
            true => [key, now.0],
            false => [key, at],
        };
    FirstSeenFile::write(
        &path,
        &table.header.clone().unwrap_or_default(),
        table.rows(&mut false).map(restarted),
    )
}
