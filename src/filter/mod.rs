//! Filters over 64-bit hashes, and their sizing. A filter says "no" or "maybe", never "yes".
//!
//! The top 50 or so bits of a hash must be evenly spread; the low 8 may be constant. The stored
//! bytes are described in `src/index/format.md` and must stay readable for good.

mod bloom;
mod compact;
mod growing;
mod hash;
mod seen;
pub mod sizing;
#[cfg(test)]
mod tests;

use std::{fmt, io};

use bytes::Bytes;
use memmap2::MmapMut;
use serde::{Deserialize, Serialize};

use compact::Fuse;
pub use growing::GrowingBloom;
pub(crate) use hash::scale;
pub use seen::{SeenFilter, SeenFilterError};

use crate::memory::prefetch;

/// The lowest rate that can be asked for. Below it, equal hashes outnumber a filter's own errors.
const MIN_FALSE_POSITIVE_RATE: f64 = 1e-9;

/// The size of a cache line. In a filter that starts at a multiple of it, each block is one cache
/// line.
pub const ALIGNMENT: usize = 64;

/// The header fills one cache line, so that the blocks after it stay aligned.
const HEADER_BYTES: usize = ALIGNMENT;
const BLOOM_TAG: [u8; 8] = *b"bgbloom1";
const COMPACT_TAG: [u8; 8] = *b"bgfuse41";

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum FilterKind {
    /// Quickest to build and to ask: about 1 false hit in 1,000 at 16 bits a key
    #[default]
    Bloom,
    /// About 1 false hit in 16,000 at 15 bits a key
    Compact,
}

impl fmt::Display for FilterKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Bloom => "bloom",
            Self::Compact => "compact",
        })
    }
}

/// Which filter to build. Without a rate, each kind has its own default size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FilterSpec {
    pub kind: FilterKind,
    pub false_positive_rate: Option<f64>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the false-positive rate {0:?} is out of range; give a fraction from \
     {MIN_FALSE_POSITIVE_RATE:e} to below 1, such as 0.001 for one in a thousand"
)]
pub struct RateError(f64);

impl FilterSpec {
    pub fn validate(&self) -> Result<(), RateError> {
        match self.false_positive_rate {
            Some(rate) if !(MIN_FALSE_POSITIVE_RATE..1.0).contains(&rate) => Err(RateError(rate)),
            _ => Ok(()),
        }
    }
}

/// An immutable filter. Clones share its memory.
#[derive(Clone)]
pub struct Filter {
    bytes: Bytes,
    parameters: Parameters,
}

/// The kind and parameters of a filter, as its header stores them.
#[derive(Clone, Copy, Debug)]
enum Parameters {
    Bloom { blocks: u64 },
    Compact(Fuse),
}

impl Parameters {
    fn header(self) -> [[u8; 8]; 8] {
        let mut header = [[0; 8]; 8];
        match self {
            Self::Bloom { blocks } => {
                header[..2].copy_from_slice(&[BLOOM_TAG, blocks.to_le_bytes()]);
            }
            Self::Compact(fuse) => {
                header[0] = COMPACT_TAG;
                header[1..5].copy_from_slice(&fuse.parameters().map(u64::to_le_bytes));
            }
        }
        header
    }

    fn from_header(header: &[[u8; 8]; 8]) -> Option<Self> {
        let [_, a, b, c, d, ..] = header.map(u64::from_le_bytes);
        let parameters = match header[0] {
            BLOOM_TAG if (1..=bloom::MAX_BLOCKS).contains(&a) => Self::Bloom { blocks: a },
            COMPACT_TAG => Self::Compact(Fuse::from_parameters([a, b, c, d])?),
            _ => return None,
        };
        (parameters.header() == *header).then_some(parameters)
    }

    /// The length of the stored filter, header included.
    fn bytes(self) -> u64 {
        let body = match self {
            Self::Bloom { blocks } => blocks * bloom::BLOCK_BYTES as u64,
            Self::Compact(fuse) => fuse.bytes(),
        };
        HEADER_BYTES as u64 + body
    }
}

impl Filter {
    /// Builds a filter that answers "maybe" for each of the hashes. They need not be sorted, but
    /// the build is quicker if they are.
    pub fn build(spec: FilterSpec, sorted_distinct: &[u64]) -> io::Result<Self> {
        spec.validate().map_err(|error| io::Error::new(io::ErrorKind::InvalidInput, error))?;
        let rate = spec.false_positive_rate;
        match spec.kind {
            FilterKind::Bloom => {
                let blocks = bloom::blocks_for(sorted_distinct.len() as u64, rate);
                Self::filled(Parameters::Bloom { blocks }, |body| {
                    bloom::fill(body, sorted_distinct)
                })
            }
            FilterKind::Compact => {
                let solution = compact::solve(sorted_distinct, compact::value_bits_for(rate))?;
                Self::filled(Parameters::Compact(solution.fuse), |body| solution.fill(body))
            }
        }
    }

    /// Opens a stored filter, and checks its header and length. The caller's checksum has to find
    /// damage to its bits.
    pub fn from_bytes(bytes: Bytes) -> io::Result<Self> {
        let parameters = bytes.as_chunks().0.first_chunk().and_then(Parameters::from_header);
        match parameters {
            Some(parameters) if parameters.bytes() == bytes.len() as u64 => {
                Ok(Self { bytes, parameters })
            }
            _ => Err(io::Error::new(
                io::ErrorKind::InvalidData,
                "the filter is damaged, or of a kind that this release does not know",
            )),
        }
    }

    #[inline]
    pub fn may_contain(&self, hash: u64) -> bool {
        match &self.parameters {
            Parameters::Bloom { .. } => bloom::may_contain(self.body(), hash),
            Parameters::Compact(fuse) => fuse.may_contain(self.body(), hash),
        }
    }

    /// Starts fetching the memory that [`Self::may_contain`] will read for this hash.
    #[inline]
    pub fn prefetch(&self, hash: u64) {
        match &self.parameters {
            Parameters::Bloom { .. } => prefetch(bloom::block(self.body(), hash)),
            Parameters::Compact(fuse) => fuse.prefetch(self.body(), hash),
        }
    }

    /// The stored form, which names its own kind and parameters.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Makes a filter, and calls `fill` to write its zeroed body. The memory is an anonymous map,
    /// so it goes back to the system when the filter is dropped.
    fn filled(parameters: Parameters, fill: impl FnOnce(&mut [u8])) -> io::Result<Self> {
        let mut bytes =
            MmapMut::map_anon(parameters.bytes().try_into().map_err(io::Error::other)?)?;
        bytes[..HEADER_BYTES].copy_from_slice(parameters.header().as_flattened());
        fill(&mut bytes[HEADER_BYTES..]);
        Ok(Self { bytes: Bytes::from_owner(bytes), parameters })
    }

    #[inline]
    fn body(&self) -> &[u8] {
        &self.bytes[HEADER_BYTES..]
    }
}
