//! Following a delta feed: by its changes if they lead on from the stored copy, and otherwise from
//! its base. Nothing is stored until the current state has been reached and checked.

use std::borrow::Cow;
use std::io::{Read, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use tempfile::NamedTempFile;
use url::Url;

use super::download::{FeedClient, TooLarge, UnexpectedStatus};
use super::manifest::{ChangeFile, FileRef, MANIFEST, Manifest, Mismatch};

use super::store::{FeedRecord, FeedStore};
use crate::catalog::cache::{Fold, PendingVersion};
use crate::catalog::origin::Serial;
use crate::catalog::secrets::Secrets;
use crate::catalog::source::{SourceJob, Version};
use crate::compile::admitted;
use crate::config::FeedSettings;
use crate::index::{Change, Draft, Index, Layered};

/// A guarded list below this size is compiled again at each change. That is as quick, and lets the
/// guard see all entries when it decides which field the list supplies.
const LEAST_ENTRIES_GUARDED_BY_CHANGES: u64 = 10_000;

/// The URL of a file that lies beside `feed.json`. It keeps the query, which may be a key.
pub fn beside(manifest: &Url, name: &str) -> Url {
    let (mut url, folder) =
        (manifest.clone(), manifest.path().rsplit_once('/').unwrap_or_default().0);
    url.set_path(&format!("{folder}/{name}"));
    url
}

/// The stored copy, to which changes can be applied.
pub struct CurrentCopy<'a> {
    record: &'a FeedRecord,
    published: Version,
    /// The table compiled from `published`. `None` if `published` itself serves.
    compiled: Option<Version>,
}

impl<'a> CurrentCopy<'a> {
    /// `None` if the stored copy is not that of a delta feed, or cannot be opened.
    pub fn open(store: &FeedStore, record: &'a FeedRecord, serving: Version) -> Option<Self> {
        record.delta.as_ref()?;
        Some(match store.has_compiled(&serving, record) {
            true => {
                let published = Arc::new(store.published(record).ok()?);
                Self { record, published, compiled: Some(serving) }
            }
            false => Self { record, published: serving, compiled: None },
        })
    }
}

/// What was downloaded to bring the copy up to date.
pub enum Fetched<'a> {
    /// The current list as an index, perhaps with a layer beside it.
    Whole(NamedTempFile),
    Changes(DeltaUpdate<'a>),
}

/// The stored copy with changes that are not on disk yet.
pub struct DeltaUpdate<'a> {
    pub record: &'a FeedRecord,
    /// How many entries the changes add or remove.
    pub changed: usize,
    serving: PendingVersion,
    /// The published table. `None` if that is `serving` itself.
    published: Option<Layered>,
}

impl DeltaUpdate<'_> {
    pub fn table(&self) -> &Layered {
        &self.serving.table
    }

    pub fn wants_fold(&self) -> bool {
        self.published.iter().chain([self.table()]).any(Layered::wants_fold)
    }

    /// Stores both tables. The published one goes first, since the other can be made from it again.
    pub fn commit(self, store: &FeedStore) -> Result<Version> {
        let [path, _] = store.paths(self.record);
        self.published.map(|it| it.save(&path)).transpose().with_context(|| store.unwritable())?;
        self.serving.commit()
    }
}

/// The context of an error about a published file that a second request would not mend.
#[derive(Debug, thiserror::Error)]
#[error("its file {} is missing or damaged", .0.name)]
struct BadFile(FileRef);

/// The files that one `feed.json` names.
pub struct DeltaFiles<'a> {
    pub client: &'a FeedClient<'a>,
    pub feed: &'a FeedSettings,
    pub manifest: &'a Manifest,
    /// The URL of `feed.json`.
    pub url: &'a Url,
}

impl DeltaFiles<'_> {
    /// Fetches the changes since `current` or, if they are of no use, the base and the changes
    /// since that.
    pub fn fetch<'a>(
        &self,
        job: &SourceJob,
        store: &FeedStore,
        current: Option<CurrentCopy<'a>>,
    ) -> Result<Fetched<'a>> {
        let base = &self.manifest.base;
        let from_base = self.manifest.steps_from(base.serial);
        if let Some(current) = current
            && let Some(serial) = Serial::of(&current.published)
            && let Some(steps) = self.manifest.steps_from(serial)
        {
            let changes = self.changes(steps, current.published.base().file_bytes());
            let error =
                match changes.and_then(|changes| self.update(job, store, &current, &changes)) {
                    Ok(fetched) => return Ok(fetched),
                    Err(error) => error,
                };
            let is_mended_by_base = match error.downcast_ref() {
                Some(BadFile(bad)) => {
                    from_base.is_some_and(|it| it.iter().all(|it| it.file != *bad))
                }
                None => error.is::<Mismatch>() || current.published.has_failed(),
            };
            if !is_mended_by_base {
                return Err(error);
            }
            let cause = Secrets::of_feed(self.feed).hide(&format!("{error:#}"));
            tracing::warn!("list {}: taking the base again: {cause}", job.list.rules.name);
        }
        let steps = from_base.with_context(|| format!("{MANIFEST} has a gap after its base"))?;
        // The changes come first: while a large base arrives, the publisher may remove them.
        let changes = self.changes(steps, base.file.size)?;
        let file = store.incoming()?;
        self.download(&base.file, file.as_file())?;
        check_sum(&base.file, file.reopen()?)?;
        let table = self.manifest.applied(&Index::open(file.reopen()?)?.into(), &changes)?;
        table.save(file.path()).with_context(|| store.unwritable())?;
        Ok(Fetched::Whole(file))
    }

    fn download(&self, file: &FileRef, out: impl Write) -> Result<()> {
        TooLarge::check(file.size, self.feed)?;
        let answer = self.client.get(&beside(self.url, &file.name)).map_err(|error| match error
            .downcast_ref()
            .is_some_and(UnexpectedStatus::means_no_such_file)
        {
            true => error.context(BadFile(file.clone())),
            false => error,
        })?;
        answer.save(file.size, out)
    }

    /// Downloads these changes. Together with an index of `size` bytes, they must fit in
    /// `max_size`.
    fn changes(&self, steps: &[ChangeFile], mut size: u64) -> Result<Vec<Change>> {
        let fetch = |ChangeFile { file, .. }: &ChangeFile| {
            let (mut packed, mut bytes, bad) = (Vec::new(), Vec::new(), || BadFile(file.clone()));
            self.download(file, &mut packed)?;
            check_sum(file, &packed[..])?;
            let mut unpacked = zstd::Decoder::new(&packed[..])?.take(self.feed.max_size.0);
            size = size.saturating_add(unpacked.read_to_end(&mut bytes).with_context(bad)? as u64);
            TooLarge::check(size, self.feed)?;
            Change::decode(&bytes).with_context(bad)
        };
        steps.iter().map(fetch).collect()
    }

    /// Applies the changes to the stored copy in memory, and to the table compiled from it if any.
    fn update<'a>(
        &self,
        job: &SourceJob,
        store: &FeedStore,
        CurrentCopy { record, published, compiled }: &CurrentCopy<'a>,
        changes: &[Change],
    ) -> Result<Fetched<'a>> {
        let [published_path, compiled_path] = store.paths(record);
        let changed = changes.iter().map(Change::len).sum();
        let Some(compiled) = compiled else {
            let serving =
                pending(job, published, &published_path, changes, |it, _| Cow::Borrowed(it))?;
            self.manifest.check_is(&serving.table)?;
            return Ok(Fetched::Changes(DeltaUpdate { record, changed, serving, published: None }));
        };
        // The serials differ after a crash between the writing of the two.
        if Serial::of(compiled) != Serial::of(published)
            || compiled.summary().entries < LEAST_ENTRIES_GUARDED_BY_CHANGES
        {
            let (next, file) = (self.manifest.applied(published, changes)?, store.incoming()?);
            let draft = Draft::replacing(file.path()).with_context(|| store.unwritable())?;
            next.fold(&draft, job.list.compile.filter).with_context(|| store.unwritable())?;
            draft.commit().with_context(|| store.unwritable())?;
            return Ok(Fetched::Whole(file));
        }
        let origin = store.origin(&record.content, Some(self.manifest.serial));
        let guard = |change: &Change, table: &Layered| {
            let mut own = admitted(change, &job.list.compile, table);
            own.sources =
                store.source_file(&published_path).names_inside(&change.sources).collect();
            own.origin.clone_from(&origin);
            own
        };
        let (next, serving) = std::thread::scope(|scope| {
            let next = scope.spawn(|| self.manifest.applied(published, changes));
            let serving = pending(job, compiled, &compiled_path, changes, |change, table| {
                Cow::Owned(guard(change, table))
            });
            (next.join().expect("applying changes does not panic"), serving)
        });
        Ok(Fetched::Changes(DeltaUpdate {
            record,
            changed,
            published: Some(next?),
            serving: serving?,
        }))
    }
}

fn check_sum(file: &FileRef, content: impl Read) -> Result<()> {
    match file.describes(content)? {
        true => Ok(()),
        false => Err(anyhow!("its checksum is wrong").context(BadFile(file.clone()))),
    }
}

/// Applies the changes to the table that is stored at `path`, each after `adapt` has rewritten it.
fn pending<'a>(
    job: &SourceJob,
    table: &Layered,
    path: &Path,
    changes: &'a [Change],
    adapt: impl Fn(&'a Change, &Layered) -> Cow<'a, Change>,
) -> Result<PendingVersion> {
    let apply = |table: &Layered, change: &Change| job.cache.apply(job.list, table, change, path);
    let mut last: Option<PendingVersion> = None;
    for change in changes {
        let table = last.as_ref().map_or(table, |last| &last.table);
        last = Some(apply(table, &adapt(change, table))?);
    }
    last.map_or_else(|| apply(table, &Change::to(table.summary())), Ok)
}

/// Folds those of the stored tables whose layers have grown large. Changes go on meanwhile.
pub fn fold(job: &SourceJob, store: &FeedStore) -> Result<()> {
    let Some(record) = store.record()? else { return Ok(()) };
    for path in store.paths(&record) {
        let cores = job.lock_cores();
        // A table may not exist, or be replaced at any time by that of a new base.
        let Some(from) = Layered::open(&path).ok().filter(Layered::wants_fold) else { continue };
        let fold = Fold::run(job.list, Arc::new(from), &path)?;
        drop(cores);
        let _guard = job.lock_reads()?;
        if let Ok(now) = Layered::open(&path)
            && let Some(folded) = fold.commit(&now)?
            && job.last().is_some_and(|serving| serving.is_same(&now))
        {
            job.serve(folded, "folded its changes into a new index".to_owned())?;
        }
    }
    Ok(())
}
