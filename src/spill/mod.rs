//! Records split into 256 buckets, kept in memory up to a budget and on disk beyond it.
//!
//! Records are opaque: the caller frames them. Within a bucket, one writer's records keep their
//! order.

mod reader;
mod scratch;
#[cfg(test)]
mod tests;
mod writer;

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

use bytes::Bytes;

pub use reader::BucketReader;
use scratch::{Scratch, Stretch};
pub use writer::SpillWriter;

use crate::parallel::lock;

pub const BUCKETS: usize = 256;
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

/// Whole records.
enum Chunk {
    Memory(Bytes),
    /// And how much of it is filled.
    File(Stretch, usize),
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
    /// Nothing is created in `dir` until the budget is used up, and nothing there ever has a name.
    pub fn new(dir: &Path, memory_budget: usize) -> Self {
        Self {
            buckets: Box::new(std::array::from_fn(|_| Mutex::default())),
            memory_left: AtomicUsize::new(memory_budget),
            scratch: Scratch::new(dir),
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

    /// Writes whole records to the disk, for a caller that has gathered them itself.
    pub fn extend(&self, bucket: u8, records: &[u8]) -> io::Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        let mut bucket = self.bucket(bucket);
        let (stretch, filled) = match bucket.chunks.last() {
            Some(&Chunk::File(last, filled)) if last.capacity - filled >= records.len() => {
                bucket.chunks.pop();
                (last, filled)
            }
            _ => (self.scratch.reserve(records.len().next_multiple_of(STRETCH_BYTES)), 0),
        };
        self.scratch.write(stretch, filled, records)?;
        bucket.chunks.push(Chunk::File(stretch, filled + records.len()));
        bucket.bytes += records.len() as u64;
        Ok(())
    }

    fn keep(&self, bucket: u8, records: Bytes) {
        let mut bucket = self.bucket(bucket);
        bucket.bytes += records.len() as u64;
        bucket.chunks.extend((!records.is_empty()).then_some(Chunk::Memory(records)));
    }

    fn records<'a>(&self, chunk: &'a Chunk, buffer: &'a mut Vec<u8>) -> io::Result<&'a [u8]> {
        match *chunk {
            Chunk::Memory(ref bytes) => Ok(bytes),
            Chunk::File(stretch, filled) => {
                buffer.resize(buffer.len().max(filled), 0);
                self.scratch.read(stretch, 0, &mut buffer[..filled])?;
                Ok(&buffer[..filled])
            }
        }
    }

    fn free(&self, chunk: Chunk) {
        if let Chunk::File(stretch, _) = chunk {
            self.scratch.release(stretch);
        }
    }

    fn bucket(&self, bucket: u8) -> MutexGuard<'_, Bucket> {
        lock(&self.buckets[usize::from(bucket)])
    }

    fn take_memory(&self, bytes: usize) -> bool {
        self.memory_left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes)).is_ok()
    }
}
