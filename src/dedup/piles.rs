//! Keys dealt onto piles on disk by their hashes, so that equal keys meet.
//!
//! Each pile keeps the order of the input. The route names the pile of every key in turn, so the
//! whole order comes back at the cost of one byte a key, without sorting.

use std::io::{self, BufRead, BufReader};
use std::path::Path;

use super::record;
use crate::spill::{BUCKETS, BucketReader, Spill, SpillWriter};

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
        Dealer { piles: self, keys: self.keys.writer_within(buffer_bytes), route: Vec::new() }
    }
}

/// The set goes by the top of a hash, so the bottom is free to choose a pile.
#[inline]
pub fn pile_of(hash: u64) -> u8 {
    hash as u8
}

pub struct Dealer<'a> {
    piles: &'a Piles,
    keys: SpillWriter<'a>,
    route: Vec<u8>,
}

impl Dealer<'_> {
    /// Takes keys with their hashes.
    pub fn deal<'k>(&mut self, keys: impl Iterator<Item = (u64, &'k [u8])>) -> io::Result<()> {
        self.route.clear();
        for (hash, key) in keys {
            self.route.push(pile_of(hash));
            self.keys.push(pile_of(hash), |out| record::push(out, key))?;
        }
        self.piles.order.as_ref().map_or(Ok(()), |order| order.route.extend(ROUTE, &self.route))
    }

    pub fn finish(self) -> io::Result<()> {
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
