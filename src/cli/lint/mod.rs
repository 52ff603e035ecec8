//! `bloomgate lint`

mod overrides;
mod print;
mod regexes;
mod unproven;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;

use super::output;
use super::setup::Setup;
use crate::action::Action;
use crate::catalog::Catalog;
use crate::compile::lint::{Finding, Kind, Line, Reading, Report};
use crate::compile::{CompileError, SourceFile};
use crate::config::{ListSettings, Settings, Source};
use crate::engine::{List, ListKind, ListRules};
use crate::index::{Index, Record, Table};
use print::{ListSummary, Outcome};

const SHOWN_PER_CAUSE: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// Block lists, or directories of them. With none, the settings and every configured list
    sources: Vec<PathBuf>,
    /// Show every finding, not only the first ten of each cause
    #[arg(long)]
    all: bool,
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    setup: Setup,
}

/// A list that could be loaded.
struct Loaded {
    rules: ListRules,
    index: Arc<Index>,
    list: List,
    /// A feed's lines are not the user's to correct.
    is_local: bool,
}

impl Loaded {
    fn line(&self, record: &Record) -> Line {
        Line::of(self.index.source_name(record.source), record.line, &record.entry)
    }
}

struct Linter<'a> {
    settings: &'a Settings,
    report: Report,
    progress: ProgressBar,
    loaded: Vec<Loaded>,
    summaries: Vec<ListSummary>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut recipe = args.setup.recipe();
    recipe.lists.extend(args.sources.iter().map(|path| (ListKind::Block, path.clone())));
    let settings = recipe.load()?;
    ensure!(
        !settings.lists.is_empty() || settings.file.is_some(),
        "there is nothing to check; name a list, or the settings with --config FILE"
    );
    let mut linter = Linter {
        settings: &settings,
        report: Report::new(if args.all { usize::MAX } else { SHOWN_PER_CAUSE }),
        progress: output::progress_bar(),
        loaded: Vec::new(),
        summaries: Vec::new(),
    };
    // One broken list does not hide what is wrong with the next.
    let errors: Vec<_> = (settings.lists.iter())
        .filter_map(|list| {
            linter.add(list).with_context(|| format!("list {}", list.rules.name)).err()
        })
        .chain(crate::daemon::check(&settings).err())
        .map(|error| format!("{error:#}"))
        .collect();
    overrides::find(&linter.loaded, &linter.report, &linter.progress)?;
    unproven::find(&linter.loaded, &linter.report)?;
    for list in linter.loaded.iter().filter(|list| list.is_local) {
        regexes::find_shadowed(list, &linter.report)?;
        regexes::find_allowed(list, &linter.loaded, &linter.report);
    }
    linter.progress.finish_and_clear();

    let outcome =
        Outcome::new(settings.file.clone(), linter.summaries, linter.report.into_groups(), errors);
    match args.json {
        true => output::print_json(&outcome)?,
        false => output::print(&outcome)?,
    }
    ensure!(outcome.errors.is_empty(), outcome.errors.join("\nbloomgate: "));
    Ok(super::found(outcome.total > 0))
}

impl Linter<'_> {
    fn add(&mut self, settings: &ListSettings) -> Result<()> {
        let (index, ignored) = match &settings.source {
            Source::Local(path) => match self.read(settings, path)? {
                Some(Reading { index, ignored }) => (Some(Arc::new(index)), ignored),
                None => return Ok(()),
            },
            Source::Feed(_) => {
                let alone = Settings { lists: vec![settings.clone()], ..self.settings.clone() };
                let catalog = Catalog::open(alone, &self.progress)?;
                (catalog.index_of(&settings.rules.name), BTreeMap::new())
            }
        };
        self.summaries.push(ListSummary::new(settings, index.as_deref(), ignored));
        if let Some(index) = index {
            let rules = settings.rules.clone();
            let list = List::new(rules.clone(), index.clone(), None)?;
            let is_local = matches!(settings.source, Source::Local(_));
            self.loaded.push(Loaded { rules, index, list, is_local });
        }
        Ok(())
    }

    /// Nothing if a file has no readable line, which is a finding like those lines themselves.
    fn read(&self, settings: &ListSettings, path: &Path) -> Result<Option<Reading>> {
        let rules = &settings.rules;
        let lists_block = rules.kind == ListKind::Block && rules.action > Action::Tag;
        let (sources, guard) = (SourceFile::all_in(path)?, &self.settings.guard);
        match self.report.read(&sources, &settings.compile, guard, lists_block, &self.progress) {
            Err(CompileError::NoEntry { name, .. }) => {
                let at = Line { file: name, line: 0, text: String::new() };
                let cause = "the file has no readable entry, so its list cannot be loaded; \
                             correct its lines, or set its format";
                self.report.add(Kind::Unreadable, cause, Finding { at, other: None });
                Ok(None)
            }
            Err(CompileError::MostlyUnreadable { name, .. }) => {
                let at = Line { file: name, line: 0, text: String::new() };
                let cause = "most of the file is unreadable, so its list cannot be loaded; \
                             correct its lines, or set its format or field";
                self.report.add(Kind::Unreadable, cause, Finding { at, other: None });
                Ok(None)
            }
            reading => Ok(Some(reading?)),
        }
    }
}
