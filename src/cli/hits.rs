//! `bloomgate hits`, and opening the history for any command.

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::output;
use super::setup::Setup;
use crate::config::{LIVE_LIST, Settings};
use crate::daemon::control::{self, ControlError, Request};
use crate::history::{Archive, HistoryStatus, HitRow, HitsPage, Search, Time, parse_period};
use crate::text::aligned;
use crate::verdict::one_line;

#[derive(clap::Args)]
pub struct Args {
    /// A ref, a whole bounce line, an address, an entry, or any text of a hit
    text: Vec<String>,
    /// How far back, such as 2h, 7d or 2026-12-29 [default: all that is kept]
    #[arg(long, value_name = "TIME", value_parser = parse_period)]
    since: Option<Duration>,
    /// Show no more than the latest N
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    limit: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    setup: Setup,
}

/// The history, and the names of the lists. A running daemon first writes what it has seen.
pub fn open_history(settings: &Settings) -> Result<(Archive, Vec<Arc<str>>)> {
    let state_dir = &settings.state_dir;
    let (keep, troubles, lists) = match control::ask(state_dir, &Request::FlushHistory) {
        Err(ControlError::NoDaemon(_)) => {
            let names = settings.lists.iter().map(|list| list.rules.name.clone());
            let alone = "No daemon is running, so other nodes' latest hits are missing here.";
            let troubles = settings.live_options().fleet.map(|_| alone.into());
            (
                settings.history.keep,
                Vec::from_iter(troubles),
                names.chain([LIVE_LIST.into()]).collect(),
            )
        }
        answer => {
            let (status, lists): (HistoryStatus, _) = answer?;
            (status.keep, status.troubles(), lists)
        }
    };
    let archive = Archive::open(state_dir, keep)
        .with_context(|| format!("cannot read the history in {}", state_dir.display()))?;
    // Or a mistyped path would look like a quiet week.
    ensure!(
        archive.has_files() || keep.is_zero(),
        "there is no history in {}; give the same --config or --state as the daemon has",
        state_dir.display()
    );
    Ok((archive.noting(troubles), lists))
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (archive, lists) = open_history(&args.setup.recipe().load()?)?;
    let search = Search {
        text: args.text.join(" "),
        since: args.since.map(|period| Time::now().minus(period)).unwrap_or_default(),
        limit: args.limit as usize,
        ..Search::default()
    };
    let page = archive.hits(&search, &lists)?;
    match args.json {
        true => output::print_json(&page)?,
        false => output::print(lines(&page, &search).join("\n") + "\n")?,
    }
    Ok(ExitCode::SUCCESS)
}

fn lines(page: &HitsPage, search: &Search) -> Vec<String> {
    let titles = ["TIME", "REF", "RESULT", "VALUE", "RECIPIENT", "ENTRY"].map(String::from);
    let mut lines = match page.hits.is_empty() {
        true => vec!["No hit is found.".into()],
        false => aligned([titles].into_iter().chain(page.hits.iter().rev().map(row))),
    };
    let counts = page.entries.iter().filter(|_| !search.text.is_empty()).map(|it| {
        let (entry, usage) = (one_line(&it.entry), it.usage);
        let times = if usage.count == 1 { "once".into() } else { format!("{} times", usage.count) };
        format!("`{entry}` in list {} has matched {times}, last at {}.", it.list, usage.last_hit)
    });
    let more = page
        .next
        .map(|_| format!("These are the latest {}; raise --limit for more.", search.limit));
    let remarks: Vec<_> = counts.chain(more).chain(page.notes.iter().cloned()).collect();
    lines.extend(remarks.first().map(|_| String::new()).into_iter().chain(remarks));
    lines
}

fn row(hit: &HitRow) -> [String; 6] {
    let by = hit.by.as_ref().map(|by| format!(", by {by}")).unwrap_or_default();
    [
        hit.at.to_string(),
        hit.reference.to_string(),
        if hit.outcome == "applied" { hit.action.to_string() } else { hit.outcome.to_string() },
        format!("{} {}", hit.field, hit.address),
        hit.recipient.as_deref().unwrap_or("-").into(),
        format!("{}{by}", hit.citation),
    ]
    .map(|cell| one_line(&cell).into())
}
