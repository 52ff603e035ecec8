use super::LISTED;
use crate::support::milter::{Mail, Milter, Offer, POSTFIX, STALWART};
use crate::support::{Site, connect};

const BAD: &str = "<bad@spam.test>";
const GOOD: &str = "<good@ham.test>";
const STALWART_WITH_ALL_FLAGS: Offer = [6, 0xFF, 0x1F_FFFF];

fn with_headers<'a>(headers: &'a [(&'a str, &'a str)]) -> Mail<'a> {
    Mail { headers, ..Mail::from(GOOD) }
}

#[test]
fn every_offer_gets_the_same_verdicts() {
    let site = Site::blocking(LISTED, "[[list]]\nsource = 'tag.txt'\naction = 'tag'");
    site.write("tag.txt", "tag.test");
    let daemon = site.serve(&["milter"]);
    let old = [[2, 0x3F, 0x7F], [3, 0x3F, 0x17F], [4, 0x3F, 0x37F], [5, 0x3F, 0x37F]];
    for offer in old.into_iter().chain([POSTFIX, STALWART, STALWART_WITH_ALL_FLAGS]) {
        let mut milter = Milter::new(connect(&daemon.socket("milter")), offer);
        assert_eq!(milter.send(Mail::from(BAD)).refused.len(), 1);
        assert!(milter.send(with_headers(&[("REPLY-TO", BAD)])).is_rejected());
        assert_eq!(milter.send(Mail { login: Some("joe"), ..Mail::from(BAD) }).verdict, "accept");
        assert!(milter.send(Mail::from(BAD)).is_rejected(), "a login must not linger");
        let clean = milter.send(with_headers(&[("From", GOOD), ("To", BAD)]));
        assert_eq!((&*clean.verdict, clean.edits.len()), ("accept", 0));
        let tagged = milter.send(with_headers(&[("From", "a@tag.test")]));
        assert_eq!(tagged.edits, ["h X-Bloomgate listed; list=tag; sender=<a@tag.test>"]);
    }
}

#[test]
fn a_message_takes_no_more_round_trips_than_the_settings_need() {
    for (settings, round_trips, header_flags) in [("", 2, 0), ("headers = []", 1, 0x60)] {
        let daemon = Site::blocking(LISTED, settings).serve(&["milter"]);
        let mut milter = daemon.milter();
        assert_eq!(milter.agreed[2] & 0x73, 0x11 | header_flags);
        assert_eq!(milter.send(with_headers(&[("From", GOOD)])).round_trips, round_trips);
        assert_eq!(milter.send(Mail::from(BAD)).round_trips, 1);
    }
}

#[test]
fn client_helo_and_exempt_networks_count() {
    let lines = "a.test client=192.0.2.0/24\nb.test helo=client.test\nc.test";
    let daemon = Site::blocking(lines, "exempt.networks = ['2001:db8::/32']").serve(&["milter"]);
    let mut milter = daemon.milter();
    let [a, b, c] = ["<x@a.test>", "<x@b.test>", "<x@c.test>"].map(Mail::from);
    for mail in [a, b, c] {
        assert!(milter.send(mail).is_rejected());
    }
    let elsewhere = Mail { client: "198.51.100.1", ..a };
    for mail in [elsewhere, Mail { helo: "other.test", ..b }, Mail { client: "2001:db8::1", ..c }] {
        assert_eq!(milter.send(mail).verdict, "accept");
    }
    daemon.log_line("outcome=exempt-network");
}

#[test]
fn a_tag_names_no_recipient_and_a_forged_one_is_removed() {
    let settings = "[[list]]\nsource = 'ann.txt'\naction = 'tag'\nrecipients = ['ann@rcpt.test']";
    let daemon = Site::new(settings, &[("ann.txt", LISTED)]).serve(&["milter"]);
    let recipients = &["<Ann+x@rcpt.test>", "<bob@rcpt.test>"];
    let tagged = daemon.milter().send(Mail { recipients, ..Mail::from(BAD) });
    let tag = "h X-Bloomgate listed; list=ann; sender=<bad@spam.test>";
    assert_eq!(tagged.edits, [tag]);
    assert!(tagged.refused_positions == [1] && tagged.refused[0].starts_with("452 4.5.3"));
    let forged = daemon.milter().send(with_headers(&[("x-bloomgate", "listed")]));
    assert_eq!(forged.edits, ["m \u{1}X-Bloomgate"]);
}

#[test]
fn an_edit_that_is_not_allowed_defers_the_message() {
    let daemon = Site::blocking("spam.test TAG", "").serve(&["milter"]);
    let mail = with_headers(&[("From", BAD)]);
    assert_eq!(daemon.milter().send(mail).edits.len(), 1);
    let handled = Milter::new(connect(&daemon.socket("milter")), [6, 0, 0]).send(mail);
    assert!(handled.verdict.starts_with("451 ") && handled.edits.is_empty(), "{handled:?}");
    daemon.log_line("does not let this milter add a header");
}

#[test]
fn a_message_is_judged_against_one_set() {
    let daemon = Site::blocking("other.test", "watch = false").serve(&["milter"]);
    let (mut milter, mail) = (daemon.milter(), with_headers(&[("From", BAD)]));
    let begun = milter.send_envelope(mail);
    daemon.write("block.txt", LISTED);
    daemon.run(&["reload"]).ok();
    assert_eq!(milter.send_content(mail, begun).verdict, "accept");
    assert!(milter.send(mail).is_rejected());
}

#[test]
fn no_address_hides_behind_a_limit() {
    let daemon = Site::blocking(LISTED, "").serve(&["milter"]);
    let mut milter = daemon.milter();
    let mut verdict = |headers: &[(&str, &str)]| milter.send(with_headers(headers)).verdict;
    let many = |count, last| [vec![("From", GOOD); count], vec![("From", last)]].concat();
    assert_eq!(verdict(&many(998, GOOD)), "accept");
    assert!(verdict(&many(998, BAD)).starts_with("550 5.7.1"));
    assert!(verdict(&many(5000, BAD)).starts_with("550 5.6.0"));
    let padded = |bytes, address| format!("({}) {address}", "x".repeat(bytes));
    assert_eq!(verdict(&[("From", &padded(32_000, GOOD))]), "accept");
    assert!(verdict(&[("From", &padded(32_000, BAD))]).starts_with("550 5.7.1"));
    assert!(verdict(&[("From", &padded(900_000, BAD))]).starts_with("550 5.6.0"));
    assert_eq!(verdict(&[("Subject", &padded(900_000, BAD))]), "accept");

    let long = format!("<{}@rcpt.test>", "r".repeat(100_000));
    let handled = milter.send(Mail { recipients: &[&*long; 50], ..with_headers(&[("From", BAD)]) });
    assert!(handled.refused[0].starts_with("452 4.5.3") && handled.is_rejected());
}

#[test]
fn the_first_list_holds_on_an_open_connection() {
    let daemon = Site::new("", &[("block.txt", LISTED)]).serve(&["milter"]);
    let (mut milter, mail) = (daemon.milter(), with_headers(&[("From", BAD)]));
    assert_eq!(milter.send(mail).verdict, "accept");
    daemon.configure("[[list]]\nsource = 'block.txt'");
    daemon.run(&["reload"]).ok();
    assert!(milter.send(mail).is_rejected());
}

#[test]
fn a_connection_that_has_waived_headers_keeps_the_last_lists_that_need_none() {
    let daemon = Site::blocking("a@first.test", "headers = []\nwatch = false").serve(&["milter"]);
    let mut milter = daemon.milter();
    daemon.write("block.txt", "a@second.test");
    daemon.run(&["reload"]).ok();
    daemon.write("block.txt", BAD);
    daemon.configure("[[list]]\nsource = 'block.txt'");
    daemon.run(&["reload"]).ok();
    assert!(!milter.send(Mail::from("a@first.test")).is_rejected());
    assert!(milter.send(Mail::from("a@second.test")).is_rejected());
    assert!(daemon.milter().send(with_headers(&[("From", BAD)])).is_rejected());
}

#[test]
fn exempt_mail_is_not_refused_for_a_limit() {
    let daemon = Site::blocking(LISTED, "").serve(&["milter"]);
    let (mut milter, headers) = (daemon.milter(), vec![("Reply-To", GOOD); 1200]);
    let mail = with_headers(&headers);
    assert_eq!(milter.send(Mail { login: Some("joe"), ..mail }).verdict, "accept");
    let recipients = &["<abuse@rcpt.test>", "<user@rcpt.test>"];
    assert_eq!(milter.send(Mail { recipients: &recipients[..1], ..mail }).verdict, "accept");
    assert!(milter.send(Mail { recipients, ..mail }).is_rejected());
}

#[test]
fn live_entries_hold_on_an_open_connection() {
    let daemon = Site::blocking("other.test", "").serve(&["milter"]);
    let mut milter = daemon.milter();
    daemon.run(&["add", "ham.test helo=client.test", LISTED]).ok();
    assert!(milter.send(Mail::from(BAD)).is_rejected());
    assert!(milter.send(Mail::from(GOOD)).is_rejected());
}
