//! Reading entries and their history from one state of the store.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::change::{LiveEntry, parse_entry_name};
use super::erasure::Erasures;
use super::error::LiveError;
use super::history::LiveEvent;
use super::memtable::{Edits, MemTable};
use super::row::{self, LEARNED_PREFIX, Row};
use super::state::{ROWS, State};
use super::status::Repair;
use super::store;
use super::timestamp::Timestamp;
use crate::address::Key;

/// The store at one moment. Later changes do not show in it.
pub struct View {
    pub(super) state: Arc<State>,
    pub(super) now: Timestamp,
    /// The repair that was needed, if the view was read from the files.
    pub repair: Option<Repair>,
}

/// Which entries a [`Page`] shows.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Only entries with exactly this `recipient=`.
    pub recipient: Option<Key<'static>>,
    /// Only entries whose line, note or author holds this text, in any case.
    pub text: String,
    /// The [`Page::next`] of the page before.
    pub after: Option<String>,
    pub lists: Lists,
}

/// Which of the store's two lists to show.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Lists {
    /// The entries that people have added
    #[default]
    Live,
    /// The entries that `learn` has made
    Learned,
    Both,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Page {
    pub entries: Vec<LiveEntry>,
    /// Where the next page starts. It is `None` on the last page.
    pub next: Option<String>,
}

/// Returns a test for whether an entry, note or author contains the text. If the text is an entry,
/// its canonical spelling counts too.
fn searcher(text: &str) -> impl Fn([&str; 3]) -> bool + use<> {
    let canonical = parse_entry_name(text).ok().map(|entry| entry.head().to_string());
    let texts: Vec<_> = canonical.into_iter().chain([text.to_lowercase()]).collect();
    let is_empty = text.is_empty();
    move |fields| {
        let holds = |field: String| texts.iter().any(|text| field.contains(text));
        is_empty || fields.into_iter().map(str::to_lowercase).any(holds)
    }
}

impl View {
    /// Reads and verifies the store, whether or not a daemon is running. Returns `None` if there is
    /// none.
    pub fn open(state_dir: &Path) -> Result<Option<Self>, LiveError> {
        let found = store::read(state_dir)?;
        Ok(found.map(|found| Self { repair: found.repair, ..Self::of(Arc::new(found.state)) }))
    }

    pub(super) fn of(state: Arc<State>) -> Self {
        Self { state, now: Timestamp::now(), repair: None }
    }

    fn entry(&self, row: Row) -> Option<LiveEntry> {
        row.at(self.now)?.into_entry()
    }

    /// Up to `limit` entries in force: the general ones in alphabetical order, then each recipient's,
    /// and then the learned ones in the same order.
    pub fn page(&self, filter: &Filter, limit: usize) -> Result<Page, LiveError> {
        let (recipient, after) =
            (filter.recipient.as_ref().map(Key::as_str), filter.after.as_deref());
        let is_past_live = after.is_some_and(|key| key.starts_with(LEARNED_PREFIX));
        let live = self.state.rows_from(recipient.max(after).unwrap_or_default());
        let live = live.take_while(|row| {
            filter.lists != Lists::Learned
                && !is_past_live
                && recipient.is_none_or(|it| row::is_for(&row.key, it))
        });
        let prefix = row::learned_key(&recipient.map(|it| format!("{it}\t")).unwrap_or_default());
        let learned = self.state.rows_from(after.filter(|_| is_past_live).unwrap_or(&prefix));
        let learned =
            learned.take_while(|row| filter.lists != Lists::Live && row.key.starts_with(&prefix));
        let rows = live.filter(|row| !row.is_learned()).chain(learned);
        let is_found = searcher(&filter.text);
        let is_wanted = |top: &LiveEntry| {
            [top].into_iter().chain(&top.covers).any(|it| is_found([&it.entry, &it.note, &it.by]))
        };
        let (mut entries, mut last_key) = (Vec::new(), None);
        for row in rows.filter(|row| Some(&*row.key) != after) {
            let key = row.key.clone();
            if let Some(entry) = self.entry(row).filter(is_wanted) {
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
    pub fn panel_entries(&self, recipient: &Key) -> Vec<LiveEntry> {
        let own = self.state.rows_for(recipient.as_str()).filter(Row::is_from_panel);
        own.filter_map(|row| self.entry(row)).collect()
    }

    /// The entry with the sender and conditions of this line, such as one that a verdict cites.
    /// If staff and a panel have one each, the action decides.
    pub fn get(&self, line: &str) -> Result<Option<LiveEntry>, LiveError> {
        let found = self.rows_of(line)?.filter_map(|row| self.entry(row));
        Ok(found.filter(|one| !one.is_learned).min_by_key(|one| one.entry != line))
    }

    /// Like [`Self::get`], for the list `learned`.
    pub fn get_learned(&self, line: &str) -> Result<Option<LiveEntry>, LiveError> {
        Ok(self.rows_of(line)?.filter(Row::is_learned).find_map(|row| self.entry(row)))
    }

    /// The rows with this line's subject: the staff row, the panel row and the learned one.
    fn rows_of(&self, line: &str) -> Result<impl Iterator<Item = Row>, LiveError> {
        let (key, _) = row::split(&parse_entry_name(line)?, false);
        Ok(row::keys_beside(key).filter_map(|key| self.state.row(&key)))
    }

    /// Whether the entry names a forgotten address, and was not added again. A node of the fleet
    /// goes on citing it until it hears of the erasure.
    pub fn is_erased_entry(&self, line: &str) -> bool {
        // Only a store of a fleet keeps a row for an entry that was added and removed again.
        let is_in_fleet = self.state.meta.cursor.is_some();
        let erased = is_in_fleet.then(|| self.erasures().erased_since(line, Timestamp::FIRST));
        erased.flatten().is_some_and(|erased| {
            !self.rows_of(line).is_ok_and(|mut rows| rows.any(|row| row.stamp > erased))
        })
    }

    /// The first `limit` of [`Self::events`].
    pub fn history(&self, text: &str, limit: usize) -> Vec<LiveEvent> {
        self.events(text).take(limit).collect()
    }

    /// The events whose entry, note, author or change holds the text, newest first.
    pub fn events(&self, text: &str) -> impl Iterator<Item = LiveEvent> {
        let is_found = searcher(text);
        let is_wanted = move |event: &LiveEvent| {
            is_found([&event.entry, &event.note, &event.by])
                || event.change.as_deref() == Some(text)
        };
        self.state.steps().rev().map(|step| step.into_event()).filter(is_wanted)
    }

    pub fn erasures(&self) -> &Erasures {
        &self.state.erasures
    }

    /// Whether the store has ever held all of a fleet's entries.
    pub fn has_synced(&self) -> bool {
        self.state.meta.has_synced
    }

    /// Loads every entry. With `sha1_keys`, mailboxes can be found by their SHA-1 too.
    pub fn memtable(&self, sha1_keys: bool) -> MemTable {
        self.load(sha1_keys, |_| true)
    }

    /// Loads only what can match senders with these keys, which is much quicker. It still scans
    /// every row, since patterns are sorted among the others.
    pub fn memtable_for(&self, keys: impl IntoIterator<Item = String>) -> MemTable {
        let keys = BTreeSet::from_iter(keys);
        self.load(false, |key| row::plain_sender(key).is_none_or(|it| keys.contains(it)))
    }

    fn load(&self, sha1_keys: bool, is_wanted: impl Fn(&str) -> bool) -> MemTable {
        let mut edits = Edits::new(sha1_keys, self.now);
        let pick = |key: &str, value: &str| is_wanted(key).then(|| Row::from_parts(key, value))?;
        self.state.maps[ROWS].scan("", pick).for_each(|row| edits.put(&row));
        MemTable::empty(sha1_keys, self.now).with(&edits)
    }

    /// The edits that bring a memtable to this view's time. They drop what has expired since, or
    /// bring it back if the clock was set back.
    pub(super) fn expiries_since(&self, memtable: &MemTable) -> Option<Edits> {
        let then = memtable.as_of;
        let due = self.state.due_from(then.min(self.now).next());
        let due = due.take_while(|(time, _)| *time <= then.max(self.now));
        let keys: BTreeSet<_> = due.map(|(_, key)| key).collect();
        let (mut edits, mut rows) = (None, self.state.row_reader());
        for row in keys.iter().filter_map(|key| rows(key)) {
            let edits = edits.get_or_insert_with(|| Edits::new(memtable.sha1_keys, self.now));
            edits.take_as_of(&row, then);
            edits.put(&row);
        }
        edits
    }
}
