use super::*;
use crate::address::Address;
use crate::list::parse_entry;

fn own() -> [Key<'static>; 2] {
    ["mail.oursite.example", "club.eu.org"].map(|name| Key::domain(name).unwrap())
}

/// The line as it is stored, or why it is not.
fn admitted(guard: &Guard, line: &str) -> Result<String, String> {
    let mut entry = parse_entry(line).unwrap();
    guard.admit(&mut entry).map(|()| entry.to_string())
}

fn hashes_of(key: &str) -> [crate::address::Digest; 3] {
    [HashKind::Fingerprint, HashKind::Sha1, HashKind::Sha256]
        .map(|kind| Key::parse(key).unwrap().digest(kind))
}

#[test]
fn dangerous_lines_are_skipped_with_their_cause() {
    let guard = Guard::new(&own());
    let cases: [(&str, &[&str]); 9] = [
        ("may not allow", &["friend@spam.example OK", "welcomelist_from a@spam.example"]),
        ("every sender", &["* client=0.0.0.0/0", "* helo=mx.example", "* REJECT"]),
        ("all bounces", &["<>"]),
        ("common user name", &["noreply@", "Info@"]),
        ("public suffix", &[".com", "co.uk", "*.xyz", "*@*.com.br", "sch.uk", "co.ck", ".рф"]),
        ("shared domain", &[".eu.org", "*.onmicrosoft.com"]),
        ("major mailbox", &["gmail.com", "@GoogleMail.com", "eu-west-1.amazonses.com", ".qq.com"]),
        (
            "`protect`",
            &[
                "oursite.example",
                "a.mail.oursite.example",
                "boss@mail.oursite.example",
                "club.eu.org",
            ],
        ),
        (
            "ordinary senders",
            &[
                "*@*",
                "*@*.*",
                "/./",
                "/x*/",
                "/^[a-m]/",
                "*@gmail.*",
                "/@(yahoo|spam)\\.co\\.jp$/",
                "/\\.(top|icu|cyou)$/",
                "/\\.co\\.za$/",
                "/\\.eu\\.org$/",
                "?*@*.рф",
                "/@bounces\\.google\\.com$/",
                "*oursite*",
                "/@hartwell|\\.com$/",
            ],
        ),
    ];
    for (cause, lines) in cases {
        for line in lines {
            let result = admitted(&guard, line);
            assert!(result.as_ref().is_err_and(|why| why.contains(cause)), "{line}: {result:?}");
        }
    }
}

#[test]
fn ordinary_lines_are_left_as_they_are() {
    let guard = Guard::new(&own());
    for line in [
        "spammer@gmail.com",
        "spam.co.uk",
        "spam.eu.org",
        "spammer.onmicrosoft.com",
        "notgmail.com",
        "@oursite.example",
        "other.oursite.example",
        "lottery-winner@",
        "offer*@*",
        "*viagra*",
        "casino*@gmail.com",
        "*@*.spam-*.com",
        "/^promo[0-9]{4,}@.*\\.xyz$/",
        "/@(mailinator|guerrillamail)\\./",
        "gmail.com DUNNO",
    ] {
        assert_eq!(admitted(&guard, line).as_deref(), Ok(line));
    }
}

#[test]
fn a_private_suffix_covers_that_name_alone() {
    let guard = Guard::new(&own());
    for name in ["eu.org", "github.io", "onmicrosoft.com"] {
        assert_eq!(admitted(&guard, name), Ok(format!("@{name}")));
    }
}

#[test]
fn a_line_brings_no_stronger_action_and_no_reply() {
    for (strongest, written, stored) in [
        (Action::Tag, "REJECT call 555-0100", "TAG"),
        (Action::Defer, "550 gone", "DEFER"),
        (Action::Reject, "421 closing", "DEFER"),
        (Action::Reject, "DISCARD", "REJECT"),
        (Action::Reject, "WARN see our site", "WARN"),
    ] {
        let guard = Guard::new(&[]).up_to(strongest);
        let result = admitted(&guard, &format!("spam.example {written}"));
        assert_eq!(result, Ok(format!("spam.example {stored}")));
    }
}

#[test]
fn hashes_of_protected_names_are_skipped() {
    let guard = Guard::new(&own());
    for key in ["gmail.com", "com", "co.uk", "oursite.example", "<>", "noreply@"] {
        for hash in hashes_of(key) {
            assert!(admitted(&guard, &hash.to_string()).is_err(), "{key}");
        }
    }
    for hash in hashes_of("spam.example") {
        assert_eq!(admitted(&guard, &hash.to_string()), Ok(hash.to_string()));
    }
}

#[test]
fn other_dangerous_hashes_are_set_aside_when_they_match() {
    let protected = Protected::new(&own());
    for (key, address, is_spared) in [
        ("museum", "a@art.museum", true),
        ("co.ck", "a@shop.co.ck", true),
        ("github.io", "a@project.github.io", true),
        ("github.io", "a@github.io", false),
        ("bounces.google.com", "a@x.bounces.google.com", true),
        ("boss@mail.oursite.example", "boss@mail.oursite.example", true),
        ("spammer@gmail.com", "spammer@gmail.com", false),
        ("spam.museum", "a@x.spam.museum", false),
    ] {
        for hash in hashes_of(key) {
            assert_eq!(protected.spares(&Address::parse(address), Some(&hash)), is_spared, "{key}");
        }
    }
}
