//! Tables, as spreadsheets and databases export them.

mod layout;
mod rows;

use std::sync::Arc;

use super::columns;
use super::input::{Window, count_lines};
use super::tail::Tail;
use super::{Cause, Fault, Out, Sink, row, text};
use crate::entry::Effect;
use crate::text::lossy;
use rows::{Row, Rows};

pub use layout::{Layout, Sample};

pub struct Framer {
    window: Window,
    layout: Arc<Layout>,
    next_line: u64,
}

/// Whole rows.
pub struct Part {
    bytes: Vec<u8>,
    layout: Arc<Layout>,
    first_line: u64,
}

impl Framer {
    pub fn new(window: Window, layout: Layout) -> Self {
        Self { window, layout: Arc::new(layout), next_line: 1 }
    }

    pub fn next(&mut self) -> Result<Option<Part>, Fault> {
        let (first_line, delimiter) = (self.next_line, self.layout.delimiter);
        let bytes = self.window.take_whole(first_line, |bytes, at_end| {
            let line_of = |at| first_line + count_lines(&bytes[..at]);
            rows::cut(bytes, delimiter, at_end).map_err(|at| Fault::OpenQuote(line_of(at)))
        })?;
        Ok(bytes.map(|bytes| {
            self.next_line += count_lines(&bytes);
            Part { bytes, layout: self.layout.clone(), first_line }
        }))
    }
}

impl Part {
    pub fn parse(&self, sink: Sink) {
        let text = lossy(&self.bytes);
        let mut rows = Rows::new(&text, self.layout.delimiter, self.first_line);
        while let Some(row) = rows.next() {
            let out = &mut Out::new(row.line, row.text, Default::default(), sink);
            if let Err(cause) = read(&row, &self.layout, out) {
                out.problem(&cause);
            }
        }
    }
}

#[inline]
fn read(row: &Row, layout: &Layout, out: &mut Out) -> Result<(), Cause> {
    if row.is_comment() {
        return Ok(());
    }
    let Some(column) = layout.sender else {
        return row.filled().try_for_each(|cell| row::emit(cell, Tail::of(Effect::Listed), out));
    };
    let cell = row.cell(column);
    let read = match row.line < layout.first_line {
        true => Err(Cause::AboveHeader),
        false => entries(row, cell, layout, out),
    };
    let is_title =
        || row.line < layout.first_line && !cell.contains('@') && !row::holds_sender(cell);
    match read {
        Err(_) if row.filled().next().is_none() => {}
        Err(_) if is_title() || layout.is_header(cell) || columns::is_sender_title(cell) => {
            out.skip("a title or header");
        }
        Err(_) if layout.is_one_column && row.line >= layout.first_line => {
            text::parse_line(cell, row.line, out.sink);
        }
        read => return read,
    }
    Ok(())
}

#[inline]
fn entries(row: &Row, sender: &str, layout: &Layout, out: &mut Out) -> Result<(), Cause> {
    let mut tail = Tail::of(Effect::Listed);
    for &(column, meaning) in &layout.others {
        row::add_cell(&mut tail, meaning, row.cell(column))?;
    }
    row::emit(sender, tail, out)
}
