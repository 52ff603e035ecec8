//! How many distinct lines the filter drops, beside what theory expects.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use serde::Deserialize;

use crate::data::Data;
use crate::report::{Report, millions};
use crate::{Options, tools};

const BITS_LOG2: u8 = 33;
const HASHES: [u8; 5] = [3, 4, 5, 6, 7];

#[derive(Deserialize)]
struct Counts {
    lines: u32,
    distinct: u32,
}

pub fn measure(options: &Options, dir: &Path, report: &mut Report) -> Result<()> {
    let Some(&lines) = options.lines.last() else { return Ok(()) };
    let (data, output) = (Data::generate(dir, lines, 0)?, dir.join("output"));
    let (input, bits) = (data.path.to_string_lossy(), format!("2^{BITS_LOG2}"));
    let title = format!("`--approximate`, {} distinct lines, {bits} bits", millions(lines));
    let mut rows = [&title, "Lines dropped", "Expected", "Time"].map(|it| vec![it.to_owned()]);
    let mut by_chance = 0;
    for hashes in HASHES {
        let size = [format!("--bits={bits}"), format!("--hashes={hashes}")];
        let count = ["count", "--json", "--approximate", &size[0], &size[1], &input];
        let run = tools::bloomgate(&count).run(&output, None)?;
        let counts: Counts = serde_json::from_slice(&fs::read(&output)?)?;
        ensure!(counts.lines == lines, "{} lines were read", counts.lines);
        let dropped = lines - counts.distinct;
        let theory = expected_drops(lines, f64::from(BITS_LOG2).exp2(), hashes);
        // Drops follow Poisson's law. The last term is for expectations close to zero.
        by_chance += usize::from((f64::from(dropped) - theory).abs() <= 4.0 * theory.sqrt() + 1.0);
        let time = format!("{:.2} s", run.wall.as_secs_f64());
        let cells = [format!("K = {hashes}"), dropped.to_string(), format!("{theory:.0}"), time];
        rows.iter_mut().zip(cells).for_each(|(row, cell)| row.push(cell));
    }
    let measure = "`--approximate`: values of K whose drops agree with theory";
    report.target(
        measure,
        &by_chance.to_string(),
        &HASHES.len().to_string(),
        by_chance == HASHES.len(),
    );
    report.table(&rows[0]);
    rows[1..].iter().for_each(|row| report.row(row));
    Ok(())
}

/// The sum, over all lines, of the false-positive rate that each one meets.
fn expected_drops(lines: u32, bits: f64, hashes: u8) -> f64 {
    const STEPS: u32 = 10_000;
    let step = f64::from(lines) / f64::from(STEPS);
    let rate = |held: f64| (1.0 - (-f64::from(hashes) * held / bits).exp()).powi(hashes.into());
    (0..STEPS).map(|n| rate((f64::from(n) + 0.5) * step) * step).sum()
}
