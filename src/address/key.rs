//! Keys: the canonical texts that lists hold.

use std::borrow::Cow;
use std::fmt;

use super::{Address, Digest, Fingerprint, HashKind, canonical_domain, fold_case, syntax};

pub const MAX_DOMAIN_BYTES: usize = 253;
const MAX_LABEL_BYTES: usize = 63;
/// RFC 5321 allows 64, but bounce addresses of bulk mailers are often longer.
const MAX_LOCAL_BYTES: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key<'a> {
    kind: KeyKind,
    text: Cow<'a, str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeyError {
    #[error(
        "the part before the @ is empty or holds a blank or punctuation; correct it or put it in quotes"
    )]
    LocalPart,
    #[error("the domain is not a valid name; check its dots and remove any punctuation")]
    Domain,
    #[error(
        "this is a number or an IP address, not a sender; to match a network write `* client=NET`"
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

    /// Takes back the text of a key that was stored with its kind.
    pub fn from_stored(kind: KeyKind, text: &'a str) -> Self {
        Self::new(kind, text)
    }

    /// Reads `user@domain`, `domain`, `user@` or `<>`. Unlike [`Address::parse`] it refuses
    /// what is malformed, so that a typing mistake in a list is reported.
    pub fn parse(text: &'a str) -> Result<Self, KeyError> {
        let Some(at) = memchr::memrchr(b'@', text.as_bytes()) else {
            return if text == "<>" { Ok(Key::NULL) } else { Self::domain(text) };
        };
        let (local, domain) = (&text[..at], &text[at + 1..]);
        if local.len() > MAX_LOCAL_BYTES {
            return Err(KeyError::TooLong);
        }
        if !syntax::is_well_formed_local(local) {
            return Err(KeyError::LocalPart);
        }
        if domain.is_empty() {
            let folded = fold_case(&syntax::unquote(local)).into_owned();
            return Ok(Self::new(KeyKind::LocalPart, [&syntax::quote(&folded), "@"].concat()));
        }
        if !is_address_literal(domain) {
            Self::domain(domain)?;
        }
        let address = Address::parse(text);
        Ok(if address.is_gmail() {
            address.key().into_owned()
        } else {
            Self::new(KeyKind::Mailbox, address.parsed)
        })
    }

    pub fn domain(text: &'a str) -> Result<Self, KeyError> {
        let name = canonical_domain(text);
        let bytes = name.as_bytes();
        if bytes.len() > MAX_DOMAIN_BYTES {
            return Err(KeyError::TooLong);
        }
        let allowed = |b: &u8| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' | b'.');
        let mut labels = bytes.split(|&byte| byte == b'.');
        if !bytes.iter().fold(true, |all, byte| all & allowed(byte))
            || labels.clone().any(|label| !(1..=MAX_LABEL_BYTES).contains(&label.len()))
        {
            return Err(KeyError::Domain);
        }
        if labels.next_back().is_some_and(|last| last.iter().all(u8::is_ascii_digit)) {
            return Err(KeyError::Numeric);
        }
        Ok(Self::new(KeyKind::Domain, name))
    }

    pub fn kind(&self) -> KeyKind {
        self.kind
    }

    pub fn as_str(&self) -> &str {
        &self.text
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

    pub fn digest(&self, kind: HashKind) -> Digest {
        Digest::of(kind, &self.text)
    }

    pub fn fingerprint(&self) -> Fingerprint {
        self.digest(HashKind::Sha256).fingerprint()
    }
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
