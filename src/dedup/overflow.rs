//! Lines that did not fit into memory: dealt onto piles, sifted there, and gathered in order.

use std::io;
use std::sync::mpsc;
use std::thread;

use super::block::Block;
use super::piles::{Dealer, Order, Piles, pile_of};
use super::printer::Printer;
use super::shelf::{Shelf, ShelfWriter};
use super::sift::sift;
use super::{Job, record};
use crate::memory::prefetch;

pub struct Overflow<'a> {
    job: &'a Job,
    piles: Piles,
    /// The lines to print, in the same piles, unless each is just its key and a line feed.
    texts: Option<Shelf>,
}

pub struct OverflowWriter<'a> {
    dealer: Dealer<'a>,
    texts: Option<ShelfWriter<'a>>,
    /// `None` until a line is put off.
    longest_key: Option<usize>,
}

impl OverflowWriter<'_> {
    /// Takes the lines of a block from `first` on. Blocks must come in order.
    pub fn put_off(&mut self, block: &Block, first: usize) -> io::Result<()> {
        let (keys, lines) = (block.text.keys(), &block.lines[first..]);
        let longest_key = lines.iter().map(|line| line.key.range().len()).max();
        self.longest_key = self.longest_key.max(longest_key);
        lines.iter().try_for_each(|line| self.dealer.deal(line.hash, &keys[line.key.range()]))?;
        let Some(texts) = &mut self.texts else { return Ok(()) };
        lines.iter().try_for_each(|line| {
            let text = &block.text.bytes[line.text.range()];
            texts.push(pile_of(line.hash), |out| record::push(out, text))
        })
    }
}

impl<'a> Overflow<'a> {
    pub fn new(job: &'a Job, will_print: bool) -> Self {
        let needs_texts = will_print && !job.comparison.is_bytewise();
        Self {
            job,
            piles: Piles::new(&job.temporary_dir, will_print),
            texts: needs_texts.then(|| Shelf::new(&job.temporary_dir)),
        }
    }

    pub fn writer(&self) -> OverflowWriter<'_> {
        let bytes = self.job.pile_buffer_bytes();
        OverflowWriter {
            dealer: self.piles.dealer(bytes),
            texts: self.texts.as_ref().map(|texts| texts.writer(bytes)),
            longest_key: None,
        }
    }

    /// Does the writing that [`OverflowWriter::put_off`] has left. Any thread may, at any time.
    pub fn write_waiting(&self) -> io::Result<()> {
        self.texts.iter().chain([&self.piles.keys]).try_for_each(Shelf::write_waiting)
    }

    /// Prints the distinct lines among those put off, and returns their number.
    pub fn resolve(&self, writer: OverflowWriter, printer: Option<Printer>) -> io::Result<u64> {
        let Some(longest_key) = writer.longest_key else { return Ok(0) };
        writer.dealer.finish()?;
        writer.texts.map_or(Ok(()), ShelfWriter::finish)?;
        let distinct = sift(self.job, &self.piles, longest_key)?;
        if let (Some(order), Some(printer)) = (&self.piles.order, printer) {
            self.print(order, printer)?;
        }
        Ok(distinct)
    }

    /// One thread gathers lines while another writes them.
    fn print(&self, order: &Order, mut printer: Printer) -> io::Result<()> {
        let (sender, batches) = mpsc::sync_channel(1);
        thread::scope(|scope| {
            let gatherer = scope.spawn(move || {
                self.gather(order, |batch| sender.send(batch).map_err(io::Error::other))
            });
            batches.into_iter().try_for_each(|batch| printer.print_in_pieces(&batch))?;
            gatherer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    fn gather(&self, order: &Order, send: impl Fn(Vec<u8>) -> io::Result<()>) -> io::Result<()> {
        let (buffer_bytes, batch_bytes) =
            (self.job.pile_buffer_bytes(), 4 * self.job.block_bytes());
        let mut piles = self.texts.as_ref().unwrap_or(&self.piles.keys).readers(buffer_bytes);
        let new_batch = || Vec::with_capacity(batch_bytes + batch_bytes / 8);
        let mut batch = new_batch();
        order.retrace(buffer_bytes / 4, |pile, is_first| {
            let pile = &mut piles[usize::from(pile)];
            let wanted = |piece: &[u8]| {
                if is_first {
                    batch.extend_from_slice(piece);
                }
            };
            record::read(pile, wanted)?;
            // No processor follows so many streams by itself.
            pile.buffer().get(64).inspect(|&ahead| prefetch(ahead));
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
