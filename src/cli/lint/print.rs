//! The result of `lint`, as text and as JSON.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;

use crate::compile::lint::{Finding, Group, Kind, Line, Report};
use crate::config::{LIVE_LIST, ListSettings, Source};
use crate::index::Layered;

#[derive(Serialize)]
pub struct LintResult {
    settings: Option<PathBuf>,
    lists: Vec<ListSummary>,
    /// The first few findings of each cause.
    findings: Vec<ShownFinding>,
    causes: Vec<CauseCount>,
    /// Findings on live entries that were added with `--force`. They do not count towards `total`.
    acknowledged: Vec<ShownFinding>,
    pub total: u64,
    /// Why some lists cannot be loaded.
    pub errors: Vec<String>,
}

#[derive(Serialize)]
pub struct ListSummary {
    name: Arc<str>,
    /// The number of entries. `None` for a feed that has never loaded.
    entries: Option<u64>,
    /// Lines that are left out and are no findings, by reason.
    ignored: BTreeMap<String, u64>,
    /// The files of the list's directory that are not read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    left_out: Vec<String>,
}

#[derive(Clone, Serialize)]
struct Cause {
    kind: Kind,
    cause: String,
    fix: String,
}

#[derive(Serialize)]
struct ShownFinding {
    #[serde(flatten)]
    finding: Finding,
    #[serde(flatten)]
    cause: Cause,
}

#[derive(Serialize)]
struct CauseCount {
    #[serde(flatten)]
    cause: Cause,
    count: u64,
    shown: u64,
}

impl ListSummary {
    pub fn of_live(entries: u64) -> Self {
        let (ignored, left_out) = Default::default();
        Self { name: LIVE_LIST.into(), entries: Some(entries), ignored, left_out }
    }

    pub fn new(list: &ListSettings, index: Option<&Layered>, ignored: BTreeMap<&str, u64>) -> Self {
        let summary = index.map(Layered::summary);
        let of_feed = summary.filter(|_| matches!(list.source, Source::Feed(_)));
        let skipped = of_feed.into_iter().flat_map(|summary| summary.problems.by_cause());
        let ignored = ignored.into_iter().chain(skipped.map(|(cause, lines)| (cause, lines.count)));
        Self {
            name: list.rules.name.clone(),
            entries: summary.map(|summary| summary.entries),
            ignored: ignored.map(|(reason, count)| (reason.to_owned(), count)).collect(),
            left_out: (list.source.path().into_iter().flat_map(crate::list::files_left_out))
                .map(|file| file.to_string_lossy().replace(char::is_control, " "))
                .collect(),
        }
    }
}

/// Splits a report into its findings, sorted by place, and the count of each cause.
fn findings_and_counts(report: Report) -> (Vec<ShownFinding>, Vec<CauseCount>) {
    let (mut findings, mut causes) = (Vec::new(), Vec::new());
    for ((kind, text), Group { count, first }) in report.into_groups() {
        let (cause, fix) = text.split_once("; ").unwrap_or((&text, "correct or remove it"));
        let cause = Cause { kind, cause: cause.into(), fix: fix.into() };
        causes.push(CauseCount { cause: cause.clone(), count, shown: first.len() as u64 });
        findings.extend(
            first.into_iter().map(|finding| ShownFinding { finding, cause: cause.clone() }),
        );
    }
    findings.sort_by(|one, other| one.finding.cmp(&other.finding));
    (findings, causes)
}

/// Formats a finding's place. A finding about a whole file has no text, and a live entry has no
/// line number.
fn place(Line { file, line, text }: &Line) -> String {
    match line {
        0 if text.is_empty() => file.to_string(),
        0 => format!("{file}: `{text}`"),
        _ if text.is_empty() => format!("{file}:{line}"),
        _ => format!("{file}:{line}: `{text}`"),
    }
}

impl LintResult {
    pub fn new(
        settings: Option<PathBuf>,
        lists: Vec<ListSummary>,
        report: Report,
        acknowledged: Report,
        errors: Vec<String>,
    ) -> Self {
        let ((findings, causes), (acknowledged, _)) =
            (findings_and_counts(report), findings_and_counts(acknowledged));
        let total = causes.iter().map(|counted| counted.count).sum();
        Self { settings, lists, findings, causes, acknowledged, total, errors }
    }

    fn write_total(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut by_kind = BTreeMap::<Kind, u64>::new();
        for CauseCount { cause, count, .. } in &self.causes {
            *by_kind.entry(cause.kind).or_default() += count;
        }
        let counts: Vec<_> =
            by_kind.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
        match &self.settings {
            _ if self.total > 0 => writeln!(f, "found: {}", counts.join(", ")),
            _ if !self.errors.is_empty() => Ok(()),
            _ if !self.acknowledged.is_empty() => writeln!(f, "nothing else found"),
            Some(file) => writeln!(f, "nothing found in {} or its lists", file.display()),
            None => writeln!(f, "nothing found"),
        }
    }
}

impl fmt::Display for LintResult {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for ShownFinding { finding: Finding { at, other }, cause } in &self.findings {
            writeln!(f, "{}: {cause}", place(at))?;
            other.iter().try_for_each(|other| writeln!(f, "    see {}", place(other)))?;
        }
        for ShownFinding { finding, cause: Cause { kind, cause, .. } } in &self.acknowledged {
            writeln!(f, "{}: {kind}, but acknowledged: {cause}", place(&finding.at))?;
        }
        for CauseCount { cause, count, shown } in self.causes.iter().filter(|c| c.count > c.shown) {
            writeln!(f, "and {} more (--all shows them): {cause}", count - shown)?;
        }
        for ListSummary { name, entries, ignored, left_out } in &self.lists {
            match entries {
                Some(1) => writeln!(f, "list {name}: 1 entry")?,
                Some(count) => writeln!(f, "list {name}: {count} entries")?,
                None => writeln!(f, "list {name}: the daemon has not fetched this feed yet")?,
            }
            ignored
                .iter()
                .try_for_each(|(why, count)| writeln!(f, "    {count} ignored: {why}"))?;
            for file in left_out {
                writeln!(
                    f,
                    "    {file} is left out, as a backup or no list; rename it to load it"
                )?;
            }
        }
        self.write_total(f)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}; {}", self.kind, self.cause, self.fix)
    }
}
