//! List files in every format, and the patterns in them. The first byte chooses how to read.

use std::io::Cursor;

use bloomgate::address::Address;
use bloomgate::entry::{Entry, Pattern, Target};
use bloomgate::index::Record;
use bloomgate::list::{Format, Item, ReadOptions, Reader, parse_entry};
use bloomgate::pattern::{self, PatternSet};

const FORMATS: [Format; 14] = [
    Format::Auto,
    Format::Plain,
    Format::Regexp,
    Format::Pcre,
    Format::Rspamd,
    Format::Dnset,
    Format::Csv,
    Format::Json,
    Format::Fingerprints,
    Format::Access,
    Format::Cidr,
    Format::Ip4set,
    Format::Adblock,
    Format::Rpz,
];
const COLUMNS: [Option<&str>; 3] = [None, Some("email"), Some("2")];
/// A few compressed bytes can stand for millions of lines.
const ENTRIES_EXAMINED: usize = 200;

pub fn check(input: &[u8]) {
    let Some((choice, file)) = input.split_first() else { return };
    let choice = usize::from(choice.wrapping_sub(b'0'));
    let options = ReadOptions {
        format: FORMATS[choice % FORMATS.len()],
        column: COLUMNS[choice / FORMATS.len() % COLUMNS.len()].map(String::from),
        ..Default::default()
    };
    let entries = entries(file, &options);
    entries.iter().for_each(survives_printing_and_storing);
    let patterns = entries.iter().filter_map(|entry| match &entry.target {
        Target::Pattern(pattern) => {
            pattern::check(bloomgate::entry::Field::Sender, pattern).ok().map(|()| pattern)
        }
        _ => None,
    });
    match_as_the_regex_crate_does(&patterns.take(4).collect::<Vec<_>>(), file);
}

fn entries(file: &[u8], options: &ReadOptions) -> Vec<Entry<'static>> {
    let mut entries = Vec::new();
    let keep = |line, item: Item| {
        assert_ne!(line, 0, "lines are counted from 1");
        match item {
            Item::Entry(entry) if entries.len() < ENTRIES_EXAMINED => {
                entries.push(entry.into_owned());
            }
            _ => {}
        }
    };
    let reader = Reader::new(Box::new(Cursor::new(file.to_vec())), "list", options);
    if let Err(error) = reader.and_then(|reader| reader.for_each(keep)) {
        assert!(error.to_string().contains("list"), "{error} does not name the file");
    }
    entries
}

fn survives_printing_and_storing(entry: &Entry) {
    let line = entry.to_string();
    assert!(!line.contains(['\n', '\r']), "{line:?} is not one line");
    assert_eq!(parse_entry(&line), Ok(Entry { zone_value: None, ..entry.clone() }), "{line:?}");
    let (record, mut bytes) = (Record { entry: entry.clone(), source: 1, line: 2 }, Vec::new());
    record.encode(&mut bytes);
    assert_eq!(Record::decode(&bytes), Some(record));
}

/// The file's own last lines serve as senders. No prefilter may lose a match.
fn match_as_the_regex_crate_does(patterns: &[&Pattern], file: &[u8]) {
    let compile = |text: &str| {
        regex::RegexBuilder::new(text).case_insensitive(true).size_limit(1 << 18).build().ok()
    };
    let mut references = Vec::new();
    for pattern in patterns {
        references.push(match pattern {
            Pattern::Text(_) => return,
            Pattern::Glob(_) => None,
            // Huge automata are allowed, but would take all of the fuzzer's time.
            Pattern::Regex(text) => match compile(text) {
                None => return,
                regex => regex.filter(|_| text.is_ascii()),
            },
        });
    }
    let set = PatternSet::new(bloomgate::entry::Field::Sender, patterns.iter().copied()).unwrap();
    for line in String::from_utf8_lossy(file).lines().rev().take(2) {
        let (address, mut found) = (Address::parse(line), Vec::new());
        let sender = address.parsed();
        found.extend(set.matching(sender.as_bytes()));
        assert!(found.is_sorted());
        for (position, reference) in references.iter().enumerate() {
            if let Some(regex) = reference.as_ref().filter(|_| has_one_reading(sender)) {
                assert_eq!(found.contains(&position), regex.is_match(sender), "{regex} {sender:?}");
            }
        }
    }
}

fn has_one_reading(sender: &str) -> bool {
    sender.is_ascii() && !sender.is_empty() && !sender.contains("xn--")
}
