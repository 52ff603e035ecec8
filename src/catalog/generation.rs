//! What a request is judged against.

use std::sync::Arc;

use arc_swap::ArcSwap;

use super::Shelf;
use crate::config::Settings;
use crate::engine::{List, ListSet};

/// Settings and lists that belong together. A message is judged against one of these.
pub struct Generation {
    pub settings: Arc<Settings>,
    pub lists: ListSet,
    /// Keeps the catalog from letting go of the lists, which would leave it to a request to free
    /// them. It is dropped after `lists`.
    _shelf: Arc<Shelf>,
}

impl Generation {
    pub(super) fn new(shelf: &Arc<Shelf>, live: Option<&List>) -> Arc<Self> {
        let lists = live.map_or_else(|| shelf.set.clone(), |live| shelf.set.with(live.clone()));
        Arc::new(Self { settings: shelf.settings.clone(), lists, _shelf: shelf.clone() })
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
        let (now, before) = (next.lists.needs(), last.lists.needs());
        if now.helo && !before.helo
            || now.signatures && !before.signatures
            || now.stage() > before.stage()
        {
            return Self::starting_with(next);
        }
        self.0.store(next);
        self
    }
}
