//! Formats that are read line by line.

mod directive;
mod dnset;
mod line;
mod logical;

use super::input::{Window, count_lines, to_text};
use super::regex::Table;
use super::sender::trim;
use super::{Cause, Fault, Format, Out, Sink};

pub struct Framer {
    window: Window,
    format: Format,
    next_line: u64,
    table: Table,
}

/// Whole lines, with what the lines before them left open.
pub struct Lines {
    bytes: Vec<u8>,
    format: Format,
    first_line: u64,
    table: Table,
}

impl Framer {
    pub fn new(window: Window, format: Format) -> Self {
        Self { window, format, next_line: 1, table: Table::new(format) }
    }

    pub fn next(&mut self) -> Result<Option<Lines>, Fault> {
        self.window.fill()?;
        let length = loop {
            let bytes = self.window.bytes();
            let cut = if self.window.at_end() { Some(bytes.len()) } else { logical::cut(bytes) };
            match cut {
                Some(0) => return Ok(None),
                Some(length) => break length,
                None => self.window.extend(self.next_line)?,
            }
        };
        let (format, first_line, table) = (self.format, self.next_line, self.table.clone());
        let bytes = self.window.take(length);
        self.next_line += count_lines(&bytes);
        if !self.window.at_end() && self.table.may_change(&bytes) {
            logical::for_each(&to_text(&bytes), first_line, |number, text, _| {
                self.table.read(&mut Out { number, text, sink: &mut |_, _| {} });
            });
        }
        Ok(Some(Lines { bytes, format, first_line, table }))
    }
}

impl Lines {
    pub fn parse(&self, sink: Sink) {
        let text = to_text(&self.bytes);
        if self.format == Format::Dnset {
            for (number, text) in (self.first_line..).zip(text.lines().map(trim)) {
                dnset::read(&mut Out { number, text, sink });
            }
            return;
        }
        let mut table = self.table.clone();
        logical::for_each(&text, self.first_line, |number, text, swallowed| {
            read(&mut table, self.format, &mut Out { number, text, sink });
            if let Some((number, text)) = swallowed {
                Out { number, text, sink }.problem(&Cause::Indented);
            }
        });
    }
}

pub fn parse_line(text: &str, sink: Sink) {
    let text = trim(text);
    if !(text.is_empty() || text.starts_with('#') || text.contains(['\n', '\r'])) {
        read(&mut Table::new(Format::Plain), Format::Plain, &mut Out { number: 1, text, sink });
    }
}

#[inline]
fn read(table: &mut Table, format: Format, out: &mut Out) {
    if !table.read(out)
        && let Err(cause) = line::read(format, out)
    {
        out.problem(&cause);
    }
}
