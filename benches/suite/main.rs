//! Measures bloomgate beside its peers, checks every verdict, and writes the results to docs/.

mod bench;
mod chart;
mod command;
mod figures;
mod floor;
mod lists;
mod load;
mod peers;
mod protocol;
mod report;
mod results;
mod row;
mod rows;
mod server;
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../../tests/it/support/mod.rs"]
mod support;

use std::fs;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};

use anyhow::{Result, anyhow, ensure};
use clap::Parser;
use clap::builder::PossibleValuesParser;

use bench::{Bench, empty_folder};
use report::Report;
use results::Results;
use row::Row;
use rows::ROWS;

const DOCS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs");

#[derive(Parser)]
#[command(disable_help_subcommand = true)]
struct Args {
    /// The rows to measure [default: all]
    #[arg(value_parser = PossibleValuesParser::new(ROWS.iter().map(|row| row.name)))]
    rows: Vec<String>,
    /// Leaves a row out (repeatable)
    #[arg(long, value_name = "ROW", hide_possible_values = true)]
    #[arg(value_parser = PossibleValuesParser::new(ROWS.iter().map(|row| row.name)))]
    skip: Vec<String>,
    /// Multiplies all sizes. Unless it is 1, the results go to target/tmp/suite
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// The bloomgate to measure
    #[arg(long, value_name = "FILE", default_value = env!("CARGO_BIN_EXE_bloomgate"))]
    binary: PathBuf,
    /// Published lists of domains, for the row `real`
    #[arg(long, value_name = "FILE", num_args = 1..)]
    real_lists: Vec<PathBuf>,
    /// A folder with a message in each .txt file, for the row `fields`
    #[arg(long, value_name = "DIR")]
    real_mail: Option<PathBuf>,
    /// Passed by `cargo bench`, and not by `cargo test --benches`
    #[arg(long, hide = true)]
    bench: bool,
    #[command(subcommand)]
    role: Option<Role>,
}

#[derive(clap::Subcommand)]
enum Role {
    #[command(hide = true)]
    Floor(floor::Args),
}

fn main() -> Result<()> {
    let args = Args::parse();
    if let Some(Role::Floor(floor)) = args.role {
        return floor::serve(floor);
    }
    if !args.bench {
        return Ok(());
    }
    let home = Path::new(env!("CARGO_TARGET_TMPDIR")).join("suite");
    let data = home.join("data");
    fs::create_dir_all(&data)?;
    let output = if args.scale == 1.0 { Path::new(DOCS) } else { &home };
    let mut results = Results::open(ROWS, Path::new(DOCS), output)?;
    let (binary, scratch) = (args.binary.canonicalize()?, home.join("run"));
    empty_folder(&scratch)?;
    let bench = Bench {
        binary,
        scale: args.scale,
        data,
        scratch,
        real_lists: args.real_lists,
        real_mail: args.real_mail,
    };

    let version = bench.bloomgate("--version").text()?;

    let is_among = |names: &[String], row: &Row| names.iter().any(|name| name == row.name);
    let chosen = ROWS.iter().filter(|row| args.rows.is_empty() || is_among(&args.rows, row));
    let (mut failed, mut times, run_started) = (Vec::new(), Vec::new(), Instant::now());
    for row in chosen.filter(|row| !is_among(&args.skip, row)) {
        let (name, started) = (row.name, Instant::now());
        println!("## {name}");
        let mut report = Report::default();
        let outcome = measure(&bench, row, &mut report);
        let tables = report.to_string();
        tables.lines().filter(|it| !it.starts_with("<!--")).for_each(|it| println!("{it}"));
        match outcome {
            Ok(()) if tables.trim().is_empty() => println!("Nothing to measure."),
            Ok(()) => {
                let now = humantime::format_rfc3339(SystemTime::now()).to_string();
                let origin = format!("{} on {}", version.trim(), &now[..10]);
                results.set(row, &format!("Row `{name}`, measured with {origin}.\n{tables}"));
            }
            Err(error) => {
                println!("FAILED, so the row keeps its earlier results: {error:#}");
                failed.push(name);
            }
        }
        // Written after each row, so that a run can be stopped at any time.
        results.write()?;
        let [seconds, total] = [started, run_started].map(|it| it.elapsed().as_secs());
        println!("({name} took {seconds} s; {total} s so far)\n");
        times.push(format!("{name} {seconds} s"));
    }
    println!("Times: {}.\nThe results are in {}.", times.join(", "), output.display());
    ensure!(failed.is_empty(), "these rows failed: {}", failed.join(" "));
    Ok(())
}

/// Runs a row, and empties the scratch folder after it.
fn measure(bench: &Bench, row: &Row, report: &mut Report) -> Result<()> {
    // The helpers shared with the tests fail by panicking, which must not end the other rows.
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| (row.measure)(bench, report)));
    empty_folder(&bench.scratch)?;
    outcome.map_err(|_| anyhow!("it panicked"))?
}
