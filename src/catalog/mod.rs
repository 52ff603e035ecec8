//! The lists that are loaded now, and the work that keeps them up to date.
//!
//! Files (`local`), feeds and commands implement `source::Source`. A `loader` holds one list's
//! source and state. The `scheduler` runs reads on `workers`, and publishes their results as a new
//! `generation`. `cache` stores compiled versions, and `hold` keeps a list that has suddenly shrunk
//! from serving.

mod cache;
mod command;
mod feed;
mod generation;
mod hold;
mod loader;
mod local;
mod origin;
mod scheduler;
mod secrets;
mod source;
mod status;
mod watch;
mod workers;
mod zones;

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Instant, SystemTime};

use anyhow::{Context, Result, bail};
use indicatif::ProgressBar;

use crate::compile::guard::Guard;
use crate::config::{LIVE_LIST, ListSettings, Settings};
use crate::engine::{List, ListKind};
use crate::explain::{Explanation, Question, QuestionError, Suggestion, explain};
use crate::history::{ListCounts, ListTable, UnusedFinder, UnusedSink};
use crate::learn::Objection;
use crate::list::parse_entry;
use crate::live::View;
use crate::memory::{keep_little_when_freed, return_freed_memory};
use crate::parallel::lock;
use cache::{Cache, Purpose};
use generation::{Generations, ListHandle};
use hold::{AcceptedShrink, HeldBack};
use loader::{ListLoader, log_refusal};
use scheduler::Scheduler;
use source::{SharedContext, SourceJob, Stalled, Trigger, Version};
use status::list_status;
use watch::Watcher;
use workers::STALLED_AFTER;

pub use cache::DAEMON_LOCK;
pub use command::{CommandOutput, kill_commands};
pub use feed::publish;
pub use generation::{Generation, GenerationSeries};
pub use origin::has_true_lines;
pub use secrets::Secrets;
pub use status::{CommandStatus, FeedStatus, ListState, ListStatus, ReloadStatus, Status};
pub use workers::WORKER_THREAD;
pub use zones::{Zone, ZoneAnswer, ZoneStatus, Zones};

/// All configured lists. A change is prepared aside and published whole, so look-ups never wait.
pub struct Catalog {
    scheduler: Arc<Scheduler>,
    /// The loaders whose read hung in an earlier reload. The next reload reuses them, so that it
    /// does not lose another thread. The lock also keeps reloads apart.
    stalled_loaders: Mutex<Vec<Arc<ListLoader>>>,
    last_reload: Mutex<Option<ReloadStatus>>,
    started_at: SystemTime,
}

impl Catalog {
    fn new(settings: Settings, shared: SharedContext) -> Arc<Self> {
        Arc::new(Self {
            scheduler: Scheduler::new(Generations::new(Arc::new(settings)), shared),
            stalled_loaders: Mutex::default(),
            last_reload: Mutex::default(),
            started_at: SystemTime::now(),
        })
    }

    /// Loads the local lists for the daemon, and the stored copies of feeds. A list that is refused
    /// serves from its last good index, or is left out until it is mended. The start fails only if
    /// that leaves no list at all.
    pub fn start(settings: Settings, progress: &ProgressBar) -> Result<Arc<Self>> {
        keep_little_when_freed();
        let catalog = Self::new(
            settings,
            SharedContext { watcher: Watcher::new(), ..SharedContext::default() },
        );
        let settings = catalog.settings();
        let cache = Arc::new(Cache::new(&settings, Purpose::Daemon, progress));
        let lists = handles(&settings, []);
        let results = catalog.load_all(&lists, &cache, AcceptedShrink::Nothing);

        let cannot_serve = |(list, result): (&ListHandle, &Result<()>)| {
            let is_local = list.settings.source.path().is_some();
            // A hold must not fail the start, since `accept-shrink` needs a running daemon.
            let is_refused = result.as_ref().is_err_and(|error| !error.is::<HeldBack>());
            is_local && is_refused && list.loader.state().last.is_none()
        };
        if let (Some(first), Some(Err(cause))) = (settings.lists.first(), results.first())
            && lists.iter().zip(&results).take(settings.lists.len()).all(cannot_serve)
        {
            bail!("list {}: {cause:#}", first.rules.name);
        }
        for (list, result) in lists.iter().zip(&results) {
            // The scheduler logs a list that hangs.
            if let Some(error) = result.as_ref().err().filter(|error| !error.is::<Stalled>()) {
                let has_version = list.loader.state().last.is_some();
                log_refusal(&list.settings, &list.loader.failure_of(error).cause, has_version);
            }
        }
        remove_unused(&settings, &cache);
        catalog.scheduler.generations.replace(settings, lists);
        return_freed_memory();
        Ok(catalog)
    }

    /// Loads the lists for one CLI command: files as they are now, and the last good copy of each
    /// feed. It fails if a source hangs.
    pub fn open(settings: Settings, progress: &ProgressBar) -> Result<Arc<Self>> {
        let catalog = Self::new(settings, SharedContext::default());
        let settings = catalog.settings();
        let cache = Arc::new(Cache::new(&settings, Purpose::Cli, progress));
        let lists = handles(&settings, []);
        let load =
            move |shared: &SharedContext, list: &ListHandle| load_for_cli(list, &cache, shared);
        for (list, result) in lists.iter().zip(catalog.scheduler.read_all(&lists, |_| true, load)) {
            result.with_context(|| format!("list {}", list.name()))?;
        }
        catalog.scheduler.generations.replace(settings, lists);
        Ok(catalog)
    }

    /// Brings the cache up to date without removing anything, while a daemon may be running.
    pub fn prepare(settings: &Settings, progress: &ProgressBar) -> Result<()> {
        let cache = Cache::new(settings, Purpose::Cli, progress);
        anyhow::ensure!(
            cache.is_ours_to_write(),
            "{} belongs to another user; run this as the daemon's user",
            settings.state_dir.display()
        );
        let mut lists =
            handles(settings, []).into_iter().filter(|it| it.settings.source.command().is_none());
        lists.try_for_each(|list| {
            load_for_cli(&list, &cache, &SharedContext::default())
                .with_context(|| format!("list {}", list.name()))
        })
    }

    /// Starts the threads that keep the lists up to date until the process ends.
    pub fn start_scheduler(&self) -> std::io::Result<()> {
        self.scheduler.spawn()
    }

    /// The current generation, to keep for the length of a message.
    pub fn current(&self) -> Arc<Generation> {
        self.scheduler.generations.current.load_full()
    }

    /// Borrows the current generation for one request. This is cheaper than [`Self::current`].
    pub fn peek(&self) -> arc_swap::Guard<Arc<Generation>> {
        self.scheduler.generations.current.load()
    }

    /// The series that holds the current generation.
    pub fn series(&self) -> Arc<GenerationSeries> {
        self.scheduler.generations.series()
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.peek().settings.clone()
    }

    /// The version that serves of the named list. `None` if the list is unknown or has never
    /// loaded.
    pub(crate) fn index_of(&self, name: &str) -> Option<Version> {
        Some(self.peek().handle(name)?.serving.as_ref()?.version.clone())
    }

    /// Publishes these live and learned entries. They are in force when this returns.
    pub fn set_live(&self, list: List, learned: Option<List>) {
        self.scheduler.generations.set_live(list, learned);
    }

    /// Swaps in the settings and every changed list, or changes nothing. A list keeps its old
    /// version, without failing the others, if it is held back, hangs, has been refused since the
    /// start, or comes from an unchanged command that fails.
    pub fn reload(&self, settings: Settings) -> Result<()> {
        let mut stalled_loaders = lock(&self.stalled_loaders);
        let (cache, settings) = (Arc::new(Cache::for_daemon(&settings)), Arc::new(settings));
        let now = self.current();
        let known =
            now.source_lists.handles.iter().map(|list| &list.loader).chain(&*stalled_loaders);
        let mut lists = handles(&settings, known);
        let result = self.load_for_reload(&now, &mut lists, &cache);
        stalled_loaders
            .retain(|loader| lists.iter().all(|list| !Arc::ptr_eq(&list.loader, loader)));
        stalled_loaders.extend(lists.iter().map(|list| list.loader.clone()));
        stalled_loaders.retain(|loader| loader.is_stalled());
        return_freed_memory();
        result?;
        for list in lists.iter().filter(|list| list.settings.source.feed().is_some()) {
            list.loader.state().due_at = Some(Instant::now());
        }
        self.scheduler.generations.replace(settings.clone(), lists);
        self.scheduler.wake();
        remove_unused(&settings, &cache);
        Ok(())
    }

    /// Reads `lists`, and sets the version that each is to serve. `now` is the current generation.
    fn load_for_reload(
        &self,
        now: &Generation,
        lists: &mut [ListHandle],
        cache: &Arc<Cache>,
    ) -> Result<()> {
        let serving: HashMap<_, _> =
            now.source_lists.handles.iter().map(|it| (it.name(), it)).collect();
        let may_keep_old_version = |list: &ListHandle, error: &anyhow::Error| {
            serving.get(list.name()).is_some_and(|old| {
                let is_same = Arc::ptr_eq(&old.loader, &list.loader);
                let is_refused_since_start = !old.loader.state().was_read;
                is_same && (error.is::<Stalled>() || list.settings.source.command().is_some())
                    || is_refused_since_start && (is_same || old.serving.is_none())
            })
        };
        let mut results = self.load_all(lists, cache, AcceptedShrink::Nothing);
        let is_held = |result: &Result<()>| result.as_ref().is_err_and(|it| it.is::<HeldBack>());
        let check = |lists: &[ListHandle], results: &[Result<()>]| {
            for (list, result) in lists.iter().zip(results).filter(|(_, it)| !is_held(it)) {
                if let Some(error) =
                    result.as_ref().err().filter(|it| !may_keep_old_version(list, it))
                {
                    bail!("list {}: {}", list.name(), list.loader.failure_of(error).cause);
                }
                list.loader
                    .serving(&list.settings)
                    .with_context(|| format!("list {}", list.name()))?;
            }
            Ok(())
        };
        check(lists, &results)?;
        // Shrinks are taken last, since a reload that fails must not have let one through.
        for (list, result) in lists.iter().zip(&mut results).filter(|(_, it)| is_held(it)) {
            *result = self
                .load_all(std::slice::from_ref(list), cache, AcceptedShrink::Anything)
                .remove(0);
        }
        check(lists, &results)?;
        for list in lists {
            list.serving = list.loader.serving(&list.settings)?;
        }
        Ok(())
    }

    /// Opens each list's stored copy, and reads those sources that a start or reload must read.
    fn load_all(
        &self,
        lists: &[ListHandle],
        cache: &Arc<Cache>,
        accepted: AcceptedShrink,
    ) -> Vec<Result<()>> {
        let open = |ListHandle { settings, loader, .. }: &ListHandle| {
            loader.open(&loader.job(settings, cache, &self.scheduler.shared, Trigger::Load))
        };
        let mut results: Vec<_> = lists.iter().map(open).collect();
        let (slots, to_read): (Vec<_>, Vec<_>) = (results.iter_mut().zip(lists.iter().cloned()))
            .filter(|(_, list)| list.loader.is_read_on_load(&list.settings, cache.purpose))
            .unzip();
        let (cache, started) = (cache.clone(), Instant::now());
        // A list that already serves need not wait for its slow command: the scheduler publishes
        // the output when it comes.
        let waits = |list: &ListHandle| {
            let is_serving_command =
                list.settings.source.command().is_some() && list.loader.state().last.is_some();
            !is_serving_command || started.elapsed() < STALLED_AFTER
        };
        let read = self.scheduler.read_all(&to_read, waits, move |shared, list| {
            let job = list.loader.job(&list.settings, &cache, shared, Trigger::Load);
            list.loader.read_now(&SourceJob { accepted: accepted.clone(), ..job })
        });
        slots.into_iter().zip(read).for_each(|(slot, result)| *slot = result);
        results
    }

    /// A warning for each list that a CLI command has read in a version that the daemon holds back.
    pub fn hold_warnings(&self) -> Vec<String> {
        let warning = |list: &ListHandle| {
            let (name, held) = (list.name(), list.loader.state().held_by_daemon.clone()?);
            Some(format!(
                "This answer is from list {name} as it is now. The daemon holds that version back, \
                 and may answer otherwise: {held}"
            ))
        };
        self.current().source_lists.handles.iter().filter_map(warning).collect()
    }

    /// Records the result of a reload for `status`.
    pub fn note_reload(&self, error: Option<&anyhow::Error>) {
        let error = error.map(|error| format!("{error:#}"));
        *lock(&self.last_reload) = Some(ReloadStatus { at: SystemTime::now(), error });
    }

    /// Reads a held-back list now, and accepts it if it is about as large as the held version.
    /// Returns its number of entries.
    pub fn accept_shrink(&self, name: &str) -> Result<u64> {
        let now = self.current();
        let list = (now.handle(name))
            .with_context(|| format!("no list is named {name:?}; `bloomgate status` lists them"))?;
        let Some(held) = list.loader.state().held().cloned() else {
            bail!("list {name} is not held back; see `bloomgate status`")
        };
        let cache = Arc::new(Cache::for_daemon(&now.settings));
        let mut results = self.scheduler.read_all(
            std::slice::from_ref(list),
            |_| true,
            move |shared, list| {
                let job = list.loader.job(&list.settings, &cache, shared, Trigger::Load);
                list.loader
                    .read_now(&SourceJob { accepted: AcceptedShrink::Like(held.clone()), ..job })
            },
        );
        if let Err(error) = results.remove(0) {
            bail!("list {name}: {}", list.loader.failure_of(&error).cause);
        }
        list.loader.state().queue_last();
        self.scheduler.generations.publish_queued();
        Ok(self.index_of(name).map_or(0, |table| table.summary().entries))
    }

    /// Reports on every list. This touches no source, so a hung one cannot delay it.
    pub fn status(&self) -> Status {
        self.scheduler.shared.watcher.deliver();
        let generation = self.current();
        let (settings, lists) = (&generation.settings, &generation.source_lists.handles);
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            started_at: self.started_at,
            config: settings.file.clone(),
            dry_run: settings.site.dry_run,
            names_recipients: !generation.lists.requirements().by_recipient.is_empty(),
            last_reload: lock(&self.last_reload).clone(),
            lists: lists.iter().map(|list| list_status(list, settings.watch)).collect(),
            zones: generation.zones.status(),
            live: None,
            history: None,
        }
    }

    /// Explains a verdict, with notes on the state of the lists. It waits for the disk.
    pub fn explain(&self, question: &Question) -> Result<Explanation, QuestionError> {
        let generation = self.current();
        let decoded = generation.zones.decode_question(question);
        let question = decoded.as_ref().unwrap_or(question);
        let mut explanation = explain(
            &generation.lists,
            question,
            generation.settings.live.rules(),
            &generation.settings.verifier,
        )?;
        withdraw_dangerous(&mut explanation, &generation.settings.guard);
        let site = || generation.settings.site_for_learning(generation.own_domains());
        explanation.warn_of(Objection::Own, |entry| site().owns(entry));
        generation.zones.explain(generation.all_lists(), question, &mut explanation);
        self.status().add_notes(&mut explanation);
        explanation.notes.extend(self.hold_warnings());
        Ok(explanation)
    }

    /// The tables of the lists that serve, without aliases and live entries.
    pub fn tables(&self) -> Vec<ListTable> {
        self.tables_where(|list| list.compile.recipients.is_none())
    }

    /// The tables that serve for the lists, aliases and mailboxes that `is_wanted` picks.
    pub fn tables_where(&self, is_wanted: impl Fn(&ListSettings) -> bool) -> Vec<ListTable> {
        let generation = self.current();
        let lists = generation.source_lists.handles.iter();
        let lists = lists.filter(|list| is_wanted(&list.settings));
        let table = |list: &ListHandle| {
            let table = list.serving.as_ref()?.version.clone();
            Some(ListTable {
                name: list.name().clone(),
                has_true_lines: has_true_lines(&table),
                table,
            })
        };
        lists.filter_map(table).collect()
    }

    /// Passes to `sink` the unused entries of the named lists, or of all lists if `names` is empty.
    pub fn find_unused(
        &self,
        unused: &UnusedFinder,
        names: &[String],
        live: Option<&View>,
        sink: UnusedSink,
    ) -> io::Result<Vec<ListCounts>> {
        let tables = self.tables();
        let known: Vec<_> = tables.iter().map(|list| &*list.name).chain([LIVE_LIST]).collect();
        if let Some(name) = names.iter().find(|name| !known.contains(&name.as_str())) {
            let message = format!("no list {name:?} is loaded; there are: {}", known.join(", "));
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let is_wanted = |name: &str| names.is_empty() || names.iter().any(|it| it == name);
        let tables = tables.iter().filter(|list| is_wanted(&list.name));
        let live = live.filter(|_| is_wanted(LIVE_LIST)).into_iter();
        (tables.map(|list| unused.in_table(list, sink)))
            .chain(live.map(|view| unused.in_live(LIVE_LIST, view, sink)))
            .collect()
    }
}

/// Makes a handle, with no version yet, for each list of the settings. A list reuses one of the
/// `known` loaders if that reads the same source with the same compile options.
fn handles<'a>(
    settings: &Settings,
    known: impl IntoIterator<Item = &'a Arc<ListLoader>>,
) -> Vec<ListHandle> {
    let mut by_name = HashMap::<_, Vec<_>>::new();
    known.into_iter().for_each(|loader| by_name.entry(loader.name()).or_default().push(loader));
    let handle = |list: &ListSettings| {
        let known = by_name.get(&list.rules.name).into_iter().flatten().find(|it| it.is_for(list));
        let loader =
            known.map_or_else(|| Arc::new(ListLoader::new(list)), |&loader| loader.clone());
        ListHandle { settings: Arc::new(list.clone()), loader, serving: None }
    };
    settings.lists_and_aliases().map(handle).collect()
}

/// Removes the stored copies that these settings do not use.
fn remove_unused(settings: &Settings, cache: &Cache) {
    cache.remove_unused(settings);
    feed::remove_abandoned(settings, cache);
    command::remove_abandoned(settings, cache);
    hold::remove_abandoned(settings, cache);
}

/// Loads one list for a CLI command. It accepts a list that has shrunk, but then leaves a daemon's
/// last good copy untouched.
fn load_for_cli(
    ListHandle { settings, loader, .. }: &ListHandle,
    cache: &Cache,
    shared: &SharedContext,
) -> Result<()> {
    let load = |cache: &Cache, accepted| {
        loader
            .read_now(&SourceJob { accepted, ..loader.job(settings, cache, shared, Trigger::Load) })
    };
    loader.open(&loader.job(settings, cache, shared, Trigger::Load))?;
    if !loader.is_read_on_load(settings, cache.purpose) {
        return Ok(());
    }
    match load(cache, AcceptedShrink::Nothing) {
        Err(error) if error.is::<HeldBack>() && cache.has_had_daemon() => {
            loader.state().held_by_daemon = error.downcast().ok();
            load(&cache.read_only(), AcceptedShrink::Anything)
        }
        Err(error) if error.is::<HeldBack>() => load(cache, AcceptedShrink::Anything),
        // The last good copy stands in for a command that fails, and `status` tells why.
        Err(_) if settings.source.command().is_some() && loader.state().last.is_some() => Ok(()),
        result => result,
    }
}

/// Drops the suggestions that `add` would refuse as dangerous, and notes why.
fn withdraw_dangerous(Explanation { suggestions, notes, .. }: &mut Explanation, guard: &Guard) {
    suggestions.retain(|Suggestion { kind, entry, .. }| {
        let block = parse_entry(entry).ok().filter(|_| *kind == ListKind::Block);
        let victim = block.and_then(|block| guard.danger(&block));
        notes.extend(victim.map(|victim| format!("The entry `{entry}` would block {victim}.")));
        victim.is_none()
    });
}
