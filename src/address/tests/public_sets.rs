//! Other people's test sets, which are read from `../shared/data` where that exists.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use super::headers::canonical;
use crate::address::{Address, Key};

fn shared(name: &str) -> Option<String> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/data");
    folder.exists().then(|| std::fs::read_to_string(folder.join(name)).unwrap())
}

fn replace(pattern: &str, text: &str, with: impl regex::Replacer) -> String {
    regex::Regex::new(pattern).unwrap().replace_all(text, with).into_owned()
}

/// The canonical form of a valid address, worked out by other means than the product's.
fn expected(valid: &str) -> String {
    let mut text = valid.replace("\r\n", "");
    // Quoted strings and literals are matched only to pass over them.
    let kept = r#"("(?s:\\.|[^"\\])*"|\[(?s:\\.|[^\]\\])*\])"#;
    for _nesting in 0..3 {
        text = replace(&format!(r"{kept}|\((?s:\\.|[^()\\])*\)"), &text, "$1");
    }
    text = replace(&format!(r"{kept}|[ \t]"), &text, "$1").to_lowercase();
    let (local, domain) = text.rsplit_once('@').unwrap();
    let local = replace(r#"(?s)\\(.)|""#, local, "$1");
    let domain = replace(r"(?s)\\(.)", domain, "$1");
    if local.is_empty() || local.contains(|c: char| c <= ' ' || "\"\\\x7f".contains(c)) {
        format!("\"{}\"@{domain}", replace(r#"["\\]"#, &local, r"\$0"))
    } else {
        format!("{local}@{domain}")
    }
}

/// The set writes control characters as their symbols, from U+2400 on.
fn unescaped(xml: &str) -> String {
    let text = replace("&#x([0-9A-Fa-f]+);", xml, |found: &regex::Captures| {
        let code = u32::from_str_radix(&found[1], 16).unwrap();
        char::from_u32(code.checked_sub(0x2400).unwrap_or(code)).unwrap().to_string()
    });
    text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
}

#[test]
fn isemail_addresses_are_read_right() {
    let Some(xml) = shared("isemail/tests.xml") else { return };
    let case =
        r"(?s)<address(?:/>|>([^<]*)</address>).*?<category>ISEMAIL_(\w+)<.*?<diagnosis>(\w+)<";
    let mut counts = BTreeMap::<String, [usize; 2]>::new();
    for found in regex::Regex::new(case).unwrap().captures_iter(&xml) {
        let text = unescaped(found.get(1).map_or("", |address| address.as_str()));
        let (query, entry) = (Address::parse(&text), Key::parse(&text));
        counts.entry(found[2].to_owned()).or_default()[usize::from(entry.is_err())] += 1;
        if &found[2] == "ERR" {
            continue;
        }
        let expected = expected(&text);
        assert_eq!(query.parsed(), expected, "{text:?}");
        assert_eq!(canonical(&format!("Name <{text}>")), [&*expected], "{text:?}");
        assert_eq!(canonical(&text), [&*expected], "{text:?}");
        // An entry may be refused only if SMTP cannot carry the address.
        let has_no_host = &found[2] == "RFC5322" && !found[3].contains("LOCAL");
        match entry {
            Ok(key) => assert_eq!(key.as_str(), expected),
            Err(_) => assert!(has_no_host || expected.contains(char::is_control), "{text:?}"),
        }
    }
    println!("entries [read, refused] by category: {counts:?}");
    assert!(counts.values().flatten().sum::<usize>() > 150);
}

fn addresses_in(value: &Value) -> Vec<&str> {
    match value {
        Value::Array(items) => items.iter().flat_map(addresses_in).collect(),
        Value::Object(fields) => match fields.get("address") {
            Some(address) => address.as_str().into_iter().collect(),
            None => fields.values().flat_map(addresses_in).collect(),
        },
        _ => Vec::new(),
    }
}

#[test]
fn mail_parser_headers_are_read_right() {
    let Some(json) = shared("mail-parser/address.json") else { return };
    let cases: Vec<Value> = serde_json::from_str(&json).unwrap();
    let mut total = 0;
    for case in &cases {
        // The MTA hands over one header at a time.
        let header = replace(r"(?s)\n[^ \t].*", case["header"].as_str().unwrap(), "");
        let mailboxes =
            addresses_in(&case["expected"]).into_iter().filter(|text| text.contains('@'));
        let expected: Vec<_> = mailboxes.map(|text| expected(&replace("^.*:", text, ""))).collect();
        assert_eq!(canonical(&header), expected, "{header:?}");
        total += expected.len();
    }
    println!("{} headers, {total} addresses", cases.len());
    assert!(total > 50);
}
