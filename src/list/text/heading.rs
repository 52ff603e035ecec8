//! Headings of YAML, Markdown and INI files. They are not read, so a file is refused if one of them
//! changes what the lines under it mean.

use super::is_text_list;
use crate::entry::Effect;
use crate::list::columns::{Meaning, allow_or_block, meaning};
use crate::list::words::trim;
use crate::list::{FileError, Problem, ReadOptions, sender};

/// The most words in a heading. More are a sentence, in which one word tells little.
const MAX_WORDS: usize = 3;
const EXCEPTION_STARTS: [&str; 4] = ["except", "exclu", "ignor", "unblock"];

/// What a heading says about the lines under it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Section {
    Allowed,
    Blocked,
    Exceptions,
    /// The heading says that the lines are recipients, or names the recipient that they are for.
    Recipients,
    Unknown,
}

impl Section {
    fn of(heading: &str) -> Self {
        let heading = heading.to_ascii_lowercase();
        let words = heading.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        let words: Vec<_> = words.take(MAX_WORDS + 1).collect();
        let words = if words.len() > MAX_WORDS { &[][..] } else { &words };
        let is_exception = |word: &&str| EXCEPTION_STARTS.iter().any(|it| word.starts_with(it));
        let is_owner = heading.strip_suffix(':').and_then(sender::parse_full).is_some();
        let named =
            words.iter().filter(|word| word.contains("list")).find_map(|word| allow_or_block(word));
        match allow_or_block(&heading).or(named) {
            _ if is_owner || meaning(&heading) == Meaning::Recipient => Self::Recipients,
            _ if words.iter().any(is_exception) => Self::Exceptions,
            Some(Effect::Allow) => Self::Allowed,
            Some(_) => Self::Blocked,
            None => Self::Unknown,
        }
    }

    fn suits(self, is_allow_list: bool) -> bool {
        self == Self::Unknown || self == if is_allow_list { Self::Allowed } else { Self::Blocked }
    }
}

fn is_key(key: &str) -> bool {
    key.chars().all(|c| c.is_alphabetic() || c == '_' || c == '-')
}

/// Whether the line is a YAML key that may be passed over in silence.
pub fn is_harmless(line: &str, is_allow_list: bool) -> bool {
    line == "---"
        || line.strip_suffix(':').is_some_and(is_key) && Section::of(line).suits(is_allow_list)
}

/// Whether a line is a heading whatever follows it, as `Allowed:`, `[allowed]` and `Whitelist` are.
fn stands_out(line: &str) -> bool {
    let marked = line.strip_suffix(':').or_else(|| line.strip_prefix('[')?.strip_suffix(']'));
    marked.map_or(line.ends_with("list") && is_key(line), |name| name.split(' ').all(is_key))
}

/// Refuses a file with a heading that changes what the lines under it mean.
pub fn refuse_sections(head: &str, options: &ReadOptions) -> Result<(), FileError> {
    let lines = head.lines().filter(|line| !trim(line).is_empty());
    let is_bullet = |line: &str| line.starts_with("- ") || line.starts_with("* ");
    let headings = lines.clone().zip(lines.skip(1)).filter_map(|(raw, next)| {
        let line = trim(raw);
        // An indented line may be the end of a reply.
        let is_alone = raw.starts_with(line) && !is_text_list(options.fields) && stands_out(line);
        let has_bullets = is_bullet(trim(next)) && (line.ends_with(':') || line.starts_with('#'));
        (!is_bullet(line) && (is_alone || has_bullets)).then(|| (line, Section::of(line)))
    });
    let headings: Vec<_> = headings.collect();
    // Beside a heading that allows, any other may block.
    let is_mixed = headings.iter().any(|it| it.1 != Section::Allowed);
    let is_misread = |section: Section| {
        !section.suits(options.is_allow_list) || is_mixed && section == Section::Allowed
    };
    match headings.into_iter().find(|it| is_misread(it.1)) {
        Some((line, Section::Recipients)) => Err(FileError::OwnerHeading(Problem::excerpt(line))),
        Some((line, _)) => Err(FileError::Sections(Problem::excerpt(line))),
        None => Ok(()),
    }
}
