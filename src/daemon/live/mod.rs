//! The live entries of the running daemon, as the control socket and HTTP change them.

mod caveat;
mod danger;
mod forget;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::address::Key;
use crate::catalog::Catalog;
use crate::compile::guard::Guard;
use crate::config::LIVE_LIST;
use crate::engine::{List, ListKind, Step};
use crate::entry::{Effect, Entry, FieldSet};
use crate::explain::Explanation;
use crate::history::History;
use crate::learn::{Lesson, Objection, Outcome};
use crate::list::parse_entries_as;
use crate::live::{
    Change, Keeps, LEARNED_LIST, Live, LiveEntry, LiveError, LiveStatus, Tally, Timestamp, Undo,
    Undone, View, check_note, retry_while_busy,
};
use crate::memory::return_freed_memory;
use crate::parallel::lock;

pub use caveat::{Caveat, Intents};
pub use danger::{Danger, OnDanger, is_acknowledged};
pub use forget::{Forgotten, forget, parse_mailbox};

/// After a change of this many entries, freed memory is returned to the system.
const LARGE_CHANGE: usize = 10_000;
/// A longer remark is cut, so that it fits into a note.
const MAX_REMARK_BYTES: usize = 500;
/// How many `#` of a line are tried as the start of its remark.
const MAX_REMARK_STARTS: usize = 8;

/// The daemon's live entries, for the control socket and HTTP. All methods but [`Self::status`] may
/// block.
pub struct Handle {
    live: Arc<Live>,
    catalog: Arc<Catalog>,
    history: Arc<History>,
}

/// The answer to a [`Request`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    #[serde(flatten)]
    pub tally: Tally,
    /// The name of the change, for `undo`. `None` if it has altered nothing.
    #[serde(default)]
    pub change: Option<String>,
    /// Entries whose verdict is not what the change was meant to bring about.
    pub caveats: Vec<Caveat>,
}

/// A change as it travels over the control socket, where a note is sent once for all entries.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Request {
    pub change: Change,
    /// The note for every addition. It stands before an addition's own note.
    pub note: Option<String>,
    pub lifetime: Option<Duration>,
    #[serde(default)]
    pub on_danger: OnDanger,
    #[serde(default)]
    pub is_final: bool,
}

impl Request {
    /// What entries that are stored already keep. A backup replaces them whole.
    pub fn keeps(&self) -> Keeps {
        match (self.on_danger, &self.note) {
            (OnDanger::Keep, _) => Keeps::Nothing,
            (_, Some(_)) => Keeps::Final,
            (_, None) => Keeps::FinalAndNote,
        }
    }

    pub fn into_change(mut self, guard: &Guard) -> Result<Change, LiveError> {
        // Check the note before it is copied for each entry.
        self.note.as_deref().map_or(Ok(()), check_note)?;
        let expires = self.lifetime.map(|lifetime| Timestamp::now().after(lifetime));
        for entry in &mut self.change.add {
            entry.is_final |= self.is_final;
            entry.expires = expires.or(entry.expires);
            if let Some(note) = self.note.as_deref().filter(|note| !note.is_empty()) {
                let separator = if entry.note.is_empty() { "" } else { "; " };
                entry.note = [note, separator, &entry.note].concat();
            }
        }
        self.on_danger.apply(&mut self.change.add, guard)?;
        Ok(self.change)
    }
}

/// Makes the entry a block or an allow as `kind` asks, unless its own action contradicts that.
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

/// The text after the `#` that starts a line's remark, as a note. It is empty if there is none.
pub fn remark(line: &str, fields: FieldSet) -> String {
    let entries = |text: &str| parse_entries_as(text.trim(), fields).ok();
    let starts = line.match_indices('#').map(|(at, _)| at);
    let starts = starts.filter(|&at| line[..at].ends_with([' ', '\t']));
    // A `#` within a regex, a subject or a reply is none: the entries would change without it.
    let is_remark = |&at: &usize| entries(&line[..at]).is_some_and(|it| Some(it) == entries(line));
    let start = starts.take(MAX_REMARK_STARTS).find(is_remark);
    let text = start.map_or("", |at| line[at + 1..].trim());
    text[..text.floor_char_boundary(MAX_REMARK_BYTES)].replace(char::is_control, " ")
}

/// Opens the live entries and puts them in force. Call it after the lists are loaded and before any
/// request is answered. It may block.
pub fn start(catalog: &Arc<Catalog>, history: &Arc<History>) -> Result<Handle> {
    let settings = catalog.settings();
    let open = || {
        let (catalog, previous) = (catalog.clone(), Mutex::new(None));
        Live::open(settings.live_options(), move |memtable| {
            let mut previous = lock(&previous);
            let settings = catalog.settings();
            let lists = settings.learned_list(&memtable).and_then(|learned| {
                Ok((List::new(settings.live.rules(), memtable, previous.as_ref())?, learned))
            });
            match lists {
                Ok((live, learned)) => catalog.set_live(previous.insert(live).clone(), learned),
                Err(error) => tracing::error!("cannot put the live entries in force: {error}"),
            }
        })
    };
    let live = Arc::new(retry_while_busy(open)?);
    return_freed_memory();
    live.spawn_maintenance()?;
    forget::follow_erasures(live.clone(), history.clone())?;
    Ok(Handle { live, catalog: catalog.clone(), history: history.clone() })
}

impl Handle {
    /// Applies a change. When this returns, it is on disk and in force.
    pub fn apply(&self, request: Request) -> Result<Report, LiveError> {
        let keeps = request.keeps();
        let change = request.into_change(&self.catalog.settings().guard)?;
        let (intents, by) = (Intents::of(&change), change.by.clone());
        let size = change.add.len() + change.remove.len();
        let result = self.live.apply_with_id(change, keeps);
        if size >= LARGE_CHANGE {
            return_freed_memory();
        }
        let (tally, change) = result.inspect(|(tally, _)| log(&by, tally))?;
        Ok(Report { tally, change, caveats: intents.caveats(&self.catalog.current()) })
    }

    /// Makes these the only entries that panels have for the recipient. Entries that name no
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

    /// Makes the additions of the change the only entries.
    pub fn replace_all(&self, change: Change) -> Result<Tally, LiveError> {
        let by = change.by.clone();
        let result = self.live.replace_all(change);
        return_freed_memory();
        result.inspect(|tally| log(&by, tally))
    }

    pub fn learn(&self, lesson: &Lesson) -> Result<Outcome, LiveError> {
        let generation = self.catalog.current();
        let site = generation.settings.site_for_learning(generation.own_domains());
        let outcome = lesson.learn(&self.live, &site)?;
        tracing::info!("learned entries, by {}: {}", lesson.by, outcome.summary());
        Ok(outcome)
    }

    pub fn restore_good_mail(&self, rows: &[String], by: &str) -> Result<(), LiveError> {
        self.live.restore_good_mail(rows, by)
    }

    pub fn undo(&self, what: &Undo, by: &str) -> Result<Undone, LiveError> {
        let result = self.live.undo(what, by);
        return_freed_memory();
        result.inspect(|undone| log(&format!("{by}, undoing {}", undone.change), &undone.tally))
    }

    pub fn forget(&self, address: &str, by: &str) -> Result<Forgotten, LiveError> {
        let (mailbox, settings) = (parse_mailbox(address)?, self.catalog.settings());
        let forgotten =
            forget(&mailbox, by, &self.live, &self.history, &settings, Some(&self.catalog))?;
        tracing::info!("live entries, by {by}: an address was forgotten");
        Ok(forgotten)
    }

    /// Takes up the current settings, after a reload.
    pub fn follow_settings(&self) {
        self.live.refresh(&self.catalog.settings().live_options());
    }

    /// Rewrites the store's files if they are gone. Call it before the process ends.
    pub fn finish(&self) {
        _ = self.live.maintain().inspect_err(|error| tracing::error!("{error}"));
    }

    /// The store as it is now, for listing entries and their history.
    pub fn view(&self) -> Result<View, LiveError> {
        self.live.view()
    }

    pub fn status(&self) -> LiveStatus {
        self.live.status()
    }
}

fn log(by: &str, tally: &Tally) {
    tracing::info!("live entries, by {by}: {tally}");
}

/// Adds a note on who added each live entry that matched, and why. It also warns of suggestions
/// that would hit good mail. Without a readable store it adds nothing.
pub fn add_notes(explanation: &mut Explanation, view: Option<View>) {
    let Some(view) = view else { return };
    explanation.warn_of(Objection::GoodMail, |entry| view.has_good_mail_for(entry));
    for step in &explanation.steps {
        if let Step::Match { citation, .. } | Step::SetAside { citation, .. } = step
            && let Ok(Some(one)) = match &*citation.list {
                LIVE_LIST => view.get(&citation.entry),
                LEARNED_LIST => view.get_learned(&citation.entry),
                _ => continue,
            }
        {
            let until = one.expires.map(|end| format!(", until {end}")).unwrap_or_default();
            let end = if one.note.is_empty() { ".".into() } else { format!(": {}", one.note) };
            let covered =
                one.covers.first().map(|below| format!(" Then `{}` is back.", below.entry));
            let covered = covered.unwrap_or_default();
            let verb = if one.is_learned { "learned" } else { "added" };
            let remark = format!("`{}` was {verb} by {}{until}{end}{covered}", one.entry, one.by);
            if !explanation.notes.contains(&remark) {
                explanation.notes.push(remark);
            }
        }
    }
}
