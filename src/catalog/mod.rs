//! The index cache, feeds, and the set of lists that is loaded now.

mod cache;
mod explain;
mod feed;
mod generation;
mod handle;
mod local;
#[allow(dead_code)]
mod pending;
mod stamp;
mod status;
mod watch;
mod writers;

use std::sync::{Arc, Mutex};
use std::time::{Instant, SystemTime};

use anyhow::{Context, Result};
use arc_swap::ArcSwap;
use indicatif::ProgressBar;

use crate::compile::RecipientTable;
use crate::config::{ListSettings, Settings, Source};
use crate::engine::{List, ListSet};
use crate::index::Index;
use crate::memory::{keep_little_when_freed, return_freed_memory};
use crate::parallel::lock;
use cache::{Cache, Purpose};
use handle::ListHandle;

pub use feed::FeedStatus;
pub use generation::{Generation, Series};
pub use status::{ListState, ListStatus, ReloadStatus, Status};

/// A [`Generation`] without the live list, and with what is known about each of the others.
struct Shelf {
    settings: Arc<Settings>,
    lists: Vec<ListHandle>,
    set: ListSet,
}

impl Shelf {
    fn new(settings: Arc<Settings>, lists: Vec<ListHandle>) -> Self {
        let serving = |table| {
            let own = lists.iter().filter(|it| it.settings.compile.recipients == table);
            own.filter_map(|list| Some(list.serving.as_ref()?.list.clone())).collect()
        };
        let is_any_awaited = lists.iter().any(ListHandle::is_awaited);
        let set = ListSet::new(settings.site.clone(), serving(None), is_any_awaited)
            .with_aliases(serving(Some(RecipientTable::Aliases)))
            .with_mailboxes(serving(Some(RecipientTable::Mailboxes)));
        Self { settings, lists, set }
    }

    fn list(&self, name: &str) -> Option<&ListHandle> {
        self.lists.iter().find(|list| **list.name() == *name)
    }
}

/// Prepares changes aside and publishes each whole. Readers never wait.
pub struct Catalog {
    current: ArcSwap<Generation>,
    series: ArcSwap<Series>,
    shelf: ArcSwap<Shelf>,
    /// Replaced, but perhaps still in use.
    retired: Mutex<Vec<Arc<Shelf>>>,
    /// Also held to publish, which is quick, so that nothing else delays a live entry.
    live: Mutex<Option<List>>,
    /// Held while the next shelf is put together from lists that are ready.
    swapping: Mutex<()>,
    /// Held by a reload and by the compile of a large list, which would only slow each other.
    long_job: Mutex<()>,
    last_reload: Mutex<Option<ReloadStatus>>,
    feeds: feed::Feeds,
    started_at: SystemTime,
}

impl Catalog {
    /// For the daemon. Returns when the local lists are loaded, and asks no feed. A list that is
    /// refused is served from its last good index, or else left out until it is mended. The start
    /// fails only if that leaves no list at all.
    pub fn start(settings: Settings, progress: &ProgressBar) -> Result<Arc<Self>> {
        keep_little_when_freed();
        let cache = Cache::new(&settings, Purpose::Serving, progress);
        let lists = each_list(&settings, |list| {
            shelve(list, &cache, None).or_else(|error| {
                let last_good = local::last_good(list, &cache);
                Ok(last_good.map_or_else(|| ListHandle::new(list, None, None), Ok)?.refused(&error))
            })
        })?;
        if let proper @ [first, ..] = &lists[..settings.lists.len()]
            && let Some(cause) = &first.trouble
            && proper.iter().all(|list| list.trouble.is_some() && list.serving.is_none())
        {
            anyhow::bail!("list {}: {cause}", first.name());
        }
        lists.iter().for_each(ListHandle::log_trouble);
        cache.tidy(&settings);
        Ok(Self::new(settings, lists))
    }

    /// For one command: the lists as they are on disk now, and the last good copy of each feed.
    pub fn open(settings: Settings, progress: &ProgressBar) -> Result<Arc<Self>> {
        let cache = Cache::new(&settings, Purpose::OneCommand, progress);
        let lists = each_list(&settings, |list| shelve(list, &cache, None))?;
        Ok(Self::new(settings, lists))
    }

    /// Brings the cache up to date without removing anything, while a daemon may be running.
    pub fn prepare(settings: &Settings, progress: &ProgressBar) -> Result<()> {
        let cache = Cache::new(settings, Purpose::OneCommand, progress);
        anyhow::ensure!(
            cache.is_ours_to_write(),
            "{} belongs to another user; run this as the daemon's user",
            settings.state_dir.display()
        );
        each_list(settings, |list| shelve(list, &cache, None).map(drop)).map(drop)
    }

    fn new(settings: Settings, lists: Vec<ListHandle>) -> Arc<Self> {
        let shelf = Arc::new(Shelf::new(Arc::new(settings), lists));
        let loaded = Generation::new(&shelf, None);
        return_freed_memory();
        Arc::new(Self {
            current: ArcSwap::new(loaded.clone()),
            series: ArcSwap::new(Series::starting_with(loaded)),
            shelf: ArcSwap::new(shelf),
            retired: Mutex::default(),
            live: Mutex::default(),
            swapping: Mutex::default(),
            long_job: Mutex::default(),
            last_reload: Mutex::default(),
            feeds: feed::Feeds::default(),
            started_at: SystemTime::now(),
        })
    }

    /// Watches local lists and refreshes feeds, on threads of their own, until the process ends.
    pub fn spawn_upkeep(self: &Arc<Self>) -> std::io::Result<()> {
        watch::spawn(self.clone())?;
        feed::spawn(self.clone())
    }

    pub fn current(&self) -> Arc<Generation> {
        self.current.load_full()
    }

    /// Cheaper than [`Self::current`], for one request.
    pub fn peek(&self) -> arc_swap::Guard<Arc<Generation>> {
        self.current.load()
    }

    /// The one that holds the current set.
    pub fn series(&self) -> Arc<Series> {
        self.series.load_full()
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.peek().settings.clone()
    }

    /// The index that serves under this name.
    pub(crate) fn index_of(&self, name: &str) -> Option<Arc<Index>> {
        self.shelved(name)?.index().cloned()
    }

    fn shelved(&self, name: &str) -> Option<ListHandle> {
        self.shelf.load().list(name).cloned()
    }

    /// Puts a new version of the live entries in force before it returns.
    pub fn set_live(&self, list: List) {
        let mut live = lock(&self.live);
        self.publish(Some(live.insert(list)));
    }

    /// Under the lock on the live list.
    fn publish(&self, live: Option<&List>) {
        let loaded = Generation::new(&self.shelf.load(), live);
        self.series.store(self.series().continued(loaded.clone()));
        self.current.store(loaded);
    }

    /// Swaps in the settings and every changed list, or changes nothing. A list that has been
    /// refused ever since the start stays as it is, and does not hold up the others.
    pub fn reload(&self, settings: Settings) -> Result<()> {
        let _turn = lock(&self.long_job);
        let (cache, settings) = (Cache::serving(&settings), Arc::new(settings));
        let read = |list: &ListSettings| {
            let old = self.shelved(&list.rules.name);
            shelve(list, &cache, old.as_ref()).or_else(|error| match &old {
                Some(old) if old.is_refused_since_start(list) => {
                    Ok(old.under(list)?.refused(&error))
                }
                _ => Err(error),
            })
        };
        let result = each_list(&settings, read).and_then(|lists| {
            self.swap(|now| {
                let lists = lists.into_iter().map(|list| list.or_later(&now.lists));
                Ok(Shelf::new(settings.clone(), lists.collect::<Result<_>>()?))
            })
        });
        if result.is_ok() {
            cache.tidy(&settings);
        }
        return_freed_memory();
        result
    }

    /// Records the result of a reload for `status`.
    pub fn note_reload(&self, error: Option<&anyhow::Error>) {
        let error = error.map(|error| format!("{error:#}"));
        *lock(&self.last_reload) = Some(ReloadStatus { at: SystemTime::now(), error });
    }

    /// Swaps in a version of one list, unless a reload has meanwhile read a later one or changed
    /// what the list is compiled from.
    fn offer(&self, version: ListHandle) -> Result<()> {
        self.update_lists(|list| list.or_later(std::slice::from_ref(&version)))
    }

    fn update_lists(&self, update: impl Fn(ListHandle) -> Result<ListHandle>) -> Result<()> {
        self.swap(|now| {
            let lists = now.lists.iter().cloned().map(update).collect::<Result<_>>()?;
            Ok(Shelf::new(now.settings.clone(), lists))
        })
    }

    fn swap(&self, next: impl FnOnce(&Shelf) -> Result<Shelf>) -> Result<()> {
        let _turn = lock(&self.swapping);
        let shelf = Arc::new(next(&self.shelf.load())?);
        let live = lock(&self.live);
        lock(&self.retired).push(self.shelf.swap(shelf));
        self.publish(live.as_ref());
        drop(live);
        self.free_retired();
        Ok(())
    }

    /// Closing a large index that has been deleted takes long, so no request may be left to do it.
    fn free_retired(&self) {
        let is_unused = |shelf: &mut Arc<Shelf>| Arc::strong_count(shelf) == 1;
        let unused: Vec<_> = lock(&self.retired).extract_if(.., is_unused).collect();
        if !unused.is_empty() {
            drop(unused);
            return_freed_memory();
        }
    }
}

fn each_list<T>(settings: &Settings, load: impl Fn(&ListSettings) -> Result<T>) -> Result<Vec<T>> {
    let load = |list| load(list).with_context(|| format!("list {}", list.rules.name));
    settings.lists_and_aliases().map(load).collect()
}

fn shelve(list: &ListSettings, cache: &Cache, previous: Option<&ListHandle>) -> Result<ListHandle> {
    match (&list.source, previous) {
        (Source::Local(path), _) => local::load(list, path, cache, previous),
        (Source::Feed(_), Some(old)) if old.is_version_of(list) && old.serving.is_some() => {
            old.under(list)
        }
        (Source::Feed(feed), _) => {
            let read_at = Instant::now();
            let index = feed::last_good_copy(list, feed, cache)?;
            Ok(ListHandle { read_at, ..ListHandle::new(list, index, previous)? })
        }
    }
}
