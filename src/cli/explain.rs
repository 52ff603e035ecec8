//! `bloomgate explain`: showing the reasons for a verdict, now or in the past.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};

use super::history::open_history;
use super::output;
use super::setup::{Attributes, Setup, open_catalog, open_input, stored_live};
use crate::config::Settings;
use crate::daemon::control::{self, ControlError, Request};
use crate::daemon::live;
use crate::explain::{Details, Explanation, Input, MAX_BOUNCE_BYTES, Question};
use crate::history::StoredFinding;
use crate::list::decompressed;
use crate::mail::Fact;
use crate::verdict::Verdict;

#[derive(clap::Args)]
pub struct Args {
    /// An address, a domain, <>, an IP address, a value with a prefix such as link:example.com,
    /// or an SMTP reply or log line
    #[arg(required_unless_present_any = ["message", "reference"])]
    address: Option<String>,
    /// A saved mail, or - for standard input. Of a forward or a bounce, the enclosed mail is judged
    #[arg(long, value_name = "FILE", conflicts_with = "address")]
    message: Option<PathBuf>,
    /// Judge this mail of the message: 0 for the message itself, 1 for the first in it
    #[arg(long, value_name = "NUMBER", requires = "message")]
    mail: Option<usize>,
    /// Show the fingerprint of each key, and false hits in the filters
    #[arg(long)]
    fingerprints: bool,
    /// Show what decided at the time: a ref, a bounce (- for standard input), an address or an entry
    #[arg(long = "ref", value_name = "REF", conflicts_with_all = ["address", "message", "Attributes"])]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new(), allow_hyphen_values = true)]
    reference: Option<String>,
    #[command(flatten)]
    attributes: Attributes,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    setup: Setup,
}

pub fn run(args: Args) -> Result<ExitCode> {
    if let Some(text) = &args.reference {
        return explain_past(&args.setup, text, args.json);
    }
    let settings = args.setup.settings()?;
    let details = Details { mail: args.mail, ..args.attributes.details() };
    let question = question(args.address.as_deref(), args.message.as_deref(), details, &settings)?;
    let explanation =
        explain(&args.setup, settings, question.expect("clap requires one of the two"))?;
    match args.json {
        true => output::print_json(&explanation)?,
        false => output::print(explanation.text(args.fingerprints))?,
    }
    Ok(match explanation.decision.verdict() {
        Verdict::Unknown(_) => ExitCode::from(super::FAILED),
        verdict => super::found(verdict != Verdict::Pass),
    })
}

/// Builds the question about a text or a saved message. `None` if neither is given.
pub fn question(
    text: Option<&str>,
    message: Option<&Path>,
    details: Details,
    settings: &Settings,
) -> Result<Option<Question>> {
    let history = || open_history(settings).map(|(archive, _)| archive).map_err(io::Error::other);
    let Some(path) = message else {
        return Ok(text.map(|text| Question::of_text(text, details, &history)).transpose()?);
    };
    let input = open_input(path).and_then(decompressed);
    let (input, _) = input.with_context(|| format!("cannot read {}", path.display()))?;
    Ok(Some(Question::of_message(input, details, &history)?))
}

/// Carries out `--ref`: prints the decisions in the history that the text refers to.
fn explain_past(setup: &Setup, text: &str, as_json: bool) -> Result<ExitCode> {
    let mut bytes = Vec::new();
    match text {
        "-" => _ = io::stdin().take(MAX_BOUNCE_BYTES as u64).read_to_end(&mut bytes)?,
        _ => bytes.extend(text.as_bytes()),
    }
    let text = String::from_utf8_lossy(&bytes);
    ensure!(!text.trim().is_empty(), "the text for --ref is empty");
    let explained = open_history(&setup.settings()?)?.0.explain(&text)?;
    let Some(latest) = explained.decisions.first() else {
        bail!("{}", explained.to_string().trim())
    };
    output::report(&explained, as_json)?;
    let same = explained.decisions.iter().filter(|it| it.event.reference == latest.event.reference);
    Ok(super::found(same.flat_map(|it| &it.event.findings).any(StoredFinding::has_decided)))
}

/// Asks the daemon, which knows what is really loaded. Reads the files instead if the flags name
/// lists, or the daemon cannot be asked.
fn explain(setup: &Setup, settings: Settings, question: Question) -> Result<Explanation> {
    let state_dir = settings.state_dir.clone();
    let ask = || control::ask(&state_dir, &Request::Explain(question.clone()));
    let note = match (!setup.names_lists()).then(ask) {
        None => None,
        Some(Err(ControlError::NoDaemon(_))) => {
            Some("No daemon is running with these settings; this is what the files say.".into())
        }
        Some(Err(error @ ControlError::Denied(_))) => {
            Some(format!("This is what the files say, not the daemon: {error}."))
        }
        Some(answer) => return Ok(answer?),
    };
    let named = match &question.input {
        Input::Address(text) => Some([Fact::typed(text.trim())]),
        Input::Message(_) | Input::Recorded(_) => None,
    };
    let mut explanation =
        open_catalog(settings, named.as_ref().map(|it| &it[..]))?.explain(&question)?;
    live::add_notes(&mut explanation, stored_live(&state_dir).ok().flatten());
    explanation.notes.extend(note);
    Ok(explanation)
}
