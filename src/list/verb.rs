//! The action words of access tables.

use std::borrow::Cow;

use super::words::{split_word, strip_prefix_any_case};
use crate::action::{Action, Reply};
use crate::entry::Effect;

/// Replies are cut to this length. No SMTP reply line is longer, and each entry of a line stores
/// the text again.
const MAX_REPLY_BYTES: usize = 512;

/// What an action word stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Allow,
    Block,
    Stop,
    Access(Action, Option<u16>),
    /// Something that only the mail server can do.
    Foreign,
}

const VERBS: &[(&str, Verb)] = &[
    ("REJECT", Verb::Access(Action::Reject, None)),
    ("OK", Verb::Allow),
    ("DUNNO", Verb::Stop),
    ("DISCARD", Verb::Access(Action::Discard, None)),
    ("BLOCK", Verb::Block),
    ("DEFER", Verb::Access(Action::Defer, None)),
    ("DEFER_IF_PERMIT", Verb::Access(Action::Defer, None)),
    ("HOLD", Verb::Access(Action::Quarantine, None)),
    ("QUARANTINE", Verb::Access(Action::Quarantine, None)),
    ("TAG", Verb::Access(Action::Tag, None)),
    ("WARN", Verb::Access(Action::Log, None)),
    ("INFO", Verb::Access(Action::Log, None)),
    ("ALLOW", Verb::Allow),
    ("PERMIT", Verb::Allow),
    ("RELAY", Verb::Allow),
    ("SKIP", Verb::Stop),
    ("BCC", Verb::Foreign),
    ("DEFER_IF_REJECT", Verb::Foreign),
    ("FILTER", Verb::Foreign),
    ("PASS", Verb::Foreign),
    ("PREPEND", Verb::Foreign),
    ("REDIRECT", Verb::Foreign),
    ("IGNORE", Verb::Foreign),
    ("REPLACE", Verb::Foreign),
    ("STRIP", Verb::Foreign),
];

impl Verb {
    fn named(word: &str) -> Option<Self> {
        match word.as_bytes() {
            [b'4', _, _] => Some(Self::Access(Action::Defer, Some(word.parse().ok()?))),
            [b'5', _, _] => Some(Self::Access(Action::Reject, Some(word.parse().ok()?))),
            _ => {
                VERBS.iter().find(|(name, _)| name.eq_ignore_ascii_case(word)).map(|found| found.1)
            }
        }
    }

    /// The action that `text` starts with, and the words after it.
    pub fn split(text: &str) -> Option<(Self, &str)> {
        let (word, rest) = split_word(text);
        if let Some(verb) = Self::named(word) {
            return Some((verb, rest));
        }
        // Sendmail writes `QUARANTINE:why`.
        let why = strip_prefix_any_case(text, "QUARANTINE:")?;
        Some((Self::Access(Action::Quarantine, None), why.trim_ascii_start()))
    }

    /// The effect of this action with a reply, which is cut and cleared of control characters.
    pub fn with_text(self, text: Cow<'_, str>) -> Effect<'_> {
        match self {
            Self::Allow => Effect::Allow,
            Self::Block => Effect::Block,
            Self::Stop | Self::Foreign => Effect::Stop,
            Self::Access(action, code) => {
                let is_odd = |c: char| c.is_control() || c == '\u{a0}';
                let kept = &text[..text.floor_char_boundary(MAX_REPLY_BYTES)];
                let is_fit = kept.len() == text.len() && !kept.contains(is_odd);
                let text = if is_fit { text } else { kept.replace(is_odd, " ").into() };
                Effect::Access(action, Reply { code, text })
            }
        }
    }
}

/// Reads Sendmail's `ERROR:550 text`, `ERROR:5.7.1:550 text` and `"550 text"`, with quotes
/// anywhere.
pub fn sendmail_error(text: &str) -> Option<Effect<'_>> {
    let after_word = strip_prefix_any_case(text.trim_start_matches('"'), "ERROR:");
    let quoted = text.strip_prefix('"').filter(|rest| !rest.starts_with([' ', '\t']));
    let rest = after_word.or(quoted)?.trim_matches('"');
    let is_status =
        |text: &str| matches!(text.as_bytes(), [b'4' | b'5', b'.', ..]) && !text.contains(' ');
    let (status, rest) = match rest.split_once(':') {
        Some((status, rest)) if is_status(status) => (status, rest.trim_start_matches('"')),
        _ => ("", rest),
    };
    let (verb, words) = match Verb::split(rest.trim_ascii()) {
        Some(coded @ (Verb::Access(_, Some(_)), _)) => coded,
        _ if after_word.is_none() => return None,
        _ if status.starts_with('4') => (Verb::Access(Action::Defer, None), rest),
        _ => (Verb::Access(Action::Reject, None), rest),
    };
    let words = words.trim_ascii().trim_matches('"');
    Some(verb.with_text(match (status, words) {
        ("", only) | (only, "") => only.into(),
        _ => [status, words].join(" ").into(),
    }))
}
