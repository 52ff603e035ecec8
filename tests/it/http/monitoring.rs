//! Metrics, alert rules, recent hits and the timeline.

use std::process::Command;

use serde_json::json;

use super::{Api, LIST};
use crate::support::manual::snippet;
use crate::support::{Daemon, Site, run};

const ALERTS: &str = include_str!("../../../monitoring/alerts.yml");

/// Three blocks and three passes, of which one is an allowed hit.
fn with_traffic() -> (Daemon, Api) {
    let daemon =
        Site::blocking(&format!("{LIST}bad..line\n"), "watch = false").serve(&["http", "policy"]);
    let api = Api::admin(&daemon);
    api.verdict("boss@spam.test");
    api.verdict("joe@spam.test&client=192.0.2.7");
    api.post("/v1/check", json!({"addresses": ["a@b.test", "c@d.test", "e@spam.test"]})).ok();
    daemon.policy().ask(&[("sender", "spammer@example.com"), ("recipient", "alice@example.org")]);
    (daemon, api)
}

#[track_caller]
fn assert_metrics(api: &Api, expected: &[&str]) {
    let text = api.get("/metrics").text;
    for line in expected {
        assert!(text.contains(&format!("\nbloomgate_{line}\n")), "{line} is not in\n{text}");
    }
}

#[test]
fn metrics_count_verdicts_and_tell_each_lists_health() {
    let (daemon, api) = with_traffic();
    assert_metrics(
        &api,
        &[
            r#"verdicts_total{protocol="http",verdict="pass"} 3"#,
            r#"verdicts_total{protocol="http",verdict="block"} 2"#,
            r#"verdicts_total{protocol="policy",verdict="block"} 1"#,
            r#"verdicts_total{protocol="milter",verdict="unknown"} 0"#,
            r#"hits_total{list="block",field="sender",action="reject",outcome="applied",protocol="policy"} 1"#,
            r#"hits_total{list="block",field="sender",action="reject",outcome="allowed",protocol="http"} 1"#,
            r#"verdict_seconds_count{protocol="http"} 2"#,
            r#"list_entries{list="block"} 3"#,
            r#"list_skipped_lines{list="block"} 1"#,
            r#"list_state{list="block",state="current"} 1"#,
            "last_reload_successful 1",
        ],
    );
    std::fs::remove_file(daemon.path("block.txt")).unwrap();
    assert_ne!(daemon.run(&["reload"]).status, 0);
    assert_metrics(
        &api,
        &["last_reload_successful 0", r#"list_state{list="block",state="current"} 0"#],
    );
    assert_eq!(api.get("/readyz").status, 200);
}

#[test]
fn alerts_use_only_metrics_that_exist_and_the_manual_lists_them_all() {
    let (_daemon, api) = with_traffic();
    let text = api.get("/metrics").text;
    let families = text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    let families: Vec<_> = families.collect();
    let words = ALERTS.split(|c: char| !c.is_alphanumeric() && c != '_');
    for used in words.filter(|word| word.starts_with("bloomgate_")) {
        assert!(families.contains(&used.trim_end_matches("_bucket")), "{used}");
    }
    for family in families {
        let name = format!("`{}`", family.trim_start_matches("bloomgate_"));
        assert!(include_str!("../../../docs/monitoring.md").contains(&name), "{family}");
    }
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics_and_the_alerts_fire_when_they_should() {
    let (_daemon, api) = with_traffic();
    let promtool = |args: &[&str], input: &str| {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/monitoring");
        run(Command::new("promtool").args(args).current_dir(folder), input).ok();
    };
    promtool(&["check", "metrics"], &api.get("/metrics").text);
    promtool(&["check", "rules", "alerts.yml"], "");
    promtool(&["test", "rules", "alerts.test.yml"], "");

    let query = snippet("monitoring", "increase(");
    let rule = format!("groups: [{{name: g, rules: [{{record: r, expr: '{}'}}]}}]", query.trim());
    let settings = snippet("monitoring", "scrape_configs");
    let folder = Site::new("", &[("alerts.yml", &rule), ("prometheus.yml", &settings)]);
    promtool(&["check", "config", folder.path("prometheus.yml").to_str().unwrap()], "");
}

#[test]
fn hits_can_be_searched_and_long_values_are_cut() {
    let (daemon, api) = with_traffic();
    let hits = &api.get("/v1/hits").ok()["hits"];
    let newest_first = [0, 1, 2].map(|at| hits[at]["address"].clone());
    assert_eq!(newest_first, ["spammer@example.com", "joe@spam.test", "boss@spam.test"]);
    assert_eq!([&hits[0]["recipient"], &hits[1]["client"]], ["alice@example.org", "192.0.2.7"]);
    assert_eq!(hits[2]["by"]["entry"], "boss@spam.test OK");
    let reference = hits[1]["reference"].as_str().unwrap();
    assert!(daemon.log_line(reference).contains("joe@spam.test"));
    assert_eq!(api.get(&format!("/v1/hits?search={reference}")).ok()["hits"], json!([hits[1]]));

    let (mut policy, long) = (daemon.policy(), "x".repeat(2000) + "@spam.test");
    policy.ask(&[("sender", &long), ("recipient", "bob@example.org")]);
    let hits = &api.get("/v1/hits").ok()["hits"];
    let address = hits[0]["address"].as_str().unwrap();
    assert!(address.len() < 500 && address.ends_with("@spam.test"));
}

#[test]
fn the_timeline_holds_every_verdict() {
    let (_daemon, api) = with_traffic();
    for span in ["10m", "1h", "24h"] {
        let chart = api.get(&format!("/v1/timeline?span={span}")).ok();
        let bars = || chart["bars"].as_array().unwrap().iter();
        let sum = |verdict| bars().map(|bar| bar[verdict].as_u64().unwrap()).sum::<u64>();
        assert_eq!(["pass", "block", "unknown"].map(sum), [3, 3, 0]);
    }
}
