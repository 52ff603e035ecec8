//! How often each list was hit, and the latest hits.

use std::collections::{HashMap, VecDeque};
use std::fmt::Display;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use serde::{Serialize, Serializer};

use crate::action::Action;
use crate::config::Protocol;
use crate::daemon::request::LoggedHit;
use crate::entry::Field;
use crate::parallel::lock;
use crate::verdict::{Citation, Origin, Reference};

const KEPT_HITS: usize = 1000;
/// Of each text that a sender chooses.
const KEPT_BYTES: usize = 400;

/// No sender chooses any of this, so there are few kinds.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Kind {
    pub list: Arc<str>,
    pub field: Field,
    pub action: Action,
    pub outcome: &'static str,
    pub protocol: Protocol,
}

#[derive(Serialize)]
pub struct RecentHit {
    #[serde(with = "humantime_serde")]
    at: SystemTime,
    field: Field,
    address: String,
    matched: Option<String>,
    #[serde(serialize_with = "as_text")]
    found_in: Origin,
    recipient: Option<String>,
    client: Option<IpAddr>,
    action: Action,
    outcome: &'static str,
    #[serde(flatten)]
    citation: Citation,
    /// The entry that allowed the address, or ended the search.
    by: Option<Citation>,
    protocol: Protocol,
    #[serde(serialize_with = "as_text")]
    reference: Reference,
}

fn as_text<S: Serializer>(value: &impl Display, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(value)
}

#[derive(Default)]
pub struct Hits(Mutex<State>);

#[derive(Default)]
struct State {
    counts: HashMap<Kind, u64>,
    /// The newest first.
    recent: VecDeque<Arc<RecentHit>>,
}

fn shortened(text: String) -> String {
    if text.len() <= KEPT_BYTES {
        return text;
    }
    // The domain is at the end.
    let start = &text[..text.floor_char_boundary(KEPT_BYTES / 2)];
    format!("{start}…{}", &text[text.ceil_char_boundary(text.len() - KEPT_BYTES / 2)..])
}

impl RecentHit {
    fn of(logged: &LoggedHit) -> Self {
        let (info, hit) = (logged.info, &logged.finding.hit);
        let (outcome, by) = logged.outcome();
        Self {
            at: SystemTime::now(),
            field: hit.field,
            address: shortened(hit.value.clone()),
            matched: hit.matched.clone(),
            found_in: hit.origin.clone(),
            recipient: info.recipient().map(shortened),
            client: info.client,
            action: hit.action,
            outcome,
            citation: hit.citation.clone(),
            by: by.cloned(),
            protocol: info.protocol,
            reference: info.reference,
        }
    }

    fn mentions(&self, lower_case: &str) -> bool {
        let Self { address, citation, reference, recipient, client, matched, .. } = self;
        let client = client.map(|address| address.to_string());
        [address, &*citation.list, &citation.entry, &reference.to_string()]
            .into_iter()
            .chain([recipient, &client, matched].into_iter().filter_map(Option::as_deref))
            .any(|text| text.to_lowercase().contains(lower_case))
    }
}

impl Hits {
    pub(super) fn count(&self, logged: &LoggedHit) {
        let (hit, (outcome, _)) = (&logged.finding.hit, logged.outcome());
        let (list, protocol) = (hit.citation.list.clone(), logged.info.protocol);
        let kind = Kind { list, field: hit.field, action: hit.action, outcome, protocol };
        *lock(&self.0).counts.entry(kind).or_default() += 1;
    }

    pub(super) fn record(&self, logged: &LoggedHit) {
        self.count(logged);
        let hit = Arc::new(RecentHit::of(logged));
        let mut state = lock(&self.0);
        state.recent.truncate(KEPT_HITS - 1);
        state.recent.push_front(hit);
    }

    pub(super) fn counts(&self) -> HashMap<Kind, u64> {
        lock(&self.0).counts.clone()
    }

    /// The newest first.
    pub fn recent(&self, search: &str, limit: usize) -> Vec<Arc<RecentHit>> {
        // Mail must not wait for the search.
        let all = lock(&self.0).recent.clone();
        let search = search.trim().to_lowercase();
        all.into_iter().filter(|hit| hit.mentions(&search)).take(limit).collect()
    }
}
