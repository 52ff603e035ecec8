//! The lines of a SpamAssassin file that bear on others: `if` blocks, and withdrawals such as
//! `unblocklist_from`.

mod condition;

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::directive;
use crate::entry::Entry;
use crate::list::words::{split_word, strip_prefix_any_case};
use crate::list::{Cause, Concern, Item, Out, Problem};
use condition::Truth;

static WITHDRAWAL: LazyLock<Regex> =
    LazyLock::new(|| line_start("un(block|black|welcome|white)list[_-]"));
static IF: LazyLock<Regex> = LazyLock::new(|| line_start(r"if(plugin)?[ \t(!]"));

fn line_start(source: &str) -> Regex {
    Regex::new(&format!(r"(?im-u)^[ \t]*{source}")).expect("the regex is valid")
}

/// Whether the line is `if /regex/` or `if !/regex/`, which the reader of regexes handles.
fn is_regex_if(line: &str) -> bool {
    strip_prefix_any_case(line, "if")
        .is_some_and(|rest| rest.trim_start_matches([' ', '\t', '!']).starts_with('/'))
}

/// An open `if` block.
struct Block {
    /// Whether the blocks around this one are taken.
    outer: Truth,
    /// Whether the current branch is taken.
    branch: Truth,
    is_regex_if: bool,
}

/// What the lines so far mean for those that follow.
#[derive(Default)]
pub struct State {
    /// Set once a SpamAssassin directive has been seen.
    is_detected: bool,
    /// The open blocks, the outermost first.
    blocks: Vec<Block>,
    withdrawals: Vec<Withdrawal>,
    is_used: bool,
}

/// An entry that a line of the current batch withdraws.
struct Withdrawal {
    line: u64,
    entry: Entry<'static>,
    /// What to report if no earlier line lists the entry.
    problem: Problem,
}

impl State {
    /// `head` is the start of the file.
    pub fn new(head: &str) -> Self {
        // An `if` proves nothing: tables of regexes have it, and a remark may begin with it.
        let is_if = |line| split_word(line).0.eq_ignore_ascii_case("if");
        let is_directive = |line| directive::is_spamassassin(line) && !is_if(line);
        Self { is_detected: head.lines().map(str::trim_ascii).any(is_directive), ..Self::default() }
    }

    /// Whether [`Self::read`] has been called. If so, appended lines cannot be read by themselves.
    pub fn is_used(&self) -> bool {
        self.is_used
    }

    /// Whether the next batch must go through [`Self::read`].
    pub fn is_needed_for(&mut self, lines: &[u8]) -> bool {
        // Directives may also begin far down in a plain list.
        let is_directive = |at: usize| matches!(lines.get(at + 5..at + 9), Some(b"from" | b"auth"));
        self.is_detected =
            self.is_detected || memchr::memmem::find_iter(lines, "list_").any(is_directive);
        self.is_detected
            && (!self.blocks.is_empty() || IF.is_match(lines) || WITHDRAWAL.is_match(lines))
    }

    /// Reads a line in its context. `read_line` reads a line as if it stood alone.
    ///
    /// Under a condition of unknown value, a line counts only if it lets no more mail pass.
    pub fn read(&mut self, out: &mut Out, read_line: &mut dyn FnMut(&mut Out)) {
        self.is_used = true;
        let (text, applies) = (out.text, self.applies());
        if self.follow_blocks(text) {
            return out.skip("an if, else or endif line");
        }
        if applies == Truth::False {
            return out.skip("a line in an if block that SpamAssassin 4 skips");
        }
        let withdrawn =
            strip_prefix_any_case(text, "un").filter(|_| WITHDRAWAL.is_match(text.as_bytes()));
        let Out { number, fields, values, is_allow_list, needs_proof, .. } = *out;
        let sink = &mut |_, item: Item| {
            let Item::Entry(entry) = item else { return (out.sink)(number, item) };
            if applies == Truth::Unknown {
                // Withdrawing a block lets mail pass, as adding an allow does.
                if out.lets_pass(&entry.effect) != withdrawn.is_some() {
                    return out.problem(&Cause::ConditionalAllow);
                }
                out.notice(Concern::Conditional);
            }
            if withdrawn.is_none() {
                return out.entry(entry);
            }
            let problem = Problem::new(text, &Cause::Withdrawal);
            self.withdrawals.push(Withdrawal { line: number, entry: entry.into_owned(), problem });
        };
        let text = withdrawn.unwrap_or(text);
        read_line(&mut Out { number, text, fields, values, is_allow_list, needs_proof, sink });
    }

    /// Whether SpamAssassin applies the lines at this point.
    fn applies(&self) -> Truth {
        self.blocks.last().map_or(Truth::True, |block| block.outer.min(block.branch))
    }

    /// Updates the open blocks. Returns true if the line is SpamAssassin's `if`, `else` or `endif`.
    fn follow_blocks(&mut self, text: &str) -> bool {
        // To SpamAssassin a comment needs no blank before it.
        let line = text.split('#').next().unwrap_or(text).trim_ascii_end();
        if IF.is_match(line.as_bytes()) {
            let is_regex_if = is_regex_if(text);
            let branch = if is_regex_if { Truth::True } else { condition::evaluate(&line[2..]) };
            self.blocks.push(Block { outer: self.applies(), branch, is_regex_if });
            !is_regex_if
        } else if line.eq_ignore_ascii_case("endif") {
            self.blocks.pop().is_some_and(|block| !block.is_regex_if)
        } else if line.eq_ignore_ascii_case("else")
            && let Some(block) = self.blocks.last_mut()
        {
            block.branch = if block.is_regex_if { Truth::Unknown } else { !block.branch };
            true
        } else {
            false
        }
    }

    /// Carries out the withdrawals of a batch on its items. A withdrawal is reported if no earlier
    /// line of the batch lists its entry.
    pub fn withdraw_from(&mut self, items: &mut Vec<(u64, Item<'static>)>) {
        let withdrawals = std::mem::take(&mut self.withdrawals);
        let last_lines: HashMap<_, _> = withdrawals.iter().map(|it| (&it.entry, it.line)).collect();
        let mut found = HashSet::new();
        for (line, item) in items.iter_mut() {
            if let Item::Entry(entry) = &*item
                && last_lines.get(entry).is_some_and(|last| last > line)
            {
                found.insert(entry.clone());
                *item = Item::Skipped("an entry that a later line withdraws");
            }
        }
        items.extend(withdrawals.into_iter().map(|Withdrawal { line, entry, problem }| {
            match found.contains(&entry) {
                true => (line, Item::Skipped("the withdrawal of an earlier entry")),
                false => (line, Item::Problem(problem)),
            }
        }));
        items.sort_by_key(|(line, _)| *line);
    }
}
