//! Finds the entries that would stop a mail, best first, each with any reason not to learn it.

use std::collections::HashSet;
use std::net::IpAddr;

use super::Objection;
use super::context::{Context, mailbox};
use super::shared::{self, owner};
use crate::address::{Address, Key, KeyKind, is_private};
use crate::engine::SiteRules;
use crate::entry::{Entry, Field, Network, Reach, Target};
use crate::list::parse_entries;
use crate::mail::{Excerpt, Fact, Mail, SavedMail, Selection, UNKNOWN_HOST, Value};
use crate::verdict::Origin;

/// A mail that links to more unknown sites is a digest or quotes other people.
const MAX_LINKED_SITES: usize = 4;
/// The most senders of a mail that are considered, and the most links.
const MAX_FACTS: usize = 50;
/// The prefix length that is learned for IPv6, since one machine can use any address of its /64.
const IPV6_HOST_PREFIX: u8 = 64;

/// An entry that would stop a mail.
#[derive(Clone, Debug)]
pub struct Candidate<'a> {
    pub entry: Entry<'static>,
    /// The fact that the entry would match.
    pub fact: Fact<'a>,
    pub objection: Option<Objection>,
    /// The domain of a client's name, or of an address that may be forged. The entry is not learned
    /// if good mail has shown this domain.
    pub(super) related_domain: Option<String>,
}

impl<'a> Candidate<'a> {
    pub fn new(entry: Entry<'static>, fact: Fact<'a>, objection: Option<Objection>) -> Self {
        Self { entry, fact, objection, related_domain: None }
    }

    pub fn is_mailbox(&self) -> bool {
        matches!(&self.entry.target, Target::Key(key, _) if key.kind() == KeyKind::Mailbox)
    }
}

/// Whether the entry, once printed, parses as the same entry. A sender chooses the text, and an
/// address such as `*@gmail.com` would parse as a pattern.
pub fn reads_back(entry: &Entry) -> bool {
    parse_entries(&entry.to_string()).is_ok_and(|read| read == std::slice::from_ref(entry))
}

/// Reads the senders and links of a saved mail, whatever the lists need.
pub fn parse(excerpt: &Excerpt, site: &SiteRules) -> Option<SavedMail> {
    let fields = [Field::Sender, Field::Link].into_iter().collect();
    let mut selection = Selection { fields, sender_headers: site.headers.clone() };
    selection.add_sender_header(&"From".into());
    SavedMail::parse(excerpt, &selection, |address| site.is_relay(address))
}

/// The network that is learned for an IP address.
pub(super) fn network_of(address: IpAddr) -> Network {
    let network = Network::from(address);
    if network.is_ipv4() { network } else { network.block(IPV6_HOST_PREFIX) }
}

/// Lists the senders, then their domains, the links and the client. Candidates with an objection
/// come last.
pub fn candidates<'a>(mail: &Mail<'a>, context: &Context) -> Vec<Candidate<'a>> {
    let mut collector = Collector { mail, context, unconfirmed: HashSet::new(), found: Vec::new() };
    collector.add_senders();
    collector.add_links();
    collector.add_client();
    let (mut found, mut seen) = (collector.found, HashSet::new());
    // Of two candidates with the same entry, the one with an objection is kept.
    let objected: HashSet<_> =
        found.iter().filter(|it| it.objection.is_some()).map(|it| it.entry.clone()).collect();
    found.retain(|it| {
        it.objection.is_some() == objected.contains(&it.entry) && seen.insert(it.entry.clone())
    });
    found.sort_by_key(|it| {
        (it.objection.is_some(), it.entry.field != Field::Sender, !it.is_mailbox())
    });
    found
}

/// Collects the candidates of one mail.
struct Collector<'m, 'a> {
    mail: &'m Mail<'a>,
    context: &'m Context,
    /// The [`owner`]s of the `From` domains that no envelope, signature or client name confirms.
    unconfirmed: HashSet<String>,
    found: Vec<Candidate<'a>>,
}

impl<'a> Collector<'_, 'a> {
    fn add(
        &mut self,
        fact: &Fact<'a>,
        target: Target,
        objection: Option<Objection>,
        related_domain: Option<&str>,
    ) {
        let entry = Entry::new(fact.field, target).into_owned();
        if reads_back(&entry) {
            let related_domain = related_domain.map(String::from);
            self.found.push(Candidate { entry, fact: fact.clone(), objection, related_domain });
        }
    }

    /// Why the host's domain is not learned, by this mail's headers or the built-in lists.
    fn host_objection(&self, host: &str) -> Option<Objection> {
        self.context.domains.get(owner(host)).copied().or_else(|| shared::objection(host))
    }

    /// Adds an entry for the address. `known` is an objection that the caller has found.
    fn add_mailbox(&mut self, fact: &Fact<'a>, address: &Address, known: Option<Objection>) {
        let (text, domain) = (mailbox(address), address.domain());
        let Some(key) = Key::parse(&text).ok().filter(|key| key.kind() == KeyKind::Mailbox) else {
            return;
        };
        let of_domain = self.host_objection(domain).filter(|objection| match objection {
            Objection::Provider | Objection::Institution => shared::is_role(&key),
            _ => true,
        });
        let objection = known.or(self.context.addresses.get(&text).copied()).or(of_domain);
        let may_be_forged = self.unconfirmed.contains(owner(domain))
            && shared::objection(domain) != Some(Objection::Provider);
        self.add(
            fact,
            Target::Key(key, Reach::Both),
            objection,
            may_be_forged.then(|| owner(domain)),
        );
    }

    /// Adds an entry for the host's [`owner`]. `doubt` applies if the host has no objection of its
    /// own.
    fn add_domain(&mut self, fact: &Fact<'a>, host: &str, doubt: Option<Objection>) {
        if let Ok(key) = Key::domain(owner(host)) {
            self.add(
                fact,
                Target::Key(key, Reach::Both),
                self.host_objection(host).or(doubt),
                None,
            );
        }
    }

    fn links(&self) -> impl Iterator<Item = &'a Fact<'a>> + use<'a> {
        self.mail.facts.iter().filter(|fact| fact.field == Field::Link)
    }

    fn add_senders(&mut self) {
        let original = |fact: &'a Fact<'a>| match &fact.value {
            Value::Address(it) if fact.field == Field::Sender && !it.local().is_empty() => {
                Some((fact, it.wrapped().last().unwrap_or_else(|| it.clone().into_owned())))
            }
            _ => None,
        };
        let mut senders: Vec<_> =
            self.mail.facts.iter().filter_map(original).take(MAX_FACTS).collect();
        // Bulk mailers use a new envelope sender for every message, so From comes first.
        senders.sort_by_key(|(fact, _)| !fact.origin.is_from());
        let owners = |is_wanted: fn(&Origin) -> bool| -> HashSet<String> {
            let wanted = senders.iter().filter(|(fact, _)| is_wanted(&fact.origin));
            wanted.map(|(_, address)| owner(address.domain()).into()).collect()
        };
        let (authors, envelope) = (owners(Origin::is_from), owners(|it| *it == Origin::Envelope));
        // A list or a bulk mailer hides the first envelope, and has checked the author itself.
        if self.context.envelope.is_none() && !envelope.is_empty() {
            let is_confirmed = |domain: &String| {
                envelope.contains(domain)
                    || self.context.signers.contains(domain)
                    || self.mail.client.name.is_some_and(|name| owner(name) == domain)
            };
            self.unconfirmed = authors.iter().filter(|it| !is_confirmed(it)).cloned().collect();
        }
        for (fact, address) in &senders {
            let known = self.context.envelope.filter(|_| fact.origin == Origin::Envelope);
            let is_author = senders.iter().any(|it| it.0.origin.is_from() && it.1 == *address);
            self.add_mailbox(fact, address, known.filter(|_| !is_author));
        }
        for (fact, address) in &senders {
            let domain = owner(address.domain());
            let is_linked =
                |link: &Fact| matches!(&link.value, Value::Host(it) if owner(it) == domain);
            let is_linked = self.links().any(is_linked);
            let is_client = self.mail.client.name.is_some_and(|name| owner(name) == domain);
            let is_proven = is_client || self.context.signers.iter().any(|it| it == domain);
            let doubt =
                if self.unconfirmed.contains(domain) || !authors.contains(domain) && !is_linked {
                    Some(Objection::Unconfirmed)
                } else if self.context.is_web_mail
                    || is_client && self.context.has_earlier_hop && !is_linked
                {
                    Some(Objection::Provider)
                } else {
                    (!is_linked && !is_proven).then_some(Objection::ReportedOnce)
                };
            self.add_domain(fact, address.domain(), doubt);
        }
    }

    /// Whether the host belongs to a sender's domain that was taken for a provider. Suffixes are
    /// ignored, so `mail.example.de` belongs to `example.com`.
    fn belongs_to_provider(&self, host: &str) -> bool {
        let name = |domain: &str| domain.split('.').next().map(String::from);
        let providers = self.found.iter().filter(|it| it.objection == Some(Objection::Provider));
        providers.map(|it| name(&it.entry.target.to_string())).any(|it| it == name(owner(host)))
    }

    fn add_links(&mut self) {
        let unknown = self.links().filter_map(|fact| match &fact.value {
            Value::Host(host) if self.host_objection(host).is_none() => Some(owner(host)),
            _ => None,
        });
        let is_digest = unknown.collect::<HashSet<_>>().len() > MAX_LINKED_SITES;
        let senders: Vec<_> = (self.found.iter().filter(|it| it.objection.is_none()))
            .map(|it| it.entry.target.to_string())
            .collect();
        for fact in self.links().take(MAX_FACTS) {
            let many = is_digest.then_some(Objection::ManyLinks);
            match &fact.value {
                Value::Address(address) => self.add_mailbox(fact, address, many),
                Value::Ip(address) => {
                    let objection = is_private(*address).then_some(Objection::Own).or(many);
                    self.add(fact, Target::Network(network_of(*address)), objection, None);
                }
                // Phishing links to the site whose name it has put in From.
                Value::Host(host) if self.unconfirmed.contains(owner(host)) => {
                    self.add_domain(fact, host, Some(Objection::Unconfirmed));
                }
                // The link is in the footer that the sender's provider adds.
                Value::Host(host) if self.belongs_to_provider(host) => {
                    self.add_domain(fact, host, Some(Objection::Provider));
                }
                Value::Host(host) => {
                    let is_sender_domain = senders.iter().any(|it| it == owner(host));
                    self.add_domain(fact, host, many.filter(|_| !is_sender_domain));
                }
                _ => {}
            }
        }
    }

    fn add_client(&mut self) {
        let client = self.mail.client;
        let Some((address, fact)) = client.address.zip(client.facts().next()) else { return };
        let name = client.name.filter(|name| *name != UNKNOWN_HOST).map(str::to_ascii_lowercase);
        // A name that is not confirmed is good enough to spare the client.
        let claimed = client.reverse_name.or(client.helo);
        let claimed =
            name.clone().or(claimed.map(str::to_ascii_lowercase)).filter(|it| it.contains('.'));
        let is_learnable = |name: &str| {
            let mut learnable = self.found.iter().filter(|it| it.objection.is_none());
            learnable.any(|it| it.entry.target.to_string() == owner(name))
        };
        let is_relay = is_private(address)
            || self.context.has_earlier_hop && name.as_deref().is_some_and(|it| !is_learnable(it));
        let objection = (self.context.client)
            .or_else(|| match self.host_objection(claimed.as_deref()?)? {
                Objection::Forged => None,
                Objection::WellKnown | Objection::SharedHost => Some(Objection::Provider),
                other => Some(other),
            })
            .or(is_relay.then_some(Objection::Relay));
        self.add(
            &fact,
            Target::Network(network_of(address)),
            objection,
            name.as_deref().map(owner),
        );
    }
}
