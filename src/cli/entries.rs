//! `bloomgate entries`: printing the live entries or their history, and the JSON backup of them.

use std::io::{self, BufReader, BufWriter, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::output;
use super::setup::{Location, open_input, stored_live, warn_if_awaited};
use crate::entry::Conditions;
use crate::live::{EventKind, Filter, Lists, LiveEntry, LiveEvent, View};
use crate::text::decoded;

const EXPORT_FORMAT: u32 = 1;
const PAGE_ENTRIES: usize = 10_000;

#[derive(clap::Args)]
pub struct Args {
    /// Only those whose entry, note or author holds this text
    text: Option<String>,
    /// Only the entries with this recipient=
    #[arg(long, value_name = "ADDRESS", conflicts_with = "history")]
    recipient: Option<String>,
    /// Only those of this list
    #[arg(long, value_enum, default_value = "both", conflicts_with = "history")]
    list: Lists,
    /// Show who changed what and when, oldest first
    #[arg(long)]
    history: bool,
    /// Without --history, this is an export for `bloomgate add --restore`
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    location: Location,
}

/// The backup that `entries --json` writes and `add --restore` reads.
#[derive(Deserialize)]
pub struct Export {
    format: u32,
    pub entries: Vec<LiveEntry>,
    #[serde(default)]
    pub good_mail: Vec<String>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let settings = args.location.settings()?;
    let state_dir = &settings.state_dir;
    // Without this check, a mistyped path would make an empty backup.
    ensure!(
        state_dir.try_exists().unwrap_or(true),
        "there is no state directory {}; give the same --config or --state as the daemon has",
        state_dir.display()
    );
    let (view, text) = (stored_live(state_dir)?, args.text.unwrap_or_default());
    // `add --restore --replace` would empty the fleet with such a backup.
    if warn_if_awaited(&settings, view.as_ref()) && args.json && !args.history {
        let first = view
            .as_ref()
            .map(|view| view.page(&Filter { lists: Lists::Both, ..Filter::default() }, 1))
            .transpose()?;
        ensure!(
            first.is_some_and(|page| !page.entries.is_empty()),
            "the backup would be empty; make it on a node that `bloomgate status` shows in step"
        );
    }
    let mut out = BufWriter::new(io::stdout().lock());
    if args.history {
        let events = view.map(|view| view.history(&text, usize::MAX));
        let events: Vec<_> = events.into_iter().flatten().rev().collect();
        match args.json {
            true => output::print_json(&events)?,
            false => events.iter().try_for_each(|event| write_event(&mut out, event))?,
        }
    } else {
        let recipient = args.recipient.as_deref().map(Conditions::parse_recipient).transpose()?;
        let recipient = recipient.map(|key| key.into_owned());
        let filter = Filter { recipient, text, after: None, lists: args.list };
        match args.json {
            true => write_export(&mut out, view.as_ref(), filter)?,
            false => for_each(view.as_ref(), filter, |entry| write_line(&mut out, entry))?,
        }
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

/// Visits the live entries that pass the filter, a page at a time. `view` is `None` if there is no
/// store.
pub fn for_each(
    view: Option<&View>,
    mut filter: Filter,
    mut visit: impl FnMut(&LiveEntry) -> io::Result<()>,
) -> Result<()> {
    let Some(view) = view else { return Ok(()) };
    loop {
        let page = view.page(&filter, PAGE_ENTRIES)?;
        page.entries.iter().try_for_each(&mut visit)?;
        let Some(next) = page.next else { return Ok(()) };
        filter.after = Some(next);
    }
}

/// Writes an entry as a line of a list, with its author, time and note in a comment.
fn write_line(out: &mut impl Write, one: &LiveEntry) -> io::Result<()> {
    let mark = if one.is_final { "final, " } else { "" };
    let mark = if one.is_learned { "learned " } else { mark };
    write!(out, "{}  # {mark}by {}", one.entry, one.by)?;
    one.added.iter().try_for_each(|added| write!(out, " at {added}"))?;
    write_end(out, one)
}

fn write_event(out: &mut impl Write, event: &LiveEvent) -> io::Result<()> {
    let verb = match event.kind {
        EventKind::Added => "added",
        EventKind::Changed => "changed",
        EventKind::Removed => "removed",
        EventKind::Forgot => "forgot",
    };
    let change = event.change.as_deref().unwrap_or("-");
    write!(out, "{change:12} {} {} {verb} ", event.at, event.by)?;
    if let Some(before) = event.before.as_ref().filter(|_| event.kind == EventKind::Changed) {
        write!(out, "{}{} to ", before.entry, final_mark(before.is_final))?;
    }
    write!(out, "{}{}", event.entry, final_mark(event.is_final))?;
    if event.is_learned {
        write!(out, " (learned)")?;
    }
    if event.more > 0 {
        write!(out, " and changed {} more", event.more)?;
    }
    write_end(
        out,
        &LiveEntry { expires: event.expires, note: event.note.clone(), ..LiveEntry::default() },
    )
}

fn final_mark(is_final: bool) -> &'static str {
    if is_final { " (final)" } else { "" }
}

/// Ends a line with the entry's expiry, the entry that it temporarily covers, and its note.
fn write_end(
    out: &mut impl Write,
    LiveEntry { expires, covers, note, .. }: &LiveEntry,
) -> io::Result<()> {
    expires.iter().try_for_each(|end| write!(out, ", until {end}"))?;
    covers.iter().try_for_each(|below| write!(out, ", then `{}` by {}", below.entry, below.by))?;
    writeln!(out, "{}{note}", if note.is_empty() { "" } else { ": " })
}

/// Writes the JSON export with one entry a line, for `grep` and `diff`.
fn write_export(out: &mut impl Write, view: Option<&View>, filter: Filter) -> Result<()> {
    write!(out, r#"{{"format":{EXPORT_FORMAT},"entries":["#)?;
    let mut separator = "\n";
    let is_whole =
        filter.text.is_empty() && filter.recipient.is_none() && filter.lists != Lists::Live;
    let good_mail = view.filter(|_| is_whole).map(View::good_mail_rows).unwrap_or_default();
    for_each(view, filter, |entry| {
        out.write_all(std::mem::replace(&mut separator, ",\n").as_bytes())?;
        Ok(serde_json::to_writer(&mut *out, entry)?)
    })?;
    write!(out, "\n]")?;
    if !good_mail.is_empty() {
        write!(out, ",\n\"good_mail\":{}", serde_json::to_string_pretty(&good_mail)?)?;
    }
    Ok(writeln!(out, "}}")?)
}

pub fn read_export(path: &Path) -> Result<Export> {
    let input = open_input(path)?;
    let export @ Export { format, .. } = serde_json::from_reader(BufReader::new(decoded(input)))?;
    ensure!(format == EXPORT_FORMAT, "it has format {format}; upgrade bloomgate");
    Ok(export)
}
