//! Fingerprints, and the hashes in which lists are shared.

use std::fmt;

use data_encoding::{HEXLOWER, HEXLOWER_PERMISSIVE};
use serde::{Deserialize, Serialize};
use sha2::Digest as _;

/// Eight evenly spread bytes under which something is filed; for a key, the start of its SHA-256.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fingerprint(pub u64);

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HashKind {
    /// The first eight bytes of SHA-256.
    Fingerprint,
    Sha1,
    Sha256,
}

impl HashKind {
    pub const fn bytes(self) -> usize {
        match self {
            Self::Fingerprint => 8,
            Self::Sha1 => 20,
            Self::Sha256 => 32,
        }
    }
}

/// The hash of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Digest {
    kind: HashKind,
    padded: [u8; 32],
}

impl Digest {
    pub(super) fn of(kind: HashKind, text: &str) -> Self {
        let mut padded = [0; 32];
        match kind {
            HashKind::Sha256 => padded = sha2::Sha256::digest(text).into(),
            HashKind::Fingerprint => padded[..8].copy_from_slice(&sha2::Sha256::digest(text)[..8]),
            HashKind::Sha1 => padded[..20].copy_from_slice(&sha1::Sha1::digest(text)),
        }
        Self { kind, padded }
    }

    /// Takes 8, 20 or 32 bytes; the length tells the kind.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let kind = [HashKind::Fingerprint, HashKind::Sha1, HashKind::Sha256]
            .into_iter()
            .find(|kind| kind.bytes() == bytes.len())?;
        let mut padded = [0; 32];
        padded[..bytes.len()].copy_from_slice(bytes);
        Some(Self { kind, padded })
    }

    /// Takes 16, 40 or 64 hex digits in either case.
    pub fn from_hex(text: &str) -> Option<Self> {
        if !matches!(text.len(), 16 | 40 | 64) {
            return None;
        }
        let bytes = &mut [0; 32][..text.len() / 2];
        HEXLOWER_PERMISSIVE.decode_mut(text.as_bytes(), bytes).ok()?;
        Self::from_bytes(bytes)
    }

    pub fn kind(&self) -> HashKind {
        self.kind
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.padded[..self.kind.bytes()]
    }

    /// The first eight bytes.
    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint(u64::from_be_bytes(std::array::from_fn(|i| self.padded[i])))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        HEXLOWER.encode_write(self.as_bytes(), f)
    }
}
