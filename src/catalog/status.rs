//! What is loaded, for `status`, metrics and the admin page.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::Catalog;
use super::feed::FeedStatus;
use super::handle::ListHandle;
use super::stamp::Stamps;
use crate::action::Action;
use crate::config::Source;
use crate::engine::ListKind;
use crate::entry::FieldSet;
use crate::index::Skips;
use crate::live::LiveStatus;
use crate::parallel::lock;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    #[serde(with = "humantime_serde")]
    pub started_at: SystemTime,
    pub config: Option<PathBuf>,
    pub dry_run: bool,
    /// Some entry or list is for certain recipients.
    #[serde(default)]
    pub names_recipients: bool,
    pub last_reload: Option<ReloadStatus>,
    pub lists: Vec<ListStatus>,
    /// Known to the daemon only.
    pub live: Option<LiveStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReloadStatus {
    #[serde(with = "humantime_serde")]
    pub at: SystemTime,
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ListState {
    Current,
    /// Its files have changed since they were read.
    Outdated,
    /// Its source is missing or broken, and the last good index serves.
    LastGood,
    /// A read of its index has failed.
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
    /// It is a table of aliases or mailboxes, and its entries are rows.
    #[serde(default)]
    pub holds_aliases: bool,
    pub state: ListState,
    pub entries: u64,
    /// What its entries can match.
    #[serde(default)]
    pub fields: FieldSet,
    pub skipped: Skips,
    pub memory_bytes: u64,
    pub disk_bytes: u64,
    #[serde(with = "humantime_serde")]
    pub loaded_at: Option<SystemTime>,
    pub error: Option<String>,
    pub feed: Option<FeedStatus>,
}

impl Status {
    /// Whether the settings file was edited after the daemon last read it.
    pub fn has_newer_settings(&self) -> bool {
        let read_at = self.last_reload.as_ref().map_or(self.started_at, |reload| reload.at);
        let edited_at = self.config.as_ref().and_then(|file| file.metadata().ok()?.modified().ok());
        edited_at.is_some_and(|edited_at| (read_at..SystemTime::now()).contains(&edited_at))
    }

    /// That as a sentence.
    pub fn settings_trouble(&self) -> Option<String> {
        let sentence = "The settings have changed since they were read; run `bloomgate reload`.";
        self.has_newer_settings().then(|| sentence.into())
    }
}

impl ListStatus {
    /// What went wrong when its source was last read or fetched.
    pub fn cause(&self) -> Option<&String> {
        self.error.as_ref().or(self.feed.as_ref().and_then(|feed| feed.last_error.as_ref()))
    }

    pub fn is_stale(&self) -> bool {
        self.feed.as_ref().is_some_and(|feed| feed.is_stale)
    }

    /// Why its verdicts may differ from what its source says now, as a sentence.
    pub fn trouble(&self) -> Option<String> {
        let name = &self.name;
        let cause = self.cause();
        let because = cause.map_or(".".into(), |cause| format!(": {cause}"));
        Some(match self.state {
            ListState::Outdated => format!(
                "List {name} has changed on disk since it was loaded; run `bloomgate reload`."
            ),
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

impl Catalog {
    /// Looks at the lists' files, so it may wait for the disk.
    pub fn status(&self) -> Status {
        let shelf = self.shelf.load_full();
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            started_at: self.started_at,
            config: shelf.settings.file.clone(),
            dry_run: shelf.settings.site.dry_run,
            names_recipients: !self.peek().lists.needs().by_recipient.is_empty(),
            last_reload: lock(&self.last_reload).clone(),
            lists: shelf.lists.iter().map(|list| self.list_status(list)).collect(),
            live: None,
        }
    }

    fn list_status(&self, list: &ListHandle) -> ListStatus {
        let (settings, index) = (&list.settings, list.index());
        let state = match (index, &settings.source) {
            (None, _) => ListState::NeverLoaded,
            (Some(index), _) if index.has_failed() => ListState::Damaged,
            _ if list.trouble.is_some() => ListState::LastGood,
            (_, Source::Local(path)) if Stamps::of(path) != list.stamps => ListState::Outdated,
            _ => ListState::Current,
        };
        let mut skipped = index.map(|index| index.summary().problems.clone()).unwrap_or_default();
        super::feed::hide_secrets(settings, skipped.texts_mut());
        ListStatus {
            name: settings.rules.name.clone(),
            source: settings.source.to_string(),
            kind: settings.rules.kind,
            action: settings.rules.action,
            holds_aliases: settings.compile.recipients.is_some(),
            state,
            entries: index.map_or(0, |index| index.summary().entries),
            fields: list.serving.as_ref().map_or(FieldSet::NONE, |it| it.list.fields()),
            skipped,
            memory_bytes: index.map_or(0, |index| index.memory_bytes()),
            disk_bytes: index.map_or(0, |index| index.file_bytes()),
            loaded_at: list.serving.as_ref().map(|serving| serving.since),
            error: list.trouble.clone(),
            feed: self.feeds.status(settings),
        }
    }
}
