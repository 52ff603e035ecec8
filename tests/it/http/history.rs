//! The history over HTTP, and the token that only reads.

use serde_json::json;

use super::{Api, Site};
use crate::history::start_of_watching;
use crate::support::assert_says;

#[test]
fn hits_and_unused_entries_come_in_pages_with_counts() {
    let lines: String = (0..25).map(|number| format!("d{number}.test\n")).collect();
    let daemon = Site::blocking(&lines, "").serve(&["http", "policy"]);
    let (api, mut policy) = (Api::reader(&daemon), daemon.policy());
    let since = start_of_watching(&daemon);
    (0..23).for_each(|number| assert!(policy.blocks(&format!("u{number}@d{}.test", number % 2))));

    let (mut senders, mut after) = (Vec::new(), String::new());
    for left in [23, 13, 3] {
        let page = api.get(&format!("/v1/hits?limit=10&total=true&after={after}")).ok();
        assert_eq!((&page["total"], page["next"].is_null()), (&json!(left), left == 3));
        assert_eq!(page["entries"][0]["count"], 12);
        senders.extend(page["hits"].as_array().unwrap().iter().map(|hit| hit["address"].clone()));
        after = page["next"].as_str().unwrap_or_default().into();
    }
    assert_eq!(
        senders,
        Vec::from_iter((0..23).rev().map(|n| json!(format!("u{n}@d{}.test", n % 2))))
    );

    let page = api.get(&format!("/v1/unused?since={since}&limit=20")).ok();
    assert_eq!([&page["total"], &page["next"], &page["entries"][0]["line"]], [23, 20, 3]);
    let page = api.get(&format!("/v1/unused?since={since}&limit=20&offset=20&list=block")).ok();
    assert_eq!((&page["entries"][2]["entry"], &page["next"]), (&json!("d24.test"), &json!(null)));
    api.get("/v1/unused?list=blok").refused(400, "there are: block, live");
    api.get("/v1/hits?after=1").refused(400, "the page before");
    api.get("/v1/report?since=week").refused(400, "since");
    api.post("/v1/explain", json!({"ref": "0123456789"})).refused(404, "no such hit");
    assert_eq!(api.get("/v1/report").ok()["blocked"], 23);
    assert_says(&api.get("/v1/report?format=html").text, &["<h1>23 messages blocked", "<svg"]);
}

#[test]
fn the_read_token_explains_and_changes_nothing() {
    let daemon = super::serve();
    let api = Api::reader(&daemon);
    assert_eq!(api.verdict("a@spam.test&recipient=ann@example.org"), "block");
    assert_eq!(api.post("/v1/explain", json!({"address": "a@spam.test"})).ok()["verdict"], "block");
    api.post("/v1/entries", json!({"add": ["x.test"]})).refused(403, "admin.token");
    api.delete("/v1/entries?entry=x.test").refused(403, "admin.token");
    api.put("/v1/recipients/a@b.test/entries", json!({"entries": []})).refused(403, "panel.token");
    Api::panel(&daemon).get("/v1/hits").refused(403, "read.token");
    daemon.write("state/read.token", daemon.read("state/admin.token"));
    daemon.run(&["reload"]).fails(&["read.token is a copy of admin.token"]);
}
