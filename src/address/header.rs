//! The addresses in a `From`, `Sender` or `Reply-To` header.
//!
//! `mail-parser` tells names from addresses and takes lists and groups apart. It trips over
//! comments and quotes inside an address, so the header is tidied for it first.

use mail_parser::parsers::MessageStream;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use super::token::{Token, Tokens, is_special};
use crate::text::lossy;

/// What is hidden from the parser inside a word. With `=` goes the start of an encoded word,
/// which is decoded only after the structure is known.
const MASKED: &AsciiSet = &{
    let (mut set, mut marks) = (CONTROLS.add(b'%'), b" \"(),:;<=>@\\".as_slice());
    while let [mark, rest @ ..] = marks {
        (set, marks) = (set.add(*mark), rest);
    }
    set
};

/// Every address in a header's raw value, as written there but without comments and routes.
/// Display names and comments are searched only if the header holds no real address.
pub fn header_addresses(value: &[u8]) -> Vec<String> {
    let text = lossy(value);
    let tidy = tidy(&text);
    let parsed = MessageStream::new(tidy.as_bytes()).parse_address();
    let fields = parsed.as_address().into_iter().flat_map(|all| all.iter());
    let mut found = Vec::new();
    let mut has_real_one = false;
    for word in fields.filter_map(|field| field.address()).flat_map(words) {
        let Some((local, _)) = word.rsplit_once('@').filter(|(_, domain)| !domain.is_empty())
        else {
            continue;
        };
        let address = percent_decode_str(word).decode_utf8_lossy();
        // Not allowed inside an address, but some mail readers show it decoded.
        let is_encoded = address.contains("=?");
        if is_encoded {
            found.extend(in_free_text(&decoded(&address)).filter(|inner| *inner != address));
        }
        if !(is_encoded && address.ends_with("?=")) {
            has_real_one |= !local.is_empty();
            found.push(without_punctuation(&address).to_owned());
        }
    }
    if !has_real_one {
        let known = found.len();
        found.extend(in_free_text(&decoded(&text)));
        if known > 0 {
            found.sort_unstable();
            found.dedup();
        }
    }
    found
}

/// The same header on one line, without comments, with each address as one masked word and with
/// every `<` closed and followed by a comma.
fn tidy(text: &str) -> String {
    let mut tidy = String::with_capacity(text.len() + 8);
    let mut is_in_brackets = false;
    let mut previous = Token::Gap;
    // Whether the current word has an `@`, and where a gap was closed in it after that.
    let (mut has_at, mut seam) = (false, None);
    let mut is_apart = false;
    for token in Tokens::new(text) {
        match token {
            Token::Gap | Token::Stray(_) => {
                is_apart = true;
                continue;
            }
            Token::Atom(word) | Token::Quoted(word) | Token::Literal(word) => {
                if !previous.joins(token) {
                    tidy.push(' ');
                    (has_at, seam) = (false, None);
                } else if has_at && is_apart && previous != Token::Mark('@') {
                    seam = seam.or(Some(tidy.len()));
                }
                tidy.extend(utf8_percent_encode(word, MASKED));
            }
            Token::Mark('@') => {
                // `a@example.com. b@example.net` is two addresses after all.
                seam.take().into_iter().for_each(|at| tidy.insert(at, ' '));
                has_at = true;
                tidy.push('@');
            }
            Token::Mark(mark) => {
                if is_in_brackets && matches!(mark, '<' | '>') {
                    tidy.push_str(">,");
                }
                tidy.push(if mark == '>' { ' ' } else { mark });
                is_in_brackets = mark == '<' || (is_in_brackets && mark != '>');
                (has_at, seam) = (false, None);
            }
        }
        (previous, is_apart) = (token, false);
    }
    tidy + if is_in_brackets { ">\n" } else { "\n" }
}

/// The words of what the parser took for one address, without the hosts of a source route.
fn words(field: &str) -> impl Iterator<Item = &str> {
    let (before, after) = field.rsplit_once(':').unwrap_or(("", field));
    let separators = [' ', ',', ';', ':'];
    before.split(separators).filter(|word| !word.starts_with('@')).chain(after.split(separators))
}

/// The text with its encoded words decoded, and without the blanks between two of them.
fn decoded(text: &str) -> String {
    let (mut done, mut rest) = (String::new(), text);
    while let Some((before, _)) = rest.split_once("=?") {
        let after_sign = &rest[before.len() + 1..];
        let mut stream = MessageStream::new(after_sign.as_bytes());
        let word = stream.decode_rfc2047();
        if word.is_none() || !before.trim().is_empty() {
            done += before;
        }
        done += word.as_deref().unwrap_or("=");
        rest = after_sign.get(word.map_or(0, |_| stream.offset())..).unwrap_or_default();
    }
    done + rest
}

/// Whatever a reader would take for an address in a name or a comment.
fn in_free_text(text: &str) -> impl Iterator<Item = String> {
    let words = text.split(|c| c != '@' && is_special(c)).map(without_punctuation);
    let is_address = |word: &&str| word.rfind('@').is_some_and(|at| at > 0 && at + 1 < word.len());
    words.filter(is_address).map(str::to_owned)
}

/// Drops what no domain ends in, and the other half of a pair of single quotes.
fn without_punctuation(address: &str) -> &str {
    let is_junk = |c: char| {
        (c.is_ascii_punctuation() && !matches!(c, ']' | '@' | '"'))
            || c == char::REPLACEMENT_CHARACTER
    };
    let trimmed = address.trim_end_matches(is_junk);
    let is_quoted = address[trimmed.len()..].contains('\'');
    trimmed.strip_prefix('\'').filter(|_| is_quoted).unwrap_or(trimmed)
}
