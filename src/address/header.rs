//! The addresses in a `From`, `Sender` or `Reply-To` header.
//!
//! `mail-parser` tells names from addresses and takes lists and groups apart. It trips over
//! comments and quotes inside an address, so the header is tidied for it first.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::LazyLock;

use mail_parser::parsers::MessageStream;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use regex::{Captures, Regex};

use super::token::{Token, Tokens, is_special};
use crate::text::regex;

/// The characters that are percent-encoded inside a word, to hide them from the parser. `=` is
/// among them, so that encoded words are decoded only after the structure is known.
const MASKED: &AsciiSet = &{
    let (mut set, mut marks) = (CONTROLS.add(b'%'), b" \"(),:;<=>@\\".as_slice());
    while let [mark, rest @ ..] = marks {
        (set, marks) = (set.add(*mark), rest);
    }
    set
};

/// The characters that mailers and word processors put in place of `<>` and `""`.
const TYPESET_MARKS: &str = "«»‹›“”„‟‘‚＜＞﹤﹥〈〉⟨⟩《》「」『』【】（）［］＂：，；";
/// Typeset quotes and the no-break space, as Windows-1252 encodes them.
const WINDOWS_MARKS: &[u8] = b"\x84\x8b\x91\x93\x94\x9b\xa0\xab\xbb";

/// What stands between a token and the one before it. Of several gaps, the greatest counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Gap {
    None,
    Comment,
    Blank,
    /// A typeset mark or an HTML entity, which no address continues across.
    Mark,
}

/// Every address in a header's raw value, as written there but without comments and routes.
/// Display names and comments are searched only if the header holds no real address.
pub fn header_addresses(value: &[u8]) -> Vec<String> {
    let text = as_text(value);
    let tokens = tokens(&text);
    let (mut found, has_real_one) = parse_tidied(&tidy(&tokens, false));
    let mut more = Vec::new();
    // `Dr. spam@example.com` is `Dr.spam@` to the grammar and `spam@` to a reader. Both count.
    if tokens.windows(2).any(|pair| ends_sentence(pair[0], pair[1].0)) {
        let split = parse_tidied(&tidy(&tokens, true)).0;
        more.extend(split.into_iter().filter(|address| has_dotted_domain(address)));
    }
    if !has_real_one {
        more.extend(addresses_in_free_text(&decoded(&text).replace('＠', "@")));
    }
    if !more.is_empty() {
        let mut seen: HashSet<_> = found.iter().cloned().collect();
        found.extend(more.into_iter().filter(|address| seen.insert(address.clone())));
    }
    found
}

/// Decodes a header as UTF-8. An invalid byte becomes a typeset mark if it is one in Windows-1252,
/// and U+FFFD otherwise.
fn as_text(value: &[u8]) -> Cow<'_, str> {
    let stand_in = |invalid: &[u8]| match invalid {
        [] => "",
        [byte] if WINDOWS_MARKS.contains(byte) => "«",
        _ => "\u{fffd}",
    };
    let mended = || value.utf8_chunks().flat_map(|it| [it.valid(), stand_in(it.invalid())]);
    str::from_utf8(value).map_or_else(|_| mended().collect(), Cow::from)
}

/// Parses a tidied header. Returns its addresses, and whether any is a real one and not just a
/// name.
fn parse_tidied(tidy: &str) -> (Vec<String>, bool) {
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
        // An encoded word is not allowed inside an address, but some mail readers show it decoded.
        let is_encoded = address.contains("=?");
        if is_encoded {
            found.extend(
                addresses_in_free_text(&decoded(&address)).filter(|inner| *inner != address),
            );
        }
        found.extend(address_beside_encoded_words(&address));
        if !(is_encoded && address.ends_with("?=")) {
            has_real_one |= !local.is_empty();
            found.push(without_punctuation(&address).to_owned());
        }
    }
    (found, has_real_one)
}

/// Cuts an address out of a word in which it touches an encoded name.
fn address_beside_encoded_words(word: &str) -> Option<String> {
    let (before, after) = word.rsplit_once('@').filter(|_| !word.contains('"'))?;
    let local = before.rsplit_once("?=").map_or(before, |(_, local)| local);
    let domain = after.split_once("=?").map_or(after, |(domain, _)| domain);
    let is_cut = local.len() < before.len() || domain.len() < after.len();
    let address = without_punctuation(&format!("{local}@{domain}")).to_owned();
    (is_cut && !local.is_empty() && has_dotted_domain(&address)).then_some(address)
}

fn has_dotted_domain(address: &str) -> bool {
    address.rsplit_once('@').is_some_and(|(_, domain)| domain.contains('.'))
}

/// Splits a header into words and marks, each with the gap before it.
fn tokens(text: &str) -> Vec<(Gap, Token<'_>)> {
    let (mut all, mut gap, mut reader) = (Vec::new(), Gap::None, Tokens::new(text));
    loop {
        let is_blank = reader.rest().starts_with(char::is_whitespace);
        let Some(token) = reader.next() else { return all };
        match token {
            Token::Gap if is_blank => gap = gap.max(Gap::Blank),
            Token::Gap | Token::Stray(_) => gap = gap.max(Gap::Comment),
            Token::Atom(atom) => {
                let bare = if reader.rest().starts_with(';') { without_entity(atom) } else { atom };
                for (index, word) in bare.split(is_typeset_mark).enumerate() {
                    gap = if index > 0 { Gap::Mark } else { gap };
                    if !word.is_empty() {
                        all.push((std::mem::replace(&mut gap, Gap::None), Token::Atom(word)));
                    }
                }
                if bare.len() < atom.len() {
                    reader.next();
                    gap = Gap::Mark;
                }
            }
            _ => all.push((std::mem::replace(&mut gap, Gap::None), token)),
        }
    }
}

fn is_typeset_mark(c: char) -> bool {
    !c.is_ascii() && TYPESET_MARKS.contains(c)
}

/// Removes an HTML entity such as `&lt` or `&#62` from the end of a word.
fn without_entity(word: &str) -> &str {
    let is_name = |name: &str| name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'#');
    word.rsplit_once('&')
        .filter(|(_, name)| name.len() > 1 && is_name(name))
        .map_or(word, |it| it.0)
}

/// Whether a word has a full stop at its end and a blank after it, as `Inc.` has.
fn ends_sentence((_, token): (Gap, Token), next: Gap) -> bool {
    next == Gap::Blank
        && matches!(token, Token::Atom(word) if word.len() > 1 && word.ends_with('.'))
}

/// For each token, whether it is an `@` that is part of a name: it has a blank beside it, and a
/// real address follows, as in `Jobs @ example.com, Inc <a@example.org>`.
fn at_signs_in_names(tokens: &[(Gap, Token)]) -> Vec<bool> {
    let (mut is_loose, mut is_in_brackets, mut last_real) = (vec![false; tokens.len()], false, 0);
    for (at, &(gap, token)) in tokens.iter().enumerate() {
        match token {
            Token::Mark(mark @ ('<' | '>')) => is_in_brackets = mark == '<',
            Token::Mark('@') => {
                let after = tokens.get(at + 1).map_or(Gap::Blank, |next| next.0);
                is_loose[at] = !is_in_brackets && (gap == Gap::Blank || after == Gap::Blank);
                last_real = if is_loose[at] { last_real } else { at };
            }
            _ => {}
        }
    }
    is_loose[last_real..].fill(false);
    is_loose
}

/// Rewrites a header for the parser: on one line, without comments, with each address as one masked
/// word, and with every `<` closed and followed by a comma.
///
/// A full stop and a blank end the current word if another word precedes it, or if
/// `stops_end_words` is set.
fn tidy(tokens: &[(Gap, Token)], stops_end_words: bool) -> String {
    let mut tidy = String::with_capacity(128);
    let (mut is_in_brackets, mut follows_word) = (false, false);
    let mut previous = (Gap::None, Token::Gap);
    // Whether the current word has an `@`, and where a gap after that was left out.
    let (mut has_at, mut closed_gap) = (false, None);
    for (&(gap, token), is_in_name) in tokens.iter().zip(at_signs_in_names(tokens)) {
        match token {
            _ if is_in_name => continue,
            Token::Gap | Token::Stray(_) => {}
            Token::Atom(word) | Token::Quoted(word) | Token::Literal(word) => {
                let is_after_at = previous.1 == Token::Mark('@');
                let is_stopped =
                    ends_sentence(previous, gap) && (stops_end_words || follows_word && !has_at);
                if !previous.1.joins(token) || is_stopped || gap == Gap::Mark && !is_after_at {
                    tidy.push(' ');
                    follows_word = !matches!(previous.1, Token::Gap | Token::Mark(_));
                    (has_at, closed_gap) = (false, None);
                } else if has_at && gap != Gap::None && !is_after_at {
                    closed_gap = closed_gap.or(Some(tidy.len()));
                }
                tidy.extend(utf8_percent_encode(word, MASKED));
            }
            Token::Mark('@') => {
                // `a@example.com. b@example.net` is two addresses after all.
                closed_gap.take().into_iter().for_each(|at| tidy.insert(at, ' '));
                has_at = true;
                tidy.push('@');
            }
            Token::Mark(mark) => {
                if is_in_brackets && matches!(mark, '<' | '>') {
                    tidy.push_str(">,");
                }
                tidy.push(if mark == '>' { ' ' } else { mark });
                is_in_brackets = mark == '<' || (is_in_brackets && mark != '>');
                (has_at, closed_gap) = (false, None);
            }
        }
        previous = (gap, token);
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
    let text = with_padding(text);
    let (mut done, mut rest) = (String::new(), &*text);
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

/// Restores the padding of base64 words. The parser loses the last letters of one that lacks it.
fn with_padding(text: &str) -> Cow<'_, str> {
    static WORD: LazyLock<Regex> = LazyLock::new(|| regex(r"(\?[Bb]\?)([A-Za-z0-9+/]+)=*\?="));
    WORD.replace_all(text, |word: &Captures| {
        format!("{}{}{}?=", &word[1], &word[2], "=".repeat(word[2].len().wrapping_neg() % 4))
    })
}

/// Finds whatever a reader would take for an address in a name or a comment.
fn addresses_in_free_text(text: &str) -> impl Iterator<Item = String> {
    let words = text.split(|c| c != '@' && is_special(c) || is_typeset_mark(c));
    let is_address = |word: &&str| word.rfind('@').is_some_and(|at| at > 0 && at + 1 < word.len());
    words.map(without_entity).map(without_punctuation).filter(is_address).map(str::to_owned)
}

/// Trims from an address the punctuation that no domain ends in, the matching opening marks, and
/// invisible marks.
fn without_punctuation(address: &str) -> &str {
    let is_invisible = |c| matches!(c, '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}');
    let is_junk = |c: char| {
        (c.is_ascii_punctuation() && !matches!(c, ']' | '@' | '"'))
            || matches!(c, char::REPLACEMENT_CHARACTER | '’' | '…')
            || is_invisible(c)
    };
    let trimmed = address.trim_end_matches(is_junk);
    let end = &address[trimmed.len()..];
    let is_paired = |c| match c {
        '{' => end.contains('}'),
        '`' => end.contains(['`', '\'']),
        '\'' | '*' | '|' | '’' | char::REPLACEMENT_CHARACTER => end.contains(c),
        _ => is_invisible(c),
    };
    trimmed.trim_start_matches(is_paired)
}
