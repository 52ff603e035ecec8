//! The lines of a SpamAssassin file that bear on others: `if` blocks, and withdrawals such as
//! `unblocklist_from`.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::entry::Entry;
use crate::list::regex::is_block_mark;
use crate::list::words::{strip_prefix_any_case, without_comment};
use crate::list::{Cause, Concern, Format, Item, Out, Problem};

const LISTS: &str = "(block|black|welcome|white)list[_-]";
static DIRECTIVE: LazyLock<Regex> = LazyLock::new(|| line_start(&format!("(def_|un)?{LISTS}")));
static WITHDRAWAL: LazyLock<Regex> = LazyLock::new(|| line_start(&format!("un{LISTS}")));
static IF: LazyLock<Regex> = LazyLock::new(|| line_start(r"if(plugin)?[ \t(]"));

fn line_start(source: &str) -> Regex {
    Regex::new(&format!(r"(?im-u)^[ \t]*{source}")).expect("the regex is valid")
}

/// Whether the lines of a block count.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Branch {
    Taken,
    /// The condition is probably true. An `else` branch is read too.
    Likely,
    /// It depends on the SpamAssassin that reads the file.
    Unknown,
    Skipped,
}

impl Branch {
    /// The first branch of the block that this line opens.
    fn of(line: &str) -> Self {
        match line[2..].trim_matches([' ', '\t', '(', ')']) {
            "0" => Self::Skipped,
            "1" => Self::Taken,
            // The plug-in is the one that reads the lines inside. A regex's `if` is honoured later.
            test if test.starts_with("plugin") || is_block_mark(line) => Self::Likely,
            _ => Self::Unknown,
        }
    }

    fn other(self) -> Self {
        match self {
            Self::Taken => Self::Skipped,
            Self::Likely | Self::Unknown => Self::Unknown,
            Self::Skipped => Self::Taken,
        }
    }
}

#[derive(Default)]
pub struct State {
    /// The open blocks, the outermost first: the branch of each, and what it comes to within those
    /// around it.
    blocks: Vec<(Branch, Branch)>,
    /// The entries that this batch withdraws, each with its line and the report if it finds none.
    withdrawals: Vec<(u64, Entry<'static>, Problem)>,
    is_used: bool,
}

impl State {
    /// `None` unless the first lines of the file are SpamAssassin's.
    pub fn new(format: Format, head: &str) -> Option<Self> {
        (format == Format::Plain && DIRECTIVE.is_match(head.as_bytes())).then(Self::default)
    }

    /// Whether some lines have been read through it, so that appended ones cannot be read alone.
    pub fn is_used(&self) -> bool {
        self.is_used
    }

    /// Whether a batch must be read through [`Self::read`].
    pub fn is_needed_for(&self, lines: &[u8]) -> bool {
        !self.blocks.is_empty() || IF.is_match(lines) || WITHDRAWAL.is_match(lines)
    }

    /// Reads a line in its context. `read_line` reads one as if it stood alone.
    pub fn read(&mut self, out: &mut Out, read_line: impl FnOnce(&mut Out)) {
        self.is_used = true;
        let (text, line, before) = (out.text, without_comment(out.text), self.branch());
        if IF.is_match(line.as_bytes()) {
            self.open(Branch::of(line));
            if before == Branch::Skipped || !is_block_mark(line) {
                return out.skip("the start of an if block");
            }
        } else if line.eq_ignore_ascii_case("endif") {
            self.blocks.pop();
        } else if line.eq_ignore_ascii_case("else")
            && let Some((own, _)) = self.blocks.pop()
        {
            self.open(own.other());
        }
        if before == Branch::Skipped {
            return out.skip("a line in a block whose if is never met");
        }
        let withdrawn =
            strip_prefix_any_case(text, "un").filter(|_| WITHDRAWAL.is_match(text.as_bytes()));
        let Out { number, fields, values, is_allow_list, needs_proof, .. } = *out;
        let sink = &mut |_, item: Item| match item {
            Item::Entry(entry) if withdrawn.is_some() => {
                let problem = Problem::new(text, &Cause::Withdrawal);
                self.withdrawals.push((number, entry.into_owned(), problem));
            }
            Item::Entry(entry) if before == Branch::Unknown => {
                out.notice(Concern::Conditional);
                out.entry(entry);
            }
            other => (out.sink)(number, other),
        };
        let text = withdrawn.unwrap_or(text);
        read_line(&mut Out { number, text, fields, values, is_allow_list, needs_proof, sink });
    }

    /// Carries out the withdrawals of a batch on its items. One that finds no entry on an earlier
    /// line of the batch is reported.
    pub fn withdraw_from(&mut self, items: &mut Vec<(u64, Item<'static>)>) {
        let withdrawals = std::mem::take(&mut self.withdrawals);
        let last_lines: HashMap<_, _> = withdrawals.iter().map(|it| (&it.1, it.0)).collect();
        let mut found = HashSet::new();
        for (line, item) in items.iter_mut() {
            if let Item::Entry(entry) = &*item
                && last_lines.get(entry).is_some_and(|last| last > line)
            {
                found.insert(entry.clone());
                *item = Item::Skipped("an entry that a later line withdraws");
            }
        }
        items.extend(withdrawals.into_iter().map(|(line, entry, problem)| {
            match found.contains(&entry) {
                true => (line, Item::Skipped("the withdrawal of an earlier entry")),
                false => (line, Item::Problem(problem)),
            }
        }));
        items.sort_by_key(|(line, _)| *line);
    }

    fn branch(&self) -> Branch {
        self.blocks.last().map_or(Branch::Taken, |&(_, within_others)| within_others)
    }

    fn open(&mut self, own: Branch) {
        self.blocks.push((own, own.max(self.branch())));
    }
}
