//! The command line: parsing arguments, running a command and printing its result. Commands that
//! belong together share a file.

mod check;
mod compile;
mod daemon;
mod dedup;
mod doctor;
mod entries;
mod explain;
mod export;
mod generate;
mod history;
mod init;
mod learn;
mod lint;
mod live;
mod mta;
mod opensmtpd_filter;
mod output;
mod setup;
mod size;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// The exit status of a command that found a blocked sender or a fault.
const FOUND: u8 = 1;
/// The exit status after an error or an unknown verdict.
const FAILED: u8 = 2;

/// Tells a mail server whether a sender is on a blacklist, and why
#[derive(Parser)]
#[command(name = "bloomgate", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Answer mail servers, in the foreground
    Serve(daemon::ServeArgs),
    /// Print a verdict for each address, from arguments or standard input
    Check(check::Args),
    /// Show why an address or a message is blocked or passes
    Explain(explain::Args),
    /// List past hits, or search them
    Hits(history::HitsArgs),
    /// Sum up what was stopped, and by what
    Report(history::ReportArgs),
    /// List the entries that have not matched for a long time
    Unused(history::UnusedArgs),
    /// Block or allow senders at once, without editing a file
    Add(live::AddArgs),
    /// Learn entries from reported spam, and from good mail what to spare
    Learn(learn::Args),
    /// Take back entries made with `add`
    Remove(live::RemoveArgs),
    /// Take back a change to the live entries
    Undo(live::UndoArgs),
    /// Erase an address from the live entries and all history, on every node
    Forget(live::ForgetArgs),
    /// List the entries made with `add`, or their history
    Entries(entries::Args),
    /// Have the daemon load its settings and lists again, and wait for the result
    Reload(daemon::ReloadArgs),
    /// Show what the daemon has loaded
    Status(daemon::StatusArgs),
    /// Report unreadable, needless and dangerous lines
    Lint(lint::Args),
    /// Build an index from lists
    Compile(compile::CompileArgs),
    /// Write or update a feed, of which nodes fetch only the changes
    Publish(compile::PublishArgs),
    /// Print lists as plain text or as hashes
    Export(export::Args),
    /// Load a list that is held back for being empty or much smaller
    AcceptShrink(daemon::AcceptShrinkArgs),
    /// Write a starter set-up and print the lines for your mail server
    Init(init::Args),
    /// Find out why a listed sender might get through
    Doctor(doctor::Args),
    /// Run as a filter of OpenSMTPD, asking the daemon
    OpensmtpdFilter(opensmtpd_filter::Args),
    /// Print each distinct line once, in first-seen order
    Dedup(dedup::DedupArgs),
    /// Count distinct lines
    Count(dedup::CountArgs),
    /// Work out how large a filter must be
    Size(size::Args),
    /// Write man pages and shell completions
    #[command(hide = true)]
    Generate(generate::Args),
}

/// Runs the command that the arguments name.
pub fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Serve(args) => daemon::serve(args),
        Command::Check(args) => check::run(args),
        Command::Explain(args) => explain::run(args),
        Command::Hits(args) => history::hits(args),
        Command::Report(args) => history::report(args),
        Command::Unused(args) => history::unused(args),
        Command::Add(args) => live::add(args),
        Command::Learn(args) => learn::run(args),
        Command::Remove(args) => live::remove(args),
        Command::Undo(args) => live::undo(args),
        Command::Forget(args) => live::forget(args),
        Command::Entries(args) => entries::run(args),
        Command::Reload(args) => daemon::reload(args),
        Command::Status(args) => daemon::status(args),
        Command::Lint(args) => lint::run(args),
        Command::Compile(args) => compile::compile(args),
        Command::Publish(args) => compile::publish(args),
        Command::Export(args) => export::run(args),
        Command::AcceptShrink(args) => daemon::accept_shrink(args),
        Command::Init(args) => init::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::OpensmtpdFilter(args) => opensmtpd_filter::run(args),
        Command::Dedup(args) => dedup::dedup(args),
        Command::Count(args) => dedup::count(args),
        Command::Size(args) => size::run(args),
        Command::Generate(args) => generate::run(args),
    };
    result.unwrap_or_else(|error| {
        if output::is_closed_pipe(&error) {
            return ExitCode::SUCCESS;
        }
        eprintln!("bloomgate: {error:#}");
        ExitCode::from(FAILED)
    })
}

/// The exit status of a command that has run: [`FOUND`] if it found something, otherwise 0.
fn found(is_found: bool) -> ExitCode {
    if is_found { ExitCode::from(FOUND) } else { ExitCode::SUCCESS }
}
