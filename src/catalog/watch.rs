//! Picking up edited lists without a signal, and rebuilding damaged indexes.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::cache::Cache;
use super::handle::ListHandle;
use super::stamp::Stamps;
use super::writers::Writers;
use super::{Catalog, local};
use crate::config::ListSettings;
use crate::memory::return_freed_memory;
use crate::parallel::lock;

const POLL_EVERY: Duration = Duration::from_millis(250);
/// How long a list must have stood still.
const SETTLE: Duration = Duration::from_millis(750);
/// The same while a writer has it open: a script may pause between lines, or never close it.
const SETTLE_WHILE_OPEN: Duration = Duration::from_secs(60);
/// A full disk may have room again, so a list that failed is retried even if it stays the same.
const RETRY_AFTER: Duration = Duration::from_secs(60);
/// A smaller source compiles within a poll, so it need not wait for its turn.
const LARGE_SOURCE_BYTES: u64 = 8 << 20;

pub fn spawn(catalog: Arc<Catalog>) -> std::io::Result<()> {
    let mut watcher =
        Watcher { catalog, writers: Writers::new(), changes: HashMap::new(), large_job: None };
    let watch = move || loop {
        watcher.poll();
        watcher.catalog.free_retired();
        thread::sleep(POLL_EVERY);
    };
    thread::Builder::new().name("watch".into()).spawn(watch).map(drop)
}

struct Watcher {
    catalog: Arc<Catalog>,
    writers: Writers,
    changes: HashMap<Arc<str>, Change>,
    /// With the name of its list.
    large_job: Option<(Arc<str>, JoinHandle<()>)>,
}

/// A state of a source that is not the one being served.
struct Change {
    /// Nothing if it is missing.
    stamps: Option<Stamps>,
    /// The [`ListHandle::read_at`] of the version that it is to replace.
    replaces: Instant,
    since: Instant,
    /// When the last attempt to load it ended, or began if it is still running.
    tried_at: Option<Instant>,
}

impl Watcher {
    fn poll(&mut self) {
        if let Some((name, _)) = self.large_job.take_if(|(_, job)| job.is_finished())
            && let Some(Change { tried_at: Some(then), .. }) = self.changes.get_mut(&name)
        {
            *then = Instant::now();
        }
        let shelf = self.catalog.shelf.load_full();
        self.writers.catch_up();
        self.changes.retain(|name, _| shelf.list(name).is_some());
        for list in shelf.lists.iter().filter(|list| shelf.settings.watch || list.is_damaged()) {
            if let Some(source) = list.settings.source.path() {
                self.look_at(list, source);
            }
        }
    }

    fn look_at(&mut self, list: &ListHandle, source: &Path) {
        let stamps = Stamps::of(source);
        let settle = if self.writers.has_open(source) { SETTLE_WHILE_OPEN } else { SETTLE };
        if stamps == list.stamps && !list.is_damaged() && list.trouble.is_none() {
            self.changes.remove(list.name());
            return;
        }
        let is_known = |it: &&mut Change| it.stamps == stamps && it.replaces == list.read_at;
        let Some(change) = self.changes.get_mut(list.name()).filter(is_known) else {
            let change =
                Change { stamps, replaces: list.read_at, since: Instant::now(), tried_at: None };
            self.changes.insert(list.name().clone(), change);
            return;
        };
        let is_large = stamps.as_ref().is_some_and(|it| it.total_bytes() >= LARGE_SOURCE_BYTES);
        if change.since.elapsed() < settle
            || change.tried_at.is_some_and(|then| then.elapsed() < RETRY_AFTER)
            || is_large && self.large_job.is_some()
        {
            return;
        }
        if is_large {
            let (catalog, settings) = (self.catalog.clone(), list.settings.clone());
            let job = move || {
                let _turn = lock(&catalog.long_job);
                catalog.load_again(&settings, stamps.as_ref());
            };
            let job = thread::Builder::new().name("compile".into()).spawn(job);
            self.large_job = job.ok().map(|job| (list.name().clone(), job));
        } else {
            self.catalog.load_again(&list.settings, stamps.as_ref());
        }
        change.tried_at = Some(Instant::now());
    }
}

impl Catalog {
    fn load_again(&self, list: &ListSettings, stamps: Option<&Stamps>) {
        let (name, started) = (&list.rules.name, Instant::now());
        let result = self.load_if_still(list, stamps);
        return_freed_memory();
        let Err(error) = result else { return };
        let Some(old) = self.shelved(name) else { return };
        let refused = old.clone().refused(&error);
        if refused.trouble != old.trouble {
            refused.log_trouble();
            let mark = |it: ListHandle| match it.is_version_of(list) && it.read_at < started {
                true => Ok(it.refused(&error)),
                false => Ok(it),
            };
            self.update_lists(mark).expect("marking cannot fail");
        }
    }

    /// Does nothing if a writer has begun anew, or a reload has changed the list's settings.
    fn load_if_still(&self, list: &ListSettings, stamps: Option<&Stamps>) -> Result<()> {
        let old = self.shelved(&list.rules.name).filter(|old| old.is_version_of(list));
        let Some((old, source)) = old.zip(list.source.path()) else { return Ok(()) };
        let emptied =
            stamps.zip(old.stamps.as_ref()).and_then(|(now, then)| now.emptied_since(then));
        if let Some(file) = emptied {
            bail!("{file} is now empty, as if half saved; run `bloomgate reload` if that is meant");
        }
        let cache = Cache::serving(&self.settings());
        let newer =
            local::attempt(&old.settings, source, &cache, Some(&old), |now| Some(now) == stamps);
        newer?.map_or(Ok(()), |newer| self.offer(newer))
    }
}
