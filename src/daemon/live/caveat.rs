//! Telling of entries whose verdict a change has not turned the way it was meant to.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::own_allows;
use crate::address::Address;
use crate::catalog::Generation;
use crate::config::{LIVE_LIST, Source};
use crate::engine::ListKind;
use crate::entry::{Effect, Entry, Field, Stage, Target};
use crate::explain::{FILLERS, Suggestion};
use crate::live::{Change, FINAL_SOURCE, parse_subject};
use crate::mail::{Fact, Mail, Value};
use crate::verdict::{Citation, Decision, Outcome, Verdict};
use crate::wait::Wait;

/// Of the additions, and of the removals.
const ENTRIES_EXAMINED: usize = 1000;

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

/// Entries without their actions, and what was meant for each.
pub struct Subjects(Vec<(Entry<'static>, Intent)>);

impl Subjects {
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
        let removed = removed.filter_map(|text| Some((parse_subject(text).ok()?, Intent::Remove)));
        let bare = |(entry, intent)| (Entry { effect: Effect::Listed, ..entry }, intent);
        Self(added.chain(removed).map(bare).collect())
    }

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
        let blocks = self.0.iter().filter(|(_, intent)| *intent == Intent::Block);
        let told: HashSet<_> = caveats.iter().map(|caveat| caveat.entry.clone()).collect();
        let blocks =
            blocks.map(|(subject, _)| subject).filter(|it| !told.contains(&it.to_string()));
        caveats.extend(own_allows::caveats(blocks, &generation.lists));
        caveats
    }
}

/// The verdict for a mail that the entry matches.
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
