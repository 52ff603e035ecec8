//! Who changed what and when. Each step keeps the whole entry, so that it can be undone.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::change::LiveEntry;
use super::erasure::Erasures;
use super::row::{self, FIELD_SEPARATOR, Listing, Row};
use super::timestamp::Timestamp;

/// The length of a change's id. An entry in hex has 16 digits or more, so the two cannot be
/// confused.
pub const ID_DIGITS: usize = 12;

/// What a change did to an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EventKind {
    Added,
    Changed,
    Removed,
    Forgot,
}

/// One line of the history, as it is shown. For a removal it describes the removed entry.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LiveEvent {
    pub at: Timestamp,
    pub by: String,
    /// The change's id, for `undo`. Changes that version 0.3 recorded have none.
    #[serde(default)]
    pub change: Option<String>,
    #[serde(rename = "deed")]
    pub kind: EventKind,
    pub entry: String,
    #[serde(rename = "final", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_final: bool,
    #[serde(rename = "learned", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_learned: bool,
    pub note: String,
    pub expires: Option<Timestamp>,
    /// The entry that was changed or removed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before: Option<LiveEntry>,
    /// How many entries of the same change version 0.3 left unrecorded.
    pub more: u64,
}

/// When a change was made, and by whom.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ChangeOrigin {
    pub at: Timestamp,
    pub by: String,
}

impl ChangeOrigin {
    /// The id that `undo` takes. It is the same on every node.
    pub fn id(&self) -> String {
        let hash = xxh3_64_with_seed(self.by.as_bytes(), self.at.millis());
        format!("{:0ID_DIGITS$x}", hash >> (64 - 4 * ID_DIGITS))
    }

    pub fn to_wire(&self) -> String {
        format!("{}\t{}", self.at.millis(), self.by)
    }

    pub fn from_wire(text: &str) -> Option<Self> {
        let (at, by) = text.split_once('\t').filter(|it| !it.1.contains(char::is_control))?;
        Some(Self { at: Timestamp::from_millis(at.parse().ok()?), by: by.into() })
    }
}

/// What a change did to one entry, as it is stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HistoryStep {
    pub origin: ChangeOrigin,
    pub key: String,
    /// The row that was in force before the change.
    pub before: Option<Row>,
    /// The row that is in force after the change.
    pub after: Option<Row>,
    /// [`LiveEvent::more`]. It is set only for a step of version 0.3, which holds too little to be
    /// undone.
    pub more: Option<u64>,
}

impl HistoryStep {
    /// Converts an event that version 0.3 recorded.
    pub fn of_format_1(
        LiveEvent { at, by, kind, entry, is_final, note, expires, more, .. }: LiveEvent,
    ) -> Self {
        let (key, action) = (format!("\t{entry}"), row::final_mark(is_final).into());
        let listing = Some(Listing { added: at, expires, action, note });
        let row = Some(Row { listing, ..Row::removal(key.clone(), &by, at) });
        let (before, after) = if kind == EventKind::Added { (None, row) } else { (row, None) };
        Self { origin: ChangeOrigin { at, by }, key, before, after, more: Some(more) }
    }

    /// The text under which the step is stored.
    pub fn value(&self) -> String {
        let value = |row: &Option<Row>| row.as_ref().map(Row::value).unwrap_or_default();
        let more = self.more.map(|more| more.to_string()).unwrap_or_default();
        let (origin, before, after) =
            (self.origin.to_wire(), value(&self.before), value(&self.after));
        [&*origin, &self.key, &before, &after, &more].join(FIELD_SEPARATOR.encode_utf8(&mut [0]))
    }

    pub fn parse(value: &str) -> Option<Self> {
        let mut fields = value.split(FIELD_SEPARATOR);
        let (origin, key) = (ChangeOrigin::from_wire(fields.next()?)?, fields.next()?);
        let before = Row::from_parts(key, fields.next()?);
        let after = Row::from_parts(key, fields.next()?);
        Some(Self { origin, key: key.into(), before, after, more: fields.next()?.parse().ok() })
    }

    /// Redacts the step. Returns `None` if its entry is about a forgotten address.
    pub fn censored(mut self, erasures: &Erasures) -> Option<Self> {
        for row in [&mut self.before, &mut self.after] {
            if let Some(kept) = row.take() {
                *row = Some(erasures.censor(kept)?);
            }
        }
        erasures.redact(&mut self.origin.by, self.origin.at);
        Some(self)
    }

    /// The id of its change, if the step can be undone.
    pub fn change(&self) -> Option<String> {
        let is_whole = self.more.is_none() && (self.before.is_some() || self.after.is_some());
        is_whole.then(|| self.origin.id())
    }

    pub fn into_event(self) -> LiveEvent {
        let (change, ChangeOrigin { at, by }) = (self.change(), self.origin);
        let [before, after] = [self.before, self.after].map(|row| row?.into_entry());
        let (kind, shown) = match (&before, after) {
            (None, Some(after)) => (EventKind::Added, after),
            (Some(_), Some(after)) => (EventKind::Changed, after),
            (Some(before), None) => (EventKind::Removed, before.clone()),
            (None, None) => (EventKind::Forgot, LiveEntry::new("an address")),
        };
        let LiveEntry { entry, is_final, is_learned, note, expires, .. } = shown;
        let (before, more) = (before.filter(|_| self.more.is_none()), self.more.unwrap_or(0));
        LiveEvent { at, by, change, kind, entry, is_final, is_learned, note, expires, before, more }
    }
}
