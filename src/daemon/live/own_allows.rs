//! Finding the recipients whose own allows beat a new block. Their entries are filed under the
//! recipient, so each table is searched once, and the engine confirms what is found.

use std::collections::{HashMap, HashSet};

use super::Caveat;
use crate::address::{Fingerprint, Key, KeyKind};
use crate::config::LIVE_LIST;
use crate::engine::{List, ListSet, Role, Step};
use crate::entry::{Conditions, Entry, Stage};
use crate::explain::FILLERS;
use crate::index::{Lookup, ScopeKey};
use crate::verdict::{Citation, Outcome};
use crate::wait::Wait;

const NAMED: usize = 3;
/// For all blocks of one change together.
const MAX_TRIALS: usize = 100_000;

pub fn caveats<'a>(blocks: impl Iterator<Item = &'a Entry<'a>>, lists: &ListSet) -> Vec<Caveat> {
    let is_for_several = |block: &&Entry| {
        lists.needs().by_recipient.contains(block.field)
            && block.conditions.recipient.as_ref().is_none_or(|it| it.kind() == KeyKind::Domain)
    };
    let blocks: Vec<_> = blocks.filter(is_for_several).map(|it| (it, values(it, lists))).collect();
    if blocks.is_empty() {
        return Vec::new();
    }
    let all: HashSet<_> = blocks.iter().flat_map(|(_, values)| values).copied().collect();
    let (mut by_value, mut of_lists) = (HashMap::<_, Vec<_>>::new(), Vec::new());
    let mut unsearched = Vec::new();
    for list in lists.lists() {
        let whole = list.rules().recipients.first().cloned();
        of_lists.extend(whole.map(|key| Conditions { recipient: Some(key), ..Default::default() }));
        let Some(found) = list.table().entries_with_conditions(&all) else {
            unsearched.push(list);
            continue;
        };
        for (value, record) in found {
            let Entry { conditions, effect, .. } = record.entry;
            if conditions.recipient.is_some() && list.role_of(&effect) == Role::Allow {
                by_value.entry(value).or_default().push(conditions);
            }
        }
    }
    let trials = MAX_TRIALS / blocks.len();
    let caveat = |(block, values): &(&Entry, Vec<Fingerprint>)| {
        let candidates = values.iter().filter_map(|value| by_value.get(value)).flatten();
        let mut beaten_by = Vec::new();
        for conditions in of_lists.iter().chain(candidates).take(trials) {
            let allow = allow_under(block, conditions, lists);
            beaten_by.extend(allow.filter(|allow| !beaten_by.contains(allow)));
            if beaten_by.len() > NAMED {
                break;
            }
        }
        let mut large = unsearched.iter().copied();
        describe(
            block,
            &beaten_by,
            large.find(|it| it.table().contents()[block.field].names_recipients()),
        )
    };
    blocks.iter().filter_map(caveat).collect()
}

/// Those under which an entry that covers the block can be filed.
fn values(block: &Entry, lists: &ListSet) -> Vec<Fingerprint> {
    let [_, filler] = &FILLERS;
    let Some(sample) = filler.values(block).into_iter().next() else { return Vec::new() };
    let (_, steps) = filler.with_mail((block, &sample), &[], |mail, _| lists.trace(mail, None));
    let keys = steps.into_iter().filter_map(|step| match step {
        Step::Key { fingerprint, .. } => Some(fingerprint),
        _ => None,
    });
    let value = |key| Lookup::new(block.field, key, ScopeKey::NONE).value;
    keys.chain([Lookup::PATTERNS]).map(value).collect()
}

/// The allow that cancels the block for a mail that meets these conditions too.
fn allow_under(block: &Entry, conditions: &Conditions, lists: &ListSet) -> Option<Citation> {
    let ([_, filler], own) = (&FILLERS, &block.conditions);
    let mut conditions = conditions.clone();
    conditions.client = conditions.client.or(own.client);
    conditions.helo = conditions.helo.or(own.helo.as_ref().map(Key::borrowed));
    let narrowed = Entry { conditions, ..block.clone() };
    let sample = filler.values(block).into_iter().next()?;
    let decision = filler.with_mail((&narrowed, &sample), &[], |mail, recipient| {
        lists.decide(mail, recipient, Wait::Allowed).ok()
    })?;
    let subject = block.to_string();
    decision.findings.into_iter().find_map(|finding| {
        match (finding.hit.citation, finding.outcome) {
            (own, Outcome::Allowed(by))
                if &*own.list == LIVE_LIST && own.entry.starts_with(&subject) =>
            {
                Some(by)
            }
            _ => None,
        }
    })
}

fn describe(block: &Entry, allows: &[Citation], unsearched: Option<&List>) -> Option<Caveat> {
    let word = if block.field.stage() == Stage::Envelope { "from" } else { "with" };
    let (cause, finding) = match allows.first() {
        Some(first) => {
            let named: Vec<_> = allows.iter().take(NAMED).map(Citation::to_string).collect();
            let more = if allows.len() > NAMED { ", and more" } else { "" };
            (first.clone(), format!("by {}{more}", named.join(", by ")))
        }
        None => {
            let list = unsearched?;
            let (name, source) = (list.rules().name.clone(), list.table().source_name(0));
            let finding = format!("in list {name}, if any do; it is too large to search");
            (Citation { list: name, entry: String::new(), source, line: 0 }, finding)
        }
    };
    let message = format!(
        "mail {word} {block} still reaches the recipients who allow it {finding}; to block it for them too, add it with --final"
    );
    Some(Caveat { entry: block.to_string(), cause, message, allow: None })
}
