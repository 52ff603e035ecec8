//! The values that an entry matches.

use std::borrow::Cow;
use std::fmt;

use super::{Delimited, EntryError, Field, Network, Syntax, delimited};
use crate::address::{Digest, Key, KeyKind};

/// What an entry matches.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Target<'a> {
    /// A mailbox, domain, user or `<>`. Keys other than domains always have [`Reach::Both`].
    Key(Key<'a>, Reach),
    /// The hash of a key of any kind.
    Hash(Digest, Reach),
    Pattern(Pattern<'a>),
    Network(Network),
    /// `*`: every sender but `<>`, ranked below all other targets.
    Anyone,
}

/// Whether a domain entry matches the domain itself, its subdomains or both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reach {
    Itself,
    Subdomains,
    Both,
}

/// A target that matches by a pattern. It is checked when it is compiled, not here.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Pattern<'a> {
    /// A glob over the whole address or host name; only `*` and `?` are special.
    Glob(Cow<'a, str>),
    /// A regex in the syntax of the `regex` crate, without the slashes around it.
    Regex(Cow<'a, str>),
    /// A whole display name, or a part of a subject. Case, spacing and look-alike letters do not
    /// count.
    Text(Cow<'a, str>),
}

impl Pattern<'_> {
    pub fn source(&self) -> &str {
        let (Self::Glob(text) | Self::Regex(text) | Self::Text(text)) = self;
        text
    }

    pub fn into_owned(self) -> Pattern<'static> {
        match self {
            Self::Glob(text) => Pattern::Glob(text.into_owned().into()),
            Self::Regex(text) => Pattern::Regex(text.into_owned().into()),
            Self::Text(text) => Pattern::Text(text.into_owned().into()),
        }
    }
}

const MAX_PATTERN_BYTES: usize = 512 * 1024;
/// The most Unicode classes, such as `\w`, in one regex. Parsing each takes kilobytes.
const MAX_WIDE_CLASSES: usize = 2000;

/// Why a pattern is too large to be parsed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Oversized {
    #[error("the pattern is longer than {MAX_PATTERN_BYTES} bytes; split it over several lines")]
    Bytes,
    #[error(
        "the regex holds more than {MAX_WIDE_CLASSES} classes such as \\w; split it over several lines"
    )]
    Classes,
}

/// Checks what can be told of a pattern's cost without parsing it. Call it before any parser sees
/// the pattern.
pub fn check_pattern_size(text: &str) -> Result<(), Oversized> {
    if text.len() > MAX_PATTERN_BYTES {
        return Err(Oversized::Bytes);
    }
    let is_wide = |escaped: &&str| escaped.starts_with(['w', 'W', 'p', 'P', 'S', 'D']);
    match text.split('\\').skip(1).filter(is_wide).count() {
        ..=MAX_WIDE_CLASSES => Ok(()),
        _ => Err(Oversized::Classes),
    }
}

const WILDCARDS: [char; 2] = ['*', '?'];

fn has_wildcard(text: &str) -> bool {
    memchr::memchr2(b'*', b'?', text.as_bytes()).is_some()
}

/// Whether a printed target may start with this character without quotes or brackets.
fn starts_plainly(first: char) -> bool {
    first.is_alphanumeric() || matches!(first, '_' | '-' | '+')
}

impl<'a> Target<'a> {
    /// Reads what follows the field's prefix, without conditions or action.
    pub fn parse_as(field: Field, text: &'a str) -> Result<Self, EntryError> {
        match field.syntax() {
            _ if text.starts_with('/') => Self::regex(text),
            Syntax::Address => Self::parse(text),
            Syntax::Host | Syntax::HostOrMailbox => Self::host(field, text),
            Syntax::Text => match unquoted(text) {
                Some(text) if !text.trim().is_empty() => {
                    // A cell may hold what no line can.
                    let odd = ['\n', '\r', '\u{a0}'];
                    let text =
                        if text.contains(odd) { text.replace(odd, " ").into() } else { text };
                    Ok(Self::Pattern(Pattern::Text(text)))
                }
                _ => Err(EntryError::NoText(field)),
            },
            Syntax::RegexOnly => Err(EntryError::NoRegex),
        }
    }

    /// Reads the target of a client, HELO or link entry.
    fn host(field: Field, text: &'a str) -> Result<Self, EntryError> {
        let cause = match text.parse() {
            Ok(network) => return Ok(Self::Network(network)),
            Err(cause) => cause,
        };
        let takes_mailboxes = field.syntax() == Syntax::HostOrMailbox;
        match Self::parse(text) {
            Ok(Self::Key(key, _))
                if key.kind() != KeyKind::Domain
                    && !(takes_mailboxes && key.kind() == KeyKind::Mailbox) =>
            {
                Err(EntryError::NoHost(field))
            }
            Ok(Self::Pattern(glob)) if !takes_mailboxes && glob.source().contains('@') => {
                Err(EntryError::NoHost(field))
            }
            Ok(Self::Anyone) => Err(EntryError::NoHost(field)),
            Err(_) if text.starts_with(|c: char| c.is_ascii_digit()) => Err(cause.into()),
            other => other,
        }
    }

    /// The field that an entry with this target has if its line names none.
    #[inline]
    pub(super) fn usual_field(&self) -> Field {
        if matches!(self, Self::Network(_)) { Field::Client } else { Field::Sender }
    }

    /// Reads one sender without conditions or action. A word without a dot is read as a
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

    /// Reads a target that starts with `*`, `/`, `@` or `.`. `None` if it does not, or is a glob.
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
            // As amavis writes a domain with its subdomains.
            Some(name) if text.starts_with("@.") && name.trim_end_matches('.').contains('.') => {
                (name, Reach::Both)
            }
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
            Self::Pattern(pattern) => Target::Pattern(pattern.into_owned()),
            Self::Network(network) => Target::Network(network),
            Self::Anyone => Target::Anyone,
        }
    }
}

/// Puts text in double quotes. A separator after `>` is escaped too: an older node of a fleet,
/// which knows no fields, would take a `<name>` that ends a word for a pasted sender.
pub(super) fn quoted(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        if matches!(c, '\\' | '"')
            || quoted.ends_with('>') && (c.is_whitespace() || matches!(c, ',' | ';'))
        {
            quoted.push('\\');
        }
        quoted.push(c);
    }
    quoted + "\""
}

/// The text within double quotes, where a backslash escapes the next character. Text that has no
/// quotes stands for itself.
fn unquoted(text: &str) -> Option<Cow<'_, str>> {
    let Some(rest) = text.strip_prefix('"') else { return Some(text.into()) };
    let (mut chars, mut inner) = (rest.chars(), String::new());
    loop {
        match chars.next()? {
            '"' => return chars.next().is_none().then(|| inner.into()),
            '\\' => inner.push(chars.next()?),
            c => inner.push(c),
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
                // Unquoted, these could read back as a glob, a regex, a comment or an exclusion.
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
            Self::Pattern(Pattern::Text(text)) => f.write_str(&quoted(text)),
            Self::Network(network) => network.fmt(f),
            Self::Anyone => f.write_str("*"),
        }
    }
}
