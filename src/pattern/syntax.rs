//! From the text of a pattern to its syntax tree.

use regex_syntax::ast::ErrorKind;
use regex_syntax::ast::parse::Parser;
use regex_syntax::hir::translate::TranslatorBuilder;
use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, Hir, HirKind};
use unicode_normalization::UnicodeNormalization;

use super::{MAX_STEPS, PatternError, caseless, glob, repeats};
use crate::address::MAX_DOMAIN_BYTES;
use crate::entry::{Pattern, check_pattern_size};

/// The one lower-case letter outside ASCII that a regex takes for a case of an ASCII letter.
pub const LONG_S: char = 'ſ';

pub struct Parsed {
    pub hir: Hir,
    /// In proportion to the size of its automaton.
    pub steps: usize,
}

pub fn parse(pattern: &Pattern) -> Result<Parsed, PatternError> {
    check_pattern_size(pattern.source())?;
    let hir = match pattern {
        Pattern::Glob(text) => glob::translate(text),
        Pattern::Text(text) => regex(&regex_syntax::escape(text))?,
        Pattern::Regex(text) if text.is_ascii() => regex(text)?,
        Pattern::Regex(text) => regex(&text.nfc().collect::<String>())?,
    };
    match steps(&hir) {
        steps @ ..=MAX_STEPS => Ok(Parsed { hir, steps }),
        _ => Err(PatternError::TooComplex),
    }
}

fn regex(text: &str) -> Result<Hir, PatternError> {
    let invalid = |offset: usize, cause: String| PatternError::Syntax {
        at: text[..offset].chars().count() + 1,
        cause,
    };
    let mut ast = Parser::new().parse(text).map_err(|error| match error.kind() {
        ErrorKind::UnsupportedLookAround => PatternError::LookAround,
        ErrorKind::UnsupportedBackreference => PatternError::Backreference,
        kind => invalid(error.span().start.offset, kind.to_string()),
    })?;
    caseless::fold_wide_classes(&mut ast);
    let hir = TranslatorBuilder::new().case_insensitive(true).build().translate(text, &ast);
    let hir = hir.map_err(|error| invalid(error.span().start.offset, error.kind().to_string()))?;
    Ok(map_classes(hir, &without_other_cases))
}

/// Addresses are in lower case, so `[Aa]` can become the literal `a` again.
fn without_other_cases(class: ClassUnicode) -> Hir {
    const MOST_CASES: usize = 4;
    let letters = || class.iter().flat_map(|range| range.start()..=range.end());
    if letters().nth(MOST_CASES).is_some() {
        return Hir::class(Class::Unicode(class));
    }
    let kept = || letters().filter(|&c| c != LONG_S && c.to_lowercase().eq([c]));
    match (kept().next(), kept().nth(1)) {
        (Some(only), None) => Hir::literal(only.encode_utf8(&mut [0; 4]).as_bytes()),
        _ => Hir::class(Class::Unicode(ClassUnicode::new(
            kept().map(|c| ClassUnicodeRange::new(c, c)),
        ))),
    }
}

/// The same pattern for ASCII text, whose automaton is far smaller where `\w` or `.` occur.
pub fn for_ascii(hir: Hir) -> Hir {
    let ascii = ClassUnicode::new([ClassUnicodeRange::new('\0', '\x7f')]);
    map_classes(hir, &|mut class| {
        class.intersect(&ascii);
        Hir::class(Class::Unicode(class))
    })
}

/// Replaces each Unicode class, and drops capture groups on the way.
fn map_classes(hir: Hir, replace: &impl Fn(ClassUnicode) -> Hir) -> Hir {
    let each = |parts: Vec<Hir>| parts.into_iter().map(|part| map_classes(part, replace)).collect();
    match hir.into_kind() {
        HirKind::Empty => Hir::empty(),
        HirKind::Literal(literal) => Hir::literal(literal.0),
        HirKind::Class(Class::Unicode(class)) => replace(class),
        HirKind::Class(Class::Bytes(class)) => match class.to_unicode_class() {
            Some(class) => replace(class),
            None => Hir::class(Class::Bytes(class)),
        },
        HirKind::Look(look) => Hir::look(look),
        HirKind::Repetition(mut repetition) => {
            *repetition.sub = map_classes(*repetition.sub, replace);
            Hir::repetition(repetition)
        }
        HirKind::Capture(capture) => map_classes(*capture.sub, replace),
        HirKind::Concat(parts) => Hir::concat(each(parts)),
        HirKind::Alternation(parts) => Hir::alternation(each(parts)),
    }
}

fn steps(hir: &Hir) -> usize {
    let inner = hir.kind().subs().iter().map(steps).fold(1, usize::saturating_add);
    match hir.kind() {
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Class(Class::Unicode(class)) => class.ranges().len(),
        HirKind::Repetition(repetition) => inner.saturating_mul(repeats::count(repetition)),
        _ => inner,
    }
}

/// The address as a person would write it in a pattern, if that is not `text`.
pub fn second_reading(text: &str) -> Option<String> {
    let (local, domain) = text.rsplit_once('@')?;
    // Two hyphens are rare, and quicker to find than the whole prefix.
    let is_punycode = domain.as_bytes().windows(2).any(|pair| pair == b"--")
        && domain.split('.').any(|label| label.starts_with("xn--"));
    if !is_punycode && (text.is_ascii() || !text.contains(LONG_S)) {
        return None;
    }
    Some(format!("{local}@{}", unicode_domain(domain)).replace(LONG_S, "s"))
}

/// Decodes each label that is valid punycode.
pub fn unicode_domain(domain: &str) -> String {
    let decode = |label: &str| {
        let encoded = label.strip_prefix("xn--").filter(|rest| rest.len() <= MAX_DOMAIN_BYTES)?;
        // `xn--example-` must not pass for `example`.
        idna::punycode::decode_to_string(encoded).filter(|decoded| !decoded.is_ascii())
    };
    let labels = domain.split('.').map(|label| decode(label).unwrap_or_else(|| label.to_owned()));
    labels.collect::<Vec<_>>().join(".")
}
