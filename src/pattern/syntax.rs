//! From the text of a regex to a syntax tree that is cheap to search for.

use std::borrow::Cow;
use std::fmt::Write;

use regex_syntax::ast::parse::Parser;
use regex_syntax::ast::{Ast, ErrorKind};
use regex_syntax::hir::translate::TranslatorBuilder;
use regex_syntax::hir::{
    Capture, Class, ClassUnicode, ClassUnicodeRange, Hir, HirKind, Repetition,
};
use unicode_normalization::UnicodeNormalization;

use super::caseless;
use super::limits::{MAX_LOOK_AROUNDS, MAX_REPEATED, MAX_STEPS, PatternError};
use super::mode::{LONG_S, Mode};

/// The library has no look-around, so each is parsed as a group whose name starts with this.
const LOOK_AROUND: &str = "_look.";

/// A regex, with its look-arounds taken out.
pub struct Parsed {
    /// The regex. Its only capture groups are empty: group `n` stands for look-around `n - 1`.
    pub hir: Hir,
    /// Inner ones come first.
    pub look_arounds: Vec<LookAround>,
    /// Its size, in proportion to that of its automaton.
    pub steps: usize,
}

pub struct LookAround {
    pub hir: Hir,
    pub is_behind: bool,
    pub is_negated: bool,
}

/// Parses a regex, checks its size and simplifies it.
pub fn parse(source: &str, mode: Mode) -> Result<Parsed, PatternError> {
    let mut text = match mode {
        Mode::Address if !source.is_ascii() => source.nfc().collect::<String>().into(),
        Mode::Bytes if !source.is_ascii() && !source.starts_with("(?u)") => as_bytes(source).into(),
        _ => Cow::Borrowed(source),
    };
    let mut ast = syntax_tree(&mut text)?;
    let is_unicode = mode != Mode::Bytes;
    if is_unicode || source.starts_with("(?u)") {
        caseless::fold_case(&mut ast, mode);
    }
    let hir = TranslatorBuilder::new()
        .case_insensitive(true)
        .dot_matches_new_line(true)
        .unicode(is_unicode)
        .utf8(is_unicode)
        .build()
        .translate(&text, &ast)
        .map_err(|error| invalid(&text, error.span().start.offset, error.kind()))?;
    let class = if mode == Mode::Address { without_other_cases } else { unchanged };
    let mut rewriter = Rewriter { class, look_arounds: Vec::new() };
    let (hir, look_arounds) = (rewriter.rewrite(hir), rewriter.look_arounds);
    let steps =
        look_arounds.iter().map(|it| steps(&it.hir)).fold(steps(&hir), usize::saturating_add);
    if steps > MAX_STEPS {
        return Err(PatternError::TooComplex);
    }
    Ok(Parsed { hir: simplified(hir, mode), look_arounds, steps })
}

/// Writes out the bytes of each character outside ASCII, which is how Postfix's libraries see it.
fn as_bytes(source: &str) -> String {
    let mut text = String::new();
    for byte in source.bytes() {
        match byte {
            ..0x80 => text.push(byte.into()),
            _ => write!(text, "\\x{byte:02x}").expect("a string takes anything"),
        }
    }
    text
}

/// Parses the text, after rewriting each look-around in it as a named group.
fn syntax_tree(text: &mut Cow<str>) -> Result<Ast, PatternError> {
    for number in 0..=MAX_LOOK_AROUNDS {
        let error = match Parser::new().parse(text) {
            Ok(ast) => return Ok(ast),
            Err(error) => error,
        };
        let opening = error.span().start.offset..error.span().end.offset;
        match error.kind() {
            ErrorKind::UnsupportedLookAround => {
                let side = if text[opening.clone()].contains('<') { "behind" } else { "ahead" };
                let not = if text[opening.clone()].ends_with('!') { ".not" } else { "" };
                let group = format!("(?<{LOOK_AROUND}{number}.{side}{not}>");
                text.to_mut().replace_range(opening, &group);
            }
            ErrorKind::UnsupportedBackreference => return Err(PatternError::Backreference),
            kind => return Err(invalid(text, opening.start, kind)),
        }
    }
    Err(PatternError::LookAround)
}

fn invalid(text: &str, offset: usize, cause: &impl ToString) -> PatternError {
    PatternError::Syntax { at: text[..offset].chars().count() + 1, cause: cause.to_string() }
}

fn unchanged(class: ClassUnicode) -> Hir {
    Hir::class(Class::Unicode(class))
}

/// Drops the capitals from a small class. Addresses are in lower case, so `[Aa]` can become the
/// literal `a` again.
fn without_other_cases(class: ClassUnicode) -> Hir {
    const MAX_CASES: usize = 4;
    let letters = || class.iter().flat_map(|range| range.start()..=range.end());
    if letters().nth(MAX_CASES).is_some() {
        return unchanged(class);
    }
    let kept = || letters().filter(|&c| c != LONG_S && c.to_lowercase().eq([c]));
    match (kept().next(), kept().nth(1)) {
        (Some(only), None) => Hir::literal(only.encode_utf8(&mut [0; 4]).as_bytes()),
        _ => unchanged(ClassUnicode::new(kept().map(|c| ClassUnicodeRange::new(c, c)))),
    }
}

impl Parsed {
    /// The same regex for ASCII text, whose automaton is far smaller where `\w` or `.` occur.
    pub fn for_ascii(mut self) -> Self {
        let class = |mut class: ClassUnicode| {
            class.intersect(&ClassUnicode::new([ClassUnicodeRange::new('\0', '\x7f')]));
            unchanged(class)
        };
        let mut rewriter = Rewriter { class, look_arounds: Vec::new() };
        for hir in self.look_arounds.iter_mut().map(|it| &mut it.hir).chain([&mut self.hir]) {
            *hir = rewriter.rewrite(std::mem::replace(hir, Hir::empty()));
        }
        self
    }

    pub fn parts(&self) -> impl Iterator<Item = &Hir> {
        self.look_arounds.iter().map(|it| &it.hir).chain([&self.hir])
    }

    /// The most steps that a search takes for one byte.
    pub fn width(&self) -> usize {
        self.parts().map(|hir| size(hir, |_| 1)).sum()
    }
}

/// Replaces each Unicode class, takes look-arounds out, and drops other capture groups.
struct Rewriter {
    class: fn(ClassUnicode) -> Hir,
    look_arounds: Vec<LookAround>,
}

impl Rewriter {
    fn rewrite(&mut self, hir: Hir) -> Hir {
        match hir.into_kind() {
            HirKind::Empty => Hir::empty(),
            HirKind::Literal(literal) => Hir::literal(literal.0),
            HirKind::Class(Class::Unicode(class)) => (self.class)(class),
            HirKind::Class(Class::Bytes(class)) => match class.to_unicode_class() {
                Some(class) => (self.class)(class),
                None => Hir::class(Class::Bytes(class)),
            },
            HirKind::Look(look) => Hir::look(look),
            HirKind::Repetition(mut repetition) => {
                *repetition.sub = self.rewrite(*repetition.sub);
                Hir::repetition(repetition)
            }
            HirKind::Capture(capture) => self.group(capture),
            HirKind::Concat(parts) => Hir::concat(self.each(parts)),
            HirKind::Alternation(parts) => Hir::alternation(self.each(parts)),
        }
    }

    fn each(&mut self, parts: Vec<Hir>) -> Vec<Hir> {
        parts.into_iter().map(|part| self.rewrite(part)).collect()
    }

    fn group(&mut self, capture: Capture) -> Hir {
        // The name of a group that stands for a look-around which an earlier pass has taken out. No
        // parser gives a group this name.
        const TAKEN_OUT: &str = "#";
        match capture.name.as_deref() {
            Some(name) if name.starts_with(TAKEN_OUT) => Hir::capture(capture),
            Some(name) if name.starts_with(LOOK_AROUND) => {
                let (is_behind, is_negated) = (name.contains(".behind"), name.ends_with(".not"));
                let hir = self.rewrite(*capture.sub);
                self.look_arounds.push(LookAround { hir, is_behind, is_negated });
                let index = self.look_arounds.len() as u32;
                let name = Some(format!("{TAKEN_OUT}{index}").into());
                Hir::capture(Capture { index, name, sub: Box::new(Hir::empty()) })
            }
            _ => self.rewrite(*capture.sub),
        }
    }
}

fn steps(hir: &Hir) -> usize {
    size(hir, |class| class.ranges().len())
}

/// The size of a regex with its counted repetitions written out. `of_class` weighs a class.
fn size(hir: &Hir, of_class: fn(&ClassUnicode) -> usize) -> usize {
    let parts = hir.kind().subs().iter().map(|part| size(part, of_class));
    let inner = parts.fold(1, usize::saturating_add);
    match hir.kind() {
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Class(Class::Unicode(class)) => of_class(class),
        HirKind::Repetition(repetition) => inner.saturating_mul(count(repetition)),
        _ => inner,
    }
}

/// The longest address that RFC 5321 lets a server send.
const MAX_ADDRESS_BYTES: usize = 254;

/// Rewrites a regex so that it is cheaper to search for, and finds the same texts.
fn simplified(hir: Hir, mode: Mode) -> Hir {
    let hir = without_optional_ends(hir);
    if mode == Mode::Address && widest(&hir) > MAX_REPEATED {
        without_unreachable_bounds(&hir)
    } else {
        hir
    }
}

/// Drops the upper bound of a count that is too wide and that no address can reach. People write
/// `{0,5000}` for "any number".
fn without_unreachable_bounds(hir: &Hir) -> Hir {
    let each = |parts: &[Hir]| parts.iter().map(without_unreachable_bounds).collect();
    match hir.kind() {
        HirKind::Concat(parts) => Hir::concat(each(parts)),
        HirKind::Alternation(parts) => Hir::alternation(each(parts)),
        HirKind::Repetition(it) => {
            let shortest_round = it.sub.properties().minimum_len().unwrap_or(0);
            let is_unreachable = |max: u32| {
                max > it.min.max(1)
                    && shortest_round.saturating_mul(max as usize + 1) > MAX_ADDRESS_BYTES
                    && positions(hir) > MAX_REPEATED
            };
            let max = it.max.filter(|&max| !is_unreachable(max));
            Hir::repetition(Repetition { max, ..it.with(without_unreachable_bounds(&it.sub)) })
        }
        _ => hir.clone(),
    }
}

/// Drops what may be empty at either end: an unanchored search matches just as often without it.
fn without_optional_ends(hir: Hir) -> Hir {
    let is_needed = |part: &Hir| {
        let it = part.properties();
        // A capture group stands for a look-around.
        it.minimum_len() != Some(0) || !it.look_set().is_empty() || it.explicit_captures_len() > 0
    };
    let parts = match hir.kind() {
        HirKind::Concat(parts) => parts,
        _ => std::slice::from_ref(&hir),
    };
    match parts.iter().position(is_needed).zip(parts.iter().rposition(is_needed)) {
        Some((0, last)) if last + 1 == parts.len() => hir,
        Some((first, last)) => Hir::concat(parts[first..=last].to_vec()),
        None => Hir::empty(),
    }
}

/// The [`positions`] of the costliest counted repetition in a regex.
pub fn widest(hir: &Hir) -> usize {
    match hir.kind() {
        HirKind::Repetition(repetition) if count(repetition) > 1 => positions(hir),
        kind => kind.subs().iter().map(widest).max().unwrap_or(0),
    }
}

/// How often the repeated part is written out.
fn count(repetition: &Repetition) -> usize {
    repetition.max.unwrap_or(repetition.min).max(1) as usize
}

/// About how many positions in a regex a search can be at, at once. It may have to try each for
/// each byte of the text, and `{0,100}` writes out a hundred of them.
fn positions(hir: &Hir) -> usize {
    let inner = hir.kind().subs().iter().map(positions);
    match hir.kind() {
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Repetition(it) if is_separated(&it.sub) => {
            positions(&it.sub).saturating_add(count(it))
        }
        HirKind::Repetition(it) => positions(&it.sub).saturating_mul(count(it)),
        HirKind::Alternation(_) => inner.max().unwrap_or(0),
        _ => inner.fold(0, usize::saturating_add).max(1),
    }
}

/// Whether the rounds of a repetition are told apart by a character that nothing else in it
/// matches, as by the dot in `([a-z]{1,63}\.){1,127}`.
fn is_separated(body: &Hir) -> bool {
    let HirKind::Concat(parts) = body.kind() else { return false };
    let separates = |(end, rest): (&Hir, &[Hir])| match end.kind() {
        HirKind::Literal(literal) => match *literal.0 {
            [mark] => !rest.iter().any(|part| may_match(part, mark)),
            _ => false,
        },
        _ => false,
    };
    parts.split_first().is_some_and(separates) || parts.split_last().is_some_and(separates)
}

fn may_match(hir: &Hir, ascii: u8) -> bool {
    match hir.kind() {
        HirKind::Literal(literal) => literal.0.contains(&ascii),
        HirKind::Class(Class::Unicode(class)) => {
            class.iter().any(|range| (range.start()..=range.end()).contains(&char::from(ascii)))
        }
        HirKind::Class(Class::Bytes(class)) => {
            class.iter().any(|range| (range.start()..=range.end()).contains(&ascii))
        }
        kind => kind.subs().iter().any(|part| may_match(part, ascii)),
    }
}
