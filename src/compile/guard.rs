//! What somebody else's list may not say.

use std::collections::{BTreeMap, BTreeSet};

use crate::action::{Action, Reply};
use crate::address::{Fingerprint, HashKind, Key, KeyKind, Protected, Shield, canonical_domain};
use crate::entry::{Effect, Entry, Field, Pattern, Reach, Target};
use crate::pattern::{self, PatternSet};

/// Raised whenever the guard treats some entry otherwise, so that lists are compiled again.
const RULES_VERSION: u32 = 1;
/// A pattern that matches one of these users at a protected domain hits innocent people.
const ORDINARY_USERS: [&str; 12] = [
    "anna",
    "bob.miller",
    "chen_wei",
    "j.smith",
    "kofi-mensah",
    "maria1985",
    "rq7",
    "tgarcia",
    "yusuf.ozdemir42",
    "info",
    "noreply",
    "postmaster",
];
/// Stand for anybody's domain under a suffix.
const ORDINARY_LABELS: [&str; 2] = ["hartwell", "b2-joinery"];

/// What it serializes to is part of the cache key, so that other rules compile the list again.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Guard {
    version: u32,
    protected: Protected,
    strongest: Action,
    /// Lets most dangerous hashes be reported. [`Protected::spares`] catches the rest.
    #[serde(skip)]
    by_hash: BTreeMap<Fingerprint, Key<'static>>,
    /// Ordinary addresses at the protected domains.
    #[serde(skip)]
    samples: BTreeSet<String>,
}

impl Guard {
    /// `protected` are the site's own domains.
    pub fn new(protected: &[Key]) -> Self {
        let protected = Protected::new(protected);
        let hashed = |key: Key| {
            [HashKind::Sha256, HashKind::Sha1]
                .map(|kind| (key.digest(kind).fingerprint(), key.clone().into_owned()))
        };
        Self {
            version: RULES_VERSION,
            strongest: Action::Reject,
            by_hash: protected.keys().flat_map(hashed).collect(),
            samples: protected.domains().flat_map(ordinary_addresses).collect(),
            protected,
        }
    }

    /// Lets no line do more than the action of its list.
    pub fn up_to(self, strongest: Action) -> Self {
        Self { strongest, ..self }
    }

    /// Narrows the entry where that makes it safe, or says why it is skipped.
    pub fn admit(&self, entry: &mut Entry) -> Result<(), String> {
        match &mut entry.effect {
            Effect::Allow => {
                return Err(
                    "an untrusted list may not allow senders; put the entry in a list of your own"
                        .into(),
                );
            }
            // It only holds back other lines of the same list.
            Effect::Stop => return Ok(()),
            Effect::Access(action, reply) => {
                // Discarding ranks below rejecting, but it loses mail without a word.
                if *action > self.strongest || *action == Action::Discard {
                    *action = self.strongest;
                }
                *reply = Reply::default();
            }
            Effect::Listed | Effect::Block => {
                if entry.conditions.recipient.is_some() && !self.strongest.suits_one_recipient() {
                    return Err(Action::NOT_FOR_ONE_RECIPIENT.into());
                }
            }
        }
        match &mut entry.target {
            Target::Anyone => Err(too_wide("every sender")),
            Target::Key(key, reach) => self.admit_key(key, reach),
            Target::Hash(digest, reach) => match self.by_hash.get(&digest.fingerprint()) {
                Some(key) => self.admit_key(key, reach),
                None => Ok(()),
            },
            Target::Pattern(pattern) => self.admit_pattern(pattern),
            Target::Network(_) => Ok(()),
        }
    }

    fn admit_key(&self, key: &Key, reach: &mut Reach) -> Result<(), String> {
        let itself = (*reach != Reach::Subdomains).then(|| self.protected.shield(key)).flatten();
        let has_subdomains = key.kind() == KeyKind::Domain && *reach != Reach::Itself;
        let below = has_subdomains.then(|| self.protected.shield_below(key.as_str())).flatten();
        let what = match itself.or(below) {
            None => return Ok(()),
            Some(Shield::PrivateSuffix) if *reach == Reach::Both => {
                *reach = Reach::Itself;
                return Ok(());
            }
            Some(Shield::PrivateSuffix) => "all the unrelated owners under a shared domain",
            Some(Shield::PublicSuffix) => "a whole public suffix",
            Some(Shield::Provider) => "a major mailbox provider or sending service",
            Some(Shield::OwnDomain) => "a domain named in `protect`",
            Some(Shield::RoleName) => "a common user name at every domain",
            Some(Shield::Bounces) => "all bounces",
        };
        Err(too_wide(what))
    }

    fn admit_pattern(&self, pattern: &Pattern) -> Result<(), String> {
        let set = PatternSet::new(Field::Sender, [pattern]).map_err(|error| error.to_string())?;
        let literals = pattern::literals_in(pattern).map_err(|error| error.to_string())?;
        let named = self.protected_domains_in(&literals);
        let own_samples: Vec<_> = named.iter().flat_map(|name| ordinary_addresses(name)).collect();
        for address in self.samples.iter().chain(&own_samples) {
            if !set.matching(address).is_empty() {
                return Err(too_wide(
                    "ordinary senders at a public suffix, a major provider or a protected domain",
                ));
            }
        }
        Ok(())
    }

    /// Public suffixes cannot be enumerated, so the ones to try are taken from the pattern.
    fn protected_domains_in(&self, literals: &[String]) -> BTreeSet<String> {
        let mut domains = BTreeSet::new();
        let words = literals.iter().filter_map(|text| text.rsplit('@').next());
        for word in words.chain(["com", "org", "net"]) {
            let name = canonical_domain(word.trim_matches('.'));
            let Ok(key) = Key::domain(&name) else { continue };
            match self.protected.shield_below(&name) {
                // Every lone word passes for a top-level domain, but `*viagra*` names none.
                Some(Shield::PublicSuffix) if !is_known(&name) => {}
                Some(_) => domains.extend(ORDINARY_LABELS.map(|label| format!("{label}.{name}"))),
                None => {}
            }
            if self.protected.shield(&key).is_some_and(|shield| shield != Shield::PublicSuffix) {
                domains.insert(name.to_string());
            }
        }
        domains
    }
}

fn too_wide(what: &str) -> String {
    format!("it would block {what}; narrow it, or keep it in a trusted list if that is meant")
}

fn is_known(suffix: &str) -> bool {
    psl::suffix(suffix.as_bytes()).is_some_and(|suffix| suffix.is_known())
}

fn ordinary_addresses(domain: &str) -> [String; ORDINARY_USERS.len()] {
    ORDINARY_USERS.map(|user| format!("{user}@{domain}"))
}

#[cfg(test)]
mod tests;
