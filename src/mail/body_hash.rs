//! The hash of a body as DKIM signs it (RFC 6376, 3.4.3 and 3.4.4), taken as the body goes by.
//!
//! `mail-auth` has a hasher too, but that one takes no bare line feeds, which saved mail and Exim
//! have, and it keeps lines of blanks at the end of a relaxed body.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

const BUFFER_BYTES: usize = 8 << 10;

/// SHA-256 of the whole body, in each canonical form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BodyHashes {
    pub simple: [u8; 32],
    pub relaxed: [u8; 32],
}

pub struct BodyHasher {
    simple: Form,
    relaxed: Form,
}

impl Default for BodyHasher {
    fn default() -> Self {
        Self { simple: Form::default(), relaxed: Form { is_relaxed: true, ..Form::default() } }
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

/// Line ends and blanks are held back until text follows them.
#[derive(Default)]
struct Form {
    is_relaxed: bool,
    hash: Sha256,
    buffer: Vec<u8>,
    has_text: bool,
    line_ends: u64,
    has_blank: bool,
    has_return: bool,
}

impl Form {
    fn write(&mut self, chunk: &[u8]) {
        for &byte in chunk {
            if std::mem::take(&mut self.has_return) && byte != b'\n' {
                self.text(b'\r');
            }
            match byte {
                b'\r' => self.has_return = true,
                b'\n' => (self.line_ends, self.has_blank) = (self.line_ends + 1, false),
                b' ' | b'\t' if self.is_relaxed => self.has_blank = true,
                _ => self.text(byte),
            }
        }
    }

    #[inline]
    fn text(&mut self, byte: u8) {
        for _ in 0..std::mem::take(&mut self.line_ends) {
            self.push(b'\r');
            self.push(b'\n');
        }
        if std::mem::take(&mut self.has_blank) {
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
        if self.has_return {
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
