//! The punctuation around an address: brackets, routes, comments and quotes.

use std::borrow::Cow;

/// A local part without quotes and a domain, both still as typed.
#[derive(Default)]
pub struct Parts {
    pub local: String,
    pub domain: String,
}

const NEEDS_QUOTES: u8 = 1;
const NOT_ASCII: u8 = 2;

const CLASSES: [u8; 256] = {
    let mut classes = [0; 256];
    let mut byte = 0;
    while byte < 256 {
        classes[byte] = match byte as u8 {
            0..=b' '
            | 0x7f
            | b'('
            | b')'
            | b'<'
            | b'>'
            | b'['
            | b']'
            | b':'
            | b';'
            | b'@'
            | b'\\'
            | b','
            | b'"' => NEEDS_QUOTES,
            0x80.. => NOT_ASCII,
            _ => 0,
        };
        byte += 1;
    }
    classes
};

fn classes(text: &str) -> u8 {
    text.bytes().fold(0, |seen, byte| seen | CLASSES[usize::from(byte)])
}

/// Recognises an address that needs nothing but lower case, and finds its `@`.
pub fn plain(text: &str) -> Option<(&str, usize)> {
    let text = bracketed(text).unwrap_or(text);
    let at = memchr::memchr(b'@', text.as_bytes())?;
    let is_plain = classes(&text[..at]) | classes(&text[at + 1..]) == 0;
    (is_plain && at > 0 && !text.ends_with('.')).then_some((text, at))
}

fn bracketed(text: &str) -> Option<&str> {
    text.strip_prefix('<')?.strip_suffix('>')
}

/// Splits at the last `@` outside quotes and comments.
pub fn split(text: &str) -> Parts {
    let mut bare = String::with_capacity(text.len());
    let mut at = None;
    let mut in_route = false;
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        match c {
            '"' => _ = take_until(&mut chars, '"', &mut bare),
            '[' => {
                bare.push('[');
                if take_until(&mut chars, ']', &mut bare) {
                    bare.push(']');
                }
            }
            '(' => skip_comment(&mut chars),
            '\\' => bare.extend(chars.next()),
            // What stands before `<` is a display name, and what follows `>` is no part of it.
            '<' => (bare, at, in_route) = (String::new(), None, false),
            '>' => break,
            ':' if in_route => (bare, at, in_route) = (String::new(), None, false),
            '@' => {
                in_route |= bare.is_empty();
                at = Some(bare.len());
                bare.push('@');
            }
            c if c.is_ascii_whitespace() => {}
            c => bare.push(c),
        }
    }
    match at {
        Some(at) => Parts { local: bare[..at].into(), domain: bare[at + 1..].into() },
        None => without_at_sign(&bare),
    }
}

/// Splits at the last `@` and takes the local part literally, unless all of it is in quotes.
pub fn split_unquoted(text: &str) -> Parts {
    let text = bracketed(text).unwrap_or(text);
    match text.rsplit_once('@') {
        Some((local, domain)) => Parts { local: unquote(local).into(), domain: domain.into() },
        None => without_at_sign(text),
    }
}

/// Postfix delivers `host!user` and `user%host` as `user@host`, so they are that address.
fn without_at_sign(text: &str) -> Parts {
    let bang_path = text.split_once('!').map(|(host, user)| (user, host));
    let (local, domain) =
        text.rsplit_once('@').or(bang_path).or(text.rsplit_once('%')).unwrap_or((text, ""));
    Parts { local: local.into(), domain: domain.into() }
}

/// Copies up to `end`. If that never comes, nothing is taken: an opening mark that is never
/// closed must not swallow the domain.
fn take_until(chars: &mut std::str::Chars, end: char, into: &mut String) -> bool {
    let mut ahead = chars.clone();
    let start = into.len();
    while let Some(c) = ahead.next() {
        match c {
            '\\' => into.extend(ahead.next()),
            '\r' | '\n' => {}
            c if c == end => {
                *chars = ahead;
                return true;
            }
            c => into.push(c),
        }
    }
    into.truncate(start);
    false
}

fn skip_comment(chars: &mut std::str::Chars) {
    let mut depth = 1;
    while depth > 0 {
        match chars.next() {
            Some('(') => depth += 1,
            Some(')') => depth -= 1,
            Some('\\') => _ = chars.next(),
            Some(_) => {}
            None => break,
        }
    }
}

/// Puts a local part in quotes if it needs them. Misplaced dots do not count: such mailboxes
/// exist, and nobody types quotes around them.
pub fn quote(local: &str) -> Cow<'_, str> {
    if classes(local) & NEEDS_QUOTES == 0 {
        return local.into();
    }
    format!("\"{}\"", local.replace('\\', "\\\\").replace('"', "\\\"")).into()
}

pub fn unquote(local: &str) -> Cow<'_, str> {
    let Some(rest) = local.strip_prefix('"') else {
        return local.into();
    };
    let (mut chars, mut bare) = (rest.chars(), String::new());
    if take_until(&mut chars, '"', &mut bare) && chars.as_str().is_empty() {
        bare.into()
    } else {
        local.into()
    }
}

/// Whether an entry's local part is written correctly: plain, or wholly in quotes.
pub fn is_well_formed_local(local: &str) -> bool {
    let is_blank =
        |c: char| c.is_whitespace() || c.is_control() || c == char::REPLACEMENT_CHARACTER;
    match classes(local) {
        0 => !local.is_empty(),
        NOT_ASCII => !local.contains(is_blank),
        _ => matches!(unquote(local), Cow::Owned(bare) if !bare.contains(char::is_control)),
    }
}
