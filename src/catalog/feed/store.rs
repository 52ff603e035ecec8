//! The last good copy of a feed, in a folder of its own under `feeds/` in the state directory.
//!
//! The list is kept as it was published, under the name of its hash, so that any later version
//! or settings can compile it again. `record.json` names it and is written last.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use xxhash_rust::xxh3::{Xxh3, xxh3_64, xxh3_128};

use super::record::Record;
use crate::catalog::cache::{self, Cache, Check};
use crate::compile::SourceFile;
use crate::config::{FeedSettings, ListSettings};
use crate::engine::List;
use crate::index::{Draft, Index};

const RECORD: &str = "record.json";
const INDEX: &str = "index";
const INCOMING: &str = "incoming";
/// In an origin, in place of the hash of a list that could no longer be read.
const SALVAGED: &str = "salvaged";
/// A feed that is taken out of the settings for a while keeps its copy.
const KEEP_UNUSED_FOR: Duration = Duration::from_secs(30 * 24 * 3600);

/// Whether the index was made from an older index, so that the list must be fetched again.
pub fn is_salvaged(index: &Index) -> bool {
    index.summary().origin.starts_with(SALVAGED)
}

pub fn hash_of(path: &Path) -> io::Result<String> {
    let (mut hasher, mut file, mut buffer) = (Xxh3::new(), File::open(path)?, vec![0; 1 << 18]);
    while let length @ 1.. = file.read(&mut buffer)? {
        hasher.update(&buffer[..length]);
    }
    Ok(format!("{:032x}", hasher.digest128()))
}

/// An index that is not stored yet.
pub struct Compiled {
    pub index: Arc<Index>,
    /// Nothing if the publisher's own index serves.
    draft: Option<Draft>,
}

pub struct Store<'a> {
    list: &'a ListSettings,
    feed: &'a FeedSettings,
    cache: &'a Cache,
    folder: PathBuf,
}

fn root(cache: &Cache) -> PathBuf {
    cache.state_dir.join("feeds")
}

impl<'a> Store<'a> {
    /// A new password or key in the URL's query keeps the copy; another place does not.
    pub fn new(list: &'a ListSettings, feed: &'a FeedSettings, cache: &'a Cache) -> Self {
        let identity = format!("{}\n{feed}{}", list.rules.name, feed.url.path());
        let folder = root(cache).join(format!("{:032x}", xxh3_128(identity.as_bytes())));
        Self { list, feed, cache, folder }
    }

    pub fn is_forbidden(&self) -> bool {
        fs::read_dir(&self.folder)
            .is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
    }

    pub fn record(&self) -> Result<Option<Record>> {
        Record::read(&self.folder.join(RECORD))
    }

    pub fn has_list(&self, record: &Record) -> bool {
        self.folder.join(&record.content).exists()
    }

    /// The copy as this version and these settings compile it.
    pub fn open(&self, record: &Record, check: Check) -> Result<Arc<Index>> {
        let (published, index) = (self.folder.join(&record.content), self.folder.join(INDEX));
        let stored = |content: &str| {
            let index = Index::open(File::open(&index).ok()?).ok()?;
            check.of((index.summary().origin == self.origin(content)).then_some(index)?).ok()
        };
        if let Some(index) = stored(&record.content) {
            return Ok(index);
        }
        let rebuilt = |path: &Path, content: &str| {
            let Compiled { index, draft } = self.compile(path, content)?;
            draft.map(Draft::commit).transpose().with_context(|| self.unwritable())?;
            Ok(index)
        };
        let from_list = || {
            if let Some(index) = cache::ready_made(&published, &self.list.compile)? {
                return Ok(check.of(index)?);
            }
            ensure!(hash_of(&published)? == record.content, "the stored list is damaged");
            rebuilt(&published, &record.content)
        };
        // The older index holds the same entries, and passes the guard again on the way.
        from_list().or_else(|error: anyhow::Error| {
            stored(SALVAGED).map_or_else(|| rebuilt(&index, SALVAGED).map_err(|_| error), Ok)
        })
    }

    /// A file for the next answer, in place of any that a killed process left.
    pub fn incoming(&self) -> Result<tempfile::NamedTempFile> {
        cache::create_private(&self.folder)
            .and_then(|()| self.remove_files(|name| name.starts_with(INCOMING)))
            .and_then(|()| tempfile::Builder::new().prefix(INCOMING).tempfile_in(&self.folder))
            .with_context(|| self.unwritable())
    }

    /// Checks a new list in full, and that it can serve under its rules.
    pub fn prepare(&self, path: &Path, content: &str) -> Result<Compiled> {
        let Some(index) = cache::ready_made(path, &self.list.compile)? else {
            return self.compile(path, content);
        };
        let index = Check::Everything.of(index)?;
        List::new(self.list.rules.clone(), index.clone(), None)?;
        Ok(Compiled { index, draft: None })
    }

    /// If this is cut short anywhere, the old record still names the old list.
    pub fn commit(
        &self,
        incoming: tempfile::NamedTempFile,
        compiled: Compiled,
        record: &Record,
    ) -> Result<Arc<Index>> {
        let has_own_index = compiled.draft.is_some();
        let commit = || {
            incoming.as_file().sync_all()?;
            incoming.persist(self.folder.join(&record.content))?;
            compiled.draft.map(Draft::commit).transpose()?;
            cache::write_json(&self.folder.join(RECORD), record)?;
            let is_kept = |name: &str| {
                name == RECORD || name == record.content || name == INDEX && has_own_index
            };
            // A draft belongs to a `bloomgate compile` that runs beside the daemon.
            self.remove_files(|name| !is_kept(name) && !name.starts_with('.'))
        };
        commit().with_context(|| self.unwritable())?;
        Ok(compiled.index)
    }

    pub fn confirm(&self, record: &Record) -> Result<()> {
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

    fn unwritable(&self) -> String {
        format!("cannot write in {}", self.folder.display())
    }

    fn origin(&self, content: &str) -> String {
        let options = xxh3_64(&cache::identity_of(&self.list.compile));
        format!("{} {options:016x}", Cache::origin(content))
    }

    fn compile(&self, path: &Path, content: &str) -> Result<Compiled> {
        let sources = [SourceFile { path: path.into(), name: self.source_name() }];
        let (origin, path) = (self.origin(content), self.folder.join(INDEX));
        let (index, draft) = self.cache.compile(self.list, &sources, origin, Some(&path))?;
        Ok(Compiled { index, draft: Some(draft) })
    }

    /// The origin, and of the path only the extension, which hints at the format.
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

pub fn remove_abandoned<'a>(cache: &Cache, in_use: impl Iterator<Item = Store<'a>>) {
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
