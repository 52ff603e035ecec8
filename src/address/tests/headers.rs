use proptest::prelude::*;

use super::{NOISE, seeded};
use crate::address::{Address, header_addresses, syntax};

pub fn canonical(header: &str) -> Vec<String> {
    let found = header_addresses(header.as_bytes());
    found.iter().map(|text| Address::parse(text).parsed().to_owned()).collect()
}

fn assert_each(headers: &[&str], expected: &[&str]) {
    for header in headers {
        assert_eq!(canonical(header), expected, "{header}");
    }
}

#[test]
fn names_and_comments_are_not_addresses() {
    let headers = [
        "\"Boss <boss@y.test>\" <a@x.test>",
        "boss@y.test <a@x.test>",
        "boss@y.test via List <a@x.test>",
        "Bank (bank@y.test) <a@x.test>",
        "a@x.test (bank@y.test (or \\) b@y.test))",
        "=?UTF-8?Q?=3Cboss=40y.test=3E?= <a@x.test>",
        "\"boss@y.test\", a@x.test",
        "boss@y.test: a@x.test;",
        "<@y.test,@z.test:a@x.test>",
        "Doe, John <a@x.test>",
        "Jobs @ y.test, Inc <a@x.test>",
        "Jobs @y.test; Sales@ z.test, Inc. a.@ <a@x.test>",
        "Jobs @ y.test a@x.test",
        "“boss@y.test” <a@x.test>",
        "&quot;boss@y.test&quot; <a@x.test>",
    ];
    assert_each(&headers, &["a@x.test"]);
}

#[test]
fn no_spelling_hides_an_address() {
    let headers = [
        "\"a\"@x.test",
        "Name <\"a\"@x.test>",
        "a(one)@(two)x.test",
        "a @ x\n\t. test",
        "Name a@x.test",
        "\"Name\"a@x.test",
        "Name\u{a0}a@x.test\u{a0}",
        "\"Name <a@x.test>",
        "\"Name\\\" <a@x.test>",
        "Sad :-( <a@x.test>",
        "Name <a@x.test",
        "Name <<a@x.test>>",
        "I <3 you <a@x.test>",
        "Name [mailto:a@x.test]",
        "<mailto:a@x.test>",
        "<'a@x.test'>",
        "<a@x.test\0>",
        "=?utf-8?q?Name <a@x.test> ?=",
    ];
    assert_each(&headers, &["a@x.test"]);
    assert_eq!(header_addresses(b"J\xfcrgen <A@x.test\xa0>"), ["A@x.test"]);
}

#[test]
fn no_broken_mailer_hides_an_address() {
    let headers = [
        "Spam Inc. a@x.test",
        "John Q. a@x.test",
        "John R. R. a@x.test",
        "<Spam Inc.\u{a0}a@x.test>",
        "Spam «a@x.test»",
        "Inc.«a@x.test».",
        "名前＜a@x.test＞",
        "Spam “a@x.test”",
        "Spam ‘a@x.test’",
        "Spam {a@x.test}",
        "Spam *a@x.test*",
        "Spam <\u{200e}a@x.test\u{200e}>",
        "Spam &lt;a@x.test&gt;",
        "Spam&nbsp;&#60;a@x.test&#62;",
        "\"Spam &lt;a@x.test&gt;\"",
        "Spam a＠x.test",
        "=?utf-8?q?Spam_=C2=ABa=40x.test=C2=BB?=",
        "=?utf-8?B?U3BhbSA8YUB4LnRlc3Q+IQ?=",
        "=?utf-8?b?U3BhbXMgYUB4LnRlc3Q?=",
        "=?utf-8?B?U3BhbSBhQHgudGVzdA=?=",
    ];
    assert_each(&headers, &["a@x.test"]);
    for latin in [&b"Spam\xa0a@x.test"[..], b"Spam \xaba@x.test\xbb", b"\x93a@x.test\x94"] {
        assert_eq!(header_addresses(latin), ["a@x.test"]);
    }
    assert_each(&["o’a@x.test"], &["o’a@x.test"]);
}

#[test]
fn where_the_grammar_and_a_reader_differ_both_readings_count() {
    assert_each(&["Dr. a@x.test"], &["dr.a@x.test", "a@x.test"]);
    assert_each(&["a@x.test. Thanks"], &["a@x.test.thanks", "a@x.test"]);
    for header in [
        "=?utf-8?q?Spam?=a@x.test",
        "=?utf-8?q?Doe,_J.?=a@x.test",
        "a@x.test=?utf-8?b?U3BhbQ==?=",
        "<=?utf-8?b?U3BhbQ==?=a@x.test>",
    ] {
        assert!(canonical(header).contains(&"a@x.test".into()), "{header}");
    }
}

#[test]
fn every_address_counts() {
    let headers = [
        "<a@x.test> <b@y.test>",
        "A <a@x.test> b@y.test",
        "a@x.test b@y.test",
        "a@x.test. b@y.test",
        "a@x.test; b@y.test",
        "<a@x.test, b@y.test>",
        "A <a@x.test> (desk), <b@y.test>",
        "One: a@x.test;, Two: B <b@y.test>;",
    ];
    assert_each(&headers, &["a@x.test", "b@y.test"]);
}

#[test]
fn without_a_real_address_the_name_is_searched() {
    let headers = [
        "\"a@x.test\"",
        "\"Name <a@x.test>\" <>",
        "a@x.test <nobody>",
        "Name (write to a@x.test. Thanks)",
        "a@x.test:;",
        "=?UTF-8?Q?Name_=3Ca=40x.test=3E?=",
        "=?UTF-8?B?YUB4?=\n =?UTF-8?B?LnRlc3Q=?=",
        "=?UTF-8?Q?a@x.test?=",
    ];
    assert_each(&headers, &["a@x.test"]);
    assert_each(&["", "<>", "Undisclosed:;", "MAILER-DAEMON", "\"Sales @ x.test\""], &[]);
}

#[test]
fn unusual_addresses_stay_whole() {
    assert_each(&["\"a@y.test\"@x.test", "N <\"a@y.test\"@x.test>"], &["\"a@y.test\"@x.test"]);
    assert_each(&["<\"a>, (b\"@x.test>"], &["\"a>, (b\"@x.test"]);
    assert_each(&["a%41@[IPv6:::1]"], &["a%41@[ipv6:::1]"]);
    assert_each(&["<=?utf-8?q?a?=@x.test>"], &["a@x.test", "=?utf-8?q?a?=@x.test"]);
}

/// A mailbox as the grammar allows it, and the address in it.
fn any_mailbox() -> impl Strategy<Value = (String, String)> {
    let gap = r"( |\n\t|\(c@y\.test\)|\(\(\x22\)<\)|)";
    let parts = (NOISE, NOISE, [gap, gap, gap], 0..4);
    parts.prop_map(|(name, local, [a, b, c], form)| {
        let (name, local) = (syntax::quote(&name), syntax::quote(&local));
        // Outside brackets, an `@` beside a blank may be part of a name.
        let [b, c] = [b, c].map(|gap| if matches!(form, 1 | 2) { gap } else { gap.trim().into() });
        let spec = format!("{a}{local}{b}@{c}x.test{a}");
        let written = match form {
            0 => spec,
            1 => format!("{name}{b}<{spec}>{c}"),
            2 => format!("{name} <@r.test:{spec}>"),
            _ => format!("{name}:{spec};"),
        };
        (written, Address::parse(&format!("{local}@x.test")).parsed().to_owned())
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_valid_header_gives_exactly_its_addresses(all in proptest::collection::vec(any_mailbox(), 1..4)) {
        let (written, expected): (Vec<_>, Vec<_>) = all.into_iter().unzip();
        prop_assert_eq!(canonical(&written.join(",")), expected);
    }

    #[test]
    fn no_noise_in_front_hides_the_last_address(noise in NOISE) {
        let found = canonical(&format!("{noise} <user@example.com>"));
        prop_assert_eq!(found.last().map(String::as_str), Some("user@example.com"));
    }
}
