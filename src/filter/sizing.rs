//! How large each kind of filter must be, and how often it will be wrong.

use std::f64::consts::LN_2;

use super::compact::{self, Fuse};
use super::{FilterKind, FilterSpec, Parameters, bloom};

/// The most hashes that a classic Bloom filter or a [`super::SeenFilter`] may have.
pub const MAX_HASHES: u32 = 32;
/// The smallest [`super::SeenFilter`]. It has room for [`MAX_HASHES`] partitions of prime size,
/// with little waste.
const MIN_SEEN_BITS: u64 = 1 << 16;

/// The size of a filter, and how often it is wrong.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct Size {
    pub bits: u64,
    pub bytes: u64,
    /// The bits or slots that one query looks at.
    pub hashes: u32,
    pub false_positive_rate: f64,
}

/// The textbook Bloom filter: m = -n ln p / (ln 2)^2.
pub fn classic_for_rate(entries: u64, rate: f64) -> Size {
    classic_for_bits(entries, (-(entries as f64) * rate.ln() / (LN_2 * LN_2)).ceil() as u64)
}

/// The textbook Bloom filter: k = (m / n) ln 2, as a whole number up to [`MAX_HASHES`].
pub fn classic_for_bits(entries: u64, bits: u64) -> Size {
    let bits_per_entry = bits as f64 / entries.max(1) as f64;
    let hashes = ((bits_per_entry * LN_2).round() as u32).clamp(1, MAX_HASHES);
    let share_set = 1.0 - (-f64::from(hashes) / bits_per_entry).exp();
    Size {
        bits,
        bytes: bits.div_ceil(8),
        hashes,
        false_positive_rate: share_set.powi(hashes as i32),
    }
}

/// The bits that a [`super::SeenFilter`] with this many hashes needs to keep to a rate.
pub fn seen_bits(entries: u64, rate: f64, hashes: u32) -> u64 {
    let share_set = rate.powf(1.0 / f64::from(hashes));
    let bits = -f64::from(hashes) * entries as f64 / (-share_set).ln_1p();
    (bits.ceil() as u64).max(MIN_SEEN_BITS)
}

/// The size of the filter that [`super::Filter::build`] makes for this many keys.
pub fn for_spec(spec: FilterSpec, entries: u64) -> Size {
    let rate = spec.false_positive_rate;
    match spec.kind {
        FilterKind::Bloom => blocked(entries, bloom::blocks_for(entries, rate)),
        FilterKind::Compact => fuse(entries, compact::value_bits_for(rate)),
    }
}

/// The best filter of a kind that fits into `bytes`, if any does.
pub fn for_memory(kind: FilterKind, entries: u64, bytes: u64) -> Option<Size> {
    match kind {
        FilterKind::Bloom => {
            let body = bytes.checked_sub(super::HEADER_BYTES as u64)?;
            let blocks = (body / bloom::BLOCK_BYTES as u64).min(bloom::MAX_BLOCKS);
            (blocks > 0).then(|| blocked(entries, blocks))
        }
        FilterKind::Compact => {
            let widest = compact::value_bits_for(Some(super::MIN_FALSE_POSITIVE_RATE));
            (1..=widest).rev().map(|bits| fuse(entries, bits)).find(|size| size.bytes <= bytes)
        }
    }
}

fn blocked(entries: u64, blocks: u64) -> Size {
    let rate = bloom::expected_rate(entries as f64 / blocks as f64);
    stored(Parameters::Bloom { blocks }, bloom::WORDS, rate)
}

fn fuse(entries: u64, value_bits: u64) -> Size {
    let parameters = Parameters::Compact(Fuse::sized_for(entries, value_bits));
    stored(parameters, compact::SLOTS_PER_KEY, 0.5_f64.powi(value_bits as i32))
}

fn stored(parameters: Parameters, hashes: usize, false_positive_rate: f64) -> Size {
    let bytes = parameters.bytes();
    Size { bits: bytes * 8, bytes, hashes: hashes as u32, false_positive_rate }
}
