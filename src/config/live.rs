//! The `[live]` section.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::Settings;
use super::checks::check_headers;
use crate::engine::{ListKind, ListRules};
use crate::live::{FleetOptions, FleetUrl, Options};

pub use crate::live::LIVE_LIST;
const RECIPIENT_QUOTA: usize = 1000;
const HISTORY_KEEP: Duration = Duration::from_hours(365 * 24);

#[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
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
        self.recipient_quota.unwrap_or(RECIPIENT_QUOTA)
    }

    pub fn rules(&self) -> ListRules {
        ListRules { headers: self.headers.clone(), ..ListRules::new(LIVE_LIST, ListKind::Block) }
    }
}

impl Settings {
    pub fn live_options(&self) -> Options {
        let live = self.live.clone();
        Options {
            state_dir: self.state_dir.clone(),
            sha1_keys: self.dns.sha1,
            history_keep: live.history_keep.unwrap_or(HISTORY_KEEP),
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
}
