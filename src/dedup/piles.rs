//! Keys dealt onto piles on disk by their hashes, so that equal keys meet.
//!
//! Each pile keeps the order of the input. The route names the pile of every key in turn, so the
//! whole order comes back at the cost of one byte a key, without sorting.

use std::io::{self, BufRead, BufReader};
use std::path::Path;

use super::record;
use super::shelf::{Shelf, ShelfWriter};

/// The one bucket that a route takes.
const ROUTE: u8 = 0;

pub struct Piles {
    pub keys: Shelf,
    /// Not needed for counting.
    pub order: Option<Order>,
}

pub struct Order {
    route: Shelf,
    /// For each key of each pile, 1 if it is the first of its kind and 0 if it is a repeat.
    pub marks: Shelf,
}

impl Piles {
    pub fn new(dir: &Path, keeps_order: bool) -> Self {
        let shelf = || Shelf::new(dir);
        Self { keys: shelf(), order: keeps_order.then(|| Order { route: shelf(), marks: shelf() }) }
    }

    pub fn dealer(&self, buffer_bytes: usize) -> Dealer<'_> {
        Dealer {
            keys: self.keys.writer(buffer_bytes),
            route: self.order.as_ref().map(|order| order.route.writer(usize::MAX)),
        }
    }

    /// Shows the keys of a pile, some at a time.
    pub fn scan(
        &self,
        pile: u8,
        mut each: impl FnMut(&mut record::Strings) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut joiner = record::Joiner::default();
        self.keys.spill.scan(pile, |chunk| joiner.feed(chunk, &mut each))
    }
}

/// The set goes by the top of a hash, so the bottom is free to choose a pile.
#[inline]
pub fn pile_of(hash: u64) -> u8 {
    hash as u8
}

pub struct Dealer<'a> {
    keys: ShelfWriter<'a>,
    route: Option<ShelfWriter<'a>>,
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
        self.route.map_or(Ok(()), ShelfWriter::finish)?;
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
        let mut marks = self.marks.readers(buffer_bytes);
        let mut route = BufReader::new(self.route.spill.reader(ROUTE));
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
