//! Rows of CSV or TSV, compared by chosen columns.

use std::io::Read;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::str::FromStr;

use csv::ByteRecord;

use super::error::{ColumnError, InputError};
use crate::address::Key;
use crate::text::lossy;

/// The delimiters that are tried. A tab is hardly ever part of a value, so it comes first and wins
/// a tie.
const DELIMITERS: [u8; 4] = *b"\t,;|";
/// The delimiter is told from this many rows, and a header must be among them.
const SAMPLE_ROWS: usize = 32;

/// A column that rows are compared by.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Column {
    /// The column's position, counted from 1.
    Number(NonZeroUsize),
    /// The column's name in the header, in any case.
    Name(String),
}

impl FromStr for Column {
    type Err = ColumnError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim() {
            "" | "0" => Err(ColumnError),
            text => Ok(text.parse().map_or_else(|_| Self::Name(text.to_owned()), Self::Number)),
        }
    }
}

impl Column {
    fn index_in(&self, header: &ByteRecord) -> Option<usize> {
        match self {
            Self::Number(number) => Some(number.get() - 1).filter(|&index| index < header.len()),
            Self::Name(name) => header
                .iter()
                .position(|cell| lossy(cell).trim().to_lowercase() == name.to_lowercase()),
        }
    }

    fn label(&self) -> String {
        match self {
            Self::Number(number) => number.to_string(),
            Self::Name(name) => format!("{name:?}"),
        }
    }
}

/// The columns to compare, and how rows are split.
#[derive(Clone, Debug)]
pub struct Fields {
    pub columns: Vec<Column>,
    /// The delimiter. With `None`, it is detected from each input's first rows.
    pub delimiter: Option<u8>,
}

/// Where the chosen columns are in one input.
pub struct Layout {
    delimiter: u8,
    indexes: Vec<usize>,
    addresses: bool,
    /// Where the header ends, if columns were chosen by name.
    pub heading_bytes: usize,
}

type Rows = Vec<(Range<usize>, ByteRecord)>;

impl Fields {
    /// Works out a layout from the first lines of an input. `is_all` says that no more lines will
    /// come. Returns `None` if more lines are needed, or if the input has no whole row. The
    /// layout is the same for any longer sample, since a pipe may end a read anywhere.
    pub(super) fn layout(
        &self,
        sample: &[u8],
        is_all: bool,
        addresses: bool,
    ) -> Result<Option<Layout>, InputError> {
        let delimiters = self.delimiter.as_ref().map_or(&DELIMITERS[..], std::slice::from_ref);
        let mut readings: Vec<(u8, Rows)> = delimiters
            .iter()
            .map(|&delimiter| (delimiter, first_rows(sample, delimiter)))
            .collect();
        // A wrong delimiter can make a quote seem to stay open, and then yields no row.
        let lacks_rows = readings.iter().any(|(_, rows)| rows.is_empty());
        if lacks_rows && !is_all {
            return Ok(None);
        }
        let is_enough = is_all || readings.iter().all(|(_, rows)| rows.len() == SAMPLE_ROWS);
        let has_header = self.columns.iter().any(|column| matches!(column, Column::Name(_)));
        if !has_header && readings.len() > 1 {
            if !is_enough {
                return Ok(None);
            }
            let delimiter = likeliest_delimiter(&readings)?;
            readings.retain(|reading| reading.0 == delimiter);
        }
        let rows = readings.iter().flat_map(|(by, rows)| rows.iter().map(move |row| (*by, row)));
        // A row of one cell may be a title that equals a column's name, so it counts last. It is no
        // evidence against the delimiter under which a quote stays open.
        let takes_one_cell = !lacks_rows && (is_enough || !has_header);
        let rows = rows.filter(|(_, (_, cells))| takes_one_cell || cells.len() > 1);
        let fitting = rows.filter_map(|(delimiter, (range, cells))| {
            let indexes = self.columns.iter().map(|column| column.index_in(cells));
            let heading_bytes = if has_header { range.end } else { 0 };
            let indexes = indexes.collect::<Option<_>>()?;
            let rank = (cells.len() == 1, range.end, delimiter != b',');
            Some((rank, Layout { delimiter, indexes, addresses, heading_bytes }))
        });
        match fitting.min_by_key(|(rank, _)| *rank) {
            None if is_enough && !lacks_rows => {
                let labels = self.columns.iter().map(Column::label).collect();
                Err(InputError::MissingColumns { rows: SAMPLE_ROWS, labels })
            }
            best => Ok(best.map(|(_, layout)| layout)),
        }
    }
}

fn first_rows(sample: &[u8], delimiter: u8) -> Rows {
    let mut rows = Rows::new();
    read_rows(sample, delimiter, |range, cells| {
        if rows.len() < SAMPLE_ROWS && !is_blank(cells) {
            rows.push((range, cells.clone()));
        }
    });
    rows
}

/// The delimiter that gives the most rows the same width. A single column is read as CSV.
fn likeliest_delimiter(readings: &[(u8, Rows)]) -> Result<u8, InputError> {
    let score = |rows: &Rows| {
        let widths = || rows.iter().map(|(_, cells)| cells.len()).filter(|&width| width > 1);
        let alike = widths().map(|width| widths().filter(|&other| other == width).count()).max();
        alike.filter(|_| widths().count() * 2 >= rows.len())
    };
    let Some(best) = readings.iter().filter_map(|(_, rows)| score(rows)).max() else {
        return Ok(b',');
    };
    let winners = readings.iter().filter(|(_, rows)| score(rows) == Some(best));
    match winners.map(|(delimiter, _)| char::from(*delimiter)).collect::<Vec<_>>()[..] {
        [first, second, ..] if first != '\t' => Err(InputError::AmbiguousDelimiter(first, second)),
        ref winners => Ok(winners[0] as u8),
    }
}

/// Calls `each` with the byte range and the cells of every row that ends within `bytes`.
fn read_rows(bytes: &[u8], delimiter: u8, mut each: impl FnMut(Range<usize>, &ByteRecord)) {
    // The parser takes the end of input for the end of a row. The extra byte exposes that: a row
    // that has not really ended runs on into it.
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(bytes.chain(&b"."[..]));
    let (mut cells, mut start) = (ByteRecord::new(), 0);
    while reader.read_byte_record(&mut cells).expect("rows of any width in memory can be read") {
        let mut end = reader.position().byte() as usize;
        if end > bytes.len() {
            break;
        }
        end += usize::from(bytes[end - 1..].starts_with(b"\r\n"));
        start += bytes[start..end].iter().take_while(|byte| b"\r\n".contains(byte)).count();
        each(start..end, &cells);
        start = end;
    }
}

fn is_blank(cells: &ByteRecord) -> bool {
    cells.as_slice().trim_ascii().is_empty()
}

impl Layout {
    /// The length of the whole rows at the start of `lines`. It is less than all of `lines` if a
    /// quoted cell goes on past the last line end.
    pub fn whole_rows(&self, lines: &[u8]) -> usize {
        if memchr::memchr(b'"', lines).is_none() {
            return lines.len();
        }
        let mut end = 0;
        read_rows(lines, self.delimiter, |row, _| end = row.end);
        end + lines[end..].iter().take_while(|byte| b"\r\n".contains(byte)).count()
    }

    pub fn for_each_row(&self, bytes: &[u8], mut each: impl FnMut(Range<usize>, &ByteRecord)) {
        read_rows(bytes, self.delimiter, |row, cells| {
            if !is_blank(cells) {
                each(row, cells);
            }
        });
    }

    /// Appends a row's key. A row that lacks a chosen column is compared whole, so that notes are
    /// not lost.
    pub fn push_key(&self, keys: &mut Vec<u8>, cells: &ByteRecord) {
        let is_complete = self.indexes.iter().all(|&index| index < cells.len());
        keys.push(u8::from(is_complete));
        let mut push = |cell: &[u8]| {
            let start = keys.len();
            if self.addresses {
                push_canonical(keys, cell.trim_ascii());
            } else {
                keys.extend_from_slice(cell.trim_ascii());
            }
            // Lengths keep ("ab", "c") apart from ("a", "bc").
            keys.extend(((keys.len() - start) as u32).to_le_bytes());
        };
        if is_complete {
            self.indexes.iter().for_each(|&index| push(&cells[index]));
        } else {
            cells.iter().for_each(push);
        }
    }
}

/// Appends the canonical form of an address or a domain. Any other text stays as it is, so that
/// lines which only mention the same address are not taken for one.
pub fn push_canonical(keys: &mut Vec<u8>, text: &[u8]) {
    let Ok(text) = str::from_utf8(text) else { return keys.extend_from_slice(text) };
    let text = text.trim();
    let bracketed = text.strip_suffix('>').and_then(|rest| rest.rsplit_once('<'));
    let bare = match bracketed {
        Some((name, address)) if !name.contains(['@', '#']) => address,
        _ => text,
    };
    let key = Key::parse(bare).ok().filter(|key| key.as_str().contains(['@', '.']));
    keys.extend_from_slice(key.as_ref().map_or(text, Key::as_str).as_bytes());
}
