//! `bloomgate add`

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::change::{author, gather, print, submit, through_daemon};
use super::entries;
use super::setup::{Location, ReadFlags};
use crate::action::Action;
use crate::config::Settings;
use crate::daemon::control;
use crate::daemon::live::{self, OnDanger, Report, Request};
use crate::engine::ListKind;
use crate::entry::{Effect, Entry, Field, Target};
use crate::list::{ReadOptions, parse_entries_as};
use crate::live::Change;

/// An export can be larger than one change may be.
const RESTORED_AT_ONCE: usize = 100_000;

#[derive(clap::Args)]
pub struct Args {
    /// Written as in a list; quote one that has conditions or an action. With none, a list is
    /// read from standard input
    #[arg(value_name = "ENTRY")]
    entries: Vec<String>,
    /// Whether the entries block or allow [default: block]
    #[arg(long = "as", value_enum, value_name = "KIND")]
    kind: Option<ListKind>,
    /// Let the entries expire after this time, such as 90min, 12h or 7d
    #[arg(long = "for", value_name = "TIME", value_parser = humantime::parse_duration)]
    lifetime: Option<Duration>,
    /// Outrank every entry that is not final, also a recipient's own
    #[arg(long = "final", conflicts_with = "restore")]
    is_final: bool,
    /// Why, for whoever finds the entries later
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    /// Also add entries that would hit far too much mail, such as gmail.com or *@*
    #[arg(long)]
    force: bool,
    /// Add what `bloomgate entries --json` wrote, with notes, authors and expiry
    #[arg(long, value_name = "FILE", conflicts_with_all = ["entries", "kind", "lifetime", "note"])]
    restore: Option<PathBuf>,
    /// With --restore, also remove the entries that the file does not hold
    #[arg(long, requires = "restore", conflicts_with_all = ["entries", "kind", "lifetime", "note"])]
    replace: bool,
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
        return print(&restore(path, args.replace, &settings)?, args.json);
    }
    ensure!(args.lifetime != Some(Duration::ZERO), "--for needs a time above zero, such as 7d");
    let is_allow_list = args.kind == Some(ListKind::Allow);
    let read = ReadOptions { is_allow_list, ..args.read.options() };
    let (mut add, mut hints) = (Vec::new(), BTreeSet::new());
    let parse = |line: &str| parse_entries_as(line, read.fields);
    gather(&args.entries, &read, parse, |entry| {
        hints.extend(hint(&entry, is_allow_list, &settings));
        add.push(live::entry_as(entry, args.kind)?);
        Ok(())
    })?;
    let change = Change { by: author(), add, remove: Vec::new() };
    let on_danger = if args.force { OnDanger::Force } else { OnDanger::Refuse };
    let request = Request {
        change,
        note: args.note,
        lifetime: args.lifetime,
        is_final: args.is_final,
        on_danger,
    };
    let done = submit(&settings, request)?;
    hints.iter().for_each(|hint| eprintln!("bloomgate: {hint}"));
    print(&done, args.json)
}

/// Where an entry does less than people expect of it.
fn hint(entry: &Entry, is_allow_list: bool, settings: &Settings) -> Option<&'static str> {
    let is_relay = |address| settings.site.is_relay(address);
    match (entry.field, &entry.target, &entry.effect) {
        (Field::Sender, target, Effect::Access(action, _))
            if *action != Action::Tag
                && *target != Target::Anyone
                && entry.conditions.recipient.is_none()
                && settings.live.rules().headers.is_none() =>
        {
            Some(
                "an entry with an action of its own matches the envelope sender only; \
                 for From too, leave out the action or set headers in [live]",
            )
        }
        (Field::Client, Target::Network(it), _) if is_relay(it.first()) && is_relay(it.last()) => {
            Some("a client in `relays` is never judged, so an entry for it has no effect")
        }
        (Field::Client, Target::Network(_), effect)
            if is_allow_list || *effect == Effect::Allow =>
        {
            Some(
                "an allowed client is spared client and HELO blocks only; \
                 to spare its mail every list, put it in `networks` under [exempt]",
            )
        }
        _ => None,
    }
}

fn restore(path: &Path, replaces: bool, settings: &Settings) -> Result<Report> {
    let all = entries::read_export(path).with_context(|| {
        format!("cannot read {} as the output of `bloomgate entries --json`", path.display())
    })?;
    let mut total = Report::default();
    if replaces {
        let change = Change { by: author(), add: all, remove: Vec::new() };
        let request = control::Request::ReplaceLive(change.clone());
        total.tally = through_daemon(settings, &request, |live| live.replace_all(change.clone()))?;
        return Ok(total);
    }
    for (round, some) in all.chunks(RESTORED_AT_ONCE).enumerate() {
        let change = Change { by: author(), add: some.into(), remove: Vec::new() };
        let request = Request { change, on_danger: OnDanger::Keep, ..Request::default() };
        let done = submit(settings, request)
            .with_context(|| format!("stopped after {} entries", round * RESTORED_AT_ONCE))?;
        total.tally += done.tally;
    }
    Ok(total)
}
