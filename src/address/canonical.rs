//! Case, Unicode and punycode.

use std::borrow::Cow;

use idna::AsciiDenyList;
use unicode_normalization::{UnicodeNormalization, is_nfc};

use crate::scan::ByteSet;

const MAY_CHANGE: ByteSet = ByteSet::of(&[b'A'..=b'Z', 0x80..=0xff]);

/// Lower case in Unicode NFC, without invisible marks.
#[inline]
pub fn fold_case(text: &str) -> Cow<'_, str> {
    if MAY_CHANGE.occurs_in(text) { folded(text).into() } else { text.into() }
}

fn folded(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    let lower = visible(text).to_lowercase();
    if is_nfc(&lower) { lower } else { lower.nfc().collect() }
}

/// Drops soft hyphens, zero-width spaces and direction marks. They come along when an address is
/// copied from a mail reader, and nobody can see why such an entry would not match.
fn visible(text: &str) -> Cow<'_, str> {
    let is_invisible = |c| {
        matches!(c, '\u{ad}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2060}' | '\u{feff}')
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if text.contains(is_invisible) { text.replace(is_invisible, "").into() } else { text.into() }
}

/// Punycode (UTS 46, non-transitional) in lower case, without a final dot.
#[inline]
pub fn canonical_domain(domain: &str) -> Cow<'_, str> {
    if domain.is_ascii() {
        fold_case(domain.trim_end_matches('.'))
    } else {
        punycode(domain).into()
    }
}

/// Label by label, so that an invalid subdomain cannot hide a listed parent.
fn punycode(domain: &str) -> String {
    let mut name = String::with_capacity(domain.len() + 16);
    for label in visible(domain).split(['.', '\u{3002}', '\u{ff0e}', '\u{ff61}']) {
        let encode = || idna::domain_to_ascii_cow(label.as_bytes(), AsciiDenyList::EMPTY).ok();
        name += &(!label.is_ascii()).then(encode).flatten().unwrap_or_else(|| fold_case(label));
        name.push('.');
    }
    name.truncate(name.trim_end_matches('.').len());
    name
}
