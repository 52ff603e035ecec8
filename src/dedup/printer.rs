//! Writing the distinct lines.

use std::io::{self, Write};

use super::Output;
use crate::spill::pages;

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

    /// In writes that suit the page cache.
    pub fn print_in_pieces(&mut self, bytes: &[u8]) -> io::Result<()> {
        pages(self.written, bytes).try_for_each(|page| self.print(page))
    }
}
