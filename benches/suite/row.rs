//! What a row of the benchmark is.

use anyhow::Result;

use crate::bench::Bench;
use crate::report::Report;

/// One measurement, which can be run alone.
pub struct Row {
    /// Chooses the row on the command line.
    pub name: &'static str,
    pub title: &'static str,
    /// What is measured, as Markdown for the top of the row's section.
    pub about: &'static str,
    pub measure: fn(&Bench, &mut Report) -> Result<()>,
}
