//! Live entries, for administrators and for control panels.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;

use super::{Api, LIST, serve};
use crate::support::Site;

const ALICE: &str = "/v1/recipients/alice@example.org/entries";

#[test]
fn a_change_is_in_force_when_it_is_answered_and_stands_in_the_history() {
    let daemon = serve();
    let api = Api::admin(&daemon);
    let wish = json!({"add": ["Jo <Jo@New.test>", "new.test"], "for": "7d", "note": "<b>why</b>"});
    assert_eq!(api.post("/v1/entries", wish).ok()["added"], 2);
    assert_eq!(api.verdict("other@new.test"), "block");
    let listed = &api.get("/v1/entries?search=JO@").ok()["entries"][0];
    assert_eq!([&listed["entry"], &listed["as"]], ["jo@new.test", "block"]);
    assert_eq!([&listed["note"], &listed["by"]], ["<b>why</b>", "admin token from 127.0.0.1"]);
    assert!(listed["expires"].as_str() > listed["added"].as_str());

    api.post("/v1/entries", json!({"add": ["jo@new.test"], "as": "allow"})).ok();
    assert_eq!(api.verdict("jo@new.test"), "pass");
    assert_eq!(api.delete("/v1/entries?entry=new.test").ok()["removed"], 1);
    assert_eq!(api.verdict("other@new.test"), "pass");
    let newest = &api.get("/v1/history?limit=1").ok()["events"][0];
    assert_eq!([&newest["deed"], &newest["entry"]], ["removed", "new.test"]);
}

#[test]
fn removing_what_a_file_still_blocks_says_so() {
    let daemon = serve();
    let report = Api::admin(&daemon).delete("/v1/entries?entry=joe@spam.test").ok();
    assert!(report["caveats"][0]["message"].as_str().unwrap().contains("block.txt:2"), "{report}");
}

#[test]
fn one_bad_entry_refuses_the_whole_change() {
    let daemon = serve();
    let api = Api::admin(&daemon);
    for (wish, cause) in [
        (json!({"add": ["good.test", "bad..test"]}), "bad..test"),
        (json!({"add": ["good.test", "/(/"]}), "/(/"),
        (json!({"add": ["good.test", "a.test REJECT"], "as": "allow"}), "contradicts"),
        (json!({"add": ["good.test"], "for": "soon"}), "duration"),
        (json!({"add": ["good.test"], "note": "x".repeat(2000)}), "note"),
        (json!({"entries": ["good.test"]}), "`add`"),
    ] {
        api.post("/v1/entries", wish).refused(400, cause);
    }
    assert_eq!(api.get("/v1/entries").ok()["total"], 0);
}

#[test]
fn pages_give_every_entry_once() {
    let daemon = serve();
    let api = Api::admin(&daemon);
    let all: Vec<_> = (10..35).map(|number| format!("a+{number}@x.test")).collect();
    api.post("/v1/entries", json!({"add": all})).ok();
    let (mut seen, mut after) = (Vec::new(), Some(String::new()));
    while let Some(cursor) = after {
        let cursor = utf8_percent_encode(&cursor, NON_ALPHANUMERIC);
        let page = api.get(&format!("/v1/entries?limit=10&after={cursor}")).ok();
        seen.extend(page["entries"].as_array().unwrap().iter().map(|one| one["entry"].clone()));
        after = page["next"].as_str().map(Into::into);
    }
    assert_eq!(seen, all);
}

#[test]
fn a_panel_replaces_one_mailboxs_entries_and_no_others() {
    let daemon = serve();
    let (panel, admin) = (Api::panel(&daemon), Api::admin(&daemon));
    let others = json!({"add": ["general.test", "ex@x.test recipient=bob@example.org"]});
    admin.post("/v1/entries", others).ok();
    let rules = json!({"entries": [
        {"sender": "Ex@X.test", "action": "block", "note": "no more", "helo": ""},
        {"sender": "spam.test", "action": "allow", "client": "192.0.2.9/24"},
        {"sender": "offer*@*", "action": "tag", "expires": "2999-01-01T00:00:00Z"},
        {"sender": "*", "action": "reject", "helo": "mx.bad.test", "code": 554, "reply": "a=b # c"},
    ]});
    assert_eq!(panel.put(ALICE, rules).ok()["added"], 4);
    for (query, verdict) in [
        ("ex@x.test&recipient=alice@example.org", "block"),
        ("ex@x.test&recipient=carol@example.org", "pass"),
        ("a@spam.test&recipient=alice@example.org&client=192.0.2.1", "pass"),
        ("a@spam.test&recipient=bob@example.org&client=192.0.2.1", "block"),
        ("a@b.test&recipient=alice@example.org&helo=mx.bad.test", "block"),
    ] {
        assert_eq!(panel.verdict(query), verdict, "{query}");
    }
    let stored = panel.get("/v1/recipients/Alice%40Example.org/entries").ok();
    assert_eq!(panel.put(ALICE, stored).ok()["unchanged"], 4);

    let fewer = json!({"entries": [{"sender": "ex@x.test", "action": "allow"}]});
    let tally = panel.put(ALICE, fewer).ok();
    assert_eq!([&tally["updated"], &tally["removed"]], [1, 3]);
    panel.delete(&format!("{ALICE}?sender=a@b.test")).refused(400, "sender");
    assert_eq!(panel.delete(ALICE).ok()["removed"], 1);
    assert_eq!(panel.get(ALICE).ok(), json!({"entries": []}));
    assert_eq!(admin.get("/v1/entries").ok()["total"], 2);
}

#[test]
fn nothing_that_a_mailboxs_owner_types_reaches_beyond_the_mailbox_or_its_quota() {
    let daemon = Site::blocking(LIST, "[live]\nrecipient_quota = 2").serve(&["http"]);
    let panel = Api::panel(&daemon);
    let block = |sender: &str| json!({"sender": sender, "action": "block"});
    panel.put(ALICE, json!({"entries": [block("kept.test")]})).ok();
    for wrong in [
        block("a.test recipient=bob@example.org"),
        block("a.test OK"),
        block("a.test\nb.test"),
        block("spammer"),
        block(""),
        json!({"sender": "a.test", "action": "block", "helo": "x.test recipient=bob@example.org"}),
        json!({"sender": "a.test", "action": "reject", "reply": "no\r\n250 yes"}),
        json!({"sender": "a.test", "action": "reject", "code": 450}),
    ] {
        panel.put(ALICE, json!({"entries": [block("b.test"), wrong]})).refused(400, "entries[1]");
    }
    let three = ["a.test", "b.test", "c.test"].map(block);
    panel.put(ALICE, json!({"entries": three})).refused(422, "quota is 2");
    panel.put(ALICE, json!({})).refused(400, "entries");
    for recipient in ["*", "alice", "alice@", "%3C%3E", "%20"] {
        panel.get(&format!("/v1/recipients/{recipient}/entries")).refused(400, "no recipient");
    }
    let all = Api::admin(&daemon).get("/v1/entries").ok();
    assert_eq!(all["total"], 1);
    assert_eq!(all["entries"][0]["entry"], "kept.test recipient=alice@example.org");
}
