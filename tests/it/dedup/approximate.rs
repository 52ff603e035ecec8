use super::{bloomgate, distinct_lines, run};

#[test]
fn a_roomy_filter_drops_only_repeats() {
    let lines = distinct_lines(5000);
    for sizing in ["--entries 5000", "--entries 5k --hashes 3", "--memory 1MB", "--bits 2^20"] {
        let outcome =
            run(&mut bloomgate(&format!("dedup --approximate {sizing}")), lines.repeat(2));
        assert!(outcome.text() == lines, "{sizing}");
        assert!(outcome.stderr.contains("kept 5000 of 10000 lines; expect 0.00 distinct"));
        assert!(!outcome.stderr.contains("OVERFULL"));
    }
}

#[test]
fn the_reported_loss_agrees_with_the_real_one() {
    let lines = distinct_lines(100_000);
    for hashes in [1, 3, 5] {
        // The memory alone would lose next to nothing.
        let line = format!("count --json --approximate --memory 1GB --bits 2^19 --hashes {hashes}");
        let report = run(&mut bloomgate(&line), &lines).json();
        let dropped = 100_000.0 - report["distinct"].as_f64().unwrap();
        let expected = report["expected_dropped"].as_f64().unwrap();
        assert!(dropped > 1000.0 && (dropped - expected).abs() < 4.0 * expected.sqrt(), "{report}");
    }
}

#[test]
fn an_overfull_filter_says_so_loudly() {
    let outcome =
        run(&mut bloomgate("count --json --approximate --entries 5k"), distinct_lines(20_000));
    assert_eq!(outcome.json()["overfull"], true);
    assert!(outcome.stderr.contains("WARNING: the filter is OVERFULL"), "{}", outcome.stderr);
}

#[test]
fn an_impossible_filter_is_refused() {
    for (flags, cause) in [
        ("--approximate --hashes 0", "from 1 to 32"),
        ("--approximate --entries 10 --hashes 0", "from 1 to 32"),
        ("--approximate --bits 8", "too few"),
        ("--approximate --bits 1e15", "not enough memory"),
        ("--bits 2^20", "--approximate"),
    ] {
        run(&mut bloomgate(&format!("dedup {flags}")), "a\n").assert_refused(cause);
    }
}
