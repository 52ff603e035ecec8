//! A row of an alias table, stored as a record so that the index needs no second format.

use std::borrow::Cow;

use super::{FetchError, Form, Lookup, Record, ScopeKey, Table};
use crate::action::{Action, Reply};
use crate::address::Key;
use crate::entry::{Effect, Entry, Field, Reach, Target};
use crate::wait::Wait;

/// The kinds of alias table, in the order in which a mail server applies them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AliasKind {
    /// As in virtual(5).
    Virtual,
    /// As in aliases(5): for the users of the local domains.
    Local,
}

/// An address, and the addresses that its mail is sent on to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Alias<'a> {
    /// A mailbox, `user@` for a bare name, or a domain.
    pub key: Key<'a>,
    pub kind: AliasKind,
    /// The targets, one on each line: `user@domain`, `user@`, `@domain`, `\user@` or
    /// [`Self::ELSEWHERE`].
    pub targets: Cow<'a, str>,
    pub source: u32,
    pub line: u64,
}

impl AliasKind {
    /// The reach that marks a stored alias as one of this kind.
    fn reach(self) -> Reach {
        match self {
            Self::Virtual => Reach::Both,
            Self::Local => Reach::Itself,
        }
    }
}

impl<'a> Alias<'a> {
    /// The target that stands for a command, a file or an `:include:`, whose final recipients are
    /// not known.
    pub const ELSEWHERE: &'static str = "|";
    /// The most targets of one alias: the default of Postfix's `virtual_alias_expansion_limit`.
    pub const MAX_MAILBOXES: usize = 1000;

    /// Turns the alias into a record whose reply holds the targets. An index keeps the first of two
    /// records that differ only in their reply, so the first row for a key wins, as in `postmap`.
    pub fn into_record(self) -> Record<'a> {
        let effect = Effect::Access(Action::Log, Reply { code: None, text: self.targets });
        let entry = Entry::new(Field::Sender, Target::Key(self.key, self.kind.reach()));
        Record { entry: Entry { effect, ..entry }, source: self.source, line: self.line }
    }

    /// Looks up the alias of a key.
    pub fn find(
        table: &dyn Table,
        key: &Key<'a>,
        kind: AliasKind,
        wait: Wait,
    ) -> Result<Option<Self>, FetchError> {
        if !table.contents()[Field::Sender].forms.meets(Form::of(key)) {
            return Ok(None);
        }
        let (lookup, mut found) =
            (Lookup::new(Field::Sender, key.fingerprint(), ScopeKey::NONE), None);
        if table.may_hold(&lookup) {
            table.fetch(lookup.slot, wait, &mut |Record { entry, source, line }| {
                if let (Target::Key(own, reach), Effect::Access(_, reply)) =
                    (entry.target, entry.effect)
                    && own == *key
                    && reach == kind.reach()
                {
                    let targets = reply.text.into_owned().into();
                    found = Some(Self { key: key.clone(), kind, targets, source, line });
                }
            })?;
        }
        Ok(found)
    }
}
