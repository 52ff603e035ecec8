//! Whether a read that fails could change a verdict: tried by changing what it would have read.

use regex::Regex;

use super::entry::{Effect, Entry, Target};
use super::facts::facts;
use super::{List, Model};
use crate::verdicts::case::Mail;

/// The most that an entry on disk could match. A filter tells which key may be listed, but not
/// with what reach, nor which patterns a recipient has. Patterns for everybody are in memory.
pub fn widest(entry: &Entry) -> Option<Entry> {
    let target = match entry.target.clone() {
        Target::Domain { name, .. } => Target::Domain { name, itself: true, subdomains: true },
        Target::Glob(_) | Target::Regex(_) | Target::Text(_) => {
            entry.conditions.recipient.as_ref()?;
            // It matches every text, and begins so that a client's address is tried too.
            Target::Regex(Regex::new("^0|").unwrap())
        }
        other => other,
    };
    Some(Entry {
        target,
        effect: Effect::Allow,
        has_word: false,
        is_catch_all: false,
        ..entry.clone()
    })
}

impl Model {
    pub(super) fn is_in_doubt(&self, mail: &Mail, to: Option<&str>) -> bool {
        let facts = facts(mail, self.is_behind_relay(mail));
        let (mut known, mut hidden) = (self.clone(), Vec::new());
        for (own, list) in self.lists.iter().enumerate().filter(|it| !it.1.hidden.is_empty()) {
            known.lists[own].entries.retain(|entry| widest(entry).is_none());
            // Nobody knows which action an unread block has, so it is tried as the strongest.
            let action = list.action.clone().filter(|action| action == "log");
            known.lists.push(List { action, entries: Vec::new(), ..list.clone() });
            let guesses = [
                (known.lists.len() - 1, Effect::Block),
                (own, Effect::Allow),
                (own, Effect::Dunno),
                (own, Effect::Action("tag")),
            ];
            let is_looked_up = |entry: &&Entry| {
                facts.iter().any(|fact| list.rank(entry, fact, mail, to).is_some())
            };
            hidden.extend(list.hidden.iter().filter(is_looked_up).map(|entry| (entry, guesses)));
        }
        known.may_differ(&hidden, &|model| model.verdict(mail, to), self.verdict(mail, to))
    }

    /// Tries each hidden entry with each guess of a list and an effect, and without it.
    fn may_differ(
        &mut self,
        hidden: &[(&Entry, [(usize, Effect); 4])],
        judge: &dyn Fn(&Self) -> &'static str,
        verdict: &str,
    ) -> bool {
        let Some((&(entry, guesses), rest)) = hidden.split_first() else {
            return judge(self) != verdict;
        };
        let differs_with = |(list, effect): (usize, Effect)| {
            self.lists[list].entries.push(Entry { effect, ..entry.clone() });
            let differs = self.may_differ(rest, judge, verdict);
            self.lists[list].entries.pop();
            differs
        };
        guesses.into_iter().any(differs_with) || self.may_differ(rest, judge, verdict)
    }
}
