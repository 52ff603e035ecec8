//! `bloomgate dedup` and `count`: printing or counting distinct lines.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use bytesize::ByteSize;
use serde::Serialize;

use super::output::print_json;
use super::size::{parse_count, parse_rate};
use crate::dedup::{self, Column, Comparison, Counts, Fields, Job, Output, Source};
use crate::filter::{SeenFilter, sizing};
use crate::parallel;

const DEFAULT_MEMORY: ByteSize = ByteSize::mib(256);
const MIN_MEMORY: ByteSize = ByteSize::mb(1);
/// The least memory for each thread. With less, threads would spend their time on small reads and
/// writes.
const MEMORY_PER_THREAD: usize = 8 << 20;
const DEFAULT_HASHES: u32 = 7;
const DEFAULT_RATE: f64 = 1e-6;
/// A filter is overfull above this false-positive rate, or twice the one that was asked for.
const OVERFULL_RATE: f64 = 1e-3;

#[derive(clap::Args)]
#[group(skip)]
pub struct DedupArgs {
    /// Files to read, in order; `-` or none is standard input
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Compare addresses in canonical form, so that Bob@Example.COM repeats bob@example.com
    #[arg(long)]
    addresses: bool,
    /// Compare only these CSV or TSV columns, jointly: numbers from 1, or names in the header
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    fields: Vec<Column>,
    /// The character between columns, or `tab` [default: told from the first rows]
    #[arg(long, value_name = "CHAR", requires = "fields", value_parser = parse_delimiter)]
    delimiter: Option<u8>,
    /// The memory to stay within [default: 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_memory)]
    memory: Option<ByteSize>,
    /// Where to keep what does not fit into memory [default: $TMPDIR, or /var/tmp]
    #[arg(long, value_name = "DIR", conflicts_with = "approximate")]
    temp_dir: Option<PathBuf>,
    /// Use a filter: no disk and no delay, but a few distinct lines may be dropped
    #[arg(long, help_heading = "Approximate")]
    approximate: bool,
    /// Size the filter for this many distinct lines, such as 100M
    #[arg(long, value_name = "N", value_parser = parse_count)]
    #[arg(requires = "approximate", help_heading = "Approximate")]
    entries: Option<u64>,
    /// The share of new lines to drop once it holds that many [default: 0.000001]
    #[arg(long, value_name = "P", value_parser = parse_rate, conflicts_with_all = ["bits", "memory"])]
    #[arg(requires = "entries", help_heading = "Approximate")]
    false_positive_rate: Option<f64>,
    /// The bits of all K filters together, such as 2^33; overrides --memory
    #[arg(long, value_name = "M", value_parser = parse_count)]
    #[arg(requires = "approximate", help_heading = "Approximate")]
    bits: Option<u64>,
    /// The number of filters [default: the best for --entries, or 7]
    #[arg(long, value_name = "K", requires = "approximate", help_heading = "Approximate")]
    hashes: Option<u32>,
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    counts: Counts,
    #[serde(flatten)]
    loss: Option<Loss>,
}

/// What `--approximate` may have dropped.
#[derive(Serialize)]
struct Loss {
    expected_dropped: f64,
    overfull: bool,
}

pub fn dedup(args: DedupArgs) -> anyhow::Result<ExitCode> {
    // Whole blocks are written at once; the standard handle would search each for line ends.
    let mut stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    args.find_distinct(Some(&mut stdout))?;
    Ok(ExitCode::SUCCESS)
}

impl DedupArgs {
    fn find_distinct(&self, output: Output) -> anyhow::Result<Report> {
        if let Some(dir) = &self.temp_dir {
            // Try the folder now, or a mistyped name would show only once memory is full.
            let advice = || format!("cannot write to {}; give another --temp-dir", dir.display());
            tempfile::tempfile_in(dir).with_context(advice)?;
        }
        if self.approximate {
            return self.find_approximately(output);
        }
        Ok(Report { counts: dedup::exact(&self.job(), self.sources(), output)?, loss: None })
    }

    fn find_approximately(&self, output: Output) -> anyhow::Result<Report> {
        let mut filter = self.filter()?;
        let limit =
            self.false_positive_rate.map_or(OVERFULL_RATE, |rate| (2.0 * rate).min(rate.sqrt()));
        let mut overfull = false;
        let watch = |filter: &SeenFilter| {
            if !overfull && filter.false_positive_rate() > limit {
                overfull = true;
                eprintln!("bloomgate: WARNING: the filter is OVERFULL and is dropping new lines");
            }
        };
        let counts = dedup::approximate(&self.job(), self.sources(), output, &mut filter, watch)?;
        let expected_dropped = filter.expected_dropped();
        let Counts { lines, distinct } = counts;
        eprintln!(
            "bloomgate: kept {distinct} of {lines} lines; \
             expect {}{expected_dropped:.2} distinct lines to have been dropped",
            if overfull { "at least " } else { "" }
        );
        if overfull {
            eprintln!(
                "bloomgate: WARNING: the filter is OVERFULL: by the end it dropped {:.2}% of new \
                 lines; raise --entries, --bits or --memory, or leave out --approximate",
                filter.false_positive_rate() * 100.0
            );
        }
        Ok(Report { counts, loss: Some(Loss { expected_dropped, overfull }) })
    }

    fn job(&self) -> Job {
        let memory =
            self.memory.unwrap_or(DEFAULT_MEMORY).as_u64().try_into().unwrap_or(usize::MAX);
        let fields = Fields { columns: self.fields.clone(), delimiter: self.delimiter };
        // /tmp is often held in memory, which is what spilling is meant to spare.
        let usual_dir = || match std::env::var_os("TMPDIR") {
            None if tempfile::tempfile_in("/var/tmp").is_ok() => "/var/tmp".into(),
            _ => std::env::temp_dir(),
        };
        Job {
            comparison: Comparison {
                addresses: self.addresses,
                fields: (!self.fields.is_empty()).then_some(fields),
            },
            memory,
            threads: (memory / MEMORY_PER_THREAD).clamp(1, parallel::cores()),
            temporary_dir: match &self.temp_dir {
                None if self.approximate => PathBuf::new(),
                given => given.clone().unwrap_or_else(usual_dir),
            },
        }
    }

    fn sources(&self) -> Vec<Source> {
        let stdin =
            || Source::Stream { name: "standard input".into(), reader: Box::new(io::stdin()) };
        if self.files.is_empty() {
            return vec![stdin()];
        }
        let source =
            |path: &PathBuf| if path == "-" { stdin() } else { Source::File(path.clone()) };
        self.files.iter().map(source).collect()
    }

    fn filter(&self) -> anyhow::Result<SeenFilter> {
        let bits_in = |memory: ByteSize| memory.as_u64().saturating_mul(8);
        let (bits, best_hashes) = match (self.bits.or(self.memory.map(bits_in)), self.entries) {
            (bits, None) => (bits.unwrap_or(bits_in(DEFAULT_MEMORY)), DEFAULT_HASHES),
            (Some(bits), Some(entries)) => (bits, sizing::classic_for_bits(entries, bits).hashes),
            (None, Some(entries)) => {
                let rate = self.false_positive_rate.unwrap_or(DEFAULT_RATE);
                return Ok(match self.hashes {
                    None => SeenFilter::for_entries(entries, rate),
                    Some(hashes) => {
                        SeenFilter::new(sizing::seen_bits(entries, rate, hashes), hashes)
                    }
                }?);
            }
        };
        Ok(SeenFilter::new(bits, self.hashes.unwrap_or(best_hashes))?)
    }
}

fn parse_delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err("give one ASCII character other than a quote, or the word tab"),
    }
}

fn parse_memory(text: &str) -> Result<ByteSize, &'static str> {
    let size = text.parse().ok().filter(|&size| size >= MIN_MEMORY);
    size.ok_or("give 1MB or more, with a unit, such as 512MiB or 2GB")
}

#[derive(clap::Args)]
pub struct CountArgs {
    #[command(flatten)]
    lines: DedupArgs,
    /// Print JSON, with the number of all lines too
    #[arg(long)]
    json: bool,
}

pub fn count(args: CountArgs) -> anyhow::Result<ExitCode> {
    let report = args.lines.find_distinct(None)?;
    if args.json {
        print_json(&report)?;
    } else {
        writeln!(io::stdout(), "{}", report.counts.distinct)?;
    }
    Ok(ExitCode::SUCCESS)
}
