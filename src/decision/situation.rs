//! The conditions that a query fulfils, among those that any list names.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use smallvec::SmallVec;

use super::Query;
use super::list::List;
use super::rank::{Rank, RecipientRank, SenderRank};
use crate::address::{Address, Key};
use crate::entry::Conditions;
use crate::index::{ClientShape, RecipientShape, Scope, Shape};

/// One set of conditions that holds for a query.
pub struct Circumstance<'a> {
    pub conditions: Conditions<'a>,
    pub scope: Scope,
    pub shape: Shape,
    recipient: RecipientRank,
}

static NO_CONDITIONS: Circumstance = Circumstance {
    conditions: Conditions { recipient: None, client: None, helo: None },
    scope: Scope::NONE,
    shape: Shape { recipient: None, client: None, helo: false },
    recipient: RecipientRank::Any,
};

#[derive(Default)]
pub struct Situation<'a> {
    recipient: Option<&'a Address<'a>>,
    with_conditions: Vec<Circumstance<'a>>,
}

type RecipientKeys<'a> = SmallVec<[(Key<'a>, RecipientRank); 3]>;

/// Most specific first.
fn recipient_keys<'a>(recipient: &'a Address) -> RecipientKeys<'a> {
    let mailboxes = recipient.mailboxes().into_iter().rev().enumerate().rev();
    let mailboxes = mailboxes.map(|(tags, key)| (key, RecipientRank::Mailbox { tags }));
    mailboxes.chain(recipient.domains().take(1).map(|key| (key, RecipientRank::Domain))).collect()
}

fn network(client: IpAddr, shape: ClientShape) -> Option<IpNet> {
    match (client.to_canonical(), shape) {
        (ip @ IpAddr::V4(_), ClientShape::V4(prefix))
        | (ip @ IpAddr::V6(_), ClientShape::V6(prefix)) => {
            Some(IpNet::new(ip, prefix).ok()?.trunc())
        }
        _ => None,
    }
}

impl<'a> Situation<'a> {
    #[inline]
    pub fn new(query: &Query<'a>, shapes: &BTreeSet<Shape>) -> Self {
        let with_conditions =
            if shapes.is_empty() { Vec::new() } else { circumstances(query, shapes) };
        Self { recipient: query.recipient, with_conditions }
    }

    pub fn circumstances(&self) -> impl Iterator<Item = &Circumstance<'a>> {
        std::iter::once(&NO_CONDITIONS).chain(&self.with_conditions)
    }

    /// Nothing if the list is for other recipients.
    pub fn standing_of(&self, list: &List) -> Option<RecipientRank> {
        if list.rules.recipients.is_empty() {
            return Some(RecipientRank::Any);
        }
        let mut keys = recipient_keys(self.recipient?).into_iter();
        keys.find_map(|(key, rank)| list.rules.recipients.contains(&key).then_some(rank))
    }
}

fn circumstances<'a>(query: &Query<'a>, shapes: &BTreeSet<Shape>) -> Vec<Circumstance<'a>> {
    let recipients = query.recipient.map(recipient_keys).unwrap_or_default();
    let mut all = Vec::with_capacity(shapes.len());
    for &shape in shapes {
        let client = shape.client.and_then(|shape| network(query.client?, shape));
        let helo = query.helo.filter(|_| shape.helo).and_then(|name| Key::domain(name).ok());
        if client.is_some() != shape.client.is_some() || helo.is_some() != shape.helo {
            continue;
        }
        let mut add = |key: Option<&Key<'a>>, recipient| {
            let conditions = Conditions { recipient: key.cloned(), client, helo: helo.clone() };
            all.push(Circumstance { scope: Scope::of(&conditions), conditions, shape, recipient });
        };
        match shape.recipient {
            None => add(None, RecipientRank::Any),
            Some(wanted) => recipients
                .iter()
                .filter(|(_, rank)| {
                    (*rank == RecipientRank::Domain) == (wanted == RecipientShape::Domain)
                })
                .for_each(|(key, rank)| add(Some(key), *rank)),
        }
    }
    all
}

impl Circumstance<'_> {
    pub fn rank(&self, list: &List, standing: RecipientRank, sender: SenderRank) -> Rank {
        let Conditions { client, helo, .. } = &self.conditions;
        Rank {
            is_final: list.rules.is_final,
            recipient: self.recipient.max(standing),
            sender,
            conditions: u8::from(client.is_some()) + u8::from(helo.is_some()),
            network_prefix: client.map_or(0, |network| network.prefix_len()),
        }
    }
}
