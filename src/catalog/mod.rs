//! The sources of lists, the scheduler that reads them, and the set of lists that is loaded now.

mod cache;
mod command;
mod explain;
mod feed;
mod generation;
mod hold;
mod local;
mod pending;
mod reader;
mod scheduler;
mod secrets;
mod served;
mod source;
mod stamp;
mod state;
mod status;
mod unused;
mod watch;
mod workers;
mod zones;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Instant, SystemTime};

use anyhow::{Context, Result, bail};
use indicatif::ProgressBar;

use crate::config::{ListSettings, Settings};
use crate::engine::List;
use crate::memory::{keep_little_when_freed, return_freed_memory};
use crate::parallel::lock;
use cache::{Cache, Purpose};
use generation::{ListHandle, Published};
use hold::{Accepted, HeldBack};
use reader::{Reader, log_refusal};
use scheduler::Scheduler;
use source::{Common, Job, Occasion, Stalled};
use state::Version;
use watch::Watcher;
use workers::STALLED_AFTER;

pub use cache::DAEMON_LOCK;
pub use command::{CommandOutput, kill_commands};
pub use feed::publish;
pub use generation::{Generation, Series};
pub use status::{CommandStatus, FeedStatus, ListState, ListStatus, ReloadStatus, Status};
pub use workers::WORKER_THREAD;
pub use zones::{Zone, ZoneAnswer, ZoneStatus, Zones};

/// Prepares changes aside and publishes each whole. Readers never wait.
pub struct Catalog {
    scheduler: Arc<Scheduler>,
    /// Held for a reload. Readers whose job outlived theirs are taken again by the next one, so
    /// that trying again costs no further thread.
    unfinished: Mutex<Vec<Arc<Reader>>>,
    last_reload: Mutex<Option<ReloadStatus>>,
    started_at: SystemTime,
}

impl Catalog {
    fn new(settings: Settings, common: Common) -> Arc<Self> {
        Arc::new(Self {
            scheduler: Scheduler::new(Published::new(Arc::new(settings)), common),
            unfinished: Mutex::default(),
            last_reload: Mutex::default(),
            started_at: SystemTime::now(),
        })
    }

    /// For the daemon. Returns when the local lists are loaded, and asks no feed. A list that is
    /// refused is served from its last good index, or else left out until it is mended. The start
    /// fails only if that leaves no list at all.
    pub fn start(settings: Settings, progress: &ProgressBar) -> Result<Arc<Self>> {
        keep_little_when_freed();
        let catalog = Self::new(settings, Common { watcher: Watcher::new(), ..Common::default() });
        let settings = catalog.settings();
        let cache = Arc::new(Cache::new(&settings, Purpose::Serving, progress));
        let lists = handles(&settings, []);
        let results = catalog.load_all(&lists, &cache, Accepted::Nothing);

        let is_lost = |(list, result): (&ListHandle, &Result<()>)| {
            let is_local = list.settings.source.path().is_some();
            // `accept-shrink` needs a daemon.
            let is_refused = result.as_ref().is_err_and(|error| !error.is::<HeldBack>());
            is_local && is_refused && list.reader.state().last.is_none()
        };
        if let (Some(first), Some(Err(cause))) = (settings.lists.first(), results.first())
            && lists.iter().zip(&results).take(settings.lists.len()).all(is_lost)
        {
            bail!("list {}: {cause:#}", first.rules.name);
        }
        for (list, result) in lists.iter().zip(&results) {
            // The scheduler tells of a list that hangs.
            if let Some(error) = result.as_ref().err().filter(|error| !error.is::<Stalled>()) {
                let has_version = list.reader.state().last.is_some();
                log_refusal(&list.settings, &list.reader.trouble_of(error).cause, has_version);
            }
        }
        tidy(&settings, &cache);
        catalog.scheduler.published.replace(settings, lists);
        return_freed_memory();
        Ok(catalog)
    }

    /// For one command: the lists as they are on disk now, and the last good copy of each feed.
    pub fn open(settings: Settings, progress: &ProgressBar) -> Result<Arc<Self>> {
        let catalog = Self::new(settings, Common::default());
        let settings = catalog.settings();
        let cache = Cache::new(&settings, Purpose::OneCommand, progress);
        let lists = handles(&settings, []);
        for list in &lists {
            load_for_command(list, &cache).with_context(|| format!("list {}", list.name()))?;
        }
        catalog.scheduler.published.replace(settings, lists);
        Ok(catalog)
    }

    /// Brings the cache up to date without removing anything, while a daemon may be running.
    pub fn prepare(settings: &Settings, progress: &ProgressBar) -> Result<()> {
        let cache = Cache::new(settings, Purpose::OneCommand, progress);
        anyhow::ensure!(
            cache.is_ours_to_write(),
            "{} belongs to another user; run this as the daemon's user",
            settings.state_dir.display()
        );
        let mut lists =
            handles(settings, []).into_iter().filter(|it| it.settings.source.command().is_none());
        lists.try_for_each(|list| {
            load_for_command(&list, &cache).with_context(|| format!("list {}", list.name()))
        })
    }

    /// Keeps the lists up to date, on threads of its own, until the process ends.
    pub fn spawn_upkeep(&self) -> std::io::Result<()> {
        self.scheduler.spawn()
    }

    pub fn current(&self) -> Arc<Generation> {
        self.scheduler.published.current.load_full()
    }

    /// Cheaper than [`Self::current`], for one request.
    pub fn peek(&self) -> arc_swap::Guard<Arc<Generation>> {
        self.scheduler.published.current.load()
    }

    /// The one that holds the current set.
    pub fn series(&self) -> Arc<Series> {
        self.scheduler.published.series()
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.peek().settings.clone()
    }

    /// The index that serves under this name.
    pub(crate) fn index_of(&self, name: &str) -> Option<Version> {
        Some(self.peek().handle(name)?.serving.as_ref()?.version.clone())
    }

    /// Puts a new version of the live entries in force before it returns.
    pub fn set_live(&self, list: List) {
        self.scheduler.published.set_live(list);
    }

    /// Swaps in the settings and every changed list, or changes nothing. A list that has been
    /// refused ever since the start, that hangs, or whose unchanged command fails stays as it is,
    /// and does not hold up the others.
    pub fn reload(&self, settings: Settings) -> Result<()> {
        let mut unfinished = lock(&self.unfinished);
        let (cache, settings) = (Arc::new(Cache::serving(&settings)), Arc::new(settings));
        let now = self.current();
        let known = now.sourced.handles.iter().map(|list| &list.reader).chain(&*unfinished);
        let mut lists = handles(&settings, known);
        let result = self.load_for_reload(&now, &mut lists, &cache);
        unfinished.retain(|reader| lists.iter().all(|list| !Arc::ptr_eq(&list.reader, reader)));
        unfinished.extend(lists.iter().map(|list| list.reader.clone()));
        unfinished.retain(|reader| reader.is_stalled());
        return_freed_memory();
        result?;
        for list in lists.iter().filter(|list| list.settings.source.feed().is_some()) {
            list.reader.state().due_at = Some(Instant::now());
        }
        self.scheduler.published.replace(settings.clone(), lists);
        self.scheduler.wake();
        tidy(&settings, &cache);
        Ok(())
    }

    fn load_for_reload(
        &self,
        now: &Generation,
        lists: &mut [ListHandle],
        cache: &Arc<Cache>,
    ) -> Result<()> {
        let serving: HashMap<_, _> = now.sourced.handles.iter().map(|it| (it.name(), it)).collect();
        let may_stay = |list: &ListHandle, error: &anyhow::Error| {
            serving.get(list.name()).is_some_and(|old| {
                let is_same = Arc::ptr_eq(&old.reader, &list.reader);
                let is_refused_since_start = !old.reader.state().was_read;
                is_same && (error.is::<Stalled>() || list.settings.source.command().is_some())
                    || is_refused_since_start && (is_same || old.serving.is_none())
            })
        };
        let mut results = self.load_all(lists, cache, Accepted::Nothing);
        let is_held = |result: &Result<()>| result.as_ref().is_err_and(|it| it.is::<HeldBack>());
        let check = |lists: &[ListHandle], results: &[Result<()>]| {
            for (list, result) in lists.iter().zip(results).filter(|(_, it)| !is_held(it)) {
                if let Some(error) = result.as_ref().err().filter(|it| !may_stay(list, it)) {
                    bail!("list {}: {}", list.name(), list.reader.trouble_of(error).cause);
                }
                list.reader
                    .serving(&list.settings)
                    .with_context(|| format!("list {}", list.name()))?;
            }
            Ok(())
        };
        check(lists, &results)?;
        // Shrinks are taken last, since a reload that fails must not have let one through.
        for (list, result) in lists.iter().zip(&mut results).filter(|(_, it)| is_held(it)) {
            *result =
                self.load_all(std::slice::from_ref(list), cache, Accepted::Anything).remove(0);
        }
        check(lists, &results)?;
        for list in lists {
            list.serving = list.reader.serving(&list.settings)?;
        }
        Ok(())
    }

    fn load_all(
        &self,
        lists: &[ListHandle],
        cache: &Arc<Cache>,
        accepted: Accepted,
    ) -> Vec<Result<()>> {
        let open = |ListHandle { settings, reader, .. }: &ListHandle| {
            reader.open(&reader.job(settings, cache, &self.scheduler.common, Occasion::Load))
        };
        let mut results: Vec<_> = lists.iter().map(open).collect();
        let (places, to_read): (Vec<_>, Vec<_>) = (results.iter_mut().zip(lists.iter().cloned()))
            .filter(|(_, list)| list.reader.is_read_on_load(&list.settings, cache.purpose))
            .unzip();
        let (cache, started) = (cache.clone(), Instant::now());
        // What a slow command prints comes into force by itself, if its list is serving.
        let waits = |list: &ListHandle| {
            let is_running =
                list.settings.source.command().is_some() && list.reader.state().last.is_some();
            !is_running || started.elapsed() < STALLED_AFTER
        };
        let read = self.scheduler.read_all(&to_read, waits, move |common, list| {
            let job = list.reader.job(&list.settings, &cache, common, Occasion::Load);
            list.reader.read_now(&Job { accepted: accepted.clone(), ..job })
        });
        places.into_iter().zip(read).for_each(|(place, result)| *place = result);
        results
    }

    /// Records the result of a reload for `status`.
    pub fn note_reload(&self, error: Option<&anyhow::Error>) {
        let error = error.map(|error| format!("{error:#}"));
        *lock(&self.last_reload) = Some(ReloadStatus { at: SystemTime::now(), error });
    }

    /// Reads a list now, and takes it although it has shrunk as the version that is held back had.
    /// Returns the number of its entries.
    pub fn accept_shrink(&self, name: &str) -> Result<u64> {
        let now = self.current();
        let list = (now.handle(name))
            .with_context(|| format!("no list is named {name:?}; `bloomgate status` lists them"))?;
        let Some(held) = list.reader.state().held().cloned() else {
            bail!("list {name} is not held back; see `bloomgate status`")
        };
        let cache = Arc::new(Cache::serving(&now.settings));
        let mut results = self.scheduler.read_all(
            std::slice::from_ref(list),
            |_| true,
            move |common, list| {
                let job = list.reader.job(&list.settings, &cache, common, Occasion::Load);
                list.reader.read_now(&Job { accepted: Accepted::Like(held.clone()), ..job })
            },
        );
        if let Err(error) = results.remove(0) {
            bail!("list {name}: {}", list.reader.trouble_of(&error).cause);
        }
        list.reader.state().offer_last();
        self.scheduler.published.take_offers();
        Ok(self.index_of(name).map_or(0, |table| table.summary().entries))
    }
}

/// The lists of these settings, with nothing serving. Each keeps its reader if that is `known`.
fn handles<'a>(
    settings: &Settings,
    known: impl IntoIterator<Item = &'a Arc<Reader>>,
) -> Vec<ListHandle> {
    let mut by_name = HashMap::<_, Vec<_>>::new();
    known.into_iter().for_each(|reader| by_name.entry(reader.name()).or_default().push(reader));
    let handle = |list: &ListSettings| {
        let known = by_name.get(&list.rules.name).into_iter().flatten().find(|it| it.is_for(list));
        let reader = known.map_or_else(|| Arc::new(Reader::new(list)), |&reader| reader.clone());
        ListHandle { settings: Arc::new(list.clone()), reader, serving: None }
    };
    settings.lists_and_aliases().map(handle).collect()
}

/// Removes the stored copies that these settings do not use.
fn tidy(settings: &Settings, cache: &Cache) {
    cache.tidy(settings);
    feed::remove_abandoned(settings, cache);
    command::remove_abandoned(settings, cache);
    served::remove_abandoned(settings, cache);
}

/// Takes a list that has shrunk as it is, but leaves a daemon's last good copy alone.
fn load_for_command(ListHandle { settings, reader, .. }: &ListHandle, cache: &Cache) -> Result<()> {
    let common = Common::default();
    let load = |cache, accepted| {
        reader.read_now(&Job { accepted, ..reader.job(settings, cache, &common, Occasion::Load) })
    };
    reader.open(&reader.job(settings, cache, &common, Occasion::Load))?;
    if !reader.is_read_on_load(settings, cache.purpose) {
        return Ok(());
    }
    let read_only = cache.read_only();
    match load(cache, Accepted::Nothing) {
        Err(error) if error.is::<HeldBack>() => {
            load(if cache.has_had_daemon() { &read_only } else { cache }, Accepted::Anything)
        }
        // The last good copy stands in for a command that fails, and `status` tells why.
        Err(_) if settings.source.command().is_some() && reader.state().last.is_some() => Ok(()),
        result => result,
    }
}
