//! Recognising live entries that would block innocent senders, or cancel nearly all blocks.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::compile::guard::{Guard, Victim};
use crate::compile::lint::blocks;
use crate::entry::{Effect, Entry, Field};
use crate::explain::matching_anything;
use crate::list::Problem;
use crate::live::{LiveEntry, LiveError};
use crate::pattern::PatternSet;

/// Ends the note of a forced entry. A note reaches backups and all nodes of a fleet, and `entries`
/// prints it as the comment that acknowledges a line of a file.
const ACKNOWLEDGEMENT: &str = "# lint: ok";
const DANGERS_NAMED: usize = 5;

/// What to do with a dangerous entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnDanger {
    #[default]
    Refuse,
    /// Add the entry, and note that it is meant.
    Force,
    /// Add it as it is, since it comes from a backup.
    Keep,
}

/// The harm that an entry would do. It prints as the words that follow "it would".
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Danger {
    Blocks(Victim),
    AllowsAll(Field),
}

impl Danger {
    pub fn of(entry: &Entry, guard: &Guard) -> Option<Self> {
        if blocks(entry, true) {
            return guard.danger(entry).map(Self::Blocks);
        } else if entry.effect != Effect::Allow {
            return None;
        }
        let is_everybody = match entry.pattern() {
            Some(pattern) => {
                entry.conditions.is_empty()
                    && PatternSet::new(entry.field, [pattern])
                        .is_ok_and(|set| !matching_anything(entry.field, &set).is_empty())
            }
            None => matches!(guard.danger(entry), Some(Victim::EverySender | Victim::WideNetwork)),
        };
        is_everybody.then_some(Self::AllowsAll(entry.field))
    }
}

impl fmt::Display for Danger {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Blocks(victim) => write!(f, "block {victim}"),
            Self::AllowsAll(field) => write!(f, "cancel {field} blocks for nearly everybody"),
        }
    }
}

pub fn is_acknowledged(entry: &LiveEntry) -> bool {
    entry.note.contains(ACKNOWLEDGEMENT)
}

impl OnDanger {
    /// Refuses or marks the dangerous additions. One that cannot be parsed is left for the store to
    /// refuse.
    pub(super) fn apply(self, additions: &mut [LiveEntry], guard: &Guard) -> Result<(), LiveError> {
        let dangerous = additions
            .iter_mut()
            .filter_map(|one| Some((Danger::of(&one.parsed().ok()?, guard)?, one)));
        match self {
            Self::Refuse => {
                let describe = |(danger, one): (Danger, &mut LiveEntry)| {
                    format!("`{}` would {danger}", Problem::excerpt(&one.entry))
                };
                let mut all = dangerous.map(describe);
                let mut named: Vec<_> = all.by_ref().take(DANGERS_NAMED).collect();
                named.extend(all.next().map(|_| "and there are more of the kind".into()));
                if !named.is_empty() {
                    return Err(LiveError::Dangerous(named.join("; ")));
                }
            }
            Self::Force => {
                for (_, one) in dangerous.filter(|(_, one)| !is_acknowledged(one)) {
                    one.note = format!("{} {ACKNOWLEDGEMENT}", one.note).trim_start().into();
                }
            }
            Self::Keep => {}
        }
        Ok(())
    }
}
