//! Asking why, and pressing the buttons of the answer.

use super::browser::{ENTER, TAB};
use super::{ANN, Session, delivers, reply_to};
use crate::support::postfix::Postfix;
use crate::support::smtp::Smtp;
use crate::support::{Site, assert_says};

const SETTINGS: &str = "\
[[list]]\nname = 'local'\nsource = 'block.txt'
[[list]]\nname = 'law'\nsource = 'final.txt'\nfinal = true
[[list]]\nname = 'bulk'\nsource = 'tag.txt'\naction = 'tag'\n";
const BLOCKS: &str = "\
spam.test
helo:bot.test
one@pair.test
two@pair.test
news+ads@shop.test
pest@own.test recipient=ann@rcpt.test
old@table.test REJECT
watched.test WARN
203.0.113.0/24
";

#[test]
#[ignore = "needs chromium, chromedriver and Postfix"]
fn answers_name_the_cause_and_their_buttons_do_what_they_say() {
    let files = [("block.txt", BLOCKS), ("final.txt", "banned.test\n"), ("tag.txt", "bulk.test\n")];
    let session = Session::open(&Site::new(SETTINGS, &files));
    let postfix = session.postfix();
    for case in [
        a_tag_and_a_warning_are_shown_as_what_happened,
        a_sender_is_blocked_and_that_is_undone_by_keyboard_alone,
        an_address_is_never_read_as_list_syntax,
        the_mail_in_a_forward_or_a_bounce_is_judged,
        a_reply_finds_its_hit_and_other_text_is_refused,
        why_judges_the_whole_mail_again,
        a_block_that_outranks_an_allow_has_a_next_step,
        a_pass_of_a_listed_sender_has_a_next_step,
        a_pasted_mail_is_learned_and_withdrawn,
    ] {
        case(&session, &postfix);
    }
    session.assert_no_script_errors();
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_block_that_an_unchecked_signature_may_lift_says_so() {
    let session = Session::open(&Site::blocking("subject:\"invoice\"\nbank.test OK\n", ""));
    let mail = "DKIM-Signature: v=1; a=rsa-sha256; d=bank.test; s=s; h=from; bh=AAAA; b=AAAA\n\
                From: news@bank.test\nSubject: Invoice\n\nHello";
    session.ask(mail, "Rejected, unless DKIM proves the sender");
}

fn a_tag_and_a_warning_are_shown_as_what_happened(session: &Session, postfix: &Postfix) {
    let browser = &session.browser;
    assert!(delivers(postfix, "a@bulk.test", ANN) && delivers(postfix, "a@watched.test", ANN));
    browser.wait_for_text("#chart .totals", "1 tagged");
    assert_says(&browser.text("#chart .totals"), &["0 blocked"]);
    session.ask("a@bulk.test", "Tagged, delivered");
    session.ask("a@watched.test", "Logged, delivered");
    session.go_to("hits");
    browser.wait_for_text("#hit-rows", "Tagged, delivered");
    assert_says(&browser.text("#hit-rows"), &["Only logged"]);
    assert_eq!(browser.count("#hit-rows .bad"), 0);
}

fn a_sender_is_blocked_and_that_is_undone_by_keyboard_alone(session: &Session, postfix: &Postfix) {
    let browser = &session.browser;
    let focus = || browser.evaluate("document.activeElement.ariaLabel");
    session.ask("From: Bo <bo@new.test>", "Not blocked");
    browser.press(&TAB.repeat(3));
    assert_eq!(focus(), "Block bo@new.test");
    browser.press(ENTER);
    browser.wait_for_text(".verdict", "Blocked: rejected");
    assert!(!delivers(postfix, "bo@new.test", ANN));
    while focus() != "Undo the last change" {
        browser.press(TAB);
        assert_ne!(browser.evaluate("document.activeElement.tagName"), "BODY");
    }
    browser.press(ENTER);
    browser.wait_for_text(".verdict", "Not blocked");
    assert!(delivers(postfix, "bo@new.test", ANN));
}

fn an_address_is_never_read_as_list_syntax(session: &Session, postfix: &Postfix) {
    for (local, domain) in
        [("*", "gmail.com"), ("!x", "y.test"), ("#x", "y.test"), ("/x/", "y.test")]
    {
        let (sender, neighbour) = (format!("{local}@{domain}"), format!("x@{domain}"));
        let from = format!("Prize <{sender}>");
        session.ask(&format!("From: {from}"), "Not blocked");
        session.browser.press_button("Block ");
        session.browser.wait_for_text(".verdict", "Blocked: rejected");
        assert!(reply_to(postfix, "b@clean.test", &from, ANN).starts_with("550"), "{sender}");
        assert!(delivers(postfix, &neighbour, ANN), "{sender}");
        session.browser.press_button("Remove ");
        session.browser.wait_for_text(".verdict", "Not blocked");
    }
    assert_eq!(session.live_entries(), [""; 0]);
}

fn the_mail_in_a_forward_or_a_bounce_is_judged(session: &Session, postfix: &Postfix) {
    let browser = &session.browser;
    let attaching = |from: &str, kind: &str, inner: &str| {
        format!(
            "From: {from}\nSubject: Fwd: Prize\nContent-Type: multipart/{kind}; boundary=b\n\n--b\n\nLook.\n\
             --b\nContent-Type: message/rfc822\n\nFrom: {inner}\nSubject: Prize\n\nWin!\n--b--\n"
        )
    };
    let quoting = "From: bo@rcpt.test\nSubject: Fwd: Prize\n\n---------- Forwarded message ---------\n\
                   From: Prize <w2@prize.test>\nSubject: Prize\n\nWin!";
    for (message, how, spammer) in [
        (&*attaching("bo@rcpt.test", "mixed", "w1@prize.test"), "attached", "w1@prize.test"),
        (quoting, "quoted", "w2@prize.test"),
        (
            &attaching("MAILER-DAEMON@rcpt.test", "report", "w3@prize.test"),
            "returned",
            "w3@prize.test",
        ),
    ] {
        session.ask(message, &format!("the {how} mail from {spammer}"));
        assert!(!browser.text("#suggestions").contains("@rcpt.test"));
        browser.press_button(&format!("Block {spammer}"));
        browser.wait_for_text(".verdict", "Blocked: rejected");
        assert!(!delivers(postfix, spammer, ANN) && delivers(postfix, "bo@rcpt.test", ANN));
    }
    browser.press_button("Judge the outer message");
    browser.wait_for_text(".verdict", "Not blocked");
    // A listed sender does not get out of sight by attaching an innocent mail.
    session.ask(&attaching("x@spam.test", "mixed", "bank@good.test"), "x@spam.test matches");
}

fn a_reply_finds_its_hit_and_other_text_is_refused(session: &Session, postfix: &Postfix) {
    let (browser, before) = (&session.browser, session.live_entries());
    session.ask("please block bob@spam.test", "neither an address nor a domain");
    session.ask("550 5.7.1 Sender bob@spam.test is blocked (ref 0123456789)", "No such hit");
    assert_eq!((browser.count("#explanation button"), session.live_entries()), (0, before));
    session.ask("mailto:bob@spam.test?subject=Hi", "bob@spam.test matches");

    let reply = reply_to(postfix, "bob@spam.test", "bob@spam.test", ANN);
    let bounce =
        format!("From: MAILER-DAEMON@far.test\n\n<{ANN}>: host mx.test said:\n    {reply}\n");
    let log_line = session.daemon.log_line("address=<bob@spam.test>");
    for text in [&bounce, &log_line, &reply] {
        session.ask(text, "judged by the present lists");
        assert_says(&browser.text(".verdict"), &["Blocked: rejected", "block.txt:1", ANN]);
    }
    browser.press_button("Allow bob@spam.test");
    browser.wait_for_text(".verdict", "Listed, but not blocked");
    assert!(delivers(postfix, "bob@spam.test", ANN));
}

fn why_judges_the_whole_mail_again(session: &Session, postfix: &Postfix) {
    let browser = &session.browser;
    session.go_to("overview");
    browser.click("#ask-details summary");
    browser.fill("#client", "203.0.113.9");
    session.ask("a@clean.test", "client 203.0.113.9 matches");

    let mut bot = Smtp::posing(postfix.port, "ADDR=192.0.2.8", "pc.bot.test");
    assert!(bot.send("a@clean.test", &[ANN], "").reply.starts_with("550"));
    session.go_to("hits");
    browser.wait_for_text("#hit-rows tbody tr", "block.txt:2");
    browser.press_button("Why? pc.bot.test");
    browser.wait_for_text(".verdict", "helo pc.bot.test matches");
    assert!(!browser.text("#explanation").contains("203.0.113"));
    assert_eq!(browser.value("#client"), "");

    let send = || reply_to(postfix, "b@clean.test", "one@pair.test\nReply-To: two@pair.test", ANN);
    assert!(send().starts_with("550"));
    session.go_to("hits");
    browser.press_button("Why? one@pair.test");
    browser.press_button("Allow one@pair.test");
    browser.wait_for_text(".verdict .cause", "two@pair.test matches");
    assert!(browser.text(".verdict").starts_with("Blocked") && send().starts_with("550"));
    browser.press_button("Allow two@pair.test");
    browser.wait_for_text(".verdict", "Listed, but not blocked");
    assert!(send().starts_with("250"));
}

fn a_block_that_outranks_an_allow_has_a_next_step(session: &Session, postfix: &Postfix) {
    let browser = &session.browser;
    browser.fill("#recipient", ANN);
    for (sender, step, button) in [
        ("news+ads@shop.test", "with its tag", "Allow news+ads@shop.test"),
        ("pest@own.test", "for this recipient", "Allow pest@own.test recipient=ann@rcpt.test"),
        ("a@banned.test", "that entry is final", "Allow as final a@banned.test"),
    ] {
        assert!(!delivers(postfix, sender, ANN));
        session.ask(sender, step);
        browser.press_button(button);
        browser.wait_for_text(".verdict", "Listed, but not blocked");
        assert!(delivers(postfix, sender, ANN), "{sender}");
    }
    assert!(!delivers(postfix, "b@banned.test", ANN));
}

fn a_pass_of_a_listed_sender_has_a_next_step(session: &Session, postfix: &Postfix) {
    let browser = &session.browser;
    session.ask("From: old@table.test", "covers the envelope only");
    assert_says(&browser.text(".verdict"), &["block.txt:7", "Next step: to block it, set headers"]);
    browser.press_button("Block old@table.test");
    browser.wait_for_text(".verdict", "Blocked: rejected");
    assert!(reply_to(postfix, "b@clean.test", "old@table.test", ANN).starts_with("550"));

    browser.fill("#recipient", "postmaster@rcpt.test");
    session.ask("a@spam.test", "exempt: the recipient");
    assert_says(&browser.text(".verdict"), &["Next step", "under [exempt]"]);
    let fingerprint =
        bloomgate::address::Key::parse("spam.test").unwrap().fingerprint().to_string();
    browser.click("#explanation summary");
    assert!(!browser.text("#explanation").contains(&fingerprint));
    browser.press_button("Show fingerprints");
    browser.wait_for_text("#explanation pre", &fingerprint);
}

fn a_pasted_mail_is_learned_and_withdrawn(session: &Session, _: &Postfix) {
    let browser = &session.browser;
    browser.open(&session.api.url);
    session.ask("From: win@prize.test\nSubject: A prize\n\nText", "Not blocked");
    browser.press_button("Learn as spam");
    browser.wait_for_text("#toast", "learned win@prize.test");
    browser.wait_for_text(".verdict", "remove the learned entry");

    session.go_to("entries");
    browser.fill("#entries-search", "prize.test");
    browser.wait_for_text("#entry-rows", "learned");
    assert_says(&browser.text("#entry-rows .warn"), &["tag"]);
    assert_eq!(browser.count("#entry-rows [aria-label^='Edit win@']"), 0, "it would then reject");

    session.go_to("overview");
    browser.press_button("Learn as good mail");
    browser.wait_for_text("#toast", "withdrew win@prize.test");
    browser.wait_for_text(".verdict", "Not blocked");
}
