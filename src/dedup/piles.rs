//! Keys dealt onto piles on disk by their hashes, so that equal keys meet.
//!
//! Each pile keeps the order of the input. The route names the pile of every key in turn, so the
//! whole order comes back at the cost of one byte a key, without sorting.

use std::io::{self, BufRead, BufReader};
use std::path::Path;

use super::{PIECE_BYTES, record};
use crate::spill::{BUCKETS, BucketReader, Spill};

/// The one bucket that a route takes.
const ROUTE: u8 = 0;

pub struct Piles {
    pub keys: Spill,
    /// Not needed for counting.
    pub order: Option<Order>,
}

pub struct Order {
    route: Spill,
    /// For each key of each pile, 1 if it is the first of its kind and 0 if it is a repeat.
    pub marks: Spill,
}

impl Piles {
    pub fn new(dir: &Path, keeps_order: bool) -> Self {
        let spill = || Spill::new(dir, 0);
        Self { keys: spill(), order: keeps_order.then(|| Order { route: spill(), marks: spill() }) }
    }

    pub fn dealer(&self, buffer_bytes: usize) -> Dealer<'_> {
        Dealer {
            keys: PileWriter::sharing(&self.keys, buffer_bytes),
            route: self.order.as_ref().map(|order| PileWriter::new(&order.route)),
        }
    }

    /// Shows the keys of a pile, some at a time.
    pub fn scan(
        &self,
        pile: u8,
        mut each: impl FnMut(&mut record::Strings) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut joiner = record::Joiner::default();
        self.keys.scan(pile, |chunk| joiner.feed(chunk, &mut each))
    }
}

/// The set goes by the top of a hash, so the bottom is free to choose a pile.
#[inline]
pub fn pile_of(hash: u64) -> u8 {
    hash as u8
}

/// Writes piles in pieces of one size, cutting records where it must; see [`PIECE_BYTES`].
/// So a pile can have only one writer.
pub struct PileWriter<'a> {
    spill: &'a Spill,
    buffers: Box<[Vec<u8>; BUCKETS]>,
    piece_bytes: usize,
}

impl<'a> PileWriter<'a> {
    pub fn new(spill: &'a Spill) -> Self {
        Self::sharing(spill, BUCKETS * PIECE_BYTES)
    }

    /// With smaller pieces, if all piles together may hold back no more than `buffer_bytes`.
    pub fn sharing(spill: &'a Spill, buffer_bytes: usize) -> Self {
        let piece_bytes = 1 << (buffer_bytes / BUCKETS).clamp(1, PIECE_BYTES).ilog2();
        Self { spill, buffers: Box::new([const { Vec::new() }; BUCKETS]), piece_bytes }
    }

    #[inline]
    pub fn push(&mut self, pile: u8, write: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        let buffer = &mut self.buffers[usize::from(pile)];
        write(buffer);
        if buffer.len() >= self.piece_bytes { self.flush(pile) } else { Ok(()) }
    }

    #[cold]
    fn flush(&mut self, pile: u8) -> io::Result<()> {
        let buffer = &mut self.buffers[usize::from(pile)];
        let whole = buffer.len() - buffer.len() % self.piece_bytes;
        self.spill.extend(pile, &buffer[..whole])?;
        buffer.drain(..whole);
        buffer.shrink_to(self.piece_bytes + self.piece_bytes / 16);
        Ok(())
    }

    pub fn finish(self) -> io::Result<()> {
        (0..=u8::MAX).zip(*self.buffers).try_for_each(|(pile, rest)| self.spill.extend(pile, &rest))
    }
}

pub struct Dealer<'a> {
    keys: PileWriter<'a>,
    route: Option<PileWriter<'a>>,
}

impl Dealer<'_> {
    #[inline]
    pub fn deal(&mut self, hash: u64, key: &[u8]) -> io::Result<()> {
        if let Some(route) = &mut self.route {
            route.push(ROUTE, |out| out.push(pile_of(hash)))?;
        }
        self.keys.push(pile_of(hash), |out| record::push(out, key))
    }

    pub fn finish(self) -> io::Result<()> {
        self.route.map_or(Ok(()), PileWriter::finish)?;
        self.keys.finish()
    }
}

impl Order {
    /// Once every pile is marked, calls `each` for every key in the order of dealing, with its
    /// pile and whether it is the first of its kind.
    #[inline]
    pub fn retrace(
        &self,
        buffer_bytes: usize,
        mut each: impl FnMut(u8, bool) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut marks = readers(&self.marks, buffer_bytes);
        let mut route = BufReader::new(self.route.reader(ROUTE));
        loop {
            let stretch = route.fill_buf()?;
            if stretch.is_empty() {
                return Ok(());
            }
            for &pile in stretch {
                each(pile, record::read_array(&mut marks[usize::from(pile)])? == [1])?;
            }
            let len = stretch.len();
            route.consume(len);
        }
    }
}

/// One for each pile, sharing `buffer_bytes`.
pub fn readers(spill: &Spill, buffer_bytes: usize) -> Vec<BufReader<BucketReader<'_>>> {
    let reader = |pile| BufReader::with_capacity(buffer_bytes / BUCKETS + 1, spill.reader(pile));
    (0..=u8::MAX).map(reader).collect()
}
