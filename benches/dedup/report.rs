//! The tables of the `dedup` section in docs/performance.md.

use std::fmt;

/// Targets come first, in the form from which the page's summary is made.
#[derive(Default)]
pub struct Report {
    targets: Vec<String>,
    details: Vec<String>,
}

impl Report {
    pub fn target(&mut self, measure: &str, measured: &str, target: &str, is_met: bool) {
        let result = if is_met { "met" } else { "**missed**" };
        let row = format!("| {measure} | {measured} | {target} | {result} |");
        eprintln!("{row}");
        self.targets.push(row);
    }

    /// Starts a table whose first column is text and whose others are figures.
    pub fn table(&mut self, titles: &[String]) {
        self.details.push(String::new());
        self.row(titles);
        self.details.push(format!("|:--|{}", "--:|".repeat(titles.len() - 1)));
    }

    pub fn row(&mut self, cells: &[String]) {
        self.details.push(format!("| {} |", cells.join(" | ")));
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "| Measure | Measured | Target | Result |\n|:--|--:|--:|:--|")?;
        self.targets.iter().chain(&self.details).try_for_each(|line| writeln!(f, "{line}"))
    }
}

pub fn millions(lines: u32) -> String {
    format!("{}M", f64::from(lines) / 1e6)
}
