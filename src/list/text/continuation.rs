//! Joining continuation lines into logical lines. To Postfix every indented line is a continuation,
//! but in other lists indentation means nothing. So a line is joined only if it cannot stand alone.

use std::borrow::Cow;

use crate::entry::Field;
use crate::list::tail::{ExtraWords, action, is_restriction, split_condition};
use crate::list::verb::sendmail_error;
use crate::list::words::{split_word, trim, without_comment};
use crate::list::{network, regex, sender};
use crate::scan::ByteSet;

const LINE_FEED: ByteSet = ByteSet::of(&[b'\n'..=b'\n']);
/// The most lines that are joined. Each join reads the whole line so far, so the cost is quadratic.
const MAX_CONTINUATIONS: usize = 1000;

/// Where the last logical line starts, which later lines may continue. If all lines are indented,
/// it is the last of them.
pub fn last_line_start(bytes: &[u8]) -> Option<usize> {
    let mut starts = memchr::memrchr_iter(b'\n', bytes).map(|at| at + 1);
    let is_unindented = |&at: &usize| bytes.get(at).is_some_and(|&b| b > b' ' && b != b'#');
    starts.clone().find(is_unindented).or(starts.next())
}

/// A line with its continuations.
pub struct Logical<'a> {
    pub number: u64,
    pub text: Cow<'a, str>,
    /// A continuation that would also have been an entry, with its number.
    pub swallowed: Option<(u64, &'a str)>,
    indent: usize,
    continuations: usize,
}

/// Calls `each` with every logical line, trimmed. Blank lines and comments are left out. `joins` is
/// `None` for a format without continuations.
#[inline]
pub fn for_each(
    text: &str,
    first_line: u64,
    joins: Option<ExtraWords>,
    mut each: impl FnMut(&Logical),
) {
    let mut open: Option<Logical> = None;
    let mut start = 0;
    let ends = LINE_FEED.positions(text.as_bytes()).chain([text.len()]);
    for (number, end) in (first_line..).zip(ends) {
        let raw = &text[start..end];
        start = end + 1;
        let line = trim(raw);
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let indent = raw.len() - raw.trim_ascii_start().len();
        if let Some(above) = &mut open {
            if indent > above.indent && joins.is_some_and(|values| above.join(number, line, values))
            {
                continue;
            }
            each(above);
        }
        open =
            Some(Logical { number, indent, text: line.into(), continuations: 0, swallowed: None });
    }
    if let Some(last) = open {
        each(&last);
    }
}

impl<'a> Logical<'a> {
    /// Whether the line has more continuations than are joined, so that `text` is incomplete.
    #[inline]
    pub fn is_cut_off(&self) -> bool {
        self.continuations > MAX_CONTINUATIONS
    }

    /// Appends an indented line and returns true, if it is a continuation. Past the limit, every
    /// indented line is taken and dropped.
    fn join(&mut self, number: u64, line: &'a str, values: ExtraWords) -> bool {
        if self.is_cut_off() {
            return true;
        } else if !continues(&self.text, line, values) {
            return false;
        }
        if is_target(without_comment(line)) {
            self.swallowed = Some((number, line));
        }
        self.continuations += 1;
        self.text.to_mut().extend([" ", line]);
        true
    }
}

fn is_target(word: &str) -> bool {
    let word = word.trim_start_matches('!');
    word.starts_with('/')
        || Field::split_prefix(word).is_some()
        || network::parse(word).is_some()
        || sender::parse_alone(word).is_ok()
}

/// Whether an indented line continues the one above it.
fn continues(above: &str, line: &str, values: ExtraWords) -> bool {
    if regex::is_block_mark(above) || regex::is_block_mark(line) || above.starts_with([';', '-']) {
        return false;
    }
    let Some(tail) = action_part(above) else {
        let is_entry = values != ExtraWords::Actions && is_target(split_word(line).0);
        return !above.starts_with("//")
            && !is_entry
            && (!line.starts_with('/') || action_part(line).is_none());
    };
    let (first, _) = split_word(line);
    let is_entry = is_target(first);
    if tail.is_empty() {
        return !is_entry && (is_action(line, values) || split_condition(line).is_some());
    }
    let has_text = match action(tail, values) {
        Some((_, text)) => !without_comment(text).is_empty(),
        None if is_action(tail, values) || split_word(above).0.ends_with(':') => true,
        None => return false,
    };
    let rest = action_part(line).map_or("", without_comment);
    let stands_alone = match rest {
        _ if is_entry && values != ExtraWords::Actions => true,
        "" => !has_text || line.starts_with('/'),
        _ => is_action(rest, ExtraWords::Actions),
    };
    !(stands_alone && (is_entry || first.contains(':') || split_word(rest).0 == "REJECT"))
}

/// What follows the target; `None` inside a regex that is still open.
pub fn after_target(line: &str) -> Option<&str> {
    let line = Field::split_prefix(line).map_or(line, |(_, rest)| rest);
    match line.trim_start_matches('!') {
        pattern if pattern.starts_with('/') => regex::after_pattern(pattern),
        _ => Some(split_word(line).1),
    }
}

/// What follows the target and its conditions.
fn action_part(line: &str) -> Option<&str> {
    let mut rest = after_target(line)?;
    while let Some((_, _, after)) = split_condition(rest) {
        rest = after;
    }
    Some(rest)
}

fn is_action(text: &str, values: ExtraWords) -> bool {
    let is_class = || is_restriction(text) && text.contains('_') && !text.contains('@');
    action(text, values).is_some()
        || sendmail_error(text).is_some()
        || values == ExtraWords::Actions && is_class()
}
