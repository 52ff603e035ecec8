//! How many distinct lines the filter drops, beside what theory expects.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use serde::Deserialize;

use crate::data::Data;
use crate::{Options, tools};

#[derive(Deserialize)]
struct Report {
    lines: u32,
    distinct: u32,
    expected_dropped: f64,
}

pub fn print_table(options: &Options, dir: &Path) -> Result<()> {
    println!("| Distinct lines | Bits | K | Dropped | Theory | Reported | Time | Memory |");
    println!("|{}", "---|".repeat(8));
    let (bits, output) = (format!("2^{}", options.bits_log2), dir.join("output"));
    for &lines in &options.lines {
        let data = Data::generate(dir, lines, 0)?;
        let input = data.path.to_string_lossy();
        for &hashes in &options.hashes {
            let size = [format!("--bits={bits}"), format!("--hashes={hashes}")];
            let count = ["count", "--json", "--approximate", &size[0], &size[1], &input];
            let run = tools::bloomgate(&count).run(&output, None)?;
            let report: Report = serde_json::from_slice(&fs::read(&output)?)?;
            let dropped = lines - report.distinct;
            let theory = expected_drops(lines, f64::from(options.bits_log2).exp2(), hashes);
            println!(
                "| {}M | {bits} | {hashes} | {dropped} | {theory:.1} | {:.1} | {:.2} s | {:.0} MB |",
                f64::from(lines) / 1e6,
                report.expected_dropped,
                run.wall.as_secs_f64(),
                run.peak.as_mb(),
            );
            ensure!(report.lines == lines, "{} lines were read", report.lines);
            // Drops follow Poisson's law. The last term is for expectations close to zero.
            let is_by_chance = (f64::from(dropped) - theory).abs() <= 4.0 * theory.sqrt() + 1.0;
            ensure!(is_by_chance, "that is further from theory than chance explains");
        }
    }
    println!();
    Ok(())
}

/// The sum, over all lines, of the false-positive rate that each one meets.
fn expected_drops(lines: u32, bits: f64, hashes: u8) -> f64 {
    const STEPS: u32 = 10_000;
    let step = f64::from(lines) / f64::from(STEPS);
    let rate = |held: f64| (1.0 - (-f64::from(hashes) * held / bits).exp()).powi(hashes.into());
    (0..STEPS).map(|n| rate((f64::from(n) + 0.5) * step) * step).sum()
}
