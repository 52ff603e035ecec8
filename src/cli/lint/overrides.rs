//! Entries that never decide. No rule of precedence is repeated here: for each entry the rulebook
//! is asked about senders that the entry matches, and its trace says who wins.

use std::collections::HashMap;
use std::convert::Infallible;

use anyhow::Result;
use indicatif::ProgressBar;

use super::Loaded;
use crate::action::Action;
use crate::address::{Address, Key, KeyKind};
use crate::compile::lint::{Finding, Kind, Line, Report};
use crate::decision::{
    Exemptions, ListKind, ListRules, Query, Role, Rulebook, Sender, SiteRules, Step,
};
use crate::entry::{Effect, Entry, Pattern, Reach, Target};
use crate::index::{IndexError, Record, Table};
use crate::list::{Problem, parse_entry};
use crate::parallel;
use crate::pattern::PatternSet;
use crate::verdict::{Citation, Decision, Outcome, Verdict};

const RECORDS_AT_ONCE: usize = 1 << 14;
const RECORDS_PER_TASK: usize = 256;
/// What stands for "anything" in a sender. The two have nothing in common, so that a pattern
/// which matches one by chance is not taken to match all.
const FILLERS: [Filler; 2] = [
    Filler { word: "q", domain: "q.qq" },
    Filler { word: "lint-probe-7", domain: "any.lint-probe.invalid" },
];

const OVERRIDDEN: &str = "another entry always decides in its place; remove one of the two";
const COVERED: &str =
    "a wider entry already does the same; remove this one, unless it is there to outrank an allow";
const SHADOWED: &str =
    "an earlier regex matches all that this one does, and the first match wins; swap or remove one";

struct Filler {
    word: &'static str,
    domain: &'static str,
}

pub fn find(lists: &[Loaded], report: &Report, progress: &ProgressBar) -> Result<()> {
    let exempt = Exemptions { authenticated: false, recipients: Vec::new(), networks: Vec::new() };
    let site = SiteRules { exempt, ..SiteRules::default() };
    let rulebook = Rulebook::new(site, lists.iter().map(|one| one.list.clone()).collect(), false);
    let local = || lists.iter().filter(|list| list.is_local);
    progress.reset();
    progress.set_message("comparing");
    progress.set_length(local().map(|list| list.index.summary().entries).sum());
    for list in local() {
        let judge = Judge { rulebook: &rulebook, list, report };
        let mut records = Vec::new();
        list.index.for_each(|record| {
            records.push(record.into_owned());
            if records.len() == RECORDS_AT_ONCE {
                judge.all(&std::mem::take(&mut records));
                progress.inc(RECORDS_AT_ONCE as u64);
            }
            Ok::<_, IndexError>(())
        })?;
        judge.all(&records);
        judge.shadowed_regexes()?;
        judge.allowed_regexes(lists);
    }
    Ok(())
}

impl Loaded {
    fn line(&self, record: &Record) -> Line {
        Line::of(self.index.source_name(record.source), record.line, &record.entry)
    }
}

struct Judge<'a> {
    rulebook: &'a Rulebook,
    list: &'a Loaded,
    report: &'a Report,
}

impl Judge<'_> {
    fn all(&self, records: &[Record]) {
        let tasks: Vec<_> = records.chunks(RECORDS_PER_TASK).collect();
        let Ok(()) = parallel::for_each(parallel::cores(), tasks.len(), |(), task| {
            tasks[task].iter().for_each(|record| self.one(record));
            Ok::<_, Infallible>(())
        });
    }

    fn one(&self, record: &Record) {
        let asked = FILLERS.iter().enumerate().flat_map(|(turn, filler)| {
            senders(&record.entry.target, filler).into_iter().map(move |sender| (sender, turn))
        });
        let mut rivals = asked.map(|(sender, turn)| self.rival(record, &sender, turn));
        let Some(Some(first)) = rivals.next() else { return };
        if rivals.all(|rival| rival.as_ref() == Some(&first)) {
            let (kind, Citation { source, line, entry, .. }) = first;
            let other = Line { file: source, line, text: Problem::excerpt(&entry) };
            let cause = if kind == Kind::Covered { COVERED } else { OVERRIDDEN };
            self.report.add(
                kind,
                cause,
                Finding { at: self.list.line(record), other: Some(other) },
            );
        }
    }

    /// Asks under the entry's own conditions; on the second `turn`, at their other end.
    fn explain(&self, entry: &Entry, sender: &str, turn: usize) -> (Decision, Vec<Step>) {
        let scope = &self.list.rules.recipients;
        let recipient = entry.conditions.recipient.as_ref().or([scope.first(), scope.last()][turn]);
        let recipient = recipient.map(|key| mailbox_in(key, &FILLERS[turn]));
        let recipient = recipient.as_deref().map(Address::parse);
        self.rulebook.trace(&Query {
            senders: &[Sender::envelope(Address::parse(sender))],
            recipient: recipient.as_ref(),
            client: entry.conditions.client.map(|net| [net.network(), net.broadcast()][turn]),
            helo: entry.conditions.helo.as_ref().map(Key::as_str),
            is_authenticated: false,
        })
    }

    /// The entry that makes this one needless for a sender.
    fn rival(&self, record: &Record, sender: &str, turn: usize) -> Option<(Kind, Citation)> {
        let entry = &record.entry;
        let (decision, steps) = self.explain(entry, sender, turn);
        let (name, text) = (&self.list.rules.name, entry.to_string());
        let is_own =
            |one: &Citation| one.list == *name && one.line == record.line && one.entry == text;
        let mut matches = steps.iter().filter_map(|step| match step {
            Step::Match { citation, role } => Some((citation, *role)),
            _ => None,
        });
        let own_role = matches.clone().find(|(one, _)| is_own(one))?.1;
        let offer = decision.findings.iter().find(|found| found.hit.citation.list == *name);
        let rival_entry = |rival: &Citation| parse_entry(&rival.entry).ok();
        let (kind, rival) = match (own_role, offer.map(|o| (&o.hit.citation, &o.outcome))) {
            (Role::Allow, _) => match decision.verdict() {
                Verdict::Block(hit) => (Kind::Overridden, &hit.citation),
                _ => return None,
            },
            (Role::Block, Some((_, Outcome::Allowed(by) | Outcome::Stopped(by)))) => {
                (Kind::Overridden, by)
            }
            (_, None | Some((_, Outcome::Allowed(_) | Outcome::Stopped(_)))) => return None,
            (_, Some((winner, _))) if !is_own(winner) => match rival_entry(winner)?.effect {
                effect if effect == entry.effect => (Kind::Covered, winner),
                // An access line leaves the headers to this entry.
                Effect::Access(..) if matches!(entry.effect, Effect::Listed | Effect::Block) => {
                    return None;
                }
                _ => (Kind::Overridden, winner),
            },
            _ => {
                let does_same = |rival: &Citation| {
                    rival_entry(rival).is_some_and(|rival| {
                        (&rival.effect, &rival.conditions) == (&entry.effect, &entry.conditions)
                    })
                };
                let is_in_accord = |(one, role): (&Citation, Role)| {
                    role == Role::Block && (one.list != *name || is_own(one) || does_same(one))
                };
                let rival = matches.clone().find(|(one, _)| one.list == *name && !is_own(one))?.0;
                (Kind::Covered, matches.all(is_in_accord).then_some(rival)?)
            }
        };
        Some((kind, rival.clone()))
    }

    /// Regexes that block, and that stand word for word in an allow list.
    fn allowed_regexes(&self, lists: &[Loaded]) {
        let own = &self.list.rules;
        let outranks = |rules: &ListRules| {
            (rules.kind, own.kind) == (ListKind::Allow, ListKind::Block)
                && rules.is_final >= own.is_final
                && rules.action != Action::Log
                && rules.recipients == own.recipients
        };
        let mut allowed = HashMap::new();
        for list in lists.iter().filter(|list| outranks(&list.rules)) {
            allowed.extend(list.index.patterns().iter().map(|one| (&one.entry, (list, one))));
        }
        for record in self.list.index.patterns() {
            let Entry { target: Target::Pattern(Pattern::Regex(_)), effect, .. } = &record.entry
            else {
                continue;
            };
            let as_allowed = Entry { effect: Effect::Listed, ..record.entry.clone() };
            if let Some((list, allow)) = allowed.get(&as_allowed)
                && !matches!(effect, Effect::Allow | Effect::Stop)
            {
                let finding = Finding { at: self.list.line(record), other: Some(list.line(allow)) };
                self.report.add(Kind::Overridden, OVERRIDDEN, finding);
            }
        }
    }

    /// Among a file's regexes with actions, those after a catch-all or after their own twin.
    fn shadowed_regexes(&self) -> Result<()> {
        let ordered: Vec<_> = (self.list.index.patterns().iter())
            .filter(|record| record.entry.effect != Effect::Listed)
            .filter_map(|record| match &record.entry.target {
                Target::Pattern(regex @ Pattern::Regex(_)) => Some((record, regex)),
                _ => None,
            })
            .collect();
        let set = PatternSet::new(ordered.iter().map(|(_, regex)| *regex))?;
        let [short, long] = FILLERS.map(|Filler { word, domain }| {
            let mut found = Vec::new();
            set.matches(&format!("{word}@{domain}"), &mut found);
            found
        });
        let (mut catch_alls, mut twins) = (HashMap::new(), HashMap::new());
        for (position, &(record, regex)) in ordered.iter().enumerate() {
            let rivalry = (record.source, &record.entry.conditions);
            let twin = twins.get(&(rivalry, regex));
            if let Some(&first) = twin.or(catch_alls.get(&rivalry)) {
                let finding =
                    Finding { at: self.list.line(record), other: Some(self.list.line(first)) };
                self.report.add(Kind::Overridden, SHADOWED, finding);
            } else if [&short, &long].iter().all(|found| found.binary_search(&position).is_ok()) {
                catch_alls.insert(rivalry, record);
            } else {
                twins.insert((rivalry, regex), record);
            }
        }
        Ok(())
    }
}

fn mailbox_in(key: &Key, filler: &Filler) -> String {
    match key.kind() {
        KeyKind::Domain => format!("{}@{key}", filler.word),
        KeyKind::LocalPart => format!("{key}{}", filler.domain),
        KeyKind::Mailbox | KeyKind::Null => key.to_string(),
    }
}

/// Senders that the target matches. None can be made up for a hash or a regex.
fn senders(target: &Target, filler: &Filler) -> Vec<String> {
    let Filler { word, domain } = filler;
    match target {
        Target::Key(key, reach) if key.kind() == KeyKind::Domain => {
            let itself = (*reach != Reach::Subdomains).then(|| mailbox_in(key, filler));
            let below = (*reach != Reach::Itself).then(|| format!("{word}@{word}.{key}"));
            itself.into_iter().chain(below).collect()
        }
        Target::Key(key, _) => vec![mailbox_in(key, filler)],
        Target::Pattern(Pattern::Glob(glob)) if glob.contains('@') => {
            vec![glob.replace('*', word).replace('?', &word[..1])]
        }
        Target::Anyone => vec![format!("{word}@{domain}")],
        Target::Pattern(_) | Target::Hash(..) => Vec::new(),
    }
}
