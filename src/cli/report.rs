//! `bloomgate report`

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;

use super::hits::open_history;
use super::output;
use super::setup::Setup;
use crate::history::{REPORT_PERIOD, parse_period};

#[derive(clap::Args)]
pub struct Args {
    /// How far back, such as 30d or 2026-12-01 [default: 7d]
    #[arg(long, value_name = "TIME", value_parser = parse_period)]
    since: Option<Duration>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print one HTML page, with a chart
    #[arg(long, conflicts_with = "json")]
    html: bool,
    #[command(flatten)]
    setup: Setup,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (archive, _) = open_history(&args.setup.recipe().load()?)?;
    let report = archive.report(args.since.unwrap_or(REPORT_PERIOD))?;
    match args.html {
        true => output::print(report.html())?,
        false => output::report(&report, args.json)?,
    }
    Ok(ExitCode::SUCCESS)
}
