use bloomgate::filter::{Filter, FilterKind, FilterSpec, SeenFilter};
use serde_json::Value;

use super::{bloomgate, run};

const ENTRIES: u64 = 50_000;
const STRANGERS: u64 = 400_000;

fn size(flags: &str) -> Value {
    run(&mut bloomgate(&format!("size --json {flags}")), "").json()
}

#[track_caller]
fn assert_rate(predicted: &Value, may_contain: impl Fn(u64) -> bool) {
    let mut random = fastrand::Rng::with_seed(2);
    let hits = (0..STRANGERS).filter(|_| may_contain(random.u64(..))).count() as f64;
    let expected = predicted["false_positive_rate"].as_f64().unwrap() * STRANGERS as f64;
    // Chance in the queries, and a little in how the filter happened to fill.
    let tolerance = 4.0 * expected.sqrt() + 0.03 * expected;
    assert!((hits - expected).abs() < tolerance, "{hits} hits, {expected} expected of {predicted}");
}

#[test]
fn predictions_agree_with_the_filters_that_are_built() {
    let mut random = fastrand::Rng::with_seed(1);
    let keys: Vec<u64> = (0..ENTRIES).map(|_| random.u64(..)).collect();
    for rate in [None, Some(0.05), Some(0.002)] {
        let flag = rate.map(|rate| format!("--false-positive-rate {rate}")).unwrap_or_default();
        let report = size(&format!("--entries {ENTRIES} {flag}"));
        for kind in [FilterKind::Bloom, FilterKind::Compact] {
            let predicted = &report[kind.to_string()];
            let filter =
                Filter::build(FilterSpec { kind, false_positive_rate: rate }, &keys).unwrap();
            // A compact filter that does not come out at once gets a little more room.
            let growth = filter.as_bytes().len() as f64 / predicted["bytes"].as_f64().unwrap();
            assert!((1.0..1.02).contains(&growth), "{kind}: {growth}");
            assert!(predicted["false_positive_rate"].as_f64().unwrap() <= rate.unwrap_or(1e-3));
            assert_rate(predicted, |hash| filter.may_contain(hash));
        }
        let classic = &report["classic"];
        let (bits, hashes) =
            (classic["bits"].as_u64().unwrap(), classic["hashes"].as_u64().unwrap());
        let mut filter = SeenFilter::new(bits, hashes as u32).unwrap();
        keys.iter().for_each(|key| _ = filter.insert(key.to_le_bytes()));
        assert_rate(classic, |key| filter.contains(key.to_le_bytes()));
    }
}

#[test]
fn the_classic_row_follows_the_textbook() {
    let classic = &size("--entries 100M --false-positive-rate 0.01%")["classic"];
    assert_eq!(classic["bits"], 1_917_011_676_u64);
    assert_eq!(classic["hashes"], 13);
}

#[test]
fn only_the_compact_filter_reaches_one_in_10000_with_16_bits_a_key() {
    let report = size("--entries 100,000,000 --memory 200MB");
    for kind in ["bloom", "compact", "classic"] {
        assert!(report[kind]["bytes"].as_u64().unwrap() <= 200_000_000);
        let rate = report[kind]["false_positive_rate"].as_f64().unwrap();
        assert_eq!(rate < 1e-4, kind == "compact", "{report}");
    }
}

#[test]
fn what_cannot_be_sized_is_named() {
    let size = |flags| run(&mut bloomgate(&format!("size --entries {flags}")), "");
    assert!(size("1M --memory 1kB").text().contains("compact does not fit"));
    size("0").assert_refused("a whole number");
    size("1,5M").assert_refused("a whole number");
    size("10 --false-positive-rate 1").assert_refused("out of range");
}
