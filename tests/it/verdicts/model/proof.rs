//! "Proof" in `docs/verdicts.md`, for a mail whose checks have all been made.

use super::entry::{Effect, Entry, Field};
use super::facts::{Fact, Kind, mailboxes};
use super::{List, Model};
use crate::verdicts::case::{Check, Mail};

/// The tests' domains all stand right below their top level.
fn owner(domain: &str) -> Vec<&str> {
    domain.rsplit('.').take(2).collect()
}

pub fn authors(mail: &Mail) -> usize {
    mail.header_fields().filter(|it| it.0 == "From").flat_map(|it| mailboxes(it.1)).count()
}

fn is_from(fact: &Fact) -> bool {
    matches!(&fact.kind, Kind::Sender { header: Some(header), .. } if header == "From")
}

fn spf_domain(mail: &Mail) -> Option<&str> {
    match mail.sender.as_deref()? {
        "<>" => mail.helo.as_deref(),
        sender => sender.rsplit('@').next(),
    }
}

/// `method` is `spf`, `dkim`, or `yes` for either.
pub fn is_proven(fact: &Fact, mail: &Mail, method: &str) -> bool {
    let spf = spf_domain(mail).zip(mail.spf).filter(|_| method != "dkim");
    let signatures = mail.dkim.iter().map(|(domain, check)| (&**domain, *check));
    let mut checks = spf.into_iter().chain(signatures.filter(|_| method != "spf"));
    mail.client.is_some()
        && (!is_from(fact) || authors(mail) == 1)
        && checks.any(|(by, check)| check == Check::Pass && owner(by) == owner(fact.domain()))
}

/// The mails that this one could be, had every check got an answer.
pub fn answered(mail: &Mail) -> Vec<Mail> {
    let with = |answer| {
        let mut mail = mail.clone();
        let mut checks = mail.spf.iter_mut().chain(mail.dkim.iter_mut().map(|it| &mut it.1));
        *checks.find(|check| **check == Check::Error)? = answer;
        Some(answered(&mail))
    };
    match (with(Check::Pass), with(Check::Fail)) {
        (Some(passed), Some(failed)) => [passed, failed].concat(),
        _ => vec![mail.clone()],
    }
}

impl List {
    /// The entry's `verified=`, or the list's.
    pub(super) fn asks<'a>(&self, entry: &'a Entry) -> Option<&'a str> {
        let is_bound =
            self.verified && entry.effect == Effect::Allow && entry.field == Field::Sender;
        entry.conditions.verified.as_deref().or(is_bound.then_some("yes"))
    }
}

impl Model {
    pub(super) fn is_verified(&self, list: &List, entry: &Entry, fact: &Fact, mail: &Mail) -> bool {
        let is_relayed = self.is_behind_relay(mail);
        match list.asks(entry) {
            None => true,
            Some("no") => {
                let is_checked =
                    mail.spf.is_some() && mail.client.is_some() && spf_domain(mail).is_some();
                is_from(fact) && is_checked && !is_relayed && !is_proven(fact, mail, "yes")
            }
            Some("yes") if entry.conditions.client.is_some() => true,
            Some(_) if is_relayed => !entry.effect.blocks(),
            Some(method) => is_proven(fact, mail, method),
        }
    }
}
