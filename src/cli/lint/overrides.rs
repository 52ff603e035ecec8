//! Entries that never decide. No rule of precedence is repeated here: for each entry the engine
//! is asked about mail that the entry matches, and its trace says who wins.

use indicatif::ProgressBar;

use super::Loaded;
use crate::address::Address;
use crate::compile::lint::{Finding, Kind, Line, Report};
use crate::engine::{Exemptions, ListSet, Role, SiteRules, Step};
use crate::entry::{Effect, Entry, Target};
use crate::explain::{FILLERS, Filler};
use crate::index::{IndexError, Lookup, Record, Table};
use crate::list::{Problem, parse_entry};
use crate::mail::Mail;
use crate::parallel;
use crate::verdict::{Citation, Hit, Outcome, Verdict};

pub const OVERRIDDEN: &str = "another entry always decides in its place; remove one of the two";
const COVERED: &str =
    "a wider entry already does the same; remove this one, unless it is there to outrank an allow";

/// The lists at a site that judges every client and recipient.
pub fn without_exemptions(lists: &[Loaded]) -> ListSet {
    let exempt = Exemptions { authenticated: false, recipients: Vec::new(), networks: Vec::new() };
    let site = SiteRules { exempt, relays: Vec::new(), ..SiteRules::default() };
    ListSet::new(site, lists.iter().map(|one| one.list.clone()).collect(), false)
}

pub fn find(lists: &[Loaded], report: &Report, progress: &ProgressBar) -> Result<(), IndexError> {
    let set = without_exemptions(lists);
    let local = || lists.iter().filter(|list| list.is_local);
    progress.reset();
    progress.set_message("comparing");
    progress.set_length(local().map(|list| list.index.part_count() as u64).sum());
    for list in local() {
        let judge = Judge { set: &set, list, report };
        let patterns = list.index.patterns();
        parallel::for_each(parallel::cores(), patterns.len(), |(), number| {
            judge.examine(&patterns[number]);
            Ok::<_, IndexError>(())
        })?;
        parallel::for_each(parallel::cores(), list.index.part_count(), |bytes, number| {
            judge.part(number, bytes).inspect(|()| progress.inc(1))
        })?;
    }
    Ok(())
}

struct Judge<'a> {
    set: &'a ListSet,
    list: &'a Loaded,
    report: &'a Report,
}

impl Judge<'_> {
    /// Nearly every entry of a large list is the only one to match its senders. A trace costs ten
    /// times as much as finding that out.
    fn part(&self, number: usize, bytes: &mut Vec<u8>) -> Result<(), IndexError> {
        let judge = |(record, has_neighbour): (Record, bool)| {
            if has_neighbour || self.may_have_rival(&record.entry) {
                self.examine(&record);
            }
        };
        let mut last: Option<(Record, bool)> = None;
        self.list.index.for_each_in_part(number, bytes, |record| {
            let is_neighbour =
                last.as_ref().is_some_and(|(last, _)| may_share_slot(&last.entry, &record.entry));
            if let Some((last, has_neighbour)) = last.replace((record, is_neighbour)) {
                judge((last, has_neighbour || is_neighbour));
            }
            Ok::<_, IndexError>(())
        })?;
        last.into_iter().for_each(judge);
        Ok(())
    }

    /// Outside the entry's own slot. A rival must win for every value, so one of them tells.
    fn may_have_rival(&self, entry: &Entry) -> bool {
        let ([filler, _], own) = (&FILLERS, (&self.list.list, entry));
        !matches!(entry.target, Target::Key(..) | Target::Network(_))
            || filler.values(entry).first().is_some_and(|value| {
                let ask = |mail: &Mail, recipient: Option<&Address>| {
                    self.set.matches_beyond(own, mail, recipient)
                };
                filler.with_mail((entry, value), &self.list.rules.recipients, ask)
            })
    }

    fn examine(&self, record: &Record) {
        let mut rivals = FILLERS.iter().flat_map(|filler| {
            filler.values(&record.entry).into_iter().map(|value| self.rival(record, &value, filler))
        });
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

    /// The entry that makes this one needless for a value.
    fn rival(&self, record: &Record, value: &str, filler: &Filler) -> Option<(Kind, Citation)> {
        let entry = &record.entry;
        let trace = |mail: &Mail, recipient: Option<&Address>| self.set.trace(mail, recipient);
        let (decision, steps) =
            filler.with_mail((entry, value), &self.list.rules.recipients, trace);
        let (name, text) = (&self.list.rules.name, entry.to_string());
        // A mail made up for one entry also brings the client and HELO name of its conditions.
        let is_same_fact = |hit: &Hit| hit.field == entry.field || entry.target == Target::Anyone;
        let is_own =
            |one: &Citation| one.list == *name && one.line == record.line && one.entry == text;
        let mut matches = steps.iter().filter_map(|step| match step {
            Step::Match { citation, role } => Some((citation, *role)),
            _ => None,
        });
        let own_role = matches.clone().find(|(one, _)| is_own(one))?.1;
        let offer = decision
            .findings
            .iter()
            .find(|found| found.hit.citation.list == *name && is_same_fact(&found.hit));
        let rival_entry = |rival: &Citation| parse_entry(&rival.entry).ok();
        let (kind, rival) = match (own_role, offer.map(|o| (&o.hit.citation, &o.outcome))) {
            (Role::Allow, _) => match decision.verdict() {
                Verdict::Block(hit) if is_same_fact(hit) => (Kind::Overridden, &hit.citation),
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
}

/// Entries that do share one follow each other in the index.
fn may_share_slot(one: &Entry, other: &Entry) -> bool {
    match (&one.target, &other.target) {
        (Target::Key(key, _), Target::Key(other_key, _)) => key == other_key,
        _ => Lookup::of(one) == Lookup::of(other),
    }
}
