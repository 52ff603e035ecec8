//! The kinds of text that patterns are matched against.

use std::borrow::Cow;

use smallvec::SmallVec;

use crate::address::MAX_DOMAIN_BYTES;
use crate::entry::Field;

/// The one lower-case letter outside ASCII that a regex takes for a case of an ASCII letter.
pub const LONG_S: char = 'ſ';

pub type Folded = SmallVec<[u8; 256]>;

/// The kind of text that a field's patterns see.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// An address or a host name: short, and in lower case.
    Address,
    /// Decoded text in any case.
    Unicode,
    /// A header line as it was sent.
    Bytes,
}

impl Mode {
    pub fn of(field: Field) -> Self {
        match field {
            Field::Sender | Field::Client | Field::Helo | Field::Link => Self::Address,
            Field::Name | Field::Subject => Self::Unicode,
            Field::Header => Self::Bytes,
        }
    }

    /// Appends `text` with its case folded. The result has no ASCII capitals.
    pub fn fold(self, text: &[u8], into: &mut Folded) {
        match str::from_utf8(text) {
            Ok(text) if self != Self::Bytes && !text.is_ascii() => {
                // Go by way of the capital, which `ſ` shares with `s`, and `ς` with `σ`.
                let capitals =
                    text.chars().flat_map(char::to_lowercase).flat_map(char::to_uppercase);
                for c in capitals.flat_map(char::to_lowercase) {
                    into.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes());
                }
            }
            _ => {
                let start = into.len();
                into.extend_from_slice(text);
                into[start..].make_ascii_lowercase();
            }
        }
    }
}

/// The address or host name in Unicode, as a person would write it in a pattern. `None` if that is
/// `text` itself.
pub fn unicode_form(text: &str) -> Option<String> {
    let (local, domain) = text.split_at(text.rfind('@').map_or(0, |at| at + 1));
    // Two hyphens are rare, and quicker to find than the whole prefix.
    let is_punycode = domain.as_bytes().windows(2).any(|pair| pair == b"--")
        && domain.split('.').any(|label| label.starts_with("xn--"));
    if !is_punycode && (text.is_ascii() || !text.contains(LONG_S)) {
        return None;
    }
    Some(format!("{local}{}", unicode_domain(domain)).replace(LONG_S, "s"))
}

/// Decodes each label that is valid punycode.
pub fn unicode_domain(domain: &str) -> String {
    let decode = |label: &str| {
        let encoded = label.strip_prefix("xn--").filter(|rest| rest.len() <= MAX_DOMAIN_BYTES)?;
        // `xn--example-` must not pass for `example`.
        idna::punycode::decode_to_string(encoded).filter(|decoded| !decoded.is_ascii())
    };
    let labels = domain.split('.').map(|label| decode(label).map_or(label.into(), Cow::Owned));
    labels.collect::<Vec<_>>().join(".")
}
