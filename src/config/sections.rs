//! The `[live]`, `[history]`, `[http]` and `[log]` sections.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use serde::Deserialize;

use super::checks::{MAX_KEEP, check_headers, choice};
use crate::address::Key;
use crate::engine::{ListKind, ListRules};
use crate::history::Limits;
use crate::live::{FleetOptions, FleetUrl, LIVE_LIST, LiveOptions};

const DEFAULT_RECIPIENT_QUOTA: usize = 1000;
const DEFAULT_HISTORY_KEEP: Duration = Duration::from_hours(365 * 24);
const LEAST_HISTORY_SIZE: ByteSize = ByteSize::mb(1);

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LiveSettings {
    headers: Option<Vec<Arc<str>>>,
    recipient_quota: Option<usize>,
    #[serde(with = "humantime_serde")]
    history_keep: Option<Duration>,
    fleet: Option<FleetUrl>,
    password_file: Option<PathBuf>,
    sentinel_user: Option<String>,
    sentinel_password_file: Option<PathBuf>,
    ca_file: Option<PathBuf>,
    cert_file: Option<PathBuf>,
    key_file: Option<PathBuf>,
}

impl LiveSettings {
    /// Checks the section and makes its paths absolute.
    pub(super) fn complete(&mut self, base: &Path) -> Result<()> {
        check_headers(self.headers.as_deref())?;
        ensure!(
            self.cert_file.is_some() == self.key_file.is_some(),
            "cert_file and key_file go together; set both or neither"
        );
        ensure!(
            self.sentinel_user.is_none() || self.sentinel_password_file.is_some(),
            "sentinel_user needs a password; set sentinel_password_file too"
        );
        if let Some(url) = &self.fleet {
            ensure!(
                url.has_tls() || self.ca_file.is_none() && self.cert_file.is_none(),
                "ca_file and cert_file are for TLS; start fleet with rediss:// or remove them"
            );
            ensure!(
                !url.has_password() || self.password_file.is_none(),
                "fleet holds a password and password_file names another; remove one"
            );
        }
        let Self { password_file, sentinel_password_file, ca_file, cert_file, key_file, .. } = self;
        let files = [password_file, sentinel_password_file, ca_file, cert_file, key_file];
        files.into_iter().flatten().for_each(|path| *path = base.join(&path));
        Ok(())
    }

    /// How many entries a control panel may give one recipient.
    pub fn recipient_quota(&self) -> usize {
        self.recipient_quota.unwrap_or(DEFAULT_RECIPIENT_QUOTA)
    }

    pub(super) fn options(&self, state_dir: &Path, sha1_keys: bool) -> LiveOptions {
        let live = self.clone();
        LiveOptions {
            state_dir: state_dir.into(),
            sha1_keys,
            history_keep: live.history_keep.unwrap_or(DEFAULT_HISTORY_KEEP),
            fleet: live.fleet.map(|url| FleetOptions {
                url,
                password_file: live.password_file,
                sentinel_user: live.sentinel_user,
                sentinel_password_file: live.sentinel_password_file,
                ca_file: live.ca_file,
                identity: live.cert_file.zip(live.key_file),
            }),
        }
    }

    /// The rules of the list `live`.
    pub fn rules(&self) -> ListRules {
        ListRules { headers: self.headers.clone(), ..ListRules::new(LIVE_LIST, ListKind::Block) }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HistorySection {
    keep: Option<String>,
    max_size: Option<String>,
}

impl HistorySection {
    pub fn into_limits(self) -> Result<Limits> {
        let keep = self.keep.as_deref().unwrap_or("30d");
        let max_size = self.max_size.as_deref().unwrap_or("1 GB");
        let time = humantime::parse_duration(keep).ok().filter(|time| *time <= MAX_KEEP);
        let size = max_size.parse::<ByteSize>().ok().filter(|size| *size >= LEAST_HISTORY_SIZE);
        Ok(Limits {
            keep: time.with_context(|| {
                format!(
                    "keep: {keep:?} is no time of up to ten years; write one such as \"30d\", or \"0s\" to keep none"
                )
            })?,
            max_bytes: size.map(|size| size.0).with_context(|| {
                format!("max_size: {max_size:?} is no size of 1 MB or more; write one such as \"500 MB\"")
            })?,
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HttpSettings {
    /// The dotted names under which callers without a token reach the daemon.
    pub hosts: Vec<String>,
}

impl HttpSettings {
    /// Checks the section, and spells its names as a `Host` header does.
    pub(super) fn complete(&mut self) -> Result<()> {
        for host in &mut self.hosts {
            let name = Key::domain(host.trim()).ok().with_context(|| {
                format!("hosts: {host:?}: write a name such as mail.example.org, with no port")
            })?;
            *host = name.to_string();
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LogSettings {
    #[serde(deserialize_with = "choice")]
    pub format: LogFormat,
    #[serde(deserialize_with = "choice")]
    pub level: LogLevel,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
    Journald,
}

/// The least important lines that are written. Hits are `info`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    #[serde(alias = "warning")]
    Warn,
    /// Also written as `debug`, which released manuals name.
    #[default]
    #[serde(alias = "debug")]
    Info,
}
