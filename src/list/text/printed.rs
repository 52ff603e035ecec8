//! Reading an entry back from its printed form. Live entries are stored in that form, and must keep
//! their meaning when the rules for typed lines change.

use crate::entry::{Delimited, Effect, Entry, Field, Pattern, Target, check_pattern_size};
use crate::list::sender;
use crate::list::tail::{ExtraWords, Tail};
use crate::list::words::split_word;

/// Reads a sender entry exactly as it prints. `None` for any other line.
pub fn read(line: &str) -> Option<Entry<'_>> {
    if line.contains(['\n', '\r', '\u{a0}']) {
        return None;
    }
    let (target, rest) = if line.starts_with('/') { regex(line)? } else { word(line)? };
    let Tail { conditions, effect, reach: None, remark: "", is_foreign: false, .. } =
        Tail::parse(rest, ExtraWords::Printed).ok()?
    else {
        return None;
    };
    let is_meant =
        !rest.is_empty() && !rest.starts_with('#') || sender::likely_mistake(&target).is_none();
    is_meant.then(|| Entry { conditions, effect, ..Entry::listed(target) })
}

/// The action and reply of any printed regex entry. A `$` in it is text, and names no group.
pub fn regex_reply(line: &str) -> Option<Effect<'_>> {
    let text = Field::split_prefix(line).map_or(line, |(_, rest)| rest);
    let rest = Delimited::split(text).filter(|_| text.starts_with('/'))?.rest;
    let effect = Tail::parse(rest, ExtraWords::Printed).ok()?.effect;
    matches!(&effect, Effect::Access(_, reply) if reply.text.contains('$')).then_some(effect)
}

fn regex(line: &str) -> Option<(Target<'_>, &str)> {
    let Delimited { source, flags: "", rest } = Delimited::split(line)? else { return None };
    let is_sound = check_pattern_size(&source).is_ok() && regex_syntax::parse(&source).is_ok();
    is_sound.then_some((Target::Pattern(Pattern::Regex(source)), rest))
}

fn word(line: &str) -> Option<(Target<'_>, &str)> {
    let (word, rest) = split_word(line);
    let bare = word.strip_prefix('<').and_then(|word| word.strip_suffix('>'));
    let target = Target::parse(bare.filter(|bare| !bare.is_empty()).unwrap_or(word)).ok()?;
    (target.to_string() == word).then_some((target, rest))
}
