//! What one thread does with each line: admit its entry, or note why not.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

use super::guard::{self, Census, Refusal};
use super::input::{Piece, Work};
use super::{CompileError, CompileOptions, Job, SourceFile};
use crate::action::Action;
use crate::entry::{Effect, Entry, FieldSet, Target};
use crate::index::{Feeder, IndexError, Record, SkippedLine, Skips};
use crate::list::{Item, Problem};
use crate::pattern::{self, MAX_PATTERNS, PatternError};

/// In a shorter file a few typing mistakes would be most of the lines.
const FEWEST_LINES_TO_REFUSE: u64 = 10;

/// The lines of a source that are neither empty nor comments.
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
    /// A line is readable if any of its items is.
    #[inline]
    pub fn add(&mut self, line: u64, item: &Item) {
        self.all += u64::from(std::mem::replace(&mut self.last, line) != line);
        if !matches!(item, Item::Problem(problem) if problem.doubts_format()) {
            self.readable += u64::from(std::mem::replace(&mut self.last_readable, line) != line);
        }
    }

    fn merge(&mut self, other: &Self) {
        self.all += other.all;
        self.readable += other.readable;
    }

    /// For lines that have been read again.
    pub fn replace(&mut self, old: &Self, new: &Self) {
        self.merge(new);
        self.all = self.all.saturating_sub(old.all);
        self.readable = self.readable.saturating_sub(old.readable);
    }

    fn is_mostly_unreadable(&self) -> bool {
        self.all >= FEWEST_LINES_TO_REFUSE && self.readable * 2 < self.all
    }
}

/// What a compile has found in one source, kept so that the source can later change alone.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SourceTally {
    pub problems: Skips,
    pub(super) lines: LineCount,
    pub(super) has_entry: bool,
    /// See [`crate::list::Reader::next_line`].
    pub(super) next_line: Option<u64>,
}

impl SourceTally {
    /// Whether [`Tally::into_sources`] might fail for it.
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

#[derive(Default)]
pub struct Tally {
    pub census: Census,
    /// By source number.
    first_problems: BTreeMap<u32, (u64, Problem)>,
    sources: BTreeMap<u32, SourceTally>,
}

impl Tally {
    pub fn of(&mut self, source: u32) -> &mut SourceTally {
        self.sources.entry(source).or_default()
    }

    fn note_if_first(&mut self, source: u32, line: u64, problem: &Problem) {
        if self.first_problems.get(&source).is_none_or(|(first, _)| line < *first) {
            self.first_problems.insert(
                source,
                (line, Problem { text: problem.text.clone(), cause: problem.cause.clone() }),
            );
        }
    }

    /// The sources of an index have been read before, so one of them that the guard has left no
    /// entry is no cause to refuse the others.
    fn judge_as_one(&mut self, sources: Range<u32>) {
        if self.sources.range(sources.clone()).any(|(_, source)| source.has_entry) {
            self.first_problems.retain(|source, _| !sources.contains(source));
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.census.merge(other.census);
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

    /// Fails for a file with unreadable lines and no entry, or few beside them: it is not what it
    /// was taken for, and what could be read of it is accidental.
    pub fn into_sources(mut self, names: &[Arc<str>]) -> Result<Vec<SourceTally>, CompileError> {
        for (source, (line, Problem { text, cause })) in std::mem::take(&mut self.first_problems) {
            let name = names.get(source as usize).cloned().unwrap_or_default();
            let first_problem = format!("Line {line}: {text:?}: {cause}");
            let SourceTally { lines, has_entry, .. } = self.of(source);
            if !*has_entry {
                return Err(CompileError::NoEntry { name, first_problem });
            } else if lines.is_mostly_unreadable() {
                let LineCount { all, readable, .. } = *lines;
                return Err(CompileError::MostlyUnreadable { name, readable, all, first_problem });
            }
        }
        Ok((0..names.len() as u32).map(|source| std::mem::take(self.of(source))).collect())
    }
}

type Unwritable<'a> = &'a (dyn Fn(io::Error) -> CompileError + Sync);

pub struct Intake<'a> {
    job: &'a Job<'a>,
    /// What an untrusted list may supply.
    supplied: FieldSet,
    feeder: Feeder<'a>,
    /// How many patterns all threads hold in memory.
    patterns: &'a AtomicUsize,
    unwritable: Unwritable<'a>,
    tally: Tally,
    last_source_with_entry: Option<u32>,
    failure: Option<CompileError>,
}

impl<'a> Intake<'a> {
    pub fn new(
        job: &'a Job,
        supplied: FieldSet,
        feeder: Feeder<'a>,
        patterns: &'a AtomicUsize,
        unwritable: Unwritable<'a>,
    ) -> Self {
        Self {
            job,
            supplied,
            feeder,
            patterns,
            unwritable,
            tally: Tally::default(),
            last_source_with_entry: None,
            failure: None,
        }
    }

    pub fn take(&mut self, Work { source, number, piece }: Work) -> Result<(), CompileError> {
        match piece {
            Piece::Lines(batch) => {
                let mut lines = LineCount::default();
                batch.parse(&mut |line, item| {
                    lines.add(line, &item);
                    self.take_item(source, number, line, item);
                });
                self.tally.of(number).lines.merge(&lines);
            }
            Piece::Compiled(index) => {
                for (&(inner, line), setting) in &index.summary().contents.zone_settings {
                    self.feeder.add_setting(number.saturating_add(inner), line, setting.clone());
                }
                let take = |record: Record| {
                    self.take_item(
                        source,
                        number.saturating_add(record.source),
                        record.line,
                        Item::Entry(record.entry),
                    );
                    Ok::<_, IndexError>(())
                };
                index.for_each(take).map_err(|cause| CompileError::unreadable(source, cause))?;
                self.tally.judge_as_one(number..number + index.summary().sources.len() as u32);
            }
        }
        self.failure.take().map_or(Ok(()), Err)
    }

    #[inline]
    fn take_item(&mut self, source: &SourceFile, number: u32, line: u64, mut item: Item) {
        admit(&mut item, self.job.options, self.supplied, &mut self.tally.census);
        if let Some(observe) = self.job.on_item {
            observe(&source.name, line, &item);
        }
        match item {
            Item::Entry(_) if self.failure.is_some() => {}
            Item::Entry(entry) => {
                if let Err(failure) = self.store(source, Record { entry, source: number, line }) {
                    self.failure = Some(failure);
                }
            }
            Item::Problem(problem) => {
                if problem.doubts_format() {
                    self.tally.note_if_first(number, line, &problem);
                }
                let skipped = SkippedLine { source: source.name.clone(), line, text: problem.text };
                self.tally.of(number).problems.add(problem.cause, skipped);
            }
            Item::Setting(setting) => self.feeder.add_setting(number, line, setting),
            Item::Skipped(_) | Item::Notice(_) => {}
        }
    }

    #[inline]
    fn store(&mut self, source: &SourceFile, record: Record) -> Result<(), CompileError> {
        if matches!(record.entry.target, Target::Pattern(_))
            && record.entry.conditions.recipient.is_none()
            && self.patterns.fetch_add(1, Relaxed) >= MAX_PATTERNS
        {
            return Err(CompileError::TooManyPatterns { name: source.name.clone() });
        }
        if self.last_source_with_entry.replace(record.source) != Some(record.source) {
            self.tally.of(record.source).has_entry = true;
        }
        self.feeder.add(&record).map_err(self.unwritable)
    }

    pub fn finish(self) -> Result<Tally, CompileError> {
        self.feeder.finish().map_err(self.unwritable)?;
        Ok(self.tally)
    }
}

/// Narrows an entry as the guard says, or turns it into a problem. `supplied` is what an untrusted
/// list may supply.
#[inline]
pub fn admit(item: &mut Item, options: &CompileOptions, supplied: FieldSet, census: &mut Census) {
    if let Item::Entry(entry) = item
        && let Err(cause) = admit_entry(entry, options, supplied, census)
    {
        *item = Item::Problem(Problem { text: Problem::excerpt(&entry.to_string()), cause });
    }
}

#[inline]
fn admit_entry(
    entry: &mut Entry,
    options: &CompileOptions,
    supplied: FieldSet,
    census: &mut Census,
) -> Result<(), String> {
    check_pattern(entry).map_err(|error| error.to_string())?;
    if let Some(guard) = &options.guard {
        guard.admit(entry).map_err(|refusal| refusal.to_string())?;
        census.add(entry);
        let field = guard::field_of(entry);
        if !supplied.contains(field) {
            return Err(Refusal::OtherField(field).to_string());
        }
    }
    match entry.effect {
        Effect::Access(action, _)
            if entry.conditions.recipient.is_some() && !action.suits_one_recipient() =>
        {
            Err(Action::NOT_FOR_ONE_RECIPIENT.into())
        }
        _ => Ok(()),
    }
}

#[inline]
pub fn check_pattern(entry: &Entry) -> Result<(), PatternError> {
    let Target::Pattern(pattern) = &entry.target else { return Ok(()) };
    pattern::check(entry.field, pattern)
}
