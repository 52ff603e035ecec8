//! The senders that an entry matches.

use std::borrow::Cow;
use std::fmt;

use super::{Delimited, EntryError, delimited};
use crate::address::{Digest, Key, KeyKind};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Target<'a> {
    /// Keys other than domains always have [`Reach::Both`].
    Key(Key<'a>, Reach),
    /// The hash of a key of any kind.
    Hash(Digest, Reach),
    Pattern(Pattern<'a>),
    /// `*`: every sender but `<>`, ranked below all other targets.
    Anyone,
}

/// How far a domain entry reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reach {
    Itself,
    Subdomains,
    Both,
}

/// Patterns are checked when they are compiled, not here.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Pattern<'a> {
    /// Over the whole address; only `*` and `?` are special.
    Glob(Cow<'a, str>),
    /// In the syntax of the `regex` crate, without the slashes around it.
    Regex(Cow<'a, str>),
}

const WILDCARDS: [char; 2] = ['*', '?'];

fn has_wildcard(text: &str) -> bool {
    memchr::memchr2(b'*', b'?', text.as_bytes()).is_some()
}

fn starts_plainly(first: char) -> bool {
    first.is_alphanumeric() || matches!(first, '_' | '-' | '+')
}

impl<'a> Target<'a> {
    /// Reads one entry without conditions or action. A word without a dot is read as a
    /// top-level domain; whether it was meant as one is for the caller to say.
    pub fn parse(text: &'a str) -> Result<Self, EntryError> {
        if let Some(target) = Self::with_leading_mark(text) {
            return target;
        }
        if has_wildcard(text) && !text.starts_with('"') {
            return Self::glob(text);
        }
        match Digest::from_hex(text) {
            Some(digest) => Ok(Self::Hash(digest, Reach::Both)),
            None => Ok(Self::Key(Key::parse(text)?, Reach::Both)),
        }
    }

    fn with_leading_mark(text: &'a str) -> Option<Result<Self, EntryError>> {
        match text.as_bytes() {
            b"*" => return Some(Ok(Self::Anyone)),
            [b'/', ..] => return Some(Self::regex(text)),
            [b'*' | b'@' | b'.', ..] => {}
            _ => return None,
        }
        let after_at = text.strip_prefix("*@").or(text.strip_prefix('@'));
        let name = after_at.unwrap_or(text);
        let (name, reach) = match name.strip_prefix("*.").or(name.strip_prefix('.')) {
            Some(parent) => (parent, Reach::Subdomains),
            None => (after_at?, Reach::Itself),
        };
        if has_wildcard(name) || name.contains('@') {
            return None;
        }
        Some(Key::domain(name).map(|key| Self::Key(key, reach)).map_err(Into::into))
    }

    fn regex(text: &'a str) -> Result<Self, EntryError> {
        match Delimited::split(text) {
            Some(Delimited { source, flags: "" | "i", rest: "" }) => {
                Ok(Self::Pattern(Pattern::Regex(source)))
            }
            _ => Err(EntryError::Regex),
        }
    }

    fn glob(text: &'a str) -> Result<Self, EntryError> {
        if text.contains(|c: char| {
            c.is_whitespace() || c.is_control() || "<>(),;:\"\\\u{fffd}".contains(c)
        }) {
            return Err(EntryError::Glob);
        }
        // `@example.*` and `offer*@` leave one side open, as `@example.com` and `user@` do.
        let whole = match text.as_bytes() {
            [b'@', .., b'@'] => format!("*{text}*").into(),
            [b'@', ..] => format!("*{text}").into(),
            [.., b'@'] => format!("{text}*").into(),
            _ => text.into(),
        };
        Ok(Self::Pattern(Pattern::Glob(whole)))
    }

    pub fn into_owned(self) -> Target<'static> {
        match self {
            Self::Key(key, reach) => Target::Key(key.into_owned(), reach),
            Self::Hash(digest, reach) => Target::Hash(digest, reach),
            Self::Pattern(Pattern::Glob(text)) => {
                Target::Pattern(Pattern::Glob(text.into_owned().into()))
            }
            Self::Pattern(Pattern::Regex(text)) => {
                Target::Pattern(Pattern::Regex(text.into_owned().into()))
            }
            Self::Anyone => Target::Anyone,
        }
    }
}

impl Reach {
    fn mark(self) -> &'static str {
        match self {
            Self::Itself => "@",
            Self::Subdomains => ".",
            Self::Both => "",
        }
    }
}

impl fmt::Display for Target<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            // The final dot tells this name from a hash.
            Self::Key(key, Reach::Both) if Digest::from_hex(key.as_str()).is_some() => {
                write!(f, "{key}.")
            }
            Self::Key(key, reach) if key.kind() == KeyKind::Domain => {
                write!(f, "{}{key}", reach.mark())
            }
            Self::Key(key, _) => match key.as_str().rsplit_once('@') {
                // Without quotes these could read back as a glob, a regex, a comment or an exclusion.
                Some((local, domain))
                    if !local.starts_with('"')
                        && (local.contains(WILDCARDS) || !local.starts_with(starts_plainly)) =>
                {
                    write!(f, "\"{local}\"@{domain}")
                }
                _ => key.fmt(f),
            },
            Self::Hash(digest, Reach::Both) => digest.fmt(f),
            Self::Hash(digest, Reach::Itself) => write!(f, "{digest} reach=itself"),
            Self::Hash(digest, Reach::Subdomains) => write!(f, "{digest} reach=subdomains"),
            Self::Pattern(Pattern::Glob(text)) => {
                let is_plain =
                    text.starts_with(starts_plainly) || text.starts_with(['*', '?', '.']);
                if is_plain { f.write_str(text) } else { write!(f, "<{text}>") }
            }
            Self::Pattern(Pattern::Regex(source)) => delimited::write(source, f),
            Self::Anyone => f.write_str("*"),
        }
    }
}
