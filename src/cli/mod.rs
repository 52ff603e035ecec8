//! Arguments and output. Each command has a file of its own.

mod accept_shrink;
mod add;
mod change;
mod check;
mod compile;
mod count;
mod dedup;
mod doctor;
mod entries;
mod explain;
mod export;
mod forget;
mod generate;
mod hits;
mod init;
mod lint;
mod mta;
mod open;
mod opensmtpd_filter;
mod output;
mod publish;
mod reload;
mod remove;
mod report;
mod serve;
mod setup;
mod size;
mod status;
mod undo;
mod unused;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// The exit status of a command that found a blocked sender or a fault.
const FOUND: u8 = 1;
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
    Serve(serve::Args),
    /// Print a verdict for each address, from arguments or standard input
    Check(check::Args),
    /// Show why an address or a message is blocked or passes
    Explain(explain::Args),
    /// List past hits, or search them
    Hits(hits::Args),
    /// Sum up what was stopped, and by what
    Report(report::Args),
    /// List the entries that have not matched for a long time
    Unused(unused::Args),
    /// Block or allow senders at once, without editing a file
    Add(add::Args),
    /// Take back entries made with `add`
    Remove(remove::Args),
    /// Take back a change to the live entries
    Undo(undo::Args),
    /// Erase an address from the live entries and all history, on every node
    Forget(forget::Args),
    /// List the entries made with `add`, or their history
    Entries(entries::Args),
    /// Have the daemon load its settings and lists again, and wait for the result
    Reload(reload::Args),
    /// Show what the daemon has loaded
    Status(status::Args),
    /// Report unreadable, needless and dangerous lines
    Lint(lint::Args),
    /// Build an index from lists
    Compile(compile::Args),
    /// Write or update a feed, of which nodes fetch only the changes
    Publish(publish::Args),
    /// Print lists as plain text or as hashes
    Export(export::Args),
    /// Load a list that is held back for being empty or much smaller
    AcceptShrink(accept_shrink::Args),
    /// Write a starter set-up and print the lines for your mail server
    Init(init::Args),
    /// Find out why a listed sender might get through
    Doctor(doctor::Args),
    /// Run as a filter of OpenSMTPD, asking the daemon
    OpensmtpdFilter(opensmtpd_filter::Args),
    /// Print each distinct line once, in first-seen order
    Dedup(dedup::Args),
    /// Count distinct lines
    Count(count::Args),
    /// Work out how large a filter must be
    Size(size::Args),
    /// Write man pages and shell completions
    #[command(hide = true)]
    Generate(generate::Args),
}

pub fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Serve(args) => serve::run(args),
        Command::Check(args) => check::run(args),
        Command::Explain(args) => explain::run(args),
        Command::Hits(args) => hits::run(args),
        Command::Report(args) => report::run(args),
        Command::Unused(args) => unused::run(args),
        Command::Add(args) => add::run(args),
        Command::Remove(args) => remove::run(args),
        Command::Undo(args) => undo::run(args),
        Command::Forget(args) => forget::run(args),
        Command::Entries(args) => entries::run(args),
        Command::Reload(args) => reload::run(args),
        Command::Status(args) => status::run(args),
        Command::Lint(args) => lint::run(args),
        Command::Compile(args) => compile::run(args),
        Command::Publish(args) => publish::run(args),
        Command::Export(args) => export::run(args),
        Command::AcceptShrink(args) => accept_shrink::run(args),
        Command::Init(args) => init::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::OpensmtpdFilter(args) => opensmtpd_filter::run(args),
        Command::Dedup(args) => dedup::run(args),
        Command::Count(args) => count::run(args),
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

/// Status 1 if something was found, otherwise 0.
fn found(is_found: bool) -> ExitCode {
    if is_found { ExitCode::from(FOUND) } else { ExitCode::SUCCESS }
}
