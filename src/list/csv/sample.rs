//! Finding the delimiter and the header in the first rows of a table.

use std::cmp::Reverse;

use super::{Rows, Syntax, Table};
use crate::list::cell::Content;
use crate::list::columns::{Meaning, allow_or_block, is_same_title, meaning};
use crate::list::layout::{Layout, Platform, SAMPLE_ROWS};
use crate::list::text::is_text_list;
use crate::list::verb::Verb;
use crate::list::words::trim;
use crate::list::{FileError, ReadOptions, parse_entry};

const DELIMITERS: [u8; 4] = [b'|', b'\t', b';', b','];
/// The most rows with entries above a header; a title may name an author or a site. Further down, a
/// header is a repeat.
const MAX_ENTRIES_ABOVE_HEADER: usize = 2;

struct SampleRow {
    line: u64,
    is_comment: bool,
    has_quotes: bool,
    /// Set if the row holds no entry, and is not a line such as `email REJECT`.
    may_be_header: bool,
    cells: Vec<String>,
    /// How many of its cells hold an entry.
    entries: usize,
}

impl SampleRow {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    fn is_data(&self) -> bool {
        !self.is_comment && self.entries > 0
    }
}

/// The first rows, split at the delimiter that suits them best.
pub struct Sample<'a> {
    delimiter: u8,
    rows: Vec<SampleRow>,
    /// The index of the row with known titles, if there is one.
    header: Option<usize>,
    options: &'a ReadOptions,
}

impl<'a> Sample<'a> {
    pub fn new(head: &str, options: &'a ReadOptions) -> Self {
        let samples = DELIMITERS.into_iter().map(|delimiter| Self::split(head, delimiter, options));
        samples.max_by_key(Self::fit).expect("there are delimiters")
    }

    fn split(head: &str, delimiter: u8, options: &'a ReadOptions) -> Self {
        let mut reader = Rows::new(head, Syntax { delimiter, has_quotes: true }, 1);
        let (mut rows, mut rows_left) = (Vec::new(), SAMPLE_ROWS);
        while let Some(row) = reader.next().filter(|_| rows_left > 0) {
            if row.is_decoration() {
                continue;
            }
            let cells: Vec<String> = row.cells.iter().map(|cell| trim(cell).into()).collect();
            let entries = cells.iter().filter(|cell| Content::of(cell).is_entry()).count();
            let may_be_header = entries == 0
                && !row.text.contains('@')
                && !row.text.contains("://")
                && parse_entry(row.text).is_err();
            let (is_comment, has_quotes) = (row.is_comment(), row.text.contains('"'));
            rows_left -= usize::from(!is_comment);
            rows.push(SampleRow {
                line: row.line,
                is_comment,
                has_quotes,
                may_be_header,
                cells,
                entries,
            });
        }
        let header = known_header(&rows, options);
        Self { delimiter, rows, header, options }
    }

    /// How well this delimiter suits the rows; greater is better.
    fn fit(&self) -> (bool, usize, usize) {
        let cells = self.rows.iter().filter(|row| !row.is_comment).map(|row| row.cells.len());
        (self.has_header(), self.data().count(), cells.sum())
    }

    fn data(&self) -> impl Iterator<Item = &SampleRow> {
        self.rows.iter().filter(|row| row.is_data())
    }

    /// Whether there is a header with known titles, over several columns.
    fn has_header(&self) -> bool {
        let fits_rows = self.data().next().is_none() || self.data().any(|row| row.cells.len() > 1);
        let header = self.header.map(|at| &self.rows[at]);
        fits_rows && header.is_some_and(|row| row.filled() > 1)
    }

    /// Whether the file is a table, if its name does not tell. The arguments say how reading its
    /// start as plain lines went.
    pub fn is_table(&self, are_most_readable: bool, has_entry: bool) -> bool {
        let (width, rows) = self.shape();
        let mut from_data = self.rows.iter().skip_while(|row| !row.is_data());
        let is_even = from_data.all(|row| row.is_comment || row.cells.len() == width);
        let has_titles = self.header().is_some_and(|at| self.rows[at].filled() == width);
        // Find rows that begin with their owner. Read as plain lines, they would block the owner.
        let has_owner = |row: &SampleRow| {
            let says_side = |cell: &String| {
                allow_or_block(cell).is_some() && (row.entries > 1 || cell.contains('_'))
            };
            row.cells[1..].iter().any(says_side) && !row.cells.iter().any(|cell| cell.contains('='))
        };
        // As lines, a sender and its recipient would both be listed for everybody.
        let is_pair = |row: &SampleRow| {
            let is_address = |cell: &String| Content::of(cell).is_address();
            matches!(&row.cells[..], [one, other] if is_address(one) && is_address(other))
                && row.cells.iter().any(|cell| cell.contains('@'))
        };
        let has_pairs = rows > 1 && self.data().all(is_pair);
        // One row may be a mistyped entry, and two cells around a tab a line of an access table.
        let least_width = if has_entry && self.delimiter == b'\t' { 3 } else { 2 };
        let is_regular = rows > 1 && width >= least_width && !are_most_readable;
        self.has_header() && self.header.is_some_and(|at| !self.rows[at].is_comment)
            || width > 1 && !self.options.all_columns().is_empty()
            || !is_text_list(self.options.fields)
                && (is_regular
                    || width > 1
                        && is_even
                        && (has_titles || has_pairs || width > 2 && self.data().any(has_owner)))
    }

    /// The fewest cells that a row with an entry has, and how many such rows there are.
    fn shape(&self) -> (usize, usize) {
        (self.data().map(|row| row.cells.len()).min().unwrap_or(0), self.data().count())
    }

    /// The index of the header row. A header with unknown titles must stand just above the first
    /// entry, and be unlike the rows around it.
    fn header(&self) -> Option<usize> {
        self.header.or_else(|| {
            let above = self.rows.iter().position(SampleRow::is_data)?.checked_sub(1)?;
            let row = &self.rows[above];
            let is_peer = |it: &SampleRow| !it.is_comment && it.filled() >= row.filled().max(2);
            let is_value = |(at, cell): (usize, &String)| {
                Verb::split(cell).is_some_and(|(_, text)| !text.is_empty() && at == 1)
                    || !cell.is_empty() && self.data().any(|it| it.cells.get(at) == Some(cell))
            };
            let is_row = self.rows[..above].iter().any(is_peer)
                || row.cells.iter().enumerate().any(is_value);
            (row.may_be_header && !row.is_comment && !is_row).then_some(above)
        })
    }

    pub fn into_table(self) -> Result<Table, FileError> {
        let header = self.header();
        let width = self.data().map(|row| row.cells.len()).max().unwrap_or(0);
        let is_all_entries = header.is_none()
            && self.options.all_columns().is_empty()
            && self.data().all(|row| row.entries == row.filled())
            && (self.shape().0 < width || self.shape().1 == 1 && width > 1);
        let under = self.rows[header.map_or(0, |at| at + 1)..].iter().filter(|it| !it.is_comment);
        let header = header.map(|at| &self.rows[at]);
        let titles = header.map_or(Vec::new(), |row| row.cells.clone());
        let rows: Vec<_> = under.map(|row| row.cells.clone()).filter(|it| *it != titles).collect();
        let rows = if is_all_entries { &[][..] } else { &rows };
        let layout = Layout::new(titles, rows, self.options, true)?;
        // mysql and psql quote nothing, and a quote that a customer typed must swallow no rows.
        let is_dump = layout.has_owners && matches!(self.delimiter, b'\t' | b'|');
        let has_quotes = !is_dump || header.is_some_and(|row| row.has_quotes);
        Ok(Table {
            syntax: Syntax { delimiter: self.delimiter, has_quotes },
            first_line: header.map_or(0, |row| row.line + 1),
            width: header.map_or(self.shape().0, |row| row.cells.len()),
            is_one_column: self.rows.iter().all(|row| row.is_comment || row.cells.len() == 1),
            layout,
        })
    }
}

/// Finds the header by its titles. Of several rows it takes the one with the most known titles,
/// since "Senders" alone may be the title of the whole table.
fn known_header(rows: &[SampleRow], options: &ReadOptions) -> Option<usize> {
    let columns = options.all_columns();
    let names_entries = |title: &String| {
        matches!(meaning(title), Meaning::Entry(..) | Meaning::Condition(_))
            || columns.named().any(|(name, _)| is_same_title(name, title))
            || options.fields.iter().any(|field| is_same_title(field.name(), title))
    };
    let known =
        |at: usize| rows[at].cells.iter().filter(|it| meaning(it) != Meaning::Unknown).count();
    let is_header = |&at: &usize| {
        let (row, below) = (&rows[at], rows[at..].iter().find(|row| row.is_data()));
        row.may_be_header
            && (row.cells.iter().any(names_entries)
                || known(at) > 1
                || Platform::of(&row.cells).is_some())
            && (!row.is_comment || below.is_some_and(|it| it.cells.len() == row.cells.len()))
    };
    let end = (0..rows.len()).filter(|&at| rows[at].is_data()).nth(MAX_ENTRIES_ABOVE_HEADER);
    let candidates = (0..end.unwrap_or(rows.len())).filter(is_header);
    candidates.max_by_key(|&at| (rows[at].filled() > 1, known(at), Reverse(at)))
}
