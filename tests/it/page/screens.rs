//! Every view, wide and narrow, light and dark, with values that are markup or very long.

use std::path::Path;

use serde_json::json;

use super::Session;
use super::browser::Browser;
use crate::support::Site;
use crate::support::milter::Mail;

const MARKUP: &str = "<img src=x onerror=alert(1)>";
const SETTINGS: &str = "\
[[list]]\nname = 'local'\nsource = 'block.txt'
[[list]]\nname = 'partners'\nsource = 'allow.txt'\nkind = 'allow'
[[list]]\nname = 'disposable'\nsource = 'tag.txt'\naction = 'tag'\n";
const FORWARD: &str = "From: Ann <ann@example.org>\nSubject: Fwd: Your prize\n\n\
---------- Forwarded message ---------\nFrom: Great Deals <deals@news.spam.example>\nSubject: Your prize";

/// Saves the whole page as `target/tmp/page-NAME-WIDTH-SCHEME.png`. It must fit the width.
#[track_caller]
pub fn save(browser: &Browser, name: &str, width: u32, scheme: &str) {
    browser.set_screen(width, 700, scheme);
    let root = "document.documentElement";
    let height = browser.evaluate(&format!("{root}.scrollHeight")).as_u64().unwrap();
    browser.set_screen(width, height as u32, scheme);
    assert_eq!(browser.evaluate(&format!("{root}.scrollWidth - {root}.clientWidth")), 0, "{name}");
    let file = format!("page-{name}-{width}-{scheme}.png");
    browser.save_screenshot(&Path::new(env!("CARGO_TARGET_TMPDIR")).join(file));
}

fn save_on_each_screen(browser: &Browser, name: &str) {
    let background =
        || browser.evaluate("getComputedStyle(document.documentElement).backgroundColor");
    for width in [360, 1100] {
        save(browser, name, width, "dark");
        let dark = background();
        save(browser, name, width, "light");
        assert_ne!(background(), dark);
    }
    assert_eq!(browser.count("main img"), 0);
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn values_stay_text_and_every_view_fits_every_screen() {
    let files = [
        ("block.txt", "spam.example\noffers@example.com\n"),
        ("allow.txt", "billing@spam.example\n"),
        ("tag.txt", "throwaway.example\n"),
    ];
    let session = Session::open(&Site::new(SETTINGS, &files));
    let (browser, mut policy) = (&session.browser, session.daemon.policy());
    let (hostile, long) =
        (format!("{MARKUP}\u{202e}@spam.example"), "bounce-".repeat(30) + "@spam.example");
    let clean = std::iter::repeat_n("friend@example.net", 20);
    for sender in clean.chain([&hostile, &long, "a@throwaway.example", "billing@spam.example"]) {
        policy.ask(&[("sender", sender), ("recipient", "ann@example.org")]);
    }
    session.ask(FORWARD, "Blocked");
    browser.wait_for_text("#chart .totals", "2 blocked");
    save_on_each_screen(browser, "overview");

    let entries =
        ["198.51.100.0/24", "name:/^zq/", "subject:/zq \\d+/", "header:/^X-Zq:/", "link:evil.test"];
    session.api.post("/v1/entries", json!({"add": entries, "note": MARKUP, "for": "7d"})).ok();
    let (plain, subject) =
        (Mail::from("<a@clean.test>"), format!("{MARKUP} {} zq 77", "long ".repeat(50)));
    let mails = [
        Mail { client: "198.51.100.7", ..plain },
        Mail { headers: &[("From", "Zq Doe <a@clean.test>")], ..plain },
        Mail { headers: &[("Subject", &subject)], ..plain },
        Mail { headers: &[("X-Zq", MARKUP)], ..plain },
        Mail { body: "http://www.evil.test/\r\n", ..plain },
    ];
    for (entry, mail) in entries.iter().zip(mails) {
        assert!(session.daemon.milter().send(mail).is_rejected(), "{entry}");
        session.go_to("hits");
        browser.wait_for_text("#hit-rows tbody tr", entry);
        browser.click("#hit-rows tbody button");
        browser.wait_for_text(".verdict.bad", &format!("matches {entry}"));
    }
    save(browser, "why", 1100, "light");
    session.go_to("hits");
    browser.wait_for_text("#hit-rows", &format!("{MARKUP}\\u{{202e}}@spam.example"));
    save_on_each_screen(browser, "hits");

    session.go_to("entries");
    browser.press_button("Remove link:evil.test");
    browser.wait_for_text("#change-rows", "removed");
    browser.press_button("Edit name:");
    browser.fill("#entry", &format!("bob@example.net\nexample.info # old\ngmail.com\n{MARKUP}"));
    browser.wait_for_text("#preview", MARKUP);
    save_on_each_screen(browser, "entries");

    browser.press_button("Close this message");
    session.go_to("report");
    browser.wait_for_text("#report-tables", "Top entries");
    save_on_each_screen(browser, "report");
    session.assert_no_script_errors();
}
