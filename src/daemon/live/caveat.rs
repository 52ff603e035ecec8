//! Warnings about a change that did not have its intended effect: a new block that still lets mail
//! pass, or an allow or a removal that leaves it blocked.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::address::{Address, Fingerprint, Key, KeyKind};
use crate::catalog::Generation;
use crate::config::{LIVE_LIST, Source};
use crate::engine::{List, ListKind, ListSet, Role, Step};
use crate::entry::{Conditions, Effect, Entry, Field, Stage, Target};
use crate::explain::{FILLERS, Suggestion};
use crate::index::{Lookup, ScopeKey};
use crate::live::{Change, FINAL_SOURCE, parse_entry_name};
use crate::mail::{Fact, Mail, Value};
use crate::verdict::{Citation, Decision, Outcome, Verdict};
use crate::wait::Wait;

/// How many of a change's additions, and how many of its removals, are examined.
const ENTRIES_EXAMINED: usize = 1000;
/// How many recipients' entries a caveat names.
const RIVALS_NAMED: usize = 3;
/// How many sample mails are tried against recipients' entries, for all blocks or allows of a
/// change.
const MAX_TRIALS: usize = 100_000;

/// One entry of a change whose verdict is not the intended one, and why.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caveat {
    /// The entry of the change, without its action.
    pub entry: String,
    /// The entry that decides instead.
    pub cause: Citation,
    /// A whole sentence: what happens to the sender, and what to do about it.
    pub message: String,
    /// A line to add that lets the sender through, if there is one.
    pub allow: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Intent {
    Block,
    FinalBlock,
    Allow,
    Remove,
}

/// The entries of a change, without their actions, and what was intended for each.
pub struct Intents(Vec<(Entry<'static>, Intent)>);

impl Intents {
    pub fn of(change: &Change) -> Self {
        let added = change.add.iter().take(ENTRIES_EXAMINED).filter_map(|one| {
            let entry = one.parsed().ok().filter(|entry| entry.effect != Effect::Stop)?;
            let intent = match entry.effect {
                Effect::Allow => Intent::Allow,
                _ if one.is_final => Intent::FinalBlock,
                _ => Intent::Block,
            };
            Some((entry, intent))
        });
        let removed = change.remove.iter().take(ENTRIES_EXAMINED);
        let removed =
            removed.filter_map(|text| Some((parse_entry_name(text).ok()?, Intent::Remove)));
        let bare = |(entry, intent)| (Entry { effect: Effect::Listed, ..entry }, intent);
        let mut all: Vec<_> = added.map(bare).collect();
        // An entry that is both removed and added is edited, and is meant to stay.
        let stays = |gone: &Entry| all.iter().any(|(entry, _)| entry == gone);
        let removed: Vec<_> = removed.map(bare).filter(|(entry, _)| !stays(entry)).collect();
        all.extend(removed);
        Self(all)
    }

    /// Tries a sample mail for each entry, once the change is in force in this generation.
    pub fn caveats(&self, generation: &Generation) -> Vec<Caveat> {
        let caveat = |(subject, intent): &(Entry, Intent)| {
            let decision = decide(subject, generation)?;
            match (intent, decision.verdict()) {
                (Intent::Block | Intent::FinalBlock, Verdict::Pass) => {
                    still_passes(subject, &decision, generation)
                }
                (Intent::Allow | Intent::Remove, Verdict::Block(hit)) => {
                    Some(still_blocked(subject, *intent, &hit.citation, generation))
                }
                _ => None,
            }
        };
        let mut caveats: Vec<_> = self.0.iter().filter_map(caveat).collect();
        let told: HashSet<_> = caveats.iter().map(|caveat| caveat.entry.clone()).collect();
        for (intent, rival) in [(Intent::Block, Role::Allow), (Intent::Allow, Role::Block)] {
            let added = self.0.iter().filter(|it| it.1 == intent).map(|(subject, _)| subject);
            let added = added.filter(|it| !told.contains(&it.to_string()));
            caveats.extend(beaten_by_recipients(added, rival, &generation.lists));
        }
        caveats
    }
}

/// The decision for a sample mail that the entry matches.
fn decide(subject: &Entry, generation: &Generation) -> Option<Decision> {
    let decide = |mail: &Mail, recipient: Option<&Address>| {
        generation.lists.decide(mail, recipient, Wait::Allowed).ok()
    };
    if let Entry { field: Field::Sender, target: Target::Hash(digest, _), conditions, .. } = subject
        && conditions.is_empty()
    {
        return decide(&Mail::of(&[Fact::envelope(Value::Hash(*digest))]), None);
    }
    let [_, filler] = &FILLERS;
    filler.with_mail((subject, filler.values(subject).first()?), &[], decide)
}

fn still_passes(subject: &Entry, decision: &Decision, generation: &Generation) -> Option<Caveat> {
    let own = decision.findings.iter().find(|one| &*one.hit.citation.list == LIVE_LIST)?;
    let (cause, advice) = match &own.outcome {
        Outcome::Allowed(by) | Outcome::Stopped(by) => match is_final(by, generation) {
            true => (by, "; remove that entry to block it"),
            false => (by, "; remove that entry to block it, or add this one with --final"),
        },
        _ => (&own.hit.citation, ""),
    };
    let word = if subject.field.stage() == Stage::Envelope { "from" } else { "with" };
    let message = format!("mail {word} {subject} still passes, {}{advice}", own.outcome);
    Some(Caveat { entry: subject.to_string(), cause: cause.clone(), message, allow: None })
}

fn is_final(entry: &Citation, generation: &Generation) -> bool {
    match generation.settings.lists.iter().find(|list| list.rules.name == entry.list) {
        Some(list) => list.rules.is_final,
        None => entry.source.ends_with(FINAL_SOURCE),
    }
}

fn still_blocked(
    subject: &Entry,
    intent: Intent,
    cause: &Citation,
    generation: &Generation,
) -> Caveat {
    let list = generation.settings.lists.iter().find(|list| list.rules.name == cause.list);
    let can_allow = intent == Intent::Remove && !is_final(cause, generation);
    let at_source = match list.map(|list| &list.source) {
        Some(Source::Feed(_)) if can_allow => "",
        Some(Source::Feed(_)) => "put it in an allow list with final = true",
        Some(Source::Command(_)) => "take out that row",
        Some(Source::Local(_)) => "take out that line",
        None => "remove that entry too",
    };
    let run = format!("run: {}", Suggestion::command(ListKind::Allow, &subject.to_string()));
    let advice = match (can_allow, at_source) {
        (false, _) => at_source.into(),
        (true, "") => run,
        (true, _) => format!("{at_source}, or {run}"),
    };
    Caveat {
        entry: subject.to_string(),
        cause: cause.clone(),
        message: format!("{subject} is still blocked by {cause}; to let it through, {advice}"),
        allow: can_allow.then(|| Entry { effect: Effect::Allow, ..subject.clone() }.to_string()),
    }
}

/// Finds the recipients whose own entries, of the `rival` role, beat the new ones. Such entries
/// cannot be looked up without their recipient, so each table is searched once, and the engine
/// confirms what is found.
fn beaten_by_recipients<'a>(
    added: impl Iterator<Item = &'a Entry<'a>>,
    rival: Role,
    lists: &ListSet,
) -> Vec<Caveat> {
    let is_for_several = |new: &&Entry| {
        lists.requirements().by_recipient.contains(new.field)
            && new.conditions.recipient.as_ref().is_none_or(|it| it.kind() == KeyKind::Domain)
    };
    let added: Vec<_> = added.filter(is_for_several).map(|it| (it, values(it, lists))).collect();
    if added.is_empty() {
        return Vec::new();
    }
    let all: HashSet<_> = added.iter().flat_map(|(_, values)| values).copied().collect();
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
            if conditions.recipient.is_some() && list.role_of(&effect) == rival {
                by_value.entry(value).or_default().push(conditions);
            }
        }
    }
    let trials = MAX_TRIALS / added.len();
    let caveat = |(new, values): &(&Entry, Vec<Fingerprint>)| {
        let candidates = values.iter().filter_map(|value| by_value.get(value)).flatten();
        let mut beaten_by = Vec::new();
        for conditions in of_lists.iter().chain(candidates).take(trials) {
            let found = rival_under(new, conditions, rival, lists);
            beaten_by.extend(found.filter(|it| !beaten_by.contains(it)));
            if beaten_by.len() > RIVALS_NAMED {
                break;
            }
        }
        let mut large = unsearched.iter().copied();
        describe_rivals(
            new,
            rival,
            &beaten_by,
            large.find(|it| {
                rival == Role::Allow && it.table().contents()[new.field].names_recipients()
            }),
        )
    };
    added.iter().filter_map(caveat).collect()
}

/// The fingerprints under which an entry that overlaps the new one can be filed.
fn values(new: &Entry, lists: &ListSet) -> Vec<Fingerprint> {
    let [_, filler] = &FILLERS;
    let Some(sample) = filler.values(new).into_iter().next() else { return Vec::new() };
    let (_, steps) = filler.with_mail((new, &sample), &[], |mail, _| lists.trace(mail, None));
    let keys = steps.into_iter().filter_map(|step| match step {
        Step::Key { fingerprint, .. } => Some(fingerprint),
        _ => None,
    });
    let value = |key| Lookup::new(new.field, key, ScopeKey::NONE).value;
    keys.chain([Lookup::PATTERNS]).map(value).collect()
}

/// The entry that beats the new one for a mail that meets these conditions too.
fn rival_under(
    new: &Entry,
    conditions: &Conditions,
    rival: Role,
    lists: &ListSet,
) -> Option<Citation> {
    let ([_, filler], own) = (&FILLERS, &new.conditions);
    let mut conditions = conditions.clone();
    conditions.client = conditions.client.or(own.client);
    conditions.helo = conditions.helo.or(own.helo.as_ref().map(Key::borrowed));
    let narrowed = Entry { conditions, ..new.clone() };
    let sample = filler.values(new).into_iter().next()?;
    let decision = filler.with_mail((&narrowed, &sample), &[], |mail, recipient| {
        lists.decide(mail, recipient, Wait::Allowed).ok()
    })?;
    if rival == Role::Block {
        return decision
            .verdict()
            .hit()
            .filter(|hit| hit.is_for_recipient)
            .map(|hit| hit.citation.clone());
    }
    let subject = new.to_string();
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

fn describe_rivals(
    new: &Entry,
    rival: Role,
    rivals: &[Citation],
    unsearched: Option<&List>,
) -> Option<Caveat> {
    let word = if new.field.stage() == Stage::Envelope { "from" } else { "with" };
    let (cause, finding) = match rivals.first() {
        Some(first) => {
            let named: Vec<_> = rivals.iter().take(RIVALS_NAMED).map(Citation::to_string).collect();
            let more = if rivals.len() > RIVALS_NAMED { ", and more" } else { "" };
            (first.clone(), format!("by {}{more}", named.join(", by ")))
        }
        None => {
            let list = unsearched?;
            let (name, source) = (list.rules().name.clone(), list.table().source_name(0));
            let finding = format!("in list {name}, if any do; it is too large to search");
            (Citation { list: name, entry: String::new(), source, line: 0 }, finding)
        }
    };
    let (fate, aim) = match rival {
        Role::Allow => ("still reaches the recipients who allow it", "block"),
        _ => ("is still kept from the recipients who block it", "allow"),
    };
    let message = format!(
        "mail {word} {new} {fate} {finding}; to {aim} it for them too, add it with --final"
    );
    Some(Caveat { entry: new.to_string(), cause, message, allow: None })
}
