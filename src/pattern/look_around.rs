//! Regexes with look-around, in linear time. One pass over the text for each look-around finds all
//! the places where it holds. To the passes that follow it is then an assertion like `\b`.

use std::ops::Range;

use regex_automata::nfa::thompson::{self, NFA, State, WhichCaptures};
use regex_automata::util::look::{Look, LookMatcher};
use regex_automata::util::primitives::StateID;
use regex_syntax::hir::Hir;

use super::mode::Mode;
use super::syntax::Parsed;

/// The automata of a regex with look-around: one for each look-around, and one for the whole.
#[derive(Debug)]
pub struct Passes {
    /// The look-arounds, inner ones first, each with whether it is negated.
    look_arounds: Vec<(Graph, bool)>,
    whole: Graph,
    mode: Mode,
}

impl Passes {
    pub fn new(parsed: &Parsed, mode: Mode) -> Self {
        let graphs = parsed.look_arounds.iter();
        let graphs = graphs.map(|it| (Graph::new(&it.hir, !it.is_behind), it.is_negated));
        Self { look_arounds: graphs.collect(), whole: Graph::new(&parsed.hir, false), mode }
    }

    /// Finds the match that ends first.
    pub fn find(&self, text: &[u8]) -> Option<Range<usize>> {
        let mut holds = Vec::new();
        for (graph, is_negated) in &self.look_arounds {
            let mut places = vec![*is_negated; text.len() + 1];
            graph.run(text, self.mode, &holds, |_, at| {
                places[at] = !is_negated;
                None
            });
            holds.push(places);
        }
        self.whole.run(text, self.mode, &holds, |start, end| Some(start..end))
    }
}

#[derive(Clone, Copy, Debug)]
enum Edge {
    Bytes(u8, u8),
    Free,
    Look(Look),
    LookAround(usize),
}

/// An NFA as lists of edges. For a look-ahead the edges are reversed and it runs from the end of
/// the text, which finds where its matches start.
#[derive(Debug)]
struct Graph {
    edges: Vec<Vec<(Edge, usize)>>,
    first: usize,
    last: usize,
    is_backward: bool,
}

impl Graph {
    fn new(hir: &Hir, is_backward: bool) -> Self {
        let config = thompson::Config::new().which_captures(WhichCaptures::All).utf8(false);
        let nfa: NFA = (thompson::Compiler::new().configure(config).build_from_hir(hir))
            .expect("the size was checked");
        let (start, end) = (nfa.start_anchored().as_usize(), nfa.states().len());
        let mut edges = vec![Vec::new(); end + 1];
        for (from, state) in nfa.states().iter().enumerate() {
            for (edge, to) in edges_of(state, end) {
                let (from, to) = if is_backward { (to, from) } else { (from, to) };
                edges[from].push((edge, to));
            }
        }
        let (first, last) = if is_backward { (end, start) } else { (start, end) };
        Self { edges, first, last, is_backward }
    }

    /// Runs over the text, and calls `reached` with the origin and the end of each match until it
    /// returns something. `holds` says at which offsets each earlier look-around holds.
    fn run(
        &self,
        text: &[u8],
        mode: Mode,
        holds: &[Vec<bool>],
        mut reached: impl FnMut(usize, usize) -> Option<Range<usize>>,
    ) -> Option<Range<usize>> {
        let looks = LookMatcher::new();
        let mut visited_at = vec![usize::MAX; self.edges.len()];
        let (mut now, mut next) = (Vec::new(), Vec::new());
        for step in 0..=text.len() {
            let at = if self.is_backward { text.len() - step } else { step };
            let byte = text.get(if self.is_backward { at.wrapping_sub(1) } else { at });
            let is_inside_character = matches!(text.get(at), Some(0x80..0xc0));
            if mode == Mode::Bytes || !is_inside_character {
                now.push((self.first, at));
            }
            while let Some((state, origin)) = now.pop() {
                if std::mem::replace(&mut visited_at[state], at) == at {
                    continue;
                }
                if state == self.last
                    && let Some(found) = reached(origin, at)
                {
                    return Some(found);
                }
                for &(edge, to) in &self.edges[state] {
                    let (is_open, queue) = match edge {
                        Edge::Bytes(low, high) => {
                            (byte.is_some_and(|byte| (low..=high).contains(byte)), &mut next)
                        }
                        Edge::Free => (true, &mut now),
                        Edge::Look(look) => (looks.matches(look, text, at), &mut now),
                        Edge::LookAround(number) => (holds[number][at], &mut now),
                    };
                    if is_open {
                        queue.push((to, origin));
                    }
                }
            }
            std::mem::swap(&mut now, &mut next);
        }
        None
    }
}

fn edges_of(state: &State, end: usize) -> Vec<(Edge, usize)> {
    let bytes = |it: &thompson::Transition| (Edge::Bytes(it.start, it.end), it.next.as_usize());
    let free = |to: &StateID| (Edge::Free, to.as_usize());
    match state {
        State::ByteRange { trans } => vec![bytes(trans)],
        State::Sparse(sparse) => sparse.transitions.iter().map(bytes).collect(),
        State::Dense(dense) => (0..=u8::MAX)
            .filter_map(|it| Some((Edge::Bytes(it, it), dense.matches_byte(it)?.as_usize())))
            .collect(),
        State::Look { look, next } => vec![(Edge::Look(*look), next.as_usize())],
        State::Union { alternates } => alternates.iter().map(free).collect(),
        State::BinaryUnion { alt1, alt2 } => vec![free(alt1), free(alt2)],
        State::Capture { next, group_index, .. } => {
            let number = group_index.as_usize().checked_sub(1);
            vec![(number.map_or(Edge::Free, Edge::LookAround), next.as_usize())]
        }
        State::Fail => Vec::new(),
        State::Match { .. } => vec![(Edge::Free, end)],
    }
}
