//! Keeping a feed's token and the secret parts of its URL out of messages.

use std::cmp::Reverse;
use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use percent_encoding::percent_decode_str;

use super::manifest::MANIFEST;
use crate::config::FeedSettings;
use crate::text::decoded;

/// Shorter parts of a path or query are words such as `lists`, which messages use too.
const SHORTEST_SECRET_IN_URL: usize = 8;

pub fn read_token(path: &Path) -> Result<String> {
    let text = File::open(path)
        .map(decoded)
        .and_then(std::io::read_to_string)
        .with_context(|| format!("cannot read token_file {}", path.display()))?;
    let token = text.trim();
    ensure!(
        !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()),
        "token_file {} must hold the token and nothing else",
        path.display()
    );
    Ok(token.into())
}

/// As they stand in an `Authorization` header.
fn basic_credentials(user: &str, password: &str) -> String {
    let plain: Vec<u8> = percent_decode_str(&format!("{user}:{password}")).collect();
    data_encoding::BASE64_NOPAD.encode(&plain)
}

/// No message is built from these, but one may quote a server that repeats them.
pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn of(feed: &FeedSettings) -> Self {
        let url = &feed.url;
        let parts = url.path().split('/').chain(url.query().unwrap_or_default().split(['&', '=']));
        let written = parts
            .chain([url.username()])
            .filter(|part| part.len() >= SHORTEST_SECRET_IN_URL && *part != MANIFEST)
            .chain(url.query())
            .chain(url.password());
        let mut secrets: Vec<String> = written
            .flat_map(|part| [part.into(), percent_decode_str(part).decode_utf8_lossy().into()])
            .chain(url.password().map(|password| basic_credentials(url.username(), password)))
            .chain(feed.token_file.as_deref().and_then(|path| read_token(path).ok()))
            .filter(|secret: &String| !secret.is_empty())
            .collect();
        secrets.sort_by_key(|secret| Reverse(secret.len()));
        Self(secrets)
    }

    pub fn hide(&self, message: &str) -> String {
        crate::catalog::secrets::hide(&self.0, message)
    }
}
