//! Globs and regexes, matched many at a time.
//!
//! One pass over an address finds the literals that patterns require, and only those patterns
//! are then run. Patterns without a telling literal share a few automata. Nothing is compiled
//! before an address needs it, so a set is cheap to build and to keep.

mod caseless;
mod engine;
mod glob;
mod literals;
mod prefilter;
mod repeats;
mod syntax;

use smallvec::SmallVec;

use crate::entry::{Field, Oversized, Pattern};
use crate::text::lossy;
use crate::wait::{Wait, WouldBlock};
use engine::{Group, Rule};
use prefilter::Prefilter;

/// Patterns in one list.
pub const MAX_PATTERNS: usize = 100_000;
/// The text of all patterns in one list.
pub const MAX_TOTAL_BYTES: usize = 8 * 1024 * 1024;
/// Characters and class ranges in one pattern, with its counted repetitions written out.
const MAX_STEPS: usize = 1_000_000;
/// The same for all patterns in one list.
const MAX_TOTAL_STEPS: usize = 50_000_000;
/// Characters that one counted repetition may stand for; no real address is half as long.
const MAX_REPEATED: usize = 2000;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PatternError {
    #[error(
        "the regex uses look-around, which is not supported; write the exception as an allow entry"
    )]
    LookAround,
    #[error("the regex uses a backreference, which is not supported; write out the alternatives")]
    Backreference,
    #[error("the regex is not valid at character {at}: {cause}; correct it or remove the line")]
    Syntax { at: usize, cause: String },
    #[error(transparent)]
    Oversized(#[from] Oversized),
    #[error("the pattern expands to more than {MAX_STEPS} steps; use smaller counts in {{...}}")]
    TooComplex,
    #[error(
        "counts in {{...}} stand for more than {MAX_REPEATED} characters, which would let a long address stall the search; write * or + instead"
    )]
    TooRepetitive,
    #[error(
        "the list holds more than {MAX_PATTERNS} patterns; write plain addresses and domains where you can, or split the list"
    )]
    TooMany,
    #[error(
        "the list's patterns exceed {MAX_TOTAL_BYTES} bytes or {MAX_TOTAL_STEPS} steps in all; write plain addresses and domains where you can, or split the list"
    )]
    TooLarge,
}

/// Whether a pattern may enter a list. A set asks less, since it must take what is stored.
pub fn check(_field: Field, pattern: &Pattern) -> Result<(), PatternError> {
    let searched = repeats::simplified(syntax::parse(pattern)?.hir);
    if repeats::widest(&searched) > MAX_REPEATED {
        Err(PatternError::TooRepetitive)
    } else {
        Ok(())
    }
}

/// Pieces of text that the pattern asks for, as far as they can be told.
pub fn literals_in(pattern: &Pattern) -> Result<Vec<String>, PatternError> {
    let clauses = literals::required(&syntax::parse(pattern)?.hir);
    Ok(clauses.iter().flatten().map(|text| lossy(text).into_owned()).collect())
}

/// The patterns of one list.
#[derive(Debug)]
pub struct PatternSet {
    rules: Vec<Rule>,
    prefilter: Prefilter,
    /// The rules that the prefilter does not cover.
    groups: Vec<Group>,
}

impl PatternSet {
    pub fn new<'a>(
        _field: Field,
        patterns: impl IntoIterator<Item = &'a Pattern<'a>>,
    ) -> Result<Self, PatternError> {
        let (mut rules, mut required) = (Vec::new(), Vec::new());
        let (mut bytes, mut steps) = (0, 0);
        for pattern in patterns {
            if rules.len() == MAX_PATTERNS {
                return Err(PatternError::TooMany);
            }
            let parsed = syntax::parse(pattern)?;
            bytes += pattern.source().len();
            steps += parsed.steps;
            if bytes > MAX_TOTAL_BYTES || steps > MAX_TOTAL_STEPS {
                return Err(PatternError::TooLarge);
            }
            required.push(literals::required(&parsed.hir));
            rules.push(Rule::new(pattern, parsed.steps));
        }
        let (prefilter, uncovered) = Prefilter::new(&required)?;
        let groups = Group::partition(&uncovered, &rules);
        Ok(Self { rules, prefilter, groups })
    }

    /// For one recipient's patterns, which stay on disk until mail for it arrives.
    pub fn cached(
        field: Field,
        patterns: &[&Pattern],
        _wait: Wait,
    ) -> Result<Result<std::sync::Arc<Self>, PatternError>, WouldBlock> {
        Ok(Self::new(field, patterns.iter().copied()).map(Into::into))
    }

    /// The positions of the patterns that match, ascending. It may take long.
    pub fn matching(&self, text: impl AsRef<[u8]>) -> Vec<usize> {
        let mut found = Vec::new();
        self.matches(text.as_ref(), Wait::Allowed, &mut found).expect("it may wait");
        found
    }

    /// The part of `text` that the pattern at this position has matched.
    pub fn matched_part(&self, _position: usize, text: &[u8]) -> String {
        lossy(text).into()
    }

    /// Appends, in rising order, the position of each pattern that matches `text`, which is one
    /// of [`Address::spellings`](crate::address::Address::spellings). An international domain is
    /// tried both in punycode and in Unicode.
    pub fn matches(
        &self,
        text: &[u8],
        _wait: Wait,
        found: &mut Vec<usize>,
    ) -> Result<(), WouldBlock> {
        if self.rules.is_empty() {
            return Ok(());
        }
        let text = &*lossy(text);
        let second = syntax::second_reading(text);
        let readings = || std::iter::once(text).chain(second.as_deref());
        let mut candidates = SmallVec::<[u32; 64]>::new();
        for text in readings() {
            self.prefilter.candidates(text, &mut candidates);
            for group in &self.groups {
                candidates.extend_from_slice(group.candidates(text, &self.rules));
            }
        }
        candidates.sort_unstable();
        candidates.dedup();
        let positions = candidates.into_iter().map(|position| position as usize);
        found.extend(positions.filter(|&at| readings().any(|text| self.rules[at].matches(text))));
        Ok(())
    }
}

#[cfg(test)]
mod tests;
