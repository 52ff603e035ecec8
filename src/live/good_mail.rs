//! The memory of good mail: keyed hashes of the values that it held, in a bounded number of rows.
//!
//! The rows have no listing, so version 0.4 takes them for removals and only passes them on.
//!
//! | Key | The row's `by` holds |
//! |---|---|
//! | ` secret\tSECRET` | Who last added good mail |
//! | ` good RECIPIENT\tID BUCKET` | Marks, the oldest first. The recipient is empty for the site |
//! | ` good undo TIME WAY RECIPIENT\tID BUCKET AUTHOR` | An [`UndoRecord`] for that bucket |
//!
//! A mark is a hash and a digit that counts the mails that held the value. `ID` names the secret,
//! since a store that joins a fleet brings its own.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use data_encoding::{BASE64URL_NOPAD, HEXLOWER};
use sha2::{Digest, Sha256};

use super::batch::WriteBatch;
use super::erasure::Erasures;
use super::history::ChangeOrigin;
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
/// How long an undo record or a recipient's row stays after its last change, so that closed
/// mailboxes leave nothing behind.
const KEEP: Duration = Duration::from_hours(365 * 24);
/// Begins the key of an [`UndoRecord`]. No recipient has a blank there, so version 0.5 keeps and
/// shares such a row without reading it.
const UNDO_PREFIX: &str = " good undo ";
/// The highest count. It is never lowered, since the true number is lost.
const MANY: u8 = b'9';

type Hash = [u8; HASH_CHARS];

#[derive(Clone, Copy)]
struct Mark {
    hash: Hash,
    /// An ASCII digit.
    count: u8,
}

/// The marks of one row.
#[derive(Default)]
struct Bucket {
    marks: Vec<Mark>,
    is_changed: bool,
}

impl Bucket {
    /// Adds to a mark's count, and makes the mark the newest. Past `capacity`, the oldest go.
    fn raise(&mut self, hash: Hash, amount: u8, capacity: usize) {
        let position = self.marks.iter().position(|mark| mark.hash == hash);
        let old = position.map_or(b'0', |at| self.marks.remove(at).count);
        self.marks.push(Mark { hash, count: old.saturating_add(amount).min(MANY) });
        self.marks.drain(..self.marks.len().saturating_sub(capacity));
        self.is_changed = true;
    }

    /// Subtracts from a mark's count, unless that is [`MANY`]. Returns whether it did.
    fn lower(&mut self, hash: Hash, amount: u8) -> bool {
        let found = self.marks.iter_mut().find(|mark| mark.hash == hash && mark.count < MANY);
        let Some(mark) = found else { return false };
        mark.count = mark.count.saturating_sub(amount);
        self.marks.retain(|mark| mark.count > b'0');
        self.is_changed = true;
        true
    }

    fn remove(&mut self, hash: Hash) {
        let count = self.marks.len();
        self.marks.retain(|mark| mark.hash != hash);
        self.is_changed |= self.marks.len() < count;
    }
}

/// What one change did to the counts of one bucket, so that `undo` can reverse it. The history
/// cannot hold that, since its steps are about entries.
///
/// The record's row holds marks whose counts are the amounts. It is emptied when it is undone.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct UndoRecord {
    bucket_key: String,
    way: Way,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Way {
    Lowered,
    Raised,
}

impl UndoRecord {
    fn key(&self, origin: &ChangeOrigin) -> String {
        let way = if self.way == Way::Lowered { "lowered" } else { "raised" };
        let bucket = &self.bucket_key[MARKS_PREFIX.len()..];
        format!("{UNDO_PREFIX}{} {way} {bucket} {}", origin.at.millis(), origin.by)
    }

    fn parse(key: &str) -> Option<(ChangeOrigin, Self)> {
        let (at, rest) = key.strip_prefix(UNDO_PREFIX)?.split_once(' ')?;
        let (way, rest) = rest.split_once(' ')?;
        let (recipient, rest) = rest.split_once('\t')?;
        let (id, rest) = rest.split_once(' ')?;
        let (bucket, by) = rest.split_once(' ')?;
        let origin = ChangeOrigin { at: Timestamp::from_millis(at.parse().ok()?), by: by.into() };
        let way = if way == "lowered" { Way::Lowered } else { Way::Raised };
        Some((
            origin,
            Self { bucket_key: format!("{MARKS_PREFIX}{recipient}\t{id} {bucket}"), way },
        ))
    }
}

/// The memory of the site (`None` as a recipient) and of each recipient, with unsaved changes.
pub struct GoodMail {
    state: Arc<State>,
    /// The keys of the hashes. New marks are made with the first.
    secrets: Vec<String>,
    /// The rows that have been read, by their keys.
    buckets: HashMap<String, Bucket>,
    /// What this change has done to the counts, other than by [`Self::add`].
    undo_records: BTreeMap<UndoRecord, Bucket>,
    /// Whether [`Self::add`] was called.
    has_grown: bool,
}

fn marks_in(row: &Row) -> impl Iterator<Item = Mark> {
    let marks = row.by.as_bytes().as_chunks::<{ HASH_CHARS + 1 }>().0;
    marks.iter().map(|&[hash @ .., count]| Mark { hash, count })
}

fn prefix_of(recipient: Option<&Key>) -> String {
    format!("{MARKS_PREFIX}{}\t", recipient.map_or("", Key::as_str))
}

fn is_of_site(bucket_key: &str) -> bool {
    bucket_key.strip_prefix(MARKS_PREFIX).is_some_and(|rest| rest.starts_with('\t'))
}

fn capacity_of(bucket_key: &str) -> usize {
    if is_of_site(bucket_key) { MARKS_PER_SITE_BUCKET } else { MARKS_PER_RECIPIENT }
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
        Self {
            state,
            secrets,
            buckets: HashMap::new(),
            undo_records: BTreeMap::new(),
            has_grown: false,
        }
    }

    fn bucket(&mut self, key: String) -> &mut Bucket {
        self.buckets.entry(key).or_insert_with_key(|key| Bucket {
            marks: self.state.row(key).iter().flat_map(marks_in).collect(),
            is_changed: false,
        })
    }

    /// The result of [`locate`] for each secret.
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

    /// Counts one more mail that held the text.
    pub fn add(&mut self, recipient: Option<&Key>, text: &str) {
        if self.secrets.is_empty() {
            let mut secret = [0; 20];
            getrandom::fill(&mut secret).expect("the system has random numbers");
            self.secrets.push(HEXLOWER.encode(&secret));
        }
        self.has_grown = true;
        let (key, hash) = locate(&self.secrets[0], recipient, text);
        let capacity = capacity_of(&key);
        self.bucket(key).raise(hash, 1, capacity);
    }

    /// Reverses one [`Self::add`]. The text stays if other mail held it too.
    pub fn take_back(&mut self, recipient: Option<&Key>, text: &str) {
        for (bucket_key, hash) in self.places(recipient, text) {
            self.adjust(UndoRecord { bucket_key, way: Way::Lowered }, hash, 1);
        }
    }

    /// Changes a count as the record says, and notes that for `undo`.
    fn adjust(&mut self, record: UndoRecord, hash: Hash, amount: u8) {
        let bucket = self.bucket(record.bucket_key.clone());
        if record.way == Way::Raised {
            bucket.raise(hash, amount, capacity_of(&record.bucket_key));
        } else if !bucket.lower(hash, amount) {
            return;
        }
        self.undo_records.entry(record).or_default().raise(hash, amount, usize::MAX);
    }

    /// Gives back the good mail that a change took back, or the reverse if the change was an undo.
    pub(super) fn undo(&mut self, change: &ChangeOrigin) {
        let state = self.state.clone();
        for row in state.rows_under(&format!("{UNDO_PREFIX}{} ", change.at.millis())) {
            let record = UndoRecord::parse(&row.key).filter(|(origin, _)| origin == change);
            let Some((_, UndoRecord { bucket_key, way })) = record else { continue };
            let way = if way == Way::Lowered { Way::Raised } else { Way::Lowered };
            for Mark { hash, count } in marks_in(&row) {
                let reverse = UndoRecord { bucket_key: bucket_key.clone(), way };
                self.adjust(reverse, hash, count.saturating_sub(b'0'));
            }
            self.buckets.insert(row.key, Bucket { marks: Vec::new(), is_changed: true });
        }
    }

    /// Each recipient whose saved good mail has shown one of the texts, with that text's position.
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
            // The key of an undo record fails here.
            let Ok(recipient) = Key::parse(name) else { continue };
            let shown = marks_in(&row).filter_map(|mark| positions.get(&mark.hash)).flatten();
            found.extend(shown.map(|&position| (recipient.clone().into_owned(), position)));
        }
        found
    }

    /// Takes an address out of every row. The mailbox's own rows go with its erasure.
    pub(super) fn forget(&mut self, mailbox: &Key) {
        let places = self.places(None, mailbox.as_str());
        let (state, own) = (self.state.clone(), Erasures::of(mailbox));
        for row in state.rows_under(MARKS_PREFIX) {
            for (_, hash) in &places {
                if marks_in(&row).any(|mark| mark.hash == *hash) && !own.are_named_in(&row.key) {
                    self.bucket(row.key.clone()).remove(*hash);
                }
            }
        }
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
        let origin = ChangeOrigin { at: now, by: by.into() };
        let records = self.undo_records.into_iter().map(|(it, marks)| (it.key(&origin), marks));
        for (key, bucket) in self.buckets.into_iter().chain(records).filter(|it| it.1.is_changed) {
            let bytes = bucket.marks.iter().flat_map(|it| it.hash.into_iter().chain([it.count]));
            let end = if is_of_site(&key) { Timestamp::LAST } else { now.after(KEEP) };
            write(key, &bytes.map(char::from).collect::<String>(), end);
        }
    }
}

impl State {
    /// The changes that have taken back good mail or given it back, once for each bucket.
    pub(super) fn good_mail_changes(&self) -> impl Iterator<Item = ChangeOrigin> {
        self.rows_under(UNDO_PREFIX).filter_map(|row| Some(UndoRecord::parse(&row.key)?.0))
    }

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

/// Adds the good-mail rows of a backup that the store lacks.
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
