//! When each entry was first loaded, so that a new one is not taken for long unused.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::archive::FIRST_SEEN;
use super::frame::Table;
use super::recorder::History;
use super::time::Time;
use crate::engine::entry_key;
use crate::index::{IndexError, Layered};
use crate::verdict::EntryKey;

/// Of a larger list, only the time of the list itself is kept.
const MAX_LIST_ENTRIES: u64 = 250_000;
const MAX_ENTRIES: u64 = 1_000_000;

/// A list that is kept in an index.
pub struct ListTable {
    pub name: Arc<str>,
    pub table: Arc<Layered>,
}

/// The header names the lists of which it has every entry. A row is a key and a time.
type Stored = Table<Vec<String>, 2>;

#[derive(Default)]
pub(super) struct FirstSeen {
    itemised: Vec<String>,
    times: HashMap<EntryKey, Time>,
}

fn key_of_list(name: &str) -> EntryKey {
    EntryKey(xxh3_64(name.as_bytes()))
}

impl FirstSeen {
    /// What is damaged counts as new, which makes nothing look unused.
    pub fn read(folder: &Path) -> io::Result<Self> {
        let Some(table) = Stored::open(&folder.join(FIRST_SEEN))? else {
            return Ok(Self::default());
        };
        let times = table.rows(&mut false).map(|[key, at]| (EntryKey(key), Time(at))).collect();
        Ok(Self { itemised: table.header.unwrap_or_default(), times })
    }

    pub fn knows_entries_of(&self, list: &str) -> bool {
        self.itemised.iter().any(|name| name == list)
    }

    /// Nothing if the daemon has not loaded it yet.
    pub fn of_list(&self, list: &str) -> Option<Time> {
        self.times.get(&key_of_list(list)).copied()
    }

    pub fn of_entry(&self, key: EntryKey) -> Option<Time> {
        self.times.get(&key).copied()
    }
}

/// Notes the present time for lists and entries that are new, and forgets those that have gone.
pub fn note_entries(history: &History, lists: &[ListTable]) -> io::Result<()> {
    let mut room = MAX_ENTRIES.min(history.status().max_bytes / 8 / size_of::<[u64; 2]>() as u64);
    let (mut keys, mut itemised) = (Vec::new(), Vec::new());
    // The smallest first, so that feeds leave room for the lists that people prune.
    let mut lists: Vec<_> = lists.iter().collect();
    lists.sort_by_key(|list| list.table.summary().entries);
    for ListTable { name, table } in lists {
        keys.push(key_of_list(name));
        if table.summary().entries <= room.min(MAX_LIST_ENTRIES) {
            room -= table.summary().entries;
            let walked = table.for_each(|record| {
                keys.push(entry_key(name, &record.entry));
                Ok::<_, IndexError>(())
            });
            walked.map_err(io::Error::other)?;
            itemised.push(name.to_string());
        }
    }
    keys.sort_unstable();
    keys.dedup();
    history.with_writer(|writer| {
        let (old, now) = (FirstSeen::read(&writer.folder)?, Time::now());
        if old.times.len() == keys.len() && keys.iter().all(|key| old.times.contains_key(key)) {
            return Ok(());
        }
        let rows = keys.iter().map(|&key| [key.0, old.of_entry(key).unwrap_or(now).0]);
        Stored::write(&writer.folder.join(FIRST_SEEN), &itemised, rows)
    })
}
