//! One round of asking a feed, and the checks before its answer replaces the last good copy.

use std::sync::Arc;

use anyhow::Result;

use super::download::download;
use super::record::Record;
use super::secrets::Secrets;
use super::store::{self, Store};
use crate::catalog::cache::Check;
use crate::catalog::hold::Size;
use crate::catalog::source::Job;
use crate::config::FeedSettings;
use crate::index::Index;

pub struct Refresh<'a> {
    pub job: &'a Job<'a>,
    pub feed: &'a FeedSettings,
    pub store: Store<'a>,
}

impl Refresh<'_> {
    pub fn run(&self) -> Result<()> {
        let name = &self.job.list.rules.name;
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

        let _turn = self.job.long_turn();
        let compiled = self.store.prepare(incoming.path(), &content)?;
        let summary = compiled.index.summary().clone();
        let serving = self.job.last().map(|index| index.summary().entries);
        let before = serving.or(record.map(|record| record.entries)).unwrap_or(0);
        let entries = summary.entries;
        self.job.admit(Size { before, after: entries, emptied: None })?;
        let record = Record::new(self.feed, content, entries, answer.unwrap_or_default());
        let index = self.store.commit(incoming, compiled, &record)?;

        let secrets = Secrets::of(self.feed);
        for message in summary.problems.messages() {
            tracing::warn!("list {name}: skipped {}", secrets.hide(&message));
        }
        self.serve(index, format!("fetched {entries} entries from {}", self.feed))
    }

    /// Makes the stored copy the one that serves, which heals a damaged index without the
    /// network. Returns whether that copy is whole.
    fn serve_stored(&self, record: &Record) -> Result<bool> {
        let serving = self.job.last();
        let is_damaged = serving.as_ref().is_some_and(|index| index.has_failed());
        let index =
            self.store.open(record, if is_damaged { Check::Everything } else { Check::Header })?;
        let is_whole = self.store.has_list(record) && !store::is_salvaged(&index);
        if is_damaged || serving.is_none_or(|serving| serving.base().build_id() != index.build_id())
        {
            self.serve(index, "loaded again from its last good copy".into())?;
        }
        Ok(is_whole)
    }

    fn serve(&self, index: Arc<Index>, news: String) -> Result<()> {
        index.load()?;
        self.job.serve(Arc::new(index.into()), news)
    }
}
