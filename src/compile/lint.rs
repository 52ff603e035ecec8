//! Finding the lines of a list that are unreadable, repeated or dangerous.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::fs::File;
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use indicatif::ProgressBar;
use serde::Serialize;

use super::guard::Guard;
use super::{CompileError, CompileOptions, Job, SourceFile};
use crate::action::Action;
use crate::entry::{Effect, Entry, Field, Pattern, Target};
use crate::index::{self, Draft, Index, Record, Table};
use crate::list::{Acknowledged, Item, Problem, ProblemKind, TITLES};
use crate::parallel::lock;

/// The most groups of unreadable lines. Causes that quote their line could otherwise make a group
/// for each line.
const MAX_GROUPS: usize = 100;
const OTHER_CAUSES: &str = "other causes; correct those above and run lint again";

/// The kinds of finding, the gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Unreadable,
    Dangerous,
    /// The entry probably does not match what was meant.
    Doubtful,
    /// Another entry always decides otherwise.
    Overridden,
    /// A wider entry has the same effect.
    Covered,
    Duplicate,
}

/// A line of a list, and an excerpt of it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Line<Source = Arc<str>> {
    pub file: Source,
    pub line: u64,
    pub text: String,
}

/// The line that a finding is about, and the other line that it clashes with, if any.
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

/// The findings of `lint`, grouped by cause in bounded space. Any thread may add to it.
pub struct Report {
    kept_per_cause: usize,
    groups: Mutex<BTreeMap<(Kind, String), Group>>,
    /// The lines marked `# lint: ok`, by file.
    acknowledged: RwLock<BTreeMap<Arc<str>, Acknowledged>>,
}

impl<Source> Default for Group<Source> {
    fn default() -> Self {
        Self { count: 0, first: BTreeSet::new() }
    }
}

impl<Source: Ord> Group<Source> {
    fn add(&mut self, finding: Finding<Source>, kept: usize) {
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

    fn acknowledge(&self, file: Arc<str>, lines: Acknowledged) {
        self.acknowledged.write().unwrap_or_else(PoisonError::into_inner).insert(file, lines);
    }

    /// Whether a line is marked `# lint: ok`. Line 0 stands for a file that cannot be loaded, which
    /// no comment excuses.
    fn is_acknowledged(&self, file: &str, line: u64) -> bool {
        let files = self.acknowledged.read().unwrap_or_else(PoisonError::into_inner);
        line > 0 && files.get(file).is_some_and(|lines| lines.covers(line))
    }

    /// Adds a finding, unless its line says `# lint: ok`. `cause` is what is wrong, then "; " and
    /// what to do.
    pub fn add(&self, kind: Kind, cause: &str, finding: Finding) {
        if self.is_acknowledged(&finding.at.file, finding.at.line) {
            return;
        }
        self.with_group(kind, cause, |group| group.add(finding, self.kept_per_cause));
    }

    fn with_group(&self, kind: Kind, cause: &str, change: impl FnOnce(&mut Group)) {
        let (mut groups, mut key) = (lock(&self.groups), (kind, cause.to_owned()));
        if groups.len() >= MAX_GROUPS && kind == Kind::Unreadable && !groups.contains_key(&key) {
            key.1 = OTHER_CAUSES.into();
        }
        change(groups.entry(key).or_default());
    }

    /// Compiles a list and notes what is wrong with its lines. `lists_block` says whether an entry
    /// without an action blocks, and `guard` knows what no entry should block.
    pub fn read(
        &self,
        sources: &[SourceFile],
        options: &CompileOptions,
        guard: &Guard,
        lists_block: bool,
        progress: &ProgressBar,
    ) -> Result<Reading, CompileError> {
        let texts = self.read_acknowledgements(sources)?;
        let (ignored, duplicates) = (Mutex::new(BTreeMap::new()), Mutex::new(Group::default()));
        let ignore = |reason| *lock(&ignored).entry(reason).or_default() += 1;
        // The first line of each file that has content and is skipped.
        let first_skipped = Mutex::new(BTreeMap::<Arc<str>, u64>::new());
        let on_item = |file: &Arc<str>, line, item: &Item| match item {
            Item::Entry(entry) => {
                if let Some((kind, cause)) = objection(entry, guard, lists_block) {
                    let at = Line::of(file.clone(), line, entry);
                    self.add(kind, &cause, Finding { at, other: None });
                }
            }
            Item::Problem(Problem { kind: ProblemKind::Inactive(reason), .. }) => ignore(*reason),
            Item::Expiry(_) => {}
            Item::Problem(Problem { text, cause, .. }) => {
                let at = Line { file: file.clone(), line, text: text.clone() };
                self.add(Kind::Unreadable, cause, Finding { at, other: None });
            }
            Item::Skipped(reason) if TITLES.contains(reason) => ignore(reason),
            Item::Skipped(reason) => {
                ignore(reason);
                let mut files = lock(&first_skipped);
                let first = files.entry(file.clone()).or_insert(line);
                *first = line.min(*first);
            }
            Item::Setting(_) => ignore("a setting or default value of a DNS zone"),
            Item::Notice(notice) => {
                let at = Line { file: file.clone(), line, text: Problem::excerpt(&notice.line) };
                self.add(Kind::Doubtful, notice.concern.message(), Finding { at, other: None });
            }
        };
        let on_duplicate = |first: &Record, repeat: &Record| {
            let source = texts.get(repeat.source as usize);
            if source.is_some_and(|source| self.is_acknowledged(&source.name, repeat.line)) {
                return;
            }
            let [other, at] = [first, repeat].map(|one| Line::of(one.source, one.line, &one.entry));
            lock(&duplicates).add(Finding { at, other: Some(other) }, self.kept_per_cause);
        };
        let draft = Draft::unnamed()
            .map_err(|cause| CompileError::unwritable(&std::env::temp_dir(), cause))?;
        let job = Job {
            progress: progress.clone(),
            on_item: Some(&on_item),
            on_duplicate: Some(&on_duplicate),
            ..Job::new(sources, options)
        };
        let parsed = job.parse(&draft, false)?;
        for (file, tally) in parsed.summary.sources.iter().zip(&parsed.tallies) {
            if let Some(&line) = lock(&first_skipped).get(file).filter(|_| !tally.has_entry) {
                let at = Line { file: file.clone(), line, text: String::new() };
                self.add(Kind::Doubtful, ALL_IGNORED, Finding { at, other: None });
            }
        }
        let index = parsed.write()?;
        self.add_duplicates(std::mem::take(&mut lock(&duplicates)), &index);
        Ok(Reading { index, ignored: std::mem::take(&mut lock(&ignored)) })
    }

    /// Reads the `# lint: ok` comments of all sources. Returns the sources before the first
    /// compiled index: only for those is the position also the source number.
    fn read_acknowledgements<'a>(
        &self,
        sources: &'a [SourceFile],
    ) -> Result<&'a [SourceFile], CompileError> {
        let mut first_index = sources.len();
        // A pipe cannot be read twice.
        for (place, source) in sources.iter().enumerate().filter(|(_, it)| it.path.is_file()) {
            let unreadable = |cause| CompileError::unreadable(source, cause);
            let file = File::open(&source.path).map_err(unreadable)?;
            if index::is_index(&file).map_err(unreadable)? {
                first_index = first_index.min(place);
            // A file that cannot be read is reported when its entries are read.
            } else if let Some(lines) = Acknowledged::read(Box::new(file)) {
                self.acknowledge(source.name.clone(), lines);
            }
        }
        Ok(&sources[..first_index])
    }

    /// Adds the duplicates, which were noted by source number: the names are known only once the
    /// index is whole.
    fn add_duplicates(&self, duplicates: Group<u32>, index: &Index) {
        let named = |Line { file, line, text }| Line { file: index.source_name(file), line, text };
        let not_kept = duplicates.count - duplicates.first.len() as u64;
        for Finding { at, other } in duplicates.first {
            let finding = Finding { at: named(at), other: other.map(named) };
            self.add(Kind::Duplicate, DUPLICATE, finding);
        }
        if not_kept > 0 {
            self.with_group(Kind::Duplicate, DUPLICATE, |group| group.count += not_kept);
        }
    }

    /// Rewrites all that the findings quote of one file, in their lines and in their causes.
    pub fn rewrite(&self, file: &str, rewrite: impl Fn(&str) -> String) {
        let rewritten = |line: Line| match &*line.file == file {
            true => Line { text: rewrite(&line.text), ..line },
            false => line,
        };
        let groups = std::mem::take(&mut *lock(&self.groups));
        for ((kind, cause), Group { count, first }) in groups {
            let may_quote = kind == Kind::Unreadable && first.iter().any(|it| &*it.at.file == file);
            let cause = if may_quote { rewrite(&cause) } else { cause };
            let first = first.into_iter().map(|Finding { at, other }| Finding {
                at: rewritten(at),
                other: other.map(rewritten),
            });
            let mut groups = lock(&self.groups);
            let group = groups.entry((kind, cause)).or_default();
            group.count += count;
            group.first.extend(first);
        }
    }

    /// Returns the groups, the gravest kind first.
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

const ALL_IGNORED: &str = "the file has no entry, since all its lines are ignored; \
    check that it is the right file, and its format and field";
const DUPLICATE: &str = "an earlier line says the same; remove this one";
const GLOB_WITHOUT_AT: &str = "a glob is matched from the start of the address, not of the domain; \
    put *@ before it for domains, or @* after it for users";

/// The result of [`Report::read`] for one list.
pub struct Reading {
    pub index: Index,
    /// Lines that are known not to be entries, by reason.
    pub ignored: BTreeMap<&'static str, u64>,
}

/// What is wrong with an entry on its own, if anything.
fn objection(entry: &Entry, guard: &Guard, lists_block: bool) -> Option<(Kind, String)> {
    if blocks(entry, lists_block)
        && let Some(victim) = guard.danger(entry)
    {
        let cause = format!("it would block {victim}; narrow it, unless that is meant");
        return Some((Kind::Dangerous, cause));
    }
    let Target::Pattern(Pattern::Glob(glob)) = &entry.target else { return None };
    let looks_like_domain = entry.field == Field::Sender
        && glob.contains('.')
        && !glob.contains('@')
        && !glob.starts_with('*');
    looks_like_domain.then(|| (Kind::Doubtful, GLOB_WITHOUT_AT.into()))
}

/// Whether the entry keeps mail from its recipients. `lists_block` is the answer for an entry that
/// names no action.
pub fn blocks(entry: &Entry, lists_block: bool) -> bool {
    match entry.effect {
        Effect::Listed => lists_block,
        Effect::Block => true,
        Effect::Access(action, _) => action > Action::Tag,
        Effect::Allow | Effect::Stop => false,
    }
}
