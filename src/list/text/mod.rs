//! Formats that are read line by line.

mod directive;
mod dnset;
mod line;
mod logical;

use super::input::{Window, count_lines};
use super::regex::Table;
use super::words::{trim, with_plain_blanks};
use super::{Cause, Fault, Format, Out, Sink};
use crate::entry::FieldSet;
use crate::text::lossy;

pub struct Framer {
    window: Window,
    format: Format,
    fields: FieldSet,
    next_line: u64,
    table: Table,
}

/// Whole lines, with what the lines before them left open.
pub struct Lines {
    bytes: Vec<u8>,
    format: Format,
    fields: FieldSet,
    first_line: u64,
    table: Table,
}

impl Framer {
    pub fn new(window: Window, format: Format, fields: FieldSet) -> Self {
        Self { window, format, fields, next_line: 1, table: Table::new(format) }
    }

    pub fn next(&mut self) -> Result<Option<Lines>, Fault> {
        let (format, first_line, table) = (self.format, self.next_line, self.table.clone());
        let fields = self.fields;
        let Some(bytes) = self.window.take_whole(first_line, |bytes, at_end| {
            Ok(if at_end { Some(bytes.len()) } else { logical::cut(bytes) })
        })?
        else {
            return Ok(None);
        };
        self.next_line += count_lines(&bytes);
        if !self.window.at_end() && self.table.may_change(&bytes) {
            logical::for_each(&lossy(&bytes), first_line, |number, text, _| {
                self.table.read(&mut Out { number, text, fields, sink: &mut |_, _| {} });
            });
        }
        Ok(Some(Lines { bytes, format, fields, first_line, table }))
    }
}

impl Lines {
    pub fn parse(&self, sink: Sink) {
        let (text, fields) = (lossy(&self.bytes), self.fields);
        let text = with_plain_blanks(&text);
        if self.format == Format::Dnset {
            for (number, text) in (self.first_line..).zip(text.lines().map(trim)) {
                dnset::read(&mut Out { number, text, fields, sink });
            }
            return;
        }
        let mut table = self.table.clone();
        logical::for_each(&text, self.first_line, |number, text, swallowed| {
            read(&mut table, self.format, &mut Out { number, text, fields, sink });
            if let Some((number, text)) = swallowed {
                Out { number, text, fields, sink }.problem(&Cause::Indented);
            }
        });
    }
}

/// Reads a line that stands by itself.
#[inline]
pub fn parse_line(text: &str, number: u64, sink: Sink) {
    let text = with_plain_blanks(text);
    let out = &mut Out { number, text: trim(&text), fields: FieldSet::NONE, sink };
    if memchr::memchr2(b'\n', b'\r', out.text.as_bytes()).is_some() {
        out.problem(&Cause::LineBreak);
    } else if !(out.text.is_empty() || out.text.starts_with('#')) {
        read(&mut Table::new(Format::Plain), Format::Plain, out);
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
