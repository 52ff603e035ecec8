//! `bloomgate add`, `remove`, `undo` and `forget`: the commands that change live entries.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Once;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::{Uid, User};
use serde::de::DeserializeOwned;

use super::setup::{Location, ReadFlags, load_live};
use super::{entries, output};
use crate::action::Action;
use crate::catalog::Catalog;
use crate::config::Settings;
use crate::daemon::control::{self, ControlError};
use crate::daemon::live::{
    self, Caveat, Forgotten, Intents, OnDanger, Report, Request, parse_mailbox,
};
use crate::engine::ListKind;
use crate::entry::{CONDITION_NAMES, Effect, Entry, Field, Syntax, Target};
use crate::history::History;
use crate::list::{Item, Problem, ReadOptions, Reader, parse_entries_as};
use crate::live::{
    Change, Live, LiveError, MAX_CHANGE_ENTRIES, Undo, Undone, parse_entry_name, retry_while_busy,
};

/// How many entries `--restore` adds in one change, since an export may exceed the limit of a
/// change.
const RESTORED_AT_ONCE: usize = 100_000;
const PROBLEMS_SHOWN: usize = 10;
const CAVEATS_SHOWN: usize = 20;

#[derive(clap::Args)]
pub struct AddArgs {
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

pub fn add(args: AddArgs) -> Result<ExitCode> {
    let settings = args.location.settings()?;
    if let Some(path) = &args.restore {
        return print(&restore(path, args.replace, &settings)?, args.json);
    }
    ensure!(args.lifetime != Some(Duration::ZERO), "--for needs a time above zero, such as 7d");
    let is_allow_list = args.kind == Some(ListKind::Allow);
    let read = ReadOptions { is_allow_list, ..args.read.options() };
    let (mut add, mut hints) = (Vec::new(), BTreeSet::new());
    let parse = |line: &str| parse_entries_as(line, read.fields);
    read_entries(&args.entries, &read, parse, |entry| {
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

/// A hint for an entry that does less than people expect of it.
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

/// Carries out `add --restore`. With `replaces`, entries that the backup lacks are removed.
fn restore(path: &Path, replaces: bool, settings: &Settings) -> Result<Report> {
    let entries::Export { entries: all, good_mail: rows, .. } = entries::read_export(path)
        .with_context(|| {
            format!("cannot read {} as the output of `bloomgate entries --json`", path.display())
        })?;
    if !rows.is_empty() {
        let request = control::Request::RestoreGoodMail { rows: rows.clone(), by: author() };
        through_daemon(settings, &request, |live| live.restore_good_mail(&rows, &author()))?;
    }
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

#[derive(clap::Args)]
pub struct RemoveArgs {
    /// With their conditions; an action makes no difference. With none, a list is read from
    /// standard input
    #[arg(value_name = "ENTRY")]
    entries: Vec<String>,
    #[command(flatten)]
    read: ReadFlags,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    location: Location,
}

pub fn remove(args: RemoveArgs) -> Result<ExitCode> {
    let settings = args.location.settings()?;
    let (mut remove, read) = (Vec::new(), args.read.options());
    // Accept an entry as `entries` prints it, even if `add` would now refuse that spelling.
    let parse = |text: &str| match parse_entry_name(text) {
        Ok(printed) if read.fields.is_empty() => Ok(vec![printed]),
        _ => parse_entries_as(text, read.fields),
    };
    read_entries(&args.entries, &read, parse, |entry| {
        remove.push(entry.to_string());
        Ok(())
    })?;
    let change = Change { by: author(), add: Vec::new(), remove };
    print(&submit(&settings, Request { change, ..Request::default() })?, args.json)
}

#[derive(clap::Args)]
pub struct UndoArgs {
    /// A change as `entries --history` names it, or an entry, to undo only its last change
    /// [default: the last change, if it is yours]
    #[arg(value_name = "CHANGE|ENTRY")]
    what: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    location: Location,
}

pub fn undo(args: UndoArgs) -> Result<ExitCode> {
    let settings = args.location.settings()?;
    let (what, by) = (args.what.as_deref().map_or(Undo::Last, Undo::named), author());
    let request = control::Request::Undo { what: what.clone(), by: by.clone() };
    let undone: Undone = through_daemon(&settings, &request, |live| live.undo(&what, &by))?;
    output::report(&undone, args.json)?;
    Ok(super::found(undone.tally.changed_since > 0))
}

#[derive(clap::Args)]
pub struct ForgetArgs {
    /// A whole mail address. It stands for its tags and other spellings too
    address: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    location: Location,
}

pub fn forget(args: ForgetArgs) -> Result<ExitCode> {
    let settings = args.location.settings()?;
    let (mailbox, by) = (parse_mailbox(&args.address)?, author());
    let request = control::Request::Forget { address: args.address, by: by.clone() };
    let forgotten: Forgotten = through_daemon(&settings, &request, |live| {
        let history =
            History::new(&settings.state_dir, settings.history, settings.live_options().fleet);
        let catalog = Catalog::open(settings.clone(), &output::progress_bar()).ok();
        live::forget(&mailbox, &by, live, &history, &settings, catalog.as_deref())
    })?;
    output::report(&forgotten, args.json)?;
    Ok(super::found(!forgotten.still_listed.is_empty()))
}

/// Who makes the change: the person behind `sudo`, or else the user.
pub fn author() -> String {
    let uid = Uid::current();
    let user = User::from_uid(uid).ok().flatten().map_or(format!("uid {uid}"), |user| user.name);
    std::env::var("SUDO_USER").ok().filter(|name| !name.is_empty()).unwrap_or(user)
}

/// Passes each entry of the arguments or, without any, of standard input to `take`. Fails if one
/// cannot be read or is refused.
fn read_entries(
    arguments: &[String],
    read: &ReadOptions,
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
        let mut reader = Reader::new(Box::new(io::stdin()), "standard input", read)?;
        let mut seen = 0;
        while let Some(batch) = reader.next_batch()? {
            batch.parse(&mut |line, item| match item {
                Item::Entry(entry) => seen = handle(Some(line), Ok(entry)),
                Item::Problem(problem) => seen = handle(Some(line), Err(problem)),
                Item::Skipped(_) | Item::Notice(_) | Item::Setting(_) | Item::Expiry(_) => {}
            });
            ensure!(seen <= MAX_CHANGE_ENTRIES, LiveError::TooMany { limit: MAX_CHANGE_ENTRIES });
        }
    } else {
        for argument in arguments {
            // A lone condition also parses as an address, and the entry before it would then hold
            // for everybody.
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
        let has_lost_quotes = |argument: &String| {
            Field::split_prefix(argument).is_some_and(|(field, text)| {
                field.syntax() == Syntax::Text && !text.starts_with(['"', '/'])
            })
        };
        let hint = match arguments {
            _ if arguments.iter().any(has_lost_quotes) => {
                "; the shell takes one pair of quotes away, so write 'name:\"Jane Doe\"' or 'subject:\"act now\"'"
            }
            [_, _, ..] => "; an entry with an action needs quotes",
            _ => "",
        };
        bail!("nothing was changed: {problems} of {count} entries cannot be used{hint}");
    }
    Ok(())
}

/// Has the daemon carry out the request or, if none is running, does the same to the store.
pub fn through_daemon<T: DeserializeOwned>(
    settings: &Settings,
    request: &control::Request,
    without_daemon: impl Fn(&Live) -> Result<T, LiveError>,
) -> Result<T> {
    static WARN_ONCE: Once = Once::new();
    let state_dir = &settings.state_dir;
    // A daemon that is starting or stopping has the store open, and no socket.
    let done = retry_while_busy(|| match control::ask(state_dir, request) {
        Err(ControlError::NoDaemon(_)) => {
            let live = Live::open_once(settings.live_options())?;
            live.status().repair.iter().for_each(|repair| eprintln!("bloomgate: {repair}"));
            let done = without_daemon(&live)?;
            WARN_ONCE.call_once(|| {
                eprintln!(
                    "bloomgate: no daemon is running with the state directory {}; the change is kept \
                     there for the next start. If yours is running, give the same --config or --state \
                     as it has",
                    state_dir.display()
                )
            });
            Ok(Ok(done))
        }
        answer => Ok(answer),
    });
    Ok(done??)
}

/// Applies a change to the live entries.
fn submit(settings: &Settings, request: Request) -> Result<Report> {
    through_daemon(settings, &control::Request::Live(request.clone()), |live| {
        let change = request.clone().into_change(&settings.guard)?;
        let (tally, change) = live.apply_with_id(change, request.keeps())?;
        Ok(Report { tally, change, caveats: still_blocked(settings, &request.change) })
    })
}

/// Tells which removed entries some list still blocks. Without a daemon, only a removal is worth
/// loading the lists for.
fn still_blocked(settings: &Settings, change: &Change) -> Vec<Caveat> {
    if change.remove.is_empty() {
        return Vec::new();
    }
    let caveats = Catalog::open(settings.clone(), &output::progress_bar()).and_then(|catalog| {
        load_live(&catalog, None)?;
        Ok(Intents::of(change).caveats(&catalog.current()))
    });
    let warn = |error: &_| eprintln!("bloomgate: cannot tell what still blocks: {error:#}");
    caveats.inspect_err(warn).unwrap_or_default()
}

/// Prints the result of `add` or `remove`.
fn print(report: &Report, as_json: bool) -> Result<ExitCode> {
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
