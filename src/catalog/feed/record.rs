//! What is known about the last good copy of a feed.

use std::path::Path;
use std::time::SystemTime;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::download::Validators;
use super::manifest::Serial;
use super::signature::Signed;
use crate::config::FeedSettings;

/// For the copy of a delta feed, of which a reader of version 1 would serve the base alone.
const VERSION: u32 = 2;

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    /// The name of the list's file. Unless the feed is a delta feed, that is its hash.
    pub content: String,
    pub entries: u64,
    #[serde(with = "humantime_serde")]
    pub fresh_at: SystemTime,
    pub validators: Validators,
    /// Of the whole URL, for which alone the validators hold.
    url_hash: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signed: Option<Signed>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delta: Option<Position>,
}

/// How far a delta feed has been followed.
#[derive(Clone, Serialize, Deserialize)]
pub struct Position {
    pub name: String,
    pub serial: Serial,
}

impl Record {
    /// For an answer that has just come, and whose list is not known yet.
    pub fn new(feed: &FeedSettings, validators: Validators, signed: Option<Signed>) -> Self {
        let (content, fresh_at, url_hash) = (String::new(), SystemTime::now(), url_hash(feed));
        Self {
            version: 1,
            content,
            entries: 0,
            fresh_at,
            validators,
            url_hash,
            signed,
            delta: None,
        }
    }

    /// For an answer that holds the same list as `old`.
    pub fn confirming(self, old: &Self) -> Self {
        let Self { version, content, entries, delta, .. } = old.clone();
        Self { version, content, entries, delta, ..self }
    }

    pub fn at(self, position: Position) -> Self {
        Self { version: VERSION, delta: Some(position), ..self }
    }

    pub fn read(path: &Path) -> Result<Option<Self>> {
        let unreadable = || format!("cannot read {}", path.display());
        let json = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            json => json.with_context(unreadable)?,
        };
        let record: Self = serde_json::from_slice(&json).with_context(unreadable)?;
        ensure!(record.version <= VERSION, "another version of bloomgate wrote {}", path.display());
        Ok(Some(record))
    }

    pub fn is_from(&self, feed: &FeedSettings) -> bool {
        self.url_hash == url_hash(feed)
    }

    /// Its signature, if that is by a key that the settings still name.
    pub fn signed_for(&self, feed: &FeedSettings) -> Option<&Signed> {
        self.signed.as_ref().filter(|signed| signed.is_trusted_by(feed))
    }

    /// Whether the settings would take this copy from the server.
    pub fn satisfies(&self, feed: &FeedSettings) -> bool {
        feed.public_keys.is_empty() || self.signed_for(feed).is_some()
    }

    pub fn serial(&self) -> Option<Serial> {
        self.delta.as_ref().map(|position| position.serial)
    }
}

fn url_hash(feed: &FeedSettings) -> u64 {
    xxh3_64(feed.url.as_str().as_bytes())
}
