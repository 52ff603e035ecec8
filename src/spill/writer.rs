//! Gathering one thread's records, so that they reach the buckets many at a time.

use std::io;

use bytes::Bytes;

use super::{BUCKETS, Spill};
use crate::memory::table_memory;

/// One huge page. While the budget lasts, all buffers together go into one of these at a time.
pub(super) const SLAB_BYTES: usize = 2 << 20;
/// After that, each buffer goes to the disk when it holds this much.
const BUFFER_BYTES: usize = 32 << 10;
/// Both happen this much sooner, so that the usual record still fits.
const MARGIN_BYTES: usize = 512;

/// Records that were pushed are only sure to reach their buckets through [`Self::finish`].
pub struct SpillWriter<'a> {
    spill: &'a Spill,
    buffers: Box<[Vec<u8>; BUCKETS]>,
    /// What the buffers hold, if a slab has been granted for them.
    slab_bytes: Option<usize>,
}

impl Spill {
    /// One for each thread.
    pub fn writer(&self) -> SpillWriter<'_> {
        let buffers = Box::new([const { Vec::new() }; BUCKETS]);
        SpillWriter { spill: self, buffers, slab_bytes: self.take_memory(SLAB_BYTES).then_some(0) }
    }
}

impl SpillWriter<'_> {
    /// Has `write` append one record to the buffer that it is given.
    #[inline]
    pub fn push(&mut self, bucket: u8, write: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        let buffer = &mut self.buffers[usize::from(bucket)];
        let before = buffer.len();
        write(buffer);
        match &mut self.slab_bytes {
            Some(total) => {
                *total += buffer.len() - before;
                let total = *total;
                if total > SLAB_BYTES - MARGIN_BYTES { self.fill_slab(total) } else { Ok(()) }
            }
            None if buffer.len() > BUFFER_BYTES - MARGIN_BYTES => self.write_out(bucket),
            None => Ok(()),
        }
    }

    pub fn finish(self) -> io::Result<()> {
        for (bucket, buffer) in (0..=u8::MAX).zip(*self.buffers) {
            match self.slab_bytes {
                Some(_) => self.spill.keep(bucket, buffer.into()),
                None => self.spill.extend(bucket, &buffer)?,
            }
        }
        Ok(())
    }

    #[cold]
    fn fill_slab(&mut self, total: usize) -> io::Result<()> {
        let (mut slab, mut start) = (table_memory(total.max(SLAB_BYTES))?, 0);
        for buffer in self.buffers.iter() {
            slab[start..][..buffer.len()].copy_from_slice(buffer);
            start += buffer.len();
        }
        let mut slab = Bytes::from_owner(slab);
        for (bucket, buffer) in (0..=u8::MAX).zip(self.buffers.iter_mut()) {
            self.spill.keep(bucket, slab.split_to(buffer.len()));
            empty(buffer);
        }
        self.slab_bytes = self.spill.take_memory(total.max(SLAB_BYTES)).then_some(0);
        Ok(())
    }

    #[cold]
    fn write_out(&mut self, bucket: u8) -> io::Result<()> {
        let buffer = &mut self.buffers[usize::from(bucket)];
        self.spill.extend(bucket, buffer)?;
        empty(buffer);
        Ok(())
    }
}

/// A sorted list fills one buffer after the other, and each would keep its size.
fn empty(buffer: &mut Vec<u8>) {
    buffer.clear();
    buffer.shrink_to(BUFFER_BYTES);
}
