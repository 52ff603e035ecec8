//! Deciding between the allows and blocks that match one address.

use std::cmp::Reverse;

use super::Sender;
use super::list::List;
use super::rank::{Rank, RecipientRank};
use super::search::{Found, Match};
use super::trace::Role;
use crate::action::Action;
use crate::address::Address;
use crate::entry::Effect;
use crate::verdict::{Finding, Hit, Outcome};

/// What the addresses of a message have yielded, before exemptions and before one hit is chosen.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Weighed {
    /// Every hit that still stands has the outcome [`Outcome::Outweighed`].
    pub findings: Vec<Finding>,
    /// A failed read that may have hidden a block or an allow.
    pub doubt: Option<String>,
}

fn is_same(one: &List, other: &List) -> bool {
    std::sync::Arc::ptr_eq(&one.rules, &other.rules)
}

impl Match<'_> {
    /// Within one list the earlier line wins a tie, as in an access table.
    fn precedence(&self) -> (Rank, Reverse<(u32, u64)>) {
        (self.rank, Reverse((self.record.source, self.record.line)))
    }

    fn hit(&self, sender: &Sender, unwrapped: Option<&Address>) -> Hit {
        let rules = &self.list.rules;
        let (action, reply) = match &self.record.entry.effect {
            Effect::Access(action, reply) if reply.text.is_empty() && reply.code.is_none() => {
                (*action, &rules.reply)
            }
            Effect::Access(action, reply) => (*action, reply),
            _ => (rules.action, &rules.reply),
        };
        Hit {
            address: sender.address.received().to_owned(),
            origin: sender.origin.clone(),
            unwrapped: unwrapped.map(|inner| inner.received().to_owned()),
            citation: self.list.cite(&self.record),
            action,
            reply: reply.clone(),
            is_for_recipient: self.rank.recipient != RecipientRank::Any,
        }
    }
}

impl Weighed {
    /// Adds what each list offers for one address.
    pub fn add(&mut self, found: Found, sender: &Sender, unwrapped: Option<&Address>) {
        let Found { mut matches, mut doubts } = found;
        matches.sort_by_key(|one| Reverse(one.precedence()));
        // The first match of that role in the same list, if it comes before this one.
        let earlier = |role: Role, position: usize| {
            matches[..position]
                .iter()
                .find(|other| other.role == role && is_same(other.list, matches[position].list))
        };
        let best_allow_against = |list: &List| {
            let counts = |one: &Match| !one.list.rules.only_logs() || is_same(one.list, list);
            let mut allows = matches
                .iter()
                .enumerate()
                .filter(|(_, one)| one.role == Role::Allow && counts(one));
            allows
                .find(|(position, _)| earlier(Role::Stop, *position).is_none())
                .map(|(_, allow)| allow)
        };
        doubts.retain(|doubt| {
            let is_outranked =
                best_allow_against(doubt.list).is_some_and(|allow| allow.rank > doubt.rank);
            !doubt.list.rules.only_logs() && !is_outranked
        });
        let mut doubt = doubts.iter().find(|doubt| doubt.list.can_block());
        for (position, block) in matches.iter().enumerate() {
            if block.role != Role::Block || earlier(Role::Block, position).is_some() {
                continue;
            }
            let hit = block.hit(sender, unwrapped);
            let outcome = if let Some(stop) = earlier(Role::Stop, position) {
                Outcome::Stopped(stop.list.cite(&stop.record))
            } else if let Some(allow) =
                best_allow_against(block.list).filter(|allow| allow.rank >= block.rank)
            {
                Outcome::Allowed(allow.list.cite(&allow.record))
            } else if block.list.rules.only_logs() || hit.action == Action::Log {
                Outcome::DryRun
            } else if let Some(higher) = doubts.iter().find(|doubt| doubt.rank >= block.rank) {
                doubt = Some(higher);
                Outcome::Uncertain
            } else {
                Outcome::Outweighed
            };
            self.findings.push(Finding { hit, outcome });
        }
        if let Some(doubt) = doubt {
            self.doubt = Some(format!("list {}: {}", doubt.list.rules.name, doubt.cause));
        }
    }
}
