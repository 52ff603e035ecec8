//! From alias tables to an index. Each line says by its own form whether it is one of
//! virtual(5) or of aliases(5). Tables of mailboxes are read here too.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::sync::LazyLock;

use regex::Regex;

use super::{CompileError, Job, Parsed, RecipientTable, SourceFile, SourceTally};
use crate::address::Key;
use crate::index::{Alias, AliasKind, BuildOptions, Builder, Draft, SkippedLine, Summary};
use crate::list::{MAX_LINE_BYTES, Problem, decompressed};
use crate::text::{decoded, lossy};

/// One piece of a right-hand side. Commas, blanks and `(comments)` part the targets.
static PIECE: LazyLock<Regex> = LazyLock::new(|| {
    let pieces = [
        r"\([^)]*\)",
        r"#.*",
        r#"(?i:[|/]|:[a-z]+:|error:)(?:"[^"]*"|[^,])*"#,
        r#"(?:"[^"]*"\s*|[^\s,"<>@][^,"<>@]*)?<[^>]*>"#,
        r#"(?:"(?:\\.|[^"\\])*"|[^\s,(])+"#,
    ];
    Regex::new(&pieces.join("|")).expect("the regex is valid")
});

impl<'a> Job<'a> {
    pub(super) fn parse_aliases(
        self,
        draft: &'a Draft,
        options: BuildOptions<'a>,
    ) -> Result<Parsed<'a>, CompileError> {
        let builder = Builder::new(draft, options);
        let unwritable = |cause| CompileError::unwritable(draft.folder(), cause);
        let (mut feeder, mut summary) = (builder.feeder(), Summary::default());
        let mut tallies = Vec::new();
        let has_mailboxes = self.options.recipients == Some(RecipientTable::Mailboxes);
        let row = if has_mailboxes { mailbox_row } else { alias_row };
        for (source, file) in (0..).zip(self.sources) {
            let (mut tally, mut first_problem) = (SourceTally::default(), None);
            for_each_line(file, self.length_of(source as usize), |line, text| match row(text) {
                Ok((key, kind, targets)) => {
                    tally.has_entry = true;
                    let alias = Alias { key, kind, targets: targets.into(), source, line };
                    feeder.add(&alias.into_record()).map_err(unwritable)
                }
                Err(cause) => {
                    let text =
                        Problem::excerpt(if has_mailboxes { split_name(text).0 } else { text });
                    first_problem.get_or_insert_with(|| format!("Line {line}: {text:?}: {cause}"));
                    let skipped = SkippedLine { source: file.name.clone(), line, text };
                    tally.problems.add(cause, skipped);
                    Ok(())
                }
            })?;
            if let Some(first_problem) = first_problem.filter(|_| !tally.has_entry) {
                return Err(CompileError::NoAlias { name: file.name.clone(), first_problem });
            }
            summary.sources.push(file.name.clone());
            tallies.push(tally);
        }
        feeder.finish().map_err(unwritable)?;
        (summary.origin, summary.problems) = (self.origin, SourceTally::problems_of(&tallies));
        Ok(Parsed { summary, tallies, builder, draft, progress: self.progress })
    }
}

/// Shows each line with the indented ones that continue it, and its number.
fn for_each_line(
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

/// The first word, up to a blank or a colon, and the rest.
fn split_name(line: &str) -> (&str, &str) {
    let mut is_quoted = false;
    let ends_name = |c: char| {
        is_quoted ^= c == '"';
        !is_quoted && (c == ':' || c.is_whitespace())
    };
    line.split_at(line.find(ends_name).unwrap_or(line.len()))
}

fn key_of(name: &str) -> Result<Key<'static>, String> {
    match name.strip_prefix('@') {
        Some(domain) => Key::domain(domain).map(Key::into_owned).map_err(|it| it.to_string()),
        None => address(name),
    }
}

/// The rest of the line, which may hold a password, is neither kept nor shown.
fn mailbox_row(line: &str) -> Result<(Key<'static>, AliasKind, String), String> {
    let key = key_of(split_name(line).0)?;
    let itself = key.to_string();
    Ok((key, AliasKind::Virtual, itself))
}

fn alias_row(line: &str) -> Result<(Key<'static>, AliasKind, String), String> {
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
    let pieces = PIECE.find_iter(rest).map(|piece| piece.as_str());
    let pieces = pieces.filter(|piece| !piece.starts_with(['#', '(']));
    let targets: Vec<_> = pieces.take(Alias::MAX_MAILBOXES + 1).map(target).collect();
    match targets.len() {
        0 => Err("it leads nowhere; write `alias@domain mailbox@domain` or `alias: user`".into()),
        1..=Alias::MAX_MAILBOXES => Ok((key, kind, targets.join("\n"))),
        _ => Ok((key, kind, Alias::ELSEWHERE.into())),
    }
}

/// `user@domain`, or `user@` for a bare name.
fn address(text: &str) -> Result<Key<'static>, String> {
    let at = if text.contains('@') && !text.ends_with('"') { "" } else { "@" };
    Key::parse(&[text, at].concat()).map(Key::into_owned).map_err(|error| error.to_string())
}

/// What is no address still gets the mail, so it must not simply be left out.
fn target(piece: &str) -> String {
    let in_brackets = piece.strip_suffix('>').and_then(|rest| rest.rsplit_once('<'));
    let text = in_brackets.map_or(piece, |(_, inside)| inside.trim());
    let known = if piece.trim_start_matches('"').starts_with(['|', '/', ':']) {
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
