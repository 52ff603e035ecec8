//! Whether a sender is proven, by the checks that have been made so far.

use super::candidate::{Candidate, Matches};
use super::rules::SiteRules;
use super::trace::Role;
use crate::address::are_aligned;
use crate::entry::{Field, Verified};
use crate::mail::{Check, CheckError, Mail, Signatures};
use crate::verdict::Checks;

/// Whether a statement about the sender's proof holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Truth<'a> {
    Yes,
    No,
    /// The signatures will tell, at the end of the message.
    Later,
    /// A check that has not been made, or got no answer, would tell.
    Open(MissingChecks<'a>),
}

/// The checks that are missing to tell whether a sender is proven.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MissingChecks<'a> {
    pub unchecked: Checks,
    /// The method of a check that got no answer, and the cause.
    pub error: Option<(&'static str, &'a CheckError)>,
}

impl MissingChecks<'_> {
    pub fn with(self, other: Self) -> Self {
        Self { unchecked: self.unchecked.with(other.unchecked), error: self.error.or(other.error) }
    }
}

/// Answers questions about the proof of one mail's senders.
pub struct Evidence<'a> {
    pub mail: &'a Mail<'a>,
    pub site: &'a SiteRules,
    /// The mail comes from one of the site's own hosts, behind which nothing can be proven.
    pub is_relayed: bool,
    /// `From` holds exactly one address.
    pub has_one_author: bool,
}

impl<'a> Evidence<'a> {
    pub fn new(mail: &'a Mail<'a>, site: &'a SiteRules) -> Self {
        let authors =
            mail.facts.iter().filter(|it| it.field == Field::Sender && it.origin.is_from());
        let is_relayed = site.is_relayed(&mail.client);
        Self { mail, site, is_relayed, has_one_author: authors.count() == 1 }
    }

    /// Whether the candidate's `verified=` holds, or the one that its list gives it.
    pub fn holds(&self, matches: &Matches, candidate: &Candidate) -> Truth<'a> {
        match candidate.verified() {
            None => Truth::Yes,
            // `* client=…` also matches the client, and a client needs no proof.
            Some(_) if matches.fact.field != Field::Sender => Truth::Yes,
            Some(Verified::Yes) if candidate.rank.client_prefix.is_some() => Truth::Yes,
            Some(Verified::No) if self.is_relayed => Truth::No,
            Some(_) if self.is_relayed && candidate.role != Role::Block => Truth::Yes,
            Some(verified) => self.is_verified(matches, verified),
        }
    }

    /// Whether SPF and DKIM show that the sender is `verified` in this way. Where they cannot be
    /// checked, the answer is no.
    pub fn is_verified(&self, matches: &Matches, verified: Verified) -> Truth<'a> {
        let proof = self.mail.proof.filter(|_| self.mail.client.address.is_some());
        let (Some(proof), Some(domain), false) = (proof, matches.domain(), self.is_relayed) else {
            return Truth::No;
        };
        let (if_proven, if_not) = match verified {
            Verified::No => (Truth::No, Truth::Yes),
            _ => (Truth::Yes, Truth::No),
        };
        let (by_spf, by_dkim) = (verified != Verified::Dkim, verified != Verified::Spf);
        let spf_domain = self.mail.spf_domain();
        let spf = spf_domain
            .as_deref()
            .filter(|_| by_spf)
            .map(|name| ("SPF", name, &proof.spf, Checks::SPF));
        let signatures = proof.signatures.seen().iter().enumerate().filter(|_| by_dkim);
        let signatures = signatures
            .map(|(position, it)| ("DKIM", &*it.domain, &it.check, Checks::signature(position)));
        // A `From` with several authors is never proven, since mail readers differ in which they
        // show.
        let can_be_proven = !matches.fact.origin.is_from() || self.has_one_author;
        let mut is_fully_checked = spf_domain.is_some() && proof.signatures != Signatures::Unseen;
        let mut missing = MissingChecks::default();
        for (method, name, check, as_set) in spf.into_iter().chain(signatures) {
            match check {
                _ if !can_be_proven || !are_aligned(name, domain) => {}
                Check::Pass => return if_proven,
                Check::Fail(_) => {}
                Check::Unavailable => is_fully_checked = false,
                Check::Unchecked => missing.unchecked = missing.unchecked.with(as_set),
                Check::Error(cause) => missing.error = Some((method, cause)),
            }
        }
        if verified == Verified::No && !is_fully_checked {
            Truth::No
        } else if by_dkim && proof.signatures == Signatures::Later {
            Truth::Later
        } else if missing != MissingChecks::default() {
            Truth::Open(missing)
        } else {
            if_not
        }
    }
}
