//! `bloomgate unused`

use std::collections::HashSet;
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;

use super::hits::open_history;
use super::open::stored_live;
use super::output;
use super::setup::Setup;
use crate::catalog::Catalog;
use crate::config::Settings;
use crate::daemon::control::{self, ControlError, Request};
use crate::history::{
    ListCounts, Time, UNUSED_PERIOD, UnusedEntry, UnusedPage, UnusedQuery, Window, in_words,
    parse_period,
};
use crate::parallel::lock;
use crate::verdict::one_line;

/// A longer list is printed as it is found, and not by its lines.
const MAX_SORTED: u64 = 1_000_000;

#[derive(clap::Args)]
pub struct Args {
    /// Only the lists with these names
    #[arg(value_name = "LIST")]
    names: Vec<String>,
    /// For how long an entry must not have matched [default: 180d]
    #[arg(long, value_name = "TIME", value_parser = parse_period)]
    since: Option<Duration>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    setup: Setup,
}

struct Printer {
    is_json: bool,
    now: Time,
    /// Whether an entry has been printed. Whoever prints holds it.
    has_begun: Mutex<bool>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let settings = args.setup.recipe().load()?;
    let period = args.since.unwrap_or(UNUSED_PERIOD);
    let query = UnusedQuery { period, lists: args.names, offset: 0, limit: MAX_SORTED as usize };
    let printer = Printer { is_json: args.json, now: Time::now(), has_begun: false.into() };
    // A daemon that was started with --list knows lists that the settings do not name.
    let ask = || control::ask::<UnusedPage>(&settings.state_dir, &Request::Unused(query.clone()));
    match settings.lists.is_empty().then(ask) {
        None | Some(Err(ControlError::NoDaemon(_))) => from_files(settings, &query, &printer)?,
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

/// The work is done here, so that the daemon's memory and cores are left to mail.
fn from_files(settings: Settings, query: &UnusedQuery, printer: &Printer) -> Result<()> {
    let mut unused = open_history(&settings)?.0.unused(query.period)?;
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

impl Printer {
    fn begin(&self, window: &Window) -> Result<()> {
        if !self.is_json {
            return window.notes.iter().try_for_each(|it| output::print(format_args!("# {it}\n")));
        }
        let head = serde_json::to_string(window)?;
        output::print(format_args!("{},\"entries\":[", &head[..head.len() - 1]))
    }

    /// One on each line, for `grep`.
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
            let new = format!(", and {too_new} too new to tell");
            let new = if *too_new > 0 { &new } else { "" };
            let ages = if *knows_ages { "" } else { "; some may have been added lately" };
            match used + unused + too_new {
                0 => Ok(()),
                _ => output::print(format_args!(
                    "# {list}: {unused} unused, {used} used{new}{ages}\n"
                )),
            }
        })
    }
}
