//! Display names and subjects, as a mail reader shows them.

use std::borrow::Cow;

use encoding_rs::{ISO_2022_JP, WINDOWS_1252};
use mail_parser::decoders::charsets::map::charset_decoder;
use memchr::memmem;

use super::decode::Transfer;

/// A `Subject` value, decoded and unfolded.
pub fn subject(value: &[u8]) -> String {
    let mut text = String::with_capacity(value.len());
    decode_words(value, |piece, _| text += piece);
    text.trim().to_owned()
}

/// The distinct display names in a `From` value.
///
/// Readers differ on whether a comment belongs to the name, so such a name is given both ways.
/// So is one with stray blanks or punctuation, which a regex may ask for.
pub fn display_names(from_value: &[u8]) -> Vec<String> {
    let mut characters = Vec::with_capacity(from_value.len());
    decode_words(from_value, |piece, is_encoded| {
        characters.extend(piece.chars().map(|c| (c, is_encoded)));
    });
    // Some mailers encode the whole header, address and all.
    if !characters.contains(&('@', false)) && characters.contains(&('@', true)) {
        characters.iter_mut().for_each(|(_, is_encoded)| *is_encoded = false);
    }
    let mut names = Names::default();
    tokens(&characters).into_iter().for_each(|token| names.add(token));
    names.end_mailbox();
    let mut seen = std::collections::HashSet::new();
    names.found.into_iter().filter(|name| seen.insert(name.clone())).collect()
}

enum Token {
    Text(String),
    Comment(String),
    /// An address, in angle brackets or bare.
    Address,
    /// `,`, `;` or the `:` after a group's name.
    Separator(char),
}

/// A character, and whether it comes from an encoded word, where it has no meaning as syntax.
type Character = (char, bool);

fn tokens(mut rest: &[Character]) -> Vec<Token> {
    let mut tokens = Vec::new();
    // The opening marks that have no closing mark. Searching again for each would take quadratic
    // time.
    let mut unclosed = Vec::new();
    while let [(first, is_encoded), after @ ..] = rest {
        if !is_encoded && "\"(<".contains(*first) && !unclosed.contains(first) {
            if let Some((inside, length)) = enclosed(*first, after) {
                tokens.push(match first {
                    '"' => Token::Text(inside),
                    '(' => Token::Comment(inside),
                    _ => Token::Address,
                });
                rest = &after[length..];
                continue;
            }
            unclosed.push(*first);
        }
        let is_mark = |&(c, is_encoded): &Character| !is_encoded && "\"(<,;: \t".contains(c);
        let word;
        (word, rest) = rest.split_at(rest.iter().position(is_mark).unwrap_or(rest.len()).max(1));
        match word {
            [(mark @ (',' | ';' | ':'), false)] => tokens.push(Token::Separator(*mark)),
            [('"' | '<', false)] => {}
            _ if word.len() > 1 && word.contains(&('@', false)) => {
                if *first == '@' {
                    // The quoted text before the `@` was the local part, and no name.
                    tokens.pop_if(|last| matches!(last, Token::Text(text) if text != " "));
                }
                // A bare address before one in brackets is a part of the name.
                let next = rest.iter().find(|(c, _)| !c.is_whitespace());
                tokens.push(match next {
                    Some(('<', false)) => Token::Text(word.iter().map(|(c, _)| c).collect()),
                    _ => Token::Address,
                });
            }
            _ => tokens.push(Token::Text(word.iter().map(|(c, _)| c).collect())),
        }
    }
    tokens
}

/// The text up to the mark that closes `opening`, and its length with that mark.
fn enclosed(opening: char, rest: &[Character]) -> Option<(String, usize)> {
    let closing = match opening {
        '(' => ')',
        '<' => '>',
        quote => quote,
    };
    let (mut inside, mut depth) = (String::new(), 1_usize);
    let mut characters = rest.iter();
    while let Some(&(mut c, is_encoded)) = characters.next() {
        match c {
            _ if is_encoded => {}
            '\\' => c = characters.next()?.0,
            '(' if opening == '(' => depth += 1,
            _ if c == closing => depth -= 1,
            _ => {}
        }
        if depth == 0 {
            return Some((inside, rest.len() - characters.len()));
        }
        inside.push(c);
    }
    None
}

/// Collects display names from tokens. All fields but `found` are about the current mailbox.
#[derive(Default)]
struct Names {
    found: Vec<String>,
    phrase: String,
    with_comments: String,
    comments: String,
    has_address: bool,
}

impl Names {
    fn add(&mut self, token: Token) {
        match token {
            Token::Text(text) => {
                self.phrase += &text;
                self.with_comments += &text;
            }
            Token::Comment(text) => {
                self.phrase.push(' ');
                self.with_comments.extend(["(", &text, ")"]);
                self.comments.extend([&text, " "]);
            }
            Token::Address if self.phrase.trim().is_empty() => {
                self.phrase.clear();
                self.has_address = true;
            }
            Token::Address => {
                self.end_mailbox();
                self.has_address = true;
            }
            Token::Separator(mark) if self.has_address || mark == ';' => self.end_mailbox(),
            // `Doe, Jane <a@example.org>` is one name to most readers.
            Token::Separator(mark) => self.add(Token::Text(mark.into())),
        }
    }

    fn end_mailbox(&mut self) {
        let Self { mut found, phrase, with_comments, comments, .. } = std::mem::take(self);
        let names =
            if phrase.trim().is_empty() { vec![comments] } else { vec![phrase, with_comments] };
        for written in names {
            let tidy = written.split_whitespace().collect::<Vec<_>>().join(" ");
            for mut name in [tidy.trim_matches([',', ':', ' ']), written.trim()] {
                for quote in ['"', '\''] {
                    let inside = name.strip_prefix(quote).and_then(|n| n.strip_suffix(quote));
                    name = inside.unwrap_or(name);
                }
                found.extend((!name.is_empty()).then(|| name.to_owned()));
            }
        }
        self.found = found;
    }
}

/// Unfolds a value and hands on its pieces as text, each with whether it was an encoded word.
fn decode_words(value: &[u8], mut emit: impl FnMut(&str, bool)) {
    let unfolded: Vec<u8> = value.iter().copied().filter(|byte| !b"\r\n".contains(byte)).collect();
    let mut rest = &unfolded[..];
    // Mailers cut words in the middle of a character, so neighbours are decoded together.
    let (mut charset, mut bytes) = (&b""[..], Vec::new());
    while let Some((before, word, after)) = next_word(rest) {
        let is_neighbour = !charset.is_empty() && before.trim_ascii().is_empty();
        // A word in ISO-2022 ends with an escape, and two escapes in a row are an error.
        if !is_neighbour
            || !word.charset.eq_ignore_ascii_case(charset)
            || bytes.ends_with(b"\x1b(B")
        {
            emit(&in_charset(charset, &std::mem::take(&mut bytes)), true);
        }
        if !is_neighbour {
            emit(&unlabelled(before), false);
        }
        bytes.extend(word.bytes);
        (charset, rest) = (word.charset, after);
    }
    emit(&in_charset(charset, &bytes), true);
    emit(&unlabelled(rest), false);
}

struct EncodedWord<'a> {
    charset: &'a [u8],
    bytes: Vec<u8>,
}

/// The first RFC 2047 word, with what stands before and after it.
fn next_word(text: &[u8]) -> Option<(&[u8], EncodedWord<'_>, &[u8])> {
    let (start, charset, transfer, rest) = memmem::find_iter(text, b"=?").find_map(|start| {
        let mut fields = text[start + 2..].splitn(3, |&byte| byte == b'?');
        let charset = fields.next()?.split(|&byte| byte == b'*').next()?;
        let transfer = match fields.next()? {
            b"b" | b"B" => Transfer::Base64,
            b"q" | b"Q" => Transfer::QuotedPrintable,
            _ => return None,
        };
        Some((start, charset, transfer, fields.next()?))
    })?;
    let end = memmem::find(rest, b"?=")?;
    let mut raw = rest[..end].iter().map(|&byte| if byte == b'_' { b' ' } else { byte }).collect();
    let word = EncodedWord { charset, bytes: transfer.decode(&mut raw, true) };
    Some((&text[..start], word, &rest[end + 2..]))
}

fn in_charset<'a>(charset: &[u8], bytes: &'a [u8]) -> Cow<'a, str> {
    match charset_decoder(charset) {
        Some(decode) => decode(bytes).into(),
        None if charset.eq_ignore_ascii_case(b"utf-8") => crate::text::lossy(bytes),
        None => unlabelled(bytes),
    }
}

/// Decodes header text that names no charset. It is UTF-8 today, but older mailers wrote Latin-1,
/// or ISO-2022-JP in Japan.
fn unlabelled(bytes: &[u8]) -> Cow<'_, str> {
    match str::from_utf8(bytes) {
        Ok(text) if text.contains("\x1b$") => ISO_2022_JP.decode_without_bom_handling(bytes).0,
        Ok(text) => text.into(),
        Err(_) => WINDOWS_1252.decode_without_bom_handling(bytes).0,
    }
}
