//! Case, Unicode and punycode, and what the Public Suffix List says about a domain.

use std::borrow::Cow;

use idna::uts46::{AsciiDenyList, ErrorPolicy, Hyphens, ProcessingSuccess, Uts46};
use unicode_normalization::{UnicodeNormalization, is_nfc};

use crate::scan::ByteSet;

/// The bytes that folding may change. Nearly all names have none.
const MAY_CHANGE: ByteSet = ByteSet::of(&[b'A'..=b'Z', 0x80..=0xff]);

/// Folds text to lower case in Unicode NFC, without invisible marks.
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

/// The canonical form of a domain: punycode (UTS 46, non-transitional) in lower case, without a
/// final dot.
#[inline(always)]
pub fn canonical_domain(domain: &str) -> Cow<'_, str> {
    if !MAY_CHANGE.occurs_in(domain) {
        domain.trim_end_matches('.').into()
    } else {
        punycode(domain).into()
    }
}

/// Encodes a domain label by label, so that an invalid subdomain cannot hide a listed parent.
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

/// Appends a label in punycode. Returns false, with nothing added, if the label is not valid.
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

/// Yields the domain and then each of its parents.
#[inline]
pub fn with_parents(domain: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(domain), |name| Some(name.split_once('.')?.1))
}

/// Whether two canonical names have the same registered domain, as in DMARC's relaxed alignment.
pub fn are_aligned(one: &str, other: &str) -> bool {
    let owner = |name| psl::domain_str(name).unwrap_or(name);
    !one.is_empty() && owner(one) == owner(other)
}

/// Whether the name ends in a top-level domain that exists.
pub fn has_known_suffix(name: &str) -> bool {
    psl::suffix(name.to_lowercase().as_bytes()).is_some_and(|suffix| suffix.is_known())
}

#[cfg(test)]
mod tests {
    use super::are_aligned;

    #[test]
    fn domains_of_one_owner_are_aligned() {
        assert!(are_aligned("mail.example.co.uk", "news.example.co.uk"));
        assert!(are_aligned("example.com", "a.b.example.com"));
        assert!(!are_aligned("one.co.uk", "other.co.uk"));
        assert!(!are_aligned("co.uk", "example.co.uk"));
        assert!(!are_aligned("ann.github.io", "bob.github.io"));
        assert!(!are_aligned("", ""));
    }
}
