use super::*;

const KINDS: [FilterKind; 2] = [FilterKind::Bloom, FilterKind::Compact];

/// Hashes as an index passes them: sorted, with constant low bits.
fn hashes(seed: u64, count: usize) -> Vec<u64> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut hashes: Vec<u64> = (0..count).map(|_| random.u64(..) | 0xff).collect();
    hashes.sort_unstable();
    hashes
}

fn build(kind: FilterKind, false_positive_rate: Option<f64>, keys: &[u64]) -> Filter {
    Filter::build(FilterSpec { kind, false_positive_rate }, keys).unwrap()
}

fn load(bytes: &[u8]) -> io::Result<Filter> {
    Filter::from_bytes(bytes.to_vec().into())
}

const STRANGERS: usize = 300_000;

fn measured_rate(may_contain: impl Fn(u64) -> bool) -> f64 {
    let mut random = fastrand::Rng::with_seed(u64::MAX);
    (0..STRANGERS).filter(|_| may_contain(random.u64(..) | 0xff)).count() as f64 / STRANGERS as f64
}

#[test]
fn every_key_is_found_after_storing_and_loading() {
    for kind in KINDS {
        for count in (0..70).chain([255, 1000, 11_500]) {
            let keys = hashes(count as u64, count);
            for rate in [None, Some(0.5), Some(MIN_FALSE_POSITIVE_RATE)] {
                let filter = load(build(kind, rate, &keys).as_bytes()).unwrap();
                assert_eq!(
                    matches!(filter.parameters, Parameters::Compact(_)),
                    kind == FilterKind::Compact
                );
                assert!(keys.iter().all(|&key| filter.may_contain(key)), "{kind} {count} {rate:?}");
            }
        }
    }
}

#[test]
fn keys_that_lie_close_together_are_found() {
    let keys: Vec<u64> = (0..5000).chain(u64::MAX - 5000..=u64::MAX).collect();
    for kind in KINDS {
        let filter = build(kind, None, &keys);
        assert!(keys.iter().all(|&key| filter.may_contain(key)));
    }
}

#[test]
fn a_damaged_header_or_length_is_refused_or_harmless() {
    for kind in KINDS {
        let good = build(kind, None, &hashes(1, 100)).as_bytes().to_vec();
        assert!((0..good.len()).all(|len| load(&good[..len]).is_err()));
        let mut accepted = 0;
        for bit in 0..HEADER_BYTES * 8 {
            let mut bytes = good.clone();
            bytes[bit / 8] ^= 1 << (bit % 8);
            if let Ok(filter) = load(&bytes) {
                accepted += 1;
                for hash in [0, 1 << 63, u64::MAX] {
                    filter.prefetch(hash);
                    filter.may_contain(hash);
                }
            }
        }
        // Any seed is a possible seed.
        assert_eq!(accepted, if kind == FilterKind::Compact { 64 } else { 0 });
    }
}

#[test]
fn impossible_rates_are_refused() {
    for rate in [0.0, 1.0, -0.1, 5.0, 1e-12, f64::NAN] {
        let spec = FilterSpec { false_positive_rate: Some(rate), ..FilterSpec::default() };
        assert!(Filter::build(spec, &[]).is_err(), "{rate}");
    }
}

#[test]
fn a_growing_filter_folds_to_fit_and_keeps_its_keys() {
    let keys = hashes(2, 10_000);
    let growing = GrowingBloom::with_bytes(1 << 20);
    std::thread::scope(|scope| {
        for half in keys.chunks(5000) {
            scope.spawn(|| half.iter().for_each(|&key| growing.insert(key)));
        }
    });
    assert!(keys.iter().all(|&key| growing.may_contain(key)));
    let filter = growing.into_filter().unwrap().unwrap();
    assert!(keys.iter().all(|&key| filter.may_contain(key)));
    assert_eq!(filter.as_bytes().len(), HEADER_BYTES + (16 << 10));
    assert!(measured_rate(|hash| filter.may_contain(hash)) < 0.01);
}

#[test]
fn an_overfull_growing_filter_is_given_up() {
    let growing = GrowingBloom::with_capacity(100);
    hashes(3, 5000).into_iter().for_each(|key| growing.insert(key));
    assert!(growing.into_filter().unwrap().is_none());
}
