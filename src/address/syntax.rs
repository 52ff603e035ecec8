//! The punctuation around one address: brackets, routes, comments and quotes.

use std::borrow::Cow;
use std::net::IpAddr;

use super::KeyError;
use super::token::{Token, Tokens, is_special};
use crate::scan::ByteSet;

/// A local part without quotes and a domain, both still as typed.
pub struct Parts<'a> {
    pub local: Cow<'a, str>,
    pub domain: Cow<'a, str>,
}

const NEEDS_QUOTES: u8 = 1;
const NOT_ASCII: u8 = 2;
const UPPER_CASE: u8 = 4;

const NOT_IN_HOST_NAME: ByteSet =
    ByteSet::other_than(&[b'a'..=b'z', b'0'..=b'9', b'-'..=b'.', b'_'..=b'_']);

/// The classes of each byte, as a set of the three flags above.
const CLASSES: [u8; 256] = {
    let mut classes = [0; 256];
    let mut byte = 0;
    while byte < 256 {
        classes[byte] = match byte as u8 {
            b'A'..=b'Z' => UPPER_CASE,
            0..=b' ' | 0x7f | b'(' | b')' | b'<' | b'>' | b'[' | b']' => NEEDS_QUOTES,
            b':' | b';' | b'@' | b'\\' | b',' | b'"' => NEEDS_QUOTES,
            0x80.. => NOT_ASCII,
            _ => 0,
        };
        byte += 1;
    }
    classes
};

#[inline]
fn classes(bytes: &[u8]) -> u8 {
    NOT_IN_HOST_NAME.positions(bytes).fold(0, |seen, at| seen | CLASSES[usize::from(bytes[at])])
}

/// Whether the text holds a blank or a control character from beyond ASCII.
fn has_wide_blank(text: &str) -> bool {
    const FIRST_BYTES: ByteSet = ByteSet::of(&[0xc2..=0xc2, 0xe1..=0xe3]);
    FIRST_BYTES.positions(text.as_bytes()).any(|at| text[at..].starts_with(is_special))
}

/// Whether a name holds only lower-case letters, digits, hyphens, underscores and dots.
#[inline]
pub fn has_host_name_characters(name: &str) -> bool {
    !NOT_IN_HOST_NAME.occurs_in(name)
}

/// An address without any punctuation around it or in it, as nearly all are.
pub struct Bare<'a> {
    text: &'a str,
    /// The offset of the `@`.
    pub at: usize,
    classes: u8,
}

impl<'a> Bare<'a> {
    /// `None` unless the text has exactly one `@`, a local part, and nothing that needs quotes.
    #[inline(always)]
    pub fn of(text: &'a str) -> Option<Self> {
        let (bytes, mut at, mut classes) = (text.as_bytes(), None, 0);
        for position in NOT_IN_HOST_NAME.positions(bytes) {
            match bytes[position] {
                b'@' if at.is_none() => at = Some(position),
                byte => classes |= CLASSES[usize::from(byte)],
            }
        }
        let is_bare =
            classes & NEEDS_QUOTES == 0 && (classes & NOT_ASCII == 0 || !has_wide_blank(text));
        at.filter(|&at| at > 0 && is_bare).map(|at| Self { text, at, classes })
    }

    /// The canonical text. `None` if it takes more than putting ASCII letters in lower case.
    #[inline(always)]
    pub fn in_lower_case(&self) -> Option<Cow<'a, str>> {
        match self.classes {
            _ if self.text.ends_with('.') => None,
            0 => Some(self.text.into()),
            UPPER_CASE => Some(self.text.to_ascii_lowercase().into()),
            _ => None,
        }
    }

    pub fn parts(&self) -> Parts<'a> {
        Parts { local: self.text[..self.at].into(), domain: self.text[self.at + 1..].into() }
    }
}

pub fn without_brackets(text: &str) -> &str {
    text.strip_prefix('<').and_then(|rest| rest.strip_suffix('>')).unwrap_or(text)
}

/// The part of an address that [`split`] has read so far.
#[derive(Default)]
struct Partial {
    bare: String,
    at: Option<usize>,
    /// Set if the text began with `@`, so that a colon will end a source route.
    is_route: bool,
}

/// Splits at the last `@` outside quotes and comments.
pub fn split(text: &str) -> Parts<'_> {
    let (mut partial, mut name) = (Partial::default(), Partial::default());
    let (mut previous, mut is_apart) = (None::<Token>, false);
    let mut ats_left = Tokens::new(text).filter(|&token| token == Token::Mark('@')).count();
    for token in Tokens::new(text) {
        let is_last_domain = ats_left == 0 && partial.at.is_some();
        match token {
            Token::Gap | Token::Stray(_) => {
                is_apart = true;
                continue;
            }
            // What stands before `<` is a display name, and what follows `>` is no part of it.
            Token::Mark('<') => {
                let before = std::mem::take(&mut partial);
                name = if before.at.is_some() { before } else { name };
            }
            Token::Mark('>') if partial.at.is_some() || ats_left == 0 => break,
            Token::Mark('>') => partial = Partial::default(),
            Token::Mark(':') if partial.is_route => partial = Partial::default(),
            Token::Mark(_) if is_last_domain => break,
            Token::Mark('@') => {
                ats_left -= 1;
                partial.is_route |=
                    partial.bare.is_empty() && !matches!(previous, Some(Token::Quoted(_)));
                partial.at = Some(partial.bare.len());
                partial.bare.push('@');
            }
            _ => {
                if is_apart && !partial.bare.is_empty() && previous.is_some_and(|p| !p.joins(token))
                {
                    if is_last_domain {
                        break;
                    }
                    partial.bare.push(' ');
                }
                token.push_unescaped(&mut partial.bare);
            }
        }
        (previous, is_apart) = (Some(token), false);
    }
    let Partial { bare, at, .. } =
        if partial.at.is_none() && name.at.is_some() { name } else { partial };
    let (local, domain) = match at {
        Some(at) => (&bare[..at], &bare[at + 1..]),
        None => without_at_sign(&bare),
    };
    Parts { local: local.to_owned().into(), domain: domain.to_owned().into() }
}

/// Splits at the last `@` and takes the local part literally, unless all of it is in quotes.
pub fn split_unquoted(text: &str) -> Parts<'_> {
    let text = without_brackets(text);
    match text.rsplit_once('@') {
        Some((local, domain)) => Parts { local: unquote(local), domain: domain.trim().into() },
        None => {
            let (local, domain) = without_at_sign(text);
            Parts { local: local.into(), domain: domain.into() }
        }
    }
}

/// Splits an address that has no `@` outside quotes. Postfix delivers `host!user` and `user%host`
/// as `user@host`, so they are that address.
fn without_at_sign(text: &str) -> (&str, &str) {
    let bang_path = text.split_once('!').map(|(host, user)| (user, host));
    text.rsplit_once('@').or(bang_path).or(text.rsplit_once('%')).unwrap_or((text, ""))
}

/// Puts a local part in quotes if it needs them. Misplaced dots do not count: such mailboxes
/// exist, and nobody types quotes around them.
pub fn quote(local: &str) -> Cow<'_, str> {
    let seen = classes(local.as_bytes());
    if seen & NEEDS_QUOTES == 0
        && !(seen & NOT_ASCII != 0 && has_wide_blank(local))
        && !local.is_empty()
    {
        return local.into();
    }
    format!("\"{}\"", local.replace('\\', "\\\\").replace('"', "\\\"")).into()
}

/// Removes the quotes and escapes of a local part that is wholly in quotes.
#[inline]
pub fn unquote(local: &str) -> Cow<'_, str> {
    match local.starts_with('"').then(|| Tokens::new(local).next()).flatten() {
        Some(token @ Token::Quoted(all)) if all.len() == local.len() => {
            let mut bare = String::new();
            token.push_unescaped(&mut bare);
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

/// Removes the brackets and the `IPv6:` of an address literal, as far as it has them.
#[inline]
pub fn bare_ip(text: &str) -> &str {
    let text = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    without_ipv6_tag(text)
}

#[inline]
fn without_ipv6_tag(text: &str) -> &str {
    let tagged = text.split_at_checked(5).filter(|(tag, _)| tag.eq_ignore_ascii_case("IPv6:"));
    tagged.map_or(text, |(_, rest)| rest)
}

/// Reads an IP address or an address literal. An IPv4-mapped address becomes IPv4.
#[inline]
pub fn parse_ip(text: &str) -> Option<IpAddr> {
    Some(bare_ip(text).parse::<IpAddr>().ok()?.to_canonical())
}

/// Reads a client's address as mail servers report it: without brackets, but perhaps with `IPv6:`
/// before it and a `%zone` after it.
#[inline]
pub fn parse_peer_ip(text: &str) -> Option<IpAddr> {
    Some(without_ipv6_tag(text).split('%').next()?.parse::<IpAddr>().ok()?.to_canonical())
}

/// Whether the address is one that is not routed on the Internet.
pub fn is_private(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(ip) => {
            let is_carrier_grade = matches!(ip.octets(), [100, 64..128, ..]);
            ip.is_private() || ip.is_loopback() || ip.is_link_local() || is_carrier_grade
        }
        IpAddr::V6(ip) => ip.is_loopback() || ip.is_unique_local() || ip.is_unicast_link_local(),
    }
}
