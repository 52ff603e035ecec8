//! `bloomgate learn`, on mail as it looks today.

mod inputs;
mod servers;
mod spared;

use serde_json::Value;

use crate::http::{Api, Reply, client};
use crate::live::forget::files_with_traces;
use crate::support::{Site, assert_says, run};

const ANN: &str = "ann@site.test";
const BOB: &str = "bob@site.test";

/// A mail to Ann. `headers` come first, so they can replace the envelope.
fn mail(from: &str, client: &str, headers: &str, text: &str) -> String {
    format!(
        "{headers}Return-Path: <{from}>\nDelivered-To: {ANN}\n\
         Received: from helo.test ({client})\n\tby mx.site.test (Postfix) with ESMTPS id 4X; Sat, 2 Jan 2027 10:00:00 +0000\n\
         From: Somebody <{from}>\nTo: {ANN}\nSubject: Hello\nMessage-ID: <{:x}@id.test>\n\n{text}\n",
        fastrand::u64(..)
    )
}

fn spam() -> String {
    mail("win@prize.test", "mx.prize.test [203.0.113.9]", "", "See https://go.claim.test/now")
}

fn ham() -> String {
    mail("pal@friend.test", "mx.friend.test [198.51.100.4]", "", "See https://www.news.test/")
}

const FROM_SPAM: [&str; 4] = ["203.0.113.9", "link:claim.test", "prize.test", "win@prize.test"];

/// A site that has learned [`ham`].
fn site(settings: &str, files: &[(&str, &str)]) -> Site {
    let site = Site::new(settings, files);
    learn(&site, &["--ham"], &ham());
    site
}

#[track_caller]
fn learn(site: &Site, args: &[&str], input: &str) -> String {
    run(&mut site.command(&[&["learn"], args].concat()), input).ok()
}

fn learned(site: &Site) -> Vec<String> {
    let text = site.run(&["entries", "--list=learned"]).ok();
    text.lines().map(|line| line.split("  #").next().unwrap().into()).collect()
}

/// The action and list that decide, or `pass`.
fn verdict(site: &Site, recipient: &str, message: &str) -> String {
    site.write("asked.eml", message);
    let ran = site.run(&["check", "--json", "--recipient", recipient, "--messages", "asked.eml"]);
    let answer: Value = serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"));
    match (answer["action"].as_str(), answer["list"].as_str()) {
        (Some(action), Some(list)) => format!("{action} {list}"),
        _ => answer["verdict"].as_str().unwrap().into(),
    }
}

fn linking(host: &str) -> String {
    mail("new@other.test", "unknown [192.0.2.1]", "", &format!("http://{host}/"))
}

#[test]
fn spam_is_learned_once_and_only_by_address_until_good_mail_is() {
    for has_daemon in [false, true] {
        let (site, spam) = (Site::new("", &[]), spam());
        let _daemon = has_daemon.then(|| site.serve(&["policy"]));
        site.write("prize.eml", &spam);
        let text = learn(&site, &["--spam", "prize.eml"], "");
        assert_says(
            &text,
            &["learned win@prize.test from prize.eml", "spared prize.test: only single"],
        );
        assert_eq!(learned(&site), ["win@prize.test"]);

        learn(&site, &["--ham"], &ham());
        learn(&site, &["--spam", "prize.eml"], "");
        assert_eq!(learned(&site), FROM_SPAM);
        let export = site.run(&["entries", "--json"]).ok();
        assert_says(&learn(&site, &["--spam", "-"], &spam), &["0 learned, 4 already there"]);
        assert_eq!(site.run(&["entries", "--json"]).ok(), export);

        assert_eq!(verdict(&site, BOB, &linking("x.claim.test")), "tag learned");
        let why = site.run(&["explain", "a@prize.test"]).stdout;
        assert_says(&why, &["`prize.test` was learned by", ", until ", "reported in prize.eml"]);
        assert!(!has_daemon || site.run(&["status"]).stdout.contains("learned entries: 4"));
        assert_eq!(site.run(&["export"]).stdout.matches("prize").count(), 0);
    }
}

#[test]
fn good_mail_withdraws_entries_is_kept_as_hashes_and_can_be_taken_back() {
    let (site, good) = (site("", &[]), linking("www.claim.test"));
    learn(&site, &["--spam"], &spam());
    assert_says(&learn(&site, &["--ham"], &good), &["withdrew link:claim.test"]);
    assert_says(&learn(&site, &["--spam"], &spam()), &["spared link:claim.test: good mail"]);
    let export = site.run(&["entries", "--json"]).ok();
    assert!(!export.contains("friend") && !site.read("state/live.store").contains("friend"));
    site.run(&["undo"]).fails(&["learned good mail"]);

    assert_says(&learn(&site, &["--spam"], &good), &["taken back", "learned link:claim.test"]);
}

#[test]
fn undo_gives_back_the_good_mail_that_spam_took_back() {
    for scope in [&[][..], &["--recipient", ANN]] {
        let (site, good) = (site("", &[]), linking("claim.test"));
        let report = |class, message: &str| learn(&site, &[&[class], scope].concat(), message);
        report("--ham", &good);
        assert_says(&report("--spam", &good), &["taken back"]);
        let entries = learned(&site);
        site.run(&["undo"]).ok();
        assert_eq!(learned(&site), [""; 0]);
        site.run(&["undo"]).ok();
        assert_eq!(learned(&site), entries);
        site.run(&["undo"]).ok();
        assert_says(&report("--spam", &spam()), &["spared link:claim.test: good mail"]);
        // Each undo has moved the counts by one mail, so taking that back again clears them.
        assert_says(&report("--spam", &good), &["taken back", "learned link:claim.test"]);
    }
}

#[test]
fn undo_finds_a_lesson_that_only_took_back_good_mail() {
    let (site, good) = (site("", &[]), ham());
    learn(&site, &["--ham"], &good);
    site.run(&["add", "earlier.test"]).ok();
    assert_says(&learn(&site, &["--spam"], &good), &["taken back", "0 learned"]);
    site.run(&["undo"]).ok();
    assert_says(&site.run(&["entries"]).ok(), &["earlier.test"]);
    assert_says(&learn(&site, &["--ham"], &good), &["1 already there"]);
}

#[test]
fn undo_does_not_give_back_a_forgotten_address() {
    let (site, good) = (site("", &[]), linking("claim.test"));
    learn(&site, &["--ham"], &good);
    learn(&site, &["--spam"], &good);
    let history = site.run(&["entries", "--history"]).ok();
    site.run(&["forget", "new@other.test"]).ok();
    site.run(&["undo", history.split(' ').next().unwrap()]).ok();
    let text = learn(&site, &["--spam"], &linking("claim.test"));
    assert_says(&text, &["learned new@other.test", "spared link:claim.test: good mail"]);
}

/// Version 0.5.0 has learned `ham()` and `spam()` for the site, `linking("claim.test")` as Ann's
/// good mail, and one spam for Bob. A restored backup then put the expiry off to the year 2200.
#[test]
fn a_store_with_learned_entries_and_good_mail_opens_whole() {
    let site = Site::new("", &[]);
    let store = include_bytes!("../../fixtures/live-2-learned.store");
    crate::live::STORE_FILES.iter().for_each(|name| site.write(name, store));
    let mut wanted = FROM_SPAM.map(String::from).to_vec();
    wanted.push(format!("link:claim.test recipient={ANN} DUNNO"));
    wanted.push(format!("x@gmail.com recipient={BOB}"));
    assert_eq!(learned(&site), wanted);
    assert_says(&site.run(&["entries", "--list=learned"]).ok(), &["reported in prize.eml"]);
    let link = linking("claim.test");
    assert_eq!([ANN, BOB].map(|to| verdict(&site, to, &link)), ["pass", "tag learned"]);

    let for_ann = learn(&site, &["--spam", "--recipient", ANN], &link);
    assert_says(&for_ann, &["spared new@other.test: good mail"]);
    assert_says(&learn(&site, &["--spam"], &linking("news.test")), &["link:news.test: good mail"]);
}

#[test]
fn learned_entries_are_removed_undone_and_restored_as_such() {
    let site = site("", &[]);
    learn(&site, &["--spam"], &spam());
    site.run(&["undo"]).ok();
    assert_eq!(learned(&site), [""; 0]);
    learn(&site, &["--spam"], &spam());
    site.run(&["add", "prize.test"]).ok();
    let backup = site.run(&["entries", "--json"]).ok();
    assert_says(&site.run(&["remove", "prize.test"]).ok(), &["1 removed", "still blocked"]);
    assert_eq!(learned(&site), FROM_SPAM);
    site.run(&["remove", "prize.test"]).ok();
    assert_eq!(verdict(&site, ANN, &mail("a@prize.test", "x [192.0.2.1]", "", "")), "pass");

    let fresh = Site::new("", &[("backup.json", &backup)]);
    fresh.run(&["add", "--restore", "backup.json", "--replace"]).ok();
    assert_eq!(fresh.run(&["entries", "--json"]).ok(), backup);
    assert_says(&learn(&fresh, &["--spam"], &linking("news.test")), &["link:news.test: good mail"]);
}

#[test]
fn all_that_a_person_wrote_ranks_higher() {
    let list = "[[list]]\nsource = 'own.txt'";
    for (action, line, wanted) in [
        ("tag", "", "tag learned"),
        ("reject", "", "reject learned"),
        ("log", "", "pass"),
        ("tag", "test OK", "pass"),
        ("tag", "203.0.0.0/16 OK", "pass"),
        ("tag", "test DUNNO\n203.0.0.0/16 DUNNO\nlink:test DUNNO", "pass"),
        ("tag", "test DUNNO", "tag learned"),
        ("tag", "203.0.0.0/16", "reject own"),
        ("reject", "test TAG", "tag own"),
    ] {
        let site = site(
            &format!("learn.action = '{action}'\n{list}"),
            &[("own.txt", &format!("a@b.example\n{line}"))],
        );
        learn(&site, &["--spam"], &spam());
        learn(&site, &["--spam", "--recipient", ANN], &spam());
        assert_eq!(verdict(&site, ANN, &spam()), wanted, "{action} and {line:?}");
    }
    Site::new("learn.action = 'discard'", &[]).run(&["entries"]).fails(&["[learn]", "\"tag\""]);
}

#[test]
fn one_mailboxs_reports_count_for_it_alone() {
    let (site, link) = (site("live.recipient_quota = 6", &[]), linking("claim.test"));
    let both = |message: &str| [ANN, BOB].map(|recipient| verdict(&site, recipient, message));
    learn(&site, &["--spam", "--recipient", ANN], &spam());
    assert_eq!(both(&link), ["tag learned", "pass"]);
    learn(&site, &["--spam"], &spam());
    learn(&site, &["--ham", "--recipient", ANN], &link);
    assert_eq!(both(&link), ["pass", "tag learned"]);

    // The same if the site learns it later.
    learn(&site, &["--ham", "--recipient", ANN], &linking("later.test"));
    learn(&site, &["--spam"], &mail("x@y.test", "y [192.0.2.9]", "", "http://later.test/"));
    assert_eq!(both(&linking("later.test")), ["pass", "tag learned"]);

    let more = mail("a@more.test", "unknown [192.0.2.8]", "", "http://more.test/");
    assert_says(&learn(&site, &["--spam", "--recipient", ANN], &more), &["room for 6"]);
    let entries = site.run(&["entries", "--recipient", ANN]).ok();
    assert_eq!((entries.lines().count(), entries.matches("DUNNO").count()), (8, 2), "{entries}");
    assert_eq!(both(&more), ["tag learned", "pass"]);
}

#[test]
fn a_forgotten_address_leaves_entries_and_the_memory_of_good_mail() {
    let (site, address) = (site("", &[]), crate::live::forget::ADDRESS);
    let from = |address| mail(address, "unknown [192.0.2.1]", "", "");
    // So that the domain is not learned too.
    learn(&site, &["--ham"], &from("colleague@erased.test"));
    assert_says(&learn(&site, &["--spam"], &from(address)), &["learned zelda@"]);
    learn(&site, &["--ham", "--recipient", address], &ham());
    site.run(&["forget", address]).ok();
    assert_eq!(files_with_traces(&site.path("state")), [""; 0]);

    assert_says(&learn(&site, &["--spam"], &from("pal@friend.test")), &["spared pal@friend.test"]);
    site.run(&["forget", "pal@friend.test"]).ok();
    assert_says(&learn(&site, &["--spam"], &from("pal@friend.test")), &["learned pal@friend.test"]);
}

#[test]
fn the_learn_token_reports_for_one_mailbox_and_nothing_else() {
    let daemon = site("", &[]).serve(&["http"]);
    let post = |token: &str, query: &str, body: String| {
        let request = client().post(format!("{}/v1/learn?{query}", Api::anyone(&daemon).url));
        let token = daemon.read(&format!("state/{token}.token"));
        Reply::to(request.bearer_auth(token.trim()).body(body))
    };
    for (token, query) in [
        ("learn", "as=spam"),
        ("learn", "as=ham&recipient="),
        ("learn", "as=spam&recipient=site.test"),
        ("read", "as=spam&recipient=ann@site.test"),
    ] {
        assert_eq!(post(token, query, spam()).status, 403, "{token} {query}");
    }
    assert_eq!(post("admin", "as=spam", "a list\n".into()).status, 400);
    assert_eq!(learned(&daemon), [""; 0]);
    let answer = post("learn", "as=spam&recipient=ann@site.test", spam()).ok();
    assert_eq!(answer, serde_json::json!({"as": "spam", "messages": 1}));
    assert_eq!(learned(&daemon), FROM_SPAM.map(|it| format!("{it} recipient={ANN}")));
    assert!(post("admin", "as=spam", spam()).ok()["learned"]["prize.test"].is_string());

    let mut learner = Api::anyone(&daemon);
    learner.token = Some(daemon.read("state/learn.token").trim().into());
    assert_eq!(learner.get("/v1/entries").status, 403);
    let page = Api::reader(&daemon).get("/v1/entries?limit=5&list=learned").ok();
    assert_eq!(page["entries"][4]["learned"], true);
    assert_eq!(daemon.run(&["entries", "--recipient", ANN]).ok().lines().count(), 4);
}
