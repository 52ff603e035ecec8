//! `bloomgate hits`, `report` and `unused`: the commands that read the history.

use std::collections::HashSet;
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::output;
use super::setup::{Setup, stored_live};
use crate::catalog::Catalog;
use crate::config::{LIVE_LIST, Settings};
use crate::daemon::control::{self, ControlError, Request};
use crate::history::{
    Archive, HistoryStatus, HitRow, HitsPage, ListCounts, REPORT_PERIOD, Search, Time,
    UNUSED_PERIOD, UnusedEntry, UnusedPage, UnusedPeriod, UnusedQuery, in_words, parse_period,
    parse_since,
};
use crate::live::LEARNED_LIST;
use crate::parallel::lock;
use crate::text::aligned;
use crate::verdict::one_line;

/// The most entries that `unused` sorts by line. Longer lists are printed in the order of their
/// index.
const MAX_SORTED: u64 = 1_000_000;

#[derive(clap::Args)]
pub struct HitsArgs {
    /// A ref, a whole bounce line, an address, an entry, or any text of a hit
    text: Vec<String>,
    /// How far back, such as 2h, 7d or 2026-12-29 [default: all that is kept]
    #[arg(long, value_name = "TIME", value_parser = parse_since)]
    since: Option<Time>,
    /// Show no more than the latest N
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    limit: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    setup: Setup,
}

/// Opens the history, and returns it with the names of the lists. A running daemon first writes
/// what it has queued.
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
                names.chain([LIVE_LIST.into(), LEARNED_LIST.into()]).collect(),
            )
        }
        answer => {
            let (status, lists): (HistoryStatus, _) = answer?;
            (status.keep, status.troubles(), lists)
        }
    };
    let archive = Archive::open(state_dir, keep)
        .with_context(|| format!("cannot read the history in {}", state_dir.display()))?;
    // Without this check, a mistyped path would look like a quiet week.
    ensure!(
        archive.has_files() || keep.is_zero(),
        "there is no history in {}; give the same --config or --state as the daemon has",
        state_dir.display()
    );
    Ok((archive.with_notes(troubles), lists))
}

pub fn hits(args: HitsArgs) -> Result<ExitCode> {
    let (archive, lists) = open_history(&args.setup.settings()?)?;
    let search = Search {
        text: args.text.join(" "),
        since: args.since.unwrap_or_default(),
        limit: args.limit as usize,
        ..Search::default()
    };
    let page = archive.hits(&search, &lists)?;
    match args.json {
        true => output::print_json(&page)?,
        false => output::print(hit_lines(&page, &search).join("\n") + "\n")?,
    }
    Ok(ExitCode::SUCCESS)
}

fn hit_lines(page: &HitsPage, search: &Search) -> Vec<String> {
    let titles = ["TIME", "REF", "RESULT", "VALUE", "RECIPIENT", "ENTRY"].map(String::from);
    let mut lines = match page.hits.is_empty() {
        true => vec!["No hit is found.".into()],
        false => aligned([titles].into_iter().chain(page.hits.iter().rev().map(hit_row))),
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
    if !remarks.is_empty() {
        lines.push(String::new());
    }
    lines.extend(remarks);
    lines
}

fn hit_row(hit: &HitRow) -> [String; 6] {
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

#[derive(clap::Args)]
pub struct ReportArgs {
    /// How far back, such as 30d or 2026-12-01 [default: 7d]
    #[arg(long, value_name = "TIME", value_parser = parse_period)]
    since: Option<Duration>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print one HTML page, with a chart
    #[arg(long, conflicts_with = "json")]
    html: bool,
    #[command(flatten)]
    setup: Setup,
}

pub fn report(args: ReportArgs) -> Result<ExitCode> {
    let (archive, _) = open_history(&args.setup.settings()?)?;
    let report = archive.report(args.since.unwrap_or(REPORT_PERIOD))?;
    match args.html {
        true => output::print(report.html())?,
        false => output::report(&report, args.json)?,
    }
    Ok(ExitCode::SUCCESS)
}

#[derive(clap::Args)]
pub struct UnusedArgs {
    /// Only the lists with these names
    #[arg(value_name = "LIST")]
    names: Vec<String>,
    /// For how long an entry must not have matched [default: 180d]
    #[arg(long, value_name = "TIME", value_parser = parse_since)]
    since: Option<Time>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    setup: Setup,
}

struct UnusedPrinter {
    is_json: bool,
    now: Time,
    /// Whether an entry has been printed. It is locked while printing.
    has_begun: Mutex<bool>,
}

pub fn unused(args: UnusedArgs) -> Result<ExitCode> {
    let settings = args.setup.settings()?;
    let since = args.since.unwrap_or(Time::now().minus(UNUSED_PERIOD));
    let query = UnusedQuery { since, lists: args.names, offset: 0, limit: MAX_SORTED as usize };
    let printer = UnusedPrinter { is_json: args.json, now: Time::now(), has_begun: false.into() };
    // A daemon that was started with --list knows lists that the settings do not name.
    let ask = || control::ask::<UnusedPage>(&settings.state_dir, &Request::Unused(query.clone()));
    match settings.lists.is_empty().then(ask) {
        None | Some(Err(ControlError::NoDaemon(_))) => {
            unused_from_files(settings, &query, &printer)?
        }
        Some(page) => {
            let mut page = page?;
            page.window.notes.extend(page.next.map(|count| {
                format!(
                    "These are the first {count}; for all, give the daemon's --list or --config."
                )
            }));
            printer.begin(&page.window)?;
            printer.entries(&page.entries)?;
            printer.end(&page.lists)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Finds the unused entries in this process, which leaves the daemon's memory and cores to mail.
fn unused_from_files(
    settings: Settings,
    query: &UnusedQuery,
    printer: &UnusedPrinter,
) -> Result<()> {
    let mut unused = open_history(&settings)?.0.unused(query.since)?;
    let (live, configured) = (stored_live(&settings.state_dir)?, settings.lists.clone());
    let catalog = Catalog::open(settings, &output::progress_bar())?;
    let tables = catalog.tables();
    let loaded: HashSet<_> = tables.iter().map(|list| &list.name).collect();
    let missing = configured.iter().map(|list| &list.rules.name).filter(|it| !loaded.contains(it));
    unused
        .window
        .notes
        .extend(missing.map(|name| format!("List {name} is not loaded, and is left out.")));
    let mut room = MAX_SORTED;
    let mut fits = |entries| room.checked_sub(entries).map(|left| room = left).is_some();
    let long = tables.iter().filter(|list| !fits(list.table.summary().entries));
    let long: HashSet<_> = long.map(|list| &list.name).collect();

    printer.begin(&unused.window)?;
    let to_sort = Mutex::new(Vec::new());
    let lists = catalog.find_unused(&unused, &query.lists, live.as_ref(), &|group| {
        if group.first().is_some_and(|first| long.contains(&first.list)) {
            return printer.entries(&group);
        }
        lock(&to_sort).extend(group);
        Ok(())
    })?;
    let mut sorted = lock(&to_sort);
    sorted.sort_unstable();
    sorted.chunks(4096).try_for_each(|group| printer.entries(group))?;
    printer.end(&lists)
}

impl UnusedPrinter {
    fn begin(&self, window: &UnusedPeriod) -> Result<()> {
        if !self.is_json {
            return window.notes.iter().try_for_each(|it| output::print(format_args!("# {it}\n")));
        }
        let head = serde_json::to_string(window)?;
        output::print(format_args!("{},\"entries\":[", &head[..head.len() - 1]))
    }

    /// Prints one entry a line, for `grep`.
    fn entries(&self, group: &[UnusedEntry]) -> io::Result<()> {
        let (mut text, mut age) = (Vec::new(), (None, String::new()));
        for one in group {
            if self.is_json {
                text.extend(b",\n");
                serde_json::to_writer(&mut text, one)?;
                continue;
            }
            if age.0.replace(one.unused_since) != Some(one.unused_since) {
                age.1 = in_words(self.now.since(one.unused_since));
            }
            text.extend(one_line(&one.source).as_bytes());
            if one.line > 0 {
                write!(text, ":{}", one.line)?;
            }
            for part in [": ", &one_line(&one.entry), "  # no hit in ", &age.1] {
                text.extend(part.as_bytes());
            }
            if let Some(last_hit) = one.last_hit {
                write!(text, "; {} before, the last at {last_hit}", one.count)?;
            }
            text.push(b'\n');
        }
        let mut has_begun = lock(&self.has_begun);
        let comma = usize::from(self.is_json && !*has_begun && !group.is_empty());
        *has_begun |= !group.is_empty();
        io::stdout().write_all(&text[comma..])
    }

    fn end(&self, lists: &[ListCounts]) -> Result<()> {
        if self.is_json {
            let total: u64 = lists.iter().map(|list| list.unused).sum();
            let lists = serde_json::to_string(lists)?;
            return output::print(format_args!("\n],\"total\":{total},\"lists\":{lists}}}\n"));
        }
        lists.iter().try_for_each(|ListCounts { list, used, unused, too_new, knows_ages }| {
            let new = format!(", and {too_new} not watched for long enough");
            let new = if *too_new > 0 { &new } else { "" };
            let ages = if *knows_ages {
                ""
            } else {
                "; in a list this large, every entry counts as added when the list last changed"
            };
            match used + unused + too_new {
                0 => Ok(()),
                _ => output::print(format_args!(
                    "# {list}: {unused} unused, {used} used{new}{ages}\n"
                )),
            }
        })
    }
}
