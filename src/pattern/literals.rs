//! The literals without which a pattern cannot match.

use regex_syntax::hir::{Class, Hir, HirKind};

/// Texts of which every match holds at least one.
pub type Clause = Vec<Vec<u8>>;

/// A longer literal is no rarer in practice, and makes the prefilter bigger.
const LONGEST: usize = 40;
/// How many spellings a run of small choices such as `[sz]` may multiply to.
const MOST_SPELLINGS: usize = 8;

enum Known {
    /// Every match is one of these.
    Exactly(Clause),
    Holds(Vec<Clause>),
}

/// Clauses that every match fulfils, each of them.
pub fn required(hir: &Hir) -> Vec<Clause> {
    clauses(analyse(hir))
}

fn clauses(known: Known) -> Vec<Clause> {
    match known {
        Known::Exactly(texts) if texts.iter().any(Vec::is_empty) => Vec::new(),
        Known::Exactly(mut texts) => {
            texts.iter_mut().for_each(|text| text.truncate(LONGEST));
            vec![texts]
        }
        Known::Holds(clauses) => clauses,
    }
}

fn analyse(hir: &Hir) -> Known {
    let nothing = Known::Holds(Vec::new());
    match hir.kind() {
        HirKind::Empty | HirKind::Look(_) => Known::Exactly(vec![Vec::new()]),
        HirKind::Literal(literal) => Known::Exactly(vec![literal.0.to_vec()]),
        HirKind::Class(Class::Unicode(class)) => {
            let letters = || class.iter().flat_map(|range| range.start()..=range.end());
            match letters().nth(MOST_SPELLINGS) {
                None => Known::Exactly(letters().map(|c| c.to_string().into()).collect()),
                Some(_) => nothing,
            }
        }
        HirKind::Class(Class::Bytes(_)) => nothing,
        HirKind::Capture(capture) => analyse(&capture.sub),
        HirKind::Repetition(repetition) => match (repetition.min, analyse(&repetition.sub)) {
            (0, Known::Exactly(mut texts)) if repetition.max == Some(1) => {
                texts.push(Vec::new());
                Known::Exactly(texts)
            }
            (0, _) => nothing,
            (_, once) => Known::Holds(clauses(once)),
        },
        HirKind::Concat(parts) => sequence(parts),
        HirKind::Alternation(parts) => choice(parts).unwrap_or(nothing),
    }
}

fn sequence(parts: &[Hir]) -> Known {
    let mut found = Vec::new();
    let mut run = vec![Vec::new()];
    let mut is_whole = true;
    for part in parts {
        let next = match analyse(part) {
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
    let pairs = heads.iter().flat_map(|head| tails.iter().map(move |tail| [&head[..], tail]));
    Some(pairs.map(|pair| pair.concat()).collect())
}

fn choice(parts: &[Hir]) -> Option<Known> {
    let mut all = Vec::new();
    let mut is_exact = true;
    for part in parts {
        match analyse(part) {
            Known::Exactly(texts) => all.extend(texts),
            Known::Holds(inner) => {
                is_exact = false;
                all.extend(rarest(&inner, frequency)?.0.iter().cloned());
            }
        }
    }
    let known = Known::Exactly(all);
    Some(if is_exact { known } else { Known::Holds(clauses(known)) })
}

/// The clause whose texts have the least weight in sum, and that sum.
pub fn rarest(clauses: &[Clause], weight: impl Fn(&[u8]) -> f64) -> Option<(&Clause, f64)> {
    let weighed = clauses.iter().map(|texts| (texts, texts.iter().map(|text| weight(text)).sum()));
    weighed.min_by(|a: &(_, f64), b| a.1.total_cmp(&b.1))
}

/// A guess at the share of addresses that hold `text`. It affects speed only.
pub fn frequency(text: &[u8]) -> f64 {
    const COMMON: &[u8] = b"@gmail.com @googlemail.com @yahoo.com @hotmail.com @outlook.com \
        .net .org .co.uk .de info@ noreply@ no-reply@ newsletter@ bounces @mail. @email.";
    let by_chance = 25.0 * 0.07_f64.powi(text.len().min(LONGEST) as i32);
    let is_common = text.is_empty() || COMMON.windows(text.len()).any(|part| part == text);
    if is_common { by_chance.max(0.2) } else { by_chance }
}
