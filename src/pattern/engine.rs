//! The automata that run regexes. They are compiled when a text first needs them, and only by a
//! search that may wait.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::{Mutex, OnceLock};

use regex_automata::hybrid::dfa::{self, DFA};
use regex_automata::nfa::thompson::backtrack::{self, BoundedBacktracker};
use regex_automata::nfa::thompson::pikevm::PikeVM;
use regex_automata::nfa::thompson::{self, NFA, WhichCaptures};
use regex_automata::{Input, MatchKind};
use regex_syntax::hir::Hir;

use super::limits::Budget;
use super::look_around::Passes;
use super::mode::Mode;
use super::prefilter::Candidates;
use super::syntax::{self, Parsed};
use crate::parallel::lock;
use crate::wait::WouldBlock;

const CHECKED: &str = "the pattern's syntax and size were checked when the set was built";
/// From this many bytes on, a lazy DFA is faster than the backtracker even if it is used once.
const LONG_TEXT: usize = 1000;

/// Two automata that are compiled on first use: one for ASCII text, and a bigger one for the rest,
/// which is needed less often.
#[derive(Debug)]
struct Compiled<T>([OnceLock<Box<T>>; 2]);

impl<T> Compiled<T> {
    fn new() -> Self {
        Self([OnceLock::new(), OnceLock::new()])
    }

    /// The automaton for this text. `compile` is told whether the text is ASCII.
    fn get(&self, text: &[u8], compile: impl FnOnce(bool) -> T) -> &T {
        let is_ascii = text.is_ascii();
        self.0[usize::from(is_ascii)].get_or_init(|| Box::new(compile(is_ascii)))
    }

    /// Fails if the automaton would have to be compiled and the search may not wait.
    fn is_ready(&self, text: &[u8], budget: &Budget) -> Result<(), WouldBlock> {
        let is_ready = budget.may_wait() || self.0[usize::from(text.is_ascii())].get().is_some();
        is_ready.then_some(()).ok_or(WouldBlock::Work)
    }
}

/// One regex. It keeps only its source until a text needs its automaton.
#[derive(Debug)]
pub struct Regex {
    source: Box<str>,
    mode: Mode,
    /// See [`Parsed::width`].
    width: usize,
    pub steps: usize,
    pub looks_around: bool,
    compiled: Compiled<Engine>,
}

#[derive(Debug)]
enum Engine {
    /// Takes linear time like the library's other engines but, unlike them, needs no cache for each
    /// regex and thread.
    Backtracker(BoundedBacktracker),
    LookAround(Passes),
}

thread_local! {
    static SCRATCH: RefCell<Option<backtrack::Cache>> = const { RefCell::new(None) };
}

impl Regex {
    pub fn new(source: &str, mode: Mode, parsed: &Parsed) -> Self {
        Self {
            source: source.into(),
            mode,
            width: parsed.width(),
            steps: parsed.steps,
            looks_around: !parsed.look_arounds.is_empty(),
            compiled: Compiled::new(),
        }
    }

    pub fn is_ascii(&self) -> bool {
        self.source.is_ascii()
    }

    fn parse(&self, is_for_ascii: bool) -> Parsed {
        let parsed = syntax::parse(&self.source, self.mode).expect(CHECKED);
        if is_for_ascii { parsed.for_ascii() } else { parsed }
    }

    fn engine(&self, text: &[u8]) -> &Engine {
        self.compiled.get(text, |is_ascii| match self.parse(is_ascii) {
            parsed if self.looks_around => Engine::LookAround(Passes::new(&parsed, self.mode)),
            parsed => {
                let nfa = nfa(&[parsed.hir], self.mode);
                Engine::Backtracker(BoundedBacktracker::new_from_nfa(nfa).expect(CHECKED))
            }
        })
    }

    pub fn matches(&self, text: &[u8], budget: &mut Budget) -> Result<bool, WouldBlock> {
        self.compiled.is_ready(text, budget)?;
        // On text outside ASCII, a look-around may follow all the edges of a class such as `\w`.
        let width = if self.looks_around && !text.is_ascii() { self.steps } else { self.width };
        budget.spend(width.saturating_mul(text.len() + 1))?;
        if text.len() >= LONG_TEXT
            && let Engine::Backtracker(engine) = self.engine(text)
            && let Some(found) = Dfa::new(engine.get_nfa().clone(), 0).matching(text, budget)?
        {
            return Ok(found != 0);
        }
        Ok(self.find(text).is_some())
    }

    pub fn find(&self, text: &[u8]) -> Option<Range<usize>> {
        let engine = match self.engine(text) {
            Engine::Backtracker(engine) => engine,
            Engine::LookAround(passes) => return passes.find(text),
        };
        let answer = SCRATCH.with_borrow_mut(|scratch| {
            let scratch = scratch.get_or_insert_with(|| engine.create_cache());
            scratch.reset(engine);
            engine.try_find(scratch, text)
        });
        // The backtracker refuses text that is too long for its memory.
        let found = answer.unwrap_or_else(|_| {
            let engine = PikeVM::new_from_nfa(engine.get_nfa().clone()).expect(CHECKED);
            engine.find(&mut engine.create_cache(), text)
        });
        found.map(|found| found.range())
    }
}

fn nfa(patterns: &[Hir], mode: Mode) -> NFA {
    let config = thompson::Config::new().which_captures(WhichCaptures::Implicit);
    let config = config.utf8(mode != Mode::Bytes);
    thompson::Compiler::new().configure(config).build_many_from_hir(patterns).expect(CHECKED)
}

/// Regexes without look-around that one lazy DFA searches for together.
#[derive(Debug)]
pub struct Group {
    pub members: Vec<u32>,
    compiled: Compiled<Dfa>,
}

impl Group {
    /// A DFA's states multiply with its patterns, so groups stay small. Each member has one bit in
    /// a result.
    pub const MAX_MEMBERS: usize = u64::BITS as usize;
    pub const MAX_STEPS: usize = 50_000;

    pub fn new() -> Self {
        Self { members: Vec::new(), compiled: Compiled::new() }
    }

    /// The members that match the text, or all of them if the DFA cannot tell.
    pub fn candidates<'a>(
        &self,
        text: &[u8],
        regex: impl Fn(u32) -> &'a Regex,
        budget: &mut Budget,
    ) -> Result<Candidates, WouldBlock> {
        self.compiled.is_ready(text, budget)?;
        let dfa = self.compiled.get(text, |is_ascii| {
            let members = || self.members.iter().map(|&member| regex(member));
            let patterns: Vec<_> = members().map(|it| it.parse(is_ascii).hir).collect();
            let mode = regex(self.members[0]).mode;
            Dfa::new(nfa(&patterns, mode), members().map(|it| it.width).sum())
        });
        let found = dfa.matching(text, budget)?.unwrap_or(u64::MAX);
        let members = if found == 0 { &[] } else { &self.members[..] };
        Ok((0..)
            .zip(members)
            .filter(move |(bit, _)| found >> bit & 1 == 1)
            .map(|(_, &it)| it)
            .collect())
    }
}

/// A lazy DFA that is stepped by hand, so that building its states is charged to the [`Budget`].
#[derive(Debug)]
struct Dfa {
    dfa: DFA,
    /// The steps that it may take to build one state.
    width: usize,
    /// Caches are shared between threads, so that a search that may wait builds states for those
    /// that may not.
    caches: Mutex<Vec<dfa::Cache>>,
}

impl Dfa {
    fn new(nfa: NFA, width: usize) -> Self {
        let config = DFA::config().match_kind(MatchKind::All).unicode_word_boundary(true);
        let config = config.skip_cache_capacity_check(true);
        let dfa = DFA::builder().configure(config).build_from_nfa(nfa).expect(CHECKED);
        Self { dfa, width, caches: Mutex::default() }
    }

    /// Returns a bit for each pattern that matches. `None` if the DFA gives up, as it does for `\b`
    /// outside ASCII.
    fn matching(&self, text: &[u8], budget: &mut Budget) -> Result<Option<u64>, WouldBlock> {
        budget.spend(20 + text.len() / 2)?;
        let spare = lock(&self.caches).pop();
        let mut cache = match spare {
            Some(cache) => cache,
            None => budget.spend(self.width).map(|()| self.dfa.create_cache())?,
        };
        let found = self.walk(&mut cache, text, budget).transpose();
        lock(&self.caches).push(cache);
        found
    }

    fn walk(
        &self,
        cache: &mut dfa::Cache,
        text: &[u8],
        budget: &mut Budget,
    ) -> Option<Result<u64, WouldBlock>> {
        let dfa = &self.dfa;
        let all = u64::MAX >> (u64::BITS as usize - dfa.pattern_len());
        let mut state = dfa.start_state_forward(cache, &Input::new(text)).ok()?;
        let (mut bytes, mut found) = (text.iter(), 0);
        loop {
            let byte = bytes.next();
            let mut is_new = false;
            if let (Some(&byte), false) = (byte, state.is_tagged()) {
                let next = dfa.next_state_untagged(cache, state, byte);
                if !next.is_tagged() {
                    state = next;
                    continue;
                }
                is_new = next.is_unknown();
            }
            let memory = cache.memory_usage();
            state = match byte {
                Some(&byte) => dfa.next_state(cache, state, byte).ok()?,
                None => dfa.next_eoi_state(cache, state).ok()?,
            };
            if state.is_quit() {
                return None;
            }
            let matches = if state.is_match() { dfa.match_len(cache, state) } else { 0 };
            for index in 0..matches {
                found |= 1 << dfa.match_pattern(cache, state, index).as_usize();
            }
            if byte.is_none() || state.is_dead() || found == all {
                return Some(Ok(found));
            }
            is_new |= cache.memory_usage() != memory;
            if let Err(stop) = budget.spend(2 + matches + if is_new { self.width } else { 0 }) {
                return Some(Err(stop));
            }
        }
    }
}
