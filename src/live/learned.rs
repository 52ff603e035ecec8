//! Reading and writing learned entries within one change.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Timestamp;
use super::batch::WriteBatch;
use super::good_mail::GoodMail;
use super::row::{self, LEARNED_PREFIX, Listing, Row};
use crate::address::Key;
use crate::entry::{Entry, Field};

/// The learned entries and the memory of good mail. Reads see the change's own writes.
pub struct Learning<'a> {
    batch: &'a mut WriteBatch,
    by: &'a str,
    pub good_mail: GoodMail,
    /// The keys of the entries that this change has added, renewed or removed.
    written: BTreeSet<String>,
}

impl<'a> Learning<'a> {
    /// Runs `work`, and then writes its changes of the good mail to the batch.
    pub(super) fn run<T>(
        batch: &'a mut WriteBatch,
        by: &'a str,
        work: impl Fn(&mut Self) -> T,
    ) -> T {
        let good_mail = GoodMail::of(batch.state.clone());
        let mut learning = Self { batch, by, good_mail, written: BTreeSet::new() };
        let done = work(&mut learning);
        learning.good_mail.save(learning.batch, by);
        done
    }

    pub fn has(&mut self, entry: &Entry) -> bool {
        let key = row::learned_key(&row::split(entry, false).0);
        self.batch.get(&key).is_some_and(|row| row.in_force(self.batch.now).is_some())
    }

    /// Adds the entry, or renews one that has less than half its time left. Returns whether it did.
    pub fn add(&mut self, entry: &Entry, note: &str, keep: Duration) -> bool {
        let (now, (key, action)) = (self.batch.now, row::split(entry, false));
        let (key, end) = (row::learned_key(&key), now.after(keep));
        let old = self.batch.get(&key);
        let is_fresh = |old: &Listing| old.action == action && old.end() > now.after(keep / 2);
        if old.as_ref().and_then(|row| row.in_force(now)).is_some_and(is_fresh) {
            return false;
        }
        self.written.insert(key.clone());
        // An address that was forgotten can be learned again, whatever the clocks say.
        let added = self.batch.erasures.erased_since(&key, now).map_or(now, Timestamp::next);
        let listing = Some(Listing { added, expires: Some(end), action, note: note.into() });
        self.batch
            .write(Row { listing, needed_until: end, ..Row::removal(key, self.by, now) }, old);
        true
    }

    pub fn remove(&mut self, stored: &LearnedEntry) {
        let (key, old) = (stored.row.key.clone(), self.batch.get(&stored.row.key));
        self.written.insert(key.clone());
        self.batch.write(Row::removal(key, self.by, self.batch.now), old);
    }

    /// The entries of one recipient or, for `None`, of the site.
    pub fn entries_of(&mut self, recipient: Option<&Key>) -> Vec<LearnedEntry> {
        self.entries_under(&row::learned_key(&format!("{}\t", recipient.map_or("", Key::as_str))))
    }

    /// The entries of the site and of all recipients.
    pub fn all_entries(&mut self) -> Vec<LearnedEntry> {
        self.entries_under(LEARNED_PREFIX)
    }

    fn entries_under(&mut self, prefix: &str) -> Vec<LearnedEntry> {
        let (state, now) = (self.batch.state.clone(), self.batch.now);
        let untouched = state.rows_under(prefix).filter(|row| !self.written.contains(&row.key));
        let written = self.written.iter().filter(|key| key.starts_with(prefix));
        let rows = untouched.chain(written.filter_map(|key| self.batch.get(key)));
        rows.filter_map(|row| Some(LearnedEntry { row: row.at(now)? })).collect()
    }
}

/// A stored entry that is in force. It is not parsed, since a lesson goes through all of them.
pub struct LearnedEntry {
    row: Row,
}

impl LearnedEntry {
    /// The entry as a line of a list.
    pub fn line(&self) -> String {
        self.row.line().unwrap_or_default()
    }

    /// The entry's target as it prints, and its field if the line names one.
    pub fn target(&self) -> (Option<Field>, &str) {
        let subject = self.row.subject();
        let head = subject.rsplit_once(" recipient=").map_or(subject, |(head, _)| head);
        Field::split_prefix(head).map_or((None, head), |(field, target)| (Some(field), target))
    }

    /// Whether it is a `DUNNO` that keeps an entry of the site from holding for one recipient.
    pub fn is_exception(&self) -> bool {
        self.row.listing.as_ref().is_some_and(|listing| listing.action == " DUNNO")
    }

    pub fn expires(&self) -> Timestamp {
        self.row.listing.as_ref().map_or(Timestamp::LAST, Listing::end)
    }
}
