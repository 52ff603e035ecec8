//! `bloomgate remove`

use std::process::ExitCode;

use anyhow::Result;

use super::change::{author, gather, print, submit};
use super::setup::{Location, ReadFlags};
use crate::daemon::live::Request;
use crate::list::parse_entries_as;
use crate::live::{Change, parse_subject};

#[derive(clap::Args)]
pub struct Args {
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

pub fn run(args: Args) -> Result<ExitCode> {
    let settings = args.location.recipe().load()?;
    let (mut remove, read) = (Vec::new(), args.read.options());
    // A stored entry is named as it is printed, even if nobody could type it so today.
    let parse = |text: &str| match parse_subject(text) {
        Ok(printed) if read.fields.is_empty() => Ok(vec![printed]),
        _ => parse_entries_as(text, read.fields),
    };
    gather(&args.entries, &read, parse, |entry| {
        remove.push(entry.to_string());
        Ok(())
    })?;
    let change = Change { by: author(), add: Vec::new(), remove };
    print(&submit(&settings, Request { change, ..Request::default() })?, args.json)
}
