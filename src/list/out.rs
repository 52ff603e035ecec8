//! The context in which one line is read: where its items go, and which fields its entries get.

use super::tail::ExtraWords;
use super::{Cause, Concern, Item, Notice, Problem};
use crate::address::KeyKind;
use crate::entry::{Effect, Entry, EntryError, Field, FieldSet, Pattern, Syntax, Target};

pub const HEADING: &str = "a heading";
pub const COLUMN_TITLE: &str = "a column title";
pub const TABLE_TITLE: &str = "a title or header";
/// The reasons for skipping a line that an empty list may well have.
pub const TITLES: [&str; 3] = [HEADING, COLUMN_TITLE, TABLE_TITLE];

/// A callback that gets each item with the number of its line.
pub type Sink<'s> = &'s mut dyn FnMut(u64, Item<'_>);

/// The line that is being read, how it is to be read, and where its items go.
pub struct Out<'s> {
    /// The number of the line, from 1.
    pub number: u64,
    pub text: &'s str,
    /// The fields of entries that name none; empty if neither the options nor the name tell.
    pub fields: FieldSet,
    pub values: ExtraWords,
    /// See [`super::ReadOptions::is_allow_list`].
    pub is_allow_list: bool,
    /// See [`super::ReadOptions::needs_proof`].
    pub needs_proof: bool,
    pub sink: Sink<'s>,
}

impl<'s> Out<'s> {
    #[inline]
    pub fn new(number: u64, text: &'s str, fields: FieldSet, sink: Sink<'s>) -> Self {
        Self {
            number,
            text,
            fields,
            values: ExtraWords::Remarks,
            is_allow_list: false,
            needs_proof: false,
            sink,
        }
    }

    /// Emits an entry in the field that it already has.
    #[inline]
    pub fn entry(&mut self, entry: Entry<'_>) {
        if entry.conditions.verified.is_some() && entry.field != Field::Sender {
            return self.problem(&EntryError::VerifiedField.into());
        }
        (self.sink)(self.number, Item::Entry(entry));
    }

    /// Reports that the line is not applied as it is written.
    pub fn problem(&mut self, cause: &Cause) {
        (self.sink)(self.number, Item::Problem(Problem::new(self.text, cause)));
    }

    /// Notes that the line is no entry, and is not meant to be one.
    pub fn skip(&mut self, reason: &'static str) {
        (self.sink)(self.number, Item::Skipped(reason));
    }

    pub fn notice(&mut self, concern: Concern) {
        (self.sink)(self.number, Item::Notice(Notice { line: self.text.into(), concern }));
    }

    /// Whether an entry with this effect lets mail pass, as an allow or an exception does.
    pub fn lets_pass(&self, effect: &Effect) -> bool {
        match effect {
            Effect::Allow | Effect::Stop => true,
            Effect::Listed => self.is_allow_list,
            Effect::Block | Effect::Access(..) => false,
        }
    }

    /// Emits a target that has neither conditions nor an action.
    #[inline]
    pub fn listed(&mut self, target: Target<'_>) -> Result<(), Cause> {
        self.in_each_field(Entry::listed(target))
    }

    /// Emits the entry once for each of `self.fields` that its target suits.
    #[inline]
    pub fn in_each_field(&mut self, entry: Entry<'_>) -> Result<(), Cause> {
        if self.fields.is_empty() && !matches!(entry.target, Target::Pattern(_)) {
            self.entry(entry);
            return Ok(());
        }
        self.in_each_field_slow(entry)
    }

    /// The slow path of [`Self::in_each_field`].
    fn in_each_field_slow(&mut self, entry: Entry<'_>) -> Result<(), Cause> {
        let mut wanted = self.fields;
        let is_about_hosts = wanted.contains(Field::Helo) || wanted.contains(Field::Link);
        match entry.target {
            _ if wanted.is_empty() => wanted.insert(entry.field),
            _ if entry.conditions.verified.is_some()
                && entry.field == Field::Sender
                && wanted.contains(Field::Sender) =>
            {
                wanted = FieldSet::of(Field::Sender);
            }
            Target::Anyone => wanted = FieldSet::of(Field::Sender),
            Target::Network(_) if wanted.contains(Field::Sender) || !is_about_hosts => {
                wanted.insert(Field::Client);
            }
            _ => {}
        }
        let mut fields = wanted.iter().filter(|&field| suits_field(&entry.target, field));
        let mut field = match fields.next() {
            _ if self.fields == FieldSet::of(Field::Header)
                && !suits_field(&entry.target, Field::Header) =>
            {
                return Err(EntryError::NoRegex.into());
            }
            first => first.ok_or(Cause::NotOfField(wanted))?,
        };
        for next in fields {
            self.as_field(std::mem::replace(&mut field, next), entry.clone());
        }
        self.as_field(field, entry);
        Ok(())
    }

    /// Emits the entry in one field, with notices about a doubtful glob.
    #[inline]
    fn as_field(&mut self, field: Field, mut entry: Entry<'_>) {
        entry.field = field;
        if let Target::Pattern(Pattern::Glob(glob)) = &mut entry.target {
            if glob.contains(['[', '^', '$', '|'])
                || glob.split_once('@').is_some_and(|it| has_dot_star(it.0))
            {
                self.notice(Concern::GlobLikeRegex);
            }
            if field == Field::Sender && is_about_domains(glob) {
                let any_host = if glob.starts_with('.') { "*" } else { "" };
                *glob = format!("*@{any_host}{glob}").into();
                self.notice(Concern::DomainGlob);
            }
        }
        self.entry(entry);
    }
}

/// Whether a glob's user part has a regex's `.*`, as in `promo.*`. `*.*.*` only counts dots.
fn has_dot_star(user: &str) -> bool {
    user.contains(".*") && !user.contains("*.*")
}

/// Whether a glob without an `@` is meant for domains, as `support*.example` is.
fn is_about_domains(glob: &str) -> bool {
    let is_top_level = |label: &str| !label.is_empty() && !label.contains(['*', '?']);
    !glob.contains('@')
        && !glob.starts_with('*')
        && glob.rsplit_once('.').is_some_and(|(_, last)| is_top_level(last))
}

/// Whether a field can have this target.
#[inline]
fn suits_field(target: &Target, field: Field) -> bool {
    let syntax = field.syntax();
    let takes_mailboxes = matches!(syntax, Syntax::Address | Syntax::HostOrMailbox);
    let takes_domains = takes_mailboxes || syntax == Syntax::Host;
    match target {
        Target::Key(key, _) => match key.kind() {
            KeyKind::Domain => takes_domains,
            KeyKind::Mailbox => takes_mailboxes,
            KeyKind::LocalPart | KeyKind::Null => syntax == Syntax::Address,
        },
        Target::Hash(..) => takes_domains,
        Target::Pattern(Pattern::Glob(glob)) => {
            takes_mailboxes || takes_domains && !glob.contains('@')
        }
        Target::Pattern(Pattern::Regex(_)) => true,
        Target::Pattern(Pattern::Text(_)) => syntax == Syntax::Text,
        Target::Network(_) => matches!(syntax, Syntax::Host | Syntax::HostOrMailbox),
        Target::Anyone => syntax == Syntax::Address,
    }
}
