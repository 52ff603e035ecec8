//! From the cells of a CSV row, or the fields of a JSON object, to entries.

use super::columns::{Meaning, says_no, side};
use super::sender;
use super::tail::{Tail, Values};
use super::words::{trim, without_comment};
use super::{Cause, Out};
use crate::entry::Effect;

/// Adds what a cell other than the sender's says.
#[inline]
pub fn add_cell<'a>(tail: &mut Tail<'a>, meaning: Meaning, cell: &'a str) -> Result<(), Cause> {
    let cell = as_typed(cell);
    match meaning {
        _ if cell.is_empty() => {}
        Meaning::Enabled if says_no(cell) => return Err(Cause::SwitchedOff),
        Meaning::Sender(_) | Meaning::Enabled => {}
        Meaning::Condition(_) if cell == "*" => {}
        Meaning::Condition(name) => tail.set(name, cell)?,
        Meaning::Side if tail.effect != Effect::Listed => {}
        Meaning::Side => tail.effect = side(cell).unwrap_or(Effect::Listed),
        Meaning::Action => tail.effect = action(cell).ok_or(Cause::ActionCell)?,
    }
    Ok(())
}

pub fn action(cell: &str) -> Option<Effect<'_>> {
    side(cell).or_else(|| {
        let tail = Tail::parse(cell, Values::Actions).ok()?;
        (!tail.is_foreign && !tail.is_empty() && tail.conditions.is_empty()).then_some(tail.effect)
    })
}

/// Emits the senders of a cell, each with what the rest of the row says.
#[inline]
pub fn emit(cell: &str, tail: Tail, out: &mut Out) -> Result<(), Cause> {
    let cell = as_typed(cell);
    let cause = match sender::parse(cell) {
        _ if cell.is_empty() => return Err(Cause::NoSender),
        Ok(target) => match sender::doubt(&target) {
            Some(Cause::LoneStar) if cell == "*" && !tail.conditions.is_empty() => {
                return tail.emit(target, out);
            }
            Some(doubt) => doubt,
            None => return tail.emit(target, out),
        },
        Err(cause) => cause,
    };
    let targets = sender::parse_pasted(without_comment(cell)).ok_or(cause)?;
    targets.into_iter().try_for_each(|target| tail.clone().emit(target, out))
}

pub fn holds_sender(cell: &str) -> bool {
    sender::parse_pasted(without_comment(as_typed(cell))).is_some()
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
