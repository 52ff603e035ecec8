use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::address::Address;
use crate::entry::Target;

fn pattern(line: &str) -> Pattern<'_> {
    match Target::parse(line) {
        Ok(Target::Pattern(pattern)) => pattern,
        other => panic!("{line} is read as {other:?}"),
    }
}

fn hits(line: &str, sender: &str) -> bool {
    let set = PatternSet::new(crate::entry::Field::Sender, [&pattern(line)]).unwrap();
    let mut found = Vec::new();
    Address::parse(sender)
        .spellings()
        .iter()
        .for_each(|text| found.extend(set.matching(text.as_bytes())));
    !found.is_empty()
}

#[test]
fn patterns_mean_what_users_expect() {
    for (line, sender, expected) in [
        ("Offer*@*", "OFFER-1@example.org", true),
        ("offer*@*", "an-offer@example.org", false),
        ("*@example.*", "a@examples.test", false),
        ("user?@example.com.", "userü@example.com", true),
        ("user?@example.com", "user@example.com", false),
        ("a+b*@example.com", "aab@example.com", false),
        ("*@*", "<>", false),
        ("?*@*.", "a@example.com", false),
        ("a*@BÜCHER.test", "ab@xn--bcher-kva.test", true),
        ("a*@bu\u{308}cher.test", "ab@bücher.test", true),
        ("*@*büch*.test", "a@meine-bücher.test", true),
        ("a*@xn--bcher-kva.test", "ab@bücher.test", true),
        ("a*@bücher.test", "ab@bucher.test", false),
        ("a*@example.com", "ab@xn--example-.com", false),
        ("zq.pest*@gmail.com", "z.qpest7@googlemail.com", true),
        ("zqpest*@googlemail.com", "zq.pest7@gmail.com", true),
        ("zq.pest*@example.com", "zqpest7@example.com", false),
        ("*.*.*@gmail.com", "z.q.pest@gmail.com", true),
        ("*.*.*@gmail.com", "zq.pest@gmail.com", false),
        ("zq.*@gmail.com", "zqpest@gmail.com", false),
        (r"/^AB[0-9]{2}@/", "ab12+tag@example.com", true),
        (r"/[A-Z]{3}\@/", "abc@example.com", true),
        (r"/@BÜCHER\.test$/", "a@xn--bcher-kva.test", true),
        (r"/@xn--/", "a@bücher.test", true),
        (r"/^sales@/", "ſaleſ@example.com", true),
        (r"/^\w+@example/", "jürgen@example.com", true),
    ] {
        assert_eq!(hits(line, sender), expected, "{line} on {sender}");
    }
}

#[test]
fn a_long_address_hides_nothing() {
    let sender = format!("{}spam@example.com", "x".repeat(400_000));
    assert!(hits("*spam@example.*", &sender));
    assert!(!hits("*spam@example.?", &sender));
}

#[test]
fn bad_patterns_are_refused_with_their_cause() {
    let error = |line: &str| check(crate::entry::Field::Sender, &pattern(line)).unwrap_err();
    assert_eq!(error("/^(?!good)/"), PatternError::LookAround);
    assert_eq!(error(r"/(a)\1/"), PatternError::Backreference);
    assert_eq!(error("/((a{999}){999}){999}/"), PatternError::TooComplex);
    assert_eq!(error(&format!("/{}/", "a".repeat(512 * 1024 + 1))), Oversized::Bytes.into());
    assert!(matches!(error("/üb(c/"), PatternError::Syntax { at: 3, .. }));
}

#[test]
fn counts_cannot_stall_a_search() {
    for line in ["/a(.{0,100}){100}!/", "/^(.{1,1000}!){1,3}$/", "/a.{5000}!/"] {
        assert_eq!(
            check(crate::entry::Field::Sender, &pattern(line)),
            Err(PatternError::TooRepetitive),
            "{line}"
        );
    }
    for line in ["/@([a-z0-9-]{1,63}\\.){1,127}test$/", "/^.{1000,}@/", "/(.{0,100}){100}!/"] {
        assert_eq!(check(crate::entry::Field::Sender, &pattern(line)), Ok(()), "{line}");
    }
    // With its optional start this search would take hours.
    let (line, long) = ("/(.{0,500}){500}!/", "x".repeat(400_000));
    assert!(hits(line, &format!("{long}!@example.com")));
    assert!(!hits(line, &format!("{long}@example.com")));
}

#[test]
fn a_count_that_no_address_reaches_stands_for_any_number() {
    for line in ["/^offer.{0,5000}@spam/", "/^offer.*@([a-z.]{1,63}\\.){1,127}test$/"] {
        assert_eq!(check(crate::entry::Field::Sender, &pattern(line)), Ok(()), "{line}");
        assert!(hits(line, "offer7@spam.test") && !hits(line, "news@spam.test"), "{line}");
    }
    let line = "/^a.{0,5000}b{1,300}@/";
    assert!(hits(line, &format!("a{}b@x.test", "x".repeat(6000))));
    assert!(!hits("/^a{1,300}@/", &format!("{}@x.test", "a".repeat(301))));
}

#[test]
fn a_list_is_capped() {
    let many = |line, count| {
        PatternSet::new(crate::entry::Field::Sender, std::iter::repeat_n(&pattern(line), count))
            .err()
    };
    assert_eq!(many("a*", MAX_PATTERNS + 1), Some(PatternError::TooMany));
    assert_eq!(many("/(a{600}){600}/", 200), Some(PatternError::TooLarge));
}

#[test]
fn a_long_alternation_is_covered_by_the_prefilter() {
    let names: Vec<_> = (0..3000).map(|n| format!(r"shop{n}x\.test")).collect();
    let line = format!("/@({})$/", names.join("|"));
    let set = PatternSet::new(crate::entry::Field::Sender, [&pattern(&line)]).unwrap();
    assert!(set.groups.is_empty());
    let mut found = Vec::new();
    found.extend(set.matching("a@shop2999x.test.example".as_bytes()));
    assert!(found.is_empty());
    found.extend(set.matching("a@shop2999x.test".as_bytes()));
    assert_eq!(found, [0]);
}

fn any_regex() -> impl Strategy<Value = String> {
    let atoms =
        ["abk", "Kab", "bka", "a", "B", "ü", "Ü", "@", ".", "[ab]", "[^a]", r"\d", "^", "$", r"\b"];
    proptest::sample::select(atoms.to_vec()).prop_map(String::from).prop_recursive(
        3,
        12,
        4,
        |inner| {
            let parts = proptest::collection::vec(inner.clone(), 2..4);
            let counts = proptest::sample::select(vec!["?", "*", "+", "{2}", "{0,2}", "{0}"]);
            prop_oneof![
                3 => parts.clone().prop_map(|parts| parts.concat()),
                1 => parts.prop_map(|parts| format!("({})", parts.join("|"))),
                1 => (inner, counts).prop_map(|(part, count)| format!("({part}){count}")),
            ]
        },
    )
}

fn any_pattern() -> impl Strategy<Value = Pattern<'static>> {
    prop_oneof![
        any_regex().prop_map(|text| Pattern::Regex(text.into())),
        r"(abk|bka|a|ü|@|\*|\*|\?){1,5}".prop_map(|text| Pattern::Glob(text.into())),
    ]
}

fn alone(pattern: &Pattern) -> regex::Regex {
    let source = match pattern {
        Pattern::Text(text) => regex::escape(text),
        Pattern::Regex(text) => format!("(?i){text}"),
        Pattern::Glob(text) => format!("^{}$", text.replace('?', ".").replace('*', ".*")),
    };
    regex::Regex::new(&source).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 96,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_set_agrees_with_each_pattern_alone(
        patterns in proptest::collection::vec(any_pattern(), 1..30),
        texts in proptest::collection::vec("(abk|kab|bka|a|b|ü|1){1,4}@(abk|bka|a|ü){1,3}", 40),
    ) {
        let set = PatternSet::new(crate::entry::Field::Sender, &patterns).unwrap();
        let each: Vec<_> = patterns.iter().map(alone).collect();
        for text in &texts {
            let mut found = Vec::new();
            found.extend(set.matching(text.as_bytes()));
            let expected: Vec<_> = (0..each.len()).filter(|&at| each[at].is_match(text)).collect();
            prop_assert_eq!(found, expected, "on {}", text);
        }
    }
}
