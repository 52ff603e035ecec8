//! What all commands share in writing to a terminal or a pipe.

use std::io::{self, Write};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Whether the reader of our output went away, as `head` does.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}

pub fn print_json(report: &impl serde::Serialize) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string_pretty(report)?)?)
}

/// A progress bar on standard error, which is drawn only if that is a terminal.
pub fn progress_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}% {eta}");
    ProgressBar::no_length()
        .with_style(style.expect("the template is valid"))
        .with_finish(ProgressFinish::AndClear)
}

/// Prints the text. Unlike `print!`, it returns an error for a closed pipe and does not panic.
pub fn print(text: impl std::fmt::Display) -> anyhow::Result<()> {
    Ok(write!(io::stdout().lock(), "{text}")?)
}

/// Prints a command's result as JSON or as text.
pub fn report(
    report: &(impl serde::Serialize + std::fmt::Display),
    as_json: bool,
) -> anyhow::Result<()> {
    if as_json { print_json(report) } else { print(report) }
}
