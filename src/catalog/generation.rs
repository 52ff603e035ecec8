//! Generations: the settings and lists that a request is judged against, and the one pointer
//! through which they are published.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use arc_swap::ArcSwap;

use super::loader::ListLoader;
use super::source::{LoadedList, ReadFailure};
use super::zones::Zones;
use crate::compile::RecipientTable;
use crate::config::{ListSettings, Settings};
use crate::engine::{List, ListSet};
use crate::entry::Target;
use crate::index::IndexError;
use crate::learn::Site;
use crate::parallel::lock;

/// Settings and lists that belong together. A message is judged against one of these.
pub struct Generation {
    pub settings: Arc<Settings>,
    /// The lists that judge mail.
    pub lists: ListSet,
    /// `lists` and the `dns_only` lists, if there are any of those.
    with_dns_only: Option<ListSet>,
    pub zones: Zones,
    live: Option<List>,
    learned: Option<List>,
    series: Weak<GenerationSeries>,
    /// This field must stay last, so that it is dropped after `lists`. A request then never frees
    /// an index.
    pub(super) source_lists: Arc<SourceLists>,
}

/// The lists that have a source. Generations that differ in their live entries share them.
pub(super) struct SourceLists {
    pub handles: Vec<ListHandle>,
    set: ListSet,
    dns_only: Vec<List>,
    own_domains: OnceLock<HashSet<String>>,
}

/// One configured list, with its loader and the version that serves.
#[derive(Clone)]
pub(super) struct ListHandle {
    pub settings: Arc<ListSettings>,
    pub loader: Arc<ListLoader>,
    /// `None` for a list that has never loaded.
    pub serving: Option<LoadedList>,
}

impl ListHandle {
    pub fn name(&self) -> &Arc<str> {
        &self.settings.rules.name
    }

    /// Whether a read of the index that serves has failed.
    pub fn is_damaged(&self) -> bool {
        self.serving.as_ref().is_some_and(|serving| serving.version.has_failed())
    }

    /// Whether `last` is another version than the one that serves.
    pub fn is_behind(&self, last: Option<&LoadedList>) -> bool {
        last.is_some_and(|last| self.serving.as_ref().is_none_or(|own| !own.is_same(last)))
    }

    /// Switches to the queued version, if there is one, and returns its log messages.
    fn take_queued(&mut self) -> Vec<String> {
        let mut state = self.loader.state();
        let Some(queued) = state.queued.take() else { return Vec::new() };
        match queued.with_rules_of(&self.settings) {
            Ok(serving) => self.serving = Some(serving),
            // A reload changed the rules while it was read.
            Err(error) => {
                state.failure = Some(ReadFailure { cause: format!("{error:#}"), held: None })
            }
        }
        let name = &self.settings.rules.name;
        state.messages.drain(..).map(|message| format!("list {name}: {message}")).collect()
    }
}

impl SourceLists {
    fn new(settings: &Settings, handles: Vec<ListHandle>) -> Arc<Self> {
        let serving = |table| -> Vec<List> {
            let own = handles.iter().filter(|it| it.settings.compile.recipients == table);
            own.filter_map(|list| Some(list.serving.as_ref()?.list.clone())).collect()
        };
        let is_awaited = |it: &ListHandle| it.serving.is_none() && it.settings.is_needed_to_block();
        let (dns_only, for_mail) = serving(None).into_iter().partition(|it| it.rules().is_dns_only);
        let set = ListSet::new(settings.site.clone(), for_mail, handles.iter().any(is_awaited))
            .with_aliases(serving(Some(RecipientTable::Aliases)))
            .with_mailboxes(serving(Some(RecipientTable::Mailboxes)));
        Arc::new(Self { handles, set, dns_only, own_domains: OnceLock::new() })
    }
}

impl Generation {
    /// All lists, including those that answer only in DNS.
    #[inline]
    pub fn all_lists(&self) -> &ListSet {
        self.with_dns_only.as_ref().unwrap_or(&self.lists)
    }

    /// The domains of the site's aliases and mailboxes. The first call reads those tables whole.
    pub fn own_domains(&self) -> &HashSet<String> {
        self.source_lists.own_domains.get_or_init(|| {
            let rules = &self.settings.site.recipients;
            let mut hosts: HashSet<_> =
                rules.local_domains.iter().chain(&rules.origin).cloned().collect();
            let handles = self.source_lists.handles.iter();
            let tables = handles.filter(|it| it.settings.compile.recipients.is_some());
            for table in tables.filter_map(|it| it.serving.as_ref()) {
                // A table that cannot be read is reported, and read again, as any list is.
                _ = table.version.for_each(|record| {
                    if let Target::Key(key, _) = &record.entry.target {
                        hosts.extend(key.as_str().rsplit('@').next().map(String::from));
                    }
                    Ok::<_, IndexError>(())
                });
            }
            Site::domains_of(hosts.iter().map(String::as_str))
        })
    }

    pub(super) fn handle(&self, name: &str) -> Option<&ListHandle> {
        self.source_lists.handles.iter().find(|list| **list.name() == *name)
    }
}

/// Consecutive generations, none of which needs more milter events than the one before it.
///
/// A milter connection agrees once on the events that it gets. It can always use the latest
/// generation of its series, and so need not keep old lists in memory while it is idle.
pub struct GenerationSeries(ArcSwap<Generation>);

impl GenerationSeries {
    fn starting_with(first: Generation) -> Arc<Self> {
        Arc::new_cyclic(|series| {
            Self(ArcSwap::from_pointee(Generation { series: series.clone(), ..first }))
        })
    }

    pub fn latest(&self) -> Arc<Generation> {
        self.0.load_full()
    }

    /// Adds `next` to this series, or starts a new series if `next` needs more milter events.
    fn continued(self: &Arc<Self>, next: Generation) -> Arc<Self> {
        let last = self.latest();
        let (now, before) = (next.lists.requirements(), last.lists.requirements());
        if now.helo && !before.helo
            || now.signatures && !before.signatures
            || now.stage() > before.stage()
        {
            return Self::starting_with(next);
        }
        self.0.store(Arc::new(Generation { series: Arc::downgrade(self), ..next }));
        self.clone()
    }
}

/// Publishes the current generation. Readers never wait, and writers hold a lock.
pub(super) struct Generations {
    pub current: ArcSwap<Generation>,
    publisher: Mutex<PublisherState>,
}

/// What is locked while a generation is published.
struct PublisherState {
    series: Arc<GenerationSeries>,
    /// Lists that were replaced, but that a request may still use.
    retired: Vec<Arc<SourceLists>>,
}

/// Assembles a generation, which belongs to no series yet.
fn generation(
    settings: Arc<Settings>,
    source_lists: Arc<SourceLists>,
    live: Option<List>,
    learned: Option<List>,
) -> Generation {
    let lists = source_lists.set.with(live.clone());
    let with_dns_only =
        (!source_lists.dns_only.is_empty()).then(|| lists.with(source_lists.dns_only.clone()));
    let zones = Zones::new(&settings.dns, with_dns_only.as_ref().unwrap_or(&lists));
    // Learned entries judge the site's own mail only, so no zone lists them.
    let lists = if learned.is_some() { lists.with(learned.clone()) } else { lists };
    let with_dns_only = with_dns_only.map(|lists| lists.with(learned.clone()));
    Generation {
        settings,
        lists,
        with_dns_only,
        zones,
        live,
        learned,
        series: Weak::new(),
        source_lists,
    }
}

impl Generations {
    /// Starts with a generation that has no lists.
    pub fn new(settings: Arc<Settings>) -> Self {
        let source_lists = SourceLists::new(&settings, Vec::new());
        let series =
            GenerationSeries::starting_with(generation(settings, source_lists, None, None));
        let current = ArcSwap::new(series.latest());
        Self { current, publisher: Mutex::new(PublisherState { series, retired: Vec::new() }) }
    }

    pub fn series(&self) -> Arc<GenerationSeries> {
        // A series ends only after the first generation of the next is current.
        loop {
            if let Some(series) = self.current.load().series.upgrade() {
                return series;
            }
        }
    }

    /// Publishes a generation that differs only in its live and learned entries.
    pub fn set_live(&self, live: List, learned: Option<List>) {
        let mut publisher = lock(&self.publisher);
        let now = self.current.load_full();
        self.swap(
            &mut publisher,
            generation(now.settings.clone(), now.source_lists.clone(), Some(live), learned),
        );
    }

    /// Publishes every queued version, as one generation.
    pub fn publish_queued(&self) {
        self.set_source_lists(|now| (now.settings.clone(), now.source_lists.handles.clone()));
    }

    /// Publishes these settings and lists, each list in its latest version.
    pub fn replace(&self, settings: Arc<Settings>, handles: Vec<ListHandle>) {
        self.set_source_lists(|_| {
            handles.iter().for_each(|list| list.loader.state().queue_last());
            (settings, handles)
        });
    }

    /// Publishes the settings and lists that `next` derives from the current generation.
    fn set_source_lists(&self, next: impl FnOnce(&Generation) -> (Arc<Settings>, Vec<ListHandle>)) {
        let mut publisher = lock(&self.publisher);
        let now = self.current.load_full();
        let (settings, mut handles) = next(&now);
        let messages: Vec<_> = handles.iter_mut().flat_map(ListHandle::take_queued).collect();
        let source_lists = SourceLists::new(&settings, handles);
        publisher.retired.push(now.source_lists.clone());
        self.swap(
            &mut publisher,
            generation(settings, source_lists, now.live.clone(), now.learned.clone()),
        );
        messages.iter().for_each(|message| tracing::info!("{message}"));
    }

    fn swap(&self, publisher: &mut PublisherState, next: Generation) {
        let series = publisher.series.continued(next);
        self.current.store(series.latest());
        publisher.series = series;
    }

    /// Takes out the replaced lists that no request uses any more. Closing a large deleted index is
    /// slow, so the caller drops them on a thread that nobody waits for.
    pub fn take_unused(&self) -> Vec<Arc<SourceLists>> {
        lock(&self.publisher).retired.extract_if(.., |it| Arc::strong_count(it) == 1).collect()
    }
}
