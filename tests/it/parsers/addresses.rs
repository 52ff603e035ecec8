//! Addresses, headers and saved messages.

use bloomgate::address::{Address, Key, KeyKind, canonical_domain, fold_case, header_addresses};
use bloomgate::entry::FieldSet;
use bloomgate::mail::{Excerpt, SavedMail, Selection};
use bloomgate::verdict::{one_line, printable};

pub fn check(input: &[u8]) {
    let text = &*String::from_utf8_lossy(input);
    has_a_stable_canonical_form(text);
    an_entry_matches_its_own_text(text);
    hides_no_domain(text);

    assert!(header_addresses(input).iter().all(|address| address.contains('@')));
    let selection = Selection { fields: FieldSet::ALL, sender_headers: vec!["From".into()] };
    let excerpt = Excerpt::read(input, true).unwrap();
    let saved = SavedMail::parse(&excerpt, &selection, |_| false);
    assert!(saved.is_none_or(|saved| saved.message.facts.len() <= input.len()));

    let reply = printable(text);
    assert!(reply.len() < 320 && reply.bytes().all(|byte| matches!(byte, b' '..=b'~')));
    assert!(!one_line(text).contains(char::is_control));
}

fn has_a_stable_canonical_form(text: &str) {
    let (folded, domain) = (fold_case(text), canonical_domain(text));
    assert_eq!(fold_case(&folded), folded);
    assert_eq!(canonical_domain(&domain), domain);
    for address in [Address::parse(text), Address::from_unquoted(text)] {
        assert_eq!(address.received(), text);
        // Each key costs a look-up, so a sender must not be able to multiply them.
        let keys = address.mailboxes().len() + address.local_parts().len();
        assert!(keys + address.spellings().len() + address.domains().count() < 1000);
        let layers = std::iter::successors(address.unwrapped(), Address::unwrapped);
        assert!(layers.take(text.len() + 1).count() <= text.len(), "unwrapping does not end");
        // No entry holds a line break, which one reading keeps and the other unfolds.
        if Key::domain(address.domain()).is_ok() && !address.parsed().contains(['\r', '\n']) {
            assert_eq!(Address::parse(address.parsed()).key(), address.key());
        }
    }
}

fn an_entry_matches_its_own_text(text: &str) {
    let Ok(key) = Key::parse(text) else { return };
    assert_eq!(Key::parse(key.as_str()).as_ref(), Ok(&key));
    let is_found = match key.kind() {
        KeyKind::Domain => Address::parse(&format!("a@{key}")).domains().any(|one| one == key),
        KeyKind::LocalPart => Address::parse(&format!("{key}a.test")).local_parts().contains(&key),
        KeyKind::Mailbox | KeyKind::Null => Address::parse(text).key() == key,
    };
    assert!(is_found, "{text:?} is listed as {key}, and not found");
}

/// A sender chooses its local part and its display name freely.
fn hides_no_domain(text: &str) {
    assert_eq!(Address::from_unquoted(&format!("{text}@listed.test")).domain(), "listed.test");
    let quoted = format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
    assert_eq!(Address::parse(&format!("<{quoted}@listed.test>")).domain(), "listed.test");
    let found = header_addresses(format!("{quoted} <user@listed.test>").as_bytes());
    assert!(found.iter().any(|address| address == "user@listed.test"), "{found:?}");
}
