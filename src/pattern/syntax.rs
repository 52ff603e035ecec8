//! From the text of a regex to its syntax tree.

use std::borrow::Cow;
use std::fmt::Write;

use regex_syntax::ast::parse::Parser;
use regex_syntax::ast::{Ast, ErrorKind};
use regex_syntax::hir::translate::TranslatorBuilder;
use regex_syntax::hir::{Capture, Class, ClassUnicode, ClassUnicodeRange, Hir, HirKind};
use unicode_normalization::UnicodeNormalization;

use super::error::{MAX_LOOK_AROUNDS, MAX_STEPS, PatternError};
use super::mode::{LONG_S, Mode};
use super::{caseless, repeats};

/// The library has no look-around, so each is parsed as a group whose name starts with this.
const LOOK_AROUND: &str = "_look.";

pub struct Parsed {
    /// Its only capture groups are empty. Group `n` stands for look-around `n - 1`.
    pub hir: Hir,
    /// Inner ones come first.
    pub look_arounds: Vec<LookAround>,
    /// In proportion to the size of its automaton.
    pub steps: usize,
}

pub struct LookAround {
    pub hir: Hir,
    pub is_behind: bool,
    pub is_negated: bool,
}

/// The regex as it is searched for.
pub fn parse(source: &str, mode: Mode) -> Result<Parsed, PatternError> {
    let mut text = match mode {
        Mode::Address if !source.is_ascii() => source.nfc().collect::<String>().into(),
        Mode::Bytes if !source.is_ascii() && !source.starts_with("(?u)") => as_bytes(source).into(),
        _ => Cow::Borrowed(source),
    };
    let mut ast = syntax_tree(&mut text)?;
    let is_unicode = mode != Mode::Bytes;
    if is_unicode || source.starts_with("(?u)") {
        caseless::fold_wide_classes(&mut ast);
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
    Ok(Parsed { hir: repeats::simplified(hir, mode), look_arounds, steps })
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

/// Addresses are in lower case, so `[Aa]` can become the literal `a` again.
fn without_other_cases(class: ClassUnicode) -> Hir {
    const MOST_CASES: usize = 4;
    let letters = || class.iter().flat_map(|range| range.start()..=range.end());
    if letters().nth(MOST_CASES).is_some() {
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
        // No parser gives a group this name, so it marks what an earlier pass has left.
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

/// With counted repetitions written out.
fn size(hir: &Hir, of_class: fn(&ClassUnicode) -> usize) -> usize {
    let parts = hir.kind().subs().iter().map(|part| size(part, of_class));
    let inner = parts.fold(1, usize::saturating_add);
    match hir.kind() {
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Class(Class::Unicode(class)) => of_class(class),
        HirKind::Repetition(repetition) => inner.saturating_mul(repeats::count(repetition)),
        _ => inner,
    }
}
