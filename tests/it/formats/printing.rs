//! Whatever was read prints as a line that reads back the same.

use std::io::Cursor;

use bloomgate::entry::Entry;
use bloomgate::list::{Format, Item, ReadOptions, Reader, parse_entries, parse_entry};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

fn entries(text: &str, format: Format) -> Vec<Entry<'static>> {
    let input = Box::new(Cursor::new(text.as_bytes().to_vec()));
    let mut entries = Vec::new();
    let keep = |_, item: Item| {
        if let Item::Entry(entry) = item {
            entries.push(entry.into_owned());
        }
    };
    // Junk may be refused as a whole.
    _ = Reader::new(input, "list", &ReadOptions { format, ..Default::default() })
        .and_then(|r| r.for_each(keep));
    entries
}

fn sender() -> impl Strategy<Value = String> {
    prop_oneof![
        "[a-cA.+*?#!'/^|{}\\[~%=ü-]{1,4}@[ab*?ü]{1,2}(\\.[a-c*]{1,2}){0,2}",
        "\"[a *?\\\\\"#@,<>]{0,4}\"@(a\\.b|gmail\\.com|\\[1\\.2\\.3\\.4\\])?",
        "(@|\\.|\\*\\.|\\*@|\\*@\\*\\.|<|'|\"|From:|mailto:|!)?[a-c#!*^]{1,3}(\\.[a-cü]{1,2}){0,2}[>'\".]?",
        "[0-9a-fA-F]{16}(\\.| reach=itself| reach=subdomains)?|[0-9a-f]{40}|[0-9a-f]{64}",
        "/[a /\\\\.*+?()\\[\\]{}1,^$#|-]{1,7}/[iAx]?",
        select(&["*", "<>", "if", "endif", "email", "score", "to", "blocklist_from a.b"][..])
            .prop_map(String::from),
    ]
}

fn of_any_field() -> impl Strategy<Value = String> {
    let network = "[01]\\.0\\.[02]\\.[0-9](/[0-9]{1,2}|-1\\.0\\.3\\.9)?|\\[?(::|fd00:1:|2001:db8::)[0-9a-f]?\\]?(/[0-9]{1,2})?";
    let text = "\"[a <>.,;#=/\\\\\"ü\t]{1,6}\"";
    let prefix = "(sender:|client:|helo:|name:|subject:|header:|link:)?";
    (prefix, prop_oneof![sender(), network, text]).prop_map(|(prefix, target)| prefix + &target)
}

fn tail() -> impl Strategy<Value = String> {
    let conditions = "( recipient=(\"a b\"@|[a#*+]{1,2}@|@)?[a-cü]\\.b)?( client=(10\\.0\\.0\\.1|::1)(/8)?)?( helo=[aB]\\.c)?( verified=(yes|spf|DKIM|no))?";
    let action = "( (OK|DUNNO|BLOCK|REJECT|DEFER|DISCARD|HOLD|TAG|WARN|450|554|ERROR:|x_y)( [a#=:>\"\\\\ ü\u{a0}\t.]{0,6}| helo=a)?)?";
    (conditions, action).prop_map(|(conditions, action)| conditions + &action)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: ProptestConfig::default().cases.max(6000),
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn an_entry_prints_as_a_line_that_reads_back(
        sender in prop_oneof![sender(), of_any_field()],
        tail in tail(),
        format in select(&[Format::Plain, Format::Pcre, Format::Regexp, Format::Dnset, Format::Csv, Format::Access, Format::Ip4set][..]),
    ) {
        for mut entry in entries(&format!("{sender}{tail}"), format) {
            entry.zone_value = None;
            let line = entry.to_string();
            prop_assert_eq!(parse_entry(&line), Ok(entry.clone()), "{}", line);
            prop_assert_eq!(parse_entries(&line), Ok(vec![entry.clone()]), "{}", line);
            prop_assert_eq!(entries(&line, Format::Auto), [entry], "{}", line);
        }
    }
}
