use super::*;
use crate::address::Address;
use crate::list::parse_entry;

fn own() -> [Key<'static>; 2] {
    ["mail.oursite.example", "club.eu.org"].map(|name| Key::domain(name).unwrap())
}

fn guard() -> Guard {
    let own_networks = ["203.0.113.16/28", "203.0.113.20", "2001:db8:5::/48", "10.1.0.0/16"];
    Guard::new(&own(), own_networks.map(|text| text.parse().unwrap()))
}

/// The line as it is stored, or why it is not.
fn admitted(guard: &Guard, line: &str) -> Result<String, String> {
    let mut entry = parse_entry(line).unwrap();
    guard.admit(&mut entry).map(|()| entry.to_string()).map_err(|refusal| refusal.to_string())
}

fn hashes_of(key: &str) -> [crate::address::Digest; 3] {
    [HashKind::Fingerprint, HashKind::Sha1, HashKind::Sha256]
        .map(|kind| Key::parse(key).unwrap().digest(kind))
}

#[test]
fn dangerous_lines_are_skipped_with_their_cause() {
    let guard = guard();
    let cases: [(&str, &[&str]); 9] = [
        ("may not allow", &["friend@spam.example OK", "welcomelist_from a@spam.example"]),
        ("every sender", &["* recipient=a@b.example", "* REJECT"]),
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
    let guard = guard();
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
    let guard = guard();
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
        let guard = Guard::new(&[], []).up_to(strongest);
        let result = admitted(&guard, &format!("spam.example {written}"));
        assert_eq!(result, Ok(format!("spam.example {stored}")));
    }
}

#[test]
fn hashes_of_protected_names_are_skipped() {
    let guard = guard();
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

/// Lines that no untrusted list may hold, with whom each would hit.
const DANGERS: &[(Victim, &[&str])] = &[
    (
        Victim::WideNetwork,
        &["0.0.0.0/0", "8.0.0.0/7", "8.0.0.0-9.0.0.0", "::/0", "2a00::/15", "* client=0.0.0.0/0"],
    ),
    (
        Victim::OwnNetwork,
        &[
            "203.0.113.0/24",
            "203.0.113.31",
            "2001:db8::/32",
            "link:203.0.113.17",
            "* client=203.0.113.16",
        ],
    ),
    (
        Victim::Name(Protection::Provider),
        &["client:google.com", "link:docs.google.com", "* helo=outlook.com"],
    ),
    (
        Victim::Name(Protection::MajorSite),
        &["link:www.youtube.com", "link:s3.amazonaws.com", "client:pphosted.com", "link:bit.ly"],
    ),
    (Victim::Name(Protection::PublicSuffix), &["client:co.uk", "helo:com", "link:xyz"]),
    (Victim::Name(Protection::OwnDomain), &["link:oursite.example", "link:boss@club.eu.org"]),
    (
        Victim::Ordinary(Field::Client),
        &[
            "client:/./",
            "client:mail*",
            "client:/outlook/",
            "client:/^203\\.0\\.113\\./",
            "client:/\\.de$/",
        ],
    ),
    (Victim::Ordinary(Field::Helo), &["helo:*.*", "helo:/^mail\\./", "helo:/\\.fr$/"]),
    (Victim::Ordinary(Field::Name), &["name:/./", "name:/^[a-z]+ [a-z]+$/", "name:/support/"]),
    (
        Victim::Ordinary(Field::Subject),
        &["subject:/./", "subject:\"re:\"", "subject:\"and\"", "subject:/invoice/"],
    ),
    (
        Victim::Ordinary(Field::Header),
        &[
            "header:/^Received:/",
            "header:/^Subject:/",
            "header:/^From:.*@gmail\\.com/",
            "header:/^To:.*oursite/",
        ],
    ),
    (
        Victim::Ordinary(Field::Link),
        &["link:/./", "link:www.*", "link:*face*", "link:/\\.top$/", "link:*@*"],
    ),
];

/// Lines that are everyday in a site's own lists, but not a stranger's business.
const LOCAL_ONLY: &[(Victim, &[&str])] = &[
    (
        Victim::NonRoutable,
        &[
            "0.0.0.0/8",
            "10.0.0.0/8",
            "100.64.0.0/10",
            "127.0.0.1",
            "169.254.0.0/16",
            "172.31.255.255",
            "192.168.1.0/24",
            "192.0.0.0/8",
            "224.0.0.0/8",
            "255.255.255.255",
            "::1",
            "fe80::/64",
            "fd00::/48",
            "ff02::1",
            "::ffff:10.0.0.1",
            "* client=192.168.0.0/16",
            "link:192.168.1.1",
        ],
    ),
    (Victim::WideNetwork, &["224.0.0.0/3", "fc00::/7"]),
    (Victim::OwnNetwork, &["helo:203.0.113.17"]),
    (Victim::Name(Protection::PublicSuffix), &["helo:localhost", "helo:*.lan", "client:unknown"]),
    (Victim::Name(Protection::OwnDomain), &["helo:mail.oursite.example", "* helo=club.eu.org"]),
    (
        Victim::Ordinary(Field::Helo),
        &["helo:/^(gmail|hotmail)\\.com$/", "helo:/oursite\\.example$/"],
    ),
    (Victim::Ordinary(Field::Name), &["name:\"PayPal\""]),
];

#[test]
fn each_field_has_its_dangers_and_some_are_none_in_a_local_list() {
    let guard = guard();
    for (cases, is_danger_locally) in [(DANGERS, true), (LOCAL_ONLY, false)] {
        for (victim, line) in cases.iter().flat_map(|(who, all)| all.iter().map(|it| (*who, it))) {
            let mut entry = parse_entry(line).unwrap();
            assert_eq!(guard.danger(&entry), is_danger_locally.then_some(victim), "{line}");
            assert_eq!(guard.admit(&mut entry), Err(Refusal::Blocks(victim)), "{line}");
        }
    }
}

#[test]
fn ordinary_lines_of_the_other_fields_are_admitted() {
    let guard = guard();
    for line in [
        "1.10.16.0/20",
        "11.0.0.0/8",
        "172.32.0.0/11",
        "192.0.2.0/24",
        "198.51.100.10-198.51.100.40",
        "203.0.113.15",
        "203.0.113.32/27",
        "2001:db8:6::/48",
        "2a06::/16",
        "* client=198.51.100.0/24",
        "client:dyn.spam.example",
        "client:*.pool.*",
        "helo:/^ylmf-pc$/",
        "name:\"Jane Doe\"",
        "name:/lottery (office|board)/",
        "subject:\"act now\"",
        "subject:/you (have )?won/",
        "header:/^X-Mailer:.*bulkblaster/",
        "header:/^Subject:.*prize/",
        "link:spam.example",
        "link:phish.s3.amazonaws.com",
        "link:phish.github.io",
        "link:drop@gmail.com",
        "link:*.casino-*.com",
    ] {
        let mut entry = parse_entry(line).unwrap();
        assert_eq!((guard.danger(&entry), guard.admit(&mut entry)), (None, Ok(())), "{line}");
        assert_eq!(entry, parse_entry(line).unwrap());
    }
}
