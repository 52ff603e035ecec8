//! Translating POSIX and PCRE regexes to the syntax of the `regex` crate, plus look-around.
//! Translating the result again does not change it.

use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Class, Hir, HirKind};

use super::error::RegexError;
use super::header;
use crate::entry::{Field, Syntax, check_pattern_size};

/// Flags of Postfix and rspamd that can be ignored: on a text of one line, they do not change
/// whether a regex matches.
const IGNORED_FLAGS: &str = "msUEXOrL";
const LOOK_AROUND: [&str; 4] = ["(?=", "(?!", "(?<=", "(?<!"];

/// The program that a regex was written for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// bloomgate's own lists.
    Own,
    Pcre,
    Posix,
    /// A table of Postfix that may be of either type. It is read as `pcre:`.
    Postfix,
    Rspamd,
}

/// Why a regex cannot be honoured as it is.
pub struct Refusal {
    pub cause: RegexError,
    /// A regex that matches at least as much, if one is known.
    pub wider: Option<String>,
}

/// Translates a regex and its flags from a dialect, and checks that it can match in the field.
pub fn translate(
    source: &str,
    flags: &str,
    dialect: Dialect,
    field: Field,
) -> Result<String, Refusal> {
    let refuse = |cause| Refusal { cause, wider: None };
    let mut translator = Translator::new(source, dialect, field);
    let is_utf8 = translator.eat("(*UTF8)") || translator.eat("(*UTF)") || flags.contains('u');
    translator.run().map_err(refuse)?;
    let Translator { mut out, mut widened, letters, has_capital_class, .. } = translator;
    for flag in flags.chars().filter(|&flag| !IGNORED_FLAGS.contains(flag)) {
        // Elsewhere `x` may come from a `regexp:` table, where it asks for basic syntax.
        let x_is_extended = matches!(dialect, Dialect::Pcre | Dialect::Rspamd)
            || (dialect == Dialect::Own && field != Field::Sender);
        match flag {
            'i' | 'u' | 'A' => {}
            'x' if x_is_extended => out.insert_str(0, "(?x)"),
            _ => return Err(refuse(RegexError::Flag)),
        }
    }
    if flags.contains('A') {
        check_pattern_size(&out).map_err(|size| refuse(RegexError::Size(size)))?;
        out = format!("^{}", grouped(&out));
    }
    let heeds_case = match dialect {
        Dialect::Own => false,
        Dialect::Rspamd => !flags.contains('i'),
        Dialect::Pcre | Dialect::Posix | Dialect::Postfix => flags.matches('i').count() % 2 == 1,
    };
    match field.syntax() {
        Syntax::Text | Syntax::RegexOnly if heeds_case => out.insert_str(0, "(?-i)"),
        Syntax::Host | Syntax::HostOrMailbox
            if heeds_case && (has_capital_class || letters.asks_for_capitals()) =>
        {
            widened = Some(RegexError::Capitals);
        }
        // `/Ann@/i` is a slip that does no harm. `/^[A-Z]+@/i` would match nearly every sender.
        Syntax::Address if heeds_case && has_capital_class => {
            widened = Some(RegexError::Capitals);
        }
        _ => {}
    }
    if field == Field::Header {
        if is_utf8 {
            out.insert_str(0, "(?u)");
        }
        // rspamd shows a regex the line with its end.
        if dialect == Dialect::Rspamd {
            header::end_at_line_break(&mut out);
        }
    }
    check_pattern_size(&out).map_err(|size| refuse(RegexError::Size(size)))?;
    let Some(outline) = outline(&out) else {
        return Err(refuse(widened.unwrap_or(RegexError::Syntax)));
    };
    match field {
        Field::Header if always_contains(&outline, "\r\n") => {
            return Err(refuse(RegexError::LineBreak));
        }
        Field::Link if always_contains(&outline, "/?") => return Err(refuse(RegexError::Path)),
        _ if !matches!(field.syntax(), Syntax::Text | Syntax::RegexOnly) && needs_capital(&out) => {
            return Err(refuse(RegexError::Capitals));
        }
        _ => {}
    }
    if out.is_empty() {
        out.push('^');
    }
    match widened {
        Some(cause) => Err(Refusal { cause, wider: Some(out) }),
        None => Ok(out),
    }
}

/// Puts a translated regex into a group. A final comment of `(?x)` is left out, since it would take
/// in the closing bracket.
pub fn grouped(source: &str) -> String {
    let group = |text: &str| format!("(?:{text})");
    if !source.contains('#') || outline(&group(source)).is_some() {
        return group(source);
    }
    let whole = outline(source);
    let mut starts = source.match_indices('#').map(|(at, _)| &source[..at]);
    group(starts.find(|start| whole.is_some() && outline(start) == whole).unwrap_or(source))
}

/// Parses a translated regex for analysis, with an optional group in place of each look-around.
/// `None` if it is not valid.
pub fn outline(source: &str) -> Option<Hir> {
    let plain = LOOK_AROUND.iter().fold(source.to_owned(), |text, mark| text.replace(mark, "(|"));
    let hir = ParserBuilder::new().utf8(false).build().parse(&plain).ok();
    hir.filter(|_| !source.contains(char::REPLACEMENT_CHARACTER))
}

/// Whether `(?-i)` makes a regex need a capital, so that it matches no text in lower case.
fn needs_capital(source: &str) -> bool {
    source.contains("-i")
        && outline(&format!("(?i){source}"))
            .is_some_and(|hir| always_contains(&hir, "ABCDEFGHIJKLMNOPQRSTUVWXYZ"))
}

/// Whether every match contains one of the characters in `marks`.
fn always_contains(hir: &Hir, marks: &str) -> bool {
    match hir.kind() {
        HirKind::Literal(literal) => marks.bytes().any(|mark| literal.0.contains(&mark)),
        HirKind::Class(Class::Unicode(class)) => {
            class.iter().flat_map(|it| it.start()..=it.end()).all(|c| marks.contains(c))
        }
        HirKind::Repetition(repetition) if repetition.min == 0 => false,
        HirKind::Alternation(parts) => parts.iter().all(|part| always_contains(part, marks)),
        kind => kind.subs().iter().any(|part| always_contains(part, marks)),
    }
}

/// The literal ASCII letters of a regex, with a bit for each letter.
#[derive(Default)]
struct Letters {
    small: u32,
    capital: u32,
}

impl Letters {
    fn note(&mut self, c: char) {
        match c {
            'a'..='z' => self.small |= 1 << (c as u8 - b'a'),
            'A'..='Z' => self.capital |= 1 << (c as u8 - b'A'),
            _ => {}
        }
    }

    /// Whether some letter appears only as a capital.
    fn asks_for_capitals(&self) -> bool {
        self.capital & !self.small != 0
    }
}

struct Translator<'a> {
    /// The part of the source that has not been read yet.
    rest: &'a str,
    out: String,
    dialect: Dialect,
    field: Field,
    /// For each open group, whether it is a look-around.
    groups: Vec<bool>,
    letters: Letters,
    /// Some class holds a capital without its small letter.
    has_capital_class: bool,
    /// Why `out` matches more than the source does.
    widened: Option<RegexError>,
}

impl<'a> Translator<'a> {
    fn new(rest: &'a str, dialect: Dialect, field: Field) -> Self {
        let (out, groups, letters) = Default::default();
        Self { rest, out, dialect, field, groups, letters, has_capital_class: false, widened: None }
    }

    fn is_posix(&self) -> bool {
        self.dialect == Dialect::Posix
    }

    fn next(&mut self) -> Result<char, RegexError> {
        let c = self.rest.chars().next().ok_or(RegexError::Syntax)?;
        self.rest = &self.rest[c.len_utf8()..];
        Ok(c)
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    /// Copies up to and including `end`.
    fn copy_through(&mut self, end: &str) -> Result<(), RegexError> {
        let (inside, rest) = self.rest.split_once(end).ok_or(RegexError::Syntax)?;
        self.out.extend([inside, end]);
        self.rest = rest;
        Ok(())
    }

    /// Writes a stand-in that matches more than the source does, and notes why.
    fn widen(&mut self, cause: RegexError, stand_in: &str) -> Result<(), RegexError> {
        // Inside a look-around, matching more may rule out more, so there is no safe stand-in.
        if self.groups.contains(&true) {
            return Err(cause);
        }
        self.widened = self.widened.filter(|earlier| !earlier.keeps_block()).or(Some(cause));
        self.out.push_str(stand_in);
        Ok(())
    }

    fn run(&mut self) -> Result<(), RegexError> {
        // Where the last item starts in `out`, if it stands for one character.
        let mut single = None;
        while let Ok(c) = self.next() {
            let (start, before) = (self.out.len(), single.take());
            match c {
                '\\' => single = self.escape()?.then_some(start),
                '[' if self.eat("[:<:]]") || self.eat("[:>:]]") => self.out.push_str("\\b"),
                '[' => single = self.class().map(|()| Some(start))?,
                '(' => self.open_group()?,
                ')' => {
                    self.groups.pop();
                    self.out.push(')');
                }
                '{' if !self.at_count() => self.out.push_str("\\{"),
                '{' | '*' | '+' | '?' => self.repeat(c, before)?,
                _ => {
                    self.letters.note(c);
                    self.out.push(c);
                    single = (c.is_ascii() && !"^$|".contains(c)).then_some(start);
                }
            }
        }
        Ok(())
    }

    fn open_group(&mut self) -> Result<(), RegexError> {
        const DEEPEST: usize = 250;
        if self.eat("?#") {
            self.rest = self.rest.split_once(')').ok_or(RegexError::Syntax)?.1;
            return Ok(());
        }
        let look = LOOK_AROUND.into_iter().find(|mark| self.eat(&mark[1..]));
        if (look.is_some() && self.is_posix()) || self.groups.len() == DEEPEST {
            return Err(RegexError::Syntax);
        }
        self.groups.push(look.is_some());
        self.out.push_str(look.unwrap_or("("));
        if self.eat("?>") { self.widen(RegexError::Feature, "?:") } else { Ok(()) }
    }

    /// Whether the brace just read starts a count. Otherwise it is an ordinary character.
    fn at_count(&self) -> bool {
        let after = self.rest.trim_start_matches(|c: char| c.is_ascii_digit() || c == ',');
        after.len() < self.rest.len() && after.starts_with('}')
    }

    /// Translates a repetition. `single` is where the repeated item starts, if it stands for one
    /// character.
    fn repeat(&mut self, mark: char, single: Option<usize>) -> Result<(), RegexError> {
        let start = self.out.len();
        self.out.push(mark);
        if mark == '{' {
            self.out.extend(self.rest.starts_with(',').then_some('0'));
            self.copy_through("}")?;
        }
        // To PCRE a `+` after a repeat makes it possessive; to POSIX it is one more repeat.
        while self.eat("+") {
            match single.filter(|_| !self.rest.starts_with('+')) {
                _ if self.is_posix() => self.out.push_str("{1,}"),
                Some(item) => self.make_possessive(item, start),
                _ => self.widen(RegexError::Feature, "")?,
            }
        }
        Ok(())
    }

    /// Writes a possessive repeat with look-ahead: it ends only at its upper bound, or where the
    /// character does not follow.
    fn make_possessive(&mut self, item: usize, count: usize) {
        let count = self.out.split_off(count);
        let item = self.out.split_off(item);
        let bound = match count.as_str() {
            "?" => "1",
            "*" | "+" => "",
            _ => count.trim_matches(['{', '}']).rsplit(',').next().unwrap_or_default(),
        };
        self.out += &match bound {
            "" => format!("(?:{item}{count}(?!{item}))"),
            _ => format!("(?:{item}{{{bound}}}|{item}{count}(?!{item}))"),
        };
    }

    /// Translates an escape, and returns whether it stands for one character.
    fn escape(&mut self) -> Result<bool, RegexError> {
        let is_octal = matches!(self.rest.as_bytes(), [b'1'..=b'3', b'0'..=b'7', b'0'..=b'7', ..]);
        match self.next()? {
            c @ ('<' | '>') => return self.angle_bracket(c),
            '1'..='9' if self.is_posix() || !is_octal => {
                self.widen(RegexError::Feature, "(?:.*)")?
            }
            '`' if self.is_posix() => self.out.push('^'),
            '\'' if self.is_posix() => self.out.push('$'),
            c if self.is_posix() && c.is_ascii_alphanumeric() && !"wWsSbB".contains(c) => {
                self.widen(RegexError::Escape, ".")?;
            }
            'Q' => {
                let (literal, rest) = self.rest.split_once("\\E").unwrap_or((self.rest, ""));
                regex_syntax::escape_into(literal, &mut self.out);
                self.rest = rest;
            }
            'E' => {}
            'Z' => self.out.push('$'),
            'R' => self.out.push_str("(?:\\r\\n|[\\n-\\r])"),
            'g' | 'k' | 'K' | 'G' => return Err(RegexError::Feature),
            c => {
                match c {
                    'h' => self.out.push_str("[[:blank:]]"),
                    'H' => self.out.push_str("[^[:blank:]]"),
                    'N' => self.out.push_str("[^\\n]"),
                    c => self.escaped(c)?,
                }
                return Ok(c.is_ascii() && !"bBAz".contains(c));
            }
        }
        Ok(false)
    }

    /// Translates `\<` or `\>`, which is the edge of a word to POSIX, and a bracket to PCRE.
    fn angle_bracket(&mut self, c: char) -> Result<bool, RegexError> {
        let edge = if c == '<' { "\\b{start}" } else { "\\b{end}" };
        match self.dialect {
            Dialect::Posix => self.out.push_str(edge),
            Dialect::Postfix => self.widen(RegexError::Bracket, &format!("(?:{c}|{edge})"))?,
            // An address holds no bracket, so the start of a word is meant.
            Dialect::Own if self.field == Field::Sender => self.out.extend(['\\', c]),
            Dialect::Own | Dialect::Pcre | Dialect::Rspamd => {
                self.out.push(c);
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Translates an escape that means the same inside a class and outside.
    fn escaped(&mut self, c: char) -> Result<(), RegexError> {
        let has_braces = self.rest.starts_with('{');
        match c {
            '0'..='7' => return self.code(c as u32 - '0' as u32, 8),
            'x' if !has_braces => return self.code(0, 16),
            'e' => self.out.push_str("\\x1b"),
            '/' => self.out.push('/'),
            c if !c.is_ascii() => self.out.push(c),
            c => self.out.extend(['\\', c]),
        }
        match c {
            // In a header this is a byte, which the `regex` crate writes without braces.
            'x' if self.field == Field::Header => {
                let (digits, rest) = self.rest[1..].split_once('}').ok_or(RegexError::Syntax)?;
                let Ok(byte) = u8::from_str_radix(digits, 16) else {
                    return self.copy_through("}");
                };
                self.out += &format!("{byte:02x}");
                self.rest = rest;
            }
            'p' | 'P' | 'x' | 'u' if has_braces => self.copy_through("}")?,
            'p' | 'P' => self.next().map(|name| self.out.push(name))?,
            'b' if self.rest.starts_with("{start") || self.rest.starts_with("{end") => {
                self.copy_through("}")?;
            }
            _ => {}
        }
        Ok(())
    }

    /// Translates a character code such as `\200` or `\xe4`, of which up to two digits are still to
    /// be read.
    fn code(&mut self, first: u32, radix: u32) -> Result<(), RegexError> {
        let length = self.rest.chars().take(2).take_while(|c| c.is_digit(radix)).count();
        let (digits, rest) = self.rest.split_at(length);
        let value =
            digits.chars().flat_map(|c| c.to_digit(radix)).fold(first, |a, b| a * radix + b);
        let byte = u8::try_from(value).map_err(|_| RegexError::Syntax)?;
        self.out +=
            &if radix == 16 { format!("\\x{digits:0>2}") } else { format!("\\x{byte:02x}") };
        self.rest = rest;
        Ok(())
    }

    /// Translates a class. The `regex` crate nests classes and has operators in them, so `[`, `&`,
    /// `~` and a `-` that makes no range need a backslash.
    fn class(&mut self) -> Result<(), RegexError> {
        let opening = if self.eat("^") { "[^" } else { "[" };
        self.out.push_str(opening);
        let start = self.out.len();
        let (mut can_start_range, mut in_range) = (false, false);
        let mut own_letters = Letters::default();
        loop {
            let c = self.next()?;
            if c == '-' && can_start_range && !self.rest.starts_with(']') && !self.at_set() {
                self.out.push('-');
                (can_start_range, in_range) = (false, true);
                continue;
            }
            let mut is_set = false;
            match c {
                ']' if self.out.len() > start => break,
                '[' if self.rest.starts_with(':') => {
                    is_set = true;
                    for (name, ends) in [(":upper:", ['A', 'Z']), (":lower:", ['a', 'z'])] {
                        if self.rest.starts_with(name) {
                            ends.into_iter().for_each(|end| own_letters.note(end));
                        }
                    }
                    self.out.push('[');
                    self.copy_through(":]")?;
                }
                '\\' if !self.is_posix() => {
                    let c = self.next()?;
                    is_set = "dDwWsShpP".contains(c);
                    match c {
                        'h' => self.out.push_str("[:blank:]"),
                        '<' | '>' => self.out.push(c),
                        'b' => self.out.push_str("\\x08"),
                        c => self.escaped(c)?,
                    }
                }
                '\\' | '[' | ']' | '&' | '~' | '-' | '#' | ' ' => self.out.extend(['\\', c]),
                c => {
                    self.letters.note(c);
                    own_letters.note(c);
                    self.out.push(c);
                }
            }
            (can_start_range, in_range) = (!is_set && !in_range, false);
        }
        self.has_capital_class |= own_letters.asks_for_capitals();
        self.out.push(']');
        Ok(())
    }

    /// Whether something like `\w` or `[:digit:]` comes next.
    fn at_set(&self) -> bool {
        match self.rest.as_bytes() {
            [b'\\', letter, ..] => !self.is_posix() && b"dDwWsShpP".contains(letter),
            next => next.starts_with(b"[:"),
        }
    }
}
