//! Why an input cannot be split into lines or columns.

use std::io;

use bytesize::ByteSize;

#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(
        "a line is longer than {0}; check the line ends and quotes, or raise --memory to 8 times \
         the longest line"
    )]
    LongLine(ByteSize),
    #[error("a quote is never closed in the row {row_start:?}; close or remove it")]
    OpenQuote { row_start: String },
    #[error(
        "none of the first {rows} rows has every column of {}; check --fields, or name the \
         separator with --delimiter",
        labels.join(", ")
    )]
    MissingColumns { rows: usize, labels: Vec<String> },
    #[error("both {0:?} and {1:?} could separate the columns; choose with --delimiter")]
    AmbiguousDelimiter(char, char),
}

/// A value of `--fields` that names no column.
#[derive(Debug, thiserror::Error)]
#[error("give a column's name, or its number counted from 1")]
pub struct ColumnError;
