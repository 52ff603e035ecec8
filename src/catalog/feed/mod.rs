//! Lists that are fetched over https. `docs/feeds.md` describes them.
//!
//! This file decides when a feed is asked, `refresh` whether its answer may serve, `download`
//! speaks HTTP, and `store` keeps the last good copy.

mod download;
mod record;
mod refresh;
mod secrets;
mod store;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, anyhow, bail};
use serde::{Deserialize, Serialize};

use super::Catalog;
use super::cache::{Cache, Purpose};
use crate::config::{FeedSettings, ListSettings, Settings};
use crate::index::Index;
use crate::memory::return_freed_memory;
use crate::parallel::lock;
use refresh::{Refresh, Shrunk};
use secrets::Secrets;
use store::Store;

const POLL_EVERY: Duration = Duration::from_millis(250);
/// Doubles with each failure in a row, up to the feed's `refresh`.
const FIRST_RETRY: Duration = Duration::from_secs(10);
const REFRESHES_UNTIL_STALE: u32 = 3;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FeedStatus {
    /// When the server last confirmed or replaced the copy that serves.
    #[serde(with = "humantime_serde")]
    pub fresh_at: Option<SystemTime>,
    /// Whether that is too long ago for its `refresh`.
    pub is_stale: bool,
    pub last_error: Option<String>,
}

/// What is known about each feed's fetches, by the name of its list.
#[derive(Default)]
pub struct Feeds {
    all: Mutex<HashMap<Arc<str>, Arc<Feed>>>,
    /// A compile takes every core, so feeds wait for each other.
    compiling: Mutex<()>,
}

#[derive(Default)]
struct Feed {
    /// Held for a whole refresh.
    working: Mutex<()>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    fresh_at: Option<SystemTime>,
    last_error: Option<String>,
    failures: u32,
    /// The entries of the last answer, if that was refused for having too few.
    refused_entries: Option<u64>,
    /// Nothing means now.
    due_at: Option<Instant>,
    worker: Option<JoinHandle<()>>,
    /// Damage that outlasted a refresh is retried with back-off.
    stayed_damaged: bool,
}

fn feeds_in(settings: &Settings) -> impl Iterator<Item = (&ListSettings, &FeedSettings)> {
    settings.lists.iter().filter_map(|list| Some((list, list.source.feed()?)))
}

impl Feeds {
    fn of(&self, list: &ListSettings) -> Arc<Feed> {
        lock(&self.all).entry(list.rules.name.clone()).or_default().clone()
    }

    /// Nothing for a local list.
    pub(super) fn status(&self, list: &ListSettings) -> Option<FeedStatus> {
        let longest = list.source.feed()?.refresh * REFRESHES_UNTIL_STALE;
        let feed = self.of(list);
        let state = lock(&feed.state);
        let is_stale = match state.fresh_at {
            Some(then) => then.elapsed().is_ok_and(|age| age > longest),
            None => state.last_error.is_some(),
        };
        Some(FeedStatus {
            fresh_at: state.fresh_at,
            is_stale,
            last_error: state.last_error.clone(),
        })
    }
}

/// For texts that quote a list, since a server may repeat the request in its answer.
pub(super) fn hide_secrets<'a>(list: &ListSettings, texts: impl Iterator<Item = &'a mut String>) {
    if let Some(secrets) = list.source.feed().map(Secrets::of) {
        texts.for_each(|text| *text = secrets.hide(text));
    }
}

/// The copy on disk, without touching the network. A copy that is beyond repair counts as none.
pub(super) fn last_good_copy(
    list: &ListSettings,
    feed: &FeedSettings,
    cache: &Cache,
) -> Result<Option<Arc<Index>>> {
    let store = Store::new(list, feed, cache);
    let open = |record| store.open(&record, cache.usual_check());
    let opened = store.record().and_then(|record| record.map(open).transpose());
    match opened {
        Ok(index) => Ok(index),
        Err(error) if cache.purpose == Purpose::OneCommand && store.is_forbidden() => {
            Err(error.context("run this as the daemon's user or as root"))
        }
        Err(error) => {
            let cause = Secrets::of(feed).hide(&format!("{error:#}"));
            tracing::error!("list {}: its last good copy is unusable: {cause}", list.rules.name);
            Ok(None)
        }
    }
}

/// Refreshes the feeds of the current settings until the process ends.
pub(super) fn spawn(catalog: Arc<Catalog>) -> std::io::Result<()> {
    let mut settings = catalog.settings();
    catalog.schedule_feeds(&settings, Occasion::Start);
    let supervise = move || {
        loop {
            let current = catalog.settings();
            if !Arc::ptr_eq(&current, &settings) {
                settings = current;
                catalog.schedule_feeds(&settings, Occasion::Reload);
            }
            feeds_in(&settings).for_each(|(list, _)| catalog.refresh_if_due(list));
            std::thread::sleep(POLL_EVERY);
        }
    };
    std::thread::Builder::new().name("feeds".into()).spawn(supervise).map(drop)
}

#[derive(Clone, Copy, PartialEq)]
enum Occasion {
    /// A fresh copy is not asked for again, so that a restart loop floods no publisher.
    Start,
    Reload,
}

impl Catalog {
    /// Fetches a feed now, and takes it although it has shrunk as the refused answer had.
    pub fn accept_shrink(&self, name: &str) -> Result<()> {
        let settings = self.settings();
        let (list, _) = feeds_in(&settings)
            .find(|(list, _)| *list.rules.name == *name)
            .with_context(|| format!("no feed is named {name:?}; `bloomgate status` lists them"))?;
        let Some(entries) = lock(&self.feeds.of(list).state).refused_entries else {
            bail!(
                "the last answer of feed {name} was not refused for its size; see `bloomgate status`"
            )
        };
        self.refresh(list, Some(entries)).with_context(|| format!("feed {name}"))
    }

    fn schedule_feeds(&self, settings: &Settings, occasion: Occasion) {
        let cache = Cache::serving(settings);
        lock(&self.feeds.all)
            .retain(|name, _| feeds_in(settings).any(|(list, _)| list.rules.name == *name));
        for (list, feed) in feeds_in(settings) {
            let store = Store::new(list, feed, &cache);
            let index = self.index_of(&list.rules.name);
            let record = store.record().ok().flatten().filter(|_| index.is_some());
            let may_wait = occasion == Occasion::Start
                && index.is_some_and(|index| !store::is_salvaged(&index))
                && record.as_ref().is_some_and(|record| record.is_from(feed));
            let tracked = self.feeds.of(list);
            let mut state = lock(&tracked.state);
            state.fresh_at = record.map(|record| record.fresh_at);
            let age = state.fresh_at.filter(|_| may_wait).and_then(|then| then.elapsed().ok());
            state.due_at =
                age.map(|age| Instant::now() + jittered(feed.refresh).saturating_sub(age));
        }
        store::remove_abandoned(
            &cache,
            feeds_in(settings).map(|(list, feed)| Store::new(list, feed, &cache)),
        );
    }

    fn is_damaged(&self, list: &ListSettings) -> bool {
        self.shelved(&list.rules.name).is_some_and(|list| list.is_damaged())
    }

    /// On a thread of its own, so that a slow server delays no other feed.
    fn refresh_if_due(self: &Arc<Self>, list: &ListSettings) {
        let (feed, is_damaged) = (self.feeds.of(list), self.is_damaged(list));
        let mut state = lock(&feed.state);
        let is_due = state.due_at.is_none_or(|due_at| due_at <= Instant::now());
        let is_running = state.worker.as_ref().is_some_and(|worker| !worker.is_finished());
        if !is_running && (is_due || is_damaged && !state.stayed_damaged) {
            let (catalog, list) = (self.clone(), list.clone());
            // The result is logged and kept for `status`.
            let work = move || _ = catalog.refresh(&list, None);
            state.worker = std::thread::Builder::new().name("feed".into()).spawn(work).ok();
        }
    }

    /// `accepted_entries` replaces the size of the last good copy in the check for a shrink.
    fn refresh(&self, list: &ListSettings, accepted_entries: Option<u64>) -> Result<()> {
        let Some(settings) = list.source.feed() else { return Ok(()) };
        let feed = self.feeds.of(list);
        let _working = lock(&feed.working);
        // A reload during the fetch sets this back to "now".
        lock(&feed.state).due_at = Some(Instant::now() + settings.refresh);
        let cache = Cache::serving(&self.settings());
        let store = Store::new(list, settings, &cache);
        let result = Refresh { catalog: self, list, feed: settings, store, accepted_entries }.run();
        return_freed_memory();

        let stayed_damaged = self.is_damaged(list);
        let mut state = lock(&feed.state);
        let error = result.err();
        state.stayed_damaged = stayed_damaged;
        state.refused_entries =
            error.as_ref().and_then(|error| Some(error.downcast_ref::<Shrunk>()?.entries));
        state.last_error = error.map(|error| match error.is::<Shrunk>() {
            // Its command must stay whole, though the list's name may be a part of the URL.
            true => error.to_string(),
            false => Secrets::of(settings).hide(&format!("{error:#}")),
        });
        match &state.last_error {
            None => (state.fresh_at, state.failures) = (Some(SystemTime::now()), 0),
            Some(error) => {
                tracing::warn!("list {}: not updated from {settings}: {error}", list.rules.name);
                state.failures += 1;
            }
        }
        let wait = next_wait(settings.refresh, state.failures);
        state.due_at = state.due_at.map(|_| Instant::now() + wait);
        state.last_error.clone().map_or(Ok(()), |error| Err(anyhow!(error)))
    }
}

fn next_wait(refresh: Duration, failures: u32) -> Duration {
    jittered(match failures {
        0 => refresh,
        _ => FIRST_RETRY.saturating_mul(2u32.saturating_pow(failures - 1)).min(refresh),
    })
}

/// So that the nodes of a fleet do not all ask at the same moment.
fn jittered(wait: Duration) -> Duration {
    wait.mul_f64(1.0 - fastrand::f64() / 5.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_back_off_up_to_the_refresh_time_with_jitter() {
        let hour = Duration::from_secs(3600);
        for (failures, seconds) in [(0, 3600.0), (1, 10.0), (2, 20.0), (5, 160.0), (900, 3600.0)] {
            let waits = [(); 20].map(|()| next_wait(hour, failures).as_secs_f64());
            assert!(waits.iter().all(|wait| (seconds * 0.8..=seconds).contains(wait)), "{waits:?}");
            assert!(waits.iter().any(|wait| *wait != waits[0]));
        }
    }
}
