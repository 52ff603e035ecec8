//! `bloomgate add`

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::change::{Done, author, gather, print, submit};
use super::entries;
use super::setup::{Location, ReadFlags};
use crate::config::Settings;
use crate::daemon::live::{self, Request};
use crate::engine::ListKind;
use crate::entry::Effect;
use crate::list;
use crate::live::Change;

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
    /// Print JSON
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
    let done = submit(&settings, request)?;
    if has_access_action && settings.live.rules().headers.is_none() {
        eprintln!(
            "bloomgate: an entry with an action of its own matches the envelope sender only; \
             for From too, leave out the action or set headers in [live]"
        );
    }
    print(&done, args.json)
}

fn restore(path: &Path, settings: &Settings) -> Result<Done> {
    let all = entries::read_export(path).with_context(|| {
        format!("cannot read {} as the output of `bloomgate entries --json`", path.display())
    })?;
    let mut total = Done::default();
    for (round, some) in all.chunks(RESTORED_AT_ONCE).enumerate() {
        let change = Change { by: author(), add: some.into(), remove: Vec::new() };
        let done = submit(settings, Request { change, ..Request::default() })
            .with_context(|| format!("stopped after {} entries", round * RESTORED_AT_ONCE))?;
        total.report.tally += done.report.tally;
        total.unserved = done.unserved;
    }
    Ok(total)
}
