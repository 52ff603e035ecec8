//! One compile: the threads that parse its sources and fill the builder.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::FileTypeExt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use indicatif::ProgressBar;

use super::admit::{LineCount, SourceTally, Tally, admit, check_pattern};
use super::aliases::{alias_row, for_each_line, mailbox_row, without_password};
use super::guard::{FieldCount, Guard};
use super::{CompileError, CompileOptions, FirstProblem, RecipientTable, SourceFile};
use crate::clock::unix_time;
use crate::entry::{Entry, FieldSet, Target};
use crate::index::{
    self, Alias, BuildOptions, Builder, Change, Draft, DuplicateObserver, Index, IndexError,
    Layered, Record, RecordSink, Reread, SkippedLine, Summary,
};
use crate::list::{Batch, Item, Problem, Reader};
use crate::parallel;
use crate::pattern::MAX_PATTERNS;

/// The next expiry is at least this many times the reading time away, so that a list whose rows
/// keep expiring is not compiled without pause.
const PAUSE_PER_READING: u32 = 20;

/// A callback that gets a source's name, a line number and the line's item, from several threads
/// and in any order.
pub type ItemObserver<'a> = &'a (dyn Fn(&Arc<str>, u64, &Item) + Sync);

/// One compile: its sources, options and observers.
pub struct Job<'a> {
    pub sources: &'a [SourceFile],
    /// How many bytes of each source are read, for files that may grow meanwhile. If empty, all
    /// sources are read to their ends.
    pub lengths: &'a [u64],
    pub options: &'a CompileOptions,
    /// Becomes [`Summary::origin`].
    pub origin: String,
    pub progress: ProgressBar,
    /// Is called for each item, after the guard and the pattern check.
    pub on_item: Option<ItemObserver<'a>>,
    pub on_duplicate: Option<DuplicateObserver<'a>>,
    /// Keeps an entry once for each source that has it, so that a source can be replaced alone.
    pub keeps_repeats: bool,
    /// Set if the list has other sources, which are not read now.
    pub is_partial: bool,
}

/// How a table is brought up to date.
pub enum Update {
    Change(Box<Change>),
    /// A new index, which is in the draft.
    Index(Box<Index>),
}

/// Sources that have been read, and are still to be written or compared.
pub struct Parsed<'a> {
    pub summary: Summary,
    /// What was found in each source, by source number.
    pub tallies: Vec<SourceTally>,
    builder: Builder<'a>,
    draft: &'a Draft,
    progress: ProgressBar,
}

impl Parsed<'_> {
    /// Writes the index into the draft.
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

    /// Computes the change from the table to these sources, as [`Builder::difference`] does.
    /// Returns `None` if a new index is needed, which includes a table that cannot be read.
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

/// The fields that an untrusted list may supply.
#[derive(Clone, Copy)]
enum Supplied {
    Known(FieldSet),
    Guessed(FieldSet),
}

/// Temporary files that are read in place of pipes, by position in [`Job::sources`].
type PipeCopies = BTreeMap<usize, File>;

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
            is_partial: false,
        }
    }

    /// Writes the index into the draft. The caller commits the draft if it likes the result.
    pub fn run(self, draft: &Draft) -> Result<Index, CompileError> {
        self.parse(draft, false)?.write()
    }

    /// Computes the change from the table to the sources. If that has over `max_records`, it writes
    /// a new index instead.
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

    /// Reads all sources. Set `is_compared` if [`Parsed::difference`] will be called on the result.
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
                let copies = self.copy_pipes(draft)?;
                let guess = self.guess_field(guard, &copies)?;
                self.parse_lists(draft, options, Supplied::Guessed(guess), &copies)
            }
            _ => self.parse_lists(draft, options, Supplied::Known(named), &PipeCopies::new()),
        }
    }

    /// Copies each source that is a pipe into a temporary file, so that it can be read twice.
    fn copy_pipes(&self, draft: &Draft) -> Result<PipeCopies, CompileError> {
        let unwritable = |cause| CompileError::unwritable(draft.folder(), cause);
        let mut copies = PipeCopies::new();
        for (position, source) in self.sources.iter().enumerate() {
            if source.path.metadata().is_ok_and(|metadata| metadata.file_type().is_fifo()) {
                let mut pipe = File::open(&source.path)
                    .map_err(|cause| CompileError::unreadable(source, cause))?;
                let mut copy = tempfile::tempfile_in(draft.folder()).map_err(unwritable)?;
                io::copy(&mut pipe, &mut copy).map_err(unwritable)?;
                copies.insert(position, copy);
            }
        }
        Ok(copies)
    }

    fn length_of(&self, source: usize) -> u64 {
        self.lengths.get(source).copied().unwrap_or(u64::MAX)
    }

    /// Guesses the field that an untrusted list supplies, from its first batch of lines. After a
    /// wrong guess the sources are parsed again, and observers would see each line twice. So a job
    /// with observers counts all lines here.
    fn guess_field(&self, guard: &Guard, copies: &PipeCopies) -> Result<FieldSet, CompileError> {
        let is_observed = self.on_item.is_some() || self.on_duplicate.is_some();
        let queue = WorkQueue::new(self, copies, ProgressBar::hidden());
        let mut field_count = FieldCount::default();
        let mut count = |mut entry: Entry| {
            if check_pattern(&entry).is_ok() && guard.admit(&mut entry).is_ok() {
                field_count.add(&entry);
            }
        };
        for work in queue.take(if is_observed { usize::MAX } else { 1 }) {
            let Work { source, content, .. } = work?;
            match content {
                Content::Lines(batch) => batch.parse(&mut |_, item| {
                    if let Item::Entry(entry) = item {
                        count(entry);
                    }
                }),
                Content::Compiled(index) if is_observed => index
                    .for_each(|record| {
                        count(record.entry);
                        Ok::<_, IndexError>(())
                    })
                    .map_err(|cause| CompileError::unreadable(source, cause))?,
                Content::Compiled(_) => {}
            }
        }
        Ok(FieldSet::of(field_count.field()))
    }

    /// Parses the sources on all cores.
    fn parse_lists(
        self,
        draft: &'a Draft,
        options: BuildOptions<'a>,
        supplied: Supplied,
        copies: &PipeCopies,
    ) -> Result<Parsed<'a>, CompileError> {
        let (Supplied::Known(fields) | Supplied::Guessed(fields)) = supplied;
        let (builder, started) = (Builder::new(draft, options), Instant::now());
        let unwritable = |cause: io::Error| CompileError::unwritable(draft.folder(), cause);

        let sizes =
            self.sources.iter().filter_map(|source| Some(source.path.metadata().ok()?.len()));
        start_step(&self.progress, "reading", sizes.sum());
        let queue = Mutex::new(WorkQueue::new(&self, copies, self.progress.clone()));
        let queue = || parallel::lock(&queue);
        let patterns = Default::default();
        let tallies = parallel::on_threads(parallel::cores(), || {
            let mut worker = Worker::new(&self, fields, builder.sink(), &patterns, &unwritable);
            std::iter::from_fn(|| queue().next())
                .try_for_each(|work| worker.process(work?))
                .inspect_err(|_| queue().abandon())?;
            worker.finish()
        });
        let mut tally = Tally::default();
        for one in tallies {
            tally.merge(one?);
        }
        let held = FieldSet::of(tally.field_count.field());
        if matches!(supplied, Supplied::Guessed(guess) if guess != held) {
            // The guess from the first lines was wrong: start again.
            drop(builder);
            return self.parse_lists(draft, options, Supplied::Known(held), copies);
        }
        let sources = std::mem::take(&mut queue().names);
        queue().next_lines.iter().for_each(|&(source, line)| tally.of(source).next_line = line);
        let pause = (PAUSE_PER_READING * started.elapsed()).as_secs();
        let next_expiry = tally.next_expiry.not_before(unix_time() + pause);
        let tallies = tally.into_sources(&sources, self.is_partial)?;
        let problems = SourceTally::problems_of(&tallies);
        let supplied = if self.options.guard.is_some() { fields } else { FieldSet::NONE };
        let summary = Summary {
            sources,
            problems,
            supplied,
            next_expiry,
            origin: self.origin,
            ..Summary::default()
        };
        Ok(Parsed { summary, tallies, builder, draft, progress: self.progress })
    }

    /// Reads alias or mailbox tables, on one thread.
    fn parse_aliases(
        self,
        draft: &'a Draft,
        options: BuildOptions<'a>,
    ) -> Result<Parsed<'a>, CompileError> {
        let builder = Builder::new(draft, options);
        let unwritable = |cause| CompileError::unwritable(draft.folder(), cause);
        let (mut sink, mut summary) = (builder.sink(), Summary::default());
        let mut tallies = Vec::new();
        let has_mailboxes = self.options.recipients == Some(RecipientTable::Mailboxes);
        let row = if has_mailboxes { mailbox_row } else { alias_row };
        for (source, file) in (0..).zip(self.sources) {
            let (mut tally, mut first_problem) = (SourceTally::default(), None);
            for_each_line(file, self.length_of(source as usize), |line, text| match row(text) {
                Ok((key, kind, targets)) => {
                    tally.has_entry = true;
                    let alias = Alias { key, kind, targets: targets.into(), source, line };
                    sink.add(&alias.into_record()).map_err(unwritable)
                }
                Err(cause) => {
                    let shown = if has_mailboxes { without_password(text) } else { text };
                    let problem = Problem::unreadable(shown, cause.to_string());
                    first_problem
                        .get_or_insert_with(|| FirstProblem { line, problem: problem.clone() });
                    let skipped =
                        SkippedLine { source: file.name.clone(), line, text: problem.text };
                    tally.problems.add(problem.cause, skipped);
                    Ok(())
                }
            })?;
            if let Some(first_problem) = first_problem.filter(|_| !tally.has_entry) {
                return Err(CompileError::NoAlias { name: file.name.clone(), first_problem });
            }
            summary.sources.push(file.name.clone());
            tallies.push(tally);
        }
        sink.finish().map_err(unwritable)?;
        (summary.origin, summary.problems) = (self.origin, SourceTally::problems_of(&tallies));
        Ok(Parsed { summary, tallies, builder, draft, progress: self.progress })
    }
}

/// A share of the input for one thread.
struct Work<'a> {
    source: &'a SourceFile,
    /// The source's number in the new index; for an index, that of its first source.
    number: u32,
    content: Content,
}

/// A batch of lines, or a whole index that serves as a source.
enum Content {
    Lines(Batch),
    Compiled(Box<Layered>),
}

/// Opens the sources one after the other, and hands out their lines in batches.
struct WorkQueue<'a> {
    waiting: &'a [SourceFile],
    current: Option<(&'a SourceFile, Reader)>,
    job: &'a Job<'a>,
    copies: &'a PipeCopies,
    /// The names of the sources opened so far, by number.
    names: Vec<Arc<str>>,
    /// Each source's number and [`Reader::next_line`].
    next_lines: Vec<(u32, Option<u64>)>,
    progress: ProgressBar,
}

impl<'a> WorkQueue<'a> {
    fn new(job: &'a Job, copies: &'a PipeCopies, progress: ProgressBar) -> Self {
        let (current, names, next_lines) = Default::default();
        Self { waiting: job.sources, current, job, copies, names, next_lines, progress }
    }

    /// Ends the queue early, after a failure.
    fn abandon(&mut self) {
        (self.waiting, self.current) = (&[], None);
    }

    fn next_work(&mut self) -> Result<Option<Work<'a>>, CompileError> {
        loop {
            if let Some((source, reader)) = &mut self.current
                && let Some(batch) = reader.next_batch()?
            {
                let number = self.names.len() as u32 - 1;
                return Ok(Some(Work { source, number, content: Content::Lines(batch) }));
            }
            if let Some((_, reader)) = self.current.take() {
                self.next_lines.push((self.names.len() as u32 - 1, reader.next_line()));
            }
            let position = self.job.sources.len() - self.waiting.len();
            let Some(source) = self.waiting.split_off_first() else { return Ok(None) };
            let unreadable = |cause| CompileError::unreadable(source, cause);
            let copy = self.copies.get(&position);
            let file = match copy {
                Some(mut copy) => copy.rewind().and_then(|()| copy.try_clone()),
                None => File::open(&source.path),
            };
            let file = file.map_err(unreadable)?;
            if copy.is_none() && index::is_index(&file).map_err(unreadable)? {
                let index = Layered::open(&source.path)
                    .map_err(|cause| CompileError::unreadable(source, cause))?;
                let number = self.names.len() as u32;
                self.names.extend(source.names_inside(&index.summary().sources));
                self.progress.inc(index.file_bytes());
                return Ok(Some(Work {
                    source,
                    number,
                    content: Content::Compiled(Box::new(index)),
                }));
            }
            let input = Box::new(self.progress.wrap_read(file.take(self.job.length_of(position))));
            let reader = Reader::new(input, &source.name, &self.job.options.read)?;
            self.names.push(source.name.clone());
            self.current = Some((source, reader));
        }
    }
}

impl<'a> Iterator for WorkQueue<'a> {
    type Item = Result<Work<'a>, CompileError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_work().transpose()
    }
}

/// Turns a failed write into an error that names the folder.
type Unwritable<'a> = &'a (dyn Fn(io::Error) -> CompileError + Sync);

/// One thread of a compile: it parses batches, checks their entries and passes them to the builder.
struct Worker<'a> {
    job: &'a Job<'a>,
    /// The fields that an untrusted list may supply.
    supplied: FieldSet,
    sink: RecordSink<'a>,
    /// The number of patterns without a recipient that all threads have stored.
    patterns: &'a AtomicUsize,
    unwritable: Unwritable<'a>,
    tally: Tally,
    last_source_with_entry: Option<u32>,
    /// The first error within a batch, whose callback cannot return one.
    failure: Option<CompileError>,
}

impl<'a> Worker<'a> {
    fn new(
        job: &'a Job,
        supplied: FieldSet,
        sink: RecordSink<'a>,
        patterns: &'a AtomicUsize,
        unwritable: Unwritable<'a>,
    ) -> Self {
        Self {
            job,
            supplied,
            sink,
            patterns,
            unwritable,
            tally: Tally::default(),
            last_source_with_entry: None,
            failure: None,
        }
    }

    fn process(&mut self, Work { source, number, content }: Work) -> Result<(), CompileError> {
        match content {
            Content::Lines(batch) => {
                let mut lines = LineCount::default();
                batch.parse(&mut |line, item| {
                    lines.add(line, &item);
                    self.process_item(source, number, line, item);
                });
                self.tally.of(number).lines.merge(&lines);
            }
            Content::Compiled(index) => {
                for (&(inner, line), setting) in &index.summary().contents.zone_settings {
                    self.sink.add_setting(number.saturating_add(inner), line, setting.clone());
                }
                let process = |record: Record| {
                    self.process_item(
                        source,
                        number.saturating_add(record.source),
                        record.line,
                        Item::Entry(record.entry),
                    );
                    Ok::<_, IndexError>(())
                };
                index.for_each(process).map_err(|cause| CompileError::unreadable(source, cause))?;
            }
        }
        self.failure.take().map_or(Ok(()), Err)
    }

    #[inline]
    fn process_item(&mut self, source: &SourceFile, number: u32, line: u64, mut item: Item) {
        let was_entry = matches!(item, Item::Entry(_));
        admit(&mut item, self.job.options, self.supplied, &mut self.tally.field_count);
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
                self.tally.skip(number, &source.name, line, problem, was_entry)
            }
            Item::Setting(setting) => self.sink.add_setting(number, line, setting),
            Item::Expiry(time) => self.tally.next_expiry.note(time),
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
        self.sink.add(&record).map_err(self.unwritable)
    }

    fn finish(self) -> Result<Tally, CompileError> {
        self.sink.finish().map_err(self.unwritable)?;
        Ok(self.tally)
    }
}
