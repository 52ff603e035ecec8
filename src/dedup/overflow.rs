//! Lines that did not fit into memory. They are partitioned on disk, the first occurrences in each
//! partition are marked, and those are printed in input order.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc;
use std::{io, thread};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::block::{Block, Printer};
use super::job::Job;
use super::partitions::{Order, PartitionWriter, Partitions, partition_of};
use super::record;
use super::set::{BATCH, Insertion, Set};
use crate::memory::prefetch;
use crate::parallel;
use crate::spill::{BUCKETS, PageWriter, PagedSpill};

/// The lines that did not fit into memory.
pub struct Overflow<'a> {
    job: &'a Job,
    partitions: Partitions,
    /// The lines to print, partitioned like their keys. `None` if each line is just its key and a
    /// line feed.
    texts: Option<PagedSpill>,
}

/// Writes lines to an [`Overflow`], in input order.
pub struct OverflowWriter<'a> {
    keys: PartitionWriter<'a>,
    texts: Option<PageWriter<'a>>,
    /// The length of the longest key. `None` until a line has been written.
    longest_key: Option<usize>,
}

impl OverflowWriter<'_> {
    /// Writes a block's lines from `first` on. Blocks must come in order.
    pub fn push(&mut self, block: &Block, first: usize) -> io::Result<()> {
        let (keys, lines) = (block.text.keys(), &block.lines[first..]);
        let longest_key = lines.iter().map(|line| line.key.range().len()).max();
        self.longest_key = self.longest_key.max(longest_key);
        lines.iter().try_for_each(|line| self.keys.push(line.hash, &keys[line.key.range()]))?;
        let Some(texts) = &mut self.texts else { return Ok(()) };
        lines.iter().try_for_each(|line| {
            let text = &block.text.bytes[line.text.range()];
            texts.push(partition_of(line.hash), |out| record::push(out, text))
        })
    }
}

impl<'a> Overflow<'a> {
    pub fn new(job: &'a Job, will_print: bool) -> Self {
        let needs_texts = will_print && !job.comparison.is_bytewise();
        Self {
            job,
            partitions: Partitions::new(&job.temporary_dir, will_print),
            texts: needs_texts.then(|| PagedSpill::new(&job.temporary_dir)),
        }
    }

    pub fn writer(&self) -> OverflowWriter<'_> {
        let bytes = self.job.partition_buffer_bytes();
        OverflowWriter {
            keys: self.partitions.writer(bytes),
            texts: self.texts.as_ref().map(|texts| texts.writer(bytes)),
            longest_key: None,
        }
    }

    /// Writes the pages that [`OverflowWriter::push`] has queued. Any thread may call it at any
    /// time.
    pub fn write_queued(&self) -> io::Result<()> {
        self.texts.iter().chain([&self.partitions.keys]).try_for_each(PagedSpill::write_queued)
    }

    /// Prints the distinct lines among those on disk, and returns their number.
    pub fn resolve(&self, writer: OverflowWriter, printer: Option<Printer>) -> io::Result<u64> {
        let Some(longest_key) = writer.longest_key else { return Ok(0) };
        writer.keys.finish()?;
        writer.texts.map_or(Ok(()), PageWriter::finish)?;
        let distinct = mark_all(self.job, &self.partitions, longest_key)?;
        if let (Some(order), Some(printer)) = (&self.partitions.order, printer) {
            self.print(order, printer)?;
        }
        Ok(distinct)
    }

    /// Prints the marked lines: one thread gathers them while this one writes.
    fn print(&self, order: &Order, mut printer: Printer) -> io::Result<()> {
        let (sender, batches) = mpsc::sync_channel(1);
        thread::scope(|scope| {
            let gatherer = scope.spawn(move || {
                self.gather(order, |batch| sender.send(batch).map_err(io::Error::other))
            });
            batches.into_iter().try_for_each(|batch| printer.print_pages(&batch))?;
            gatherer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// Reads the partitions in input order, and sends the first occurrences in batches.
    fn gather(&self, order: &Order, send: impl Fn(Vec<u8>) -> io::Result<()>) -> io::Result<()> {
        let (buffer_bytes, batch_bytes) =
            (self.job.partition_buffer_bytes(), 4 * self.job.block_bytes());
        let mut partitions =
            self.texts.as_ref().unwrap_or(&self.partitions.keys).readers(buffer_bytes);
        let new_batch = || Vec::with_capacity(batch_bytes + batch_bytes / 8);
        let mut batch = new_batch();
        order.replay(buffer_bytes / 4, |partition, is_first| {
            let partition = &mut partitions[usize::from(partition)];
            let wanted = |piece: &[u8]| {
                if is_first {
                    batch.extend_from_slice(piece);
                }
            };
            record::read(partition, wanted)?;
            // The processor's own prefetcher cannot follow 256 streams.
            partition.buffer().get(64).inspect(|&ahead| prefetch(ahead));
            if is_first && self.texts.is_none() {
                batch.push(b'\n');
            }
            if batch.len() >= batch_bytes {
                send(std::mem::replace(&mut batch, new_batch()))?;
            }
            Ok(())
        })?;
        send(batch)
    }
}

/// Finds the first occurrences in all partitions, marks them if the order is kept, and returns the
/// number of distinct keys.
fn mark_all(job: &Job, partitions: &Partitions, longest_key: usize) -> io::Result<u64> {
    // A quarter is left for reading. Outside its set, a thread holds a long key up to three times:
    // as read, as joined, and as written again.
    let memory = job.set_bytes() / 4 * 3;
    let threads = (memory / (5 * longest_key + 1)).clamp(1, job.threads.max(1));
    let set_bytes = (memory / threads).saturating_sub(3 * longest_key);
    let marker = Marker { job, set_bytes, longest_key };
    let distinct = AtomicU64::new(0);
    parallel::for_each(threads, BUCKETS, |spare, partition| {
        distinct.fetch_add(marker.mark(spare, partitions, partition as u8)?, Relaxed);
        io::Result::Ok(())
    })?;
    Ok(distinct.into_inner())
}

/// Finds the first occurrences in one partition, and splits one that is too large for a set.
struct Marker<'a> {
    job: &'a Job,
    set_bytes: usize,
    longest_key: usize,
}

impl Marker<'_> {
    /// Marks a partition and returns its number of distinct keys. `spare` carries a set from one
    /// partition to the next, which is likely to be as large.
    fn mark(
        &self,
        spare: &mut Option<Set>,
        partitions: &Partitions,
        partition: u8,
    ) -> io::Result<u64> {
        if partitions.keys.is_empty(partition) {
            return Ok(0);
        }
        let mut set = match spare.take() {
            Some(set) => set,
            None => Set::new(self.set_bytes, self.longest_key)?,
        };
        if !mark_in_memory(&mut set, partitions, partition)? {
            drop(set);
            return self.split(spare, partitions, partition);
        }
        let distinct = set.len() as u64;
        *spare = Some(set.emptied()?);
        Ok(distinct)
    }

    /// Splits a partition into 256 smaller ones under a new hash, marks those, and merges their
    /// marks into its own.
    fn split(
        &self,
        spare: &mut Option<Set>,
        partitions: &Partitions,
        partition: u8,
    ) -> io::Result<u64> {
        let smaller = Partitions::new(&self.job.temporary_dir, partitions.order.is_some());
        let buffer_bytes = self.set_bytes / 8;
        let mut writer = smaller.writer(buffer_bytes);
        let seed = fastrand::u64(..);
        partitions.scan(partition, |keys| {
            hashed(keys, seed).try_for_each(|(hash, key)| writer.push(hash, key))?;
            smaller.keys.write_queued()
        })?;
        writer.finish()?;
        let distinct = (0..=u8::MAX).map(|partition| self.mark(spare, &smaller, partition));
        let distinct = distinct.sum::<io::Result<u64>>()?;

        if let (Some(order), Some(smaller)) = (&partitions.order, &smaller.order) {
            // Discard the marks of the failed attempt in memory.
            order.marks.clear(partition)?;
            let mut marks = order.marks.writer(usize::MAX);
            smaller.replay(buffer_bytes, |_, is_first| {
                marks.push(partition, |out| out.push(u8::from(is_first)))
            })?;
            marks.finish()?;
        }
        Ok(distinct)
    }
}

/// Marks a partition with the help of the set. Returns false if the set could not take every key.
fn mark_in_memory(set: &mut Set, partitions: &Partitions, partition: u8) -> io::Result<bool> {
    let seed = fastrand::u64(..);
    let (mut marks, mut fits) = (Vec::new(), true);
    partitions.scan(partition, |keys| {
        let (mut keys, mut batch) = (hashed(keys, seed).peekable(), Vec::with_capacity(BATCH));
        marks.clear();
        while fits && keys.peek().is_some() {
            batch.clear();
            batch.extend(keys.by_ref().take(BATCH));
            set.reserve_batch()?;
            let starts = set.prefetch_batch(batch.iter().map(|&(hash, _)| hash));
            marks.extend(batch.iter().zip(starts).map(|(&(hash, key), start)| {
                let insertion = set.insert(start, hash, key);
                fits &= insertion != Insertion::Refused;
                u8::from(insertion == Insertion::New)
            }));
        }
        partitions.order.as_ref().map_or(Ok(()), |order| order.marks.extend(partition, &marks))
    })?;
    Ok(fits)
}

/// Hashes keys anew. A new seed spreads the keys that the last one put together.
#[inline]
fn hashed<'a>(
    keys: impl Iterator<Item = &'a [u8]>,
    seed: u64,
) -> impl Iterator<Item = (u64, &'a [u8])> {
    keys.map(move |key| (xxh3_64_with_seed(key, seed), key))
}
