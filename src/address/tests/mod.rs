mod headers;
mod public_sets;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn seeded() -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { cases: 2000, rng_seed, failure_persistence: None, ..Default::default() }
}

fn texts(keys: &[Key]) -> Vec<String> {
    keys.iter().map(Key::to_string).collect()
}

#[test]
fn fingerprint_is_the_start_of_sha256() {
    let key = Key::parse("User@Example.COM").unwrap();
    assert_eq!(key.fingerprint().to_string(), "b4c9a289323b21a0");
}

#[test]
fn entries_and_queries_share_one_canonical_form() {
    for (text, key) in [
        ("User+Tag@Example.COM.", "user+tag@example.com"),
        ("\"user\"@example.com", "user@example.com"),
        ("\"a\".\"b\"@example.com", "a.b@example.com"),
        ("\"a\\ b@c\"@example.com", "\"a b@c\"@example.com"),
        ("\"\"@example.com", "\"\"@example.com"),
        ("user(home)@(host)example.com", "user@example.com"),
        ("@a.test,@b.test:user@example.com", "user@example.com"),
        ("Z.Q.pest@GoogleMail.com", "zqpest@gmail.com"),
        ("JU\u{308}RGEN@BÜCHER。test", "jürgen@xn--bcher-kva.test"),
        ("a@faß.test", "a@xn--fa-hia.test"),
        ("\u{202a}user@example.com\u{202c}", "user@example.com"),
        ("user@[IPv6:2001:DB8::1]", "user@[ipv6:2001:db8::1]"),
        ("user@192.0.2.1", "user@192.0.2.1"),
    ] {
        assert_eq!(Key::parse(text).unwrap().as_str(), key);
        assert_eq!(Address::parse(text).key().as_str(), key);
        assert_eq!(Address::parse(&format!("<{text}>")).key().as_str(), key);
    }
}

#[test]
fn a_mistyped_entry_is_refused_and_never_widened() {
    for (text, error) in [
        ("user@.", KeyError::Domain),
        ("user@(example.com)", KeyError::Domain),
        ("user@example..com", KeyError::Domain),
        ("user@example,com", KeyError::Domain),
        ("user@example.com REJECT", KeyError::Domain),
        ("user@example.com>", KeyError::Domain),
        ("user@example.com@", KeyError::LocalPart),
        ("john doe@example.com", KeyError::LocalPart),
        ("mailto:user@example.com", KeyError::LocalPart),
        ("j\u{fffd}rgen@example.com", KeyError::LocalPart),
        ("\"user@example.com\"", KeyError::LocalPart),
        ("@example.com", KeyError::LocalPart),
        ("\"\"@", KeyError::LocalPart),
        ("192.0.2.1", KeyError::Numeric),
        ("", KeyError::Domain),
    ] {
        assert_eq!(Key::parse(text), Err(error), "{text}");
    }
}

#[test]
fn a_malformed_sender_still_shows_its_mailbox() {
    for text in [
        "Name <user@example.com> trailer",
        "other@example.net <user@example.com>",
        "\"user@example.com",
        "\"user@example.com\"",
        "(user@example.com",
        "[user@example.com]",
        "<>user@example.com",
        "user@example.com <>",
        "user@example.com;",
        "user@example.com SIZE=1",
        "us\\er@example.com\0",
        "example.com!user",
        "user%example.com",
    ] {
        assert_eq!(Address::parse(text).parsed(), "user@example.com", "{text}");
    }
    assert!(["", "<>", " < > ", "Name <>"].iter().all(|text| Address::parse(text).is_null()));
}

#[test]
fn plain_addresses_are_borrowed() {
    for text in ["user@example.com", "zqpest@gmail.com", "example.com", "user@"] {
        assert!(matches!(Key::parse(text).unwrap().into_text(), Cow::Borrowed(_)), "{text}");
    }
    assert!(matches!(Address::parse("<user@example.com>").parsed, Cow::Borrowed(_)));
}

#[test]
fn tags_come_off_one_by_one() {
    let address = Address::parse("prvs=0123a4b5c6=Z.Q+x@googlemail.com");
    let expected = ["prvs=0123a4b5c6=zq+x@gmail.com", "zq+x@gmail.com", "zq@gmail.com"];
    assert_eq!(texts(&address.mailboxes()), expected);
    assert!(address.spellings().contains(&"z.q@googlemail.com".into()));
    assert_eq!(texts(&Address::parse("+a+b@x.test").mailboxes()), ["+a+b@x.test", "+a@x.test"]);
}

#[test]
fn no_depth_of_tags_hides_a_mailbox() {
    let tags = "prvs=1=".repeat(50_000);
    let text = format!("{tags}user+x@example.com");
    let keys = texts(&Address::parse(&text).mailboxes());
    assert!(keys.len() < 100);
    assert_eq!(keys[keys.len() - 2..], ["user+x@example.com", "user@example.com"]);
    let forwarded = format!("{tags}SRS0=h=t=example.com=user@fwd.test");
    assert_eq!(Address::parse(&forwarded).unwrapped().unwrap().parsed(), "user@example.com");
}

#[test]
fn srs_wrappers_give_up_their_origin() {
    let origin =
        |local| Some(Address::parse(&format!("{local}@fwd.test")).unwrapped()?.parsed.into_owned());
    for local in [
        "SRS0=a+b/=TT=example.com=us=er",
        "SRS0+hash=TT=example.com=us=er",
        "SRS1=hash=first.test=-hash=TT=example.com=us=er",
        "srs0box+SRS=hash=TT=example.com=us=er",
    ] {
        assert_eq!(origin(local).as_deref(), Some("us=er@example.com"), "{local}");
    }
    assert_eq!(origin("bounces+SRS=hash=TT"), None);
}

/// Quadratic work on any of these would take many minutes.
#[test]
fn long_runs_of_punctuation_hide_nothing() {
    for unit in ["[", "@[", "(", "\\\"", "<", "a@b. ", "=?a?q?", "=?a?b?", "a:", "\u{301}\u{316}"] {
        let text = format!("\"{} <user@example.com>", unit.repeat(100_000));
        assert_eq!(Address::parse(&text).parsed(), "user@example.com", "{unit}");
        assert!(header_addresses(text.as_bytes()).contains(&"user@example.com".into()), "{unit}");
        assert!(Key::parse(&text).is_err());
        let name_only = format!("\"{} user@example.com\"", unit.repeat(100_000));
        assert!(!header_addresses(name_only.as_bytes()).is_empty(), "{unit}");
    }
}

#[test]
fn keys_of_every_length_get_the_same_hash_in_a_batch_as_alone() {
    let texts: Vec<_> = (0..200).map(|length| "abcdefg".repeat(30)[..length].to_owned()).collect();
    let keys = texts.iter().map(|text| Key::from_stored(KeyKind::Mailbox, text));
    let mut batch = Sha256Batch::default();
    for _ in 0..2 {
        keys.clone().for_each(|key| batch.push(&key));
        assert!(batch.drain().eq(keys.clone().map(|key| key.digest(HashKind::Sha256))));
    }
}

#[test]
fn every_blank_and_control_character_takes_quotes() {
    for c in ('\0'..=char::MAX).filter(|&c| token::is_special(c)) {
        assert!(syntax::quote(&format!("ü{c}")).starts_with('"'), "{c:?}");
    }
}

const NOISE: &str = r#"([aB.ü+=@@"\\()<>\[\],:; \u{a0}\u{200b}]|gmail\.com|x\.test){0,12}"#;

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_shortcut_for_plain_addresses_agrees_with_the_full_reading(
        text in "[aB.+!%=Ü\u{a0}\u{85}\u{200b}]{1,5}@[aB.!ü\u{a0}\u{3002}-]{0,5}",
    ) {
        prop_assert!(Bare::of(&text).is_none() || syntax::check_entry(&text).is_ok());
        let unquoted = Address::from_parts(&text, &syntax::split_unquoted(&text));
        prop_assert_eq!(Address::from_unquoted(&text), unquoted);
        prop_assert_eq!(Address::parse(&text), Address::from_parts(&text, &syntax::split(&text)));
    }

    #[test]
    fn an_entry_reads_back_and_matches_its_own_text(local in NOISE, domain in "(x\\.test|gmail\\.com|)") {
        let text = format!("{local}@{domain}");
        if let Ok(key) = Key::parse(&text) {
            prop_assert_eq!(&Key::parse(key.as_str()), &Ok(key.clone()));
            let address = Address::parse(&text);
            prop_assert!(address.key() == key || address.local_parts().contains(&key));
        }
    }

    #[test]
    fn no_local_part_hides_the_domain(local in NOISE) {
        let text = format!("{local}@example.com");
        prop_assert_eq!(Address::from_unquoted(&text).domain().to_owned(), "example.com");
        let quoted = format!("{}@example.com", syntax::quote(&local));
        prop_assert_eq!(Address::parse(&quoted).domain().to_owned(), "example.com");
    }
}
