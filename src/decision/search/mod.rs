//! Collecting the entries that match one address. This file says what to look for, and `probe` looks.

pub mod others;
mod patterns;
mod probe;

use std::iter::zip;

use super::Sender;
use super::keys::{Hashed, RankedKey, for_each_key};
use super::list::List;
use super::rank::{Rank, SenderRank};
use super::rulebook::Rulebook;
use super::situation::Situation;
use super::trace::{Reason, Role, Step};
use super::weigh::Weighed;
use crate::address::{Address, Digest, HashKind};
use crate::entry::{Pattern, Reach, Target};
use crate::index::{Form, Lookup, Record};
use crate::verdict::Origin;
use crate::wait::Wait;
use crate::wait::WouldBlock;
use probe::Probe;

pub struct Match<'a> {
    pub list: &'a List,
    pub rank: Rank,
    pub role: Role,
    pub record: Record<'static>,
}

/// A failed read, with the rank of what it might have found.
pub struct Doubt<'a> {
    pub list: &'a List,
    pub rank: Rank,
    pub cause: String,
}

#[derive(Default)]
pub struct Found<'a> {
    pub matches: Vec<Match<'a>>,
    pub doubts: Vec<Doubt<'a>>,
}

impl Found<'_> {
    pub fn is_empty(&self) -> bool {
        self.matches.is_empty() && self.doubts.is_empty()
    }
}

pub struct Search<'a, 'q> {
    pub rulebook: &'a Rulebook,
    pub situation: &'q Situation<'q>,
    pub origin: &'q Origin,
    pub wait: Wait,
    pub trace: Option<&'q mut Vec<Step>>,
    pub found: Found<'a>,
}

impl Search<'_, '_> {
    /// Weighs the sender's address, and each one wrapped in it. Its keys may be hashed already.
    #[inline]
    pub fn sender(
        &mut self,
        sender: &Sender,
        keys: Option<Hashed>,
        weighed: &mut Weighed,
    ) -> Result<(), WouldBlock> {
        let mut judge = |unwrapped: Option<&Address>, keys| {
            let address = unwrapped.unwrap_or(&sender.address);
            self.note(|| Step::Address {
                received: address.received().into(),
                canonical: address.key().to_string(),
                origin: sender.origin.clone(),
                is_unwrapped: unwrapped.is_some(),
            });
            self.address(address, keys)?;
            if !self.found.is_empty() {
                weighed.add(std::mem::take(&mut self.found), sender, unwrapped);
            }
            Ok(())
        };
        judge(None, keys)?;
        sender.address.wrapped().try_for_each(|address| judge(Some(&address), None))
    }

    #[inline]
    pub fn address(&mut self, address: &Address, keys: Option<Hashed>) -> Result<(), WouldBlock> {
        // A trace shows every key, also those that no list could hold.
        let forms =
            if self.trace.is_some() { Form::KEYS } else { self.rulebook.contents.key_forms() };
        match keys {
            Some((keys, hashes)) => {
                zip(keys, hashes).try_for_each(|(key, it)| self.key(key, it))?
            }
            None => self.keys_of(address, forms)?,
        }
        if address.is_null() {
            return Ok(());
        }
        if self.rulebook.contents.forms.meets(Form::ANYONE) {
            self.note(|| Step::Key { key: "*".into(), fingerprint: Lookup::ANYONE.to_string() });
            let is_match = &|target: &Target| *target == Target::Anyone;
            self.probe(&Probe {
                fingerprint: Lookup::ANYONE,
                forms: Form::ANYONE,
                rank: SenderRank::Anyone,
                needed: Reach::Itself,
                is_match,
            })?;
        }
        self.patterns(address)?;
        if !self.found.matches.is_empty() {
            self.spare_protected(address);
        }
        Ok(())
    }

    /// The part of the guard on untrusted lists that needs the address.
    fn spare_protected(&mut self, address: &Address) {
        let is_spared = |one: &mut Match| {
            let hash = match &one.record.entry.target {
                Target::Hash(digest, _) => Some(digest),
                _ => None,
            };
            let protected = one.list.rules.protected.as_ref();
            one.role == Role::Block && protected.is_some_and(|them| them.spares(address, hash))
        };
        let spared: Vec<_> = self.found.matches.extract_if(.., is_spared).collect();
        for Match { list, record, .. } in spared {
            self.note(|| Step::SetAside {
                citation: list.cite(&record),
                reason: Reason::Protected,
            });
        }
    }

    /// Finds the entries that hold for every sender at the address's domain.
    pub fn whole_domain(&mut self, address: &Address) -> Result<(), WouldBlock> {
        self.keys_of(address, self.rulebook.contents.key_forms().among(Form::DOMAIN))?;
        self.patterns(address)?;
        self.spare_protected(address);
        self.found.matches.retain(|one| match &one.record.entry.target {
            Target::Pattern(Pattern::Glob(glob)) => glob.starts_with("*@"),
            Target::Pattern(Pattern::Regex(regex)) => regex.starts_with('@'),
            _ => true,
        });
        Ok(())
    }

    /// Finds the mailbox entries with this hash, whether they were listed plainly or hashed.
    pub fn hash(&mut self, asked: &Digest) -> Result<(), WouldBlock> {
        let is_match = &|target: &Target| match target {
            Target::Key(key, _) => {
                Form::of(key) == Form::MAILBOX && key.digest(asked.kind()) == *asked
            }
            Target::Hash(listed, _) => is_same_hash(listed, asked),
            _ => false,
        };
        let (forms, rank) = (Form::MAILBOX.with(Form::HASHES), SenderRank::Mailbox { tags: 0 });
        self.probe(&Probe {
            fingerprint: asked.fingerprint(),
            forms,
            rank,
            needed: Reach::Itself,
            is_match,
        })
    }

    #[inline(always)]
    fn note(&mut self, step: impl FnOnce() -> Step) {
        if let Some(trace) = &mut self.trace {
            trace.push(step());
        }
    }

    #[inline]
    fn keys_of(&mut self, address: &Address, forms: Form) -> Result<(), WouldBlock> {
        for_each_key(address, forms, |it| self.key(&it, &it.key.digest(HashKind::Sha256)))
    }

    #[inline]
    fn key(&mut self, ranked: &RankedKey, sha256: &Digest) -> Result<(), WouldBlock> {
        let &RankedKey { ref key, form, rank, needed } = ranked;
        let under = |search: &mut Self, digest: &Digest, forms| {
            let is_match = &|target: &Target| match target {
                Target::Key(listed, _) => listed == key && digest.kind() != HashKind::Sha1,
                Target::Hash(listed, _) => is_same_hash(listed, digest),
                _ => false,
            };
            search.probe(&Probe {
                fingerprint: digest.fingerprint(),
                forms,
                rank,
                needed,
                is_match,
            })
        };
        self.note(|| Step::Key {
            key: key.to_string(),
            fingerprint: sha256.fingerprint().to_string(),
        });
        under(self, sha256, form.with(Form::SHA256_HASH))?;
        if self.rulebook.contents.forms.meets(Form::SHA1_HASH) {
            under(self, &key.digest(HashKind::Sha1), Form::SHA1_HASH)?;
        }
        Ok(())
    }
}

/// A listed fingerprint is the start of a SHA-256.
fn is_same_hash(listed: &Digest, asked: &Digest) -> bool {
    (listed.kind() == HashKind::Sha1) == (asked.kind() == HashKind::Sha1)
        && asked.as_bytes().starts_with(listed.as_bytes())
}
