//! Globs, folded as addresses and host names are. They need no automaton.

use super::limits::Budget;
use super::mode::{Folded, Mode, unicode_domain};
use super::prefilter::{Clause, END, MAX_LITERAL_BYTES, START};
use crate::address::{canonical_domain, fold_case};
use crate::entry::Field;
use crate::wait::WouldBlock;

const WILDCARDS: [char; 2] = ['*', '?'];

#[derive(Debug)]
pub struct Glob {
    text: Box<str>,
    has_question_mark: bool,
}

impl Glob {
    /// Folds a glob. For a mailbox at Gmail, it returns the other spellings too.
    pub fn spellings(field: Field, source: &str) -> Vec<Self> {
        let folded = fold_case(source);
        let texts = match folded.rsplit_once('@') {
            None if field == Field::Sender => vec![folded.into_owned()],
            None => vec![fold_domain(&folded)],
            Some((local, domain)) => match fold_domain(domain).as_str() {
                "gmail.com" | "googlemail.com" => at_gmail(local),
                domain => vec![format!("{local}@{domain}")],
            },
        };
        let glob = |text: String| Self { has_question_mark: text.contains('?'), text: text.into() };
        texts.into_iter().map(glob).collect()
    }

    /// The literals that every match holds: the texts between the wildcards.
    pub fn required(&self) -> Vec<Clause> {
        let mut whole = Folded::from_slice(&[START]);
        Mode::Address.fold(self.text.as_bytes(), &mut whole);
        whole.push(END);
        let pieces = whole.split(|&byte| WILDCARDS.contains(&byte.into()));
        let pieces = pieces.filter(|piece| !matches!(piece, [] | [START] | [END]));
        pieces.map(|piece| vec![piece[..piece.len().min(MAX_LITERAL_BYTES)].to_vec()]).collect()
    }

    pub fn matches(&self, text: &str, budget: &mut Budget) -> Result<bool, WouldBlock> {
        let tries = if self.has_question_mark { text.len() } else { 1 };
        budget.spend(8 + (text.len() + self.text.len().saturating_mul(tries)) / 4)?;
        Ok(self.find(text).is_some())
    }

    /// Matches the whole text. Each piece between two stars takes its first occurrence, so there is
    /// no backtracking.
    fn find(&self, text: &str) -> Option<()> {
        let mut pieces = self.text.split('*');
        let mut rest = strip_piece(text, pieces.next()?)?;
        let Some(last) = pieces.next_back() else { return rest.is_empty().then_some(()) };
        let mut chars = rest.chars();
        let fits = |wanted| chars.next_back().is_some_and(|c| c == wanted || wanted == '?');
        last.chars().rev().all(fits).then_some(())?;
        rest = chars.as_str();
        for piece in pieces.filter(|piece| !piece.is_empty()) {
            rest = if self.has_question_mark {
                rest.char_indices().find_map(|(at, _)| strip_piece(&rest[at..], piece))?
            } else {
                rest.split_once(piece)?.1
            };
        }
        Some(())
    }
}

/// Removes a piece of a glob, in which `?` is any character, from the start of the text.
fn strip_piece<'a>(text: &'a str, piece: &str) -> Option<&'a str> {
    let mut chars = text.chars();
    let fits = |wanted| chars.next().is_some_and(|c| c == wanted || wanted == '?');
    piece.chars().all(fits).then_some(chars.as_str())
}

/// Folds the domain of a glob. Part of a label has no punycode, so a domain with any Unicode is
/// matched in Unicode.
fn fold_domain(domain: &str) -> String {
    // Keep a final dot after a wildcard: in `*@*.` it is all that stops the glob from matching
    // everyone.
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

/// The spellings of a glob at Gmail, which has two domains and ignores dots. A dot beside a
/// wildcard stays: `*.*.*@gmail.com` must not become every Gmail user.
fn at_gmail(local: &str) -> Vec<String> {
    let asks_for_dots = ["*.", ".*", "?.", ".?"].iter().any(|pair| local.contains(pair));
    let mut texts = vec![format!("{local}@gmail.com"), format!("{local}@googlemail.com")];
    if local.contains('.') && !asks_for_dots {
        texts.push(format!("{}@gmail.com", local.replace('.', "")));
    }
    texts
}
