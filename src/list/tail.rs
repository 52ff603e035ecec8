//! What follows the sender on a line: conditions, then an action and its text.

use std::borrow::Cow;

use super::verb::{Verb, sendmail_error};
use super::words::{quoted_length, split_word, without_comment, words};
use super::{Cause, Out};
use crate::action::Action;
use crate::entry::{CONDITION_NAMES, Conditions, Effect, Entry, Reach, Target};

/// Everything that a line says beside its senders.
#[derive(Clone, Debug)]
pub struct Tail<'a> {
    pub conditions: Conditions<'a>,
    pub reach: Option<Reach>,
    pub effect: Effect<'a>,
    /// The action is one that cannot be honoured, and `effect` only ends the search.
    pub is_foreign: bool,
}

/// What to make of words that are no known action.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Values {
    /// They may name a Postfix restriction class.
    Actions,
    /// They are data for another program, as in rspamd and Exim.
    Ignored,
}

impl<'a> Tail<'a> {
    pub fn of(effect: Effect<'a>) -> Self {
        Self { conditions: Conditions::default(), reach: None, effect, is_foreign: false }
    }

    pub fn parse(mut text: &'a str, values: Values) -> Result<Self, Cause> {
        let mut tail = Self::of(Effect::Listed);
        while let Some((name, value, rest)) = split_condition(text) {
            tail.set(name, value)?;
            text = rest;
        }
        let is_remark = |&(verb, words): &(Verb, &str)| {
            let (first, _) = split_word(text);
            let may_be_prose = match values {
                Values::Ignored => !matches!(verb, Verb::Access(Action::Reject, _)),
                Values::Actions => first.eq_ignore_ascii_case("relay"),
            };
            may_be_prose && first.contains(char::is_lowercase) && !without_comment(words).is_empty()
        };
        // "relay abuse" says why a sender is listed, and must not allow it.
        if let Some((verb, words)) = Verb::split(text).filter(|found| !is_remark(found)) {
            tail.effect = verb.with_text(reply_text(words)?);
            tail.is_foreign = verb == Verb::Foreign;
        } else if let Some(effect) = sendmail_error(without_comment(text)) {
            tail.effect = effect;
        } else {
            let text = without_comment(text);
            refuse_conditions(text)?;
            if !(text.is_empty() || values == Values::Ignored || is_score(text)) {
                if !is_restriction(text) {
                    return Err(Cause::Trailing);
                }
                (tail.effect, tail.is_foreign) = (Effect::Stop, true);
            }
        }
        Ok(tail)
    }

    pub fn set(&mut self, name: &str, value: &'a str) -> Result<(), Cause> {
        let is = |known: &str| name.eq_ignore_ascii_case(known);
        let Conditions { recipient, client, helo } = &mut self.conditions;
        let was_free = if is("recipient") {
            recipient.replace(Conditions::parse_recipient(value)?).is_none()
        } else if is("client") {
            client.replace(Conditions::parse_client(value)?).is_none()
        } else if is("helo") {
            helo.replace(Conditions::parse_helo(value)?).is_none()
        } else if is("reach") {
            let reach = match value {
                "itself" => Reach::Itself,
                "subdomains" => Reach::Subdomains,
                _ => return Err(Cause::Reach),
            };
            self.reach.replace(reach).is_none()
        } else {
            false
        };
        was_free.then_some(()).ok_or(Cause::Condition)
    }

    pub fn is_empty(&self) -> bool {
        self.effect == Effect::Listed && self.conditions.is_empty()
    }

    pub fn emit(self, target: Target<'_>, out: &mut Out) -> Result<(), Cause> {
        let target = match (target, self.reach) {
            (target, None) => target,
            (Target::Hash(digest, _), Some(reach)) => Target::Hash(digest, reach),
            _ => return Err(Cause::Reach),
        };
        out.entry(Entry {
            conditions: self.conditions,
            effect: self.effect,
            ..Entry::listed(target)
        });
        if self.is_foreign { Err(Cause::ForeignAction) } else { Ok(()) }
    }
}

/// The name and value of a leading `name=value`, and the rest.
pub fn split_condition(text: &str) -> Option<(&str, &str, &str)> {
    let length =
        text.bytes().take_while(|byte| byte.is_ascii_alphabetic() || *byte == b'_').count();
    let (value, rest) = split_word(text[length..].strip_prefix('=')?);
    Some((&text[..length], value, rest))
}

/// Dropping a misplaced condition would make the entry wider than it was meant.
fn refuse_conditions(text: &str) -> Result<(), Cause> {
    let is_condition = |word: &str| {
        split_condition(word).is_some_and(|(name, ..)| {
            CONDITION_NAMES.iter().any(|known| known.eq_ignore_ascii_case(name))
        })
    };
    if text.contains('=') && words(text).any(is_condition) {
        return Err(Cause::LateCondition);
    }
    Ok(())
}

/// Text that is wholly in quotes may hold anything; other text ends at a comment.
fn reply_text(text: &str) -> Result<Cow<'_, str>, Cause> {
    let quoted = quoted_length(text).filter(|&end| without_comment(&text[end..]).is_empty());
    let Some(end) = quoted else {
        let text = without_comment(text);
        return refuse_conditions(text).map(|()| text.into());
    };
    let mut chars = text[1..end - 1].chars();
    let unescaped = || chars.next().and_then(|c| if c == '\\' { chars.next() } else { Some(c) });
    Ok(std::iter::from_fn(unescaped).collect())
}

/// An rspamd weight: `2.5` or `SYMBOL:2`. A whole number alone means `OK` to Postfix.
fn is_score(text: &str) -> bool {
    let (symbol, number) = text.split_once(':').unwrap_or(("", text));
    (is_name(symbol) || number.contains('.')) && number.parse::<f32>().is_ok()
}

fn is_name(word: &str) -> bool {
    !word.is_empty() && word.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_' || b == b'-')
}

/// One name, names between commas, or words that start like `reject_unknown_client_hostname`.
pub fn is_restriction(text: &str) -> bool {
    let first = text.split([' ', '\t', ',']).next().unwrap_or(text);
    let is_date = first.starts_with(|c: char| c.is_ascii_digit()) && first.contains('-');
    let are_names = || text.split(',').all(|name| is_name(name.trim_ascii()));
    is_name(first) && !is_date && (first.contains('_') || are_names())
}
