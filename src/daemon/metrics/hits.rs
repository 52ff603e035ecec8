//! How often each list was hit, and the latest hits.

use std::collections::{HashMap, VecDeque};
use std::fmt::Display;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use serde::{Serialize, Serializer};

use crate::action::Action;
use crate::config::Protocol;
use crate::daemon::report::Sighting;
use crate::parallel::lock;
use crate::verdict::{Citation, Origin, Reference};

const KEPT_HITS: usize = 1000;
/// Of each text that a sender chooses.
const KEPT_BYTES: usize = 400;

/// No sender chooses any of this, so there are few kinds.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Kind {
    pub list: Arc<str>,
    pub action: Action,
    pub outcome: &'static str,
    pub protocol: Protocol,
}

#[derive(Serialize)]
pub struct RecentHit {
    #[serde(with = "humantime_serde")]
    at: SystemTime,
    address: String,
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
    fn of(sighting: &Sighting) -> Self {
        let (inquiry, hit) = (sighting.inquiry, &sighting.finding.hit);
        let (outcome, by) = sighting.outcome();
        Self {
            at: SystemTime::now(),
            address: shortened(hit.address.clone()),
            found_in: hit.origin.clone(),
            recipient: inquiry.recipient().map(shortened),
            client: inquiry.client,
            action: hit.action,
            outcome,
            citation: hit.citation.clone(),
            by: by.cloned(),
            protocol: inquiry.protocol,
            reference: inquiry.reference,
        }
    }

    fn mentions(&self, lower_case: &str) -> bool {
        let Self { address, citation, reference, recipient, .. } = self;
        [address, &*citation.list, &citation.entry, &reference.to_string()]
            .into_iter()
            .chain(recipient.as_deref())
            .any(|text| text.to_lowercase().contains(lower_case))
    }
}

impl Hits {
    pub(super) fn count(&self, sighting: &Sighting) {
        let (hit, (outcome, _)) = (&sighting.finding.hit, sighting.outcome());
        let (list, protocol) = (hit.citation.list.clone(), sighting.inquiry.protocol);
        let kind = Kind { list, action: hit.action, outcome, protocol };
        *lock(&self.0).counts.entry(kind).or_default() += 1;
    }

    pub(super) fn record(&self, sighting: &Sighting) {
        self.count(sighting);
        let hit = Arc::new(RecentHit::of(sighting));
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
