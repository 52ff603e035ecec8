//! What is loaded, for `status`, metrics and the admin page.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::generation::ListHandle;
use super::source::Stalled;
use super::zones::ZoneStatus;
use crate::action::Action;
use crate::engine::{ListKind, Step};
use crate::entry::FieldSet;
use crate::explain::Explanation;
use crate::history::HistoryStatus;
use crate::index::Skips;
use crate::live::LiveStatus;
use crate::parallel::lock;

const REFRESHES_UNTIL_STALE: u32 = 3;
/// How long after a read a watched list counts as current. A file that grows all the time always
/// has unread lines, but is not outdated.
const CURRENT_AFTER_LOAD_FOR: Duration = Duration::from_secs(2);

/// The state of the daemon and its lists.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    #[serde(with = "humantime_serde")]
    pub started_at: SystemTime,
    pub config: Option<PathBuf>,
    pub dry_run: bool,
    /// Whether some entry or list is for certain recipients.
    #[serde(default)]
    pub names_recipients: bool,
    pub last_reload: Option<ReloadStatus>,
    pub lists: Vec<ListStatus>,
    #[serde(default)]
    pub zones: Vec<ZoneStatus>,
    /// `None` unless the daemon has filled it in.
    pub live: Option<LiveStatus>,
    #[serde(default)]
    pub history: Option<HistoryStatus>,
}

/// The result of the last reload.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReloadStatus {
    #[serde(with = "humantime_serde")]
    pub at: SystemTime,
    pub error: Option<String>,
}

/// How the version that serves relates to the list's source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ListState {
    Current,
    /// The files have changed since they were read.
    Outdated,
    /// The source has become empty or lost half its entries, and the version before serves.
    HeldBack,
    /// The source is missing, broken or hung, and the last good index serves.
    LastGood,
    /// A read of the index has failed.
    Damaged,
    /// A feed with no good copy yet, or a list that is refused and has no last good index.
    NeverLoaded,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListStatus {
    pub name: Arc<str>,
    pub source: String,
    pub kind: ListKind,
    pub action: Action,
    /// Whether this is a table of aliases or mailboxes, whose rows `entries` counts.
    #[serde(default)]
    pub holds_aliases: bool,
    #[serde(default)]
    pub dns_only: bool,
    pub state: ListState,
    pub entries: u64,
    /// The fields that the entries can match.
    #[serde(default)]
    pub fields: FieldSet,
    pub skipped: Skips,
    pub memory_bytes: u64,
    pub disk_bytes: u64,
    #[serde(with = "humantime_serde")]
    pub loaded_at: Option<SystemTime>,
    pub error: Option<String>,
    pub feed: Option<FeedStatus>,
    #[serde(default)]
    pub command: Option<CommandStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CommandStatus {
    #[serde(with = "humantime_serde")]
    pub succeeded_at: Option<SystemTime>,
    /// The standard error of the last run. It is never logged.
    pub stderr: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FeedStatus {
    /// When the server last confirmed or replaced the copy that serves.
    #[serde(with = "humantime_serde")]
    pub fresh_at: Option<SystemTime>,
    /// Whether the feed has gone unconfirmed for three times its `refresh`.
    pub is_stale: bool,
    pub last_error: Option<String>,
}

impl Status {
    /// Adds notes on troubles of the lists and settings that may have affected the verdict.
    pub(super) fn add_notes(&self, explanation: &mut Explanation) {
        if self.dry_run {
            explanation.notes.push("`dry_run` is set, so every hit is only logged.".into());
        }
        explanation.notes.extend(self.settings_trouble());
        if let Some(error) = self.last_reload.as_ref().and_then(|reload| reload.error.as_ref()) {
            explanation.notes.push(format!(
                "The last reload failed, and the lists from before it serve: {error}"
            ));
        }
        for list in &self.lists {
            explanation.notes.extend(list.trouble());
            let skipped = skipped_notes(list, explanation);
            explanation.notes.extend(skipped);
        }
    }

    /// Whether the settings file was edited after the daemon last read it.
    pub fn has_newer_settings(&self) -> bool {
        let read_at = self.last_reload.as_ref().map_or(self.started_at, |reload| reload.at);
        let edited_at = self.config.as_ref().and_then(|file| file.metadata().ok()?.modified().ok());
        edited_at.is_some_and(|edited_at| (read_at..SystemTime::now()).contains(&edited_at))
    }

    /// A sentence that asks for a reload, if the settings file is newer.
    pub fn settings_trouble(&self) -> Option<String> {
        let sentence = "The settings have changed since they were read; run `bloomgate reload`.";
        self.has_newer_settings().then(|| sentence.into())
    }
}

impl ListStatus {
    /// Why the last read or fetch of the source failed, if it did.
    pub fn cause(&self) -> Option<&String> {
        self.error.as_ref().or(self.feed.as_ref().and_then(|feed| feed.last_error.as_ref()))
    }

    /// The standard error of the list's command, as a sentence.
    pub fn command_message(&self) -> Option<String> {
        let stderr = self.command.as_ref()?.stderr.as_ref()?;
        Some(format!("The command of list {} said: {stderr}", self.name))
    }

    pub fn is_stale(&self) -> bool {
        self.feed.as_ref().is_some_and(|feed| feed.is_stale)
    }

    /// A sentence on why the list's verdicts may differ from what its source says now. `None` if
    /// all is well.
    pub fn trouble(&self) -> Option<String> {
        let name = &self.name;
        let cause = self.cause();
        let because = cause.map_or(".".into(), |cause| format!(": {cause}"));
        Some(match self.state {
            ListState::Outdated => format!(
                "List {name} has changed on disk since it was loaded; run `bloomgate reload`."
            ),
            ListState::HeldBack => format!("List {name} is held back{because}"),
            ListState::LastGood => format!("List {name} serves as it last was{because}"),
            ListState::Damaged => format!("The index of list {name} is damaged."),
            ListState::NeverLoaded if self.feed.is_some() => {
                format!("Feed {name} has never loaded{because}")
            }
            ListState::NeverLoaded => format!("List {name} has never loaded{because}"),
            ListState::Current if self.is_stale() => {
                format!("Feed {name} is stale{because}")
            }
            ListState::Current => format!("The last fetch of feed {name} failed: {}", cause?),
        })
    }
}

pub(super) fn list_status(list: &ListHandle, is_watched: bool) -> ListStatus {
    let ListHandle { settings, loader, serving } = list;
    let index = serving.as_ref().map(|serving| &serving.version);
    let mut skipped = index.map(|index| index.summary().problems.clone()).unwrap_or_default();
    skipped.texts_mut().for_each(|text| *text = loader.source.hide_secrets(text));
    let stall = loader.is_stalled().then(|| Stalled.to_string());
    let has_events = lock(&loader.context.activity).is_new;
    let load_state = loader.state();

    let mut error = stall.or(load_state.failure.as_ref().map(|failure| failure.cause.clone()));
    let feed = settings.source.feed().map(|feed| feed.refresh).map(|refresh| {
        let is_stale = match load_state.fresh_at {
            Some(then) => then.elapsed().is_ok_and(|age| age > refresh * REFRESHES_UNTIL_STALE),
            None => error.is_some(),
        };
        FeedStatus { fresh_at: load_state.fresh_at, is_stale, last_error: error.take() }
    });
    let has_changed = has_events
        || load_state.files.seen != load_state.files.read
        || list.is_behind(load_state.last.as_ref());
    let is_just_loaded = |since: SystemTime| {
        is_watched && since.elapsed().is_ok_and(|age| age < CURRENT_AFTER_LOAD_FOR)
    };
    let state = match serving {
        None => ListState::NeverLoaded,
        Some(_) if list.is_damaged() => ListState::Damaged,
        Some(_) if load_state.held().is_some() => ListState::HeldBack,
        Some(_) if error.is_some() => ListState::LastGood,
        Some(it)
            if settings.source.path().is_some() && has_changed && !is_just_loaded(it.since) =>
        {
            ListState::Outdated
        }
        Some(_) => ListState::Current,
    };
    ListStatus {
        name: settings.rules.name.clone(),
        source: settings.source.to_string(),
        kind: settings.rules.kind,
        action: settings.rules.action,
        holds_aliases: settings.compile.recipients.is_some(),
        dns_only: settings.rules.is_dns_only,
        state,
        entries: index.map_or(0, |index| index.summary().entries),
        fields: serving.as_ref().map_or(FieldSet::NONE, |it| it.list.fields()),
        skipped,
        memory_bytes: index.map_or(0, |index| index.memory_bytes()),
        disk_bytes: index.map_or(0, |index| index.file_bytes()),
        loaded_at: serving.as_ref().map(|serving| serving.since),
        error,
        feed,
        command: (settings.source.command()).map(|_| CommandStatus {
            succeeded_at: load_state.fresh_at,
            stderr: loader.source.stderr(),
        }),
    }
}

/// Notes the skipped lines that mention a key of the question, since one may have been meant to
/// match it.
fn skipped_notes(list: &ListStatus, explanation: &Explanation) -> Vec<String> {
    let is_mentioned = |text: &str| {
        explanation.steps.iter().any(|step| match step {
            Step::Key { key, .. } => key.contains('.') && text.to_lowercase().contains(key),
            _ => false,
        })
    };
    let (mut notes, mut unseen) = (Vec::new(), 0);
    for (cause, lines) in list.skipped.by_cause() {
        unseen += lines.count.saturating_sub(lines.first.len() as u64);
        let related = lines.first.iter().filter(|line| is_mentioned(&line.text));
        notes.extend(related.map(|line| {
            format!("{}:{} was skipped: {:?}: {cause}.", line.source, line.line, line.text)
        }));
    }
    if unseen > 0 && !list.holds_aliases && explanation.decision.findings.is_empty() {
        notes.push(format!(
            "List {} has {} skipped lines; `bloomgate lint` shows them.",
            list.name,
            list.skipped.count()
        ));
    }
    notes
}
