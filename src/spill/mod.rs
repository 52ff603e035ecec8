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
/// Temporary files, and the output made from them, are written in aligned pieces of this size. Each
/// is one allocation in the page cache, so the output takes over the memory that the others give up.
/// In a virtual machine, fresh memory can cost more than all the other work.
pub const PIECE_BYTES: usize = 32 << 10;
/// A bucket takes the file in stretches this long, each read and freed by one call.
const STRETCH_BYTES: usize = 1 << 20;

/// Cuts bytes that are to be written at `offset` wherever a piece ends.
pub fn pieces(offset: u64, bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let to_piece_end = offset.next_multiple_of(PIECE_BYTES as u64) - offset;
    let (first, rest) = bytes.split_at(bytes.len().min(to_piece_end as usize));
    [first].into_iter().filter(|first| !first.is_empty()).chain(rest.chunks(PIECE_BYTES))
}

pub struct Spill {
    buckets: Box<[Mutex<Bucket>; BUCKETS]>,
    memory_left: AtomicUsize,
    scratch: Scratch,
}

#[derive(Default)]
struct Bucket {
    chunks: Vec<Chunk>,
    bytes: u64,
    /// The end of the last chunk, not yet written because it is less than a piece.
    tail: Vec<u8>,
}

/// What one hand-over brought is never split between two chunks.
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

    /// Hands over a bucket in chunks, and frees each after use. They hold whole records unless
    /// [`Self::extend`] was given parts of them.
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

    /// Writes to the disk what a caller has gathered itself. One that cuts its records apart must
    /// join them when it reads.
    pub fn extend(&self, bucket: u8, records: &[u8]) -> io::Result<()> {
        let bucket = &mut *self.bucket(bucket);
        self.append(bucket, records)?;
        self.write_tail(bucket)
    }

    /// Writes whole pieces, and keeps the rest as the tail.
    fn append(&self, bucket: &mut Bucket, mut records: &[u8]) -> io::Result<()> {
        let has_room = |last: &Chunk| matches!(last, Chunk::File(stretch, filled) if stretch.capacity - filled >= records.len());
        if !records.is_empty() && !bucket.chunks.last().is_some_and(has_room) {
            self.write_tail(bucket)?;
            let capacity = records.len().next_multiple_of(STRETCH_BYTES);
            bucket.chunks.push(Chunk::File(self.scratch.reserve(capacity), 0));
        }
        let Some(Chunk::File(stretch, filled)) = bucket.chunks.last_mut() else { return Ok(()) };
        let written = *filled - bucket.tail.len();
        *filled += records.len();
        bucket.bytes += records.len() as u64;
        if let Some(head) =
            records.len().checked_sub(*filled % PIECE_BYTES).filter(|&head| head > 0)
        {
            let head = records.split_off(..head).expect("it is a part of them");
            if bucket.tail.is_empty() {
                self.scratch.write(*stretch, written, head)?;
            } else {
                bucket.tail.extend_from_slice(head);
                self.scratch.write(*stretch, written, &bucket.tail)?;
                bucket.tail.clear();
                bucket.tail.shrink_to(2 * PIECE_BYTES);
            }
        }
        bucket.tail.extend_from_slice(records);
        Ok(())
    }

    fn write_tail(&self, bucket: &mut Bucket) -> io::Result<()> {
        match (bucket.chunks.last(), std::mem::take(&mut bucket.tail)) {
            (Some(&Chunk::File(stretch, filled)), tail) if !tail.is_empty() => {
                self.scratch.write(stretch, filled - tail.len(), &tail)
            }
            _ => Ok(()),
        }
    }

    fn keep(&self, bucket: u8, records: Bytes) -> io::Result<()> {
        let bucket = &mut *self.bucket(bucket);
        self.write_tail(bucket)?;
        bucket.bytes += records.len() as u64;
        bucket.chunks.extend((!records.is_empty()).then_some(Chunk::Memory(records)));
        Ok(())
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
