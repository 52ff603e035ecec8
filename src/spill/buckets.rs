//! The buckets of a spill, and the writer and reader of their records.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

use bytes::Bytes;

use super::scratch::{Extent, Scratch};
use crate::memory::table_memory;
use crate::parallel::lock;

pub const BUCKETS: usize = 256;
/// Temporary files, and the output made from them, are written in aligned pages of this size. Each
/// is one allocation in the page cache, so the output can reuse the memory of freed temporary
/// pages. In a virtual machine, touching fresh memory can cost more than all the other work.
pub const PAGE_BYTES: usize = 32 << 10;
/// A bucket reserves disk space in extents of this size, each read and freed by one call.
const EXTENT_BYTES: usize = 1 << 20;

/// Splits bytes that are to be written at `offset` at each multiple of [`PAGE_BYTES`].
pub fn pages(offset: u64, bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let to_page_end = offset.next_multiple_of(PAGE_BYTES as u64) - offset;
    let (first, rest) = bytes.split_at(bytes.len().min(to_page_end as usize));
    [first].into_iter().filter(|first| !first.is_empty()).chain(rest.chunks(PAGE_BYTES))
}

/// 256 buckets of records that many threads can write to.
pub struct Spill {
    buckets: Box<[Mutex<Bucket>; BUCKETS]>,
    memory_left: AtomicUsize,
    scratch: Scratch,
}

#[derive(Default)]
struct Bucket {
    chunks: Vec<Chunk>,
    bytes: u64,
    /// The end of the last chunk, not yet written because it is less than a page.
    tail: Vec<u8>,
}

/// A run of whole records: what a writer flushes at once is never split between two chunks.
enum Chunk {
    Memory(Bytes),
    /// An extent, and how many of its bytes are filled.
    File(Extent, usize),
}

impl Chunk {
    fn len(&self) -> usize {
        match self {
            Self::Memory(bytes) => bytes.len(),
            Self::File(_, filled) => *filled,
        }
    }
}

impl Spill {
    /// Makes empty buckets. No file is created in `dir` until the budget is used up, and no file
    /// there ever has a name.
    pub fn new(dir: &Path, memory_budget: usize) -> Self {
        Self {
            buckets: Box::new(std::array::from_fn(|_| Mutex::default())),
            memory_left: AtomicUsize::new(memory_budget),
            scratch: Scratch::new(dir),
        }
    }

    /// Makes a writer. Each thread needs its own.
    pub fn writer(&self) -> SpillWriter<'_> {
        SpillWriter { spill: self, buffers: Box::new([const { Vec::new() }; BUCKETS]), bytes: 0 }
    }

    /// Empties a bucket into a reader.
    pub(super) fn reader(&self, bucket: u8) -> BucketReader<'_> {
        let chunks = std::mem::take(&mut *self.bucket(bucket)).chunks.into();
        BucketReader { spill: self, chunks, position: 0 }
    }

    /// The bytes that finished writers have put into a bucket, until it is drained.
    pub fn bucket_bytes(&self, bucket: u8) -> u64 {
        self.bucket(bucket).bytes
    }

    /// Passes a bucket to `each` chunk by chunk, and frees each chunk after use. Chunks hold whole
    /// records, unless [`Self::extend`] was given parts of them.
    pub fn drain<E: From<io::Error>>(
        &self,
        bucket: u8,
        mut each: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let chunks = std::mem::take(&mut *self.bucket(bucket)).chunks;
        let mut buffer = Vec::new();
        for chunk in chunks {
            each(self.records(&chunk, &mut buffer)?)?;
            self.free(chunk);
        }
        Ok(())
    }

    /// Passes a bucket to `each` chunk by chunk, and keeps its records. The bucket is locked
    /// meanwhile.
    pub fn scan<E: From<io::Error>>(
        &self,
        bucket: u8,
        mut each: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut buffer = Vec::new();
        self.bucket(bucket)
            .chunks
            .iter()
            .try_for_each(|chunk| each(self.records(chunk, &mut buffer)?))
    }

    /// Appends bytes to a bucket on disk at once, for a caller with buffers of its own. A caller
    /// that splits a record between calls must join the parts when it reads.
    pub(super) fn extend(&self, bucket: u8, records: &[u8]) -> io::Result<()> {
        let bucket = &mut *self.bucket(bucket);
        self.append(bucket, records)?;
        self.write_tail(bucket)
    }

    /// Appends to a bucket on disk. It writes whole pages, and keeps the rest as the tail.
    fn append(&self, bucket: &mut Bucket, records: &[u8]) -> io::Result<()> {
        let room = match bucket.chunks.last() {
            Some(Chunk::File(extent, filled)) => extent.capacity - filled,
            _ => 0,
        };
        if records.len() > room {
            self.write_tail(bucket)?;
            let capacity = records.len().next_multiple_of(EXTENT_BYTES);
            bucket.chunks.push(Chunk::File(self.scratch.reserve(capacity), 0));
        }
        let Some(Chunk::File(extent, filled)) = bucket.chunks.last_mut() else { return Ok(()) };
        let written = *filled - bucket.tail.len();
        *filled += records.len();
        bucket.bytes += records.len() as u64;
        let up_to_last_page_end = records.len().saturating_sub(*filled % PAGE_BYTES);
        let (head, rest) = records.split_at(up_to_last_page_end);
        if !head.is_empty() {
            if bucket.tail.is_empty() {
                self.scratch.write(*extent, written, head)?;
            } else {
                bucket.tail.extend_from_slice(head);
                self.scratch.write(*extent, written, &bucket.tail)?;
                bucket.tail.clear();
                bucket.tail.shrink_to(2 * PAGE_BYTES);
            }
        }
        bucket.tail.extend_from_slice(rest);
        Ok(())
    }

    fn write_tail(&self, bucket: &mut Bucket) -> io::Result<()> {
        match (bucket.chunks.last(), std::mem::take(&mut bucket.tail)) {
            (Some(&Chunk::File(extent, filled)), tail) if !tail.is_empty() => {
                self.scratch.write(extent, filled - tail.len(), &tail)
            }
            _ => Ok(()),
        }
    }

    /// Appends to a bucket in memory. The caller has taken the bytes from the budget.
    fn keep(&self, bucket: u8, records: Bytes) -> io::Result<()> {
        let bucket = &mut *self.bucket(bucket);
        self.write_tail(bucket)?;
        bucket.bytes += records.len() as u64;
        bucket.chunks.extend((!records.is_empty()).then_some(Chunk::Memory(records)));
        Ok(())
    }

    /// The bytes of a chunk, read into `buffer` if they are on disk.
    fn records<'a>(&self, chunk: &'a Chunk, buffer: &'a mut Vec<u8>) -> io::Result<&'a [u8]> {
        match *chunk {
            Chunk::Memory(ref bytes) => Ok(bytes),
            Chunk::File(extent, filled) => {
                buffer.resize(buffer.len().max(filled), 0);
                self.scratch.read(extent, 0, &mut buffer[..filled])?;
                Ok(&buffer[..filled])
            }
        }
    }

    fn free(&self, chunk: Chunk) {
        if let Chunk::File(extent, _) = chunk {
            self.scratch.release(extent);
        }
    }

    fn bucket(&self, bucket: u8) -> MutexGuard<'_, Bucket> {
        lock(&self.buckets[usize::from(bucket)])
    }

    /// Takes bytes from the memory budget, if it has enough left.
    fn take_memory(&self, bytes: usize) -> bool {
        self.memory_left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes)).is_ok()
    }
}

/// The size of a slab, which is one huge page. A writer flushes all its buffers when together they
/// would about fill a slab.
pub(super) const SLAB_BYTES: usize = 2 << 20;
/// A writer flushes this much early, so that the last record usually still fits the slab.
const MARGIN_BYTES: usize = 512;

/// Buffers one thread's records, so that they reach the buckets many at a time. The last of them
/// arrive only with [`Self::finish`].
pub struct SpillWriter<'a> {
    spill: &'a Spill,
    buffers: Box<[Vec<u8>; BUCKETS]>,
    bytes: usize,
}

impl SpillWriter<'_> {
    /// Adds one record to a bucket. `write` appends the record to the buffer that it is given.
    #[inline]
    pub fn push(&mut self, bucket: u8, write: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        let buffer = &mut self.buffers[usize::from(bucket)];
        let before = buffer.len();
        write(buffer);
        self.bytes += buffer.len() - before;
        if self.bytes > SLAB_BYTES - MARGIN_BYTES { self.flush() } else { Ok(()) }
    }

    /// Moves the records that are still buffered to their buckets.
    pub fn finish(self) -> io::Result<()> {
        let fits = self.spill.take_memory(self.bytes);
        (0..=u8::MAX).zip(*self.buffers).try_for_each(|(bucket, buffer)| match fits {
            true => self.spill.keep(bucket, buffer.into()),
            false => self.spill.extend(bucket, &buffer),
        })
    }

    /// Moves all buffers to their buckets: into one slab while the budget lasts, otherwise to disk.
    #[cold]
    fn flush(&mut self) -> io::Result<()> {
        let (spill, bytes) = (self.spill, std::mem::take(&mut self.bytes).max(SLAB_BYTES));
        let mut slab = spill.take_memory(bytes).then(|| self.copy_to_slab(bytes)).transpose()?;
        for (bucket, buffer) in (0..=u8::MAX).zip(self.buffers.iter_mut()) {
            match &mut slab {
                Some(slab) => spill.keep(bucket, slab.split_to(buffer.len()))?,
                None => spill.append(&mut spill.bucket(bucket), buffer)?,
            }
            buffer.clear();
            // A sorted list fills one buffer after the other, and each would keep its size.
            buffer.shrink_to(4 * SLAB_BYTES / BUCKETS);
        }
        Ok(())
    }

    fn copy_to_slab(&self, bytes: usize) -> io::Result<Bytes> {
        let (mut slab, mut start) = (table_memory(bytes)?, 0);
        for buffer in self.buffers.iter() {
            slab[start..][..buffer.len()].copy_from_slice(buffer);
            start += buffer.len();
        }
        Ok(Bytes::from_owner(slab))
    }
}

/// Reads a bucket as a stream, for a caller that follows many buckets at once. It frees each chunk
/// once that has been read.
pub struct BucketReader<'a> {
    spill: &'a Spill,
    chunks: VecDeque<Chunk>,
    /// The read position within the first chunk.
    position: usize,
}

impl Read for BucketReader<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let Some(chunk) = self.chunks.front() else { return Ok(0) };
        let (at, len) = (self.position, out.len().min(chunk.len() - self.position));
        let out = &mut out[..len];
        match chunk {
            Chunk::Memory(bytes) => out.copy_from_slice(&bytes[at..at + len]),
            Chunk::File(extent, _) => self.spill.scratch.read(*extent, at, out)?,
        }
        self.position += len;
        if let Some(chunk) = self.chunks.pop_front_if(|chunk| chunk.len() == self.position) {
            self.spill.free(chunk);
            self.position = 0;
        }
        Ok(len)
    }
}
