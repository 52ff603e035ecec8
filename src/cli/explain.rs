//! `bloomgate explain`

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};

use super::output;
use super::setup::{Attributes, Setup, open_catalog};
use crate::decision::{Question, SavedMessage, Subject};
use crate::verdict::Verdict;

#[derive(clap::Args)]
pub struct Args {
    /// An address, a domain or <>
    #[arg(required_unless_present = "message")]
    address: Option<String>,
    /// A saved mail, or - for standard input
    #[arg(long, value_name = "FILE", conflicts_with = "address")]
    message: Option<PathBuf>,
    #[command(flatten)]
    attributes: Attributes,
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    setup: Setup,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let subject = match &args.message {
        Some(path) => Subject::Message(
            read_headers(path).with_context(|| format!("cannot read {}", path.display()))?,
        ),
        None => Subject::Address(args.address.unwrap_or_default()),
    };
    let Attributes { recipient, client, helo } = args.attributes;
    let question = Question { subject, recipient, client, helo };
    let explanation = open_catalog(args.setup.recipe().load()?)?.explain(&question)?;
    match args.json {
        true => output::print_json(&explanation)?,
        false => output::print(&explanation)?,
    }
    Ok(match explanation.decision.verdict() {
        Verdict::Unknown(_) => ExitCode::from(super::FAILED),
        verdict => super::found(verdict != Verdict::Pass),
    })
}

fn read_headers(path: &Path) -> io::Result<String> {
    match path == "-" {
        true => SavedMessage::read_headers(io::stdin()),
        false => SavedMessage::read_headers(File::open(path)?),
    }
}
