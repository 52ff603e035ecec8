//! One logical line that is not a regex.

use super::directive;
use crate::action::Action;
use crate::entry::{Effect, Entry};
use crate::list::columns::is_sender_title;
use crate::list::sender;
use crate::list::tail::{Tail, Values, split_condition};
use crate::list::verb::Verb;
use crate::list::words::{split_word, strip_prefix_any_case, without_comment, words};
use crate::list::{Cause, Format, Out};

#[inline]
pub fn read(format: Format, out: &mut Out) -> Result<(), Cause> {
    let line = out.text;
    let values = if format == Format::Rspamd { Values::Ignored } else { Values::Actions };
    // Sendmail's tag, or a pasted header.
    let line = strip_prefix_any_case(line, "From:").map_or(line, str::trim_ascii_start);
    let (word, rest) = split_word(line);
    // Whole files consist of these two kinds. Neither is an entry, so they are spared that attempt.
    let other_kind = match word.as_bytes() {
        [.., b':'] => exim_pair(line, out),
        _ if word.ends_with("list_from") => directive::read(line, out),
        _ => None,
    };
    if let Some(outcome) = other_kind {
        return outcome;
    }
    let Err(cause) = entry(word, rest, values, out) else { return Ok(()) };
    if cause == Cause::ForeignAction {
        return Err(cause);
    }
    directive::read(line, out).unwrap_or_else(|| dressed(line, cause, out))
}

/// `SENDER [CONDITION...] [ACTION [TEXT]]`
#[inline]
fn entry(word: &str, rest: &str, values: Values, out: &mut Out) -> Result<(), Cause> {
    if let Some(excluded) = word.strip_prefix('!') {
        return exclusion(excluded, rest, out);
    }
    let target = sender::parse(word)?;
    let doubt = sender::doubt(&target);
    if rest.is_empty() && doubt.is_none() {
        out.entry(Entry::listed(target));
        return Ok(());
    }
    match doubt {
        None => Tail::parse(rest, values)?.emit(target, out),
        Some(doubt) => tail_that_confirms(word, rest, doubt)?.emit(target, out),
    }
}

/// A lone word or star is an entry if an action or a condition follows, but not if it starts a
/// title such as "Email block list".
fn tail_that_confirms<'a>(word: &str, rest: &'a str, doubt: Cause) -> Result<Tail<'a>, Cause> {
    if without_comment(rest).is_empty() {
        return Err(doubt);
    }
    let tail = Tail::parse(rest, Values::Actions)
        .map_err(|cause| if cause == Cause::Trailing { Cause::Prose } else { cause })?;
    let (action, text) = split_word(without_comment(rest));
    let is_shouted = !action.contains(char::is_lowercase);
    let is_meant = match Verb::split(rest) {
        _ if !tail.conditions.is_empty() => true,
        Some((Verb::Allow | Verb::Block, _)) => text.is_empty(),
        Some((Verb::Access(Action::Reject | Action::Defer | Action::Discard, _), _))
            if !is_capitalised(word) && !is_sender_title(word) =>
        {
            true
        }
        Some(_) => is_shouted || text.is_empty(),
        None if tail.is_foreign => action.contains('_') && !directive::is_known(word),
        None => !tail.is_empty(),
    };
    if is_meant { Ok(tail) } else { Err(Cause::Prose) }
}

fn is_capitalised(word: &str) -> bool {
    word.starts_with(char::is_uppercase) && word.ends_with(char::is_lowercase)
}

/// `!SENDER`, as in Exim's and Postfix's lists of names.
fn exclusion(word: &str, rest: &str, out: &mut Out) -> Result<(), Cause> {
    if word.is_empty() || !without_comment(rest).is_empty() {
        return Err(Cause::Prose);
    }
    Tail::of(Effect::Stop).emit(sender::parse_alone(word)?, out)
}

/// Entries with something around them. `cause` is why the line is no plain entry.
fn dressed(line: &str, cause: Cause, out: &mut Out) -> Result<(), Cause> {
    if line.starts_with(';') {
        return Err(Cause::Prose);
    }
    exim_pair(line, out).unwrap_or_else(|| several(line, cause, out))
}

/// `None` if the line is no `key: value`.
fn exim_pair(line: &str, out: &mut Out) -> Option<Result<(), Cause>> {
    let (key, value) = line.split_once(':')?;
    // A port or a path after a host name belongs to a URL.
    let is_url = value.starts_with(|c: char| c == '/' || c.is_ascii_digit());
    // In `Shop.com: Service <phish@example.com>` the key is a part of the name.
    let is_name = !key.contains('@') && value.contains('@') && value.ends_with('>');
    let target = sender::parse_alone(key.trim_ascii_end()).ok().filter(|_| !is_url && !is_name)?;
    Some(
        Tail::parse(value.trim_ascii_start(), Values::Ignored)
            .and_then(|tail| tail.emit(target, out)),
    )
}

fn several(line: &str, cause: Cause, out: &mut Out) -> Result<(), Cause> {
    let bare = without_comment(line);
    let unseparated = bare.trim_end_matches([',', ';', ' ', '\t']);
    if unseparated.len() < bare.len()
        && let Ok(target) = sender::parse_alone(unseparated)
    {
        out.entry(Entry::listed(target));
        return Ok(());
    }
    let (senders, rest) = line.split_at(start_of_tail(bare));
    // A mistyped `recipient=me@example.com` is an address too, but was meant to narrow the entry.
    if words(senders).skip(1).any(|word| split_condition(word).is_some()) {
        return Err(cause);
    }
    let (Some(targets), Ok(tail)) =
        (sender::parse_several(senders), Tail::parse(rest, Values::Actions))
    else {
        return Err(cause);
    };
    // Every sender is emitted before a foreign action is reported.
    let results = targets.into_iter().map(|target| tail.clone().emit(target, out));
    results.reduce(Result::and).unwrap_or(Ok(()))
}

/// Where conditions or an action start: only after an address, since a name may be "Mr Block".
fn start_of_tail(line: &str) -> usize {
    let mut rest = line;
    while !rest.is_empty() {
        let word;
        (word, rest) = split_word(rest);
        let ends_sender = word.contains('.') && !word.ends_with([',', ';', '.']);
        if ends_sender && Tail::parse(split_word(rest).0, Values::Actions).is_ok_and(is_action) {
            break;
        }
    }
    line.len() - rest.len()
}

fn is_action(tail: Tail) -> bool {
    !tail.is_empty() && !tail.is_foreign
}
