//! One stream of bytes on disk for each pile, written in pieces of one size; see [`PAGE_BYTES`].
//!
//! Pieces are made in the order of the input, by one thread at a time. Writing them is the larger
//! part of the work, so they wait for any thread that has the time.

use std::io::{self, BufReader};
use std::path::Path;
use std::sync::Mutex;

use crate::parallel::lock;
use crate::spill::{BUCKETS, BucketReader, PAGE_BYTES, Spill};

pub struct Shelf {
    /// Whole once the writer has finished. Its chunks may end anywhere.
    pub spill: Spill,
    /// What comes next in each pile. It is written under this lock, which keeps the order.
    waiting: Box<[Mutex<Vec<u8>>; BUCKETS]>,
    piles_with_waiting: Mutex<Vec<u8>>,
    /// Buffers go round, since the allocator would keep some for each thread.
    spares: Mutex<Vec<Vec<u8>>>,
}

impl Shelf {
    pub fn new(dir: &Path) -> Self {
        let waiting = Box::new(std::array::from_fn(|_| Mutex::default()));
        Self {
            spill: Spill::new(dir, 0),
            waiting,
            piles_with_waiting: Mutex::default(),
            spares: Mutex::default(),
        }
    }

    /// A pile can have only one writer. Pieces are smaller if those of all piles together would
    /// take more than `buffer_bytes`.
    pub fn writer(&self, buffer_bytes: usize) -> ShelfWriter<'_> {
        let piece_bytes = 1 << (buffer_bytes / BUCKETS).clamp(1, PAGE_BYTES).ilog2();
        ShelfWriter {
            shelf: self,
            buffers: Box::new(std::array::from_fn(|_| {
                Vec::with_capacity(with_margin(piece_bytes))
            })),
            piece_bytes,
        }
    }

    /// One for each pile, sharing `buffer_bytes`.
    pub fn readers(&self, buffer_bytes: usize) -> Vec<BufReader<BucketReader<'_>>> {
        let reader =
            |pile| BufReader::with_capacity(buffer_bytes / BUCKETS + 1, self.spill.reader(pile));
        (0..=u8::MAX).map(reader).collect()
    }

    pub fn write_waiting(&self) -> io::Result<()> {
        std::iter::from_fn(|| lock(&self.piles_with_waiting).pop())
            .try_for_each(|pile| self.replace_waiting(pile, Vec::new()))
    }

    fn hand_in(&self, pile: u8, pieces: Vec<u8>) -> io::Result<()> {
        self.replace_waiting(pile, pieces)?;
        lock(&self.piles_with_waiting).push(pile);
        Ok(())
    }

    fn replace_waiting(&self, pile: u8, next: Vec<u8>) -> io::Result<()> {
        let mut waiting = lock(&self.waiting[usize::from(pile)]);
        let mut due = std::mem::replace(&mut *waiting, next);
        self.spill.extend(pile, &due)?;
        if (1..=2 * PAGE_BYTES).contains(&due.capacity()) {
            due.clear();
            lock(&self.spares).push(due);
        }
        Ok(())
    }
}

pub struct ShelfWriter<'a> {
    shelf: &'a Shelf,
    buffers: Box<[Vec<u8>; BUCKETS]>,
    piece_bytes: usize,
}

impl ShelfWriter<'_> {
    #[inline]
    pub fn push(&mut self, pile: u8, write: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        let buffer = &mut self.buffers[usize::from(pile)];
        write(buffer);
        if buffer.len() >= self.piece_bytes { self.cut(pile) } else { Ok(()) }
    }

    #[cold]
    fn cut(&mut self, pile: u8) -> io::Result<()> {
        let buffer = &mut self.buffers[usize::from(pile)];
        let mut rest = lock(&self.shelf.spares).pop().unwrap_or_default();
        rest.reserve(with_margin(self.piece_bytes));
        rest.extend(buffer.drain(buffer.len() - buffer.len() % self.piece_bytes..));
        self.shelf.hand_in(pile, std::mem::replace(buffer, rest))
    }

    pub fn finish(self) -> io::Result<()> {
        let mut rests = (0..=u8::MAX).zip(*self.buffers).filter(|(_, rest)| !rest.is_empty());
        rests.try_for_each(|(pile, rest)| self.shelf.hand_in(pile, rest))?;
        self.shelf.write_waiting()?;
        lock(&self.shelf.spares).clear();
        Ok(())
    }
}

/// Room for the usual record that runs over the end of a piece.
fn with_margin(piece_bytes: usize) -> usize {
    piece_bytes + piece_bytes / 16
}
