//! `bloomgate add`, and what `remove` shares with it.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::{Uid, User};

use super::setup::{Location, ReadFlags};
use super::{entries, output};
use crate::config::Settings;
use crate::daemon::live::{self, Report, Request};
use crate::decision::ListKind;
use crate::entry::{CONDITION_NAMES, Effect, Entry};
use crate::list::{self, Item, Problem, Reader};
use crate::live::{Change, LiveError, MAX_CHANGE_ENTRIES};

const PROBLEMS_SHOWN: usize = 10;
const CAVEATS_SHOWN: usize = 20;
/// An export can be larger than one change may be.
const RESTORED_AT_ONCE: usize = 100_000;

#[derive(clap::Args)]
pub struct Args {
    /// Written as in a list; quote one that has conditions or an action. With none, a list is
    /// read from standard input
    #[arg(value_name = "ENTRY")]
    entries: Vec<String>,
    /// Whether the senders are blocked or allowed [default: block]
    #[arg(long = "as", value_enum, value_name = "KIND")]
    kind: Option<ListKind>,
    /// Let the entries expire after this time, such as 90min, 12h or 7d
    #[arg(long = "for", value_name = "TIME", value_parser = humantime::parse_duration)]
    lifetime: Option<Duration>,
    /// Why, for whoever finds the entries later
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    /// Add what `bloomgate entries --json` wrote, with notes, authors and expiry
    #[arg(long, value_name = "FILE", conflicts_with_all = ["entries", "kind", "lifetime", "note"])]
    restore: Option<PathBuf>,
    #[command(flatten)]
    read: ReadFlags,
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    location: Location,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let settings = args.location.recipe().load()?;
    if let Some(path) = &args.restore {
        return print(&restore(path, &settings)?, args.json);
    }
    ensure!(args.lifetime != Some(Duration::ZERO), "--for needs a time above zero, such as 7d");
    let (mut add, mut has_access_action) = (Vec::new(), false);
    gather(&args.entries, &args.read, list::parse_entries, |entry| {
        has_access_action |= matches!(entry.effect, Effect::Access(..));
        add.push(live::entry_as(entry, args.kind)?);
        Ok(())
    })?;
    let change = Change { by: author(), add, remove: Vec::new() };
    let request = Request { change, note: args.note, lifetime: args.lifetime };
    let report = live::submit(&settings, request, || None)?;
    if has_access_action && settings.live.rules().headers.is_none() {
        eprintln!(
            "bloomgate: an entry with an action of its own matches the envelope sender only; \
             for From too, leave out the action or set headers in [live]"
        );
    }
    print(&report, args.json)
}

fn restore(path: &Path, settings: &Settings) -> Result<Report> {
    let all = entries::read_export(path).with_context(|| {
        format!("cannot read {} as the output of `bloomgate entries --json`", path.display())
    })?;
    let mut total = Report::default();
    for (done, some) in all.chunks(RESTORED_AT_ONCE).enumerate() {
        let change = Change { by: author(), add: some.into(), remove: Vec::new() };
        let report = live::submit(settings, Request { change, ..Request::default() }, || None)
            .with_context(|| format!("stopped after {} entries", done * RESTORED_AT_ONCE))?;
        total.tally += report.tally;
        total.unserved = report.unserved;
    }
    Ok(total)
}

/// The person behind `sudo`, if there is one.
pub fn author() -> String {
    let uid = Uid::current();
    let user = User::from_uid(uid).ok().flatten().map_or(format!("uid {uid}"), |user| user.name);
    std::env::var("SUDO_USER").ok().filter(|name| !name.is_empty()).unwrap_or(user)
}

/// Hands over each entry of the arguments or, without any, of standard input. Fails if one
/// cannot be read or is refused.
pub fn gather(
    arguments: &[String],
    read: &ReadFlags,
    parse: impl Fn(&str) -> Result<Vec<Entry<'static>>, Problem>,
    mut take: impl FnMut(Entry) -> Result<(), LiveError>,
) -> Result<()> {
    let (mut count, mut problems) = (0, 0);
    let mut handle = |line: Option<u64>, item: Result<Entry, Problem>| {
        count += 1;
        if let Err(problem) = item.map_err(LiveError::BadEntry).and_then(&mut take) {
            problems += 1;
            if problems <= PROBLEMS_SHOWN {
                let place = line.map(|line| format!("line {line}: ")).unwrap_or_default();
                eprintln!("bloomgate: {place}{problem}");
            }
        }
        count
    };
    if arguments.is_empty() || arguments == ["-"] {
        ensure!(
            !arguments.is_empty() || !io::stdin().is_terminal(),
            "name an entry, such as spammer@example.com, or send a list to standard input"
        );
        let mut reader = Reader::new(Box::new(io::stdin()), "standard input", &read.options())?;
        let mut seen = 0;
        while let Some(batch) = reader.next_batch()? {
            batch.parse(&mut |line, item| match item {
                Item::Entry(entry) => seen = handle(Some(line), Ok(entry)),
                Item::Problem(problem) => seen = handle(Some(line), Err(problem)),
                Item::Skipped(_) => {}
            });
            ensure!(seen <= MAX_CHANGE_ENTRIES, LiveError::TooMany);
        }
    } else {
        for argument in arguments {
            // It is an address too, and the entry before it would hold for everybody.
            let name = argument.split_once('=').map_or("", |(name, _)| name);
            ensure!(
                !CONDITION_NAMES.iter().any(|known| known.eq_ignore_ascii_case(name)),
                "nothing was changed: {argument:?} is a condition; put it in quotes together \
                 with its entry, as in 'example.com {name}=...'"
            );
            match parse(argument) {
                Ok(entries) => entries.into_iter().for_each(|entry| _ = handle(None, Ok(entry))),
                Err(problem) => _ = handle(None, Err(problem)),
            }
        }
    }
    if problems > 0 {
        bail!("nothing was changed: {problems} of {count} entries cannot be used");
    }
    Ok(())
}

pub fn print(report: &Report, as_json: bool) -> Result<ExitCode> {
    if let Some(state_dir) = &report.unserved {
        eprintln!(
            "bloomgate: no daemon is running with the state directory {}; the change is kept there \
             for the next start. If yours is running, give the same --config or --state as it has",
            state_dir.display()
        );
    }
    if as_json {
        output::print_json(report)?;
        return Ok(ExitCode::SUCCESS);
    }
    output::print(format_args!("{}\n", report.tally))?;
    for caveat in report.caveats.iter().take(CAVEATS_SHOWN) {
        output::print(format_args!("{}\n", caveat.message))?;
    }
    if report.caveats.len() > CAVEATS_SHOWN {
        output::print("and more of the kind; `bloomgate check` tells the verdict of each\n")?;
    }
    Ok(ExitCode::SUCCESS)
}
