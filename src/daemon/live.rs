//! Live entries and the catalog: in the running daemon, and for one command.

mod caveat;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::Shared;
use super::control::{self, ControlError};
use super::net::Peer;
use crate::address::Key;
use crate::catalog::{self, Catalog};
use crate::config::{LIVE_LIST, Settings};
use crate::decision::{Explanation, List, ListKind, Step};
use crate::entry::{Effect, Entry};
use crate::live::{
    Change, FILE_NAME, Live, LiveEntry, LiveError, LiveStatus, Moment, Tally, View, check_remark,
};
use caveat::Subjects;

pub use caveat::Caveat;

/// How long to wait for another process that has the store open.
const PATIENCE: Duration = Duration::from_secs(60);
const RETRY_PERIOD: Duration = Duration::from_millis(20);
/// A change of so many entries leaves memory worth giving back.
const LARGE_CHANGE: usize = 10_000;

/// What the control socket and HTTP both call. All but [`Self::status`] may block.
pub struct Handle {
    live: Arc<Live>,
    catalog: Arc<Catalog>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    #[serde(flatten)]
    pub tally: Tally,
    /// Senders whose verdict is not what the change was meant to bring about.
    pub caveats: Vec<Caveat>,
    /// The state directory, if no daemon was running with it.
    #[serde(skip)]
    pub unserved: Option<PathBuf>,
}

pub type Response = Report;

/// A change as it travels over the control socket, where a note is sent once for all entries.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Request {
    pub change: Change,
    /// For every addition.
    pub note: Option<String>,
    pub lifetime: Option<Duration>,
}

impl Request {
    pub fn into_change(mut self) -> Result<Change, LiveError> {
        // Before it is copied for each entry.
        self.note.as_deref().map_or(Ok(()), check_remark)?;
        let expires = self.lifetime.map(|lifetime| Moment::now().after(lifetime));
        for entry in &mut self.change.add {
            entry.expires = expires.or(entry.expires);
            self.note.iter().for_each(|note| entry.note.clone_from(note));
        }
        Ok(self.change)
    }
}

/// The entry for a caller who asks for it to block or to allow, or leaves that to the entry.
pub fn entry_as(mut entry: Entry, kind: Option<ListKind>) -> Result<LiveEntry, LiveError> {
    match (kind, &entry.effect) {
        (Some(ListKind::Allow), Effect::Listed) => entry.effect = Effect::Allow,
        (Some(ListKind::Allow), Effect::Block | Effect::Access(..))
        | (Some(ListKind::Block), Effect::Allow) => {
            let cause =
                "its own action contradicts what it is to be added as; leave out one of them";
            return Err(LiveError::bad_entry(&entry.to_string(), cause));
        }
        _ => {}
    }
    Ok(LiveEntry::new(entry))
}

/// Called once the lists are loaded and before any request is answered. It may block.
pub fn start(catalog: &Arc<Catalog>) -> Result<Handle> {
    let settings = catalog.current().settings.clone();
    let open = || {
        let (catalog, previous) = (catalog.clone(), Mutex::new(None));
        Live::open(settings.live_options(), move |snapshot| {
            let mut previous = previous.lock().unwrap_or_else(PoisonError::into_inner);
            match List::new(catalog.current().settings.live.rules(), snapshot, previous.as_ref()) {
                Ok(list) => catalog.set_live(Some(previous.insert(list).clone())),
                Err(error) => tracing::error!("cannot put the live entries in force: {error}"),
            }
        })
    };
    let live = Arc::new(with_patience(|| Ok(open()?)).with_context(|| place(&settings.state_dir))?);
    catalog::return_freed_memory();
    live.spawn_upkeep()?;
    Ok(Handle { live, catalog: catalog.clone() })
}

impl Handle {
    /// When this returns, the change is on disk and in force.
    pub fn apply(&self, change: Change) -> Result<Report, LiveError> {
        let (subjects, by) = (Subjects::of(&change), change.by.clone());
        let size = change.add.len() + change.remove.len();
        let result = self.live.apply(change);
        if size >= LARGE_CHANGE {
            catalog::return_freed_memory();
        }
        let tally = result.inspect(|tally| log(&by, tally))?;
        Ok(Report { tally, caveats: subjects.caveats(&self.catalog.current()), unserved: None })
    }

    /// Makes these the recipient's only entries; with none, it has none. Entries that name no
    /// recipient get this one.
    pub fn replace(
        &self,
        recipient: &Key,
        entries: Vec<LiveEntry>,
        by: &str,
    ) -> Result<Tally, LiveError> {
        let quota = self.catalog.peek().settings.live.recipient_quota();
        let change = Change { by: by.into(), add: entries, remove: Vec::new() };
        self.live.replace(recipient, change, quota).inspect(|tally| log(by, tally))
    }

    /// To be called after a reload.
    pub fn follow_settings(&self) -> Result<(), LiveError> {
        self.live.refresh(self.catalog.current().settings.live_options().sha1_keys)
    }

    /// For pages of entries, one recipient's entries and the history.
    pub fn view(&self) -> Result<View, LiveError> {
        self.live.view()
    }

    pub fn status(&self) -> LiveStatus {
        self.live.status()
    }
}

/// Answers on the control socket. It may block.
pub fn answer(request: Request, _: Peer, shared: &Shared) -> Result<Response> {
    Ok(shared.live.apply(request.into_change()?)?)
}

fn log(by: &str, tally: &Tally) {
    tracing::info!("live entries, by {by}: {tally}");
}

/// Has the daemon carry out the request or, if none is running, changes the store itself.
/// `lists` is called only then, and only to find out what still blocks a removed sender.
pub fn submit(
    settings: &Settings,
    request: Request,
    lists: impl Fn() -> Option<Arc<Catalog>>,
) -> Result<Report> {
    let alone = || {
        let tally = Live::apply_once(settings.live_options(), request.clone().into_change()?)?;
        let catalog = (!request.change.remove.is_empty()).then(&lists).flatten();
        let caveats = catalog.map(|it| Subjects::of(&request.change).caveats(&it.current()));
        let unserved = Some(settings.state_dir.clone());
        Ok(Report { tally, caveats: caveats.unwrap_or_default(), unserved })
    };
    let message = control::Request::Live(request.clone());
    // A daemon that is starting or stopping has the store open, and no socket.
    with_patience(|| match control::ask(&settings.state_dir, &message) {
        Err(ControlError::NoDaemon(_)) => alone().map_err(|error| match error {
            LiveError::Store(_) => anyhow::Error::new(error).context(place(&settings.state_dir)),
            _ => error.into(),
        }),
        answer => Ok(answer?),
    })
}

fn with_patience<T>(attempt: impl Fn() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    let is_busy = |error: &anyhow::Error| matches!(error.downcast_ref(), Some(LiveError::Busy));
    loop {
        match attempt() {
            Err(error) if is_busy(&error) && Instant::now() < deadline => {
                thread::sleep(RETRY_PERIOD)
            }
            result => return result,
        }
    }
}

fn place(state_dir: &Path) -> String {
    state_dir.join(FILE_NAME).display().to_string()
}

/// The store as it is now, whether or not a daemon is running. Nothing if there is none.
pub fn stored(state_dir: &Path) -> Result<Option<View>> {
    with_patience(|| Ok(View::open(state_dir)?)).with_context(|| place(state_dir))
}

/// Says who added each live entry that matched, and why. A verdict needs no store, so one that
/// cannot be read only leaves this out.
pub fn add_remarks(explanation: &mut Explanation, view: Option<View>) {
    for step in &explanation.steps {
        if let Step::Match { citation, .. } | Step::SetAside { citation, .. } = step
            && &*citation.list == LIVE_LIST
            && let Some(Ok(Some(one))) = view.as_ref().map(|view| view.get(&citation.entry))
        {
            let until = one.expires.map(|end| format!(", until {end}")).unwrap_or_default();
            let end = if one.note.is_empty() { ".".into() } else { format!(": {}", one.note) };
            let remark = format!("`{}` was added by {}{until}{end}", one.entry, one.by);
            if !explanation.notes.contains(&remark) {
                explanation.notes.push(remark);
            }
        }
    }
}

/// Lets a command's catalog see the live entries. Tells how many there are.
pub fn load_into(catalog: &Catalog) -> Result<usize> {
    let settings = catalog.current().settings.clone();
    let Some(view) = stored(&settings.state_dir)? else { return Ok(0) };
    let snapshot = view.snapshot(false).with_context(|| place(&settings.state_dir))?;
    let entries = snapshot.entries();
    catalog.set_live(Some(List::new(settings.live.rules(), Arc::new(snapshot), None)?));
    Ok(entries)
}
