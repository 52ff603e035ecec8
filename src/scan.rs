//! Finding bytes in short texts, sixteen at a time.
//!
//! For an address or a short line, a loop over single bytes and a call to `memchr` both cost more
//! than all else that is done with it.

use std::ops::{Range, RangeInclusive};

use wide::u8x16;

/// How many bytes are searched at once: one for each bit of a mask.
const WINDOW: usize = u64::BITS as usize;

/// A set of bytes to search for. Make it a `const`, so that its ranges are compiled into each
/// search.
#[derive(Clone, Copy)]
pub struct ByteSet {
    ranges: &'static [RangeInclusive<u8>],
    is_inverted: bool,
}

impl ByteSet {
    pub const fn of(ranges: &'static [RangeInclusive<u8>]) -> Self {
        Self { ranges, is_inverted: false }
    }

    pub const fn other_than(ranges: &'static [RangeInclusive<u8>]) -> Self {
        Self { ranges, is_inverted: true }
    }

    #[inline(always)]
    pub fn occurs_in(self, bytes: impl AsRef<[u8]>) -> bool {
        self.positions(bytes.as_ref()).next().is_some()
    }

    /// The positions of the set's bytes, ascending.
    #[inline(always)]
    pub fn positions(self, bytes: &[u8]) -> Positions<'_> {
        Positions { set: self, bytes, next_window: 0, mask: 0 }
    }

    /// Splits `bytes` at each byte of the set, and yields the ranges in between, empty ones too.
    #[inline(always)]
    pub fn pieces(self, bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
        let (mut ends, mut start) = (self.positions(bytes), 0);
        std::iter::from_fn(
            #[inline(always)]
            move || {
                let end = ends.next().unwrap_or(bytes.len());
                (start <= end).then(|| std::mem::replace(&mut start, end + 1)..end)
            },
        )
    }

    /// Returns a mask with a bit for each byte of the window, set if the byte is in the set. The
    /// loads overlap, so that none goes past the window's end.
    #[inline(always)]
    fn mask(self, window: &[u8]) -> u64 {
        let length = window.len();
        if let Some(last) = window.last_chunk() {
            let mut mask = self.mask_of_sixteen(*last) << (length - 16);
            for (number, chunk) in window[..length - 1].as_chunks().0.iter().enumerate() {
                mask |= self.mask_of_sixteen(*chunk) << (16 * number);
            }
            mask
        } else if let Some((first, last)) = window.first_chunk::<8>().zip(window.last_chunk()) {
            let both = self.mask_of_sixteen(bytemuck::cast([*first, *last]));
            both & 0xff | (both >> 8) << (length - 8)
        } else {
            let all = window.iter().rfold(0, |all, &byte| all << 8 | u128::from(byte));
            self.mask_of_sixteen(all.to_le_bytes()) & ((1 << length) - 1)
        }
    }

    #[inline(always)]
    fn mask_of_sixteen(self, bytes: [u8; 16]) -> u64 {
        let mut inside = u8x16::splat(0);
        for range in self.ranges {
            let above_start = u8x16::from_array(bytes) - u8x16::splat(*range.start());
            inside |= above_start.simd_le(u8x16::splat(range.end() - range.start()));
        }
        u64::from(inside.to_bitmask()) ^ if self.is_inverted { 0xffff } else { 0 }
    }
}

/// The iterator of [`ByteSet::positions`].
pub struct Positions<'a> {
    set: ByteSet,
    bytes: &'a [u8],
    next_window: usize,
    /// The positions still to yield in the window before `next_window`, as bits.
    mask: u64,
}

impl Iterator for Positions<'_> {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        while self.mask == 0 {
            let rest = self.bytes.get(self.next_window..).filter(|rest| !rest.is_empty())?;
            self.mask = match rest.first_chunk::<WINDOW>() {
                Some(whole) => self.set.mask(whole),
                None => self.set.mask(rest),
            };
            self.next_window += WINDOW;
        }
        let position = self.next_window - WINDOW + self.mask.trailing_zeros() as usize;
        self.mask &= self.mask - 1;
        Some(position)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_gives_the_positions_that_a_plain_loop_finds() {
        const RANGES: &[RangeInclusive<u8>] = &[0..=40, b'@'..=b'@', 200..=255];
        let mut dice = fastrand::Rng::with_seed(1);
        for length in (0..200).cycle().take(2000) {
            let bytes: Vec<_> = (0..length).map(|_| dice.u8(..)).collect();
            let (inside, outside): (Vec<_>, Vec<_>) =
                (0..length).partition(|&at| RANGES.iter().any(|range| range.contains(&bytes[at])));
            assert_eq!(Vec::from_iter(ByteSet::of(RANGES).positions(&bytes)), inside);
            assert_eq!(Vec::from_iter(ByteSet::other_than(RANGES).positions(&bytes)), outside);
            let split = bytes.split(|byte| RANGES.iter().any(|range| range.contains(byte)));
            assert!(ByteSet::of(RANGES).pieces(&bytes).map(|piece| &bytes[piece]).eq(split));
        }
    }
}
