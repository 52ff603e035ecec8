//! `bloomgate serve`, `reload`, `accept-shrink` and `status`: running the daemon and talking to it.

use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;

use super::output;
use super::setup::{Location, Setup};
use crate::action::Action;
use crate::catalog::{ListState, ListStatus, Status};
use crate::config::Socket;
use crate::daemon::control::{self, Reloaded, Request};
use crate::engine::ListKind;
use crate::entry::Field;
use crate::text::aligned;
use crate::verdict::one_line;

#[derive(clap::Args)]
#[command(
    after_help = "A SOCKET is unix:PATH, inet:HOST:PORT or tls:HOST:PORT. With none here or \
                        in the settings, the milter listens on inet:127.0.0.1:8891."
)]
pub struct ServeArgs {
    /// Answer the milter protocol of Postfix, Sendmail and Stalwart
    #[arg(long, value_name = "SOCKET")]
    milter: Vec<Socket>,
    /// Answer policy requests from Postfix, Exim and `opensmtpd-filter`
    #[arg(long, value_name = "SOCKET")]
    policy: Vec<Socket>,
    /// Answer socketmap look-ups
    #[arg(long, value_name = "SOCKET")]
    socketmap: Vec<Socket>,
    /// Answer Postfix's tcp_table look-ups
    #[arg(long, value_name = "SOCKET")]
    tcp_table: Vec<Socket>,
    /// Serve the HTTP interface, metrics and the admin page
    #[arg(long, value_name = "SOCKET")]
    http: Vec<Socket>,
    /// Serve the lists over DNS, by UDP and TCP
    #[arg(long, value_name = "SOCKET")]
    dns: Vec<Socket>,
    /// A DNS zone for the one list, or for all lists if only this host can ask
    #[arg(long)]
    zone: Option<String>,
    /// Share live entries through this Redis or Valkey server
    #[arg(long, value_name = "URL")]
    fleet: Option<String>,
    #[command(flatten)]
    setup: Setup,
}

pub fn serve(args: ServeArgs) -> Result<ExitCode> {
    let mut loader = args.setup.loader();
    let here = std::env::current_dir()?;
    for (key, sockets) in [
        ("listen.milter", args.milter),
        ("listen.policy", args.policy),
        ("listen.socketmap", args.socketmap),
        ("listen.tcp_table", args.tcp_table),
        ("listen.http", args.http),
        ("listen.dns", args.dns),
    ] {
        let sockets: Vec<_> = sockets.into_iter().map(|it| it.within(&here).to_string()).collect();
        if !sockets.is_empty() {
            loader.overrides.push((key, sockets.into()));
        }
    }
    loader.overrides.extend(args.zone.map(|zone| ("dns.zone", zone.into())));
    loader.overrides.extend(args.fleet.map(|url| ("live.fleet", url.into())));
    crate::daemon::run(loader, output::progress_bar())?;
    Ok(ExitCode::SUCCESS)
}

#[derive(clap::Args)]
pub struct ReloadArgs {
    #[command(flatten)]
    location: Location,
}

pub fn reload(args: ReloadArgs) -> Result<ExitCode> {
    let settings = args.location.settings();
    let state_dir = settings.context("nothing was reloaded")?.state_dir;
    let Reloaded { summary, warnings, refusals } = control::ask(&state_dir, &Request::Reload)?;
    warnings.iter().for_each(|warning| eprintln!("bloomgate: {warning}"));
    output::print(format_args!("reloaded: {summary}\n"))?;
    ensure!(refusals.is_empty(), refusals.join("\nbloomgate: "));
    Ok(ExitCode::SUCCESS)
}

#[derive(clap::Args)]
pub struct AcceptShrinkArgs {
    /// The list's name, as `status` shows it
    name: String,
    #[command(flatten)]
    location: Location,
}

pub fn accept_shrink(AcceptShrinkArgs { name, location }: AcceptShrinkArgs) -> Result<ExitCode> {
    let state_dir = location.settings()?.state_dir;
    let entries: u64 = control::ask(&state_dir, &Request::AcceptShrink { list: name.clone() })?;
    output::print(format_args!("list {name} is up to date (entries: {entries})\n"))?;
    Ok(ExitCode::SUCCESS)
}

#[derive(clap::Args)]
pub struct StatusArgs {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    location: Location,
}

pub fn status(args: StatusArgs) -> Result<ExitCode> {
    let status: Status = control::ask(&args.location.settings()?.state_dir, &Request::Status)?;
    match args.json {
        true => output::print_json(&status)?,
        false => status_lines(&status)
            .iter()
            .try_for_each(|line| output::print(format_args!("{}\n", one_line(line))))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn status_lines(status: &Status) -> Vec<String> {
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
    if !remarks.is_empty() {
        lines.push(String::new());
    }
    lines.extend(remarks);
    lines
}

/// A list's cells in the table of `status`.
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

/// The sentences about a list that follow the table.
fn remarks(list: &ListStatus) -> impl Iterator<Item = String> {
    let fetched = list.feed.as_ref().and_then(|feed| feed.fresh_at);
    let fetched = fetched.map(|at| format!("Feed {} was last fetched {}.", list.name, ago(at)));
    let ran = list.command.as_ref().and_then(|command| command.succeeded_at);
    let ran =
        ran.map(|at| format!("The command of list {} last succeeded {}.", list.name, ago(at)));
    fetched.into_iter().chain(ran).chain(list.trouble()).chain(list.command_message())
}

/// Formats the age of a time in its two largest units, such as `3h 5m ago`.
fn ago(then: SystemTime) -> String {
    let age = Duration::from_secs(then.elapsed().unwrap_or_default().as_secs());
    let text = humantime::format_duration(age).to_string();
    text.split(' ').take(2).chain(["ago"]).collect::<Vec<_>>().join(" ")
}
