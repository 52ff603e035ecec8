//! Picking up edited lists without a signal, and rebuilding damaged indexes.

use std::collections::{HashMap, HashSet};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use indicatif::ProgressBar;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use super::cache::Cache;
use super::stamp::Stamps;
use super::{Catalog, Purpose, Shelved, local};
use crate::config::Source;

const POLL_EVERY: Duration = Duration::from_millis(250);
/// How long a list must have stood still.
const SETTLE: Duration = Duration::from_millis(750);
/// The same while a writer has it open: a script may pause between lines, or never close it.
const SETTLE_WHILE_OPEN: Duration = Duration::from_secs(60);
/// A full disk may have room again, so a list that failed is retried even if it stays the same.
const RETRY_AFTER: Duration = Duration::from_secs(60);

pub fn spawn(catalog: Arc<Catalog>) -> std::io::Result<()> {
    let watch = move || {
        let (mut writers, mut changes) = (Writers::new(), HashMap::new());
        loop {
            let (is_watching, lists) = {
                let state = catalog.state();
                (state.settings.watch, state.lists.clone())
            };
            writers.catch_up();
            changes.retain(|name, _| lists.iter().any(|list| list.settings.rules.name == *name));
            for list in lists {
                let Source::Local(source) = &list.settings.source else { continue };
                let name = list.settings.rules.name.clone();
                let is_damaged = list.index().is_some_and(|index| index.has_failed());
                if !is_watching && !is_damaged {
                    continue;
                }
                let stamps = Stamps::take(source).ok().map(|(_, stamps)| stamps);
                let is_open = writers.has_open(source);
                if stamps == list.stamps && !is_damaged && list.trouble.is_none() {
                    changes.remove(&name);
                    continue;
                }
                let seen =
                    || Change { stamps: stamps.clone(), since: Instant::now(), failed_at: None };
                let change = changes.entry(name).or_insert_with(seen);
                if change.stamps != stamps {
                    *change = seen();
                } else if change.is_due(is_open)
                    && !catalog.load_again(&list, source, stamps.as_ref())
                {
                    change.failed_at = Some(Instant::now());
                }
            }
            std::thread::sleep(POLL_EVERY);
        }
    };
    std::thread::Builder::new().name("watch".into()).spawn(watch).map(drop)
}

/// A state of a source that is not the one being served.
struct Change {
    /// Nothing if it is missing.
    stamps: Option<Stamps>,
    since: Instant,
    failed_at: Option<Instant>,
}

impl Change {
    fn is_due(&self, is_open: bool) -> bool {
        let has_settled = self.since.elapsed() >= if is_open { SETTLE_WHILE_OPEN } else { SETTLE };
        has_settled && self.failed_at.is_none_or(|then| then.elapsed() >= RETRY_AFTER)
    }
}

impl Catalog {
    /// Loads the source only if it still has these stamps: a writer may have begun anew while
    /// another change had its turn. False if the list stays as it was.
    fn load_again(&self, list: &Shelved, source: &Path, stamps: Option<&Stamps>) -> bool {
        let mut is_loaded = false;
        let replaced = self.replace(&list.settings, |settings, old| {
            let load = || {
                let before = old.stamps.as_ref();
                ensure!(
                    !stamps.zip(before).is_some_and(|(now, before)| now.has_emptied_since(before)),
                    "a file in {} is now empty, as if half saved; run `bloomgate reload` if that is meant",
                    source.display()
                );
                let cache = Cache::new(&settings.state_dir, Purpose::Serving, &ProgressBar::hidden());
                local::attempt(&old.settings, source, &cache, Some(old), |now| Some(now) == stamps)
            };
            let loaded = load().with_context(|| format!("list {}", old.settings.rules.name));
            is_loaded = matches!(loaded, Ok(Some(_)));
            Ok(loaded.map(|newer| newer.unwrap_or_else(|| old.clone())).unwrap_or_else(|error| {
                let trouble = Some(format!("{error:#}"));
                if trouble != old.trouble {
                    tracing::error!("{error:#}; the list keeps serving as it was");
                }
                Shelved { trouble, ..old.clone() }
            }))
        });
        replaced.inspect_err(|error| tracing::error!("{error:#}")).is_ok() && is_loaded
    }
}

/// Which files some program has written to and not yet closed. Without inotify, as on a network
/// file system, only standing still counts.
struct Writers {
    inotify: Option<OwnedFd>,
    /// By the watch on a folder and a name in it.
    open: HashSet<(i32, Vec<u8>)>,
}

impl Writers {
    fn new() -> Self {
        Self {
            inotify: inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).ok(),
            open: HashSet::new(),
        }
    }

    fn catch_up(&mut self) {
        let Some(inotify) = &self.inotify else { return };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(inotify, &mut buffer);
        while let Ok(event) = events.next() {
            let file =
                (event.wd(), event.file_name().map_or(Vec::new(), |name| name.to_bytes().into()));
            if event.events().contains(ReadFlags::MODIFY) {
                self.open.insert(file);
            } else if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                self.open.clear();
            } else {
                self.open.remove(&file);
            }
        }
    }

    /// Also starts to watch the source, if it is new.
    fn has_open(&self, source: &Path) -> bool {
        let Some((inotify, source)) = self.inotify.as_ref().zip(source.canonicalize().ok()) else {
            return false;
        };
        let (folder, name) = match source.parent() {
            Some(folder) if !source.is_dir() => (folder, source.file_name()),
            _ => (&*source, None),
        };
        let events =
            WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::MOVE | WatchFlags::DELETE;
        let Ok(watch) = inotify::add_watch(inotify, folder, events) else { return false };
        // In a directory of lists, an editor's hidden swap file is open all the time.
        let is_it = |open: &[u8]| {
            name.map_or(!open.starts_with(b"."), |name| name.as_encoded_bytes() == open)
        };
        self.open.iter().any(|(folder, open)| *folder == watch && is_it(open))
    }
}
