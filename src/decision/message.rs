//! What becomes of a whole message, when its recipients may have verdicts of their own.

use std::collections::HashMap;

use super::Query;
use super::rulebook::Rulebook;
use crate::action::Action;
use crate::address::Address;
use crate::verdict::{Decision, Hit, Origin, Outcome, Verdict};
use crate::wait::Wait;
use crate::wait::WouldBlock;

/// Recipients that share a decision, by their position.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    pub recipients: Vec<usize>,
    pub decision: Decision,
}

/// Clean mail has no groups.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ruling {
    pub groups: Vec<Group>,
    /// Some recipient is in no group, since nothing was found for it.
    has_unconcerned: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fate<'a> {
    /// Answer with a temporary failure, and change nothing.
    Unknown(&'a str),
    /// Reject, defer or discard the whole message, as the hit says.
    Refuse(&'a Hit),
    Deliver {
        removed: Vec<usize>,
        tags: Vec<Tag<'a>>,
        quarantine: Option<&'a Hit>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag<'a> {
    pub hit: &'a Hit,
    /// Whom the header must name, unless it holds for all.
    pub recipient: Option<usize>,
}

impl Group {
    fn hit(&self) -> Option<&Hit> {
        match self.decision.verdict() {
            Verdict::Block(hit) => Some(hit),
            _ => None,
        }
    }

    fn is_exempt(&self) -> bool {
        self.decision.findings.iter().any(|finding| matches!(finding.outcome, Outcome::Exempt(_)))
    }

    pub fn is_refused(&self) -> bool {
        self.hit().is_some_and(ends_delivery)
    }
}

fn ends_delivery(hit: &Hit) -> bool {
    matches!(hit.action, Action::Reject | Action::Discard)
}

impl Rulebook {
    /// Whether no sender at all could block mail of this client for these recipients.
    pub fn exempts(&self, query: &Query, recipients: &[Address]) -> bool {
        let exempt = &self.site.exempt;
        let is_exempt = |recipient| exempt.of_recipient(Some(recipient)).is_some();
        exempt.of_client(query).is_some()
            || !recipients.is_empty() && recipients.iter().all(is_exempt)
    }

    /// Judges the query for each of the recipients; its own recipient is not looked at.
    pub fn decide_message(
        &self,
        query: &Query,
        recipients: &[Address],
        wait: Wait,
    ) -> Result<Ruling, WouldBlock> {
        let exempt = &self.site.exempt;
        let for_all = match self.needs().recipients && !recipients.is_empty() {
            true => None,
            false => Some(self.weigh(&Query { recipient: None, ..*query }, wait, None)?),
        };
        if for_all
            .as_ref()
            .is_some_and(|weighed| weighed.findings.is_empty() && weighed.doubt.is_none())
        {
            return Ok(Ruling::default());
        }
        // Recipients who fare alike share their findings, of which a sender can bring thousands.
        let (of_client, mut alike) = (exempt.of_client(query), HashMap::<_, Vec<usize>>::new());
        let each = recipients.iter().map(Some).chain(recipients.is_empty().then_some(None));
        for (position, recipient) in each.enumerate() {
            let weigh = || self.weigh(&Query { recipient, ..*query }, wait, None);
            let own = for_all.is_none().then(weigh).transpose()?;
            let spared = of_client.is_none().then(|| exempt.of_recipient(recipient)).flatten();
            alike.entry((own, spared)).or_default().extend(recipient.map(|_| position));
        }
        // Their decision, and what it is instead if their exemption holds.
        let mut decisions = Vec::new();
        for ((own, spared), recipients) in alike {
            let weighed = own.or_else(|| for_all.clone()).unwrap_or_default();
            let if_spared = spared.map(|exemption| self.conclude(weighed.clone(), Some(exemption)));
            decisions.push((
                Group { recipients, decision: self.conclude(weighed, of_client) },
                if_spared,
            ));
        }
        decisions.sort_by_key(|(group, _)| group.recipients.first().copied());
        // Adding postmaster to the recipients must not get a listed From past everybody else.
        let is_refused_for_all = decisions.iter().any(|(_, if_spared)| if_spared.is_none())
            && decisions.iter().all(|(group, if_spared)| {
                group.hit().is_some_and(|hit| {
                    ends_delivery(hit) && (if_spared.is_none() || hit.origin != Origin::Envelope)
                })
            });
        let mut ruling = Ruling::default();
        for (Group { recipients, decision }, if_spared) in decisions {
            match if_spared.filter(|_| !is_refused_for_all).unwrap_or(decision) {
                decision if decision == Decision::default() => ruling.has_unconcerned = true,
                decision => ruling.groups.push(Group { recipients, decision }),
            }
        }
        Ok(ruling)
    }
}

impl Ruling {
    pub fn fate(&self) -> Fate<'_> {
        for group in &self.groups {
            if let Verdict::Unknown(cause) = group.decision.verdict() {
                return Fate::Unknown(cause);
            }
        }
        let hits = || self.groups.iter().filter_map(|group| Some((group, group.hit()?)));
        let with_action = |action| hits().map(|(_, hit)| hit).find(|hit| hit.action == action);
        let remaining = || self.groups.iter().filter(|group| !group.is_refused());
        // One recipient cannot be deferred or held after DATA, and removing it would lose its mail.
        let refusal = match (self.has_unconcerned, remaining().next()) {
            (false, None) => with_action(Action::Reject).or(with_action(Action::Discard)),
            _ => with_action(Action::Defer),
        };
        if let Some(hit) = refusal {
            return Fate::Refuse(hit);
        }
        let refused = self.groups.iter().filter(|group| group.is_refused());
        let removed = refused.flat_map(|group| group.recipients.iter().copied()).collect();
        let named = hits().filter(|(_, hit)| hit.action == Action::Tag).flat_map(|(group, hit)| {
            let unknown = group.recipients.is_empty().then_some(None);
            let each = group.recipients.iter().copied().map(Some).chain(unknown);
            each.map(move |recipient| Tag { hit, recipient })
        });
        let mut tags: Vec<_> = named.collect();
        // All recipients see every tag, so they are named only where that tells them apart.
        let general = tags.iter().find(|tag| !tag.hit.is_for_recipient);
        let is_covered = |group: &Group| match group.hit() {
            Some(hit) => hit.action == Action::Tag,
            None => general.is_some() && group.is_exempt(),
        };
        let shared = tags.first().filter(|_| tags.len() > 1 && remaining().count() == 1);
        if let Some(&Tag { hit, .. }) = general.or(shared)
            && !self.has_unconcerned
            && remaining().all(is_covered)
        {
            tags = vec![Tag { hit, recipient: None }];
        }
        Fate::Deliver { removed, tags, quarantine: with_action(Action::Quarantine) }
    }
}
