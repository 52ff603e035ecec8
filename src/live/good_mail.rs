//! What good mail has shown, as keyed hashes in a bounded number of rows.
//!
//! The rows have no listing, so version 0.4 takes them for removals and only passes them on.
//!
//! | Key | In place of the author |
//! |---|---|
//! | ` secret\tSECRET` | Who last added good mail |
//! | ` good RECIPIENT\tID BUCKET` | Marks, the oldest first. The recipient is empty for the site |
//!
//! A mark is a hash and a digit that counts the mails that have shown it. `ID` names the secret:
//! a store that joins a fleet brings its own.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use data_encoding::{BASE64URL_NOPAD, HEXLOWER};
use sha2::{Digest, Sha256};

use super::batch::WriteBatch;
use super::row::{MARKS_PREFIX, Row, SECRET_PREFIX, is_memory};
use super::state::State;
use super::{Timestamp, View};
use crate::address::Key;

const ID_DIGITS: usize = 6;
const HASH_CHARS: usize = 8;
const SITE_BUCKETS: u16 = 2048;
const MARKS_PER_SITE_BUCKET: usize = 128;
/// A recipient has one bucket.
const MARKS_PER_RECIPIENT: usize = 1024;
/// After a recipient's last good mail, so that closed mailboxes leave nothing behind.
const RECIPIENT_KEEP: Duration = Duration::from_hours(365 * 24);
/// A count that has reached this stays.
const MANY: u8 = b'9';

type Hash = [u8; HASH_CHARS];

#[derive(Clone, Copy)]
struct Mark {
    hash: Hash,
    count: u8,
}

#[derive(Default)]
struct Bucket {
    marks: Vec<Mark>,
    is_changed: bool,
}

/// The memory of the site (`None` as a recipient) and of each recipient, with unsaved changes.
pub struct GoodMail {
    state: Arc<State>,
    /// New marks are made with the first.
    secrets: Vec<String>,
    buckets: HashMap<String, Bucket>,
    has_grown: bool,
}

fn marks_in(row: &Row) -> impl Iterator<Item = Mark> {
    let marks = row.by.as_bytes().as_chunks::<{ HASH_CHARS + 1 }>().0;
    marks.iter().map(|&[hash @ .., count]| Mark { hash, count })
}

fn prefix_of(recipient: Option<&Key>) -> String {
    format!("{MARKS_PREFIX}{}\t", recipient.map_or("", Key::as_str))
}

/// The key of the row that would hold a text's mark, and the hash in that mark.
fn locate(secret: &str, recipient: Option<&Key>, text: &str) -> (String, Hash) {
    let digest = Sha256::new().chain_update(secret).chain_update(text).finalize();
    let mut hash = [0; HASH_CHARS];
    BASE64URL_NOPAD.encode_mut(&digest[..6], &mut hash);
    let bucket = u16::from_be_bytes([digest[6], digest[7]]) % SITE_BUCKETS;
    let (id, bucket) = (&secret[..ID_DIGITS], if recipient.is_some() { 0 } else { bucket });
    (format!("{}{id} {bucket:03x}", prefix_of(recipient)), hash)
}

impl GoodMail {
    pub(super) fn of(state: Arc<State>) -> Self {
        let secrets = state.rows_under(SECRET_PREFIX).map(|row| row.subject().to_owned());
        let secrets = secrets.filter(|it| it.len() > ID_DIGITS && it.is_ascii()).collect();
        Self { state, secrets, buckets: HashMap::new(), has_grown: false }
    }

    fn bucket(&mut self, key: String) -> &mut Bucket {
        self.buckets.entry(key).or_insert_with_key(|key| Bucket {
            marks: self.state.row(key).iter().flat_map(marks_in).collect(),
            is_changed: false,
        })
    }

    fn places(&self, recipient: Option<&Key>, text: &str) -> Vec<(String, Hash)> {
        self.secrets.iter().map(|secret| locate(secret, recipient, text)).collect()
    }

    /// Whether no good mail has been learned and saved.
    pub fn is_empty(&self, recipient: Option<&Key>) -> bool {
        let has_marks = |row: Row| match self.buckets.get(&row.key) {
            Some(bucket) => !bucket.marks.is_empty(),
            None => !row.by.is_empty(),
        };
        !self.state.rows_under(&prefix_of(recipient)).any(has_marks)
    }

    pub fn has(&mut self, recipient: Option<&Key>, text: &str) -> bool {
        let mut places = self.places(recipient, text).into_iter();
        places.any(|(key, hash)| self.bucket(key).marks.iter().any(|mark| mark.hash == hash))
    }

    /// In a full bucket it takes the place of the mark that was shown longest ago.
    pub fn add(&mut self, recipient: Option<&Key>, text: &str) {
        if self.secrets.is_empty() {
            let mut secret = [0; 20];
            getrandom::fill(&mut secret).expect("the system has random numbers");
            self.secrets.push(HEXLOWER.encode(&secret));
        }
        self.has_grown = true;
        let (key, hash) = locate(&self.secrets[0], recipient, text);
        let Bucket { marks, is_changed } = self.bucket(key);
        let old = marks.iter().position(|mark| mark.hash == hash).map(|at| marks.remove(at));
        marks.push(Mark { hash, count: old.map_or(b'1', |old| old.count.min(MANY - 1) + 1) });
        let room = if recipient.is_some() { MARKS_PER_RECIPIENT } else { MARKS_PER_SITE_BUCKET };
        marks.drain(..marks.len().saturating_sub(room));
        *is_changed = true;
    }

    /// Undoes one [`Self::add`]. The text stays if other mail has shown it too.
    pub fn take_back(&mut self, recipient: Option<&Key>, text: &str) {
        self.lower(
            recipient,
            text,
            |count| if count < MANY { count.saturating_sub(1) } else { count },
        );
    }

    fn lower(&mut self, recipient: Option<&Key>, text: &str, lower: fn(u8) -> u8) {
        for (key, hash) in self.places(recipient, text) {
            let Bucket { marks, is_changed } = self.bucket(key);
            if let Some(mark) = marks.iter_mut().find(|mark| mark.hash == hash) {
                (mark.count, *is_changed) = (lower(mark.count), true);
                marks.retain(|mark| mark.count > b'0');
            }
        }
    }

    /// Each recipient whose saved memory has one of the texts, with that text's position.
    pub fn recipients_who_have(&self, texts: &[String]) -> Vec<(Key<'static>, usize)> {
        let mut positions = HashMap::<Hash, Vec<usize>>::new();
        for (position, text) in texts.iter().enumerate() {
            for (_, hash) in self.places(None, text) {
                positions.entry(hash).or_default().push(position);
            }
        }
        // The site's rows, with a tab after the prefix, come first.
        let rows = self.state.rows_from(&format!("{MARKS_PREFIX}\n"));
        let mut found = Vec::new();
        for row in rows.take_while(|row| row.key.starts_with(MARKS_PREFIX)) {
            let name = row.key[MARKS_PREFIX.len()..].split('\t').next().unwrap_or_default();
            let Ok(recipient) = Key::parse(name) else { continue };
            let shown = marks_in(&row).filter_map(|mark| positions.get(&mark.hash)).flatten();
            found.extend(shown.map(|&position| (recipient.clone().into_owned(), position)));
        }
        found
    }

    /// Takes an address out of everybody's memory. Its own memory goes with the erasure.
    pub(super) fn forget(&mut self, mailbox: &Key) {
        let holders = self.recipients_who_have(&[mailbox.to_string()]);
        let others = holders.iter().map(|(key, _)| Some(key)).filter(|it| *it != Some(mailbox));
        others.chain([None]).for_each(|recipient| self.lower(recipient, mailbox.as_str(), |_| 0));
    }

    pub(super) fn save(self, batch: &mut WriteBatch, by: &str) {
        let now = batch.now;
        let mut write = |key: String, text: &str, needed_until| {
            let old = batch.get(&key);
            batch.write(Row { needed_until, ..Row::removal(key, text, now) }, old);
        };
        if self.has_grown {
            write(format!("{SECRET_PREFIX}{}", self.secrets[0]), by, Timestamp::LAST);
        }
        for (key, bucket) in self.buckets.into_iter().filter(|(_, bucket)| bucket.is_changed) {
            let bytes = bucket.marks.iter().flat_map(|it| it.hash.into_iter().chain([it.count]));
            let is_sites = key.starts_with(&prefix_of(None));
            let end = if is_sites { Timestamp::LAST } else { now.after(RECIPIENT_KEEP) };
            write(key, &bytes.map(char::from).collect::<String>(), end);
        }
    }
}

impl State {
    /// When this author added good mail, if nobody else has since.
    pub(super) fn good_mail_added_by(&self, by: &str) -> Option<Timestamp> {
        self.rows_under(SECRET_PREFIX).filter(|row| row.by == by).map(|row| row.stamp).max()
    }
}

impl View {
    pub fn good_mail(&self) -> GoodMail {
        GoodMail::of(self.state.clone())
    }

    /// The memory's rows, for a backup.
    pub fn good_mail_rows(&self) -> Vec<String> {
        let rows = self.state.rows_under(MARKS_PREFIX).chain(self.state.rows_under(SECRET_PREFIX));
        rows.map(|row| row.to_wire()).collect()
    }
}

/// Adds those rows of a backup that the store lacks.
pub(super) fn restore(batch: &mut WriteBatch, rows: &[String]) {
    let rows = rows.iter().filter_map(|line| Row::from_wire(line));
    let rows = rows.filter(|row| is_memory(&row.key) && row.listing.is_none());
    let missing = rows.filter(|row| batch.get(&row.key).is_none()).collect();
    let origin = batch.origin.clone();
    batch.merge_all(vec![(origin, missing)]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_memory_drops_its_oldest_marks_and_nobody_elses() {
        let (mut memory, ann) = (GoodMail::of(Arc::default()), Key::parse("ann@a.test").unwrap());
        memory.add(None, "site");
        for number in 0..=MARKS_PER_RECIPIENT {
            memory.add(Some(&ann), &number.to_string());
            memory.add(Some(&ann), "often");
        }
        assert!(memory.has(None, "site") && !memory.has(None, "often"));
        assert_eq!(["1", "2", "often"].map(|it| memory.has(Some(&ann), it)), [false, true, true]);
    }
}
