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

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};

use crate::entry::{Field, Pattern, check_pattern_size};
use crate::parallel;
use crate::text::lossy;
use crate::wait::{Wait, WouldBlock};
use cache::Cache;
use glob::Glob;
use limits::{Budget, MAX_REPEATED, MAX_TOTAL_STEPS};
pub use limits::{MAX_PATTERNS, MAX_TOTAL_BYTES, PatternError};
use mode::Mode;
use rules::{AnalysedRegex, Readings, Rules};
use texts::Texts;

/// The most characters of a match that are cited.
const MAX_CITED_CHARS: usize = 100;
/// How many patterns are analysed before they are added to a set, which bounds the memory for that.
const BATCH: usize = 8192;
/// How many regexes one thread analyses at a time. That takes a few milliseconds.
const SHARE: usize = 256;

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
        Self::build(field, &Vec::from_iter(patterns))
    }

    fn build(field: Field, patterns: &[&Pattern]) -> Result<Self, PatternError> {
        if patterns.len() > MAX_PATTERNS {
            return Err(PatternError::TooMany);
        }
        patterns.iter().try_for_each(|pattern| check_pattern_size(pattern.source()))?;
        if patterns.iter().map(|pattern| pattern.source().len()).sum::<usize>() > MAX_TOTAL_BYTES {
            return Err(PatternError::TooLarge);
        }
        let (mode, mut steps) = (Mode::of(field), 0);
        let (mut rules, mut texts) = (rules::Builder::new(field), texts::Builder::default());
        for (first, batch) in (0..).step_by(BATCH).zip(patterns.chunks(BATCH)) {
            let mut regexes = analyse_regexes(batch, mode)?;
            for (position, pattern) in (first..).zip(batch) {
                match pattern {
                    Pattern::Glob(source) => rules.add_glob(position, source),
                    Pattern::Text(text) => texts.add(position, text),
                    Pattern::Regex(_) => {
                        let analysed = regexes.next().expect("each regex was analysed");
                        steps += analysed.regex.steps;
                        rules.add_regex(position, analysed);
                        continue;
                    }
                }
                steps += pattern.source().len();
            }
            if steps > MAX_TOTAL_STEPS {
                return Err(PatternError::TooLarge);
            }
        }
        Ok(Self { mode, rules: rules.build()?, texts: texts.build(field)?, steps })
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

    /// The positions of the patterns that match, ascending. This may take long.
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

/// Analyses the regexes among the patterns, on all cores if they are many. The order is kept.
fn analyse_regexes(
    patterns: &[&Pattern],
    mode: Mode,
) -> Result<impl Iterator<Item = AnalysedRegex>, PatternError> {
    let sources = patterns.iter().filter(|pattern| matches!(pattern, Pattern::Regex(_)));
    let sources: Vec<_> = sources.map(|pattern| pattern.source()).collect();
    let shares: Vec<_> = sources.chunks(SHARE).map(|it| (it, OnceLock::new())).collect();
    let threads = if shares.len() > 1 { parallel::cores() } else { 1 };
    let Ok(()) = parallel::for_each(threads, shares.len(), |(), number| {
        let (sources, analysed) = &shares[number];
        analysed.get_or_init(|| sources.iter().map(|it| AnalysedRegex::new(it, mode)).collect());
        Ok::<_, Infallible>(())
    });
    let analysed = shares.into_iter().filter_map(|(_, analysed)| analysed.into_inner());
    Ok(analysed.collect::<Result<Vec<Vec<_>>, _>>()?.into_iter().flatten())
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
