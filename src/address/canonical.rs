//! Case, Unicode and punycode.

use std::borrow::Cow;

use idna::AsciiDenyList;
use unicode_normalization::UnicodeNormalization;

/// Lower case in Unicode NFC, without invisible marks.
pub fn fold_case(text: &str) -> Cow<'_, str> {
    // A fold, not `any`: without an early exit the compiler checks many bytes at once.
    let changes = |seen, byte: u8| seen | byte.is_ascii_uppercase() | !byte.is_ascii();
    if !text.bytes().fold(false, changes) {
        text.into()
    } else if text.is_ascii() {
        text.to_ascii_lowercase().into()
    } else {
        visible(text).to_lowercase().nfc().collect::<String>().into()
    }
}

/// Drops soft hyphens, zero-width spaces and direction marks. They come along when an address is
/// copied from a mail reader, and nobody can see why such an entry would not match.
fn visible(text: &str) -> String {
    let is_invisible = |c| {
        matches!(c, '\u{ad}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2060}' | '\u{feff}')
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    text.replace(is_invisible, "")
}

/// Punycode (UTS 46, non-transitional) in lower case, without a final dot.
pub fn canonical_domain(domain: &str) -> Cow<'_, str> {
    if domain.is_ascii() {
        return fold_case(domain.trim_end_matches('.'));
    }
    // Label by label, so that an invalid subdomain cannot hide a listed parent.
    let domain = visible(domain);
    let labels: Vec<_> =
        domain.split(['.', '\u{3002}', '\u{ff0e}', '\u{ff61}']).map(label).collect();
    labels.join(".").trim_end_matches('.').to_owned().into()
}

fn label(text: &str) -> Cow<'_, str> {
    idna::domain_to_ascii_cow(text.as_bytes(), AsciiDenyList::EMPTY)
        .unwrap_or_else(|_| fold_case(text))
}
