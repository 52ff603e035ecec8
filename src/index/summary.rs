//! The summary that an index stores about itself: counts, sources, skipped lines and the next
//! expiry.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Contents;
use crate::clock::unix_time;
use crate::entry::FieldSet;

/// The counts, sources and skipped lines of a table, stored in it as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub entries: u64,
    /// The number of lines left out as duplicates of earlier ones.
    pub duplicates: u64,
    pub contents: Contents,
    /// The names of the files, by [`Record::source`](super::Record::source).
    pub sources: Vec<Arc<str>>,
    /// Lines that could not be read or were not admitted.
    pub problems: Skips,
    /// Whether mailboxes can be found by their SHA-1 too.
    pub has_sha1_keys: bool,
    /// Free text that identifies what the index was built from. Only the code that built it
    /// interprets it.
    pub origin: String,
    /// The fields that an untrusted list was allowed to supply.
    #[serde(default, skip_serializing_if = "FieldSet::is_empty")]
    pub supplied: FieldSet,
    #[serde(default, skip_serializing_if = "NextExpiry::is_never")]
    pub next_expiry: NextExpiry,
}

/// The Unix time at which the first of a table's rows expires, if any does. Records hold no expiry,
/// so from then on the source has to be compiled again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct NextExpiry(Option<u64>);

impl NextExpiry {
    /// Lowers the next expiry to `time`, if that is earlier.
    pub fn note(&mut self, time: u64) {
        self.0 = Some(self.0.map_or(time, |own| own.min(time)));
    }

    pub fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|time| self.note(time));
    }

    /// Postpones the next expiry to `earliest`, if it is due before then.
    pub fn not_before(self, earliest: u64) -> Self {
        Self(self.0.map(|time| time.max(earliest)))
    }

    pub fn has_passed(self) -> bool {
        self.0.is_some_and(|time| time <= unix_time())
    }

    pub fn is_never(&self) -> bool {
        self.0.is_none()
    }
}

impl Summary {
    pub fn source_name(&self, source: u32) -> Arc<str> {
        // Copy the name: cloning the `Arc` would make all threads write to one counter.
        self.sources.get(source as usize).map_or("", |name| name).into()
    }
}

/// Skipped lines by cause, in bounded space.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Skips(BTreeMap<String, SkippedLines>);

/// How many lines were skipped for one cause, and the first few as examples.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SkippedLines {
    pub count: u64,
    pub first: Vec<SkippedLine>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SkippedLine {
    pub source: Arc<str>,
    pub line: u64,
    pub text: String,
}

impl Skips {
    const MAX_CAUSES: usize = 50;
    const OTHER_CAUSES: &str = "other causes; `bloomgate lint` names them";
    const EXAMPLES_PER_CAUSE: usize = 5;

    pub fn add(&mut self, cause: String, line: SkippedLine) {
        self.add_all(cause, SkippedLines { count: 1, first: vec![line] });
    }

    fn add_all(&mut self, mut cause: String, more: SkippedLines) {
        if self.0.len() >= Self::MAX_CAUSES && !self.0.contains_key(&cause) {
            cause = Self::OTHER_CAUSES.into();
        }
        let lines = self.0.entry(cause).or_default();
        lines.count += more.count;
        lines.first.extend(more.first);
        lines.first.sort();
        lines.first.truncate(Self::EXAMPLES_PER_CAUSE);
    }

    /// Takes one line off the count of this cause, and drops the first example for which `is_line`
    /// holds.
    pub fn remove(&mut self, cause: &str, is_line: impl Fn(&SkippedLine) -> bool) {
        let cause = if self.0.contains_key(cause) { cause } else { Self::OTHER_CAUSES };
        let Some(lines) = self.0.get_mut(cause) else { return };
        lines.count = lines.count.saturating_sub(1);
        if let Some(at) = lines.first.iter().position(is_line) {
            lines.first.remove(at);
        }
        if lines.count == 0 {
            self.0.remove(cause);
        }
    }

    pub fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|(cause, lines)| self.add_all(cause, lines));
    }

    pub fn count(&self) -> u64 {
        self.0.values().map(|lines| lines.count).sum()
    }

    /// The texts of the lines that are kept as examples.
    pub fn texts_mut(&mut self) -> impl Iterator<Item = &mut String> {
        self.0.values_mut().flat_map(|lines| &mut lines.first).map(|line| &mut line.text)
    }

    pub fn by_cause(&self) -> impl Iterator<Item = (&str, &SkippedLines)> {
        self.0.iter().map(|(cause, lines)| (cause.as_str(), lines))
    }

    /// A message for each line kept as an example, and one for the rest of each cause.
    pub fn messages(&self) -> impl Iterator<Item = String> {
        self.by_cause().flat_map(|(cause, lines)| {
            let rest = lines.count.saturating_sub(lines.first.len() as u64);
            let describe = move |one: &SkippedLine| {
                format!("{}:{}: {:?}: {cause}", one.source, one.line, one.text)
            };
            lines
                .first
                .iter()
                .map(describe)
                .chain((rest > 0).then(|| format!("and {rest} more lines: {cause}")))
        })
    }
}
