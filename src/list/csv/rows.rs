//! Where rows begin and end.

use crate::list::words::trim;

#[derive(Clone, Copy)]
pub struct Syntax {
    pub delimiter: u8,
    pub has_quotes: bool,
}

pub struct Rows<'a> {
    text: &'a str,
    first_line: u64,
    reader: csv::Reader<&'a [u8]>,
    cells: csv::StringRecord,
}

pub struct Row<'a> {
    pub line: u64,
    /// As it is written.
    pub text: &'a str,
    pub cells: &'a csv::StringRecord,
}

impl<'a> Rows<'a> {
    pub fn new(text: &'a str, syntax: Syntax, first_line: u64) -> Self {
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
    pub fn next(&mut self) -> Option<Row<'_>> {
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
    pub fn filled(&self) -> impl Iterator<Item = &'a str> {
        self.cells.iter().map(trim).filter(|cell| !cell.is_empty())
    }

    pub fn is_comment(&self) -> bool {
        const SPREADSHEET_ERRORS: [&str; 6] = ["N/A", "REF!", "DIV/0!", "VALUE!", "NAME?", "NUM!"];
        let rest = self.text.strip_prefix('#');
        rest.is_some_and(|rest| !SPREADSHEET_ERRORS.iter().any(|error| rest.starts_with(error)))
    }

    /// An empty row, or what mysql, psql and Markdown put around the rows: rules and `(2 rows)`.
    #[inline]
    pub fn is_frame(&self) -> bool {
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

/// The length of the whole rows at the start of `bytes`. The error is the place of a quote that
/// would swallow the rows after it.
pub fn cut(bytes: &[u8], syntax: Syntax, at_end: bool) -> Result<Option<usize>, usize> {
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
