//! Globs, folded as addresses are.

use regex_syntax::hir::{Dot, Hir, Look, Repetition};

use super::syntax::unicode_domain;
use crate::address::{canonical_domain, fold_case};

const WILDCARDS: [char; 2] = ['*', '?'];

pub fn translate(glob: &str) -> Hir {
    let folded = fold_case(glob);
    let Some((local, domain)) = folded.rsplit_once('@') else {
        return whole(&folded);
    };
    let written = whole(&format!("{local}@{}", fold_domain(domain)));
    match gmail_local(local, domain.trim_end_matches('.')) {
        Some(local) => Hir::alternation(vec![written, whole(&format!("{local}@gmail.com"))]),
        None => written,
    }
}

/// Part of a label has no punycode, so a domain with any Unicode is matched in Unicode.
fn fold_domain(domain: &str) -> String {
    // In `*@*.` the dot is all that keeps the glob from matching everyone.
    let trimmed = domain.strip_suffix('.').filter(|rest| !rest.ends_with(WILDCARDS));
    let domain = trimmed.unwrap_or(domain);
    if domain.is_ascii() {
        return domain.to_owned();
    }
    let labels = domain.split('.').map(|label| {
        if label.contains(WILDCARDS) { label.into() } else { canonical_domain(label) }
    });
    unicode_domain(&labels.collect::<Vec<_>>().join("."))
}

/// The local part as it stands in Gmail's canonical form, if that differs. A dot beside a
/// wildcard is meant as a dot: `*.*.*@gmail.com` must not become every Gmail user.
fn gmail_local(local: &str, domain: &str) -> Option<String> {
    let differs = domain == "googlemail.com" || (domain == "gmail.com" && local.contains('.'));
    let asks_for_dots = || ["*.", ".*", "?.", ".?"].iter().any(|pair| local.contains(pair));
    (differs && !asks_for_dots()).then(|| local.replace('.', ""))
}

fn whole(glob: &str) -> Hir {
    let any = || Hir::dot(Dot::AnyChar);
    let mut parts = vec![Hir::look(Look::Start)];
    for piece in glob.split_inclusive(WILDCARDS) {
        parts.push(Hir::literal(piece.trim_end_matches(WILDCARDS).as_bytes()));
        if piece.ends_with('?') {
            parts.push(any());
        } else if piece.ends_with('*') {
            let sub = Box::new(any());
            parts.push(Hir::repetition(Repetition { min: 0, max: None, greedy: true, sub }));
        }
    }
    parts.push(Hir::look(Look::End));
    Hir::concat(parts)
}
