//! Lines that hold text: display names and subjects.

use crate::entry::{EntryError, Field, Pattern, Target};
use crate::list::tail::{Tail, action, split_condition};
use crate::list::words::{quoted_length, split_word, words};
use crate::list::{Cause, Concern, Out};

/// Reads `"TEXT" [CONDITION...] [ACTION]`, where one word needs no quotes.
pub fn read_quoted(field: Field, line: &str, out: &mut Out) -> Result<(), Cause> {
    let (text, rest) = split_word(line);
    let tail = Tail::parse(rest, out.values)?;
    // Taking the other words for a remark would match far more than was meant.
    if !text.starts_with('"') && (tail.is_foreign || tail.is_empty() && !tail.remark.is_empty()) {
        return Err(Cause::Unquoted);
    }
    emit(Target::parse_as(field, text)?, tail, out)
}

/// Reads a line of a list of names or subjects. Unless it starts with a quote, it is all text.
pub fn read(field: Field, line: &str, out: &mut Out) -> Result<(), Cause> {
    if let Some(length) = quoted_length(line) {
        // `"Jane Doe",` as in a list that was copied from a program.
        let (text, rest) = line.split_at(length);
        let tail = Tail::parse(rest.trim_ascii_start(), out.values)?;
        return emit(Target::parse_as(field, text)?, tail, out);
    }
    if line.starts_with('"') {
        return Err(EntryError::NoText(field).into());
    }
    let text = without_comment(line);
    let is_tail = |word: &str| {
        split_condition(word).is_some()
            || !word.contains(char::is_lowercase) && action(word, out.values).is_some()
    };
    if words(text).skip(1).any(is_tail) {
        out.notice(Concern::ActionInText);
    }
    emit(Target::parse_as(field, text)?, Tail::default(), out)
}

/// Cuts off a comment. `Invoice #7` and `Order # 7` hold none.
fn without_comment(line: &str) -> &str {
    let starts_comment = |&(at, _): &(usize, &str)| {
        let (before, after) = (&line[..at], &line[at + 1..]);
        before.ends_with([' ', '\t'])
            && after.starts_with([' ', '\t'])
            && !after.trim_ascii_start().starts_with(|c: char| c.is_ascii_digit())
    };
    line.match_indices('#').find(starts_comment).map_or(line, |(at, _)| line[..at].trim_ascii_end())
}

fn emit(target: Target, tail: Tail, out: &mut Out) -> Result<(), Cause> {
    match &target {
        Target::Pattern(Pattern::Text(text)) if text.contains(char::REPLACEMENT_CHARACTER) => {
            Err(Cause::Encoding)
        }
        // A word processor's quotes would become a part of the text, which then never matches.
        Target::Pattern(Pattern::Text(text))
            if text.starts_with(['“', '„', '«']) && !out.text.contains('"') =>
        {
            Err(EntryError::NoText(out.fields.iter().next().unwrap_or_default()).into())
        }
        _ => tail.emit(target, out),
    }
}
