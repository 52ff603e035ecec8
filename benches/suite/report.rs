//! What a row has found, as Markdown tables.

use std::fmt::{self, Write};

use crate::chart::Bar;
use crate::command::Usage;
use crate::figures::{Unit, count};

pub const MET: &str = "met";
pub const MISSED: &str = "**missed**";

/// The targets and figures of one row.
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

    /// A target for the largest of these named values. The measure gets that one's name.
    pub fn worst_at_most(
        &mut self,
        measure: &str,
        unit: Unit,
        values: &[(String, f64)],
        goal: f64,
    ) {
        let (name, value) = values.iter().max_by(|a, b| a.1.total_cmp(&b.1)).expect("some values");
        self.at_most(&format!("{measure} ({name})"), unit, *value, goal);
    }

    pub fn at_most(&mut self, measure: &str, unit: Unit, value: f64, goal: f64) {
        self.target(measure, unit.show(value), format!("≤ {}", unit.show(goal)), value <= goal);
    }

    /// A target of being `goal` times better than a peer. These make up the chart.
    pub fn ahead(&mut self, measure: &str, times: f64, goal: f64) {
        self.versus(Bar { label: measure.into(), times, goal, is_lower_bound: false });
    }

    /// A target of being `goal` times faster than a peer, which may have been stopped.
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
        let result = if is_met { MET } else { MISSED };
        self.targets.push([measure.into(), value, goal, result.into()]);
    }

    /// Makes the last target a headline figure: it is bold, and docs/performance.md repeats it.
    pub fn headline(&mut self) {
        let [measure, ..] = self.targets.last_mut().expect("a target comes first");
        *measure = format!("**{measure}**");
    }

    /// Starts a table of the figures behind the targets.
    pub fn table(&mut self, labels: &[&str], figures: &[&str]) {
        let rule = [":--|".repeat(labels.len()), "--:|".repeat(figures.len())].concat();
        _ = write!(self.tables, "\n| {} |\n|{rule}\n", [labels, figures].concat().join(" | "));
    }

    /// Starts a table with a column for each list's size, and then those in `more`.
    pub fn table_by_size(&mut self, labels: &[&str], sizes: &[u64], more: &[&str]) {
        let titles: Vec<_> = sizes.iter().map(|size| format!("{} entries", count(*size))).collect();
        let titles: Vec<_> =
            titles.iter().map(String::as_str).chain(more.iter().copied()).collect();
        self.table(labels, &titles);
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
