//! `bloomgate count`

use std::io::{self, Write};
use std::process::ExitCode;

use super::dedup;
use super::output::print_json;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    lines: dedup::Args,
    /// Print JSON, with the number of all lines too
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let report = args.lines.find_distinct(None)?;
    if args.json {
        print_json(&report)?;
    } else {
        writeln!(io::stdout(), "{}", report.counts.distinct)?;
    }
    Ok(ExitCode::SUCCESS)
}
