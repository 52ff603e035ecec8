//! Gathering one thread's records, so that they reach the buckets many at a time.

use std::io;

use bytes::Bytes;

use super::{BUCKETS, Spill};
use crate::memory::table_memory;

/// One huge page. All buffers together are handed over when they would about fill one.
pub(super) const SLAB_BYTES: usize = 2 << 20;
/// Room for the usual last record.
const MARGIN_BYTES: usize = 512;

/// Records that were pushed are only sure to reach their buckets through [`Self::finish`].
pub struct SpillWriter<'a> {
    spill: &'a Spill,
    buffers: Box<[Vec<u8>; BUCKETS]>,
    bytes: usize,
}

impl Spill {
    /// One for each thread.
    pub fn writer(&self) -> SpillWriter<'_> {
        SpillWriter { spill: self, buffers: Box::new([const { Vec::new() }; BUCKETS]), bytes: 0 }
    }
}

impl SpillWriter<'_> {
    /// Has `write` append one record to the buffer that it is given.
    #[inline]
    pub fn push(&mut self, bucket: u8, write: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        let buffer = &mut self.buffers[usize::from(bucket)];
        let before = buffer.len();
        write(buffer);
        self.bytes += buffer.len() - before;
        if self.bytes > SLAB_BYTES - MARGIN_BYTES { self.hand_over() } else { Ok(()) }
    }

    pub fn finish(self) -> io::Result<()> {
        let fits = self.spill.take_memory(self.bytes);
        (0..=u8::MAX).zip(*self.buffers).try_for_each(|(bucket, buffer)| match fits {
            true => self.spill.keep(bucket, buffer.into()),
            false => self.spill.extend(bucket, &buffer),
        })
    }

    #[cold]
    fn hand_over(&mut self) -> io::Result<()> {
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
