//! What a row has found, as a section of the page.

mod chart;
pub mod page;

use std::fmt::{self, Write};

use crate::command::Usage;
use chart::Bar;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Times,
    /// Of a fraction.
    Percent,
    Bytes,
    Seconds,
    PerSecond,
    Count,
    Probability,
}

impl Unit {
    pub fn show(self, value: f64) -> String {
        match self {
            Self::Times => format!("{}×", three_digits(value)),
            Self::Percent => format!("{}%", three_digits(value * 100.0)),
            Self::Bytes => format!("{} MB", three_digits(value / 1e6)),
            Self::Seconds if value == 0.0 => "0".into(),
            Self::Seconds if value < 1e-3 => format!("{} µs", three_digits(value * 1e6)),
            Self::Seconds if value < 1.0 => format!("{} ms", three_digits(value * 1e3)),
            Self::Seconds => format!("{} s", three_digits(value)),
            Self::PerSecond => format!("{}/s", Self::Count.show(value)),
            Self::Count if value >= 1e6 => format!("{}M", three_digits(value / 1e6)),
            Self::Count if value >= 1e3 => format!("{}k", three_digits(value / 1e3)),
            Self::Count => three_digits(value),
            Self::Probability => format!("{value:.1e}"),
        }
    }
}

pub fn count(number: u64) -> String {
    Unit::Count.show(number as f64)
}

fn three_digits(value: f64) -> String {
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    let text = format!("{value:.decimals$}");
    if decimals == 0 { text } else { text.trim_end_matches('0').trim_end_matches('.').into() }
}

#[derive(Default)]
pub struct Report {
    targets: Vec<[String; 4]>,
    tables: String,
    bars: Vec<Bar>,
}

impl Report {
    pub fn at_least(&mut self, measure: &str, unit: Unit, value: f64, goal: f64) {
        self.target(measure, unit.show(value), format!("≥ {}", unit.show(goal)), value >= goal);
    }

    pub fn at_most(&mut self, measure: &str, unit: Unit, value: f64, goal: f64) {
        self.target(measure, unit.show(value), format!("≤ {}", unit.show(goal)), value <= goal);
    }

    /// How many times better than a peer we are. These make up the chart.
    pub fn ahead(&mut self, measure: &str, times: f64, goal: f64) {
        self.versus(Bar { label: measure.into(), times, goal, is_lower_bound: false });
    }

    pub fn faster(&mut self, measure: &str, ours: Usage, peer: Usage, goal: f64) {
        let times = peer.seconds / ours.seconds;
        self.versus(Bar { label: measure.into(), times, goal, is_lower_bound: peer.was_stopped() });
    }

    fn versus(&mut self, bar: Bar) {
        let goal = format!("≥ {}", Unit::Times.show(bar.goal));
        self.target(&bar.label, bar.value(), goal, bar.is_met());
        self.bars.push(bar);
    }

    fn target(&mut self, measure: &str, value: String, goal: String, is_met: bool) {
        let result = if is_met { "met" } else { page::MISSED };
        self.targets.push([measure.into(), value, goal, result.into()]);
    }

    /// Starts a table of the figures behind the targets.
    pub fn table(&mut self, labels: &[&str], figures: &[&str]) {
        let rule = [":--|".repeat(labels.len()), "--:|".repeat(figures.len())].concat();
        _ = write!(self.tables, "\n| {} |\n|{rule}\n", [labels, figures].concat().join(" | "));
    }

    pub fn line(&mut self, labels: &[&str], figures: impl IntoIterator<Item = String>) {
        let cells: Vec<_> = labels.iter().map(|label| label.to_string()).chain(figures).collect();
        _ = writeln!(self.tables, "| {} |", cells.join(" | "));
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if !self.targets.is_empty() {
            writeln!(f, "\n| Measure | Measured | Target | Result |\n|:--|--:|--:|:--|")?;
        }
        self.targets.iter().try_for_each(|cells| writeln!(f, "| {} |", cells.join(" | ")))?;
        writeln!(f, "{}", self.tables)?;
        self.bars.iter().try_for_each(|bar| writeln!(f, "{}", bar.to_comment()))
    }
}
