//! Reading list files: every format ends in the same [`Entry`].
//!
//! A [`Reader`] cuts its input into batches, which is cheap and sequential. Each [`Batch`] can
//! then be parsed on any thread.

mod columns;
mod csv;
mod detect;
mod effect;
mod error;
mod files;
mod input;
mod json;
mod regex;
mod row;
mod sender;
mod text;

use std::io::Read;

use serde::{Deserialize, Serialize};

use crate::address::Digest;
use crate::entry::{Entry, Reach, Target};
use error::{Cause, Fault};
use input::Window;

pub use error::{ListError, Problem};
pub use files::files;
pub use input::{MAX_LINE_BYTES, decompressed};

/// Raised whenever some line gets another meaning, so that cached indexes are built again.
pub const READER_VERSION: u32 = 3;

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// Told from the name and the first lines
    #[default]
    Auto,
    /// Lines: plain entries, Postfix and Sendmail access tables, SpamAssassin, Exim
    Plain,
    /// A Postfix regexp: table, in POSIX syntax
    Regexp,
    /// A Postfix pcre: table
    Pcre,
    /// An rspamd map, whose values are ignored
    Rspamd,
    /// An rbldnsd dnset zone
    Dnset,
    /// Columns between commas, semicolons, tabs or bars
    Csv,
    /// A JSON array, or JSON Lines
    Json,
    /// Raw 8-byte fingerprints, big-endian
    Fingerprints,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ReadOptions {
    pub format: Format,
    /// The CSV column (its title, or its number from 1) or the JSON field that holds the senders.
    pub column: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Item<'a> {
    Entry(Entry<'a>),
    Problem(Problem),
    /// A known directive, title or header that is no entry, with the reason.
    Skipped(&'static str),
}

/// Reads a line that somebody typed or pasted. It gives at least one entry, or none of them and
/// the first thing that is wrong.
pub fn parse_entries(line: &str) -> Result<Vec<Entry<'static>>, Problem> {
    let mut items = Vec::new();
    text::parse_line(line, 1, &mut |_, item| {
        items.push(match item {
            Item::Entry(entry) => Ok(entry.into_owned()),
            Item::Problem(problem) => Err(problem),
            Item::Skipped(reason) => Err(Problem::new(line, &Cause::NoEntry(reason))),
        });
    });
    if items.is_empty() {
        return Err(Problem::new(line, &Cause::NoEntry("empty or a comment")));
    }
    items.into_iter().collect()
}

/// Reads a line that holds exactly one entry, such as one that an [`Entry`] printed.
pub fn parse_entry(line: &str) -> Result<Entry<'static>, Problem> {
    let one = <[_; 1]>::try_from(parse_entries(line)?);
    one.map(|[entry]| entry).map_err(|_| Problem::new(line, &Cause::NotOneEntry))
}

pub struct Reader {
    name: String,
    framer: Framer,
}

enum Framer {
    Text(text::Framer),
    Csv(csv::Framer),
    Json(json::Framer),
    Fingerprints { window: Window, read: u64 },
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
        self.framer.next().map(|part| part.map(Batch)).map_err(|fault| fault.of(&self.name))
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
    fn new(input: Box<dyn Read + Send>, name: &str, options: &ReadOptions) -> Result<Self, Fault> {
        let window = Window::binary(input)?;
        // Fingerprints in hex are lines like any others.
        if options.format == Format::Fingerprints && !window.is_plain_text() {
            return Ok(Self::Fingerprints { window, read: 0 });
        }
        let (window, column) = (window.into_text()?, options.column.as_deref());
        let format = detect::format(&window.head(), name, options)?;
        Ok(match format {
            Format::Csv => {
                let layout = csv::Sample::new(&window.head(), column).layout()?;
                Self::Csv(csv::Framer::new(window, layout))
            }
            Format::Json => Self::Json(json::Framer::new(window, column)?),
            _ => Self::Text(text::Framer::new(window, format)),
        })
    }

    fn next(&mut self) -> Result<Option<Part>, Fault> {
        match self {
            Self::Text(framer) => Ok(framer.next()?.map(Part::Text)),
            Self::Csv(framer) => Ok(framer.next()?.map(Part::Csv)),
            Self::Json(framer) => Ok(framer.next()?.map(Part::Json)),
            Self::Fingerprints { window, read } => {
                let first = *read + 1;
                let bytes = window.take_whole(first, |bytes, at_end| match bytes.len() % 8 {
                    1.. if at_end => Err(Fault::OddSize),
                    odd => Ok(Some(bytes.len() - odd)),
                })?;
                *read += bytes.as_ref().map_or(0, Vec::len) as u64 / 8;
                Ok(bytes.map(|bytes| Part::Fingerprints { bytes, first }))
            }
        }
    }
}

/// A part of a list that can be parsed without the others.
pub struct Batch(Part);

enum Part {
    Text(text::Lines),
    Csv(csv::Part),
    Json(json::Part),
    Fingerprints { bytes: Vec<u8>, first: u64 },
}

impl Batch {
    /// Gives each item with the number of its line, from 1. A line may give several items.
    pub fn parse(&self, sink: &mut impl FnMut(u64, Item<'_>)) {
        match &self.0 {
            Part::Text(lines) => lines.parse(sink),
            Part::Csv(rows) => rows.parse(sink),
            Part::Json(elements) => elements.parse(sink),
            Part::Fingerprints { bytes, first } => {
                let digests = bytes.chunks(8).filter_map(Digest::from_bytes);
                for (number, digest) in (*first..).zip(digests) {
                    sink(number, Item::Entry(Entry::listed(Target::Hash(digest, Reach::Both))));
                }
            }
        }
    }
}

type Sink<'s> = &'s mut dyn FnMut(u64, Item<'_>);

/// Where the items of one line go.
struct Out<'s> {
    number: u64,
    text: &'s str,
    sink: Sink<'s>,
}

impl Out<'_> {
    fn entry(&mut self, entry: Entry<'_>) {
        (self.sink)(self.number, Item::Entry(entry));
    }

    fn problem(&mut self, cause: &Cause) {
        (self.sink)(self.number, Item::Problem(Problem::new(self.text, cause)));
    }

    fn skip(&mut self, reason: &'static str) {
        (self.sink)(self.number, Item::Skipped(reason));
    }
}
