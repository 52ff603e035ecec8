//! The settings as they are written, and their checks.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::checks::{check_header_name, check_headers, choice, parse_each};
use super::dns::{DnsSection, ZoneSection};
use super::learn::LearnSection;
use super::list::{ListDefaults, ListSection, name_each};
use super::recipients::RecipientsSection;
use super::sections::HistorySection;
use super::{HttpSettings, ListenSettings, LiveSettings, LogSettings, Settings};
use crate::address::Key;
use crate::compile::guard::Guard;
use crate::engine::{Exemptions, OnError, SiteRules};
use crate::entry::{Conditions, Field, Target};
use crate::filter::{FilterKind, FilterSpec};
use crate::verify::Verifier;

pub const DEFAULT_TAG_HEADER: &str = "X-Bloomgate";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SettingsFile {
    pub state_dir: Option<PathBuf>,
    headers: Option<Vec<Arc<str>>>,
    relays: Option<Vec<String>>,
    #[serde(deserialize_with = "choice")]
    on_error: OnError,
    dry_run: bool,
    watch: Option<bool>,
    tag_header: Option<String>,
    protect: Vec<String>,
    #[serde(deserialize_with = "choice")]
    filter: FilterKind,
    false_positive_rate: Option<f64>,
    exempt: ExemptSection,
    recipients: RecipientsSection,
    pub list: Vec<ListSection>,
    listen: ListenSettings,
    log: LogSettings,
    dns: DnsSection,
    zone: Vec<ZoneSection>,
    http: HttpSettings,
    live: LiveSettings,
    learn: LearnSection,
    history: HistorySection,
    verify: VerifySection,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct VerifySection {
    resolver: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ExemptSection {
    authenticated: Option<bool>,
    recipients: Option<Vec<String>>,
    networks: Vec<String>,
}

impl SettingsFile {
    pub fn into_settings(
        mut self,
        file: Option<PathBuf>,
        default_state_dir: PathBuf,
    ) -> Result<Settings> {
        let base = match file.as_deref().and_then(Path::parent) {
            Some(folder) => folder.to_owned(),
            None => std::env::current_dir()?,
        };
        let tag_header = self.tag_header.unwrap_or(DEFAULT_TAG_HEADER.into());
        check_header_name(&tag_header).context("tag_header")?;
        let site = SiteRules {
            headers: self.headers.unwrap_or(SiteRules::default().headers),
            relays: match &self.relays {
                Some(texts) => parse_each("relays", texts, |text| Ok(text.parse()?))?,
                None => SiteRules::default().relays,
            },
            exempt: self.exempt.into_exemptions()?,
            recipients: self.recipients.rules().context("[recipients]")?,
            on_error: self.on_error,
            dry_run: self.dry_run,
        };
        check_headers(Some(&site.headers))?;
        let (mut protect, mut protect_networks) = (Vec::new(), Vec::new());
        parse_each("protect", &self.protect, |text| {
            match Target::parse_as(Field::Client, text)? {
                Target::Network(network) => protect_networks.push(network),
                _ => protect.push(Key::domain(text)?.into_owned()),
            }
            Ok(())
        })?;
        let exempt = site.exempt.networks.iter().map(|&network| network.into());
        let guard = Guard::new(
            &protect,
            exempt.chain(protect_networks.iter().chain(&site.relays).copied()),
        );
        self.listen.complete(&base).context("[listen]")?;
        self.http.complete().context("[http]")?;
        self.live.complete(&base).context("[live]")?;

        let filter =
            FilterSpec { kind: self.filter, false_positive_rate: self.false_positive_rate };
        let defaults = ListDefaults {
            base: &base,
            filter,
            protect: &protect,
            guard: &guard,
            sha1_keys: self.dns.sha1,
        };
        let lists = name_each(self.list)?
            .into_iter()
            .map(|(name, list)| {
                list.into_settings(&name, &defaults).with_context(|| format!("list {name}"))
            })
            .collect::<Result<Vec<_>>>()?;
        Ok(Settings {
            aliases: self.recipients.aliases(&base, &lists).context("[recipients]")?,
            mailboxes: self.recipients.mailboxes(&base, &lists).context("[recipients]")?,
            dns: self.dns.into_settings(self.zone, &lists, &self.listen)?,
            state_dir: base.join(self.state_dir.unwrap_or(default_state_dir)),
            file,
            has_blank_file: false,
            site,
            lists,
            protect,
            protect_networks,
            guard,
            tag_header,
            watch: self.watch.unwrap_or(true),
            listen: self.listen,
            log: self.log,
            http: self.http,
            live: self.live,
            learn: self.learn.into_settings().context("[learn]")?,
            history: self.history.into_limits().context("[history]")?,
            verifier: self.verify.into_verifier()?,
        })
    }
}

impl VerifySection {
    fn into_verifier(self) -> Result<Verifier> {
        let parse = |text: String| {
            let address = text.parse().or_else(|_| text.parse().map(|ip| SocketAddr::new(ip, 53)));
            address.ok().with_context(|| {
                format!(
                    "verify.resolver: {text:?} is no IP address; write one such as 127.0.0.1:53"
                )
            })
        };
        Ok(Verifier::new(self.resolver.map(parse).transpose()?))
    }
}

impl ExemptSection {
    fn into_exemptions(self) -> Result<Exemptions> {
        let defaults = Exemptions::default();
        let recipient = |text: &str| {
            let key = if text.ends_with('@') {
                Key::parse(text)?
            } else {
                Conditions::parse_recipient(text)?
            };
            ensure!(
                key.as_str().contains(['@', '.']),
                "write `{text}@` for that mailbox at every domain"
            );
            Ok(key.into_owned())
        };
        let network = |text: &str| {
            Conditions::parse_client(text)
                .ok()
                .context("write an IP address or a CIDR range such as 192.0.2.0/24")
        };
        Ok(Exemptions {
            authenticated: self.authenticated.unwrap_or(defaults.authenticated),
            recipients: match &self.recipients {
                Some(texts) => parse_each("exempt.recipients", texts, recipient)?,
                None => defaults.recipients,
            },
            networks: parse_each("exempt.networks", &self.networks, network)?,
        })
    }
}
