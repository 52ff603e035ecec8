//! Mail as people save and forward it.

use super::*;

fn from(name: &str) -> String {
    mail(&format!("{name}@gmail.com"), "mail.google.com [192.0.2.1]", "", "From here on\n")
}

fn addresses(names: &[&str]) -> Vec<String> {
    names.iter().map(|name| format!("{name}@gmail.com")).collect()
}

#[test]
fn maildirs_and_mboxes_are_read_without_their_bookkeeping() {
    let site = site("", &[]);
    for (path, name) in [
        ("Maildir/cur/1:2,S", "a"),
        ("Maildir/.Sub/new/2", "b"),
        ("Maildir/tmp/3", "unfinished"),
        ("Maildir/cur/4:2,ST", "deleted"),
        ("Maildir/dovecot.index.cache", "index"),
    ] {
        site.write(path, from(name));
    }
    site.write("Maildir/notes.txt", "no mail\n");
    let moved =
        format!("From - Sat Jan 02 10:00:00 2027\nX-Mozilla-Status: 0009\n{}", from("moved"));
    let thunderbird = format!("From \n{}\n{moved}\nFrom \n{}", from("c"), from("d"));
    site.write("Junk", thunderbird.replace('\n', "\r\n"));
    site.write(
        "mutt",
        ["e", "f"]
            .map(|it| format!("From x@y.test Sat Jan  2 10:00:00 2027\n{}\n", from(it)))
            .concat(),
    );
    site.write("saved.eml", format!("\u{feff}{}", from("g").replace('\n', "\r\n")));
    let text = learn(&site, &["--spam", "Maildir", "Junk", "mutt", "saved.eml"], "");
    assert_says(&text, &["7 spam messages", "from mutt:2", "no mail: 1."]);
    assert_eq!(learned(&site), addresses(&["a", "b", "c", "d", "e", "f", "g"]));

    site.write("Maildir/.Junk/cur/5", from("c"));
    assert_says(&learn(&site, &["--ham", "Maildir"], ""), &[".Junk was skipped"]);
    assert_eq!(learned(&site), addresses(&["c", "d", "e", "f", "g"]));
}

#[test]
fn a_file_that_is_no_mail_is_named_and_nothing_is_learned() {
    let site = site("", &[("spam.eml", &spam()), ("list.txt", "a@b.test\n"), ("empty", "")]);
    for name in ["list.txt", "empty", "missing"] {
        site.run(&["learn", "--spam", "spam.eml", name]).fails(&["nothing was learned", name]);
    }
    assert_eq!(learned(&site), [""; 0]);
}

#[test]
fn a_forward_teaches_its_spam_and_never_the_colleague() {
    let outer = |headers: &str, text: &str| {
        let text = format!("{text}\n-- \nhttps://firm.test/");
        mail("bea@firm.test", "pc.firm.test [192.0.2.5]", headers, &text)
    };
    let enclosing = |kind: &str, parts: &[String]| {
        let parts: String = parts.iter().map(|part| format!("--b\n{part}\n")).collect();
        outer(&format!("Content-Type: multipart/{kind}; boundary=b\n"), &format!("{parts}--b--"))
    };
    let attached = |mail: String| format!("Content-Type: message/rfc822\n\n{mail}");
    let eml = format!(
        "Content-Type: application/octet-stream; name=a.eml\nContent-Transfer-Encoding: base64\n\n{}",
        data_encoding::BASE64_MIME.encode(from("z").as_bytes())
    );
    let quoted = "---------- Forwarded message ---------\nFrom: <win@prize.test>\nSubject: Hello\n";
    for (message, wanted) in [
        (enclosing("mixed", &[attached(spam()), eml]), [&FROM_SPAM[..], &["z@gmail.com"]].concat()),
        (enclosing("report; report-type=feedback-report", &[attached(spam())]), FROM_SPAM.into()),
        (enclosing("report; report-type=delivery-status", &[attached(spam())]), vec![]),
        (outer("Subject: Fwd: Hello\n", quoted), vec!["win@prize.test"]),
        (outer("Subject: WG: Hello\n", "http://claim.test/"), vec!["link:claim.test"]),
    ] {
        // The colleague writes from the site's network, logs in, or writes to a mailbox for reports.
        for (settings, message) in [
            ("relays = ['192.0.2.0/24']", message.clone()),
            ("", message.replacen("ESMTPS", "ESMTPSA", 1)),
            ("", format!("Delivered-To: spam@site.test\n{message}")),
        ] {
            let site = site(settings, &[]);
            learn(&site, &["--spam"], &message);
            assert_eq!(learned(&site), wanted, "{message}");
        }
    }
}

#[test]
fn an_outsider_cannot_have_the_sender_of_an_enclosed_mail_learned() {
    let victim = mail("boss@firm.test", "mx.firm.test [192.0.2.77]", "", "http://firm.test/");
    let quote = "---------- Forwarded message ---------\nFrom: <boss@firm.test>\nSubject: Hello\n";
    let attached = format!("--b\nContent-Type: message/rfc822\n\n{victim}\n--b--");
    let site = site("", &[]);
    for (header, text) in [
        ("Subject: Fwd: Hello", quote),
        ("Content-Type: multipart/mixed; boundary=b", &attached),
        ("Content-Type: multipart/report; report-type=feedback-report; boundary=b", &attached),
    ] {
        let text = format!("http://claim.test/\n\n{text}");
        let plain = mail("x@gmail.com", "x.test [192.0.2.5]", &format!("{header}\n"), &text);
        for message in [
            plain.clone(),
            plain.replacen("\nTo: ann@", "\nDelivered-To: spam@site.test\nTo: spam@", 1),
            plain.replace("Somebody <x@gmail.com>", "<x@site.test>"),
            plain.replacen("(x.test [192.0.2.5])", "(in no known form)", 1),
        ] {
            assert_says(&learn(&site, &["--spam"], &message), &["came from outside the site"]);
            assert_eq!(learned(&site), ["link:claim.test"], "{message}");
        }
        site.write("asked.eml", &plain);
        let explained = site.run(&["explain", "--message", "asked.eml"]).stdout;
        assert_says(&explained, &["'boss@firm.test'  # Careful: the outer message came from"]);
    }
}

#[test]
fn check_and_learn_find_the_same_messages_in_an_mbox() {
    let separator = "From x@y.test Sat Jan  2 10:00:00 2027\n";
    let (a, moved, b) = (from("a"), from("moved"), from("b"));
    let mbox = format!("{separator}{a}{separator}X-Mozilla-Status: 0009\n{moved}{separator}{b}");
    let site = site("", &[("mbox", &mbox)]);
    assert_says(&learn(&site, &["--spam", "mbox"], ""), &["2 spam messages", "from mbox:3"]);
    let checked = site.run(&["check", "--messages", "mbox"]).stdout;
    let places: Vec<_> = checked.lines().filter_map(|line| line.split('\t').nth(1)).collect();
    assert_eq!(places, ["mbox:1", "mbox:3"]);
}

#[test]
fn what_only_looks_like_a_report_teaches_nothing_about_a_third_party() {
    let outside =
        |headers, text: &str| mail("crook@gmail.com", "x.google.com [192.0.2.5]", headers, text);
    let quote = "---------- Forwarded message ---------\nFrom: <boss@firm.test>\nSubject: Hello\n";
    let outlook = "--b\nContent-Type: application/octet-stream; name=a.msg\n\nx\n--b--";
    for (message, wanted, said) in [
        (outside("", quote), &["crook@gmail.com"][..], "1 learned"),
        (outside("Content-Type: multipart/mixed; boundary=b\n", outlook), &[], "Outlook .msg"),
        (
            outside("Content-Type: multipart/report; report-type=delivery-status\n", ""),
            &[],
            "a bounce",
        ),
        (outside("Subject: Fwd: Look\n", ""), &[], "quotes no sender"),
    ] {
        let site = site("", &[]);
        assert_says(&learn(&site, &["--spam"], &message), &[said]);
        assert_eq!(learned(&site), wanted, "{message}");
    }
}

#[test]
fn an_inbox_does_not_whitewash_the_spam_that_it_holds_in_forwards_and_junk_folders() {
    let text = format!("--b\nContent-Type: message/rfc822\n\n{}\n--b--", spam());
    let forward = mail(
        "bea@firm.test",
        "x [192.0.2.5]",
        "Content-Type: multipart/mixed; boundary=b\n",
        &text,
    );
    let site =
        site("", &[("Maildir/cur/1", &forward), ("Maildir/.Unerw&APw-nscht/cur/2", &spam())]);
    assert_says(&learn(&site, &["--ham", "Maildir"], ""), &["1 good message:"]);
    learn(&site, &["--spam"], &spam());
    assert_eq!(learned(&site), FROM_SPAM);
    // Named by itself, it is a report of the mail that it attaches.
    learn(&site, &["--ham", "Maildir/cur/1"], "");
    assert_eq!(learned(&site), [""; 0]);
}
