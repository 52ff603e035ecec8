//! One round of asking a feed, and the checks before its answer replaces the last good copy.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::download::download;
use super::record::Record;
use super::secrets::Secrets;
use super::store::{self, Store};
use crate::catalog::Catalog;
use crate::catalog::cache::Check;
use crate::catalog::handle::ListHandle;
use crate::config::{FeedSettings, ListSettings};
use crate::index::Index;
use crate::parallel::lock;

#[derive(Debug, thiserror::Error)]
#[error(
    "the list shrank from {before} to {entries} entries; \
     if that is right, run `bloomgate accept-shrink {name}`"
)]
pub struct Shrunk {
    name: Arc<str>,
    before: u64,
    pub entries: u64,
}

pub struct Refresh<'a> {
    pub catalog: &'a Catalog,
    pub list: &'a ListSettings,
    pub feed: &'a FeedSettings,
    pub store: Store<'a>,
    pub accepted_entries: Option<u64>,
}

impl Refresh<'_> {
    pub fn run(&self) -> Result<()> {
        let name = &self.list.rules.name;
        let record = self.store.record().unwrap_or_default();
        // Without a sound copy the whole list is asked for, and that mends everything.
        let sound = record.as_ref().filter(|record| self.serve_stored(record).unwrap_or(false));
        let known = sound.filter(|record| record.is_from(self.feed));

        let incoming = self.store.incoming()?;
        let answer = download(self.feed, known.map(|it| &it.validators), incoming.as_file())?;
        let content = store::hash_of(incoming.path())?;
        if let Some(old) = sound.filter(|old| answer.is_none() || old.content == content) {
            let validators = answer.unwrap_or(old.validators.clone());
            let record = Record::new(self.feed, old.content.clone(), old.entries, validators);
            return self.store.confirm(&record);
        }

        let _compiling = lock(&self.catalog.feeds.compiling);
        let compiled = self.store.prepare(incoming.path(), &content)?;
        let summary = compiled.index.summary().clone();
        let serving = self.catalog.index_of(name).map(|index| index.summary().entries);
        let before = serving.or(record.map(|record| record.entries)).unwrap_or(0);
        let entries = summary.entries;
        ensure!(
            entries >= self.accepted_entries.unwrap_or(before).div_ceil(2),
            Shrunk { name: name.clone(), before, entries }
        );
        let record = Record::new(self.feed, content, entries, answer.unwrap_or_default());
        self.serve(self.store.commit(incoming, compiled, &record)?)?;

        let secrets = Secrets::of(self.feed);
        for message in summary.problems.messages() {
            tracing::warn!("list {name}: skipped {}", secrets.hide(&message));
        }
        tracing::info!("list {name}: fetched {entries} entries from {}", self.feed);
        Ok(())
    }

    /// Makes the stored copy the one that serves, which heals a damaged index without the
    /// network. Returns whether that copy is whole.
    fn serve_stored(&self, record: &Record) -> Result<bool> {
        let name = &self.list.rules.name;
        let serving = self.catalog.index_of(name);
        let is_damaged = serving.as_ref().is_some_and(|index| index.has_failed());
        let index =
            self.store.open(record, if is_damaged { Check::Everything } else { Check::Header })?;
        let is_whole = self.store.has_list(record) && !store::is_salvaged(&index);
        if is_damaged || serving.is_none_or(|serving| serving.build_id() != index.build_id()) {
            self.serve(index)?;
            tracing::info!("list {name}: loaded again from its last good copy");
        }
        Ok(is_whole)
    }

    fn serve(&self, index: Arc<Index>) -> Result<()> {
        index.load()?;
        let previous = self.catalog.shelved(&self.list.rules.name);
        self.catalog.offer(ListHandle::new(self.list, Some(index), previous.as_ref())?)
    }
}
