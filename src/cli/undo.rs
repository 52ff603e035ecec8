//! `bloomgate undo`

use std::process::ExitCode;

use anyhow::Result;

use super::change::{author, through_daemon};
use super::output;
use super::setup::Location;
use crate::daemon::control::Request;
use crate::live::{Undo, Undone};

#[derive(clap::Args)]
pub struct Args {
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

pub fn run(args: Args) -> Result<ExitCode> {
    let settings = args.location.recipe().load()?;
    let (what, by) = (args.what.as_deref().map_or(Undo::Last, Undo::named), author());
    let request = Request::Undo { what: what.clone(), by: by.clone() };
    let undone: Undone = through_daemon(&settings, &request, |live| live.undo(&what, &by))?;
    output::report(&undone, args.json)?;
    Ok(super::found(undone.tally.changed_since > 0))
}
