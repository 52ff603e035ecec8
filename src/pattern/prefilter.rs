//! Finds, in one pass over an address, the patterns that are worth running.

use std::collections::HashMap;

use aho_corasick::{AhoCorasick, AhoCorasickKind};

use super::PatternError;
use super::literals::{Clause, frequency, rarest};

/// A pattern whose literals turn up in more addresses than this is cheaper in a shared automaton.
const TOO_FREQUENT: f64 = 0.1;

#[derive(Debug)]
pub struct Prefilter {
    literals: AhoCorasick,
    /// For each literal, the positions of the patterns that wait for it.
    waiting: Vec<Vec<u32>>,
}

impl Prefilter {
    /// Takes the clauses of each pattern. Also returns the positions of those it does not cover.
    pub fn new(required: &[Vec<Clause>]) -> Result<(Self, Vec<u32>), PatternError> {
        // A literal that many patterns share, such as their domain, tells little about any one.
        let mut sharers = HashMap::<&[u8], f64>::new();
        for text in required.iter().flatten().flatten() {
            *sharers.entry(text).or_default() += 1.0;
        }
        let weight = |text: &[u8]| frequency(text).max(1e-4) * sharers[text];

        let mut numbers = HashMap::new();
        let (mut texts, mut waiting, mut uncovered) = (Vec::new(), Vec::new(), Vec::new());
        for (position, clauses) in (0..).zip(required) {
            let is_telling = |clause: &&Clause| {
                clause.iter().map(|text| frequency(text)).sum::<f64>() < TOO_FREQUENT
            };
            let best = rarest(clauses, weight).map(|(clause, _)| clause).filter(is_telling);
            let Some(clause) = best.or_else(|| clauses.iter().find(is_telling)) else {
                uncovered.push(position);
                continue;
            };
            for text in clause {
                let number = *numbers.entry(text).or_insert(texts.len());
                if number == texts.len() {
                    texts.push(text);
                    waiting.push(Vec::with_capacity(1));
                }
                waiting[number].push(position);
            }
        }
        let literals = AhoCorasick::builder()
            .kind(Some(AhoCorasickKind::ContiguousNFA))
            .prefilter(false)
            .build(texts)
            .map_err(|_| PatternError::TooLarge)?;
        Ok((Self { literals, waiting }, uncovered))
    }

    pub fn candidates(&self, text: &str, into: &mut impl Extend<u32>) {
        // Each literal counts once, however often a sender repeats it.
        let found = self.literals.find_overlapping_iter(text).map(|found| found.pattern());
        let mut numbers: smallvec::SmallVec<[_; 32]> = found.collect();
        numbers.sort_unstable();
        numbers.dedup();
        into.extend(numbers.iter().flat_map(|number| &self.waiting[number.as_usize()]).copied());
    }
}
