//! What each column of a table means, from the `columns` setting, the titles and the first rows.

use super::cell::{self, Content};
use super::columns::{
    ANY, Columns, Confidence, Meaning, Type, allow_or_block, is_same_title, meaning, says_no,
    type_of,
};
use super::tail::{ExtraWords, split_condition};
use super::text::is_text_list;
use super::words::strip_prefix_any_case;
use super::{FileError, Out, Problem, ReadOptions, Sink};
use crate::action::Action;
use crate::entry::{CONDITION_NAMES, Effect, Field, FieldSet};

/// How many rows are sampled to work out a layout.
pub const SAMPLE_ROWS: usize = 500;

/// The program that a table comes from, as its titles show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Platform {
    Mailcow,
    SpamAssassin,
    /// Also iRedMail and ISPConfig.
    Amavis,
    Misp,
}

impl Platform {
    pub fn of(titles: &[String]) -> Option<Self> {
        let has = |name: &&str| titles.iter().any(|title| is_same_title(name, title));
        let known: [(_, &[&str]); 4] = [
            (Self::Mailcow, &["object", "option", "value"]),
            (Self::SpamAssassin, &["username", "preference", "value"]),
            (Self::Amavis, &["wb"]),
            (Self::Misp, &["type", "value", "to_ids"]),
        ];
        known.into_iter().find(|(_, names)| names.iter().all(has)).map(|(platform, _)| platform)
    }

    fn meaning(self, title: &str) -> Meaning {
        let is = |name| is_same_title(name, title);
        match self {
            Self::Mailcow if is("object") => Meaning::Recipient,
            Self::SpamAssassin if is("username") => Meaning::Recipient,
            _ if is("option") || is("preference") || is("wb") => Meaning::Action,
            _ if is("value") => Meaning::Entry(Confidence::Certain, ANY),
            _ if is("to_ids") => Meaning::ForBlocking,
            Self::Misp if !is("type") => Meaning::Remark,
            _ => meaning(title),
        }
    }
}

/// The meaning of each column of a CSV table, or each field of JSON objects.
pub struct Layout {
    pub titles: Vec<String>,
    /// The meaning of each column.
    pub meanings: Vec<Meaning>,
    pub platform: Option<Platform>,
    /// Whether each row belongs to a customer, who typed its sender.
    pub has_owners: bool,
    pub fields: FieldSet,
    pub columns: Columns,
    is_allow_list: bool,
}

/// The trimmed cells of the first rows.
struct Sample<'a>(&'a [Vec<String>]);

impl Sample<'_> {
    fn filled(&self, column: usize) -> impl Iterator<Item = &str> {
        self.0.iter().map(move |row| cell(row, column)).filter(|cell| !cell.is_empty())
    }

    fn count(&self, column: usize, test: impl Fn(Content) -> bool) -> usize {
        self.filled(column).filter(|cell| test(Content::of(cell))).count()
    }

    /// Whether most cells of a column pass the test. One is not enough: a note may mention an
    /// address now and then.
    fn is_mostly(&self, column: usize, test: impl Fn(Content) -> bool) -> bool {
        self.count(column, test) * 2 > self.filled(column).count()
    }

    /// Whether a column holds actions. Under a title, `OK` alone may be a row's state; it allows
    /// only beside `REJECT` or `block`.
    fn holds_actions(&self, column: usize, has_title: bool) -> bool {
        let action = |cell| cell::action(cell, ExtraWords::Remarks);
        let is_telling = |cell: &str, effect| {
            let blocks = matches!(effect, Some(Effect::Block | Effect::Access(Action::Reject, _)));
            cell.starts_with(char::is_alphabetic) && (!has_title || blocks && cell.len() > 1)
        };
        self.filled(column).all(|cell| action(cell).is_some())
            && self.filled(column).any(|cell| is_telling(cell, action(cell)))
    }

    /// Whether a column holds types: some cell allows, or some say "domain" and others "filename".
    fn holds_types(&self, column: usize, has_title: bool) -> bool {
        let types = || self.filled(column).filter_map(type_of);
        types().any(|it| matches!(it, Type::Effect(Effect::Allow)))
            || !has_title && self.filled(column).any(|cell| cell == "OK")
            || types().any(|it| matches!(it, Type::Value([_, ..])))
                && types().any(|it| matches!(it, Type::NotInMail))
    }
}

fn cell(row: &[String], column: usize) -> &str {
    row.get(column).map_or("", |cell| cell::without_null(cell))
}

impl Layout {
    /// Works out a layout from the titles, which are empty for a table without a header, and the
    /// first rows. Only with `may_guess` are entries taken from a column whose title does not name
    /// them.
    pub fn new(
        titles: Vec<String>,
        rows: &[Vec<String>],
        options: &ReadOptions,
        may_guess: bool,
    ) -> Result<Self, FileError> {
        let width = rows.iter().map(Vec::len).chain([titles.len()]).max().unwrap_or(0);
        let (platform, columns) = (Platform::of(&titles), options.all_columns());
        let (fields, meanings) = (options.fields, vec![Meaning::Unknown; width]);
        let mut layout = Self {
            titles,
            meanings,
            platform,
            has_owners: false,
            fields,
            columns,
            is_allow_list: options.is_allow_list,
        };
        for (at, title) in layout.titles.iter().enumerate() {
            layout.meanings[at] = layout.meaning_of(title);
        }
        // JSON objects may lack an optional field, and `sender` may name their array.
        let must_exist = |it| may_guess || matches!(it, Meaning::Recipient | Meaning::Action);
        for (name, meaning) in layout.columns.named().filter(|it| width > 0 && must_exist(it.1)) {
            if !layout.titles.iter().any(|title| is_same_title(name, title)) {
                let number = name.parse().ok().filter(|number| (1..=width).contains(number));
                let missing =
                    || FileError::NoColumn(Problem::excerpt(name), layout.describe(0..width));
                let number = number.ok_or_else(missing)?;
                layout.meanings[number - 1] = meaning;
            }
        }
        let sample = Sample(rows);
        if let Some(entry) = layout.entry_column(&sample, may_guess)? {
            layout.find_owner();
            layout.find_action_columns(entry, &sample)?;
            layout.classify_other_columns(entry, &sample)?;
        }
        layout.has_owners = layout.columns.recipient.is_some()
            || platform.is_some() && layout.meanings.contains(&Meaning::Recipient);
        Ok(layout)
    }

    /// Makes the context in which one row is read.
    #[inline]
    pub fn out<'a>(&self, line: u64, text: &'a str, sink: Sink<'a>) -> Out<'a> {
        Out { is_allow_list: self.is_allow_list, ..Out::new(line, text, self.fields, sink) }
    }

    /// The meaning of a column by its title alone.
    pub fn meaning_of(&self, title: &str) -> Meaning {
        if let Some((_, named)) = self.columns.named().find(|it| is_same_title(it.0, title)) {
            return named;
        }
        let is_only_field = |field: Field| self.fields == FieldSet::of(field);
        let is_wanted = |field| self.fields.contains(field) && !self.fields.contains(Field::Sender);
        match self.platform.map_or_else(|| meaning(title), |platform| platform.meaning(title)) {
            Meaning::Entry(..) if self.columns.sender.is_some() => Meaning::Remark,
            Meaning::Entry(_, kind @ [usual, ..]) if is_wanted(*usual) => {
                Meaning::Entry(Confidence::Named, kind)
            }
            Meaning::Remark | Meaning::Unknown
                if Field::ALL
                    .into_iter()
                    .any(|it| is_only_field(it) && is_same_title(it.name(), title)) =>
            {
                Meaning::Entry(Confidence::Certain, ANY)
            }
            taken if self.columns.named().any(|(_, named)| named == taken) => Meaning::Remark,
            meaning => meaning,
        }
    }

    /// Chooses the column of entries: the one with the surest title and entries under it, or else
    /// the only column that holds entries.
    fn entry_column(
        &mut self,
        sample: &Sample,
        may_guess: bool,
    ) -> Result<Option<usize>, FileError> {
        let all = 0..self.meanings.len();
        let counts: Vec<_> = all.clone().map(|at| sample.count(at, Content::is_entry)).collect();
        let most = counts.iter().copied().max().unwrap_or(0);
        let holds_entries = |at: usize| may_guess && counts[at] * 2 > most;
        // The column with the greatest rank wins.
        let rank = |at: usize| match self.meanings[at] {
            // "Address" may be a street.
            Meaning::Entry(confidence, _)
                if counts[at] > 0 || confidence >= Confidence::Certain =>
            {
                Some((5, confidence))
            }
            Meaning::Unknown if holds_entries(at) => {
                let is_detail = sample.count(at, Content::is_address) == 0;
                Some((4, if is_detail { Confidence::Detail } else { Confidence::Vague }))
            }
            Meaning::Condition(_) => Some((3, Confidence::Vague)),
            Meaning::Remark | Meaning::User if holds_entries(at) => Some((2, Confidence::Vague)),
            Meaning::Entry(confidence, _) => Some((1, confidence)),
            _ => None,
        };
        let best = all.clone().filter_map(rank).max();
        let found: Vec<_> = all.clone().filter(|&at| best.is_some() && rank(at) == best).collect();
        let entry = match found[..] {
            [] if !may_guess || all.is_empty() => return Ok(None),
            // Any cell could be a name or a subject.
            [] if most == 0 && (all.len() == 1 || !is_text_list(self.fields)) => 0,
            [] => return Err(FileError::WhichColumn(self.describe(all))),
            [first, ref others @ ..]
                if most == 0
                    || others.iter().all(|&at| self.alternates_with(at, first, sample)) =>
            {
                first
            }
            _ => return Err(FileError::WhichColumn(self.describe(found.into_iter()))),
        };
        self.meanings[entry] = match self.meanings[entry] {
            titled @ Meaning::Entry(..) => titled,
            Meaning::Condition(kind) => Meaning::Entry(Confidence::Likely, kind),
            _ => Meaning::Entry(Confidence::Vague, ANY),
        };
        Ok(Some(entry))
    }

    /// Whether a column holds entries too, and is filled only where the other is empty.
    fn alternates_with(&self, column: usize, other: usize, sample: &Sample) -> bool {
        matches!(self.meanings[column], Meaning::Entry(..))
            && sample
                .0
                .iter()
                .all(|row| cell(row, column).is_empty() || cell(row, other).is_empty())
    }

    /// Finds the recipient's column in an amavis table. amavis keeps owners in another table, so
    /// the title is whatever the query calls them.
    fn find_owner(&mut self) {
        if self.platform == Some(Platform::Amavis) && !self.meanings.contains(&Meaning::Recipient) {
            let users = (0..self.titles.len()).filter(|&at| self.meanings[at] == Meaning::User);
            let is_number = |&at: &usize| self.titles[at].to_ascii_lowercase().ends_with("id");
            if let Some(owner) = users.min_by_key(is_number) {
                self.meanings[owner] = Meaning::Recipient;
            }
        }
    }

    /// Finds the columns that say whether a row allows or blocks. Their cells are checked too,
    /// so that allows under an unknown title do not become blocks.
    fn find_action_columns(&mut self, entry: usize, sample: &Sample) -> Result<(), FileError> {
        use Meaning::{Remark, Severity, Status, Type, Unknown};
        let with_entries = sample.0.iter().filter(|row| Content::of(cell(row, entry)).is_entry());
        let with_entries: Vec<_> = with_entries.cloned().collect();
        let sample = Sample(&with_entries);
        for at in 0..self.meanings.len() {
            let is_free = self.platform.is_none() && !self.meanings.contains(&Meaning::Action);
            let has_title = !self.titles.is_empty();
            self.meanings[at] = match self.meanings[at] {
                Unknown | Remark | Status | Severity | Type
                    if is_free && sample.holds_actions(at, has_title) =>
                {
                    Meaning::Action
                }
                Unknown | Severity | Meaning::Entry(..)
                    if is_free && at != entry && sample.holds_types(at, has_title) =>
                {
                    Type
                }
                meaning => meaning,
            };
            if let Some(value) = sample.filled(at).find(|cell| self.contradicts_list(at, cell)) {
                let column = self.describe([at].into_iter());
                return Err(FileError::UnknownType(column, Problem::excerpt(value)));
            }
            let is_checked = self.meanings[at] == Type && self.platform != Some(Platform::Misp);
            match sample.filled(at).find(|cell| is_checked && type_of(cell).is_none()) {
                Some(value) if self.columns.is_empty() => {
                    let column = self.describe([at].into_iter());
                    return Err(FileError::UnknownType(column, Problem::excerpt(value)));
                }
                // Beside known values, the others are reported one by one.
                Some(_) if sample.filled(at).all(|cell| type_of(cell).is_none()) => {
                    self.meanings[at] = Status;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Whether the cell says the opposite of the list, as `false` under `blocked` does.
    fn contradicts_list(&self, column: usize, cell: &str) -> bool {
        let is_ignored = self.meanings[column] == Meaning::Unknown && self.columns.is_empty();
        let title = self.titles.get(column).filter(|title| is_ignored && title.len() > 2);
        let title = title.map(|title| strip_prefix_any_case(title, "is").unwrap_or(title));
        let has_actions = self.meanings.contains(&Meaning::Action);
        title.and_then(allow_or_block).is_some_and(|side| {
            let is_own_side = (side == Effect::Allow) == self.is_allow_list;
            !has_actions && is_own_side == says_no(cell)
        })
    }

    /// Turns the remaining columns into remarks, but refuses the table if one may say whose entry a
    /// row is. Ignoring that would apply the entry to everybody.
    fn classify_other_columns(&mut self, entry: usize, sample: &Sample) -> Result<(), FileError> {
        let title = |at: usize| self.titles.get(at).map_or("", String::as_str);
        let action = self.meanings.iter().position(|&it| it == Meaning::Action);
        let names_owner = self.meanings.contains(&Meaning::Recipient);
        let says_side = |at| sample.filled(at).any(|cell| allow_or_block(cell).is_some());
        let has_sides =
            (0..self.meanings.len()).any(|at| self.meanings[at] == Meaning::Type && says_side(at));
        let has_rules = action.is_some() || has_sides;
        // Without a header, only such words show that a table holds users' preferences.
        let is_preference = |cell: &str| cell.ends_with("_from") || cell.len() == 1;
        let has_preferences = action.is_some_and(|at| sample.filled(at).any(is_preference));
        let is_condition =
            |cell| split_condition(cell).is_some_and(|it| CONDITION_NAMES.contains(&it.0));
        let is_explained = !self.columns.is_empty()
            || self.platform.is_some() && names_owner
            || matches!(self.meanings[entry], Meaning::Entry(Confidence::Named, _));
        let is_sender = matches!(self.meanings[entry], Meaning::Entry(Confidence::Certain, _));
        let is_host =
            ["domain", "host", "hostname"].iter().any(|it| is_same_title(it, title(entry)));
        for at in (0..self.meanings.len()).filter(|&at| at != entry) {
            let is_own_domain = |row: &Vec<String>| {
                cell(row, entry).to_lowercase().ends_with(&cell(row, at).to_lowercase())
            };
            let holds_addresses =
                || sample.is_mostly(at, Content::is_address) && !sample.0.iter().all(is_own_domain);
            let is_filled = sample.filled(at).next().is_some();
            let is_unexplained = match self.meanings[at] {
                // In a list of machines, a name beside the address only describes it.
                Meaning::Entry(Confidence::Detail, _) if is_host && at < entry => is_filled,
                Meaning::Entry(Confidence::Detail, _) => false,
                Meaning::Entry(..) if self.alternates_with(at, entry, sample) => continue,
                Meaning::User if !names_owner && (has_rules || is_sender || is_host) => is_filled,
                Meaning::Unknown if self.titles.is_empty() && has_preferences => is_filled,
                Meaning::Unknown if sample.filled(at).any(is_condition) => true,
                Meaning::Entry(..) | Meaning::User | Meaning::Unknown => holds_addresses(),
                _ => continue,
            };
            if is_unexplained && !is_explained {
                let [entry, other] = [entry, at].map(|at| self.describe([at].into_iter()));
                return Err(FileError::SecondColumn(entry, other));
            }
            // In a table of accounts, `active` describes the sender and not the row.
            let is_switch = (has_rules || names_owner) && is_same_title("active", title(at));
            self.meanings[at] = if is_switch { Meaning::Enabled } else { Meaning::Remark };
        }
        Ok(())
    }

    /// Names columns for a message, by title or else by number.
    fn describe(&self, columns: impl Iterator<Item = usize>) -> String {
        let name = |at: usize| match self.titles.get(at).filter(|title| !title.is_empty()) {
            Some(title) => format!("\"{}\"", Problem::excerpt(title)),
            None => (at + 1).to_string(),
        };
        columns.take(20).map(name).collect::<Vec<_>>().join(", ")
    }
}
