//! Verdicts, one at a time and in batches.

use std::process::Command;

use reqwest::Method;
use serde_json::json;

use super::{Api, Reply, serve};
use crate::support::{Site, run};

#[test]
fn a_verdict_names_the_list_but_no_entry_or_file() {
    let daemon = serve();
    let api = Api::anyone(&daemon);
    assert_eq!(
        api.get("/v1/check?address=Joe%40mail.spam.test").ok(),
        json!({"verdict": "block", "address": "Joe@mail.spam.test", "action": "reject", "field": "sender", "list": "block"})
    );
    assert_eq!(
        api.get("/v1/check?address=boss@spam.test").ok(),
        json!({"verdict": "pass", "address": "boss@spam.test"})
    );
    for typed in ["spam.test", "%20spam.test%0A", "Jo%20%3Cspammer@example.com%3E"] {
        assert_eq!(api.verdict(typed), "block", "{typed}");
    }
    assert!(daemon.log_line("Joe@mail.spam.test").contains("http"));
}

#[test]
fn a_plus_is_a_plus_or_is_refused() {
    let daemon = Site::blocking("a+news@example.com\n", "").serve(&["http"]);
    let api = Api::anyone(&daemon);
    for clear in ["a+news@example.com", "a%2Bnews@example.com", "a%2Bnews%40example.com"] {
        assert_eq!(api.verdict(clear), "block", "{clear}");
    }
    assert_eq!(api.verdict("a+other@example.com"), "pass");
    for doubtful in ["a+news%40example.com", "a%2Bnews@example.com+"] {
        api.get(&format!("/v1/check?address={doubtful}")).refused(400, "write %2B or %20");
    }
}

#[test]
fn a_question_that_is_unclear_gets_no_verdict() {
    let daemon = serve();
    let api = Api::admin(&daemon);
    for (query, cause) in [
        ("", "give an address"),
        ("address=", "give an address"),
        ("email=spammer@example.com", "unknown parameter \"email\""),
        ("address=a&b@spam.test", "%26"),
        ("address=a@b.test&address=spammer@example.com", "twice"),
        ("address=%FF@spam.test", "UTF-8"),
        ("address=a@b.test&client=192.0.2", "client: "),
        ("address=a@b.test&recipient=alice", "recipient: "),
    ] {
        api.get(&format!("/v1/check?{query}")).refused(400, cause);
    }
    api.post("/v1/check", json!({"address": "a@b.test"})).refused(400, "addresses");
    api.post("/v1/check?recipient=a@b.test", json!({"addresses": []})).refused(400, "recipient");
    api.get("/v1/chek").refused(404, "openapi.json");
    api.delete("/v1/check").refused(405, "Allow");
}

#[test]
fn conditions_count_in_single_checks_and_in_batches() {
    let list = "a@x.test recipient=alice@example.org\n\
                b@x.test client=192.0.2.0/24 helo=mx.x.test\n";
    let daemon = Site::blocking(list, "").serve(&["http"]);
    let api = Api::panel(&daemon);
    for (query, verdict) in [
        ("a@x.test&recipient=alice+lists@example.org", "block"),
        ("a@x.test&recipient=bob@example.org", "pass"),
        ("a@x.test", "pass"),
        ("b@x.test&client=192.0.2.7&helo=MX.x.test", "block"),
        ("b@x.test&client=198.51.100.7&helo=mx.x.test", "pass"),
        ("b@x.test&client=192.0.2.7", "pass"),
    ] {
        assert_eq!(api.verdict(query), verdict, "{query}");
    }
    let batch = json!({
        "addresses": ["a@x.test", "c@x.test", "b@x.test"],
        "recipient": "alice@example.org", "client": "192.0.2.7", "helo": "mx.x.test",
    });
    let results = &api.post("/v1/check", batch).ok()["results"];
    assert_eq!([0, 1, 2].map(|at| results[at]["verdict"].clone()), ["block", "pass", "block"]);
}

#[test]
fn a_batch_gives_in_order_what_single_checks_give() {
    let daemon = serve();
    let api = Api::anyone(&daemon);
    let addresses = ["a@b.test", "\"q\\\"\"@spam.test", "<>", "jörg@spam.test", "boss@spam.test"];
    let singly = addresses.map(|address| api.get(&format!("/v1/check?address={address}")).ok());
    let together = api.post("/v1/check", json!({"addresses": addresses})).ok();
    assert_eq!(together, json!({"results": singly}));
    assert_eq!(singly.iter().filter(|one| one["verdict"] == "block").count(), 2);
    assert_eq!(api.post("/v1/check", json!({"addresses": []})).ok(), json!({"results": []}));
}

#[test]
fn a_map_answers_200_for_listed_senders_only_however_odd() {
    let daemon = serve();
    let api = Api::anyone(&daemon);
    let by_body = |key: &'static [u8]| Reply::to(api.request(Method::POST, "/v1/map").body(key));
    assert_eq!(by_body(b"spammer+x@example.com").text, "reject");
    assert_eq!(by_body(b"\xff@spam.test").status, 200);
    assert_eq!(by_body(b"boss@spam.test").status, 404);
    assert_eq!(by_body(b"a@spam.test, friend@example.com").status, 200);
    assert_eq!(by_body(b"Boss <boss@spam.test>, A <a@spam.test>").status, 200);
    assert_eq!(by_body(b"\"a@spam.test, b\" <boss@spam.test>, friend@example.com").status, 404);
    // rspamd writes a blank as `+`, and leaves `%` as it is.
    for key in ["spammer%2Bx%40example.com", "%22a+b%22%40spam.test", "100%ff%40spam.test"] {
        assert_eq!(api.get(&format!("/v1/map?key={key}")).status, 200, "{key}");
    }
    assert_eq!(api.get("/v1/map?key=friend%40example.com").status, 404);
}

#[test]
fn an_index_that_cannot_be_read_gives_unknown_and_never_pass() {
    let list: String = (0..5000).map(|number| format!("u{number}@spam.test\n")).collect();
    let settings = "watch = false\n[[list]]\nname = 'big'\nsource = 'big.index'";
    let site = Site::new(settings, &[("big.txt", &list)]);
    site.run(&["compile", "big.txt", "-o", "big.index"]).ok();
    let daemon = site.serve(&["http"]);
    let api = Api::anyone(&daemon);
    site.write("big.index", "");

    let Reply { status, text } = api.get("/v1/check?address=u7@spam.test");
    assert_eq!((status, text.trim()), (503, r#"{"verdict":"unknown","address":"u7@spam.test"}"#));
    let batch = api.post("/v1/check", json!({"addresses": ["u7@spam.test"]})).ok();
    assert_eq!(batch["results"][0]["verdict"], "unknown");
    daemon.log_line("of a batch could not be checked");
    api.get("/v1/map?key=u7@spam.test").refused(503, "could not be read");
    api.get("/readyz").refused(503, "list big is damaged");
    assert_eq!(api.get("/healthz").status, 200);
}

#[test]
fn explain_names_the_line_for_an_address_and_the_header_for_a_message() {
    let daemon = serve();
    let api = Api::admin(&daemon);
    let explained = api.post("/v1/explain", json!({"address": "joe@spam.test"})).ok();
    assert!(explained["headline"].as_str().unwrap().contains("block.txt:2"), "{explained}");
    let message = "Return-Path: <a@b.test>\nFrom: Joe <joe@spam.test>\n\nHello";
    let explained = api.post("/v1/explain", json!({"message": message})).ok();
    assert_eq!(explained["findings"][0]["hit"]["origin"], json!({"header": "From"}));
    api.post("/v1/explain", json!({"address": "hello"})).refused(400, "neither an address");
    api.post("/v1/explain", json!({})).refused(400, "`address` or `message`");
    api.post("/v1/explain", json!({"address": "a@b.test", "to": "x"})).refused(400, "`to`");
}

#[test]
#[ignore = "needs curl"]
fn the_commands_of_the_manual_work() {
    let daemon = serve();
    let manual = include_str!("../../../docs/http.md");
    let blocks = manual.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let script = blocks.collect::<String>();
    let script = script
        .replace("127.0.0.1:8892", &format!("127.0.0.1:{}", daemon.port("http")))
        .replace("sudo cat /var/lib/bloomgate", "cat state")
        .replace("curl ", "curl --silent --noproxy '*' --fail-with-body ");
    let output = run(Command::new("sh").arg("-e").current_dir(daemon.path("")), script).ok();
    let shown = manual.lines().filter_map(|line| line.strip_prefix("# {"));
    let shown: Vec<_> = shown.map(|rest| format!("{{{rest}\n")).collect();
    assert!(shown.len() >= 2 && shown.iter().all(|line| output.contains(line)), "{output}");
}
