//! Regex lines, as in Postfix's regexp and pcre tables, rspamd maps and Exim lists.
//!
//! Order matters in such a table: leaving out an exception would let the lines below it block
//! more than they did. So an exception that cannot be honoured becomes a `DUNNO` that matches at
//! least as much or, where there is no such regex, switches off the blocking regexes below it.

mod translate;

use std::borrow::Cow;

use super::tail::{Tail, Values};
use super::verb::Verb;
use super::words::{split_word, strip_prefix_any_case, without_comment};
use super::{Cause, Format, Out};
use crate::action::Action;
use crate::entry::{Delimited, Effect, EntryError, Pattern, Target};
use translate::{Refusal, translate};

/// What earlier lines mean for the next.
#[derive(Clone, Debug)]
pub struct Table {
    format: Format,
    open_ifs: usize,
    /// A regex that matches at least what the outermost open `if` does.
    condition: Option<String>,
    has_lost_exception: bool,
}

/// A regex as it is written, and the rest of its line.
struct Rule<'a> {
    is_negated: bool,
    pattern: Delimited<'a>,
    /// The line has the old form `/this/!/but not that/`.
    has_second_pattern: bool,
}

impl Table {
    pub fn new(format: Format) -> Self {
        Self { format, open_ifs: 0, condition: None, has_lost_exception: false }
    }

    fn holds_only_regexes(&self) -> bool {
        matches!(self.format, Format::Regexp | Format::Pcre)
    }

    /// Whether reading these lines could change how later ones are read.
    pub fn may_change(&self, lines: &[u8]) -> bool {
        self.open_ifs > 0 || self.holds_only_regexes() || memchr::memchr(b'/', lines).is_some()
    }

    /// Reads the line and returns true, if it is a regex or part of an `if` block.
    #[inline]
    pub fn read(&mut self, out: &mut Out) -> bool {
        match out.text.as_bytes() {
            [b'i' | b'I', b'f' | b'F', ..] => self.open_block(out),
            [b'e' | b'E', b'n' | b'N', ..] => self.close_block(out),
            [first, ..] if first.is_ascii_punctuation() => self.read_rule(out),
            _ => false,
        }
    }

    fn open_block(&mut self, out: &mut Out) -> bool {
        let Some(rule) = self.split(out.text[2..].trim_ascii_start()) else { return false };
        if !without_comment(rule.pattern.rest).is_empty() {
            return false;
        }
        if self.open_ifs == 0 {
            self.condition = self.source(&rule).map_or_else(|no| no.wider, Some);
        }
        self.open_ifs += 1;
        out.problem(&Cause::IfBlock);
        true
    }

    fn close_block(&mut self, out: &mut Out) -> bool {
        let closes = self.open_ifs > 0 && is_endif(out.text);
        if closes {
            self.open_ifs -= 1;
            out.skip("the end of an if block");
        }
        closes
    }

    fn read_rule(&mut self, out: &mut Out) -> bool {
        let line = out.text;
        let outcome = match self.split(line) {
            Some(rule) => self.apply(&rule, out),
            None if line.starts_with("//") => Err(Cause::Prose),
            None if line.trim_start_matches('!').starts_with('/') => Err(EntryError::Regex.into()),
            None => return false,
        };
        if let Err(cause) = outcome {
            out.problem(&cause);
        }
        true
    }

    fn split<'a>(&self, line: &'a str) -> Option<Rule<'a>> {
        let text = line.trim_start_matches('!');
        let is_negated = (line.len() - text.len()) % 2 == 1;
        let text = text.trim_ascii_start();
        let pattern = match text.as_bytes().first()? {
            b'/' => Delimited::split(text)?,
            b'^' if !self.holds_only_regexes() => exim_regex(text)?,
            b'\\' => exim_regex(text.strip_prefix("\\N")?)?,
            // Postfix takes any delimiter, but elsewhere these characters may start an address.
            mark if self.holds_only_regexes() && mark.is_ascii_punctuation() => {
                Delimited::split(text)?
            }
            b'|' | b'~' | b'%' | b',' | b';' | b'=' => {
                Delimited::split(text).filter(|found| Verb::split(found.rest).is_some())?
            }
            _ => return None,
        };
        let second = pattern.rest.strip_prefix('!').and_then(Delimited::split);
        let rest = second.as_ref().map_or(pattern.rest, |second| second.rest);
        let pattern = Delimited { rest, ..pattern };
        Some(Rule { is_negated, pattern, has_second_pattern: second.is_some() })
    }

    fn source(&self, rule: &Rule) -> Result<String, Refusal> {
        if rule.is_negated {
            return Err(Refusal { cause: Cause::Negation, wider: None });
        }
        let source = translate(&rule.pattern.source, rule.pattern.flags, self.format)?;
        if rule.has_second_pattern {
            return Err(Refusal { cause: Cause::Negation, wider: Some(source) });
        }
        Ok(source)
    }

    fn apply(&mut self, rule: &Rule, out: &mut Out) -> Result<(), Cause> {
        let values = if self.format == Format::Rspamd { Values::Ignored } else { Values::Actions };
        let tail = Tail::parse(rule.pattern.rest, values)?;
        let Refusal { cause, wider } = match self.source(rule) {
            found if self.open_ifs > 0 => {
                // Either regex covers what both match, and the longer one is likely the narrower.
                let own = found.map_or_else(|no| no.wider, Some);
                let both = own.into_iter().chain(self.condition.clone());
                Refusal { cause: Cause::IfBlock, wider: both.max_by_key(String::len) }
            }
            Ok(_) if self.has_lost_exception && !is_exception(&tail.effect) => {
                return Err(Cause::AfterLostException);
            }
            Ok(source) => return tail.emit(regex(source), out),
            Err(refusal) => refusal,
        };
        if is_exception(&tail.effect) {
            let stop = Tail { effect: Effect::Stop, is_foreign: false, ..tail };
            match wider {
                Some(source) => stop.emit(regex(source), out)?,
                None => self.has_lost_exception = true,
            }
        }
        Err(cause)
    }
}

/// A regex that stands by itself, outside any table.
pub fn from_pcre(source: &str) -> Result<Target<'static>, Cause> {
    translate(source, "", Format::Plain).map(regex).map_err(|refusal| refusal.cause)
}

fn regex(source: String) -> Target<'static> {
    Target::Pattern(Pattern::Regex(source.into()))
}

/// Whether mail that matches is delivered.
fn is_exception(effect: &Effect) -> bool {
    matches!(effect, Effect::Allow | Effect::Stop | Effect::Access(Action::Log | Action::Tag, _))
}

/// Exim takes a key that starts with `^` for a regex, perhaps between two `\N`.
fn exim_regex(text: &str) -> Option<Delimited<'_>> {
    let (word, rest) = split_word(text);
    let (word, rest) = word.strip_suffix(':').map_or((word, rest), |key| (key, ""));
    let source = word.trim_end_matches("\\N");
    // A database's `\N` for NULL, a row of carets or a pasted `^M` would match nearly everybody.
    let is_meant = source.starts_with('^') && source.trim_start_matches('^').len() > 1;
    is_meant.then_some(Delimited { source: Cow::Borrowed(source), flags: "", rest })
}

fn is_endif(line: &str) -> bool {
    without_comment(line).eq_ignore_ascii_case("endif")
}

pub fn is_block_mark(line: &str) -> bool {
    let condition = strip_prefix_any_case(line, "if").map(str::trim_ascii_start);
    is_endif(line) || condition.is_some_and(|text| text.starts_with(['/', '!']))
}

/// What follows the regex that `text` starts with, if that is closed.
pub fn after_pattern(text: &str) -> Option<&str> {
    Delimited::split(text).map(|found| found.rest)
}
