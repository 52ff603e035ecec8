//! `bloomgate reload`

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use super::output;
use super::setup::Location;
use crate::daemon::control::{self, Reloaded, Request};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    location: Location,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let settings = args.location.recipe().load();
    let state_dir = settings.context("nothing was reloaded")?.state_dir;
    let Reloaded { summary, warnings, refusals } = control::ask(&state_dir, &Request::Reload)?;
    warnings.iter().for_each(|warning| eprintln!("bloomgate: {warning}"));
    output::print(format_args!("reloaded: {summary}\n"))?;
    ensure!(refusals.is_empty(), refusals.join("\nbloomgate: "));
    Ok(ExitCode::SUCCESS)
}
