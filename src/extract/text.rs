//! Links in running text and in style sheets, which arrive in pieces.

use memchr::{memchr2, memchr3};

use super::link::{
    Link, LinkLimit, Links, MAX_URL_BYTES, SLASHES, WEB_SCHEMES, parse_host, without_login,
};

/// Text is searched once this much more of it has gathered.
const BATCH_BYTES: usize = 8 << 10;
/// What is kept of searched text, to see what stands before a mark in the next batch.
const CONTEXT_BYTES: usize = 48;
/// An invisible character that browsers drop from a host name.
const WORD_JOINER: char = '\u{2060}';

#[derive(Clone, Copy, Default)]
pub enum Syntax {
    #[default]
    Prose,
    Css,
}

/// Finds the links in one text, and keeps only the part that it has yet to search.
#[derive(Default)]
pub struct TextScanner {
    syntax: Syntax,
    text: String,
    /// The position in `text` at which the search goes on.
    at: usize,
    unsearched_bytes: usize,
    /// The search is inside a URL's path or query, where another URL is no link.
    is_in_path: bool,
}

/// The text ends before the link does.
struct Incomplete;

impl TextScanner {
    pub fn new(syntax: Syntax) -> Self {
        Self { syntax, ..Self::default() }
    }

    pub fn held_bytes(&self) -> usize {
        self.text.capacity()
    }

    pub fn push(&mut self, piece: &str, links: &mut Links) {
        self.text += piece;
        self.unsearched_bytes += piece.len();
        if self.unsearched_bytes < BATCH_BYTES {
            return;
        }
        self.search(false, links);
        if self.text.len() - self.at > MAX_URL_BYTES {
            links.exceed(LinkLimit::Url);
            self.at = self.text.len();
        }
        let done = self.text.floor_char_boundary(self.at.saturating_sub(CONTEXT_BYTES));
        self.text.drain(..done);
        (self.at, self.unsearched_bytes) = (self.at - done, 0);
    }

    /// Notes a change of style, which may be inside a host name or at its end.
    pub fn push_style_change(&mut self, links: &mut Links) {
        let label = self.text.bytes().rev().take(24).take_while(u8::is_ascii_alphabetic).count();
        if label > 0 && self.text[..self.text.len() - label].ends_with('.') {
            self.push(WORD_JOINER.encode_utf8(&mut [0; 4]), links);
        }
    }

    /// Ends the text. What is pushed next begins a new one.
    pub fn end(&mut self, links: &mut Links) {
        if !self.text.is_empty() {
            self.search(true, links);
            self.text.clear();
            (self.at, self.unsearched_bytes, self.is_in_path) = (0, 0, false);
        }
    }

    fn search(&mut self, is_last: bool, links: &mut Links) {
        loop {
            if self.is_in_path {
                let end = self.text.as_bytes()[self.at..].iter().position(|&byte| ends_path(byte));
                self.at = end.map_or(self.text.len(), |length| self.at + length);
                self.is_in_path = end.is_none();
            }
            let rest = &self.text.as_bytes()[self.at..];
            let Some(distance) = (match self.syntax {
                Syntax::Prose => memchr2(b':', b'.', rest),
                Syntax::Css => memchr3(b'(', b'"', b'\'', rest),
            }) else {
                self.at = self.text.len();
                return;
            };
            self.at += distance;
            let read = match self.syntax {
                Syntax::Prose => self.read_prose(is_last, links),
                Syntax::Css => self.read_css(is_last, links),
            };
            match read {
                Ok(length) => self.at += length,
                Err(Incomplete) => return,
            }
        }
    }

    /// Reads the link, if any, whose first `:` or `.` is here. Returns how far to go on.
    fn read_prose(&mut self, is_last: bool, links: &mut Links) -> Result<usize, Incomplete> {
        let (before, rest) = self.text.split_at(self.at);
        let is_after = |word: &str| {
            let start = before.len().checked_sub(word.len());
            start.is_some_and(|at| before.as_bytes()[at..].eq_ignore_ascii_case(word.as_bytes()))
        };
        let start = if rest.starts_with('.') {
            let is_in_word = |c: char| c.is_ascii_alphanumeric() || c == '@';
            if !is_after("www") || before[..self.at - 3].ends_with(is_in_word) {
                return Ok(1);
            }
            self.at - 3
        } else if is_after("mailto") {
            let list = until(&rest[1..], |c| ends_word(c) || "[]()".contains(c), is_last)?;
            links.add_mailto(list);
            return Ok(1 + list.len());
        } else if WEB_SCHEMES.into_iter().any(is_after) {
            let slashes = until(&rest[1..], |c| !SLASHES.contains(&c), is_last)?.len();
            if slashes == 0 {
                return Ok(1);
            }
            self.at + 1 + slashes
        } else {
            return Ok(1);
        };
        let ends_authority = |c| ends_word(c) || matches!(c, '/' | '\\' | '?' | '#');
        let authority = until(&self.text[start..], ends_authority, is_last)?;
        let after_login = without_login(authority);
        // Without a scheme, `www.name@example.org` is a mail address.
        if start < self.at
            && host_in_prose(authority).len() + 1 + after_login.len() == authority.len()
        {
            return Ok(authority.len() - 3);
        }
        let (host, login_bytes) = if start < self.at {
            (host_in_prose(authority), 0)
        } else {
            (host_in_prose(after_login), authority.len() - after_login.len())
        };
        if start > self.at || host.len() > "www.".len() {
            links.add_host(host);
        }
        let mut end = start + login_bytes + host.len();
        // More links may follow in the same word, but searching a long one anew for each is slow.
        if authority.len() > 256 {
            end = start + authority.len();
            let pieces = after_login.split(|c| !is_in_host(c)).skip(1);
            pieces
                .filter(|word| word.starts_with("www."))
                .for_each(|word| links.add_host(host_in_prose(word)));
        }
        let after_port =
            self.text[end..].trim_start_matches(|c: char| c == ':' || c.is_ascii_digit());
        self.is_in_path = after_port.starts_with(['/', '\\', '?', '#']);
        Ok(end.saturating_sub(self.at).max(1))
    }

    /// Reads the URL, if any, that follows the bracket or quote here.
    fn read_css(&self, is_last: bool, links: &mut Links) -> Result<usize, Incomplete> {
        let (before, rest) = (&self.text[..self.at], &self.text[self.at + 1..]);
        let blanks = until(rest, |c| !c.is_ascii_whitespace(), is_last)?.len();
        let rest = &rest[blanks..];
        if !rest.starts_with(['h', 'H', 'f', 'F', '/', '\\']) {
            return Ok(1 + blanks);
        }
        let url = until(rest, |c| matches!(c, '(' | ')' | '"' | '\'' | ';' | ','), is_last)?;
        let context = &before[before.floor_char_boundary(self.at.saturating_sub(CONTEXT_BYTES))..];
        if !context.rsplit([';', '{']).next().is_some_and(|rule| rule.contains("@namespace")) {
            links.add_url(&without_css_escapes(url), false);
        }
        Ok(1 + blanks + url.len())
    }
}

/// The text before the first character for which `is_end` holds. The end of the last piece counts
/// too.
fn until(text: &str, is_end: impl Fn(char) -> bool, is_last: bool) -> Result<&str, Incomplete> {
    text.find(is_end).map(|end| &text[..end]).or(is_last.then_some(text)).ok_or(Incomplete)
}

fn ends_word(c: char) -> bool {
    c <= ' ' || matches!(c, '<' | '>' | '"') || (!c.is_ascii() && c.is_whitespace())
}

fn ends_path(byte: u8) -> bool {
    !byte.is_ascii_graphic()
        || matches!(byte, b'<' | b'>' | b'"' | b'[' | b']' | b'(' | b')' | b'|')
}

/// Whether a host name can hold the character. That includes all that a browser maps to a part of a
/// name, or drops from one.
fn is_in_host(c: char) -> bool {
    c.is_alphanumeric()
        || matches!(c, '-' | '_' | '.' | '%' | '\u{3002}' | '\u{ff0e}' | '\u{ff61}' | '\u{ff0d}')
        || matches!(c, '\u{ad}' | '\u{200b}'..='\u{200d}' | '\u{2060}'..='\u{2064}' | '\u{feff}')
        || (!c.is_ascii() && unicode_normalization::char::is_combining_mark(c))
}

/// The host that `text` begins with, without the punctuation or the words that follow it.
fn host_in_prose(text: &str) -> &str {
    if text.starts_with('[') {
        return text.split_inclusive(']').next().unwrap_or(text);
    }
    let host = &text[..text.find(|c| !is_in_host(c)).unwrap_or(text.len())];
    let host = host.split("..").next().unwrap_or(host).trim_end_matches(['.', '-', '_', '%']);
    if host.is_ascii() {
        return host;
    }
    // Chinese and Japanese put no blank after a link, and HTML needs none.
    let last_label = host.rfind('.').map_or(host.len(), |at| at + 1);
    let is_complete = || match parse_host(host) {
        Some(Link::Host(name)) => psl::suffix(name.as_bytes()).is_some_and(|end| end.is_known()),
        other => other.is_some(),
    };
    match host[last_label..].find(|c: char| !c.is_ascii()) {
        Some(length @ 2..) if !is_complete() => &host[..last_label + length],
        _ => host,
    }
}

fn without_css_escapes(url: &str) -> String {
    let mut pieces = url.split('\\');
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (digits, rest) =
            piece.split_at(piece.bytes().take(6).take_while(u8::is_ascii_hexdigit).count());
        let escaped = u32::from_str_radix(digits, 16).ok().and_then(char::from_u32);
        plain.extend(escaped);
        plain += rest.strip_prefix(' ').filter(|_| escaped.is_some()).unwrap_or(rest);
    }
    plain.retain(|c| !matches!(c, '\t' | '\r' | '\n'));
    plain
}
