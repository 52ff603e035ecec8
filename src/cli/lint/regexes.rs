//! Regexes that never decide. No sender can be made up for a regex, so their texts are compared.

use std::collections::HashMap;

use anyhow::Result;

use super::Loaded;
use super::overrides::OVERRIDDEN;
use crate::action::Action;
use crate::compile::lint::{Finding, Kind, Report};
use crate::engine::{ListKind, ListRules};
use crate::entry::{Effect, Entry, Field, Pattern, Target};
use crate::explain::FILLERS;
use crate::index::Table;
use crate::pattern::PatternSet;

const SHADOWED: &str =
    "an earlier regex matches all that this one does, and the first match wins; swap or remove one";

/// Regexes that block, and that stand word for word in an allow list.
pub fn find_allowed(own: &Loaded, lists: &[Loaded], report: &Report) {
    let outranks = |rules: &ListRules| {
        (rules.kind, own.rules.kind) == (ListKind::Allow, ListKind::Block)
            && rules.is_final >= own.rules.is_final
            && rules.action != Action::Log
            && rules.recipients == own.rules.recipients
    };
    let mut allowed = HashMap::new();
    for list in lists.iter().filter(|list| outranks(&list.rules)) {
        allowed.extend(list.index.patterns().iter().map(|one| (&one.entry, (list, one))));
    }
    for record in own.index.patterns() {
        let Entry { target: Target::Pattern(Pattern::Regex(_)), effect, .. } = &record.entry else {
            continue;
        };
        let as_allowed = Entry { effect: Effect::Listed, ..record.entry.clone() };
        if let Some((list, allow)) = allowed.get(&as_allowed)
            && !matches!(effect, Effect::Allow | Effect::Stop)
        {
            let finding = Finding { at: own.line(record), other: Some(list.line(allow)) };
            report.add(Kind::Overridden, OVERRIDDEN, finding);
        }
    }
}

/// Among a file's regexes with actions, those after a catch-all or after their own twin.
pub fn find_shadowed(own: &Loaded, report: &Report) -> Result<()> {
    let ordered: Vec<_> = (own.index.patterns().iter())
        .filter(|record| record.entry.effect != Effect::Listed)
        .filter_map(|record| match &record.entry.target {
            Target::Pattern(regex @ Pattern::Regex(_)) => Some((record, regex)),
            _ => None,
        })
        .collect();
    let set = PatternSet::new(Field::Sender, ordered.iter().map(|(_, regex)| *regex))?;
    let [short, long] = FILLERS.map(|filler| set.matching(filler.anyone()));
    let (mut catch_alls, mut twins) = (HashMap::new(), HashMap::new());
    for (position, &(record, regex)) in ordered.iter().enumerate() {
        let rivalry = (record.source, &record.entry.conditions);
        let twin = twins.get(&(rivalry, regex));
        if let Some(&first) = twin.or(catch_alls.get(&rivalry)) {
            let finding = Finding { at: own.line(record), other: Some(own.line(first)) };
            report.add(Kind::Overridden, SHADOWED, finding);
        } else if [&short, &long].iter().all(|found| found.binary_search(&position).is_ok()) {
            catch_alls.insert(rivalry, record);
        } else {
            twins.insert((rivalry, regex), record);
        }
    }
    Ok(())
}
