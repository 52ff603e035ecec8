//! The latest word on one entry, as the store and the fleet's server hold it.

use std::fmt;

use super::{LiveEntry, Moment};
use crate::address::Key;
use crate::entry::{Effect, Entry};

/// No field holds a control character, so tabs can stand between fields and line ends between rows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    /// The recipient if there is one, a tab, and the entry without its action.
    pub key: String,
    /// Of two rows with one key, the later wins.
    pub stamp: Moment,
    /// When this row and all that it replaced have expired. Until then it is needed to keep an
    /// older row, from a backup for instance, from counting again.
    pub needed_until: Moment,
    pub by: String,
    /// Nothing if the entry was removed.
    pub listing: Option<Listing>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Listing {
    pub added: Moment,
    pub expires: Option<Moment>,
    /// What follows the conditions, with its leading blank.
    pub action: String,
    pub note: String,
}

/// The start of the keys of this recipient's entries.
pub fn key_prefix(recipient: Option<&Key>) -> String {
    [recipient.map_or("", Key::as_str), "\t"].concat()
}

/// The entry's key and its [`Listing::action`].
pub fn split(entry: &Entry) -> (String, String) {
    let mut key = key_prefix(entry.conditions.recipient.as_ref());
    let subject = format!("{}{}", entry.head(), entry.conditions);
    key.push_str(&subject);
    match entry.effect {
        Effect::Listed => (key, String::new()),
        _ => (key, entry.to_string().split_off(subject.len())),
    }
}

/// The address or domain that the row with this key lists, if that is all that it says.
/// Patterns, hashes, quoted names, other fields and entries with conditions give nothing.
pub fn plain_sender(key: &str) -> Option<&str> {
    let subject = key.strip_prefix('\t')?;
    let is_plain = !subject.bytes().any(|byte| b" *?/\"<:".contains(&byte))
        && subject.bytes().any(|byte| b".@".contains(&byte))
        && !subject.ends_with(|c: char| c == '.' || c.is_ascii_digit());
    is_plain.then(|| subject.trim_start_matches(['@', '.']))
}

impl Row {
    pub fn subject(&self) -> &str {
        self.key.split_once('\t').map_or("", |(_, subject)| subject)
    }

    /// The entry as a line, unless it was removed.
    pub fn line(&self) -> Option<String> {
        Some([self.subject(), &self.listing.as_ref()?.action].concat())
    }

    pub fn in_force(&self, now: Moment) -> Option<&Listing> {
        self.listing.as_ref().filter(|listing| listing.expires.is_none_or(|end| now < end))
    }

    pub fn into_entry(self, now: Moment) -> Option<LiveEntry> {
        self.in_force(now)?;
        let (entry, Listing { added, expires, note, .. }) = (self.line()?, self.listing?);
        Some(LiveEntry { entry, note, expires, by: self.by, added: Some(added) })
    }

    /// When the entry expires, and when the row is no longer needed.
    pub fn due_times(&self) -> impl Iterator<Item = Moment> {
        let expiry = self.listing.as_ref().and_then(|listing| listing.expires);
        expiry.into_iter().chain([self.needed_until]).filter(|&time| time < Moment::LAST)
    }

    /// Order, grouping and repetition make no difference, so all nodes come to the same row.
    pub fn merged(self, other: &Self) -> Self {
        let needed_until = self.needed_until.max(other.needed_until);
        let wins =
            (self.stamp, &self.listing, &self.by) >= (other.stamp, &other.listing, &other.by);
        Self { needed_until, ..if wins { self } else { other.clone() } }
    }

    /// All but the key.
    pub fn value(&self) -> String {
        let (stamp, by) = (self.stamp.millis(), &self.by);
        let needed_until = Deadline(self.needed_until);
        match &self.listing {
            None => format!("{stamp}\t{needed_until}\t{by}"),
            Some(Listing { added, expires, action, note }) => {
                let (added, expires) = (added.millis(), Deadline(expires.unwrap_or(Moment::LAST)));
                format!("{stamp}\t{needed_until}\t{by}\t{added}\t{expires}\t{action}\t{note}")
            }
        }
    }

    pub fn from_parts(key: &str, value: &str) -> Option<Self> {
        let time = |text: &str| match text {
            "" => Some(Moment::LAST),
            _ => text.parse().ok().map(Moment::from_millis),
        };
        let mut fields = value.split('\t');
        let (stamp, needed_until) = (time(fields.next()?)?, time(fields.next()?)?);
        let by = fields.next()?.into();
        let listing = match fields.next() {
            None => None,
            Some(added) => Some(Listing {
                added: time(added)?,
                expires: Some(time(fields.next()?)?).filter(|&end| end < Moment::LAST),
                action: fields.next()?.into(),
                note: fields.next()?.into(),
            }),
        };
        Some(Self { key: key.into(), stamp, needed_until, by, listing })
    }

    /// Key and value in one line, for the fleet.
    pub fn to_wire(&self) -> String {
        [&self.key, "\t", &self.value()].concat()
    }

    pub fn from_wire(line: &str) -> Option<Self> {
        let (end_of_key, _) = line.match_indices('\t').nth(1)?;
        Self::from_parts(&line[..end_of_key], &line[end_of_key + 1..])
    }
}

/// Is written as nothing if it never comes.
struct Deadline(Moment);

impl fmt::Display for Deadline {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.0 < Moment::LAST { self.0.millis().fmt(f) } else { Ok(()) }
    }
}
