//! Tables, as spreadsheets and databases export them.

mod sample;

use std::borrow::Cow;
use std::sync::Arc;

use data_encoding::HEXLOWER;

use super::cell::{self, Content};
use super::columns::{Meaning, is_same_title};
use super::input::{InputBuffer, count_lines};
use super::layout::{Layout, Platform};
use super::out::TABLE_TITLE;
use super::row::{self, Cells};
use super::tail::Tail;
use super::words::trim;
use super::{Cause, FileError, Out, Sink, text};
use crate::entry::Effect;
use crate::text::lossy;

pub use sample::Sample;

/// The syntax and layout of a CSV file, as its first rows show them.
pub struct Table {
    syntax: Syntax,
    /// The first line of data. What stands above it is a title or the header.
    first_line: u64,
    /// The number of cells in the header, or else in the narrowest row.
    width: usize,
    /// Set for a list of lines that was pasted into a spreadsheet.
    is_one_column: bool,
    /// If the layout has no columns, every cell is an entry.
    layout: Layout,
}

/// Cuts a table into batches of whole rows.
pub struct Framer {
    buffer: InputBuffer,
    table: Arc<Table>,
    next_line: u64,
}

/// A batch of whole rows.
pub struct Batch {
    bytes: Vec<u8>,
    table: Arc<Table>,
    first_line: u64,
}

impl Framer {
    pub fn new(buffer: InputBuffer, table: Table) -> Self {
        Self { buffer, table: Arc::new(table), next_line: 1 }
    }

    pub fn next_line(&self) -> u64 {
        self.next_line
    }

    /// Where in `end` the last row starts. See [`super::Reader::last_line`].
    pub fn last_line(&self, end: &[u8]) -> Option<usize> {
        let start = memchr::memrchr(b'\n', end).filter(|_| !self.buffer.at_end())? + 1;
        // With an odd number of quotes, the row has begun on an earlier line.
        memchr::memchr_iter(b'"', &end[start..]).count().is_multiple_of(2).then_some(start)
    }

    pub fn resume(&mut self, buffer: InputBuffer, line: u64) {
        (self.buffer, self.next_line) = (buffer, line);
    }

    pub fn next(&mut self) -> Result<Option<Batch>, FileError> {
        let (first_line, syntax) = (self.next_line, self.table.syntax);
        let bytes = self.buffer.take_whole(first_line, |bytes, at_end| {
            let line_of = |at| first_line + count_lines(&bytes[..at]);
            whole_rows(bytes, syntax, at_end).map_err(|at| FileError::OpenQuote(line_of(at)))
        })?;
        Ok(bytes.map(|bytes| {
            self.next_line += count_lines(&bytes);
            Batch { bytes, table: self.table.clone(), first_line }
        }))
    }
}

impl Batch {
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
        if row.is_comment() || row.is_decoration() {
            return Ok(());
        }
        if layout.meanings.is_empty() {
            return row.filled().try_for_each(|it| cell::emit(it, Tail::of(Effect::Listed), out));
        }
        if row.line < self.first_line || self.is_header(row) {
            let is_entry = |(&meaning, cell): (&Meaning, &str)| {
                matches!(meaning, Meaning::Entry(..)) && Content::of(cell).is_entry()
            };
            if layout.meanings.iter().zip(row.cells).any(is_entry) {
                return Err(Cause::AboveHeader);
            }
            out.skip(TABLE_TITLE);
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

    /// Whether a row repeats the header, as in exports that were joined into one file.
    #[inline]
    fn is_header(&self, row: &Row) -> bool {
        let mut pairs = self.layout.titles.iter().zip(row.cells).filter(|it| !it.0.is_empty());
        let is_same =
            |(title, cell): (&String, &str)| !cell.contains('@') && is_same_title(title, cell);
        pairs.next().is_some_and(is_same) && pairs.all(is_same)
    }

    /// Decodes a cell that psql has printed in hex: amavis keeps addresses in `bytea` columns.
    #[inline]
    fn decoded<'a>(&self, cell: &'a str) -> Cow<'a, str> {
        let is_amavis = self.layout.platform == Some(Platform::Amavis);
        let hex = is_amavis.then(|| cell.trim_ascii().strip_prefix("\\x")).flatten();
        let bytes = hex.and_then(|hex| HEXLOWER.decode(hex.as_bytes()).ok());
        bytes.map_or(cell.into(), |bytes| lossy(&bytes).into_owned().into())
    }
}

#[derive(Clone, Copy)]
struct Syntax {
    delimiter: u8,
    has_quotes: bool,
}

/// Reads rows, each with its line number.
struct Rows<'a> {
    text: &'a str,
    first_line: u64,
    reader: csv::Reader<&'a [u8]>,
    cells: csv::StringRecord,
}

struct Row<'a> {
    line: u64,
    /// The row as it is written.
    text: &'a str,
    cells: &'a csv::StringRecord,
}

impl<'a> Rows<'a> {
    fn new(text: &'a str, syntax: Syntax, first_line: u64) -> Self {
        let mut builder = csv::ReaderBuilder::new();
        builder
            .delimiter(syntax.delimiter)
            .quoting(syntax.has_quotes)
            .has_headers(false)
            .flexible(true);
        let reader = builder.from_reader(text.as_bytes());
        Self { text, first_line, reader, cells: csv::StringRecord::new() }
    }

    #[inline]
    fn next(&mut self) -> Option<Row<'_>> {
        let start = self.reader.position().clone();
        let has_row = self.reader.read_record(&mut self.cells);
        has_row.expect("text in memory, of any width, is readable").then_some(())?;
        // The reader's position stands before the empty lines that it passed over.
        let passed = &self.text[start.byte() as usize..self.reader.position().byte() as usize];
        let text = passed.trim_start_matches(['\r', '\n']);
        let empty_lines = passed[..passed.len() - text.len()].matches('\n').count() as u64;
        let line = self.first_line + start.line() - 1 + empty_lines;
        Some(Row { line, text: text.trim_ascii(), cells: &self.cells })
    }
}

impl<'a> Row<'a> {
    fn filled(&self) -> impl Iterator<Item = &'a str> {
        self.cells.iter().map(trim).filter(|cell| !cell.is_empty())
    }

    /// Whether the row starts with `#`, and not with a spreadsheet's error such as `#N/A`.
    fn is_comment(&self) -> bool {
        const SPREADSHEET_ERRORS: [&str; 6] = ["N/A", "REF!", "DIV/0!", "VALUE!", "NAME?", "NUM!"];
        let rest = self.text.strip_prefix('#');
        rest.is_some_and(|rest| !SPREADSHEET_ERRORS.iter().any(|error| rest.starts_with(error)))
    }

    /// Whether the row is empty, or is what mysql, psql and Markdown put around the rows: a rule,
    /// or `(2 rows)`.
    #[inline]
    fn is_decoration(&self) -> bool {
        let is_count = |text: &str| {
            let words = text.trim_start_matches('(').split_once(' ');
            words.is_some_and(|(number, rest)| {
                number.parse::<u64>().is_ok() && (text.starts_with('(') || rest.starts_with("row"))
            })
        };
        self.text.bytes().all(|byte| b"-+=:|,;\" \t".contains(&byte))
            || self.cells.len() == 1 && self.text.ends_with(')') && is_count(self.text)
    }
}

/// The length of the whole rows at the start of `bytes`. The error is the offset of a quote that
/// would swallow the rows after it.
fn whole_rows(bytes: &[u8], syntax: Syntax, at_end: bool) -> Result<Option<usize>, usize> {
    let ends_cell = |byte: &u8| [syntax.delimiter, b'\n', b'\r'].contains(byte);
    let mut quotes = memchr::memchr_iter(b'"', bytes).take_while(|_| syntax.has_quotes).peekable();
    let (mut whole, mut outside) = (None, 0..bytes.len());
    let last_row_end = |range: std::ops::Range<usize>| {
        memchr::memrchr(b'\n', &bytes[range.clone()]).map(|at| range.start + at + 1)
    };
    while let Some(open) = quotes.find(|&at| at == 0 || ends_cell(&bytes[at - 1])) {
        let close = loop {
            match quotes.next() {
                Some(at) if quotes.next_if_eq(&(at + 1)).is_some() => {}
                close => break close,
            }
        };
        let Some(close) = close else {
            outside.end = open;
            if at_end { return Err(open) } else { break }
        };
        if bytes[open..close].contains(&b'\n') {
            if !bytes.get(close + 1).is_none_or(ends_cell) {
                return Err(open);
            }
            whole = last_row_end(outside.start..open).or(whole);
            outside.start = close;
        }
    }
    Ok(if at_end { Some(bytes.len()) } else { last_row_end(outside).or(whole) })
}
