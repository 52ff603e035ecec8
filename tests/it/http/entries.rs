//! Live entries, for administrators and for control panels.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;

use super::{Api, LIST, serve};
use crate::support::{Site, assert_says};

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
        block("a.test phishing"),
        block("a.test # why"),
        block("a.test final=yes"),
        block("0.0.0.0 a.test"),
        block("||a.test^"),
        block("link:a.test"),
        block("192.0.2.7"),
        block("spammer"),
        block(""),
        json!({"sender": "a.test", "action": "block", "helo": "x.test recipient=bob@example.org"}),
        json!({"sender": "a.test", "action": "reject", "reply": "no\r\n250 yes"}),
        json!({"sender": "a.test", "action": "reject", "code": 450}),
    ] {
        panel.put(ALICE, json!({"entries": [block("b.test"), wrong]})).refused(400, "entries[1]");
    }
    panel.put(ALICE, json!({"entries": [block("192.0.2.0/24")]})).refused(400, "`field` to client");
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

#[test]
fn a_panel_neither_sees_nor_replaces_what_staff_have_made() {
    let daemon = serve();
    let (panel, admin) = (Api::panel(&daemon), Api::admin(&daemon));
    let line = "both.test recipient=alice@example.org";
    let staff = json!({"add": [line, "staff.test recipient=alice@example.org"], "note": "ticket"});
    admin.post("/v1/entries", staff.clone()).ok();
    assert_eq!(panel.get(ALICE).ok(), json!({"entries": []}));
    let rules = json!({"entries": [{"sender": "both.test", "action": "block"}]});
    assert_eq!(panel.put(&format!("{ALICE}?user=alice"), rules.clone()).ok()["added"], 1);
    let by = &admin.get("/v1/history?limit=1").ok()["events"][0]["by"];
    assert_eq!(by, "panel token from 127.0.0.1 for alice");
    assert!(!panel.get(ALICE).text.contains("ticket"));
    assert_eq!(panel.delete(ALICE).ok()["removed"], 1);
    assert_eq!(admin.verdict("a@both.test&recipient=alice@example.org"), "block");
    assert_eq!(admin.post("/v1/entries", staff).ok()["unchanged"], 2);

    admin.put(ALICE, rules).ok();
    daemon.write("backup.json", daemon.run(&["entries", "--json"]).ok());
    for left in [1, 0] {
        assert_eq!(admin.post("/v1/entries", json!({"remove": [line]})).ok()["removed"], 1);
        assert_eq!(panel.get(ALICE).ok()["entries"].as_array().unwrap().len(), left);
    }
    daemon.run(&["add", "--restore", "backup.json"]).ok();
    assert_eq!(panel.get(ALICE).ok()["entries"].as_array().unwrap().len(), 1);
    assert_eq!(daemon.run(&["entries", "--recipient=alice@example.org"]).ok().lines().count(), 3);
}

#[test]
fn a_panel_blocks_a_subject_a_name_or_a_link() {
    let daemon = serve();
    let panel = Api::panel(&daemon);
    let block = |field, value| json!({"field": field, "value": value, "action": "block"});
    let rules = [
        block("link", "evil.test"),
        block("name", "\"Big\" Boss # recipient=bob@example.org OK"),
        block("subject", "/ act now"),
        block("subject", "/^win \\d+/"),
    ];
    panel.put(ALICE, json!({"entries": rules})).ok();
    let stored = panel.get(ALICE).ok();
    assert_eq!(stored["entries"][1]["value"], rules[1]["value"]);
    assert_eq!(panel.put(ALICE, stored).ok()["unchanged"], 4);
    for value in ["link:www.evil.test", "subject:do / act now", "subject:Win 100"] {
        let ask = |to| daemon.run(&["explain", value, "--recipient", to]).stdout;
        assert!(ask("alice@example.org").starts_with("block"), "{value}");
        assert!(ask("bob@example.org").starts_with("pass"), "{value}");
    }
    panel.put(ALICE, json!({"entries": [block("link", "a.test OK")]})).refused(400, "entries[0]");
}

#[test]
fn a_final_entry_beats_the_allows_of_recipients_which_a_plain_one_names() {
    let own = "[[list]]\nsource = 'own.txt'\nkind = 'allow'\nrecipients = ['cy@example.org']";
    let site = Site::blocking("*@mail.* recipient=bob@example.org OK\n", own);
    site.write("own.txt", "phisher@\n");
    let daemon = site.serve(&["http"]);
    let (panel, admin) = (Api::panel(&daemon), Api::admin(&daemon));
    panel.put(ALICE, json!({"entries": [{"sender": "mail.test", "action": "allow"}]})).ok();
    let verdicts = || {
        ["alice", "bob", "cy"]
            .map(|to| admin.verdict(&format!("phisher@mail.test&recipient={to}@example.org")))
    };
    let told = daemon.run(&["add", "phisher@mail.test"]).ok();
    assert_says(&told, &["recipient=alice@example.org OK", "block.txt:1", "own.txt:1", "--final"]);
    assert_eq!(verdicts(), ["pass"; 3]);
    assert_eq!(daemon.run(&["add", "other@elsewhere.test"]).ok(), "1 added\n");

    assert_eq!(daemon.run(&["add", "--final", "phisher@mail.test"]).ok(), "1 updated\n");
    assert_eq!(verdicts(), ["block"; 3]);
    assert_eq!(daemon.run(&["add", "--note=why", "phisher@mail.test"]).ok(), "1 updated\n");
    let pasted = json!({"text": "phisher@mail.test\nother@elsewhere.test"});
    assert_eq!(admin.post("/v1/entries", pasted).ok()["unchanged"], 2);
    assert_eq!(admin.get("/v1/entries?search=phisher").ok()["entries"][0]["note"], "why");
    assert_eq!(verdicts(), ["block"; 3]);
    daemon.write("backup.json", daemon.run(&["entries", "--json"]).ok());
    assert_eq!(daemon.run(&["remove", "phisher@mail.test"]).ok(), "1 removed\n");
    assert_eq!(verdicts(), ["pass"; 3]);
    daemon.run(&["add", "--restore", "backup.json"]).ok();
    assert_eq!(verdicts(), ["block"; 3]);

    let edit = |entry| admin.post("/v1/entries", json!({"remove": [entry], "add": [entry]})).ok();
    assert_eq!(edit("other@elsewhere.test")["caveats"], json!([]));
    edit("phisher@mail.test");
    assert_eq!(verdicts(), ["pass"; 3]);

    admin.post("/v1/entries", json!({"remove": ["phisher@mail.test"]})).ok();
    admin.post("/v1/entries", json!({"add": ["/^phish/"], "final": true})).ok();
    assert_eq!(verdicts(), ["block"; 3]);
    assert_eq!(admin.get("/v1/entries?search=^phish").ok()["entries"][0]["final"], true);
    let rule = json!({"sender": "mail.test", "action": "allow", "final": true});
    panel.put(ALICE, json!({"entries": [rule]})).refused(400, "final");
}

#[test]
fn the_remark_of_a_line_becomes_its_note() {
    let daemon = Site::blocking("", "").serve(&["http"]);
    let api = Api::admin(&daemon);
    let text = "a.test # ticket\t#7\nb.test\nsubject:\"win #1 now\" # seen twice\n";
    api.post("/v1/entries", json!({"text": text})).ok();
    api.post("/v1/entries", json!({"text": "c.test # own", "note": "shared"})).ok();
    let page = api.get("/v1/entries").ok();
    let notes = page["entries"].as_array().unwrap().iter().map(|it| it["note"].as_str());
    let notes: Vec<_> = notes.map(Option::unwrap_or_default).collect();
    assert_eq!(notes, ["ticket #7", "", "shared; own", "seen twice"]);
}
