//! Reading and writing learned entries within one change.

use std::time::Duration;

use super::Timestamp;
use super::batch::WriteBatch;
use super::good_mail::GoodMail;
use super::row::{self, LEARNED_PREFIX, Listing, Row};
use crate::address::Key;
use crate::entry::Entry;
use crate::list::parse_entry;

/// The learned entries and the memory of good mail. Reads see the change's own writes.
pub struct Learning<'a> {
    batch: &'a mut WriteBatch,
    by: &'a str,
    pub good_mail: GoodMail,
    /// The keys that this change has added.
    new_keys: Vec<String>,
}

fn key_of(entry: &Entry) -> String {
    row::learned_key(&row::split(entry, false).0)
}

impl<'a> Learning<'a> {
    pub(super) fn run<T>(
        batch: &'a mut WriteBatch,
        by: &'a str,
        work: impl Fn(&mut Self) -> T,
    ) -> T {
        let good_mail = GoodMail::of(batch.state.clone());
        let mut learning = Self { batch, by, good_mail, new_keys: Vec::new() };
        let done = work(&mut learning);
        learning.good_mail.save(learning.batch, by);
        done
    }

    pub fn has(&mut self, entry: &Entry) -> bool {
        self.batch.get(&key_of(entry)).is_some_and(|row| row.in_force(self.batch.now).is_some())
    }

    /// Adds the entry, or renews one that has less than half its time left. Tells whether it did.
    pub fn add(&mut self, entry: &Entry, note: &str, keep: Duration) -> bool {
        let (now, (key, action)) = (self.batch.now, row::split(entry, false));
        let (key, end) = (row::learned_key(&key), now.after(keep));
        let old = self.batch.get(&key);
        match old.as_ref().and_then(|row| row.in_force(now)) {
            Some(old) if old.action == action && old.end() > now.after(keep / 2) => return false,
            Some(_) => {}
            None => self.new_keys.push(key.clone()),
        }
        // An address that was forgotten can be learned again, whatever the clocks say.
        let added = self.batch.erasures.erased_since(&key, now).map_or(now, Timestamp::next);
        let listing = Some(Listing { added, expires: Some(end), action, note: note.into() });
        self.batch
            .write(Row { listing, needed_until: end, ..Row::removal(key, self.by, now) }, old);
        true
    }

    pub fn remove(&mut self, entry: &Entry) {
        let key = key_of(entry);
        let old = self.batch.get(&key);
        self.batch.write(Row::removal(key, self.by, self.batch.now), old);
    }

    /// The entries of the site, or of one recipient, each with its expiry.
    pub fn entries_of(&mut self, recipient: Option<&Key>) -> Vec<(Entry<'static>, Timestamp)> {
        self.entries_under(&row::learned_key(&format!("{}\t", recipient.map_or("", Key::as_str))))
    }

    /// Those of the site and of all recipients.
    pub fn all_entries(&mut self) -> Vec<(Entry<'static>, Timestamp)> {
        self.entries_under(LEARNED_PREFIX)
    }

    fn entries_under(&mut self, prefix: &str) -> Vec<(Entry<'static>, Timestamp)> {
        let (state, now) = (self.batch.state.clone(), self.batch.now);
        let stored = state.rows_under(prefix).filter(|row| row.in_force(now).is_some());
        let new = self.new_keys.iter().filter(|key| key.starts_with(prefix)).cloned();
        let entry = |key: String| {
            let row = self.batch.get(&key)?.at(now)?;
            Some((parse_entry(&row.line()?).ok()?, row.listing?.end()))
        };
        stored.map(|row| row.key).chain(new).filter_map(entry).collect()
    }
}
