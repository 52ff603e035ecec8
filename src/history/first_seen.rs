//! When each entry was first loaded, so that a new entry is not called unused.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Weak};

use xxhash_rust::xxh3::xxh3_64;

use super::archive::FIRST_SEEN;
use super::event::{IsErased, StoredItem};
use super::frame::SortedFile;
use super::time::Time;
use crate::engine::entry_key;
use crate::index::{IndexError, Layered};
use crate::verdict::EntryKey;

/// A larger list gets no time for each entry. All its entries count as added at its last change.
const MAX_LIST_ENTRIES: u64 = 250_000;
/// The most entries of all lists together that get a time each.
const MAX_ENTRIES: u64 = 1_000_000;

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
    pub(super) fn version_key(&self) -> EntryKey {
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
