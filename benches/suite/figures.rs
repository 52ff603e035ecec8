//! Reading, summarising and printing numbers.

use anyhow::{Context, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Times,
    /// The value is a fraction: 0.5 is shown as 50%.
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

/// The value below which this share of the values lies: 0.5 gives the median.
pub fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    let place = ((values.len() - 1) as f64 * share).round() as usize;
    *values.select_nth_unstable_by(place, f64::total_cmp).1
}

/// The number that follows `label` in a program's report.
pub fn number_after(text: &str, label: &str) -> Result<f64> {
    let number = || text.split_once(label)?.1.split_whitespace().next()?.parse().ok();
    number().with_context(|| format!("no {label:?} in {text:?}"))
}
