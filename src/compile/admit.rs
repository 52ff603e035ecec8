//! The checks that each entry must pass, and the counts by which a whole file is refused.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::guard::{self, FieldCount, Refusal};
use super::{CompileError, CompileOptions, FirstProblem};
use crate::entry::{Effect, Entry, FieldSet, Target};
use crate::index::{Change, Layered, NextExpiry, Record, SkippedLine, Skips};
use crate::list::{Item, Problem, ProblemKind};
use crate::pattern::{self, PatternError};

/// A file with fewer lines is not refused as mostly unreadable, since a few typing mistakes would
/// be most of its lines.
const MIN_LINES_TO_REFUSE: u64 = 10;

/// Counts the lines of a source that are neither empty nor comments.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LineCount {
    all: u64,
    readable: u64,
    #[serde(skip)]
    last: u64,
    #[serde(skip)]
    last_readable: u64,
}

impl LineCount {
    /// Counts an item's line, once. A line is readable if any of its items is.
    #[inline]
    pub fn add(&mut self, line: u64, item: &Item) {
        self.all += u64::from(std::mem::replace(&mut self.last, line) != line);
        if !matches!(item, Item::Problem(problem) if problem.kind == ProblemKind::Unreadable) {
            self.readable += u64::from(std::mem::replace(&mut self.last_readable, line) != line);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.all += other.all;
        self.readable += other.readable;
    }

    /// Replaces the count of some lines that have been read again.
    pub fn replace(&mut self, old: &Self, new: &Self) {
        self.merge(new);
        self.all = self.all.saturating_sub(old.all);
        self.readable = self.readable.saturating_sub(old.readable);
    }

    fn is_mostly_unreadable(&self) -> bool {
        self.all >= MIN_LINES_TO_REFUSE && self.readable * 2 < self.all
    }
}

/// What a compile has found in one source, kept so that the source can later change alone.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SourceTally {
    pub problems: Skips,
    pub(super) lines: LineCount,
    pub(super) has_entry: bool,
    /// The number of the line in which the source ended. `None` if appended lines cannot be read
    /// without those before them.
    pub(super) next_line: Option<u64>,
}

impl SourceTally {
    /// Whether [`Tally::into_sources`] might refuse this source.
    pub(super) fn may_be_refused(&self) -> bool {
        self.lines.is_mostly_unreadable() || !self.has_entry && self.problems.count() > 0
    }

    /// The skipped lines of all these sources.
    pub fn problems_of<'a>(all: impl IntoIterator<Item = &'a Self>) -> Skips {
        let mut problems = Skips::default();
        all.into_iter().for_each(|one| problems.merge(one.problems.clone()));
        problems
    }
}

/// What one thread, or a whole compile, has found in the sources.
#[derive(Default)]
pub struct Tally {
    pub field_count: FieldCount,
    pub next_expiry: NextExpiry,
    /// The first line of each source that was unreadable or not admitted, by source number.
    first_problems: BTreeMap<u32, (u64, Problem)>,
    /// The sources with a readable entry that was not admitted.
    with_refused_entry: BTreeSet<u32>,
    sources: BTreeMap<u32, SourceTally>,
}

impl Tally {
    pub fn of(&mut self, source: u32) -> &mut SourceTally {
        self.sources.entry(source).or_default()
    }

    /// Records a skipped line. `was_entry` is set if the line could be read, but was not admitted.
    pub fn skip(
        &mut self,
        source: u32,
        name: &Arc<str>,
        line: u64,
        problem: Problem,
        was_entry: bool,
    ) {
        if was_entry {
            self.with_refused_entry.insert(source);
        }
        if problem.kind == ProblemKind::Unreadable {
            self.note_if_first(source, line, &problem);
        }
        let skipped = SkippedLine { source: name.clone(), line, text: problem.text };
        self.of(source).problems.add(problem.cause, skipped);
    }

    fn note_if_first(&mut self, source: u32, line: u64, problem: &Problem) {
        if self.first_problems.get(&source).is_none_or(|(first, _)| line < *first) {
            self.first_problems.insert(source, (line, problem.clone()));
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.field_count.merge(other.field_count);
        self.next_expiry.merge(other.next_expiry);
        self.with_refused_entry.extend(other.with_refused_entry);
        for (source, other) in other.sources {
            let own = self.of(source);
            own.problems.merge(other.problems);
            own.lines.merge(&other.lines);
            own.has_entry |= other.has_entry;
        }
        for (source, (line, problem)) in &other.first_problems {
            self.note_if_first(*source, *line, problem);
        }
    }

    /// Returns the tally of each source. Fails for a file that has unreadable lines and no entry,
    /// or whose lines are mostly unreadable. Such a file is in another format than assumed, so its
    /// readable lines are accidents.
    ///
    /// A file whose entries were read, and only refused, fails only if the whole list has no entry.
    pub fn into_sources(
        mut self,
        names: &[Arc<str>],
        is_partial: bool,
    ) -> Result<Vec<SourceTally>, CompileError> {
        let list_has_entry = is_partial || self.sources.values().any(|source| source.has_entry);
        for (source, (line, problem)) in std::mem::take(&mut self.first_problems) {
            let name = names.get(source as usize).cloned().unwrap_or_default();
            let first_problem = FirstProblem { line, problem };
            let may_be_empty = list_has_entry && self.with_refused_entry.contains(&source);
            let SourceTally { lines, has_entry, .. } = self.of(source);
            if !*has_entry && !may_be_empty {
                return Err(CompileError::NoEntry { name, first_problem });
            } else if lines.is_mostly_unreadable() {
                let LineCount { all, readable, .. } = *lines;
                return Err(CompileError::MostlyUnreadable { name, readable, all, first_problem });
            }
        }
        Ok((0..names.len() as u32).map(|source| std::mem::take(self.of(source))).collect())
    }
}

/// Runs the checks that every entry must pass. The guard may narrow the entry, and an entry that
/// fails becomes a problem. `supplied` holds the fields that an untrusted list may supply.
#[inline]
pub fn admit(
    item: &mut Item,
    options: &CompileOptions,
    supplied: FieldSet,
    field_count: &mut FieldCount,
) {
    if let Item::Entry(entry) = item
        && let Err(cause) = admit_entry(entry, options, supplied, field_count)
    {
        *item = Item::Problem(Problem::unreadable(&entry.to_string(), cause.to_string()));
    }
}

/// Why an entry that could be read is not admitted.
#[derive(Debug, thiserror::Error)]
enum AdmitError {
    #[error(transparent)]
    Pattern(#[from] PatternError),
    #[error(transparent)]
    Refused(#[from] Refusal),
}

#[inline]
fn admit_entry(
    entry: &mut Entry,
    options: &CompileOptions,
    supplied: FieldSet,
    field_count: &mut FieldCount,
) -> Result<(), AdmitError> {
    check_pattern(entry)?;
    if let Some(guard) = &options.guard {
        guard.admit(entry)?;
        field_count.add(entry);
        let field = guard::field_of(entry);
        if !supplied.contains(field) {
            return Err(Refusal::OtherField(field).into());
        }
    }
    match entry.effect {
        Effect::Access(action, _)
            if entry.conditions.recipient.is_some() && !action.suits_one_recipient() =>
        {
            Err(Refusal::NotForOneRecipient.into())
        }
        _ => Ok(()),
    }
}

/// Checks that the entry's pattern, if it has one, is valid and within the limits.
#[inline]
pub fn check_pattern(entry: &Entry) -> Result<(), PatternError> {
    let Target::Pattern(pattern) = &entry.target else { return Ok(()) };
    pattern::check(entry.field, pattern)
}

/// Runs the checks of a compile on a change that comes from elsewhere, such as a feed's delta. The
/// table keeps its own source names and skipped lines, and refused entries are added to those.
pub fn admitted(change: &Change, options: &CompileOptions, table: &Layered) -> Change {
    let (summary, mut field_count) = (table.summary(), FieldCount::default());
    let mut own = Change::to(summary);
    own.origin.clone_from(&change.origin);
    let removed = change.removed().map(|record| (record, false));
    let added = change.added().map(|record| (record, true));
    for (Record { entry, source, line }, is_added) in removed.chain(added) {
        let mut item = Item::Entry(entry);
        admit(&mut item, options, summary.supplied, &mut field_count);
        match item {
            Item::Entry(entry) if is_added => own.add(&Record { entry, source, line }),
            Item::Entry(entry) => own.remove_line(&Record { entry, source, line }),
            Item::Problem(Problem { text, cause, .. }) if is_added => {
                let source = summary.source_name(source);
                own.problems.add(cause, SkippedLine { source, line, text });
            }
            Item::Problem(Problem { text, cause, .. }) => {
                own.problems.remove(&cause, |skipped| skipped.text == text);
            }
            _ => {}
        }
    }
    own
}
