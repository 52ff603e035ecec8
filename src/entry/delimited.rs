//! Reading and printing a regex between slashes.

use std::borrow::Cow;
use std::fmt::{self, Write};

const HEX_BRACKET: &str = "\\x3e";

/// `/source/flags rest`, where any punctuation mark may stand for the slash.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delimited<'a> {
    /// The regex, with each `\/` turned into `/`.
    pub source: Cow<'a, str>,
    pub flags: &'a str,
    pub rest: &'a str,
}

impl<'a> Delimited<'a> {
    /// Splits a regex from the start of a text. It ends at the first delimiter after which a word
    /// ends, so that a slash inside it seldom needs a backslash.
    pub fn split(text: &'a str) -> Option<Self> {
        let delimiter = text.bytes().next().filter(u8::is_ascii_punctuation)?;
        let body = &text[1..];
        let mut bytes = body.bytes().enumerate();
        while let Some((at, byte)) = bytes.next() {
            if byte == b'\\' {
                bytes.next();
            } else if byte == delimiter {
                let after = &body[at + 1..];
                let (flags, rest) =
                    after.split_at(after.bytes().take_while(u8::is_ascii_alphabetic).count());
                if rest.is_empty()
                    || rest.starts_with([' ', '\t'])
                    || ["!/", "; ", ", "].iter().any(|mark| rest.starts_with(mark))
                {
                    let (source, rest) = (unescape(&body[..at]), rest.trim_ascii_start());
                    return (at > 0).then_some(Self { source, flags, rest });
                }
            }
        }
        None
    }
}

/// Yields each character, and whether a backslash escapes it.
fn escapes(source: &str) -> impl Iterator<Item = (char, bool)> {
    let mut chars = source.chars();
    std::iter::from_fn(move || match chars.next()? {
        '\\' => Some((chars.next().unwrap_or('\\'), true)),
        c => Some((c, false)),
    })
}

/// Writes each `>` that ends a word as `\x3e`. An older node of a fleet, which knows no fields,
/// must skip an entry that names one; but it would take a `<name>` in it for a pasted sender.
pub(super) fn hide_brackets(regex: String) -> String {
    if regex.contains('<') { respell_word_ends(&regex, ">", HEX_BRACKET) } else { regex }
}

/// Replaces each unescaped `old` that ends a word with `new`.
fn respell_word_ends(source: &str, old: &str, new: &str) -> String {
    let mut pieces = source.split(old);
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let ends_word = piece.starts_with(|c: char| c.is_whitespace() || c == ',' || c == ';');
        let is_escaped = text.ends_with('\\');
        text.extend([if ends_word && !is_escaped { new } else { old }, piece]);
    }
    text
}

/// Undoes the escapes that printing a regex adds.
fn unescape(source: &str) -> Cow<'_, str> {
    let source = unescape_slashes(source);
    if source.contains(HEX_BRACKET) {
        respell_word_ends(&source, HEX_BRACKET, ">").into()
    } else {
        source
    }
}

fn unescape_slashes(source: &str) -> Cow<'_, str> {
    if !source.contains("\\/") {
        return source.into();
    }
    let spelled = |(c, is_escaped)| (is_escaped && c != '/').then_some('\\').into_iter().chain([c]);
    escapes(source).flat_map(spelled).collect()
}

/// Prints a regex between slashes.
pub(super) fn write(source: &str, f: &mut fmt::Formatter) -> fmt::Result {
    f.write_char('/')?;
    for (c, is_escaped) in escapes(source) {
        if is_escaped || c == '/' {
            f.write_char('\\')?;
        }
        f.write_char(c)?;
    }
    f.write_char('/')
}
