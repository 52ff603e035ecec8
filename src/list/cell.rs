//! One cell of a table, whatever its column: its entries, its action, and what it looks like.

use smallvec::SmallVec;

use super::columns::allow_or_block;
use super::tail::{ExtraWords, Tail};
use super::words::{trim, without_comment};
use super::{Cause, Item, Out, sender, text};
use crate::entry::{Effect, Entry, Field, FieldSet, Pattern, Syntax, Target};

/// Reads a cell that holds an action, or a word such as "allow".
pub fn action(cell: &str, values: ExtraWords) -> Option<Effect<'_>> {
    allow_or_block(cell).or_else(|| {
        let tail = Tail::parse(cell, values).ok()?;
        (!tail.is_foreign && !tail.is_empty() && tail.conditions.is_empty()).then_some(tail.effect)
    })
}

/// Emits the entries of a cell. `tail` holds the conditions and the action of its row.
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

/// Returns the entries of a cell instead of emitting them.
pub fn entries(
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

/// Turns a missing value, as mysql and `COPY` print it, into an empty cell.
#[inline]
pub fn without_null(cell: &str) -> &str {
    if matches!(cell, "NULL" | "null" | "\\N" | "(null)") { "" } else { cell }
}

/// Trims a cell, and drops the apostrophe that spreadsheets put before text that would look like a
/// formula.
#[inline]
pub fn as_typed(cell: &str) -> &str {
    let cell = trim(cell);
    match cell.as_bytes() {
        [b'\'', b'@' | b'+' | b'-' | b'=', .., last] if *last != b'\'' => &cell[1..],
        _ => cell,
    }
}
