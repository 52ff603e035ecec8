//! From POSIX and PCRE syntax to that of the `regex` crate. Translating twice changes nothing.

use crate::entry::check_pattern_size;
use crate::list::{Cause, Format};

/// Flags of Postfix and rspamd that change nothing for one address, matched in any case.
const IDLE_FLAGS: &str = "imsuUEXOrL";
const LOOK_AROUND: [&str; 4] = ["?=", "?!", "?<=", "?<!"];

pub struct Refusal {
    pub cause: Cause,
    /// A regex that matches at least as much, if one is known.
    pub wider: Option<String>,
}

pub fn translate(source: &str, flags: &str, format: Format) -> Result<String, Refusal> {
    let refuse = |cause| Refusal { cause, wider: None };
    let is_posix = format == Format::Regexp;
    let mut translator = Translator { rest: source, out: String::new(), is_posix, widened: None };
    translator.run().map_err(refuse)?;
    let Translator { mut out, widened, .. } = translator;
    for flag in flags.chars().filter(|&flag| !IDLE_FLAGS.contains(flag)) {
        out = match flag {
            'A' => format!("^(?:{out})"),
            'x' if matches!(format, Format::Pcre | Format::Rspamd) => format!("(?x){out}"),
            _ => return Err(refuse(Cause::RegexFlag)),
        };
    }
    check_pattern_size(&out).map_err(|size| refuse(Cause::RegexSize(size)))?;
    if out.contains(char::REPLACEMENT_CHARACTER) || regex_syntax::parse(&out).is_err() {
        return Err(refuse(widened.unwrap_or(Cause::RegexSyntax)));
    }
    if out.is_empty() {
        out.push('^');
    }
    match widened {
        Some(cause) => Err(Refusal { cause, wider: Some(out) }),
        None => Ok(out),
    }
}

struct Translator<'a> {
    rest: &'a str,
    out: String,
    is_posix: bool,
    /// Why `out` matches more than the source does.
    widened: Option<Cause>,
}

impl Translator<'_> {
    fn next(&mut self) -> Result<char, Cause> {
        let c = self.rest.chars().next().ok_or(Cause::RegexSyntax)?;
        self.rest = &self.rest[c.len_utf8()..];
        Ok(c)
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    /// Copies up to and including `end`.
    fn copy_through(&mut self, end: &str) -> Result<(), Cause> {
        let (inside, rest) = self.rest.split_once(end).ok_or(Cause::RegexSyntax)?;
        self.out.extend([inside, end]);
        self.rest = rest;
        Ok(())
    }

    fn widen(&mut self, cause: Cause, stand_in: &str) {
        self.widened = Some(cause);
        self.out.push_str(stand_in);
    }

    fn run(&mut self) -> Result<(), Cause> {
        // For each open group, where its output starts if it is a look-around.
        let mut groups = Vec::new();
        while let Ok(c) = self.next() {
            match c {
                '\\' => self.escape()?,
                '[' => self.class()?,
                '(' if self.eat("?#") => {
                    self.rest = self.rest.split_once(')').ok_or(Cause::RegexSyntax)?.1;
                }
                '(' => {
                    let looks = LOOK_AROUND.iter().any(|mark| self.eat(mark));
                    groups.push(looks.then_some(self.out.len()));
                    self.out.push('(');
                    if self.eat("?>") {
                        self.widen(Cause::RegexFeature, "?:");
                    }
                }
                ')' => match groups.pop().flatten() {
                    Some(start) => {
                        self.out.truncate(start);
                        self.widen(Cause::RegexFeature, "(?:)");
                    }
                    None => self.out.push(')'),
                },
                '{' => self.braces()?,
                '*' | '+' | '?' => {
                    self.out.push(c);
                    self.end_repeat();
                }
                _ => self.out.push(c),
            }
        }
        Ok(())
    }

    /// To PCRE a `+` after a repeat makes it possessive; to POSIX it is one more repeat.
    fn end_repeat(&mut self) {
        while self.eat("+") {
            if self.is_posix {
                self.out.push_str("{1,}")
            } else {
                self.widen(Cause::RegexFeature, "")
            }
        }
    }

    /// A brace that starts no count is an ordinary character.
    fn braces(&mut self) -> Result<(), Cause> {
        let after = self.rest.trim_start_matches(|c: char| c.is_ascii_digit() || c == ',');
        if after.len() == self.rest.len() || !after.starts_with('}') {
            self.out.push_str("\\{");
            return Ok(());
        }
        self.out.push_str(if self.rest.starts_with(',') { "{0" } else { "{" });
        self.copy_through("}")?;
        self.end_repeat();
        Ok(())
    }

    fn escape(&mut self) -> Result<(), Cause> {
        match self.next()? {
            '1'..='9' => self.widen(Cause::RegexFeature, "(?:.*)"),
            '`' if self.is_posix => self.out.push('^'),
            '\'' if self.is_posix => self.out.push('$'),
            '<' if self.is_posix => self.out.push_str("\\b{start}"),
            '>' if self.is_posix => self.out.push_str("\\b{end}"),
            c if self.is_posix && c.is_ascii_alphanumeric() && !"wWsSbB".contains(c) => {
                self.widen(Cause::RegexEscape, ".");
            }
            'Q' => {
                let (literal, rest) = self.rest.split_once("\\E").unwrap_or((self.rest, ""));
                regex_syntax::escape_into(literal, &mut self.out);
                self.rest = rest;
            }
            'E' => {}
            'Z' => self.out.push('$'),
            'g' | 'k' | 'K' | 'G' => return Err(Cause::RegexFeature),
            c => self.escaped(c)?,
        }
        Ok(())
    }

    /// An escape that means the same inside a class and outside.
    fn escaped(&mut self, c: char) -> Result<(), Cause> {
        match c {
            'h' => self.out.push_str("[[:blank:]]"),
            '/' => self.out.push('/'),
            c if !c.is_ascii() => self.out.push(c),
            c => self.out.extend(['\\', c]),
        }
        let takes_braces = match c {
            'p' | 'P' | 'x' | 'u' => self.rest.starts_with('{'),
            'b' => self.rest.starts_with("{start") || self.rest.starts_with("{end"),
            _ => false,
        };
        if takes_braces { self.copy_through("}") } else { Ok(()) }
    }

    /// The `regex` crate nests classes and has operators in them, so `[`, `&`, `~` and a `-`
    /// that makes no range need a backslash.
    fn class(&mut self) -> Result<(), Cause> {
        if self.eat("[:<:]]") || self.eat("[:>:]]") {
            self.out.push_str("\\b");
            return Ok(());
        }
        let opening = if self.eat("^") { "[^" } else { "[" };
        self.out.push_str(opening);
        let start = self.out.len();
        let (mut can_start_range, mut in_range) = (false, false);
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
                    self.out.push('[');
                    self.copy_through(":]")?;
                }
                '\\' if !self.is_posix => {
                    let c = self.next()?;
                    is_set = "dDwWsShpP".contains(c);
                    match c {
                        'h' => self.out.push_str("[:blank:]"),
                        '<' | '>' => self.out.push(c),
                        c => self.escaped(c)?,
                    }
                }
                '\\' | '[' | ']' | '&' | '~' | '-' | '#' | ' ' => self.out.extend(['\\', c]),
                c => self.out.push(c),
            }
            (can_start_range, in_range) = (!is_set && !in_range, false);
        }
        self.out.push(']');
        Ok(())
    }

    /// Whether something like `\w` or `[:digit:]` comes next.
    fn at_set(&self) -> bool {
        match self.rest.as_bytes() {
            [b'\\', letter, ..] => !self.is_posix && b"dDwWsShpP".contains(letter),
            next => next.starts_with(b"[:"),
        }
    }
}
