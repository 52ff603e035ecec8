//! Postfix's cidr tables, in which the first match wins and not the longest prefix.
//!
//! The two differ only for a line inside an earlier network, so such a line is left out.

use std::collections::HashMap;

use crate::action::Action;
use crate::entry::{Effect, Entry, Field, Network, Target};
use crate::list::regex::RegexError;
use crate::list::words::{split_word, strip_prefix_any_case, without_comment};
use crate::list::{Cause, Concern, Item, Out, network};

const REPEATED: &str = "a network inside an earlier one with the same action";

/// The networks and open `if` blocks of the lines read so far.
pub struct State {
    /// Whether Postfix's order is known to be meant. If not, an unreachable line counts and gets a
    /// notice.
    is_certain: bool,
    /// IPv4 has its own map, since short keys take a third of the memory.
    ipv4: Reached<5>,
    ipv6: Reached<17>,
    open_ifs: usize,
    /// A negated line that lets mail through was left out, so later lines must not block.
    has_lost_exception: bool,
}

/// What a line does to the clients that reach it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Allow,
    Stop,
    Take(Action),
}

impl Outcome {
    /// `None` for an entry that Postfix could not have read.
    fn of(entry: &Entry) -> Option<Self> {
        match entry.effect {
            _ if entry.field != Field::Client || !entry.conditions.is_empty() => None,
            Effect::Listed | Effect::Block => None,
            Effect::Allow => Some(Self::Allow),
            Effect::Stop => Some(Self::Stop),
            Effect::Access(action, _) => Some(Self::Take(action)),
        }
    }

    fn delivers(self) -> bool {
        !matches!(self, Self::Take(action) if action > Action::Tag)
    }
}

/// Whether a line starts with a network that only a cidr table can hold.
pub fn is_rule(line: &str) -> bool {
    let (word, _) = split_word(line.trim_start_matches('!'));
    word.contains('/') && network::parse(word).is_some()
}

impl State {
    pub fn new(is_certain: bool) -> Self {
        Self {
            is_certain,
            ipv4: Reached::default(),
            ipv6: Reached::default(),
            open_ifs: 0,
            has_lost_exception: false,
        }
    }

    /// Reads a line in its context. `read_line` reads one as if it stood alone.
    pub fn read(&mut self, out: &mut Out, read_line: impl FnOnce(&mut Out)) {
        let line = out.text;
        let condition =
            strip_prefix_any_case(line, "if").map(|text| split_pattern(text.trim_ascii()));
        if let Some(Some(_)) = condition {
            self.open_ifs += 1;
            return out.problem(&Cause::NetworkIf);
        }
        if self.open_ifs > 0 && without_comment(line).eq_ignore_ascii_case("endif") {
            self.open_ifs -= 1;
            return out.skip("the end of an if block");
        }
        let negated = line.starts_with('!').then(|| split_pattern(line)).flatten();
        let negated = negated.filter(|rule| !without_comment(split_word(rule).1).is_empty());
        let Out { number, fields, values, is_allow_list, needs_proof, .. } = *out;
        let mut inner = Out {
            number,
            fields,
            values,
            is_allow_list,
            needs_proof,
            text: negated.unwrap_or(line),
            sink: &mut |number, item| match item {
                Item::Entry(entry) if negated.is_some() => {
                    self.has_lost_exception |= Outcome::of(&entry).is_some_and(Outcome::delivers);
                    out.problem(&Cause::NegatedNetwork);
                }
                Item::Entry(entry) => self.place(entry, out),
                other => (out.sink)(number, other),
            },
        };
        read_line(&mut inner);
    }

    /// Emits an entry, unless an earlier line or an open block keeps Postfix from reaching it.
    fn place(&mut self, mut entry: Entry, out: &mut Out) {
        let (&Target::Network(network), Some(mut outcome)) = (&entry.target, Outcome::of(&entry))
        else {
            return out.entry(entry);
        };
        if self.open_ifs > 0 {
            out.problem(&Cause::NetworkIf);
            if !outcome.delivers() {
                return;
            }
            // Without this exception the lines below it would block more than they did.
            (entry.effect, outcome) = (Effect::Stop, Outcome::Stop);
        } else if self.has_lost_exception && !outcome.delivers() {
            return out.problem(&RegexError::AfterLostException.into());
        }
        match self.record(network, outcome) {
            Earlier::None => out.entry(entry),
            Earlier::Same if self.is_certain => out.skip(REPEATED),
            Earlier::Same => out.entry(entry),
            Earlier::Different if self.is_certain => out.problem(&Cause::Unreached),
            Earlier::Different => {
                out.notice(Concern::NetworkOrder);
                out.entry(entry);
            }
        }
    }

    /// Records a line's network, and tells whether earlier lines hold all of it.
    fn record(&mut self, network: Network, outcome: Outcome) -> Earlier {
        let mut record = |block: Network| match block.is_ipv4() {
            true => self.ipv4.record(block, outcome),
            false => self.ipv6.record(block, outcome),
        };
        if network.is_cidr() {
            return record(network);
        }
        network.cidr_blocks().map(|block| record(block.into())).fold(Earlier::Same, Earlier::max)
    }
}

/// The outcome of the earlier lines that hold a network, compared with its own. For a range, the
/// greatest among its CIDR blocks counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Earlier {
    Same,
    Different,
    None,
}

/// The CIDR blocks of one family that Postfix can reach. A key is the prefix length and then the
/// address, `KEY_BYTES` in all.
#[derive(Default)]
struct Reached<const KEY_BYTES: usize> {
    outcomes: HashMap<[u8; KEY_BYTES], Outcome>,
    /// The prefix lengths in use, ascending.
    lengths: Vec<u8>,
}

impl<const KEY_BYTES: usize> Reached<KEY_BYTES> {
    /// Records a block unless an earlier one holds it. So of the blocks that hold an address, the
    /// narrowest is always the first in the file.
    fn record(&mut self, block: Network, outcome: Outcome) -> Earlier {
        let own_length = block.prefix_len();
        let key = |length| {
            let mut key = [length; KEY_BYTES];
            key[1..].copy_from_slice(&block.block(length).ends().0.to_le_bytes()[..KEY_BYTES - 1]);
            key
        };
        let wide_enough = &self.lengths[..self.lengths.partition_point(|&it| it <= own_length)];
        match wide_enough.iter().rev().find_map(|&length| self.outcomes.get(&key(length))) {
            Some(&earlier) if earlier == outcome => return Earlier::Same,
            Some(_) => return Earlier::Different,
            None => {}
        }
        if wide_enough.last() != Some(&own_length) {
            self.lengths.insert(wide_enough.len(), own_length);
        }
        self.outcomes.insert(key(own_length), outcome);
        Earlier::None
    }
}

/// Strips the negation signs before a network. `None` if no network follows them.
fn split_pattern(text: &str) -> Option<&str> {
    let text = text.trim_start_matches(['!', ' ', '\t']);
    network::parse(split_word(text).0).map(|_| text)
}
