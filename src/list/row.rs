//! Turning the cells of a CSV row, or the fields of a JSON object, into entries.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::cell::{action, as_typed, emit, entries, without_null};
use super::columns::{ANY, Meaning, Type, ValueKind, allow_or_block, fields_of, says_no, type_of};
use super::expiry::Expiry;
use super::layout::{Layout, Platform};
use super::tail::{ExtraWords, Tail};
use super::{Cause, Concern, Item, Out};
use crate::address::{Key, KeyKind};
use crate::clock::unix_time;
use crate::entry::{Conditions, Effect, Field, Pattern, Reach, Target};

pub const OTHER_FIELD: &str = "a value of a kind that the list's `field` does not name";
const NOT_IN_MAIL: &str = "a row of a type that mail is not checked for";
const NOT_FOR_BLOCKING: &str = "an attribute whose to_ids is 0";
const ONE_PAGE: &str = "a URL that names one page, whose host may serve many people";
const OTHER_PREFERENCE: &str = "a preference that lists no sender";

pub type Cells<'a> = SmallVec<[(Meaning, Cow<'a, str>); 4]>;

/// Emits the entries of a row. They have `effect` unless a cell says otherwise.
#[inline]
pub fn read(cells: &Cells, layout: &Layout, effect: Effect, out: &mut Out) -> Result<(), Cause> {
    let mut row = Row {
        entry: "",
        kind: ANY,
        is_composite: false,
        has_owner: false,
        names_subdomains: false,
        expiry: None,
        tail: Tail::of(effect),
    };
    // Hold errors back: they do not matter if a later cell shows that the row is no entry.
    let mut first_error = Ok(());
    for (meaning, cell) in cells {
        match row.add(*meaning, as_typed(cell), layout) {
            Ok(None) => {}
            Ok(Some(reason)) => {
                out.skip(reason);
                return Ok(());
            }
            Err(cause) => first_error = first_error.and(Err(cause)),
        }
    }
    first_error?;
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
    if let Some(cell) = row.expiry {
        check_expiry(cell, out.lets_pass(&row.tail.effect), out)?;
    }
    if row.names_subdomains {
        out.notice(Concern::OwnerSubdomains);
    }
    out.fields = fields;
    let entry =
        if row.is_composite { row.entry.split('|').next().unwrap_or("") } else { row.entry };
    match layout.has_owners || layout.platform == Some(Platform::Amavis) {
        true => emit_customer_cell(entry, row.tail, layout.platform, out),
        false => match emit(entry, row.tail, out) {
            // Lists of indicators are full of such URLs, so they are skipped and not reported.
            Err(Cause::UrlPath) if layout.meanings.contains(&Meaning::Type) => {
                out.skip(ONE_PAGE);
                Ok(())
            }
            emitted => emitted,
        },
    }
}

/// Fails if the row has expired, and else emits when it will. Where the cell leaves doubt, a row
/// that lets mail pass ends at the earliest time that may be meant, and any other at the latest.
fn check_expiry(cell: &str, lets_pass: bool, out: &mut Out) -> Result<(), Cause> {
    match Expiry::parse(cell) {
        Expiry::Never => {}
        Expiry::Between(earliest, latest) => {
            let time = if lets_pass { earliest } else { latest };
            if time <= unix_time() {
                return Err(Cause::Expired);
            }
            (out.sink)(out.number, Item::Expiry(time));
        }
        Expiry::Unreadable if lets_pass => return Err(Cause::UnknownExpiry),
        Expiry::Unreadable => out.notice(Concern::UnknownExpiry),
    }
    Ok(())
}

/// What the cells of a row have said so far.
struct Row<'a> {
    entry: &'a str,
    kind: ValueKind,
    /// Set for a MISP type such as `domain|ip`, of whose value only the first part counts.
    is_composite: bool,
    has_owner: bool,
    /// Set if the owner is written as `@.example.com`, which amavis applies to subdomains too.
    names_subdomains: bool,
    expiry: Option<&'a str>,
    tail: Tail<'a>,
}

impl<'a> Row<'a> {
    /// Takes in one cell. Returns the reason if the cell shows that the row is no entry.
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
                (conditions.recipient, self.has_owner) = (owner(cell, platform)?, true);
                self.names_subdomains = cell.starts_with("@.") && cell != "@.";
            }
            // Refuse a user field that first appears after the sampled JSON objects.
            Meaning::User if layout.columns.is_empty() => return Err(Cause::LateOwner),
            Meaning::Condition(_) if cell == "*" => {}
            Meaning::Condition(kind) => self.tail.set(kind[0].name(), cell)?,
            Meaning::Enabled if says_no(cell) => return Err(Cause::SwitchedOff),
            Meaning::Expiry => self.expiry = Some(cell),
            Meaning::Severity if cell.eq_ignore_ascii_case("noop") => return Err(Cause::Noop),
            Meaning::ForBlocking if says_no(cell) => return Ok(Some(NOT_FOR_BLOCKING)),
            Meaning::Action => match platform {
                Some(Platform::Mailcow | Platform::SpamAssassin) => match allow_or_block(cell) {
                    Some(side) => *effect = side,
                    None if cell.contains("list_") => return Err(Cause::ListPreference),
                    None => return Ok(Some(OTHER_PREFERENCE)),
                },
                Some(Platform::Amavis) if cell.eq_ignore_ascii_case("y") => *effect = Effect::Allow,
                Some(Platform::Amavis) if cell.eq_ignore_ascii_case("n") => *effect = Effect::Block,
                Some(Platform::Amavis) => {
                    *effect = allow_or_block(cell).ok_or(Cause::ActionCell)?
                }
                _ => *effect = action(cell, ExtraWords::Actions).ok_or(Cause::ActionCell)?,
            },
            Meaning::Type => match type_of(cell) {
                Some(Type::Effect(side)) if *effect == Effect::Listed => *effect = side,
                Some(Type::Effect(_) | Type::Value([])) => {}
                Some(Type::Value(kind)) => {
                    (self.kind, self.is_composite) = (kind, cell.contains('|'))
                }
                None if platform != Some(Platform::Misp) => return Err(Cause::TypeCell),
                Some(Type::NotInMail) | None => return Ok(Some(NOT_IN_MAIL)),
            },
            Meaning::Status if *effect == Effect::Listed => {
                *effect = allow_or_block(cell).filter(|_| cell.len() > 2).unwrap_or(Effect::Listed);
            }
            _ => {}
        }
        Ok(None)
    }
}

/// Reads a recipient's cell. `None` stands for every recipient.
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

/// Emits a cell that a customer typed. It may hold one address, domain or glob, and none of a
/// list's syntax.
fn emit_customer_cell(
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
            // In those programs a pattern must match the whole address.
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
