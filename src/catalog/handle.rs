//! One configured list, and what is loaded of it.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use anyhow::Result;

use super::stamp::Stamps;
use crate::action::Action;
use crate::config::ListSettings;
use crate::engine::{List, ListKind};
use crate::index::Index;

#[derive(Clone)]
pub struct ListHandle {
    pub settings: ListSettings,
    /// Nothing for a list that has never loaded.
    pub serving: Option<Serving>,
    /// When the reading of its source began. Of two versions, the one that was read later wins.
    pub read_at: Instant,
    /// Of a local source's files when they were read.
    pub stamps: Option<Stamps>,
    /// Why an older index is serving, or none.
    pub trouble: Option<String>,
}

#[derive(Clone)]
pub struct Serving {
    pub index: Arc<Index>,
    pub list: List,
    pub since: SystemTime,
}

impl ListHandle {
    /// Takes over from `previous` what need not be built again.
    pub fn new(
        settings: &ListSettings,
        index: Option<Arc<Index>>,
        previous: Option<&Self>,
    ) -> Result<Self> {
        let before = previous.and_then(|previous| previous.serving.as_ref());
        let serve = |index: Arc<Index>| {
            let list = List::new(settings.rules.clone(), index.clone(), before.map(|it| &it.list))?;
            let same = before.filter(|before| Arc::ptr_eq(&before.index, &index));
            anyhow::Ok(Serving {
                index,
                list,
                since: same.map_or(SystemTime::now(), |it| it.since),
            })
        };
        Ok(Self {
            settings: settings.clone(),
            serving: index.map(serve).transpose()?,
            read_at: Instant::now(),
            stamps: None,
            trouble: None,
        })
    }

    pub fn name(&self) -> &Arc<str> {
        &self.settings.rules.name
    }

    pub fn index(&self) -> Option<&Arc<Index>> {
        self.serving.as_ref().map(|serving| &serving.index)
    }

    pub fn is_damaged(&self) -> bool {
        self.index().is_some_and(|index| index.has_failed())
    }

    /// Whether blocks must be deferred until it has loaded.
    pub fn is_awaited(&self) -> bool {
        let rules = &self.settings.rules;
        self.serving.is_none() && rules.kind == ListKind::Allow && rules.action != Action::Log
    }

    pub fn refused(self, cause: &anyhow::Error) -> Self {
        Self { trouble: Some(format!("{cause:#}")), ..self }
    }

    /// Whether this daemon has never read it, so that nothing is lost if `list` cannot be read either.
    pub fn is_refused_since_start(&self, list: &ListSettings) -> bool {
        self.trouble.is_some()
            && self.stamps.is_none()
            && (self.serving.is_none() || self.is_version_of(list))
    }

    pub fn log_trouble(&self) {
        let Some(cause) = &self.trouble else { return };
        let outcome = match self.serving {
            Some(_) => "its last good index serves",
            None if self.is_awaited() => "until it loads, mail that would be blocked is deferred",
            None => "until it loads, the other lists serve without it",
        };
        tracing::error!("list {}: {cause}; {outcome}", self.name());
    }

    /// Whether it is this list, compiled from the same source in the same way.
    pub fn is_version_of(&self, list: &ListSettings) -> bool {
        (self.name(), &self.settings.source, &self.settings.compile)
            == (&list.rules.name, &list.source, &list.compile)
    }

    /// The same index under other rules.
    pub fn under(&self, settings: &ListSettings) -> Result<Self> {
        let Self { settings, serving, .. } =
            Self::new(settings, self.index().cloned(), Some(self))?;
        Ok(Self { settings, serving, ..self.clone() })
    }

    /// Keeps its settings, but takes the index of a version among the others that was read later.
    pub fn or_later(self, others: &[Self]) -> Result<Self> {
        let is_later = |it: &&Self| it.is_version_of(&self.settings) && it.read_at > self.read_at;
        others.iter().find(is_later).map(|later| later.under(&self.settings)).unwrap_or(Ok(self))
    }
}
