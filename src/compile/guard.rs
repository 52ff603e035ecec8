//! The guard, which refuses entries of untrusted lists, and finds entries of any list that would
//! block legitimate mail.

mod networks;
mod samples;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::action::{Action, Reply};
use crate::address::{
    Fingerprint, HashKind, Key, KeyKind, Protected, Protection, canonical_domain, has_known_suffix,
};
use crate::entry::{
    Conditions, Effect, Entry, Field, FieldSet, Network, Pattern, Reach, Syntax, Target, Verified,
};
use crate::index::ScopeKind;
use crate::pattern::{self, PatternSet};
use networks::{NON_ROUTABLE, NetworkSet};

pub use networks::is_too_wide;

/// Raise this whenever the guard's decision on any entry changes, so that lists are compiled again.
const RULES_VERSION: u32 = 2;

/// The legitimate mail that an entry would block. It prints as the object of "it would block".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Victim {
    EverySender,
    /// Everyone under a protected name.
    Name(Protection),
    /// Everyday mail: the entry's pattern matches one of the samples for this field.
    Ordinary(Field),
    /// More than an IPv4 /8 or an IPv6 /16.
    WideNetwork,
    NonRoutable,
    OwnNetwork,
}

impl fmt::Display for Victim {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::EverySender => "every sender",
            Self::Name(Protection::PrivateSuffix) => {
                "all the unrelated owners under a shared domain"
            }
            Self::Name(Protection::PublicSuffix) => "a whole public suffix",
            Self::Name(Protection::Provider) => "a major mailbox provider or sending service",
            Self::Name(Protection::MajorSite) => "a major web site or mail host",
            Self::Name(Protection::OwnDomain) => "a domain named in `protect`",
            Self::Name(Protection::RoleName) => "a common user name at every domain",
            Self::Name(Protection::Bounces) => "all bounces",
            Self::Ordinary(Field::Sender) => {
                "ordinary senders at a public suffix, a major provider or a protected domain"
            }
            Self::Ordinary(Field::Client) => "ordinary mail servers",
            Self::Ordinary(Field::Helo) => "ordinary HELO names",
            Self::Ordinary(Field::Name) => "ordinary display names",
            Self::Ordinary(Field::Subject) => "ordinary subjects",
            Self::Ordinary(Field::Header) => "ordinary headers",
            Self::Ordinary(Field::Link) => "ordinary links",
            Self::WideNetwork => "a network wider than /8, or /16 in IPv6",
            Self::NonRoutable => "private, loopback or other non-routable addresses",
            Self::OwnNetwork => "addresses in `protect`, `relays` or `exempt.networks`",
        })
    }
}

/// Why a line of an untrusted list is skipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("it would block {0}; narrow it, or keep it in a trusted list if that is meant")]
    Blocks(Victim),
    #[error("an untrusted list may not allow mail; put the entry in a list of your own")]
    Allows,
    #[error("{}", Action::NOT_FOR_ONE_RECIPIENT)]
    NotForOneRecipient,
    #[error(
        "this untrusted list does not supply {0} entries; if it should, name \"{0}\" in its `field`"
    )]
    OtherField(Field),
}

/// Who wrote the list that an entry is in. A site's own lists may block private networks and
/// forgeries of its own names, which an untrusted list may not.
#[derive(Clone, Copy, PartialEq)]
enum Author {
    Site,
    Untrusted,
}

/// Tells which entries would block legitimate mail. Its serialised form is part of the cache key,
/// so a list is compiled again when the rules change.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Guard {
    version: u32,
    protected: Protected,
    own_networks: NetworkSet,
    /// The strongest action that a line may name.
    strongest: Action,
    /// The protected keys by their hashes, so that most dangerous hashed entries can be reported.
    /// [`Protected::spares`] catches the rest at look-up.
    #[serde(skip)]
    by_hash: BTreeMap<Fingerprint, Key<'static>>,
}

impl Guard {
    /// Makes a guard that also protects the site's own domains and networks.
    pub fn new(domains: &[Key], networks: impl IntoIterator<Item = Network>) -> Self {
        let protected = Protected::new(domains);
        let hashed = |key: Key| {
            [HashKind::Sha256, HashKind::Sha1]
                .map(|kind| (key.digest(kind).fingerprint(), key.clone().into_owned()))
        };
        Self {
            version: RULES_VERSION,
            strongest: Action::Reject,
            by_hash: protected.keys().flat_map(hashed).collect(),
            own_networks: networks.into_iter().collect(),
            protected,
        }
    }

    /// Limits the actions that lines name to `strongest`, the action of their list.
    pub fn up_to(self, strongest: Action) -> Self {
        Self { strongest, ..self }
    }

    /// Narrows an entry of an untrusted list where that makes it safe, or says why it is skipped.
    pub fn admit(&self, entry: &mut Entry) -> Result<(), Refusal> {
        match &mut entry.effect {
            Effect::Allow => return Err(Refusal::Allows),
            // `DUNNO` is harmless: it only holds back other lines of the same list.
            Effect::Stop => return Ok(()),
            Effect::Access(action, reply) => {
                // Discarding ranks below rejecting, but it loses mail silently.
                if *action > self.strongest || *action == Action::Discard {
                    *action = self.strongest;
                }
                *reply = Reply::default();
            }
            Effect::Listed | Effect::Block => {
                if entry.conditions.recipient.is_some() && !self.strongest.suits_one_recipient() {
                    return Err(Refusal::NotForOneRecipient);
                }
            }
        }
        match (self.victim(entry, Author::Untrusted), &mut entry.target) {
            (None, _) => Ok(()),
            (
                Some(Victim::Name(Protection::PrivateSuffix)),
                Target::Key(_, reach @ Reach::Both) | Target::Hash(_, reach @ Reach::Both),
            ) => {
                *reach = Reach::Itself;
                Ok(())
            }
            (Some(victim), _) => Err(Refusal::Blocks(victim)),
        }
    }

    /// The legitimate mail that a block in one of the site's own lists would hit, if any.
    pub fn danger(&self, entry: &Entry) -> Option<Victim> {
        // A condition shows that a wide entry is intended. `*` needs `recipient=` for that.
        let is_narrowed = match entry.target {
            Target::Anyone => entry.conditions.recipient.is_some(),
            _ if entry.conditions.verified == Some(Verified::No) => true,
            _ if let Conditions { recipient: None, client: Some(network), helo: None, .. } =
                entry.conditions =>
            {
                !is_too_wide(&network.into())
            }
            _ => !entry.conditions.has_scope_of(&Conditions::default()),
        };
        if is_narrowed { None } else { self.victim(entry, Author::Site) }
    }

    #[inline]
    fn victim(&self, entry: &Entry, author: Author) -> Option<Victim> {
        let field = field_of(entry);
        let of_key = |key, reach| self.protection(field, key, reach, author).map(Victim::Name);
        match &entry.target {
            Target::Key(key, reach) => of_key(key, *reach),
            Target::Hash(digest, reach) => of_key(self.by_hash.get(&digest.fingerprint())?, *reach),
            Target::Network(network) => self.victim_of_network(field, network, author),
            Target::Pattern(pattern) => {
                self.matches_samples(field, pattern, author).then_some(Victim::Ordinary(field))
            }
            Target::Anyone => match (entry.conditions.client, &entry.conditions.helo) {
                (Some(client), _) => self.victim_of_network(field, &client.into(), author),
                (None, Some(helo)) => of_key(helo, Reach::Both),
                (None, None) => Some(Victim::EverySender),
            },
        }
    }

    #[inline]
    fn victim_of_network(&self, field: Field, network: &Network, author: Author) -> Option<Victim> {
        let is_site = author == Author::Site;
        if is_site && NON_ROUTABLE.covers(network) {
            None
        } else if is_too_wide(network) {
            Some(Victim::WideNetwork)
        } else if !is_site && NON_ROUTABLE.overlaps(network) {
            Some(Victim::NonRoutable)
        } else {
            let is_forgery = is_site && field == Field::Helo;
            (!is_forgery && self.own_networks.overlaps(network)).then_some(Victim::OwnNetwork)
        }
    }

    /// Returns why a key with this reach is protected in the field, or `None` if it is not.
    fn protection(
        &self,
        field: Field,
        key: &Key,
        reach: Reach,
        author: Author,
    ) -> Option<Protection> {
        let (name, is_domain) = (key.as_str(), key.kind() == KeyKind::Domain);
        let itself =
            || (reach != Reach::Subdomains).then(|| self.protected.protection(key)).flatten();
        let has_subdomains = is_domain && reach != Reach::Itself;
        let below = || has_subdomains.then(|| self.protected.protection_below(name)).flatten();
        if field == Field::Sender {
            return itself().or_else(below);
        }
        let site = (is_domain && Protected::is_major_site(name)).then_some(Protection::MajorSite);
        site.or_else(itself).or_else(below).filter(|protection| match (author, protection) {
            (Author::Site, Protection::OwnDomain) => field != Field::Helo,
            // A site may block made-up top-level names such as `localhost` and `lan`.
            (Author::Site, Protection::PublicSuffix) => has_known_suffix(name),
            _ => true,
        })
    }

    /// Whether a pattern matches a sample of everyday mail. An invalid pattern matches nothing; it
    /// is reported elsewhere.
    fn matches_samples(&self, field: Field, pattern: &Pattern, author: Author) -> bool {
        // A whole name is as narrow as a mailbox.
        if author == Author::Site && field == Field::Name && matches!(pattern, Pattern::Text(_)) {
            return false;
        }
        let Ok(set) = PatternSet::new(field, [pattern]) else { return false };
        let matches = |sample: &str| !set.matching(sample).is_empty();
        if samples::fixed(field).any(|sample| matches(&sample)) {
            return true;
        }
        if field.syntax() == Syntax::Text {
            return false;
        }
        let mut own_addresses = self.own_networks.ends().filter(|&address| {
            author == Author::Untrusted || !NON_ROUTABLE.covers(&address.into())
        });
        if field == Field::Client && own_addresses.any(|address| matches(&address.to_string())) {
            return true;
        }
        // A site may block HELO forgeries: no real server of a provider greets with the bare
        // domain, and no outside server with the site's own.
        let may_block_forgeries = author == Author::Site && field == Field::Helo;
        let named = self.protected_domains_in(field, pattern, may_block_forgeries);
        let domains = self.protected.domains().chain(named.iter().map(String::as_str));
        let is_host = matches!(field.syntax(), Syntax::Host | Syntax::HostOrMailbox);
        domains.filter(|name| !(may_block_forgeries && self.protected.is_own(name))).any(|name| {
            (is_host && !may_block_forgeries && matches(name))
                || samples::at(field, name).any(|sample| matches(&sample))
        })
    }

    /// The protected domains to try a pattern on. Public suffixes cannot be enumerated, so they are
    /// taken from the pattern's own literals.
    fn protected_domains_in(
        &self,
        field: Field,
        pattern: &Pattern,
        skips_own: bool,
    ) -> BTreeSet<String> {
        let mut domains = BTreeSet::new();
        let literals = pattern::literals_in(pattern).unwrap_or_default();
        let words = literals.iter().filter_map(|text| text.rsplit(['@', ' ']).next());
        for word in words.chain(["com", "org", "net"]) {
            let name = canonical_domain(word.trim_matches(['.', '>']));
            let Ok(key) = Key::domain(&name) else { continue };
            match self.protected.protection_below(&name) {
                // The public suffix rules take any single word for a top-level domain, but
                // `*viagra*` names none.
                Some(Protection::PublicSuffix) if !has_known_suffix(&name) => {}
                Some(Protection::OwnDomain) if skips_own => {}
                Some(_) => domains.extend(samples::LABELS.map(|label| format!("{label}.{name}"))),
                None => {}
            }
            if self
                .protected
                .protection(&key)
                .is_some_and(|protection| protection != Protection::PublicSuffix)
            {
                domains.insert(name.to_string());
            }
        }
        if matches!(field.syntax(), Syntax::Host | Syntax::HostOrMailbox) {
            domains.extend(Protected::major_sites().map(str::to_owned));
        }
        domains
    }
}

/// The field that an entry blocks by: `* client=...` is about clients, whoever the sender is.
#[inline]
pub fn field_of(entry: &Entry) -> Field {
    match entry.target {
        Target::Anyone if entry.conditions.verified.is_none() => {
            ScopeKind::of(&entry.conditions).field_of_anyone()
        }
        _ => entry.field,
    }
}

/// Counts the entries of an untrusted list that names no field, to tell which one it supplies.
#[derive(Clone, Copy, Default)]
pub struct FieldCount {
    networks: u64,
    others: u64,
}

impl FieldCount {
    #[inline]
    pub fn add(&mut self, entry: &Entry) {
        let is_network = matches!(entry.target, Target::Network(_) | Target::Anyone)
            && field_of(entry) == Field::Client;
        self.networks += u64::from(is_network);
        self.others += u64::from(!is_network);
    }

    pub fn merge(&mut self, other: Self) {
        self.networks += other.networks;
        self.others += other.others;
    }

    /// Whether all counted entries speak for the supplied field: networks for clients, others for
    /// senders.
    pub fn is_all_of(&self, supplied: FieldSet) -> bool {
        (if supplied.contains(Field::Client) { self.others } else { self.networks }) == 0
    }

    /// The field that the list supplies: clients if nine entries in ten are networks, else senders.
    /// So a few stray lines do not change it.
    pub fn field(self) -> Field {
        if self.networks >= (9 * self.others).max(1) { Field::Client } else { Field::Sender }
    }
}

#[cfg(test)]
mod tests;
