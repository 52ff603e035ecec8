//! The arithmetic on hashes that all filters share.

/// Maps a hash onto `0..range` by its top bits, which keeps the order of hashes.
#[inline]
pub fn scale(hash: u64, range: u64) -> usize {
    ((u128::from(hash) * u128::from(range)) >> 64) as usize
}

/// The output function of SplitMix64: one to one, and every bit in affects every bit out.
#[inline]
pub fn mix(mut x: u64) -> u64 {
    x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}
