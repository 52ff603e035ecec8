//! Finding the delimiter, the header and the senders' column in the first rows of a table.

use super::rows::Rows;
use crate::action::Action;
use crate::entry::Effect;
use crate::list::columns::{Clarity, Meaning, is_same_title, is_user_title, meaning, side};
use crate::list::words::trim;
use crate::list::{Fault, Problem, parse_entry, row};

const DELIMITERS: [u8; 4] = [b'|', b'\t', b';', b','];
const SAMPLE_ROWS: usize = 500;

pub struct Layout {
    pub(super) delimiter: u8,
    /// What stands above this line is a title or the header.
    pub(super) first_line: u64,
    /// With none, every cell is a sender.
    pub(super) sender: Option<usize>,
    sender_title: String,
    /// A list of lines that was pasted into a spreadsheet.
    pub(super) is_one_column: bool,
    pub(super) others: Vec<(usize, Meaning)>,
}

impl Layout {
    /// Exports that were joined into one file repeat their header.
    pub(super) fn is_header(&self, cell: &str) -> bool {
        is_same_title(&self.sender_title, cell)
    }
}

struct SampleRow {
    line: u64,
    is_comment: bool,
    /// Such as `email REJECT`, which only looks like a header.
    is_entry: bool,
    cells: Vec<String>,
    /// The columns in which it holds a sender.
    senders: Vec<usize>,
}

impl SampleRow {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    fn is_data(&self) -> bool {
        !self.is_comment && !self.senders.is_empty()
    }
}

/// The first rows, split at the delimiter that suits them best.
pub struct Sample<'a> {
    delimiter: u8,
    rows: Vec<SampleRow>,
    chosen: Option<&'a str>,
}

impl<'a> Sample<'a> {
    /// `chosen` is the `column` setting.
    pub fn new(head: &str, chosen: Option<&'a str>) -> Self {
        let samples = DELIMITERS.into_iter().map(|delimiter| Self::split(head, delimiter, chosen));
        samples.max_by_key(Self::fit).expect("there are delimiters")
    }

    fn split(head: &str, delimiter: u8, chosen: Option<&'a str>) -> Self {
        let (mut reader, mut rows) = (Rows::new(head, delimiter, 1), Vec::new());
        let mut room = SAMPLE_ROWS;
        while let Some(row) = reader.next().filter(|_| room > 0) {
            let cells: Vec<String> = row.cells.iter().map(|cell| trim(cell).into()).collect();
            let senders = (0..cells.len()).filter(|&at| row::holds_sender(&cells[at])).collect();
            let (is_comment, is_entry) = (row.is_comment(), parse_entry(row.text).is_ok());
            let row = SampleRow { line: row.line, is_comment, is_entry, cells, senders };
            if row.filled() > 0 {
                room -= usize::from(!row.is_comment);
                rows.push(row);
            }
        }
        Self { delimiter, rows, chosen }
    }

    fn fit(&self) -> (bool, usize, usize) {
        let cells = self.rows.iter().filter(|row| !row.is_comment).map(|row| row.cells.len());
        (self.has_header(), self.data(0).count(), cells.sum())
    }

    fn data(&self, from: usize) -> impl Iterator<Item = &SampleRow> {
        self.rows[from..].iter().filter(|row| row.is_data())
    }

    /// Whether a header names the senders' column, beside others.
    pub fn has_header(&self) -> bool {
        self.known_header().is_some_and(|at| {
            let fits_rows =
                self.data(at).next().is_none() || self.data(at).any(|r| r.cells.len() > 1);
            self.rows[at].filled() > 1 && !self.rows[at].is_comment && fits_rows
        })
    }

    pub fn is_split_at_tabs(&self) -> bool {
        self.delimiter == b'\t'
    }

    /// The fewest cells that a row with a sender has, and how many such rows there are.
    pub fn shape(&self) -> (usize, usize) {
        (self.data(0).map(|row| row.cells.len()).min().unwrap_or(0), self.data(0).count())
    }

    /// A row that has a sender's title and no sender. Of several in a row it is the widest, since
    /// "Senders" may be the title of the whole table.
    fn known_header(&self) -> Option<usize> {
        let names_sender =
            |cell: &String| matches!(meaning(cell, self.chosen), Some(Meaning::Sender(_)));
        let is_header = |&at: &usize| {
            let row = &self.rows[at];
            let fits_rows =
                || self.data(at).next().is_some_and(|r| r.cells.len() == row.cells.len());
            row.senders.is_empty()
                && !row.is_entry
                && row.cells.iter().any(names_sender)
                && (!row.is_comment || fits_rows())
        };
        let first = (0..self.rows.len()).find(is_header)?;
        // Under rows as wide as itself it is a repeat, or was sorted in among them.
        let above = self.rows[..first].iter().filter(|row| row.is_data());
        if above.filter(|row| row.cells.len() == self.rows[first].cells.len()).count() > 2 {
            return None;
        }
        let before_data = (first..self.rows.len()).take_while(|&at| !self.rows[at].is_data());
        before_data.filter(is_header).max_by_key(|&at| self.rows[at].filled())
    }

    /// Otherwise the header is the row just above the first sender, if there is one.
    fn header(&self) -> Option<usize> {
        self.known_header().or_else(|| {
            let above = self.rows.iter().position(SampleRow::is_data)?.checked_sub(1)?;
            let row = &self.rows[above];
            (!row.is_comment && !row.is_entry && !row.cells.iter().any(|cell| cell.contains('@')))
                .then_some(above)
        })
    }

    pub fn layout(&self) -> Result<Layout, Fault> {
        let header = self.header();
        let titles = header.map_or(&[][..], |at| &self.rows[at].cells);
        let data: Vec<_> = self.data(header.unwrap_or(0)).collect();
        let meanings: Vec<_> = titles.iter().map(|title| meaning(title, self.chosen)).collect();
        let sender = self.sender_column(titles, &meanings, &data)?;
        if let Some(users) = titles.iter().position(|title| is_user_title(title))
            && self.chosen.is_none()
            && sender.and_then(|at| titles.get(at)).is_some_and(|it| is_same_title("domain", it))
            && !data
                .iter()
                .any(|row| row.senders.contains(&users) && row.cells[users].contains('@'))
        {
            return Err(Fault::SplitAddress(Problem::excerpt(&titles[users])));
        }
        let titled = meanings.iter().enumerate().filter_map(|(at, meaning)| match (*meaning)? {
            Meaning::Side if is_access_column(at, &data) => Some((at, Meaning::Action)),
            meaning => Some((at, meaning)),
        });
        let untitled_actions = (0..data.first().map_or(0, |row| row.cells.len()))
            .filter(|&at| meanings.get(at).is_none_or(Option::is_none))
            .filter_map(|at| Some((at, meaning_by_content(at, &data, header.is_some())?)));
        Ok(Layout {
            delimiter: self.delimiter,
            first_line: header.map_or(0, |at| self.rows[at].line + 1),
            sender,
            is_one_column: self.rows.iter().all(|row| row.is_comment || row.cells.len() == 1),
            sender_title: sender.and_then(|at| titles.get(at)).cloned().unwrap_or_default(),
            others: titled
                .chain(untitled_actions)
                .filter(|&(at, meaning)| {
                    Some(at) != sender && !matches!(meaning, Meaning::Sender(_))
                })
                .collect(),
        })
    }

    fn sender_column(
        &self,
        titles: &[String],
        meanings: &[Option<Meaning>],
        data: &[&SampleRow],
    ) -> Result<Option<usize>, Fault> {
        let width = data.iter().map(|row| row.cells.len()).chain([titles.len()]).max().unwrap_or(0);
        let meaning_of = |at: usize| meanings.get(at).copied().flatten();
        let clarity = |at| match meaning_of(at) {
            Some(Meaning::Sender(clarity)) => Some(clarity),
            _ => None,
        };
        if let Some(chosen) = self.chosen {
            let numbered = chosen.parse().ok().and_then(|number: usize| number.checked_sub(1));
            return match (0..width).find(|&at| clarity(at).is_some()).or(numbered) {
                Some(at) if at < width || width == 0 => Ok(Some(at)),
                _ if self.rows.iter().all(|row| row.is_comment) => Ok(None),
                _ => Err(Fault::NoColumn(Problem::excerpt(chosen), describe(0..width, titles))),
            };
        }
        let mut counts = vec![0; width];
        data.iter().flat_map(|row| &row.senders).for_each(|&at| counts[at] += 1);
        let only_senders = data.iter().all(|row| row.senders.len() == row.filled());
        let is_ragged = data.iter().any(|row| row.cells.len() != width);
        if titles.is_empty() && width > 1 && only_senders && (is_ragged || data.len() == 1) {
            return Ok(None);
        }
        // A note may mention an address now and then, and "Address" may be a street.
        let most = counts.iter().copied().max().unwrap_or(0);
        let rank = |at: usize| match clarity(at) {
            Some(Clarity::Vague) if counts[at] == 0 => (false, None),
            Some(clarity) => (counts[at] > 0 || clarity == Clarity::Certain, Some(clarity)),
            None => (false, None),
        };
        let could_be =
            |&at: &usize| rank(at).1.is_some() || meaning_of(at).is_none() && counts[at] * 2 > most;
        let best = (0..width).filter(could_be).map(rank).max();
        let found: Vec<_> =
            (0..width).filter(could_be).filter(|&at| Some(rank(at)) == best).collect();
        match found[..] {
            [] if data.is_empty() => Ok(Some(0)),
            [one] => Ok(Some(one)),
            [first, ..] if data.is_empty() => Ok(Some(first)),
            [] => Err(Fault::WhichColumn(describe(0..width, titles))),
            _ => Err(Fault::WhichColumn(describe(found.into_iter(), titles))),
        }
    }
}

/// A column without a known title still must not turn its allows into blocks.
fn meaning_by_content(column: usize, data: &[&SampleRow], has_title: bool) -> Option<Meaning> {
    let cells = || filled_cells(column, data);
    // A number may be anything, so a reply code alone does not make a column of actions.
    let is_action = |cell: &String| row::action(cell).is_some();
    let is_word = |cell: &String| cell.starts_with(char::is_alphabetic);
    if is_access_column(column, data)
        || !has_title && cells().all(is_action) && cells().any(is_word)
    {
        return Some(Meaning::Action);
    }
    let is_side = |cell: &String| side(cell).is_some();
    (cells().any(is_side) && cells().all(is_action)).then_some(Meaning::Side)
}

/// Alone, `OK` may be a row's state. Beside `REJECT` or `block` it allows.
fn is_access_column(column: usize, data: &[&SampleRow]) -> bool {
    let cells = || filled_cells(column, data);
    let blocks = |cell: &String| {
        matches!(row::action(cell), Some(Effect::Block | Effect::Access(Action::Reject, _)))
    };
    let is_access_word =
        |cell: &String| cell.starts_with(char::is_alphabetic) && side(cell).is_none();
    cells().all(|cell| row::action(cell).is_some())
        && cells().any(blocks)
        && cells().any(is_access_word)
}

fn filled_cells<'a>(column: usize, data: &[&'a SampleRow]) -> impl Iterator<Item = &'a String> {
    data.iter().filter_map(move |row| row.cells.get(column)).filter(|cell| !cell.is_empty())
}

fn describe(columns: impl Iterator<Item = usize>, titles: &[String]) -> String {
    let name = |at: usize| match titles.get(at).filter(|title| !title.is_empty()) {
        Some(title) => format!("\"{}\"", Problem::excerpt(title)),
        None => (at + 1).to_string(),
    };
    columns.take(20).map(name).collect::<Vec<_>>().join(", ")
}
