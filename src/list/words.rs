//! Taking a line apart: blanks, words, quotes and comments.

use std::borrow::Cow;

use crate::scan::ByteSet;

const BLANKS_AND_QUOTE: ByteSet = ByteSet::of(&[b' '..=b' ', b'\t'..=b'\t', b'"'..=b'"']);
const SEPARATORS_AND_QUOTE: ByteSet = ByteSet::of(&[b','..=b',', b';'..=b';', b'"'..=b'"']);
const HASH: ByteSet = ByteSet::of(&[b'#'..=b'#']);

/// Trims blanks, and the invisible marks that come along when text is pasted or joined.
#[inline]
pub fn trim(text: &str) -> &str {
    let text = text.trim_ascii();
    match text.as_bytes() {
        [b'!'..=b'~', .., b'!'..=b'~'] => text,
        _ => text.trim_matches(|c: char| {
            c.is_whitespace()
                || matches!(c, '\x1a' | '\u{feff}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}')
        }),
    }
}

/// Replaces no-break spaces, which text copied from a web page has for some of its blanks.
#[inline]
pub fn with_plain_blanks(text: &str) -> Cow<'_, str> {
    let has_any = !text.is_ascii() && text.contains('\u{a0}');
    if has_any { text.replace('\u{a0}', " ").into() } else { text.into() }
}

/// The first word, in which quotes protect blanks, and the rest.
#[inline]
pub fn split_word(text: &str) -> (&str, &str) {
    let (word, rest) = split_outside_quotes(text, BLANKS_AND_QUOTE);
    (word, rest.unwrap_or_default().trim_ascii_start())
}

/// Splits at the first separator outside quotes. `marks` holds the separators and the quote.
#[inline(always)]
fn split_outside_quotes(text: &str, marks: ByteSet) -> (&str, Option<&str>) {
    let mut from = 0;
    while let Some(found) = marks.positions(&text.as_bytes()[from..]).next() {
        let at = from + found;
        if text.as_bytes()[at] != b'"' {
            return (&text[..at], Some(&text[at + 1..]));
        }
        // An escaped quote opens nothing; otherwise each of many would search the rest of the line.
        let length = if text[..at].ends_with('\\') { None } else { quoted_length(&text[at..]) };
        from = at + length.unwrap_or(1);
    }
    (text, None)
}

/// The length, with both quotes, of the quoted string that `text` starts with.
pub fn quoted_length(text: &str) -> Option<usize> {
    let mut bytes = text.strip_prefix('"')?.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => return Some(at + 2),
            _ => {}
        }
    }
    None
}

/// Cuts off a comment: a `#` at the start or after a blank, and all that follows.
pub fn without_comment(text: &str) -> &str {
    let starts_comment = |&at: &usize| at == 0 || text.as_bytes()[at - 1].is_ascii_whitespace();
    let comment = HASH.positions(text.as_bytes()).find(starts_comment);
    text[..comment.unwrap_or(text.len())].trim_ascii_end()
}

pub fn strip_prefix_any_case<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}

pub fn words(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let word;
        (word, text) = split_word(text);
        (!word.is_empty()).then_some(word)
    })
}

/// Splits at commas and semicolons outside quotes.
pub fn parts(text: &str) -> impl Iterator<Item = &str> {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let (part, after) = split_outside_quotes(rest?, SEPARATORS_AND_QUOTE);
        rest = after;
        Some(part)
    })
}
