//! The `[learn]` section.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::Settings;
use super::checks::MAX_KEEP;
use crate::action::Action;
use crate::engine::{List, ListError, ListKind, ListRules};
use crate::learn::Site;
use crate::live::{LEARNED_LIST, MemTable};

#[derive(Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LearnSection {
    action: Option<String>,
    keep: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct LearnSettings {
    pub action: Action,
    pub keep: Duration,
}

impl LearnSection {
    pub fn into_settings(self) -> Result<LearnSettings> {
        let (action, keep) =
            (self.action.unwrap_or("tag".into()), self.keep.unwrap_or("90d".into()));
        // The other actions hit a whole message, and an entry may be learned for one recipient.
        let choices = [Action::Tag, Action::Reject, Action::Log];
        let action = (choices.into_iter().find(|it| it.name() == action))
            .with_context(|| format!("action: {action:?}: write \"tag\", \"reject\" or \"log\""))?;
        let time = humantime::parse_duration(&keep).unwrap_or_default();
        ensure!(
            !time.is_zero() && time <= MAX_KEEP,
            "keep: {keep:?} is no time above zero and up to ten years; write one such as \"90d\""
        );
        Ok(LearnSettings { action, keep: time })
    }
}

impl Settings {
    /// Builds the list `learned`. `None` while it is empty, so that it costs no milter event.
    pub fn learned_list(&self, live: &MemTable) -> Result<Option<List>, ListError> {
        let rules = ListRules {
            action: self.learn.action,
            ..ListRules::new(LEARNED_LIST, ListKind::Block)
        };
        live.learned().map(|table| List::new(rules, Arc::clone(table) as _, None)).transpose()
    }

    /// What learning needs to know about the site. `domains` are those of its aliases and
    /// mailboxes.
    pub fn site_for_learning<'a>(&'a self, domains: &'a HashSet<String>) -> Site<'a> {
        let (keep, quota) = (self.learn.keep, self.live.recipient_quota());
        Site { rules: &self.site, guard: &self.guard, domains, keep, quota }
    }
}
