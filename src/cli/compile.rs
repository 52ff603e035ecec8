//! `bloomgate compile` and `publish`: turning lists into an index or a feed.

use std::fs::File;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;

use super::output;
use super::setup::{Location, ReadFlags};
use crate::catalog::Catalog;
use crate::catalog::publish::{ChangeReport, PublishReport, Publisher, SigningKey};
use crate::compile::{CompileOptions, Job, SourceFile};
use crate::engine::{List, ListKind, ListRules};
use crate::filter::{FilterKind, FilterSpec};
use crate::index::{self, Draft};

#[derive(clap::Args)]
pub struct CompileArgs {
    /// Lists, directories of lists, or indexes. With none, the configured lists are compiled
    /// into the daemon's cache, so that its next start is quick
    #[arg(requires = "output")]
    sources: Vec<PathBuf>,
    /// The index to write. It is replaced only when the new one is whole
    #[arg(short, long, value_name = "FILE", requires = "sources")]
    output: Option<PathBuf>,
    #[command(flatten)]
    index: IndexFlags,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    location: Location,
}

// The flags that say how lists become an index.
#[derive(clap::Args)]
struct IndexFlags {
    /// The kind of filter that is kept in memory
    #[arg(long, value_enum, default_value_t)]
    filter: FilterKind,
    /// The share of clean look-ups that may cost a disk read
    #[arg(long, value_name = "RATE")]
    false_positive_rate: Option<f64>,
    /// File mailboxes under their SHA-1 too, for hashed DNS queries
    #[arg(long)]
    sha1_keys: bool,
    #[command(flatten)]
    read: ReadFlags,
}

impl IndexFlags {
    fn options(&self) -> Result<CompileOptions> {
        let filter =
            FilterSpec { kind: self.filter, false_positive_rate: self.false_positive_rate };
        filter.validate()?;
        let (read, sha1_keys) = (self.read.options(), self.sha1_keys);
        Ok(CompileOptions { read, filter, sha1_keys, ..CompileOptions::default() })
    }
}

/// Expands directories into the list files in them.
fn source_files(paths: &[PathBuf]) -> Result<Vec<SourceFile>> {
    let each = paths.iter().map(|path| SourceFile::all_in(path));
    Ok(each.collect::<Result<Vec<_>, _>>()?.concat())
}

pub fn compile(args: CompileArgs) -> Result<ExitCode> {
    let Some(path) = &args.output else {
        let settings = args.location.settings()?;
        ensure!(
            settings.file.is_some(),
            "there is nothing to compile; give SOURCE -o FILE, or --config FILE"
        );
        Catalog::prepare(&settings, &output::progress_bar())?;
        return Ok(ExitCode::SUCCESS);
    };
    let started = Instant::now();
    let (options, sources) = (args.index.options()?, source_files(&args.sources)?);
    let is_replaceable = |old: &File| {
        index::is_index(old).unwrap_or(false)
            || old.metadata().is_ok_and(|old| old.is_file() && old.len() == 0)
    };
    ensure!(
        File::open(path).ok().is_none_or(|old| is_replaceable(&old)),
        "{} exists and is not an index; choose another name or remove it",
        path.display()
    );

    let cannot_write = || format!("cannot write {}", path.display());
    let draft = Draft::replacing(path).with_context(cannot_write)?;
    let index = std::sync::Arc::new(
        Job { progress: output::progress_bar(), ..Job::new(&sources, &options) }.run(&draft)?,
    );
    // Load the index before committing it: only then are its patterns compiled together.
    List::new(ListRules::new("", ListKind::Block), index.clone(), None)?;
    draft.commit().with_context(cannot_write)?;

    let (summary, seconds) = (index.summary(), started.elapsed().as_secs_f64());
    summary.problems.messages().for_each(|message| eprintln!("bloomgate: skipped {message}"));
    if args.json {
        output::print_json(&serde_json::json!({
            "entries": summary.entries,
            "duplicates": summary.duplicates,
            "skipped": summary.problems,
            "memory_bytes": index.memory_bytes(),
            "disk_bytes": index.file_bytes(),
            "seconds": seconds,
        }))?;
    } else {
        let [memory, disk] =
            [index.memory_bytes(), index.file_bytes()].map(|bytes| ByteSize(bytes).display().si());
        output::print(format_args!(
            "{}: {} entries ({} duplicates, {} lines skipped), {memory} in memory, {disk} on disk, {seconds:.1} s\n",
            path.display(),
            summary.entries,
            summary.duplicates,
            summary.problems.count(),
        ))?;
    }
    Ok(ExitCode::SUCCESS)
}

#[derive(clap::Args)]
pub struct PublishArgs {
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

pub fn publish(args: PublishArgs) -> Result<ExitCode> {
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
    // Clears the progress bar before anything is printed.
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

fn describe(report: &PublishReport) -> String {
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
