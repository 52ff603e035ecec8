//! Cutting a list of any format into batches.

use std::io::Read;

use super::detect::Name;
use super::input::{InputBuffer, count_lines, replace_lone_returns};
use super::{FileError, Format, Item, ListError, ReadOptions, csv, detect, json, text};
use crate::address::Digest;
use crate::entry::{Entry, Reach, Target};

/// Cuts a list into batches, after telling its format.
pub struct Reader {
    name: String,
    framer: Framer,
}

/// Finds where whole lines, rows or elements end, in one format.
enum Framer {
    Text(text::Framer),
    Csv(csv::Framer),
    Json(json::Framer),
    Fingerprints { buffer: InputBuffer, read: u64 },
}

impl Reader {
    /// `name` is a file name or the path of a URL. It hints at the format and appears in errors.
    pub fn new(
        input: Box<dyn Read + Send>,
        name: &str,
        options: &ReadOptions,
    ) -> Result<Self, ListError> {
        let framer = Framer::new(input, name, options).map_err(|fault| fault.of(name))?;
        Ok(Self { name: name.to_owned(), framer })
    }

    /// The next megabyte or so, or `None` at the end.
    pub fn next_batch(&mut self) -> Result<Option<Batch>, ListError> {
        self.framer.next().map(|content| content.map(Batch)).map_err(|fault| fault.of(&self.name))
    }

    /// The number of the line in which the input ended; ask after the last batch. `None` if lines
    /// appended to it could not be read without all those before them.
    pub fn next_line(&self) -> Option<u64> {
        match &self.framer {
            Framer::Text(framer) => framer.next_line(),
            Framer::Csv(framer) => Some(framer.next_line()),
            Framer::Json(framer) => framer.next_line(),
            Framer::Fingerprints { .. } => None,
        }
    }

    /// Finds where to resume reading once text has been appended. Call it on a new reader, with the
    /// last bytes and the [`Self::next_line`] of the old input.
    ///
    /// Returns how many of those bytes appended text could give another meaning, and the line on
    /// which they begin. `None` if the input is so short that appended text could change its
    /// format.
    pub fn last_line(
        &mut self,
        end: &[u8],
        next_line: u64,
    ) -> Result<Option<(usize, u64)>, ListError> {
        let mut end = end.to_vec();
        replace_lone_returns(&mut end);
        let start = match &mut self.framer {
            Framer::Text(framer) => framer.last_line(&end),
            Framer::Csv(framer) => framer.last_line(&end),
            Framer::Json(framer) => framer.last_line(&end).map_err(|fault| fault.of(&self.name))?,
            Framer::Fingerprints { .. } => None,
        };
        Ok(start
            .and_then(|at| Some((end.len() - at, next_line.checked_sub(count_lines(&end[at..]))?))))
    }

    /// Skips to the place that [`Self::last_line`] has found. `rest` is the input from there on.
    pub fn resume(&mut self, rest: Box<dyn Read + Send>, line: u64) -> Result<(), ListError> {
        let buffer =
            InputBuffer::of_lines(rest).map_err(|cause| FileError::Io(cause).of(&self.name))?;
        match &mut self.framer {
            Framer::Text(framer) => framer.resume(buffer, line),
            Framer::Csv(framer) => framer.resume(buffer, line),
            Framer::Json(framer) => framer.resume(buffer, line),
            Framer::Fingerprints { .. } => {}
        }
        Ok(())
    }

    /// Parses all that is left, in order, on this thread.
    pub fn for_each(mut self, mut sink: impl FnMut(u64, Item<'_>)) -> Result<(), ListError> {
        while let Some(batch) = self.next_batch()? {
            batch.parse(&mut sink);
        }
        Ok(())
    }
}

impl Framer {
    fn new(
        input: Box<dyn Read + Send>,
        name: &str,
        options: &ReadOptions,
    ) -> Result<Self, FileError> {
        let buffer = InputBuffer::binary(input)?;
        // Fingerprints in hex are lines like any others.
        if options.format == Format::Fingerprints && !buffer.is_plain_text() {
            return Ok(Self::Fingerprints { buffer, read: 0 });
        }
        let buffer = buffer.into_text()?;
        let name = Name::new(name);
        let fields = name.fields(options.fields)?;
        let options = &ReadOptions { fields, ..options.clone() };
        let format = detect::format(&buffer.head(), &name, options)?;
        Ok(match format {
            Format::Csv => {
                let table = csv::Sample::new(&buffer.head(), options).into_table()?;
                Self::Csv(csv::Framer::new(buffer, table))
            }
            Format::Json => Self::Json(json::Framer::new(buffer, options)?),
            _ => Self::Text(text::Framer::new(buffer, format, options)),
        })
    }

    fn next(&mut self) -> Result<Option<Content>, FileError> {
        match self {
            Self::Text(framer) => Ok(framer.next()?.map(Content::Text)),
            Self::Csv(framer) => Ok(framer.next()?.map(Content::Csv)),
            Self::Json(framer) => Ok(framer.next()?.map(Content::Json)),
            Self::Fingerprints { buffer, read } => {
                let first = *read + 1;
                let bytes = buffer.take_whole(first, |bytes, at_end| match bytes.len() % 8 {
                    1.. if at_end => Err(FileError::OddSize),
                    odd => Ok(Some(bytes.len() - odd)),
                })?;
                *read += bytes.as_ref().map_or(0, Vec::len) as u64 / 8;
                Ok(bytes.map(|bytes| Content::Fingerprints { bytes, first }))
            }
        }
    }
}

/// A part of a list that can be parsed without the others.
pub struct Batch(Content);

enum Content {
    Text(text::Batch),
    Csv(csv::Batch),
    Json(json::Batch),
    Fingerprints { bytes: Vec<u8>, first: u64 },
}

impl Batch {
    /// Calls `sink` with each item and the number of its line, from 1. A line may give several
    /// items.
    pub fn parse(&self, sink: &mut impl FnMut(u64, Item<'_>)) {
        match &self.0 {
            Content::Text(lines) => lines.parse(sink),
            Content::Csv(rows) => rows.parse(sink),
            Content::Json(elements) => elements.parse(sink),
            Content::Fingerprints { bytes, first } => {
                let digests = bytes.chunks(8).filter_map(Digest::from_bytes);
                for (number, digest) in (*first..).zip(digests) {
                    sink(number, Item::Entry(Entry::listed(Target::Hash(digest, Reach::Both))));
                }
            }
        }
    }
}
