//! `bloomgate compile`

use std::fs::File;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;

use super::output;
use super::setup::{Location, ReadFlags};
use crate::catalog::Catalog;
use crate::compile::{CompileOptions, Job, SourceFile};
use crate::engine::{List, ListKind, ListRules};
use crate::filter::{FilterKind, FilterSpec};
use crate::index::{self, Draft};

#[derive(clap::Args)]
pub struct Args {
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

/// How lists become an index.
#[derive(clap::Args)]
pub struct IndexFlags {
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
    pub fn options(&self) -> Result<CompileOptions> {
        let filter =
            FilterSpec { kind: self.filter, false_positive_rate: self.false_positive_rate };
        filter.validate()?;
        let (read, sha1_keys) = (self.read.options(), self.sha1_keys);
        Ok(CompileOptions { read, filter, sha1_keys, ..CompileOptions::default() })
    }
}

/// The files, and the lists in the directories.
pub fn source_files(paths: &[PathBuf]) -> Result<Vec<SourceFile>> {
    let each = paths.iter().map(|path| SourceFile::all_in(path));
    Ok(each.collect::<Result<Vec<_>, _>>()?.concat())
}

pub fn run(args: Args) -> Result<ExitCode> {
    let Some(path) = &args.output else {
        let settings = args.location.recipe().load()?;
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
    // Whether its patterns fit together shows only when they are built.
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
