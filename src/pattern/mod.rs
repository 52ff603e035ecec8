//! Globs, regexes and quoted texts, matched many at a time and in linear time.
//!
//! No regex is compiled before a text needs it, so a set is cheap to build and to keep.

mod cache;
mod caseless;
mod engine;
mod glob;
mod limits;
mod look_around;
mod mode;
mod prefilter;
mod rules;
mod skeleton;
mod syntax;
mod texts;

use std::sync::Arc;

use crate::entry::{Field, Pattern, check_pattern_size};
use crate::text::lossy;
use crate::wait::{Wait, WouldBlock};
use cache::Cache;
use glob::Glob;
use limits::{Budget, MAX_REPEATED, MAX_TOTAL_STEPS};
pub use limits::{MAX_PATTERNS, MAX_TOTAL_BYTES, PatternError};
use mode::Mode;
use rules::{Readings, Rules};
use texts::Texts;

/// The most characters of a match that are cited.
const MAX_CITED_CHARS: usize = 100;

/// Checks that a pattern may enter a list. [`PatternSet::new`] is more lenient, since it must take
/// whatever an earlier release has stored.
pub fn check(field: Field, pattern: &Pattern) -> Result<(), PatternError> {
    check_pattern_size(pattern.source())?;
    match pattern {
        Pattern::Text(text) if skeleton::skeletons(text)[0].text.is_empty() => {
            Err(PatternError::Invisible)
        }
        Pattern::Regex(source) => {
            let parsed = syntax::parse(source, Mode::of(field))?;
            let is_too_wide = parsed.parts().any(|hir| syntax::widest(hir) > MAX_REPEATED);
            if is_too_wide { Err(PatternError::TooRepetitive) } else { Ok(()) }
        }
        Pattern::Text(_) | Pattern::Glob(_) => Ok(()),
    }
}

/// The literals that a pattern for addresses or host names requires, as far as they can be told.
pub fn literals_in(pattern: &Pattern) -> Result<Vec<String>, PatternError> {
    check_pattern_size(pattern.source())?;
    let clauses = match pattern {
        Pattern::Text(text) => return Ok(vec![text.to_string()]),
        Pattern::Glob(source) => {
            Glob::spellings(Field::Sender, source).iter().flat_map(Glob::required).collect()
        }
        Pattern::Regex(source) => {
            let parsed = syntax::parse(source, Mode::Address)?;
            let clauses = parsed.parts().flat_map(|hir| prefilter::required(hir, Mode::Address));
            clauses.collect::<Vec<_>>()
        }
    };
    let ends = [prefilter::START, prefilter::END].map(char::from);
    Ok(clauses.iter().flatten().map(|text| lossy(text).trim_matches(ends).to_owned()).collect())
}

/// The patterns that one list has for one field.
#[derive(Debug)]
pub struct PatternSet {
    mode: Mode,
    rules: Rules,
    texts: Option<Texts>,
    steps: usize,
}

impl PatternSet {
    pub fn new<'a>(
        field: Field,
        patterns: impl IntoIterator<Item = &'a Pattern<'a>>,
    ) -> Result<Self, PatternError> {
        let (mut rules, mut texts) = (rules::Builder::new(field), texts::Builder::default());
        let (mut bytes, mut steps) = (0, 0);
        for (position, pattern) in (0..).zip(patterns) {
            if position as usize == MAX_PATTERNS {
                return Err(PatternError::TooMany);
            }
            check_pattern_size(pattern.source())?;
            let mut own_steps = pattern.source().len();
            match pattern {
                Pattern::Glob(source) => rules.add_glob(position, source),
                Pattern::Regex(source) => own_steps = rules.add_regex(position, source)?,
                Pattern::Text(text) => texts.add(position, text),
            }
            bytes += pattern.source().len();
            steps += own_steps;
            if bytes > MAX_TOTAL_BYTES || steps > MAX_TOTAL_STEPS {
                return Err(PatternError::TooLarge);
            }
        }
        Ok(Self { mode: Mode::of(field), rules: rules.build()?, texts: texts.build(field)?, steps })
    }

    /// The set for one recipient's patterns, which stay on disk until mail for it arrives. The sets
    /// used last are cached, and only a caller that may wait builds another.
    pub fn cached(
        field: Field,
        patterns: &[&Pattern],
        wait: Wait,
    ) -> Result<Result<Arc<Self>, PatternError>, WouldBlock> {
        static CACHE: Cache<PatternSet> = Cache::new();
        let mut budget = Budget::new(wait);
        budget.spend(patterns.iter().map(|pattern| 8 + pattern.source().len() / 8).sum())?;
        match CACHE.get(field, patterns) {
            Some(set) => Ok(Ok(set)),
            None if budget.may_wait() => Ok(Self::new(field, patterns.iter().copied())
                .map(Arc::new)
                .inspect(|set| CACHE.put(field, patterns, set.clone(), set.steps))),
            None => Err(WouldBlock::Work),
        }
    }

    /// The positions of the patterns that match, ascending. It may take long.
    pub fn matching(&self, text: impl AsRef<[u8]>) -> Vec<usize> {
        let mut found = Vec::new();
        self.matches(text.as_ref(), Wait::Allowed, &mut found).expect("it may wait");
        found
    }

    /// Appends, in rising order, the position of each pattern that matches `text`, or nothing if
    /// it would block. Addresses and host names must be in lower case; an international domain is
    /// tried both in punycode and in Unicode.
    ///
    /// With [`Wait::Never`], one call compiles nothing and works for a fraction of a millisecond.
    pub fn matches(
        &self,
        text: &[u8],
        wait: Wait,
        found: &mut Vec<usize>,
    ) -> Result<(), WouldBlock> {
        if self.rules.is_empty() && self.texts.is_none() {
            return Ok(());
        }
        let (mut budget, mut own) = (Budget::new(wait), Vec::new());
        budget.spend(text.len() / 2)?;
        if let Some(texts) = &self.texts {
            texts.find(&lossy(text), &mut budget, |position, _| own.push(position))?;
        }
        self.with_readings(text, |readings| self.rules.matches(readings, &mut budget, &mut own))?;
        own.sort_unstable();
        own.dedup();
        found.append(&mut own);
        Ok(())
    }

    /// Whether the pattern at this position may be tried only on an address as it was written. A
    /// regex that rules out `j.doe@gmail.com` must not match it by way of the spelling
    /// `jdoe@gmail.com`.
    pub fn keeps_to_first_spelling(&self, position: usize) -> bool {
        self.rules.looks_around(position)
    }

    /// The part of `text` that the pattern at this position has matched, without its middle if it
    /// is long. It takes about as long as `matches` did.
    pub fn matched_part(&self, position: usize, text: &[u8]) -> String {
        let whole = lossy(text);
        let mut part = self.with_readings(text, |readings| {
            self.rules.find(position, readings).map(|(text, at)| lossy(&text[at]).into_owned())
        });
        if let (None, Some(texts)) = (&part, &self.texts) {
            let keep = |found, at: std::ops::Range<usize>| {
                if found == position {
                    part.get_or_insert_with(|| whole[at].trim_end().to_owned());
                }
            };
            texts.find(&whole, &mut Budget::new(Wait::Allowed), keep).expect("it may wait");
        }
        shortened(part.as_deref().filter(|part| !part.is_empty()).unwrap_or(&whole))
    }

    /// Calls `then` with the text, and its Unicode form if it has one.
    fn with_readings<T>(&self, text: &[u8], then: impl FnOnce(Readings) -> T) -> T {
        if self.mode == Mode::Bytes {
            return then(Readings(text, None));
        }
        let text = lossy(text);
        let second = (self.mode == Mode::Address).then(|| mode::unicode_form(&text)).flatten();
        then(Readings(text.as_bytes(), second.as_deref().map(str::as_bytes)))
    }
}

fn shortened(part: &str) -> String {
    let head = part.char_indices().nth(MAX_CITED_CHARS / 2);
    match head.zip(part.char_indices().nth_back(MAX_CITED_CHARS / 2 - 1)) {
        Some(((head, _), (tail, _))) if head < tail => {
            format!("{}...{}", &part[..head], &part[tail..])
        }
        _ => part.to_owned(),
    }
}

#[cfg(test)]
mod tests;
