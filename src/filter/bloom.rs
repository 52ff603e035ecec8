//! The blocked Bloom filter: a key sets one bit in each of the eight words of one cache line.

use super::hash::{mix, scale};

pub const WORDS: usize = 8;
pub const BLOCK_BYTES: usize = WORDS * 8;
/// The most blocks in a filter: far beyond any memory, but few enough that sizes cannot overflow.
pub const MAX_BLOCKS: u64 = 1 << 48;
/// The default load, which is 16 bits a key.
const DEFAULT_KEYS_PER_BLOCK: f64 = 32.0;
/// With this many keys in a block, every bit is as good as set.
const SATURATED_KEYS_PER_BLOCK: f64 = 2048.0;

/// The bit that a hash sets in each word. It does not depend on the filter's size, so that
/// neighbouring blocks can be merged.
#[inline]
pub fn masks(hash: u64) -> [u64; WORDS] {
    let bits = mix(hash);
    std::array::from_fn(|word| 1 << ((bits >> (6 * word)) & 63))
}

/// Whether a block has all the bits of a hash. It has no branch that could be mispredicted.
#[inline]
pub fn covers(word_at: impl Fn(usize) -> u64, hash: u64) -> bool {
    let masks = masks(hash);
    (0..WORDS).fold(0, |missing, word| missing | (masks[word] & !word_at(word))) == 0
}

/// The block in which a hash has its bits.
#[inline]
pub fn block(body: &[u8], hash: u64) -> &[u8; BLOCK_BYTES] {
    let blocks = body.as_chunks().0;
    &blocks[scale(hash, blocks.len() as u64)]
}

#[inline]
pub fn may_contain(body: &[u8], hash: u64) -> bool {
    let words = block(body, hash).as_chunks().0;
    covers(|word| u64::from_le_bytes(words[word]), hash)
}

pub fn fill(body: &mut [u8], hashes: &[u64]) {
    let blocks = body.as_chunks_mut::<BLOCK_BYTES>().0;
    for &hash in hashes {
        merge(&mut blocks[scale(hash, blocks.len() as u64)], masks(hash));
    }
}

/// Sets `bits` in a block.
#[inline]
pub fn merge(block: &mut [u8; BLOCK_BYTES], bits: [u64; WORDS]) {
    for (word, bits) in block.as_chunks_mut().0.iter_mut().zip(bits) {
        *word = (u64::from_le_bytes(*word) | bits).to_le_bytes();
    }
}

/// The number of blocks with which this many keys have the false-positive rate. With `None`, they
/// get 16 bits each.
pub fn blocks_for(keys: u64, rate: Option<f64>) -> u64 {
    let keys_per_block = rate.map_or(DEFAULT_KEYS_PER_BLOCK, highest_load_for);
    ((keys as f64 / keys_per_block).ceil() as u64).clamp(1, MAX_BLOCKS)
}

/// The false-positive rate at a mean of `load` keys a block. Blocks fill unevenly, by Poisson's
/// law, and the fuller ones give most of the false hits.
pub fn expected_rate(load: f64) -> f64 {
    if load >= SATURATED_KEYS_PER_BLOCK {
        return 1.0;
    }
    let (mut log_share, mut clear, mut rate) = (-load, 1.0_f64, 0.0);
    for keys in 1..(load + 12.0 * load.sqrt()) as u32 + 30 {
        log_share += (load / f64::from(keys)).ln();
        clear *= 63.0 / 64.0;
        rate += log_share.exp() * (1.0 - clear).powi(WORDS as i32);
    }
    rate.min(1.0)
}

/// Inverts [`expected_rate`] by bisection.
fn highest_load_for(rate: f64) -> f64 {
    let (mut low, mut high) = (0.0, SATURATED_KEYS_PER_BLOCK);
    for _ in 0..32 {
        let middle = (low + high) / 2.0;
        if expected_rate(middle) <= rate { low = middle } else { high = middle }
    }
    low
}
