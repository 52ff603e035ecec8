//! The `[dns]` section and the `[[zone]]` sections.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use hickory_proto::rr::Name;
use serde::Deserialize;

use super::checks::{choices, one_or_several, parse_each};
use super::{LIVE_LIST, ListSettings, ListenSettings, Network, Protocol};
use crate::address::{Address, Key};
use crate::engine::ListKind;
use crate::entry::{Field, FieldSet};

/// The longest TTL. Resolvers cache nothing for longer.
const MAX_TTL: Duration = Duration::from_hours(7 * 24);
const DEFAULT_TTL: Duration = Duration::from_mins(1);
/// The fields whose entries name hosts or addresses.
const DNS_FIELDS: FieldSet =
    FieldSet::of(Field::Sender).with(Field::Client).with(Field::Helo).with(Field::Link);
const NEEDS_ZONE: &str =
    "a DNS socket needs a zone; add a [[zone]] with name and lists, or give --zone";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DnsSection {
    zone: Option<String>,
    pub sha1: bool,
    #[serde(with = "humantime_serde")]
    ttl: Option<Duration>,
    name_servers: Option<Vec<String>>,
    contact: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ZoneSection {
    name: String,
    #[serde(deserialize_with = "one_or_several")]
    lists: Vec<String>,
    #[serde(deserialize_with = "choices")]
    field: FieldSet,
    allow_from: Option<Vec<Network>>,
    #[serde(with = "humantime_serde")]
    ttl: Option<Duration>,
    name_servers: Option<Vec<String>>,
    contact: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct DnsSettings {
    /// Whether questions about SHA-1 hashes are answered. Mailboxes are then filed under theirs too.
    pub sha1: bool,
    pub zones: Vec<ZoneSettings>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ZoneSettings {
    /// The zone's canonical name, without a final dot.
    pub name: Arc<str>,
    pub apex: Name,
    /// `None` for all lists and the live entries, which only this host may ask about.
    pub lists: Option<Vec<Arc<str>>>,
    /// The fields whose entries answer for a name or a hash.
    pub name_fields: FieldSet,
    /// The fields whose entries answer for an IP address.
    pub address_fields: FieldSet,
    /// `None` admits everybody whom the socket admits.
    pub allow_from: Option<Vec<Network>>,
    pub ttl: u32,
    /// The NS records. If set, they outrank those of a zone file.
    pub name_servers: Option<Vec<Name>>,
    /// The mailbox in the SOA record. If set, it outranks that of a zone file.
    pub contact: Option<Name>,
}

impl ZoneSettings {
    /// Whether the peer may ask. A peer on a Unix socket has no address, and is left to the
    /// socket's mode.
    #[inline]
    pub fn admits(&self, peer: Option<IpAddr>) -> bool {
        self.allow_from.as_ref().zip(peer).is_none_or(|(all, peer)| Network::any_holds(all, peer))
    }
}

impl DnsSection {
    pub(super) fn into_settings(
        self,
        sections: Vec<ZoneSection>,
        lists: &[ListSettings],
        listen: &ListenSettings,
    ) -> Result<DnsSettings> {
        let mut zones = Vec::new();
        if let Some(name) = self.zone.clone() {
            let zone = self.to_zone(&ZoneSection { name, ..Default::default() }, "zone");
            zones.push(zone.context("[dns]")?);
        }
        for (number, section) in (1..).zip(&sections) {
            ensure!(
                !section.name.is_empty(),
                "[[zone]] number {number} has no name; add name = \"bl.example.org\""
            );
            let zone = self.to_zone(section, "name").and_then(|zone| section.publish(zone, lists));
            let zone = zone.with_context(|| format!("zone {}", section.name))?;
            ensure!(
                zones.iter().all(|other: &ZoneSettings| other.name != zone.name),
                "the zone {} is named twice; keep one [[zone]], with all its lists",
                zone.name
            );
            zones.push(zone);
        }
        ensure!(!zones.is_empty() || listen.endpoints(Protocol::Dns).is_empty(), NEEDS_ZONE);
        for name in lists.iter().filter(|it| it.rules.is_dns_only).map(|it| &it.rules.name) {
            ensure!(
                zones.iter().any(|zone| zone.lists.as_ref().is_none_or(|own| own.contains(name))),
                "list {name} has dns_only, but is in no zone; add it to the lists of a [[zone]]"
            );
        }
        Ok(DnsSettings { sha1: self.sha1, zones })
    }

    /// Builds a zone that answers for all senders and client addresses. `key` is the setting that
    /// holds its name.
    fn to_zone(&self, own: &ZoneSection, key: &str) -> Result<ZoneSettings> {
        let zone = &own.name;
        let apex = name(zone).with_context(|| format!("{key}: {zone:?}"))?;
        let name_server = |text: &str| {
            let server = name(text)?;
            ensure!(!apex.zone_of(&server), "it would have no address; use a name outside {zone}");
            Ok(server)
        };
        let name_servers = own.name_servers.as_ref().or(self.name_servers.as_ref()).map(|texts| {
            ensure!(!texts.is_empty(), "name_servers is empty; name one, or leave the key out");
            parse_each("name_servers", texts, name_server)
        });
        let contact = (own.contact.as_ref().or(self.contact.as_ref()))
            .map(|text| mailbox(text).with_context(|| format!("contact: {text:?}")));
        let ttl = own.ttl.or(self.ttl).unwrap_or(DEFAULT_TTL);
        ensure!(ttl <= MAX_TTL, "ttl must be a week or less");
        Ok(ZoneSettings {
            name: Key::domain(zone.trim())?.as_str().into(),
            lists: None,
            name_fields: FieldSet::of(Field::Sender),
            address_fields: FieldSet::of(Field::Client),
            allow_from: own.allow_from.clone(),
            ttl: ttl.as_secs() as u32,
            name_servers: name_servers.transpose()?,
            contact: contact.transpose()?,
            apex,
        })
    }
}

impl ZoneSection {
    /// Narrows the zone to the lists and fields that this section names.
    fn publish(&self, zone: ZoneSettings, all: &[ListSettings]) -> Result<ZoneSettings> {
        let choices = || names(all.iter().map(|list| &*list.rules.name).chain([LIVE_LIST]));
        ensure!(!self.lists.is_empty(), "it has no lists; add lists = [...], from {}", choices());
        let mut can_list = false;
        let lists = parse_each("lists", &self.lists, |name| {
            let rules = all.iter().map(|list| &list.rules).find(|it| *it.name == *name);
            ensure!(
                rules.is_some() || name == LIVE_LIST,
                "no list has this name; choose from {}",
                choices()
            );
            ensure!(
                rules.is_none_or(|it| it.recipients.is_empty()),
                "this list is for certain recipients, and DNS knows none; leave it out"
            );
            can_list |= rules.is_none_or(|it| it.kind == ListKind::Block);
            Ok(name.into())
        })?;
        ensure!(
            can_list,
            "a zone lists what its lists block, and these only allow; name a block list"
        );
        ensure!(
            self.field.without(DNS_FIELDS).is_empty(),
            "field: DNS cannot ask about {}; choose from sender, client, helo and link",
            self.field.without(DNS_FIELDS)
        );
        ensure!(
            self.allow_from.as_ref().is_none_or(|networks| !networks.is_empty()),
            "allow_from is empty; name the networks that may ask, or leave the key out"
        );
        let fields = if self.field.is_empty() { DNS_FIELDS } else { self.field };
        let address_fields = fields.without(FieldSet::of(Field::Sender));
        Ok(ZoneSettings { lists: Some(lists), name_fields: fields, address_fields, ..zone })
    }
}

impl DnsSettings {
    /// Checks the zones against the DNS sockets, each given as its name and whether only this host
    /// can reach it. If other hosts can, a zone that names no lists gets the only block list, or is
    /// refused.
    pub fn fit_to(
        &mut self,
        sockets: impl IntoIterator<Item = (String, bool)>,
        lists: &[ListSettings],
    ) -> Result<()> {
        for (socket, is_local) in sockets {
            ensure!(!self.zones.is_empty(), NEEDS_ZONE);
            for zone in self.zones.iter_mut().filter(|zone| !is_local && zone.lists.is_none()) {
                let all = lists.iter().map(|list| &list.rules);
                match all.filter(|it| it.kind == ListKind::Block).collect::<Vec<_>>()[..] {
                    [only] => zone.lists = Some(vec![only.name.clone()]),
                    ref several => bail!(
                        "other hosts can reach {socket}, so say which lists {name} publishes: in \
                         place of [dns] zone or --zone, write a [[zone]] with name = \"{name}\" \
                         and lists = [...], from {}",
                        names(several.iter().map(|it| &*it.name).chain([LIVE_LIST])),
                        name = zone.name,
                    ),
                }
            }
        }
        Ok(())
    }
}

fn names<'a>(all: impl Iterator<Item = &'a str>) -> String {
    all.map(|name| format!("{name:?}")).collect::<Vec<_>>().join(", ")
}

fn name(text: &str) -> Result<Name> {
    Ok(Name::from_labels(Key::domain(text.trim())?.as_str().split('.').map(str::as_bytes))?)
}

/// Turns an address into a SOA contact, whose first label is the whole local part.
fn mailbox(text: &str) -> Result<Name> {
    let address = Address::parse(text.trim());
    let parts = address.parsed().rsplit_once('@').filter(|(_, domain)| !domain.is_empty());
    let (local, domain) = parts.context("write an address such as hostmaster@example.org")?;
    Ok(name(domain)?.prepend_label(local.as_bytes())?)
}
