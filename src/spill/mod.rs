//! Records split into 256 buckets, kept in memory up to a budget and on disk beyond it.
//!
//! Records are opaque: the caller frames them. Within a bucket, one writer's records keep their
//! order.

mod reader;
mod scratch;
#[cfg(test)]
mod tests;

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

use memmap2::{MmapMut, MmapOptions};

pub use reader::BucketReader;
use scratch::{Scratch, Stretch};

use crate::parallel::lock;

pub const BUCKETS: usize = 256;
/// The most that one writer holds outside the budget, unless single records are larger.
pub const WRITER_BYTES: usize = BUCKETS * BUFFER_BYTES;

const BUFFER_BYTES: usize = 32 << 10;
const MIN_MAP_BYTES: usize = 4 * BUFFER_BYTES;
/// A bucket takes the file in stretches this long, each read and freed by one call.
const STRETCH_BYTES: usize = 1 << 20;

pub struct Spill {
    buckets: Box<[Mutex<Bucket>; BUCKETS]>,
    memory_left: AtomicUsize,
    scratch: Scratch,
}

#[derive(Default)]
struct Bucket {
    chunks: Vec<Chunk>,
    bytes: u64,
}

/// Whole records in the first `len` bytes of a place.
struct Chunk {
    place: Place,
    len: usize,
}

enum Place {
    /// The last buffer of a writer, taken as it is, so that small inputs cost no system call.
    Heap(Vec<u8>),
    /// A map goes back to the system when it is dropped; the heap may not.
    Map(MmapMut),
    File(Stretch),
}

impl Place {
    fn capacity(&self) -> usize {
        match self {
            Self::Heap(bytes) => bytes.len(),
            Self::Map(map) => map.len(),
            Self::File(stretch) => stretch.capacity,
        }
    }
}

impl Spill {
    /// Nothing is created in `dir` until the budget is used up, and nothing there ever has a name.
    pub fn new(dir: &Path, memory_budget: usize) -> Self {
        Self {
            buckets: Box::new(std::array::from_fn(|_| Mutex::default())),
            memory_left: AtomicUsize::new(memory_budget),
            scratch: Scratch::new(dir),
        }
    }

    /// One for each thread.
    pub fn writer(&self) -> SpillWriter<'_> {
        self.writer_within(WRITER_BYTES)
    }

    /// A writer with smaller buffers, for when [`WRITER_BYTES`] is too much.
    pub fn writer_within(&self, bytes: usize) -> SpillWriter<'_> {
        let buffer_bytes = (bytes / BUCKETS).min(BUFFER_BYTES);
        SpillWriter {
            spill: self,
            buffers: Box::new([const { Vec::new() }; BUCKETS]),
            buffer_bytes,
            // A little early, so that the usual record never makes a buffer grow.
            flush_bytes: buffer_bytes - buffer_bytes / 64,
        }
    }

    /// The bytes that finished writers have put into a bucket, until it is drained.
    pub fn bucket_bytes(&self, bucket: u8) -> u64 {
        self.bucket(bucket).bytes
    }

    /// Hands over a bucket in chunks of whole records, and frees each after use.
    pub fn drain(
        &self,
        bucket: u8,
        mut each: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let chunks = std::mem::take(&mut *self.bucket(bucket)).chunks;
        let mut buffer = Vec::new();
        for chunk in chunks {
            each(self.records(&chunk, &mut buffer)?)?;
            self.free(chunk);
        }
        Ok(())
    }

    /// Like [`Self::drain`], but the bucket keeps its records. It is locked meanwhile.
    pub fn scan(
        &self,
        bucket: u8,
        mut each: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut buffer = Vec::new();
        self.bucket(bucket)
            .chunks
            .iter()
            .try_for_each(|chunk| each(self.records(chunk, &mut buffer)?))
    }

    /// Adds whole records at once, for a caller that has gathered them itself.
    pub fn extend(&self, bucket: u8, records: &[u8]) -> io::Result<()> {
        if records.is_empty() { Ok(()) } else { self.append(&mut self.bucket(bucket), records) }
    }

    fn records<'a>(&self, chunk: &'a Chunk, buffer: &'a mut Vec<u8>) -> io::Result<&'a [u8]> {
        match &chunk.place {
            Place::Heap(bytes) => Ok(bytes),
            Place::Map(map) => Ok(&map[..chunk.len]),
            Place::File(stretch) => {
                buffer.resize(buffer.len().max(chunk.len), 0);
                self.scratch.read(*stretch, 0, &mut buffer[..chunk.len])?;
                Ok(&buffer[..chunk.len])
            }
        }
    }

    fn free(&self, chunk: Chunk) {
        match chunk.place {
            Place::File(stretch) => self.scratch.release(stretch),
            in_memory => _ = self.memory_left.fetch_add(in_memory.capacity(), Relaxed),
        }
    }

    fn bucket(&self, bucket: u8) -> MutexGuard<'_, Bucket> {
        lock(&self.buckets[usize::from(bucket)])
    }

    fn take_memory(&self, bytes: usize) -> bool {
        self.memory_left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes)).is_ok()
    }

    fn append(&self, bucket: &mut Bucket, records: &[u8]) -> io::Result<()> {
        if !bucket.has_room_for(records.len()) {
            // Growing by an eighth bounds both the unused room and the number of maps.
            let map_bytes = (bucket.bytes as usize / 8).max(MIN_MAP_BYTES).max(records.len());
            let place = if self.take_memory(map_bytes) {
                Place::Map(MmapOptions::new().len(map_bytes).populate().map_anon()?)
            } else {
                Place::File(self.scratch.reserve(records.len().next_multiple_of(STRETCH_BYTES)))
            };
            bucket.chunks.push(Chunk { place, len: 0 });
        }
        let Chunk { place, len } = bucket.chunks.last_mut().expect("a chunk has room");
        match place {
            Place::Heap(_) => unreachable!("a buffer is taken full"),
            Place::Map(map) => map[*len..][..records.len()].copy_from_slice(records),
            Place::File(stretch) => self.scratch.write(*stretch, *len, records)?,
        }
        *len += records.len();
        bucket.bytes += records.len() as u64;
        Ok(())
    }
}

impl Bucket {
    fn has_room_for(&self, bytes: usize) -> bool {
        self.chunks.last().is_some_and(|chunk| chunk.place.capacity() - chunk.len >= bytes)
    }
}

/// Records that were pushed are only sure to reach their buckets through [`Self::finish`].
pub struct SpillWriter<'a> {
    spill: &'a Spill,
    buffers: Box<[Vec<u8>; BUCKETS]>,
    buffer_bytes: usize,
    flush_bytes: usize,
}

impl SpillWriter<'_> {
    /// Has `write` append one record to the buffer that it is given.
    #[inline]
    pub fn push(&mut self, bucket: u8, write: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        let buffer = &mut self.buffers[usize::from(bucket)];
        write(buffer);
        if buffer.len() >= self.flush_bytes { self.flush(bucket) } else { Ok(()) }
    }

    pub fn finish(self) -> io::Result<()> {
        for (number, mut buffer) in (0..=u8::MAX).zip(*self.buffers) {
            let len = buffer.len();
            if len == 0 {
                continue;
            }
            let mut bucket = self.spill.bucket(number);
            if bucket.bytes < BUFFER_BYTES as u64 && self.spill.take_memory(len) {
                buffer.shrink_to_fit();
                bucket.chunks.push(Chunk { place: Place::Heap(buffer), len });
                bucket.bytes += len as u64;
            } else {
                self.spill.append(&mut bucket, &buffer)?;
            }
        }
        Ok(())
    }

    #[cold]
    fn flush(&mut self, bucket: u8) -> io::Result<()> {
        let buffer = &mut self.buffers[usize::from(bucket)];
        self.spill.append(&mut self.spill.bucket(bucket), buffer)?;
        buffer.clear();
        buffer.shrink_to(self.buffer_bytes);
        Ok(())
    }
}
