use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::address::Address;
use crate::entry::{Oversized, Target};

fn pattern(line: &str) -> Pattern<'_> {
    match Target::parse(line) {
        Ok(Target::Pattern(pattern)) => pattern,
        other => panic!("{line} is read as {other:?}"),
    }
}

fn hits(line: &str, sender: &str) -> bool {
    let set = PatternSet::new(Field::Sender, [&pattern(line)]).unwrap();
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
        ("zq.*@gmail.com", "zq.pest@gmail.com", true),
        ("zq.*@gmail.com", "Zq.Pest+x@googlemail.com", true),
        ("zq.*@googlemail.com", "zq.pest@gmail.com", true),
        (r"/^AB[0-9]{2}@/", "ab12+tag@example.com", true),
        (r"/^\x41(Bc|De)+K[S-T]x?\.Ü@/", "abcdeks.ü@example.com", true),
        (r"/^(?-i)Ab@/", "ab@example.com", false),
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
    let error = |line: &str| check(Field::Sender, &pattern(line)).unwrap_err();
    assert_eq!(error(&format!("/{}/", "(?!a)".repeat(65))), PatternError::LookAround);
    assert_eq!(error(r"/(a)\1/"), PatternError::Backreference);
    assert_eq!(error("/((a{999}){999}){999}/"), PatternError::TooComplex);
    assert_eq!(error(&format!("/{}/", "a".repeat(512 * 1024 + 1))), Oversized::Bytes.into());
    assert!(matches!(error("/üb(c/"), PatternError::Syntax { at: 3, .. }));
}

#[test]
fn counts_cannot_stall_a_search() {
    for line in ["/a(.{0,100}){100}!/", "/^(.{1,1000}!){1,3}$/", "/a.{5000}!/"] {
        assert_eq!(
            check(Field::Sender, &pattern(line)),
            Err(PatternError::TooRepetitive),
            "{line}"
        );
    }
    for line in ["/@([a-z0-9-]{1,63}\\.){1,127}test$/", "/^.{1000,}@/", "/(.{0,100}){100}!/"] {
        assert_eq!(check(Field::Sender, &pattern(line)), Ok(()), "{line}");
    }
    // With its optional start this search would take hours.
    let (line, long) = ("/(.{0,500}){500}!/", "x".repeat(400_000));
    assert!(hits(line, &format!("{long}!@example.com")));
    assert!(!hits(line, &format!("{long}@example.com")));
}

#[test]
fn a_count_that_no_address_reaches_stands_for_any_number() {
    for line in ["/^offer.{0,5000}@spam/", "/^offer.*@([a-z.]{1,63}\\.){1,127}test$/"] {
        assert_eq!(check(Field::Sender, &pattern(line)), Ok(()), "{line}");
        assert!(hits(line, "offer7@spam.test") && !hits(line, "news@spam.test"), "{line}");
    }
    let line = "/^a.{0,5000}b{1,300}@/";
    assert!(hits(line, &format!("a{}b@x.test", "x".repeat(6000))));
    assert!(!hits("/^a{1,300}@/", &format!("{}@x.test", "a".repeat(301))));
}

#[test]
fn a_list_is_capped() {
    let many = |line, count| {
        PatternSet::new(Field::Sender, std::iter::repeat_n(&pattern(line), count)).err()
    };
    assert_eq!(many("a*", MAX_PATTERNS + 1), Some(PatternError::TooMany));
    assert_eq!(many("/(a{600}){600}/", 200), Some(PatternError::TooLarge));
}

#[test]
fn a_long_alternation_is_covered_by_the_prefilter() {
    let names: Vec<_> = (0..3000).map(|n| format!(r"shop{n}x\.test")).collect();
    let line = format!("/@({})$/", names.join("|"));
    let set = PatternSet::new(Field::Sender, [&pattern(&line)]).unwrap();
    // Nothing has to be compiled to rule this out.
    assert_eq!(set.matches(b"a@shop.test", Wait::Never, &mut Vec::new()), Ok(()));
    let mut found = Vec::new();
    found.extend(set.matching("a@shop2999x.test.example".as_bytes()));
    assert!(found.is_empty());
    found.extend(set.matching("a@shop2999x.test".as_bytes()));
    assert_eq!(found, [0]);
}

fn set_of(field: Field, line: &str) -> PatternSet {
    let Ok(Target::Pattern(pattern)) = Target::parse_as(field, line) else { panic!("{line}") };
    assert_eq!(check(field, &pattern), Ok(()), "{line}");
    PatternSet::new(field, [&pattern]).unwrap()
}

fn assert_cases(field: Field, cases: &[(&str, &str, bool)]) {
    let is_wrong = |it: &&(&str, &str, bool)| set_of(field, it.0).matching(it.1).is_empty() == it.2;
    assert_eq!(cases.iter().filter(is_wrong).collect::<Vec<_>>(), [] as [&(_, _, _); 0]);
}

#[test]
fn a_name_is_matched_whole_and_as_a_reader_sees_it() {
    let disguises = "JANE  DOE|JaneDoe|J a n e\u{a0}D o e|Jаnе Dое|ЈАΝЕ DОЕ|Jäné Døe|Ｊａｎｅ Ｄｏｅ|𝐉𝐚𝐧𝐞 𝔻𝕠𝕖|\
        Ja\u{200b}ne\u{3164}D\u{ad}oe\u{fe0f}|ᴊᴀɴᴇ ᴅᴏᴇ|🅹🅰🅽🅴 Ⓓⓞⓔ|Jane D0e|J\u{336}ane Doe";
    let cases: Vec<_> = disguises.split('|').map(|name| ("Jane Doe", name, true)).collect();
    assert_cases(Field::Name, &cases);
    assert_cases(
        Field::Name,
        &[
            ("Jane Doe", "Jane Doerr", false),
            ("Jane Doe", "Mary Jane Doe", false),
            ("PayPal", "PayPaI", true),
            ("Wells", "We11s", true),
            ("McIntyre", "MCINTYRE", true),
            ("Ian Ito", "ΙΑΝ ІТО", true),
            ("Strauß", "STRAUSS", true),
            ("Łukasz O'Neil", "Lukasz O’Neil", true),
            ("Иван Петров", "ИВАН ПЕТРОВ", true),
            ("Νίκος", "ΝΙΚΟΣ", true),
            ("Ian", "Lan", false),
            ("Ali", "All", false),
            ("Amie", "Arnie", false),
            ("Unit 10", "Unit LO", false),
            ("בן", "בו", false),
            ("राम", "रीम", false),
            ("かき", "かぎ", false),
        ],
    );
    assert_eq!(check(Field::Name, &Pattern::Text("\u{200b}".into())), Err(PatternError::Invisible));
}

#[test]
fn a_text_may_stand_anywhere_in_a_subject() {
    assert_cases(
        Field::Subject,
        &[
            ("act now", "Please ACT\tnow!", true),
            ("act now", "🔥ActNow🔥", true),
            ("act now", "so a c t  no w", true),
            ("act now", "Please\u{200b}асt\u{200b}nоw", true),
            ("act now", "contact now", true),
            ("offer", "Special offers", true),
            ("sex", "It is exact", false),
            ("cargo", "C A R G O", true),
            ("cargo", "Let the car go", false),
            ("invoice", "Invoice1042", true),
            ("rolex", "Rolex™", true),
            ("$$$", "win$$$$now", true),
            ("bot", "вот", false),
            ("发票", "代开发票服务", true),
            ("대출", "신용대출을", true),
            ("가", "각", false),
        ],
    );
}

#[test]
fn regexes_and_globs_fit_their_field() {
    assert_cases(
        Field::Subject,
        &[
            ("/große preise/", "GROẞE PREISE", true),
            ("/^скидк.$/", "СКИДКА", true),
            ("/(?-i)FREE/", "Free", false),
            ("/(?-i)FREE/", "It is FREE", true),
            ("/(?-i)^[^a-z]+$/", "Quiet", false),
            ("/win.*prize/", "win\na prize", true),
            (r"/\bspende\b/", "Spendeär", false),
        ],
    );
    assert_cases(
        Field::Header,
        &[
            ("/^subject:.*prize/", "Subject: A PRIZE", true),
            (r"/[\x80-\xff]{6}/", "Subject: при", true),
            (r"/[\x80-\xff]{6}/", "Subject: пр", false),
            ("/^Subject: ..$/", "Subject: ü", true),
            ("/(?u)^Subject: .$/", "Subject: ü", true),
            ("/^Subject:.*grüße/", "Subject: Grüße", true),
            ("/^Subject:.*ü/", "Subject: Ü", false),
            ("/^Subject: [äö]{2}$/", "Subject: ä", true),
        ],
    );
    assert_eq!(set_of(Field::Header, "/^X.*[^[:print:]]/").matching(b"X: \xff"), [0]);
    assert_cases(
        Field::Helo,
        &[
            ("*.Pool.*", "a.pool.example.net", true),
            ("*.pool.*", "pool.example.net", false),
            ("mx?.bücher.test.", "mx1.xn--bcher-kva.test", true),
            ("/^(?!xn--)/", "xn--bcher-kva.test", false),
            ("/^(?!bücher)/", "xn--bcher-kva.test", false),
        ],
    );
    let wide = Pattern::Regex("^a.{0,5000}b".into());
    assert_eq!(check(Field::Header, &wide), Err(PatternError::TooRepetitive));
}

#[test]
fn look_around_holds_where_pcre_says() {
    assert_cases(
        Field::Subject,
        &[
            (r"/^(?!re:).*invoice/", "Re: invoice", false),
            (r"/^(?!re:).*invoice/", "Your invoice", true),
            (r"/(?<!no )spam(?=\b)/", "no spam", false),
            (r"/(?<!no )spam(?=\b)/", "no spam, just spam", true),
            (r"/^(?=.*win)(?=.*ü)/", "Über win", true),
            (r"/^(?=.*win)(?=.*ü)/", "win", false),
            (r"/^((?!ab).)*$/", "ba ba", true),
            (r"/^((?!ab).)*$/", "bab", false),
            (r"/a(?=b(?!c))/", "abc", false),
            (r"/a(?=b(?!c))/", "abc abd", true),
            (r"/(?<=(?<!x)a|^)b/", "xab", false),
            (r"/(?<!^)(?!$)/", "ü", false),
        ],
    );
    let long = "a".repeat(20_000);
    assert_cases(Field::Header, &[("/^((?=(a+)+)a)*b/", &long, false)]);
}

#[test]
fn a_hit_cites_the_part_that_matched() {
    let part = |field, line, text: &str| set_of(field, line).matched_part(0, text.as_bytes());
    assert_eq!(part(Field::Subject, "act now", "So ÄCT  now or never"), "ÄCT  now");
    assert_eq!(part(Field::Subject, "/.*(gold|prize).*/", "A Prize for you"), "Prize");
    assert_eq!(part(Field::Subject, r"/(?<=a )\w+ f/", "A Prize for you"), "Prize f");
    assert_eq!(part(Field::Sender, "/bücher/", "a@xn--bcher-kva.test"), "bücher");
    assert_eq!(part(Field::Sender, "a*@*", "ab@x.test"), "ab@x.test");
    let long = part(Field::Header, "/^To:.*prize/", &format!("To: {} prize!", "ü".repeat(30_000)));
    assert!(long.starts_with("To: ü") && long.ends_with("ü prize") && long.chars().count() == 103);
}

#[test]
fn a_search_that_may_not_wait_neither_compiles_nor_works_long() {
    let hurried = |set: &PatternSet, text: &str| {
        let mut found = Vec::new();
        set.matches(text.as_bytes(), Wait::Never, &mut found).map(|()| found)
    };
    for line in ["/^Subject:.*prize/", "/[a-z]{7}:/"] {
        let set = set_of(Field::Header, line);
        assert_eq!(hurried(&set, "Subject: prize"), Err(WouldBlock::Work));
        assert_eq!(set.matching("Subject: prize"), [0]);
        assert_eq!(hurried(&set, "Subject: prize"), Ok(vec![0]));
        let long = format!("Subject: {} prize", "x".repeat(60_000));
        assert_eq!((hurried(&set, &long), set.matching(&long)), (Err(WouldBlock::Work), vec![0]));
    }
    assert_eq!(hurried(&set_of(Field::Sender, "ab*cd*@*.com"), "abücd@x.com"), Ok(vec![0]));

    let own = [&Pattern::Regex("one mailbox's own".into())];
    let cached = |wait| PatternSet::cached(Field::Subject, &own, wait).map(Result::unwrap);
    assert!(cached(Wait::Never).is_err());
    assert!(Arc::ptr_eq(&cached(Wait::Allowed).unwrap(), &cached(Wait::Never).unwrap()));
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
        let set = PatternSet::new(Field::Sender, &patterns).unwrap();
        let each: Vec<_> = patterns.iter().map(alone).collect();
        for text in &texts {
            let mut found = Vec::new();
            found.extend(set.matching(text.as_bytes()));
            let expected: Vec<_> = (0..each.len()).filter(|&at| each[at].is_match(text)).collect();
            prop_assert_eq!(found, expected, "on {}", text);
        }
    }

    #[test]
    fn so_it_does_on_subjects_and_header_lines(
        sources in proptest::collection::vec((any_regex(), any::<bool>()), 1..20),
        texts in proptest::collection::vec("(abk|KAB|bKa|\u{212a}|a|B|ü|Ü|1| |@|-{1000}){0,6}", 20),
    ) {
        let case = |is_strict| if is_strict { "(?-i)" } else { "" };
        let sources: Vec<_> = sources.iter().map(|(it, strict)| format!("{}{it}", case(*strict))).collect();
        let patterns: Vec<_> = sources.iter().map(|it| Pattern::Regex(it.into())).collect();
        for (field, flags) in [(Field::Subject, "(?i)"), (Field::Header, "(?i-u)")] {
            let set = PatternSet::new(field, &patterns).unwrap();
            let alone = |source| regex::bytes::Regex::new(&format!("{flags}{source}")).unwrap();
            let each: Vec<_> = sources.iter().map(alone).collect();
            for text in &texts {
                let expected = (0..each.len()).filter(|&at| each[at].is_match(text.as_bytes()));
                prop_assert_eq!(set.matching(text), expected.collect::<Vec<_>>(), "{} {}", field, text);
            }
        }
    }
}
