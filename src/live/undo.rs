//! Taking back a change that the history holds.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::batch::WriteBatch;
use super::history::{ChangeOrigin, HistoryStep, ID_DIGITS};
use super::row::{self, Row};
use super::state::State;
use super::{Learning, LiveError, Tally, Timestamp, parse_entry_name};

/// What to undo.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Undo {
    /// The last change, provided that the caller made it.
    Last,
    /// The change with this id, from [`LiveEvent::change`](super::LiveEvent::change).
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

    /// The change to undo, and those of its steps that are taken back, the latest first.
    fn find(&self, state: &State, by: &str) -> Result<(ChangeOrigin, Vec<HistoryStep>), LiveError> {
        let mut all = state.steps().rev();
        // A change that has only taken back good mail has no step.
        let (step, stepless) = match self {
            Self::Last => {
                let step = all.next();
                let is_later =
                    |it: &ChangeOrigin| step.as_ref().is_none_or(|s| s.origin.at < it.at);
                let stepless = state.good_mail_changes().max().filter(is_later);
                (step.filter(|_| stepless.is_none()), stepless)
            }
            Self::Change(id) => (
                all.find(|step| step.change().as_ref() == Some(id)),
                state.good_mail_changes().find(|origin| origin.id() == *id),
            ),
            Self::Entry(text) => {
                let key = row::split(&parse_entry_name(text)?, false).0;
                let keys: Vec<_> = row::keys_beside(key).collect();
                (all.find(|step| keys.contains(&step.key)), None)
            }
        };
        let origin = step.as_ref().map(|step| step.origin.clone()).or(stepless);
        let refuse = |cause: String| Err(LiveError::CannotUndo(cause));
        let good_mail = state.good_mail_added_by(by).filter(|_| *self == Self::Last);
        if good_mail.is_some() && good_mail >= origin.as_ref().map(|origin| origin.at) {
            let cause = "your last change learned good mail; learn that mail with --spam to take it back, or name another change";
            return refuse(cause.into());
        }
        let Some(origin) = origin else { return refuse("the history holds no such change".into()) };
        if step.as_ref().is_some_and(|step| step.change().is_none()) {
            return refuse("an erasure is for good, and version 0.3 recorded too little".into());
        }
        if *self == Self::Last && origin.by != by {
            let (id, author) = (origin.id(), origin.by);
            return refuse(format!("the last change, {id}, is by {author}; name the change"));
        }
        let mut steps = Vec::from_iter(step);
        if !steps.is_empty() && !matches!(self, Self::Entry(_)) {
            steps.extend(all.filter(|step| step.origin == origin));
        }
        Ok((origin, steps))
    }

    /// Puts back what was there before, and leaves alone an entry that has changed since.
    pub(super) fn execute(&self, batch: &mut WriteBatch, by: &str) -> Result<Undone, LiveError> {
        let ((origin, steps), now) = (self.find(&batch.state, by)?, batch.now);
        let mut tally = Tally::default();
        for HistoryStep { key, before, after, .. } in steps {
            let old = batch.get(&key);
            let [current, before, after] = [old.clone(), before, after].map(|row| row?.at(now));
            if Row::have_same_listings(&current, &before) {
                tally.unchanged += 1;
            } else if !Row::have_same_listings(&current, &after) {
                tally.changed_since += 1;
            } else {
                match (&current, &before) {
                    (None, _) => tally.added += 1,
                    (_, None) => tally.removed += 1,
                    _ => tally.updated += 1,
                }
                batch.write(before.unwrap_or_else(|| Row::removal(key, by, now)), old);
            }
        }
        if !matches!(self, Self::Entry(_)) {
            Learning::run(batch, by, |learning| learning.good_mail.undo(&origin));
        }
        Ok(Undone { change: origin.id(), at: origin.at, by: origin.by, tally })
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
