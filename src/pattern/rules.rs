//! Globs and regexes, matched many at a time.
//!
//! One pass over a text finds the literals that patterns require, and only those patterns are then
//! run. Regexes without telling literals share a few automata.

use std::collections::HashMap;
use std::ops::Range;

use super::engine::{Group, Regex};
use super::glob::Glob;
use super::limits::{Budget, PatternError};
use super::mode::Mode;
use super::prefilter::{Clause, Literals, Numbers, Prefilter};
use super::{prefilter, syntax};
use crate::entry::Field;
use crate::wait::{Wait, WouldBlock};

/// A regex whose literals occur in a larger share of texts is cheaper to run in a [`Group`].
const TOO_FREQUENT: f64 = 0.1;
/// A regex runs in a `Group` too if more than this many others share its literals.
const TOO_ALIKE: usize = 16;

#[derive(Debug)]
enum Rule {
    Glob(Glob),
    Regex(Box<Regex>),
}

/// A text, and its [Unicode form](super::mode::unicode_form) if it has one.
#[derive(Clone, Copy)]
pub struct Readings<'a>(pub &'a [u8], pub Option<&'a [u8]>);

impl<'a> Readings<'a> {
    fn iter(self) -> impl Iterator<Item = &'a [u8]> {
        std::iter::once(self.0).chain(self.1)
    }
}

impl Rule {
    fn regex(&self) -> Option<&Regex> {
        match self {
            Self::Glob(_) => None,
            Self::Regex(regex) => Some(regex),
        }
    }

    /// The first reading that the rule matches, if any.
    fn matched<'a>(
        &self,
        readings: Readings<'a>,
        budget: &mut Budget,
    ) -> Result<Option<&'a [u8]>, WouldBlock> {
        // A regex with look-around sees only the reading that it was written for. Otherwise what it
        // rules out in one could match in the other.
        let readings = match (self.regex().filter(|regex| regex.looks_around), readings) {
            (Some(regex), Readings(_, Some(second))) if !regex.is_ascii() => Readings(second, None),
            (Some(_), Readings(first, _)) => Readings(first, None),
            (None, _) => readings,
        };
        for text in readings.iter() {
            let matches = match self {
                Self::Regex(regex) => regex.matches(text, budget)?,
                Self::Glob(glob) => glob.matches(&String::from_utf8_lossy(text), budget)?,
            };
            if matches {
                return Ok(Some(text));
            }
        }
        Ok(None)
    }
}

/// A regex with the literals that it requires.
pub struct AnalysedRegex {
    pub regex: Box<Regex>,
    clauses: Vec<Clause>,
}

impl AnalysedRegex {
    pub fn new(source: &str, mode: Mode) -> Result<Self, PatternError> {
        let parsed = syntax::parse(source, mode)?;
        let clauses = prefilter::required(&parsed.hir, mode);
        Ok(Self { regex: Box::new(Regex::new(source, mode, &parsed)), clauses })
    }
}

pub struct Builder {
    field: Field,
    rules: Vec<(u32, Rule)>,
    literals: Literals,
    clauses: Vec<Vec<Numbers>>,
}

impl Builder {
    pub fn new(field: Field) -> Self {
        Self { field, rules: Vec::new(), literals: Literals::default(), clauses: Vec::new() }
    }

    pub fn add_glob(&mut self, position: u32, source: &str) {
        for glob in Glob::spellings(self.field, source) {
            self.clauses.push(self.literals.add(glob.required()));
            self.rules.push((position, Rule::Glob(glob)));
        }
    }

    pub fn add_regex(&mut self, position: u32, AnalysedRegex { regex, clauses }: AnalysedRegex) {
        self.clauses.push(self.literals.add(clauses));
        self.rules.push((position, Rule::Regex(regex)));
    }

    pub fn build(mut self) -> Result<Rules, PatternError> {
        self.clauses.iter_mut().for_each(|clauses| self.literals.choose(clauses));
        let (groups, group_clauses): (Vec<_>, Vec<_>) = self.groups().into_iter().unzip();
        let mut items: Vec<_> = self.clauses.into_iter().chain(group_clauses).map(Some).collect();
        groups.iter().flat_map(|it| &it.members).for_each(|&at| items[at as usize] = None);
        let prefilter = Prefilter::new(Mode::of(self.field), self.literals, items)?;
        self.rules.shrink_to_fit();
        Ok(Rules { rules: self.rules, groups, prefilter })
    }

    /// Puts the weak regexes into groups. Each group comes with a clause without which none of its
    /// members matches, if there is one.
    fn groups(&self) -> Vec<(Group, Vec<Numbers>)> {
        let mut groups = Vec::<(Group, Vec<Numbers>)>::new();
        let mut steps = 0;
        for (at, regex) in self.weak_regexes() {
            let first = self.clauses[at].first();
            steps += regex.steps;
            let has_room = |(group, clause): &(Group, Vec<_>)| {
                group.members.len() < Group::MAX_MEMBERS
                    && steps <= Group::MAX_STEPS
                    && clause.is_empty() == first.is_none()
            };
            if !groups.last().is_some_and(has_room) {
                groups.push((Group::new(), first.iter().map(|_| Numbers::new()).collect()));
                steps = regex.steps;
            }
            let (group, clause) = groups.last_mut().expect("one was added");
            group.members.push(at as u32);
            if let (Some(clause), Some(first)) = (clause.first_mut(), first) {
                clause.extend_from_slice(first);
            }
        }
        for clause in groups.iter_mut().flat_map(|(_, clause)| clause) {
            clause.sort_unstable();
            clause.dedup();
        }
        groups
    }

    /// The regexes that the prefilter would let through too often, sorted by their literals.
    fn weak_regexes(&self) -> Vec<(usize, &Regex)> {
        let regexes = self.rules.iter().enumerate();
        let mut regexes: Vec<_> =
            regexes.filter_map(|(at, it)| Some((at, it.1.regex()?))).collect();
        let mut alike = HashMap::<_, usize>::new();
        regexes.iter().for_each(|&(at, _)| *alike.entry(&self.clauses[at]).or_default() += 1);
        regexes.retain(|&(at, regex)| {
            let shares = self.clauses[at].iter().map(|it| self.literals.frequency(it).min(1.0));
            let is_weak =
                shares.product::<f64>() > TOO_FREQUENT || alike[&self.clauses[at]] > TOO_ALIKE;
            is_weak && !regex.looks_around
        });
        regexes.sort_by_key(|&(at, _)| &self.clauses[at]);
        regexes
    }
}

/// The globs and regexes of a set, behind their prefilter.
#[derive(Debug)]
pub struct Rules {
    /// Each rule with the position of its pattern, ascending.
    rules: Vec<(u32, Rule)>,
    groups: Vec<Group>,
    /// Its items are the rules, and then the groups.
    prefilter: Prefilter,
}

impl Rules {
    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    /// Appends the positions of the patterns that match, in any order and perhaps twice.
    pub fn matches(
        &self,
        readings: Readings,
        budget: &mut Budget,
        found: &mut Vec<usize>,
    ) -> Result<(), WouldBlock> {
        let regex = |at: u32| self.rules[at as usize].1.regex().expect("groups hold regexes");
        let mut confirm = |at: u32, budget: &mut Budget| {
            let (position, rule) = &self.rules[at as usize];
            found.extend(rule.matched(readings, budget)?.map(|_| *position as usize));
            Ok(())
        };
        for text in readings.iter() {
            for item in self.prefilter.candidates(text, budget)? {
                match (item as usize).checked_sub(self.rules.len()) {
                    None => confirm(item, budget)?,
                    Some(group) => self.groups[group]
                        .candidates(text, regex, budget)?
                        .into_iter()
                        .try_for_each(|member| confirm(member, budget))?,
                }
            }
        }
        Ok(())
    }

    fn at(&self, position: usize) -> Option<&Rule> {
        let at = self.rules.binary_search_by_key(&position, |it| it.0 as usize).ok()?;
        Some(&self.rules[at].1)
    }

    pub fn looks_around(&self, position: usize) -> bool {
        self.at(position).and_then(Rule::regex).is_some_and(|regex| regex.looks_around)
    }

    /// Where the pattern at this position matches, if it is a regex.
    pub fn find<'a>(
        &self,
        position: usize,
        readings: Readings<'a>,
    ) -> Option<(&'a [u8], Range<usize>)> {
        let rule = self.at(position)?;
        let regex = rule.regex()?;
        let text = rule.matched(readings, &mut Budget::new(Wait::Allowed)).ok()??;
        Some((text, regex.find(text)?))
    }
}
