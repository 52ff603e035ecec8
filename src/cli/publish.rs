//! `bloomgate publish`

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytesize::ByteSize;

use super::compile::{IndexFlags, source_files};
use super::output;
use crate::catalog::publish::{ChangeReport, Publisher, Report, SigningKey};

#[derive(clap::Args)]
pub struct Args {
    /// Lists, directories of lists, or indexes
    #[arg(required = true)]
    sources: Vec<PathBuf>,
    /// The feed's folder, for any static web server. Nodes name its feed.json as their source
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// Sign the feed with this secret key; make one with `minisign -G -W`
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// What tells this feed from others that the key signs [default: its name so far, or one made from DIR]
    #[arg(long)]
    name: Option<String>,
    /// How long a file stays after feed.json has ceased to name it
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = humantime::parse_duration)]
    keep: Duration,
    /// Publish even though a file or directory has become empty
    #[arg(long)]
    accept_shrink: bool,
    #[command(flatten)]
    index: IndexFlags,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let folder = &args.output;
    if let Ok(served) = folder.canonicalize() {
        let is_served =
            |path: &PathBuf| path.canonicalize().is_ok_and(|it| it.starts_with(&served));
        let is_folder =
            |path: &PathBuf| path.is_dir() && path.canonicalize().is_ok_and(|it| it == served);
        ensure!(
            !args.sources.iter().any(is_folder),
            "{} is a source; choose another folder",
            folder.display()
        );
        ensure!(
            !args.key.iter().any(is_served),
            "the secret key lies in {}, where anybody could fetch it; move it",
            folder.display()
        );
    }
    let publisher = Publisher {
        paths: &args.sources,
        sources: &source_files(&args.sources)?,
        accepts_shrink: args.accept_shrink,
        options: &args.index.options()?,
        folder,
        name: args.name.as_deref(),
        key: args.key.as_deref().map(SigningKey::read).transpose()?,
        keep: args.keep,
        progress: output::progress_bar(),
    };
    let report = publisher.run()?;
    drop(publisher);

    report.skipped.messages().for_each(|message| eprintln!("bloomgate: skipped {message}"));
    report
        .new_start
        .iter()
        .for_each(|cause| eprintln!("bloomgate: started from a new base: {cause}"));
    if let Some(before) = report.entries_before.filter(|before| report.entries * 2 < *before) {
        eprintln!(
            "bloomgate: the list shrank from {before} to {} entries; unless that undoes a sudden \
             growth, each node holds it back until `bloomgate accept-shrink`",
            report.entries
        );
    }
    match args.json {
        true => output::print_json(&report)?,
        false => output::print(format_args!("{}: {}\n", folder.display(), describe(&report)))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn describe(report: &Report) -> String {
    let size = |bytes| ByteSize(bytes).display().si();
    let change = report.change.map(|ChangeReport { added, removed, bytes }| {
        format!("a change of {} ({added} added, {removed} removed)", size(bytes))
    });
    let base = report.base_bytes.map(|bytes| format!("a base of {}", size(bytes)));
    let written: Vec<_> = change.into_iter().chain(base).collect();
    match written.is_empty() {
        true => format!("{} entries, unchanged", report.entries),
        false => format!("{} entries; wrote {}", report.entries, written.join(" and ")),
    }
}
