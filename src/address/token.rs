//! The tokens of RFC 5322 address syntax, read leniently and in linear time.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    /// Ordinary characters, dots included.
    Atom(&'a str),
    /// A quoted string with its quotes.
    Quoted(&'a str),
    /// An address literal with its brackets.
    Literal(&'a str),
    /// One of `@<>,;:`.
    Mark(char),
    /// A blank or a comment.
    Gap,
    /// A control character, or a quote, bracket or backslash without its other half. An opening
    /// mark that is never closed must not swallow the address behind it.
    Stray(char),
}

/// Splits a text into tokens.
pub struct Tokens<'a> {
    rest: &'a str,
    is_after_at: bool,
    // These two turn false once a search for a closing quote or bracket has failed. Not repeating
    // the search keeps the time linear.
    quotes_close: bool,
    comments_close: bool,
}

/// Whether a character ends an atom.
pub fn is_special(c: char) -> bool {
    matches!(c, '@' | '<' | '>' | ',' | ';' | ':' | '"' | '(' | ')' | '[' | ']' | '\\')
        || c.is_whitespace()
        || c.is_control()
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { rest: text, is_after_at: false, quotes_close: true, comments_close: true }
    }

    /// What has not been read yet.
    pub fn rest(&self) -> &'a str {
        self.rest
    }

    /// The token that begins with `first`, and its length.
    fn read(&mut self, first: char) -> (Token<'a>, usize) {
        let rest = self.rest;
        let whole = match first {
            '@' | '<' | '>' | ',' | ';' | ':' => Some((Token::Mark(first), 1)),
            '"' if self.quotes_close => {
                let length = quoted_length(rest);
                self.quotes_close = length.is_some();
                length.map(|length| (Token::Quoted(&rest[..length]), length))
            }
            '(' if self.comments_close => {
                let length = comment_length(rest);
                self.comments_close = length.is_some();
                length.map(|length| (Token::Gap, length))
            }
            '[' if self.is_after_at => {
                literal_length(rest).map(|length| (Token::Literal(&rest[..length]), length))
            }
            _ if first.is_whitespace() => Some((Token::Gap, first.len_utf8())),
            _ => match atom_length(rest) {
                0 => None,
                length => Some((Token::Atom(&rest[..length]), length)),
            },
        };
        whole.unwrap_or((Token::Stray(first), first.len_utf8()))
    }
}

impl<'a> Iterator for Tokens<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        let (token, length) = self.read(self.rest.chars().next()?);
        self.rest = &self.rest[length..];
        self.is_after_at = token == Token::Mark('@') || (self.is_after_at && token == Token::Gap);
        Some(token)
    }
}

/// The length of the atom at the start. As in Postfix, `sp\am` is `spam`, but a backslash does not
/// escape punctuation.
fn atom_length(text: &str) -> usize {
    let is_escape = |at: usize| text[at + 1..].starts_with(|c| !is_special(c));
    let end = text.char_indices().find(|&(at, c)| is_special(c) && !(c == '\\' && is_escape(at)));
    end.map_or(text.len(), |(at, _)| at)
}

/// The bytes after the first that no backslash escapes, each with the offset just past it.
fn unescaped_bytes(text: &str) -> impl Iterator<Item = (usize, u8)> {
    let mut is_escaped = false;
    (1..).zip(text.bytes()).skip(1).filter(move |&(_, byte)| {
        let counts = !is_escaped;
        is_escaped = counts && byte == b'\\';
        counts
    })
}

fn quoted_length(text: &str) -> Option<usize> {
    unescaped_bytes(text).find(|&(_, byte)| byte == b'"').map(|(length, _)| length)
}

fn comment_length(text: &str) -> Option<usize> {
    let mut depth = 1_usize;
    unescaped_bytes(text).find_map(|(length, byte)| {
        depth = depth + usize::from(byte == b'(') - usize::from(byte == b')');
        (depth == 0).then_some(length)
    })
}

/// The length of the address literal at the start. The search ends at an `@`, which no literal
/// holds; that keeps it short and hides no address.
fn literal_length(text: &str) -> Option<usize> {
    let limit = text.find('@').unwrap_or(text.len());
    unescaped_bytes(&text[..limit]).find(|&(_, byte)| byte == b']').map(|(length, _)| length)
}

impl Token<'_> {
    /// Appends the token's text without quotes, escapes and line folds.
    pub fn push_unescaped(self, into: &mut String) {
        let text = match self {
            Self::Atom(text) | Self::Literal(text) => text,
            Self::Quoted(text) => &text[1..text.len() - 1],
            Self::Mark(c) => return into.push(c),
            Self::Gap | Self::Stray(_) => return,
        };
        let mut chars = text.chars();
        while let Some(c) = chars.next() {
            match c {
                '\\' => into.extend(chars.next()),
                '\r' | '\n' => {}
                c => into.push(c),
            }
        }
    }

    /// Whether `next` belongs to the same address even with a gap before it: blanks and comments
    /// may stand around dots and the `@`, but two words in a row are two things.
    pub fn joins(self, next: Token) -> bool {
        match (self, next) {
            (Self::Mark('@'), _) | (_, Token::Mark('@')) => true,
            (Self::Atom(text), _) if text.ends_with('.') => true,
            (_, Token::Atom(text)) => text.starts_with('.'),
            _ => false,
        }
    }
}
