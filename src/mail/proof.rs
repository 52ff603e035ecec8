//! What SPF and DKIM have shown about a mail so far, and the hashes of its body that DKIM needs.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The results of a mail's checks. It starts with nothing checked, and gains what its decisions ask
/// for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Proof {
    /// The result for [`Mail::spf_domain`](super::Mail::spf_domain).
    pub spf: Check,
    pub signatures: Signatures,
}

/// The mail's DKIM signatures, as far as they are known.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Signatures {
    /// The protocol does not carry the message, so DKIM cannot be checked.
    #[default]
    Unseen,
    /// The mail server will ask again, with the message.
    Later,
    Seen(Vec<Signature>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signature {
    /// The canonical domain in `d=`. It is empty if the signature cannot be read.
    pub domain: String,
    pub check: Check,
}

/// The state of one SPF or DKIM check.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Check {
    /// No decision has asked for the check yet.
    #[default]
    Unchecked,
    /// The check needs the body, which is not at hand.
    Unavailable,
    Pass,
    Fail(NoProof),
    Error(CheckError),
}

/// Why a finished check does not prove the sender.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoProof {
    #[error("the domain has no SPF record")]
    NoSpfRecord,
    #[error("the domain's SPF record is faulty")]
    FaultySpfRecord,
    #[error("the domain's SPF record does not permit {0}")]
    NotPermitted(IpAddr),
    #[error("the header is too large")]
    HeaderTooLarge,
    #[error("the signature cannot be read: {0}")]
    UnreadableSignature(String),
    #[error("the mail has more than one {0} header")]
    RepeatedHeader(&'static str),
    #[error("From is not among the signed headers")]
    FromUnsigned,
    #[error("the signature names more than {0} headers")]
    TooManySignedHeaders(usize),
    #[error("the signature rests on SHA-1, which can be forged")]
    Sha1,
    #[error("the signature's domain or selector is no DNS name")]
    BadKeyName,
    #[error("the body has been changed")]
    BodyChanged,
    #[error("the body has been changed, or l= leaves part of it unsigned")]
    BodyChangedOrUnsigned,
    #[error("the domain has no key named {0}")]
    NoKey(String),
    #[error("a signed header has been changed, or the key is another")]
    HeaderChanged,
    /// Another cause, in the words of `mail-auth`.
    #[error("{0}")]
    Other(String),
}

/// Why a check got no answer. Another try may give one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum CheckError {
    #[error("too many large messages are under way")]
    Memory,
    #[error("{domain}: DNS took too long")]
    Timeout { domain: String },
    #[error("{domain}: {cause}")]
    Lookup { domain: String, cause: String },
}

impl Signatures {
    pub fn seen(&self) -> &[Signature] {
        if let Self::Seen(all) = self { all } else { &[] }
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unchecked => f.write_str("not checked, since it cannot change the verdict"),
            Self::Unavailable => f.write_str("not checked, for want of the body"),
            Self::Pass => f.write_str("pass"),
            Self::Fail(cause) => write!(f, "no proof: {cause}"),
            Self::Error(cause) => write!(f, "no answer: {cause}"),
        }
    }
}

const BUFFER_BYTES: usize = 8 << 10;

/// SHA-256 of the whole body, in each canonical form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BodyHashes {
    pub simple: [u8; 32],
    pub relaxed: [u8; 32],
}

/// Hashes a body as DKIM signs it (RFC 6376, 3.4.3 and 3.4.4), while the body goes by.
///
/// `mail-auth` has a hasher too, but that one takes no bare line feeds, which saved mail and Exim
/// have, and it keeps lines of blanks at the end of a relaxed body.
pub struct BodyHasher {
    simple: CanonicalHasher,
    relaxed: CanonicalHasher,
}

impl Default for BodyHasher {
    fn default() -> Self {
        Self {
            simple: CanonicalHasher::default(),
            relaxed: CanonicalHasher { is_relaxed: true, ..CanonicalHasher::default() },
        }
    }
}

impl BodyHasher {
    /// Takes the next part of the body, cut anywhere.
    pub fn write(&mut self, chunk: &[u8]) {
        self.simple.write(chunk);
        self.relaxed.write(chunk);
    }

    pub fn finish(self) -> BodyHashes {
        BodyHashes { simple: self.simple.finish(), relaxed: self.relaxed.finish() }
    }
}

/// Hashes one canonical form. Line ends and blanks are held back until text follows them.
#[derive(Default)]
struct CanonicalHasher {
    is_relaxed: bool,
    hash: Sha256,
    buffer: Vec<u8>,
    has_text: bool,
    held_line_ends: u64,
    holds_blank: bool,
    holds_return: bool,
}

impl CanonicalHasher {
    fn write(&mut self, chunk: &[u8]) {
        for &byte in chunk {
            if std::mem::take(&mut self.holds_return) && byte != b'\n' {
                self.text(b'\r');
            }
            match byte {
                b'\r' => self.holds_return = true,
                b'\n' => (self.held_line_ends, self.holds_blank) = (self.held_line_ends + 1, false),
                b' ' | b'\t' if self.is_relaxed => self.holds_blank = true,
                _ => self.text(byte),
            }
        }
    }

    #[inline]
    fn text(&mut self, byte: u8) {
        for _ in 0..std::mem::take(&mut self.held_line_ends) {
            self.push(b'\r');
            self.push(b'\n');
        }
        if std::mem::take(&mut self.holds_blank) {
            self.push(b' ');
        }
        self.push(byte);
        self.has_text = true;
    }

    #[inline]
    fn push(&mut self, byte: u8) {
        if self.buffer.len() == BUFFER_BYTES {
            self.hash.update(&self.buffer);
            self.buffer.clear();
        }
        self.buffer.push(byte);
    }

    fn finish(mut self) -> [u8; 32] {
        if self.holds_return {
            self.text(b'\r');
        }
        if self.has_text || !self.is_relaxed {
            self.buffer.extend_from_slice(b"\r\n");
        }
        self.hash.chain_update(&self.buffer).finalize().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_hashes_as_its_canonical_forms_wherever_it_is_cut() {
        let long = "x".repeat(3 * BUFFER_BYTES) + "\r\n";
        for (body, simple, relaxed) in [
            ("", "\r\n", ""),
            ("\r\n\r\n", "\r\n", ""),
            (" C \r\nD \t E\r\n\r\n\r\n", " C \r\nD \t E\r\n", " C\r\nD E\r\n"),
            ("a\r\n \t\r\n\r\n", "a\r\n \t\r\n", "a\r\n"),
            ("\na\n\nb\rc", "\r\na\r\n\r\nb\rc\r\n", "\r\na\r\n\r\nb\rc\r\n"),
            (&long, &long, &long),
        ] {
            let [simple, relaxed] = [simple, relaxed].map(|text| Sha256::digest(text).into());
            for size in [1, 2, 1000] {
                let mut hasher = BodyHasher::default();
                body.as_bytes().chunks(size).for_each(|chunk| hasher.write(chunk));
                assert_eq!(hasher.finish(), BodyHashes { simple, relaxed }, "{body:?}");
            }
        }
    }
}
