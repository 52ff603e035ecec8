//! Continuation lines. To Postfix every indented line is one; in other lists indentation means
//! nothing. So a line is joined to the one above only where it could not stand alone.

use std::borrow::Cow;

use crate::list::regex;
use crate::list::sender;
use crate::list::tail::{is_restriction, split_condition};
use crate::list::verb::{Verb, sendmail_error};
use crate::list::words::{split_word, trim, without_comment};
use crate::scan::ByteSet;

const LINE_FEED: ByteSet = ByteSet::of(&[b'\n'..=b'\n']);
/// Joining looks at the whole line so far, so its cost must be bounded.
const MAX_CONTINUATIONS: usize = 1000;

/// The length of the longest start of `bytes` that no later line can continue.
pub fn cut(bytes: &[u8]) -> Option<usize> {
    let starts = memchr::memrchr_iter(b'\n', bytes).map(|at| at + 1);
    let is_unindented = |&at: &usize| bytes.get(at).is_some_and(|&b| b > b' ' && b != b'#');
    starts.clone().take(MAX_CONTINUATIONS).find(is_unindented).or(starts.clone().next())
}

struct Logical<'a> {
    number: u64,
    indent: usize,
    text: Cow<'a, str>,
    continuations: usize,
    /// A continuation that would also have been an entry, with its number.
    swallowed: Option<(u64, &'a str)>,
}

/// Gives each logical line, trimmed, with its number; blank lines and comments are left out.
#[inline]
pub fn for_each<'a>(
    text: &'a str,
    first_line: u64,
    mut each: impl FnMut(u64, &str, Option<(u64, &'a str)>),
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
            if indent > above.indent && above.join(number, line) {
                continue;
            }
            each(above.number, &above.text, above.swallowed);
        }
        open =
            Some(Logical { number, indent, text: line.into(), continuations: 0, swallowed: None });
    }
    if let Some(last) = open {
        each(last.number, &last.text, last.swallowed);
    }
}

impl<'a> Logical<'a> {
    fn join(&mut self, number: u64, line: &'a str) -> bool {
        if self.continuations == MAX_CONTINUATIONS || !continues(&self.text, line) {
            return false;
        }
        if sender::parse_alone(without_comment(line)).is_ok() {
            self.swallowed = Some((number, line));
        }
        self.continuations += 1;
        self.text.to_mut().extend([" ", line]);
        true
    }
}

fn continues(above: &str, line: &str) -> bool {
    if regex::is_block_mark(above) || regex::is_block_mark(line) {
        return false;
    }
    let Some(action) = action_part(above) else {
        return !line.starts_with('/') || action_part(line).is_none();
    };
    let (first, _) = split_word(line);
    let is_sender =
        line.starts_with("!/") || line.starts_with('/') || sender::parse_alone(first).is_ok();
    if action.is_empty() {
        return !is_sender && (is_action(line) || split_condition(line).is_some());
    }
    let has_text = match Verb::split(action) {
        Some((_, text)) => !without_comment(text).is_empty(),
        None if is_action(action) || split_word(above).0.ends_with(':') => true,
        None => return false,
    };
    let rest = action_part(line).map_or("", without_comment);
    let stands_alone =
        if rest.is_empty() { !has_text || line.starts_with('/') } else { is_action(rest) };
    !(stands_alone && (is_sender || first.contains(':') || split_word(rest).0 == "REJECT"))
}

/// What follows the sender and its conditions; `None` inside a regex that is still open.
fn action_part(line: &str) -> Option<&str> {
    let mut rest = match line.trim_start_matches('!') {
        pattern if pattern.starts_with('/') => regex::after_pattern(pattern)?,
        _ => split_word(line).1,
    };
    while let Some((_, _, after)) = split_condition(rest) {
        rest = after;
    }
    Some(rest)
}

fn is_action(text: &str) -> bool {
    Verb::split(text).is_some()
        || sendmail_error(text).is_some()
        || (is_restriction(text) && text.contains('_') && !text.contains('@'))
}
