//! What is known about the last good copy of a feed.

use std::path::Path;
use std::time::SystemTime;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::download::Validators;
use crate::config::FeedSettings;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Record {
    version: u32,
    /// The hash of the list, and the name of its file.
    pub content: String,
    pub entries: u64,
    #[serde(with = "humantime_serde")]
    pub fresh_at: SystemTime,
    pub validators: Validators,
    /// Of the whole URL, for which alone the validators hold.
    url_hash: u64,
}

impl Record {
    pub fn new(feed: &FeedSettings, content: String, entries: u64, validators: Validators) -> Self {
        let (fresh_at, url_hash) = (SystemTime::now(), url_hash(feed));
        Self { version: VERSION, content, entries, fresh_at, validators, url_hash }
    }

    pub fn read(path: &Path) -> Result<Option<Self>> {
        let unreadable = || format!("cannot read {}", path.display());
        let json = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            json => json.with_context(unreadable)?,
        };
        let record: Self = serde_json::from_slice(&json).with_context(unreadable)?;
        ensure!(record.version == VERSION, "another version of bloomgate wrote {}", path.display());
        Ok(Some(record))
    }

    pub fn is_from(&self, feed: &FeedSettings) -> bool {
        self.url_hash == url_hash(feed)
    }
}

fn url_hash(feed: &FeedSettings) -> u64 {
    xxh3_64(feed.url.as_str().as_bytes())
}
