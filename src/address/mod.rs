//! Canonical addresses, the keys they are looked up under, and their fingerprints.
//!
//! List entries and queries go through the same functions here, so the two cannot drift apart.

mod canonical;
mod hash;
mod header;
mod key;
mod mention;
mod protected;
mod syntax;
mod token;
mod wrapper;

use std::borrow::Cow;

use smallvec::SmallVec;

pub use canonical::{are_aligned, canonical_domain, fold_case, has_known_suffix, with_parents};
pub use hash::{Digest, Fingerprint, HashKind, Sha256Batch};
pub use header::header_addresses;
pub use key::{Key, KeyError, KeyKind, MAX_DOMAIN_BYTES};
pub use mention::mentions;
pub use protected::{Protected, Protection, TENANT_HOSTS};
use syntax::{Bare, Parts};
pub use syntax::{bare_ip, has_host_name_characters, is_private, parse_ip, parse_peer_ip};

use crate::scan::ByteSet;

/// Raise this whenever some text gets another key than before, so that old indexes are not misread.
pub const CANONICAL_VERSION: u32 = 1;

/// The most SRS wrappers that are taken off an address. No forwarder nests that many.
const MAX_WRAPPERS: usize = 16;
const DOT: ByteSet = ByteSet::of(&[b'.'..=b'.']);

/// The keys of one kind that an address has, most specific first.
pub type Keys<'a> = SmallVec<[Key<'a>; 2]>;

/// An address that somebody sent or asked about.
///
/// Reading one never fails: a sender must not get past a list by being malformed, so whatever
/// can be made out is looked up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address<'a> {
    received: Cow<'a, str>,
    /// `local@domain` with its tag and Gmail dots, or empty for the sender `<>`.
    parsed: Cow<'a, str>,
    /// The offset of the `@` in `parsed`.
    at: usize,
}

impl<'a> Address<'a> {
    /// Reads an address as SMTP and headers write it, with or without angle brackets.
    #[inline]
    pub fn parse(text: &'a str) -> Self {
        Self::read(text, syntax::split)
    }

    /// Reads Postfix's internal form, in which a local part stands without its quotes.
    #[inline]
    pub fn from_unquoted(text: &'a str) -> Self {
        Self::read(text, syntax::split_unquoted)
    }

    #[inline(always)]
    fn read(text: &'a str, split: fn(&str) -> Parts) -> Self {
        match Bare::of(syntax::without_brackets(text)) {
            Some(bare) => match bare.in_lower_case() {
                Some(parsed) => Self { received: text.into(), parsed, at: bare.at },
                None => Self::from_parts(text, &bare.parts()),
            },
            None => Self::from_parts(text, &split(text)),
        }
    }

    fn from_parts(text: &'a str, parts: &Parts) -> Self {
        let received = Cow::Borrowed(text);
        if parts.local.is_empty() && parts.domain.is_empty() {
            return Self { received, parsed: Cow::Borrowed(""), at: 0 };
        }
        let local = fold_case(&parts.local);
        let local = syntax::quote(&local);
        let parsed = [&local, "@", &canonical_domain(&parts.domain)].concat().into();
        Self { received, parsed, at: local.len() }
    }

    pub fn into_owned(self) -> Address<'static> {
        Address {
            received: Cow::Owned(self.received.into_owned()),
            parsed: Cow::Owned(self.parsed.into_owned()),
            at: self.at,
        }
    }

    /// The text as it arrived, for logs and replies.
    pub fn received(&self) -> &str {
        &self.received
    }

    /// The address in lower case, without route, comments or needless quotes. It keeps its tags and
    /// Gmail dots.
    pub fn parsed(&self) -> &str {
        &self.parsed
    }

    /// Whether this is `<>`, the sender of bounces.
    pub fn is_null(&self) -> bool {
        self.parsed.is_empty()
    }

    /// The canonical domain as sent; empty if there is none.
    #[inline]
    pub fn domain(&self) -> &str {
        self.parsed.get(self.at + 1..).unwrap_or_default()
    }

    /// The part before the `@`, without quotes.
    #[inline]
    pub fn local(&self) -> Cow<'_, str> {
        syntax::unquote(&self.parsed[..self.at])
    }

    /// Removes the quotes from the local part of a key.
    pub fn unquote(local: &str) -> Cow<'_, str> {
        syntax::unquote(local)
    }

    fn with_local(&self, local: &str) -> Address<'static> {
        Address::from_unquoted(&[local, "@", self.domain()].concat()).into_owned()
    }

    /// Splits a recipient at the first of `delimiters`, into the address without its extension and
    /// the extension.
    #[inline]
    pub fn without_extension(&self, delimiters: &str) -> Option<(Address<'static>, String)> {
        let local = self.local();
        let (user, extension) = wrapper::split_extension(&local, delimiters)?;
        Some((self.with_local(user), extension.into()))
    }

    /// The address inside its BATV tags, if it has any.
    #[inline]
    pub fn without_batv(&self) -> Option<Address<'static>> {
        let local = self.local();
        let layers = std::iter::successors(Some(&*local), |local| wrapper::without_batv(local));
        layers.skip(1).last().map(|inner| self.with_local(inner))
    }

    fn is_gmail(&self) -> bool {
        matches!(self.domain(), "gmail.com" | "googlemail.com")
    }

    /// Whether the key differs from [`Self::parsed`].
    #[inline]
    fn has_gmail_alias(&self) -> bool {
        match self.domain() {
            "gmail.com" => DOT.occurs_in(&self.parsed[..self.at]),
            domain => domain == "googlemail.com",
        }
    }

    /// The canonical address with its tags. This is the key of an entry that names it.
    #[inline]
    pub fn key(&self) -> Key<'_> {
        if self.is_null() {
            Key::NULL
        } else if self.has_gmail_alias() {
            self.mailbox_named(&self.local())
        } else {
            Key::new(KeyKind::Mailbox, &*self.parsed)
        }
    }

    /// The key of a mailbox with this local part at the same domain.
    fn mailbox_named(&self, local: &str) -> Key<'static> {
        let mut text = String::with_capacity(self.parsed.len());
        let domain = if self.is_gmail() {
            text.extend(local.split('.'));
            "gmail.com"
        } else {
            text += local;
            self.domain()
        };
        if let Cow::Owned(quoted) = syntax::quote(&text) {
            text = quoted;
        }
        Key::new(KeyKind::Mailbox, text + "@" + domain)
    }

    /// The mailbox keys: [`Self::key`] first, then with one more tag removed each time.
    #[inline]
    pub fn mailboxes(&self) -> Keys<'_> {
        let mut keys = Keys::new();
        keys.push(self.key());
        wrapper::untagged(&self.local()).for_each(|local| keys.push(self.mailbox_named(local)));
        keys
    }

    /// The keys of the domain and then of each parent.
    pub fn domains(&self) -> impl Iterator<Item = Key<'_>> {
        Key::domain_and_parents(self.domain())
    }

    /// The `user@` keys: with and without tags and, at Gmail, with and without dots.
    pub fn local_parts(&self) -> Keys<'_> {
        let mut keys = Keys::new();
        if self.is_null() {
            return keys;
        }
        let named =
            |local: &str| Key::new(KeyKind::LocalPart, [&syntax::quote(local), "@"].concat());
        let local = self.local();
        keys.push(Key::new(KeyKind::LocalPart, &self.parsed[..=self.at]));
        keys.extend(wrapper::untagged(&local).map(named));
        if self.is_gmail() && local.contains('.') {
            let undotted = local.replace('.', "");
            keys.push(named(&undotted));
            keys.extend(wrapper::untagged(&undotted).map(named));
        }
        keys
    }

    /// The spellings that globs and regexes are tried on: with and without tags and Gmail dots. The
    /// empty sender has none.
    pub fn spellings(&self) -> SmallVec<[Cow<'_, str>; 2]> {
        let mut texts = SmallVec::new();
        if self.is_null() {
            return texts;
        }
        texts.push(Cow::Borrowed(&*self.parsed));
        let local = self.local();
        let at_own_domain = |local| [&syntax::quote(local), "@", self.domain()].concat().into();
        texts.extend(wrapper::untagged(&local).map(at_own_domain));
        if self.has_gmail_alias() {
            texts.extend(self.mailboxes().into_iter().map(Key::into_text));
            texts.dedup();
        }
        texts
    }

    /// The address inside a forwarder's SRS wrapper, then the one inside that, and so on.
    #[inline]
    pub fn wrapped(&self) -> impl Iterator<Item = Address<'static>> {
        std::iter::successors(self.unwrapped(), Address::unwrapped).take(MAX_WRAPPERS)
    }

    /// The address inside the outermost SRS wrapper, if there is one.
    #[inline]
    pub fn unwrapped(&self) -> Option<Address<'static>> {
        let local = self.local();
        let (user, domain) = wrapper::srs_origin(&local)?;
        Some(Address::from_unquoted(&format!("{user}@{domain}")).into_owned())
    }
}

#[cfg(test)]
mod tests;
