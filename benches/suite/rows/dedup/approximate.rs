//! How many distinct lines the filter drops, beside what theory expects.

use anyhow::{Context, Result, ensure};

use super::data::Data;
use crate::bench::{Bench, MILLION};
use crate::figures::Unit;
use crate::report::Report;
use crate::row::Row;

const BITS_LOG2: u8 = 33;
const HASHES: [u8; 5] = [3, 4, 5, 6, 7];

pub const APPROXIMATE: Row = Row {
    name: "approximate",
    title: "Approximate counts",
    about: "`count --approximate` on 100M distinct lines, with 2^33 bits.",
    measure: beside_theory,
};

fn beside_theory(bench: &Bench, report: &mut Report) -> Result<()> {
    let lines = bench.scaled(100 * MILLION);
    let data = Data::generate(bench, lines, 0)?;
    report.table(&["Hashes"], &["Lines dropped", "Expected", "Time"]);
    let mut as_expected = 0.0;
    for hashes in HASHES {
        let size = [format!("--bits=2^{BITS_LOG2}"), format!("--hashes={hashes}")];
        let count = bench.bloomgate("count").args(["--json", "--approximate"]).args(size);
        let usage = count.arg(&data.path).run()?.finished()?;
        let counts: serde_json::Value = serde_json::from_slice(&std::fs::read(bench.output())?)?;
        ensure!(counts["lines"] == lines, "{} lines were read", counts["lines"]);
        let dropped = lines - counts["distinct"].as_u64().context("no count")?;
        let theory = expected_drops(lines as f64, f64::from(BITS_LOG2).exp2(), hashes);
        // Drops follow Poisson's law. The last term is for expectations close to zero.
        as_expected += f64::from((dropped as f64 - theory).abs() <= 4.0 * theory.sqrt() + 1.0);
        let cells = [dropped.to_string(), format!("{theory:.0}"), usage.time()];
        report.line(&[&hashes.to_string()], cells);
    }
    let measure = "`--approximate`: rows that agree with theory";
    report.at_least(measure, Unit::Count, as_expected, HASHES.len() as f64);
    Ok(())
}

/// The sum, over all lines, of the false-positive rate that each one meets.
fn expected_drops(lines: f64, bits: f64, hashes: u8) -> f64 {
    const STEPS: u32 = 10_000;
    let step = lines / f64::from(STEPS);
    let rate = |held: f64| (1.0 - (-f64::from(hashes) * held / bits).exp()).powi(hashes.into());
    (0..STEPS).map(|n| rate((f64::from(n) + 0.5) * step) * step).sum()
}
