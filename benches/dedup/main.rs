//! Measures `dedup` and `count` on generated lines, checks every result, and prints their
//! section of docs/performance.md.

mod approximate;
mod data;
mod exact;
mod process;
mod report;
mod tools;

use std::path::PathBuf;

use anyhow::Result;
use bytesize::ByteSize;
use clap::{Parser, ValueEnum};

use report::Report;
use tools::{Peer, Task};

#[derive(Parser)]
#[command(bin_name = "cargo bench --bench dedup --")]
struct Options {
    /// The tables to print
    #[arg(value_enum, default_values = ["exact", "approximate"])]
    tables: Vec<Table>,
    /// Sizes of the input; the approximate table is for the last
    #[arg(long, value_delimiter = ',', default_value = "10M,100M", value_parser = parse_lines)]
    lines: Vec<u32>,
    /// The share of lines that repeat an earlier one, in percent
    #[arg(long, value_delimiter = ',', default_value = "0,50,99")]
    #[arg(value_parser = clap::value_parser!(u8).range(..100))]
    repeats: Vec<u8>,
    #[arg(long, value_delimiter = ',', default_value = "dedup,count")]
    commands: Vec<Task>,
    /// The tools to compare with; none if the flag has no value
    #[arg(long, value_delimiter = ',', num_args = 0..=1, default_value = "sort,awk,duckdb")]
    peers: Vec<Peer>,
    /// DuckDB's own program, not the Python script that starts it
    #[arg(long, env = "DUCKDB", default_value = "duckdb")]
    duckdb: PathBuf,
    /// The memory that every tool is given
    #[arg(long, default_value = "256MiB")]
    memory: ByteSize,
    /// Where input, output and temporary files go: up to 150 bytes for each line
    #[arg(long, default_value = env!("CARGO_TARGET_TMPDIR"))]
    dir: PathBuf,
    /// Cargo passes this to every benchmark
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Table {
    /// Time and memory, beside other tools
    Exact,
    /// The distinct lines that `--approximate` drops
    Approximate,
}

fn parse_lines(text: &str) -> Result<u32, &'static str> {
    let count = text.parse().ok().and_then(|size: ByteSize| size.as_u64().try_into().ok());
    count.filter(|&count| count > 0).ok_or("give a number up to 4G, such as 10M")
}

fn main() -> Result<()> {
    let options = Options::parse();
    let dir = tempfile::tempdir_in(&options.dir)?;
    let mut report = Report::default();
    options.tables.iter().try_for_each(|table| match table {
        Table::Exact => exact::measure(&options, dir.path(), &mut report),
        Table::Approximate => approximate::measure(&options, dir.path(), &mut report),
    })?;
    print!("{report}");
    Ok(())
}
