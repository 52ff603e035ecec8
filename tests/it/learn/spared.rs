//! What is never learned, and how `explain` warns of it.

use super::*;

const SIGNED: &str = "DKIM-Signature: v=1; d=prize.test\n";
const LIST: &str = "Return-Path: <talk-bounces@lists.club.test>\nList-Id: <talk.lists.club.test>\n\
                    List-Post: <mailto:talk@lists.club.test>\n";

#[test]
fn only_what_is_the_spammers_own_is_learned() {
    let (own, server) = ("unknown [10.1.1.1]", "out.carrier.test [192.0.2.5]");
    let spammer = ["prize.test", "win@prize.test"];
    let shared = "https://bit.ly/x https://docs.google.com/x https://www.irs.gov/ https://news.test/ \
                  https://u1.ct.sendgrid.net/ https://www.site.test/ https://a.evil.pages.dev/";
    let by = |headers, text| mail("win@prize.test", server, &format!("{SIGNED}{headers}"), text);
    let forged =
        |from, headers: &str, text| mail(from, own, &format!("{headers}Return-Path: <>\n"), text);
    let cases: [(String, &[&str]); 16] = [
        (
            mail("a.b+c@gmail.com", "mail-1.google.com [192.0.2.5]", "", shared),
            &["ab@gmail.com", "link:evil.pages.dev"],
        ),
        (by(LIST, "https://lists.club.test/info"), &spammer),
        (by("Return-Path: <SRS0=ab=cd=prize.test=win@carrier.test>\n", ""), &spammer),
        (
            by(
                "Return-Path: <bounces+1-ann=site.test@em.carrier.test>\n",
                "http://t.carrier.test/",
            ),
            &spammer,
        ),
        (by("Return-Path: <0100-abc@eu-west-1.amazonses.com>\n", ""), &spammer),
        (by("Resent-From: bea@carrier.test\n", ""), &spammer),
        (
            by("", "").replace(
                "From: Some",
                "Received: from x (x [203.0.113.9]) by out.carrier.test with ESMTP\nFrom: Some",
            ),
            &spammer,
        ),
        (mail("win@prize.test", "backup.test [198.51.100.77]", SIGNED, ""), &spammer),
        (mail("win@prize.test", "other.friend.test [192.0.2.5]", SIGNED, ""), &spammer),
        (
            forged("service@paypal.com", "Reply-To: drop@gmail.com\n", "https://paypal.com/"),
            &["drop@gmail.com"],
        ),
        (
            forged(
                "boss@bank.test",
                "Authentication-Results: mx; dmarc=fail\n",
                "http://bank.test/",
            ),
            &[],
        ),
        (forged("boss@site.test", "Reply-To: x@alias.test, y@brand.test\n", ""), &[]),
        (mail("new@friend.test", own, "Return-Path: <x@gmail.com>\n", ""), &["x@gmail.com"]),
        (
            mail(
                "x@gmail.com",
                own,
                "",
                "http://a.test http://b.test http://c.test http://d.test http://e.test",
            ),
            &["x@gmail.com"],
        ),
        (mail("*@gmail.com", own, "Reply-To: !x@gmx.de, bob\n", ""), &[]),
        (mail("noreply@yahoo.com", own, "", ""), &[]),
    ];
    let settings =
        "protect = ['brand.test']\nrelays = ['198.51.100.77']\nrecipients.aliases = 'virtual'";
    for (message, wanted) in cases {
        let site = site(settings, &[("virtual", "info@alias.test ann@site.test\n")]);
        let text = learn(&site, &["--spam"], &message);
        // An address with a sign of list syntax may be learned, as just that address.
        let mut entries = learned(&site);
        entries.retain(|entry| !entry.starts_with('"'));
        assert_eq!(entries, wanted, "{message}{text}");
        assert_eq!(verdict(&site, ANN, &mail("y@gmail.com", own, "", "")), "pass");
    }
}

#[test]
fn explain_ranks_its_suggestions_and_warns_of_what_is_never_learned() {
    let text = "https://claim.test/ https://news.test/ https://bit.ly/x";
    let site = site(
        "",
        &[("a.eml", &mail("win@prize.test", "x.test [192.0.2.5]", &[SIGNED, LIST].concat(), text))],
    );
    let text = site.run(&["explain", "--message", "a.eml"]).stdout;
    let lines: Vec<_> = text.lines().filter_map(|line| line.strip_prefix("To block ")).collect();
    let careful = "  # Careful: this is never learned, because";
    assert_eq!(
        lines,
        [
            "the From address: bloomgate add 'win@prize.test'",
            "all senders at this domain: bloomgate add 'prize.test'",
            "all mail that links to this domain: bloomgate add 'link:claim.test'",
            &format!(
                "all mail that links to this domain: bloomgate add 'link:news.test'{careful} good mail has shown it."
            ),
            &format!(
                "all mail through this mailing list: bloomgate add 'talk-bounces@lists.club.test'{careful} it belongs to a mailing list."
            ),
        ]
    );
}

#[test]
fn a_senders_domain_needs_a_sign_that_it_is_the_spammers() {
    let bot = "unknown [10.1.1.1]";
    let earlier_hop = "Received: from pc (pc [203.0.113.9]) by mx.isp.test with ESMTP\nFrom: Some";
    for (message, is_learned) in [
        (mail("a@isp.test", bot, "", ""), false),
        (mail("a@isp.test", bot, "", "http://www.isp.test/"), true),
        (mail("a@isp.test", bot, "DKIM-Signature: v=1; d=isp.test\n", ""), true),
        (mail("a@isp.test", bot, "Received-SPF: Pass\n", ""), true),
        (mail("a@isp.test", "mx.isp.test [192.0.2.5]", "", ""), true),
        (
            mail("a@isp.test", "mx.isp.test [192.0.2.5]", "", "")
                .replace("From: Some", earlier_hop),
            false,
        ),
        (mail("a@isp.test", bot, "X-Originating-IP: [203.0.113.9]\n", "http://isp.test/"), false),
    ] {
        let site = site("", &[]);
        learn(&site, &["--spam"], &message);
        assert_eq!(
            learned(&site).iter().any(|it| it.ends_with("isp.test") && !it.contains('@')),
            is_learned,
            "{message}"
        );
    }

    let site = site("", &[]);
    for (sender, said) in [
        ("a@bot.test", "spared bot.test"),
        ("a@bot.test", "spared bot.test"),
        ("b@bot.test", "learned bot.test"),
    ] {
        assert_says(&learn(&site, &["--spam"], &mail(sender, bot, "", "")), &[said]);
    }
}

#[test]
fn the_hosts_on_good_mails_way_and_the_third_new_site_of_a_spam_are_spared() {
    let site = site("", &[]);
    learn(
        &site,
        &["--ham"],
        &mail("b@friend.test", "x [192.0.2.5]", "References: <1@mx.example.net>\n", ""),
    );
    assert_says(
        &learn(&site, &["--spam"], &linking("example.net")),
        &["link:example.net: good mail"],
    );
    let two = learn(&site, &["--spam"], &linking("a.test/ http://news.test/ http://b.test"));
    assert_says(&two, &["learned link:a.test", "learned link:b.test"]);
    let three = learn(&site, &["--spam"], &linking("c.test/ http://d.test/ http://e.test"));
    assert_says(&three, &["spared link:c.test: the mail links to many sites"]);
}
