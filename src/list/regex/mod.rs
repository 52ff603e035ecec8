//! Regex lines, as in Postfix's regexp and pcre tables, rspamd maps and Exim lists.
//!
//! Each line becomes one regex: a negation and the conditions of `if` blocks become look-aheads.
//!
//! Order matters in such a table: leaving out an exception would let the lines below it block
//! more than they did. So an exception that cannot be honoured becomes a `DUNNO` that matches at
//! least as much or, where there is no such regex, switches off the blocking regexes below it.

mod error;
mod header;
mod translate;

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::tail::Tail;
use super::verb::Verb;
use super::words::{split_word, strip_prefix_any_case, without_comment};
use super::{Cause, Format, Out};
use crate::action::Action;
use crate::entry::{
    Delimited, Effect, Entry, EntryError, Field, FieldSet, Pattern, Syntax, Target,
};
use crate::text::regex;
pub use error::RegexError;
use translate::{Dialect, Refusal, grouped, outline, translate};

/// Limits on the open `if` blocks, whose conditions are written into every regex inside.
const MAX_CONDITION_BYTES: usize = 4096;
const MAX_CONDITIONS: usize = 16;

/// The open `if` blocks and lost exceptions, which bear on the regex lines that follow.
#[derive(Clone, Debug)]
pub struct State {
    format: Format,
    /// The condition of each open `if` that is within the limits, the outermost first.
    conditions: Vec<Clause>,
    /// How many further `if` blocks are open beyond the limits.
    ifs_past_limit: usize,
    /// Set once an exception could not be honoured. Blocking regexes below it are then left out.
    has_lost_exception: bool,
}

/// One regex of a rule or an `if` line, as it is written.
#[derive(Clone, Debug)]
struct Clause {
    source: String,
    flags: String,
    is_negated: bool,
}

impl Clause {
    fn new(pattern: &Delimited, is_negated: bool) -> Self {
        Self { source: pattern.source.to_string(), flags: pattern.flags.into(), is_negated }
    }
}

/// A regex line, split into its regexes and the rest.
struct Rule<'a> {
    clause: Clause,
    /// The second half of the old form `/this/!/but not that/`.
    exception: Option<Clause>,
    rest: &'a str,
}

impl State {
    pub fn new(format: Format) -> Self {
        Self { format, conditions: Vec::new(), ifs_past_limit: 0, has_lost_exception: false }
    }

    fn holds_only_regexes(&self) -> bool {
        matches!(self.format, Format::Regexp | Format::Pcre)
    }

    fn is_in_block(&self) -> bool {
        !self.conditions.is_empty() || self.ifs_past_limit > 0
    }

    /// Whether the next line is read as it would be at the start of an ordinary list.
    pub fn is_initial(&self) -> bool {
        !self.holds_only_regexes() && !self.is_in_block() && !self.has_lost_exception
    }

    /// Whether reading these lines could change how later ones are read.
    pub fn may_change(&self, lines: &[u8]) -> bool {
        self.is_in_block() || self.holds_only_regexes() || memchr::memchr(b'/', lines).is_some()
    }

    /// Reads the line and returns true, if it is a regex or part of an `if` block.
    #[inline]
    pub fn read(&mut self, out: &mut Out) -> bool {
        match out.text.as_bytes() {
            [b'i' | b'I', b'f' | b'F', ..] => self.open_block(out),
            [b'e' | b'E', b'n' | b'N', ..] => self.close_block(out),
            [first, ..] if first.is_ascii_punctuation() => self.read_rule(None, out.text, out),
            _ => match Field::split_prefix(out.text) {
                Some((field, rest)) if rest.starts_with('/') => {
                    self.read_rule(Some(field), rest, out)
                }
                _ => false,
            },
        }
    }

    fn open_block(&mut self, out: &mut Out) -> bool {
        let Some(rule) = self.split(out.text[2..].trim_ascii_start()) else { return false };
        if !without_comment(rule.rest).is_empty() || rule.exception.is_some() {
            return false;
        }
        let bytes: usize =
            self.conditions.iter().chain([&rule.clause]).map(|it| it.source.len()).sum();
        let fits = bytes <= MAX_CONDITION_BYTES && self.conditions.len() < MAX_CONDITIONS;
        if fits && self.ifs_past_limit == 0 {
            self.conditions.push(rule.clause);
            out.skip("the start of an if block");
        } else {
            self.ifs_past_limit += 1;
            out.problem(&RegexError::LargeCondition.into());
        }
        true
    }

    fn close_block(&mut self, out: &mut Out) -> bool {
        if !(self.is_in_block() && is_endif(out.text)) {
            return false;
        }
        match self.ifs_past_limit {
            0 => drop(self.conditions.pop()),
            _ => self.ifs_past_limit -= 1,
        }
        out.skip("the end of an if block");
        true
    }

    /// Reads a regex line, and returns false if it is none. If a prefix has `named` a field, `line`
    /// is what follows it.
    fn read_rule(&mut self, named: Option<Field>, line: &str, out: &mut Out) -> bool {
        let outcome = match self.split(line) {
            Some(rule) => self.apply(named, &rule, out),
            None if line.starts_with("//") => Err(Cause::Prose),
            None if line.trim_start_matches('!').starts_with('/') => Err(EntryError::Regex.into()),
            None => return false,
        };
        if let Err(cause) = outcome {
            out.problem(&cause);
        }
        true
    }

    /// Splits a line that starts with a regex. `None` if it does not.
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
        let exception = second.map(|second| Clause::new(&second, true));
        Some(Rule { clause: Clause::new(&pattern, is_negated), exception, rest })
    }

    /// The clauses that must all hold: those of the open blocks, and the rule's own.
    fn clauses<'a>(&'a self, rule: &'a Rule) -> impl Iterator<Item = &'a Clause> {
        self.conditions.iter().chain(&rule.exception).chain([&rule.clause])
    }

    fn apply(&mut self, named: Option<Field>, rule: &Rule, out: &mut Out) -> Result<(), Cause> {
        let mut tail = Tail::parse(rule.rest, out.values)?;
        tail.check_remark(out)?;
        if rule.clause.is_negated && tail.effect == Effect::Listed {
            return Err(RegexError::BareNegation.into());
        }
        if let Effect::Access(_, reply) = &mut tail.effect
            && reply.text.contains('$')
        {
            let groups = rule.clause.source.matches('(').count();
            reply.text = without_groups(&reply.text, groups).into();
        }
        let fields = named.map_or_else(|| self.fields(rule, out.fields), FieldSet::of);
        let mut outcome = Ok(());
        for field in fields.iter() {
            let dialect = self.dialect(named, field);
            let mut source = self.source(rule, dialect, field);
            if (named, field) == (None, Field::Header) {
                source = source.and_then(|source| self.without_mime_parts(rule, source));
            }
            outcome = outcome.and(self.emit(field, source, tail.clone(), out));
        }
        outcome
    }

    /// The fields of a rule that names none, in a file that has the fields `given`.
    fn fields(&self, rule: &Rule, given: FieldSet) -> FieldSet {
        let is_about_header = |clause: &Clause| {
            header::begins_with_name(&clause.source, |source| {
                outline(&translate(source, "", Dialect::Pcre, Field::Header).ok()?)
            })
        };
        let may_be_header = given.is_empty() || given.contains(Field::Header);
        if may_be_header && self.clauses(rule).any(is_about_header) {
            FieldSet::of(Field::Header)
        } else if given.is_empty() {
            FieldSet::of(Field::Sender)
        } else {
            given
        }
    }

    fn dialect(&self, named: Option<Field>, field: Field) -> Dialect {
        match self.format {
            Format::Regexp => Dialect::Posix,
            Format::Pcre => Dialect::Pcre,
            Format::Rspamd => Dialect::Rspamd,
            _ if field == Field::Sender || field.syntax() == Syntax::Text => Dialect::Own,
            Format::Access if named.is_none() => Dialect::Postfix,
            _ => Dialect::Own,
        }
    }

    /// Joins the rule and the blocks around it into one regex.
    fn source(&self, rule: &Rule, dialect: Dialect, field: Field) -> Result<String, Refusal> {
        let mut cause = (self.ifs_past_limit > 0).then_some(RegexError::Condition);
        let mut parts = Vec::new();
        for (index, clause) in self.clauses(rule).enumerate() {
            let source = match translate(&clause.source, &clause.flags, dialect, field) {
                Ok(source) => Some(source),
                Err(refusal) => {
                    let is_condition = index < self.conditions.len();
                    cause = cause.or(Some(if is_condition {
                        RegexError::Condition
                    } else {
                        refusal.cause
                    }));
                    refusal.wider.filter(|_| !clause.is_negated)
                }
            };
            parts.extend(source.map(|source| (source, clause.is_negated)));
        }
        let is_whole = parts.len() == self.clauses(rule).count();
        match (cause, all_of(parts)) {
            (None, Some(source)) => Ok(source),
            (Some(RegexError::Bracket), wider) if !is_whole => {
                Err(Refusal { cause: RegexError::NegatedBracket, wider })
            }
            (cause, wider) => Err(Refusal { cause: cause.unwrap_or(RegexError::Syntax), wider }),
        }
    }

    /// Refuses a header regex that is about MIME parts, which bloomgate does not see.
    fn without_mime_parts(&self, rule: &Rule, source: String) -> Result<String, Refusal> {
        let asked = self.clauses(rule).filter(|clause| !clause.is_negated);
        match header::about_mime_parts(&asked.map(|clause| &*clause.source).collect::<String>()) {
            Some(cause) => Err(Refusal { cause, wider: Some(source) }),
            None => Ok(source),
        }
    }

    /// Emits the regex as an entry or, for a refused exception, the `DUNNO` that takes its place.
    fn emit(
        &mut self,
        field: Field,
        source: Result<String, Refusal>,
        tail: Tail,
        out: &mut Out,
    ) -> Result<(), Cause> {
        if tail.reach.is_some() {
            return Err(Cause::Reach);
        }
        let is_exception = is_exception(&tail.effect);
        let (source, effect, cause) = match source {
            Ok(_) if self.has_lost_exception && !is_exception => {
                return Err(RegexError::AfterLostException.into());
            }
            Ok(source) => {
                (Some(source), tail.effect, tail.is_foreign.then_some(Cause::ForeignAction))
            }
            Err(Refusal { cause, wider }) if is_exception => {
                self.has_lost_exception |= wider.is_none();
                (wider, Effect::Stop, Some(cause.into()))
            }
            Err(Refusal { cause, wider }) => {
                let is_kept = cause.keeps_block() && !self.has_lost_exception;
                (wider.filter(|_| is_kept), tail.effect, Some(cause.into()))
            }
        };
        if let Some(source) = source {
            out.entry(Entry {
                conditions: tail.conditions,
                effect,
                ..Entry::new(field, regex_target(source))
            });
        }
        cause.map_or(Ok(()), Err)
    }
}

/// A regex that matches where each of `parts` does, or does not if it is negated.
fn all_of(mut parts: Vec<(String, bool)>) -> Option<String> {
    let last = parts.pop_if(|(_, is_negated)| !*is_negated).map(|(source, _)| source);
    if parts.is_empty() {
        return last;
    }
    let look = |(source, is_negated): &(String, bool)| {
        format!("(?{}.*{})", if *is_negated { '!' } else { '=' }, grouped(source))
    };
    let looks: String = parts.iter().map(look).collect();
    let all = last.map_or(format!("^{looks}"), |last| format!("^{looks}.*{}", grouped(&last)));
    // Parts that are valid alone may clash, as when two groups have one name.
    outline(&all).map(|_| all)
}

/// Translates a sender regex that stands by itself, outside any table.
pub fn from_pcre(source: &str) -> Result<Target<'static>, Cause> {
    translate(source, "", Dialect::Own, Field::Sender)
        .map(regex_target)
        .map_err(|no| no.cause.into())
}

fn regex_target(source: String) -> Target<'static> {
    Target::Pattern(Pattern::Regex(source.into()))
}

/// Whether mail that matches is delivered, so that the line is an exception to blocks below it.
fn is_exception(effect: &Effect) -> bool {
    matches!(effect, Effect::Allow | Effect::Stop | Effect::Access(Action::Log | Action::Tag, _))
}

/// Splits a regex as Exim writes it: a key that starts with `^`, perhaps between two `\N`.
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

/// Whether the line opens or closes an `if` block of regexes.
pub fn is_block_mark(line: &str) -> bool {
    let condition = strip_prefix_any_case(line, "if").map(str::trim_ascii_start);
    is_endif(line) || condition.is_some_and(|text| text.starts_with(['/', '!']))
}

/// What follows the regex that `text` starts with, if that is closed.
pub fn after_pattern(text: &str) -> Option<&str> {
    Delimited::split(text).map(|found| found.rest)
}

/// Removes from a reply the references to groups, such as Postfix's `$1`, since a reply names what
/// was refused anyway. A number past `groups` stays: it may be a price.
fn without_groups(text: &str, groups: usize) -> String {
    static REFERENCE: LazyLock<Regex> =
        LazyLock::new(|| regex(r"\$(?:\$|([0-9]+)|\{([0-9]+)\}|\(([0-9]+)\))"));
    static LEFTOVER: LazyLock<Regex> = LazyLock::new(|| {
        let gaps = r#"\x00[\x00 .@]*"#;
        regex(&format!(r#" *(\({gaps}\)|\[{gaps}\]|<{gaps}>|"{gaps}"|'{gaps}')|[ :,=-]*{gaps}$"#))
    });
    // A reply holds no control characters, so NUL can mark the gaps.
    let marked = REFERENCE.replace_all(text, |reference: &Captures| {
        match reference.iter().skip(1).flatten().next().map(|number| number.as_str().parse()) {
            Some(Ok(number)) if (1..=groups).contains(&number) => "\0".to_owned(),
            Some(_) => reference[0].to_owned(),
            None => "$".to_owned(),
        }
    });
    LEFTOVER.replace_all(&marked, "").replace('\0', "...").trim().to_owned()
}
