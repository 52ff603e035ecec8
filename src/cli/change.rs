//! What the commands that change live entries share: reading entries, having them stored, and telling the result.

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::sync::Once;

use anyhow::{Result, bail, ensure};
use nix::unistd::{Uid, User};
use serde::de::DeserializeOwned;

use super::open::load_live;
use super::output;
use crate::catalog::Catalog;
use crate::config::Settings;
use crate::daemon::control::{self, ControlError};
use crate::daemon::live::{Caveat, Report, Request, Subjects};
use crate::entry::{CONDITION_NAMES, Entry, Field, Syntax};
use crate::list::{Item, Problem, ReadOptions, Reader};
use crate::live::{Change, Live, LiveError, MAX_CHANGE_ENTRIES, patiently};

const PROBLEMS_SHOWN: usize = 10;
const CAVEATS_SHOWN: usize = 20;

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
                Item::Skipped(_) | Item::Notice(_) | Item::Setting(_) => {}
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
    static HAS_TOLD: Once = Once::new();
    let state_dir = &settings.state_dir;
    // A daemon that is starting or stopping has the store open, and no socket.
    let done = patiently(|| match control::ask(state_dir, request) {
        Err(ControlError::NoDaemon(_)) => {
            let live = Live::open_once(settings.live_options())?;
            live.status().repair.iter().for_each(|repair| eprintln!("bloomgate: {repair}"));
            let done = without_daemon(&live)?;
            HAS_TOLD.call_once(|| {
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

pub fn submit(settings: &Settings, request: Request) -> Result<Report> {
    through_daemon(settings, &control::Request::Live(request.clone()), |live| {
        let tally = live.apply(request.clone().into_change(&settings.guard)?)?;
        Ok(Report { tally, caveats: still_blocked(settings, &request.change) })
    })
}

/// Without a daemon, only a removal is worth loading the lists for.
fn still_blocked(settings: &Settings, change: &Change) -> Vec<Caveat> {
    if change.remove.is_empty() {
        return Vec::new();
    }
    let caveats = Catalog::open(settings.clone(), &output::progress_bar()).and_then(|catalog| {
        load_live(&catalog, None)?;
        Ok(Subjects::of(change).caveats(&catalog.current()))
    });
    let warn = |error: &_| eprintln!("bloomgate: cannot tell what still blocks: {error:#}");
    caveats.inspect_err(warn).unwrap_or_default()
}

pub fn print(report: &Report, as_json: bool) -> Result<ExitCode> {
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
