//! The latest word on one entry, as the store and the fleet's server hold it.

use std::fmt;

use super::{LiveEntry, Moment};
use crate::address::Key;
use crate::entry::{Effect, Entry};

/// Begins the name of every author who acts through a control panel. No user's name has a blank.
pub const PANEL_AUTHOR: &str = "panel ";
/// Follows the recipient in a panel's keys, so that staff and panel can each name one sender.
const PANEL_MARK: &str = " panel";
/// Begins the action of a final entry. Older nodes take it for a condition that they do not know,
/// and leave the entry out.
const FINAL_MARK: &str = " final=yes";

/// No field holds a control character, so tabs can stand between fields and line ends between rows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    /// The recipient if there is one, perhaps [`PANEL_MARK`], a tab, and the entry without its action.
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
    /// What follows the conditions, with its leading blank, and perhaps [`FINAL_MARK`] before it.
    pub action: String,
    pub note: String,
}

impl Listing {
    pub fn is_final(&self) -> bool {
        self.action.starts_with(FINAL_MARK)
    }
}

/// Whether the key is that of an entry with this recipient. Such keys stand together, and begin
/// with the recipient.
pub fn is_for(key: &str, recipient: &str) -> bool {
    let rest = key.strip_prefix(recipient).unwrap_or_default();
    rest.strip_prefix(PANEL_MARK).unwrap_or(rest).starts_with('\t')
}

/// The key under which a panel keeps the entry that staff keep under this one.
pub fn panel_key(key: &str) -> Option<String> {
    let (recipient, subject) = key.split_once('\t').filter(|it| !it.0.is_empty())?;
    Some([recipient, PANEL_MARK, "\t", subject].concat())
}

/// The key under which staff keep the entry, and its [`Listing::action`].
pub fn split(entry: &Entry, is_final: bool) -> (String, String) {
    let recipient = entry.conditions.recipient.as_ref().map_or("", Key::as_str);
    let subject = format!("{}{}", entry.head(), entry.conditions);
    let mut action = String::from(if is_final { FINAL_MARK } else { "" });
    if entry.effect != Effect::Listed {
        action += &entry.to_string()[subject.len()..];
    }
    ([recipient, "\t", &subject].concat(), action)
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
        let action = &self.listing.as_ref()?.action;
        Some([self.subject(), action.strip_prefix(FINAL_MARK).unwrap_or(action)].concat())
    }

    pub fn has_panel_key(&self) -> bool {
        self.key.split_once('\t').is_some_and(|(owner, _)| owner.ends_with(PANEL_MARK))
    }

    /// Version 0.2 kept a panel's entries under the keys of staff, so only the author tells.
    pub fn is_panels(&self) -> bool {
        self.has_panel_key() || self.by.starts_with(PANEL_AUTHOR) && !self.key.starts_with('\t')
    }

    pub fn in_force(&self, now: Moment) -> Option<&Listing> {
        self.listing.as_ref().filter(|listing| listing.expires.is_none_or(|end| now < end))
    }

    pub fn into_entry(self, now: Moment) -> Option<LiveEntry> {
        let is_final = self.in_force(now)?.is_final();
        let (entry, Listing { added, expires, note, .. }) = (self.line()?, self.listing?);
        Some(LiveEntry { entry, is_final, note, expires, by: self.by, added: Some(added) })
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
