//! Adding, editing, removing and finding entries, and the views of the history.

use std::time::Duration;

use serde_json::{Value, json};

use super::browser::ENTER;
use super::{ANN, Session, delivers};
use crate::support::postfix::Postfix;
use crate::support::{Site, assert_says, wait_until};

#[test]
#[ignore = "needs chromium, chromedriver and Postfix"]
fn entries_are_added_changed_and_found_as_shown() {
    let session = Session::open(&Site::blocking("spam.test\nidle.test\n", ""));
    let postfix = session.postfix();
    session.go_to("entries");
    for case in [
        pasted_lines_are_read_as_a_file,
        a_double_click_removes_one_entry_and_undo_brings_it_back,
        an_entry_is_edited_in_place_and_keeps_its_note,
        the_form_takes_a_field_a_recipient_and_consent_to_a_danger,
        searches_have_a_count_and_pages,
        the_report_and_the_unused_entries_are_shown,
    ] {
        case(&session, &postfix);
    }
    session.assert_no_script_errors();
}

fn stored(session: &Session, entry: &str) -> Value {
    session.api.get(&format!("/v1/entries?search={entry}")).ok()["entries"][0].take()
}

fn pasted_lines_are_read_as_a_file(session: &Session, postfix: &Postfix) {
    let browser = &session.browser;
    let mut lines: Vec<_> = (1..=200).map(|number| format!("u{number:03}@many.test")).collect();
    lines[2] += " # asked for by boss@good.test";
    lines[3] += " phishing";
    lines[4] += " REJECT Go away";
    lines[5] += " WARN";
    lines[16] = "broken@@many.test".into();
    browser.fill("#entry", &lines.join("\n"));
    browser.wait_for_text("#preview", "Read as 199 entries");
    assert_says(&browser.text("#preview"), &["Line 17: broken@@many.test", "log only"]);
    browser.press(ENTER);
    browser.wait_for_text("#add-message", "Nothing was changed");
    assert_eq!(session.live_entries(), [""; 0]);

    browser.click("#skip");
    browser.click("#add-button");
    browser.wait_for_text("#toast", "199 added");
    assert_eq!(stored(session, "u003")["note"], "asked for by boss@good.test");
    assert!(!delivers(postfix, "u200@many.test", ANN) && delivers(postfix, "boss@good.test", ANN));
    let reply = postfix.client("").send("u005@many.test", &[ANN], "").reply;
    assert!(reply.contains("Go away (ref") && !reply.contains("u006"), "{reply}");
}

fn a_double_click_removes_one_entry_and_undo_brings_it_back(session: &Session, postfix: &Postfix) {
    let browser = &session.browser;
    browser.click_times("button[aria-label='Remove u001@many.test']", &[1, 2]);
    browser.wait_for_text("#toast", "Removed u001@many.test");
    browser.wait_for_text("#entry-rows .pager", "of 198 entries");
    // However slow the second click is, no other entry has moved under the pointer.
    assert_says(&browser.text("#entry-rows tbody tr"), &["u001@many.test", "removed"]);
    assert!(delivers(postfix, "u001@many.test", ANN) && !delivers(postfix, "u002@many.test", ANN));
    browser.press_button("Undo the last change");
    browser.wait_for_text("#entry-rows .pager", "of 199 entries");
    assert!(!delivers(postfix, "u001@many.test", ANN));
}

fn an_entry_is_edited_in_place_and_keeps_its_note(session: &Session, _: &Postfix) {
    let browser = &session.browser;
    session.api.post("/v1/entries", json!({"add": ["a.noted.test"], "note": "ticket 7"})).ok();
    browser.fill("#entries-search", "noted");
    browser.press_button("Edit a.noted.test");
    browser.choose("#edit select", "1d");
    browser.click("#edit .primary");
    browser.wait_for_text("#toast", "Saved a.noted.test");
    let edited = stored(session, "noted");
    assert_eq!((&edited["note"], &edited["covers"]), (&json!("ticket 7"), &Value::Null));
    assert!(edited["expires"].is_string());

    browser.wait_for_text("#change-rows", "changed");
    browser.press_button("Edit a.noted.test");
    browser.fill("#edit label:nth-child(2) input", "ticket 8");
    browser.press(ENTER);
    browser.wait_for_text("#entry-rows", "ticket 8");
    assert_eq!(stored(session, "noted")["expires"], edited["expires"]);

    browser.choose("#lifetime", "30d");
    browser.fill("#entry", "a.noted.test");
    browser.press(ENTER);
    wait_until("a later expiry", || stored(session, "noted")["expires"] != edited["expires"]);
    assert_eq!(stored(session, "noted")["note"], "ticket 8");
    wait_until("an empty form", || browser.value("#entry") == "");
}

fn the_form_takes_a_field_a_recipient_and_consent_to_a_danger(
    session: &Session,
    postfix: &Postfix,
) {
    let browser = &session.browser;
    let submit = |entry, saved: &str| {
        browser.fill("#entry", entry);
        browser.press(ENTER);
        browser.wait_for_text("#toast", &format!("Saved {saved}"));
        wait_until("an empty form", || browser.value("#entry") == "");
    };
    browser.choose("#kind", "allow");
    browser.fill("#entry-recipient", ANN);
    submit("pal@spam.test", "pal@spam.test recipient=ann@rcpt.test OK");
    assert!(delivers(postfix, "pal@spam.test", ANN));
    assert!(!delivers(postfix, "pal@spam.test", "bo@rcpt.test"));

    assert_eq!(browser.value("#kind"), "allow", "the next partner must not be blocked");
    browser.choose("#kind", "block");
    for (pasted, cause) in
        [("Prize <*@shop.test>", "as a pattern"), ("!u002@many.test", "lifts a block")]
    {
        browser.fill("#entry", pasted);
        browser.wait_for_text("#preview", cause);
    }
    browser.choose("#field", "subject");
    browser.click("#final");
    submit("act now", "subject:\"act now\"");
    assert_eq!(stored(session, "act%20now")["final"], true);
    let reply = postfix.client("").send("a@clean.test", &[ANN], "Subject: Act now!\n").reply;
    assert!(reply.starts_with("550"), "{reply}");

    browser.fill("#entry", "gmail.com");
    browser.press(ENTER);
    browser.wait_for_text("#add-message", "Nothing was changed");
    assert_says(&browser.text("#preview"), &["would block a major mailbox provider"]);
    assert!(delivers(postfix, "a@gmail.com", ANN));
    browser.click("#force");
    browser.click("#add-button");
    browser.wait_for_text("#toast", "Saved gmail.com");
    wait_until("the consent to go", || browser.text("#force-label").is_empty());
    assert!(!delivers(postfix, "a@gmail.com", ANN));
}

fn searches_have_a_count_and_pages(session: &Session, _: &Postfix) {
    let browser = &session.browser;
    let turn_pages = |rows: &str, noun: &str, total: usize, on_second: &str| {
        browser.wait_for_text(rows, &format!("1 to 25 of {total} {noun}"));
        browser.press_button(&format!("Next page of {noun}"));
        browser.wait_for_text(rows, &format!("26 to {} of {total} {noun}", total.min(50)));
        assert_says(&browser.text(rows), &[on_second]);
        browser.press_button(&format!("Previous page of {noun}"));
        browser.wait_for_text(rows, "1 to 25");
    };
    browser.fill("#entries-search", "u1");
    turn_pages("#entry-rows", "entries", 100, "u125@many.test");
    turn_pages("#change-rows", "changes", 100, "u174@many.test");

    let mut policy = session.daemon.policy();
    (0..30).for_each(|number| assert!(policy.blocks(&format!("n{number}@paged.spam.test"))));
    session.go_to("hits");
    browser.fill("#hits-search", "paged");
    turn_pages("#hit-rows", "hits", 30, "n0@paged.spam.test");
}

fn the_report_and_the_unused_entries_are_shown(session: &Session, _: &Postfix) {
    let browser = &session.browser;
    session.go_to("report");
    let blocked = session.api.get("/v1/report").ok()["blocked"].take();
    browser.wait_for_text("#report-tables", &format!("{blocked} blocked"));
    assert_says(&browser.text("#report-tables"), &["spam.test", "block.txt:1"]);
    // No entry of this test is a week old.
    browser.evaluate("document.querySelector('#unused-period option:checked').value = '1s'");
    wait_until("an unused entry", || {
        browser.click("#unused button");
        std::thread::sleep(Duration::from_millis(500));
        browser.text("#unused-rows").contains("block.txt:2")
    });
}
