//! The literals without which a pattern cannot match.

use regex_syntax::hir::{Class, Hir, HirKind, Look};

use super::mode::{Folded, Mode};

/// Folded texts, of which whatever matches holds at least one.
pub type Clause = Vec<Vec<u8>>;

/// Stand for the two ends of a text, since a folded text has no capitals.
pub const START: u8 = b'A';
pub const END: u8 = b'Z';

/// A longer literal is no rarer in practice, and makes the prefilter bigger.
pub const LONGEST: usize = 40;
/// How many spellings a run of small choices such as `[sz]` may multiply to.
const MOST_SPELLINGS: usize = 8;

enum Known {
    /// Every match is one of these.
    Exactly(Clause),
    Holds(Vec<Clause>),
}

/// Clauses that every match fulfils, each of them.
pub fn required(hir: &Hir, mode: Mode) -> Vec<Clause> {
    clauses(analyse(hir, mode))
}

fn clauses(known: Known) -> Vec<Clause> {
    match known {
        Known::Exactly(texts) if texts.iter().any(|text| is_everywhere(text)) => Vec::new(),
        Known::Exactly(mut texts) => {
            texts.iter_mut().for_each(|text| text.truncate(LONGEST));
            vec![texts]
        }
        Known::Holds(clauses) => clauses,
    }
}

fn is_everywhere(text: &[u8]) -> bool {
    matches!(text, [] | [START] | [END])
}

fn analyse(hir: &Hir, mode: Mode) -> Known {
    let nothing = Known::Holds(Vec::new());
    match hir.kind() {
        HirKind::Look(Look::Start) => Known::Exactly(vec![vec![START]]),
        HirKind::Look(Look::End) => Known::Exactly(vec![vec![END]]),
        HirKind::Empty | HirKind::Look(_) => Known::Exactly(vec![Vec::new()]),
        HirKind::Literal(literal) => Known::Exactly(vec![folded(&literal.0, mode)]),
        HirKind::Class(Class::Unicode(class)) => {
            let letters = class.iter().flat_map(|range| range.start()..=range.end());
            few(letters.map(|c| folded(c.encode_utf8(&mut [0; 4]).as_bytes(), mode)))
        }
        HirKind::Class(Class::Bytes(class)) => {
            let bytes = class.iter().flat_map(|range| range.start()..=range.end());
            few(bytes.map(|byte| folded(&[byte], mode)))
        }
        HirKind::Capture(capture) => analyse(&capture.sub, mode),
        HirKind::Repetition(repetition) => match (repetition.min, analyse(&repetition.sub, mode)) {
            (0, Known::Exactly(mut texts)) if repetition.max == Some(1) => {
                texts.push(Vec::new());
                Known::Exactly(texts)
            }
            (0, _) => nothing,
            (_, once) => Known::Holds(clauses(once)),
        },
        HirKind::Concat(parts) => sequence(parts, mode),
        HirKind::Alternation(parts) => choice(parts, mode).unwrap_or(nothing),
    }
}

fn folded(text: &[u8], mode: Mode) -> Vec<u8> {
    let mut folded = Folded::new();
    mode.fold(text, &mut folded);
    folded.to_vec()
}

fn few(letters: impl Iterator<Item = Vec<u8>>) -> Known {
    let mut texts = Vec::new();
    for letter in letters {
        if !texts.contains(&letter) {
            texts.push(letter);
        }
        if texts.len() > MOST_SPELLINGS {
            return Known::Holds(Vec::new());
        }
    }
    Known::Exactly(texts)
}

fn sequence(parts: &[Hir], mode: Mode) -> Known {
    let mut found = Vec::new();
    let mut run = vec![Vec::new()];
    let mut is_whole = true;
    for part in parts {
        let next = match analyse(part, mode) {
            Known::Exactly(texts) => match joined(&run, &texts) {
                Some(longer) => {
                    run = longer;
                    continue;
                }
                None => texts,
            },
            Known::Holds(inner) => {
                found.extend(inner);
                vec![Vec::new()]
            }
        };
        found.extend(clauses(Known::Exactly(std::mem::replace(&mut run, next))));
        is_whole = false;
    }
    if is_whole {
        return Known::Exactly(run);
    }
    found.extend(clauses(Known::Exactly(run)));
    Known::Holds(found)
}

fn joined(heads: &Clause, tails: &Clause) -> Option<Clause> {
    let most = MOST_SPELLINGS.max(heads.len()).max(tails.len());
    let longest = |texts: &Clause| texts.iter().map(Vec::len).max().unwrap_or(0);
    if heads.len() * tails.len() > most || longest(heads) + longest(tails) > LONGEST {
        return None;
    }
    Some(heads.iter().flat_map(|head| tails.iter().map(|tail| join(head, tail))).collect())
}

/// Keeps `START` and `END` out of the middle, where `^^` or `$^` would put them.
fn join(head: &[u8], tail: &[u8]) -> Vec<u8> {
    if head.is_empty() || tail.is_empty() {
        return [head, tail].concat();
    }
    let head = head.strip_suffix(&[END]).unwrap_or(head);
    [head, tail.strip_prefix(&[START]).unwrap_or(tail)].concat()
}

fn choice(parts: &[Hir], mode: Mode) -> Option<Known> {
    let mut all = Vec::new();
    let mut is_exact = true;
    for part in parts {
        match analyse(part, mode) {
            Known::Exactly(texts) => all.extend(texts),
            Known::Holds(inner) => {
                is_exact = false;
                all.extend(rarest(&inner)?.iter().cloned());
            }
        }
    }
    let known = Known::Exactly(all);
    Some(if is_exact { known } else { Known::Holds(clauses(known)) })
}

fn rarest(clauses: &[Clause]) -> Option<&Clause> {
    let weighed = clauses.iter().map(|texts| (texts, texts.iter().map(|it| frequency(it)).sum()));
    weighed.min_by(|a: &(_, f64), b| a.1.total_cmp(&b.1)).map(|(texts, _)| texts)
}

/// A guess at the share of addresses and header lines that hold `text`. It affects speed only.
pub fn frequency(text: &[u8]) -> f64 {
    const COMMON: &[u8] = b"@gmail.comZ@googlemail.comZ@yahoo.comZ@hotmail.comZ@outlook.comZ\
        .netZ.orgZ.co.ukZ.deZAinfo@Anoreply@Ano-reply@Anewsletter@Abounces@mail.@email.\
        Areceived: from Asubject: Afrom: Ato: Acontent-type: ";
    let by_chance = 25.0 * 0.07_f64.powi(text.len().min(LONGEST) as i32);
    let is_common = memchr::memmem::find(COMMON, text).is_some();
    if is_common { by_chance.max(0.2) } else { by_chance }
}
