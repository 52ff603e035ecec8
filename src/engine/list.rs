//! A table together with the settings under which it is used.

use std::sync::Arc;

use super::route::ListReadError;
use super::rules::{ListKind, ListRules};
use super::trace::Role;
use crate::action::Action;
use crate::entry::{Dataset, Effect, Entry, Field, FieldSet, Pattern, Target, Verified, ZoneData};
use crate::index::{FieldContents, Form, Record, Table};
use crate::pattern::{PatternError, PatternSet};
use crate::verdict::Citation;

/// A longer regex is cited by its start. Its file and line tell the rest.
const MAX_CITED_REGEX_BYTES: usize = 160;

/// Why a table cannot be used under a list's settings.
#[derive(Debug, thiserror::Error)]
pub enum ListError {
    #[error(transparent)]
    Patterns(#[from] PatternError),
    #[error("it has entries with recipient=, but {}", Action::NOT_FOR_ONE_RECIPIENT)]
    ActionForRecipient,
    #[error("it sets recipients and has a line that asks for {0}, but {rule}", rule = Action::NOT_FOR_ONE_RECIPIENT)]
    LineForRecipients(Action),
}

/// A table, its settings and its compiled patterns. Copies share all of them.
#[derive(Clone)]
pub struct List {
    pub(super) rules: Arc<ListRules>,
    pub(super) table: Arc<dyn Table>,
    /// The compiled patterns of each field.
    patterns: Arc<[Option<Patterns>; Field::ALL.len()]>,
    pub(super) zone: Arc<ZoneData>,
    /// False if its entries may have moved since their line numbers were stored.
    has_true_lines: bool,
}

/// A list's patterns of one field that name no recipient.
pub struct Patterns {
    pub set: PatternSet,
    /// The position of each pattern of the set in [`Table::patterns`].
    pub positions: Vec<usize>,
}

impl Patterns {
    fn new(field: Field, records: &[Record<'static>]) -> Result<Option<Self>, PatternError> {
        let own = records.iter().enumerate().filter(|(_, record)| record.entry.field == field);
        let (positions, patterns): (Vec<_>, Vec<_>) =
            own.filter_map(|(position, record)| Some((position, record.entry.pattern()?))).unzip();
        if positions.is_empty() {
            return Ok(None);
        }
        Ok(Some(Self { set: PatternSet::new(field, patterns)?, positions }))
    }
}

impl List {
    /// Checks the table against the settings and compiles its patterns. Those of `previous` are
    /// reused if they are the same.
    pub fn new(
        rules: ListRules,
        table: Arc<dyn Table>,
        previous: Option<&List>,
    ) -> Result<Self, ListError> {
        for field in Field::ALL {
            check_actions(&rules, &table.contents()[field])?;
        }
        let patterns = match previous {
            Some(previous) if are_same(previous.table.patterns(), table.patterns()) => {
                previous.patterns.clone()
            }
            _ => {
                let mut all: [_; Field::ALL.len()] = Default::default();
                for field in Field::ALL {
                    all[field as usize] = Patterns::new(field, table.patterns())?;
                }
                Arc::new(all)
            }
        };
        let settings = table.contents().zone_settings.iter();
        let zone = ZoneData::new(settings.map(|(&(source, _), setting)| (source, setting))).into();
        Ok(Self { rules: Arc::new(rules), table, patterns, zone, has_true_lines: true })
    }

    /// The same list, which cites no line numbers unless `has_true_lines`.
    pub fn with_true_lines(self, has_true_lines: bool) -> Self {
        Self { has_true_lines, ..self }
    }

    /// The number to cite for a stored line, or 0 for none.
    pub fn cited_line(&self, stored: u64) -> u64 {
        if self.has_true_lines { stored } else { 0 }
    }

    /// Fails if [`Self::new`] would. Patterns equal to `checked` have passed before, and are not
    /// compiled again.
    pub fn check(
        rules: &ListRules,
        table: &dyn Table,
        checked: &[Record],
    ) -> Result<(), ListError> {
        let has_new_patterns = !are_same(checked, table.patterns());
        Field::ALL.into_iter().try_for_each(|field| {
            has_new_patterns.then(|| Patterns::new(field, table.patterns())).transpose()?;
            check_actions(rules, &table.contents()[field])
        })
    }

    pub fn rules(&self) -> &ListRules {
        &self.rules
    }

    pub fn table(&self) -> &dyn Table {
        &*self.table
    }

    pub fn is_trusted(&self) -> bool {
        self.rules.protected.is_none()
    }

    /// What the `$` settings of its zone files say.
    pub fn zone_data(&self) -> &ZoneData {
        &self.zone
    }

    pub fn dataset_of(&self, record: &Record) -> &Dataset {
        let value = record.entry.zone_value.as_ref();
        self.zone.dataset(value.and_then(|value| value.dataset_in(record.source)))
    }

    /// Whether the two are copies of one list.
    #[inline]
    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.rules, &other.rules)
    }

    #[inline]
    pub(super) fn contents(&self, field: Field) -> &FieldContents {
        &self.table.contents()[field]
    }

    pub(super) fn patterns(&self, field: Field) -> Option<&Patterns> {
        self.patterns[field as usize].as_ref()
    }

    /// Whether the table files anything under this field.
    pub(super) fn has_records(&self, field: Field) -> bool {
        !self.contents(field).is_empty() || self.patterns(field).is_some()
    }

    /// The fields whose facts its entries can match.
    pub fn fields(&self) -> FieldSet {
        Field::ALL.into_iter().filter(|&field| self.parts_for(field).next().is_some()).collect()
    }

    /// The parts of the table's contents that can match a field. `* client=…` and `* helo=…` are
    /// filed among the senders.
    fn parts_for(&self, field: Field) -> impl Iterator<Item = &FieldContents> {
        let senders = self.contents(Field::Sender);
        let has_anyone = senders.forms.meets(Form::ANYONE)
            && senders.scopes.iter().any(|scope| scope.field_of_anyone() == field);
        let own = self.has_records(field).then(|| self.contents(field));
        own.into_iter().chain(has_anyone.then_some(senders))
    }

    pub(super) fn names_recipients(&self, field: Field) -> bool {
        self.parts_for(field)
            .any(|part| !self.rules.recipients.is_empty() || part.names_recipients())
    }

    /// Whether entries that name no action of their own can block.
    pub(super) fn has_plain_blocks(&self, contents: &FieldContents) -> bool {
        contents.has_block || self.rules.kind == ListKind::Block && contents.has_listed
    }

    /// The actions that its entries for a field can take on mail. Logging is not among them.
    pub(super) fn actions(&self, field: Field) -> impl Iterator<Item = Action> {
        let all = self.parts_for(field).flat_map(|part| {
            part.actions
                .iter()
                .copied()
                .chain(self.has_plain_blocks(part).then_some(self.rules.action))
        });
        all.filter(|&action| action != Action::Log && !self.rules.only_logs())
    }

    pub fn role_of(&self, effect: &Effect) -> Role {
        match (effect, self.rules.kind) {
            (Effect::Stop, _) => Role::Stop,
            (Effect::Allow, _) | (Effect::Listed, ListKind::Allow) => Role::Allow,
            _ => Role::Block,
        }
    }

    /// The entry's own `verified=`, or else the one that the list gives its sender allows.
    pub fn verified(&self, entry: &Entry) -> Option<Verified> {
        let needs_proof = self.rules.needs_proof
            && entry.field == Field::Sender
            && self.role_of(&entry.effect) == Role::Allow;
        entry.conditions.verified.or(needs_proof.then_some(Verified::Yes))
    }

    pub(super) fn read_error(&self, cause: &str) -> ListReadError {
        ListReadError { list: self.rules.name.clone(), cause: cause.into() }
    }

    /// Names an entry of this list, and where it stands.
    pub fn cite(&self, record: &Record) -> Citation {
        let entry = match &record.entry.target {
            Target::Pattern(Pattern::Regex(source))
                if source.len() > MAX_CITED_REGEX_BYTES && self.cited_line(record.line) != 0 =>
            {
                let start = &source[..source.floor_char_boundary(MAX_CITED_REGEX_BYTES)];
                let start = Pattern::Regex(format!("{}…", start.trim_end_matches('\\')).into());
                let Entry { field, conditions, effect, .. } = &record.entry;
                let (conditions, effect) = (conditions.clone(), effect.clone());
                Entry { conditions, effect, ..Entry::new(*field, Target::Pattern(start)) }
                    .to_string()
            }
            _ => record.entry.to_string(),
        };
        Citation {
            // Copy the name: threads that share one reference count would slow each other down.
            list: Arc::from(&*self.rules.name),
            entry,
            source: self.table.source_name(record.source),
            line: self.cited_line(record.line),
        }
    }
}

/// Whether two versions of a table have the same patterns, even if their lines have moved.
fn are_same<'a>(old: &[Record<'a>], new: &[Record<'a>]) -> bool {
    std::ptr::eq(old, new) || old.iter().map(|it| &it.entry).eq(new.iter().map(|it| &it.entry))
}

fn check_actions(rules: &ListRules, contents: &FieldContents) -> Result<(), ListError> {
    let blocks = rules.kind == ListKind::Block || contents.has_block;
    if blocks && contents.has_listed_for_recipient && !rules.action.suits_one_recipient() {
        return Err(ListError::ActionForRecipient);
    }
    match contents.actions.iter().find(|action| !action.suits_one_recipient()) {
        Some(&action) if !rules.recipients.is_empty() && !rules.only_logs() => {
            Err(ListError::LineForRecipients(action))
        }
        _ => Ok(()),
    }
}
