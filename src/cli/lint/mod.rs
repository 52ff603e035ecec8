//! `bloomgate lint`: reporting unreadable, needless and dangerous lines.

mod allows;
mod overrides;
mod print;
mod regexes;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;

use super::output;
use super::setup::{Setup, stored_live};
use crate::action::Action;
use crate::catalog::{Catalog, CommandOutput, Secrets, has_true_lines};
use crate::cli::entries;
use crate::compile::lint::{Finding, Kind, Line, Reading, Report};
use crate::compile::{CompileError, SourceFile};
use crate::config::{LIVE_LIST, ListSettings, Settings, Source};
use crate::daemon::live::{Danger, is_acknowledged};
use crate::engine::{List, ListKind, ListRules};
use crate::entry::{Conditions, Entry};
use crate::index::{IndexError, Layered, Lookup, Record};
use crate::list::Problem;
use crate::live::{Filter, MemTable, View};
use crate::verdict::Citation;
use print::{LintResult, ListSummary};

const SHOWN_PER_CAUSE: usize = 10;
const NO_RECIPIENT: &str = "its recipient has no domain, so it matches no mail; remove it, and add it with the whole address";

#[derive(clap::Args)]
pub struct Args {
    /// Block lists, or directories of them. With none, the settings, every configured list and the
    /// live entries
    sources: Vec<PathBuf>,
    /// Show every finding, not only the first ten of each cause
    #[arg(long)]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    setup: Setup,
}

/// A list that could be loaded.
struct LintedList {
    list: List,
    records: Records,
}

/// A list's entries, by where they come from.
enum Records {
    Files(Arc<Layered>),
    /// The live entries that are not acknowledged, in the order of their slots.
    Live(Vec<Record<'static>>),
    /// A feed, whose lines are not the user's to correct.
    Feed(Arc<Layered>),
}

impl LintedList {
    fn rules(&self) -> &ListRules {
        self.list.rules()
    }

    fn patterns(&self) -> &[Record<'static>] {
        self.list.table().patterns()
    }

    fn for_each(&self, mut visit: impl FnMut(Record)) -> Result<(), IndexError> {
        match &self.records {
            Records::Files(index) | Records::Feed(index) => index.for_each(|record| {
                visit(record);
                Ok(())
            }),
            Records::Live(records) => {
                records.iter().cloned().for_each(visit);
                Ok(())
            }
        }
    }

    fn line(&self, record: &Record) -> Line {
        cited_line(&self.list.cite(record))
    }
}

/// The line that a citation refers to. A live entry is cited by its list, since it has no file.
fn cited_line(Citation { list, entry, source, line }: &Citation) -> Line {
    let file = if &**list == LIVE_LIST { list } else { source };
    Line { file: file.clone(), line: *line, text: Problem::excerpt(entry) }
}

/// Loads the lists one by one, and collects their findings.
struct Linter<'a> {
    settings: &'a Settings,
    report: Report,
    progress: ProgressBar,
    loaded: Vec<LintedList>,
    summaries: Vec<ListSummary>,
    /// The secrets of each command, with the name under which its lines are cited.
    secrets: Vec<(Arc<str>, Arc<Secrets>)>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut loader = args.setup.loader();
    loader.lists.extend(args.sources.iter().map(|path| (ListKind::Block, path.clone())));
    let settings = loader.load()?;
    let is_whole_site = args.sources.is_empty() && !args.setup.names_lists();
    let view = is_whole_site.then(|| stored_live(&settings.state_dir)).and_then(|view| {
        let warn = |error: &_| eprintln!("bloomgate: live entries are not checked: {error:#}");
        view.inspect_err(warn).ok().flatten()
    });
    ensure!(
        !settings.lists.is_empty() || settings.file.is_some() || view.is_some(),
        "there is nothing to check; name a list, or the settings with --config FILE"
    );
    let shown_per_cause = if args.all { usize::MAX } else { SHOWN_PER_CAUSE };
    let mut linter = Linter {
        settings: &settings,
        report: Report::new(shown_per_cause),
        progress: output::progress_bar(),
        loaded: Vec::new(),
        summaries: Vec::new(),
        secrets: Vec::new(),
    };
    // One broken list does not hide what is wrong with the next.
    let mut errors = Vec::new();
    for list in &settings.lists {
        errors.extend(linter.add(list).with_context(|| format!("list {}", list.rules.name)).err());
    }
    for table in settings.aliases.iter().chain(&settings.mailboxes) {
        let output = table.source.command().map(CommandOutput::of).transpose();
        errors.extend(output.with_context(|| format!("list {}", table.rules.name)).err());
    }
    errors.extend(crate::daemon::check(&settings).err());
    let errors = errors.iter().map(|error| format!("{error:#}")).collect();
    let acknowledged = Report::new(shown_per_cause);
    if let Some(view) = &view {
        let (list, count) = load_live(view, &settings, &linter.report, &acknowledged)?;
        linter.loaded.push(list);
        linter.summaries.extend((count > 0).then(|| ListSummary::of_live(count)));
    }
    overrides::find(&linter.loaded, &settings.site, &linter.report, &linter.progress)?;
    allows::find_unproven(&linter.loaded, &linter.report)?;
    for list in linter.loaded.iter().filter(|list| matches!(list.records, Records::Files(_))) {
        regexes::find_shadowed(list, &linter.report)?;
        regexes::find_allowed(list, &linter.loaded, &linter.report);
    }
    linter.progress.finish_and_clear();
    for (file, secrets) in &linter.secrets {
        linter.report.rewrite(file, |text| secrets.hide_with_labelled(text));
    }

    let outcome = LintResult::new(
        settings.file.clone(),
        linter.summaries,
        linter.report,
        acknowledged,
        errors,
    );
    match args.json {
        true => output::print_json(&outcome)?,
        false => output::print(&outcome)?,
    }
    ensure!(outcome.errors.is_empty(), outcome.errors.join("\nbloomgate: "));
    Ok(super::found(outcome.total > 0))
}

impl Linter<'_> {
    /// Loads a list, and checks each of its lines by itself.
    fn add(&mut self, settings: &ListSettings) -> Result<()> {
        let output = settings.source.command().map(CommandOutput::of).transpose()?;
        self.secrets.extend(output.iter().map(|it| (it.source.name.clone(), it.secrets.clone())));
        let (index, ignored) = match &settings.source {
            Source::Local(_) | Source::Command(_) => {
                let files = settings.source.path().map(SourceFile::all_in).transpose()?;
                let sources =
                    files.unwrap_or_else(|| output.iter().map(|it| it.source.clone()).collect());
                match self.read(settings, &sources)? {
                    Some(Reading { index, ignored }) => (Some(Arc::new(index.into())), ignored),
                    None => return Ok(()),
                }
            }
            Source::Feed(_) => {
                let alone = Settings { lists: vec![settings.clone()], ..self.settings.clone() };
                let catalog = Catalog::open(alone, &self.progress)?;
                (catalog.index_of(&settings.rules.name), BTreeMap::new())
            }
        };
        self.summaries.push(ListSummary::new(settings, index.as_deref(), ignored));
        if let Some(index) = index {
            let list = List::new(settings.rules.clone(), index.clone(), None)?
                .with_true_lines(has_true_lines(&index));
            let records = match settings.source {
                Source::Feed(_) => Records::Feed(index),
                _ => Records::Files(index),
            };
            let loaded = LintedList { list, records };
            if matches!(loaded.records, Records::Files(_)) {
                let is_field_set = !settings.compile.read.fields.is_empty();
                regexes::find_misplaced(&loaded, is_field_set, &self.report);
            }
            self.loaded.push(loaded);
        }
        Ok(())
    }

    /// Compiles and checks a list's files. `None` if a file is too unreadable to load, which is
    /// reported as a finding.
    fn read(&self, settings: &ListSettings, sources: &[SourceFile]) -> Result<Option<Reading>> {
        let rules = &settings.rules;
        let lists_block =
            rules.kind == ListKind::Block && rules.action > Action::Tag && !rules.is_dns_only;
        let guard = &self.settings.guard;
        let reading =
            self.report.read(sources, &settings.compile, guard, lists_block, &self.progress);
        let (file, cause) = match reading {
            Err(CompileError::NoEntry { name, .. }) => (
                name,
                "the file has no readable entry, so its list cannot be loaded; \
                 correct its lines, or set its format",
            ),
            Err(CompileError::MostlyUnreadable { name, .. }) => (
                name,
                "most of the file is unreadable, so its list cannot be loaded; \
                 correct its lines, or set its format or field",
            ),
            reading => return Ok(Some(reading?)),
        };
        let at = Line { file, line: 0, text: String::new() };
        self.report.add(Kind::Unreadable, cause, Finding { at, other: None });
        Ok(None)
    }
}

/// Checks each live entry, and returns them as a list with their number. The list leaves out
/// entries that expire, since they cannot always decide, and final ones, which rank differently.
fn load_live(
    view: &View,
    settings: &Settings,
    report: &Report,
    acknowledged: &Report,
) -> Result<(LintedList, u64)> {
    let (mut lasting, mut to_compare, mut count) = (Vec::new(), Vec::new(), 0);
    entries::for_each(Some(view), Filter::default(), |one| {
        // Skip an entry that only a later version, on another node, can parse.
        let Ok(entry) = one.parsed() else { return Ok(()) };
        count += 1;
        if let Some((kind, cause)) = objection(&entry, settings) {
            let finding = Finding { at: Line::of(LIVE_LIST.into(), 0, &entry), other: None };
            (if is_acknowledged(one) { acknowledged } else { report }).add(kind, &cause, finding);
        }
        if one.expires.is_none() && !one.is_final {
            let record = || Record { entry: entry.clone(), source: 0, line: 0 };
            to_compare.extend((!is_acknowledged(one)).then(record));
            lasting.push(entry);
        }
        Ok(())
    })?;
    to_compare.sort_by_cached_key(|record| Lookup::of(&record.entry).map(|lookup| lookup.slot));
    let list = List::new(settings.live.rules(), Arc::new(MemTable::of(lasting)), None)?;
    Ok((LintedList { list, records: Records::Live(to_compare) }, count))
}

/// What is wrong with a live entry by itself, if anything.
fn objection(entry: &Entry, settings: &Settings) -> Option<(Kind, String)> {
    if let Some(danger) = Danger::of(entry, &settings.guard) {
        let fix = "remove it, or add it again with --force if that is meant";
        return Some((Kind::Dangerous, format!("it would {danger}; {fix}")));
    }
    let recipient = Conditions::parse_recipient(entry.conditions.recipient.as_ref()?.as_str());
    recipient.is_err().then(|| (Kind::Doubtful, NO_RECIPIENT.into()))
}
