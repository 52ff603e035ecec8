//! Measures bloomgate beside its peers, checks every verdict, and writes docs/performance.md.

mod bench;
mod command;
mod floor;
mod lists;
mod load;
mod peers;
mod report;
mod rows;
mod server;
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../../tests/it/support/mod.rs"]
mod support;

use std::fs;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use clap::Parser;
use clap::builder::PossibleValuesParser;

use bench::Bench;
use report::{Report, page};
use rows::{ROWS, Row};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/performance.md");

#[derive(Parser)]
#[command(disable_help_subcommand = true)]
struct Args {
    /// The rows to measure [default: all]
    #[arg(value_parser = PossibleValuesParser::new(ROWS.map(|(name, _)| name)))]
    rows: Vec<String>,
    /// Multiplies all sizes. Unless it is 1, a copy of the page under target/ gets the results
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
    let page = if args.scale == 1.0 { PAGE.into() } else { home.join("performance.md") };
    if args.scale != 1.0 {
        fs::copy(PAGE, &page)?;
    }
    let (binary, scratch) = (args.binary.canonicalize()?, home.join("run"));
    let bench = Bench {
        binary,
        scale: args.scale,
        data,
        scratch,
        real_lists: args.real_lists,
        real_mail: args.real_mail,
    };

    let mut failed = Vec::new();
    for (name, row) in ROWS {
        if !args.rows.is_empty() && !args.rows.iter().any(|chosen| chosen == name) {
            continue;
        }
        let started = Instant::now();
        println!("## {name}");
        match measure(&bench, row) {
            Ok(None) => println!("Nothing to measure."),
            Ok(Some(section)) => {
                section
                    .lines()
                    .filter(|it| !it.starts_with("<!--"))
                    .for_each(|it| println!("{it}"));
                page::merge(&page, name, &section)?;
            }
            Err(error) => {
                println!("FAILED: {error:#}");
                failed.push(name);
            }
        }
        println!("({name} took {:.0} s)\n", started.elapsed().as_secs_f64());
    }
    println!("The results are in {}.", page.display());
    ensure!(failed.is_empty(), "these rows failed: {}", failed.join(" "));
    Ok(())
}

fn measure(bench: &Bench, row: Row) -> Result<Option<String>> {
    _ = fs::remove_dir_all(&bench.scratch);
    fs::create_dir(&bench.scratch)?;
    let mut report = Report::default();
    // The helpers shared with the tests fail by panicking, which must not end the other rows.
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| row(bench, &mut report)));
    fs::remove_dir_all(&bench.scratch)?;
    outcome.map_err(|_| anyhow!("it panicked"))??;
    Ok(Some(report.to_string()).filter(|section| !section.trim().is_empty()))
}
