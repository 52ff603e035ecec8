//! What becomes of a whole message, when its recipients may have verdicts of their own.

use xxhash_rust::xxh3::xxh3_64;

use crate::action::Action;
use crate::verdict::{Checks, Decision, Hit, Verdict};

/// What a verdict does to the message. Two recipients have the same treatment if one reply and one
/// copy of the message can serve both. The number is the same on every node of a fleet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Treatment(pub u32);

impl Treatment {
    pub const DELIVER: Self = Self(0);

    #[inline]
    pub fn of(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Pass | Verdict::Unknown(_) => Self::DELIVER,
            // A tag names its list, which may be one recipient's own.
            Verdict::Block(Hit { action: Action::Tag, citation, value, .. }) => {
                let hash = xxh3_64([&citation.list, "\n", value].concat().as_bytes());
                Self(hash as u32 | 1 << 31)
            }
            Verdict::Block(hit) => Self::of_action(hit.action),
        }
    }

    pub const fn of_action(action: Action) -> Self {
        Self(action as u32)
    }

    pub fn gets_mail(self) -> bool {
        ![Action::Reject, Action::Discard, Action::Defer].map(Self::of_action).contains(&self)
    }
}

/// Recipients who share a decision, by their positions in the message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecipientGroup {
    pub recipients: Vec<usize>,
    pub decision: Decision,
    pub is_exempt: bool,
}

/// The decisions for all recipients of a message. Every recipient is in one group, unless nothing
/// was found for any.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MessageDecision {
    pub groups: Vec<RecipientGroup>,
}

/// The one answer that a whole message gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disposition<'a> {
    /// This verdict holds for all recipients. If one's verdict is unknown, so is the message's.
    Agreed(Verdict<'a>),
    /// The recipients' treatments differ. If they cannot be split, `fallback` is taken for all.
    Conflict { fallback: Action, hit: &'a Hit },
}

impl MessageDecision {
    /// The checks that could change the decision for some recipient.
    pub fn wanted(&self) -> Checks {
        self.groups.iter().map(|group| group.decision.wanted).fold(Checks::NONE, Checks::with)
    }

    pub fn disposition(&self) -> Disposition<'_> {
        let verdicts = || self.groups.iter().map(|group| group.decision.verdict());
        let first = verdicts().next().unwrap_or(Verdict::Pass);
        if let Some(unknown) = verdicts().find(|it| matches!(it, Verdict::Unknown(_))) {
            return Disposition::Agreed(unknown);
        } else if verdicts().all(|it| Treatment::of(it) == Treatment::of(first)) {
            return Disposition::Agreed(first);
        }
        // Adding postmaster to the recipients must not get listed mail past everybody else.
        let not_exempt = self.groups.iter().filter(|group| !group.is_exempt);
        let hits: Vec<_> = not_exempt.map(|group| group.decision.verdict().hit()).collect();
        let mildest = hits.iter().flatten().min_by_key(|hit| (hit.action, hit.is_for_recipient));
        let hit = mildest.expect("two treatments differ, so one is a block");
        let fallback = match hit.action {
            _ if hits.contains(&None) => Action::Tag,
            // A discard would make an exempt recipient lose the mail, with nobody told.
            Action::Discard => Action::Reject,
            action => action,
        };
        Disposition::Conflict { fallback, hit }
    }
}
