//! Writing the distinct lines.

use std::io::{self, Write};

use super::{Output, PIECE_BYTES};

pub struct Printer<'a> {
    output: &'a mut (dyn Write + Send),
    written: u64,
}

impl<'a> Printer<'a> {
    pub fn of(output: Output<'a>) -> Option<Self> {
        output.map(|output| Self { output, written: 0 })
    }

    /// The reader sees these bytes at once.
    pub fn print(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.written += bytes.len() as u64;
        self.output.write_all(bytes)?;
        self.output.flush()
    }

    /// Lets each write end at a multiple of [`PIECE_BYTES`].
    pub fn print_in_pieces(&mut self, bytes: &[u8]) -> io::Result<()> {
        let to_boundary = self.written.next_multiple_of(PIECE_BYTES as u64) - self.written;
        let (first, rest) = bytes.split_at(bytes.len().min(to_boundary as usize));
        [first].into_iter().chain(rest.chunks(PIECE_BYTES)).try_for_each(|piece| self.print(piece))
    }
}
