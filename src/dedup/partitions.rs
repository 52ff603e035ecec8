//! Keys on disk, partitioned by their hashes so that equal keys meet.
//!
//! Each partition keeps the order of the input. The route names the partition of every key in
//! turn, so the whole order comes back at the cost of one byte a key, without sorting.

use std::io::{self, BufRead, BufReader};
use std::path::Path;

use super::record;
use crate::spill::{PageWriter, PagedSpill};

/// The one bucket that holds the route.
const ROUTE: u8 = 0;

/// Keys on disk, split into 256 partitions.
pub struct Partitions {
    pub keys: PagedSpill,
    /// The order of the keys. `None` if lines are only counted.
    pub order: Option<Order>,
}

/// The data from which the input order is restored.
pub struct Order {
    /// The partition of each key, in input order.
    route: PagedSpill,
    /// For each key of each partition, 1 if it is a first occurrence and 0 if it is a repeat.
    pub marks: PagedSpill,
}

impl Partitions {
    pub fn new(dir: &Path, keeps_order: bool) -> Self {
        let spill = || PagedSpill::new(dir);
        Self { keys: spill(), order: keeps_order.then(|| Order { route: spill(), marks: spill() }) }
    }

    pub fn writer(&self, buffer_bytes: usize) -> PartitionWriter<'_> {
        PartitionWriter {
            keys: self.keys.writer(buffer_bytes),
            route: self.order.as_ref().map(|order| order.route.writer(usize::MAX)),
        }
    }

    /// Visits the keys of a partition, some at a time.
    pub fn scan(
        &self,
        partition: u8,
        mut each: impl FnMut(&mut record::Strings) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut reassembler = record::Reassembler::default();
        self.keys.scan(partition, |chunk| reassembler.feed(chunk, &mut each))
    }
}

/// The partition of a key. The set uses the top bits of a hash, so this uses the bottom ones.
#[inline]
pub fn partition_of(hash: u64) -> u8 {
    hash as u8
}

/// Writes each key to its partition, and the partition's number to the route.
pub struct PartitionWriter<'a> {
    keys: PageWriter<'a>,
    route: Option<PageWriter<'a>>,
}

impl PartitionWriter<'_> {
    #[inline]
    pub fn push(&mut self, hash: u64, key: &[u8]) -> io::Result<()> {
        if let Some(route) = &mut self.route {
            route.push(ROUTE, |out| out.push(partition_of(hash)))?;
        }
        self.keys.push(partition_of(hash), |out| record::push(out, key))
    }

    pub fn finish(self) -> io::Result<()> {
        self.route.map_or(Ok(()), PageWriter::finish)?;
        self.keys.finish()
    }
}

impl Order {
    /// Calls `each` for every key in input order, with its partition and whether it is a first
    /// occurrence. Every partition must have been marked.
    #[inline]
    pub fn replay(
        &self,
        buffer_bytes: usize,
        mut each: impl FnMut(u8, bool) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut marks = self.marks.readers(buffer_bytes);
        let mut route = BufReader::new(self.route.reader(ROUTE));
        loop {
            let chunk = route.fill_buf()?;
            if chunk.is_empty() {
                return Ok(());
            }
            for &partition in chunk {
                each(partition, record::read_array(&mut marks[usize::from(partition)])? == [1])?;
            }
            let len = chunk.len();
            route.consume(len);
        }
    }
}
