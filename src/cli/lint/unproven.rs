//! Sender allows that lift a `* client=…` or `* helo=…` block only with proof, which they do not say.

use super::overrides::without_exemptions;
use super::{Loaded, Records};
use crate::compile::lint::{Finding, Kind, Report};
use crate::engine::{ListSet, Role};
use crate::entry::{Conditions, Entry, Field, Target, Verified};
use crate::explain::FILLERS;
use crate::index::{Form, IndexError, Record};
use crate::mail::Mail;
use crate::verdict::Verdict;

const CAUSE: &str = "the allow lifts a block of the client or HELO name only if SPF proves the \
                     sender; add client= with the sender's network, or verified=yes if it has SPF";
/// Each allow is tried against this many.
const MAX_BLOCKS: usize = 20;

pub fn find(lists: &[Loaded], report: &Report) -> Result<(), IndexError> {
    let is_client_block = |list: &Loaded, Entry { target, conditions, effect, .. }: &Entry| {
        *target == Target::Anyone
            && (conditions.client.is_some() || conditions.helo.is_some())
            && conditions.verified.is_none()
            && list.list.role_of(effect) == Role::Block
    };
    let mut blocks = Vec::new();
    for list in lists {
        let senders = &list.list.table().contents()[Field::Sender];
        if senders.forms.meets(Form::ANYONE)
            && senders.scopes.iter().any(|scope| scope.field_of_anyone() != Field::Sender)
        {
            list.for_each(|record| {
                if blocks.len() < MAX_BLOCKS && is_client_block(list, &record.entry) {
                    blocks.push((list, record.into_owned()));
                }
            })?;
        }
    }
    if blocks.is_empty() {
        return Ok(());
    }
    let set = without_exemptions(lists);
    for list in lists.iter().filter(|list| !matches!(list.records, Records::Feed(_))) {
        list.for_each(|record: Record| {
            let allow = &record.entry;
            if allow.field == Field::Sender
                && allow.target != Target::Anyone
                && list.list.role_of(&allow.effect) == Role::Allow
                && allow.conditions.client.is_none()
                && list.list.verified(allow).is_none()
                && let Some((holder, block)) =
                    blocks.iter().find(|(_, it)| needs_proof(&set, (list, allow), &it.entry))
            {
                let finding = Finding { at: list.line(&record), other: Some(holder.line(block)) };
                report.add(Kind::Doubtful, CAUSE, finding);
            }
        })?;
    }
    Ok(())
}

/// Whether mail that both entries match passes with proof and not without.
fn needs_proof(set: &ListSet, (list, allow): (&Loaded, &Entry), block: &Entry) -> bool {
    let ([filler, _], own) = (&FILLERS, allow.conditions.clone());
    let values = filler.values(allow);
    // No sender can be made up for a regex or a hash.
    let Some(sender) = values.first() else { return true };
    let conditions = Conditions {
        recipient: own.recipient.or(block.conditions.recipient.clone()),
        client: block.conditions.client,
        helo: own.helo.or(block.conditions.helo.clone()),
        verified: Some(Verified::Spf),
    };
    let both = Entry { conditions, ..allow.clone() };
    filler.with_mail((&both, sender), &list.rules().recipients, |mail, recipient| {
        let passes = |mail: &Mail| {
            let decision = set.decide_waiting(mail, recipient);
            decision.verdict() == Verdict::Pass
        };
        passes(mail) && !passes(&Mail { proof: None, ..*mail })
    })
}
