//! Tables, as spreadsheets and databases export them.

mod rows;
mod sample;

use std::borrow::Cow;
use std::sync::Arc;

use data_encoding::HEXLOWER;

use super::columns::{Meaning, is_same_title};
use super::input::{Window, count_lines};
use super::layout::{Layout, Platform};
use super::row::{self, Cells, Content};
use super::tail::Tail;
use super::{Cause, Fault, Out, Sink, text};
use crate::entry::Effect;
use crate::text::lossy;
use rows::{Row, Rows, Syntax};

pub use sample::Sample;

pub struct Table {
    syntax: Syntax,
    /// What stands above this line is a title or the header.
    first_line: u64,
    /// That of the header, or else of the narrowest row.
    width: usize,
    /// A list of lines that was pasted into a spreadsheet.
    is_one_column: bool,
    /// With no columns, every cell is an entry.
    layout: Layout,
}

pub struct Framer {
    window: Window,
    table: Arc<Table>,
    next_line: u64,
}

/// Whole rows.
pub struct Part {
    bytes: Vec<u8>,
    table: Arc<Table>,
    first_line: u64,
}

impl Framer {
    pub fn new(window: Window, table: Table) -> Self {
        Self { window, table: Arc::new(table), next_line: 1 }
    }

    pub fn next_line(&self) -> u64 {
        self.next_line
    }

    pub fn last_line(&self, end: &[u8]) -> Option<usize> {
        let start = memchr::memrchr(b'\n', end).filter(|_| !self.window.at_end())? + 1;
        // With an odd number of quotes, the row has begun on an earlier line.
        memchr::memchr_iter(b'"', &end[start..]).count().is_multiple_of(2).then_some(start)
    }

    pub fn resume(&mut self, window: Window, line: u64) {
        (self.window, self.next_line) = (window, line);
    }

    pub fn next(&mut self) -> Result<Option<Part>, Fault> {
        let (first_line, syntax) = (self.next_line, self.table.syntax);
        let bytes = self.window.take_whole(first_line, |bytes, at_end| {
            let line_of = |at| first_line + count_lines(&bytes[..at]);
            rows::cut(bytes, syntax, at_end).map_err(|at| Fault::OpenQuote(line_of(at)))
        })?;
        Ok(bytes.map(|bytes| {
            self.next_line += count_lines(&bytes);
            Part { bytes, table: self.table.clone(), first_line }
        }))
    }
}

impl Part {
    pub fn parse(&self, sink: Sink) {
        let text = lossy(&self.bytes);
        let mut rows = Rows::new(&text, self.table.syntax, self.first_line);
        while let Some(row) = rows.next() {
            let out = &mut self.table.layout.out(row.line, row.text, sink);
            if let Err(cause) = self.table.read(&row, out) {
                out.problem(&cause);
            }
        }
    }
}

impl Table {
    #[inline]
    fn read(&self, row: &Row, out: &mut Out) -> Result<(), Cause> {
        let layout = &self.layout;
        if row.is_comment() || row.is_frame() {
            return Ok(());
        }
        if layout.meanings.is_empty() {
            return row.filled().try_for_each(|it| row::emit(it, Tail::of(Effect::Listed), out));
        }
        if row.line < self.first_line || self.is_header(row) {
            let is_entry = |(&meaning, cell): (&Meaning, &str)| {
                matches!(meaning, Meaning::Entry(..)) && Content::of(cell).is_entry()
            };
            if layout.meanings.iter().zip(row.cells).any(is_entry) {
                return Err(Cause::AboveHeader);
            }
            out.skip("a title or header");
            return Ok(());
        }
        if layout.has_owners && row.cells.len() > self.width {
            return Err(Cause::ExtraCells);
        }
        let columns = layout.meanings.iter().zip(row.cells).filter(|it| *it.0 != Meaning::Remark);
        let cells: Cells = columns.map(|(&meaning, cell)| (meaning, self.decoded(cell))).collect();
        match row::read(&cells, layout, Effect::Listed, out) {
            Err(_) if self.is_one_column && !layout.has_owners => {
                text::read_alone(&mut layout.out(row.line, &row.cells[0], out.sink));
                Ok(())
            }
            read => read,
        }
    }

    /// Exports that were joined into one file repeat their header.
    #[inline]
    fn is_header(&self, row: &Row) -> bool {
        let mut pairs = self.layout.titles.iter().zip(row.cells).filter(|it| !it.0.is_empty());
        let is_same =
            |(title, cell): (&String, &str)| !cell.contains('@') && is_same_title(title, cell);
        pairs.next().is_some_and(is_same) && pairs.all(is_same)
    }

    /// amavis keeps addresses in `bytea` columns, which psql prints in hex.
    #[inline]
    fn decoded<'a>(&self, cell: &'a str) -> Cow<'a, str> {
        let is_amavis = self.layout.platform == Some(Platform::Amavis);
        let hex = is_amavis.then(|| cell.trim_ascii().strip_prefix("\\x")).flatten();
        let bytes = hex.and_then(|hex| HEXLOWER.decode(hex.as_bytes()).ok());
        bytes.map_or(cell.into(), |bytes| lossy(&bytes).into_owned().into())
    }
}
