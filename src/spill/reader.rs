//! Reading a bucket as a stream, for a caller that follows many buckets at once.

use std::collections::VecDeque;
use std::io::{self, Read};

use super::{Chunk, Spill};

/// Frees each chunk once it has been read.
pub struct BucketReader<'a> {
    spill: &'a Spill,
    chunks: VecDeque<Chunk>,
    /// Within the first chunk.
    position: usize,
}

impl Spill {
    /// Takes what is in a bucket now.
    pub fn reader(&self, bucket: u8) -> BucketReader<'_> {
        let chunks = std::mem::take(&mut *self.bucket(bucket)).chunks.into();
        BucketReader { spill: self, chunks, position: 0 }
    }
}

impl Read for BucketReader<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let Some(chunk) = self.chunks.front() else { return Ok(0) };
        let (at, len) = (self.position, out.len().min(chunk.len() - self.position));
        let out = &mut out[..len];
        match chunk {
            Chunk::Memory(bytes) => out.copy_from_slice(&bytes[at..at + len]),
            Chunk::File(stretch, _) => self.spill.scratch.read(*stretch, at, out)?,
        }
        self.position += len;
        if let Some(chunk) = self.chunks.pop_front_if(|chunk| chunk.len() == self.position) {
            self.spill.free(chunk);
            self.position = 0;
        }
        Ok(len)
    }
}
