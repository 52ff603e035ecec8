//! Reading the store.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::path::Path;

use redb::{ReadOnlyDatabase, ReadTransaction, ReadableDatabase, ReadableTable};
use serde::{Deserialize, Serialize};

use super::memtable::Edits;
use super::row::{self, Row};
use super::store::{self, CURSOR, DUE, GENERATION, HISTORY, NUMBERS, ROWS, Store};
use super::{LiveEntry, LiveError, MemTable, Moment, parse_subject};
use crate::address::Key;

/// The store at one moment. Later changes do not show in it.
pub struct View {
    transaction: ReadTransaction,
    pub(super) now: Moment,
    _kept_open: Option<ReadOnlyDatabase>,
}

#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Only entries with exactly this `recipient=`.
    pub recipient: Option<Key<'static>>,
    /// Only those whose entry, note or author holds this, in any case.
    pub text: String,
    /// The [`Page::next`] of the page before.
    pub after: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Page {
    pub entries: Vec<LiveEntry>,
    /// Nothing on the last page.
    pub next: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Deed {
    Added,
    Removed,
}

/// One line of the history.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub at: Moment,
    pub by: String,
    pub deed: Deed,
    pub entry: String,
    #[serde(rename = "final", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_final: bool,
    pub note: String,
    pub expires: Option<Moment>,
    /// How many more entries the same change touched that have no line of their own.
    pub more: u64,
}

/// Whether an entry, note or author holds the text, also if that is an entry in another spelling.
fn searcher(text: &str) -> impl Fn([&str; 3]) -> bool + use<> {
    let canonical = parse_subject(text).ok().map(|entry| entry.head().to_string());
    let texts: Vec<_> = canonical.into_iter().chain([text.to_lowercase()]).collect();
    let is_empty = text.is_empty();
    move |fields| {
        let holds = |field: String| texts.iter().any(|text| field.contains(text));
        is_empty || fields.into_iter().map(str::to_lowercase).any(holds)
    }
}

/// The rows after a key; with a recipient, only its own.
pub(super) fn rows<'a>(
    table: &'a impl ReadableTable<&'static str, &'static str>,
    recipient: Option<&'a str>,
    after: Option<&str>,
) -> Result<impl Iterator<Item = Result<Row, LiveError>> + 'a, LiveError> {
    let prefix = recipient.unwrap_or_default();
    let start = after.filter(|key| *key >= prefix).map_or(Bound::Included(prefix), Bound::Excluded);
    let rows = table.range((start, Bound::Unbounded))?.map(|pair| {
        let (key, value) = pair?;
        parse(key.value(), value.value())
    });
    let is_wanted = move |row: &Row| recipient.is_none_or(|it| row::is_for(&row.key, it));
    Ok(rows.take_while(move |row| row.as_ref().map_or(true, is_wanted)))
}

impl View {
    /// The store as it is now, whether or not a daemon is running. Nothing if there is none.
    pub fn open(state_dir: &Path) -> Result<Option<Self>, LiveError> {
        let Some(database) = store::open_for_reading(state_dir)? else { return Ok(None) };
        let transaction = database.begin_read()?;
        Ok(Some(Self { transaction, now: Moment::now(), _kept_open: Some(database) }))
    }

    pub(super) fn of(store: &Store) -> Result<Self, LiveError> {
        Ok(Self { transaction: store.begin_read()?, now: Moment::now(), _kept_open: None })
    }

    /// Up to `limit` entries in force: the general ones in alphabetical order, then each recipient's.
    pub fn page(&self, filter: &Filter, limit: usize) -> Result<Page, LiveError> {
        let table = self.transaction.open_table(ROWS)?;
        let (recipient, is_found) =
            (filter.recipient.as_ref().map(Key::as_str), searcher(&filter.text));
        let (mut entries, mut last_key) = (Vec::new(), None);
        for row in rows(&table, recipient, filter.after.as_deref())? {
            let row = row?;
            let key = row.key.clone();
            let wanted = |one: &LiveEntry| is_found([&one.entry, &one.note, &one.by]);
            if let Some(entry) = row.into_entry(self.now).filter(wanted) {
                if entries.len() == limit {
                    return Ok(Page { entries, next: last_key });
                }
                entries.push(entry);
                last_key = Some(key);
            }
        }
        Ok(Page { entries, next: None })
    }

    /// The entries that control panels have made for a recipient.
    pub fn of_panels(&self, recipient: &Key) -> Result<Vec<LiveEntry>, LiveError> {
        let table = self.transaction.open_table(ROWS)?;
        let all: Vec<_> =
            rows(&table, Some(recipient.as_str()), None)?.collect::<Result<_, _>>()?;
        let own = all.into_iter().filter(Row::is_panels);
        Ok(own.filter_map(|row| row.into_entry(self.now)).collect())
    }

    /// The entry with the sender and conditions of this line, such as one that a verdict cites.
    /// If staff and a panel have one each, the action decides.
    pub fn get(&self, line: &str) -> Result<Option<LiveEntry>, LiveError> {
        let (key, _) = row::split(&parse_subject(line)?, false);
        let mut found = Vec::new();
        for key in [Some(key.clone()), row::panel_key(&key)].into_iter().flatten() {
            found.extend(self.row(&key)?.and_then(|row| row.into_entry(self.now)));
        }
        Ok(found.into_iter().min_by_key(|one| one.entry != line))
    }

    /// The latest `limit` events whose entry, note or author holds the text, newest first.
    pub fn history(&self, text: &str, limit: usize) -> Result<Vec<Event>, LiveError> {
        let (table, is_found) = (self.transaction.open_table(HISTORY)?, searcher(text));
        let events = table.iter()?.rev().map(|pair| {
            serde_json::from_str::<Event>(pair?.1.value()).map_err(|_| LiveError::damaged())
        });
        let wanted = |event: &Event| is_found([&event.entry, &event.note, &event.by]);
        events.filter(|event| event.as_ref().map_or(true, wanted)).take(limit).collect()
    }

    /// Loads every entry. With `sha1_keys`, mailboxes can be found by their SHA-1 too.
    pub fn memtable(&self, sha1_keys: bool) -> Result<MemTable, LiveError> {
        self.load(sha1_keys, |_| true)
    }

    /// Enough for senders with these keys, and much quicker. Every row is still passed, since
    /// patterns stand among the others.
    pub fn memtable_for(
        &self,
        keys: impl IntoIterator<Item = String>,
    ) -> Result<MemTable, LiveError> {
        let keys = BTreeSet::from_iter(keys);
        self.load(false, |key| row::plain_sender(key).is_none_or(|it| keys.contains(it)))
    }

    fn load(
        &self,
        sha1_keys: bool,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<MemTable, LiveError> {
        let mut edits = Edits::new(sha1_keys, self.now);
        for pair in self.transaction.open_table(ROWS)?.iter()? {
            let (key, value) = pair?;
            let key = key.value();
            if is_wanted(key) {
                edits.put(&parse(key, value.value())?);
            }
        }
        Ok(MemTable::empty(sha1_keys, 0, self.now).with(&edits, self.generation()?))
    }

    /// Takes out what has expired since, or brings back what has not if the clock was set back.
    pub(super) fn expiries_since(&self, memtable: &MemTable) -> Result<Option<Edits>, LiveError> {
        let (then, rows) = (memtable.as_of, self.transaction.open_table(ROWS)?);
        let after = |time: Moment| (time.millis() + 1, "");
        let between = after(then.min(self.now))..after(then.max(self.now));
        let mut edits = None;
        for due in self.transaction.open_table(DUE)?.range(between)? {
            let row = get(&rows, due?.0.value().1)?.ok_or_else(LiveError::damaged)?;
            let edits = edits.get_or_insert_with(|| Edits::new(memtable.sha1_keys, self.now));
            if row.in_force(then).is_some() {
                edits.take(&row);
            }
            edits.put(&row);
        }
        Ok(edits)
    }

    pub(super) fn generation(&self) -> Result<u64, LiveError> {
        store::number(&self.transaction.open_table(NUMBERS)?, GENERATION)
    }

    /// Also those of removed and expired entries.
    pub(super) fn rows_after(
        &self,
        key: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Row>, LiveError> {
        rows(&self.transaction.open_table(ROWS)?, None, key)?.take(limit).collect()
    }

    pub(super) fn row(&self, key: &str) -> Result<Option<Row>, LiveError> {
        get(&self.transaction.open_table(ROWS)?, key)
    }

    pub(super) fn has_rows_due_by(&self, then: Moment) -> Result<bool, LiveError> {
        let due = self.transaction.open_table(DUE)?;
        Ok(due.first()?.is_some_and(|(first, _)| first.value().0 <= then.millis()))
    }

    /// Empty if the store has to be compared with the fleet's.
    pub(super) fn cursor(&self) -> Result<String, LiveError> {
        let table = self.transaction.open_table(CURSOR)?;
        Ok(table.get(())?.map(|cursor| cursor.value().into()).unwrap_or_default())
    }
}

pub(super) fn get(
    table: &impl ReadableTable<&'static str, &'static str>,
    key: &str,
) -> Result<Option<Row>, LiveError> {
    table.get(key)?.map(|value| parse(key, value.value())).transpose()
}

fn parse(key: &str, value: &str) -> Result<Row, LiveError> {
    Row::from_parts(key, value).ok_or_else(LiveError::damaged)
}
