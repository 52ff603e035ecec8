//! The senders and hosts that an untrusted list may not block.

use std::collections::HashSet;
use std::sync::LazyLock;

use psl::Psl;

use super::canonical::with_parents;
use super::{Address, Digest, Key, KeyKind};

/// Large mailbox providers and sending services. Their subdomains are theirs too.
static PROVIDERS: LazyLock<HashSet<&str>> =
    LazyLock::new(|| include_str!("providers.txt").split_ascii_whitespace().collect());
/// Web sites that everyday mail links to, and hosts that carry the mail of many domains.
static MAJOR_SITES: LazyLock<HashSet<&str>> =
    LazyLock::new(|| include_str!("hosts.txt").split_ascii_whitespace().collect());
/// Domains that give each customer a subdomain, but are not on the Public Suffix List.
pub const TENANT_HOSTS: [&str; 5] =
    ["onmicrosoft.com", "sharepoint.com", "mailgun.org", "zendesk.com", "freshdesk.com"];
/// Users that send wanted mail at nearly every domain.
const ROLE_NAMES: &str = "abuse@ admin@ billing@ bounce@ bounces@ contact@ do-not-reply@ \
    donotreply@ hello@ info@ mail@ mailer-daemon@ news@ newsletter@ no-reply@ noreply@ \
    notifications@ office@ postmaster@ root@ sales@ service@ support@";

/// Why a name is protected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protection {
    /// The empty sender.
    Bounces,
    /// A user such as `postmaster@`, which sends wanted mail at nearly every domain.
    RoleName,
    /// An ICANN suffix such as co.uk, or any top-level domain.
    PublicSuffix,
    /// A name such as eu.org, whose subdomains have unrelated owners.
    PrivateSuffix,
    /// A large mailbox provider or sending service.
    Provider,
    /// A well-known web site. It is protected as a host or a link, but not as a sender.
    MajorSite,
    OwnDomain,
}

/// The protected names: the built-in ones, and the site's own domains.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Protected {
    own: Vec<String>,
}

impl Protected {
    /// `own` are the site's domains; they include their subdomains.
    pub fn new(own: &[Key]) -> Self {
        Self { own: own.iter().map(Key::to_string).collect() }
    }

    /// The domains that are protected by name, in no order.
    pub fn domains(&self) -> impl Iterator<Item = &str> {
        self.own.iter().map(String::as_str).chain(PROVIDERS.iter().copied())
    }

    pub fn major_sites() -> impl Iterator<Item = &'static str> {
        MAJOR_SITES.iter().copied()
    }

    /// Whether a host is a major site or one of its subdomains. Customers' names, such as
    /// `bucket.s3.amazonaws.com`, do not count.
    pub fn is_major_site(host: &str) -> bool {
        with_parents(host).find(|name| MAJOR_SITES.contains(name)).is_some_and(|site| {
            site == host || psl::domain_str(host).is_none_or(|owner| owner == site)
        })
    }

    /// The protected keys that can be enumerated. Most public suffixes are not among them.
    pub fn keys(&self) -> impl Iterator<Item = Key<'_>> {
        let domains = self.domains().chain(TENANT_HOSTS).flat_map(with_parents);
        let domains = domains.chain(MAJOR_SITES.iter().copied());
        let roles = ROLE_NAMES.split(' ').map(|name| Key::new(KeyKind::LocalPart, name));
        domains.map(|name| Key::new(KeyKind::Domain, name)).chain(roles).chain([Key::NULL])
    }

    /// Why the key itself may not be blocked, if it is protected.
    pub fn protection(&self, key: &Key) -> Option<Protection> {
        let name = key.as_str();
        match key.kind() {
            KeyKind::Null => Some(Protection::Bounces),
            KeyKind::LocalPart => {
                ROLE_NAMES.split(' ').any(|role| role == name).then_some(Protection::RoleName)
            }
            KeyKind::Mailbox => {
                self.is_own(name.rsplit_once('@')?.1).then_some(Protection::OwnDomain)
            }
            KeyKind::Domain => suffix_protection(name)
                .filter(|protection| *protection == Protection::PublicSuffix)
                .or_else(|| self.owner_protection(name)),
        }
    }

    /// Why all subdomains of a domain may not be blocked, if they are protected.
    pub fn protection_below(&self, domain: &str) -> Option<Protection> {
        let holds_own = || self.own.iter().any(|own| is_within(own, domain));
        suffix_protection(domain)
            .or_else(|| self.owner_protection(domain))
            .or_else(|| holds_own().then_some(Protection::OwnDomain))
    }

    /// Whether an untrusted entry that matched the address must be ignored. Only a match shows
    /// what a hash stands for, and whether a pattern or `user@` hits the site's own domains.
    pub fn spares(&self, address: &Address, matched_hash: Option<&Digest>) -> bool {
        let hides_protected_domain = |hash: &Digest| {
            let is_protected = |key: Key| match key.as_str() == address.domain() {
                true => self.protection(&key).is_some(),
                false => self.protection_below(key.as_str()).is_some(),
            };
            address.domains().find(|key| key.digest(hash.kind()) == *hash).is_some_and(is_protected)
        };
        self.is_own(address.domain()) || matched_hash.is_some_and(hides_protected_domain)
    }

    /// Whether the domain is one of the site's own, or a subdomain of one.
    pub fn is_own(&self, domain: &str) -> bool {
        self.own.iter().any(|own| is_within(domain, own))
    }

    fn owner_protection(&self, domain: &str) -> Option<Protection> {
        if self.is_own(domain) {
            return Some(Protection::OwnDomain);
        }
        with_parents(domain).any(|name| PROVIDERS.contains(name)).then_some(Protection::Provider)
    }
}

fn is_within(name: &str, domain: &str) -> bool {
    name.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

fn suffix_protection(domain: &str) -> Option<Protection> {
    // Asking about a subdomain also finds the parent of a wildcard rule such as `*.sch.uk`.
    let suffix = psl::List.find(domain.rsplit('.').chain(["_"]).map(str::as_bytes));
    match suffix.typ {
        _ if suffix.len < domain.len() => {
            TENANT_HOSTS.contains(&domain).then_some(Protection::PrivateSuffix)
        }
        Some(psl::Type::Private) => Some(Protection::PrivateSuffix),
        Some(psl::Type::Icann) | None => Some(Protection::PublicSuffix),
    }
}
