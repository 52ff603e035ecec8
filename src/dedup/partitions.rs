//! Keys on disk, partitioned by their hashes so that equal keys meet.
//!
//! Each partition keeps the order of the input. The route names the partition of every key in
//! turn, so the whole order comes back at the cost of one byte a key, without sorting.

use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::sync::Mutex;

use super::record;
use crate::parallel::lock;
use crate::spill::{BUCKETS, BucketReader, PAGE_BYTES, Spill};

/// The one bucket that holds the route.
const ROUTE: u8 = 0;

/// Keys on disk, split into 256 partitions.
pub struct Partitions {
    pub keys: PagedSpill,
    /// `None` if lines are only counted.
    pub order: Option<Order>,
}

/// What it takes to restore the input order.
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
        let mut joiner = record::Joiner::default();
        self.keys.spill.scan(partition, |chunk| joiner.feed(chunk, &mut each))
    }
}

/// The partition of a key. The set uses the top bits of a hash, so this uses the bottom ones.
#[inline]
pub fn partition_of(hash: u64) -> u8 {
    hash as u8
}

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
        let mut route = BufReader::new(self.route.spill.reader(ROUTE));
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

/// A [`Spill`] with one stream of bytes for each partition, written in whole pages.
///
/// It stands in for [`Spill::writer`], whose buffers take up to 16 MB whatever the memory limit is,
/// and which writes during the caller's turn. Here one thread at a time fills pages in input order,
/// and any thread writes them.
pub struct PagedSpill {
    /// Complete once the writer has finished. Its chunks may end within a record.
    pub spill: Spill,
    /// The next pages of each partition. They are written under this lock, which keeps their order.
    queued: Box<[Mutex<Vec<u8>>; BUCKETS]>,
    queue: Mutex<Vec<u8>>,
    /// Empty buffers for reuse. If they were freed, the allocator would keep some for each thread.
    spares: Mutex<Vec<Vec<u8>>>,
}

impl PagedSpill {
    pub fn new(dir: &Path) -> Self {
        let queued = Box::new(std::array::from_fn(|_| Mutex::default()));
        Self {
            spill: Spill::new(dir, 0),
            queued,
            queue: Mutex::default(),
            spares: Mutex::default(),
        }
    }

    /// Makes a writer; a partition can have only one. Its pages are smaller than [`PAGE_BYTES`] if
    /// those of all partitions together would take more than `buffer_bytes`.
    pub fn writer(&self, buffer_bytes: usize) -> PageWriter<'_> {
        let page_bytes = 1 << (buffer_bytes / BUCKETS).clamp(1, PAGE_BYTES).ilog2();
        PageWriter {
            spill: self,
            buffers: Box::new(std::array::from_fn(|_| Vec::with_capacity(with_margin(page_bytes)))),
            page_bytes,
        }
    }

    /// Makes a reader for each partition. Their buffers take `buffer_bytes` together.
    pub fn readers(&self, buffer_bytes: usize) -> Vec<BufReader<BucketReader<'_>>> {
        let reader = |partition| {
            BufReader::with_capacity(buffer_bytes / BUCKETS + 1, self.spill.reader(partition))
        };
        (0..=u8::MAX).map(reader).collect()
    }

    /// Writes all queued pages.
    pub fn write_queued(&self) -> io::Result<()> {
        std::iter::from_fn(|| lock(&self.queue).pop())
            .try_for_each(|partition| self.replace_queued(partition, Vec::new()))
    }

    fn enqueue(&self, partition: u8, pages: Vec<u8>) -> io::Result<()> {
        self.replace_queued(partition, pages)?;
        lock(&self.queue).push(partition);
        Ok(())
    }

    /// Writes a partition's queued pages, and queues `next` in their place.
    fn replace_queued(&self, partition: u8, next: Vec<u8>) -> io::Result<()> {
        let mut queued = lock(&self.queued[usize::from(partition)]);
        let mut due = std::mem::replace(&mut *queued, next);
        self.spill.extend(partition, &due)?;
        if (1..=2 * PAGE_BYTES).contains(&due.capacity()) {
            due.clear();
            lock(&self.spares).push(due);
        }
        Ok(())
    }
}

pub struct PageWriter<'a> {
    spill: &'a PagedSpill,
    buffers: Box<[Vec<u8>; BUCKETS]>,
    page_bytes: usize,
}

impl PageWriter<'_> {
    #[inline]
    pub fn push(&mut self, partition: u8, write: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        let buffer = &mut self.buffers[usize::from(partition)];
        write(buffer);
        if buffer.len() >= self.page_bytes { self.queue_pages(partition) } else { Ok(()) }
    }

    /// Queues the whole pages of a partition's buffer, and keeps the rest.
    #[cold]
    fn queue_pages(&mut self, partition: u8) -> io::Result<()> {
        let buffer = &mut self.buffers[usize::from(partition)];
        let mut rest = lock(&self.spill.spares).pop().unwrap_or_default();
        rest.reserve(with_margin(self.page_bytes));
        rest.extend(buffer.drain(buffer.len() - buffer.len() % self.page_bytes..));
        self.spill.enqueue(partition, std::mem::replace(buffer, rest))
    }

    pub fn finish(self) -> io::Result<()> {
        let mut rests = (0..=u8::MAX).zip(*self.buffers).filter(|(_, rest)| !rest.is_empty());
        rests.try_for_each(|(partition, rest)| self.spill.enqueue(partition, rest))?;
        self.spill.write_queued()?;
        lock(&self.spill.spares).clear();
        Ok(())
    }
}

/// A buffer's capacity: a page, and room for the usual record that runs over its end.
fn with_margin(page_bytes: usize) -> usize {
    page_bytes + page_bytes / 16
}
