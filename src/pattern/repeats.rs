//! Keeping repetitions from making a search slow. For each byte of a text, a search may have to
//! try every place that it can be at in the pattern, and `{0,100}` writes out a hundred of them.

use regex_syntax::hir::{Class, Hir, HirKind, Repetition};

use super::error::MAX_REPEATED;
use super::mode::Mode;

/// The longest address that RFC 5321 lets a server send.
const LONGEST_ADDRESS: usize = 254;

/// The pattern as it is searched for.
pub fn simplified(hir: Hir, mode: Mode) -> Hir {
    let hir = without_optional_ends(hir);
    if mode == Mode::Address && widest(&hir) > MAX_REPEATED {
        without_idle_bounds(&hir)
    } else {
        hir
    }
}

/// People write `{0,5000}` for "any number". Where such a count is too wide and no address can
/// reach it, it is read so.
fn without_idle_bounds(hir: &Hir) -> Hir {
    let each = |parts: &[Hir]| parts.iter().map(without_idle_bounds).collect();
    match hir.kind() {
        HirKind::Concat(parts) => Hir::concat(each(parts)),
        HirKind::Alternation(parts) => Hir::alternation(each(parts)),
        HirKind::Repetition(it) => {
            let shortest_round = it.sub.properties().minimum_len().unwrap_or(0);
            let is_idle = |max: u32| {
                max > it.min.max(1)
                    && shortest_round.saturating_mul(max as usize + 1) > LONGEST_ADDRESS
                    && places(hir) > MAX_REPEATED
            };
            let max = it.max.filter(|&max| !is_idle(max));
            Hir::repetition(Repetition { max, ..it.with(without_idle_bounds(&it.sub)) })
        }
        _ => hir.clone(),
    }
}

/// Drops what may be empty at either end, since a search finds the rest just as often without it.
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

/// About the most places that a search can be at, at once, within one counted repetition.
pub fn widest(hir: &Hir) -> usize {
    match hir.kind() {
        HirKind::Repetition(repetition) if count(repetition) > 1 => places(hir),
        kind => kind.subs().iter().map(widest).max().unwrap_or(0),
    }
}

/// How often the repeated part is written out.
pub fn count(repetition: &Repetition) -> usize {
    repetition.max.unwrap_or(repetition.min).max(1) as usize
}

fn places(hir: &Hir) -> usize {
    let inner = hir.kind().subs().iter().map(places);
    match hir.kind() {
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Repetition(it) if is_separated(&it.sub) => {
            places(&it.sub).saturating_add(count(it))
        }
        HirKind::Repetition(it) => places(&it.sub).saturating_mul(count(it)),
        HirKind::Alternation(_) => inner.max().unwrap_or(0),
        _ => inner.fold(0, usize::saturating_add).max(1),
    }
}

/// Whether a character that nothing else in it matches tells its rounds apart, as the dot does in
/// `([a-z]{1,63}\.){1,127}`.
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
