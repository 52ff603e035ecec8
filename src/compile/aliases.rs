//! Parsing tables of aliases and of mailboxes. The form of each line tells whether it is from
//! virtual(5) or from aliases(5).

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::sync::LazyLock;

use regex::Regex;

use super::{CompileError, SourceFile};
use crate::address::{Key, KeyError};
use crate::index::{Alias, AliasKind};
use crate::list::{MAX_LINE_BYTES, decompressed};
use crate::text::{decoded, lossy};

/// Matches one target or comment on a right-hand side. Commas, blanks and `(comments)` separate the
/// targets.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let tokens = [
        r"\([^)]*\)",
        r"#.*",
        r#"(?i:[|/]|:[a-z]+:|error:)(?:"[^"]*"|[^,])*"#,
        r#"(?:"[^"]*"\s*|[^\s,"<>@][^,"<>@]*)?<[^>]*>"#,
        r#"(?:"(?:\\.|[^"\\])*"|[^\s,(])+"#,
    ];
    Regex::new(&tokens.join("|")).expect("the regex is valid")
});

/// A parsed line: the key, the kind of table, and the targets as in [`Alias::targets`].
type AliasRow = (Key<'static>, AliasKind, String);

/// Why a line of an alias or mailbox table cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum AliasError {
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error("a regexp or pcre table cannot serve as aliases; write its addresses out")]
    Regex,
    #[error("it leads nowhere; write `alias@domain mailbox@domain` or `alias: user`")]
    NoTarget,
}

/// Visits each logical line (a line with the indented ones that continue it) and its number.
pub fn for_each_line(
    file: &SourceFile,
    length: u64,
    mut each: impl FnMut(u64, &str) -> Result<(), CompileError>,
) -> Result<(), CompileError> {
    let unreadable = |cause| CompileError::unreadable(file, cause);
    let too_long = |line| CompileError::LongLine { name: file.name.clone(), line };
    let input = File::open(&file.path).and_then(|file| decompressed(Box::new(file.take(length))));
    let mut input = BufReader::new(decoded(input.map_err(unreadable)?.0));
    let (mut bytes, mut joined, mut start) = (Vec::new(), String::new(), 0);
    for number in 1.. {
        bytes.clear();
        let mut limited = input.by_ref().take(MAX_LINE_BYTES as u64);
        if limited.read_until(b'\n', &mut bytes).map_err(unreadable)? == 0 {
            break;
        } else if bytes.contains(&0) {
            return Err(CompileError::NotText { name: file.name.clone() });
        } else if bytes.len() >= MAX_LINE_BYTES {
            return Err(too_long(number));
        }
        let raw = lossy(&bytes);
        let line = raw.trim();
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        if joined.is_empty() || !raw.starts_with([' ', '\t']) {
            if !joined.is_empty() {
                each(start, &joined)?;
            }
            joined.clear();
            start = number;
        } else {
            joined.push('\n');
        }
        joined += line;
        if joined.len() >= MAX_LINE_BYTES {
            return Err(too_long(start));
        }
    }
    if joined.is_empty() { Ok(()) } else { each(start, &joined) }
}

/// Splits a line after its first word, which ends at a blank or a colon.
fn split_name(line: &str) -> (&str, &str) {
    let mut is_quoted = false;
    let ends_name = |c: char| {
        is_quoted ^= c == '"';
        !is_quoted && (c == ':' || c.is_whitespace())
    };
    line.split_at(line.find(ends_name).unwrap_or(line.len()))
}

/// The start of a mailbox table's line, which is safe to show. Quotes are ignored, since one that is
/// out of place would make the password a part of the name.
pub fn without_password(line: &str) -> &str {
    line.split(|c: char| c.is_whitespace() || ":,;|".contains(c)).next().unwrap_or_default()
}

/// Parses a left-hand side: `@domain`, an address or a bare name.
fn key_of(name: &str) -> Result<Key<'static>, KeyError> {
    match name.strip_prefix('@') {
        Some(domain) => Key::domain(domain).map(Key::into_owned),
        None => address(name),
    }
}

/// Parses a line of a mailbox table as an alias of itself. The rest of the line may hold a
/// password, so it is neither kept nor shown.
pub fn mailbox_row(line: &str) -> Result<AliasRow, AliasError> {
    let key = key_of(split_name(line).0)?;
    let itself = key.to_string();
    Ok((key, AliasKind::Virtual, itself))
}

/// Parses a line of an alias table into its key, kind and targets.
pub fn alias_row(line: &str) -> Result<AliasRow, AliasError> {
    if line.starts_with(['/', '!']) {
        return Err(AliasError::Regex);
    }
    let (name, rest) = split_name(line);
    let (kind, rest) = match rest.trim_start().strip_prefix(':') {
        Some(rest) if !name.contains('@') => (AliasKind::Local, rest),
        other => (AliasKind::Virtual, other.unwrap_or(rest)),
    };
    let key = key_of(name)?;
    let tokens = TOKEN.find_iter(rest).map(|token| token.as_str());
    let tokens = tokens.filter(|token| !token.starts_with(['#', '(']));
    let targets: Vec<_> = tokens.take(Alias::MAX_MAILBOXES + 1).map(target).collect();
    match targets.len() {
        0 => Err(AliasError::NoTarget),
        1..=Alias::MAX_MAILBOXES => Ok((key, kind, targets.join("\n"))),
        _ => Ok((key, kind, Alias::ELSEWHERE.into())),
    }
}

/// Parses `user@domain`, or a bare name as `user@`.
fn address(text: &str) -> Result<Key<'static>, KeyError> {
    let at = if text.contains('@') && !text.ends_with('"') { "" } else { "@" };
    Key::parse(&[text, at].concat()).map(Key::into_owned)
}

/// Converts a target to its stored form. A target that is no address still gets the mail, so it
/// becomes [`Alias::ELSEWHERE`] and is not left out.
fn target(token: &str) -> String {
    let in_brackets = token.strip_suffix('>').and_then(|rest| rest.rsplit_once('<'));
    let text = in_brackets.map_or(token, |(_, inside)| inside.trim());
    let known = if token.trim_start_matches('"').starts_with(['|', '/', ':']) {
        None
    } else if let Some(domain) = text.strip_prefix('@') {
        Key::domain(domain).ok().map(|domain| format!("@{domain}"))
    } else if let Some(user) = text.strip_prefix('\\') {
        address(user).ok().map(|user| format!("\\{user}"))
    } else {
        address(text).ok().map(|key| key.into_text().into_owned())
    };
    known.unwrap_or_else(|| Alias::ELSEWHERE.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rest_of_an_overlong_comment_is_not_read_as_an_alias() {
        let table = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&table, "#".repeat(MAX_LINE_BYTES) + "ann: bob\n").unwrap();
        let file = SourceFile { path: table.path().into(), name: "aliases".into() };
        let read = for_each_line(&file, u64::MAX, |_, line| panic!("{line:?} was read"));
        assert!(matches!(read, Err(CompileError::LongLine { line: 1, .. })));
    }
}
