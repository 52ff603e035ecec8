//! `bloomgate remove`

use std::process::ExitCode;

use anyhow::Result;

use super::change::{author, gather, print, submit};
use super::setup::{Location, ReadFlags};
use crate::daemon::live::Request;
use crate::list::parse_entries;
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
    let mut remove = Vec::new();
    let parse =
        |text: &str| parse_subject(text).map(|one| vec![one]).or_else(|_| parse_entries(text));
    gather(&args.entries, &args.read, parse, |entry| {
        remove.push(entry.to_string());
        Ok(())
    })?;
    let change = Change { by: author(), add: Vec::new(), remove };
    print(&submit(&settings, Request { change, ..Request::default() })?, args.json)
}
