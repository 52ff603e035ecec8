//! The admin page in a real browser. Screenshots are left in `target/tmp`.

mod browser;

use std::path::Path;

use serde_json::json;

use crate::http::Api;
use crate::support::milter::Mail;
use crate::support::{Daemon, Site};
use browser::{Browser, ENTER, TAB};

const MARKUP: &str = "<img src=x onerror=alert(1)>";

fn serve() -> Daemon {
    let settings = "watch = false\n[[list]]\nname = 'local'\nsource = 'block.txt'\n\
                    [[list]]\nname = 'partners'\nsource = 'allow.txt'\nkind = 'allow'\n";
    let files = [
        ("block.txt", &*format!("spam.example\noffers@example.com\n{MARKUP}\n")),
        ("allow.txt", "billing@spam.example\n"),
    ];
    Site::new(settings, &files).serve(&["http", "policy", "milter"])
}

fn sign_in(browser: &Browser, api: &Api) {
    browser.wait_for_text("#sign-in", "Admin token");
    browser.paste(api.token.as_ref().unwrap());
    browser.press(ENTER);
    browser.wait_for_text("#lists", "partners");
}

fn open(daemon: &Daemon) -> (Browser, Api) {
    let (browser, api) = (Browser::start(), Api::admin(daemon));
    browser.open(&api.url);
    sign_in(&browser, &api);
    (browser, api)
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_sender_is_explained_blocked_and_allowed_by_keyboard_alone() {
    let daemon = serve();
    let (browser, api) = open(&daemon);
    browser.paste(
        "Return-Path: <b1@bulk.example>\nFrom: Ann <ann@new.example>\n\nFrom: x@spam.example",
    );
    browser.press(ENTER);
    browser.wait_for_text(".verdict h3", "Not blocked");
    browser.press(&TAB.repeat(6));
    assert_eq!(browser.evaluate("document.activeElement.ariaLabel"), "Block ann@new.example");
    browser.press(ENTER);
    browser.wait_for_text(".verdict", "in list live");
    browser.wait_for_text("#entries", "ann@new.example");
    assert_eq!(api.verdict("ann@new.example"), "block");

    browser.press(&[TAB, ENTER].concat());
    browser.wait_for_text(".verdict h3", "Not blocked");
    assert_eq!(api.verdict("ann@new.example"), "pass");
    assert_eq!(browser.errors(), [""; 0]);
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn entries_and_hits_are_shown_as_text_and_fit_every_screen() {
    let daemon = serve();
    let mut policy = daemon.policy();
    let long = "bounce-".repeat(30) + "@spam.example";
    for sender in
        [&format!("{MARKUP}\u{202e}@spam.example"), &long, "a@b.example", "billing@spam.example"]
    {
        policy.ask(&[("sender", sender), ("recipient", "alice@example.org")]);
    }
    let (browser, api) = open(&daemon);
    browser.wait_for_text("#hits", &format!("{MARKUP}\\u{{202e}}@spam.example"));
    browser.wait_for_text("#chart .totals", "2 blocked");
    browser.click("#lists summary");
    browser.wait_for_text("#lists", MARKUP);
    browser.click("#hits button");
    browser.wait_for_text(".verdict", "allow.txt:1");

    browser.click("#entry");
    browser.paste("bad..example");
    browser.press(TAB);
    browser.paste(MARKUP);
    browser.press(ENTER);
    browser.wait_for_text("#entries-message", "not a valid name");
    browser.click("#entry");
    browser.paste("joe@spam.example");
    browser.click("#add button[value=allow]");
    browser.wait_for_text("#entries", MARKUP);
    assert_eq!(api.verdict("joe@spam.example"), "pass");
    assert_eq!(browser.evaluate("document.querySelectorAll('main img').length"), 0);

    let mut backgrounds = Vec::new();
    for (width, height, scheme) in [(1200, 1400, "light"), (360, 3000, "dark")] {
        browser.set_screen(width, height, scheme);
        let root = "document.documentElement";
        assert_eq!(browser.evaluate(&format!("{root}.scrollWidth - {root}.clientWidth")), 0);
        backgrounds.push(browser.evaluate(&format!("getComputedStyle({root}).backgroundColor")));
        browser.save_screenshot(
            &Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("page-{scheme}.png")),
        );
    }
    assert_ne!(backgrounds[0], backgrounds[1]);

    browser.click("#entries button");
    browser.wait_for_text("#entries-message", "block.txt:1");
    assert_eq!(api.get("/v1/entries").ok()["entries"], json!([]));
    assert_eq!(browser.errors(), [""; 0]);
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn the_page_needs_the_admin_token_and_tells_of_trouble() {
    let mut daemon = serve();
    let (browser, api) = open(&daemon);
    assert_eq!(browser.evaluate("document.cookie + localStorage.length"), "0");
    browser.click("#sign-out");
    browser.wait_for_text("#sign-in", "Admin token");
    assert_eq!(browser.evaluate("document.body.textContent.includes('partners')"), false);
    browser.paste(Api::panel(&daemon).token.as_ref().unwrap());
    browser.press(ENTER);
    browser.wait_for_text("#sign-in-message", "admin.token");

    daemon.write("allow.txt", "changed.example\n");
    sign_in(&browser, &api);
    browser.wait_for_text("#health", "1 list needs attention");
    browser.wait_for_text("#lists", "Changed on disk");
    daemon.stop();
    browser.wait_for_text("#health", "does not answer");
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn hits_of_every_field_are_explained_and_a_dangerous_entry_needs_force() {
    let daemon = serve();
    let entries = ["198.51.100.0/24", "helo:bot.test", "name:/^zq/", "subject:/zq \\d+/"];
    daemon.run(&[&["add", "header:/^X-Zq:/", "link:evil.test"], &entries[..]].concat()).ok();
    let (plain, subject) = (Mail::from("<a@clean.test>"), format!("\"{MARKUP}\\ zq 77\""));
    let mails = [
        ("header:/^X-Zq:/", Mail { headers: &[("X-Zq", MARKUP)], ..plain }),
        (entries[0], Mail { client: "198.51.100.7", ..plain }),
        (entries[1], Mail { helo: "a.bot.test", ..plain }),
        (entries[2], Mail { headers: &[("From", "Zq Doe <a@clean.test>")], ..plain }),
        (entries[3], Mail { headers: &[("Subject", &subject)], ..plain }),
        ("link:evil.test", Mail { body: "http://www.evil.test/\r\n", ..plain }),
    ];
    mails
        .iter()
        .for_each(|(entry, mail)| assert!(daemon.milter().send(*mail).is_rejected(), "{entry}"));
    let (browser, api) = open(&daemon);
    browser.wait_for_text("#hits", &subject);
    for (row, (entry, _)) in (1..).zip(mails.iter().rev()) {
        browser.click(&format!("#hits tbody tr:nth-child({row}) button"));
        browser.wait_for_text(".verdict.bad", &format!("matches {entry}"));
    }
    browser.click("#hits tbody tr:nth-child(2) button");
    browser.wait_for_text("#explanation .rows", "subject, for all recipients");
    assert_eq!(browser.evaluate("document.querySelectorAll('main img').length"), 0);

    browser.click("#entry");
    browser.paste("gmail.com");
    browser.press(ENTER);
    browser.wait_for_text("#entries-message", "would block a major mailbox provider");
    assert_eq!(api.verdict("a@gmail.com"), "pass");
    browser.set_screen(1200, 2100, "light");
    browser.save_screenshot(&Path::new(env!("CARGO_TARGET_TMPDIR")).join("page-fields.png"));
    browser.click("#force");
    browser.click("#add button[value=block]");
    browser.wait_for_text("#entries", "gmail.com");
    assert_eq!(browser.evaluate("document.getElementById('force').checked"), false);

    browser.click("#explanation .rows button");
    browser.wait_for_text(".verdict h3", "Not blocked");
    assert_eq!(browser.errors(), [""; 0]);
}
