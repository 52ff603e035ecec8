//! Senders that are proven by SPF or DKIM, and those that are not.

mod signed;

use std::time::{Duration, Instant};

use crate::support::milter::Mail;
use crate::support::resolver::Resolver;
use crate::support::{Daemon, Site, assert_says, wait_until};

const RECORDS: &[(&str, &str)] = &[
    ("partner.test", "v=spf1 ip4:192.0.2.7 -all"),
    ("bounces.partner.test", "v=spf1 include:partner.test -all"),
    ("bank.test", "v=spf1 ip4:192.0.2.7 -all"),
    ("evil.test", "v=spf1 +all"),
];
const THEIRS: &str = "192.0.2.7";
const STRANGER: &str = "192.0.2.99";
/// It can be read, and is for another body.
const SIGNATURE: (&str, &str) =
    ("DKIM-Signature", "v=1; a=rsa-sha256; d=partner.test; s=s; h=from; bh=AAAA; b=AAAA");

fn site(lines: &str, settings: &str) -> (Site, Resolver) {
    let resolver = Resolver::start(RECORDS);
    let settings = format!("{settings}\n[verify]\nresolver = '{}'\n", resolver.address);
    (Site::blocking(lines, &settings), resolver)
}

fn serve(lines: &str, settings: &str) -> (Daemon, Resolver) {
    let (site, resolver) = site(lines, settings);
    (site.serve(&["milter", "policy"]), resolver)
}

/// `DUNNO`, or the first word of the action.
fn by_policy(daemon: &Daemon, sender: &str, client: &str) -> String {
    let request = [("sender", sender), ("recipient", "u@rcpt.test"), ("client_address", client)];
    daemon.policy().ask(&request).split(' ').next().unwrap().into()
}

/// `accept` or a code, and whether that was the answer to RCPT.
fn by_milter(daemon: &Daemon, sender: &str, client: &str, headers: &[(&str, &str)]) -> String {
    let handled = daemon.milter().send(Mail { client, headers, ..Mail::from(sender) });
    let when = if handled.refused.is_empty() { "" } else { " at RCPT" };
    format!("{}{when}", handled.verdict.split(' ').next().unwrap())
}

#[test]
fn a_client_block_yields_to_an_allowed_sender_whom_spf_proves() {
    let (daemon, resolver) = serve("192.0.2.0/24\npartner.test OK\n", "");
    assert_eq!(by_policy(&daemon, "x@evil.test", THEIRS), "550");
    assert_eq!(by_policy(&daemon, "ann@partner.test", "198.51.100.1"), "DUNNO");
    let to_postmaster = [
        ("sender", "ann@partner.test"),
        ("recipient", "postmaster@rcpt.test"),
        ("client_address", STRANGER),
    ];
    assert_eq!(daemon.policy().ask(&to_postmaster), "DUNNO");
    assert_eq!(resolver.asked(), [""; 0], "no answer could have changed these");

    assert_eq!(by_policy(&daemon, "ann@partner.test", THEIRS), "DUNNO");
    assert_eq!(by_policy(&daemon, "ann@partner.test", STRANGER), "550");
    assert_eq!(by_milter(&daemon, "<ann@partner.test>", THEIRS, &[]), "accept");
    assert_eq!(by_milter(&daemon, "<ann@partner.test>", STRANGER, &[]), "550 at RCPT");
    assert_eq!(resolver.asked(), ["partner.test"], "the answer is kept");
}

#[test]
fn a_site_with_plain_sender_lists_gets_no_body_and_asks_no_dns() {
    let (daemon, resolver) = serve("partner.test\nann@partner.test OK\n", "");
    let mut milter = daemon.milter();
    let headers = &[SIGNATURE, ("From", "ann@partner.test")];
    let handled = milter.send(Mail { headers, ..Mail::from("<ann@partner.test>") });
    assert_eq!(handled.verdict, "accept");
    assert_eq!(milter.agreed[2] & 0x10_0010, 0x10, "no body, and no leading space");
    assert_eq!(resolver.asked(), [""; 0]);
}

#[test]
fn the_body_is_read_only_for_a_signature_that_can_change_the_verdict() {
    let (daemon, resolver) = serve("subject:\"invoice\"\npartner.test OK\n", "");
    let send = |sender, author, subject| {
        let (mut milter, headers) =
            (daemon.milter(), &[SIGNATURE, ("From", author), ("Subject", subject)]);
        let handled = milter.send(Mail { headers, ..Mail::from(sender) });
        (handled.is_rejected(), milter.events.contains('B'))
    };
    assert_eq!(send("<x@evil.test>", "ann@partner.test", "hello"), (false, false));
    assert_eq!(send("<x@evil.test>", "x@evil.test", "invoice"), (true, false));
    assert_eq!(send("<x@evil.test>", "ann@partner.test", "invoice"), (true, true));
    assert_eq!(resolver.asked(), [""; 0], "evil.test cannot vouch for the partner");
    assert_eq!(send("<b@bounces.partner.test>", "ann@partner.test", "invoice"), (false, false));
}

#[test]
fn a_sender_block_that_dkim_might_lift_waits_for_the_message() {
    let lines = "partner.test\nann@partner.test verified=yes OK\nbob@partner.test verified=spf OK\n\
                 cy@partner.test verified=dkim OK\n";
    let (daemon, _resolver) = serve(lines, "");
    for (sender, client, milter, policy) in [
        ("ann", THEIRS, "accept", "DUNNO"),
        ("ann", STRANGER, "550", "550"),
        ("bob", THEIRS, "accept", "DUNNO"),
        ("bob", STRANGER, "550 at RCPT", "550"),
        ("cy", THEIRS, "550", "550"),
        ("dee", THEIRS, "550 at RCPT", "550"),
        ("cy", "127.0.0.1", "accept", "DUNNO"),
    ] {
        let sender = format!("{sender}@partner.test");
        assert_eq!(by_milter(&daemon, &format!("<{sender}>"), client, &[]), milter, "{sender}");
        assert_eq!(by_policy(&daemon, &sender, client), policy, "{sender}");
    }
    assert_eq!(daemon.run(&["check", "bob@partner.test"]).status, 1, "no client is given");
    daemon.run(&["check", "bob@partner.test", "--client", THEIRS]).ok();
}

#[test]
fn verified_no_stops_forgeries_in_from_and_nothing_else() {
    let (daemon, _resolver) = serve("bank.test verified=no REJECT\n", "");
    let from = ("From", "info@bank.test");
    let claim = ("Authentication-Results", "mx.test; spf=pass; dkim=pass header.d=bank.test");
    assert_eq!(by_milter(&daemon, "<x@bank.test>", THEIRS, &[from]), "accept");
    assert_eq!(by_milter(&daemon, "<x@bank.test>", STRANGER, &[from]), "550");
    assert_eq!(by_milter(&daemon, "<x@evil.test>", THEIRS, &[claim, from]), "550");
    assert_eq!(by_milter(&daemon, "<x@bank.test>", THEIRS, &[("From", "a@b.test"), from]), "550");
    assert_eq!(by_milter(&daemon, "<x@evil.test>", "127.0.0.1", &[from]), "accept");
    let elsewhere = [("From", "x@evil.test"), ("Reply-To", "info@bank.test")];
    assert_eq!(by_milter(&daemon, "<x@bank.test>", STRANGER, &elsewhere), "accept");
    assert_eq!(by_policy(&daemon, "x@bank.test", STRANGER), "DUNNO");

    // With a signature whose body is not shown, nobody can tell.
    let whole = |more: &str, body: &[(&str, &str)]| {
        let headers = format!("From: info@bank.test\n{more}");
        let headers = data_encoding::BASE64.encode(headers.as_bytes());
        let known =
            [("sender", "x@evil.test"), ("client_address", STRANGER), ("headers", &headers)];
        daemon.policy().ask(&[&known, body].concat()).starts_with("550")
    };
    let signed = format!("{}: {}\n", SIGNATURE.0, SIGNATURE.1.replace("partner", "bank"));
    assert!(whole("", &[]));
    assert!(!whole(&signed, &[]));
    assert!(!whole(&signed, &[("body", "dGV4dAo="), ("body_is_cut", "yes")]));
    assert!(whole(&signed, &[("body", "dGV4dAo=")]));
}

#[test]
fn a_dns_failure_defers_only_the_mail_that_depends_on_it_and_holds_up_no_other() {
    let lines = "192.0.2.0/24\nbroken.test OK\nsilent.test OK\npartner.test OK\n";
    let (daemon, resolver) = serve(lines, "");
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| {
            let started = Instant::now();
            (by_policy(&daemon, "x@silent.test", THEIRS), started.elapsed())
        });
        wait_until("the query", || resolver.asked().contains(&"silent.test".into()));
        assert_eq!(by_policy(&daemon, "x@silent.test", "198.51.100.1"), "DUNNO");
        assert_eq!(by_policy(&daemon, "ann@partner.test", THEIRS), "DUNNO");
        assert!(!waiting.is_finished());
        let (answer, time) = waiting.join().unwrap();
        assert!(answer == "451" && time < Duration::from_secs(10), "{answer} after {time:?}");
    });
    assert_eq!(by_policy(&daemon, "x@broken.test", THEIRS), "451");
    daemon.log_line("SPF could not be checked: broken.test");

    let (lenient, _resolver) = serve(lines, "on_error = 'accept'");
    assert_eq!(by_policy(&lenient, "x@broken.test", THEIRS), "DUNNO");
}

#[test]
fn an_entry_that_only_logs_is_tried_out_and_never_defers() {
    let (daemon, _resolver) =
        serve("bank.test verified=no WARN\nbroken.test verified=no WARN\n", "");
    for domain in ["broken.test", "bank.test"] {
        let address = format!("x@{domain}");
        assert_eq!(by_milter(&daemon, &address, STRANGER, &[("From", &address)]), "accept");
    }
    assert_says(&daemon.log_line("logged-only"), &["bank.test verified=no"]);
}

#[test]
fn a_verified_list_and_spamassassins_directives_give_allows_that_need_proof() {
    let rules = "welcomelist_auth a@partner.test\nwhitelist_from_spf b@partner.test\n\
                 welcomelist_from_dkim c@partner.test mail.partner.test\n\
                 welcomelist_from_dkim *@* esp.test\ndef_welcomelist_auth d@partner.test\n\
                 e@partner.test\n";
    let list = |more| format!("[[list]]\nname = 'sa'\nsource = 'sa.cf'\nkind = 'allow'\n{more}");
    let exported = |site: &Site| {
        site.write("sa.cf", rules);
        let text = site.run(&["export", "--name", "sa"]).ok().replace("@partner.test", "");
        let mut lines: Vec<_> = text.lines().map(String::from).collect();
        lines.sort();
        lines.join(", ")
    };
    let proven = "a verified=yes OK, b verified=spf OK, c verified=dkim OK";
    assert_eq!(exported(&site("partner.test\n", &list("")).0), format!("{proven}, e OK"));
    let (site, _resolver) = site("partner.test\n", &list("verified = true"));
    assert_eq!(exported(&site), format!("{proven}, d verified=yes OK, e verified=yes OK"));
    let status = |client| site.run(&["check", "e@partner.test", "--client", client]).status;
    assert_eq!([THEIRS, STRANGER].map(status), [0, 1]);
}

#[test]
fn a_live_entry_can_ask_for_proof_and_outlasts_a_restart() {
    let (mut daemon, _resolver) = serve("partner.test\n", "");
    let added = daemon.run(&["add", "--as", "allow", "ann@partner.test verified=spf"]);
    assert!(!format!("{added:?}").contains("still blocked"), "{added:?}");
    daemon.run(&["add", "link:a.test verified=yes"]).fails(&["only a sender can be verified"]);
    daemon.run(&["add", "a.test verified=maybe"]).fails(&["yes, spf, dkim or no"]);
    daemon.stop();
    let daemon = daemon.serve(&["policy"]);
    let answers = [THEIRS, STRANGER].map(|client| by_policy(&daemon, "ann@partner.test", client));
    assert_eq!(answers, ["DUNNO", "550"]);
}

#[test]
fn an_index_with_verified_entries_is_of_format_2() {
    let version = |lines| {
        let daemon = Site::blocking(lines, "").serve(&["policy"]);
        let index = std::fs::read(daemon.cached_index()).unwrap();
        u32::from_le_bytes(index[8..12].try_into().unwrap())
    };
    assert_eq!(["a.test OK\n", "a.test verified=yes OK\n"].map(version), [1, 2]);
}

#[test]
fn a_stored_hit_is_not_called_blocked_if_a_signature_may_lift_the_block() {
    let (daemon, _resolver) = serve("subject:\"invoice\"\npartner.test verified=dkim OK\n", "");
    for (sender, headline) in [
        ("ann@partner.test", "block (reject), unless DKIM proves the sender: "),
        ("x@evil.test", "block (reject): "),
    ] {
        let headers = &[("From", sender), ("Subject", "Invoice")];
        let sent = Mail { client: STRANGER, headers, ..Mail::from(sender) };
        let reply = daemon.milter().send(sent).verdict;
        let explain = || daemon.run(&["explain", &reply]).stdout;
        wait_until("the hit is stored", || !explain().is_empty());
        assert!(explain().starts_with(headline), "{}", explain());
    }
}

#[test]
fn explain_shows_the_checks_and_lint_the_allows_that_need_one() {
    let lines = "* client=192.0.2.0/24\npartner.test OK\nbank.test client=192.0.2.7 OK\n\
                 shop.test verified=yes OK\n";
    let (daemon, _resolver) = serve(lines, "");
    let explain = |sender, client| daemon.run(&["explain", sender, "--client", client]).stdout;
    assert_says(&explain("a@partner.test", THEIRS), &["pass: ", "SPF for partner.test: pass."]);
    assert_says(&explain("a@partner.test", STRANGER), &["block (", "does not permit 192.0.2.99"]);
    assert_says(&explain("a@shop.test", THEIRS), &["needs proof of the sender", "no SPF record"]);
    let lint = daemon.run(&["lint"]).stdout;
    assert_says(&lint, &["only if SPF proves", "block.txt:2"]);
    assert!(!lint.contains("block.txt:3") && !lint.contains("block.txt:4"), "{lint}");
}
