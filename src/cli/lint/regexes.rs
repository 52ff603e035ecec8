//! Finds regexes that never decide, or seem to be for another field. No made-up mail stands for all
//! that a regex matches, so the regexes themselves are compared.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;

use super::LintedList;
use super::overrides::OVERRIDDEN;
use crate::action::Action;
use crate::compile::lint::{Finding, Kind, Report};
use crate::engine::{ListKind, ListRules};
use crate::entry::{Effect, Entry, Field, Pattern, Syntax, Target};
use crate::explain::matching_anything;
use crate::pattern::PatternSet;

const SHADOWED: &str =
    "an earlier regex matches all that this one does, and the first match wins; swap or remove one";

const NOT_ABOUT_SENDERS: &str = "most regexes of this file name no @, yet all are tried on whole \
    sender addresses; set the list's field to what they are about, such as client, subject or sender";
const NO_HEADER_NAMED: &str = "most regexes of this file name no header, so they are tried on all \
    header lines; for one header, put them between `if /^Received:/` and `endif`";

/// Reports files whose regexes were probably written for another field than they are tried on.
pub fn find_misplaced(own: &LintedList, is_field_set: bool, report: &Report) {
    let mut files = BTreeMap::<_, (usize, Vec<_>)>::new();
    for record in own.patterns() {
        let Target::Pattern(Pattern::Regex(source)) = &record.entry.target else { continue };
        let (cause, is_vague) = match record.entry.field {
            Field::Sender if !is_field_set => {
                (NOT_ABOUT_SENDERS, !source.contains('@') && !source.ends_with('$'))
            }
            Field::Header => (NO_HEADER_NAMED, !source.replace("?:", "").contains(':')),
            _ => continue,
        };
        // A catch-all fits any field.
        let is_vague = is_vague && source.contains(char::is_alphanumeric);
        let (all, vague) = files.entry((record.source, cause)).or_default();
        *all += 1;
        vague.extend(is_vague.then_some(record));
    }
    for ((_, cause), (all, vague)) in files {
        if vague.len() > 1 && vague.len() * 2 > all {
            report.add(Kind::Doubtful, cause, Finding { at: own.line(vague[0]), other: None });
        }
    }
}

/// Reports blocking regexes that stand word for word in an allow list.
pub fn find_allowed(own: &LintedList, lists: &[LintedList], report: &Report) {
    let outranks = |rules: &ListRules| {
        (rules.kind, own.rules().kind) == (ListKind::Allow, ListKind::Block)
            && rules.is_final >= own.rules().is_final
            && rules.action != Action::Log
            && rules.recipients == own.rules().recipients
    };
    let mut allowed = HashMap::new();
    for list in lists.iter().filter(|list| outranks(list.rules())) {
        allowed.extend(list.patterns().iter().map(|one| (&one.entry, (list, one))));
    }
    for record in own.patterns() {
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

/// Reports regexes with actions that come after a catch-all, or after the same regex, in their
/// file.
pub fn find_shadowed(own: &LintedList, report: &Report) -> Result<()> {
    for field in Field::ALL {
        let ordered: Vec<_> = (own.patterns().iter())
            .filter(|record| record.entry.field == field && record.entry.effect != Effect::Listed)
            .filter_map(|record| match &record.entry.target {
                Target::Pattern(regex @ Pattern::Regex(_)) => Some((record, regex)),
                _ => None,
            })
            .collect();
        let set = PatternSet::new(field, ordered.iter().map(|(_, regex)| *regex))?;
        let for_anything = matching_anything(field, &set);
        // `/./` leaves an empty subject or name to the lines below it.
        let for_empty = if field.syntax() == Syntax::Text { set.matching("") } else { Vec::new() };
        let is_for_empty = |position| for_empty.binary_search(&position).is_ok();
        let (mut catch_alls, mut earlier_regexes) = (HashMap::new(), HashMap::new());
        for (position, &(record, regex)) in ordered.iter().enumerate() {
            let scope = (record.source, &record.entry.conditions);
            let catch_all = (catch_alls.get(&scope))
                .filter(|&&first| is_for_empty(first) || !is_for_empty(position));
            if let Some(&first) = earlier_regexes.get(&(scope, regex)).or(catch_all) {
                let other = Some(own.line(ordered[first].0));
                report.add(Kind::Overridden, SHADOWED, Finding { at: own.line(record), other });
            } else if matches!(record.entry.effect, Effect::Access(Action::Log, _)) {
                // The search goes on after a line that only logs.
            } else if for_anything.binary_search(&position).is_ok() {
                catch_alls.insert(scope, position);
            } else {
                earlier_regexes.insert((scope, regex), position);
            }
        }
    }
    Ok(())
}
