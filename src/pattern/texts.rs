//! Entries in quotes: whole display names, and text anywhere in a subject. Both are compared by
//! skeleton.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use smallvec::SmallVec;

use super::limits::{Budget, PatternError};
use super::prefilter::searcher;
use super::skeleton::{Boundary, Skeleton, skeletons};
use crate::entry::Field;
use crate::wait::WouldBlock;

#[derive(Clone, Copy, Debug)]
struct Entry {
    position: u32,
    is_one_word: bool,
}

type Entries = SmallVec<[Entry; 2]>;

#[derive(Default)]
pub struct Builder(HashMap<Box<str>, Entries>);

impl Builder {
    pub fn add(&mut self, position: u32, text: &str) {
        for skeleton in skeletons(text).into_iter().filter(|it| !it.text.is_empty()) {
            let is_one_word = skeleton.places.iter().all(|place| place.0 != Boundary::Gap);
            self.0.entry(skeleton.text.into()).or_default().push(Entry { position, is_one_word });
        }
    }

    pub fn build(self, field: Field) -> Result<Option<Texts>, PatternError> {
        Ok(match field {
            _ if self.0.is_empty() => None,
            Field::Name => Some(Texts(Index::Whole(self.0))),
            _ => {
                let texts: Vec<_> = self.0.keys().map(|text| text.as_bytes()).collect();
                Some(Texts(Index::Anywhere(
                    searcher(&texts, AhoCorasickKind::ContiguousNFA)?,
                    self.0.into_values().collect(),
                )))
            }
        })
    }
}

/// The quoted texts of a set.
#[derive(Debug)]
pub struct Texts(Index);

#[derive(Debug)]
enum Index {
    Whole(HashMap<Box<str>, Entries>),
    Anywhere(AhoCorasick, Vec<Entries>),
}

impl Texts {
    /// Calls `found` with the position of each entry that matches and the range in `text`. It may
    /// name an entry more than once.
    pub fn find(
        &self,
        text: &str,
        budget: &mut Budget,
        mut found: impl FnMut(usize, Range<usize>),
    ) -> Result<(), WouldBlock> {
        let foreign = text.bytes().filter(|byte| !byte.is_ascii()).count();
        budget.spend(text.len() * 4 + foreign * 40)?;
        for skeleton in skeletons(text) {
            match &self.0 {
                Index::Whole(names) => {
                    let entries = names.get(&*skeleton.text).map_or(&[][..], |it| it);
                    budget.spend(entries.len())?;
                    entries.iter().for_each(|it| found(it.position as usize, 0..text.len()));
                }
                Index::Anywhere(searcher, entries) => {
                    // Report an entry once, however often a sender repeats it.
                    let mut reported = HashSet::new();
                    for hit in searcher.find_overlapping_iter(&skeleton.text) {
                        budget.spend(2)?;
                        let (start, end) =
                            (skeleton.places[hit.start()], skeleton.places[hit.end()]);
                        if start.0 == Boundary::InsideLetter || end.0 == Boundary::InsideLetter {
                            continue;
                        }
                        let entries = &entries[hit.pattern()];
                        budget.spend(10 + hit.len() + entries.len())?;
                        let is_one_word = reads_as_one_word(&skeleton, hit.range());
                        if reported.insert((hit.pattern(), is_one_word)) {
                            let fitting =
                                entries.iter().filter(|it| is_one_word || !it.is_one_word);
                            fitting.for_each(|it| found(it.position as usize, start.1..end.1));
                        }
                    }
                }
            }
        }
        Ok(())
    }
}

/// Whether a part of a skeleton reads as one word: "V I A G R A" does, but "car go" is not "cargo".
fn reads_as_one_word(skeleton: &Skeleton, range: Range<usize>) -> bool {
    let starts = skeleton.text[range.clone()].char_indices().skip(1);
    let boundaries = starts.map(|(at, _)| skeleton.places[range.start + at].0);
    let lacks = |boundary| boundaries.clone().all(|it| it != boundary);
    lacks(Boundary::Gap) || lacks(Boundary::InsideWord)
}
