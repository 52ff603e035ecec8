//! The settings of a list with an https source.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use url::Url;

const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

/// The keys of a `[[list]]` that only a feed may have, as written, with absolute paths.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FeedKeys {
    pub refresh: Option<String>,
    pub timeout: Option<String>,
    pub max_size: Option<String>,
    pub token_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
}

#[derive(Clone, PartialEq, Eq)]
pub struct FeedSettings {
    /// Any part but the origin may be a secret.
    pub url: Url,
    pub refresh: Duration,
    /// For a whole fetch, with its redirects.
    pub timeout: Duration,
    /// Holds both as sent and after decompression.
    pub max_size: ByteSize,
    pub token_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
}

impl FeedSettings {
    pub(super) fn new(url: &str, keys: FeedKeys) -> Result<Self> {
        let url = Url::parse(url).context("source is not a valid URL")?;
        ensure!(
            url.scheme() == "https",
            "a feed needs an https URL, since anybody on the way could change other traffic"
        );
        ensure!(
            keys.token_file.is_none() || url.username().is_empty() && url.password().is_none(),
            "the URL names a user and token_file is set; remove one of them"
        );
        let max_size = keys.max_size.as_deref().unwrap_or("1 GB");
        Ok(Self {
            url,
            refresh: duration("refresh", keys.refresh.as_deref().unwrap_or("1h"))?,
            timeout: duration("timeout", keys.timeout.as_deref().unwrap_or("5m"))?,
            max_size: max_size.parse().ok().filter(|size| *size > ByteSize(0)).with_context(
                || format!("max_size: {max_size:?} is no size; write one such as \"50 MB\""),
            )?,
            token_file: keys.token_file,
            ca_file: keys.ca_file,
        })
    }
}

fn duration(key: &str, text: &str) -> Result<Duration> {
    let is_sensible = |time: &Duration| (Duration::from_secs(1)..=YEAR).contains(time);
    humantime::parse_duration(text).ok().filter(is_sensible).with_context(|| {
        format!("{key}: {text:?} is no time between a second and a year; write one such as \"30m\"")
    })
}

/// Without any secret.
impl fmt::Display for FeedSettings {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.url.origin().ascii_serialization())
    }
}

impl fmt::Debug for FeedSettings {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
