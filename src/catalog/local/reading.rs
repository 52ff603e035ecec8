//! One reading of a local source, which does the least that brings its table up to date: nothing,
//! a change for appended lines, a change for some files of a directory, or a compile.

use std::fs::File;
use std::io::Read;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::content::{Content, Extent, Origin};
use super::upkeep::{Place, SMALL_BYTES};
use crate::catalog::cache::{self, Check, Purpose};
use crate::catalog::pending::{Pending, max_records_for};
use crate::catalog::served::Note;
use crate::catalog::source::{Job, Occasion, Outcome};
use crate::catalog::stamp::{Stamp, Stamps};
use crate::catalog::state::Version;
use crate::compile::{self, Appended, SourceFile};
use crate::index::{Change, Layered, Reread, Skips};
use crate::parallel::lock;

/// A smaller source compiles in a moment, so it need not wait for its turn.
const LARGE_SOURCE_BYTES: u64 = 8 << 20;
/// A file that grows, but can only be compiled in full, gets a tenth of the time.
const REST_PER_COMPILE: u32 = 9;
const LONGEST_REST: Duration = Duration::from_secs(60);
/// Lines that follow each other more closely are not logged one by one.
const QUIET_GROWTH: Duration = Duration::from_secs(10);

pub struct Reading<'a> {
    job: &'a Job<'a>,
    place: Place<'a>,
    files: &'a [SourceFile],
    stamps: &'a Stamps,
    /// It may trust that a file which has grown and ends as it did is otherwise the same, and
    /// leave half a line for later. Otherwise it checks and takes every byte.
    is_following: bool,
    /// Of the last reading.
    before: Option<Stamps>,
    /// The version that may be built upon.
    table: Option<Version>,
    /// Of the last version, whether or not that is sound.
    origin: Origin,
    has_served: bool,
}

/// A file as it compares with the table.
struct Compared<'a> {
    source: &'a SourceFile,
    stamp: &'a Stamp,
    /// How much of it is to be read.
    length: u64,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Same,
    /// With its content up to the new length.
    Grown(Content),
    /// Or new.
    Edited,
    /// It may be half written, so it has not been looked at.
    Unsettled,
}

fn unreadable(source: &SourceFile) -> String {
    format!("cannot read {}", source.name)
}

impl<'a> Reading<'a> {
    pub fn new(
        job: &'a Job,
        place: Place<'a>,
        files: &'a [SourceFile],
        stamps: &'a Stamps,
        is_following: bool,
    ) -> Self {
        let (last, before) = (job.last(), lock(place.known).stamps.clone());
        let origin = last.as_ref().map(|last| Origin::of(last.summary())).unwrap_or_default();
        let table = last.filter(|last| origin.is_current() && !last.has_failed());
        Self { job, place, files, stamps, is_following, before, table, origin, has_served: false }
    }

    pub fn run(mut self, is_pipe: bool) -> Result<Outcome> {
        lock(self.place.known).has_grown_meanwhile = false;
        if is_pipe {
            return self.read_pipe();
        } else if let Some(outcome) = self.read_index()? {
            return Ok(outcome);
        }
        if !self.is_stored() || !self.place.index_path.exists() {
            self.table = None;
        }
        let files = self.files.iter().zip(self.stamps.iter());
        let mut files: Vec<_> =
            files.map(|(source, stamp)| self.compare(source, stamp)).collect::<Result<_>>()?;
        self.take_appended(&mut files)?;
        let is_same = self.table.is_some()
            && files.len() == self.origin.files.len()
            && files.iter().all(|file| file.state == State::Same);
        if !is_same && (self.must_wait(&files) || !self.compile(&files)?) {
            return Ok(Outcome::Unsettled);
        }
        if let Some(table) =
            self.table.clone().filter(|_| self.before.is_none() && !self.has_served)
        {
            self.admit(&table)?;
            self.serve(table, "loaded")?;
        }
        self.place.store_memo(self.job, &self.origin);

        let has_half_line = files.iter().any(|file| file.length < file.stamp.size);
        let mut known = lock(self.place.known);
        known.stamps = Some(self.stamps.clone());
        known.read_due = has_half_line.then(Instant::now);
        let mut read = files.iter().zip(&self.origin.files);
        if self.stamps.total_bytes() >= SMALL_BYTES
            && !read.all(|(file, extent)| known.memo.knows(file.stamp, extent.content))
        {
            known.plan_check();
        }
        Ok(if has_half_line && !self.has_served { Outcome::Unsettled } else { Outcome::Done })
    }

    fn is_stored(&self) -> bool {
        self.job.cache.purpose == Purpose::Serving || self.stamps.total_bytes() >= SMALL_BYTES
    }

    /// A second reading would find it empty, or wait for ever.
    fn read_pipe(mut self) -> Result<Outcome> {
        if self.before.is_none() {
            let Job { cache, list, .. } = self.job;
            let (index, _) = cache.compile(list, self.files, String::new(), None)?;
            self.serve(Arc::new(index.into()), "compiled")?;
            lock(self.place.known).stamps = Some(self.stamps.clone());
        }
        Ok(Outcome::Done)
    }

    /// Nothing unless the source is an index that can serve as it is.
    fn read_index(&mut self) -> Result<Option<Outcome>> {
        let [source] = self.files else { return Ok(None) };
        let index = match cache::ready_made(&source.path, &self.job.list.compile) {
            Ok(None) => return Ok(None),
            _ if self.job.must_wait_for(&source.path) => return Ok(Some(Outcome::Unsettled)),
            opened => opened.with_context(|| unreadable(source))?,
        };
        let Some(index) = index else { return Ok(None) };
        let check = match self.job.last() {
            Some(last) if last.base().build_id() == index.build_id() && !last.has_failed() => {
                return Ok(Some(Outcome::Done));
            }
            // It cannot be rebuilt here, so damage must show before it replaces a sound list.
            Some(_) => Check::Everything,
            None => self.job.cache.usual_check(),
        };
        let table = Arc::new(Layered::from(check.of(index).with_context(|| unreadable(source))?));
        self.admit(&table)?;
        self.serve(table, "loaded").map(|()| Some(Outcome::Done))
    }

    fn compare(&self, source: &'a SourceFile, stamp: &'a Stamp) -> Result<Compared<'a>> {
        let mut compared = Compared { source, stamp, length: stamp.size, state: State::Edited };
        let old = self.table.as_ref().and(self.origin.file(&source.name)).map(|it| it.content);
        let is_suspect = lock(self.place.known).edited.contains(&source.name);
        let before = self.before.as_ref().and_then(|before| before.of_file(&source.name));
        let before = before.filter(|_| self.is_following && !is_suspect);
        if before == Some(stamp) && old.is_some_and(|old| old.length == stamp.size) {
            return Ok(Compared { state: State::Same, ..compared });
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
            // First, so that the check covers the old bytes that this reads again.
            let length = compared.length.max(old.length);
            let new = (length > old.length).then(|| old.extended(&file, length));
            let is_start = match is_trusted {
                true => old.ends_as_before(&file),
                false => self.place.begins_with(&file, stamp, old),
            };
            if is_start {
                lock(self.place.known).edited.remove(&source.name);
                let new = new.transpose().with_context(|| unreadable(source))?;
                let state = new.map_or(State::Same, State::Grown);
                return Ok(Compared { length, state, ..compared });
            }
        }
        // What the check has found was not written just now.
        if is_written && !is_suspect {
            compared.state = State::Unsettled;
        }
        Ok(compared)
    }

    /// The table, if a change may be put over it.
    fn changeable(&self) -> Option<Version> {
        // With `watch` off there is no upkeep, so a reload compiles where that would fold.
        let is_reload =
            self.job.occasion == Occasion::Load && self.job.cache.purpose == Purpose::Serving;
        self.table.clone().filter(|table| !(is_reload && table.wants_fold()))
    }

    /// Serves the new lines of all files that allow it, whatever becomes of the others.
    fn take_appended(&mut self, files: &mut [Compared]) -> Result<()> {
        let Some(table) = self.changeable() else { return Ok(()) };
        let (summary, mut taken) = (table.summary(), Vec::new());
        let (mut change, mut extents) = (Change::default(), self.origin.files.clone());
        for file in files {
            let State::Grown(content) = file.state else { continue };
            let Some(number) = self.origin.number_of(&file.source.name) else { continue };
            let Extent { content: old, tally: Some(tally), .. } = &mut extents[number] else {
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
        let origin = Origin::new(extents);
        (change.origin, change.problems) = (origin.to_text(), origin.problems());
        change.sources.clone_from(&summary.sources);
        let applied = self.apply(&table, &change);
        if table.has_failed() {
            self.table = None;
            return Ok(());
        }
        let next = applied?.commit()?;
        self.warn_of(&next.summary().problems, self.before.as_ref().map(|_| &summary.problems));
        let is_quiet = self.is_quiet_growth();
        let news = (!is_quiet).then(|| self.news(&next, "took new lines, and now has"));
        self.hand_over(next, news)?;
        self.origin = origin;
        if self.stamps.total_bytes() >= SMALL_BYTES {
            lock(self.place.known).plan_check();
        }
        taken.into_iter().for_each(|file| file.state = State::Same);
        Ok(())
    }

    fn is_quiet_growth(&self) -> bool {
        let last = lock(self.place.known).grown_at.replace(Instant::now());
        last.is_some_and(|last| last.elapsed() < QUIET_GROWTH)
    }

    fn apply(&self, table: &Layered, change: &Change) -> Result<Pending> {
        // Only a daemon writes layers, so that it finds its own as it left it.
        let cache = match self.job.cache.purpose {
            Purpose::Serving => self.job.cache.clone(),
            Purpose::OneCommand => self.job.cache.read_only(),
        };
        cache.apply(self.job.list, table, change, &self.place.index_path)
    }

    /// Whether the compile that is needed would come too soon.
    fn must_wait(&self, files: &[Compared]) -> bool {
        let is_unsettled = |file: &Compared| match file.state {
            State::Grown(_) => self.job.must_wait_for(&file.source.path),
            state => state == State::Unsettled,
        };
        let gone = self.origin.files.iter().filter(|it| self.stamps.of_file(&it.name).is_none());
        let is_resting = |(compiled, until): &(Stamps, Instant)| {
            Instant::now() < *until && self.stamps != compiled && self.stamps.may_extend(compiled)
        };
        let has_trouble = lock(&self.job.slot.state).trouble.is_some();
        let has_only_grown = has_trouble || files.iter().all(|file| file.state != State::Edited);
        files.iter().any(is_unsettled)
            || gone.map(|it| it.name.as_ref().as_ref()).any(|it| self.job.must_wait_for(it))
            || self.is_following
                && has_only_grown
                && lock(self.place.known).rest.as_ref().is_some_and(is_resting)
    }

    /// False if a file was edited meanwhile. That it has grown does no harm.
    fn compile(&mut self, files: &[Compared]) -> Result<bool> {
        let changed: Vec<_> = files.iter().filter(|file| file.state != State::Same).collect();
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
            let (_turn, started) = (is_large.then(|| self.job.long_turn()), Instant::now());
            let prepared = self.prepare(files, read, table.as_deref());
            if is_large {
                let rest = (started.elapsed() * REST_PER_COMPILE).min(LONGEST_REST);
                lock(self.place.known).rest = Some((self.stamps.clone(), Instant::now() + rest));
            }
            let Some((pending, origin)) = prepared? else { continue };
            if !self.are_as_read(read, &origin) {
                return Ok(false);
            }
            self.admit(&pending.table)?;
            self.serve(pending.commit()?, "compiled")?;
            self.origin = origin;
            lock(self.place.known).edited.clear();
            break;
        }
        Ok(true)
    }

    /// Parses the files in `read`. With a table they are the changed ones, and it gives nothing if
    /// a change to that table will not do.
    fn prepare(
        &self,
        files: &[Compared],
        read: &[&Compared],
        table: Option<&Layered>,
    ) -> Result<Option<(Pending, Origin)>> {
        let mut extents = Vec::new();
        for Compared { source, stamp, length, .. } in read {
            let content = File::open(&source.path).and_then(|file| Content::of(&file, *length));
            let content = content.with_context(|| unreadable(source))?;
            self.place.note_hashed(stamp, content);
            extents.push(Extent { name: source.name.clone(), content, tally: None });
        }
        let sources: Vec<_> = read.iter().map(|file| file.source.clone()).collect();
        let lengths: Vec<_> = read.iter().map(|file| file.length).collect();
        let (Job { cache, list, .. }, path) = (self.job, &*self.place.index_path);
        let draft = cache.draft(self.is_stored().then_some(path))?;
        let job = cache.job(list, &sources, String::new());
        let job = compile::Job { lengths: &lengths, keeps_repeats: true, ..job };
        let mut parsed = job.parse(&draft, table.is_some())?;
        let are_lists = parsed.summary.sources.iter().eq(sources.iter().map(|it| &it.name))
            && self.files.is_sorted_by(|one, other| one.name < other.name);
        for (extent, tally) in extents.iter_mut().zip(std::mem::take(&mut parsed.tallies)) {
            extent.tally = are_lists.then_some(tally);
        }
        let Some(table) = table else {
            let origin = Origin::new(extents);
            parsed.summary.origin = origin.to_text();
            let index = parsed.write()?;
            return Ok(Some((Pending::of_index(list, index, draft, Some(path))?, origin)));
        };

        let kept = files.iter().filter(|file| file.state == State::Same);
        extents.extend(kept.filter_map(|file| self.origin.file(&file.source.name)).cloned());
        let origin = Origin::new(extents);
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
    fn are_as_read(&self, read: &[&Compared], origin: &Origin) -> bool {
        let Some(now) = Stamps::of(self.place.source) else { return false };
        lock(self.place.known).has_grown_meanwhile = now != *self.stamps;
        read.iter().all(|Compared { source, stamp, .. }| {
            let is_start = |extent: &Extent| {
                File::open(&source.path).is_ok_and(|file| extent.content.is_start_of(&file))
            };
            now.of_file(&source.name) == Some(stamp)
                || origin.file(&source.name).is_some_and(is_start)
        })
    }

    fn admit(&self, table: &Layered) -> Result<()> {
        let after = table.summary().entries;
        // Who removes the last entry by hand leaves the comments.
        let has_comment = |file: &SourceFile| {
            let mut start = [0; 4096];
            File::open(&file.path).and_then(|mut it| it.read(&mut start)).is_ok()
                && start.contains(&b'#')
        };
        let had_content = |name| self.origin.file(name).is_some_and(|it| it.content.length > 0);
        let emptied = match after == 0 && !self.files.iter().any(has_comment) {
            true => Some(self.place.source.display().to_string()),
            false => {
                let mut all = self.stamps.iter();
                all.find(|it| it.size == 0 && had_content(&it.name)).map(|it| it.name.to_string())
            }
        };
        Ok(self.job.admit_own(&self.note_of(table), emptied)?)
    }

    fn note_of(&self, table: &Layered) -> Note {
        let (entries, bytes) = (table.summary().entries, self.stamps.total_bytes());
        Note { entries, bytes, index_path: self.place.index_path.clone() }
    }

    /// Serves a version, and says all that there is to say about it.
    fn serve(&mut self, table: Version, how: &str) -> Result<()> {
        self.warn_of(&table.summary().problems, None);
        let name = &self.job.list.rules.name;
        for file in crate::list::files_left_out(self.place.source) {
            tracing::info!("list {name}: {file:?} is left out, as a backup or no list");
        }
        let news = self.news(&table, how);
        self.hand_over(table, Some(news))
    }

    fn hand_over(&mut self, table: Version, news: Option<String>) -> Result<()> {
        self.job.serve(table.clone(), news)?;
        self.job.note_served(self.note_of(&table));
        lock(self.place.known).fold_due = table.wants_fold().then(Instant::now);
        (self.table, self.has_served) = (Some(table), true);
        Ok(())
    }

    fn news(&self, table: &Layered, how: &str) -> String {
        format!("{how} {} entries from {}", table.summary().entries, self.place.source.display())
    }

    /// Leaves out what has been said of the `old` ones, and in that case the mere counts too.
    fn warn_of(&self, problems: &Skips, old: Option<&Skips>) {
        let said: Vec<_> = old.iter().flat_map(|old| old.messages()).collect();
        let is_news = |it: &String| !(said.contains(it) || old.is_some() && it.starts_with("and "));
        for message in problems.messages().filter(is_news) {
            tracing::warn!("list {}: skipped {message}", self.job.list.rules.name);
        }
    }
}
