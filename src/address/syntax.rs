//! The punctuation around one address: brackets, routes, comments and quotes.

use std::borrow::Cow;

use super::KeyError;
use super::token::{Token, Tokens};

/// A local part without quotes and a domain, both still as typed.
#[derive(Default)]
pub struct Parts {
    pub local: String,
    pub domain: String,
}

const NEEDS_QUOTES: u8 = 1;
const NOT_ASCII: u8 = 2;
const UPPER_CASE: u8 = 4;
const NOT_IN_HOST_NAME: u8 = 8;

const CLASSES: [u8; 256] = {
    let mut classes = [0; 256];
    let mut byte = 0;
    while byte < 256 {
        classes[byte] = match byte as u8 {
            b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' | b'.' => 0,
            b'A'..=b'Z' => UPPER_CASE,
            0..=b' ' | 0x7f | b'(' | b')' | b'<' | b'>' | b'[' | b']' => NEEDS_QUOTES,
            b':' | b';' | b'@' | b'\\' | b',' | b'"' => NEEDS_QUOTES,
            0x80.. => NOT_ASCII,
            _ => NOT_IN_HOST_NAME,
        };
        byte += 1;
    }
    classes
};

fn classes(bytes: &[u8]) -> u8 {
    bytes.iter().fold(0, |seen, &byte| seen | CLASSES[usize::from(byte)])
}

/// Whether a name holds only lower-case letters, digits, hyphens, underscores and dots.
pub fn has_host_name_characters(name: &str) -> bool {
    classes(name.as_bytes()) == 0
}

/// Recognises an address that needs nothing but lower case. Returns it so, and where its `@` is.
#[inline]
pub fn plain(text: &str) -> Option<(Cow<'_, str>, usize)> {
    let bytes = text.as_bytes();
    let at = memchr::memchr(b'@', bytes)?;
    let seen = classes(&bytes[..at]) | classes(&bytes[at + 1..]);
    if seen & (NEEDS_QUOTES | NOT_ASCII) != 0 || at == 0 || text.ends_with('.') {
        return None;
    }
    Some((if seen & UPPER_CASE == 0 { text.into() } else { text.to_ascii_lowercase().into() }, at))
}

pub fn without_brackets(text: &str) -> &str {
    text.strip_prefix('<').and_then(|rest| rest.strip_suffix('>')).unwrap_or(text)
}

/// An address as far as it has been read.
#[derive(Default)]
struct Draft {
    bare: String,
    at: Option<usize>,
    /// It began with `@`, so a colon will end a source route.
    is_route: bool,
}

/// Splits at the last `@` outside quotes and comments.
pub fn split(text: &str) -> Parts {
    let (mut draft, mut name) = (Draft::default(), Draft::default());
    let (mut previous, mut is_apart) = (None::<Token>, false);
    let mut ats_left = Tokens::new(text).filter(|&token| token == Token::Mark('@')).count();
    for token in Tokens::new(text) {
        let is_last_domain = ats_left == 0 && draft.at.is_some();
        match token {
            Token::Gap | Token::Stray(_) => {
                is_apart = true;
                continue;
            }
            // What stands before `<` is a display name, and what follows `>` is no part of it.
            Token::Mark('<') => {
                let before = std::mem::take(&mut draft);
                name = if before.at.is_some() { before } else { name };
            }
            Token::Mark('>') if draft.at.is_some() || ats_left == 0 => break,
            Token::Mark('>') => draft = Draft::default(),
            Token::Mark(':') if draft.is_route => draft = Draft::default(),
            Token::Mark(_) if is_last_domain => break,
            Token::Mark('@') => {
                ats_left -= 1;
                draft.is_route |=
                    draft.bare.is_empty() && !matches!(previous, Some(Token::Quoted(_)));
                draft.at = Some(draft.bare.len());
                draft.bare.push('@');
            }
            _ => {
                if is_apart && !draft.bare.is_empty() && previous.is_some_and(|p| !p.joins(token)) {
                    if is_last_domain {
                        break;
                    }
                    draft.bare.push(' ');
                }
                token.push_meaning(&mut draft.bare);
            }
        }
        (previous, is_apart) = (Some(token), false);
    }
    let Draft { bare, at, .. } = if draft.at.is_none() && name.at.is_some() { name } else { draft };
    match at {
        Some(at) => Parts { local: bare[..at].into(), domain: bare[at + 1..].into() },
        None => without_at_sign(&bare),
    }
}

/// Splits at the last `@` and takes the local part literally, unless all of it is in quotes.
pub fn split_unquoted(text: &str) -> Parts {
    let text = without_brackets(text);
    match text.rsplit_once('@') {
        Some((local, domain)) => {
            Parts { local: unquote(local).into(), domain: domain.trim().into() }
        }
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

/// Puts a local part in quotes if it needs them. Misplaced dots do not count: such mailboxes
/// exist, and nobody types quotes around them.
pub fn quote(local: &str) -> Cow<'_, str> {
    let seen = classes(local.as_bytes());
    let has_wide_blank = seen & NOT_ASCII != 0 && local.contains(super::token::is_special);
    if seen & NEEDS_QUOTES == 0 && !has_wide_blank && !local.is_empty() {
        return local.into();
    }
    format!("\"{}\"", local.replace('\\', "\\\\").replace('"', "\\\"")).into()
}

pub fn unquote(local: &str) -> Cow<'_, str> {
    match local.starts_with('"').then(|| Tokens::new(local).next()).flatten() {
        Some(token @ Token::Quoted(all)) if all.len() == local.len() => {
            let mut bare = String::new();
            token.push_meaning(&mut bare);
            bare.into()
        }
        _ => local.into(),
    }
}

/// Checks that an entry is one address, with nothing around it but comments and a source route.
pub fn check_entry(text: &str) -> Result<(), KeyError> {
    let mut tokens: Vec<_> = Tokens::new(text).filter(|&token| token != Token::Gap).collect();
    if tokens.first() == Some(&Token::Mark('@')) {
        let colon = tokens.iter().position(|&token| token == Token::Mark(':'));
        tokens.drain(..=colon.ok_or(KeyError::LocalPart)?);
    }
    let at = tokens.iter().rposition(|&token| token == Token::Mark('@'));
    let (local, rest) = tokens.split_at(at.ok_or(KeyError::LocalPart)?);
    let is_one_thing = |part: &[Token]| part.windows(2).all(|pair| pair[0].joins(pair[1]));
    let is_word = |token: &Token| match token {
        Token::Atom(text) => !text.contains('\\'),
        _ => matches!(token, Token::Quoted(_)),
    };
    if local.is_empty() || !local.iter().all(is_word) || !is_one_thing(local) {
        return Err(KeyError::LocalPart);
    }
    match &rest[1..] {
        [Token::Literal(_)] => Ok(()),
        domain if domain.iter().all(is_word) && is_one_thing(domain) => Ok(()),
        _ => Err(KeyError::Domain),
    }
}
