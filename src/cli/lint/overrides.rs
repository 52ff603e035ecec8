//! Finds entries that never decide, because another entry overrides or covers them. The rules of
//! precedence are not repeated here: the engine is asked about made-up mail that an entry matches,
//! and its trace says which entry wins.

use indicatif::ProgressBar;

use super::{LintedList, Records, cited_line};
use crate::address::Address;
use crate::compile::lint::{Finding, Kind, Report};
use crate::engine::{Exemptions, ListSet, Role, SiteRules, Step};
use crate::entry::{Effect, Entry, Pattern, Target};
use crate::explain::{FILLERS, Filler};
use crate::index::{IndexError, Lookup, Record};
use crate::list::parse_entry;
use crate::mail::Mail;
use crate::parallel;
use crate::pattern::PatternSet;
use crate::verdict::{Citation, Hit, Outcome, Verdict};

pub const OVERRIDDEN: &str = "another entry always decides in its place; remove one of the two";
const COVERED: &str =
    "a wider entry already does the same; remove this one, unless it is there to outrank an allow";

/// The lists as one set, with no client or recipient exempt.
pub fn without_exemptions(lists: &[LintedList]) -> ListSet {
    let exempt = Exemptions { authenticated: false, recipients: Vec::new(), networks: Vec::new() };
    let site = SiteRules { exempt, relays: Vec::new(), ..SiteRules::default() };
    ListSet::new(site, lists.iter().map(|one| one.list.clone()).collect(), false)
}

/// Compares each entry of the local and live lists with all lists, and reports the needless ones.
pub fn find(
    lists: &[LintedList],
    site: &SiteRules,
    report: &Report,
    progress: &ProgressBar,
) -> Result<(), IndexError> {
    let set = without_exemptions(lists);
    progress.set_message("comparing");
    for list in lists {
        let comparison = Comparison { set: &set, site, lists, list, report };
        match &list.records {
            Records::Files(table) => {
                // The table was compiled just now, so it has no layer.
                let index = table.base();
                progress.reset();
                progress.set_length(index.part_count() as u64);
                parallel::for_each(parallel::cores(), list.patterns().len(), |(), number| {
                    comparison.check(&list.patterns()[number], false);
                    Ok::<_, IndexError>(())
                })?;
                parallel::for_each(parallel::cores(), index.part_count(), |bytes, number| {
                    let mut last = None;
                    index.for_each_in_part(number, bytes, |record| {
                        comparison.advance(&mut last, record);
                        Ok::<_, IndexError>(())
                    })?;
                    comparison.finish(last);
                    progress.inc(1);
                    Ok::<_, IndexError>(())
                })?;
            }
            Records::Live(records) => {
                let mut last = None;
                records.iter().for_each(|record| comparison.advance(&mut last, record.clone()));
                comparison.finish(last);
            }
            Records::Feed(_) => {}
        }
    }
    Ok(())
}

/// Compares the entries of one list with all others.
pub struct Comparison<'a> {
    /// All lists, with no exemption.
    pub set: &'a ListSet,
    pub site: &'a SiteRules,
    pub lists: &'a [LintedList],
    pub list: &'a LintedList,
    pub report: &'a Report,
}

/// A record that waits to be checked until the next one is known.
struct Pending<'a> {
    record: Record<'a>,
    /// Whether another record may share its slot.
    shares_slot: bool,
}

impl Comparison<'_> {
    /// Takes the next record in the order of slots, and checks the one before it.
    fn advance<'r>(&self, last: &mut Option<Pending<'r>>, record: Record<'r>) {
        let shares_slot =
            last.as_ref().is_some_and(|last| may_share_slot(&last.record.entry, &record.entry));
        if let Some(last) = last.replace(Pending { record, shares_slot }) {
            self.check(&last.record, last.shares_slot || shares_slot);
        }
    }

    /// Checks the last record that [`Self::advance`] was given.
    fn finish(&self, last: Option<Pending>) {
        if let Some(Pending { record, shares_slot }) = last {
            self.check(&record, shares_slot);
        }
    }

    /// Checks one entry against its rivals, the other entries that match the same mail. It first
    /// rules them out cheaply, since nearly every entry of a large list has none, and a trace costs
    /// ten times as much.
    fn check(&self, record: &Record, shares_slot: bool) {
        let has_rival = shares_slot || self.may_have_rival(&record.entry);
        if has_rival {
            self.examine(record);
        }
        self.examine_allow(record, has_rival);
    }

    /// Whether an entry of another slot may match the same mail. A rival must win for every value,
    /// so trying one value is enough.
    fn may_have_rival(&self, entry: &Entry) -> bool {
        let ([filler, _], own) = (&FILLERS, (&self.list.list, entry));
        !matches!(entry.target, Target::Key(..) | Target::Network(_))
            || filler.values(entry).first().is_some_and(|value| {
                let ask = |mail: &Mail, recipient: Option<&Address>| {
                    self.set.matches_beyond(own, mail, recipient)
                };
                filler.with_mail((entry, value), &self.list.rules().recipients, ask)
            })
    }

    /// Reports the entry if the same rival makes it needless for every made-up value.
    fn examine(&self, record: &Record) {
        let mut rivals = FILLERS.iter().flat_map(|filler| {
            filler.values(&record.entry).into_iter().map(|value| self.rival(record, &value, filler))
        });
        let Some(Some(first)) = rivals.next() else { return };
        if rivals.all(|rival| rival.as_ref() == Some(&first)) {
            let (kind, other) = (first.0, Some(cited_line(&first.1)));
            let cause = if kind == Kind::Covered { COVERED } else { OVERRIDDEN };
            self.report.add(kind, cause, Finding { at: self.list.line(record), other });
        }
    }

    /// Finds the entry that makes this one needless for one value.
    fn rival(&self, record: &Record, value: &str, filler: &Filler) -> Option<(Kind, Citation)> {
        let entry = &record.entry;
        let trace = |mail: &Mail, recipient: Option<&Address>| self.set.trace(mail, recipient);
        let (decision, steps) =
            filler.with_mail((entry, value), &self.list.rules().recipients, trace);
        let (name, text) = (&self.list.rules().name, entry.to_string());
        // A mail made up for one entry also brings the client and HELO name of its conditions.
        let is_same_fact = |hit: &Hit| hit.field == entry.field || entry.target == Target::Anyone;
        let is_own =
            |one: &Citation| one.list == *name && one.line == record.line && one.entry == text;
        let mut matches = steps.iter().filter_map(|step| match step {
            Step::Match { citation, role } => Some((citation, *role)),
            _ => None,
        });
        let own_role = matches.clone().find(|(one, _)| is_own(one))?.1;
        let finding = decision
            .findings
            .iter()
            .find(|found| found.hit.citation.list == *name && is_same_fact(&found.hit));
        let rival_entry = |rival: &Citation| parse_entry(&rival.entry).ok();
        let (kind, rival) = match (own_role, finding.map(|it| (&it.hit.citation, &it.outcome))) {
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
            // The entry wins. It is needless if a wider one would do the same without it.
            _ => {
                let does_same = |rival: &Citation| {
                    rival_entry(rival).is_some_and(|rival| {
                        (&rival.effect, &rival.conditions) == (&entry.effect, &entry.conditions)
                    })
                };
                let agrees = |(one, role): (&Citation, Role)| {
                    role == Role::Block && (one.list != *name || is_own(one) || does_same(one))
                };
                let is_wider = |one: &Citation| {
                    let has_same_text =
                        || rival_entry(one).is_some_and(|it| has_text_of(entry, &it));
                    one.list == *name && !is_own(one) && !has_same_text()
                };
                let rival = matches.clone().find(|(one, _)| is_wider(one))?.0;
                (Kind::Covered, matches.all(agrees).then_some(rival)?)
            }
        };
        // A text also matches look-alike letters, which no regex that matched here need do.
        let is_text = |entry: &Entry| matches!(entry.pattern(), Some(Pattern::Text(_)));
        let is_narrower = kind == Kind::Covered
            && is_text(entry)
            && !rival_entry(rival).is_some_and(|rival| is_text(&rival));
        // In a zone file, the wider line may have another code, text, data set or subzone.
        let has_own_answer = kind == Kind::Covered && entry.zone_value.is_some();
        (!is_narrower && !has_own_answer).then(|| (kind, rival.clone()))
    }
}

/// Whether the entry matches all that the other's text does. Of two spellings of one text, only the
/// later is needless.
fn has_text_of(entry: &Entry, other: &Entry) -> bool {
    let (Some(own), Some(Pattern::Text(text))) = (entry.pattern(), other.pattern()) else {
        return false;
    };
    PatternSet::new(entry.field, [own]).is_ok_and(|set| !set.matching(&**text).is_empty())
}

/// Whether two entries may share a slot. Those that do are neighbours in the index.
fn may_share_slot(one: &Entry, other: &Entry) -> bool {
    match (&one.target, &other.target) {
        (Target::Key(key, _), Target::Key(other_key, _)) => key == other_key,
        _ => Lookup::of(one) == Lookup::of(other),
    }
}
