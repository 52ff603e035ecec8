//! Keys: the canonical texts that lists hold.

use std::borrow::Cow;
use std::fmt;

use super::canonical::with_parents;
use super::{Address, Bare, DOT, Digest, Fingerprint, HashKind, canonical_domain, syntax};
use crate::scan::ByteSet;

pub const MAX_DOMAIN_BYTES: usize = 253;
const AT: ByteSet = ByteSet::of(&[b'@'..=b'@']);
const MAX_LABEL_BYTES: usize = 63;
/// RFC 5321 allows 64, but bounce addresses of bulk mailers are often longer.
pub(super) const MAX_LOCAL_BYTES: usize = 512;

/// What a key names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
// The tag fills a machine word, so that copying a new key does not stall on a one-byte store.
#[repr(u64)]
pub enum KeyKind {
    /// `user@domain`
    Mailbox,
    /// `domain`
    Domain,
    /// `user@`
    LocalPart,
    /// `<>`
    Null,
}

/// The canonical text of a mailbox, a domain, a user or the empty sender. Entries and queries are
/// compared in this form.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key<'a> {
    kind: KeyKind,
    text: Cow<'a, str>,
}

/// Why a text is no valid key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeyError {
    #[error(
        "the part before the @ is empty or holds a blank or punctuation; correct it or put it in quotes"
    )]
    LocalPart,
    #[error("the domain is not a valid name; check its dots and remove any punctuation")]
    Domain,
    #[error(
        "this is a number or an IP address, not a domain; write a whole address such as 192.0.2.7, or a network such as 192.0.2.0/24"
    )]
    Numeric,
    #[error("it is longer than an address can be; check for a missing line break")]
    TooLong,
}

impl<'a> Key<'a> {
    pub const NULL: Key<'static> = Key { kind: KeyKind::Null, text: Cow::Borrowed("<>") };

    pub(super) fn new(kind: KeyKind, text: impl Into<Cow<'a, str>>) -> Self {
        Self { kind, text: text.into() }
    }

    /// Rebuilds a key from its stored kind and text, without checking it.
    pub fn from_stored(kind: KeyKind, text: &'a str) -> Self {
        Self::new(kind, text)
    }

    /// Reads `user@domain`, `domain`, `user@` or `<>`. Unlike [`Address::parse`] it refuses
    /// what is malformed, so that a typing mistake in a list is reported.
    #[inline]
    pub fn parse(text: &'a str) -> Result<Self, KeyError> {
        let address = match Bare::of(text) {
            Some(bare) => match bare.in_lower_case() {
                Some(parsed) => Address { received: text.into(), parsed, at: bare.at },
                None => unusual_address(text)?,
            },
            None if text == "<>" => return Ok(Key::NULL),
            None if !AT.occurs_in(text) => return Self::domain(text),
            None => syntax::check_entry(text).and_then(|()| unusual_address(text))?,
        };
        if address.at > MAX_LOCAL_BYTES {
            return Err(KeyError::TooLong);
        }
        if text.ends_with('@') {
            return Ok(Self::new(KeyKind::LocalPart, address.parsed));
        }
        if !is_address_literal(address.domain()) {
            check_host_name(address.domain())?;
        }
        Ok(if address.has_gmail_alias() {
            address.key().into_owned()
        } else {
            Self::new(KeyKind::Mailbox, address.parsed)
        })
    }

    /// Reads a domain. Invalid host names and IP addresses are errors.
    #[inline]
    pub fn domain(text: &'a str) -> Result<Self, KeyError> {
        let name = canonical_domain(text);
        check_host_name(&name)?;
        if name.bytes().rev().take_while(|&byte| byte != b'.').all(|byte| byte.is_ascii_digit()) {
            return Err(KeyError::Numeric);
        }
        Ok(Self::new(KeyKind::Domain, name))
    }

    /// The keys of a canonical name and of each parent. Names too long for any entry are left out.
    #[inline]
    pub fn domain_and_parents(name: &'a str) -> impl Iterator<Item = Self> {
        with_parents(name)
            .filter(|name| (1..=MAX_DOMAIN_BYTES).contains(&name.len()))
            .map(|name| Self::new(KeyKind::Domain, name))
    }

    pub fn kind(&self) -> KeyKind {
        self.kind
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// An address that the key matches: `user` or `domain` stands in for the part it leaves open.
    pub fn example(&self, user: &str, domain: &str) -> Cow<'_, str> {
        match self.kind {
            KeyKind::Domain => [user, "@", self.as_str()].concat().into(),
            KeyKind::LocalPart => [self.as_str(), domain].concat().into(),
            KeyKind::Mailbox | KeyKind::Null => self.as_str().into(),
        }
    }

    /// Whether the key is a mailbox whose local part has punctuation other than `+`, at which a
    /// recipient delimiter could split it.
    #[inline]
    pub fn has_other_delimiter(&self) -> bool {
        let mut local = self.text.bytes().take_while(|&byte| byte != b'@');
        self.kind == KeyKind::Mailbox && local.any(|it| it.is_ascii_punctuation() && it != b'+')
    }

    pub fn into_text(self) -> Cow<'a, str> {
        self.text
    }

    pub fn into_owned(self) -> Key<'static> {
        Key::new(self.kind, self.text.into_owned())
    }

    pub fn borrowed(&self) -> Key<'_> {
        Key::new(self.kind, &*self.text)
    }

    /// The number of labels, which is one more than the number of dots.
    #[inline]
    pub fn labels(&self) -> usize {
        DOT.positions(self.text.as_bytes()).count() + 1
    }

    pub fn digest(&self, kind: HashKind) -> Digest {
        Digest::of(kind, &self.text)
    }

    pub fn fingerprint(&self) -> Fingerprint {
        self.digest(HashKind::Sha256).fingerprint()
    }
}

/// Parses an address that is not plain ASCII, and refuses a local part that is empty or damaged.
fn unusual_address(text: &str) -> Result<Address<'_>, KeyError> {
    let address = Address::parse(text);
    // SMTP cannot carry a control character, and U+FFFD is the trace of a wrong encoding.
    let is_damage = |c: char| c.is_control() || c == char::REPLACEMENT_CHARACTER;
    if address.is_null()
        || address.parsed == "\"\"@"
        || address.parsed[..address.at].contains(is_damage)
    {
        return Err(KeyError::LocalPart);
    }
    Ok(address)
}

#[inline]
fn check_host_name(name: &str) -> Result<(), KeyError> {
    if name.len() > MAX_DOMAIN_BYTES {
        return Err(KeyError::TooLong);
    }
    let is_label = |length| (1..=MAX_LABEL_BYTES).contains(&length);
    let (mut start, mut is_valid) = (0, syntax::has_host_name_characters(name));
    for dot in DOT.positions(name.as_bytes()) {
        is_valid &= is_label(dot - start);
        start = dot + 1;
    }
    if is_valid && is_label(name.len() - start) { Ok(()) } else { Err(KeyError::Domain) }
}

fn is_address_literal(domain: &str) -> bool {
    let inner = domain.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    inner.is_some_and(|ip| ip.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'.' || b == b':'))
}

impl fmt::Display for Key<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}
