//! Taking back a change that the history holds.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::batch::WriteBatch;
use super::history::{ChangeOrigin, HistoryStep, ID_DIGITS};
use super::row::{self, Row};
use super::state::State;
use super::{LiveError, Tally, Timestamp, parse_entry_name};

/// What to undo.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Undo {
    /// The last change, provided that the caller made it.
    Last,
    /// The change with this id, from [`LiveEvent::change`].
    Change(String),
    /// The last change of this entry, and not the rest of that change.
    Entry(String),
}

impl Undo {
    /// Reads the text as a change's id if it looks like one, or else as an entry.
    pub fn named(text: &str) -> Self {
        match text.len() == ID_DIGITS && text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            true => Self::Change(text.to_ascii_lowercase()),
            false => Self::Entry(text.into()),
        }
    }

    /// The steps to take back, the latest first.
    fn steps(&self, state: &State, by: &str) -> Result<Vec<HistoryStep>, LiveError> {
        let mut all = state.steps().rev();
        let found = match self {
            Self::Last => all.next(),
            Self::Change(id) => all.find(|step| step.change().as_ref() == Some(id)),
            Self::Entry(text) => {
                let key = row::split(&parse_entry_name(text)?, false).0;
                let keys: Vec<_> = row::keys_beside(key).collect();
                all.find(|step| keys.contains(&step.key))
            }
        };
        let refuse = |cause: String| Err(LiveError::CannotUndo(cause));
        let good_mail = state.good_mail_added_by(by).filter(|_| *self == Self::Last);
        if good_mail.is_some() && good_mail >= found.as_ref().map(|step| step.origin.at) {
            let cause = "your last change learned good mail; learn that mail with --spam to take it back, or name another change";
            return refuse(cause.into());
        }
        let Some(last) = found else { return refuse("the history holds no such change".into()) };
        let origin = last.origin.clone();
        match (self, last.change()) {
            (_, None) => {
                refuse("an erasure is for good, and version 0.3 recorded too little".into())
            }
            (Self::Last, Some(id)) if origin.by != by => {
                refuse(format!("the last change, {id}, is by {}; name the change", origin.by))
            }
            (Self::Entry(_), _) => Ok(vec![last]),
            _ => Ok([last].into_iter().chain(all.filter(|step| step.origin == origin)).collect()),
        }
    }

    /// Puts back what was there before, and leaves alone an entry that has changed since.
    pub(super) fn execute(&self, batch: &mut WriteBatch, by: &str) -> Result<Undone, LiveError> {
        let (steps, now) = (self.steps(&batch.state, by)?, batch.now);
        let ChangeOrigin { at, by: author } = steps[0].origin.clone();
        let (change, mut tally) = (steps[0].origin.id(), Tally::default());
        for HistoryStep { key, before, after, .. } in steps {
            let old = batch.get(&key);
            let [current, before, after] = [old.clone(), before, after].map(|row| row?.at(now));
            let count = match (&current, &before) {
                _ if Row::have_same_listings(&current, &before) => &mut tally.unchanged,
                _ if !Row::have_same_listings(&current, &after) => &mut tally.changed_since,
                (current, _) => {
                    let count = match (current, &before) {
                        (None, _) => &mut tally.added,
                        (_, None) => &mut tally.removed,
                        _ => &mut tally.updated,
                    };
                    batch.write(before.unwrap_or_else(|| Row::removal(key, by, now)), old);
                    count
                }
            };
            *count += 1;
        }
        Ok(Undone { change, at, by: author, tally })
    }
}

/// The change that was undone, and what that did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Undone {
    pub change: String,
    pub at: Timestamp,
    pub by: String,
    #[serde(flatten)]
    pub tally: Tally,
}

impl fmt::Display for Undone {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "undoing change {} by {} at {}: {}", self.change, self.by, self.at, self.tally)
    }
}
