//! One reading of a local source, which does the least that brings its table up to date: nothing,
//! a change for appended lines, a change for some files of a directory, or a compile.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::content::{FileExtent, LocalOrigin, PrefixHash};
use super::state::{LocalList, MAX_COPIED_BYTES, SMALL_BYTES};
use crate::catalog::cache::{self, PendingVersion, Purpose, Verification, max_records_for};
use crate::catalog::hold::SizeRecord;
use crate::catalog::source::{ReadOutcome, SourceJob, Trigger, Version};
use crate::catalog::watch::{Stamp, Stamps};
use crate::catalog::workers::Worker;
use crate::compile::{self, Appended, SourceFile};
use crate::index::{Change, Layered, Reread, Skips};
use crate::parallel::lock;

/// A source of this size takes [`SourceJob::lock_cores`]. A smaller one compiles in a moment.
const LARGE_SOURCE_BYTES: u64 = 8 << 20;
/// The pause after a long compile, as a multiple of its time. A growing file that must be compiled
/// in full so takes a tenth of the time at most.
const PAUSE_PER_COMPILE: u32 = 9;
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// Appends that follow each other within this time are not logged.
const QUIET_GROWTH: Duration = Duration::from_secs(10);

/// One read of a local source.
pub struct LocalRead<'a> {
    job: &'a SourceJob<'a>,
    local: LocalList<'a>,
    files: &'a [SourceFile],
    stamps: &'a Stamps,
    /// If set, a file that has grown and whose old end is unchanged is assumed to be unedited, and
    /// half a line is left for later. Otherwise every byte is checked and read.
    is_following: bool,
    /// The files' stamps at the last read. `None` at the first.
    before: Option<Stamps>,
    /// The last version, unless it is damaged or outdated and so cannot take changes.
    table: Option<Version>,
    /// The origin of the last version, even if that version is damaged or outdated.
    origin: LocalOrigin,
    has_served: bool,
}

/// A file as it compares with the table.
struct Compared<'a> {
    source: &'a SourceFile,
    stamp: &'a Stamp,
    /// How many bytes of the file are to be read.
    length: u64,
    state: FileChange,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum FileChange {
    Same,
    /// Lines were appended. This is the hash up to the new length.
    Grown(PrefixHash),
    /// The file was edited, or is new.
    Edited,
    /// The file may be half written, so it has not been compared.
    Unsettled,
}

fn unreadable(source: &SourceFile) -> String {
    format!("cannot read {}", source.name)
}

impl<'a> LocalRead<'a> {
    pub fn new(
        job: &'a SourceJob,
        local: LocalList<'a>,
        files: &'a [SourceFile],
        stamps: &'a Stamps,
        is_following: bool,
    ) -> Self {
        let (last, before) = (job.last(), lock(local.state).stamps.clone());
        let origin = last.as_ref().map(|last| LocalOrigin::of(last.summary())).unwrap_or_default();
        let table = last.filter(|last| origin.is_current() && last.is_reusable());
        Self { job, local, files, stamps, is_following, before, table, origin, has_served: false }
    }

    pub fn run(mut self, is_pipe: bool) -> Result<ReadOutcome> {
        lock(self.local.state).has_grown_meanwhile = false;
        if is_pipe {
            return self.read_pipe();
        } else if let Some(outcome) = self.read_index()? {
            return Ok(outcome);
        }
        if !self.is_stored() || !self.local.index_path.exists() {
            self.table = None;
        }
        let files = self.files.iter().zip(self.stamps.iter());
        let mut files: Vec<_> =
            files.map(|(source, stamp)| self.compare(source, stamp)).collect::<Result<_>>()?;
        self.take_appended(&mut files)?;
        let is_same = self.table.is_some()
            && files.len() == self.origin.files.len()
            && files.iter().all(|file| file.state == FileChange::Same);
        if !is_same && (self.must_wait(&files) || !self.compile(&files)?) {
            return Ok(ReadOutcome::Unsettled);
        }
        if let Some(table) =
            self.table.clone().filter(|_| self.before.is_none() && !self.has_served)
        {
            self.admit(&table)?;
            self.serve(table, "loaded")?;
        }
        self.local.store_hashes(self.job, &self.origin);

        let has_half_line = files.iter().any(|file| file.length < file.stamp.size);
        let mut state = lock(self.local.state);
        state.stamps = Some(self.stamps.clone());
        state.read_due = has_half_line.then(Instant::now);
        let mut read = files.iter().zip(&self.origin.files);
        if self.stamps.total_bytes() >= SMALL_BYTES
            && !read.all(|(file, extent)| state.hashes.knows(file.stamp, extent.content))
        {
            state.plan_check();
        }
        Ok(if has_half_line && !self.has_served {
            ReadOutcome::Unsettled
        } else {
            ReadOutcome::Done
        })
    }

    /// Whether the index is kept in the cache, and not in a temporary file.
    fn is_stored(&self) -> bool {
        self.job.cache.purpose == Purpose::Daemon || self.stamps.total_bytes() >= SMALL_BYTES
    }

    /// Reads a pipe, the first time only. A second read would find it empty, or wait for ever.
    fn read_pipe(mut self) -> Result<ReadOutcome> {
        if self.before.is_none() {
            let SourceJob { cache, list, .. } = self.job;
            if cache.purpose == Purpose::Cli {
                // The user has started the pipe's writer, which may take as long as it likes.
                Worker::set_stall_limit(None);
            }
            let (index, _) = cache.compile(list, self.files, String::new(), None)?;
            self.serve(Arc::new(index.into()), "compiled")?;
            lock(self.local.state).stamps = Some(self.stamps.clone());
        }
        Ok(ReadOutcome::Done)
    }

    /// Serves the source as it is, if it is a ready-made index. `None` otherwise.
    fn read_index(&mut self) -> Result<Option<ReadOutcome>> {
        let [source] = self.files else { return Ok(None) };
        let index = match cache::ready_made(&source.path, &self.job.list.compile) {
            Ok(None) => return Ok(None),
            _ if self.job.must_wait_for(&source.path) => return Ok(Some(ReadOutcome::Unsettled)),
            opened => opened.with_context(|| unreadable(source))?,
        };
        let Some(index) = index else { return Ok(None) };
        let is_daemon = self.job.cache.purpose == Purpose::Daemon;
        let last = self.job.last();
        let is_current =
            |last: &Version| last.base().build_id() == index.build_id() && !last.has_failed();
        if let Some(last) = last.clone().filter(is_current) {
            // At a start, `last` is the copy in the cache.
            if !self.job.state().was_read {
                if is_daemon {
                    index.verify().with_context(|| unreadable(source))?;
                }
                self.serve(last, "loaded")?;
            }
        } else {
            // A ready-made index cannot be rebuilt here, so it is verified in full before it
            // replaces a sound list.
            let verification = match last.is_some() && is_daemon {
                true => Verification::Everything,
                false => self.job.cache.usual_verification(),
            };
            let table = verification.check(index.into()).with_context(|| unreadable(source))?;
            self.admit(&table)?;
            self.serve(table, "loaded")?;
            if is_daemon && let Err(error) = self.local.remove_cached() {
                tracing::warn!("cannot remove {}: {error}", self.local.index_path.display());
            }
        }
        let needs_copy =
            self.stamps.total_bytes() <= MAX_COPIED_BYTES && !self.local.index_path.exists();
        lock(self.local.state).index_to_copy = needs_copy.then(|| source.path.clone());
        Ok(Some(ReadOutcome::Done))
    }

    /// Finds out how a file differs from what the table holds of it.
    fn compare(&self, source: &'a SourceFile, stamp: &'a Stamp) -> Result<Compared<'a>> {
        let mut compared =
            Compared { source, stamp, length: stamp.size, state: FileChange::Edited };
        let old = self.table.as_ref().and(self.origin.file(&source.name)).map(|it| it.content);
        let is_suspect = lock(self.local.state).edited.contains(&source.name);
        let before = self.before.as_ref().and_then(|before| before.of_file(&source.name));
        let before = before.filter(|_| self.is_following && !is_suspect);
        if before == Some(stamp) && old.is_some_and(|old| old.length == stamp.size) {
            return Ok(Compared { state: FileChange::Same, ..compared });
        }
        let is_written = self.job.must_wait_for(&source.path);
        let file = File::open(&source.path).with_context(|| unreadable(source))?;
        if self.is_following && (is_written || stamp.is_fresh()) {
            let whole = compile::whole_lines(&file, stamp.size, &self.job.list.compile);
            compared.length = whole.with_context(|| unreadable(source))?.unwrap_or(stamp.size);
        }

        let is_trusted = stamp.size >= SMALL_BYTES && before.is_some_and(|it| stamp.may_extend(it));
        // Hashing a large file that is being rewritten would be in vain.
        let may_hash = stamp.size < SMALL_BYTES || !is_written || is_suspect;
        if let Some(old) = old.filter(|old| old.length <= stamp.size && (is_trusted || may_hash)) {
            // Extending the hash reads some old bytes again, so it comes before the check that they
            // are unchanged.
            let length = compared.length.max(old.length);
            let new = (length > old.length).then(|| old.extended(&file, length));
            let is_start = match is_trusted {
                true => old.ends_as_before(&file),
                false => self.local.begins_with(&file, stamp, old),
            };
            if is_start {
                lock(self.local.state).edited.remove(&source.name);
                let new = new.transpose().with_context(|| unreadable(source))?;
                let state = new.map_or(FileChange::Same, FileChange::Grown);
                return Ok(Compared { length, state, ..compared });
            }
        }
        // An edit that the background check found is old, so it is not waited for.
        if is_written && !is_suspect {
            compared.state = FileChange::Unsettled;
        }
        Ok(compared)
    }

    /// The table to apply a change to. `None` if a new index must be compiled.
    fn changeable(&self) -> Option<Version> {
        // With `watch` off nothing folds a large layer, so a reload compiles instead.
        let is_reload =
            self.job.trigger == Trigger::Load && self.job.cache.purpose == Purpose::Daemon;
        self.table.clone().filter(|table| !(is_reload && table.wants_fold()))
    }

    /// Serves the lines that were appended, without waiting for files that need a compile.
    fn take_appended(&mut self, files: &mut [Compared]) -> Result<()> {
        let Some(table) = self.changeable() else { return Ok(()) };
        let (summary, mut taken) = (table.summary(), Vec::new());
        let (mut change, mut extents) = (Change::default(), self.origin.files.clone());
        for file in files {
            let FileChange::Grown(content) = file.state else { continue };
            let Some(number) = self.origin.number_of(&file.source.name) else { continue };
            let FileExtent { content: old, tally: Some(tally), .. } = &mut extents[number] else {
                continue;
            };
            let (bytes, options) = (old.length..content.length, &self.job.list.compile);
            let appended = Appended { source: file.source, number: number as u32, bytes, options };
            // An error may only mean that a quoted cell is not whole yet. The compile will tell.
            if let Ok(Some((own, new))) = appended.read(tally, summary) {
                change.append(&own);
                (*old, *tally) = (content, new);
                taken.push(file);
            }
        }
        if taken.is_empty() {
            return Ok(());
        }
        let origin = LocalOrigin::new(extents);
        (change.origin, change.problems) = (origin.to_text(), origin.problems());
        change.sources.clone_from(&summary.sources);
        let applied = self.apply(&table, &change);
        if table.has_failed() {
            self.table = None;
            return Ok(());
        }
        let next = applied?.commit()?;
        self.log_skipped(&next.summary().problems, self.before.as_ref().map(|_| &summary.problems));
        let is_quiet = self.is_quiet_growth();
        let message = (!is_quiet).then(|| self.message(&next, "took new lines, and now has"));
        self.serve_quietly(next, message)?;
        self.origin = origin;
        if self.stamps.total_bytes() >= SMALL_BYTES {
            lock(self.local.state).plan_check();
        }
        taken.into_iter().for_each(|file| file.state = FileChange::Same);
        Ok(())
    }

    /// Records an append, and tells whether it follows the last too closely to be logged.
    fn is_quiet_growth(&self) -> bool {
        let last = lock(self.local.state).grown_at.replace(Instant::now());
        last.is_some_and(|last| last.elapsed() < QUIET_GROWTH)
    }

    fn apply(&self, table: &Layered, change: &Change) -> Result<PendingVersion> {
        self.job.cache.for_layers().apply(self.job.list, table, change, &self.local.index_path)
    }

    /// Whether the compile must wait, for a writer or for the pause after the last compile.
    fn must_wait(&self, files: &[Compared]) -> bool {
        let is_unsettled = |file: &Compared| match file.state {
            FileChange::Grown(_) => self.job.must_wait_for(&file.source.path),
            state => state == FileChange::Unsettled,
        };
        let mut gone =
            self.origin.files.iter().filter(|it| self.stamps.of_file(&it.name).is_none());
        let is_paused = |(compiled, until): &(Stamps, Instant)| {
            Instant::now() < *until && self.stamps != compiled && self.stamps.may_extend(compiled)
        };
        let has_failed = self.job.state().failure.is_some();
        let has_only_grown =
            has_failed || files.iter().all(|file| file.state != FileChange::Edited);
        files.iter().any(is_unsettled)
            || gone.any(|file| self.job.must_wait_for(Path::new(&*file.name)))
            || self.is_following
                && has_only_grown
                && lock(self.local.state).compile_pause.as_ref().is_some_and(is_paused)
    }

    /// Compiles the changed files, or all, and serves the result. Returns false, and serves
    /// nothing, if a file was edited meanwhile other than by appending.
    fn compile(&mut self, files: &[Compared]) -> Result<bool> {
        let changed: Vec<_> = files.iter().filter(|file| file.state != FileChange::Same).collect();
        let bytes = |files: &[&Compared]| files.iter().map(|file| file.length).sum::<u64>();
        let (all, options) = (Vec::from_iter(files), &self.job.list.compile);
        // The field of an untrusted list may depend on all its files.
        let are_independent = (options.guard.is_none() || !options.read.fields.is_empty())
            && self.origin.files.iter().all(|file| file.tally.is_some());
        let table = self.changeable().filter(|it| max_records_for(it).is_some());
        let table = table.filter(|_| are_independent && 2 * bytes(&changed) <= bytes(&all));

        let attempts = table.map(|table| (&changed, Some(table))).into_iter().chain([(&all, None)]);
        for (read, table) in attempts {
            let is_large = bytes(read) >= LARGE_SOURCE_BYTES;
            let (_guard, started) = (is_large.then(|| self.job.lock_cores()), Instant::now());
            let prepared = self.prepare(files, read, table.as_deref());
            if is_large {
                let compile_pause = (started.elapsed() * PAUSE_PER_COMPILE).min(LONGEST_PAUSE);
                lock(self.local.state).compile_pause =
                    Some((self.stamps.clone(), Instant::now() + compile_pause));
            }
            let Some((pending, origin)) = prepared? else { continue };
            if !self.are_as_read(read, &origin) {
                return Ok(false);
            }
            self.admit(&pending.table)?;
            self.serve(pending.commit()?, "compiled")?;
            self.origin = origin;
            lock(self.local.state).edited.clear();
            break;
        }
        Ok(true)
    }

    /// Compiles the files in `read`. Without a table the result is a new index. With one, `read`
    /// are the changed files and the result is a change to it, or `None` if a change will not do.
    fn prepare(
        &self,
        files: &[Compared],
        read: &[&Compared],
        table: Option<&Layered>,
    ) -> Result<Option<(PendingVersion, LocalOrigin)>> {
        let mut extents = Vec::new();
        for Compared { source, stamp, length, .. } in read {
            let content = File::open(&source.path).and_then(|file| PrefixHash::of(&file, *length));
            let content = content.with_context(|| unreadable(source))?;
            self.local.note_hashed(stamp, content);
            extents.push(FileExtent { name: source.name.clone(), content, tally: None });
        }
        let sources: Vec<_> = read.iter().map(|file| file.source.clone()).collect();
        let lengths: Vec<_> = read.iter().map(|file| file.length).collect();
        let (SourceJob { cache, list, .. }, path) = (self.job, &*self.local.index_path);
        let draft = cache.draft(self.is_stored().then_some(path))?;
        let job = cache.job(list, &sources, String::new());
        let job = compile::Job {
            lengths: &lengths,
            keeps_repeats: true,
            is_partial: read.len() < files.len(),
            ..job
        };
        let mut parsed = job.parse(&draft, table.is_some())?;
        let are_lists = parsed.summary.sources.iter().eq(sources.iter().map(|it| &it.name))
            && self.files.is_sorted_by(|one, other| one.name < other.name);
        for (extent, tally) in extents.iter_mut().zip(std::mem::take(&mut parsed.tallies)) {
            extent.tally = are_lists.then_some(tally);
        }
        let Some(table) = table else {
            let origin = LocalOrigin::new(extents);
            parsed.summary.origin = origin.to_text();
            let index = parsed.write()?;
            return Ok(Some((PendingVersion::of_index(list, index, draft, Some(path))?, origin)));
        };

        let kept = files.iter().filter(|file| file.state == FileChange::Same);
        extents.extend(kept.filter_map(|file| self.origin.file(&file.source.name)).cloned());
        let origin = LocalOrigin::new(extents);
        let number = |name: &str| origin.number_of(name).unwrap_or(files.len()) as u32;
        let reread = Reread {
            renumbered: self.origin.files.iter().map(|file| number(&file.name)).collect(),
            numbers: sources.iter().map(|source| number(&source.name)).collect(),
        };
        parsed.summary.sources = origin.files.iter().map(|file| file.name.clone()).collect();
        (parsed.summary.origin, parsed.summary.problems) = (origin.to_text(), origin.problems());
        let Some(max_records) = max_records_for(table).filter(|_| are_lists) else {
            return Ok(None);
        };
        let change = parsed.difference(table, Some(&reread), max_records)?;
        let applied = change.map(|change| self.apply(table, &change)).transpose();
        Ok(if table.has_failed() { None } else { applied?.map(|pending| (pending, origin)) })
    }

    /// Whether the files still begin with what was read of them.
    fn are_as_read(&self, read: &[&Compared], origin: &LocalOrigin) -> bool {
        let Some(now) = Stamps::of(self.local.source) else { return false };
        lock(self.local.state).has_grown_meanwhile = now != *self.stamps;
        read.iter().all(|Compared { source, stamp, .. }| {
            let is_start = |extent: &FileExtent| {
                File::open(&source.path).is_ok_and(|file| extent.content.is_start_of(&file))
            };
            now.of_file(&source.name) == Some(stamp)
                || origin.file(&source.name).is_some_and(is_start)
        })
    }

    /// Fails if the new version must be held back.
    fn admit(&self, table: &Layered) -> Result<()> {
        let after = table.summary().entries;
        // An admin who removes the last entry by hand leaves the comments, so such a file is not
        // "emptied".
        let has_comment = |file: &SourceFile| {
            let mut start = [0; 4096];
            File::open(&file.path).and_then(|mut it| it.read(&mut start)).is_ok()
                && start.contains(&b'#')
        };
        let had_content = |name| self.origin.file(name).is_some_and(|it| it.content.length > 0);
        let emptied = match after == 0 && !self.files.iter().any(has_comment) {
            true => Some(self.local.source.display().to_string()),
            false => {
                let mut all = self.stamps.iter();
                all.find(|it| it.size == 0 && had_content(&it.name)).map(|it| it.name.to_string())
            }
        };
        Ok(self.job.admit_or_keep_last(&self.size_record_of(table), emptied)?)
    }

    fn size_record_of(&self, table: &Layered) -> SizeRecord {
        let (entries, bytes) = (table.summary().entries, self.stamps.total_bytes());
        SizeRecord { entries, bytes, index_path: self.local.index_path.clone() }
    }

    /// Serves a version, and logs its size, its skipped lines and the files that were left out.
    fn serve(&mut self, table: Version, how: &str) -> Result<()> {
        self.log_skipped(&table.summary().problems, None);
        let name = &self.job.list.rules.name;
        for file in crate::list::files_left_out(self.local.source) {
            tracing::info!("list {name}: {file:?} is left out, as a backup or no list");
        }
        let message = self.message(&table, how);
        self.serve_quietly(table, Some(message))
    }

    fn serve_quietly(&mut self, table: Version, message: Option<String>) -> Result<()> {
        self.job.serve(table.clone(), message)?;
        self.job.record_size(self.size_record_of(&table));
        lock(self.local.state).fold_due = table.wants_fold().then(Instant::now);
        (self.table, self.has_served) = (Some(table), true);
        Ok(())
    }

    fn message(&self, table: &Layered, how: &str) -> String {
        format!("{how} {} entries from {}", table.summary().entries, self.local.source.display())
    }

    /// Logs skipped lines. Given the `old` ones, it logs only new lines, and no totals.
    fn log_skipped(&self, problems: &Skips, old: Option<&Skips>) {
        let logged: Vec<_> = old.iter().flat_map(|old| old.messages()).collect();
        let is_news =
            |it: &String| !(logged.contains(it) || old.is_some() && it.starts_with("and "));
        for message in problems.messages().filter(is_news) {
            tracing::warn!("list {}: skipped {message}", self.job.list.rules.name);
        }
    }
}
