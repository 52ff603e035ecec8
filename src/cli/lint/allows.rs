//! Finds allows that do not do what their author expects, often because Postfix reads them
//! differently: there the first match wins, and `OK` skips the restrictions after it.

use regex_syntax::hir::{Class, Hir, HirKind};

use super::overrides::{Comparison, without_exemptions};
use super::{LintedList, Records, cited_line};
use crate::address::{Address, is_private};
use crate::compile::guard::is_too_wide;
use crate::compile::lint::{Finding, Kind, Report};
use crate::engine::{ListKind, ListSet, Role};
use crate::entry::{Conditions, Effect, Entry, Field, Network, Pattern, Target, Verified};
use crate::explain::{FILLERS, Filler};
use crate::index::{Form, IndexError, Record};
use crate::list::parse_entry;
use crate::mail::Mail;
use crate::text::lossy;
use crate::verdict::{Citation, Hit, Outcome, Verdict};

const UNDOES_BLOCK: &str = "it cancels a block in an earlier table, where Postfix would have \
    rejected; remove it, or put its table first if that is meant";
const TRUSTED_NETWORK: &str = "this looks like a trusted network, but an allowed client is spared \
    client and HELO blocks only; to spare its mail every list, put it in `networks` under [exempt]";
const UNPROVEN: &str = "the allow lifts a block of the client or HELO name only if SPF proves the \
                     sender; add client= with the sender's network, or verified=yes if it has SPF";
/// The most blocks that each allow is tried against.
const MAX_BLOCKS: usize = 20;

impl Comparison<'_> {
    /// Reports an allow that undoes an earlier table's block, or that looks like a trusted network.
    /// `has_rival` is false if no other entry matches the same mail.
    pub(super) fn examine_allow(&self, record: &Record, has_rival: bool) {
        let entry = &record.entry;
        let is_listed = entry.effect == Effect::Listed && self.list.rules().kind == ListKind::Allow;
        if entry.effect != Effect::Allow && !is_listed {
            return;
        }
        let is_in_table = self.list.is_table() && !is_listed;
        let is_network = (entry.field, &entry.conditions) == (Field::Client, &Default::default());
        let cancelled = match has_rival && (is_in_table || is_network) {
            true => self.cancelled_by(record),
            false => Vec::new(),
        };
        let at = || self.list.line(record);
        if is_in_table
            && let Some(hit) = cancelled.iter().find(|hit| self.comes_first(&hit.citation, record))
        {
            let finding = Finding { at: at(), other: Some(cited_line(&hit.citation)) };
            self.report.add(Kind::Doubtful, UNDOES_BLOCK, finding);
        }
        let (Target::Network(network), true) = (&entry.target, is_network) else { return };
        // An OK in postscreen's table skips no later restriction in Postfix either.
        if self.list.list.table().source_name(record.source).contains("postscreen") {
            return;
        }
        let is_no_exception = cancelled.is_empty() && (is_in_table || self.blocks_no_client());
        if (is_private(network.first()) || is_no_exception) && self.could_be_exempted(network) {
            self.report.add(Kind::Doubtful, TRUSTED_NETWORK, Finding { at: at(), other: None });
        }
    }

    /// The blocks of the allow's own field that it cancels, found by judging made-up mail.
    fn cancelled_by(&self, record: &Record) -> Vec<Hit> {
        let (entry, own) = (&record.entry, self.list.list.cite(record));
        let decide = |mail: &Mail, recipient: Option<&Address>| {
            self.set.decide_waiting(mail, recipient).findings
        };
        let findings_for = |filler: &Filler| {
            let values = filler.values(entry).into_iter().chain(example(entry).map(Into::into));
            let ask = |value: &str| {
                filler.with_mail((entry, value), &self.list.rules().recipients, decide)
            };
            values.flat_map(|value| ask(&value)).collect::<Vec<_>>()
        };
        (FILLERS.iter().flat_map(findings_for))
            .filter(|it| matches!(&it.outcome, Outcome::Allowed(by) if *by == own))
            .map(|it| it.hit)
            .filter(|hit| hit.field == entry.field)
            .collect()
    }

    /// Whether the block is a line of a table that the settings name before the allow's own.
    fn comes_first(&self, block: &Citation, allow: &Record) -> bool {
        let place = |list: &str, file: &str| {
            let position = self.lists.iter().position(|one| &*one.rules().name == list)?;
            let Records::Files(index) = &self.lists[position].records else { return None };
            Some((position, index.summary().sources.iter().position(|name| &**name == file)))
        };
        let own = self.list.list.cite(allow);
        let places = place(&block.list, &block.source).zip(place(&own.list, &own.source));
        places.is_some_and(|(block, allow)| block < allow)
            && parse_entry(&block.entry).is_ok_and(|it| matches!(it.effect, Effect::Access(..)))
    }

    /// Whether there are blocks, and none that a client allow could cancel.
    fn blocks_no_client(&self) -> bool {
        let blocking = self.lists.iter().filter(|one| one.rules().kind == ListKind::Block);
        let others = blocking.filter(|one| !std::ptr::eq(*one, self.list));
        let mut fields = others.flat_map(|one| one.list.fields().iter()).peekable();
        matches!(self.list.records, Records::Files(_))
            && fields.peek().is_some()
            && fields.all(|field| !matches!(field, Field::Client | Field::Helo))
    }

    /// Whether the network is narrow enough for `[exempt]`, and not there yet.
    fn could_be_exempted(&self, network: &Network) -> bool {
        let mut exempt = self.site.exempt.networks.iter();
        !is_too_wide(network)
            && !exempt.any(|it| it.contains(&network.first()) && it.contains(&network.last()))
    }
}

impl LintedList {
    /// Whether the list may be a Postfix access table.
    fn is_table(&self) -> bool {
        matches!(self.records, Records::Files(_)) && self.rules().kind == ListKind::Block
    }
}

/// Makes up one value that a regex is likely to match. It shows what can happen, not what always
/// does.
fn example(entry: &Entry) -> Option<String> {
    let Pattern::Regex(source) = entry.pattern()? else { return None };
    let text = sample_text(&regex_syntax::parse(source).ok()?);
    Some(match text.find('@') {
        None if entry.field == Field::Sender => format!("q@{text}"),
        Some(0) if entry.field == Field::Sender => format!("q{text}"),
        _ => text,
    })
}

/// Builds a text that the regex is likely to match, with one round of each repetition.
fn sample_text(hir: &Hir) -> String {
    match hir.kind() {
        HirKind::Literal(literal) => lossy(&literal.0).into(),
        HirKind::Class(Class::Unicode(class)) => {
            let has =
                |c: &char| class.iter().any(|range| (range.start()..=range.end()).contains(c));
            let first = class.iter().next().map(|range| range.start());
            ['q', '7'].into_iter().find(has).or(first).into_iter().collect()
        }
        HirKind::Repetition(repeated) => sample_text(&repeated.sub),
        HirKind::Capture(group) => sample_text(&group.sub),
        HirKind::Concat(parts) => parts.iter().map(sample_text).collect(),
        HirKind::Alternation(choices) => choices.iter().take(1).map(sample_text).collect(),
        HirKind::Empty | HirKind::Look(_) | HirKind::Class(Class::Bytes(_)) => String::new(),
    }
}

/// Reports sender allows that lift a `* client=` or `* helo=` block only with proof, and do not say
/// so.
pub fn find_unproven(lists: &[LintedList], report: &Report) -> Result<(), IndexError> {
    let is_client_block = |list: &LintedList, Entry { target, conditions, effect, .. }: &Entry| {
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
                report.add(Kind::Doubtful, UNPROVEN, finding);
            }
        })?;
    }
    Ok(())
}

/// Whether mail that both entries match passes with proof and not without.
fn needs_proof(set: &ListSet, (list, allow): (&LintedList, &Entry), block: &Entry) -> bool {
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
