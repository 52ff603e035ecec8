//! The files that the benchmark writes: all results, their chart, and the summary in the manual.

use std::collections::HashMap;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::chart::{self, Bar};
use crate::report::{MET, MISSED};
use crate::row::Row;

const RESULTS: &str = "benchmark-results.md";
const CHART: &str = "performance.svg";
const SUMMARY: &str = "performance.md";
const SUMMARY_MARKERS: [&str; 2] = ["<!-- summary -->\n", "<!-- /summary -->"];

/// The latest figures of every row, whether from this run or an earlier one.
pub struct Results {
    rows: &'static [Row],
    /// Markdown, by the row's name.
    figures: HashMap<String, String>,
    summary_page: String,
    output: PathBuf,
}

impl Results {
    /// Reads the files in `docs`. They will be written to the folder `output`.
    pub fn open(rows: &'static [Row], docs: &Path, output: &Path) -> Result<Self> {
        let read = |name| fs::read_to_string(docs.join(name)).context(name);
        let results = read(RESULTS)?;
        let figures = results.split("\n## ").filter_map(|section| {
            let (name, figures) = section.split_once("<!-- row ")?.1.split_once(" -->\n")?;
            Some((name.to_owned(), figures.trim().to_owned()))
        });
        let (figures, summary_page) = (figures.collect(), read(SUMMARY)?);
        Ok(Self { rows, figures, summary_page, output: output.into() })
    }

    pub fn set(&mut self, row: &Row, figures: &str) {
        self.figures.insert(row.name.into(), figures.trim().into());
    }

    pub fn write(&self) -> Result<()> {
        let mut results = format!(
            "# Benchmark results\n\n\
             `benches/run` writes this file; do not edit it. [Performance]({SUMMARY}) has the \
             headline figures, which are bold here, and the method.\n\n\
             ![How many times faster or smaller bloomgate is than each peer]({CHART})\n"
        );
        for (Row { name, title, about, .. }, figures) in self.measured() {
            write!(results, "\n## {title}\n\n{about}\n\n<!-- row {name} -->\n{figures}\n")?;
        }
        let bars: Vec<Bar> = results.lines().filter_map(Bar::from_comment).collect();
        fs::write(self.output.join(CHART), chart::draw(&bars))?;
        fs::write(self.output.join(RESULTS), results)?;

        let [open, close] = SUMMARY_MARKERS;
        let split =
            |at| self.summary_page.split_once(at).with_context(|| format!("{SUMMARY} lacks {at}"));
        let page = [split(open)?.0, open, &self.summary(), close, split(close)?.1];
        Ok(fs::write(self.output.join(SUMMARY), page.concat())?)
    }

    fn measured(&self) -> impl Iterator<Item = (&Row, &String)> {
        self.rows.iter().filter_map(|row| Some((row, self.figures.get(row.name)?)))
    }

    /// The headline figures, and the first target that each row misses.
    fn summary(&self) -> String {
        let (mut headlines, mut misses, mut all, mut met) = (String::new(), String::new(), 0, 0);
        for (row, figures) in self.measured() {
            let targets: Vec<Target> = figures.lines().filter_map(Target::parse).collect();
            for Target { measure, value, .. } in targets.iter().filter(|it| it.is_headline) {
                _ = writeln!(headlines, "|{measure}|{value}|");
            }
            let missed: Vec<&Target> = targets.iter().filter(|it| !it.is_met).collect();
            if let [Target { measure, value, goal, .. }, others @ ..] = &missed[..] {
                let link = format!("[{measure}]({RESULTS}#{})", anchor(row.title));
                let more = (!others.is_empty()).then(|| format!(" (+{})", others.len()));
                _ = writeln!(misses, "|{link}{}|{value}|{goal}|", more.unwrap_or_default());
            }
            all += targets.len();
            met += targets.len() - missed.len();
        }
        format!(
            "\n|Measure|Measured|\n|:--|--:|\n{headlines}\n## Targets missed\n\n\
             {met} of {all} targets are met. Here is each row's first miss, and how many more it \
             has.\n\n|Missed|Measured|Target|\n|:--|--:|--:|\n{misses}\n"
        )
    }
}

/// A line of a row's table of targets.
struct Target<'a> {
    measure: &'a str,
    value: &'a str,
    goal: &'a str,
    is_met: bool,
    is_headline: bool,
}

impl<'a> Target<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let cells: Vec<&str> = line.split('|').map(str::trim).collect();
        let ["", measure, value, goal, result @ (MET | MISSED), ""] = cells[..] else {
            return None;
        };
        let (is_met, is_headline) = (result == MET, measure.starts_with("**"));
        Some(Self { measure: measure.trim_matches('*'), value, goal, is_met, is_headline })
    }
}

/// The anchor that GitHub gives a heading.
fn anchor(title: &str) -> String {
    let is_dropped = |it: char| !it.is_alphanumeric() && !"-_".contains(it);
    title.to_lowercase().replace(' ', "-").replace(is_dropped, "")
}
