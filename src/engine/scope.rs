//! The conditions that a mail fulfils, among those that some list names.

use std::net::IpAddr;

use super::candidate::Tier;
use super::list::List;
use super::list_set::ListSet;
use super::route::{RecipientRank, Route};
use crate::address::Key;
use crate::entry::{Conditions, Network};
use crate::index::{Form, RecipientKind, ScopeKey, ScopeKind};
use crate::mail::Client;

/// One set of conditions that holds for a mail.
pub struct Scope<'a> {
    pub conditions: Conditions<'a>,
    pub key: ScopeKey,
    pub kind: ScopeKind,
    /// The forms of entry that some list may have under it.
    pub forms: Form,
    pub recipient: RecipientRank,
}

static NO_CONDITIONS: Scope = Scope {
    conditions: Conditions { recipient: None, client: None, helo: None, verified: None },
    key: ScopeKey::NONE,
    kind: ScopeKind::NONE,
    forms: Form::ALL,
    recipient: RecipientRank::Any,
};

pub struct Scopes<'a> {
    route: Route<'a>,
    client: Option<IpAddr>,
    helo: Option<&'a str>,
    with_conditions: Vec<Scope<'a>>,
}

impl<'a> Scopes<'a> {
    #[inline]
    pub fn new(lists: &ListSet, client: &Client<'a>, route: Route<'a>) -> Self {
        let (client, helo) = (client.address.map(|address| address.to_canonical()), client.helo);
        let mut scopes = Self { route, client, helo, with_conditions: Vec::new() };
        if !lists.by_scope.is_empty() {
            scopes.add_those_of(lists);
        }
        scopes
    }

    fn add_those_of(&mut self, lists: &ListSet) {
        let names = self.route.names;
        let named_helo = lists.requirements().helo.then(|| Key::domain(self.helo?).ok()).flatten();
        let address = self.client.map(Network::from);
        for (&kind, holders) in &lists.by_scope {
            let client = kind.client.and_then(|length| length.block_of(address?));
            let helo = named_helo.as_ref().filter(|_| kind.helo);
            if client.is_some() != kind.client.is_some() || helo.is_some() != kind.helo {
                continue;
            }
            // Few clients are named at all, and each scope multiplies the probes for every key.
            let is_named =
                |key: &ScopeKey| holders.lists.iter().any(|list| list.table.may_hold_scope(key));
            if client.is_some_and(|block| !is_named(&ScopeKey::of_client(block))) {
                continue;
            }
            let client = client.and_then(|block| block.as_cidr());
            let mut add = |key: Option<&'a Key>, recipient| {
                let conditions = Conditions {
                    recipient: key.map(Key::borrowed),
                    client,
                    helo: helo.cloned(),
                    verified: None,
                };
                let key = ScopeKey::of(&conditions);
                if client.is_none() && helo.is_none() || is_named(&key) {
                    let forms = holders.forms;
                    self.with_conditions.push(Scope { conditions, key, kind, forms, recipient });
                }
            };
            match kind.recipient {
                None => add(None, RecipientRank::Any),
                Some(wanted) => names
                    .iter()
                    .filter(|name| {
                        (name.rank == RecipientRank::Domain) == (wanted == RecipientKind::Domain)
                    })
                    .for_each(|name| add(Some(&name.key), name.rank)),
            }
        }
    }

    /// Those under which some table may have filed an entry.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = &Scope<'a>> {
        std::iter::once(&NO_CONDITIONS).chain(&self.with_conditions)
    }

    /// How closely the conditions name the recipient, if they all hold. `verified=` is left to
    /// `evidence`.
    pub fn fulfil(&self, conditions: &Conditions) -> Option<RecipientRank> {
        let Conditions { recipient, client, helo, .. } = conditions;
        let is_helo = |name: &Key| self.helo.is_some_and(|it| Key::domain(it).as_ref() == Ok(name));
        let holds = client
            .is_none_or(|network| self.client.is_some_and(|it| network.contains(&it)))
            && helo.as_ref().is_none_or(is_helo);
        holds.then(|| self.rank_among(recipient.as_slice()))?
    }

    /// The tier of an entry that names the recipient so closely. Nothing if the list is for others.
    pub fn tier(&self, list: &List, own: RecipientRank) -> Option<Tier> {
        let recipient = self.rank_among(&list.rules.recipients)?.max(own);
        Some(Tier { is_final: list.rules.is_final, recipient })
    }

    /// To name no recipient is to name all.
    fn rank_among(&self, named: &[Key]) -> Option<RecipientRank> {
        if named.is_empty() {
            return Some(RecipientRank::Any);
        }
        self.route.names.iter().filter(|name| named.contains(&name.key)).map(|name| name.rank).max()
    }
}
