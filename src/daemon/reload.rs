//! Loading the settings and lists again, for SIGHUP and `bloomgate reload`.

use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::net::{AccessControl, Listener};
use super::{Shared, log, systemd};
use crate::config::{ListenSettings, Protocol, Settings, SettingsLoader};
use crate::parallel::lock;

#[derive(Debug, Serialize, Deserialize)]
pub struct Reloaded {
    /// Such as `2 lists, 1500 entries`.
    pub summary: String,
    /// Skipped lines, and changes that need a restart.
    pub warnings: Vec<String>,
    /// Why some lists were left as they were.
    #[serde(default)]
    pub refusals: Vec<String>,
}

pub struct Reloader {
    pub shared: Arc<Shared>,
    pub sockets: Vec<(Protocol, String)>,
    loader: SettingsLoader,
    at_start: Arc<Settings>,
    access_controls: Vec<Arc<AccessControl>>,
    one_at_a_time: Mutex<()>,
}

impl Reloader {
    pub fn new(
        loader: SettingsLoader,
        shared: Arc<Shared>,
        listeners: &[(Protocol, Listener)],
    ) -> Self {
        let access_controls = listeners.iter().map(|(_, listener)| listener.access()).collect();
        let streams = listeners.iter().filter(|(_, listener)| !listener.is_udp());
        let sockets = streams.map(|(protocol, it)| (*protocol, it.to_string())).collect();
        let at_start = shared.catalog.settings();
        Self { shared, sockets, loader, at_start, access_controls, one_at_a_time: Mutex::default() }
    }

    /// Reloads, and blocks until the new settings and lists serve. A failure changes nothing.
    pub fn reload(&self) -> Result<Reloaded> {
        let _turn = lock(&self.one_at_a_time);
        systemd::reloading();
        let result = systemd::with_extended_timeout(|| self.swap());
        self.shared.catalog.note_reload(result.as_ref().err());
        match result {
            Ok(mut warnings) => {
                warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
                let mut refusals = Vec::new();
                for list in self.shared.catalog.status().lists {
                    if let Some(trouble) = list.error.as_ref().and_then(|_| list.trouble()) {
                        tracing::error!("{trouble}");
                        refusals.push(trouble);
                    }
                    warnings.extend(list.skipped.messages().map(|line| format!("skipped {line}")));
                }
                Ok(Reloaded { summary: self.announce("reloaded"), warnings, refusals })
            }
            Err(error) => {
                let error = error.context("reload failed, and the old lists keep serving");
                tracing::error!("{error:#}");
                systemd::ready("the last reload failed; see `bloomgate status`");
                Err(error)
            }
        }
    }

    /// Sends a summary of the lists to the log and to systemd, and returns the summary.
    pub fn announce(&self, event: &str) -> String {
        let lists = self.shared.catalog.status().lists;
        let entries: u64 = lists.iter().map(|list| list.entries).sum();
        let mut summary = format!(
            "{} {}, {entries} {}",
            lists.len(),
            if lists.len() == 1 { "list" } else { "lists" },
            if entries == 1 { "entry" } else { "entries" }
        );
        if let live @ 1.. = self.shared.live.status().entries {
            summary += &format!(", and {live} live");
        }
        tracing::info!("{event}: {summary}");
        systemd::ready(&summary);
        summary
    }

    fn swap(&self) -> Result<Vec<String>> {
        let mut settings = self.loader.load()?;
        settings.check_not_emptied(Some(&self.shared.catalog.settings()))?;
        super::dns::fit_zones(&mut settings, &self.access_controls)?;
        ensure!(
            settings.state_dir == self.at_start.state_dir,
            "state_dir has changed, which needs a restart"
        );
        let all_rules: Vec<_> = self
            .access_controls
            .iter()
            .map(|access| access.prepare(&settings.listen))
            .collect::<Result<_>>()?;
        let (warnings, level) = (self.restart_warnings(&settings), settings.log.level);
        let apply_tokens = self.shared.http.prepare_tokens(&settings.state_dir)?;
        self.shared.catalog.reload(settings)?;
        // From here on nothing may fail.
        apply_tokens();
        self.access_controls.iter().zip(all_rules).for_each(|(access, rules)| access.apply(rules));
        log::set_level(level);
        self.shared.live.follow_settings();
        Ok(warnings)
    }

    /// A warning for each changed setting that only a restart puts in force.
    fn restart_warnings(&self, new: &Settings) -> Vec<String> {
        let old = &self.at_start;
        let sockets = |listen: &ListenSettings| -> Vec<_> {
            listen.all().map(|(protocol, endpoint)| (protocol, endpoint.socket.clone())).collect()
        };
        let (before, after) = (&old.listen, &new.listen);
        [
            ("the sockets in [listen]", sockets(before) != sockets(after)),
            ("listen.owner", before.owner != after.owner),
            ("listen.group", before.group != after.group),
            ("listen.mode", before.mode != after.mode),
            ("listen.max_connections", before.max_connections != after.max_connections),
            ("listen.idle_timeout", before.idle_timeout != after.idle_timeout),
            ("log.format", old.log.format != new.log.format),
            ("the fleet in [live]", old.live_options().fleet != new.live_options().fleet),
        ]
        .into_iter()
        .filter(|(_, has_changed)| *has_changed)
        .map(|(what, _)| format!("the change to {what} needs a restart; all else is in force"))
        .collect()
    }
}
