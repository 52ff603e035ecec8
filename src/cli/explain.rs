//! `bloomgate explain`

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};

use super::output;
use super::setup::{Attributes, Setup, open_catalog};
use crate::daemon::control::{self, ControlError, Request};
use crate::daemon::live;
use crate::decision::{Explanation, Question, SavedMessage, Subject};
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
    let explanation = explain(&args.setup, question)?;
    match args.json {
        true => output::print_json(&explanation)?,
        false => output::print(&explanation)?,
    }
    Ok(match explanation.decision.verdict() {
        Verdict::Unknown(_) => ExitCode::from(super::FAILED),
        verdict => super::found(verdict != Verdict::Pass),
    })
}

/// The daemon knows what is really loaded, so it is asked first.
fn explain(setup: &Setup, question: Question) -> Result<Explanation> {
    let settings = setup.recipe().load()?;
    let mut note = None;
    if !setup.names_lists() {
        match control::ask(&settings.state_dir, &Request::Explain(question.clone())) {
            Err(ControlError::NoDaemon(_)) => {
                note = Some(
                    "No daemon is running with these settings; this is what the files say.".into(),
                )
            }
            Err(error @ ControlError::Denied(_)) => {
                note = Some(format!("This is what the files say, not the daemon: {error}."))
            }
            answer => return Ok(answer?),
        }
    }
    let state_dir = settings.state_dir.clone();
    let mut explanation = open_catalog(settings)?.explain(&question)?;
    live::add_remarks(&mut explanation, live::stored(&state_dir).ok().flatten());
    explanation.notes.extend(note);
    Ok(explanation)
}

fn read_headers(path: &Path) -> io::Result<String> {
    match path == "-" {
        true => SavedMessage::read_headers(io::stdin()),
        false => SavedMessage::read_headers(File::open(path)?),
    }
}
