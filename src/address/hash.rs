//! Fingerprints, and the hashes in which lists are shared.

use std::fmt;

use data_encoding::{BASE32_NOPAD_NOCASE, HEXLOWER, HEXLOWER_PERMISSIVE};
use serde::{Deserialize, Serialize};
use sha2::Digest as _;
use sha2::block_api::compress256;

use super::Key;

/// An evenly spread 64-bit hash. For a key, it is the start of its SHA-256.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fingerprint(pub u64);

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl Serialize for Fingerprint {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Fingerprint {
    fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let hex = String::deserialize(input)?;
        u64::from_str_radix(&hex, 16).map(Self).map_err(serde::de::Error::custom)
    }
}

/// The hash functions that an entry may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HashKind {
    /// The first eight bytes of SHA-256.
    Fingerprint,
    Sha1,
    Sha256,
}

impl HashKind {
    /// The length of such a hash.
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

    /// Reads a hash of 8, 20 or 32 bytes; the length tells the kind. `None` for other lengths.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let kind = [HashKind::Fingerprint, HashKind::Sha1, HashKind::Sha256]
            .into_iter()
            .find(|kind| kind.bytes() == bytes.len())?;
        let mut padded = [0; 32];
        padded[..bytes.len()].copy_from_slice(bytes);
        Some(Self { kind, padded })
    }

    /// Reads 16, 40 or 64 hex digits in either case. `None` for any other text.
    pub fn from_hex(text: &str) -> Option<Self> {
        if !matches!(text.len(), 16 | 40 | 64) {
            return None;
        }
        let bytes = &mut [0; 32][..text.len() / 2];
        HEXLOWER_PERMISSIVE.decode_mut(text.as_bytes(), bytes).ok()?;
        Self::from_bytes(bytes)
    }

    /// Reads a hash as DNS lists name a mailbox: a SHA-1 in hex or a SHA-256 in base32, perhaps
    /// before `._email`.
    #[inline]
    pub fn from_dns_name(name: &str) -> Option<Self> {
        let label = name.strip_suffix("._email").unwrap_or(name);
        match label.len() {
            40 => Self::from_hex(label),
            52 => {
                let mut bytes = [0; HashKind::Sha256.bytes()];
                BASE32_NOPAD_NOCASE.decode_mut(label.as_bytes(), &mut bytes).ok()?;
                Self::from_bytes(&bytes)
            }
            _ => None,
        }
    }

    /// The label under which a DNS list is asked for this hash: base32 for SHA-256, else hex.
    pub fn dns_label(&self) -> String {
        match self.kind {
            HashKind::Sha256 => BASE32_NOPAD_NOCASE.encode(self.as_bytes()).to_ascii_lowercase(),
            _ => self.to_string(),
        }
    }

    pub fn kind(&self) -> HashKind {
        self.kind
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.padded[..self.kind.bytes()]
    }

    /// The first eight bytes.
    #[inline]
    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint(u64::from_be_bytes(std::array::from_fn(|i| self.padded[i])))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        HEXLOWER.encode_write(self.as_bytes(), f)
    }
}

/// Hashes many keys in half the time that one `Sha256` for each takes. The processor overlaps the
/// work on several keys only if their padded blocks lie ready.
#[derive(Default)]
pub struct Sha256Batch {
    padded: Vec<u8>,
    /// Each key's state, and where its blocks end.
    hashes: Vec<([u32; 8], usize)>,
}

impl Sha256Batch {
    /// Queues a key. The start value and the padding are those of FIPS 180-4, 5.3.3 and 5.1.1.
    #[inline]
    pub fn push(&mut self, key: &Key) {
        const START: [u32; 8] = [
            0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab,
            0x5be0cd19,
        ];
        let (text, start) = (key.as_str().as_bytes(), self.padded.len());
        for _ in 0..(text.len() + 9).div_ceil(64) {
            self.padded.extend_from_slice(&[0; 64]);
        }
        let (message, bits) = self.padded[start..].split_last_chunk_mut().expect("it has a block");
        message[..text.len()].copy_from_slice(text);
        message[text.len()] = 0x80;
        *bits = (8 * text.len() as u64).to_be_bytes();
        self.hashes.push((START, self.padded.len()));
    }

    /// Hashes the queued keys, and yields the hashes in the same order.
    #[inline]
    pub fn drain(&mut self) -> impl Iterator<Item = Digest> {
        let mut start = 0;
        for (state, end) in &mut self.hashes {
            compress256(state, self.padded[start..*end].as_chunks().0);
            start = *end;
        }
        self.padded.clear();
        let digest = |state: [u32; 8]| bytemuck::cast(state.map(u32::to_be_bytes));
        self.hashes
            .drain(..)
            .map(move |(state, _)| Digest { kind: HashKind::Sha256, padded: digest(state) })
    }
}
