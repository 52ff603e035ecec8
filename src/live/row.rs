//! The stored form of one entry, which is the same in the store and on the fleet's server.

use std::fmt::{self, Write};

use super::change::LiveEntry;
use super::sorted_map::SEPARATOR;
use super::timestamp::Timestamp;
use crate::address::Key;
use crate::entry::{Effect, Entry};

pub const MAX_ENTRY_BYTES: usize = 16 * 1024;
/// The length of a [`Row::value`] without its author, if it has no expiry and no note.
const USUAL_VALUE_BYTES: usize = 40;
/// Begins the name of every author who acts through a control panel. No user's name has a blank.
pub const PANEL_AUTHOR: &str = "panel ";
/// Follows the recipient in a panel's keys, so that staff and panel can each name one sender.
const PANEL_MARK: &str = " panel";
/// Begins the action of a final entry. Older nodes take it for a condition that they do not know,
/// and leave the entry out.
const FINAL_MARK: &str = " final=yes";
/// Begins the key of an erasure. Older nodes take its row for a removal, and pass it on.
pub const ERASURE_PREFIX: &str = "\terased ";
/// Begins the key of a learned entry. No recipient begins with a blank.
pub const LEARNED_PREFIX: &str = " learned ";
/// Begins the key of a row that holds the secret for hashing good mail.
pub const SECRET_PREFIX: &str = " secret\t";
/// Begins the key of a row that holds hashes of good mail.
pub const MARKS_PREFIX: &str = " good ";
/// Takes the place of the tabs before a learned entry's listing. Version 0.4 reads all that as the
/// author of a removal, so it passes the row on, and neither applies nor shows it.
const LEARNED_MARK: char = '\x1c';
/// Stands before each field of the covered entries. They follow the note, which older nodes pass
/// on as it is.
const COVER_MARK: char = '\x1f';
/// Stands between the rows in a step of the history.
pub const FIELD_SEPARATOR: char = '\x1e';

/// The latest version of one entry, or a record of its removal. No field holds a control character,
/// so tabs can separate fields and line ends can separate rows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    /// The recipient if there is one, perhaps [`PANEL_MARK`], a tab, and the entry without its action.
    pub key: String,
    /// When the row was written. Of two rows with one key, the later wins.
    pub stamp: Timestamp,
    /// When this row and all that it replaced have expired. Until then it is needed to keep an
    /// older row, from a backup for instance, from counting again.
    pub needed_until: Timestamp,
    pub by: String,
    /// `None` if the entry was removed.
    pub listing: Option<Listing>,
    /// The listings that come back in force when `listing` expires, each with its author. Each
    /// lasts longer than the one before.
    pub covered: Vec<(String, Listing)>,
}

/// What a row says about its entry: the action, the note and the period.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Listing {
    pub added: Timestamp,
    pub expires: Option<Timestamp>,
    /// What follows the conditions, with its leading blank, and perhaps [`FINAL_MARK`] before it.
    pub action: String,
    pub note: String,
}

impl Listing {
    pub fn is_final(&self) -> bool {
        self.action.starts_with(FINAL_MARK)
    }

    /// When the listing expires, or [`Timestamp::LAST`] if never.
    pub fn end(&self) -> Timestamp {
        self.expires.unwrap_or(Timestamp::LAST)
    }

    /// The action, without the mark of a final entry.
    pub fn plain_action(&self) -> &str {
        self.action.strip_prefix(FINAL_MARK).unwrap_or(&self.action)
    }

    pub fn line(&self, subject: &str) -> String {
        [subject, self.plain_action()].concat()
    }

    fn write(&self, text: &mut String, separator: char) {
        let (added, end) = (self.added.millis(), Deadline(self.end()));
        for field in [&added as &dyn fmt::Display, &end, &self.action, &self.note] {
            _ = write!(text, "{separator}{field}");
        }
    }

    fn parse<'a>(fields: &mut impl Iterator<Item = &'a str>) -> Option<Self> {
        Some(Self {
            added: parse_time(fields.next()?)?,
            expires: Some(parse_time(fields.next()?)?).filter(|&end| end < Timestamp::LAST),
            action: fields.next()?.into(),
            note: fields.next()?.into(),
        })
    }
}

fn parse_time(text: &str) -> Option<Timestamp> {
    if text.is_empty() {
        Some(Timestamp::LAST)
    } else {
        text.parse().ok().map(Timestamp::from_millis)
    }
}

/// Whether the key belongs to the memory of good mail, and not to an entry.
pub fn is_memory(key: &str) -> bool {
    key.starts_with(MARKS_PREFIX) || key.starts_with(SECRET_PREFIX)
}

/// What a [`Listing::action`] begins with.
pub fn final_mark(is_final: bool) -> &'static str {
    if is_final { FINAL_MARK } else { "" }
}

/// Whether the key is that of an entry with this recipient. Such keys stand together, and begin
/// with the recipient.
pub fn is_for(key: &str, recipient: &str) -> bool {
    let rest = key.strip_prefix(recipient).unwrap_or_default();
    rest.strip_prefix(PANEL_MARK).unwrap_or(rest).starts_with('\t')
}

/// Turns a staff key into the key of a control panel's entry with the same subject. `None` if it
/// names no recipient.
pub fn panel_key(key: &str) -> Option<String> {
    let (recipient, subject) = key.split_once('\t').filter(|it| !it.0.is_empty())?;
    Some([recipient, PANEL_MARK, "\t", subject].concat())
}

/// Turns a staff key into the key of the learned entry with the same subject.
pub fn learned_key(key: &str) -> String {
    [LEARNED_PREFIX, key].concat()
}

/// The staff key, followed by the panel key and the learned key with the same subject.
pub fn keys_beside(key: String) -> impl Iterator<Item = String> {
    let others = [panel_key(&key), Some(learned_key(&key))];
    [key].into_iter().chain(others.into_iter().flatten())
}

/// Splits an entry into its row's key, as staff store it, and its [`Listing::action`].
pub fn split(entry: &Entry, is_final: bool) -> (String, String) {
    let recipient = entry.conditions.recipient.as_ref().map_or("", Key::as_str);
    let key = format!("{recipient}\t{}{}", entry.head(), entry.conditions);
    let mut action = String::from(final_mark(is_final));
    if entry.effect != Effect::Listed {
        let subject_bytes = key.len() - recipient.len() - 1;
        action += &entry.to_string()[subject_bytes..];
    }
    (key, action)
}

/// The address or domain that the row with this key lists, if that is all that it says. Returns
/// `None` for patterns, hashes, quoted names, other fields and entries with conditions.
pub fn plain_sender(key: &str) -> Option<&str> {
    let subject = key.strip_prefix(LEARNED_PREFIX).unwrap_or(key).strip_prefix('\t')?;
    let is_plain = !subject.bytes().any(|byte| b" *?/\"<:".contains(&byte))
        && subject.bytes().any(|byte| b".@".contains(&byte))
        && !subject.ends_with(|c: char| c == '.' || c.is_ascii_digit());
    is_plain.then(|| subject.trim_start_matches(['@', '.']))
}

impl Row {
    pub fn removal(key: String, by: &str, now: Timestamp) -> Self {
        Self {
            key,
            stamp: now,
            needed_until: now,
            by: by.into(),
            listing: None,
            covered: Vec::new(),
        }
    }

    pub fn is_erasure(&self) -> bool {
        self.listing.is_none() && self.key.starts_with(ERASURE_PREFIX)
    }

    /// When the row's texts were first written. It can be before `stamp`, which a restore or an
    /// undo renews.
    pub fn written(&self) -> Timestamp {
        self.listing.as_ref().map_or(self.stamp, |listing| listing.added.min(self.stamp))
    }

    /// The free texts, which may name an address: authors, replies and notes.
    pub fn texts_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let (authors, covered): (Vec<_>, Vec<_>) =
            self.covered.iter_mut().map(|(by, it)| (by, it)).unzip();
        let listings = self.listing.iter_mut().chain(covered);
        listings.flat_map(|it| [&mut it.action, &mut it.note]).chain(authors).chain([&mut self.by])
    }

    /// The listing and those that it covers, each with its author.
    pub fn layers(&self) -> impl Iterator<Item = (&str, &Listing)> {
        let top = self.listing.iter().map(|listing| (&*self.by, listing));
        top.chain(self.covered.iter().map(|(by, listing)| (&**by, listing)))
    }

    /// Whether the two rows hold the same listings, or both hold none.
    pub fn have_same_listings(one: &Option<Self>, other: &Option<Self>) -> bool {
        one.iter().flat_map(Self::layers).eq(other.iter().flat_map(Self::layers))
    }

    /// The row without its top layer, or `None` if that was the only one.
    pub fn uncovered(mut self) -> Option<Self> {
        let (by, listing) = (!self.covered.is_empty()).then(|| self.covered.remove(0))?;
        Some(Self { by, listing: Some(listing), ..self })
    }

    /// The row without the layers that have expired, or `None` if all have.
    pub fn at(mut self, now: Timestamp) -> Option<Self> {
        while self.listing.as_ref()?.expires.is_some_and(|end| end <= now) {
            self = self.uncovered()?;
        }
        Some(self)
    }

    /// The entry without its action.
    pub fn subject(&self) -> &str {
        self.key.split_once('\t').map_or("", |(_, subject)| subject)
    }

    /// The entry as a line of a list. `None` for a removal.
    pub fn line(&self) -> Option<String> {
        Some(self.listing.as_ref()?.line(self.subject()))
    }

    pub fn is_learned(&self) -> bool {
        self.key.starts_with(LEARNED_PREFIX)
    }

    pub fn has_panel_key(&self) -> bool {
        self.key.split_once('\t').is_some_and(|(owner, _)| owner.ends_with(PANEL_MARK))
    }

    /// Whether a control panel made the entry. Version 0.2 stored those under staff keys, where
    /// only the author tells.
    pub fn is_from_panel(&self) -> bool {
        self.has_panel_key()
            || self.by.starts_with(PANEL_AUTHOR) && !self.key.starts_with(['\t', ' '])
    }

    /// The first listing that has not expired.
    pub fn in_force(&self, now: Timestamp) -> Option<&Listing> {
        self.layers().map(|(_, listing)| listing).find(|it| it.expires.is_none_or(|end| now < end))
    }

    pub fn into_entry(self) -> Option<LiveEntry> {
        let mut entries = self.layers().map(|(by, listing)| LiveEntry {
            entry: listing.line(self.subject()),
            is_final: listing.is_final(),
            is_learned: self.is_learned(),
            note: listing.note.clone(),
            expires: listing.expires,
            by: by.into(),
            added: Some(listing.added),
            covers: Vec::new(),
        });
        let top = entries.next()?;
        Some(LiveEntry { covers: entries.collect(), ..top })
    }

    /// The times at which the row's layers expire, and at which it is no longer needed.
    pub fn due_times(&self) -> impl Iterator<Item = Timestamp> {
        let ends = self.layers().map(|(_, listing)| listing.end());
        ends.chain([self.needed_until]).filter(|&time| time < Timestamp::LAST)
    }

    /// Merges two versions of a row. The result does not depend on order, grouping or repetition,
    /// so all nodes arrive at the same row.
    pub fn merged(self, other: &Self) -> Self {
        let needed_until = self.needed_until.max(other.needed_until);
        let wins = (self.stamp, &self.listing, &self.covered, &self.by)
            >= (other.stamp, &other.listing, &other.covered, &other.by);
        Self { needed_until, ..if wins { self } else { other.clone() } }
    }

    /// Encodes all of the row but its key.
    pub fn value(&self) -> String {
        let mut text = String::with_capacity(USUAL_VALUE_BYTES + self.by.len());
        _ = write!(text, "{}\t{}\t{}", self.stamp.millis(), Deadline(self.needed_until), self.by);
        let separator = if self.is_learned() { LEARNED_MARK } else { '\t' };
        self.listing.iter().for_each(|listing| listing.write(&mut text, separator));
        for (by, listing) in &self.covered {
            _ = write!(text, "{COVER_MARK}{by}");
            listing.write(&mut text, COVER_MARK);
        }
        text
    }

    /// Decodes a key and a [`Self::value`]. `None` if the value is malformed.
    pub fn from_parts(key: &str, value: &str) -> Option<Self> {
        let (top, below) = value.split_once(COVER_MARK).unzip();
        let mut fields = top.unwrap_or(value).split(['\t', LEARNED_MARK]).peekable();
        let (stamp, needed_until) = (parse_time(fields.next()?)?, parse_time(fields.next()?)?);
        let mut row = Self { needed_until, ..Self::removal(key.into(), fields.next()?, stamp) };
        if fields.peek().is_some() {
            row.listing = Some(Listing::parse(&mut fields)?);
            let mut fields = below.into_iter().flat_map(|below| below.split(COVER_MARK));
            while let Some(by) = fields.next() {
                row.covered.push((by.into(), Listing::parse(&mut fields)?));
            }
        }
        Some(row)
    }

    /// Encodes key and value as one line, for the fleet's server.
    pub fn to_wire(&self) -> String {
        [&self.key, "\t", &self.value()].concat()
    }

    pub fn from_wire(line: &str) -> Option<Self> {
        if line.contains(['\n', SEPARATOR, FIELD_SEPARATOR]) {
            return None;
        }
        let (end_of_key, _) = line.match_indices('\t').nth(1)?;
        Self::from_parts(&line[..end_of_key], &line[end_of_key + 1..])
    }
}

/// A time in milliseconds, which prints as an empty text if it is "never".
struct Deadline(Timestamp);

impl fmt::Display for Deadline {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.0 < Timestamp::LAST { self.0.millis().fmt(f) } else { Ok(()) }
    }
}
