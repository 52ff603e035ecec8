//! Finding the addresses that a free text names, such as a note or a regex.

use std::ops::Range;

use super::{Address, Digest, Fingerprint};

/// Finds where a text names mailboxes. Each place comes with a fingerprint for each mailbox that
/// may be meant: as written, without its tags, and inside a bounce address. A hash in hex counts as
/// the mailbox that it stands for.
pub fn mentions(text: &str) -> Vec<(Range<usize>, Fingerprint)> {
    let mut found = Vec::new();
    for (at, sign) in text.match_indices('@').chain(text.match_indices("%40")) {
        let domain = at + sign.len();
        let place = local_start(&text[..at])..domain + domain_length(&text[domain..]);
        for spelling in spellings(&text[place.start..at], &text[domain..place.end]) {
            let address = Address::parse(&spelling).into_owned();
            for address in address.wrapped().chain([address.clone()]) {
                found
                    .extend(address.mailboxes().iter().map(|it| (place.clone(), it.fingerprint())));
            }
        }
    }
    let mut start = 0;
    for word in text.as_bytes().split(|byte| !byte.is_ascii_alphanumeric()) {
        let place = start..start + word.len();
        start = place.end + 1;
        let digest = text.get(place.clone()).and_then(Digest::from_hex);
        found.extend(digest.map(|digest| (place, digest.fingerprint())));
    }
    found
}

/// How many characters are searched on each side of an `@`. No local part or domain is longer, and
/// the limit keeps the time linear.
const MAX_CHARS: usize = 600;

/// The offset at which the local part begins, in the text `before` an `@`.
fn local_start(before: &str) -> usize {
    let back = || before.char_indices().rev().take(MAX_CHARS);
    if before.ends_with('"') {
        let inside = back().skip(1).take_while(|(_, c)| !c.is_control());
        return inside.filter(|(_, c)| *c == '"').map(|(at, _)| at).next().unwrap_or(before.len());
    }
    let is_local = |c: char| c.is_alphanumeric() || "!#$%&'*+-=?_`~.\\".contains(c);
    back().take_while(|(_, c)| is_local(*c)).last().map_or(before.len(), |(at, _)| at)
}

/// The length of the domain at the start of the text `after` an `@`.
fn domain_length(after: &str) -> usize {
    if after.starts_with('[') {
        return after.bytes().take(MAX_CHARS).position(|it| it == b']').map_or(0, |end| end + 1);
    }
    // A backslash escapes a dot or hyphen of a regex, or else begins something like `\b`.
    let is_escape = |at: usize| after[at..].starts_with("\\.") || after[at..].starts_with("\\-");
    let is_domain =
        |&(at, c): &(usize, char)| c.is_alphanumeric() || "-_.".contains(c) || is_escape(at);
    let last = after.char_indices().take(MAX_CHARS).take_while(is_domain).last();
    let end = last.map_or(0, |(at, c)| at + c.len_utf8());
    after[..end].trim_end_matches(['.', '-', '_', '\\']).len()
}

/// The addresses that a local part and a domain may stand for, without regex escapes and prefixes.
fn spellings(local: &str, domain: &str) -> Vec<String> {
    let domain = domain.replace('\\', "");
    if local.starts_with('"') {
        return vec![format!("{local}@{domain}")];
    }
    let local = local.trim_start_matches("\\b").replace('\\', "");
    // `recipient=ann@`, a BATV tag, a quote and a star all stand before the mailbox.
    let bare = local.trim_start_matches(|c: char| c.is_ascii_punctuation() && c != '_');
    let after_sign = local.rsplit_once('=').map(|(_, rest)| rest);
    let mut locals = vec![&*local, bare];
    locals.extend(after_sign);
    // What stands before a wildcard of a glob or regex is no part of the mailbox.
    locals.extend(local.rsplit_once(['*', '?']).map(|(_, rest)| rest));
    locals.dedup();
    let mut all: Vec<_> = locals.iter().map(|local| format!("{local}@{domain}")).collect();
    // VERP: `bounce-ann=example.org@lists.example`.
    if let Some((start, inner)) = local.rsplit_once('=').filter(|it| it.1.contains('.')) {
        let users = start.match_indices(['-', '+', '=']).map(|(at, _)| &start[at + 1..]);
        all.extend(users.take(8).map(|user| format!("{user}@{inner}")));
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::address::{HashKind, Key};

    fn names(text: &str, address: &str) -> bool {
        let wanted = Key::parse(address).unwrap().fingerprint();
        mentions(text).iter().any(|(_, found)| *found == wanted)
    }

    #[test]
    fn a_mailbox_is_found_in_each_spelling_and_no_other_is_taken_for_it() {
        let hash = Key::parse("ann@site.test").unwrap().digest(HashKind::Sha256).to_string();
        for text in [
            "asked by Ann <ANN@Site.test>.",
            "write to 'ann@site.test.'",
            "x.test recipient=ann+shop@site.test OK",
            "link:ann@site.test",
            "*ann@site.test*",
            "bounce*ann@site.test",
            r"header:/^From.*ann@site\.test/",
            "\"ann\"@site.test",
            r"/^(bob@x|ann@site\.test)$/",
            r"/\bann@site\.test\b/",
            "SRS0=h=t=site.test=ann@forwarder.test",
            "prvs=0123abcdef=ann@site.test",
            "bounce-7-ann=site.test@lists.test",
            "https://x.test/?u=ann%40site.test&a=1",
            "für→ann@site.test",
            &hash,
            &hash[..16],
        ] {
            assert!(names(text, "ann@site.test"), "{text}");
        }
        for text in ["joann@site.test", "mary-ann@site.test", "ann@site.test.example", "ann@", "@"]
        {
            assert!(!names(text, "ann@site.test"), "{text}");
        }
        assert!(names("J.Doe@googlemail.com", "jdoe@gmail.com"));
        assert!(names("Jürgen@bücher.test", "jürgen@xn--bcher-kva.test"));
        assert!(names("from \"a b\"@site.test", "\"a b\"@site.test"));
    }
}
