//! What the page says when lists, settings, the token or the daemon itself are amiss.

use std::fs;

use serde_json::Value;

use super::Session;
use super::browser::ENTER;
use crate::feeds::server::{AUTHORITY, Server, response};
use crate::http::Api;
use crate::support::{Signal, Site, assert_says};

#[test]
#[ignore = "needs chromium and chromedriver"]
fn trouble_is_told_plainly_and_no_input_is_lost() {
    let server = Server::new(response("404 Not Found", "", ""));
    let settings = format!(
        "[[list]]\nsource = 'good.txt'\n[[list]]\nsource = 'gone.txt'\n[[list]]\nsource = 'junk.txt'\n\
         [[list]]\nsource = 'typo.txt'\n[[list]]\nname = 'feed'\naction = 'reject'\nca_file = 'ca.pem'\nsource = '{}'\n",
        server.url("/")
    );
    let junk = "a.test\nb.test\nc.test\n".to_owned() + &"no@@entry\n".repeat(37);
    let files = [
        ("good.txt", "spam.test\n"),
        ("gone.txt", "gone.test\n"),
        ("junk.txt", &junk),
        ("ca.pem", &AUTHORITY.pem()),
        ("typo.txt", "fine.test\nbad@@typo\n"),
    ];
    let session = Session::open(&Site::new(&settings, &files));
    for case in [
        a_stopped_daemon_shows_and_the_input_is_kept,
        a_replaced_or_wrong_token_is_explained_and_the_input_is_kept,
        the_page_says_what_doctor_says,
        the_read_token_shows_no_way_to_change,
    ] {
        case(&session);
    }
    session.assert_no_script_errors();
}

fn a_stopped_daemon_shows_and_the_input_is_kept(Session { browser, daemon, .. }: &Session) {
    daemon.signal(Signal::STOP);
    browser.fill("#subject", "a@spam.test");
    browser.press(ENTER);
    browser.wait_for_text("#outage", "The daemon does not answer");
    assert_eq!(
        (browser.text("#health").trim(), browser.value("#subject")),
        ("No answer", "a@spam.test".into())
    );
    daemon.signal(Signal::CONT);
    browser.wait_for_text(".verdict", "Blocked");
    browser.wait_for_text("#health", "problems");
    assert_eq!(browser.text("#outage"), "");
}

fn a_replaced_or_wrong_token_is_explained_and_the_input_is_kept(session: &Session) {
    let Session { browser, daemon, api } = session;
    session.go_to("entries");
    browser.fill("#entry", "half.typed.test");
    fs::remove_file(daemon.path("state/admin.token")).unwrap();
    // A reload succeeds only if every file can be read.
    let junk = daemon.read("junk.txt");
    daemon.write("junk.txt", "a.test\n");
    daemon.run(&["reload"]);
    browser.wait_for_text("#sign-in-message", "The token has been replaced");
    daemon.write("junk.txt", junk);
    session.enter_token(api);
    browser.wait_for_text("#sign-in-message", "That token is wrong");
    session.enter_token(&Api::panel(daemon));
    browser.wait_for_text("#sign-in-message", "the token for control panels");
    session.enter_token(&Api::admin(daemon));
    browser.wait_for_text("#preview", "half.typed.test");
    assert_eq!(browser.value("#entry"), "half.typed.test");
    assert_eq!(browser.evaluate("document.cookie + localStorage.length"), "0");
}

fn the_page_says_what_doctor_says(session: &Session) {
    let Session { browser, daemon, .. } = session;
    session.go_to("overview");
    fs::remove_file(daemon.path("gone.txt")).unwrap();
    daemon.append("bloomgate.toml", "\n");
    for finding in ["settings have changed", "List gone serves", "List junk", "404", "typo.txt:2"] {
        browser.wait_for_text("#lists", finding);
    }
    browser.wait_for_text("#health", "5 problems");
    let doctor = daemon.run(&["doctor", "--json", "--mta=exim", "--mta-config=good.txt"]).stdout;
    let doctor: Value = serde_json::from_str(&doctor).unwrap();
    let findings = doctor["findings"].as_array().unwrap().iter();
    let about_lists: Vec<_> =
        findings.filter(|it| it["level"] == "problem" && it["list"].is_string()).collect();
    assert_eq!(about_lists.len(), 4, "{doctor}");
    for problem in about_lists {
        let [finding, fix] =
            ["finding", "fix"].map(|key| problem[key].as_str().unwrap().replace('`', ""));
        assert_says(&browser.text("#lists"), &[&finding[1..], &fix]);
    }
    super::screens::save(browser, "trouble", 1200, "light");
}

fn the_read_token_shows_no_way_to_change(session: &Session) {
    let browser = &session.browser;
    browser.click("#sign-out");
    browser.wait_for_text("#sign-in", "Token");
    assert_eq!(browser.evaluate("document.body.textContent.includes('good.txt')"), false);
    session.enter_token(&Api::reader(&session.daemon));
    session.ask("a@spam.test", "Blocked");
    assert_eq!(browser.text("#suggestions button"), "");
}
