//! The files that are published, and how they compare with those of the last time.

use std::collections::{HashMap, HashSet};
use std::fs::{File, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::catalog::cache::identity_of;
use crate::catalog::local::{FileExtent, PrefixHash};
use crate::catalog::origin::with_versions;
use crate::compile::{Appended, CompileOptions, SourceFile, SourceTally, whole_lines};
use crate::index::{Change, Layered, Lookup, Record, Table};
use crate::wait::Wait;

/// How long to watch a just-written file that ends in half a line, to see whether it is still
/// growing.
const PAUSE: Duration = Duration::from_millis(250);

/// What a published table was made from. It is kept in the table's origin.
#[derive(Default, Serialize, Deserialize)]
pub struct PublishedOrigin {
    version: String,
    files: Vec<FileExtent>,
}

impl PublishedOrigin {
    /// Removes the samples of skipped lines, which must not be published.
    pub fn without_skipped_lines(mut self) -> Self {
        let tallies = self.files.iter_mut().filter_map(|file| file.tally.as_mut());
        tallies.for_each(|tally| tally.problems = Default::default());
        self
    }

    /// Finds a file that had content and is empty `now`, or a directory among `paths` that has lost
    /// all its files.
    pub fn emptied(&self, paths: &[PathBuf], now: &[SourceFile]) -> Option<PathBuf> {
        let filled = self.files.iter().filter(|file| file.content.length > 0);
        let filled: HashSet<_> = filled.map(|file| Path::new(&*file.name)).collect();
        let is_empty = |path: &Path| path.metadata().is_ok_and(|it| it.is_file() && it.len() == 0);
        let file =
            now.iter().find(|it| filled.contains(Path::new(&*it.name)) && is_empty(&it.path));
        let directory = paths.iter().find(|path| {
            !now.iter().any(|file| file.path.starts_with(path))
                && filled.iter().any(|file| file.starts_with(path))
        });
        file.map(|file| &file.path).or(directory).cloned()
    }
}

/// The files of this run, hashed and compared with those of the last run.
pub struct Sources<'a> {
    pub files: Vec<SourceFile>,
    /// How many bytes of each file are read.
    pub lengths: Vec<u64>,
    /// Each file's metadata and hash. Empty if some source, such as a pipe, can be read only once.
    hashed: Vec<(Metadata, PrefixHash)>,
    /// What was published of each file last time. `None` unless every file still begins with that.
    earlier: Option<Vec<FileExtent>>,
    options: &'a CompileOptions,
}

/// Identifies the release and the options, under which the same bytes give the same entries.
fn version(options: &CompileOptions) -> String {
    with_versions(&format!("{:016x}", xxh3_64(&identity_of(options))))
}

/// Orders the files so that each keeps its number, by which changes name it. A file that is gone
/// leaves an empty source with no name.
fn numbered_as_before(files: &[SourceFile], table: Option<&Layered>) -> Vec<SourceFile> {
    let names = table.iter().flat_map(|table| &table.summary().sources);
    let numbers: HashMap<_, _> = names.zip(0..).collect();
    let (gap, mut all) = (SourceFile { path: "/dev/null".into(), name: "".into() }, Vec::new());
    for file in files {
        all.resize(all.len().max(numbers.get(&file.name).copied().unwrap_or(0)), gap.clone());
        all.push(file.clone());
    }
    all
}

/// How much of the file to read: all of it, unless its last line is still being written.
fn length_to_read(file: &File, now: &Metadata, options: &CompileOptions) -> io::Result<u64> {
    let whole = whole_lines(file, now.len(), options)?.unwrap_or(now.len());
    if whole < now.len() && now.modified()?.elapsed().is_ok_and(|age| age < PAUSE) {
        std::thread::sleep(PAUSE);
    }
    Ok(if file.metadata()?.len() > now.len() { whole } else { now.len() })
}

impl<'a> Sources<'a> {
    /// Hashes the files. `table` is the published list, and `origin` tells what it was made from.
    pub fn look_at(
        files: &[SourceFile],
        options: &'a CompileOptions,
        table: Option<&Layered>,
        origin: PublishedOrigin,
    ) -> Result<Self> {
        let are_files = files.iter().all(|file| file.path.is_file());
        let files = numbered_as_before(files, table);
        let mut is_continued = are_files
            && origin.version == version(options)
            && files.iter().map(|it| &it.name).eq(origin.files.iter().map(|it| &it.name));
        let mut hashed = Vec::new();
        for (number, SourceFile { path, name }) in files.iter().enumerate().filter(|_| are_files) {
            let mut hash = || {
                let file = File::open(path)?;
                let metadata = file.metadata()?;
                let length = length_to_read(&file, &metadata, options)?;
                let old = origin.files.get(number).map(|old| old.content);
                let old =
                    old.filter(|it| is_continued && it.length <= length && it.is_start_of(&file));
                is_continued = old.is_some();
                io::Result::Ok((metadata, old.unwrap_or_default().extended(&file, length)?))
            };
            hashed.push(hash().with_context(|| format!("cannot read {name}"))?);
        }
        let lengths = hashed.iter().map(|(_, content)| content.length).collect();
        Ok(Self { files, lengths, hashed, earlier: is_continued.then_some(origin.files), options })
    }

    /// Fails if a file has changed since it was hashed, other than by growing.
    pub fn check_unchanged(&self) -> Result<()> {
        for (SourceFile { path, name }, (before, content)) in self.files.iter().zip(&self.hashed) {
            let is_unchanged = |file: File| {
                let now = file.metadata()?;
                let is_untouched =
                    (now.len(), now.modified()?) == (before.len(), before.modified()?);
                Ok(is_untouched || now.len() > before.len() && content.is_start_of(&file))
            };
            ensure!(
                name.is_empty() || File::open(path).and_then(is_unchanged).unwrap_or(false),
                "{name} changed while it was read; run this again when it is whole"
            );
        }
        Ok(())
    }

    /// The origin for these files. `tallies` come from a compile that had exactly these sources.
    pub fn origin(&self, tallies: Option<Vec<SourceTally>>) -> PublishedOrigin {
        let mut tallies = tallies.into_iter().flatten();
        let extent = |(file, (_, content)): (&SourceFile, &(_, PrefixHash))| FileExtent {
            name: file.name.clone(),
            content: *content,
            tally: tallies.next(),
        };
        let files = self.files.iter().zip(&self.hashed).map(extent).collect();
        PublishedOrigin { version: version(self.options), files }
    }

    /// Parses only the appended lines, into a change that may be empty. `None` if the files must be
    /// compared with the table in full.
    pub fn appended(&self, table: &Layered) -> Option<(Change, PublishedOrigin)> {
        let (mut change, mut files) = (Change::to(table.summary()), self.earlier.clone()?);
        for (number, (old, &(_, content))) in files.iter_mut().zip(&self.hashed).enumerate() {
            if old.content == content {
                continue;
            }
            let (source, bytes) = (&self.files[number], old.content.length..content.length);
            let lines = Appended { source, number: number as u32, bytes, options: self.options };
            let (own, tally) = lines.read(old.tally.as_ref()?, table.summary()).ok()??;
            // The table's line numbers come from many versions, so they cannot find a withdrawn
            // line or order a new one among others of its slot.
            if own.removed().next().is_some() {
                return None;
            }
            for record in own.added() {
                if is_first_in_slot(&record, table)? {
                    change.add(&record);
                }
            }
            (old.content, old.tally) = (content, Some(tally));
        }
        change.problems = SourceTally::problems_of(files.iter().filter_map(|it| it.tally.as_ref()));
        Some((change, PublishedOrigin { version: version(self.options), files }))
    }
}

/// True if the record's slot is empty, and false if the record repeats an earlier one. `None` if it
/// is a pattern or shares the slot with a different entry, so that order matters.
fn is_first_in_slot(record: &Record, table: &Layered) -> Option<bool> {
    let (lookup, mut others) = (Lookup::of(&record.entry)?, Vec::new());
    let mut note = |old: Record| {
        if Lookup::of(&old.entry).is_some_and(|it| it.slot == lookup.slot) {
            others.push(old.entry == record.entry && old.source <= record.source);
        }
    };
    table.fetch(lookup.slot, Wait::Allowed, &mut note).ok()?;
    others.iter().all(|is_repeated| *is_repeated).then_some(others.is_empty())
}
