//! `bloomgate size`: working out how large a filter must be.

use std::io::{self, Write};
use std::process::ExitCode;

use bytesize::ByteSize;
use serde::Serialize;

use super::output::print_json;
use crate::filter::sizing::{self, Size};
use crate::filter::{FilterKind, FilterSpec};

/// The largest count that is accepted. Above it, sizes in bits would overflow.
const MAX_COUNT: f64 = 1e15;

#[derive(clap::Args)]
pub struct Args {
    /// How many entries the filter must hold, such as 250000, 100M or 1e8
    #[arg(long, value_name = "N", value_parser = parse_count)]
    entries: u64,
    /// The share of other keys that may pass it, such as 0.001 [default: each kind's own]
    #[arg(long, value_name = "P", value_parser = parse_rate)]
    false_positive_rate: Option<f64>,
    /// Show the best filters that fit into this much instead, such as 200MB
    #[arg(long, value_name = "SIZE", conflicts_with = "false_positive_rate")]
    memory: Option<ByteSize>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// The size of each kind of filter. `None` for a kind that does not fit into `--memory`.
#[derive(Serialize)]
struct Report {
    entries: u64,
    bloom: Option<Size>,
    compact: Option<Size>,
    classic: Size,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let Args { entries, false_positive_rate, memory, json } = args;
    let size = |kind| match memory {
        Some(memory) => sizing::for_memory(kind, entries, memory.as_u64()),
        None => Some(sizing::for_spec(FilterSpec { kind, false_positive_rate }, entries)),
    };
    let classic = match (false_positive_rate, memory) {
        (Some(rate), _) => sizing::classic_for_rate(entries, rate),
        (None, Some(memory)) => {
            sizing::classic_for_bits(entries, memory.as_u64().saturating_mul(8))
        }
        (None, None) => sizing::classic_for_bits(entries, entries * 16),
    };
    let report = Report {
        entries,
        bloom: size(FilterKind::Bloom),
        compact: size(FilterKind::Compact),
        classic,
    };
    if json {
        print_json(&report)?;
    } else {
        print_table(&report)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn print_table(report: &Report) -> io::Result<()> {
    let mut out = io::stdout().lock();
    writeln!(
        out,
        "kind              bits         bytes      size  bits/entry  hashes  false hits"
    )?;
    let classic = Some(report.classic);
    for (kind, size) in [("bloom", report.bloom), ("compact", report.compact), ("classic", classic)]
    {
        let Some(Size { bits, bytes, hashes, false_positive_rate: rate }) = size else {
            writeln!(out, "{kind:7} does not fit")?;
            continue;
        };
        let size = ByteSize(bytes).display().si().to_string();
        let each = bits as f64 / report.entries as f64;
        writeln!(
            out,
            "{kind:7} {bits:14} {bytes:13} {size:>9} {each:11.2} {hashes:7} {rate:11.2e}"
        )?;
    }
    writeln!(
        out,
        "\nLists use bloom or compact. classic is the textbook filter, as in dedup --approximate:\n\
         m = -n ln p / (ln 2)^2 bits and k = (m/n) ln 2 hashes."
    )
}

/// Reads `250000`, `250,000`, `100M`, `1e8` or `2^33`.
pub(super) fn parse_count(text: &str) -> Result<u64, &'static str> {
    // Only commas before three digits group thousands: `1,5M` must not become 15M.
    let is_grouped = text.split(',').skip(1).all(|group| group.len() == 3);
    let text = text.replace(if is_grouped { &[',', '_'][..] } else { &['_'] }, "").to_lowercase();
    let units = [("k", 1e3), ("m", 1e6), ("g", 1e9), ("", 1.0)];
    let count = match text.strip_prefix("2^") {
        Some(power) => power.parse().ok().map(|power| 2_f64.powi(power)),
        None => units.iter().find_map(|(suffix, unit)| {
            Some(text.strip_suffix(suffix)?.parse::<f64>().ok()? * unit)
        }),
    };
    let is_whole = |count: &f64| (count - count.round()).abs() < 1e-4;
    let count = count.filter(|count| (1.0..=MAX_COUNT).contains(count)).filter(is_whole);
    let advice = "give a whole number from 1 to 1e15, such as 250000, 100M, 1e8 or 2^33";
    count.map(|count| count.round() as u64).ok_or(advice)
}

/// Reads `0.001`, `1e-3` or `0.1%`.
pub(super) fn parse_rate(text: &str) -> Result<f64, String> {
    let (number, unit) = text.strip_suffix('%').map_or((text, 1.0), |percent| (percent, 100.0));
    let rate = number.parse::<f64>().map_err(|_| "give a fraction, such as 0.001 or 0.1%")? / unit;
    let spec = FilterSpec { false_positive_rate: Some(rate), ..FilterSpec::default() };
    spec.validate().map(|()| rate).map_err(|error| error.to_string())
}
