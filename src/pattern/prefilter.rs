//! The literals without which a pattern cannot match, and one pass over a text that finds the
//! patterns whose literals are all there.

use std::collections::HashMap;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use regex_syntax::hir::{Class, Hir, HirKind, Look};
use smallvec::SmallVec;

use super::limits::{Budget, PatternError};
use super::mode::{Folded, Mode};
use crate::wait::WouldBlock;

/// Folded literals, of which every match holds at least one.
pub type Clause = Vec<Vec<u8>>;

/// The marks for the start and the end of a text. A folded text has no capitals, so they cannot
/// occur in it.
pub const START: u8 = b'A';
pub const END: u8 = b'Z';

/// Literals are cut to this length. A longer one is no rarer in practice, and makes the prefilter
/// bigger.
pub const MAX_LITERAL_BYTES: usize = 40;
/// How many spellings a run of small choices such as `[sz]` may multiply to.
const MAX_SPELLINGS: usize = 8;

/// What is known about the matches of a part of a regex.
enum Known {
    /// Every match is one of these.
    Exactly(Clause),
    /// Every match satisfies all of these clauses.
    Holds(Vec<Clause>),
}

/// The clauses that every match of the regex satisfies.
pub fn required(hir: &Hir, mode: Mode) -> Vec<Clause> {
    clauses(analyse(hir, mode))
}

fn clauses(known: Known) -> Vec<Clause> {
    match known {
        Known::Exactly(texts) if texts.iter().any(|text| is_everywhere(text)) => Vec::new(),
        Known::Exactly(mut texts) => {
            texts.iter_mut().for_each(|text| text.truncate(MAX_LITERAL_BYTES));
            vec![texts]
        }
        Known::Holds(clauses) => clauses,
    }
}

/// Whether every text holds this literal.
fn is_everywhere(text: &[u8]) -> bool {
    matches!(text, [] | [START] | [END])
}

fn analyse(hir: &Hir, mode: Mode) -> Known {
    let nothing = Known::Holds(Vec::new());
    match hir.kind() {
        HirKind::Look(Look::Start) => Known::Exactly(vec![vec![START]]),
        HirKind::Look(Look::End) => Known::Exactly(vec![vec![END]]),
        HirKind::Empty | HirKind::Look(_) => Known::Exactly(vec![Vec::new()]),
        HirKind::Literal(literal) => Known::Exactly(vec![folded(&literal.0, mode)]),
        HirKind::Class(Class::Unicode(class)) => {
            let letters = class.iter().flat_map(|range| range.start()..=range.end());
            few(letters.map(|c| folded(c.encode_utf8(&mut [0; 4]).as_bytes(), mode)))
        }
        HirKind::Class(Class::Bytes(class)) => {
            let bytes = class.iter().flat_map(|range| range.start()..=range.end());
            few(bytes.map(|byte| folded(&[byte], mode)))
        }
        HirKind::Capture(capture) => analyse(&capture.sub, mode),
        HirKind::Repetition(repetition) => match (repetition.min, analyse(&repetition.sub, mode)) {
            (0, Known::Exactly(mut texts)) if repetition.max == Some(1) => {
                texts.push(Vec::new());
                Known::Exactly(texts)
            }
            (0, _) => nothing,
            (_, once) => Known::Holds(clauses(once)),
        },
        HirKind::Concat(parts) => sequence(parts, mode),
        HirKind::Alternation(parts) => choice(parts, mode).unwrap_or(nothing),
    }
}

fn folded(text: &[u8], mode: Mode) -> Vec<u8> {
    let mut folded = Folded::new();
    mode.fold(text, &mut folded);
    folded.to_vec()
}

/// The letters of a class as exact matches, if there are few enough.
fn few(letters: impl Iterator<Item = Vec<u8>>) -> Known {
    let mut texts = Vec::new();
    for letter in letters {
        if !texts.contains(&letter) {
            texts.push(letter);
        }
        if texts.len() > MAX_SPELLINGS {
            return Known::Holds(Vec::new());
        }
    }
    Known::Exactly(texts)
}

/// Analyses a concatenation: exact parts are joined into runs, and each run becomes a clause.
fn sequence(parts: &[Hir], mode: Mode) -> Known {
    let mut found = Vec::new();
    let mut run = vec![Vec::new()];
    let mut is_whole = true;
    for part in parts {
        let next = match analyse(part, mode) {
            Known::Exactly(texts) => match joined(&run, &texts) {
                Some(longer) => {
                    run = longer;
                    continue;
                }
                None => texts,
            },
            Known::Holds(inner) => {
                found.extend(inner);
                vec![Vec::new()]
            }
        };
        found.extend(clauses(Known::Exactly(std::mem::replace(&mut run, next))));
        is_whole = false;
    }
    if is_whole {
        return Known::Exactly(run);
    }
    found.extend(clauses(Known::Exactly(run)));
    Known::Holds(found)
}

/// Every head followed by every tail, unless that gives too many or too long literals.
fn joined(heads: &Clause, tails: &Clause) -> Option<Clause> {
    let most = MAX_SPELLINGS.max(heads.len()).max(tails.len());
    let longest = |texts: &Clause| texts.iter().map(Vec::len).max().unwrap_or(0);
    if heads.len() * tails.len() > most || longest(heads) + longest(tails) > MAX_LITERAL_BYTES {
        return None;
    }
    Some(heads.iter().flat_map(|head| tails.iter().map(|tail| join(head, tail))).collect())
}

/// Joins two literals, without the `START` or `END` that `^^` or `$^` would put in the middle.
fn join(head: &[u8], tail: &[u8]) -> Vec<u8> {
    if head.is_empty() || tail.is_empty() {
        return [head, tail].concat();
    }
    let head = head.strip_suffix(&[END]).unwrap_or(head);
    [head, tail.strip_prefix(&[START]).unwrap_or(tail)].concat()
}

/// Analyses an alternation. `None` if some branch needs no literal.
fn choice(parts: &[Hir], mode: Mode) -> Option<Known> {
    let mut all = Vec::new();
    let mut is_exact = true;
    for part in parts {
        match analyse(part, mode) {
            Known::Exactly(texts) => all.extend(texts),
            Known::Holds(inner) => {
                is_exact = false;
                all.extend(rarest(&inner)?.iter().cloned());
            }
        }
    }
    let known = Known::Exactly(all);
    Some(if is_exact { known } else { Known::Holds(clauses(known)) })
}

fn rarest(clauses: &[Clause]) -> Option<&Clause> {
    let weighed = clauses.iter().map(|texts| (texts, texts.iter().map(|it| frequency(it)).sum()));
    weighed.min_by(|a: &(_, f64), b| a.1.total_cmp(&b.1)).map(|(texts, _)| texts)
}

/// A guess at the share of addresses and header lines that hold `text`. It affects speed only.
fn frequency(text: &[u8]) -> f64 {
    const COMMON: &[u8] = b"@gmail.comZ@googlemail.comZ@yahoo.comZ@hotmail.comZ@outlook.comZ\
        .netZ.orgZ.co.ukZ.deZAinfo@Anoreply@Ano-reply@Anewsletter@Abounces@mail.@email.\
        Areceived: from Asubject: Afrom: Ato: Acontent-type: ";
    let by_chance = 25.0 * 0.07_f64.powi(text.len().min(MAX_LITERAL_BYTES) as i32);
    let is_common = memchr::memmem::find(COMMON, text).is_some();
    if is_common { by_chance.max(0.2) } else { by_chance }
}

/// The most clauses kept for a pattern. More rule out little more.
const MAX_CLAUSES: usize = 3;
/// The most bytes of literals for which a DFA is built. It takes up to a kilobyte for each, and
/// usually a quarter of that.
const DFA_BYTES: usize = 8192;

/// A clause as the numbers of its literals.
pub type Numbers = SmallVec<[u32; 4]>;
pub type Candidates = SmallVec<[u32; 32]>;

/// The literals of all patterns, numbered.
#[derive(Default)]
pub struct Literals {
    numbers: HashMap<Vec<u8>, u32>,
    frequencies: Vec<f64>,
    /// How many patterns require each literal.
    users: Vec<u32>,
}

impl Literals {
    /// Numbers the literals of one pattern's clauses.
    pub fn add(&mut self, clauses: Vec<Clause>) -> Vec<Numbers> {
        let mut number = |text| {
            let number = *self.numbers.entry(text).or_insert_with_key(|text| {
                self.frequencies.push(frequency(text));
                self.users.push(0);
                self.users.len() as u32 - 1
            });
            self.users[number as usize] += 1;
            number
        };
        clauses.into_iter().map(|clause| clause.into_iter().map(&mut number).collect()).collect()
    }

    /// A guess at the share of texts that fulfil the clause.
    pub fn frequency(&self, clause: &Numbers) -> f64 {
        clause.iter().map(|&number| self.frequencies[number as usize]).sum()
    }

    /// Keeps a pattern's most selective clauses, the best first. A literal that many patterns
    /// share, such as their domain, counts as less selective.
    pub fn choose(&self, clauses: &mut Vec<Numbers>) {
        let weight = |&at: &u32| {
            self.frequencies[at as usize].max(1e-4) * f64::from(self.users[at as usize])
        };
        // The bits of positive floats are in the same order as their values.
        clauses.sort_by_cached_key(|clause| clause.iter().map(weight).sum::<f64>().to_bits());
        let mut kept = 0;
        clauses.retain(|clause| {
            let is_kept = kept == 0 || (kept < MAX_CLAUSES && self.frequency(clause) < 1.0);
            kept += usize::from(is_kept);
            is_kept
        });
    }
}

/// Finds the items (patterns or groups of them) whose clauses a text satisfies.
#[derive(Debug)]
pub struct Prefilter {
    mode: Mode,
    literals: AhoCorasick,
    /// For each literal, the items whose first clause holds it.
    by_literal: Vec<Numbers>,
    /// For each item, its other clauses.
    others: Vec<Box<[Numbers]>>,
    /// The items that have no clause.
    always: Vec<u32>,
}

impl Prefilter {
    /// Builds the prefilter from the chosen clauses of each item. An item with `None` is never a
    /// candidate.
    pub fn new(
        mode: Mode,
        literals: Literals,
        items: Vec<Option<Vec<Numbers>>>,
    ) -> Result<Self, PatternError> {
        let mut all_texts = vec![Vec::new(); literals.numbers.len()];
        literals.numbers.into_iter().for_each(|(text, at)| all_texts[at as usize] = text);
        // Only the chosen literals are searched for, so they get new numbers.
        let mut renumbered = vec![None; all_texts.len()];
        let (mut texts, mut by_literal) = (Vec::new(), Vec::new());
        let (mut others, mut always) = (Vec::with_capacity(items.len()), Vec::new());
        for (item, clauses) in (0..).zip(items) {
            always.extend(clauses.as_ref().is_some_and(Vec::is_empty).then_some(item));
            let mut clauses = clauses.unwrap_or_default();
            for number in clauses.iter_mut().flatten() {
                *number = *renumbered[*number as usize].get_or_insert_with(|| {
                    texts.push(std::mem::take(&mut all_texts[*number as usize]));
                    by_literal.push(Numbers::new());
                    texts.len() as u32 - 1
                });
            }
            let mut clauses = clauses.into_iter();
            clauses.next().into_iter().flatten().for_each(|at| by_literal[at as usize].push(item));
            others.push(clauses.collect());
        }
        // A mail has kilobytes of header lines, so for those a DFA pays while its table is small.
        let is_dense = mode == Mode::Bytes && texts.iter().map(Vec::len).sum::<usize>() < DFA_BYTES;
        let kind = if is_dense { AhoCorasickKind::DFA } else { AhoCorasickKind::ContiguousNFA };
        Ok(Self { mode, literals: searcher(&texts, kind)?, by_literal, others, always })
    }

    /// The items that may match, ascending.
    pub fn candidates(&self, text: &[u8], budget: &mut Budget) -> Result<Candidates, WouldBlock> {
        budget.spend(self.always.len())?;
        let mut items = Candidates::from_slice(&self.always);
        if self.by_literal.is_empty() {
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
            for &item in &self.by_literal[number as usize] {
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

fn sort_and_dedup(numbers: &mut Candidates) {
    numbers.sort_unstable();
    numbers.dedup();
}

/// Builds an automaton that finds all of `texts` at once.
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
