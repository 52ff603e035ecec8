//! The `[dns]` section.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hickory_proto::rr::Name;

use super::checks::parse_each;
use super::{ListenSettings, Protocol};
use crate::address::{Address, Key};
use crate::protocol::dns::Zone;

/// Resolvers keep nothing for longer.
const MAX_TTL: Duration = Duration::from_hours(7 * 24);

#[derive(Clone, Debug, PartialEq, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DnsSettings {
    zone: Option<String>,
    /// Whether questions about SHA-1 hashes are answered. Mailboxes are then filed under theirs too.
    pub sha1: bool,
    #[serde(with = "humantime_serde")]
    ttl: Duration,
    name_servers: Vec<String>,
    contact: Option<String>,
    #[serde(skip)]
    pub served: Option<Zone>,
}

impl Default for DnsSettings {
    fn default() -> Self {
        Self {
            zone: None,
            sha1: false,
            ttl: Duration::from_mins(1),
            name_servers: vec!["localhost".into()],
            contact: None,
            served: None,
        }
    }
}

impl DnsSettings {
    pub(super) fn complete(&mut self, listen: &ListenSettings) -> Result<()> {
        ensure!(
            self.zone.is_some() || listen.endpoints(Protocol::Dns).is_empty(),
            "a DNS socket needs a zone; add zone = \"bl.example.org\", or give --zone"
        );
        self.served = self.zone.as_ref().map(|zone| self.to_zone(zone)).transpose()?;
        Ok(())
    }

    fn to_zone(&self, zone: &str) -> Result<Zone> {
        let apex = name(zone).with_context(|| format!("zone: {zone:?}"))?;
        let name_server = |text: &str| {
            let server = name(text)?;
            ensure!(!apex.zone_of(&server), "it would have no address; use a name outside {zone}");
            Ok(server)
        };
        let name_servers = parse_each("name_servers", &self.name_servers, name_server)?;
        let contact = match &self.contact {
            Some(text) => mailbox(text).with_context(|| format!("contact: {text:?}"))?,
            None => apex.prepend_label("hostmaster")?,
        };
        ensure!(self.ttl <= MAX_TTL, "ttl must be a week or less");
        Zone::new(&apex, &name_servers, contact, self.ttl.as_secs() as u32)
            .context("name_servers is empty; name one, or leave the key out")
    }
}

fn name(text: &str) -> Result<Name> {
    Ok(Name::from_labels(Key::domain(text.trim())?.as_str().split('.').map(str::as_bytes))?)
}

/// In a SOA record the local part is the first label, dots and all.
fn mailbox(text: &str) -> Result<Name> {
    let address = Address::parse(text.trim());
    let parts = address.parsed().rsplit_once('@').filter(|(_, domain)| !domain.is_empty());
    let (local, domain) = parts.context("write an address such as hostmaster@example.org")?;
    Ok(name(domain)?.prepend_label(local.as_bytes())?)
}
