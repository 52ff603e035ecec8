//! The last good copy of a feed, in a folder of its own under `feeds/` in the state directory.
//!
//! The list is kept as it was published, so that any later version or settings can compile it
//! again: an ordinary feed under the name of its hash, a delta feed as an index with a layer.
//! `index` is what has been compiled from it, unless it can serve as it is. `record.json` names
//! the list and is written last, so the tables may be ahead of it but never behind.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use xxhash_rust::xxh3::{Xxh3, xxh3_64, xxh3_128};

use super::download::Validators;
use super::signature::Signed;
use crate::catalog::cache::{self, Cache, PendingVersion, Verification};
use crate::catalog::origin::{Derivation, Serial, has_true_lines, with_versions};
use crate::catalog::source::Version;
use crate::compile::SourceFile;
use crate::config::{FeedSettings, ListSettings};
use crate::engine::List;
use crate::file::if_found;
use crate::index::{IndexError, Layered};

const RECORD: &str = "record.json";
const INDEX: &str = "index";
const INCOMING: &str = "incoming";
/// Replaces the content hash in the origin of an index that was salvaged from an older index,
/// because the stored list was lost.
const SALVAGED: &str = "salvaged";
/// How long the copy of a feed is kept after the feed has left the settings.
const KEEP_UNUSED_FOR: Duration = Duration::from_secs(30 * 24 * 3600);
/// The record version of a delta feed's copy. A reader of version 1 must refuse it, since it would
/// serve the base without its changes.
const VERSION: u32 = 2;

/// Whether the index was made from an older index, so that the list must be fetched again.
pub fn is_salvaged(index: &Layered) -> bool {
    index.summary().origin.starts_with(SALVAGED)
}

pub fn hash_of(path: &Path) -> io::Result<String> {
    let (mut hasher, mut file, mut buffer) = (Xxh3::new(), File::open(path)?, vec![0; 1 << 18]);
    while let length @ 1.. = file.read(&mut buffer)? {
        hasher.update(&buffer[..length]);
    }
    Ok(format!("{:032x}", hasher.digest128()))
}

/// A new copy that is not stored yet.
pub struct Prepared {
    pub table: Version,
    list: NamedTempFile,
    /// `None` if the list is an index that serves as it is.
    compiled: Option<PendingVersion>,
}

/// One feed's folder.
pub struct FeedStore<'a> {
    list: &'a ListSettings,
    feed: &'a FeedSettings,
    cache: &'a Cache,
    folder: PathBuf,
}

fn root(cache: &Cache) -> PathBuf {
    cache.state_dir.join("feeds")
}

impl<'a> FeedStore<'a> {
    /// Names the folder after the list and the URL's origin and path, so that a new password or
    /// query keeps the copy.
    pub fn new(list: &'a ListSettings, feed: &'a FeedSettings, cache: &'a Cache) -> Self {
        let identity = format!("{}\n{feed}{}", list.rules.name, feed.url.path());
        let folder = root(cache).join(format!("{:032x}", xxh3_128(identity.as_bytes())));
        Self { list, feed, cache, folder }
    }

    /// Whether this user may not read the folder.
    pub fn is_forbidden(&self) -> bool {
        fs::read_dir(&self.folder)
            .is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
    }

    pub fn record(&self) -> Result<Option<FeedRecord>> {
        FeedRecord::read(&self.folder.join(RECORD))
    }

    /// Whether the list that the record names is on disk.
    pub fn has_list(&self, record: &FeedRecord) -> bool {
        self.folder.join(&record.content).exists()
    }

    /// Opens the copy, and compiles it again if the release or the settings have changed.
    pub fn open(&self, record: &FeedRecord, verification: Verification) -> Result<Version> {
        let index = self.folder.join(INDEX);
        let stored = |content: &str, serial: Option<Serial>| {
            let table = Layered::open(&index).ok()?;
            let is_current = table.summary().origin.starts_with(&self.origin(content, None))
                && Serial::of(&table) >= serial
                && table.is_reusable();
            verification.check(is_current.then_some(table)?).ok()
        };
        if let Some(table) = stored(&record.content, record.serial()) {
            return Ok(table);
        }
        let from_list = || {
            let (path, mut serial) = (self.folder.join(&record.content), None);
            if record.delta.is_some() {
                serial = Serial::of(&self.published(record)?);
            }
            if let Some(table) = self.ready_made(&path)? {
                return Ok(verification.check(table)?);
            }
            let is_sound = serial.is_some() || hash_of(&path)? == record.content;
            ensure!(is_sound, "the stored list is damaged");
            self.compile(&path, self.origin(&record.content, serial))?.commit()
        };
        // If the stored list is lost, the old index is compiled instead. It holds the same entries,
        // and they pass the guard again.
        let salvage = || {
            let older = Layered::open(&index)?;
            ensure!(is_salvaged(&older) || Serial::of(&older) >= record.serial(), "it is behind");
            // Stale line numbers stay stale.
            let derivation =
                if has_true_lines(&older) { Derivation::Compiled } else { Derivation::Diffed };
            self.compile(&index, derivation.origin(&self.origin(SALVAGED, None)))?.commit()
        };
        from_list().or_else(|error: anyhow::Error| {
            stored(SALVAGED, None).map_or_else(|| salvage().map_err(|_| error), Ok)
        })
    }

    /// The copy of a delta feed as it was published, with the changes so far.
    pub fn published(&self, record: &FeedRecord) -> Result<Layered> {
        let table = Layered::open(&self.folder.join(&record.content))?;
        ensure!(Serial::of(&table) >= record.serial(), "the stored list has lost changes");
        Ok(table)
    }

    /// Whether this version was compiled here. Otherwise it is the publisher's own index.
    pub fn has_compiled(&self, version: &Layered, record: &FeedRecord) -> bool {
        version.summary().origin.starts_with(&self.origin(&record.content, None))
    }

    /// The paths of the two tables that take changes: the published one, and the one compiled from
    /// it.
    pub fn paths(&self, record: &FeedRecord) -> [PathBuf; 2] {
        [&record.content, INDEX].map(|name| self.folder.join(name))
    }

    /// Removes the answers that a killed or refused refresh has left.
    pub fn clear_incoming(&self) -> Result<()> {
        cache::create_private(&self.folder)
            .and_then(|()| self.remove_files(|name| name.starts_with(INCOMING)))
            .with_context(|| self.unwritable())
    }

    /// Creates a temporary file for a download.
    pub fn incoming(&self) -> Result<NamedTempFile> {
        let file = tempfile::Builder::new().prefix(INCOMING).tempfile_in(&self.folder);
        file.with_context(|| self.unwritable())
    }

    /// Checks a new list in full, and that it can serve under its rules.
    pub fn prepare(&self, list: NamedTempFile, record: &FeedRecord) -> Result<Prepared> {
        let Some(table) = self.ready_made(list.path())? else {
            let compiled =
                self.compile(list.path(), self.origin(&record.content, record.serial()))?;
            return Ok(Prepared { table: compiled.table.clone(), list, compiled: Some(compiled) });
        };
        let table = Verification::Everything.check(table)?;
        List::check(&self.list.rules, &*table, &[])?;
        Ok(Prepared { table, list, compiled: None })
    }

    /// Stores a new copy. The record is written last, so after a crash the old record still names
    /// the old list.
    pub fn commit(&self, prepared: Prepared, record: &FeedRecord) -> Result<Version> {
        let Prepared { table, list, compiled } = prepared;
        let keep = || {
            let (path, layer) =
                (self.folder.join(&record.content), Layered::layer_path(list.path()));
            if layer.try_exists()? {
                fs::rename(layer, Layered::layer_path(&path))?;
            }
            list.as_file().sync_all()?;
            io::Result::Ok(list.persist(path)?)
        };
        keep().with_context(|| self.unwritable())?;
        let version = compiled.map_or(Ok(table), PendingVersion::commit)?;
        self.finish(record, &version).map(|()| version)
    }

    /// Writes the record of a version that is on disk, and removes what that does not need.
    pub fn finish(&self, record: &FeedRecord, version: &Layered) -> Result<()> {
        self.write_record(record)?;
        let has_compiled = self.has_compiled(version, record);
        let is_kept = |name: &str| match name.split('.').next() {
            Some(INDEX) => has_compiled,
            // A draft belongs to a fold, or to a `bloomgate compile` that runs beside the daemon.
            Some("") => true,
            stem => name == RECORD || stem == Some(&record.content),
        };
        // A failure is ignored, since the new version must serve. What is left is removed next
        // time.
        _ = self.remove_files(|name| !is_kept(name));
        Ok(())
    }

    pub fn write_record(&self, record: &FeedRecord) -> Result<()> {
        cache::write_json(&self.folder.join(RECORD), record).with_context(|| self.unwritable())
    }

    fn remove_files(&self, is_unwanted: impl Fn(&str) -> bool) -> io::Result<()> {
        for file in fs::read_dir(&self.folder)? {
            let file = file?;
            if is_unwanted(&file.file_name().to_string_lossy()) {
                fs::remove_file(file.path())?;
            }
        }
        Ok(())
    }

    pub fn unwritable(&self) -> String {
        format!("cannot write in {}", self.folder.display())
    }

    /// The origin text of an index that is compiled from `content` under the list's options.
    pub fn origin(&self, content: &str, serial: Option<Serial>) -> String {
        let options = xxh3_64(&cache::identity_of(&self.list.compile));
        let origin = format!("{} {options:016x}", with_versions(content));
        serial.map_or(Derivation::Compiled, Derivation::DeltaFeed).origin(&origin)
    }

    fn ready_made(&self, path: &Path) -> Result<Option<Layered>, IndexError> {
        cache::ready_made(path, &self.list.compile)?.map(|_| Layered::open(path)).transpose()
    }

    fn compile(&self, path: &Path, origin: String) -> Result<PendingVersion> {
        let sources = [self.source_file(path)];
        self.cache.update(self.list, &sources, origin, &self.folder.join(INDEX), None)
    }

    pub fn source_file(&self, path: &Path) -> SourceFile {
        SourceFile { path: path.into(), name: self.source_name() }
    }

    /// The name under which entries are cited: the URL's origin, and the extension, which hints at
    /// the format. The rest of the path may be secret.
    fn source_name(&self) -> Arc<str> {
        let path = self.feed.url.path().trim_end_matches(".gz").trim_end_matches(".zst");
        let is_word =
            |text: &&str| text.len() <= 6 && text.bytes().all(|b| b.is_ascii_alphabetic());
        match path.rsplit('.').next().filter(is_word) {
            Some(extension) => format!("{}/*.{extension}", self.feed).into(),
            None => format!("{}/*", self.feed).into(),
        }
    }
}

/// Removes the folders that are not in use and have not changed for [`KEEP_UNUSED_FOR`].
pub fn remove_abandoned<'a>(cache: &Cache, in_use: impl Iterator<Item = FeedStore<'a>>) {
    let in_use: HashSet<_> = in_use.map(|store| store.folder).collect();
    for folder in fs::read_dir(root(cache)).into_iter().flatten().flatten() {
        let changed_at = folder.metadata().and_then(|folder| folder.modified());
        let is_old = changed_at.is_ok_and(|at| at.elapsed().is_ok_and(|age| age > KEEP_UNUSED_FOR));
        if is_old
            && !in_use.contains(&folder.path())
            && let Err(error) = fs::remove_dir_all(folder.path())
        {
            tracing::warn!("cannot remove {}: {error}", folder.path().display());
        }
    }
}

/// The content of `record.json`: what is known about the last good copy.
#[derive(Clone, Serialize, Deserialize)]
pub struct FeedRecord {
    version: u32,
    /// The name of the list's file. Unless the feed is a delta feed, that is its hash.
    pub content: String,
    pub entries: u64,
    #[serde(with = "humantime_serde")]
    pub fresh_at: SystemTime,
    pub validators: Validators,
    /// The hash of the whole URL, to which alone the validators belong.
    url_hash: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signed: Option<Signed>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delta: Option<Position>,
}

/// How far a delta feed has been followed.
#[derive(Clone, Serialize, Deserialize)]
pub struct Position {
    pub name: String,
    pub serial: Serial,
}

impl FeedRecord {
    /// A record for an answer that has just come. Its content and entries are filled in later.
    pub fn new(feed: &FeedSettings, validators: Validators, signed: Option<Signed>) -> Self {
        let (content, fresh_at, url_hash) = (String::new(), SystemTime::now(), url_hash(feed));
        Self {
            version: 1,
            content,
            entries: 0,
            fresh_at,
            validators,
            url_hash,
            signed,
            delta: None,
        }
    }

    /// Takes over the content of `old`, for an answer that holds the same list.
    pub fn confirming(self, old: &Self) -> Self {
        let Self { version, content, entries, delta, .. } = old.clone();
        Self { version, content, entries, delta, ..self }
    }

    /// Marks the record as that of a delta feed.
    pub fn with_position(self, position: Position) -> Self {
        Self { version: VERSION, delta: Some(position), ..self }
    }

    pub fn read(path: &Path) -> Result<Option<Self>> {
        let unreadable = || format!("cannot read {}", path.display());
        let Some(json) = if_found(fs::read(path)).with_context(unreadable)? else {
            return Ok(None);
        };
        let record: Self = serde_json::from_slice(&json).with_context(unreadable)?;
        ensure!(record.version <= VERSION, "another version of bloomgate wrote {}", path.display());
        Ok(Some(record))
    }

    /// Whether the copy was fetched from exactly this URL.
    pub fn is_from(&self, feed: &FeedSettings) -> bool {
        self.url_hash == url_hash(feed)
    }

    /// The copy's signature, if its key is one that the settings still name.
    pub fn signed_for(&self, feed: &FeedSettings) -> Option<&Signed> {
        self.signed.as_ref().filter(|signed| signed.is_trusted_by(feed))
    }

    /// Whether the copy is signed as the settings demand.
    pub fn satisfies(&self, feed: &FeedSettings) -> bool {
        feed.public_keys.is_empty() || self.signed_for(feed).is_some()
    }

    pub fn serial(&self) -> Option<Serial> {
        self.delta.as_ref().map(|position| position.serial)
    }
}

fn url_hash(feed: &FeedSettings) -> u64 {
    xxh3_64(feed.url.as_str().as_bytes())
}
