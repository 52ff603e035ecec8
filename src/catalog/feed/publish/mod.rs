//! Writing a delta feed into a folder.
//!
//! All state is in the folder: the published list is its base and the changes since. Each file
//! takes its name when it is whole, and `feed.json` is replaced last.

mod sources;

use std::collections::HashSet;
use std::fs::{self, File, Metadata};
use std::io::{self, Cursor, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressBar;
use regex::Regex;
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64;

use super::manifest::{self, BaseFile, ChangeFile, FileRef, MANIFEST, is_plain_name};
use super::signature;
use crate::catalog::origin::Derivation;
use crate::compile::{CompileOptions, Job, SourceFile};
use crate::engine::{List, ListKind, ListRules};
use crate::file::if_found;
use crate::index::{Change, Draft, Index, Layered, Skips, Table};
use crate::text::regex;
use sources::{PublishedOrigin, Sources};

pub use super::manifest::Manifest;
pub use super::signature::{Signature, SigningKey};
pub use crate::catalog::origin::Serial;

/// The most changes after a base. A new node fetches them one after the other.
const MAX_CHANGES_AFTER_BASE: usize = 100;
const COMPRESSION_LEVEL: i32 = 3;

/// Matches the names that [`Publisher::new_file`] gives, and their drafts. No other file is ever
/// removed.
static OWN_FILE: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"^[0-9]{10,}-[0-9a-f]{8}\.(index|change|minisig)$|^\.([0-9]{10,}-|feed\.json)")
});

/// One run of `bloomgate publish`.
pub struct Publisher<'a> {
    /// The paths as the user gave them. `sources` are the files that they stand for.
    pub paths: &'a [PathBuf],
    pub sources: &'a [SourceFile],
    /// Whether to publish although a source has become empty.
    pub accepts_shrink: bool,
    pub options: &'a CompileOptions,
    pub folder: &'a Path,
    pub name: Option<&'a str>,
    pub key: Option<SigningKey>,
    /// How long a file stays once `feed.json` no longer names it.
    pub keep: Duration,
    pub progress: ProgressBar,
}

#[derive(Default, Serialize)]
pub struct PublishReport {
    pub name: String,
    pub serial: Serial,
    pub entries: u64,
    /// The number of entries that were published before, if any were.
    pub entries_before: Option<u64>,
    /// The change that was written, if any.
    pub change: Option<ChangeReport>,
    /// The size of the base that was written, if any.
    pub base_bytes: Option<u64>,
    /// Why the feed in the folder could not be built on.
    pub new_start: Option<String>,
    pub skipped: Skips,
}

#[derive(Clone, Copy, Serialize)]
pub struct ChangeReport {
    pub added: usize,
    pub removed: usize,
    pub bytes: u64,
}

/// How many entries may change before a node is better off with a base.
fn max_changed(entries: u64) -> u64 {
    (entries / 8).clamp(10_000, 4_000_000)
}

/// A file that is being written into the folder.
struct NewFile {
    name: String,
    draft: Draft,
}

impl Publisher<'_> {
    pub fn run(&self) -> Result<PublishReport> {
        let _lock = self.lock().with_context(|| self.unwritable())?;
        let found = self.read_manifest()?;
        let last = found.as_ref().map(|(manifest, _)| manifest);
        ensure!(
            self.key.is_some() || last.is_none_or(|last| last.signature.is_none()),
            "the feed in {} is signed; give --key, or remove its {MANIFEST} to stop signing",
            self.folder.display()
        );
        // The old feed is built on only if this key signed it, or whoever can write in the folder
        // could choose what is signed.
        let mut report = PublishReport::default();
        let mut note = |cause: &anyhow::Error| report.new_start = Some(format!("{cause:#}"));
        let own = found
            .as_ref()
            .filter(|(last, json)| self.verify(last, json).inspect_err(&mut note).is_ok());
        let own = own.map(|(last, _)| last);
        let published = own.and_then(|own| Some((own, self.open(own).inspect_err(note).ok()?)));
        let (name, serial) = (self.name(own)?, Serial::after(own.map(|own| own.serial)));
        let manifest = self.write_next(published, serial, &mut report)?;
        let mut manifest = Manifest { name, ..manifest };
        if last != Some(&manifest) {
            self.commit(&mut manifest, last).with_context(|| self.unwritable())?;
        }
        self.prune(&manifest).with_context(|| self.unwritable())?;
        let Manifest { name, serial, entries, .. } = manifest;
        Ok(PublishReport {
            name,
            serial,
            entries,
            entries_before: last.map(|it| it.entries),
            ..report
        })
    }

    /// Locks the folder itself, so that a run with nothing to write leaves no file behind.
    fn lock(&self) -> io::Result<File> {
        fs::create_dir_all(self.folder)?;
        let folder = File::open(self.folder)?;
        folder.lock().map(|()| folder)
    }

    fn read_manifest(&self) -> Result<Option<(Manifest, Vec<u8>)>> {
        let path = self.folder.join(MANIFEST);
        let unreadable = || format!("cannot read {}", path.display());
        let Some(json) = if_found(fs::read(&path)).with_context(unreadable)? else {
            return Ok(None);
        };
        let advice = || format!("choose another folder, or remove {}", path.display());
        Ok(Some((Manifest::parse(&json).with_context(advice)?, json)))
    }

    /// The feed's name. The default is made from the folder's path, so it survives the loss of the
    /// folder and differs between folders.
    fn name(&self, last: Option<&Manifest>) -> Result<String> {
        if let Some(name) = self.name.or(last.map(|last| &*last.name)) {
            ensure!(
                is_plain_name(name),
                "a feed's name is made of letters, digits, `.`, `_` and `-`"
            );
            return Ok(name.into());
        }
        let path = self.folder.canonicalize().with_context(|| self.unwritable())?;
        let word = path.file_name().and_then(|name| name.to_str());
        let hash = xxh3_64(path.as_os_str().as_encoded_bytes()) as u32;
        let name = word.map(|word| format!("{word}-{hash:08x}")).filter(|it| is_plain_name(it));
        Ok(name.unwrap_or_else(|| format!("feed-{hash:08x}")))
    }

    fn open_file(&self, name: &str) -> Result<File> {
        File::open(self.folder.join(name)).with_context(|| format!("cannot read {name}"))
    }

    /// Fails if there is a key, and the manifest was not signed with it.
    fn verify(&self, manifest: &Manifest, json: &[u8]) -> Result<()> {
        let Some(key) = &self.key else { return Ok(()) };
        let name = manifest.signature.as_ref().context("the feed was not signed")?;
        let signature = Signature::parse(io::read_to_string(self.open_file(name)?)?.as_bytes())?;
        let verified = signature.verify(&[key.public()?], Cursor::new(json));
        verified.ok().map(drop).context("the feed was not signed with this key")
    }

    /// Opens the published list, and checks it as a node would.
    fn open(&self, manifest: &Manifest) -> Result<Layered> {
        let checked = |file: &FileRef| {
            let mut content = self.open_file(&file.name)?;
            // A file that has not changed since the last run was checked by that run.
            let is_checked = Serial::at(changed_at(&content.metadata()?)) < manifest.serial;
            ensure!(is_checked || file.describes(&content)?, "{} is damaged", file.name);
            content.rewind()?;
            Ok(content)
        };
        let read =
            |step: &ChangeFile| Ok(Change::decode(&zstd::decode_all(checked(&step.file)?)?)?);
        let steps = manifest.steps_from(manifest.base.serial).context("a change is missing")?;
        let changes = steps.iter().map(read).collect::<Result<Vec<_>>>()?;
        let base = Index::open(checked(&manifest.base.file)?)?;
        let skipped: u64 = changes.iter().map(|it| it.problems.count()).sum();
        ensure!(
            skipped + base.summary().problems.count() == 0,
            "the feed held the text of skipped lines"
        );
        let table = manifest.applied(&base.into(), &changes)?;
        ensure!(table.summary().origin.starts_with(&self.index_flags()), "the flags have changed");
        Ok(table)
    }

    /// Writes the files for what the sources hold now, and returns their manifest.
    fn write_next(
        &self,
        published: Option<(&Manifest, Layered)>,
        serial: Serial,
        report: &mut PublishReport,
    ) -> Result<Manifest> {
        let table = published.as_ref().map(|(_, table)| table);
        let origin = table.and_then(|table| self.origin_of(table)).unwrap_or_default();
        let emptied = origin.emptied(self.paths, self.sources).filter(|_| !self.accepts_shrink);
        let sources = Sources::look_at(self.sources, self.options, table, origin)?;
        let max_records = |last: &Manifest| max_changed(last.entries) as usize;
        if let Some((last, table)) = &published
            && let Some((mut change, origin)) = sources.appended(table)
            && change.len() <= max_records(last)
        {
            sources.check_unchanged()?;
            change.origin = self.origin_text(origin, serial);
            report.skipped = std::mem::take(&mut change.problems);
            return self.write_change(last, table, &change, serial, report);
        }

        let base = self.new_file(serial, ".index")?;
        let (lengths, progress) = (&sources.lengths[..], self.progress.clone());
        let job = Job { lengths, progress, ..Job::new(&sources.files, self.options) };
        let mut parsed = job.parse(&base.draft, table.is_some())?;
        sources.check_unchanged()?;
        let are_lists = parsed.summary.sources.iter().eq(sources.files.iter().map(|it| &it.name));
        let origin = sources.origin(are_lists.then(|| std::mem::take(&mut parsed.tallies)));
        parsed.summary.origin = self.origin_text(origin, serial);
        // A skipped line may hold anything, such as a private remark, so none is published.
        report.skipped = std::mem::take(&mut parsed.summary.problems);
        if let Some((last, table)) = &published {
            let change = parsed.difference(table, None, max_records(last))?;
            if let Some(path) = emptied
                && change.as_ref().is_none_or(|change| change.removed().next().is_some())
            {
                bail!(
                    "{} is now empty, as if half saved or not mounted, so nothing is published; \
                     if that is meant, add --accept-shrink",
                    path.display()
                );
            }
            if let Some(change) = change {
                drop(parsed);
                return self.write_change(last, table, &change, serial, report);
            }
        }
        let index = parsed.write()?;
        // Whether its patterns fit together shows only when they are built.
        List::check(&ListRules::new("", ListKind::Block), &index, &[])?;
        let (entries, file) = (index.summary().entries, self.finish(base)?);
        report.base_bytes = Some(file.size);
        Ok(Manifest {
            format: manifest::FORMAT,
            name: String::new(),
            serial,
            entries,
            signature: None,
            base: BaseFile { serial, file },
            changes: Vec::new(),
        })
    }

    /// Writes a change, and a new base too if the changes since the last one have piled up.
    fn write_change(
        &self,
        last: &Manifest,
        table: &Layered,
        change: &Change,
        serial: Serial,
        report: &mut PublishReport,
    ) -> Result<Manifest> {
        if change.is_empty() {
            return Ok(last.clone());
        }
        let next = table.apply(change)?;
        List::check(&ListRules::new("", ListKind::Block), &next, table.patterns())?;
        let packed = zstd::encode_all(&change.encode()[..], COMPRESSION_LEVEL)?;
        let file = self.write(self.new_file(serial, ".change")?, &packed)?;
        let removed = change.removed().count();
        report.change =
            Some(ChangeReport { added: change.len() - removed, removed, bytes: file.size });

        let mut manifest = Manifest { serial, entries: next.summary().entries, ..last.clone() };
        manifest.changes.push(ChangeFile {
            from: last.serial,
            to: serial,
            changed: change.len() as u64,
            file,
        });
        let limit = max_changed(last.entries);
        let exceed = |steps: &[ChangeFile], times: usize| {
            steps.len() > times * MAX_CHANGES_AFTER_BASE
                || steps.iter().map(|step| step.changed).sum::<u64>() > times as u64 * limit
        };
        // Changes from before the base stay for a while, for nodes that are a little behind.
        while exceed(&manifest.changes, 2) && manifest.changes.len() > 1 {
            manifest.changes.remove(0);
        }
        if manifest.steps_from(manifest.base.serial).is_none_or(|steps| exceed(steps, 1)) {
            let base = self.new_file(serial, ".index")?;
            next.fold(&base.draft, self.options.filter).with_context(|| self.unwritable())?;
            manifest.base = BaseFile { serial, file: self.finish(base)? };
            report.base_bytes = Some(manifest.base.file.size);
        }
        Ok(manifest)
    }

    /// Signs the manifest if there is a key, and replaces `feed.json`.
    fn commit(&self, manifest: &mut Manifest, last: Option<&Manifest>) -> Result<()> {
        if let Some(key) = &self.key {
            let file = self.new_file(manifest.serial, signature::EXTENSION)?;
            manifest.signature = Some(file.name.clone());
            self.write(file, &key.sign(&manifest.to_json())?)?;
        }
        // `keep` counts from a file's ctime, so each file that is no longer named is touched.
        let named: HashSet<_> = manifest.file_names().collect();
        for name in last.into_iter().flat_map(Manifest::file_names).filter(|it| !named.contains(it))
        {
            let touch = |file: File| file.set_modified(file.metadata()?.modified()?);
            _ = File::open(self.folder.join(name)).and_then(touch);
        }
        let draft = Draft::replacing(&self.folder.join(MANIFEST))?;
        draft.file().write_all(&manifest.to_json())?;
        Ok(draft.commit()?)
    }

    /// Removes what has not been named for `keep`, and the drafts of a killed run.
    fn prune(&self, manifest: &Manifest) -> io::Result<()> {
        let named: HashSet<_> = manifest.file_names().collect();
        for file in fs::read_dir(self.folder)? {
            let file = file?;
            let name = file.file_name().to_string_lossy().into_owned();
            if !OWN_FILE.is_match(&name) {
                continue;
            } else if name.starts_with('.') {
                Draft::remove_if_abandoned(&file.path())?;
            } else if !named.contains(&*name)
                && changed_at(&file.metadata()?).elapsed().is_ok_and(|age| age >= self.keep)
            {
                fs::remove_file(file.path())?;
            }
        }
        Ok(())
    }

    /// The options that only a new base can change. A table's origin begins with them.
    fn index_flags(&self) -> String {
        let CompileOptions { filter, sha1_keys, .. } = self.options;
        serde_json::json!([filter, sha1_keys]).to_string()
    }

    fn origin_text(&self, origin: PublishedOrigin, serial: Serial) -> String {
        let json =
            serde_json::to_string(&origin.without_skipped_lines()).expect("it is plain data");
        Derivation::DeltaFeed(serial).origin(&format!("{}{json}", self.index_flags()))
    }

    fn origin_of(&self, table: &Layered) -> Option<PublishedOrigin> {
        let rest = table.summary().origin.strip_prefix(&self.index_flags())?;
        serde_json::Deserializer::from_str(rest).into_iter().next()?.ok()
    }

    /// Starts a file under a name that is never used twice, so that no cache can hold other bytes
    /// under it.
    fn new_file(&self, serial: Serial, extension: &str) -> Result<NewFile> {
        let name = format!("{:010}-{:08x}{extension}", serial.0, fastrand::u32(..));
        let draft =
            Draft::replacing(&self.folder.join(&name)).with_context(|| self.unwritable())?;
        Ok(NewFile { name, draft })
    }

    fn write(&self, file: NewFile, bytes: &[u8]) -> Result<FileRef> {
        file.draft.file().write_all(bytes).with_context(|| self.unwritable())?;
        self.finish(file)
    }

    /// Gives the file its final name, and returns its entry for the manifest.
    fn finish(&self, NewFile { name, draft }: NewFile) -> Result<FileRef> {
        let path = self.folder.join(&name);
        let file = draft.commit().and_then(|()| FileRef::of(name, File::open(path)?));
        file.with_context(|| self.unwritable())
    }

    fn unwritable(&self) -> String {
        format!("cannot write in {}", self.folder.display())
    }
}

/// The file's ctime, which no program can set back.
fn changed_at(file: &Metadata) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32)
}
