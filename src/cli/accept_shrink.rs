//! `bloomgate accept-shrink`

use std::process::ExitCode;

use anyhow::Result;

use super::output;
use super::setup::Location;
use crate::daemon::control::{self, Request};

#[derive(clap::Args)]
pub struct Args {
    /// The list's name, as `status` shows it
    name: String,
    #[command(flatten)]
    location: Location,
}

pub fn run(Args { name, location }: Args) -> Result<ExitCode> {
    let state_dir = location.recipe().load()?.state_dir;
    let entries: u64 = control::ask(&state_dir, &Request::AcceptShrink { list: name.clone() })?;
    output::print(format_args!("list {name} is up to date (entries: {entries})\n"))?;
    Ok(ExitCode::SUCCESS)
}
