//! Mail that dkimpy has signed, through Postfix, with the keys in Unbound.

use std::process::Command;

use crate::mta::sandbox::{execute, isolated, server_log, start, write};
use crate::support::manual::snippet;
use crate::support::postfix::Postfix;
use crate::support::smtp::{Sent, Smtp};
use crate::support::{Daemon, Site, assert_says, run};

const ANN: &str = "ann@partner.test";
const FORWARDER: &str = "SRS0=hh=tt=partner.test=ann@forwarder.test";
const EVIL: &str = "x@evil.test";
/// The partner's SPF record permits this one.
const THEIRS: &str = "192.0.2.7";
const STRANGER: &str = "198.51.100.9";

const LINES: &str = "
subject:\"invoice\"
partner.test OK
dead.test OK
shop.test
news@shop.test verified=yes OK
";

/// Every domain has the same two keys. Unbound drops all queries for `dead.test`.
fn start_unbound() {
    execute("dknewkey /run/rsa");
    execute("dknewkey --ktype ed25519 /run/ed");
    let mut settings = String::from(
        "server:\ninterface: 127.0.0.1\nusername: \"\"\nchroot: \"\"\npidfile: \"\"\n\
         use-syslog: no\nlog-queries: yes\nlocal-zone: dead.test. deny\n\
         local-zone: example.org. static\nlocal-zone: example.com. static\n\
         local-data: 'partner.test. TXT \"v=spf1 a:out.partner.test -all\"'\n\
         local-data: 'out.partner.test. A 192.0.2.7'\n\
         local-data: 'evil.test. TXT \"v=spf1 +all\"'\n\
         local-data: 'forwarder.test. TXT \"v=spf1 +all\"'\n",
    );
    for key in ["rsa", "ed"] {
        let record = std::fs::read(format!("/run/{key}.dns")).unwrap();
        let parts = record.chunks(200).map(|part| format!(" \"{}\"", part.escape_ascii()));
        let text: String = parts.collect();
        let domains = "partner.test mail.partner.test evil.test shop.test example.org example.com";
        for domain in domains.split(' ') {
            settings += &format!("local-data: '{key}._domainkey.{domain}. TXT{text}'\n");
        }
    }
    write("/run/unbound.conf", &settings);
    start("/usr/sbin/unbound -d -c /run/unbound.conf", 53);
}

/// Its spacing is of the kinds that the simple forms keep and the relaxed ones drop.
fn mail(author: &str, subject: &str) -> String {
    format!("From:{author}\r\nSubject:  {subject}\r\n\tdue \r\n\r\nPay  10 \r\n \r\n\r\n")
}

/// `how` is the domain, the selector and the options of `sign.py`.
fn signed(mail: &str, how: &str) -> String {
    let key = if how.contains("ed25519") { "/run/ed.key" } else { "/run/rsa.key" };
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/proof/sign.py");
    run(Command::new("/usr/bin/python3").args([script, key]).args(how.split(' ')), mail).ok()
}

fn postfix(daemon: &Daemon, more: &str) -> Postfix {
    Postfix::start(&format!("smtpd_milters=inet:127.0.0.1:{}\n{more}", daemon.port("milter")))
}

fn send(postfix: &Postfix, sender: &str, client: &str, mail: &str) -> Sent {
    let mut smtp = Smtp::connect(postfix.port);
    smtp.expect(&format!("XCLIENT ADDR={client} NAME=client.test"), "220");
    smtp.expect("EHLO client.test", "250");
    smtp.expect(&format!("MAIL FROM:<{sender}>"), "250");
    smtp.expect("RCPT TO:<user@rcpt.test>", "250");
    smtp.expect("DATA", "354");
    Sent { recipients: Vec::new(), reply: smtp.command(&format!("{mail}.")) }
}

#[test]
#[ignore = "needs root, Postfix, python3-dkim and .ci/mail-servers"]
fn only_aligned_and_unaltered_mail_lifts_a_block() {
    isolated(&["unbound"], || {
        start_unbound();
        let daemon = Site::blocking(LINES, "# The system's resolver.").serve(&["milter"]);
        let postfix = postfix(&daemon, "");
        let check = |what: &str, sender, client, mail: &str, code| {
            let sent = send(&postfix, sender, client, mail);
            assert!(sent.reply.starts_with(code), "{what}: {}\n{mail:.2000}", sent.reply);
        };
        let invoice = mail(ANN, "Invoice");
        let by = |how| signed(&invoice, how);
        let genuine = by("partner.test rsa");

        check("not listed", ANN, STRANGER, &signed(&mail(ANN, "Hello"), "partner.test rsa"), "250");
        check(
            "not allowed",
            EVIL,
            STRANGER,
            &signed(&mail(EVIL, "Invoice"), "evil.test rsa"),
            "550",
        );
        assert!(!server_log().contains(".test. TXT"), "nothing depended on DNS");

        check("SPF", ANN, THEIRS, &invoice, "250");
        check("forged", ANN, STRANGER, &invoice, "550");
        check("SPF of another domain", EVIL, STRANGER, &invoice, "550");
        let large = invoice.clone() + &"A line  of text. \r\n".repeat(100_000);
        for (what, mail) in [
            ("relaxed", &genuine),
            ("simple", &by("partner.test rsa simple")),
            ("Ed25519", &by("partner.test ed ed25519-sha256")),
            ("subdomain", &by("mail.partner.test rsa")),
            ("l= over the whole body", &by("partner.test rsa length")),
            ("beside a bad one", &signed(&genuine, "partner.test gone")),
            ("large", &signed(&large, "partner.test rsa")),
        ] {
            check(what, FORWARDER, STRANGER, mail, "250");
        }
        check("forwarded as it came", ANN, STRANGER, &genuine, "250");
        let claim = "Authentication-Results: mx.test; dkim=pass header.d=partner.test; dmarc=pass";
        for (what, mail) in [
            ("unaligned", by("evil.test rsa")),
            ("altered body", genuine.replace("Pay  10", "Pay  99")),
            ("altered header", genuine.replace("\tdue", "\tnow")),
            ("text after l=", by("partner.test rsa length") + "Pay me instead\r\n"),
            ("From not signed", by("partner.test rsa without-from")),
            ("second From", format!("From: The Boss\r\n{genuine}")),
            ("second Subject", format!("Subject: Urgent\r\n{genuine}")),
            ("SHA-1", by("partner.test rsa rsa-sha1")),
            ("no such key", by("partner.test gone")),
            ("claimed", format!("{claim}\r\n{invoice}")),
        ] {
            check(what, EVIL, STRANGER, &mail, "550");
        }
        assert_eq!(server_log().matches(" rsa._domainkey.partner.test. TXT").count(), 1);

        let news = mail("news@shop.test", "Offers");
        check(
            "a blocked domain",
            "news@shop.test",
            STRANGER,
            &signed(&news, "shop.test rsa"),
            "250",
        );
        check("a blocked domain, unsigned", "news@shop.test", STRANGER, &news, "550");

        let of_dead = |subject| signed(&mail("a@dead.test", subject), "dead.test rsa");
        check("DNS is needed", EVIL, STRANGER, &of_dead("Invoice"), "451");
        check("DNS is not needed", "a@dead.test", STRANGER, &of_dead("Hello"), "250");

        let explain = |mail: &str| {
            daemon.write("mail.eml", format!("Return-Path: <{EVIL}>\n{}", mail.replace('\r', "")));
            daemon.run(&["explain", "--message", "mail.eml", "--client", STRANGER]).stdout
        };
        let simple = by("partner.test rsa simple");
        assert_says(&explain(&simple), &["DKIM for partner.test: pass.", "SPF for evil.test: not"]);
        daemon.run(&["check", "--messages", "mail.eml", "--client", STRANGER]).ok();
        assert_says(&explain(&simple.replace("Pay", "Wire")), &["the body has been changed"]);

        let unless = "block (reject), unless DKIM proves the sender: ";
        let without_client = |mail: &str| {
            daemon.write("mail.eml", mail);
            daemon.run(&["explain", "--message", "mail.eml"]).stdout
        };
        assert_says(&without_client(&genuine), &[unless, "give its address"]);
        assert!(without_client(&invoice).starts_with("block (reject): "));

        let nobody_listens = "[verify]\nresolver = '127.0.0.1:54'";
        let cut_off = Site::blocking(LINES, nobody_listens).serve(&["milter"]);
        let postfix = self::postfix(&cut_off, "");
        let code = |sender, mail: &str| send(&postfix, sender, THEIRS, mail).reply[..3].to_owned();
        assert_eq!(code(ANN, &invoice), "451");
        assert_eq!(code(ANN, &mail(ANN, "Hello")), "250");
        assert_eq!(code(EVIL, &invoice), "550");
    });
}

#[test]
#[ignore = "needs root, Postfix, python3-dkim and .ci/mail-servers"]
fn the_recipes_of_the_manual_work() {
    isolated(&["unbound"], || {
        start_unbound();
        let recipes = ["example.com  verified=yes", "verified=no TAG", "name:"]
            .map(|it| snippet("recipes", it));
        let lines = recipes.join("\n") + "\nlink:files.test\n";
        let daemon = Site::blocking(&lines, "[verify]\nresolver = '127.0.0.1'").serve(&["milter"]);
        let postfix = postfix(&daemon, "smtpd_data_restrictions=check_client_access static:HOLD");
        let send = |mail: &str| send(&postfix, EVIL, STRANGER, mail);

        let with_link = mail("billing@example.com", "Files") + "See http://files.test/1\r\n";
        assert!(send(&with_link).reply.starts_with("550"));
        assert!(send(&signed(&with_link, "example.com rsa")).reply.starts_with("250"));

        let own = mail("it@example.org", "Password");
        let tag = "\nX-Bloomgate: listed; list=block";
        assert_says(&postfix.held_headers(&send(&own)), &[tag]);
        assert!(!postfix.held_headers(&send(&signed(&own, "example.org rsa"))).contains(tag));

        let jane = |address| mail(&format!(" Jane Doe <{address}>"), "Urgent");
        assert!(send(&signed(&jane(EVIL), "evil.test rsa")).reply.starts_with("550"));
        assert!(send(&jane("jane@example.org")).reply.starts_with("550"));
        assert!(
            send(&signed(&jane("jane@example.org"), "example.org rsa")).reply.starts_with("250")
        );
    });
}
