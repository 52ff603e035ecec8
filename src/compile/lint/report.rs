//! Findings by cause, in bounded space.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use serde::Serialize;

use crate::entry::Entry;
use crate::list::{Acknowledged, Problem};
use crate::parallel::lock;

/// Causes that quote their line could otherwise make a group each.
const MAX_GROUPS: usize = 100;
const OTHER_CAUSES: &str = "other causes; correct those above and run lint again";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Unreadable,
    Dangerous,
    /// It hardly matches what was meant.
    Doubtful,
    /// Another entry always decides otherwise.
    Overridden,
    /// A wider entry does the same.
    Covered,
    Duplicate,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Line<Source = Arc<str>> {
    pub file: Source,
    pub line: u64,
    pub text: String,
}

/// A line, and the other one that it clashes with.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding<Source = Arc<str>> {
    #[serde(flatten)]
    pub at: Line<Source>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub other: Option<Line<Source>>,
}

/// The first findings with one cause, and how many there are.
pub struct Group<Source = Arc<str>> {
    pub count: u64,
    pub first: BTreeSet<Finding<Source>>,
}

/// Takes findings from any thread.
pub struct Report {
    pub(super) kept_per_cause: usize,
    groups: Mutex<BTreeMap<(Kind, String), Group>>,
    /// By file.
    acknowledged: RwLock<BTreeMap<Arc<str>, Acknowledged>>,
}

impl<Source> Default for Group<Source> {
    fn default() -> Self {
        Self { count: 0, first: BTreeSet::new() }
    }
}

impl<Source: Ord> Group<Source> {
    pub(super) fn add(&mut self, finding: Finding<Source>, kept: usize) {
        self.count += 1;
        self.first.insert(finding);
        if self.first.len() > kept {
            self.first.pop_last();
        }
    }
}

impl<Source> Line<Source> {
    pub fn of(file: Source, line: u64, entry: &Entry) -> Self {
        Self { file, line, text: Problem::excerpt(&entry.to_string()) }
    }
}

impl Report {
    pub fn new(kept_per_cause: usize) -> Self {
        Self { kept_per_cause, groups: Mutex::default(), acknowledged: RwLock::default() }
    }

    pub(super) fn acknowledge(&self, file: Arc<str>, lines: Acknowledged) {
        self.acknowledged.write().unwrap_or_else(PoisonError::into_inner).insert(file, lines);
    }

    /// Line 0 stands for a file that cannot be loaded, which no comment excuses.
    pub(super) fn is_acknowledged(&self, file: &str, line: u64) -> bool {
        let files = self.acknowledged.read().unwrap_or_else(PoisonError::into_inner);
        line > 0 && files.get(file).is_some_and(|lines| lines.covers(line))
    }

    /// `cause` is what is wrong, then "; " and what to do. A finding on a line that says
    /// `# lint: ok` is dropped.
    pub fn add(&self, kind: Kind, cause: &str, finding: Finding) {
        if self.is_acknowledged(&finding.at.file, finding.at.line) {
            return;
        }
        self.with_group(kind, cause, |group| group.add(finding, self.kept_per_cause));
    }

    pub(super) fn with_group(&self, kind: Kind, cause: &str, change: impl FnOnce(&mut Group)) {
        let (mut groups, mut key) = (lock(&self.groups), (kind, cause.to_owned()));
        if groups.len() >= MAX_GROUPS && kind == Kind::Unreadable && !groups.contains_key(&key) {
            key.1 = OTHER_CAUSES.into();
        }
        change(groups.entry(key).or_default());
    }

    /// The gravest kind first.
    pub fn into_groups(self) -> BTreeMap<(Kind, String), Group> {
        std::mem::take(&mut lock(&self.groups))
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Unreadable => "unreadable",
            Self::Dangerous => "dangerous",
            Self::Doubtful => "doubtful",
            Self::Overridden => "overridden",
            Self::Covered => "covered",
            Self::Duplicate => "duplicate",
        })
    }
}
