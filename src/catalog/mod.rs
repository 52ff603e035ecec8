//! The index cache, feeds, and the set of lists that is loaded now.

mod cache;
mod explain;
pub mod feed;
mod local;
mod memory;
mod stamp;
mod status;
mod watch;

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::SystemTime;

use anyhow::{Context, Result};
use arc_swap::ArcSwap;
use indicatif::ProgressBar;

use crate::config::{ListSettings, Settings, Source};
use crate::decision::{List, ListKind, Rulebook};
use crate::index::Index;
use cache::Cache;
use stamp::Stamps;

pub(crate) use memory::return_freed_memory;
pub use status::{ListState, ListStatus, ReloadStatus, Status};

/// Settings and lists that belong together. A message is judged against one of these.
pub struct Loaded {
    pub settings: Arc<Settings>,
    pub rulebook: Rulebook,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Purpose {
    /// Filters are loaded in full, and each skipped line is logged.
    Serving,
    /// Only what the questions touch is read, and other users' folders are left alone.
    OneCommand,
}

/// One configured list, and what is loaded of it.
#[derive(Clone)]
struct Shelved {
    settings: ListSettings,
    /// Nothing for a feed that has never loaded.
    loaded: Option<(Arc<Index>, List)>,
    loaded_at: SystemTime,
    /// Of a local source's files when they were read.
    stamps: Option<Stamps>,
    /// Why an older index is serving.
    trouble: Option<String>,
}

impl Shelved {
    fn new(
        settings: &ListSettings,
        index: Option<Arc<Index>>,
        previous: Option<&Shelved>,
    ) -> Result<Self> {
        let before =
            previous.and_then(|previous| Some((previous.loaded.as_ref()?, previous.loaded_at)));
        let is_same = |((old, _), _): &(&(Arc<Index>, List), _)| {
            index.as_ref().is_some_and(|new| Arc::ptr_eq(old, new))
        };
        let loaded_at = before.filter(is_same).map_or(SystemTime::now(), |(_, then)| then);
        let list = |index: Arc<Index>| {
            List::new(settings.rules.clone(), index.clone(), before.map(|((_, list), _)| list))
                .map(|list| (index, list))
        };
        Ok(Self {
            settings: settings.clone(),
            loaded: index.map(list).transpose()?,
            loaded_at,
            stamps: None,
            trouble: None,
        })
    }

    fn index(&self) -> Option<&Arc<Index>> {
        self.loaded.as_ref().map(|(index, _)| index)
    }
}

type Prepared = (Arc<Settings>, Vec<Shelved>);

struct State {
    settings: Arc<Settings>,
    lists: Vec<Shelved>,
    /// Without the live list.
    rulebook: Rulebook,
    live: Option<List>,
    last_reload: Option<ReloadStatus>,
}

impl State {
    fn loaded(&self) -> Arc<Loaded> {
        let rulebook = match &self.live {
            Some(live) => self.rulebook.with(live.clone()),
            None => self.rulebook.clone(),
        };
        Arc::new(Loaded { settings: self.settings.clone(), rulebook })
    }
}

/// Prepares changes aside and publishes each whole. Readers never wait.
pub struct Catalog {
    current: ArcSwap<Loaded>,
    /// Held only while reading or publishing, so that a long compile delays no live entry.
    state: Mutex<State>,
    /// Held from the start of a change of lists to its end.
    changing: Mutex<()>,
    feeds: feed::Feeds,
    started_at: SystemTime,
}

impl Catalog {
    /// For the daemon. Returns when the local lists are loaded, and asks no feed. A broken local
    /// list is served from its last good index, if there is one.
    pub fn start(settings: Settings, progress: &ProgressBar) -> Result<Arc<Self>> {
        memory::keep_little_when_freed();
        Self::new(settings, Purpose::Serving, progress)
    }

    /// For one command: the lists as they are on disk now, and the last good copy of each feed.
    pub fn open(settings: Settings, progress: &ProgressBar) -> Result<Arc<Self>> {
        Self::new(settings, Purpose::OneCommand, progress)
    }

    /// Brings the cache up to date without removing anything, while a daemon may be running.
    pub fn prepare(settings: &Settings, progress: &ProgressBar) -> Result<()> {
        let cache = Cache::new(&settings.state_dir, Purpose::OneCommand, progress);
        anyhow::ensure!(
            cache.is_ours_to_write(),
            "{} belongs to another user; run this as the daemon's user",
            settings.state_dir.display()
        );
        settings.lists.iter().try_for_each(|list| shelve(list, &cache, None).map(drop))
    }

    fn new(settings: Settings, purpose: Purpose, progress: &ProgressBar) -> Result<Arc<Self>> {
        let cache = Cache::new(&settings.state_dir, purpose, progress);
        let shelve = |list: &ListSettings| match shelve(list, &cache, None) {
            Err(error) if purpose == Purpose::Serving => local::last_good(list, &cache, error),
            shelved => shelved,
        };
        let lists: Vec<_> = settings.lists.iter().map(shelve).collect::<Result<_>>()?;
        cache.tidy(&settings.lists);
        let rulebook = rulebook_of(&settings, &lists);
        let state =
            State { settings: Arc::new(settings), lists, rulebook, live: None, last_reload: None };
        return_freed_memory();
        Ok(Arc::new(Self {
            current: ArcSwap::new(state.loaded()),
            state: Mutex::new(state),
            changing: Mutex::default(),
            feeds: feed::Feeds::default(),
            started_at: SystemTime::now(),
        }))
    }

    /// Watches local lists and refreshes feeds, on threads of their own, until the process ends.
    pub fn spawn_upkeep(self: &Arc<Self>) -> std::io::Result<()> {
        watch::spawn(self.clone())?;
        feed::spawn(self.clone())
    }

    pub fn current(&self) -> Arc<Loaded> {
        self.current.load_full()
    }

    /// Cheaper than [`Self::current`], for one request.
    pub fn peek(&self) -> arc_swap::Guard<Arc<Loaded>> {
        self.current.load()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics under this lock")
    }

    fn publish(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state();
        change(&mut state);
        self.current.store(state.loaded());
    }

    /// Swaps in the settings and every changed list, or changes nothing.
    pub fn reload(&self, settings: Settings) -> Result<()> {
        let result = self.change(|_, old| {
            let cache = Cache::new(&settings.state_dir, Purpose::Serving, &ProgressBar::hidden());
            let previous = |list: &ListSettings| {
                old.iter().find(|old| old.settings.rules.name == list.rules.name)
            };
            let lists = settings
                .lists
                .iter()
                .map(|list| shelve(list, &cache, previous(list)))
                .collect::<Result<_>>()?;
            Ok((Arc::new(settings), lists))
        });
        self.note_reload(result.as_ref().err());
        result
    }

    /// Records the result of a reload for `status`; also for one that failed before it got here.
    pub fn note_reload(&self, error: Option<&anyhow::Error>) {
        self.state().last_reload = Some(ReloadStatus {
            at: SystemTime::now(),
            error: error.map(|error| format!("{error:#}")),
        });
    }

    /// Swaps in another version of one list. Does nothing if a reload has meanwhile changed what
    /// the list is compiled from.
    fn replace(
        &self,
        list: &ListSettings,
        newer: impl FnOnce(&Settings, &Shelved) -> Result<Shelved>,
    ) -> Result<()> {
        self.change(|settings, mut lists| {
            let is_it = |old: &&mut Shelved| {
                let old = &old.settings;
                (&old.rules.name, &old.source, &old.compile)
                    == (&list.rules.name, &list.source, &list.compile)
            };
            if let Some(old) = lists.iter_mut().find(is_it) {
                *old = newer(&settings, old)?;
            }
            Ok((settings, lists))
        })
    }

    /// Swaps in a feed's new index.
    pub(crate) fn replace_index(&self, list: &ListSettings, index: Index) -> Result<()> {
        index.load()?;
        self.replace(list, |_, old| Shelved::new(&old.settings, Some(Arc::new(index)), Some(old)))
    }

    /// The index that serves under this name.
    pub(crate) fn index_of(&self, name: &str) -> Option<Arc<Index>> {
        self.state().lists.iter().find(|list| *list.settings.rules.name == *name)?.index().cloned()
    }

    fn change(
        &self,
        prepare: impl FnOnce(Arc<Settings>, Vec<Shelved>) -> Result<Prepared>,
    ) -> Result<()> {
        let _changing = self.changing.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let (settings, lists) = {
            let state = self.state();
            (state.settings.clone(), state.lists.clone())
        };
        let result = prepare(settings, lists).map(|(settings, lists)| {
            let rulebook = rulebook_of(&settings, &lists);
            Cache::new(&settings.state_dir, Purpose::Serving, &ProgressBar::hidden())
                .tidy(&settings.lists);
            self.publish(|state| {
                (state.settings, state.lists, state.rulebook) = (settings, lists, rulebook)
            });
        });
        return_freed_memory();
        result
    }

    /// Puts a new version of the live entries in force before it returns.
    pub fn set_live(&self, live: List) {
        self.publish(|state| state.live = Some(live));
    }
}

fn shelve(list: &ListSettings, cache: &Cache, previous: Option<&Shelved>) -> Result<Shelved> {
    let shelved = match &list.source {
        Source::Local(path) => local::load(list, path, cache, previous),
        Source::Feed(_) => {
            let unchanged = previous.filter(|old| {
                (&old.settings.source, &old.settings.compile) == (&list.source, &list.compile)
            });
            let index = match unchanged.and_then(Shelved::index) {
                Some(index) => Some(index.clone()),
                None => feed::last_good_copy(list, cache)?.map(Arc::new),
            };
            Shelved::new(list, index, previous)
        }
    };
    shelved.with_context(|| format!("list {}", list.rules.name))
}

fn rulebook_of(settings: &Settings, lists: &[Shelved]) -> Rulebook {
    let is_awaited = |list: &Shelved| {
        let rules = &list.settings.rules;
        list.loaded.is_none()
            && rules.kind == ListKind::Allow
            && rules.action != crate::action::Action::Log
    };
    let loaded = lists.iter().filter_map(|list| Some(list.loaded.as_ref()?.1.clone())).collect();
    Rulebook::new(settings.site.clone(), loaded, lists.iter().any(is_awaited))
}
