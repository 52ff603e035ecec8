//! A table together with the settings under which it is used.

use std::sync::Arc;

use super::patterns::Patterns;
use super::rules::{ListKind, ListRules, SiteRules};
use super::trace::Role;
use crate::action::Action;
use crate::entry::Effect;
use crate::index::{Record, Table};
use crate::pattern::PatternError;
use crate::verdict::{Citation, Origin};

#[derive(Debug, thiserror::Error)]
pub enum ListError {
    #[error(transparent)]
    Patterns(#[from] PatternError),
    #[error("it has entries with recipient=, but {}", Action::NOT_FOR_ONE_RECIPIENT)]
    ActionForRecipient,
    #[error("it sets recipients and has a line that asks for {0}, but {rule}", rule = Action::NOT_FOR_ONE_RECIPIENT)]
    LineForRecipients(Action),
}

#[derive(Clone)]
pub struct List {
    pub(super) rules: Arc<ListRules>,
    pub(super) table: Arc<dyn Table>,
    pub(super) patterns: Arc<Patterns>,
}

impl List {
    /// Compiles the table's patterns, unless `previous` has the same ones.
    pub fn new(
        rules: ListRules,
        table: Arc<dyn Table>,
        previous: Option<&List>,
    ) -> Result<Self, ListError> {
        let contents = table.contents();
        let blocks = rules.kind == ListKind::Block || contents.has_block;
        if blocks && contents.has_listed_for_recipient && !rules.action.suits_one_recipient() {
            return Err(ListError::ActionForRecipient);
        }
        if let Some(&action) = contents.actions.iter().find(|action| !action.suits_one_recipient())
            && !rules.recipients.is_empty()
            && !rules.only_logs()
        {
            return Err(ListError::LineForRecipients(action));
        }
        let patterns = match previous {
            Some(previous) if previous.table.patterns() == table.patterns() => {
                previous.patterns.clone()
            }
            _ => Arc::new(Patterns::new(table.patterns())?),
        };
        Ok(Self { rules: Arc::new(rules), table, patterns })
    }

    pub(super) fn role_of(&self, effect: &Effect) -> Role {
        match (effect, self.rules.kind) {
            (Effect::Stop, _) => Role::Stop,
            (Effect::Allow, _) | (Effect::Listed, ListKind::Allow) => Role::Allow,
            _ => Role::Block,
        }
    }

    /// Whether entries that name no action of their own can block.
    pub(super) fn has_plain_blocks(&self) -> bool {
        let contents = self.table.contents();
        // An empty list counts, so that its first entry needs no other events of the mail server.
        let may_be_listed = contents.has_listed || contents.actions.is_empty();
        contents.has_block || self.rules.kind == ListKind::Block && may_be_listed
    }

    pub(super) fn can_block(&self) -> bool {
        self.has_plain_blocks() || !self.table.contents().actions.is_empty()
    }

    /// Whether an entry of this list counts for an address found there.
    pub(super) fn covers(&self, origin: &Origin, effect: &Effect, site: &SiteRules) -> bool {
        let Origin::Header(name) = origin else { return true };
        let is_among =
            |headers: &[Arc<str>]| headers.iter().any(|header| header.eq_ignore_ascii_case(name));
        match (&self.rules.headers, effect) {
            (Some(own), _) => is_among(own),
            (None, Effect::Access(..)) => false,
            // An allow must also hold in a header that only some other list looks at.
            (None, _) => self.role_of(effect) != Role::Block || is_among(&site.headers),
        }
    }

    pub(super) fn cite(&self, record: &Record) -> Citation {
        Citation {
            // A copy: counting references to one name makes all threads wait for each other.
            list: Arc::from(&*self.rules.name),
            entry: record.entry.to_string(),
            source: self.table.source_name(record.source),
            line: record.line,
        }
    }
}
