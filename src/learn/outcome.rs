//! What was learned, what was spared, and why.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Class, Objection};
use crate::verdict::one_line;

/// The most lines of each kind that are printed. JSON has all.
const LINES_SHOWN: usize = 20;

/// The result of one lesson, or of several that were merged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    #[serde(rename = "as")]
    pub class: Class,
    pub messages: usize,
    /// Each new or renewed entry, with the report that made it.
    pub learned: BTreeMap<String, String>,
    /// For spam, the number of entries that were there already. For good mail, that of the
    /// messages.
    pub known: usize,
    pub spared: BTreeMap<String, Objection>,
    /// Learned entries that good mail has taken out.
    pub withdrawn: Vec<String>,
    /// Entries of the site that no longer hold for a recipient, whose good mail has shown them.
    pub exceptions: Vec<String>,
    /// Remarks for the reporter, as whole sentences.
    pub notes: Vec<String>,
}

impl Outcome {
    pub fn new(class: Class) -> Self {
        let (learned, spared, withdrawn, exceptions, notes) = Default::default();
        Self { class, messages: 0, learned, known: 0, spared, withdrawn, exceptions, notes }
    }

    pub fn merge(&mut self, later: Self) {
        self.messages += later.messages;
        self.known += later.known;
        self.learned.extend(later.learned);
        self.spared.extend(later.spared);
        self.withdrawn.extend(later.withdrawn);
        self.exceptions.extend(later.exceptions);
        self.notes.extend(later.notes);
    }

    /// The counts, in one line that names nobody.
    pub fn summary(&self) -> String {
        let Self { messages, known, .. } = self;
        let plural = if *messages == 1 { "" } else { "s" };
        let excepted = match self.exceptions.len() {
            0 => String::new(),
            count => format!(", {count} excepted for this recipient"),
        };
        match self.class {
            Class::Spam => format!(
                "{messages} spam message{plural}: {} learned, {known} already there, {} spared",
                self.learned.len(),
                self.spared.len()
            ),
            Class::Ham => format!(
                "{messages} good message{plural}: {} remembered, {known} already there, {} withdrawn{excepted}",
                messages - known,
                self.withdrawn.len()
            ),
        }
    }
}

fn write_some(f: &mut fmt::Formatter, lines: impl ExactSizeIterator<Item = String>) -> fmt::Result {
    let more = lines.len().saturating_sub(LINES_SHOWN);
    lines.take(LINES_SHOWN).try_for_each(|line| writeln!(f, "{}", one_line(&line)))?;
    if more > 0 { writeln!(f, "  and {more} more; --json shows all") } else { Ok(()) }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write_some(
            f,
            self.learned.iter().map(|(entry, place)| format!("learned {entry} from {place}")),
        )?;
        write_some(f, self.spared.iter().map(|(entry, why)| format!("spared {entry}: {why}")))?;
        write_some(f, self.withdrawn.iter().map(|entry| format!("withdrew {entry}")))?;
        write_some(f, self.exceptions.iter().map(|entry| format!("excepted {entry}")))?;
        write_some(f, self.notes.iter().cloned())?;
        writeln!(f, "{}", self.summary())
    }
}
