//! What follows the target on a line: conditions, then an action and its text, or a remark.

use std::borrow::Cow;

use super::verb::{Verb, sendmail_error};
use super::words::{quoted_length, split_word, without_comment, words};
use super::{Cause, Concern, Out, network};
use crate::entry::{CONDITION_NAMES, Conditions, Effect, Entry, Field, Reach, Target};

/// What people write for a condition's name when they guess it.
const CONDITION_GUESSES: [&str; 10] =
    ["to", "for", "rcpt", "rcpt_to", "user", "mailbox", "ip", "net", "client_address", "ehlo"];
const ARROWS: [&str; 3] = ["->", "=>", "→"];

/// Everything that a line says beside its targets.
#[derive(Clone, Debug)]
pub struct Tail<'a> {
    pub conditions: Conditions<'a>,
    /// The value of `reach=`, which only a hash may have.
    pub reach: Option<Reach>,
    pub effect: Effect<'a>,
    /// Set if only the mail server can take the action. `effect` then just ends the search.
    pub is_foreign: bool,
    /// Words that are no action, no condition and no comment.
    pub remark: &'a str,
    /// Set if the remark holds a `word=value`, which may have been meant to narrow the entry.
    pub has_setting: bool,
    /// The notice to emit with the entry.
    pub concern: Option<Concern>,
}

/// How to read the words after a target that are no known action.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ExtraWords {
    /// The words are a remark, as is an action in lower case with more words after it.
    Remarks,
    /// The words may name a Postfix restriction class, and actions count in any case.
    Actions,
    /// The words are data for another program, as in rspamd and Exim.
    Ignored,
    /// bloomgate printed the line, so it has no such words and no typing mistakes.
    Printed,
}

impl Default for Tail<'_> {
    fn default() -> Self {
        Self::of(Effect::Listed)
    }
}

impl<'a> Tail<'a> {
    #[inline]
    pub fn of(effect: Effect<'a>) -> Self {
        Self {
            conditions: Conditions::default(),
            reach: None,
            effect,
            is_foreign: false,
            remark: "",
            has_setting: false,
            concern: None,
        }
    }

    /// Reads what follows a target.
    pub fn parse(mut text: &'a str, values: ExtraWords) -> Result<Self, Cause> {
        let mut tail = Self::default();
        while let Some((name, value, rest)) = split_condition(text) {
            match name {
                "recipient" if values == ExtraWords::Printed && tail.conditions.is_empty() => {
                    tail.conditions.recipient = Some(Conditions::parse_printed_recipient(value)?);
                }
                // Whatever stands before an action or a condition is one itself.
                _ if is_condition_name(name) || starts_tail(rest, values) => {
                    tail.set(name, value)?
                }
                _ => break,
            }
            text = rest;
        }
        let bare = without_comment(text);
        if let Some((verb, words)) = action(text, values) {
            tail.effect = verb.with_text(reply_text(words, values)?);
            tail.is_foreign = verb == Verb::Foreign;
            let words = without_comment(words);
            if matches!(verb, Verb::Allow | Verb::Stop) && !words.is_empty() {
                if has_setting(words, values)? {
                    return Err(Cause::Condition);
                }
                if may_narrow(words) {
                    return Err(Cause::Narrowing);
                }
                let is_usual = values == ExtraWords::Actions
                    && !starts_in_lower_case(text)
                    && !starts_narrowing(split_word(words).0);
                tail.concern = (!is_usual).then_some(Concern::AllowLikeRemark);
            }
        } else if let Some(effect) = sendmail_action(bare, values) {
            has_setting(bare, values)?;
            tail.effect = effect;
        } else if bare.contains(char::is_alphanumeric) && !is_score(bare) {
            tail.read_other_words(bare, values)?;
        }
        Ok(tail)
    }

    /// Reads words that are neither condition nor action: a restriction class, or a remark.
    fn read_other_words(&mut self, text: &'a str, values: ExtraWords) -> Result<(), Cause> {
        self.has_setting = has_setting(text, values)?;
        if starts_like_condition(text) {
            return Err(Cause::Condition);
        }
        if values == ExtraWords::Actions && is_restriction(text) {
            (self.effect, self.is_foreign) = (Effect::Stop, true);
            return Ok(());
        }
        self.remark = text;
        let is_name = text.starts_with('(') && text.ends_with(')') && !text.contains('@');
        self.concern = match Verb::split(text) {
            Some(_) => Some(Concern::RemarkLikeAction),
            None => (values != ExtraWords::Ignored && !is_name).then_some(Concern::Remark),
        };
        Ok(())
    }

    /// Sets a condition by its name. Each may be set once.
    pub fn set(&mut self, name: &str, value: &'a str) -> Result<(), Cause> {
        let is = |known: &str| name.eq_ignore_ascii_case(known);
        let Conditions { recipient, client, helo, verified } = &mut self.conditions;
        let was_unset = if is("recipient") {
            recipient.replace(Conditions::parse_recipient(value)?).is_none()
        } else if is("client") {
            client.replace(Conditions::parse_client(value)?).is_none()
        } else if is("helo") {
            helo.replace(Conditions::parse_helo(value)?).is_none()
        } else if is("verified") {
            verified.replace(Conditions::parse_verified(value)?).is_none()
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
        was_unset.then_some(()).ok_or(Cause::Condition)
    }

    pub fn is_empty(&self) -> bool {
        self.effect == Effect::Listed && self.conditions.is_empty()
    }

    /// Refuses a remark that may narrow an allow, and emits a notice for one that is worth a look.
    #[inline]
    pub fn check_remark(&self, out: &mut Out) -> Result<(), Cause> {
        if self.has_setting && out.is_allow_list {
            return Err(Cause::Condition);
        }
        if out.is_allow_list && may_narrow(self.remark) {
            return Err(Cause::Narrowing);
        }
        self.concern.into_iter().for_each(|concern| out.notice(concern));
        Ok(())
    }

    /// Emits an entry with this tail, in each of `out.fields` that the target suits.
    #[inline]
    pub fn emit(mut self, target: Target<'_>, out: &mut Out) -> Result<(), Cause> {
        let target = match (target, self.reach) {
            (target, None) => target,
            (Target::Hash(digest, _), Some(reach)) => Target::Hash(digest, reach),
            _ => return Err(Cause::Reach),
        };
        // Published networks come with `; SBL1234` or a count, which needs no notice.
        if matches!(target, Target::Network(_))
            && self.concern == Some(Concern::Remark)
            && !self.remark.starts_with(char::is_alphabetic)
        {
            self.concern = None;
        }
        self.check_remark(out)?;
        let Self { conditions, effect, .. } = self;
        out.in_each_field(Entry { conditions, effect, ..Entry::listed(target) })?;
        if self.is_foreign { Err(Cause::ForeignAction) } else { Ok(()) }
    }
}

fn starts_in_lower_case(text: &str) -> bool {
    text.bytes().take_while(u8::is_ascii_alphabetic).any(|byte| byte.is_ascii_lowercase())
}

/// The action that `text` starts with and the words after it, unless they are a remark such as
/// "ok to remove in May".
pub fn action(text: &str, values: ExtraWords) -> Option<(Verb, &str)> {
    Verb::split(text).filter(|(_, words)| {
        values == ExtraWords::Actions
            || !starts_in_lower_case(text)
            || without_comment(words).is_empty()
    })
}

fn sendmail_action(text: &str, values: ExtraWords) -> Option<Effect<'_>> {
    sendmail_error(text).filter(|_| values == ExtraWords::Actions || !starts_in_lower_case(text))
}

/// Whether `text` starts with a condition or an action.
pub fn starts_tail(text: &str, values: ExtraWords) -> bool {
    split_condition(text).is_some()
        || action(text, values).is_some()
        || sendmail_action(text, values).is_some()
}

/// Whether `text` starts with an action of Postfix or Sendmail, in capitals or as an SMTP code.
pub fn is_table_action(text: &str) -> bool {
    let is_own = ["BLOCK", "ALLOW", "TAG"].contains(&split_word(text).0);
    split_condition(text).is_none()
        && !is_own
        && !starts_in_lower_case(text)
        && starts_tail(text, ExtraWords::Remarks)
}

/// The name and value of a leading `name=value`, and the rest.
pub fn split_condition(text: &str) -> Option<(&str, &str, &str)> {
    let length =
        text.bytes().take_while(|byte| byte.is_ascii_alphabetic() || *byte == b'_').count();
    let (value, rest) = split_word(text[length..].strip_prefix('=')?);
    Some((&text[..length], value, rest))
}

fn is_condition_name(name: &str) -> bool {
    CONDITION_NAMES.iter().chain(&["reach"]).any(|known| known.eq_ignore_ascii_case(name))
}

fn is_misspelt(name: &str) -> bool {
    CONDITION_NAMES.iter().any(|known| {
        let allowed = if known.len() > 4 { 2 } else { 1 };
        known.len().abs_diff(name.len()) <= allowed
            && strsim::osa_distance(known, &name.to_ascii_lowercase()) <= allowed
    })
}

/// Whether a word may be meant as a condition's name, as `rcpt` and `recipent` are.
fn is_guess(name: &str) -> bool {
    CONDITION_GUESSES.iter().any(|guess| guess.eq_ignore_ascii_case(name)) || is_misspelt(name)
}

/// The name that a word starts with, after any punctuation, and the rest of the word.
fn split_name(word: &str) -> (&str, &str) {
    let word = word.trim_start_matches(|c: char| c.is_ascii_punctuation());
    word.split_at(word.bytes().take_while(|b| b.is_ascii_alphabetic() || *b == b'_').count())
}

/// Whether the words hold a `word=value` or a field's prefix. One that looks like a condition is an
/// error, since dropping it would make the entry wider than it was meant.
fn has_setting(text: &str, values: ExtraWords) -> Result<bool, Cause> {
    let mut found = false;
    if memchr::memchr2(b'=', b':', text.as_bytes()).is_none() {
        return Ok(false);
    }
    let mut words = text.split([' ', '\t', ',', ';']).filter(|word| !word.is_empty()).peekable();
    while let Some(word) = words.next() {
        let (name, rest) = split_name(word);
        let sign = if rest.is_empty() { words.peek().copied().unwrap_or_default() } else { rest };
        let is_setting = !name.is_empty() && sign.starts_with('=');
        let is_prefix = rest.len() > 1 && rest.starts_with(':') && values != ExtraWords::Printed;
        if is_setting && is_condition_name(name) && !rest.is_empty() {
            return Err(Cause::LateCondition);
        } else if is_setting && is_guess(name) || is_prefix && is_misspelt(name) {
            return Err(Cause::Condition);
        }
        found |= is_setting || is_prefix && is_field(name);
    }
    Ok(found)
}

fn is_field(name: &str) -> bool {
    Field::ALL.iter().any(|field| field.name().eq_ignore_ascii_case(name))
}

/// Whether a remark starts like a condition: `for ann@example.org`, `anything=ann@example.org` or
/// `subject:"text"`.
fn starts_like_condition(text: &str) -> bool {
    let mut words = words(text).skip_while(|word| word.eq_ignore_ascii_case("only"));
    let first = words.next().unwrap_or_default();
    let (name, rest) = split_name(first);
    let is_value = |value: &str| value.contains('@') || network::parse(value).is_some();
    match rest.as_bytes() {
        _ if ARROWS.contains(&first) => words.next().is_some_and(|value| value.contains('@')),
        [] | [b':'] => words.next().is_some_and(is_value) && is_guess(name),
        [b'=', ..] => is_field(name) || is_value(&rest[1..]),
        [b':', ..] => is_field(name) || is_guess(name) && is_value(&rest[1..]),
        _ => false,
    }
}

/// Whether a word may introduce a condition, as `only`, `for` and `to` do.
fn starts_narrowing(word: &str) -> bool {
    let name = split_name(word).0;
    name.eq_ignore_ascii_case("only") || is_guess(name) || ARROWS.contains(&word)
}

/// Whether the words after an allow name a network, or a mailbox as `for ann@example.org` does.
fn may_narrow(text: &str) -> bool {
    let mut is_expected = true;
    words(text).any(|word| {
        let value = word.trim_matches(['(', ')', '[', ']', ',', ';', '.']);
        let is_mailbox =
            std::mem::replace(&mut is_expected, starts_narrowing(word)) && value.contains('@');
        is_mailbox || network::parse(value).is_some()
    })
}

/// The reply after an action. Text that is wholly in quotes may hold anything; other text ends at a
/// comment.
fn reply_text(text: &str, values: ExtraWords) -> Result<Cow<'_, str>, Cause> {
    let quoted = quoted_length(text).filter(|&end| without_comment(&text[end..]).is_empty());
    let Some(end) = quoted else {
        let text = without_comment(text);
        return has_setting(text, values).map(|_| text.into());
    };
    let mut chars = text[1..end - 1].chars();
    let unescaped = || chars.next().and_then(|c| if c == '\\' { chars.next() } else { Some(c) });
    Ok(std::iter::from_fn(unescaped).collect())
}

/// Whether the text is an rspamd weight: `2.5` or `SYMBOL:2`. A whole number alone is not, since it
/// means `OK` to Postfix.
fn is_score(text: &str) -> bool {
    let (symbol, number) = text.split_once(':').unwrap_or(("", text));
    (is_name(symbol) || number.contains('.')) && number.parse::<f32>().is_ok()
}

fn is_name(word: &str) -> bool {
    !word.is_empty() && word.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_' || b == b'-')
}

/// Whether the text looks like Postfix restrictions: one name, names between commas, or words that
/// start like `reject_unknown_client_hostname`.
pub fn is_restriction(text: &str) -> bool {
    let first = text.split([' ', '\t', ',']).next().unwrap_or(text);
    let is_date = first.starts_with(|c: char| c.is_ascii_digit()) && first.contains('-');
    let are_names = || text.split(',').all(|name| is_name(name.trim_ascii()));
    is_name(first) && !is_date && (first.contains('_') || are_names())
}
