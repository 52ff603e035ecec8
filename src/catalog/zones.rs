//! The DNS zones of one generation, and what they answer for a name.

use std::cmp::Reverse;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::SystemTime;

use hickory_proto::rr::Name;
use hickory_proto::rr::rdata::SOA;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::action::Action;
use crate::address::{HashKind, canonical_domain};
use crate::config::{DnsSettings, LIVE_LIST, ZoneSettings};
use crate::engine::{List, ListSet, ZoneLists, ZoneQuery};
use crate::entry::{Field, FieldSet, Listing, Soa};
use crate::explain::{Explanation, Input, Question};
use crate::index::{Form, PrefixLength};
use crate::mail::{Fact, Value};
use crate::protocol::dns::{self, Query, Subject, is_above_addresses};
use crate::verdict::{Decision, Origin, Unknown, Verdict};
use crate::wait::{Wait, WouldBlock};

/// All zones, each before any zone that contains it.
pub struct Zones(Vec<Zone>);

/// One DNS zone, with its lists and what can be told about them in advance.
pub struct Zone {
    pub settings: ZoneSettings,
    pub wire: dns::Zone,
    name_servers: Vec<Name>,
    lists: ZoneLists,
    /// The configured fields that answer for a name or a hash, and have entries.
    name_fields: FieldSet,
    /// The configured fields that answer for an IP address, and have entries.
    address_fields: FieldSet,
    has_ipv6: bool,
    /// Whether any domain name may be listed.
    has_names: bool,
    /// Whether some mailbox is listed in plain text, and not by its hash.
    pub has_mailboxes: bool,
    /// The subzones of `combined` files, each before any subzone that contains it.
    subzones: Vec<String>,
    /// The zones and subzones inside this zone, each named relative to it.
    children: Vec<String>,
    /// The name of one of the zone's lists that has never loaded, if there is one.
    missing: Option<Arc<str>>,
    /// The first `$TIMESTAMP` to run out, and its list.
    expires: Option<(SystemTime, Arc<str>)>,
}

/// What a zone says about a name. It is listed if there are listings and the verdict is not unknown.
#[derive(Default)]
pub struct ZoneAnswer {
    pub decision: Decision,
    pub listings: Vec<Listing>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ZoneStatus {
    pub name: Arc<str>,
    /// `None` for all lists and the live entries.
    pub lists: Option<Vec<Arc<str>>>,
    pub subzones: Vec<String>,
    pub name_servers: Vec<String>,
    /// Why the zone answers SERVFAIL, if it does.
    pub error: Option<String>,
    /// Why the zone may list less than is meant, in whole sentences.
    pub notes: Vec<String>,
}

impl Zones {
    pub fn new(settings: &DnsSettings, lists: &ListSet) -> Self {
        let mut zones: Vec<_> =
            settings.zones.iter().map(|zone| Zone::new(zone, &settings.zones, lists)).collect();
        zones.sort_by_key(|zone| Reverse(zone.settings.name.len()));
        Self(zones)
    }

    /// The zone that holds the query's name or, if none does, any zone, which will refuse it.
    #[inline]
    pub fn to_answer(&self, query: &Query) -> Option<&Zone> {
        let (last, others) = self.0.split_last()?;
        Some(others.iter().find(|zone| zone.wire.holds(query)).unwrap_or(last))
    }

    pub fn status(&self) -> Vec<ZoneStatus> {
        let mut all: Vec<_> = self.0.iter().map(Zone::status).collect();
        all.sort_by_key(|zone| zone.name.clone());
        all
    }

    /// Turns a question about a name in a zone, such as `7.2.0.192.bl.example`, into one about the
    /// address or domain that the name stands for. `None` for any other question.
    pub(super) fn decode_question(&self, question: &Question) -> Option<Question> {
        let Input::Address(text) = &question.input else { return None };
        let text = text.trim().trim_end_matches('.').to_ascii_lowercase();
        let within = |zone| Some((zone, below(&text, Zone::name(zone))?));
        let (zone, name) = self.0.iter().find_map(within).filter(|_| !text.contains(['@', ':']))?;
        let subject = match Subject::of(zone.split(name).1) {
            Subject::Address(address) => address.to_string(),
            Subject::Domain(name) if name.contains('.') => name.into(),
            _ => return None,
        };
        Some(Question { input: Input::Address(subject), ..question.clone() })
    }

    /// Adds notes to the explanation on what each zone answers, and on zones that do not list what
    /// is blocked. It may wait for the disk.
    pub(super) fn explain(&self, all: &ListSet, question: &Question, to: &mut Explanation) {
        let Input::Address(text) = &question.input else { return };
        let fact = Fact::typed(text.trim());
        let subjects = match (&fact.value, fact.value.ip()) {
            (_, Some(address)) => vec![Subject::Address(address)],
            (Value::Domain(name) | Value::Host(name), _) => vec![Subject::Domain(name)],
            (Value::Address(address), _) if !address.is_null() => {
                let hash = address.mailboxes().last().map(|key| key.digest(HashKind::Sha256));
                hash.map(Subject::Mailbox)
                    .into_iter()
                    .chain([Subject::Domain(address.domain())])
                    .collect()
            }
            _ => return,
        };
        for zone in &self.0 {
            let subzones = zone.subzones.iter().map(String::as_str).chain([""]);
            let asked = subzones.flat_map(|subzone| subjects.iter().map(move |it| (subzone, *it)));
            let notes: Vec<_> = asked.filter_map(|(sub, it)| zone.describe(all, sub, it)).collect();
            let not_listed = to.decision.verdict().hit().filter(|_| notes.is_empty()).map(|hit| {
                let (name, list) = (zone.name(), &hit.citation.list);
                match zone.settings.lists.as_ref().is_none_or(|own| own.contains(list)) {
                    true => {
                        format!("Zone {name} does not list it: it publishes no entry of this kind.")
                    }
                    false => {
                        format!("Zone {name} does not list it: list {list} is not among its lists.")
                    }
                }
            });
            to.notes.extend(notes.into_iter().chain(not_listed));
        }
    }
}

impl Zone {
    fn new(settings: &ZoneSettings, zones: &[ZoneSettings], all: &ListSet) -> Self {
        let position = |list: &List| match &settings.lists {
            Some(names) => names.iter().position(|name| *name == list.rules().name),
            None => Some(0),
        };
        let lists = ZoneLists::new(all, |list| position(list).is_some());
        let mut own: Vec<_> = lists.own().lists().iter().collect();
        own.sort_by_key(|list| position(list));
        let fields = lists.own().requirements().selection.fields;
        let in_use = |named: FieldSet| named.iter().filter(|&it| fields.contains(it)).collect();
        let (name_fields, address_fields): (FieldSet, FieldSet) =
            (in_use(settings.name_fields), in_use(settings.address_fields));
        let contents = |fields: FieldSet| {
            own.iter().flat_map(move |list| fields.iter().map(|it| &list.table().contents()[it]))
        };
        let of_clients = contents(FieldSet::of(Field::Sender)).flat_map(|it| &it.scopes);
        let mut prefixes = (contents(address_fields).flat_map(|it| it.prefixes.longest_first()))
            .chain(of_clients.filter_map(|scope| scope.client));
        let named = own.iter().flat_map(|list| list.zone_data().subzones());
        let mut subzones: Vec<_> = named.filter(|it| !it.is_empty()).map(String::from).collect();
        subzones.sort_by_key(|name| (Reverse(name.len()), name.clone()));
        subzones.dedup();
        let inner = zones.iter().filter_map(|zone| below(&zone.name, &settings.name));
        let is_missing = |name: &&Arc<str>| {
            ***name != *LIVE_LIST && own.iter().all(|list| list.rules().name != **name)
        };
        let expiry = |list: &&List| Some((list.zone_data().expires?, list.rules().name.clone()));
        let (wire, name_servers) = authority(settings, &own);
        Self {
            wire,
            name_servers,
            has_ipv6: prefixes.any(|length| matches!(length, PrefixLength::V6(_))),
            has_names: address_fields.is_empty()
                || contents(name_fields).any(|it| it.has_more_than_networks())
                || own.iter().any(|list| !list.table().patterns().is_empty()),
            has_mailboxes: contents(name_fields).any(|it| it.forms.meets(Form::MAILBOX)),
            children: inner.map(String::from).chain(subzones.iter().cloned()).collect(),
            missing: settings.lists.iter().flatten().find(is_missing).cloned(),
            expires: own.iter().filter_map(expiry).min(),
            settings: settings.clone(),
            name_fields,
            address_fields,
            subzones,
            lists,
        }
    }

    fn name(&self) -> &str {
        &self.settings.name
    }

    /// Starts to fetch the memory that a look-up of this address will read.
    #[inline]
    pub fn prefetch(&self, address: IpAddr) {
        self.address_fields.iter().for_each(|field| self.lists.prefetch(field, address));
    }

    /// The subzone that holds the name, and the rest of the name. Either may be empty.
    #[inline]
    pub fn split<'a>(&'a self, name: &'a str) -> (&'a str, &'a str) {
        let within = |subzone: &'a String| {
            Some((&**subzone, if subzone == name { "" } else { below(name, subzone)? }))
        };
        self.subzones.iter().find_map(within).unwrap_or(("", name))
    }

    /// Answers for one name. `all` are the lists of the same generation, whose allows apply.
    #[inline]
    pub fn look_up(
        &self,
        all: &ListSet,
        (subzone, subject): (&str, Subject),
        wants_text: bool,
        wait: Wait,
    ) -> Result<ZoneAnswer, WouldBlock> {
        let is_test_listed = subject.as_test_entry();
        if is_test_listed == Some(false) || subject == Subject::Domain("") {
            return Ok(ZoneAnswer::default());
        }
        let mut facts = SmallVec::<[Fact; 1]>::new();
        let fields = match subject {
            Subject::Address(_) => self.address_fields,
            Subject::Domain(_) => self.name_fields,
            Subject::Mailbox(_) if self.name_fields.contains(Field::Sender) => {
                FieldSet::of(Field::Sender)
            }
            _ => FieldSet::NONE,
        };
        fields.iter().for_each(|field| facts.push(fact(field, subject)));
        let query = ZoneQuery { facts: &facts, subzone, wants_text };
        let (mut decision, mut listings) = self.lists.look_up(all, query, wait)?;
        // The lists that have loaded can still say "listed".
        let error = self
            .expiry_error()
            .or_else(|| self.missing_list_error().filter(|_| listings.is_empty()));
        if let Some(cause) = error {
            decision.unknown = Some(Unknown { cause, is_accepted: false });
        } else if is_test_listed == Some(true) && listings.is_empty() {
            let (code, text) = ([127, 0, 0, 2].into(), "Test entry".into());
            listings.push(Listing { code, text, ttl: None });
        }
        Ok(ZoneAnswer { decision, listings })
    }

    /// Whether something may be listed below a name that is not. NXDOMAIN would deny it (RFC 8020).
    #[inline]
    pub fn may_list_below(&self, name: &str, subject: Subject) -> bool {
        let own = self.split(name).1;
        matches!(subject, Subject::Domain(_)) && self.has_names
            || own.is_empty()
            || is_above_addresses(own, self.has_ipv6)
            || self.children.iter().any(|child| below(child, name).is_some())
    }

    #[inline]
    fn expiry_error(&self) -> Option<String> {
        let (at, list) = self.expires.as_ref().filter(|(at, _)| *at < SystemTime::now())?;
        Some(format!(
            "the $TIMESTAMP of list {list} ran out at {}",
            humantime::format_rfc3339_seconds(*at)
        ))
    }

    #[inline]
    fn missing_list_error(&self) -> Option<String> {
        self.missing.as_ref().map(|list| format!("list {list} has never loaded"))
    }

    /// Says in a sentence what the zone answers. `None` if the subject is not listed.
    fn describe(&self, all: &ListSet, subzone: &str, subject: Subject) -> Option<String> {
        let answer =
            self.look_up(all, (subzone, subject), true, Wait::Allowed).expect("it may wait");
        let name = [&subject.name(), subzone, self.name()];
        let name = name.into_iter().filter(|it| !it.is_empty()).collect::<Vec<_>>().join(".");
        let words = |Listing { code, text, .. }: &Listing| match text.is_empty() {
            true => code.to_string(),
            false => format!("{code} {text:?}"),
        };
        let records = answer.listings.iter().map(words).collect::<Vec<_>>().join(", ");
        match answer.decision.verdict() {
            Verdict::Unknown(cause) => Some(format!("In DNS, {name} gets SERVFAIL: {cause}.")),
            Verdict::Block(hit) => {
                Some(format!("In DNS, {name} gets {records}, by {}.", hit.citation))
            }
            Verdict::Pass => {
                (!records.is_empty()).then(|| format!("In DNS, {name} gets {records}."))
            }
        }
    }

    fn status(&self) -> ZoneStatus {
        let (name, settings) = (self.name(), &self.settings);
        let fields = settings.name_fields.iter().chain(settings.address_fields.iter()).collect();
        let note = |list: &List| {
            let (rules, own) = (list.rules(), list.fields());
            let cause = match rules.action {
                Action::Log => "it only logs".into(),
                _ if self.lists.own().site().dry_run => "dry_run is set".into(),
                _ if own.is_empty() || own.overlaps(fields) => return None,
                _ => format!("it has only {own} entries"),
            };
            Some(format!("Zone {name} lists nothing of list {}: {cause}.", rules.name))
        };
        let named = self.lists.own().lists().iter().filter(|_| settings.lists.is_some());
        let audience = settings.allow_from.as_ref().map(|all| {
            let networks: Vec<_> = all.iter().map(|network| network.0.to_string()).collect();
            format!("Zone {name} answers only {}.", networks.join(", "))
        });
        ZoneStatus {
            name: settings.name.clone(),
            lists: settings.lists.clone(),
            subzones: self.subzones.clone(),
            name_servers: self.name_servers.iter().map(|it| it.to_ascii()).collect(),
            error: self.expiry_error().or_else(|| self.missing_list_error()),
            notes: named.filter_map(note).chain(audience).collect(),
        }
    }
}

impl ZoneStatus {
    /// A sentence on what the zone publishes.
    pub fn summary(&self) -> String {
        let lists = match self.lists.as_deref() {
            None => "all lists and the live entries, to this host alone".into(),
            Some([one]) => format!("list {one}"),
            Some(several) => format!("lists {}", several.join(", ")),
        };
        let subzones = match &self.subzones[..] {
            [] => String::new(),
            all => format!(", with the subzones {}", all.join(", ")),
        };
        format!("Zone {} publishes {lists}{subzones}.", self.name)
    }

    /// A sentence on why the zone answers SERVFAIL, if it does.
    pub fn trouble(&self) -> Option<String> {
        Some(format!("Zone {} answers SERVFAIL: {}.", self.name, self.error.as_ref()?))
    }
}

/// The labels that `name` has before `parent`, if it lies below that.
#[inline]
fn below<'a>(name: &'a str, parent: &str) -> Option<&'a str> {
    name.strip_suffix(parent)?.strip_suffix('.')
}

/// The fact that a queried subject stands for in this field.
#[inline]
fn fact(field: Field, subject: Subject) -> Fact {
    let value = match (subject, field) {
        (Subject::Address(address), _) => Value::Ip(address),
        (Subject::Mailbox(digest), _) => Value::Hash(digest),
        (Subject::Domain(name), Field::Sender) => Value::Domain(canonical_domain(name)),
        (Subject::Domain(name), _) => Value::Host(name.into()),
    };
    let origin = match field {
        Field::Sender => Origin::Envelope,
        Field::Link => Origin::Body,
        _ => Origin::Connection,
    };
    Fact { field, value, origin }
}

/// The SOA and NS records: from the settings, or else from the first trusted list that has them.
fn authority(settings: &ZoneSettings, lists: &[&List]) -> (dns::Zone, Vec<Name>) {
    let files = || lists.iter().filter(|list| list.is_trusted()).map(|list| list.zone_data());
    let parse = |text: &str| {
        Name::from_ascii(text.replace('@', ".")).ok()?.append_domain(&Name::root()).ok()
    };
    let or_usual = |ttl: u32| if ttl == 0 { settings.ttl } else { ttl };
    let written = files().find_map(|it| it.name_servers.as_ref());
    let soa = files().find_map(|it| it.soa.as_ref());
    let primary = soa.and_then(|soa| parse(&soa.primary));
    let (mut servers, servers_ttl) = match (&settings.name_servers, written) {
        (Some(names), _) => (names.clone(), settings.ttl),
        (None, Some(ns)) => {
            (ns.names.iter().filter_map(|it| parse(it)).collect(), or_usual(ns.ttl))
        }
        (None, None) => (Vec::new(), settings.ttl),
    };
    if servers.is_empty() {
        servers.extend(primary.clone().or_else(|| parse("localhost")));
    }
    let primary = primary.filter(|_| settings.name_servers.is_none()).unwrap_or(servers[0].clone());
    let contact = (settings.contact.clone())
        .or_else(|| parse(&soa?.contact))
        .or_else(|| settings.apex.prepend_label("hostmaster").ok())
        .unwrap_or_else(Name::root);
    // The zone is never transferred, so nobody acts on the serial number and the first three timers.
    let (soa_ttl, serial, timers) = match soa {
        Some(&Soa { ttl, serial, timers, .. }) => (or_usual(ttl), serial, timers),
        None => (settings.ttl, 1, [3600, 600, 86400, settings.ttl]),
    };
    let [refresh, retry, expire, _] = timers.map(u32::cast_signed);
    let soa = SOA::new(primary, contact, serial, refresh, retry, expire, timers[3]);
    (
        dns::Zone::new(&settings.apex, settings.ttl, (&soa, soa_ttl), (&servers, servers_ttl)),
        servers,
    )
}
