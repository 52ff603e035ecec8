//! How often each list was hit since the start.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use crate::action::Action;
use crate::config::Protocol;
use crate::daemon::request::LoggedHit;
use crate::entry::Field;
use crate::parallel::lock;

/// No sender chooses any of this, so there are few kinds.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Kind {
    pub list: Arc<str>,
    pub field: Field,
    pub action: Action,
    pub outcome: &'static str,
    pub protocol: Protocol,
}

#[derive(Default)]
pub struct Hits(Mutex<HashMap<Kind, u64>>);

impl Hits {
    pub(super) fn count(&self, logged: &LoggedHit) {
        let (hit, (outcome, _)) = (&logged.finding.hit, logged.outcome());
        let (list, protocol) = (hit.citation.list.clone(), logged.info.protocol);
        let kind = Kind { list, field: hit.field, action: hit.action, outcome, protocol };
        *lock(&self.0).entry(kind).or_default() += 1;
    }

    pub(super) fn counts(&self) -> HashMap<Kind, u64> {
        lock(&self.0).clone()
    }
}
