//! From the cells of a CSV row, or the fields of a JSON object, to entries.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::columns::{ANY, Kind, Meaning, Type, fields_of, says_no, side, type_of};
use super::layout::{Layout, Platform};
use super::tail::{Tail, Values};
use super::words::{trim, without_comment};
use super::{Cause, Item, Out, sender, text};
use crate::address::{Key, KeyKind};
use crate::entry::{Conditions, Effect, Entry, Field, FieldSet, Pattern, Reach, Syntax, Target};

pub const OTHER_FIELD: &str = "a value of a kind that the list's `field` does not name";
const NOT_IN_MAIL: &str = "a row of a type that mail is not checked for";
const NOT_FOR_BLOCKING: &str = "an attribute whose to_ids is 0";
const ONE_PAGE: &str = "a URL that names one page, whose host may serve many people";
const OTHER_PREFERENCE: &str = "a preference that lists no sender";

pub type Cells<'a> = SmallVec<[(Meaning, Cow<'a, str>); 4]>;

/// `effect` holds unless a cell says otherwise.
#[inline]
pub fn read(cells: &Cells, layout: &Layout, effect: Effect, out: &mut Out) -> Result<(), Cause> {
    let mut row =
        Row { entry: "", kind: ANY, is_composite: false, has_owner: false, tail: Tail::of(effect) };
    // What is wrong with a row does not matter if the row is about something else.
    let mut soundness = Ok(());
    for (meaning, cell) in cells {
        match row.add(*meaning, as_typed(cell), layout) {
            Ok(None) => {}
            Ok(Some(reason)) => {
                out.skip(reason);
                return Ok(());
            }
            Err(cause) => soundness = soundness.and(Err(cause)),
        }
    }
    soundness?;
    if layout.has_owners && !row.has_owner {
        return Err(Cause::NoOwner);
    }
    let needs_action = layout.columns.action.is_some()
        || layout.platform.is_some_and(|platform| platform != Platform::Misp);
    if needs_action && row.tail.effect == Effect::Listed {
        return Err(Cause::ActionCell);
    }
    let Some(fields) = fields_of(row.kind, layout.fields) else {
        out.skip(OTHER_FIELD);
        return Ok(());
    };
    out.fields = fields;
    let entry =
        if row.is_composite { row.entry.split('|').next().unwrap_or("") } else { row.entry };
    match layout.has_owners || layout.platform == Some(Platform::Amavis) {
        true => emit_customers(entry, row.tail, layout.platform, out),
        false => match emit(entry, row.tail, out) {
            // Lists of indicators are full of these, and no worse for it.
            Err(Cause::UrlPath) if layout.meanings.contains(&Meaning::Type) => {
                out.skip(ONE_PAGE);
                Ok(())
            }
            emitted => emitted,
        },
    }
}

struct Row<'a> {
    entry: &'a str,
    kind: Kind,
    /// MISP's `domain|ip` and the like.
    is_composite: bool,
    has_owner: bool,
    tail: Tail<'a>,
}

impl<'a> Row<'a> {
    /// Gives a reason if the cell shows that the row is no entry.
    #[inline]
    fn add(
        &mut self,
        meaning: Meaning,
        cell: &'a str,
        layout: &Layout,
    ) -> Result<Option<&'static str>, Cause> {
        let (Tail { conditions, effect, .. }, platform) = (&mut self.tail, layout.platform);
        match meaning {
            _ if cell.is_empty() => {}
            // Unlike an empty cell, this may be an owner that a join did not find.
            Meaning::Recipient if without_null(cell).is_empty() => return Err(Cause::NoOwner),
            _ if without_null(cell).is_empty() => {}
            Meaning::Entry(..) if !self.entry.is_empty() => return Err(Cause::SeveralFields),
            Meaning::Entry(_, kind) => {
                self.entry = cell;
                self.kind = if self.kind.is_empty() { kind } else { self.kind };
            }
            Meaning::Recipient if self.has_owner => return Err(Cause::Condition),
            Meaning::Recipient => {
                (conditions.recipient, self.has_owner) = (owner(cell, platform)?, true)
            }
            // Only a JSON field that the first objects did not have is still undecided.
            Meaning::User if layout.columns.is_empty() => return Err(Cause::LateOwner),
            Meaning::Condition(_) if cell == "*" => {}
            Meaning::Condition(kind) => self.tail.set(kind[0].name(), cell)?,
            Meaning::Enabled if says_no(cell) => return Err(Cause::SwitchedOff),
            Meaning::ForBlocking if says_no(cell) => return Ok(Some(NOT_FOR_BLOCKING)),
            Meaning::Action => match platform {
                Some(Platform::Mailcow | Platform::SpamAssassin) => match side(cell) {
                    Some(side) => *effect = side,
                    None if cell.contains("list_") => return Err(Cause::ListPreference),
                    None => return Ok(Some(OTHER_PREFERENCE)),
                },
                Some(Platform::Amavis) if cell.eq_ignore_ascii_case("y") => *effect = Effect::Allow,
                Some(Platform::Amavis) if cell.eq_ignore_ascii_case("n") => *effect = Effect::Block,
                Some(Platform::Amavis) => *effect = side(cell).ok_or(Cause::ActionCell)?,
                _ => *effect = action(cell, Values::Actions).ok_or(Cause::ActionCell)?,
            },
            Meaning::Type => match type_of(cell) {
                Some(Type::Side(side)) if *effect == Effect::Listed => *effect = side,
                Some(Type::Side(_) | Type::Value([])) => {}
                Some(Type::Value(kind)) => {
                    (self.kind, self.is_composite) = (kind, cell.contains('|'))
                }
                None if platform != Some(Platform::Misp) => return Err(Cause::TypeCell),
                Some(Type::NotInMail) | None => return Ok(Some(NOT_IN_MAIL)),
            },
            Meaning::Status if *effect == Effect::Listed => {
                *effect = side(cell).filter(|_| cell.len() > 2).unwrap_or(Effect::Listed);
            }
            _ => {}
        }
        Ok(None)
    }
}

/// Nothing stands for every recipient.
fn owner(cell: &str, platform: Option<Platform>) -> Result<Option<Key<'_>>, Cause> {
    if matches!(cell, "*" | "@." | "$GLOBAL" | "@GLOBAL") {
        return Ok(None);
    }
    let domain = ["%", "@~", "@."].iter().find_map(|mark| cell.strip_prefix(mark));
    // To SpamAssassin, `john.doe` is a login name.
    let is_login =
        platform == Some(Platform::SpamAssassin) && domain.is_none() && !cell.contains('@');
    let key = Conditions::parse_recipient(domain.unwrap_or(cell)).ok();
    let is_whole = |key: &Key| key.kind() == KeyKind::Mailbox || key.labels() > 1 && !is_login;
    key.filter(is_whole).map(Some).ok_or(Cause::OwnerCell)
}

pub fn action(cell: &str, values: Values) -> Option<Effect<'_>> {
    side(cell).or_else(|| {
        let tail = Tail::parse(cell, values).ok()?;
        (!tail.is_foreign && !tail.is_empty() && tail.conditions.is_empty()).then_some(tail.effect)
    })
}

/// Emits the entries of a cell, each with what the rest of the row says.
#[inline]
pub fn emit(cell: &str, tail: Tail, out: &mut Out) -> Result<(), Cause> {
    let prefixed = Field::split_prefix(cell);
    let (all, cell) = prefixed.map_or((out.fields, cell), |(it, rest)| (FieldSet::of(it), rest));
    let is_text = |field: &Field| field.syntax() == Syntax::Text;
    out.fields = all;
    match all.iter().find(is_text) {
        _ if cell.is_empty() => Err(Cause::NoSender),
        Some(field) if !cell.starts_with('/') => {
            let target = Target::parse_as(field, cell).map_err(Cause::from);
            let as_text = target.and_then(|target| tail.clone().emit(target, out));
            out.fields = all.iter().filter(|field| !is_text(field)).collect();
            if out.fields.is_empty() { as_text } else { emit_targets(cell, tail, out).or(as_text) }
        }
        _ => emit_targets(cell, tail, out),
    }
}

#[inline]
fn emit_targets(cell: &str, tail: Tail, out: &mut Out) -> Result<(), Cause> {
    let is_meant = |doubt: &Cause, fields| match doubt {
        Cause::LoneStar => cell == "*" && !tail.conditions.is_empty(),
        _ => *doubt == Cause::LoneWord && fields == FieldSet::of(Field::Helo),
    };
    let cause = match text::parse_target(cell, out) {
        Ok((_, Some(doubt))) if !is_meant(&doubt, out.fields) => doubt,
        Ok((target, _)) => return tail.emit(target, out),
        Err(cause) => cause,
    };
    let targets = sender::parse_pasted(without_comment(cell)).ok_or(cause)?;
    targets.into_iter().try_for_each(|target| tail.clone().emit(target, out))
}

/// A cell that a customer typed holds one address, domain or glob, and none of a list's syntax.
fn emit_customers(
    cell: &str,
    tail: Tail,
    platform: Option<Platform>,
    out: &mut Out,
) -> Result<(), Cause> {
    let cell = if cell == "@." { "*@*" } else { cell };
    let is_syntax = |c: char| c.is_whitespace() || ",;<>\"#|".contains(c);
    if cell.contains(is_syntax)
        || cell.starts_with(['/', '!'])
        || Field::split_prefix(cell).is_some()
    {
        return Err(Cause::CustomerCell);
    }
    for mut entry in entries(cell, tail, out.fields).map_err(|_| Cause::CustomerCell)? {
        let is_allow = entry.effect == Effect::Allow;
        match (&mut entry.target, platform) {
            // There a pattern must match the whole address.
            (Target::Key(key, _), Some(Platform::Mailcow | Platform::SpamAssassin))
                if is_allow && key.kind() != KeyKind::Mailbox && !cell.contains('*') =>
            {
                return Err(Cause::DeadAllow);
            }
            (Target::Key(_, reach), Some(Platform::Amavis))
                if is_allow && !cell.contains(['@', '*']) && !cell.starts_with('.') =>
            {
                *reach = Reach::Itself;
            }
            (Target::Key(..) | Target::Anyone | Target::Pattern(Pattern::Glob(_)), _) => {}
            // iRedMail keeps clients in the same table.
            (Target::Network(_), Some(Platform::Amavis)) => {}
            _ if entry.field != Field::Sender && out.fields.contains(entry.field) => {}
            _ => return Err(Cause::CustomerCell),
        }
        out.entry(entry);
    }
    Ok(())
}

fn entries(
    cell: &str,
    tail: Tail,
    fields: FieldSet,
) -> Result<SmallVec<[Entry<'static>; 1]>, Cause> {
    let mut entries = SmallVec::new();
    let sink = &mut |_, item: Item| {
        if let Item::Entry(entry) = item {
            entries.push(entry.into_owned());
        }
    };
    emit(cell, tail, &mut Out::new(1, cell, fields, sink))?;
    Ok(entries)
}

/// What a cell looks like, whatever its column.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Content {
    /// A mailbox, a domain or a glob of them.
    Address,
    OtherEntry,
    NoEntry,
}

impl Content {
    pub fn of(cell: &str) -> Self {
        let found = entries(as_typed(cell), Tail::of(Effect::Listed), FieldSet::NONE);
        match found.as_deref().unwrap_or_default().first().map(|entry| &entry.target) {
            Some(Target::Key(..) | Target::Pattern(Pattern::Glob(_))) if !cell.contains('/') => {
                Self::Address
            }
            Some(_) => Self::OtherEntry,
            None => Self::NoEntry,
        }
    }

    pub fn is_address(self) -> bool {
        self == Self::Address
    }

    pub fn is_entry(self) -> bool {
        self != Self::NoEntry
    }
}

/// As mysql and `COPY` print a missing value.
#[inline]
pub fn without_null(cell: &str) -> &str {
    if matches!(cell, "NULL" | "null" | "\\N" | "(null)") { "" } else { cell }
}

/// Spreadsheets put an apostrophe before text that would look like a formula.
#[inline]
fn as_typed(cell: &str) -> &str {
    match trim(cell) {
        cell if matches!(cell.as_bytes(), [b'\'', b'@' | b'+' | b'-' | b'=', .., last] if *last != b'\'') => {
            &cell[1..]
        }
        cell => cell,
    }
}
