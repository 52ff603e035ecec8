//! Parsing alias tables. Each line says by its own form whether it is one of
//! virtual(5) or of aliases(5). Tables of mailboxes are read here too.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::sync::LazyLock;

use regex::Regex;

use super::{CompileError, SourceFile};
use crate::address::Key;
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

/// Visits each logical line (a line with the indented ones that continue it) and its number.
pub fn for_each_line(
    file: &SourceFile,
    length: u64,
    mut each: impl FnMut(u64, &str) -> Result<(), CompileError>,
) -> Result<(), CompileError> {
    let unreadable = |cause| CompileError::unreadable(file, cause);
    let input = File::open(&file.path).and_then(|file| decompressed(Box::new(file.take(length))));
    let mut input = BufReader::new(decoded(input.map_err(unreadable)?.0));
    let (mut bytes, mut open, mut start) = (Vec::new(), String::new(), 0);
    for number in 1.. {
        bytes.clear();
        let mut limited = input.by_ref().take(MAX_LINE_BYTES as u64);
        if limited.read_until(b'\n', &mut bytes).map_err(unreadable)? == 0 {
            break;
        } else if bytes.contains(&0) {
            let cause = "it is not text; name the file from which postmap or newaliases makes it";
            return Err(unreadable(io::Error::other(cause)));
        }
        let raw = lossy(&bytes);
        let line = raw.trim();
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        if open.is_empty() || !raw.starts_with([' ', '\t']) {
            if !open.is_empty() {
                each(start, &open)?;
            }
            open.clear();
            start = number;
        } else {
            open.push('\n');
        }
        open += line;
        if open.len().max(bytes.len()) >= MAX_LINE_BYTES {
            let cause =
                format!("line {start} is longer than {} MiB; split it", MAX_LINE_BYTES >> 20);
            return Err(unreadable(io::Error::other(cause)));
        }
    }
    if open.is_empty() { Ok(()) } else { each(start, &open) }
}

/// Splits a line after its first word, which ends at a blank or a colon.
pub fn split_name(line: &str) -> (&str, &str) {
    let mut is_quoted = false;
    let ends_name = |c: char| {
        is_quoted ^= c == '"';
        !is_quoted && (c == ':' || c.is_whitespace())
    };
    line.split_at(line.find(ends_name).unwrap_or(line.len()))
}

/// Parses a left-hand side: `@domain`, an address or a bare name.
fn key_of(name: &str) -> Result<Key<'static>, String> {
    match name.strip_prefix('@') {
        Some(domain) => Key::domain(domain).map(Key::into_owned).map_err(|it| it.to_string()),
        None => address(name),
    }
}

/// Parses a line of a mailbox table as an alias of itself. The rest of the line may hold a
/// password, so it is neither kept nor shown.
pub fn mailbox_row(line: &str) -> Result<(Key<'static>, AliasKind, String), String> {
    let key = key_of(split_name(line).0)?;
    let itself = key.to_string();
    Ok((key, AliasKind::Virtual, itself))
}

/// Parses a line of an alias table into its key, kind and targets.
pub fn alias_row(line: &str) -> Result<(Key<'static>, AliasKind, String), String> {
    if line.starts_with(['/', '!']) {
        return Err(
            "a regexp or pcre table cannot serve as aliases; write its addresses out".into()
        );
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
        0 => Err("it leads nowhere; write `alias@domain mailbox@domain` or `alias: user`".into()),
        1..=Alias::MAX_MAILBOXES => Ok((key, kind, targets.join("\n"))),
        _ => Ok((key, kind, Alias::ELSEWHERE.into())),
    }
}

/// Parses `user@domain`, or a bare name as `user@`.
fn address(text: &str) -> Result<Key<'static>, String> {
    let at = if text.contains('@') && !text.ends_with('"') { "" } else { "@" };
    Key::parse(&[text, at].concat()).map(Key::into_owned).map_err(|error| error.to_string())
}

/// Gives a target its stored form. One that is no address still gets the mail, so it becomes
/// [`Alias::ELSEWHERE`] and is not left out.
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
