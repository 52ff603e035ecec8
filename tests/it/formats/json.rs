//! JSON and JSON Lines.

use super::{assert_refused, column, read, try_read};

const BOTH: [&str; 2] = ["a@example.com", "example.org"];

#[test]
fn every_usual_shape_of_json_gives_the_same_entries() {
    for json in [
        r#"["a@example.com","example.org"]"#,
        "[\n  \"A <a\\u0040example.com>\",\n  null, \"\",\n  \"example.org\",\n]\n",
        r#"[{"id":1,"email":"a@example.com","by":"me@own.test"},{"Domain":"example.org","email":null}]"#,
        "{\"email\":\"a@example.com\",\"tags\":[\"x.test\"]}\n\n{\"sender\":{\"address\":\"example.org\"}}\n",
        "{\n \"email\": \"a@example.com\"\n}\n{\n \"email\": \"example.org\"\n}\n",
        r#"{"count":-2.5e0,"site":"own.test","errors":[],"data":{"items":["a@example.com","example.org"]}}"#,
        "// by hand\n[\"a@example.com\", // why\n# \"b@example.com\",\n\"example.org\"]",
        r#"{"emails":["a@example.com"],"domains":["example.org"]}"#,
        "\"a@example.com\"\n\"example.org\"\n",
    ] {
        for name in ["list.json", "list"] {
            let read = read(name, json);
            assert_eq!((read.texts(), &read.problems), (BOTH.into(), &vec![]), "{name}: {json}");
        }
    }
    for empty in ["", "[]", "{\"domains\": []}"] {
        read("list.json", empty).assert_clean(&[]);
    }
}

#[test]
fn keys_and_fields_give_conditions_and_actions() {
    let sides = r#"{"allow":{"domains":["x.test"]},"block":{"domains":["y.test"]}}"#;
    read("list.json", sides).assert_clean(&["x.test OK", "y.test BLOCK"]);
    let named = r#"{"whitelist_domains":["x.test"],"blockedSenders":["y.test"]}"#;
    read("list.json", named).assert_clean(&["x.test OK", "y.test BLOCK"]);
    let rule = r#"{"sender":"x.test","recipient":"me@y.test","client":"192.0.2.1","action":"OK"}"#;
    read("list.json", rule).assert_clean(&["x.test recipient=me@y.test client=192.0.2.1/32 OK"]);
    let several = r#"[{"sender":"x.test","recipient":["me@y.test"]}]"#;
    read("list.json", several).assert(&[], &[(1, "not a string")]);
}

#[test]
fn ambiguous_json_asks_for_the_field() {
    let arrays = r#"{"own":["own.test"],"bad":["a@example.com","example.org"]}"#;
    assert_refused("list.json", arrays, "\"own\" or in \"bad\"");
    try_read("list.json", arrays, &column("bad")).unwrap().assert_clean(&BOTH);
    assert_refused("list.json", r#"{"domain":"own.test","data":["x.test"]}"#, "--column");
    let fields =
        r#"{"data":[{"who":"a@example.com"},{"who":"example.org","email":"me@own.test"}]}"#;
    try_read("list.json", fields, &column("who")).unwrap().assert_clean(&BOTH);
    assert_refused("list.json", r#"[{"email":"a@x.test","domain":"y.test"}]"#, "--column");
    read("list.json", r#"[{"who":"a@x.test"}]"#).assert(&[], &[(1, "no field")]);
    for owned in [
        r#"{"ann@own.test":{"block":["x.test"]}}"#,
        r#"{"block":["x.test"],"mailbox":"ann@own.test"}"#,
        r#"{"ann":{"block":["x.test"]},"bo":{"block":["y.test"]}}"#,
        r#"[{"sender":"x.test","for":{"email":"ann@own.test"}}]"#,
    ] {
        assert_refused("list.json", owned, "--column");
    }
}

#[test]
fn a_broken_document_is_refused_and_a_broken_line_skipped() {
    assert_refused("list.json", "[\"a@example.com\",\n\"example.org\"", "cut off");
    assert_refused("list.json", "[\"a@example.com\",\n\"exam", "cut off");
    assert_refused("list.json", "[\n\"a@example.com\",\nexample.org]", "line 3 is not valid JSON");
    let lines =
        "{\"email\":\"a@example.com\"}\n{\"email\":\"b@exa\n{\"email\":\"example.org\"}\n7\n";
    read("list.jsonl", lines).assert(&BOTH, &[(2, "not valid JSON"), (4, "not a string")]);
    read("list.json", r#"{"error":"too many requests"}"#).assert(&[], &[(1, "no field")]);
}

#[test]
fn elements_survive_the_cuts_between_batches() {
    let numbers = "-1.5e+10,".repeat(30);
    let element = |number| format!("{{\"n\":[{numbers}0],\"email\":\"u{number}@x.test\"}}");
    let elements: Vec<_> = (0..12_000).map(element).collect();
    for (json, line_step) in [
        (format!("{{\"data\":[{}]}}", elements.join(",")), 0),
        (format!("[{}]", elements.join(",\n")), 1),
        (elements.join("\n"), 1),
    ] {
        let read = read("list", json);
        let expected = (0..12_000).map(|n| (1 + n * line_step, format!("u{n}@x.test")));
        assert!(read.problems.is_empty() && read.entries.into_iter().eq(expected));
    }
}

#[test]
fn an_object_that_is_switched_off_is_reported_and_not_applied() {
    let lines = r#"{"email": "a@x.test", "enabled": true, "deleted": 1}
{"email": "b@x.test", "enabled": false}
{"enabled": 0, "email": "c@x.test"}
{"email": "d@x.test", "enabled": "no"}
{"email": "e@x.test", "active": false, "enabled": 7}"#;
    let off = "marked as disabled";
    read("list.jsonl", lines).assert(&["a@x.test", "e@x.test"], &[(2, off), (3, off), (4, off)]);
}

#[test]
fn an_element_has_a_limit_and_a_document_has_none() {
    let text = "x".repeat(1 << 20);
    let elements = vec![format!(r#"{{"email":"a@x.test","n":"{text}"}}"#); 20].join(",");
    assert_eq!(read("list.json", format!("[{elements}]")).entries.len(), 20);
    assert_refused("list.json", format!("[[{elements}]]"), "is longer than");
}

#[test]
fn an_owner_that_appears_late_is_not_passed_over() {
    let early = "{\"email\":\"a@x.test\"}\n".repeat(600);
    let read = read("list.jsonl", early + r#"{"email":"b@x.test","owner":"ann@own.test"}"#);
    read.assert(&["a@x.test"; 600], &[(601, "whose entry")]);
}
