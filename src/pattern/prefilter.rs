//! Finds, in one pass over a text, the patterns whose literals are all there.

use std::collections::HashMap;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use smallvec::SmallVec;

use super::budget::Budget;
use super::error::PatternError;
use super::literals::{Clause, END, START, frequency};
use super::mode::{Folded, Mode};
use crate::wait::WouldBlock;

/// More clauses than this rule out little more.
const MOST_CLAUSES: usize = 3;
/// A DFA takes up to a kilobyte for each byte of its literals, and usually a quarter of that.
const DFA_BYTES: usize = 8192;

/// A clause, with a number for each literal.
pub type Numbers = SmallVec<[u32; 4]>;
pub type Candidates = SmallVec<[u32; 32]>;

/// The literals of all patterns.
#[derive(Default)]
pub struct Literals {
    numbers: HashMap<Vec<u8>, u32>,
    frequencies: Vec<f64>,
    /// How many patterns ask for each.
    sharers: Vec<u32>,
}

impl Literals {
    pub fn add(&mut self, clauses: Vec<Clause>) -> Vec<Numbers> {
        let mut number = |text| {
            let number = *self.numbers.entry(text).or_insert_with_key(|text| {
                self.frequencies.push(frequency(text));
                self.sharers.push(0);
                self.sharers.len() as u32 - 1
            });
            self.sharers[number as usize] += 1;
            number
        };
        clauses.into_iter().map(|clause| clause.into_iter().map(&mut number).collect()).collect()
    }

    /// A guess at the share of texts that fulfil the clause.
    pub fn frequency(&self, clause: &Numbers) -> f64 {
        clause.iter().map(|&number| self.frequencies[number as usize]).sum()
    }

    /// Keeps the clauses that tell most, the best one first. A literal that many patterns share,
    /// such as their domain, tells little about any one.
    pub fn choose(&self, clauses: &mut Vec<Numbers>) {
        let weight = |&at: &u32| {
            self.frequencies[at as usize].max(1e-4) * f64::from(self.sharers[at as usize])
        };
        // The bits of positive floats are in the same order as their values.
        clauses.sort_by_cached_key(|clause| clause.iter().map(weight).sum::<f64>().to_bits());
        let mut kept = 0;
        clauses.retain(|clause| {
            let is_kept = kept == 0 || (kept < MOST_CLAUSES && self.frequency(clause) < 1.0);
            kept += usize::from(is_kept);
            is_kept
        });
    }
}

#[derive(Debug)]
pub struct Prefilter {
    mode: Mode,
    literals: AhoCorasick,
    /// For each literal, the items whose first clause holds it.
    waiting: Vec<Numbers>,
    /// For each item, its other clauses.
    others: Vec<Box<[Numbers]>>,
    /// The items that have no clause.
    always: Vec<u32>,
}

impl Prefilter {
    /// Takes the chosen clauses of each item. One that has None is never a candidate.
    pub fn new(
        mode: Mode,
        literals: Literals,
        items: Vec<Option<Vec<Numbers>>>,
    ) -> Result<Self, PatternError> {
        let mut all_texts = vec![Vec::new(); literals.numbers.len()];
        literals.numbers.into_iter().for_each(|(text, at)| all_texts[at as usize] = text);
        // Only the chosen literals are searched for, so they get new numbers.
        let mut renumbered = vec![None; all_texts.len()];
        let (mut texts, mut waiting) = (Vec::new(), Vec::new());
        let (mut others, mut always) = (Vec::with_capacity(items.len()), Vec::new());
        for (item, clauses) in (0..).zip(items) {
            always.extend(clauses.as_ref().is_some_and(Vec::is_empty).then_some(item));
            let mut clauses = clauses.unwrap_or_default();
            for number in clauses.iter_mut().flatten() {
                *number = *renumbered[*number as usize].get_or_insert_with(|| {
                    texts.push(std::mem::take(&mut all_texts[*number as usize]));
                    waiting.push(Numbers::new());
                    texts.len() as u32 - 1
                });
            }
            let mut clauses = clauses.into_iter();
            clauses.next().into_iter().flatten().for_each(|at| waiting[at as usize].push(item));
            others.push(clauses.collect());
        }
        // A mail has kilobytes of header lines, which pays for a DFA's table while that is small.
        let is_dense = mode == Mode::Bytes && texts.iter().map(Vec::len).sum::<usize>() < DFA_BYTES;
        let kind = if is_dense { AhoCorasickKind::DFA } else { AhoCorasickKind::ContiguousNFA };
        Ok(Self { mode, literals: searcher(&texts, kind)?, waiting, others, always })
    }

    /// The items that may match, ascending.
    pub fn candidates(&self, text: &[u8], budget: &mut Budget) -> Result<Candidates, WouldBlock> {
        budget.spend(self.always.len())?;
        let mut items = Candidates::from_slice(&self.always);
        if self.waiting.is_empty() {
            return Ok(items);
        }
        let steps_a_byte = if self.mode == Mode::Bytes || text.is_ascii() { 1 } else { 8 };
        budget.spend(text.len() * steps_a_byte)?;
        let mut folded = Folded::new();
        folded.push(START);
        self.mode.fold(text, &mut folded);
        folded.push(END);
        let mut present = Candidates::new();
        for found in self.literals.find_overlapping_iter(&folded[..]) {
            budget.spend(4)?;
            present.push(found.pattern().as_u32());
        }
        sort_and_dedup(&mut present);
        for &number in &present {
            for &item in &self.waiting[number as usize] {
                let others = &self.others[item as usize];
                budget.spend(1 + others.iter().map(Numbers::len).sum::<usize>())?;
                let is_present = |number| present.binary_search(number).is_ok();
                if others.iter().all(|clause| clause.iter().any(is_present)) {
                    items.push(item);
                }
            }
        }
        sort_and_dedup(&mut items);
        Ok(items)
    }
}

pub fn sort_and_dedup(numbers: &mut Candidates) {
    numbers.sort_unstable();
    numbers.dedup();
}

/// Finds all of `texts` at once.
pub fn searcher(
    texts: &[impl AsRef<[u8]>],
    kind: AhoCorasickKind,
) -> Result<AhoCorasick, PatternError> {
    AhoCorasick::builder()
        .kind(Some(kind))
        .prefilter(false)
        .build(texts)
        .map_err(|_| PatternError::TooLarge)
}
