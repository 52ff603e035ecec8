//! The admin page in a real browser. Starting one is slow, so each test goes through several cases
//! in one session. Screenshots are left in `target/tmp`.

mod browser;
mod entries;
mod explain;
mod screens;
mod trouble;

use crate::http::Api;
use crate::support::postfix::Postfix;
use crate::support::{Daemon, Site};
use browser::{Browser, ENTER};

const ANN: &str = "ann@rcpt.test";

/// A daemon, and a browser that is signed in to its page.
struct Session {
    browser: Browser,
    api: Api,
    daemon: Daemon,
}

impl Session {
    fn open(site: &Site) -> Self {
        let daemon = site.serve(&["http", "policy", "milter"]);
        let session = Self { browser: Browser::start(), api: Api::admin(&daemon), daemon };
        session.browser.set_screen(1200, 900, "light");
        session.browser.open(&session.api.url);
        session.enter_token(&session.api);
        session.browser.wait_for_text("#lists", "entr");
        session
    }

    fn enter_token(&self, api: &Api) {
        self.browser.fill("#token", api.token.as_ref().unwrap());
        self.browser.press(ENTER);
    }

    fn go_to(&self, view: &str) {
        self.browser.click(&format!("nav a[href='#{view}']"));
    }

    /// Asks about a text, and waits until the answer or the refusal says this.
    fn ask(&self, text: &str, answer: &str) {
        self.go_to("overview");
        self.browser.fill("#subject", text);
        self.browser.press(ENTER);
        self.browser.wait_for_text("#overview-view section", answer);
    }

    /// A Postfix that asks the daemon.
    fn postfix(&self) -> Postfix {
        Postfix::start(&format!("smtpd_milters = {}", self.daemon.socket("milter")))
    }

    fn live_entries(&self) -> Vec<String> {
        let page = self.api.get("/v1/entries?limit=1000").ok();
        let entries = page["entries"].as_array().unwrap().iter();
        entries.map(|one| one["entry"].as_str().unwrap().into()).collect()
    }

    #[track_caller]
    fn assert_no_script_errors(&self) {
        assert_eq!(self.browser.errors(), [""; 0]);
    }
}

/// Postfix's last reply to a mail with this envelope sender and `From`.
fn reply_to(postfix: &Postfix, sender: &str, from: &str, recipient: &str) -> String {
    postfix.client("").send(sender, &[recipient], &format!("From: {from}\n")).reply
}

/// Whether Postfix takes a mail that has this address in the envelope and in `From`.
#[track_caller]
fn delivers(postfix: &Postfix, sender: &str, recipient: &str) -> bool {
    let reply = reply_to(postfix, sender, sender, recipient);
    assert!(reply.starts_with(['2', '5']), "{reply}");
    reply.starts_with('2')
}
