//! The settings of a list with an https source.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use url::Url;

/// The keys of a `[[list]]` that only a feed may have, as written, with absolute paths.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FeedKeys {
    pub refresh: Option<String>,
    pub timeout: Option<String>,
    pub max_size: Option<String>,
    pub token_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FeedSettings {
    pub url: Url,
    pub keys: FeedKeys,
}

impl FeedSettings {
    pub fn new(url: &str, keys: FeedKeys) -> Result<Self> {
        let url = Url::parse(url)?;
        ensure!(url.scheme() == "https", "a feed needs an https URL");
        Ok(Self { url, keys })
    }
}

/// Without any secret.
impl fmt::Display for FeedSettings {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.url.origin().ascii_serialization())
    }
}
