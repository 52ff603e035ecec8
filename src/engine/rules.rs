//! The settings that bear on a verdict.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::route::{Name, Route};
use crate::action::{Action, Reply};
use crate::address::{Key, KeyKind, Protected};
use crate::entry::Network;
use crate::mail::Client;
use crate::verdict::Exemption;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum ListKind {
    #[default]
    Block,
    Allow,
}

/// What a failed read means for the mail that it concerns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnError {
    #[default]
    Defer,
    Accept,
}

/// The settings of one list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListRules {
    pub name: Arc<str>,
    pub kind: ListKind,
    pub action: Action,
    pub reply: Reply<'static>,
    /// The A record and the TXT template of the entries that have none of their own.
    pub dns_code: Option<Ipv4Addr>,
    pub dns_text: Option<String>,
    /// The list answers in its DNS zones, and judges no mail.
    pub is_dns_only: bool,
    pub is_final: bool,
    /// The list's sender allows count as if they had `verified=yes`.
    pub needs_proof: bool,
    /// The headers in which the list checks senders, in place of [`SiteRules::headers`].
    pub headers: Option<Vec<Arc<str>>>,
    /// The mailboxes and domains to which the list applies. If empty, it applies to all.
    pub recipients: Vec<Key<'static>>,
    /// The senders that an untrusted list may not block. `None` for a trusted list.
    pub protected: Option<Protected>,
}

impl ListRules {
    pub fn new(name: &str, kind: ListKind) -> Self {
        let (action, reply) = (Action::Reject, Reply::default());
        Self {
            name: name.into(),
            kind,
            action,
            reply,
            dns_code: None,
            dns_text: None,
            is_dns_only: false,
            is_final: false,
            needs_proof: false,
            headers: None,
            recipients: Vec::new(),
            protected: None,
        }
    }

    pub(super) fn only_logs(&self) -> bool {
        self.action == Action::Log
    }
}

/// The headers in which groups and forwarders name the original sender. Untrusted lists are not
/// checked against them.
pub const FORWARDING_HEADERS: [&str; 4] =
    ["X-Original-From", "X-Original-Sender", "Resent-From", "Resent-Sender"];

/// The settings that hold for all lists.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SiteRules {
    pub headers: Vec<Arc<str>>,
    /// The site's own hosts, which pass on the mail of others.
    pub relays: Vec<Network>,
    pub exempt: Exemptions,
    pub recipients: RecipientRules,
    pub on_error: OnError,
    pub dry_run: bool,
}

impl Default for SiteRules {
    fn default() -> Self {
        let headers = ["From", "Sender", "Reply-To"].into_iter().chain(FORWARDING_HEADERS);
        Self {
            headers: headers.map(Arc::from).collect(),
            relays: ["127.0.0.0/8", "::1"].map(|text| text.parse().expect("a network")).into(),
            exempt: Exemptions::default(),
            recipients: RecipientRules::default(),
            on_error: OnError::default(),
            dry_run: false,
        }
    }
}

impl SiteRules {
    pub fn is_relay(&self, client: IpAddr) -> bool {
        self.relays.iter().any(|relay| relay.contains(client))
    }

    /// Whether the mail comes through one of the site's own hosts, which is not its true client.
    #[inline]
    pub fn is_relayed(&self, client: &Client) -> bool {
        client.address.is_some_and(|address| self.is_relay(address))
    }
}

/// How the mail server reads a recipient.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecipientRules {
    /// Each of these characters begins an extension.
    pub delimiter: String,
    /// The domains in which an alias without a domain holds. If there are none, it holds at the
    /// origin, or else everywhere.
    pub local_domains: Vec<String>,
    /// The domain given to an alias target that has none. If unset, it is that of the alias.
    pub origin: Option<String>,
}

impl Default for RecipientRules {
    fn default() -> Self {
        Self { delimiter: "+".into(), local_domains: Vec::new(), origin: None }
    }
}

impl RecipientRules {
    /// Whether the character can be a recipient delimiter.
    pub fn can_delimit(sign: char) -> bool {
        sign.is_ascii_punctuation() && sign != '@'
    }

    /// Whether aliases without a domain hold in this domain.
    pub(super) fn is_local(&self, domain: &str) -> bool {
        self.local_domains.is_empty() && self.origin.as_ref().is_none_or(|origin| origin == domain)
            || self.local_domains.iter().any(|local| local == domain)
    }
}

/// Users that are exempt only if the mail is addressed to them, and not if an alias leads there.
/// Catch-alls and stock aliases lead much other mail to them.
const COMMON_TARGETS: [&str; 3] = ["postmaster@", "abuse@", "root@"];

/// The clients and recipients whose mail is never blocked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exemptions {
    pub authenticated: bool,
    /// The exempt mailboxes, domains and `user@` names.
    pub recipients: Vec<Key<'static>>,
    pub networks: Vec<IpNet>,
}

impl Default for Exemptions {
    fn default() -> Self {
        let recipients =
            ["postmaster@", "abuse@"].map(|name| Key::parse(name).expect("a valid key")).into();
        Self { authenticated: true, recipients, networks: Vec::new() }
    }
}

impl Exemptions {
    /// The exemptions in words, or `None` if there are none.
    pub fn describe(&self) -> Option<String> {
        let clients = self.authenticated.then(|| "clients that have logged in".to_owned());
        let networks = self.networks.iter().map(|network| format!("clients in {network}"));
        let recipients = self.recipients.iter().map(|recipient| format!("mail to {recipient}"));
        let all: Vec<_> = clients.into_iter().chain(networks).chain(recipients).collect();
        (!all.is_empty()).then(|| all.join(", "))
    }

    pub(super) fn of_client(&self, client: &Client) -> Option<Exemption> {
        let is_in = |network: &IpNet| {
            client.address.is_some_and(|address| network.contains(&address.to_canonical()))
        };
        if self.authenticated && client.is_authenticated {
            Some(Exemption::Authenticated)
        } else {
            self.networks.iter().any(is_in).then_some(Exemption::Network)
        }
    }

    /// Whether a name on the route is exempt. `postmaster+x@` is the postmaster, but `example.com`
    /// does not exempt its subdomains.
    pub(super) fn of_recipient(&self, route: Route) -> Option<Exemption> {
        let at_own_domain = |key: &Key| {
            let domains = [key, &route.names[0].key].map(|it| it.as_str().rsplit('@').next());
            domains[0] == domains[1]
        };
        let is_exempt = |Name { key, is_as_written, .. }: &Name| {
            let has_user = |user: &str| key.as_str().starts_with(user);
            let covers = |exempt: &Key| match exempt.kind() {
                // A forward to `support@` elsewhere is not to the site's own support.
                KeyKind::LocalPart => has_user(exempt.as_str()) && at_own_domain(key),
                _ => exempt == key,
            };
            self.recipients.iter().any(covers)
                && (*is_as_written || !COMMON_TARGETS.into_iter().any(has_user))
        };
        route.names.iter().any(is_exempt).then_some(Exemption::Recipient)
    }
}
