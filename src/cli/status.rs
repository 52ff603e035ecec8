//! `bloomgate status`

use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use bytesize::ByteSize;

use super::output;
use super::setup::Location;
use crate::action::Action;
use crate::catalog::{ListState, ListStatus, Status};
use crate::daemon::control::{self, Request};
use crate::engine::ListKind;
use crate::entry::Field;
use crate::text::aligned;
use crate::verdict::one_line;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    location: Location,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let status: Status = control::ask(&args.location.recipe().load()?.state_dir, &Request::Status)?;
    match args.json {
        true => output::print_json(&status)?,
        false => lines(&status)
            .iter()
            .try_for_each(|line| output::print(format_args!("{}\n", one_line(line))))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn lines(status: &Status) -> Vec<String> {
    let mut lines =
        vec![format!("bloomgate {}, started {}", status.version, ago(status.started_at))];
    lines.extend(status.config.as_ref().map(|file| format!("settings: {}", file.display())));
    lines.extend(status.settings_trouble());
    if status.dry_run {
        lines.push("dry run: every hit is only logged".into());
    }
    lines.extend(status.last_reload.as_ref().map(|reload| match &reload.error {
        None => format!("last reload: {}", ago(reload.at)),
        Some(error) => format!("last reload: FAILED {}: {error}", ago(reload.at)),
    }));
    lines.push(String::new());
    let titles =
        ["LIST", "ACTION", "FIELDS", "ENTRIES", "SKIPPED", "MEMORY", "LOADED", "STATE", "SOURCE"]
            .map(String::from);
    lines.extend(aligned(std::iter::once(titles).chain(status.lists.iter().map(row))));
    let live = status.live.as_ref().map(ToString::to_string).unwrap_or_default();
    let history =
        status.history.iter().flat_map(|it| [it.to_string()].into_iter().chain(it.troubles()));
    let zones = status.zones.iter().flat_map(|zone| {
        [zone.summary()].into_iter().chain(zone.trouble()).chain(zone.notes.clone())
    });
    let remarks: Vec<_> = status
        .lists
        .iter()
        .flat_map(remarks)
        .chain(zones)
        .chain(live.lines().map(String::from))
        .chain(history)
        .collect();
    lines.extend(remarks.first().map(|_| String::new()));
    lines.extend(remarks);
    lines
}

fn row(list: &ListStatus) -> [String; 9] {
    let action = match list.kind {
        _ if list.holds_aliases => "aliases",
        _ if list.dns_only => "dns only",
        ListKind::Allow if list.action != Action::Log => "allow",
        _ => list.action.name(),
    };
    let state = match list.state {
        ListState::Current if list.is_stale() => "stale",
        ListState::Current => "current",
        ListState::Outdated => "outdated",
        ListState::HeldBack => "held back",
        ListState::LastGood => "last good",
        ListState::Damaged => "damaged",
        ListState::NeverLoaded => "never loaded",
    };
    let fields: Vec<_> = list.fields.iter().map(Field::name).collect();
    [
        list.name.to_string(),
        action.into(),
        if fields.is_empty() { "-".into() } else { fields.join(",") },
        list.entries.to_string(),
        list.skipped.count().to_string(),
        ByteSize(list.memory_bytes).display().si().to_string(),
        list.loaded_at.map_or("-".into(), ago),
        state.into(),
        list.source.clone(),
    ]
}

fn remarks(list: &ListStatus) -> impl Iterator<Item = String> {
    let fetched = list.feed.as_ref().and_then(|feed| feed.fresh_at);
    let fetched = fetched.map(|at| format!("Feed {} was last fetched {}.", list.name, ago(at)));
    let ran = list.command.as_ref().and_then(|command| command.succeeded_at);
    let ran =
        ran.map(|at| format!("The command of list {} last succeeded {}.", list.name, ago(at)));
    fetched.into_iter().chain(ran).chain(list.trouble()).chain(list.command_message())
}

/// In its two largest units.
fn ago(then: SystemTime) -> String {
    let age = Duration::from_secs(then.elapsed().unwrap_or_default().as_secs());
    let text = humantime::format_duration(age).to_string();
    text.split(' ').take(2).chain(["ago"]).collect::<Vec<_>>().join(" ")
}
