//! `bloomgate doctor`: checking a running set-up, and printing a fix for each problem.

mod dangers;
mod mta;
mod sender;
mod zones;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::explain::question;
use super::mta::MtaFlags;
use super::output;
use super::setup::{Attributes, Location};
use crate::catalog::Status;
use crate::config::{Protocol, Settings, Socket};
use crate::daemon::control::{self, ControlError, Request};
use crate::daemon::doctor::{self, Report};
use crate::explain::Question;

#[derive(clap::Args)]
pub struct Args {
    /// A sender whose mail got through, its client's IP address, or a value such as link:example.com
    address: Option<String>,
    /// A saved mail that got through
    #[arg(long, value_name = "FILE", conflicts_with = "address")]
    message: Option<PathBuf>,
    #[command(flatten)]
    attributes: Attributes,
    #[command(flatten)]
    mta: MtaFlags,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    location: Location,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut report = Report::default();
    match args.location.settings() {
        Ok(settings) => {
            let (details, message) = (args.attributes.details(), args.message.as_deref());
            let question = question(args.address.as_deref(), message, details, &settings)?;
            examine(&settings, &args.mta, question, &mut report)?;
        }
        Err(error) => {
            report.problem(format!("{error:#}"), "correct the file, then run `bloomgate reload`")
        }
    }
    output::report(&report, args.json)?;
    Ok(super::found(report.problems() > 0))
}

fn examine(
    settings: &Settings,
    mta: &MtaFlags,
    question: Option<Question>,
    report: &mut Report,
) -> Result<()> {
    let state_dir = &settings.state_dir;
    let status: Status = match control::ask(state_dir, &Request::Status) {
        Err(ControlError::NoDaemon(_)) => {
            report.problem(
                format!("no daemon is running with the state directory {}", state_dir.display()),
                "run `systemctl start bloomgate`; `journalctl -u bloomgate` tells why it stopped",
            );
            return Ok(());
        }
        status => status?,
    };
    let listeners: Vec<(Protocol, String)> = control::ask(state_dir, &Request::Listeners)?;
    let listeners = listeners
        .into_iter()
        .map(|(protocol, socket)| Ok((protocol, socket.parse()?)))
        .collect::<Result<Vec<(Protocol, Socket)>>>()?;

    doctor::check_daemon(&status, report);
    mta::check(mta, &listeners, settings, &status, report);
    doctor::check_lists(&status, settings, report);
    zones::check(&status.zones, &listeners, report);
    if let Err(error) = dangers::check(settings, report) {
        report.note(format!("the live entries are not checked: {error:#}"));
    }
    question.map_or(Ok(()), |question| sender::check(question, settings, report))
}
