//! One bad line in somebody else's list stops no innocent mail.

use bloomgate::address::{HashKind, Key};

use super::server::ok;
use super::*;

/// Each dangerous key, with an innocent sender whom it would block.
const DANGERS: [(&str, &str); 8] = [
    ("gmail.com", "a@gmail.com"),
    ("co.uk", "a@shop.co.uk"),
    ("gen.nz", "a@shop.gen.nz"),
    ("eu.org", "a@club.eu.org"),
    ("bounces.sendgrid.net", "a@bounces.sendgrid.net"),
    ("ours.example", "a@ours.example"),
    ("boss@ours.example", "boss@ours.example"),
    ("noreply@", "noreply@bank.example"),
];

fn serving(body: impl AsRef<[u8]>, keys: &str) -> Daemon {
    let feed = feed_section(&Server::new(ok(body)).url("/"), keys);
    let daemon = serve(&site_with(&format!("protect = ['ours.example']\n{feed}")));
    daemon.log_line("list feed: fetched");
    daemon
}

#[test]
fn the_guard_holds_for_text_hashes_and_indexes_unless_the_feed_is_trusted() {
    for hash in [None, Some(HashKind::Fingerprint), Some(HashKind::Sha1), Some(HashKind::Sha256)] {
        let line = |key: &str| match hash {
            Some(kind) => format!("{}\n", Key::parse(key).unwrap().digest(kind)),
            None => format!("{key}\n"),
        };
        let keys =
            DANGERS.map(|(key, _)| key).into_iter().chain(["spam.example", "pest@gmail.com"]);
        let list: String = keys.map(line).collect();
        for (body, is_trusted) in
            [(list.clone().into(), false), (compiled(&list), false), (compiled(&list), true)]
        {
            let daemon = serving(body, &format!("trusted = {is_trusted}"));
            let mut policy = daemon.policy();
            for (key, innocent) in DANGERS {
                assert_eq!(policy.blocks(innocent), is_trusted, "{key} as {hash:?}");
            }
            for listed in ["a@sub.spam.example", "pest@gmail.com", "a@eu.org"] {
                assert!(policy.blocks(listed), "{listed} as {hash:?}");
            }
        }
    }
}

#[test]
fn catch_alls_wide_patterns_and_allows_are_skipped_and_reported() {
    let daemon =
        serving("*@*\n/\\.xyz$/\n<>\noffer*@*\nspam.example\nfriend@spam.example OK\n", "");
    let mut policy = daemon.policy();
    for innocent in ["a@shop.xyz", "", "offers@ours.example"] {
        assert!(!policy.blocks(innocent), "{innocent}");
    }
    assert!(policy.blocks("offers@shop.xyz") && policy.blocks("friend@spam.example"));
    assert_eq!(status(&daemon).skipped.count(), 4);
    assert!(daemon.log_line(":6: ").contains("may not allow"));
}

#[test]
fn a_line_gets_no_stronger_action_than_its_list_and_no_words_of_its_own() {
    let list = "a.example 554 Call 555-0100 to be delisted\nb.example DISCARD\n";
    for (action, answer) in [("tag", "PREPEND "), ("reject", "550 ")] {
        let daemon = serving(list, &format!("action = '{action}'"));
        for sender in ["x@a.example", "x@b.example"] {
            let given = daemon.policy().sender(sender);
            assert!(given.starts_with(answer) && !given.contains("delisted"), "{given}");
        }
    }
}
