//! What a request is judged against.

use std::sync::Arc;

use arc_swap::ArcSwap;

use super::Shelf;
use crate::action::Action;
use crate::config::Settings;
use crate::decision::{List, Rulebook};

/// Settings and lists that belong together. A message is judged against one of these.
pub struct Generation {
    pub settings: Arc<Settings>,
    pub rulebook: Rulebook,
    /// Keeps the catalog from letting go of the lists, which would leave it to a request to free
    /// them. It is dropped after the rulebook.
    _shelf: Arc<Shelf>,
}

impl Generation {
    pub(super) fn new(shelf: &Arc<Shelf>, live: Option<&List>) -> Arc<Self> {
        let lists = &shelf.rulebook;
        let rulebook = live.map_or_else(|| lists.clone(), |live| lists.with(live.clone()));
        Arc::new(Self { settings: shelf.settings.clone(), rulebook, _shelf: shelf.clone() })
    }

    pub fn needs_helo(&self) -> bool {
        self.rulebook.needs().helo
    }

    pub fn needs_headers(&self) -> bool {
        let needs = self.rulebook.needs();
        // Forged tags are found among the headers.
        !needs.headers.is_empty() || needs.actions.contains(&Action::Tag)
    }
}

/// Follows the catalog for as long as no set needs more of a message than the one before it.
///
/// A connection that has waived parts of its messages can always fall back on this, and so need
/// not keep old lists in memory while it is idle.
pub struct Series(ArcSwap<Generation>);

impl Series {
    pub(super) fn starting_with(first: Arc<Generation>) -> Arc<Self> {
        Arc::new(Self(ArcSwap::new(first)))
    }

    pub fn latest(&self) -> Arc<Generation> {
        self.0.load_full()
    }

    /// This series, or a new one if `next` needs more.
    pub(super) fn continued(self: Arc<Self>, next: Arc<Generation>) -> Arc<Self> {
        let last = self.latest();
        if next.needs_helo() && !last.needs_helo() || next.needs_headers() && !last.needs_headers()
        {
            return Self::starting_with(next);
        }
        self.0.store(next);
        self
    }
}
