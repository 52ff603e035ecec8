//! What a typed or pasted text asks for: the refs in a bounce, or hits that hold its words.

use std::sync::LazyLock;

use regex::Regex;
use regex::bytes::{Regex as Matcher, RegexBuilder};

use super::event::{Event, StoredFinding};
use crate::entry::Entry;
use crate::list::parse_entry;
use crate::verdict::Reference;

/// The longest text that is searched for. No stored text is longer.
const MAX_SEARCH_BYTES: usize = 8192;
const MAX_REFERENCES: usize = 100;
const MAX_TERMS: usize = 8;

/// Matches a reference alone, or as it stands in a reply, in the log, or in a bounce that has
/// wrapped, quoted or encoded the line.
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    let encoded = r"=20|=0[AD]|&nbsp;|&gt;|&#[0-9]+;|</?[a-z][^<>@]*>";
    let gap = format!(r#"(?:[\s=:>"]|[45][0-9]{{2}}[ -](?:[45]\.[0-9.]+ )?|{encoded})+"#);
    let hex = "([0-9a-f]{10})";
    Regex::new(&format!(r"(?i)\bref(?:erence)?{gap}{hex}\b|^\W*{hex}\W*$")).expect("it is valid")
});
static ADDRESS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[\w.+=-]+@[\w-]+(?:\.[\w-]+)+").expect("it is valid"));
/// Recognises a pasted reply or header, of which only the addresses are searched for.
static PASTED: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?:^|\s)[45][0-9]{2}[ -]|<[^<>]+@|mailto:").expect("it is valid")
});

/// Which hits a search wants.
pub enum SearchFilter {
    All,
    References(Vec<Reference>),
    /// A hit must hold every term of one of these.
    Text(Vec<Vec<Term>>),
}

pub struct Term {
    matcher: Matcher,
    /// Whether the term is an address. One must match from its start, so that `ann@example.org`
    /// does not find `joann@example.org`.
    is_address: bool,
}

/// The entry that a text spells, such as an address in any of its forms, and its usual spelling.
pub fn entry_in(text: &str) -> Option<(Entry<'static>, String)> {
    let entry = (text.len() <= MAX_SEARCH_BYTES).then(|| parse_entry(text).ok())??;
    let spelling = format!("{}{}", entry.head(), entry.conditions);
    Some((entry, spelling))
}

/// The distinct references in a text. Quoted-printable may have broken a line anywhere.
pub fn references_in(text: &str) -> Vec<Reference> {
    let text = text.replace("=\r\n", "").replace("=\n", "");
    let found = REFERENCE.captures_iter(&text).take(MAX_REFERENCES);
    let mut all: Vec<Reference> =
        found.filter_map(|it| it.extract::<1>().1[0].parse().ok()).collect();
    all.sort_unstable_by_key(|it| it.0);
    all.dedup();
    all
}

/// The addresses of a pasted text, or the words of a typed one.
fn terms_in(text: &str) -> Vec<&str> {
    let mut terms: Vec<_> = match PASTED.is_match(text) {
        true => ADDRESS.find_iter(text).map(|found| found.as_str()).collect(),
        false => text.split_whitespace().collect(),
    };
    terms.sort_unstable();
    terms.dedup();
    terms
}

impl Term {
    fn new(text: &str) -> Option<Self> {
        let build = || RegexBuilder::new(&regex::escape(text)).case_insensitive(true).build().ok();
        Some(Self {
            matcher: (text.len() <= MAX_SEARCH_BYTES).then(build)??,
            is_address: ADDRESS.find(text).is_some_and(|found| found.len() == text.len()),
        })
    }

    fn is_in(&self, text: &str) -> bool {
        let is_of_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte);
        let bytes = text.as_bytes();
        (self.matcher.find_iter(bytes)).any(|found| {
            !(self.is_address && bytes[..found.start()].last().is_some_and(is_of_name))
        })
    }
}

impl SearchFilter {
    /// The interpretations of a text, in the order to try them. Ten hex digits may be a reference
    /// or a queue id.
    pub fn interpretations(text: &str) -> Vec<Self> {
        let text = text.trim();
        if text.is_empty() {
            return vec![Self::All];
        }
        let (references, entry) = (references_in(text), entry_in(text));
        let bare = text.strip_prefix('<').and_then(|rest| rest.strip_suffix('>'));
        let mut choices = vec![vec![bare.filter(|bare| !bare.is_empty()).unwrap_or(text)]];
        choices.extend(entry.as_ref().map(|(_, spelling)| vec![spelling.as_str()]));
        // A bounce whose ref is not found must not be answered with another mail of its sender.
        if references.is_empty() {
            choices.push(terms_in(text));
        }
        choices.retain(|terms| (1..=MAX_TERMS).contains(&terms.len()));
        choices.dedup();
        let choices: Vec<_> = (choices.into_iter())
            .filter_map(|terms| terms.into_iter().map(Term::new).collect())
            .collect();
        let by_reference = (!references.is_empty()).then_some(Self::References(references));
        by_reference
            .into_iter()
            .chain((!choices.is_empty()).then_some(Self::Text(choices)))
            .collect()
    }

    /// False if the encoded events of a block hold nothing that is wanted.
    pub fn may_be_in(&self, bytes: &[u8]) -> bool {
        let Self::Text(choices) = self else { return true };
        choices.iter().any(|terms| terms.iter().all(|term| term.matcher.is_match(bytes)))
    }

    /// Whether the event would match if it had only these findings.
    pub fn matches(&self, event: &Event, findings: &[StoredFinding]) -> bool {
        let texts = || event.texts().chain(findings.iter().flat_map(StoredFinding::texts));
        let holds = |term: &Term| texts().any(|text| term.is_in(text));
        match self {
            Self::All => true,
            Self::References(all) => all.contains(&event.reference),
            Self::Text(choices) => choices.iter().any(|terms| terms.iter().all(holds)),
        }
    }
}
