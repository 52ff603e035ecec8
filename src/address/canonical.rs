//! Case, Unicode and punycode.

use std::borrow::Cow;

use idna::uts46::{AsciiDenyList, ErrorPolicy, Hyphens, ProcessingSuccess, Uts46};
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
    const FIRST_BYTES: ByteSet = ByteSet::of(&[0xc2..=0xc2, 0xe2..=0xe2, 0xef..=0xef]);
    if FIRST_BYTES.occurs_in(text) { text.replace(is_invisible, "").into() } else { text.into() }
}

/// Punycode (UTS 46, non-transitional) in lower case, without a final dot.
#[inline(always)]
pub fn canonical_domain(domain: &str) -> Cow<'_, str> {
    if !MAY_CHANGE.occurs_in(domain) {
        domain.trim_end_matches('.').into()
    } else {
        punycode(domain).into()
    }
}

/// Label by label, so that an invalid subdomain cannot hide a listed parent.
fn punycode(domain: &str) -> String {
    let mut name = String::with_capacity(2 * domain.len());
    for label in visible(domain).split(['.', '\u{3002}', '\u{ff0e}', '\u{ff61}']) {
        if label.is_ascii() || !push_encoded(label, &mut name) {
            name += &fold_case(label);
        }
        name.push('.');
    }
    name.truncate(name.trim_end_matches('.').len());
    name
}

/// False, with nothing added, if the label is not valid.
fn push_encoded(label: &str, name: &mut String) -> bool {
    let (start, label, keeps_unicode) = (name.len(), label.as_bytes(), |_: &_, _: &_, _| false);
    let (denied, hyphens) = (AsciiDenyList::EMPTY, Hyphens::Allow);
    let result = Uts46::new().process(
        label,
        denied,
        hyphens,
        ErrorPolicy::FailFast,
        keeps_unicode,
        name,
        None,
    );
    if result.is_err() {
        name.truncate(start);
    }
    result == Ok(ProcessingSuccess::WroteToSink)
}
