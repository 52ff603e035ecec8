//! `bloomgate remove`

use std::process::ExitCode;

use anyhow::Result;

use super::setup::{Location, ReadFlags};
use super::{add, output};
use crate::catalog::Catalog;
use crate::daemon::live::{self, Request};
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
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    location: Location,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let settings = args.location.recipe().load()?;
    let mut remove = Vec::new();
    let parse = |text: &str| {
        parse_entries(text).or_else(|problem| Ok(vec![parse_subject(text).or(Err(problem))?]))
    };
    add::gather(&args.entries, &args.read, parse, |entry| {
        remove.push(entry.to_string());
        Ok(())
    })?;
    let lists = || {
        let catalog = Catalog::open(settings.clone(), &output::progress_bar())
            .and_then(|catalog| live::load_into(&catalog).map(|_| catalog));
        catalog
            .map_err(|error| eprintln!("bloomgate: cannot tell what still blocks: {error:#}"))
            .ok()
    };
    let change = Change { by: add::author(), add: Vec::new(), remove };
    let report = live::submit(&settings, Request { change, ..Request::default() }, lists)?;
    add::print(&report, args.json)
}
