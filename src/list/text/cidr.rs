//! Postfix's cidr tables, in which the first match wins and not the longest prefix.
//!
//! The two differ only for a line inside an earlier network, so such a line is left out.

use std::collections::BTreeMap;
use std::net::IpAddr;

use crate::action::Action;
use crate::entry::{Effect, Entry, Field, Network, Target};
use crate::list::regex::RegexError;
use crate::list::words::{split_word, strip_prefix_any_case, without_comment};
use crate::list::{Cause, Concern, Item, Out, network};

const REPEATED: &str = "a network inside an earlier one with the same action";

/// The networks and `if` blocks so far, which bear on the lines that follow.
pub struct State {
    /// Whether Postfix's order is known to be meant. If not, an unreachable line counts and gets a
    /// notice.
    is_certain: bool,
    /// IPv4 stands apart, since small keys make a large table several times faster to read.
    ipv4: Covered<u32>,
    ipv6: Covered<u128>,
    open_ifs: usize,
    has_lost_exception: bool,
}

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
            ipv4: Covered::default(),
            ipv6: Covered::default(),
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
        match self.cover(network, outcome) {
            None => out.entry(entry),
            Some(earlier) if self.is_certain && earlier == Some(outcome) => out.skip(REPEATED),
            Some(_) if self.is_certain => out.problem(&Cause::Unreached),
            Some(earlier) => {
                if earlier != Some(outcome) {
                    out.notice(Concern::NetworkOrder);
                }
                out.entry(entry);
            }
        }
    }

    fn cover(&mut self, network: Network, outcome: Outcome) -> Option<Option<Outcome>> {
        match (network.first(), network.last()) {
            (IpAddr::V4(first), IpAddr::V4(last)) => {
                self.ipv4.add(first.into(), last.into(), outcome)
            }
            (first, last) => {
                let bits = |address| match address {
                    IpAddr::V4(address) => address.to_ipv6_mapped().into(),
                    IpAddr::V6(address) => address.into(),
                };
                self.ipv6.add(bits(first), bits(last), outcome)
            }
        }
    }
}

/// The outermost networks so far, by first address. Each has its last address, and its outcome if
/// that is the same throughout.
#[derive(Default)]
struct Covered<A>(BTreeMap<A, (A, Option<Outcome>)>);

impl<A: Copy + Ord> Covered<A> {
    /// If an earlier network holds this one, returns that one's outcome. Otherwise it records this
    /// one.
    fn add(&mut self, first: A, last: A, outcome: Outcome) -> Option<Option<Outcome>> {
        if let Some((_, &(end, earlier))) = self.0.range(..=first).next_back()
            && end >= last
        {
            return Some(earlier);
        }
        let inner =
            (first < last).then(|| self.0.extract_if(first..=last, |_, (end, _)| *end <= last));
        let others = inner
            .into_iter()
            .flatten()
            .filter(|(_, (_, earlier))| *earlier != Some(outcome))
            .count();
        self.0.insert(first, (last, (others == 0).then_some(outcome)));
        None
    }
}

/// The text from its network on, if only negation signs stand before that.
fn split_pattern(text: &str) -> Option<&str> {
    let text = text.trim_start_matches(['!', ' ', '\t']);
    network::parse(split_word(text).0).map(|_| text)
}
