//! Lists that are fetched over https. `docs/feeds.md` describes them.
//!
//! `refresh` decides whether an answer may serve, `delta` follows a feed that `publish` has
//! written, `download` speaks HTTP, and `store` keeps the last good copy.
//!
#![doc = include_str!("format.md")]

mod delta;
mod download;
mod manifest;
pub mod publish;
mod record;
mod refresh;
mod secrets;
mod signature;
mod store;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use anyhow::Result;

use super::cache::{Cache, Purpose};
use super::source::{Freshness, Job, Outcome, Source};
use super::state::Version;
use crate::config::{FeedSettings, Settings};
use refresh::Refresh;
use secrets::Secrets;
use store::Store;

pub struct Feed {
    settings: FeedSettings,
    /// Whether the changes of a delta feed have piled up.
    wants_fold: AtomicBool,
}

impl Feed {
    pub fn new(settings: &FeedSettings) -> Self {
        Self { settings: settings.clone(), wants_fold: false.into() }
    }

    fn store<'a>(&'a self, job: &Job<'a>) -> Store<'a> {
        Store::new(job.list, &self.settings, job.cache)
    }
}

impl Source for Feed {
    /// A copy that is beyond repair counts as none.
    fn stored(&self, job: &Job) -> Result<Option<Version>> {
        let store = self.store(job);
        let open = |record| store.open(&record, job.cache.usual_check());
        match store.record().and_then(|record| record.map(open).transpose()) {
            Ok(version) => Ok(version),
            Err(error) if job.cache.purpose == Purpose::OneCommand && store.is_forbidden() => {
                Err(error.context("run this as the daemon's user or as root"))
            }
            Err(error) => {
                let (name, cause) =
                    (&job.list.rules.name, self.hide_secrets(&format!("{error:#}")));
                tracing::error!("list {name}: its last good copy is unusable: {cause}");
                Ok(None)
            }
        }
    }

    fn read(&self, job: &Job) -> Result<Outcome> {
        let wants_fold = Refresh { job, feed: &self.settings, store: self.store(job) }.run()?;
        self.wants_fold.fetch_or(wants_fold, Relaxed);
        Ok(Outcome::Done)
    }

    fn freshness(&self, job: &Job) -> Option<Freshness> {
        let (record, index) = (self.store(job).record().ok()??, job.last()?);
        let may_wait = !store::is_salvaged(&index)
            && record.is_from(&self.settings)
            && record.satisfies(&self.settings);
        Some(Freshness { at: record.fresh_at, may_wait })
    }

    fn upkeep_due(&self) -> Option<Instant> {
        self.wants_fold.load(Relaxed).then(Instant::now)
    }

    /// A fold that fails or is cut short is tried again after the next change.
    fn upkeep(&self, job: &Job) -> Result<()> {
        self.wants_fold.store(false, Relaxed);
        delta::fold(job, &self.store(job))
    }

    /// A server may repeat the request in its answer.
    fn hide_secrets(&self, text: &str) -> String {
        Secrets::of(&self.settings).hide(text)
    }
}

/// Removes the copies of feeds that left the settings long ago.
pub fn remove_abandoned(settings: &Settings, cache: &Cache) {
    let feeds = settings.lists.iter().filter_map(|list| Some((list, list.source.feed()?)));
    store::remove_abandoned(cache, feeds.map(|(list, feed)| Store::new(list, feed, cache)));
}
