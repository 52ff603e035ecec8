//! The automata that decide, compiled when an address first needs them.

use std::cell::RefCell;
use std::sync::OnceLock;

use regex_automata::meta;
use regex_automata::nfa::thompson::backtrack::{self, BoundedBacktracker};
use regex_automata::nfa::thompson::pikevm::PikeVM;
use regex_automata::nfa::thompson::{self, WhichCaptures};
use regex_syntax::hir::Hir;

use super::{repeats, syntax};
use crate::entry::Pattern;

const CHECKED: &str = "the pattern's syntax and size were checked when the set was built";

/// An automaton for ASCII text and one for the rest, which is bigger and seldom needed.
#[derive(Debug)]
struct Compiled<T>([OnceLock<Box<T>>; 2]);

impl<T> Compiled<T> {
    fn new() -> Self {
        Self([OnceLock::new(), OnceLock::new()])
    }

    fn get(&self, text: &str, hir: impl FnOnce() -> Hir, compile: fn(&Hir) -> T) -> &T {
        let is_ascii = text.is_ascii();
        self.0[usize::from(is_ascii)].get_or_init(|| {
            Box::new(compile(&if is_ascii { syntax::for_ascii(hir()) } else { hir() }))
        })
    }
}

/// One pattern. It runs on a backtracker, which is linear in time like the other engines and,
/// unlike them, keeps no cache for each pattern and thread.
#[derive(Debug)]
pub struct Rule {
    pattern: Pattern<'static>,
    steps: usize,
    compiled: Compiled<BoundedBacktracker>,
}

thread_local! {
    static SCRATCH: RefCell<Option<backtrack::Cache>> = const { RefCell::new(None) };
}

impl Rule {
    pub fn new(pattern: &Pattern, steps: usize) -> Self {
        Self { pattern: pattern.clone().into_owned(), steps, compiled: Compiled::new() }
    }

    fn hir(&self) -> Hir {
        repeats::simplified(syntax::parse(&self.pattern).expect(CHECKED).hir)
    }

    pub fn matches(&self, text: &str) -> bool {
        let engine = self.compiled.get(text, || self.hir(), backtracker);
        let answer = SCRATCH.with_borrow_mut(|scratch| {
            let scratch = scratch.get_or_insert_with(|| engine.create_cache());
            scratch.reset(engine);
            engine.try_is_match(scratch, text)
        });
        // The backtracker refuses text that is too long for its memory.
        answer.unwrap_or_else(|_| {
            let engine = PikeVM::new_from_nfa(engine.get_nfa().clone()).expect(CHECKED);
            engine.is_match(&mut engine.create_cache(), text)
        })
    }
}

fn backtracker(hir: &Hir) -> BoundedBacktracker {
    let config = thompson::Config::new().which_captures(WhichCaptures::Implicit);
    let nfa = thompson::Compiler::new().configure(config).build_from_hir(hir).expect(CHECKED);
    BoundedBacktracker::new_from_nfa(nfa).expect(CHECKED)
}

/// Rules that one lazy DFA rules out together.
#[derive(Debug)]
pub struct Group {
    members: Vec<u32>,
    compiled: Compiled<meta::Regex>,
}

impl Group {
    /// A DFA's states multiply with its patterns, so groups stay small.
    const MOST_MEMBERS: usize = 64;
    const MOST_STEPS: usize = 50_000;

    pub fn partition(positions: &[u32], rules: &[Rule]) -> Vec<Self> {
        let mut groups = Vec::<Self>::new();
        let mut steps = 0;
        for &position in positions {
            let own = rules[position as usize].steps;
            steps += own;
            match groups.last_mut() {
                Some(last)
                    if last.members.len() < Self::MOST_MEMBERS && steps <= Self::MOST_STEPS =>
                {
                    last.members.push(position);
                }
                _ => {
                    groups.push(Self { members: vec![position], compiled: Compiled::new() });
                    steps = own;
                }
            }
        }
        groups
    }

    /// All members if one of them may match, otherwise none.
    pub fn candidates(&self, text: &str, rules: &[Rule]) -> &[u32] {
        // A mailbox's own few patterns are run a few times only, which does not pay for a DFA.
        const TINY_SET: usize = 10;
        let any =
            || Hir::alternation(self.members.iter().map(|&at| rules[at as usize].hir()).collect());
        let may_match = rules.len() <= TINY_SET || self.compiled.get(text, any, dfa).is_match(text);
        if may_match { &self.members } else { &[] }
    }
}

fn dfa(hir: &Hir) -> meta::Regex {
    let config = meta::Config::new().nfa_size_limit(None).onepass(false).dfa(false);
    meta::Builder::new().configure(config).build_from_hir(hir).expect(CHECKED)
}
