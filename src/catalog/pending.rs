//! The next version of a stored table: prepared aside, and on disk only once it is accepted.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::cache::{self, Cache, Check};
use crate::compile::{CompileError, SourceFile, Update};
use crate::config::ListSettings;
use crate::engine::List;
use crate::index::{Change, Draft, Index, IndexError, Layered, Table};
use crate::pattern::MAX_PATTERNS;

/// A smaller index is written again as quickly as a change to it.
const LEAST_BYTES_TO_COMPARE: u64 = 256 << 10;
/// A change is held in memory.
const MAX_CHANGED_RECORDS: u64 = 2_000_000;

/// A version that can serve under its list's rules. Dropped, it leaves nothing behind.
pub struct Pending {
    pub table: Arc<Layered>,
    /// Of its index, if that is new.
    draft: Option<Draft>,
    /// Nothing if it is not to be stored.
    path: Option<PathBuf>,
}

impl Pending {
    pub fn commit(self) -> Result<Arc<Layered>> {
        let Some(path) = &self.path else { return Ok(self.table) };
        // A layer names its index, so the old one means nothing once the new index is in place.
        let saved = self.draft.map(Draft::commit).transpose().and_then(|_| self.table.save(path));
        Ok(Arc::new(saved.map_err(|cause| cache::unwritable(path, cause))?))
    }
}

/// How large a change to the table may be before a new index is the better way. Nothing if it
/// always is.
pub fn max_records_for(table: &Layered) -> Option<usize> {
    let is_worthwhile = table.base().file_bytes() >= LEAST_BYTES_TO_COMPARE && !table.has_failed();
    is_worthwhile.then(|| (table.summary().entries / 4).min(MAX_CHANGED_RECORDS) as usize)
}

impl Cache {
    /// The stored table, checked as far as this cache's purpose asks.
    pub fn open(&self, path: &Path) -> Result<Arc<Layered>, IndexError> {
        let table = Layered::open(path)?;
        if !matches!(self.usual_check(), Check::Header) {
            table.load()?;
        }
        Ok(Arc::new(table))
    }

    /// The version that the sources hold. If `last` is stored at `path` and differs little from
    /// that, only the difference will be written.
    pub fn update(
        &self,
        list: &ListSettings,
        sources: &[SourceFile],
        origin: String,
        path: &Path,
        last: Option<&Arc<Layered>>,
    ) -> Result<Pending> {
        let (draft, job) = (self.draft(Some(path))?, self.job(list, sources, origin));
        let last = last.filter(|_| path.exists());
        let index = match last.and_then(|last| Some((last, max_records_for(last)?))) {
            None => job.run(&draft)?,
            Some((last, max_records)) => match job.update(last, &draft, max_records)? {
                Update::Change(change) => return self.apply(list, last, &change, path),
                Update::Index(index) => *index,
            },
        };
        Pending::of_index(list, index, draft, Some(path))
    }

    /// The version after a change to the table that is stored at `path`.
    pub fn apply(
        &self,
        list: &ListSettings,
        table: &Layered,
        change: &Change,
        path: &Path,
    ) -> Result<Pending> {
        let next = table.apply(change).map_err(|cause| match cause {
            IndexError::Crowded(_) => {
                CompileError::unwritable(path.parent().unwrap_or(path), cause)
            }
            cause => CompileError::Unreadable { name: path.to_string_lossy().into(), cause },
        })?;
        let (next, name) = (Arc::new(next), list.source.to_string().into());
        ensure!(next.patterns().len() <= MAX_PATTERNS, CompileError::TooManyPatterns { name });
        List::check(&list.rules, &*next, table.patterns())?;
        Ok(Pending { table: next, draft: None, path: self.is_ours_to_write().then(|| path.into()) })
    }
}

impl Pending {
    /// An index that cannot serve must not take the place of the last good one, and whether its
    /// patterns and conditions suit the list shows only when they are built.
    pub fn of_index(
        list: &ListSettings,
        index: Index,
        draft: Draft,
        path: Option<&Path>,
    ) -> Result<Self> {
        let (table, path) = (Arc::new(Layered::from(index)), path.filter(|_| draft.is_durable()));
        if path.is_some() {
            List::check(&list.rules, &*table, &[])?;
        }
        Ok(Self { table, draft: Some(draft), path: path.map(Into::into) })
    }
}

/// An index and its layer as one new index. Changes and compiles may go on while it is made.
pub struct Fold {
    from: Arc<Layered>,
    index: Index,
    draft: Draft,
    path: PathBuf,
}

impl Fold {
    /// Takes as long as a compile.
    pub fn run(list: &ListSettings, from: Arc<Layered>, path: &Path) -> Result<Self> {
        let unwritable = |cause| CompileError::unwritable(path.parent().unwrap_or(path), cause);
        let draft = Draft::for_fold(path).map_err(|cause| unwritable(cause.into()))?;
        let index = from.fold(&draft, list.compile.filter).map_err(unwritable)?;
        Ok(Self { from, index, draft, path: path.into() })
    }

    /// Stores the version that serves `now` over the new index. Nothing if that one has another
    /// index by now.
    pub fn commit(self, now: &Layered) -> Result<Option<Arc<Layered>>> {
        let Some(table) = now.rebased(&self.from, self.index)? else { return Ok(None) };
        let (table, draft, path) = (Arc::new(table), Some(self.draft), Some(self.path));
        Pending { table, draft, path }.commit().map(Some)
    }
}
