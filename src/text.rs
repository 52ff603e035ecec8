//! Small helpers for text: decoding files, compiling fixed regexes and aligning columns.

use std::borrow::Cow;
use std::io::Read;

use encoding_rs_io::DecodeReaderBytesBuilder;
use regex::Regex;

/// The widest that a column gets, so that one long cell does not widen it for all rows.
const MAX_COLUMN: usize = 60;

/// Compiles a regex that stands in the source.
pub fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

/// Drops a byte order mark, and turns UTF-16 that has one into UTF-8. Other bytes pass as they
/// are, valid or not.
pub fn decoded<R: Read>(input: R) -> impl Read + use<R> {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input)
}

/// Decodes UTF-8, with U+FFFD for invalid bytes. It is faster than `String::from_utf8_lossy`.
#[inline]
pub fn lossy(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode_without_bom_handling(bytes).0
}

/// Formats rows as lines, with their cells aligned in columns.
pub fn aligned<Row: AsRef<[String]>>(rows: impl IntoIterator<Item = Row>) -> Vec<String> {
    let (rows, mut widths) = (Vec::from_iter(rows), Vec::new());
    for row in rows.iter().map(Row::as_ref) {
        widths.resize(row.len().max(widths.len()), 0);
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().max(*width);
        }
    }
    let line = |row: &Row| {
        let cells = row.as_ref().iter().zip(&widths);
        cells
            .map(|(cell, &width)| format!("{cell:0$}  ", width.min(MAX_COLUMN)))
            .collect::<String>()
    };
    rows.iter().map(|row| line(row).trim_end().into()).collect()
}
