//! A spill that keeps the order of one input in each bucket, while any thread writes it to disk.

use std::io::{self, BufReader};
use std::path::Path;
use std::sync::Mutex;

use super::buckets::{BUCKETS, BucketReader, PAGE_BYTES, Spill};
use crate::parallel::lock;

/// A [`Spill`] with one stream of bytes for each bucket, written in whole pages.
///
/// [`Spill::writer`] suits threads that each fill their own buffers, of up to 16 MB. Here the
/// threads share one small writer and use it in turns, so it only queues full pages. Each thread
/// then writes them with [`Self::write_queued`], outside its turn.
pub struct PagedSpill {
    /// Holds all bytes once the writer has finished. Its chunks may end within a record.
    spill: Spill,
    /// The next pages of each bucket. They are written under this lock, which keeps their order.
    queued: Box<[Mutex<Vec<u8>>; BUCKETS]>,
    /// The buckets that have queued pages.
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

    /// Makes a writer; a bucket can have only one. Its pages are smaller than [`PAGE_BYTES`] if
    /// those of all buckets together would take more than `buffer_bytes`.
    pub fn writer(&self, buffer_bytes: usize) -> PageWriter<'_> {
        let page_bytes = 1 << (buffer_bytes / BUCKETS).clamp(1, PAGE_BYTES).ilog2();
        PageWriter {
            spill: self,
            buffers: Box::new(std::array::from_fn(|_| Vec::with_capacity(with_margin(page_bytes)))),
            page_bytes,
        }
    }

    /// Appends bytes to a bucket that has no writer.
    pub fn extend(&self, bucket: u8, bytes: &[u8]) -> io::Result<()> {
        self.spill.extend(bucket, bytes)
    }

    pub fn is_empty(&self, bucket: u8) -> bool {
        self.spill.bucket_bytes(bucket) == 0
    }

    pub fn clear(&self, bucket: u8) -> io::Result<()> {
        self.spill.drain(bucket, |_| Ok(()))
    }

    /// Passes a bucket to `each` in chunks, which may end within a record.
    pub fn scan(&self, bucket: u8, each: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        self.spill.scan(bucket, each)
    }

    /// Empties a bucket into a reader.
    pub fn reader(&self, bucket: u8) -> BucketReader<'_> {
        self.spill.reader(bucket)
    }

    /// Makes a reader for each bucket. Their buffers take `buffer_bytes` together.
    pub fn readers(&self, buffer_bytes: usize) -> Vec<BufReader<BucketReader<'_>>> {
        let reader = |bucket| {
            BufReader::with_capacity(buffer_bytes / BUCKETS + 1, self.spill.reader(bucket))
        };
        (0..=u8::MAX).map(reader).collect()
    }

    /// Writes all queued pages.
    pub fn write_queued(&self) -> io::Result<()> {
        std::iter::from_fn(|| lock(&self.queue).pop())
            .try_for_each(|bucket| self.replace_queued(bucket, Vec::new()))
    }

    fn enqueue(&self, bucket: u8, pages: Vec<u8>) -> io::Result<()> {
        self.replace_queued(bucket, pages)?;
        lock(&self.queue).push(bucket);
        Ok(())
    }

    /// Writes a bucket's queued pages, and queues `next` in their place.
    fn replace_queued(&self, bucket: u8, next: Vec<u8>) -> io::Result<()> {
        let mut queued = lock(&self.queued[usize::from(bucket)]);
        let mut due = std::mem::replace(&mut *queued, next);
        self.spill.extend(bucket, &due)?;
        if (1..=2 * PAGE_BYTES).contains(&due.capacity()) {
            due.clear();
            lock(&self.spares).push(due);
        }
        Ok(())
    }
}

/// Buffers a page for each bucket of a [`PagedSpill`], and queues the pages that are full.
pub struct PageWriter<'a> {
    spill: &'a PagedSpill,
    buffers: Box<[Vec<u8>; BUCKETS]>,
    page_bytes: usize,
}

impl PageWriter<'_> {
    #[inline]
    pub fn push(&mut self, bucket: u8, write: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        let buffer = &mut self.buffers[usize::from(bucket)];
        write(buffer);
        if buffer.len() >= self.page_bytes { self.queue_pages(bucket) } else { Ok(()) }
    }

    /// Queues the whole pages of a bucket's buffer, and keeps the rest.
    #[cold]
    fn queue_pages(&mut self, bucket: u8) -> io::Result<()> {
        let buffer = &mut self.buffers[usize::from(bucket)];
        let mut rest = lock(&self.spill.spares).pop().unwrap_or_default();
        rest.reserve(with_margin(self.page_bytes));
        rest.extend(buffer.drain(buffer.len() - buffer.len() % self.page_bytes..));
        self.spill.enqueue(bucket, std::mem::replace(buffer, rest))
    }

    pub fn finish(self) -> io::Result<()> {
        let mut rests = (0..=u8::MAX).zip(*self.buffers).filter(|(_, rest)| !rest.is_empty());
        rests.try_for_each(|(bucket, rest)| self.spill.enqueue(bucket, rest))?;
        self.spill.write_queued()?;
        lock(&self.spill.spares).clear();
        Ok(())
    }
}

/// A buffer's capacity: a page, and room for the usual record that runs over its end.
fn with_margin(page_bytes: usize) -> usize {
    page_bytes + page_bytes / 16
}
