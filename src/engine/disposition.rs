//! What becomes of a whole message, when its recipients may have verdicts of their own.

use crate::action::Action;
use crate::entry::Stage;
use crate::verdict::{Decision, Hit, Outcome, Verdict};

/// Recipients that share a decision, by their position.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecipientGroup {
    pub recipients: Vec<usize>,
    pub decision: Decision,
}

/// Clean mail has no groups.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MessageDecision {
    pub groups: Vec<RecipientGroup>,
    /// Some recipient is in no group, since nothing was found for it.
    has_unconcerned: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Disposition<'a> {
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

impl RecipientGroup {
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

impl MessageDecision {
    /// Takes each group of recipients, its decision, and what that is instead if they are exempt.
    pub(super) fn new(mut groups: Vec<(Vec<usize>, Decision, Option<Decision>)>) -> Self {
        groups.sort_by_key(|(recipients, ..)| recipients.first().copied());
        // Adding postmaster to the recipients must not get a listed From past everybody else.
        let is_refused_for_all = groups.iter().any(|(.., if_spared)| if_spared.is_none())
            && groups.iter().all(|(_, decision, if_spared)| {
                matches!(decision.verdict(), Verdict::Block(hit) if ends_delivery(hit)
                    && (if_spared.is_none() || hit.origin.stage() > Stage::Envelope))
            });
        let mut all = Self::default();
        for (recipients, decision, if_spared) in groups {
            match if_spared.filter(|_| !is_refused_for_all).unwrap_or(decision) {
                decision if decision == Decision::default() => all.has_unconcerned = true,
                decision => all.groups.push(RecipientGroup { recipients, decision }),
            }
        }
        all
    }

    pub fn disposition(&self) -> Disposition<'_> {
        for group in &self.groups {
            if let Verdict::Unknown(cause) = group.decision.verdict() {
                return Disposition::Unknown(cause);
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
            return Disposition::Refuse(hit);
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
        let is_covered = |group: &RecipientGroup| match group.hit() {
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
        Disposition::Deliver { removed, tags, quarantine: with_action(Action::Quarantine) }
    }
}
