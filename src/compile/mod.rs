//! From lists to an index.

mod aliases;
mod appended;
mod changes;
pub mod guard;
mod input;
mod intake;
pub mod lint;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use indicatif::ProgressBar;

use crate::entry::{Entry, FieldSet};
use crate::filter::FilterSpec;
use crate::index::{
    BuildOptions, Builder, Change, Draft, DuplicateObserver, Index, IndexError, Layered, Reread,
    Summary,
};
use crate::list::{self, Item, ListError, ReadOptions};
use crate::parallel;
use crate::pattern::MAX_PATTERNS;
use crate::verdict::one_line;
pub use appended::{Appended, whole_lines};
pub use changes::admitted;
use guard::{Census, Guard};
use input::{Input, Piece, Work};
pub use intake::SourceTally;
use intake::{Intake, Tally};

/// Everything but the sources that decides what an index holds.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize)]
pub struct CompileOptions {
    pub read: ReadOptions,
    pub filter: FilterSpec,
    pub sha1_keys: bool,
    /// Set for a list that is somebody else's.
    pub guard: Option<Guard>,
    /// Set if the sources are not lists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recipients: Option<RecipientTable>,
}

/// A table of the mail server's that tells where a recipient's mail goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub enum RecipientTable {
    Aliases,
    /// Each is kept as an alias of itself.
    Mailboxes,
}

/// A list file or a compiled index.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceFile {
    pub path: PathBuf,
    /// What messages and `explain` call it.
    pub name: Arc<str>,
}

impl SourceFile {
    /// What the sources of an index are called when that index is this source.
    pub fn names_inside(&self, inner: &[Arc<str>]) -> impl Iterator<Item = Arc<str>> {
        inner.iter().map(|inner| format!("{inner} in {}", self.name).into())
    }

    /// The file at the path, or the lists in the directory there.
    pub fn all_in(path: &Path) -> Result<Vec<Self>, ListError> {
        let named = |path: PathBuf| Self { name: one_line(&path.to_string_lossy()).into(), path };
        Ok(list::files(path)?.into_iter().map(named).collect())
    }
}

/// Is shown the source's name, the line and its item, from several threads and in any order.
pub type ItemObserver<'a> = &'a (dyn Fn(&Arc<str>, u64, &Item) + Sync);

pub struct Job<'a> {
    pub sources: &'a [SourceFile],
    /// How many bytes of each source are read, for files that may grow meanwhile. Empty for all.
    pub lengths: &'a [u64],
    pub options: &'a CompileOptions,
    /// Becomes [`Summary::origin`].
    pub origin: String,
    pub progress: ProgressBar,
    /// Sees what the guard and the pattern check have made of each line.
    pub on_item: Option<ItemObserver<'a>>,
    pub on_duplicate: Option<DuplicateObserver<'a>>,
    /// See [`BuildOptions::keeps_repeats`].
    pub keeps_repeats: bool,
}

/// How a table is brought up to date.
pub enum Update {
    Change(Box<Change>),
    /// It is in the draft.
    Index(Box<Index>),
}

/// Sources that have been read, and are still to be written or compared.
pub struct Parsed<'a> {
    pub summary: Summary,
    /// By source number.
    pub tallies: Vec<SourceTally>,
    builder: Builder<'a>,
    draft: &'a Draft,
    progress: ProgressBar,
}

impl Parsed<'_> {
    pub fn write(self) -> Result<Index, CompileError> {
        start_step(&self.progress, "writing", 1);
        let on_part = |parts| {
            self.progress.set_length(parts as u64);
            self.progress.inc(1);
        };
        self.builder
            .finish(self.summary, on_part)
            .map_err(|cause| CompileError::unwritable(self.draft.folder(), cause))
    }

    /// See [`Builder::difference`]. A table that cannot be read is best replaced, so that gives
    /// nothing too.
    pub fn difference(
        &self,
        table: &Layered,
        reread: Option<&Reread>,
        max_records: usize,
    ) -> Result<Option<Change>, CompileError> {
        // A change cannot say that an untrusted list now supplies another field.
        if self.summary.supplied != table.summary().supplied {
            return Ok(None);
        }
        match self.builder.difference(table, &self.summary, reread, max_records) {
            Err(_) if table.has_failed() => Ok(None),
            found => found.map_err(|cause| CompileError::unwritable(self.draft.folder(), cause)),
        }
    }
}

fn start_step(progress: &ProgressBar, name: &'static str, length: u64) {
    progress.reset();
    progress.set_length(length);
    progress.set_message(name);
}

#[derive(Debug, thiserror::Error)]
pub enum CompileError {
    #[error(transparent)]
    List(#[from] ListError),
    #[error("cannot read {name}: {cause}")]
    Unreadable { name: Arc<str>, cause: IndexError },
    #[error("{name} has no readable entry; is it a list, and is its format set? {first_problem}")]
    NoEntry { name: Arc<str>, first_problem: String },
    #[error("{name} has no readable line; is it a table of aliases or mailboxes? {first_problem}")]
    NoAlias { name: Arc<str>, first_problem: String },
    #[error(
        "most of {name} is unreadable (only {readable} of {all} lines can be read), so none of it is used; \
         is it a list, and are its format and field set? {first_problem}"
    )]
    MostlyUnreadable { name: Arc<str>, readable: u64, all: u64, first_problem: String },
    #[error(
        "{name} takes the list past {MAX_PATTERNS} patterns; replace some with addresses and domains"
    )]
    TooManyPatterns { name: Arc<str> },
    #[error("cannot write the index in {}: {cause}", folder.display())]
    Unwritable { folder: PathBuf, cause: IndexError },
}

impl CompileError {
    pub fn unwritable(folder: &Path, cause: impl Into<IndexError>) -> Self {
        Self::Unwritable { folder: folder.into(), cause: cause.into() }
    }

    fn unreadable(source: &SourceFile, cause: impl Into<IndexError>) -> Self {
        Self::Unreadable { name: source.name.clone(), cause: cause.into() }
    }
}

/// The fields that an untrusted list may supply.
#[derive(Clone, Copy)]
enum Supplied {
    Known(FieldSet),
    Guessed(FieldSet),
}

impl<'a> Job<'a> {
    pub fn new(sources: &'a [SourceFile], options: &'a CompileOptions) -> Self {
        let progress = ProgressBar::hidden();
        Self {
            sources,
            lengths: &[],
            options,
            origin: String::new(),
            progress,
            on_item: None,
            on_duplicate: None,
            keeps_repeats: false,
        }
    }

    /// Writes the index into the draft. The caller commits the draft if it likes the result.
    pub fn run(self, draft: &Draft) -> Result<Index, CompileError> {
        self.parse(draft, false)?.write()
    }

    /// The change from the table to the sources or, if that has over `max_records`, a new index.
    pub fn update(
        self,
        table: &Layered,
        draft: &Draft,
        max_records: usize,
    ) -> Result<Update, CompileError> {
        let parsed = self.parse(draft, true)?;
        match parsed.difference(table, None, max_records)? {
            Some(change) => Ok(Update::Change(change.into())),
            None => Ok(Update::Index(parsed.write()?.into())),
        }
    }

    /// See [`BuildOptions::is_compared`].
    pub fn parse(self, draft: &'a Draft, is_compared: bool) -> Result<Parsed<'a>, CompileError> {
        let options = BuildOptions {
            filter: self.options.filter,
            sha1_keys: self.options.sha1_keys && self.options.recipients.is_none(),
            on_duplicate: self.on_duplicate,
            keeps_repeats: self.keeps_repeats,
            is_compared,
        };
        let named = self.options.read.fields;
        match &self.options.guard {
            _ if self.options.recipients.is_some() => self.parse_aliases(draft, options),
            Some(guard) if named.is_empty() => {
                let guess = self.guess_field(guard)?;
                self.parse_lists(draft, options, Supplied::Guessed(guess))
            }
            _ => self.parse_lists(draft, options, Supplied::Known(named)),
        }
    }

    fn length_of(&self, source: usize) -> u64 {
        self.lengths.get(source).copied().unwrap_or(u64::MAX)
    }

    /// The field that an untrusted list seems to supply, from its first lines. A job with
    /// observers counts all lines, since it must not be run twice.
    fn guess_field(&self, guard: &Guard) -> Result<FieldSet, CompileError> {
        let is_observed = self.on_item.is_some() || self.on_duplicate.is_some();
        let input = Input::new(self, ProgressBar::hidden());
        let mut census = Census::default();
        let mut count = |mut entry: Entry| {
            if intake::check_pattern(&entry).is_ok() && guard.admit(&mut entry).is_ok() {
                census.add(&entry);
            }
        };
        for work in input.take(if is_observed { usize::MAX } else { 1 }) {
            let Work { source, piece, .. } = work?;
            match piece {
                Piece::Lines(batch) => batch.parse(&mut |_, item| {
                    if let Item::Entry(entry) = item {
                        count(entry);
                    }
                }),
                Piece::Compiled(index) if is_observed => index
                    .for_each(|record| {
                        count(record.entry);
                        Ok::<_, IndexError>(())
                    })
                    .map_err(|cause| CompileError::unreadable(source, cause))?,
                Piece::Compiled(_) => {}
            }
        }
        Ok(FieldSet::of(census.field()))
    }

    fn parse_lists(
        self,
        draft: &'a Draft,
        options: BuildOptions<'a>,
        supplied: Supplied,
    ) -> Result<Parsed<'a>, CompileError> {
        let (Supplied::Known(fields) | Supplied::Guessed(fields)) = supplied;
        let builder = Builder::new(draft, options);
        let unwritable = |cause: io::Error| CompileError::unwritable(draft.folder(), cause);

        let sizes =
            self.sources.iter().filter_map(|source| Some(source.path.metadata().ok()?.len()));
        start_step(&self.progress, "reading", sizes.sum());
        let input = Mutex::new(Input::new(&self, self.progress.clone()));
        let input = || parallel::lock(&input);
        let patterns = Default::default();
        let tallies = parallel::on_threads(parallel::cores(), || {
            let mut intake = Intake::new(&self, fields, builder.feeder(), &patterns, &unwritable);
            std::iter::from_fn(|| input().next())
                .try_for_each(|work| intake.take(work?))
                .inspect_err(|_| input().abandon())?;
            intake.finish()
        });
        let mut tally = Tally::default();
        for one in tallies {
            tally.merge(one?);
        }
        let held = FieldSet::of(tally.census.field());
        if matches!(supplied, Supplied::Guessed(guess) if guess != held) {
            // The first lines were not like the rest.
            drop(builder);
            return self.parse_lists(draft, options, Supplied::Known(held));
        }
        let sources = std::mem::take(&mut input().names);
        input().next_lines.iter().for_each(|&(source, line)| tally.of(source).next_line = line);
        let tallies = tally.into_sources(&sources)?;
        let problems = SourceTally::problems_of(&tallies);
        let supplied = if self.options.guard.is_some() { fields } else { FieldSet::NONE };
        let summary =
            Summary { sources, problems, supplied, origin: self.origin, ..Summary::default() };
        Ok(Parsed { summary, tallies, builder, draft, progress: self.progress })
    }
}
