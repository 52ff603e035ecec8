//! Links in HTML that arrives in pieces.
//!
//! The states are those of the HTML standard's tokenizer, as far as they decide what is a tag, an
//! attribute or text. No tree is built and no token is kept whole, so memory is constant.

use std::ops::Range;

use mail_parser::decoders::html::add_html_token;
use memchr::{memchr, memchr_iter};

use super::link::{Links, MAX_URL_BYTES};
use super::text::{Syntax, TextScanner};

/// Longer than any tag that is looked ahead for, and than any name that has a meaning here.
const LOOKAHEAD_BYTES: usize = 16;
/// Longer than any character reference, apart from leading zeros.
const MAX_REFERENCE_BYTES: usize = 40;
/// A comment that has not ended by then is taken to have no end.
const MAX_COMMENT_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Text,
    TagName,
    BeforeAttribute,
    AttributeName,
    AfterAttributeName,
    BeforeValue,
    Value {
        quote: Option<u8>,
    },
    /// A DOCTYPE, a processing instruction or the like, up to the next `>`.
    Declaration,
    /// Inside an element that holds no tags.
    RawText,
}

/// What an attribute's value holds.
#[derive(Clone, Copy, Default, PartialEq)]
enum Value {
    #[default]
    Other,
    Url,
    SourceSet,
    Refresh,
    Style,
}

/// The start of a tag's or an attribute's name, in lower case.
#[derive(Clone, Copy, Default)]
struct Name {
    bytes: [u8; LOOKAHEAD_BYTES],
    length: usize,
}

impl Name {
    /// Takes bytes up to the end of the name, and returns how many.
    fn extend(&mut self, text: &[u8], is_end: impl Fn(u8) -> bool) -> usize {
        let length = text.iter().position(|&byte| is_end(byte)).unwrap_or(text.len());
        for (slot, byte) in self.bytes[self.length..].iter_mut().zip(&text[..length]) {
            *slot = byte.to_ascii_lowercase();
        }
        self.length = LOOKAHEAD_BYTES.min(self.length + length);
        length
    }

    fn get(&self) -> &[u8] {
        &self.bytes[..self.length]
    }
}

#[derive(Default)]
pub struct HtmlScanner {
    /// The end of the last piece, which cannot be read without the next.
    held: String,
    state: State,
    /// The scanner is inside a comment whose content some readers show.
    is_in_comment: bool,
    tag: Name,
    is_end_tag: bool,
    /// The scanner is inside SVG or MathML, where every element may hold tags.
    is_foreign: bool,
    attribute: Name,
    value: Value,
    url: String,
    prose: TextScanner,
    css: TextScanner,
}

impl HtmlScanner {
    pub fn new() -> Self {
        Self { css: TextScanner::new(Syntax::Css), ..Self::default() }
    }

    pub fn held_bytes(&self) -> usize {
        self.held.capacity() + self.url.capacity() + self.prose.held_bytes() + self.css.held_bytes()
    }

    pub fn push(&mut self, piece: &str, is_last: bool, links: &mut Links) {
        let text = std::mem::take(&mut self.held) + piece;
        let end = if is_last { text.len() } else { decidable_length(&text) };
        let mut at = 0;
        while at < end {
            if self.is_in_comment {
                at = self.read_shown_comment(&text, at, end, links);
            } else if self.state == State::Text && text[at..].starts_with("<!--") {
                let Some(length) = self.open_comment(&text[at..], is_last) else { break };
                at += length;
            } else {
                at = self.step(&text, at, end, links);
            }
        }
        self.held = without_leading_zeros(&text[at..]);
        if is_last {
            self.end_value(links);
            self.prose.end(links);
            self.css.end(links);
        }
    }

    /// Skips the comment that `text` begins with, or enters it if it may be shown: Outlook shows
    /// `<!--[if mso]>`, and some readers end a comment that is never closed at the next `>`.
    /// Returns the bytes to skip, or `None` if only the next piece can tell.
    fn open_comment(&mut self, text: &str, is_last: bool) -> Option<usize> {
        let is_conditional = text.get(4..7).is_some_and(|start| start.eq_ignore_ascii_case("[if"));
        if !is_conditional {
            // `<!-->` is whole, so the search begins at the dashes.
            match comment_end(text, 2, text.len().min(MAX_COMMENT_BYTES)) {
                Some(mark) => return Some(mark.end),
                None if !is_last && text.len() < MAX_COMMENT_BYTES + LOOKAHEAD_BYTES => {
                    return None;
                }
                None => {}
            }
        }
        (self.is_in_comment, self.state) = (true, State::Declaration);
        Some(4)
    }

    fn read_shown_comment(
        &mut self,
        text: &str,
        mut at: usize,
        end: usize,
        links: &mut Links,
    ) -> usize {
        let mark = comment_end(text, at, end);
        let stop = mark.as_ref().map_or(end, |mark| mark.start);
        while at < stop {
            at = self.step(text, at, stop, links);
        }
        let Some(mark) = mark else { return at };
        self.end_value(links);
        (self.is_in_comment, self.state) = (false, State::Text);
        mark.end
    }

    /// Reads from `at` up to the next change of state or to `end`, and returns where it got to.
    fn step(&mut self, text: &str, at: usize, end: usize, links: &mut Links) -> usize {
        let rest = &text.as_bytes()[at..end];
        let ends_name = |byte: u8| byte.is_ascii_whitespace() || byte == b'/' || byte == b'>';
        let (length, next) = match (self.state, rest[0]) {
            (State::Text, b'<') => self.open(&text.as_bytes()[at + 1..], links),
            (State::Text, _) => {
                let length = memchr(b'<', rest).unwrap_or(rest.len());
                if !rest[..length].trim_ascii_start().is_empty() {
                    resolve_references(&text[at..at + length], |piece| {
                        self.prose.push(piece, links)
                    });
                } else {
                    self.prose.end(links);
                }
                (length, State::Text)
            }
            (State::RawText, _) => self.read_raw_text(text, at, end, links),
            (State::Declaration, _) => match memchr(b'>', rest) {
                Some(length) => (length + 1, State::Text),
                None => (rest.len(), State::Declaration),
            },
            (State::Value { quote }, _) => {
                let found = match quote {
                    Some(quote) => memchr(quote, rest),
                    None => {
                        rest.iter().position(|&byte| byte.is_ascii_whitespace() || byte == b'>')
                    }
                };
                self.push_value(&text[at..at + found.unwrap_or(rest.len())], links);
                let Some(length) = found else { return end };
                self.end_value(links);
                (length + usize::from(quote.is_some()), State::BeforeAttribute)
            }
            (_, b'>') => (1, self.close(links)),
            (State::TagName, byte) if ends_name(byte) => (1, State::BeforeAttribute),
            (State::TagName, _) => (self.tag.extend(rest, ends_name), State::TagName),
            (State::AttributeName, byte) if byte.is_ascii_whitespace() => {
                (1, State::AfterAttributeName)
            }
            (state, byte) if byte.is_ascii_whitespace() => (1, state),
            (State::BeforeValue, byte) => {
                let quote = matches!(byte, b'"' | b'\'').then_some(byte);
                self.value = self.kind_of_value();
                (usize::from(quote.is_some()), State::Value { quote })
            }
            (_, b'/') => (1, State::BeforeAttribute),
            (State::AttributeName | State::AfterAttributeName, b'=') => (1, State::BeforeValue),
            (state, first) => {
                if state != State::AttributeName {
                    self.attribute = Name::default();
                }
                // A name may begin with `=`.
                let rest = if first == b'=' { &rest[..1] } else { rest };
                let is_end = |byte| ends_name(byte) || (byte == b'=' && first != b'=');
                (self.attribute.extend(rest, is_end), State::AttributeName)
            }
        };
        self.state = next;
        at + length
    }

    /// Reads a `<`, given what follows it.
    fn open(&mut self, after: &[u8], links: &mut Links) -> (usize, State) {
        match after {
            [b'/', letter, ..] | [letter, ..] if letter.is_ascii_alphabetic() => {
                (self.tag, self.is_end_tag) = (Name::default(), after[0] == b'/');
                (1 + usize::from(self.is_end_tag), State::TagName)
            }
            [b'!' | b'?' | b'/', ..] => (1, State::Declaration),
            _ => {
                self.prose.push("<", links);
                (1, State::Text)
            }
        }
    }

    /// Whether the tag only changes the style of the text, so that it may stand inside a word.
    fn is_inline(&self) -> bool {
        matches!(
            self.tag.get(),
            b"b" | b"i"
                | b"u"
                | b"s"
                | b"em"
                | b"strong"
                | b"span"
                | b"font"
                | b"wbr"
                | b"small"
                | b"big"
                | b"tt"
                | b"code"
                | b"mark"
        )
    }

    /// Reads the `>` of a tag.
    fn close(&mut self, links: &mut Links) -> State {
        if self.is_inline() {
            self.prose.push_style_change(links);
        } else {
            self.prose.end(links);
        }
        match self.tag.get() {
            b"svg" | b"math" => self.is_foreign = !self.is_end_tag,
            b"style" | b"script" | b"title" | b"textarea" | b"xmp" | b"iframe" | b"noembed"
            | b"noframes"
                if !self.is_end_tag && !self.is_foreign =>
            {
                return State::RawText;
            }
            _ => {}
        }
        State::Text
    }

    fn read_raw_text(
        &mut self,
        text: &str,
        at: usize,
        end: usize,
        links: &mut Links,
    ) -> (usize, State) {
        let (bytes, name) = (text.as_bytes(), self.tag.get());
        let found = memchr_iter(b'<', &bytes[at..end]).find(|distance| {
            matches!(bytes[at + distance + 1..].split_at_checked(name.len() + 1),
                Some(([b'/', tag @ ..], [b'>' | b'/' | ..=b' ', ..])) if tag.eq_ignore_ascii_case(name))
        });
        let content = &text[at..found.map_or(end, |length| at + length)];
        match name {
            b"script" => {}
            b"style" => self.css.push(content, links),
            _ => resolve_references(content, |piece| self.prose.push(piece, links)),
        }
        if found.is_some() {
            self.css.end(links);
        }
        (content.len(), if found.is_some() { State::Text } else { State::RawText })
    }

    fn kind_of_value(&self) -> Value {
        match self.attribute.get() {
            b"href" | b"src" | b"action" | b"formaction" | b"background" | b"poster" | b"data"
            | b"xlink:href" => Value::Url,
            b"srcset" => Value::SourceSet,
            b"content" if self.tag.get() == b"meta" => Value::Refresh,
            b"style" => Value::Style,
            _ => Value::Other,
        }
    }

    fn push_value(&mut self, raw: &str, links: &mut Links) {
        match self.value {
            Value::Other => {}
            Value::Style => resolve_references(raw, |piece| self.css.push(piece, links)),
            _ if self.url.len() > MAX_URL_BYTES => {}
            _ => resolve_references(raw, |mut piece| {
                if self.url.is_empty() {
                    piece = piece.trim_start_matches(|c| c <= ' ');
                }
                match memchr::memchr3(b'\t', b'\r', b'\n', piece.as_bytes()) {
                    Some(_) => self.url.extend(piece.split(['\t', '\r', '\n'])),
                    None => self.url += piece,
                }
            }),
        }
    }

    fn end_value(&mut self, links: &mut Links) {
        let value = std::mem::take(&mut self.value);
        if value == Value::Other {
            return;
        }
        // The links of the text before this tag come first, unless a word goes on after it.
        if !self.is_inline() {
            self.prose.end(links);
        }
        let (url, is_cut) = (&self.url, self.url.len() > MAX_URL_BYTES);
        match value {
            Value::Other | Value::Style => self.css.end(links),
            Value::Url => links.add_url(url, is_cut),
            Value::SourceSet => {
                let urls = url.split(',').filter_map(|source| source.split_whitespace().next());
                // A `data:` URL has a comma of its own, and base64 may begin with slashes.
                urls.filter(|url| url.contains('.')).for_each(|url| links.add_url(url, false));
            }
            Value::Refresh => {
                refresh_url(url).into_iter().for_each(|url| links.add_url(url, is_cut))
            }
        }
        self.url.clear();
    }
}

/// The first mark that ends a comment and begins between `at` and `end`.
fn comment_end(text: &str, at: usize, end: usize) -> Option<Range<usize>> {
    memchr_iter(b'-', &text.as_bytes()[at..end]).map(|distance| at + distance).find_map(|start| {
        let mark = ["-->", "--!>"].into_iter().find(|mark| text[start..].starts_with(mark))?;
        Some(start..start + mark.len())
    })
}

/// The URL in `5; url='...'`.
fn refresh_url(content: &str) -> Option<&str> {
    let rest = content.strip_prefix(|c: char| c.is_ascii_digit() || c == '.')?;
    let rest = rest.trim_start_matches(|c: char| c.is_ascii_digit() || ".;, ".contains(c));
    let named = rest.split_once('=').filter(|(name, _)| name.trim().eq_ignore_ascii_case("url"));
    Some(named.map_or(rest, |(_, url)| url).trim().trim_matches(['\'', '"']))
}

/// How much of a text can be read without the next piece, so that no tag or reference is cut.
fn decidable_length(text: &str) -> usize {
    let end = text.floor_char_boundary(text.len().saturating_sub(LOOKAHEAD_BYTES));
    let before = text[..end].trim_end_matches(|c: char| c.is_ascii_alphanumeric() || c == '#');
    let is_reference =
        |start: &usize| without_leading_zeros(&text[*start..end]).len() < MAX_REFERENCE_BYTES;
    before.strip_suffix('&').map(str::len).filter(is_reference).unwrap_or(end)
}

/// Shortens a numeric reference at the start of the text, which may have any number of zeros.
fn without_leading_zeros(text: &str) -> String {
    let prefix = ["&#x0", "&#X0", "&#0"].into_iter().find(|prefix| text.starts_with(prefix));
    prefix.map_or_else(
        || text.to_owned(),
        |prefix| [prefix, text[prefix.len()..].trim_start_matches('0')].concat(),
    )
}

/// Hands on the text in pieces, with characters in place of references such as `&#97;`.
fn resolve_references(mut text: &str, mut emit: impl FnMut(&str)) {
    while let Some(start) = memchr(b'&', text.as_bytes()) {
        emit(&text[..start]);
        let after = &text[start + 1..];
        let run = |skipped: usize, is_part: fn(&u8) -> bool| {
            skipped + after.bytes().skip(skipped).take_while(is_part).count()
        };
        let length = match after.as_bytes() {
            [b'#', b'x' | b'X', ..] => run(2, u8::is_ascii_hexdigit),
            [b'#', ..] => run(1, u8::is_ascii_digit),
            _ => match run(0, u8::is_ascii_alphanumeric) {
                length if after[length..].starts_with(';') => length,
                // Of the names that need no semicolon, these can end or hide a host.
                _ => ["amp", "lt", "gt", "quot", "nbsp", "shy"]
                    .into_iter()
                    .find(|name| after.starts_with(name))
                    .map_or(0, str::len),
            },
        };
        let (name, rest) = after.split_at(length);
        text = rest.strip_prefix(';').filter(|_| length > 0).unwrap_or(rest);
        match name {
            "" | "amp" => emit("&"),
            "nbsp" => emit("\u{a0}"),
            _ => {
                let mut character = String::new();
                add_html_token(&mut character, ["&", name, ";"].concat().as_bytes(), false);
                emit(&character);
            }
        }
    }
    emit(text);
}
