//! `bloomgate forget`

use std::process::ExitCode;

use anyhow::Result;

use super::change::{author, through_daemon};
use super::output;
use super::setup::Location;
use crate::catalog::Catalog;
use crate::daemon::control::Request;
use crate::daemon::live::{Forgotten, erase_hits, parse_mailbox};
use crate::history::History;

#[derive(clap::Args)]
pub struct Args {
    /// A whole mail address. It stands for its tags and other spellings too
    address: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    location: Location,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let settings = args.location.recipe().load()?;
    let (mailbox, by) = (parse_mailbox(&args.address)?, author());
    let request = Request::Forget { address: args.address, by: by.clone() };
    let forgotten: Forgotten = through_daemon(&settings, &request, |live| {
        let removed = live.forget(&mailbox, &by)?;
        let fleet = settings.live_options().fleet;
        erase_hits(live, &History::new(&settings.state_dir, settings.history, fleet))?;
        let catalog = Catalog::open(settings.clone(), &output::progress_bar()).ok();
        Ok(Forgotten::new(&mailbox, removed, &settings, catalog.as_deref()))
    })?;
    output::report(&forgotten, args.json)?;
    Ok(super::found(!forgotten.still_listed.is_empty()))
}
