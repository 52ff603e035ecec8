//! Fields other than the sender, in questions, hits, metrics and the log.

use reqwest::Method;
use serde_json::json;

use super::{Api, Reply};
use crate::support::{Daemon, Site, assert_says};

fn serve() -> Daemon {
    let list = "198.51.100.0/24\nclient:pool.test\nlink:evil.test\nsubject:/zq \\d+/\n";
    Site::blocking(list, "").serve(&["http"])
}

#[test]
fn a_value_of_any_field_is_checked_alone_in_a_batch_and_as_a_map() {
    let daemon = serve();
    let api = Api::anyone(&daemon);
    for (query, field) in [
        ("198.51.100.7", "client"),
        ("a.pool.test&field=client", "client"),
        ("a@clean.test&client_name=a.pool.test", "client"),
        ("https://www.evil.test/a&field=link", "link"),
        ("a%20zq%207&field=subject", "subject"),
    ] {
        assert_eq!(api.get(&format!("/v1/check?address={query}")).ok()["field"], field, "{query}");
    }
    // What a visitor types into a form cannot choose the field.
    assert_eq!([api.verdict("evil.test"), api.verdict("link:evil.test")], ["pass"; 2]);
    api.get("/v1/check?address=a&field=body").refused(400, "write one of sender, client");

    let verdicts = |batch| {
        let results = api.post("/v1/check", batch).ok()["results"].take();
        [0, 1].map(|position| results[position]["verdict"].clone())
    };
    let addresses = ["a.evil.test", "clean.test"];
    assert_eq!(verdicts(json!({"addresses": addresses, "field": "link"})), ["block", "pass"]);
    assert_eq!(verdicts(json!({"addresses": addresses, "client_name": "pool.test"})), ["block"; 2]);

    assert_eq!(api.get("/v1/map?field=subject&key=a+zq+7").text, "reject");
    assert_eq!(api.get("/v1/map?field=subject&key=a+zq+7&symbol=BG").text, "BG_REJECT");
    api.get("/v1/map?key=a&symbol=BG:9").refused(400, "symbol");
    let by_body = |path| Reply::to(api.request(Method::POST, path).body("evil.test")).status;
    assert_eq!([by_body("/v1/map?field=link"), by_body("/v1/map")], [200, 404]);
}

#[test]
fn a_hit_names_its_field_and_the_part_that_matched() {
    let daemon = serve();
    let api = Api::admin(&daemon);
    api.verdict("big%20zq%2077%20offer&field=subject&client=203.0.113.9");
    assert_says(&daemon.log_line(" hit "), &["field=subject", "matched=\"zq 77\""]);
    let hit = api.get("/v1/hits?search=203.0.113.9").ok()["hits"][0].take();
    assert_eq!([&hit["field"], &hit["matched"]], ["subject", "zq 77"]);
    assert_says(&api.get("/metrics").text, &[r#"hits_total{list="block",field="subject","#]);
    let fields = api.get("/v1/status").ok()["lists"][0]["fields"].take();
    assert_eq!(fields, json!(["client", "subject", "link"]));
}

#[test]
fn a_dangerous_entry_needs_force() {
    let daemon = serve();
    let api = Api::admin(&daemon);
    let add = ["a.test", "0.0.0.0/0"];
    api.post("/v1/entries", json!({"add": add})).refused(409, "`0.0.0.0/0` would block");
    assert_eq!(api.verdict("a.test"), "pass");
    assert_eq!(api.post("/v1/entries", json!({"add": add, "force": true})).ok()["added"], 2);
    let own = json!({"entries": [{"sender": "gmail.com", "action": "block"}]});
    Api::panel(&daemon).put("/v1/recipients/ann@own.test/entries", own).ok();
}
