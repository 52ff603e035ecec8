//! Lists that are fetched over https.

use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::Catalog;
use super::cache::Cache;
use crate::config::ListSettings;
use crate::index::Index;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FeedStatus {
    /// When the server last confirmed or replaced the copy that serves.
    #[serde(with = "humantime_serde")]
    pub fresh_at: Option<SystemTime>,
    /// Whether that is too long ago for its `refresh`.
    pub is_stale: bool,
    pub last_error: Option<String>,
}

/// What is known about each feed's fetches.
#[derive(Default)]
pub struct Feeds {}

impl Feeds {
    /// Nothing for a local list.
    pub(super) fn status(&self, _list: &ListSettings) -> Option<FeedStatus> {
        None
    }
}

/// The copy on disk, without touching the network.
pub(super) fn last_good_copy(
    _list: &ListSettings,
    _cache: &Cache,
) -> anyhow::Result<Option<Index>> {
    Ok(None)
}

/// Refreshes the feeds of `catalog.current().settings`, and hands each good copy to
/// `Catalog::replace_index`.
pub(super) fn spawn(_catalog: Arc<Catalog>) -> std::io::Result<()> {
    Ok(())
}
